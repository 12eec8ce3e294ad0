"""Weighted sums by cluster."""

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.kernels.jit import kernel, reordering_kernel


@kernel
def add_by_label(
    points: Matrix, weights: Floats, labels: Ints, sums: Floats, cluster_weights: Floats
) -> None:
    """Add each weighted point to `sums[label]` (k, d), and its weight to `cluster_weights[label]` (k,)."""
    for i in range(len(points)):
        label = np.uint64(labels[i])
        weight = weights[i]
        cluster_weights[label] += weight
        for j in range(points.shape[1]):
            sums[label, j] += weight * points[i, j]


def compute_cluster_means(points: Matrix, weights: Floats, labels: Ints, k: int) -> tuple[Floats, Floats]:
    """The mean and the total weight of each label from 0 to k - 1. An empty label's mean is 0."""
    sums = np.zeros((k, points.shape[1]))
    cluster_weights = np.zeros(k)
    add_by_label(np.ascontiguousarray(points), weights, labels, sums, cluster_weights)
    return sums / np.where(cluster_weights > 0, cluster_weights, 1)[:, None], cluster_weights


@reordering_kernel
def _fill_squared_errors(points: Matrix, centers: Floats, labels: Ints, squared_distances: Floats) -> None:
    for i in range(len(points)):
        label = np.uint64(labels[i])
        total = 0.0
        for j in range(points.shape[1]):
            difference = points[i, j] - centers[label, j]
            total += difference * difference
        squared_distances[i] = total


def compute_squared_errors(points: Matrix, centers: Floats, labels: Ints) -> Floats:
    """The squared distance from each point to the center of its label."""
    squared_distances = np.empty(len(points))
    _fill_squared_errors(points, centers, labels, squared_distances)
    return squared_distances
