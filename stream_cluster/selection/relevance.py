"""Prepare numeric columns for the search: spread coarsely rounded values, and drop irrelevant columns."""

import math

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Matrix, resample_rows

MAX_ROUNDED_LEVELS = 40
"""With more levels, the gaps between them are narrower than those between neighboring records."""
MIN_POINTS_PER_LEVEL = 10
MAX_STEP_ERROR = 0.01
"""Values are on a grid if each is within this fraction of a step of it."""
MIN_TESTED_POINTS = 100
"""With fewer points, a relevant column would too often pass the tests of independence."""
MAX_TESTED_POINTS = 4000
MAX_TESTED_COLUMNS = 32
"""In more columns, each carries too little evidence, and the principal components drop the noise instead."""
HISTOGRAM_BIN_COUNTS = (7, 12, 24, 48, 96)
MIN_POINTS_PER_BIN = 8
MAX_VALLEY_RATIO = 0.8
MIN_VALLEY_Z_SCORE = 3.3
MIN_DEPENDENCE_Z_SCORE = 2.8
MIN_COPY_CORRELATION = 1 - 1e-9
CONTINGENCY_BIN_COUNT = 5
MAX_INLIER_DEVIATIONS = 6
"""A column with a more distant value is retained, since it may hold a small cluster."""


def dither_levels(points: Matrix, seed: int) -> Matrix:
    """Add uniform noise of one step to each column of a few evenly spaced levels.

    Beside a continuous column, each level would be a separate line of points. Without one, the neighbor
    graph accounts for the grid itself.
    """
    if len(points) < MIN_TESTED_POINTS:
        return points
    values = np.sort(points[:: len(points) // 1000 + 1], axis=0)
    differences = np.diff(values, axis=0)
    level_counts = 1 + np.count_nonzero(differences, axis=0)
    if level_counts.max() < len(values) / 2:
        return points
    max_levels = min(MAX_ROUNDED_LEVELS, len(values) / MIN_POINTS_PER_LEVEL)
    steps = np.zeros(points.shape[1])
    for column in np.flatnonzero((level_counts > 2) & (level_counts <= max_levels)):
        gaps = differences[:, column][differences[:, column] > 0]
        multiples = gaps / gaps.min()
        if np.abs(multiples - np.rint(multiples)).max() < MAX_STEP_ERROR:
            steps[column] = gaps.min()
    if not steps.any():
        return points
    return points + steps * np.random.default_rng(seed).uniform(-0.5, 0.5, points.shape)


def find_relevant_columns(points: Matrix, weights: Floats) -> Bools:
    """Return False for each column that has one mode and is independent of every other column.

    Such a column separates no clusters, and dilutes those of the others. If no column has several modes,
    there is no evidence of clusters to dilute, and all are retained.
    """
    if len(points) < MIN_TESTED_POINTS or not 2 <= points.shape[1] <= MAX_TESTED_COLUMNS:
        return np.ones(points.shape[1], np.bool_)
    values = points[resample_rows(weights, min(len(points), MAX_TESTED_POINTS))].T
    deviations = values.std(axis=1) + 1e-300
    means = values.mean(axis=1)
    standardized = (values - means[:, None]) / deviations[:, None]
    if (np.abs(standardized @ standardized[0]) > MIN_COPY_CORRELATION * standardized.shape[1]).all():
        return np.asarray(np.arange(len(values)) == 0)  # one quantity in several units
    is_multimodal = np.array([_has_valley(column) for column in standardized])
    if is_multimodal.all() or not is_multimodal.any():
        return np.ones(len(values), np.bool_)
    has_outliers = np.abs(points - means).max(axis=0) > MAX_INLIER_DEVIATIONS * deviations
    return np.asarray(is_multimodal | has_outliers | _detect_dependence(standardized))


def _has_valley(values: Floats) -> bool:
    """Return whether a histogram has a bin that is significantly lower than a bin on each side."""
    fractions = (values - values.min()) / (np.ptp(values) * (1 + 1e-9) + 1e-300)
    for bin_count in (count for count in HISTOGRAM_BIN_COUNTS if count * MIN_POINTS_PER_BIN <= len(values)):
        counts = np.bincount((fractions * bin_count).astype(np.int64))
        peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
        # Anscombe's transform: the square root of a Poisson count plus 3/8 has variance 1/4.
        if (
            np.sqrt(2 * MAX_VALLEY_RATIO * peaks + 0.75) - np.sqrt(2 * counts + 0.75)
        ).max() > MIN_VALLEY_Z_SCORE:
            return True
    return False


def _detect_dependence(standardized: Floats) -> Bools:
    """Return which rows depend on another by a contingency table, or on all others by correlation."""
    column_count, point_count = standardized.shape
    edges = np.quantile(standardized, np.arange(1, CONTINGENCY_BIN_COUNT) / CONTINGENCY_BIN_COUNT, axis=1)
    bins = (standardized > edges[:, :, None]).sum(axis=0)
    indicators = (bins[:, None] == np.arange(CONTINGENCY_BIN_COUNT)[:, None]).reshape(-1, point_count)
    totals = indicators.sum(axis=1)
    expected = np.outer(totals, totals) / point_count
    observed = indicators.astype(np.float32) @ indicators.T.astype(np.float32)
    residuals = (observed - expected) ** 2 / np.maximum(expected, 1)
    statistics = residuals.reshape(column_count, CONTINGENCY_BIN_COUNT, column_count, -1).sum(axis=(1, 3))
    squared_correlations = (standardized @ standardized.T) ** 2 / point_count
    np.fill_diagonal(statistics, 0)
    np.fill_diagonal(squared_correlations, 0)
    pair_scores = _convert_to_z_scores(statistics.max(axis=1), (CONTINGENCY_BIN_COUNT - 1) ** 2)
    joint_scores = _convert_to_z_scores(squared_correlations.sum(axis=1), column_count - 1)
    pair_threshold = math.sqrt(MIN_DEPENDENCE_Z_SCORE**2 + 2 * math.log(column_count - 1))  # Bonferroni
    return np.asarray((pair_scores > pair_threshold) | (joint_scores > MIN_DEPENDENCE_Z_SCORE))


def _convert_to_z_scores(chi_squares: Floats, degrees_of_freedom: int) -> Floats:
    """Apply the Wilson-Hilferty approximation."""
    variance = 2 / (9 * degrees_of_freedom)
    return np.asarray((np.cbrt(chi_squares / degrees_of_freedom) - 1 + variance) / math.sqrt(variance))
