"""Connects the topics of terms to a snapshot: their corpus, their points and their partition."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints
from stream_cluster.core.labels import compute_group_modes
from stream_cluster.core.points import Partition, Summary
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.kinds.documents.corpus import Corpus
from stream_cluster.kinds.documents.hierarchy import LayerPartition, build_hierarchy
from stream_cluster.kinds.documents.leaves import LeafSummary
from stream_cluster.kinds.documents.partition import TopicPartition, TopicTermSums
from stream_cluster.kinds.documents.points import DocumentPoints
from stream_cluster.kinds.documents.seeding import compute_initial_labels
from stream_cluster.kinds.documents.sparse import CsrMatrix, normalize_rows_float32
from stream_cluster.kinds.documents.topic_model import TopicModel
from stream_cluster.kinds.recluster import Reclusterer, ReclusterResult, SnapshotInput
from stream_cluster.settings import ModelConfig

METHOD_NAME = "svd + kmeans + bottleneck"
MIN_OUTPUT_AXIS_COUNT = 32
"""The dimension of the points given to validity indices, plots and batch algorithms."""
BASE_SUBCLUSTER_COUNT = 500
"""The number of subclusters of corpus rows that a batch algorithm partitions."""


@dataclass
class TopicReclusterer[S: Summary](Reclusterer[DocumentPoints, S], ABC):
    """Finds topics in a corpus of term frequencies, which a subclass takes from the model or the sample."""

    model: TopicModel
    output_axis_count: int
    """The number of spectral axes in `points`."""
    subcluster_indices: Ints
    """The row of `points` for each row of the corpus."""

    @classmethod
    def from_snapshot_input(
        cls, snapshot_input: SnapshotInput[DocumentPoints, S], config: ModelConfig
    ) -> Self:
        """Build the corpus, its spectral embedding, and the subclusters whose centroids are `points`."""
        rng = np.random.default_rng(config.seed)
        k = max(
            config.k.high if config.k else 1,
            len(snapshot_input.known_labels.class_names) if snapshot_input.known_labels else 1,
        )
        corpus = Corpus.from_rows(*cls._get_weighted_rows(snapshot_input), snapshot_input.known_labels, k)
        model = TopicModel.from_corpus(corpus, config, k)
        output_axis_count = config.svd or max(MIN_OUTPUT_AXIS_COUNT, min(k, 2 * MIN_OUTPUT_AXIS_COUNT))
        unit_vectors = model.spectral_embedding.compute_unit_vectors(output_axis_count)
        seeds = cls._select_subcluster_seeds(
            snapshot_input, corpus, unit_vectors, max(BASE_SUBCLUSTER_COUNT, 2 * k), rng
        )
        subcluster_indices = np.unique(find_nearest_centers(unit_vectors, seeds)[0], return_inverse=True)[1]
        subcluster_count = int(subcluster_indices.max()) + 1
        centroids, weights = compute_cluster_means(
            unit_vectors, corpus.deduplicated_weights, subcluster_indices, subcluster_count
        )
        spreads = np.maximum(1 - (centroids**2).sum(axis=1), 0)
        reclusterer = cls(
            snapshot_input,
            centroids,
            weights,
            spreads,
            centroids,
            model,
            output_axis_count,
            subcluster_indices,
        )
        reclusterer.sample_points = reclusterer._project_points(snapshot_input.points)
        return reclusterer

    def get_sample_point_indices(self) -> Ints:
        return find_nearest_centers(self.sample_points, self.points)[0]

    def get_labeled_point_indices(self) -> Ints:
        known_labels = self.snapshot_input.known_labels
        return (
            find_nearest_centers(self._project_points(known_labels.points), self.points)[0]
            if known_labels
            else np.empty(0, np.int64)
        )

    def propose_partition(self) -> ReclusterResult:
        model = self.model
        previous = self.previous_partition
        previous = previous.base if isinstance(previous, LayerPartition) else previous
        previous_labels = None
        if isinstance(previous, TopicPartition):
            previous_labels = previous.topics.assign_documents(model.corpus.get_hashed_rows())[0]
        estimate = model.resolve_topic_count()
        labels = model.fit_topics(estimate, previous_labels, self._get_initial_labels)
        k = len(np.unique(labels))
        reason = estimate.reason
        if k != estimate.k and not estimate.is_exact:
            reason += f" Retaining previous topics and adding recent ones gives {k}."
        partition = self._build_partition(labels)
        hierarchy = build_hierarchy(
            self.snapshot_input,
            partition,
            model.graph,
            labels,
            model.create_projector(),
            model.is_divisible(k),
        )
        return ReclusterResult(partition, METHOD_NAME, reason, hierarchy=hierarchy)

    def finalize_partition(self, labels: Ints) -> Partition:
        """Assign noise subclusters to the nearest topic, then run one information bottleneck iteration.

        Noise has no term distribution by which a document could be assigned to it.
        """
        clustered_indices = np.flatnonzero(labels >= 0)
        if len(clustered_indices):
            labels = labels[
                clustered_indices[find_nearest_centers(self.points, self.points[clustered_indices])[0]]
            ]
        return self._build_partition(
            self.model.corpus.refine_labels(np.maximum(labels, 0)[self.subcluster_indices], 1).labels
        )

    def _build_partition(self, labels: Ints) -> Partition:
        corpus = self.model.corpus
        topics = TopicTermSums.from_labels(
            corpus.vocabulary, corpus.rows, corpus.deduplicated_weights, labels
        )
        clusters = self._label_micro_clusters(np.append(labels, -1)[corpus.row_indices])
        return TopicPartition(self.snapshot_input.summary.ids, clusters, topics=topics)

    def _project_points(self, points: DocumentPoints) -> Float32s:
        return self.model.create_projector(self.output_axis_count).project_points(points)

    def _get_initial_labels(self, k: int) -> Ints | None:
        """Return `k` topics of the corpus rows that the online model suggests, if it does."""
        return None

    @staticmethod
    @abstractmethod
    def _get_weighted_rows(snapshot_input: SnapshotInput[DocumentPoints, S]) -> tuple[CsrMatrix, Floats]:
        """Return the term frequencies and the weights from which the corpus is built."""

    @staticmethod
    @abstractmethod
    def _select_subcluster_seeds(
        snapshot_input: SnapshotInput[DocumentPoints, S],
        corpus: Corpus,
        unit_vectors: Float32s,
        seed_count: int,
        rng: np.random.Generator,
    ) -> Float32s:
        """Return the centers around which the corpus rows are grouped for batch algorithms."""

    @abstractmethod
    def _label_micro_clusters(self, row_labels: Ints) -> Ints:
        """Return each micro-cluster's topic, given that of each row of `_get_weighted_rows`."""


class LeafTopicReclusterer(TopicReclusterer[LeafSummary]):
    """The corpus is the model's leaves."""

    @staticmethod
    def _get_weighted_rows(
        snapshot_input: SnapshotInput[DocumentPoints, LeafSummary],
    ) -> tuple[CsrMatrix, Floats]:
        return snapshot_input.summary.term_frequencies, snapshot_input.summary.deduplicated_weights

    @staticmethod
    def _select_subcluster_seeds(
        snapshot_input: SnapshotInput[DocumentPoints, LeafSummary],
        corpus: Corpus,
        unit_vectors: Float32s,
        seed_count: int,
        rng: np.random.Generator,
    ) -> Float32s:
        # Exponential keys give a weighted sample without replacement.
        keys = rng.exponential(size=len(unit_vectors)) / corpus.deduplicated_weights
        return unit_vectors[np.argsort(keys)[:seed_count]]

    def _label_micro_clusters(self, row_labels: Ints) -> Ints:
        return row_labels


class SampleTopicReclusterer(TopicReclusterer[Summary]):
    """The corpus is the sample, since a general model retains no terms. Micro-clusters seed the topics."""

    @staticmethod
    def _get_weighted_rows(
        snapshot_input: SnapshotInput[DocumentPoints, Summary],
    ) -> tuple[CsrMatrix, Floats]:
        return snapshot_input.points.term_frequencies, np.minimum(snapshot_input.sample.weights, 1)

    @staticmethod
    def _select_subcluster_seeds(
        snapshot_input: SnapshotInput[DocumentPoints, Summary],
        corpus: Corpus,
        unit_vectors: Float32s,
        seed_count: int,
        rng: np.random.Generator,
    ) -> Float32s:
        summary_rows = snapshot_input.summary.rows(snapshot_input.placement.ids)
        assignments = compute_group_modes(corpus.row_indices, summary_rows, len(unit_vectors))
        means, weights = compute_cluster_means(
            unit_vectors, corpus.deduplicated_weights, assignments + 1, int(assignments.max()) + 2
        )
        return means[weights > 0].astype(np.float32)

    def _get_initial_labels(self, k: int) -> Ints:
        subcluster_labels = compute_initial_labels(
            normalize_rows_float32(self.points),
            self.weights,
            np.empty(0, np.int64),
            k,
            self.model.config.seed,
        )
        return subcluster_labels[self.subcluster_indices]

    def _label_micro_clusters(self, row_labels: Ints) -> Ints:
        summary = self.snapshot_input.summary
        return compute_group_modes(
            summary.rows(self.snapshot_input.placement.ids), row_labels, len(summary.ids)
        )
