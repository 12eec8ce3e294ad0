"""Detect background noise, as distinct from the low-density tails of clusters."""

import math

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints
from stream_cluster.core.labels import group_by_label
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.sums import compute_cluster_means, compute_squared_errors
from stream_cluster.selection.neighbor_graph import NeighborGraph

MIN_BACKGROUND_TAIL_RATIO = 0.62
"""The minimum fraction of the points above a log inverse density that also exceed it by one step.

The fraction is about 0.37 in a cluster's tail, and close to 1 for a uniform background.
"""
MIN_BACKGROUND_POINTS = 8
"""Fewer low-density points are insufficient evidence of a background."""
TAIL_RATIO_TOLERANCE = 0.03
"""The lowest threshold whose tail ratio is this close to the maximum is selected."""
MAX_NOISE_FRACTION = 0.35
"""If more points are sparse, they are the data, and the dense ones are spikes within it."""
MIN_BACKGROUND_DISTANCE_FRACTION = 0.01
"""Of the radius of all points. A background spans the data; sparse points nearer than this are a halo."""
RADIUS_FRACTION_PER_SQUARED_DIMENSION = 0.03
MAX_RADIUS_FRACTION = 1.5
"""Noise is a fraction of a cluster's radius away from its nearest member. The fraction grows with the
dimension count, since in many dimensions even neighboring members are about a radius apart."""


def detect_noise(graph: NeighborGraph, labels: Ints) -> Bools:
    """Return a mask of the background, isolated points and undersized clusters that are far from the rest."""
    counts = graph.effective_counts
    sparse_mask = (
        _detect_background(graph, labels) | (np.bincount(labels, counts) < graph.min_cluster_size)[labels]
    )
    noise_mask = label_sparse_points(graph, labels, sparse_mask) < 0
    return noise_mask if counts @ noise_mask <= MAX_NOISE_FRACTION * counts.sum() else graph.isolated_mask


def label_sparse_points(graph: NeighborGraph, labels: Ints, sparse_mask: Bools) -> Ints:
    """Return `labels` with -1 for each point of `sparse_mask` that is far from every cluster.

    The other sparse points take the label of the nearest point that is not sparse.
    """
    if not sparse_mask.any() or sparse_mask.all():
        return labels
    rows = np.flatnonzero(sparse_mask)
    members = graph.points[~sparse_mask]
    member_labels = labels[~sparse_mask]
    counts = graph.effective_counts[~sparse_mask]
    nearest, squared_distances = find_nearest_centers(graph.points[rows], members)
    is_isolated = graph.isolated_mask[rows]  # these were moved onto a neighbor
    distances = np.maximum(
        np.sqrt(squared_distances), is_isolated * graph.neighbor_distances[rows, :2][:, -1]
    )
    fraction = min(RADIUS_FRACTION_PER_SQUARED_DIMENSION * members.shape[1] ** 2, MAX_RADIUS_FRACTION)
    thresholds = np.maximum(
        fraction * _compute_radii(members, counts, member_labels)[member_labels[nearest]],
        ~is_isolated * MIN_BACKGROUND_DISTANCE_FRACTION * _compute_radii(members, counts, 0 * member_labels),
    )
    labels = labels.copy()
    labels[rows] = np.where(
        distances > np.maximum(thresholds, graph.grid_tolerance), -1, member_labels[nearest]
    )
    return labels


def _compute_radii(points: Floats, counts: Floats, labels: Ints) -> Floats:
    """Return each cluster's root mean square distance from its mean."""
    means, totals = compute_cluster_means(points, counts, labels, int(labels.max()) + 1)
    errors = np.bincount(labels, counts * compute_squared_errors(points, means, labels))
    return np.asarray(np.sqrt(errors / np.maximum(totals, 1e-300)))


def _detect_background(graph: NeighborGraph, labels: Ints) -> Bools:
    """Return a mask of isolated points and of points in a heavy tail of the log inverse density."""
    excess = np.empty(len(graph))
    for rows in group_by_label(labels):
        sorted_values = rows[np.argsort(graph.log_inverse_density[rows])]
        excess[rows] = (
            graph.log_inverse_density[rows] - graph.log_inverse_density[sorted_values[len(rows) // 3]]
        )
    step = max(1.0, math.sqrt(graph.intrinsic_dimension / 2))
    sorted_values = np.sort(excess)
    thresholds = step * np.arange(1.25, 12, 0.25)
    tail_counts, next_tail_counts = (
        len(excess) - np.searchsorted(sorted_values, limits) for limits in (thresholds, thresholds + step)
    )
    is_heavy_tail = (
        next_tail_counts - np.sqrt(next_tail_counts) / 2 >= MIN_BACKGROUND_TAIL_RATIO * tail_counts
    ) & (next_tail_counts >= max(MIN_BACKGROUND_POINTS, len(excess) / 100))
    if not is_heavy_tail.any():
        return graph.isolated_mask
    tail_ratios = np.where(
        is_heavy_tail & (thresholds <= thresholds[is_heavy_tail.argmax()] + 2 * step),
        next_tail_counts / np.maximum(tail_counts, 1),
        0,
    )
    is_sparse = (
        excess > thresholds[(tail_ratios >= tail_ratios.max() - TAIL_RATIO_TOLERANCE).argmax()] + step / 2
    )
    nearest_neighbors = graph.neighbor_indices[:, 0]
    is_cluster_edge = ~is_sparse[nearest_neighbors] & (
        graph.neighbor_distances[:, 0] <= graph.neighbor_distances[nearest_neighbors, -1]
    )
    return np.asarray(graph.isolated_mask | (is_sparse & ~is_cluster_edge))
