"""Robust statistics of numeric columns, and the test of whether they share a unit."""

from typing import NamedTuple

import numpy as np

from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Floats, Ints

MAX_SAME_UNIT_RATIO = 3.0
"""Columns whose deviations are within this ratio are treated as having one unit."""
EQUAL_PRIOR_RATIO = 7.0
"""The ratio of deviations at which one unit and mixed units have equal prior probability."""
PRIOR_WEIGHT = 0.07
"""The weight of the log of that ratio, in nats per value."""
MAX_TRIAL_VALUES = 1 << 14
"""Bounds, with the next two, the sample on which `has_common_unit` runs k-means."""


MAX_TRIAL_COLUMNS = 32
MAX_TRIAL_ROWS = 2000
MAX_TRIAL_DEVIATIONS = 10
"""Outliers beyond this many deviations are dropped or clipped, since they would dominate the fit."""
MAX_INLIER_RANGES = 4
"""A value is an outlier beyond this many 5%-to-95% ranges from the median."""


class ColumnStatistics(NamedTuple):
    """One value per column, excluding outliers. A constant or empty column has deviation 0."""

    center: Floats
    deviation: Floats
    effective_deviation: Floats
    """At least half the RMS offset of the non-median values, so that a rare flag is not inflated."""


def compute_column_statistics(values: Floats, weights: Floats, method: str) -> ColumnStatistics:
    """`values` has shape (columns, records), with NaN where missing. `method` is `--scale`."""
    sorted_values = np.sort(values, axis=1)
    last_indices = np.maximum(np.isfinite(values).sum(axis=1) - 1, 0)

    def compute_quantile(probability: float) -> Floats:
        round_inward = np.ceil if probability < 0.5 else np.floor
        return np.nan_to_num(
            sorted_values[np.arange(len(values)), round_inward(probability * last_indices).astype(int), None]
        )

    low = compute_quantile(0.05)
    median = compute_quantile(0.5)
    high = compute_quantile(0.95)
    offsets = np.clip(values - median, -1e150, 1e150)
    max_offset = np.where(
        (high > low) & (last_indices[:, None] >= 10) & (method != "standard"),
        MAX_INLIER_RANGES * (high - low),
        np.inf,
    )
    is_inlier = np.abs(offsets) <= max_offset
    offsets = np.where(is_inlier, offsets, 0)
    inlier_weights = is_inlier * weights
    total_weights = np.maximum(inlier_weights.sum(axis=1), 1e-300)
    mean = np.einsum("ij,ij->i", offsets, inlier_weights) / total_weights
    deviation = np.sqrt(np.einsum("ij,ij->i", (offsets - mean[:, None]) ** 2, inlier_weights) / total_weights)
    off_median_weights = np.maximum(np.einsum("ij,ij->i", offsets != 0, inlier_weights), 1e-300)
    effective_deviation = np.maximum(
        deviation, np.sqrt(np.einsum("ij,ij->i", offsets**2, inlier_weights) / off_median_weights) / 2
    )
    if method == "robust":
        interquartile_range = (compute_quantile(0.75) - compute_quantile(0.25))[:, 0]
        return ColumnStatistics(
            median[:, 0],
            np.where(interquartile_range > 0, interquartile_range, deviation),
            effective_deviation,
        )
    return ColumnStatistics(median[:, 0] + mean, deviation, effective_deviation)


def compute_nonzero_rms(deviations: Floats) -> float:
    return float(np.sqrt(np.mean(deviations[deviations > 0] ** 2))) if deviations.any() else 0.0


def has_common_unit(values: Floats, statistics: ColumnStatistics) -> bool:
    """Return whether the columns should stay unscaled.

    Unequal deviations are not sufficient evidence, since elongated data has them too. Clusters tend to be
    spherical in their true units, so spherical mixtures are fitted to the unscaled and the standardized data,
    and the shorter description length wins.
    """
    varying_columns = np.flatnonzero(statistics.effective_deviation > 0)
    deviations = np.sort(statistics.effective_deviation[varying_columns])
    ratio = (
        deviations[-1] / deviations[len(deviations) // 4 if len(deviations) >= 12 else 0]
        if len(deviations)
        else 1
    )
    if ratio <= MAX_SAME_UNIT_RATIO:
        return True
    varying_columns = varying_columns[
        np.argsort(statistics.effective_deviation[varying_columns], kind="stable")[
            _select_evenly_spaced_indices(len(varying_columns), MAX_TRIAL_COLUMNS)
        ]
    ]
    deviations = statistics.effective_deviation[varying_columns]
    rows = _select_evenly_spaced_indices(
        values.shape[1], min(MAX_TRIAL_VALUES // len(varying_columns), MAX_TRIAL_ROWS)
    )
    standardized = (values[np.ix_(varying_columns, rows)].T - statistics.center[varying_columns]) / deviations
    complete_rows = standardized[(np.abs(standardized) < MAX_TRIAL_DEVIATIONS).all(axis=1)]
    standardized = (
        complete_rows
        if 2 * len(complete_rows) > len(standardized)
        else np.nan_to_num(standardized).clip(-MAX_TRIAL_DEVIATIONS, MAX_TRIAL_DEVIATIONS)
    )
    unscaled = standardized * (deviations / np.exp(np.log(deviations).mean()))  # equal volume, for comparison
    return bool(
        _compute_description_length(unscaled) + PRIOR_WEIGHT * np.log(ratio / EQUAL_PRIOR_RATIO)
        < _compute_description_length(standardized)
    )


def _select_evenly_spaced_indices(count: int, max_count: int) -> Ints:
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.int64)


def _compute_description_length(points: Floats) -> float:
    """Return the minimum nats per value over k-means mixtures of equal spherical Gaussians."""
    count, dimension_count = points.shape
    points = np.ascontiguousarray(points)
    min_length = np.log(points.var(axis=0).mean() + 1e-12) / 2
    for k in (2, 3, 5, 8, 16, 32, 64, 128):
        if 8 * k <= count:
            fit = kmeans(points, k, n_init=1, max_iter=10, seed=0)
            cluster_fractions = np.bincount(fit.labels) / count
            label_entropy = (
                -(cluster_fractions * np.log(np.maximum(cluster_fractions, 1e-12))).sum() / dimension_count
            )
            variance = fit.inertia / (count - k) / dimension_count
            min_length = min(min_length, np.log(variance + 1e-12) / 2 + label_entropy + k / count)
    return float(min_length)
