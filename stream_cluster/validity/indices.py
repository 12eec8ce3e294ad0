"""The public indices of a hard partition. A weight of 5 is equivalent to five copies of a point.

Each raises `UndefinedIndexError` where it is undefined; `all_indices` returns None and the reason instead.
"""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.core.arrays import Floats
from stream_cluster.core.validation import as_non_negative_vector
from stream_cluster.errors import InputError
from stream_cluster.validity import centroid, pairwise
from stream_cluster.validity.fuzzy import partition_coefficient, partition_entropy
from stream_cluster.validity.pairwise_sums import compute_pairwise_sums
from stream_cluster.validity.partition import UndefinedIndexError, build_labeled_points

_PAIRWISE_INDICES = (pairwise.silhouette, pairwise.dunn, pairwise.f0, pairwise.f1, pairwise.f_ratio)
_CENTROID_INDICES = (
    centroid.calinski_harabasz,
    centroid.davies_bouldin,
    centroid.sse,
    centroid.phi0,
    centroid.phi1,
    centroid.phi_ratio,
)


def silhouette(
    X: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None, *, metric: str = "euclidean"
) -> float:
    """The mean silhouette (Rousseeuw, 1987), from -1 to 1. Higher is better.

    A point's silhouette is (b − a) / max(a, b), where a is its mean distance to its own cluster and b the
    lowest mean distance to another.

    X : array (n, d), or distances (n, n) if `metric` is "precomputed".
    labels : array (n,) of any type.
    weights : array (n,), default 1.
    metric : "euclidean" (default), "manhattan", "cosine" or "precomputed".
    """
    partition = build_labeled_points(X, labels, weights, metric)
    partition.require_nontrivial_partition()
    return pairwise.silhouette(partition, compute_pairwise_sums(partition, with_extremes=False))


def silhouette_samples(
    X: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None, *, metric: str = "euclidean"
) -> Floats:
    """The silhouette of each point, shape (n,): 0 for a singleton cluster or a weight of 0.

    The parameters are those of `silhouette`.
    """
    partition = build_labeled_points(X, labels, weights, metric)
    partition.require_nontrivial_partition()
    values = np.zeros(len(np.asarray(labels)))
    values[partition.original_rows] = pairwise.compute_silhouettes(
        partition, compute_pairwise_sums(partition, with_extremes=False)
    )
    return values


def dunn(
    X: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None, *, metric: str = "euclidean"
) -> float:
    """The Dunn index: the minimum distance between clusters over the maximum within one. Higher is better.

    X : array (n, d), or distances (n, n) if `metric` is "precomputed".
    labels : array (n,) of any type.
    weights : array (n,), default 1.
    metric : "euclidean" (default), "manhattan", "cosine" or "precomputed".
    """
    partition = build_labeled_points(X, labels, weights, metric)
    partition.require_nontrivial_partition()
    return pairwise.dunn(partition, compute_pairwise_sums(partition))


def calinski_harabasz(X: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The variance ratio criterion (Caliński and Harabasz, 1974). Higher is better.

    It is (between-cluster sum of squares / (k − 1)) / (SSE / (n − k)).

    X : array (n, d).
    labels : array (n,) of any type.
    weights : array (n,), default 1.
    """
    return centroid.calinski_harabasz(build_labeled_points(X, labels, weights))


def davies_bouldin(X: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The index of Davies and Bouldin (1979), from 0. Lower is better.

    It is the mean over clusters i of max_j (s_i + s_j) / d(mean_i, mean_j), where s is the mean distance of a
    cluster's points to its mean.

    X : array (n, d).
    labels : array (n,) of any type.
    weights : array (n,), default 1.
    """
    return centroid.davies_bouldin(build_labeled_points(X, labels, weights))


def all_indices(
    X: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    metric: str = "euclidean",
    memberships: ArrayLike | None = None,
) -> tuple[dict[str, float | None], dict[str, str]]:
    """Every internal index, from one pass over the pairs of points.

    X : array (n, d), or distances (n, n) if `metric` is "precomputed".
    labels : array (n,) of any type. Noise, the label -1, is excluded.
    weights : array (n,), default 1.
    metric : "euclidean" (default), "manhattan", "cosine" or "precomputed".
    memberships : array (n, k), default None. Adds the two fuzzy indices.

    Returns the values by name, with None where undefined, and the reason for each None.
    """
    label_array = np.asarray(labels)
    point_weights = (
        np.ones(len(label_array))
        if weights is None
        else as_non_negative_vector(weights, len(label_array), "weights")
    )
    if len(label_array) != np.shape(X)[0]:
        raise InputError(
            f"give one label for each row: there are {np.shape(X)[0]} rows and {len(label_array)} labels"
        )
    point_weights = point_weights * (label_array != -1)
    names = [index.__name__ for index in (*_PAIRWISE_INDICES, *_CENTROID_INDICES)]
    if not point_weights.any():
        return dict.fromkeys(names), dict.fromkeys(names, "no record is in a cluster")
    partition = build_labeled_points(X, label_array, point_weights, metric).merge_duplicates()
    sums = compute_pairwise_sums(partition)
    index_calls: list[partial[float]] = [partial(index, partition, sums) for index in _PAIRWISE_INDICES]
    index_calls += [partial(index, partition) for index in _CENTROID_INDICES]
    if memberships is not None:
        index_calls += [
            partial(index, memberships, point_weights) for index in (partition_coefficient, partition_entropy)
        ]
    values: dict[str, float | None] = {}
    reasons = {}
    for index_call in index_calls:
        try:
            values[index_call.func.__name__] = index_call()
        except UndefinedIndexError as error:
            values[index_call.func.__name__] = None
            reasons[index_call.func.__name__] = str(error)
    return values, reasons
