"""The nearest-neighbor graph of documents, whose communities are candidate topics at every granularity."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Bools, Float32s, Floats, Ints
from stream_cluster.core.labels import compact_labels
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.kinds.documents.sparse import CsrMatrix, normalize_rows_float32, round_up_to_lanes
from stream_cluster.option_values import KRange
from stream_cluster.selection.communities import (
    DEFAULT_NEIGHBOR_COUNT,
    WeightedGraph,
    compute_affinities,
    find_approximate_neighbors,
    find_communities,
)

MAX_TOPIC_COUNT = 2000
"""Without `-k`, and in the finest layer."""
NODES_PER_NEIGHBOR = 6
"""A small graph has fewer neighbors for each node, or they would span its topics."""
MIN_GAP_FRACTION = 0.4
MIN_INNER_NEIGHBORS = 3
MIN_GAP_ROW_FRACTION = 0.3
"""A gap is that fraction of a row's range of distances. It ends a topic if this fraction of rows has one."""
NODES_PER_RESOLUTION = 40
MIN_NODES_PER_RESOLUTION = 5
"""The highest resolution is the node count divided by the first, or for tiny topics by the second."""
MIN_RESOLUTION = 1 / 10
RESOLUTIONS_PER_ROUND = 6
RESOLUTION_STEP = math.sqrt(2)
MAX_NON_IMPROVING_STEPS = 2
MAX_EXHAUSTIVE_TOPICS = 20
"""All candidates up to this k are scored, since they are cheap, and a plateau may hide them."""
SHARED_INFORMATION_WEIGHT = 0.5
FINENESS_WEIGHT = 0.3
NEUTRAL_SHARED_FRACTION = 0.7
"""If neighbors share more of their labels' information, near ties go to the finer topics."""
SMOOTHING_STEPS = 3
NODES_PER_SMOOTHING_STEP = 8
"""Each step needs this many nodes in the mean topic, since smoothing blurs smaller ones."""
SPLIT_RESOLUTION = 0.5
MIN_SPLIT_MODULARITY = 0.35
"""The communities of a topic without subtopics, in many dimensions, stay below this."""
MIN_SUBTOPIC_NODES = 4
MIN_GROUP_COSINE = 0.1
"""Topics attract each other by the cosine of their centered centroids, less this."""
MAX_COARSEST_TOPICS = 16
"""A layer of groups is grouped again while it has more, if that halves them."""
MAX_PRODUCT_ENTRIES = 1 << 21
"""Bounds the memory of a block of similarities."""


class TopicCandidate(NamedTuple):
    node_labels: Ints
    evidence: float

    @property
    def k(self) -> int:
        return int(self.node_labels.max()) + 1


@dataclass(frozen=True)
class TopicGraph:
    """The graph of a subsample of `unit_vectors`. A *node* is an index into `rows`."""

    unit_vectors: Float32s
    rows: Ints
    node_weights: Floats
    seed: int

    @classmethod
    def from_vectors(cls, unit_vectors: Float32s, weights: Floats, max_nodes: int, seed: int) -> TopicGraph:
        # Priority sampling (Duffield, Lund and Thorup, 2007) keeps the nodes' weights unbiased.
        priorities = weights / (1 - np.random.default_rng(seed).random(len(weights)))
        order = np.argsort(-priorities, kind="stable")
        rows = np.sort(order[:max_nodes])
        threshold = priorities[order[max_nodes:]].max(initial=0)
        return cls(unit_vectors, rows, np.maximum(weights[rows], threshold), seed)

    @cached_property
    def node_vectors(self) -> Float32s:
        return self.unit_vectors[self.rows]

    @cached_property
    def _neighbors(self) -> tuple[Ints, Floats]:
        neighbor_count = min(DEFAULT_NEIGHBOR_COUNT, max(len(self.rows) // NODES_PER_NEIGHBOR, 2))
        return find_approximate_neighbors(self.node_vectors, neighbor_count, self.seed)

    @cached_property
    def _outer_mask(self) -> Bools:
        """Which neighbors follow a gap in their row, if so many rows have one that topics are tiny."""
        distances = self._neighbors[1]
        gaps = np.diff(distances, axis=1, prepend=distances[:, :1])
        gap_mask = gaps > MIN_GAP_FRACTION * (distances[:, -1:] - distances[:, :1])
        gap_mask[:, :MIN_INNER_NEIGHBORS] = False
        is_usual = (
            distances.shape[1] == DEFAULT_NEIGHBOR_COUNT
            and gap_mask.any(axis=1).mean() >= MIN_GAP_ROW_FRACTION
        )
        return np.logical_or.accumulate(gap_mask & is_usual, axis=1)

    @cached_property
    def graph(self) -> WeightedGraph:
        neighbor_indices, distances = self._neighbors
        affinities = compute_affinities(distances) * ~self._outer_mask
        affinities *= (self.node_weights / np.maximum(affinities.sum(axis=1), 1e-300))[:, None]
        return WeightedGraph.from_neighbors(neighbor_indices, affinities)

    def select_topics(self, k_range: KRange | None, reassign_nodes: Callable[[Ints], Ints]) -> TopicCandidate:
        """Return the communities with the best evidence in `k_range`, or else those with the nearest k.

        Communities fit the graph by construction, so they are scored after `reassign_nodes` has labeled each
        node without the graph, as a later document will be.
        """
        low, high = k_range or (2, MAX_TOPIC_COUNT)
        labelings = self._find_labelings()
        if labelings[0].max() >= high:  # no resolution joins disconnected communities
            labelings[:0] = [
                groups[labelings[0]] for groups in self.group_topics(self.node_vectors, labelings[0])[::-1]
            ]
        excesses = [max(low - labels.max() - 1, labels.max() + 1 - high, 0) for labels in labelings]
        labelings = [
            labels for labels, excess in zip(labelings, excesses, strict=True) if excess == min(excesses)
        ]
        # A reassignment is costly, so the search climbs from the best of the communities as they are.
        start = int(np.argmax(list(map(self.compute_evidence, labelings))))
        best = TopicCandidate(labelings[start], -math.inf)
        for direction in (labelings[start::-1], labelings[start + 1 :]):
            non_improving_count = 0
            for labels in direction:
                if non_improving_count >= MAX_NON_IMPROVING_STEPS and labels.max() >= MAX_EXHAUSTIVE_TOPICS:
                    continue
                non_improving_count += 1
                if (evidence := self.compute_evidence(reassign_nodes(labels))) > best.evidence:
                    best = TopicCandidate(labels, evidence)
                    non_improving_count = 0
        return best

    def _find_labelings(self) -> list[Ints]:
        """Return the communities at each resolution that changes their number, from coarse to fine."""
        divisor = MIN_NODES_PER_RESOLUTION if self._outer_mask.any() else NODES_PER_RESOLUTION
        resolution = max(len(self.rows) / divisor, 2)
        base_labels = find_communities(self.graph, resolution, self.seed)
        base_graph = self.graph.contract_nodes(base_labels)
        labels_by_count: dict[int, Ints] = {}
        while resolution >= MIN_RESOLUTION:
            # Each round starts from the finest communities of the previous one, which bounds its cost.
            results = [
                find_communities(base_graph, resolution / RESOLUTION_STEP**step, self.seed)
                for step in range(RESOLUTIONS_PER_ROUND)
            ]
            labels_by_count |= {int(communities.max()): communities[base_labels] for communities in results}
            base_labels = results[0][base_labels]
            base_graph = base_graph.contract_nodes(results[0])
            resolution /= RESOLUTION_STEP**RESOLUTIONS_PER_ROUND
        return [labels_by_count[count] for count in sorted(labels_by_count)]

    def compute_evidence(self, node_labels: Ints) -> float:
        """Score labels by their modularity, and the fraction of their information that neighbors share."""
        k = int(node_labels.max()) + 1
        if k == 1:
            return 0.0
        graph = self.graph
        pairs = np.repeat(node_labels * k, np.diff(graph.offsets)) + node_labels[graph.targets]
        joint = np.bincount(pairs, graph.weights, k * k) / graph.weights.sum()
        volumes = joint.reshape(k, k).sum(axis=1)
        modularity = joint[:: k + 1].sum() - volumes @ volumes
        shared_fraction = 2 - _compute_entropy(joint) / max(_compute_entropy(volumes), 1e-300)
        fineness = (shared_fraction - NEUTRAL_SHARED_FRACTION) * math.log(k)
        return float(modularity + SHARED_INFORMATION_WEIGHT * shared_fraction + FINENESS_WEIGHT * fineness)

    def assign_vectors(self, unit_vectors: Float32s, node_labels: Ints) -> Ints:
        """Return consecutive labels of `unit_vectors`, by the nearest centroid of `node_labels`."""
        centroids = compute_centroids(self.node_vectors, self.node_weights, node_labels)
        block_count = len(unit_vectors) * len(centroids) // MAX_PRODUCT_ENTRIES + 1
        blocks = np.array_split(unit_vectors, block_count)
        return compact_labels(np.concatenate([(block @ centroids.T).argmax(axis=1) for block in blocks]))

    def smooth_vectors(self, node_vectors: Float32s, k: int) -> Float32s:
        """Average each of `node_vectors` with its neighbors', which helps k-means to find `k` topics."""
        step_count = min(SMOOTHING_STEPS, len(self.rows) // (k * NODES_PER_SMOOTHING_STEP))
        dimension_count = node_vectors.shape[1]
        padding = round_up_to_lanes(dimension_count) - dimension_count
        vectors = np.pad(node_vectors, ((0, 0), (0, padding)))
        for _ in range(step_count):
            offsets, targets, weights = self.graph
            adjacency = CsrMatrix(offsets, targets.astype(np.int32), weights.astype(np.float32))
            vectors = normalize_rows_float32(adjacency.multiply_dense(vectors))
        return np.ascontiguousarray(vectors[:, :dimension_count])

    def group_topics(self, vectors: Float32s, topics: Ints) -> list[Ints]:
        """Return each topic's group in each coarser layer, fine to coarse. Unrelated topics stay apart."""
        centroids = compute_centroids(vectors, np.ones(len(topics)), topics)
        centroids = normalize_rows_float32(centroids - centroids.mean(axis=0))
        layers: list[Ints] = []
        groups = np.arange(len(centroids))
        while not layers or groups.max() >= MAX_COARSEST_TOPICS:
            vectors = compute_centroids(centroids, np.ones(len(groups)), groups)
            affinities = np.triu(vectors @ vectors.T - MIN_GROUP_COSINE, 1)
            affinities += affinities.T
            sources, targets = np.nonzero(affinities > 0)
            group_graph = WeightedGraph.from_edges(
                sources, targets, affinities[sources, targets], len(vectors)
            )
            communities = find_communities(group_graph, seed=self.seed)
            max_count = len(vectors) // 2 if layers else len(vectors) - 1
            if not 1 < communities.max() + 1 <= max_count:
                break
            groups = compact_labels(communities[groups])
            layers.append(groups)
        return layers

    def split_topics(self, node_topics: Ints) -> Ints:
        """Return each node's subtopic: its community within its topic, if those are distinct. Else -1."""
        graph = self.graph
        sources = graph.sources
        topics = node_topics[sources]
        weights = graph.weights * (topics == node_topics[graph.targets])
        # With unit volumes, this is `SPLIT_RESOLUTION` within each topic.
        weights = weights / np.maximum(np.bincount(topics, weights), 1e-300)[topics]
        inner_graph = graph._replace(weights=weights)
        labels = find_communities(inner_graph, SPLIT_RESOLUTION * float(weights.sum()), self.seed)
        parents = np.zeros(labels.max() + 1, np.int64)
        parents[labels] = node_topics
        retained = np.bincount(
            labels[sources], weights * (labels[sources] == labels[graph.targets]), len(parents)
        )
        modularities = np.bincount(parents, retained - np.bincount(labels, inner_graph.degrees) ** 2)
        # The most modular topics are split first, as far as the limit allows.
        order = np.argsort(-modularities, kind="stable")
        added_counts = np.cumsum(np.maximum(np.bincount(parents) - 1, 0)[order])
        modularities[order[len(order) + added_counts > MAX_TOPIC_COUNT]] = 0
        is_subtopic = (modularities[parents] >= MIN_SPLIT_MODULARITY) & (
            np.bincount(labels) >= MIN_SUBTOPIC_NODES
        )
        return np.where(is_subtopic[labels], labels, -1)


def _compute_entropy(probabilities: Floats) -> float:
    positive = probabilities[probabilities > 0]
    return float(-positive @ np.log(positive))


def compute_centroids(vectors: Float32s, weights: Floats, labels: Ints) -> Float32s:
    """Return the normalized mean of each label."""
    return normalize_rows_float32(compute_cluster_means(vectors, weights, labels, int(labels.max()) + 1)[0])
