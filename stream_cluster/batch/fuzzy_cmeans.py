"""Fuzzy c-means clustering."""

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._initialization import InitSpec
from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result
from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Floats
from stream_cluster.core.validation import (
    require_above,
    require_at_least,
    require_memory,
    require_non_negative,
    validate_weighted_points,
)
from stream_cluster.kernels.metrics import estimate_median
from stream_cluster.kernels.pairwise import PairwiseDistances
from stream_cluster.kernels.sums import compute_squared_errors


@algorithm
def fuzzy_cmeans(
    X: ArrayLike,
    k: int,
    *,
    fuzzifier: float = 2.0,
    init: InitSpec = "k-means++",
    max_iter: int = 300,
    tol: float = 1e-7,
    weights: ArrayLike | None = None,
    seed: int = 0,
) -> Result:
    """Fuzzy c-means (Bezdek, 1981), initialized by k-means.

    X : array (n, d).
    k : int.
    fuzzifier : the exponent m > 1, default 2. Larger values give softer memberships.
    init : seeding name or centers (k, d), default "k-means++".
    max_iter : default 300.
    tol : default 1e-7. Stop when no membership changes by more.
    weights : array (n,), default 1.
    seed : int, default 0.

    Returns a `Result` with `memberships` (n, k).
    """
    require_above(1, fuzzifier=fuzzifier)
    require_at_least(1, k=k, max_iter=max_iter)
    require_non_negative(tol=tol)
    points, point_weights = validate_weighted_points(X, weights)
    require_memory("fuzzy c-means", len(points), lambda n: 8 * n * (4 * min(k, n) + 2 * points.shape[1]))
    origin = estimate_median(points)
    centers = kmeans(points, k, init=init, n_init=3, weights=point_weights, seed=seed).centers - origin
    centered_points = points - origin
    pairwise_distances = PairwiseDistances(centered_points, squared=True)
    soft_labels = _compute_memberships(pairwise_distances, centers, fuzzifier)
    for _ in range(max_iter):
        center_weights = (soft_labels / soft_labels.max(axis=1, keepdims=True)) ** fuzzifier * point_weights
        centers = center_weights @ centered_points / center_weights.sum(axis=1, keepdims=True)
        previous = soft_labels
        soft_labels = _compute_memberships(pairwise_distances, centers, fuzzifier)
        previous -= soft_labels
        if max(previous.max(), -previous.min()) <= tol:
            break
    memberships = np.ascontiguousarray(soft_labels.T)
    labels = memberships.argmax(axis=1)
    return Result(
        labels,
        centers + origin,
        float(point_weights @ compute_squared_errors(centered_points, centers, labels)),
        memberships,
    )


def _compute_memberships(pairwise_distances: PairwiseDistances, centers: Floats, fuzzifier: float) -> Floats:
    """Return the memberships (k, n). A point that coincides with a center has membership 1 there."""
    memberships = np.asarray(pairwise_distances.compute_distances_to(centers), np.float64)
    memberships += np.finfo(np.float64).tiny
    np.divide(memberships.min(axis=0), memberships, out=memberships)
    if fuzzifier != 2:
        memberships **= 1 / (fuzzifier - 1)
    memberships *= 1 / memberships.sum(axis=0)
    return memberships
