"""Separate the movement of numeric columns over a stream from their spread at one time.

Arrays of values have shape (columns, records), in stream order, with NaN where a value is missing.
"""

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints

SEGMENT_COUNTS = (1, 3, 8, 24, 64)
"""The candidate numbers of linear segments of a path."""
MIN_SEGMENT_RECORDS = 12
KNOT_PENALTY = 5.0
"""What each knot must gain, in twice the log-likelihood. Noise gains 1 on average."""
MOVEMENT_PENALTY = 15.0
"""What any path must gain beyond that, so that a stationary column is left unchanged."""
MIN_EXPLAINED_VARIANCE = 0.05
"""A path that explains a smaller fraction of the variance cannot smear a cluster."""
LONG_LAG = 16
MAX_SMOOTH_VARIOGRAM_RATIO = 0.4
"""A column is smooth if its variogram at lag 1 is below this fraction of that at `LONG_LAG`."""
MIN_VARIOGRAM_PAIRS = 16
MAX_VARIOGRAM_PAIRS = 5000
JUMP_QUANTILE = 0.9
"""Larger changes may be transitions between clusters, and are clipped."""


def fit_paths(values: Floats, positions: Floats) -> Floats:
    """Return each column's mean at each of the increasing `positions`, relative to its mean at the last.

    A path is the least-squares linear spline with the best penalized likelihood. It is 0 for a column
    without significant movement.
    """
    paths = np.zeros_like(values)
    record_count = values.shape[1]
    if record_count < MIN_SEGMENT_RECORDS:
        return paths
    centered = _center_and_clip(values)
    total_squares = np.einsum("ij,ij->i", centered, centered)
    best_gains = np.full(len(values), MOVEMENT_PENALTY)
    for segment_count in SEGMENT_COUNTS:
        if segment_count * MIN_SEGMENT_RECORDS > record_count:
            break
        knots = positions[np.linspace(0, record_count - 1, segment_count + 1).astype(np.int64)]
        coordinates = np.interp(positions, knots, np.arange(segment_count + 1))
        segments = np.minimum(coordinates.astype(np.int64), segment_count - 1)
        heights, explained_squares = _solve_spline(centered, segments, coordinates - segments)
        explained = np.minimum(explained_squares / np.maximum(total_squares, 1e-300), 1 - 1e-12)
        gains = -record_count * np.log1p(-explained) - KNOT_PENALTY * segment_count
        for column in np.flatnonzero((gains > best_gains) & (explained > MIN_EXPLAINED_VARIANCE)):
            best_gains[column] = gains[column]
            paths[column] = np.interp(positions, knots, heights[column] - heights[column, -1])
    return paths


def _center_and_clip(values: Floats) -> Floats:
    """Return columns of mean 0, in which outliers are clipped and missing values are 0."""
    present_mask = np.isfinite(values)
    counts = present_mask.sum(axis=1, keepdims=True)
    ordered = np.sort(np.where(present_mask, values, np.nan), axis=1)
    margins = counts // 50
    low = np.take_along_axis(ordered, margins, 1)
    high = np.take_along_axis(ordered, np.maximum(counts - 1 - margins, 0), 1)
    widths = np.minimum(high - low, 1e150)
    offsets = np.where(present_mask, np.clip(values - low, -widths / 4, 1.25 * widths), 0)
    centered: Floats = (offsets - offsets.sum(axis=1, keepdims=True) / np.maximum(counts, 1)) * present_mask
    return centered


def _solve_spline(values: Floats, segments: Ints, fractions: Floats) -> tuple[Floats, Floats]:
    """Return each column's heights at the knots, and the sum of squares that its spline explains."""
    starts = np.flatnonzero(np.diff(segments, prepend=-1))
    lower = np.arange(len(starts))
    normal_matrix = np.zeros((len(starts) + 1, len(starts) + 1))
    moments = np.zeros((len(values), len(starts) + 1))
    basis = ((lower, 1 - fractions), (lower + 1, fractions))
    for knots, weights in basis:
        moments[:, knots] += np.add.reduceat(values * weights, starts, axis=1)
        for other_knots, other_weights in basis:
            normal_matrix[knots, other_knots] += np.add.reduceat(weights * other_weights, starts)
    heights: Floats = np.linalg.solve(normal_matrix, moments.T).T.astype(np.float64)
    return heights, np.einsum("ij,ij->i", heights, moments)


def _compute_squared_changes(values: Floats, labels: Ints, lag: int) -> Floats:
    """Return the squared differences of the records that are `lag` apart and share a label >= 0."""
    rows = np.flatnonzero((labels[lag:] == labels[:-lag]) & (labels[lag:] >= 0))[-MAX_VARIOGRAM_PAIRS:]
    if len(rows) < MIN_VARIOGRAM_PAIRS:
        return np.zeros((len(values), 1))
    return np.square(np.nan_to_num(values[:, rows + lag] - values[:, rows]).clip(-1e150, 1e150))


def find_smooth_columns(values: Floats, labels: Ints) -> Bools:
    """Return which columns are signals in time, such as a random walk, and not scatter around a mean."""
    short, long = (_compute_squared_changes(values, labels, lag).mean(axis=1) for lag in (1, LONG_LAG))
    smooth_mask: Bools = short < MAX_SMOOTH_VARIOGRAM_RATIO * long
    return smooth_mask


def measure_smooth_changes(values: Floats, labels: Ints) -> Floats:
    """Return each smooth column's mean squared change over `LONG_LAG` records, without jumps, else 0."""
    changes = np.zeros(len(values))
    if (smooth_mask := find_smooth_columns(values, labels)).any():
        squares = _compute_squared_changes(values[smooth_mask], labels, LONG_LAG)
        limits = np.quantile(squares, JUMP_QUANTILE, axis=1, keepdims=True)
        changes[smooth_mask] = np.minimum(squares, limits).mean(axis=1)
    return changes


def remove_movement(values: Floats) -> Floats:
    """Return `values` with each column's moving mean replaced by its overall mean.

    A smooth column is unchanged: it has no spread other than its movement.
    """
    record_count = values.shape[1]
    paths = fit_paths(values, np.arange(record_count, dtype=np.float64))
    if not paths.any():
        return values
    paths[find_smooth_columns(values, np.zeros(record_count, np.int64))] = 0
    stationary_values: Floats = values - (paths - paths.mean(axis=1, keepdims=True))
    return stationary_values
