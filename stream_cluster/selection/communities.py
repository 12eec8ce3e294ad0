"""A weighted nearest-neighbor graph, and its communities by the Leiden method (Traag et al., 2019)."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.core.labels import compact_labels, group_by_label
from stream_cluster.kernels.jit import kernel
from stream_cluster.kernels.neighbors import find_nearest_neighbors
from stream_cluster.kernels.sums import compute_cluster_means

DEFAULT_NEIGHBOR_COUNT = 15
MAX_EXACT_SEARCH_POINTS = 3000
PROBED_CELL_COUNT = 8
"""In the approximate search, a point is a candidate neighbor in this many of its nearest Voronoi cells."""
CELL_FITTING_ITERATIONS = 2
MIN_RELATIVE_GAIN = 1e-9
"""A node moves only for a gain above this fraction of its degree, so that rounding cannot cause a cycle."""


class WeightedGraph(NamedTuple):
    """An undirected graph in compressed sparse row form. An edge is stored in both directions."""

    offsets: Ints
    targets: Ints
    weights: Floats

    @classmethod
    def from_edges(cls, sources: Ints, targets: Ints, weights: Floats, node_count: int) -> WeightedGraph:
        """Build the graph of directed edges that are already symmetric. Parallel edges are summed."""
        keys, edge_indices = np.unique(sources * node_count + targets, return_inverse=True)
        offsets = np.searchsorted(keys, np.arange(node_count + 1) * node_count)
        return cls(offsets, keys % node_count, np.bincount(edge_indices, weights).astype(np.float64))

    @classmethod
    def from_neighbors(cls, neighbor_indices: Ints, affinities: Floats) -> WeightedGraph:
        """Symmetrize the edges from each node to its row of neighbors. Mutual neighbors count twice."""
        sources = np.repeat(np.arange(len(neighbor_indices)), neighbor_indices.shape[1])
        targets = neighbor_indices.ravel()
        return cls.from_edges(
            np.append(sources, targets),
            np.append(targets, sources),
            np.tile(affinities.ravel(), 2),
            len(neighbor_indices),
        )

    @classmethod
    def from_points(
        cls,
        points: Matrix,
        weights: Floats | None = None,
        neighbor_count: int = DEFAULT_NEIGHBOR_COUNT,
        seed: int = 0,
    ) -> WeightedGraph:
        """Join each point to its Euclidean neighbors. Its outgoing edges sum to its weight."""
        neighbor_indices, distances = find_approximate_neighbors(points, neighbor_count, seed)
        affinities = compute_affinities(distances)
        return cls.from_neighbors(
            neighbor_indices, affinities if weights is None else affinities * weights[:, None]
        )

    @property
    def node_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def sources(self) -> Ints:
        return np.repeat(np.arange(self.node_count), np.diff(self.offsets))

    @property
    def degrees(self) -> Floats:
        return np.bincount(self.sources, self.weights, self.node_count).astype(np.float64)

    def contract_nodes(self, labels: Ints) -> WeightedGraph:
        """Return the graph with a node for each of the consecutive `labels`. Inner edges become loops."""
        return self.from_edges(
            labels[self.sources], labels[self.targets], self.weights, int(labels.max()) + 1
        )

    def compute_modularity(self, labels: Ints, resolution: float = 1.0) -> float:
        """Return the fraction of the weight within communities, less `resolution` times its expectation."""
        total = self.weights.sum() or 1.0
        inner_weight = self.weights[labels[self.sources] == labels[self.targets]].sum()
        volumes = np.bincount(labels, self.degrees) / total
        return float(inner_weight / total - resolution * volumes @ volumes)


def find_approximate_neighbors(points: Matrix, neighbor_count: int, seed: int = 0) -> tuple[Ints, Floats]:
    """Like `find_nearest_neighbors`, but in O(n^1.5) time, by an inverted index of Voronoi cells."""
    if len(points) <= max(MAX_EXACT_SEARCH_POINTS, neighbor_count):
        return find_nearest_neighbors(points, neighbor_count)
    cell_ranks = _rank_cells(points, seed)
    candidate_entries = group_by_label(cell_ranks.ravel())
    neighbor_indices = np.empty((len(points), neighbor_count), np.int64)
    distances = np.empty((len(points), neighbor_count))
    for rows, entries in zip(group_by_label(cell_ranks[:, 0]), candidate_entries, strict=False):
        candidates = entries // PROBED_CELL_COUNT if len(entries) > neighbor_count else np.arange(len(points))
        if len(rows):
            local_indices, distances[rows] = find_nearest_neighbors(
                points[candidates], neighbor_count, rows=np.searchsorted(candidates, rows)
            )
            neighbor_indices[rows] = candidates[local_indices]
    return neighbor_indices, distances


def _rank_cells(points: Matrix, seed: int) -> Ints:
    """Return each point's `PROBED_CELL_COUNT` nearest k-means cells, nearest first."""
    centered = points - points.mean(axis=0)
    centers = centered[np.random.default_rng(seed).choice(len(points), math.isqrt(len(points)), False)]
    for _ in range(CELL_FITTING_ITERATIONS):
        cells = ((centers**2).sum(axis=1) / 2 - centered @ centers.T).argmin(axis=1)
        means, sizes = compute_cluster_means(centered, np.ones(len(points)), cells, len(centers))
        centers = np.where(sizes[:, None] > 0, means, centers).astype(centered.dtype)
    costs = (centers**2).sum(axis=1) / 2 - centered @ centers.T
    cell_ranks = np.empty((len(points), PROBED_CELL_COUNT), np.int64)
    for rank in range(PROBED_CELL_COUNT):
        cell_ranks[:, rank] = costs.argmin(axis=1)
        costs[np.arange(len(points)), cell_ranks[:, rank]] = np.inf
    return cell_ranks


def compute_affinities(distances: Floats) -> Floats:
    """Convert rows of ascending neighbor distances to weights that sum to 1, independently of density."""
    excess = distances - distances[:, :1]
    scales = excess.sum(axis=1, keepdims=True) / max(distances.shape[1], 1)
    affinities = np.exp(-excess / np.where(scales > 0, scales, 1))
    return np.asarray(affinities / affinities.sum(axis=1, keepdims=True))


def find_communities(
    graph: WeightedGraph, resolution: float = 1.0, seed: int = 0, initial_labels: Ints | None = None
) -> Ints:
    """Return consecutive labels that maximize the modularity. A higher `resolution` gives more communities.

    The result is at least as modular as `initial_labels`, so a result can be passed back to improve it.
    """
    rng = np.random.default_rng(seed)
    penalty = resolution / (graph.weights.sum() or 1.0)
    node_indices = np.arange(graph.node_count)
    labels = node_indices.copy() if initial_labels is None else compact_labels(initial_labels)
    while True:
        degrees = graph.degrees
        order = rng.permutation(graph.node_count)
        _move_nodes(*graph, degrees, penalty, order, np.zeros_like(labels), labels)
        labels = compact_labels(labels)
        if labels.max() + 1 == graph.node_count:
            return labels[node_indices]
        # Contracting subcommunities, not communities, lets a part of a community move at the next level.
        subcommunities = np.arange(graph.node_count)
        _move_nodes(*graph, degrees, penalty, order, labels, subcommunities)
        subcommunities = compact_labels(subcommunities)
        if subcommunities.max() + 1 == graph.node_count:
            subcommunities = labels
        graph = graph.contract_nodes(subcommunities)
        node_indices = subcommunities[node_indices]
        contracted_labels = np.empty(graph.node_count, np.int64)
        contracted_labels[subcommunities] = labels
        labels = contracted_labels


def find_nested_communities(graph: WeightedGraph, resolutions: Iterable[float], seed: int = 0) -> list[Ints]:
    """Return the labels at each of the descending `resolutions`. Each community is a union of earlier ones.

    Only the first resolution visits the whole graph, so further ones cost little.
    """
    layers = []
    labels = np.arange(graph.node_count)
    for resolution in resolutions:
        communities = find_communities(graph, resolution, seed)
        graph = graph.contract_nodes(communities)
        labels = communities[labels]
        layers.append(labels)
    return layers


@kernel
def _move_nodes(
    offsets: Ints,
    targets: Ints,
    weights: Floats,
    degrees: Floats,
    penalty: float,
    order: Ints,
    groups: Ints,
    labels: Ints,
) -> None:
    """Move nodes to their best neighboring community until none moves. Edges between `groups` are ignored."""
    node_count = len(labels)
    volumes = np.zeros(node_count)
    link_weights = np.zeros(node_count)
    linked_labels = np.empty(node_count, np.int64)
    queue = np.empty(node_count, np.int64)
    is_queued = np.empty(node_count, np.int64)
    for node in range(node_count):
        volumes[labels[node]] += degrees[node]
        queue[node] = order[node]
        is_queued[node] = 1
    head = 0
    tail = node_count
    while head < tail:
        node = queue[head % node_count]
        head += 1
        is_queued[node] = 0
        link_count = 0
        for edge in range(offsets[node], offsets[node + 1]):
            target = targets[edge]
            if target != node and groups[target] == groups[node] and weights[edge] > 0:
                if link_weights[labels[target]] == 0:
                    linked_labels[link_count] = labels[target]
                    link_count += 1
                link_weights[labels[target]] += weights[edge]
        current = labels[node]
        volumes[current] -= degrees[node]
        best = current
        best_gain = link_weights[current] - degrees[node] * (penalty * volumes[current] - MIN_RELATIVE_GAIN)
        for index in range(link_count):
            label = linked_labels[index]
            gain = link_weights[label] - degrees[node] * penalty * volumes[label]
            link_weights[label] = 0
            if gain > best_gain:
                best = label
                best_gain = gain
        volumes[best] += degrees[node]
        labels[node] = best
        if best != current:
            for edge in range(offsets[node], offsets[node + 1]):
                target = targets[edge]
                if not is_queued[target] and labels[target] != best:
                    is_queued[target] = 1
                    queue[tail % node_count] = target
                    tail += 1
