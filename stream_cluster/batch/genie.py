"""Genie hierarchical clustering."""

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._k_selection import select_best_cut
from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result
from stream_cluster.batch.dendrogram import largest_gap
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.validation import KSpec, resolve_k_range, validate_weighted_points
from stream_cluster.errors import SettingsError
from stream_cluster.kernels.jit import reordering_kernel
from stream_cluster.kernels.spanning_tree import Edges, build_spanning_tree
from stream_cluster.kernels.union_find import build_linkage_matrix

DEFAULT_GINI_THRESHOLD = 0.3
_MIN_GAP_RATIO = 2
"""If the merge height grows by more than this factor, the gap selects k without the silhouette."""


@algorithm
def genie(
    X: ArrayLike,
    k: KSpec = None,
    *,
    gini: float = DEFAULT_GINI_THRESHOLD,
    weights: ArrayLike | None = None,
    metric: str = "euclidean",
    seed: int = 0,
) -> Result:
    """Genie (Gagolewski, Bartoszuk and Cena, 2016): single linkage with balanced cluster sizes.

    X : array (n, d), or distances (n, n) if `metric` is "precomputed".
    k : int, (min, max) or None (default: 2 to 20). A range is cut at the largest gap if the merge height more
        than doubles there, and is otherwise searched by the silhouette.
    gini : default 0.3. While the Gini index of the cluster weights exceeds it, the lightest cluster merges
        next.
    weights : array (n,), default 1.
    metric : "euclidean" (default), "manhattan", "cosine" or "precomputed".
    seed : int, default 0.

    Returns a `Result` with `tree`.
    """
    if not 0 <= gini <= 1:
        raise SettingsError(f"gini must be between 0 and 1, got {gini!r}")
    points, point_weights = validate_weighted_points(X, weights, metric)
    low, high = resolve_k_range(k, len(points))
    tree = build_genie_tree(build_spanning_tree(points, metric), point_weights, gini)
    gap_k = largest_gap(tree, low, high)
    if 1 < gap_k < len(points) and tree[1 - gap_k, 2] > _MIN_GAP_RATIO * tree[-gap_k, 2]:
        low = high = gap_k
    return select_best_cut(tree, points, point_weights, low, high, metric, seed)


def build_genie_tree(edges: Edges, weights: Floats, gini: float = DEFAULT_GINI_THRESHOLD) -> Floats:
    """Return Genie's linkage matrix for a spanning tree. A merge's height is the shortest unmerged edge."""
    order = np.arange(len(edges.first))
    zero_edge_count = int((edges.lengths == 0).sum())
    _reorder_edges(
        order, edges.first.copy(), edges.second.copy(), weights.copy(), zero_edge_count, float(gini)
    )
    heights = np.minimum.accumulate(edges.lengths[order[::-1]])[::-1]
    return build_linkage_matrix(len(weights), edges.first[order], edges.second[order], heights)


@reordering_kernel
def _reorder_edges(
    order: Ints, first: Ints, second: Ints, weights: Floats, zero_edge_count: int, gini: float
) -> None:
    """Permute the edge indices `order` into merge order. Active clusters are numbered 0 to `last_cluster`.

    Duplicates merge first, so they are equivalent to one weighted point.
    """
    total = absolute_difference_sum = 0.0
    for a in range(len(weights)):
        total += weights[a]
        for b in range(a):
            absolute_difference_sum += abs(weights[a] - weights[b])
    bits = weights.view(np.int64)  # ordered as the weights are, and an integer minimum vectorizes
    for step in range(len(order)):
        last_cluster = len(order) - step
        chosen = step
        if step >= zero_edge_count and absolute_difference_sum > gini * last_cluster * total * (1 + 1e-9):
            min_weight_bits = bits[0]
            for c in range(last_cluster + 1):
                min_weight_bits = min(min_weight_bits, bits[c])
            while bits[first[chosen]] != min_weight_bits and bits[second[chosen]] != min_weight_bits:
                chosen += 1
        edge = order[chosen]
        a = min(first[chosen], second[chosen])
        b = max(first[chosen], second[chosen])
        for later in range(chosen, step, -1):
            target = np.uint64(later)
            source = np.uint64(later - 1)
            order[target] = order[source]
            first[target] = first[source]
            second[target] = second[source]
        order[step] = edge
        for e in range(np.uint64(step + 1), np.uint64(len(order))):
            first[e] = a if first[e] == b else b if first[e] == last_cluster else first[e]
            second[e] = a if second[e] == b else b if second[e] == last_cluster else second[e]
        u = weights[a]
        v = weights[b]
        for c in range(last_cluster + 1):
            absolute_difference_sum += abs(u + v - weights[c]) - abs(u - weights[c]) - abs(v - weights[c])
        absolute_difference_sum += abs(u - v) - u - v  # the loop also counted the two merged clusters
        weights[b] = weights[last_cluster]
        weights[a] = u + v
