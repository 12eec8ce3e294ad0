"""Weighted k-means by Lloyd's algorithm."""

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._assignment import Assignment
from stream_cluster.batch._hamerly import HamerlyAssignment
from stream_cluster.batch._initialization import InitSpec, iter_initial_centers
from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result
from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.core.validation import (
    METRICS,
    as_matrix,
    as_positive_weights,
    require_at_least,
    require_metric,
    require_non_negative,
    validate_known_labels,
)
from stream_cluster.kernels.metrics import normalize_rows
from stream_cluster.kernels.sums import compute_squared_errors

_MAX_UNBOUNDED_CENTER_VALUES = 64
"""Up to this k·d, computing a point's distances is faster than maintaining its bounds."""
_MIN_BOUNDED_DIMENSIONS = 32
"""From this many features, distances are costly enough to use bounds in a job of any size."""
_MAX_BOUNDED_CENTERS = 4096
"""The bounds need the k × k matrix of center distances."""
_MIN_BOUNDED_WORK = 3e8
"""In few dimensions, a smaller job does not repay maintaining and compiling Hamerly's bounds."""
_VARIANCE_SAMPLE_SIZE = 10_000
"""The variance only scales `tol`, so a sample suffices."""


@algorithm
def kmeans(
    X: ArrayLike,
    k: int,
    *,
    init: InitSpec = "k-means++",
    n_init: int = 10,
    max_iter: int = 300,
    tol: float = 1e-4,
    weights: ArrayLike | None = None,
    known: ArrayLike | None = None,
    metric: str = "euclidean",
    seed: int = 0,
) -> Result:
    """Weighted k-means by Lloyd's algorithm, accelerated by Hamerly's bounds.

    X : array (n, d).
    k : int. The result has fewer clusters if there are fewer distinct points.
    init : seeding name or centers (k, d), default "k-means++".
    n_init : number of restarts, default 10. The one of lowest cost is returned.
    max_iter : default 300.
    tol : default 1e-4. Stop when no label changes, or the squared center shifts sum to at most `tol` times
        the mean feature variance.
    weights : array (n,), default 1.
    known : int array (n,), default None. Fixed classes from 0, and -1 for unknown.
    metric : "euclidean" (default), "manhattan" (centers are medians) or "cosine" (centers are unit vectors).
    seed : int, default 0.

    Returns a `Result`. `details` holds `iterations` and `cost`, the minimized objective.

    >>> kmeans([0, 1, 10, 11], 2, init="var-part").centers.tolist()
    [[0.5], [10.5]]
    """
    require_metric(metric, METRICS[:3], "k-means")
    require_at_least(1, k=k)
    require_at_least(0, max_iter=max_iter)
    require_non_negative(tol=tol)
    points = normalize_rows(as_matrix(X)) if metric == "cosine" else as_matrix(X)
    point_weights = as_positive_weights(weights, len(points))
    known_labels = validate_known_labels(known, len(points), k)
    shift_tolerance = tol * _estimate_mean_variance(points, point_weights) if tol else 0.0
    results = (
        _run_lloyd(points, point_weights, centers, max_iter, shift_tolerance, known_labels, metric)
        for centers in iter_initial_centers(points, point_weights, k, init, n_init, seed, known_labels)
    )
    return min(results, key=lambda result: result.details["cost"])


def _estimate_mean_variance(points: Matrix, weights: Floats) -> float:
    """Return the mean feature variance of evenly spaced rows."""
    sample = slice(None, None, max(1, len(points) // _VARIANCE_SAMPLE_SIZE))
    offsets = points[sample] - points[0]
    normalized_weights = weights[sample] / weights[sample].sum()
    return float(
        normalized_weights
        @ compute_squared_errors(
            offsets, (normalized_weights @ offsets)[None], np.zeros(len(offsets), np.int64)
        )
        / offsets.shape[1]
    )


def _run_lloyd(
    points: Matrix,
    weights: Floats,
    centers: Floats,
    max_iter: int,
    shift_tolerance: float,
    known_labels: Ints | None,
    metric: str,
) -> Result:
    # The constant 2000 stands for the per-point cost that is independent of the centers.
    work = len(points) * (centers.size + 2000) * min(max_iter, 20)
    are_bounds_useful = (
        work > _MIN_BOUNDED_WORK or points.shape[1] >= _MIN_BOUNDED_DIMENSIONS
    ) and centers.size > _MAX_UNBOUNDED_CENTER_VALUES
    if (
        are_bounds_useful
        and len(centers) <= _MAX_BOUNDED_CENTERS
        and known_labels is None
        and metric != "manhattan"
    ):
        assignment: Assignment = HamerlyAssignment(points, weights, len(centers))
    else:
        assignment = Assignment(points, weights, len(centers), known_labels, metric == "manhattan")
    if metric == "cosine":
        centers = np.asarray(normalize_rows(centers), np.float64)
    assignment.assign_points(centers)
    iterations = 0
    k = len(centers)
    while iterations < max_iter:
        iterations += 1
        new_centers, is_nonempty = assignment.compute_centers(k)
        if not is_nonempty.all():
            new_centers, is_nonempty = assignment.compute_centers_from_labels(
                _relocate_empty_clusters(assignment.labels, points, centers, known_labels), k
            )
            new_centers[~is_nonempty] = centers[~is_nonempty]
        if metric == "cosine":
            new_centers = np.asarray(normalize_rows(new_centers), np.float64)
        center_shifts = new_centers - centers
        centers = new_centers
        if not assignment.assign_points(centers) or np.vdot(center_shifts, center_shifts) <= shift_tolerance:
            break

    labels = assignment.labels
    if not np.bincount(labels, minlength=k).all():
        nonempty_clusters, labels = np.unique(
            _relocate_empty_clusters(labels, points, centers, known_labels), return_inverse=True
        )
        centers = assignment.compute_centers_from_labels(labels, len(nonempty_clusters))[0]
    inertia = cost = float(weights @ compute_squared_errors(points, centers, labels))
    if metric == "manhattan":
        cost = float(weights @ np.abs(points - centers[labels]).sum(axis=1))
    return Result(labels, centers, inertia, details={"iterations": iterations, "cost": cost})


def _relocate_empty_clusters(
    labels: Ints, points: Matrix, centers: Floats, known_labels: Ints | None
) -> Ints:
    """Return labels in which each empty cluster takes a point far from its center, and its duplicates."""
    squared_distances = compute_squared_errors(points, centers, labels)
    labels = labels.copy()
    if known_labels is not None:
        squared_distances[known_labels >= 0] = 0
    sizes = np.bincount(labels, minlength=len(centers))
    for cluster in np.flatnonzero(sizes == 0):
        while not sizes[cluster] and squared_distances.any():
            farthest = squared_distances.argmax()
            duplicates = np.flatnonzero(squared_distances == squared_distances[farthest])
            duplicates = duplicates[(points[duplicates] == points[farthest]).all(axis=1)]
            squared_distances[duplicates] = 0
            if len(duplicates) < sizes[labels[farthest]]:
                sizes[labels[farthest]] -= len(duplicates)
                labels[duplicates] = cluster
                sizes[cluster] = len(duplicates)
    return labels
