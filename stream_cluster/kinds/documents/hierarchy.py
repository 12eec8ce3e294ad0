"""The layers around a partition of documents: groups of similar topics, and each topic's subtopics."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints
from stream_cluster.core.labels import compute_group_modes, group_by_label
from stream_cluster.core.points import Partition, Placement, Points
from stream_cluster.core.schema import stored
from stream_cluster.kinds.documents.topic_graph import TopicGraph, compute_centroids
from stream_cluster.kinds.recluster import Hierarchy, SnapshotInput


class Projector(Protocol):
    def project_points(self, points: Any) -> Float32s:
        """Return unit vectors, independently of the other points of the batch."""


@stored("documents.subtopics")
class Subtopics(NamedTuple):
    """Divides each topic by the nearest centroid. Topic t has the subtopics from `offsets[t]` on."""

    offsets: Ints
    centroids: Float32s

    @classmethod
    def from_graph(cls, graph: TopicGraph, node_topics: Ints, topic_count: int) -> Subtopics:
        labels = graph.split_topics(node_topics)
        nodes = np.flatnonzero(labels >= 0)
        keys, labels = np.unique(node_topics[nodes] * len(labels) + labels[nodes], return_inverse=True)
        parents = keys // len(node_topics)
        undivided_topics = np.setdiff1d(np.arange(topic_count), parents)
        centroids = np.zeros((len(keys) + len(undivided_topics), graph.node_vectors.shape[1]), np.float32)
        if len(nodes):
            vectors = graph.node_vectors[nodes]
            centroids[: len(keys)] = compute_centroids(vectors, graph.node_weights[nodes], labels)
        parents = np.append(parents, undivided_topics)
        order = np.argsort(parents, kind="stable")
        return cls(np.searchsorted(parents[order], np.arange(topic_count + 1)), centroids[order])

    def assign_vectors(self, unit_vectors: Float32s, topics: Ints) -> Ints:
        labels = np.append(self.offsets[:-1], -1)[topics]
        for topic, rows in enumerate(group_by_label(topics + 1)[1:] if len(topics) else ()):
            centroids = self.centroids[self.offsets[topic] : self.offsets[topic + 1]]
            if len(rows) and len(centroids) > 1:
                # BLAS rounds a row differently depending on its index in the batch; einsum does not.
                labels[rows] += np.einsum("ij,kj->ik", unit_vectors[rows], centroids).argmax(axis=1)
        return labels


@stored("documents.layer_partition")
@dataclass(frozen=True)
class LayerPartition(Partition):
    """Labels by `base` and then by its group or subtopic, so that all layers' labels nest exactly."""

    base: Partition = field(kw_only=True)
    groups: Ints | None = field(default=None, kw_only=True)
    subtopics: Subtopics | None = field(default=None, kw_only=True)
    projector: Projector | None = field(default=None, kw_only=True)

    def assign_points(self, points: Points, place: Callable[[], Placement]) -> tuple[Ints, Floats]:
        labels, scores = self.base.assign_points(points, place)
        if self.subtopics and self.projector:
            labels = self.subtopics.assign_vectors(self.projector.project_points(points), labels)
        return labels if self.groups is None else np.append(self.groups, -1)[labels], scores


def build_hierarchy(
    snapshot_input: SnapshotInput,
    partition: Partition,
    graph: TopicGraph,
    row_topics: Ints,
    projector: Projector,
    has_subtopics: bool = True,
) -> Hierarchy:
    """Return the layers around `partition`, whose topics of `graph.unit_vectors` are `row_topics`."""
    summary = snapshot_input.summary
    topic_count = int(row_topics.max()) + 1
    sample_topics, _ = partition.assign_points(snapshot_input.points, lambda: snapshot_input.placement)
    layers = [sample_topics]
    partitions = [partition]
    for groups in graph.group_topics(graph.unit_vectors, row_topics):
        layers.insert(0, np.append(groups, -1)[sample_topics])
        clusters = np.append(groups, -1)[partition.clusters]
        partitions.insert(0, LayerPartition(summary.ids, clusters, base=partition, groups=groups))
    index = len(layers) - 1
    if has_subtopics:
        subtopics = Subtopics.from_graph(graph, row_topics[graph.rows], topic_count)
        if len(subtopics.centroids) > topic_count:
            layers.append(
                subtopics.assign_vectors(projector.project_points(snapshot_input.points), sample_topics)
            )
            partitions.append(
                LayerPartition(
                    summary.ids, partition.clusters, base=partition, subtopics=subtopics, projector=projector
                )
            )

    def build_partition(layer_index: int) -> Partition:
        if layer_index <= index:
            return partitions[layer_index]
        clusters = _label_micro_clusters(snapshot_input, partition.clusters, layers[-1], subtopics.offsets)
        return replace(partitions[layer_index], clusters=clusters)

    return Hierarchy(layers, index, build_partition)


def _label_micro_clusters(snapshot_input: SnapshotInput, topics: Ints, labels: Ints, offsets: Ints) -> Ints:
    """Return each micro-cluster's subtopic: that of its sampled records, or else a random one of its topic.

    Subtopics are drawn in proportion to the sampled `labels`, so that estimated sizes are unbiased.
    """
    summary = snapshot_input.summary
    modes = compute_group_modes(summary.rows(snapshot_input.placement.ids), labels, len(summary.ids))
    totals = np.append(0, np.cumsum(np.bincount(labels + 1, minlength=offsets[-1] + 1)[1:] + 1e-3))
    draws = np.random.default_rng(0).uniform(totals[offsets[:-1]][topics], totals[offsets[1:]][topics])
    return np.where((modes >= 0) | (topics < 0), modes, np.searchsorted(totals, draws, "right") - 1)
