"""Compression of skewed and heavy-tailed columns by asinh, which is logarithmic far from its origin.

A column is compressed only if a few groups of equal variance then describe it more briefly. Its skew alone is
no evidence, since a small, distant cluster skews a column too.
"""

from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints, Matrix, resample_rows
from stream_cluster.core.schema import stored
from stream_cluster.tabular.scaling import compute_column_statistics

SAMPLE_SIZE = 1500
QUANTILE_COUNT = 100
"""Description lengths are computed from this many quantiles of a column."""
MIN_DISTINCT_VALUES = 8
MIN_TIE_FRACTION = 0.1
"""A value this frequent, such as 0, is left out of the test, since no transform spreads it."""
MIN_TAIL_ASYMMETRY = 1.5
MIN_TAIL_TO_QUARTILE_RATIO = 6
"""Only a column that exceeds one of these two is tested. For a Gaussian they are 1 and 3.8."""
MAX_GROUP_COUNT = 4
MIN_GAIN = 0.08
"""The reduction in description length, in nats per value, from which a column is compressed."""
MIN_MAP_GAIN = 0.3
MAX_MAP_DIMENSIONS = 3
"""So few columns of one unit are probably coordinates, whose shapes are distorted only for a larger gain."""
PARAMETER_COST = 6.0
"""Nats for each column, which keep small samples from being compressed by chance."""


@stored("tabular.column_compression")
class ColumnCompression(NamedTuple):
    """Replaces x by asinh((x - origin) / width) in `slots`, then multiplies every dimension by its factor."""

    slots: Ints
    origins: Floats
    widths: Floats
    factors: Floats

    def compress_vectors(self, vectors: Matrix) -> Floats:
        compressed = np.array(vectors, np.float64)
        compressed[:, self.slots] = np.arcsinh((compressed[:, self.slots] - self.origins) / self.widths)
        compressed *= self.factors
        return compressed


def fit_compression(
    vectors: Matrix, weights: Floats, slots: Ints, unit: float, has_common_unit: bool
) -> ColumnCompression | None:
    """Return the compression of those of `slots` that gain by it, or None.

    A compressed column keeps its deviation. If most are compressed, all of `slots` get the deviation `unit`,
    since logarithms have no common unit.
    """
    if not len(slots):
        return None
    values = np.ascontiguousarray(vectors[np.ix_(resample_rows(weights, SAMPLE_SIZE), slots)].T, np.float64)
    values.sort(axis=1)
    min_gain = MIN_MAP_GAIN if has_common_unit and len(slots) <= MAX_MAP_DIMENSIONS else MIN_GAIN
    columns, quantiles, steps, costs = [], [], [], []
    for index, column in enumerate(values):
        if (untied_values := _select_untied_values(column)) is not None:
            column_quantiles = untied_values[resample_rows(np.ones(len(untied_values)), QUANTILE_COUNT)]
            if _has_long_tail(column_quantiles):
                differences = np.diff(untied_values)
                columns.append(index)
                quantiles.append(column_quantiles)
                steps.append(differences[differences > 0].min())
                costs.append(PARAMETER_COST / (min(len(vectors) / SAMPLE_SIZE, 1) * len(untied_values)))
    if not columns:
        return None
    origins, widths, gains = _select_transforms(np.array(quantiles), np.array(steps))
    is_compressed = gains > min_gain + np.array(costs)
    if not is_compressed.any():
        return None
    indices = np.array(columns)[is_compressed]
    origins = origins[is_compressed]
    widths = widths[is_compressed]
    deviations = _compute_deviations(values)
    if 2 * len(indices) >= np.count_nonzero(deviations):
        deviations[:] = unit
    values[indices] = np.arcsinh((values[indices] - origins[:, None]) / widths[:, None])
    new_deviations = _compute_deviations(values)
    factors = np.ones(vectors.shape[1])
    factors[slots] = np.divide(deviations, new_deviations, out=np.ones(len(slots)), where=new_deviations > 0)
    return ColumnCompression(slots[indices], origins, widths, factors)


def _compute_deviations(values: Floats) -> Floats:
    return compute_column_statistics(values, np.ones(values.shape[1]), "auto").effective_deviation


def _select_untied_values(sorted_values: Floats) -> Floats | None:
    """Return the values without a frequent tie, or None if too few are distinct."""
    run_starts = np.flatnonzero(np.diff(sorted_values, prepend=-np.inf))
    if len(run_starts) <= MIN_DISTINCT_VALUES:
        return None
    run_lengths = np.diff(run_starts, append=len(sorted_values))
    longest = run_lengths.argmax()
    if run_lengths[longest] < MIN_TIE_FRACTION * len(sorted_values):
        return sorted_values
    return np.asarray(sorted_values[sorted_values != sorted_values[run_starts[longest]]])


def _has_long_tail(quantiles: Floats) -> bool:
    low, first_quartile, median, third_quartile, high = quantiles[np.arange(5) * (len(quantiles) - 1) // 4]
    shorter_tail, longer_tail = sorted((median - low, high - median))
    return bool(
        longer_tail > MIN_TAIL_ASYMMETRY * shorter_tail
        or high - low > MIN_TAIL_TO_QUARTILE_RATIO * (third_quartile - first_quartile)
    )


def _select_transforms(quantiles: Floats, steps: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the best origin and width for each row of `quantiles`, and its gain in nats per value.

    Origins are quantiles too, so that shifting a column has no effect.
    """
    last = quantiles.shape[1] - 1
    origins = quantiles[:, [0, 0, last, last, last // 2, last // 2]]
    offsets = quantiles[:, None] - origins[:, :, None]
    width_indices = (last * np.array([0.1, 0.5, 0.1, 0.5, 0.5, 0.85])).astype(np.int64)
    widths = np.sort(np.abs(offsets), axis=2)[:, np.arange(len(width_indices)), width_indices]
    widths = np.maximum(widths, steps[:, None])
    slopes = 1 / np.hypot(offsets, widths[:, :, None])
    lengths = _compute_description_lengths(
        np.arcsinh(offsets / widths[:, :, None]), steps[:, None] ** 2 * (slopes**2).mean(axis=2) / 12
    ) - np.log(slopes).mean(axis=2)
    best = np.arange(len(quantiles)), lengths.argmin(axis=1)
    gains = _compute_description_lengths(quantiles, steps**2 / 12) - lengths[best]
    return origins[best], widths[best], gains


def _compute_description_lengths(sorted_values: Floats, variance_floors: Floats) -> Floats:
    """Return the least nats per value, up to a constant, over greedy splits of the last axis into groups."""
    count = sorted_values.shape[-1]
    centered = (sorted_values - sorted_values.mean(axis=-1, keepdims=True)).reshape(-1, count)
    sums = np.pad(centered.cumsum(axis=1), ((0, 0), (1, 0)))
    errors = (centered**2).sum(axis=1)
    floors = variance_floors.ravel() + 1e-12 * errors + 1e-300
    indices = np.arange(count + 1)
    is_split = np.tile(indices % count == 0, (len(centered), 1))
    lengths = np.log(errors / count + floors) / 2
    for _ in range(MAX_GROUP_COUNT - 1):
        starts, stops = _find_group_bounds(is_split)
        left_sums = sums - np.take_along_axis(sums, starts, 1)
        right_sums = np.take_along_axis(sums, stops, 1) - sums
        reductions = (
            left_sums**2 / np.maximum(indices - starts, 1)
            + right_sums**2 / np.maximum(stops - indices, 1)
            - (left_sums + right_sums) ** 2 / np.maximum(stops - starts, 1)
        )
        is_split[np.arange(len(centered)), reductions.argmax(axis=1)] = True
        errors = np.maximum(errors - reductions.max(axis=1), 0)
        starts, stops = _find_group_bounds(is_split)
        entropies = np.log(count / (stops[:, 1:] - starts[:, :-1])).mean(axis=1)
        lengths = np.minimum(lengths, np.log(errors / count + floors) / 2 + entropies)
    return np.asarray(lengths.reshape(sorted_values.shape[:-1]))


def _find_group_bounds(is_split: Bools) -> tuple[Ints, Ints]:
    """Return for each index the nearest split at or before it, and at or after it."""
    indices = np.arange(is_split.shape[1])
    starts = np.maximum.accumulate(indices * is_split, axis=1)
    stops = np.minimum.accumulate(np.where(is_split, indices, indices[-1])[:, ::-1], axis=1)[:, ::-1]
    return starts, stops
