"""The second level of FOREL: single-linkage clustering of spheres by their minimum spanning tree."""

import math

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.kernels.jit import kernel
from stream_cluster.kernels.pairwise import compute_distance_matrix, select_points
from stream_cluster.kernels.spanning_tree import Edges, build_spanning_tree
from stream_cluster.kernels.union_find import find_root, label_components
from stream_cluster.option_values import KRange

MIN_NOISE_DISTANCE_RATIO = 4.0
"""An undersized group is noise if its distance exceeds this many link thresholds and half the shortest cut
edge.
"""
MAX_FRINGE_WEIGHT_FRACTION = 0.05
"""The lightest spheres, up to this fraction of the weight, take the label of a heavier neighbor, so that they
cannot chain clusters together.
"""


def compute_link_threshold(radius: float, is_estimated: bool, max_distance: float = math.inf) -> float:
    """Return the largest distance between the centers of two linked spheres.

    It is two radii, or 2.5 for an estimated radius. Under a bounded metric that could span all the data, so
    it is capped at 90% of `max_distance`, but not below 1.25 radii.
    """
    return min((2.5 if is_estimated else 2) * radius, max(1.25 * radius, 0.9 * max_distance))


def cluster_spheres(
    centers: Floats, metric: str, weights: Floats, record_count: int, link_threshold: float, k: KRange | None
) -> Ints:
    """Return a label for each sphere, or -1. For "precomputed", `centers` is a distance matrix."""
    sorted_weights = np.sort(weights)
    core_rows = np.flatnonzero(
        weights
        >= sorted_weights[
            sorted_weights.cumsum().searchsorted(MAX_FRINGE_WEIGHT_FRACTION * sorted_weights.sum())
        ]
    )
    representatives = np.arange(len(weights))
    if (k.high if k else 0) <= len(core_rows) < len(weights):
        fringe_rows = np.setdiff1d(representatives, core_rows)
        if metric == "precomputed":
            distances = centers[np.ix_(fringe_rows, core_rows)]
        else:
            distances = compute_distance_matrix(centers[fringe_rows], centers[core_rows], metric)
        representatives[fringe_rows] = np.where(
            distances.min(axis=1) <= 2 * link_threshold, core_rows[distances.argmin(axis=1)], fringe_rows
        )
    tree_rows, tree_indices = np.unique(representatives, return_inverse=True)
    tree = build_spanning_tree(select_points(centers, tree_rows, metric), metric)
    return _cut_spanning_tree(
        tree, np.bincount(tree_indices, weights).astype(np.float64), record_count, link_threshold, k
    )[tree_indices]


def _cut_spanning_tree(
    tree: Edges, weights: Floats, record_count: int, link_threshold: float, k: KRange | None
) -> Ints:
    """Cut the edges longer than `link_threshold`, or as many of the longest as `k` requires.

    Only an edge with `min_cluster_weight` on both sides is cut, so that outliers do not count as clusters.
    """
    first, second, lengths = tree
    sphere_count = len(weights)
    total_weight = float(weights.sum())
    min_side_weights = _compute_min_side_weights(first, second, weights.copy())
    min_cluster_weight = total_weight / (2 * math.sqrt(max(record_count, 1)))
    if k and 1 < k.low <= sphere_count:
        min_cluster_weight = min(min_cluster_weight, float(np.sort(min_side_weights)[1 - k.low]))
    cuttable_edges = np.flatnonzero(
        min_side_weights >= (0 if k and k.low > sphere_count else min_cluster_weight)
    )
    cut_count = int((lengths[cuttable_edges] > link_threshold).sum())
    cut_count = min(max(cut_count, k.low - 1), k.high - 1, len(cuttable_edges)) if k else cut_count
    is_uncut = np.ones(len(lengths), bool)
    is_uncut[cuttable_edges[len(cuttable_edges) - cut_count :]] = False
    labels = label_components(sphere_count, first[is_uncut], second[is_uncut])

    is_short = is_uncut & (
        lengths
        <= max(MIN_NOISE_DISTANCE_RATIO * link_threshold, lengths[~is_uncut].min() / 2 if cut_count else 0)
    )
    components = label_components(sphere_count, first[is_short], second[is_short])
    is_undersized = np.bincount(components, weights)[components] < min_cluster_weight
    has_large_component = np.bincount(labels, ~is_undersized)[labels] > 0
    return np.where(is_undersized & has_large_component & (link_threshold > 0), -1, labels)


@kernel
def _compute_min_side_weights(first: Ints, second: Ints, weights: Floats) -> Floats:
    """Return for each edge, shortest first, the weight of the lighter component that it joins."""
    parents = np.empty(len(weights), np.int64)
    min_side_weights = np.empty(len(first))
    for member in range(len(parents)):
        parents[member] = member
    for edge in range(len(first)):
        a = find_root(parents, first[edge])
        b = find_root(parents, second[edge])
        min_side_weights[edge] = min(weights[a], weights[b])
        parents[b] = a
        weights[a] += weights[b]
    return min_side_weights
