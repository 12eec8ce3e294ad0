"""Over-segment the points into a few hundred small subclusters. Every cluster is a union of subclusters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints
from stream_cluster.core.labels import compact_labels, group_by_label
from stream_cluster.kernels.pairwise import compute_distance_matrix
from stream_cluster.kernels.spanning_tree import build_spanning_tree
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.selection.neighbor_graph import NEIGHBOR_COUNT, NeighborGraph

MAX_SUBCLUSTERS = 400
"""Bounds the pairwise matrices and the number of boundaries to score."""
MIN_SUBCLUSTERS = 30
POINTS_PER_SUBCLUSTER = 4
MAX_ADJACENT_SUBCLUSTERS = 12
MERGE_NEIGHBOR_COUNT = 5
"""Only the shortest edges are merged, so that a subcluster does not span a gap."""


@dataclass(frozen=True)
class Subclusters:
    """A fine partition of `graph`. `assignments` holds each point's subcluster index."""

    graph: NeighborGraph
    assignments: Ints
    centers: Floats
    effective_counts: Floats

    @classmethod
    def from_labels(cls, graph: NeighborGraph, labels: Ints) -> Subclusters:
        assignments = compact_labels(labels)
        return cls(
            graph,
            assignments,
            *compute_cluster_means(
                graph.points, graph.effective_counts, assignments, int(assignments.max()) + 1
            ),
        )

    def __len__(self) -> int:
        return len(self.effective_counts)

    @cached_property
    def members(self) -> list[Ints]:
        return group_by_label(self.assignments)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.assignments)

    @cached_property
    def adjacency(self) -> list[dict[int, float]]:
        """Each subcluster's strongest edge weights by neighbor. In many dimensions all pairs are adjacent."""
        edge_weights = self.edge_weights.copy()
        np.fill_diagonal(edge_weights, 0)
        is_strong = (
            edge_weights >= np.sort(edge_weights, axis=1)[:, -min(MAX_ADJACENT_SUBCLUSTERS, len(self)), None]
        )
        first, second = np.nonzero((is_strong | is_strong.T | self.spanning_tree_mask) & (edge_weights > 0))
        adjacency: list[dict[int, float]] = [{} for _ in range(len(self))]
        for subcluster, other, edge_weight in zip(
            first.tolist(), second.tolist(), edge_weights[first, second].tolist(), strict=True
        ):
            adjacency[subcluster][other] = edge_weight
        return adjacency

    @cached_property
    def spanning_tree_mask(self) -> Bools:
        """Which pairs are edges of the minimum spanning tree of the centers."""
        edges = np.zeros((len(self), len(self)), np.bool_)
        first, second, _ = build_spanning_tree(self.centers)
        edges[first, second] = edges[second, first] = True
        return edges

    @cached_property
    def center_distances(self) -> Floats:
        return compute_distance_matrix(self.centers, self.centers)

    @cached_property
    def edge_weights(self) -> Floats:
        """Total edge weight between each pair. Tiny spanning-tree weights keep the graph connected."""
        edge_weights = self._sum_by_pair(self.graph.edge_weights)
        relative_distances = self.center_distances[self.spanning_tree_mask] / np.median(
            self.graph.neighbor_distances[:, 0]
        )
        edge_weights[self.spanning_tree_mask] += (
            1e-6 * self.graph.edge_weights.mean() / (1 + relative_distances) ** 3
        )
        return edge_weights

    @cached_property
    def weighted_log_inverse_densities(self) -> Floats:
        """For each pair, the sum of edge weight times the edge's log inverse density."""
        return self._sum_by_pair(self.graph.edge_weights * self._edge_log_inverse_densities)

    @cached_property
    def saddle_log_inverse_densities(self) -> Floats:
        """For each pair, the minimum log inverse density of a short edge between them."""
        minima = np.full(len(self) ** 2, np.inf)
        short_edges = slice(NEIGHBOR_COUNT // 2)
        np.minimum.at(
            minima,
            self._edge_pair_indices[:, short_edges].ravel(),
            self._edge_log_inverse_densities[:, short_edges].ravel(),
        )
        return np.asarray(np.minimum(minima.reshape(len(self), -1), minima.reshape(len(self), -1).T))

    @cached_property
    def _edge_pair_indices(self) -> Ints:
        return self.assignments[:, None] * len(self) + self.assignments[self.graph.neighbor_indices]

    @cached_property
    def _edge_log_inverse_densities(self) -> Floats:
        return np.maximum(
            self.graph.log_inverse_density[:, None],
            self.graph.log_inverse_density[self.graph.neighbor_indices],
        )

    def _sum_by_pair(self, values: Floats) -> Floats:
        sums = np.bincount(self._edge_pair_indices.ravel(), values.ravel(), len(self) ** 2).reshape(
            len(self), -1
        )
        return np.asarray(sums + sums.T, np.float64)


def build_subclusters(graph: NeighborGraph, min_count: int) -> Subclusters:
    """Merge neighbors by Ward's criterion in the local distance scale, many disjoint pairs per round."""
    point_count = len(graph)
    target_count = max(min_count, MIN_SUBCLUSTERS, min(MAX_SUBCLUSTERS, point_count // POINTS_PER_SUBCLUSTER))
    nearest_neighbors = graph.neighbor_indices[:, :MERGE_NEIGHBOR_COUNT]
    first = np.repeat(np.arange(point_count), nearest_neighbors.shape[1])
    second = nearest_neighbors.ravel()
    assignments = np.arange(point_count)
    centers = graph.points
    sizes = np.ones(point_count)
    log_scales = np.log(graph.neighbor_distances[:, -1:])
    while len(sizes) > target_count:
        pairs = np.sort((np.minimum(first, second) * len(sizes) + np.maximum(first, second))[first != second])
        if not len(pairs):
            break
        first, second = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(sizes))
        differences = centers.take(first, axis=0) - centers.take(second, axis=0)
        costs = np.einsum("ij,ij->i", differences, differences) / (1 / sizes[first] + 1 / sizes[second])
        costs *= np.exp(-2 * np.minimum(log_scales[first, 0], log_scales[second, 0]))
        matched_edges = _find_greedy_matching(first, second, costs, len(sizes))[: len(sizes) - target_count]
        merge_targets = np.arange(len(sizes))
        merge_targets[second[matched_edges]] = first[matched_edges]
        merge_targets = (np.cumsum(merge_targets == np.arange(len(sizes))) - 1)[merge_targets]
        log_scales = compute_cluster_means(log_scales, sizes, merge_targets, len(sizes) - len(matched_edges))[
            0
        ]
        centers, sizes = compute_cluster_means(centers, sizes, merge_targets, len(sizes) - len(matched_edges))
        assignments = merge_targets[assignments]
        first = merge_targets[first]
        second = merge_targets[second]
    return Subclusters.from_labels(graph, assignments)


def _find_greedy_matching(first: Ints, second: Ints, costs: Floats, node_count: int) -> Ints:
    """Return the indices of a greedy matching among the lowest-cost edges, sorted by cost."""
    max_rank = min(node_count, len(costs) - 1) * 2 // 3
    edges = np.argpartition(costs, max_rank)[: max_rank + 1]
    edges = edges[np.argsort(costs[edges], kind="stable")]
    is_matched = np.zeros(node_count, np.bool_)
    matched_edges = []
    for _ in range(3):
        best_ranks = np.full(node_count, len(edges))
        ranks = np.arange(len(edges))
        np.minimum.at(best_ranks, first[edges], ranks)
        np.minimum.at(best_ranks, second[edges], ranks)
        matched_edges.append(
            mutual := edges[(best_ranks[first[edges]] == ranks) & (best_ranks[second[edges]] == ranks)]
        )
        is_matched[first[mutual]] = is_matched[second[mutual]] = True
        edges = edges[~(is_matched[first[edges]] | is_matched[second[edges]])]
    matching = np.concatenate(matched_edges)
    ranked: Ints = matching[np.argsort(costs[matching], kind="stable")]
    return ranked
