"""The information bottleneck's assignment for many topics, through an inverted index of their terms."""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints
from stream_cluster.kernels.jit import kernel
from stream_cluster.kinds.documents.sparse import CsrMatrix, TermIndices

MAX_DENSE_TOPICS = 320
"""Bounds the dense (n_terms, k) matrix of term sums to 64 MB."""
MAX_TOPICS_PER_TERM = 128
"""A term counts only for the topics that have most of it, which bounds the cost of frequent terms."""


class TopicIndex(NamedTuple):
    postings: CsrMatrix
    """The term sums, with a row for each term and a column for each topic."""
    topic_weights: Floats

    @classmethod
    def from_term_sums(cls, term_sums: CsrMatrix, term_count: int) -> TopicIndex:
        topics = np.repeat(np.arange(term_sums.row_count, dtype=np.int32), term_sums.row_lengths)
        order = np.lexsort((-term_sums.values, term_sums.terms))
        terms = term_sums.terms[order]
        order = order[np.arange(len(order)) - np.searchsorted(terms, terms) < MAX_TOPICS_PER_TERM]
        offsets = np.searchsorted(term_sums.terms[order], np.arange(term_count + 1))
        postings = CsrMatrix(offsets, topics[order], term_sums.values[order])
        return cls(postings, term_sums.sum_per_row(term_sums.values))

    def assign_rows(self, rows: CsrMatrix, weights: Floats, labels: Ints) -> tuple[Ints, Floats]:
        """Return each row's best topic among those that share a term with it, and its relative loss.

        A row with a label >= 0 is part of that topic's sums, and is left out of them.
        """
        new_labels = labels.copy()
        losses = np.ones(rows.row_count)
        gains = np.zeros(len(self.topic_weights))
        candidates = np.empty(len(gains), np.int64)
        _assign_rows(
            *rows, weights, *self.postings, self.topic_weights, gains, candidates, new_labels, losses
        )
        return new_labels, losses


def sum_rows_by_label(rows: CsrMatrix, weights: Floats, labels: Ints, term_count: int) -> CsrMatrix:
    """Return the weighted term sums, with a row for each label."""
    keys, indices = np.unique(
        np.repeat(labels, rows.row_lengths) * term_count + rows.terms, return_inverse=True
    )
    sums = np.bincount(indices, rows.values * np.repeat(weights, rows.row_lengths))
    offsets = np.searchsorted(keys, np.arange(labels.max() + 2) * term_count)
    return CsrMatrix(offsets, (keys % term_count).astype(np.int32), sums.astype(np.float32))


@kernel
def _assign_rows(
    row_offsets: Ints,
    terms: TermIndices,
    values: Float32s,
    weights: Floats,
    posting_offsets: Ints,
    posting_topics: TermIndices,
    posting_sums: Float32s,
    topic_weights: Floats,
    gains: Floats,
    candidates: Ints,
    labels: Ints,
    losses: Floats,
) -> None:
    for row in range(len(labels)):
        own_topic = labels[row]
        candidate_count = 0
        for entry in range(row_offsets[row], row_offsets[row + 1]):
            for posting in range(posting_offsets[terms[entry]], posting_offsets[terms[entry] + 1]):
                topic = posting_topics[posting]
                ratio = posting_sums[posting] / (values[entry] * weights[row]) - (topic == own_topic)
                if ratio > 1e-4:
                    if gains[topic] == 0:
                        candidates[candidate_count] = topic
                        candidate_count += 1
                    gains[topic] += values[entry] * math.log(1 + math.e * ratio)
        min_loss = math.inf
        for index in range(candidate_count):
            topic = candidates[index]
            max_loss = math.log(
                1 + math.e * max(topic_weights[topic] / weights[row] - (topic == own_topic), 1e-4)
            )
            if max_loss - gains[topic] < min_loss:
                min_loss = max_loss - gains[topic]
                labels[row] = topic
                losses[row] = max(min_loss / max_loss, 0.0)
            gains[topic] = 0
