"""Cosine similarities between documents and stories, and the tracker that finds novel documents by them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints
from stream_cluster.core.points import Partition, Placement, Points
from stream_cluster.core.schema import stored
from stream_cluster.kinds.documents.points import DocumentPoints
from stream_cluster.kinds.documents.sparse import CsrMatrix, round_up_to_lanes
from stream_cluster.kinds.documents.vocabulary import Vocabulary
from stream_cluster.kinds.drift import ClusterTracker, PartitionLabeler, TrackedLabels

MAX_TERMS = 30_000
MAX_IDF = 4.0
"""Rare terms would otherwise hold most of a short document's norm."""
MIN_IDF = 1.0
"""A term that every document has may be the subject of the only story so far."""
NOVELTY_FRACTION = 0.4
NOVELTY_QUANTILE = 0.04
"""A document is novel if its similarity to each cluster is below this fraction of the members' median, or
below this quantile of theirs."""


@stored("documents.feature_space")
@dataclass(frozen=True)
class FeatureSpace:
    """Maps documents to sparse unit vectors: TF-IDF, or the values of an embedding."""

    vocabulary: Vocabulary | None
    dimension_count: int

    @classmethod
    def from_points(cls, points: Points) -> FeatureSpace:
        """`points` should include expired documents, so that the terms of a current story have a high IDF."""
        if not isinstance(points, DocumentPoints):
            return cls(None, points.vectors.shape[1])
        vocabulary = Vocabulary.from_rows(points.term_frequencies, 2, MAX_TERMS)
        return cls(vocabulary, len(vocabulary) + 1)

    def encode_points(self, points: Points) -> CsrMatrix:
        if self.vocabulary is None:
            offsets = np.arange(len(points) + 1) * self.dimension_count
            columns = np.tile(np.arange(self.dimension_count, dtype=np.int32), len(points))
            return CsrMatrix(offsets, columns, points.vectors.astype(np.float32).ravel())
        assert isinstance(points, DocumentPoints)
        rows = points.term_frequencies
        columns = self.vocabulary.column_by_term[rows.terms]
        values = rows.values * np.append(self.vocabulary.idf.clip(MIN_IDF, MAX_IDF), MAX_IDF)[columns]
        norms = np.sqrt(rows.sum_per_row(values**2)).repeat(rows.row_lengths)
        # An unknown term counts in the norm only.
        values = np.where(columns < 0, 0, values / norms).astype(np.float32)
        return CsrMatrix(rows.row_offsets, columns % np.int32(self.dimension_count), values)

    def sum_groups(self, rows: CsrMatrix, labels: Ints, weights: Floats, k: int) -> Float32s:
        """Return each label's weighted sum, of shape (dimension_count, round_up_to_lanes(k))."""
        return rows.sum_by_label(labels, weights, self.dimension_count, round_up_to_lanes(k))


def compute_held_out_similarities(
    space: FeatureSpace, rows: CsrMatrix, labels: Ints, weights: Floats, k: int
) -> Floats:
    """Return the cosine of each row and each label's centroid, of shape (n_rows, k), leaving that row out."""
    sums = space.sum_groups(rows, labels, weights, k)
    products = rows.multiply_dense(sums)[:, :k].astype(np.float64)
    squared_norms = np.tile(np.square(sums[:, :k], dtype=np.float64).sum(axis=0), (len(labels), 1))
    members = np.flatnonzero(labels >= 0)
    own_entries = members, labels[members]
    own_products = (weights * rows.sum_per_row(rows.values**2))[members]
    tolerances = 1e-5 * squared_norms + 1e-30
    squared_norms[own_entries] -= weights[members] * (2 * products[own_entries] - own_products)
    products[own_entries] -= own_products
    similarities: Floats = products / np.sqrt(np.where(squared_norms > tolerances, squared_norms, np.inf))
    return similarities


@stored("documents.story_centroids")
@dataclass(frozen=True)
class StoryCentroids:
    space: FeatureSpace
    unit_vectors: CsrMatrix

    @classmethod
    def from_labels(
        cls, space: FeatureSpace, rows: CsrMatrix, labels: Ints, weights: Floats, k: int
    ) -> StoryCentroids:
        sums = space.sum_groups(rows, labels, weights, k)[:, :k]
        sums /= np.maximum(np.linalg.norm(sums, axis=0), 1e-20)
        clusters, columns = np.nonzero(sums.T)
        offsets = np.searchsorted(clusters, np.arange(k + 1))
        return cls(space, CsrMatrix(offsets, columns.astype(np.int32), sums[columns, clusters]))

    @cached_property
    def _dense_vectors(self) -> Float32s:
        k = self.unit_vectors.row_count
        return self.space.sum_groups(self.unit_vectors, np.arange(k), np.ones(k), k)

    def compute_similarities(self, points: Points) -> Float32s:
        products = self.space.encode_points(points).multiply_dense(self._dense_vectors)
        return products[:, : self.unit_vectors.row_count]


@stored("documents.story_partition")
@dataclass(frozen=True)
class StoryPartition(Partition):
    """Labels a document by the most similar centroid. Its score is the cosine distance."""

    centroids: StoryCentroids = field(kw_only=True)
    priors: Floats = field(kw_only=True)
    """Added to the similarities, so that an ambiguous document goes to an active story."""
    topics: Partition = field(kw_only=True)
    """The topics that were regrouped into these stories. The next snapshot's search starts from them."""

    def assign_points(self, points: Points, place: Callable[[], Placement]) -> tuple[Ints, Floats]:
        similarities = self.centroids.compute_similarities(points)
        labels = (similarities + self.priors).argmax(axis=1)
        scores = 1 - similarities[np.arange(len(labels)), labels].astype(np.float64).clip(0, 1)
        return np.where(similarities.any(axis=1), labels, -1), scores


@stored("documents.story_tracker")
@dataclass
class StoryTracker(ClusterTracker):
    """Labels documents by the snapshot's partition, and marks those that resemble no cluster as novel."""

    centroids: StoryCentroids
    min_similarities: Floats
    story_ids: list[int]
    """The clusters that began as a burst of novel documents."""

    @classmethod
    def from_labels(
        cls, space: FeatureSpace, rows: CsrMatrix, labels: Ints, weights: Floats, story_ids: list[int]
    ) -> StoryTracker:
        k = max(int(labels.max()) + 1, 1)
        similarities = compute_held_out_similarities(space, rows, labels, weights, k)
        min_similarities = np.full(k, np.inf)
        for cluster in np.unique(labels[labels >= 0]):
            low, median = np.quantile(similarities[labels == cluster, cluster], [NOVELTY_QUANTILE, 0.5])
            min_similarities[cluster] = max(low, NOVELTY_FRACTION * median) if median > 1e-3 else np.inf
        centroids = StoryCentroids.from_labels(space, rows, labels, weights, k)
        novel_fraction = float((similarities < min_similarities).all(axis=1).mean())
        return cls(centroids, min_similarities, story_ids, novel_fraction=novel_fraction)

    def track_points(self, points: Points, label_points: PartitionLabeler, learn: bool) -> TrackedLabels:
        ids, scores = label_points()
        novel_mask = (self.centroids.compute_similarities(points) < self.min_similarities).all(axis=1)
        return TrackedLabels(ids, scores, novel_mask | (ids < 0))
