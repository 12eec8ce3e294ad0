"""Estimation of an encoding's centers, scales and imputation donors from a sample."""

from dataclasses import replace

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.encoding import TableEncoding, TablePoints
from stream_cluster.tabular.imputation import ImputationDonors
from stream_cluster.tabular.movement import remove_movement
from stream_cluster.tabular.scaling import (
    MAX_SAME_UNIT_RATIO,
    ColumnStatistics,
    compute_column_statistics,
    compute_nonzero_rms,
    has_common_unit,
)

MAX_DONOR_RECORDS = 256
"""Imputing a record takes time proportional to this."""
IMPUTATION_COUNT = 16
"""The number of sets of donors in `reimpute_vectors`."""
EMBEDDING_LENGTH_THRESHOLD = 32
"""A longer vector column is treated as an embedding, whose elements share one scale."""
MAX_FIT_VALUES = 1 << 20
"""A larger sample is subsampled, down to about 1,000 records."""
SAFE_UNIT_RANGE = 1e-12, 1e12
"""Outside this range, squared distances could overflow or underflow float32."""


def fit_encoding(points: TablePoints, weights: Floats, config: ModelConfig) -> TableEncoding:
    """Return the encoding of `points` with its center, scale, unit and donors fitted to them."""
    encoding = points.encoding
    slots = encoding.numeric_slots
    stride = compute_sample_stride(points)
    values = replace_nonfinite(points.numeric_values[:, ::stride])
    stationary_values = remove_movement(values) if config.half_life and config.scale != "none" else values
    statistics = compute_column_statistics(stationary_values, weights[::stride], config.scale)
    scales, unit = _compute_scales(encoding, stationary_values, statistics, config)
    center = np.zeros(encoding.dimension_count)
    scale = np.full(encoding.dimension_count, 1 / unit)
    scale[slots] = scales
    if config.metric != "cosine":
        center[slots] = statistics.center
    empty_slots = slots[np.isnan(values).all(axis=1)]
    center[empty_slots] = encoding.center[empty_slots]
    scale[empty_slots] = np.inf
    return replace(
        encoding,
        center=center,
        scale=scale,
        donors=_select_donors(ImputationDonors(values, points.category_codes[:, ::stride])),
        unit=unit,
    )


def fit_late_column(values: Floats, encoding: TableEncoding, config: ModelConfig) -> tuple[Floats, Floats]:
    """Return the center and scale of each slot of a new column, from its first values."""
    statistics = compute_column_statistics(replace_nonfinite(values), np.ones(values.shape[1]), config.scale)
    center = statistics.center * (config.metric != "cosine")
    deviation = compute_nonzero_rms(statistics.effective_deviation) or np.inf
    is_unscaled = (encoding.scale[encoding.numeric_slots] == 1).all()
    has_same_unit = is_unscaled and 1 / MAX_SAME_UNIT_RATIO < deviation / encoding.unit < MAX_SAME_UNIT_RATIO
    if config.scale == "none" or (config.scale == "auto" and has_same_unit):
        return center, np.ones(len(values))
    return center, np.full(len(values), deviation / encoding.unit * len(values) ** 0.25)


def reimpute_vectors(
    encoding: TableEncoding, sample: TablePoints, vectors: Matrix, rows: Ints
) -> Matrix | None:
    """Return `vectors` with their missing numbers imputed from varying donors, or None if none is missing.

    `rows` has each vector's record in `sample`, or a larger index. With one set of donors, the records near a
    donor all get its value, and form a dense line that would be taken for a cluster.
    """
    if sample.encoding.columns != encoding.columns:
        return None
    is_incomplete = np.append(~np.isfinite(sample.numeric_values).all(axis=0), False)
    is_incomplete = is_incomplete[np.minimum(rows, len(sample))]
    complete_rows = rows[~is_incomplete & (rows < len(sample))]
    if not is_incomplete.any() or len(complete_rows) <= MAX_DONOR_RECORDS:
        return None
    records = ImputationDonors(sample.numeric_values, sample.category_codes)
    rng = np.random.default_rng(0)
    vectors = vectors.copy()
    for indices in np.array_split(rng.permutation(np.flatnonzero(is_incomplete)), IMPUTATION_COUNT):
        donors = records.select_records(rng.choice(complete_rows, MAX_DONOR_RECORDS, replace=False))
        vectors[indices] = replace(encoding, donors=donors).build_vectors(
            *records.select_records(rows[indices])
        )
    return vectors


def compute_sample_stride(points: TablePoints) -> int:
    """Return the stride that subsamples `points` to about `MAX_FIT_VALUES` values."""
    return 1 + min(points.numeric_values.size // MAX_FIT_VALUES, len(points) // 1000)


def replace_nonfinite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _compute_scales(
    encoding: TableEncoding, values: Floats, statistics: ColumnStatistics, config: ModelConfig
) -> tuple[Floats, float]:
    """Return the scale of each numeric slot, and the typical deviation after scaling."""
    if config.scale == "none":
        return np.ones(len(values)), 1.0
    if config.scale != "auto":
        return np.where(statistics.deviation > 0, statistics.deviation, np.inf), 1.0
    deviations = statistics.effective_deviation.copy()
    standardizing_scales = statistics.effective_deviation.copy()
    start = 0
    for column in encoding.numeric_columns:
        block = slice(start, start := start + len(column.slots))
        if len(column.slots) > EMBEDDING_LENGTH_THRESHOLD:
            deviations[block] = compute_nonzero_rms(deviations[block])
            standardizing_scales[block] = (
                deviations[block] * len(column.slots) ** 0.25
            )  # n elements count as √n columns
    if not has_common_unit(values, statistics._replace(effective_deviation=deviations)):
        return np.where(standardizing_scales > 0, standardizing_scales, np.inf), 1.0
    unit = compute_nonzero_rms(deviations) or 1.0
    if config.radius or SAFE_UNIT_RANGE[0] < unit < SAFE_UNIT_RANGE[1]:
        return np.ones(len(values)), unit
    return np.full(len(values), unit), 1.0


def _select_donors(records: ImputationDonors) -> ImputationDonors:
    """Return evenly spaced records among those with the fewest missing values."""
    if not records.numeric_values.size:
        return ImputationDonors.create_empty()
    missing_counts = np.isnan(records.numeric_values).sum(axis=0)
    complete_rows = np.flatnonzero(
        missing_counts <= np.sort(missing_counts)[min(MAX_DONOR_RECORDS, len(missing_counts)) - 1]
    )
    donor_rows = complete_rows[
        np.linspace(0, len(complete_rows) - 1, min(MAX_DONOR_RECORDS, len(complete_rows))).astype(int)
    ]
    return records.select_records(donor_rows)
