"""The weighted document-term matrix from which a snapshot computes topics."""

from dataclasses import dataclass, replace

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints
from stream_cluster.core.labels import compact_labels
from stream_cluster.kinds.documents.information_bottleneck import BottleneckResult, run_information_bottleneck
from stream_cluster.kinds.documents.leaves import deduplicate_weights
from stream_cluster.kinds.documents.nearest_neighbors import find_nearest_neighbors
from stream_cluster.kinds.documents.points import DocumentPoints
from stream_cluster.kinds.documents.sparse import CsrMatrix, concat_rows
from stream_cluster.kinds.documents.sparse_topics import MAX_DENSE_TOPICS, TopicIndex, sum_rows_by_label
from stream_cluster.kinds.documents.vocabulary import Vocabulary
from stream_cluster.kinds.recluster import KnownLabels

MAX_VOCABULARY_TERMS = 50_000
SMALL_CORPUS_ROW_THRESHOLD = 20
"""A corpus with fewer rows also uses the terms that occur in a single document."""
LABELED_DOCUMENT_WEIGHT = 5.0
"""The weight of a labeled document, relative to the median row."""
MIN_RELATIVE_WEIGHT = 1e-6
"""Relative to the median. The information bottleneck divides by each weight in float32."""


@dataclass(frozen=True)
class Corpus:
    """The leaves or sampled documents without near duplicates, followed by the labeled documents."""

    vocabulary: Vocabulary
    rows: CsrMatrix
    deduplicated_weights: Floats
    known_classes: Ints
    """The class indices of the labeled documents, which are the last rows."""
    row_indices: Ints
    """The corpus row of each input row: the original's for a near duplicate, and -1 without terms."""

    @classmethod
    def from_rows(
        cls, rows: CsrMatrix, weights: Floats, known_labels: KnownLabels[DocumentPoints] | None, k: int
    ) -> Corpus:
        """Deduplicate `rows`, append the labeled documents, and fit a vocabulary for up to `k` topics."""
        original_indices, weights = deduplicate_weights(find_nearest_neighbors(rows), weights)
        unique_rows = np.flatnonzero(weights)
        if len(unique_rows) < rows.row_count:
            rows = rows.take_rows(unique_rows)
            weights = weights[unique_rows]
        weights = np.maximum(weights / np.median(weights), MIN_RELATIVE_WEIGHT)
        known_classes = np.empty(0, np.int64)
        if known_labels:
            rows = concat_rows([rows, known_labels.points.term_frequencies])
            known_classes = known_labels.class_indices
            weights = np.append(weights, np.full(len(known_classes), LABELED_DOCUMENT_WEIGHT))

        vocabulary = Vocabulary.from_rows(rows, min_document_frequency=2, max_terms=MAX_VOCABULARY_TERMS)
        projected_rows = vocabulary.project_rows(rows)
        if (
            rows.row_count < max(SMALL_CORPUS_ROW_THRESHOLD, 2 * k)
            or np.count_nonzero(projected_rows.row_lengths) < rows.row_count / 2
        ):
            # Too few terms are shared, so include those that occur in a single document.
            vocabulary = Vocabulary.from_rows(rows, min_document_frequency=1, max_terms=MAX_VOCABULARY_TERMS)
            projected_rows = vocabulary.project_rows(rows)
        nonempty_mask = projected_rows.row_lengths > 0
        row_indices = np.full(len(original_indices), -1)
        row_indices[unique_rows] = np.where(nonempty_mask, np.cumsum(nonempty_mask) - 1, -1)[
            : len(unique_rows)
        ]
        projected_rows = projected_rows._replace(
            row_offsets=projected_rows.row_offsets[np.append(True, nonempty_mask)]
        )
        return cls(
            vocabulary,
            projected_rows,
            weights[nonempty_mask],
            known_classes[nonempty_mask[len(unique_rows) :]],
            row_indices[original_indices],
        )

    def with_topicality(self, topicality: Float32s) -> Corpus:
        return replace(
            self,
            vocabulary=replace(self.vocabulary, topicality=topicality),
            rows=self.rows.reweight_terms(None, topicality, norm_order=1),
        )

    def select_rows(self, rows: Ints, weights: Floats) -> Corpus:
        """Return a corpus of `rows`, without known classes, and with weights relative to their median."""
        weights = np.maximum(weights / np.median(weights), MIN_RELATIVE_WEIGHT)
        return Corpus(self.vocabulary, self.rows.take_rows(rows), weights, self.known_classes[:0], rows)

    def get_hashed_rows(self) -> CsrMatrix:
        """Return the rows as term frequencies by term hash, which another vocabulary can project."""
        rows = self.rows
        if self.vocabulary.topicality is not None:
            rows = rows.reweight_terms(None, np.reciprocal(self.vocabulary.topicality), norm_order=1)
        return rows._replace(terms=self.vocabulary.terms[rows.terms])

    def refine_labels(self, labels: Ints, max_iterations: int) -> BottleneckResult:
        """Run the information bottleneck from `labels`. Labeled documents are not reassigned.

        Beyond `MAX_DENSE_TOPICS`, all rows move at once, and the result has only labels.
        """
        labels = compact_labels(labels)
        if labels.max() >= MAX_DENSE_TOPICS:
            for _ in range(max_iterations):
                sums = sum_rows_by_label(self.rows, self.deduplicated_weights, labels, len(self.vocabulary))
                index = TopicIndex.from_term_sums(sums, len(self.vocabulary))
                new_labels, _ = index.assign_rows(self.rows, self.deduplicated_weights, labels)
                new_labels[self.unlabeled_count :] = labels[self.unlabeled_count :]
                # A topic that would become empty keeps its rows.
                labels = compact_labels(np.where(np.isin(labels, new_labels), new_labels, labels))
            return BottleneckResult.from_labels(labels)
        return run_information_bottleneck(
            self.rows,
            self.deduplicated_weights,
            labels,
            len(self.vocabulary),
            self.unlabeled_count,
            max_iterations,
        )

    @property
    def unlabeled_count(self) -> int:
        """The number of rows without a known class."""
        return self.rows.row_count - len(self.known_classes)
