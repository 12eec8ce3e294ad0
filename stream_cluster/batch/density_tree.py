"""Density-based hierarchical clustering with excess-of-mass selection."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result, build_result
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.validation import (
    KSpec,
    require_above,
    resolve_k_range,
    validate_spreads,
    validate_weighted_points,
)
from stream_cluster.kernels.neighbors import find_nearest_neighbors
from stream_cluster.kernels.spanning_tree import build_spanning_tree
from stream_cluster.kernels.union_find import build_linkage_matrix, label_components
from stream_cluster.option_values import KRange

_MAX_NEIGHBORS_PER_CHUNK = 2**20
"""Bounds the memory of one neighbor search."""
_MIN_DEFAULT_WEIGHT = 5
"""The floor of both defaults, as in scikit-learn's HDBSCAN."""
_DEFAULT_MIN_SAMPLES_FRACTION = 0.003
"""A fraction of the total weight, so that the density estimate is equally smooth at any input size."""
_DEFAULT_MIN_SIZE_FRACTION = 0.015
"""A fraction of the total weight, so that the number of clusters does not grow with the input size."""


class _BranchSelection(NamedTuple):
    excess_mass: float
    nodes: tuple[int, ...]


@algorithm
def density_tree(
    X: ArrayLike,
    k: KSpec = None,
    *,
    min_size: float | None = None,
    min_samples: float | None = None,
    weights: ArrayLike | None = None,
    spreads: ArrayLike | None = None,
    metric: str = "euclidean",
) -> Result:
    """HDBSCAN (Campello, Moulavi and Sander, 2013) for weighted points. Low-density points are noise.

    X : array (n, d), or distances (n, n) if `metric` is "precomputed".
    k : int, (min, max) or None (default: any number). Constrains the selection by excess of mass.
    min_size : minimum cluster weight, default max(5, 1.5% of the total). Halved until k clusters exist.
    min_samples : weight within a point's core distance, its own included; default max(5, 0.3% of the total).
    weights : array (n,), default 1.
    spreads : array (n,), default 0. The mean squared distance within each micro-cluster.
    metric : "euclidean" (default), "manhattan", "cosine" or "precomputed".

    Returns a `Result` with `tree`, and the core distances as `scores`. `details` holds the final `min_size`.
    """
    require_above(0, min_size=min_size, min_samples=min_samples)
    points, point_weights = validate_weighted_points(X, weights, metric)
    total_weight = float(point_weights.sum())
    # A micro-cluster's core distance is at least its radius, whatever its weight.
    core_distances = np.maximum(
        compute_core_distances(
            points,
            point_weights,
            min_samples or max(_MIN_DEFAULT_WEIGHT, _DEFAULT_MIN_SAMPLES_FRACTION * total_weight),
            metric,
        ),
        np.sqrt(validate_spreads(spreads, len(points))) if metric == "euclidean" else 0,
    )
    tree = build_linkage_matrix(len(points), *build_spanning_tree(points, metric, core_distances))
    k_range = None if k is None else resolve_k_range(k, len(points))
    min_cluster_weight = min_size or max(_MIN_DEFAULT_WEIGHT, _DEFAULT_MIN_SIZE_FRACTION * total_weight)
    labels = cut_by_excess_mass(tree, point_weights, min_cluster_weight, k_range, core_distances)
    while k_range and labels.max() + 1 < k_range.low and min_cluster_weight > point_weights.min():
        min_cluster_weight = (
            min_cluster_weight / 2 if min_cluster_weight > 1e-6 * total_weight else point_weights.min()
        )
        labels = cut_by_excess_mass(tree, point_weights, min_cluster_weight, k_range, core_distances)
    return build_result(
        points,
        point_weights,
        labels,
        metric,
        tree=tree,
        scores=core_distances,
        details={"min_size": min_cluster_weight},
    )


def compute_core_distances(
    points: Floats, weights: Floats, min_weight: float, metric: str = "euclidean"
) -> Floats:
    """Return the smallest radius around each point that contains `min_weight`, or else all points."""
    core_distances = np.zeros(len(points))
    pending_rows = np.flatnonzero(weights < min_weight)
    neighbor_count = math.ceil(min_weight / weights.mean() * (1 if weights.min() == weights.max() else 1.5))
    while len(pending_rows) and len(points) > 1:
        unresolved_rows = []
        for rows in np.array_split(
            pending_rows,
            min(len(pending_rows), 1 + len(pending_rows) * neighbor_count // _MAX_NEIGHBORS_PER_CHUNK),
        ):
            neighbor_indices, distances = find_nearest_neighbors(points, neighbor_count, metric, rows)
            insufficient_counts = (
                weights[rows, None] + np.cumsum(weights[neighbor_indices], axis=1) < min_weight
            ).sum(axis=1)
            core_distances[rows] = distances[
                np.arange(len(rows)), np.minimum(insufficient_counts, neighbor_indices.shape[1] - 1)
            ]
            unresolved_rows.append(
                rows[(insufficient_counts == neighbor_count) & (neighbor_count < len(points) - 1)]
            )
        pending_rows = np.concatenate(unresolved_rows)
        neighbor_count = 4 * neighbor_count
    return core_distances


def cut_by_excess_mass(
    tree: Floats, weights: Floats, min_size: float, k: KRange | None, core_distances: Floats
) -> Ints:
    """Return labels for the branches of maximum total excess of mass, within the range `k` if possible."""
    point_count = len(weights)
    heights = tree[:, 2]
    min_height = heights[heights > 0].min(initial=np.inf)
    if min_height == np.inf:
        return np.zeros(point_count, np.int64)
    children = tree[:, :2].astype(np.int64)
    node_weights = weights.tolist()
    # For each node: the sum of weight times the density at which it leaves the node's branch.
    density_sums = (weights / np.maximum(core_distances, min_height / 2)).tolist()
    # For each node: the best selections among its descendants, by their number of clusters.
    descendant_selections: list[dict[int, _BranchSelection]] = [{}] * point_count

    def finalize_branch(node: int, density: float) -> dict[int, _BranchSelection]:
        selections = {
            1: _BranchSelection(density_sums[node] - node_weights[node] * density, (node,))
        } | descendant_selections[node]
        return selections if k else dict([max(selections.items(), key=lambda item: item[1].excess_mass)])

    for (a, b), height in zip(children.tolist(), heights.tolist(), strict=True):
        density = 1 / max(height, min_height / 2)
        a, b = (a, b) if node_weights[a] >= node_weights[b] else (b, a)
        node_weights.append(node_weights[a] + node_weights[b])
        if node_weights[b] >= min_size and height:
            density_sums.append(node_weights[-1] * density)
            descendant_selections.append(
                _combine_selections(
                    finalize_branch(a, density), finalize_branch(b, density), k.high if k else point_count
                )
            )
        else:
            density_sums.append(
                density_sums[a] + node_weights[b] * density
                if node_weights[a] >= min_size
                else node_weights[-1] * density
            )
            descendant_selections.append(descendant_selections[a])

    selections = descendant_selections[-1]
    if not selections:
        return np.zeros(point_count, np.int64)
    min_cluster_count = min(k.low, max(selections)) if k else 0
    best = max(
        (selection for size, selection in selections.items() if size >= min_cluster_count),
        key=lambda selection: selection.excess_mass,
    )
    return _label_descendants(children, best.nodes)


def _combine_selections(
    left: dict[int, _BranchSelection], right: dict[int, _BranchSelection], max_cluster_count: int
) -> dict[int, _BranchSelection]:
    combined: dict[int, _BranchSelection] = {}
    for m, first in left.items():
        for n, second in right.items():
            if m + n <= max_cluster_count and (
                m + n not in combined or first.excess_mass + second.excess_mass > combined[m + n].excess_mass
            ):
                combined[m + n] = _BranchSelection(
                    first.excess_mass + second.excess_mass, first.nodes + second.nodes
                )
    return combined


def _label_descendants(children: Ints, nodes: tuple[int, ...]) -> Ints:
    """Return the index in `nodes` of each point's ancestor, or -1 if it has none."""
    point_count = len(children) + 1
    child = children.ravel()
    is_retained = ~np.isin(child, nodes)
    component_labels = label_components(
        2 * point_count - 1,
        child[is_retained],
        np.repeat(point_count + np.arange(point_count - 1), 2)[is_retained],
    )
    cluster_indices = np.full(len(component_labels), -1)
    cluster_indices[np.sort(component_labels[list(nodes)])] = np.arange(len(nodes))
    return cluster_indices[component_labels[:point_count]]
