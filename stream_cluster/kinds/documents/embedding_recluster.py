"""Topics of embedded documents: graph communities or k-means, on the deduplicated sample's SVD."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints, Matrix
from stream_cluster.core.labels import compact_labels, compute_group_modes
from stream_cluster.core.points import Partition, Placement, Points
from stream_cluster.core.schema import stored
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kinds.documents.hierarchy import build_hierarchy
from stream_cluster.kinds.documents.seeding import compute_initial_labels, compute_smoothed_labels
from stream_cluster.kinds.documents.sparse import normalize_rows_float32
from stream_cluster.kinds.documents.topic_count import TopicCountEstimate, resolve_topic_count
from stream_cluster.kinds.documents.topic_graph import TopicGraph, compute_centroids
from stream_cluster.kinds.recluster import KnownLabels, Reclusterer, ReclusterResult, SnapshotInput
from stream_cluster.settings import ModelConfig

DEFAULT_AXIS_COUNT = 127
MAX_GRAPH_NODES = 20_000
MIN_EVIDENCE = 0.45
"""The communities of a single Gaussian cloud in many dimensions stay below this."""
SEMI_SUPERVISED_ITERATIONS = 5
NEAR_DUPLICATE_HASH_BITS = 32
"""Vectors with the same random-hyperplane hash (SimHash) of this length are near duplicates."""
INITIALIZATION_COUNT = 3
"""The number of k-means restarts."""


@stored("documents.centroid_partition")
@dataclass(frozen=True)
class CentroidPartition(Partition):
    """Labels a document by the nearest centroid, independently of the online model."""

    centroids: Float32s = field(kw_only=True)

    def assign_points(self, points: Points, place: Callable[[], Placement]) -> tuple[Ints, Floats]:
        """Return the labels and the cosine distances, which are half the squared Euclidean distances."""
        labels, squared_distances = find_nearest_centers(points.vectors, self.centroids)
        return labels, squared_distances / 2


@stored("documents.vector_projector")
class VectorProjector(NamedTuple):
    """Maps vectors to unit vectors of their leading singular axes.

    They are not centered, since that would scatter a dominant topic, which lies at the mean.
    """

    axes: Float32s
    """Of shape (n_components, n_dimensions)."""

    @classmethod
    def from_vectors(cls, vectors: Matrix, axis_count: int) -> VectorProjector:
        """Use `axis_count` axes after the first, which is nearly the mean's direction."""
        axes = np.linalg.eigh((vectors.T @ vectors).astype(np.float64))[1][:, ::-1][:, : axis_count + 1]
        return cls(np.ascontiguousarray(axes.T, np.float32))

    def project_vectors(self, vectors: Matrix) -> Float32s:
        return normalize_rows_float32(vectors @ self.axes.T)

    def project_points(self, points: Points) -> Float32s:
        # BLAS rounds a row differently depending on its index in the batch; einsum does not.
        return normalize_rows_float32(np.einsum("ij,kj->ik", points.vectors, self.axes))


@dataclass
class EmbeddingReclusterer(Reclusterer):
    """Clusters unit vectors in the space of the sample's leading singular axes."""

    config: ModelConfig
    projector: VectorProjector
    deduplicated_rows: Ints
    """The indices of the sampled records that are not near duplicates."""

    @classmethod
    def from_snapshot_input(cls, snapshot_input: SnapshotInput, config: ModelConfig) -> EmbeddingReclusterer:
        vectors = snapshot_input.points.vectors
        summary = snapshot_input.summary
        rows = _find_unique_rows(vectors)
        projector = VectorProjector.from_vectors(vectors[rows], config.svd or DEFAULT_AXIS_COUNT)
        points = projector.project_vectors(summary.centres)
        sample_points = projector.project_vectors(vectors)
        spreads = np.zeros(len(points))
        return cls(snapshot_input, points, summary.weights, spreads, sample_points, config, projector, rows)

    def propose_partition(self) -> ReclusterResult:
        """Find topics on the singular axes, and label by their centroids in the full space."""
        config = self.config
        known_labels = self.snapshot_input.known_labels
        vectors = np.asarray(self.snapshot_input.points.vectors[self.deduplicated_rows], np.float32)
        unit_vectors = np.asarray(self.sample_points[self.deduplicated_rows], np.float32)
        weights = np.minimum(self.snapshot_input.sample.weights[self.deduplicated_rows], 1)
        graph = TopicGraph.from_vectors(unit_vectors, weights, MAX_GRAPH_NODES, config.seed)
        known_classes = known_labels.class_indices if known_labels else np.empty(0, np.int64)
        estimate = resolve_topic_count(config.k, known_classes, lambda: self._estimate_topic_count(graph))
        method = "svd + kmeans"
        if known_labels:
            centroids = self._fit_known_topics(vectors, weights, known_labels, estimate.k)
        elif estimate.node_labels is None:
            labels = compute_smoothed_labels(
                graph, unit_vectors, estimate.k, config.seed, INITIALIZATION_COUNT
            )
            centroids = compute_centroids(vectors, weights, labels)
        else:
            method = "svd + leiden"
            centroids = compute_centroids(vectors[graph.rows], graph.node_weights, estimate.node_labels)
        sample_labels = find_nearest_centers(self.snapshot_input.points.vectors, centroids)[0]
        # Every topic needs a document, for the hierarchy.
        centroids = centroids[np.unique(sample_labels[self.deduplicated_rows])]
        partition, sample_labels = self._build_partition(centroids)
        hierarchy = build_hierarchy(
            self.snapshot_input, partition, graph, sample_labels[self.deduplicated_rows], self.projector
        )
        return ReclusterResult(partition, method, estimate.reason, hierarchy=hierarchy)

    def _estimate_topic_count(self, graph: TopicGraph) -> TopicCountEstimate:
        candidate = graph.select_topics(self.config.k, partial(graph.assign_vectors, graph.node_vectors))
        if candidate.evidence < MIN_EVIDENCE and not self.config.k:
            return TopicCountEstimate(1, "The neighbor graph has no distinct communities.")
        return TopicCountEstimate.from_graph_labels(candidate.node_labels)

    def _fit_known_topics(
        self, vectors: Float32s, weights: Floats, known_labels: KnownLabels[Points], k: int
    ) -> Float32s:
        """Return the centroids after Lloyd iterations in which the labeled documents keep their topics."""
        unlabeled_count = len(vectors)
        vectors = np.vstack([vectors, known_labels.points.vectors], dtype=np.float32)
        weights = np.append(weights, np.ones(len(known_labels.class_indices)))
        labels = compute_initial_labels(
            self.projector.project_vectors(vectors),
            weights,
            known_labels.class_indices,
            k,
            self.config.seed,
            INITIALIZATION_COUNT,
        )
        for _ in range(SEMI_SUPERVISED_ITERATIONS):
            centroids = compute_centroids(vectors, weights, labels)
            labels[:unlabeled_count] = find_nearest_centers(vectors[:unlabeled_count], centroids)[0]
            labels = compact_labels(labels)
        return compute_centroids(vectors, weights, labels)

    def _build_partition(self, centroids: Float32s) -> tuple[Partition, Ints]:
        """Return the partition, and its labels of the sample."""
        summary = self.snapshot_input.summary
        labels = find_nearest_centers(self.snapshot_input.points.vectors, centroids)[0]
        clusters = compute_group_modes(self.get_sample_point_indices(), labels, len(summary.ids))
        unsampled_mask = clusters < 0
        clusters[unsampled_mask] = find_nearest_centers(summary.centres[unsampled_mask], centroids)[0]
        return CentroidPartition(summary.ids, clusters, centroids=centroids), labels


def _find_unique_rows(vectors: Matrix) -> Ints:
    """Return the ascending indices of the first vector with each SimHash."""
    hyperplanes = np.random.default_rng(0).standard_normal((vectors.shape[1], NEAR_DUPLICATE_HASH_BITS))
    hashes = ((vectors - vectors.mean(axis=0)) @ hyperplanes > 0) @ (1 << np.arange(NEAR_DUPLICATE_HASH_BITS))
    return np.sort(np.unique(hashes, return_index=True)[1])
