"""MacQueen's sequential k-means."""

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._initialization import InitSpec, iter_initial_centers
from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result, build_result
from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.validation import require_at_least, validate_known_labels, validate_weighted_points
from stream_cluster.kernels.jit import reordering_kernel
from stream_cluster.kernels.sums import compute_cluster_means


@algorithm
def macqueen(
    X: ArrayLike,
    k: int,
    *,
    init: InitSpec = "k-means++",
    n_init: int = 10,
    max_iter: int = 300,
    weights: ArrayLike | None = None,
    known: ArrayLike | None = None,
    seed: int = 0,
) -> Result:
    """k-means that updates both centers after every reassignment of a point (MacQueen, 1967).

    X : array (n, d).
    k : int.
    init : seeding name or centers (k, d), default "k-means++".
    n_init : number of restarts, default 10. The one of lowest inertia is returned.
    max_iter : maximum number of passes over the points, default 300.
    weights : array (n,), default 1.
    known : int array (n,), default None. Fixed classes from 0, and -1 for unknown.
    seed : int, default 0.

    Returns a `Result`.
    """
    require_at_least(1, k=k, max_iter=max_iter)
    points, point_weights = validate_weighted_points(X, weights)
    known_labels = validate_known_labels(known, len(points), k)
    unlabeled_rows = np.arange(len(points)) if known_labels is None else np.flatnonzero(known_labels < 0)

    def fit_from_seeds(seeds: Floats) -> Result:
        labels = kmeans(
            points, len(seeds), init=seeds, max_iter=0, weights=point_weights, known=known_labels
        ).labels
        for _ in range(max_iter):
            centers, cluster_weights = compute_cluster_means(
                points, point_weights, labels, int(labels.max()) + 1
            )
            if not _run_iteration(
                points,
                point_weights,
                unlabeled_rows,
                labels,
                np.ascontiguousarray(centers.T),
                cluster_weights,
            ):
                break
        return build_result(points, point_weights, labels)

    return min(
        map(fit_from_seeds, iter_initial_centers(points, point_weights, k, init, n_init, seed, known_labels)),
        key=lambda result: result.inertia,
    )


@reordering_kernel
def _run_iteration(
    points: Floats,
    weights: Floats,
    unlabeled_rows: Ints,
    labels: Ints,
    center_columns: Floats,
    cluster_weights: Floats,
) -> int:
    """Make one pass, updating `center_columns` (d, k) in place. Return the number of changed labels."""
    squared_distances = np.zeros(len(cluster_weights))
    change_count = 0
    for i in unlabeled_rows:
        for j in range(len(center_columns)):
            value = points[i, j]
            for c in range(len(cluster_weights)):
                squared_distances[c] += (value - center_columns[j, c]) ** 2
        current = best = labels[i]
        minimum = squared_distances[current]
        weight = weights[i]
        for c in range(len(cluster_weights)):
            if squared_distances[c] < minimum:
                best = c
                minimum = squared_distances[c]
            squared_distances[c] = 0
        if best != current and cluster_weights[current] > weight * (1 + 1e-9):
            cluster_weights[current] -= weight
            cluster_weights[best] += weight
            for j in range(len(center_columns)):
                center_columns[j, current] -= (
                    (points[i, j] - center_columns[j, current]) * weight / cluster_weights[current]
                )
                center_columns[j, best] += (
                    (points[i, j] - center_columns[j, best]) * weight / cluster_weights[best]
                )
            labels[i] = best
            change_count += 1
    return change_count
