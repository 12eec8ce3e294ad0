"""X-means: k-means that splits clusters while the BIC improves."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result, build_result
from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Floats
from stream_cluster.core.validation import KSpec, resolve_k_range, validate_spreads, validate_weighted_points
from stream_cluster.option_values import KRange

_MAX_NON_IMPROVING_STEPS = 3
"""Rounds allowed without a better BIC. Bisecting a ring or grid of clusters improves it only later."""


@algorithm
def xmeans(
    X: ArrayLike,
    k: KSpec = None,
    *,
    weights: ArrayLike | None = None,
    spreads: ArrayLike | None = None,
    seed: int = 0,
) -> Result:
    """X-means (Pelleg and Moore, 2000).

    X : array (n, d).
    k : int, (min, max) or None (default: 1 to 50).
    weights : array (n,), default 1.
    spreads : array (n,), default 0. The mean squared distance within each micro-cluster.
    seed : int, default 0.

    Returns the `Result` of highest BIC among the rounds of splits. `details` holds `bic`.
    """
    points, point_weights = validate_weighted_points(X, weights)
    point_spreads = validate_spreads(spreads, len(points))
    low, high = resolve_k_range(k, len(points), KRange(1, 50))
    best = current = kmeans(points, low, weights=point_weights, seed=seed)
    best_bic = compute_bic(best, point_weights, point_spreads)
    non_improving_count = 0
    while current.k < high and non_improving_count < _MAX_NON_IMPROVING_STEPS:
        centers = _split_clusters(points, point_weights, point_spreads, current, high - current.k, seed)
        previous_k = current.k
        current = kmeans(points, len(centers), init=centers, weights=point_weights)
        if current.k <= previous_k:
            break
        non_improving_count += 1
        if (score := compute_bic(current, point_weights, point_spreads)) > best_bic:
            best = current
            best_bic = score
            non_improving_count = 0
    return replace(best, details={"bic": best_bic})


def compute_bic(result: Result, weights: Floats, spreads: Floats) -> float:
    """Return the BIC of isotropic Gaussians with a shared variance. Higher is better."""
    k, dimension_count = result.centers.shape
    total_weight = float(weights.sum())
    if total_weight <= k:
        return -math.inf
    variance = max((result.inertia + weights @ spreads) / (dimension_count * (total_weight - k)), 1e-300)
    sizes = np.bincount(result.labels, weights)
    log_likelihood = sizes @ np.log(sizes / total_weight) - dimension_count / 2 * (
        total_weight * math.log(2 * math.pi * variance) + total_weight - k
    )
    return float(log_likelihood - k * (dimension_count + 1) / 2 * math.log(total_weight))


def _split_clusters(
    points: Floats, weights: Floats, spreads: Floats, result: Result, max_split_count: int, seed: int
) -> Floats:
    """Return the centers after splitting each cluster whose local BIC improves.

    If none does, the cluster with the largest SSE reduction splits.
    """
    center_options = []
    bic_gains = np.full(result.k, -np.inf)
    sse_reductions = np.zeros(result.k)
    for cluster in range(result.k):
        rows = np.flatnonzero(result.labels == cluster)
        members = points[rows]
        member_weights = weights[rows]
        parent = build_result(members, member_weights, np.zeros(len(rows), np.int64))
        children = kmeans(members, 2, n_init=2, weights=member_weights, seed=seed)
        center_options.append((parent.centers, children.centers))
        if children.k == 2 and member_weights.sum() > 2:
            bic_gains[cluster] = compute_bic(children, member_weights, spreads[rows]) - compute_bic(
                parent, member_weights, spreads[rows]
            )
            sse_reductions[cluster] = parent.inertia - children.inertia
    chosen = (
        np.argsort(-bic_gains)[: min(max_split_count, (bic_gains > 0).sum())]
        if bic_gains.max() > 0
        else [sse_reductions.argmax()]
    )
    return np.concatenate([options[cluster in chosen] for cluster, options in enumerate(center_options)])
