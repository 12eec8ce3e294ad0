"""Indices based on pairwise distances. A function's name is its key in `all_indices`."""

import numpy as np

from stream_cluster.core.arrays import Floats
from stream_cluster.validity.pairwise_sums import PairwiseSums
from stream_cluster.validity.partition import LabeledPoints, UndefinedIndexError


def compute_silhouettes(partition: LabeledPoints, sums: PairwiseSums) -> Floats:
    partition.require_nontrivial_partition()
    other_member_weights = partition.cluster_weights[partition.labels] - 1
    mean_within = sums.within_sums / np.where(other_member_weights > 0, other_member_weights, 1)
    denominators = np.maximum(mean_within, sums.min_mean_between)
    return np.where(
        other_member_weights > 0,
        (sums.min_mean_between - mean_within) / np.where(denominators > 0, denominators, 1),
        0,
    )


def silhouette(partition: LabeledPoints, sums: PairwiseSums) -> float:
    return float(compute_silhouettes(partition, sums) @ partition.weights / partition.weights.sum())


def dunn(partition: LabeledPoints, sums: PairwiseSums) -> float:
    partition.require_nontrivial_partition()
    if not sums.max_within.any():
        raise UndefinedIndexError("no cluster has any spread")
    return float(sums.min_between.min() / sums.max_within.max())


def f0(partition: LabeledPoints, sums: PairwiseSums) -> float:
    """Return the mean distance within clusters."""
    pair_count = partition.cluster_weights @ np.maximum(partition.cluster_weights - 1, 0)
    if not pair_count:
        raise UndefinedIndexError("every cluster is a single record")
    return float(partition.weights @ sums.within_sums / pair_count)


def f1(partition: LabeledPoints, sums: PairwiseSums) -> float:
    """Return the mean distance between clusters."""
    partition.require_multiple_clusters()
    return float(
        partition.weights
        @ sums.between_sums
        / (partition.cluster_weights[1:] @ np.cumsum(partition.cluster_weights)[:-1])
    )


def f_ratio(partition: LabeledPoints, sums: PairwiseSums) -> float:
    """Return `f0 / f1`. Lower is better."""
    if not f1(partition, sums):
        raise UndefinedIndexError("all the points coincide")
    return f0(partition, sums) / f1(partition, sums)
