"""Metric multidimensional scaling."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch.svd import svd
from stream_cluster.core.arrays import Floats
from stream_cluster.core.validation import (
    require_at_least,
    require_memory,
    require_non_negative,
    validate_weighted_points,
)
from stream_cluster.kernels.pairwise import PairwiseDistances, compute_distance_matrix

_MAX_LANDMARKS = 500
"""Bounds the cubic cost of the eigendecomposition."""


class MdsResult(NamedTuple):
    points: Floats
    stress: float
    """sqrt(Σ w·(embedded − original distance)² / Σ w·original distance²). 0 is an exact embedding."""


def mds(
    X: ArrayLike,
    dimensions: int = 2,
    *,
    max_iter: int = 300,
    tol: float = 1e-5,
    weights: ArrayLike | None = None,
    metric: str = "euclidean",
) -> MdsResult:
    """Classical scaling, refined by SMACOF (de Leeuw, 1977).

    X : array (n, d), or distances (n, n) if `metric` is "precomputed".
    dimensions : default 2.
    max_iter : default 300.
    tol : default 1e-5. Stop when the stress decreases by no more.
    weights : array (n,), default 1.
    metric : "euclidean" (default), "manhattan", "cosine" or "precomputed".

    Returns the embedded `points` (n, dimensions) and their `stress`.
    """
    require_at_least(1, dimensions=dimensions)
    require_at_least(0, max_iter=max_iter)
    require_non_negative(tol=tol)
    points, point_weights = validate_weighted_points(X, weights, metric)
    point_count = len(points)
    normalized_weights = point_weights / point_weights.sum()
    require_memory("multidimensional scaling", point_count, lambda n: 8 * n * (n + 3 * _MAX_LANDMARKS))
    target_distances = points if metric == "precomputed" else compute_distance_matrix(points, points, metric)
    embedding = np.zeros((point_count, dimensions))
    initial_embedding = (
        svd(points, dimensions, weights=point_weights).points
        if metric == "euclidean"
        else _compute_classical_mds(target_distances, normalized_weights, dimensions)
    )
    embedding[:, : initial_embedding.shape[1]] = initial_embedding
    total = (
        np.einsum("ij,ij,j->i", target_distances, target_distances, normalized_weights) @ normalized_weights
    )
    previous_stress = np.inf
    for step in range(max_iter + 1):
        error, next_embedding = _apply_guttman_transform(embedding, target_distances, normalized_weights)
        stress = float(np.sqrt(error / total)) if total else 0.0
        if previous_stress - stress <= tol or step == max_iter:
            break
        embedding = next_embedding
        previous_stress = stress
    return MdsResult(embedding, stress)


def _compute_classical_mds(target_distances: Floats, normalized_weights: Floats, dimensions: int) -> Floats:
    """Landmark MDS: Torgerson's scaling of evenly spaced rows, then triangulation of every point."""
    landmarks = np.arange(0, len(target_distances), -(-len(target_distances) // _MAX_LANDMARKS))
    squared_distances = target_distances[:, landmarks] ** 2
    landmark_weights = normalized_weights[landmarks] / normalized_weights[landmarks].sum()
    squared_distances -= landmark_weights @ squared_distances[landmarks]
    products = (
        -0.5
        * (squared_distances - (squared_distances @ landmark_weights)[:, None])
        * np.sqrt(landmark_weights)
    )
    eigenvalues, eigenvectors = np.linalg.eigh(products[landmarks] * np.sqrt(landmark_weights)[:, None])
    leading_indices = np.flatnonzero(eigenvalues > 1e-12 * np.abs(eigenvalues).max())[::-1][:dimensions]
    return np.asarray(products @ eigenvectors[:, leading_indices] / np.sqrt(eigenvalues[leading_indices]))


def _apply_guttman_transform(
    embedding: Floats, target_distances: Floats, normalized_weights: Floats
) -> tuple[float, Floats]:
    """Return the raw stress of `embedding`, and its Guttman transform, whose stress is never higher."""
    error = 0.0
    next_embedding = np.empty_like(embedding)
    weighted_embedding = np.column_stack([embedding * normalized_weights[:, None], normalized_weights])
    for rows, row_block in PairwiseDistances(embedding).iter_row_blocks():
        actual = row_block[:, : len(embedding)]
        target = target_distances[rows[0] : rows[-1] + 1]
        error += float(normalized_weights[rows] @ np.square(actual - target) @ normalized_weights)
        actual[actual == 0] = np.inf
        sums = np.divide(target, actual, out=actual) @ weighted_embedding
        next_embedding[rows] = embedding[rows] * sums[:, -1:] - sums[:, :-1]
    return error, next_embedding
