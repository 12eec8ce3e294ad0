"""Selection of k by the gap statistic."""

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch.elbow import KSelectionCurve
from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Floats
from stream_cluster.core.validation import (
    KSpec,
    create_rng,
    require_at_least,
    resolve_k_range,
    validate_weighted_points,
)

_MAX_REFERENCE_POINTS = 10_000
"""Bounds the cost of clustering each reference sample at every k."""


def gap_statistic(
    X: ArrayLike, k: KSpec = (1, 10), *, references: int = 10, weights: ArrayLike | None = None, seed: int = 0
) -> KSelectionCurve:
    """The gap statistic (Tibshirani, Walther and Hastie, 2001).

    gap(k) = E[ln SSE*] − ln SSE, where SSE* is that of uniform points in the bounding box of X. The smallest
    k with gap(k) ≥ gap(k + 1) − s(k + 1) is selected, where s is the standard error.

    X : array (n, d).
    k : (min, max), default (1, 10).
    references : number of uniform samples, at least 2; default 10.
    weights : array (n,), default 1.
    seed : int, default 0.

    Returns the selected `k`, the evaluated `ks`, and their gaps in `values`.
    """
    require_at_least(2, references=references)
    points, point_weights = validate_weighted_points(X, weights)
    reference_size = int(
        np.clip(round(point_weights.sum()), min(len(points), _MAX_REFERENCE_POINTS), _MAX_REFERENCE_POINTS)
    )
    low, high = resolve_k_range(k, max(1, min(len(points), reference_size) - 1))
    ks = np.arange(low, high + 1)
    rng = create_rng(seed)

    def compute_log_inertias(sample: Floats, sample_weights: Floats, n_init: int) -> Floats:
        inertias = [
            kmeans(sample, int(cluster_count), n_init=n_init, weights=sample_weights, seed=seed).inertia
            for cluster_count in ks
        ]
        return np.log(np.maximum(inertias, 1e-20 * inertias[0] + 1e-300))

    reference_samples = (
        rng.random((reference_size, points.shape[1])) * np.ptp(points, axis=0) for _ in range(references)
    )
    reference_log_inertias = np.array(
        [
            compute_log_inertias(reference, np.full(reference_size, 1 / reference_size), 2)
            for reference in reference_samples
        ]
    )
    gaps = reference_log_inertias.mean(axis=0) - compute_log_inertias(
        points, point_weights / point_weights.sum(), 10
    )
    standard_errors = reference_log_inertias.std(axis=0) * np.sqrt(1 + 1 / references)
    is_sufficient = np.append(gaps[:-1] >= (gaps - standard_errors)[1:], True)
    return KSelectionCurve(int(ks[is_sufficient.argmax()]), ks, gaps)
