"""Update the per-template statistics: sizes, decayed weights, levels, and first and last occurrence."""

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.decay import LEAF_EXPIRY_HALF_LIVES, compute_decay_factor
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kinds.logs.header import LEVEL_NAMES
from stream_cluster.kinds.logs.points import (
    CLOCK_COLUMN,
    FIRST_LEVEL_COLUMN,
    FIRST_ROW_COLUMN,
    FIRST_TIME_COLUMN,
    ID_COLUMN,
    LAST_ROW_COLUMN,
    LAST_TIME_COLUMN,
    SIZE_COLUMN,
    WEIGHT_COLUMN,
    TemplateStatistics,
)

INITIAL_EXAMPLE_COUNT = 4
MAX_EXAMPLE_TEMPLATE_SIZE = 1 << 12
"""After the initial examples, a line is retained whenever the template's size doubles, up to this size."""

_compute_decay_factor = inline(compute_decay_factor)


def create_empty_statistics(row_count: int) -> TemplateStatistics:
    integer_fields = np.zeros((row_count, FIRST_LEVEL_COLUMN + len(LEVEL_NAMES)), np.int64)
    integer_fields[:, FIRST_ROW_COLUMN] = np.iinfo(np.int64).max
    return TemplateStatistics(integer_fields, np.tile([0, 0, np.inf, -np.inf], (row_count, 1)))


def compute_decayed_weights(statistics: TemplateStatistics, now: float) -> Floats:
    """Return the weights at time `now`, in half-lives, with 0 for expired templates."""
    inactive_time = np.maximum(now - statistics.float_fields[:, CLOCK_COLUMN], 0)
    return np.where(
        inactive_time > LEAF_EXPIRY_HALF_LIVES,
        0,
        statistics.float_fields[:, WEIGHT_COLUMN] * compute_decay_factor(inactive_time, 1.0),
    )


def add_counts(
    source: TemplateStatistics, rows: Ints | list[int], target: TemplateStatistics, row: int
) -> None:
    """Add `rows` of `source` to `row` of `target`, ignoring expired rows. The lowest id is retained."""
    integer_fields = np.vstack([target.integer_fields[row], source.integer_fields[rows]])
    float_fields = np.vstack([target.float_fields[row], source.float_fields[rows]])
    latest_time = float_fields[:, CLOCK_COLUMN].max()
    weights = compute_decayed_weights(TemplateStatistics(integer_fields, float_fields), latest_time)
    integer_fields = integer_fields[weights > 0]
    float_fields = float_fields[weights > 0]
    if len(integer_fields):
        target.integer_fields[row] = integer_fields.sum(axis=0)
        target.integer_fields[row, [ID_COLUMN, FIRST_ROW_COLUMN]] = integer_fields[
            :, [ID_COLUMN, FIRST_ROW_COLUMN]
        ].min(axis=0)
        target.integer_fields[row, LAST_ROW_COLUMN] = integer_fields[:, LAST_ROW_COLUMN].max()
        target.float_fields[row] = (
            weights.sum(),
            latest_time,
            float_fields[:, FIRST_TIME_COLUMN].min(),
            float_fields[:, LAST_TIME_COLUMN].max(),
        )


@kernel
def count_template_lines(
    integer_fields: Ints,
    float_fields: Floats,
    sphere_rows: Ints,
    signature_indices: Ints,
    levels: Ints,
    stream_rows: Ints,
    times: Floats,
    weights: Floats,
    decay_times: Floats,
    start: int,
    stop: int,
    next_id: int,
    ids: Ints,
    scores: Floats,
    example_indices: Ints,
) -> tuple[int, int]:
    """Add lines `start:stop` to the statistics of their spheres, and fill in their `ids` and `scores`.

    `sphere_rows` has one entry per signature. `decay_times` is in half-lives, and empty without decay. The
    lines to retain are written to `example_indices`. Returns the next unused id and the example count.
    """
    example_count = 0
    for line in range(start, stop):
        index = np.uint64(line)
        row = np.uint64(sphere_rows[np.uint64(signature_indices[index])])
        if len(decay_times):
            inactive_time = decay_times[index] - float_fields[row, CLOCK_COLUMN]
            float_fields[row, CLOCK_COLUMN] = decay_times[index]
            if inactive_time > LEAF_EXPIRY_HALF_LIVES:
                integer_fields[row, SIZE_COLUMN] = 0
            elif inactive_time > 0:
                float_fields[row, WEIGHT_COLUMN] *= _compute_decay_factor(inactive_time, 1.0)
        size = integer_fields[row, SIZE_COLUMN] + 1
        if size == 1:
            for column in range(integer_fields.shape[1]):
                integer_fields[row, column] = 0
            integer_fields[row, ID_COLUMN] = next_id
            integer_fields[row, FIRST_ROW_COLUMN] = stream_rows[index]
            float_fields[row, WEIGHT_COLUMN] = 0
            float_fields[row, FIRST_TIME_COLUMN] = np.inf
            float_fields[row, LAST_TIME_COLUMN] = -np.inf
            next_id += 1
        integer_fields[row, SIZE_COLUMN] = size
        integer_fields[row, LAST_ROW_COLUMN] = stream_rows[index]
        integer_fields[row, np.uint64(FIRST_LEVEL_COLUMN + levels[index])] += 1
        float_fields[row, WEIGHT_COLUMN] += weights[index]
        if times[index] < float_fields[row, FIRST_TIME_COLUMN]:
            float_fields[row, FIRST_TIME_COLUMN] = times[index]
        if times[index] > float_fields[row, LAST_TIME_COLUMN]:
            float_fields[row, LAST_TIME_COLUMN] = times[index]
        ids[index] = integer_fields[row, ID_COLUMN]
        scores[index] = 1 / size
        if size <= INITIAL_EXAMPLE_COUNT or (size <= MAX_EXAMPLE_TEMPLATE_SIZE and not size & (size - 1)):
            example_indices[example_count] = line
            example_count += 1
    return next_id, example_count
