"""Default radii, estimated from the distribution of pairwise distances."""

import numpy as np

from stream_cluster.batch._k_selection import sample_weighted_rows
from stream_cluster.core.arrays import Floats
from stream_cluster.core.validation import create_rng
from stream_cluster.kernels.pairwise import compute_distance_matrix, select_points

_MAX_SAMPLE_POINTS = 600
"""The number of pairs is quadratic, so larger inputs are sampled."""
_BIN_COUNT = 80
_MAX_VALLEY_RATIO = 0.8
"""A valley is below this fraction of the lower enclosing peak. Shallower ones are sampling noise."""
_MIN_PEAK_FRACTION = 0.02
"""Peaks below this fraction of the highest are tail noise."""


def sample_pair_distances(points: Floats, weights: Floats, metric: str, seed: int) -> tuple[Floats, Floats]:
    """Return the positive pairwise distances in a sample of the points, and the weight of each pair."""
    rows, sample_weights = sample_weighted_rows(weights, _MAX_SAMPLE_POINTS, create_rng(seed))
    sample = select_points(points, rows, metric)
    matrix = sample if metric == "precomputed" else compute_distance_matrix(sample, sample, metric)
    is_distinct_pair = np.triu(matrix > 0)
    return matrix[is_distinct_pair], np.outer(sample_weights, sample_weights / sample_weights.max())[
        is_distinct_pair
    ]


def estimate_distance_quantile(
    points: Floats, weights: Floats, quantile: float, metric: str, seed: int
) -> float:
    """Return a weighted quantile of the positive pairwise distances, or 1 if all points coincide."""
    distances, pair_weights = sample_pair_distances(points, weights, metric, seed)
    return (
        float(np.quantile(distances, quantile, weights=pair_weights, method="inverted_cdf"))
        if len(distances)
        else 1.0
    )


def find_histogram_valley(distances: Floats, weights: Floats) -> float | None:
    """Return the first valley of the smoothed histogram of `distances`, or None if it is unimodal.

    The valley separates within-cluster distances from between-cluster distances.
    """
    if not len(distances):
        return None
    max_distance = float(np.quantile(distances, 0.95, weights=weights, method="inverted_cdf")) * 1.25
    counts, edges = np.histogram(distances, _BIN_COUNT, (0, max_distance), weights=weights)
    # Fewer pairs give a noisier histogram, so the bandwidth is wider.
    bandwidth = max(1.0, _BIN_COUNT / 8 * len(distances) ** -0.25)
    densities = (
        np.exp(-0.5 * (np.subtract.outer(range(_BIN_COUNT), range(_BIN_COUNT)) / bandwidth) ** 2) @ counts
    )
    enclosing_peaks = np.minimum(
        np.maximum.accumulate(densities), np.maximum.accumulate(densities[::-1])[::-1]
    )
    valley_bins = np.flatnonzero(
        (densities < _MAX_VALLEY_RATIO * enclosing_peaks)
        & (enclosing_peaks > _MIN_PEAK_FRACTION * densities.max())
    )
    if not len(valley_bins):
        return None
    first_valley = np.split(valley_bins, np.flatnonzero(np.diff(valley_bins) > 1) + 1)[0]
    lowest_bins = first_valley[
        densities[first_valley] <= densities[first_valley].min() + 1e-3 * enclosing_peaks[first_valley[0]]
    ]
    return float(edges[lowest_bins[len(lowest_bins) // 2]] + max_distance / _BIN_COUNT / 2)
