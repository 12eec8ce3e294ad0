"""Euclidean indices based on the cluster means, linear in the number of points.

A function's name is its key in `all_indices`.
"""

import numpy as np

from stream_cluster.core.arrays import Floats
from stream_cluster.kernels.pairwise import PairwiseDistances
from stream_cluster.validity.partition import LabeledPoints, UndefinedIndexError


def sse(partition: LabeledPoints) -> float:
    """Return the weighted sum of squared distances to the cluster means."""
    return float(partition.weights @ partition.means_and_squared_distances[1])


def _compute_distances_to_grand_mean(partition: LabeledPoints) -> Floats:
    """Return the squared distance from each cluster mean to the grand mean."""
    means = partition.means_and_squared_distances[0]
    cluster_weights = partition.cluster_weights
    return np.asarray(((means - cluster_weights @ means / cluster_weights.sum()) ** 2).sum(axis=1))


def calinski_harabasz(partition: LabeledPoints) -> float:
    partition.require_nontrivial_partition()
    k = len(partition.cluster_weights)
    total_weight = partition.cluster_weights.sum()
    if total_weight <= k:
        raise UndefinedIndexError("it needs more records than clusters")
    if not sse(partition):
        raise UndefinedIndexError("no cluster has any spread")
    between_sum_of_squares = partition.cluster_weights @ _compute_distances_to_grand_mean(partition)
    return float(between_sum_of_squares / (k - 1) / (sse(partition) / (total_weight - k)))


def davies_bouldin(partition: LabeledPoints) -> float:
    partition.require_nontrivial_partition()
    means, squared_distances = partition.means_and_squared_distances
    radii = (
        np.bincount(partition.labels, partition.weights * np.sqrt(squared_distances))
        / partition.cluster_weights
    )
    total = 0.0
    for rows, row_block in PairwiseDistances(means).iter_row_blocks():
        mean_distances = row_block[:, : len(means)]
        mean_distances[np.arange(len(rows)), rows] = np.inf
        if not mean_distances.all():
            raise UndefinedIndexError("two clusters have the same mean")
        total += ((radii + radii[rows, None]) / mean_distances).max(axis=1).sum()
    return float(total / len(means))


def phi0(partition: LabeledPoints) -> float:
    """Return the sum over clusters of SSE / weight."""
    return float(
        (partition.weights / partition.cluster_weights[partition.labels])
        @ partition.means_and_squared_distances[1]
    )


def phi1(partition: LabeledPoints) -> float:
    """Return the sum of squared distances from the cluster means to the grand mean."""
    partition.require_multiple_clusters()
    return float(_compute_distances_to_grand_mean(partition).sum())


def phi_ratio(partition: LabeledPoints) -> float:
    """Return `phi0 / phi1`. Lower is better."""
    if not phi1(partition):
        raise UndefinedIndexError("all the clusters have the same mean")
    return phi0(partition) / phi1(partition)
