"""Top-down hierarchical clustering by bisecting k-means."""

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._k_selection import select_best_cut
from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result
from stream_cluster.core.arrays import Floats, Ints, concatenate_tables
from stream_cluster.core.validation import KSpec, resolve_k_range, validate_weighted_points
from stream_cluster.kernels.metrics import normalize_rows
from stream_cluster.kernels.spanning_tree import Edges
from stream_cluster.kernels.sums import add_by_label, compute_cluster_means, compute_squared_errors
from stream_cluster.kernels.union_find import build_linkage_matrix

_POWER_ITERATIONS = 4
"""A rough principal axis suffices, since 2-means refines the split."""
_MAX_LLOYD_ITERATIONS = 20


@algorithm
def divisive(X: ArrayLike, k: KSpec = None, *, weights: ArrayLike | None = None, seed: int = 0) -> Result:
    """Bisecting k-means down to single points.

    A cluster's height is √(2·SSE), so a cut at k equals repeatedly splitting the cluster of largest SSE.

    X : array (n, d).
    k : int, (min, max) or None (default: 2 to 20). A range is searched by the silhouette.
    weights : array (n,), default 1.
    seed : int, default 0.

    Returns a `Result` with `tree`.
    """
    points, point_weights = validate_weighted_points(X, weights)
    low, high = resolve_k_range(k, len(points))
    tree = _build_tree(points, point_weights)
    return select_best_cut(tree, points, point_weights, low, high, "euclidean", seed)


def _build_tree(points: Floats, weights: Floats) -> Floats:
    """Return the linkage matrix. All clusters of one depth split together; each one's rows are contiguous."""
    point_count = len(points)
    rows = np.arange(point_count)
    sizes = np.array([point_count])
    max_heights = np.array([np.inf])
    levels = [Edges(rows[:0], rows[:0], np.empty(0))]
    while (sizes > 1).any():
        rows = rows[np.repeat(sizes > 1, sizes)]
        max_heights = max_heights[sizes > 1]
        sizes = sizes[sizes > 1]
        starts = np.cumsum(sizes) - sizes
        labels = np.repeat(np.arange(len(sizes)), sizes)
        offsets = points[rows] - points[rows[starts]][labels]
        offsets -= compute_cluster_means(offsets, weights[rows], labels, len(sizes))[0][labels]
        squared_distances = np.einsum("ij,ij->i", offsets, offsets)
        max_heights = np.minimum(
            max_heights, np.sqrt(2 * np.bincount(labels, weights[rows] * squared_distances))
        )
        farthest = np.lexsort((-squared_distances, labels))[starts]
        child_labels = _bisect_clusters(offsets, weights[rows], labels, offsets[farthest])
        # A cluster of duplicates cannot be bisected, so its rows alternate between the halves.
        is_unsplit = (np.bincount(child_labels, minlength=2 * len(sizes)).reshape(-1, 2).min(axis=1) == 0)[
            labels
        ]
        child_labels[is_unsplit] = (2 * labels + np.arange(len(rows)) % 2)[is_unsplit]
        rows = rows[np.argsort(child_labels, kind="stable")]
        sizes = np.bincount(child_labels)
        levels.append(Edges(rows[starts], rows[starts + sizes[::2]], max_heights))
        max_heights = np.repeat(max_heights, 2)
    first, second, height = concatenate_tables(*levels[::-1])
    order = np.argsort(height, kind="stable")  # among equal heights, the deeper merge first
    return build_linkage_matrix(point_count, first[order], second[order], height[order])


def _bisect_clusters(offsets: Floats, weights: Floats, labels: Ints, axes: Floats) -> Ints:
    """Return 2·label or 2·label + 1 for each point, by 2-means from a split on the principal axis."""
    k = len(axes)
    for _ in range(_POWER_ITERATIONS):
        projections = np.einsum("ij,ij->i", offsets, normalize_rows(axes)[labels])
        axes = np.zeros_like(axes)
        add_by_label(
            offsets, weights * projections / (np.abs(projections).max() or 1), labels, axes, np.zeros(k)
        )
    child_labels = 2 * labels + (np.einsum("ij,ij->i", offsets, axes[labels]) > 0)
    for _ in range(_MAX_LLOYD_ITERATIONS):
        centers, _ = compute_cluster_means(offsets, weights, child_labels, 2 * k)
        is_reassigned = compute_squared_errors(offsets, centers, child_labels ^ 1) < compute_squared_errors(
            offsets, centers, child_labels
        )
        if not is_reassigned.any():
            break
        child_labels ^= is_reassigned
    return np.asarray(child_labels, np.int64)
