"""The partition of documents into topics, which labels a document by its terms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints
from stream_cluster.core.points import Partition, Placement
from stream_cluster.core.schema import stored
from stream_cluster.kinds.documents.information_bottleneck import find_nearest_topics
from stream_cluster.kinds.documents.points import DocumentPoints
from stream_cluster.kinds.documents.sparse import CsrMatrix, round_up_to_lanes
from stream_cluster.kinds.documents.sparse_topics import MAX_DENSE_TOPICS, TopicIndex, sum_rows_by_label
from stream_cluster.kinds.documents.vocabulary import Vocabulary


@stored("documents.topic_term_sums")
@dataclass(frozen=True)
class TopicTermSums:
    """The weighted sum of the term frequencies of each topic's documents."""

    vocabulary: Vocabulary
    term_sums: CsrMatrix
    """Of shape (k, len(vocabulary))."""

    @classmethod
    def from_dense(cls, vocabulary: Vocabulary, sums: Float32s) -> TopicTermSums:
        """Convert `sums`, of shape (len(vocabulary), k), to sparse form."""
        topics, terms = np.nonzero(sums.T)
        row_offsets = np.searchsorted(topics, np.arange(sums.shape[1] + 1))
        return cls(vocabulary, CsrMatrix(row_offsets, terms.astype(np.int32), sums[terms, topics]))

    @classmethod
    def from_labels(
        cls, vocabulary: Vocabulary, rows: CsrMatrix, weights: Floats, labels: Ints
    ) -> TopicTermSums:
        k = int(labels.max()) + 1
        if k > MAX_DENSE_TOPICS:
            return cls(vocabulary, sum_rows_by_label(rows, weights, labels, len(vocabulary)))
        return cls.from_dense(vocabulary, rows.sum_by_label(labels, weights, len(vocabulary), k))

    @cached_property
    def _index(self) -> TopicIndex:
        return TopicIndex.from_term_sums(self.term_sums, len(self.vocabulary))

    @cached_property
    def _dense_sums(self) -> tuple[Float32s, Float32s]:
        k = self.term_sums.row_count
        sums = self.term_sums.sum_by_label(
            np.arange(k), np.ones(k), len(self.vocabulary), round_up_to_lanes(k)
        )
        return sums, sums.sum(axis=0)

    def assign_documents(self, term_frequencies: CsrMatrix) -> tuple[Ints, Floats]:
        """Return labels and relative losses. A document with no term in the vocabulary is noise."""
        rows = self.vocabulary.project_rows(term_frequencies)
        if self.term_sums.row_count > MAX_DENSE_TOPICS:
            return self._index.assign_rows(rows, np.ones(rows.row_count), np.full(rows.row_count, -1))
        return find_nearest_topics(rows, *self._dense_sums, self.term_sums.row_count)


@stored("documents.topic_partition")
@dataclass(frozen=True)
class TopicPartition(Partition[DocumentPoints]):
    """Labels a document by its terms, independently of the online model."""

    topics: TopicTermSums = field(kw_only=True)

    def assign_points(self, points: DocumentPoints, place: Callable[[], Placement]) -> tuple[Ints, Floats]:
        return self.topics.assign_documents(points.term_frequencies)
