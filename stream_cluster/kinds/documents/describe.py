"""Keywords and example documents for each topic, computed from the sample."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Ints, Matrix
from stream_cluster.core.labels import group_by_label
from stream_cluster.core.points import Sample
from stream_cluster.kinds.documents.columns import DocumentColumns
from stream_cluster.kinds.documents.keywords import TermOccurrences, TopicTerms
from stream_cluster.kinds.documents.nearest_neighbors import find_nearest_neighbors
from stream_cluster.kinds.documents.sparse import CsrMatrix
from stream_cluster.kinds.documents.tokenizer import tokenize_texts
from stream_cluster.tabular.columns import get_text_buffers

MAX_KEYWORDS = 10
MAX_DESCRIPTION_KEYWORDS = 6
MAX_LAYER_KEYWORDS = 4
MAX_DISPLAYED_EXAMPLES = 3
MAX_DOCUMENTS_PER_TOPIC = 400
"""The size of the subsample from which a topic is described."""
LAYER_DOCUMENT_COUNT = 2000
MIN_DOCUMENTS_PER_SUBTOPIC = 16
"""The other layers share a subsample of that size, or this many for each topic of the finest."""


def describe_topics(columns: DocumentColumns, sample: Sample, labels: Ints) -> dict[int, dict[str, Any]]:
    """Return the `description`, `keywords` and `examples` of each cluster index in `labels`."""
    rows, occurrences = _select_documents(columns, sample, labels, MAX_DOCUMENTS_PER_TOPIC)
    descriptions: dict[int, dict[str, Any]] = {}
    example_rows = {}
    lengths = occurrences.rows.row_lengths
    for label, documents, terms in _score_topics(occurrences, labels[rows]):
        keyword_scores = terms.score_keywords(MAX_KEYWORDS)
        keywords = list(keyword_scores)
        entry_scores = np.sqrt(occurrences.rows.values[terms.entries] * terms.scores[terms.term_indices])
        scores = np.bincount(
            np.repeat(np.arange(len(documents)), lengths[documents]), entry_scores, len(documents)
        )
        example_rows[label] = rows[documents[np.argsort(-scores, kind="stable")[:MAX_DISPLAYED_EXAMPLES]]]
        descriptions[label] = {
            "description": ", ".join(keywords[:MAX_DESCRIPTION_KEYWORDS]),
            "keywords": keywords,
            "keyword_scores": [round(score, 4) for score in keyword_scores.values()],
        }
    examples = iter(
        columns.format_examples(sample.records.take(np.concatenate([rows[:0], *example_rows.values()])))
    )
    for label, fields in descriptions.items():
        fields["examples"] = [next(examples) for _ in example_rows[label]]
    return descriptions


def describe_topic_layers(
    columns: DocumentColumns, sample: Sample, layers: list[Ints]
) -> list[dict[int, str]]:
    """Return a short description of each label of each of `layers`, which are ordered coarse to fine."""
    max_count = max(LAYER_DOCUMENT_COUNT // max(int(layers[-1].max()) + 1, 1), MIN_DOCUMENTS_PER_SUBTOPIC)
    rows, occurrences = _select_documents(columns, sample, layers[-1], max_count)
    return [
        {
            label: ", ".join(terms.select_keywords(MAX_LAYER_KEYWORDS))
            for label, _, terms in _score_topics(occurrences, labels[rows])
        }
        for labels in layers
    ]


def describe_vectors(sample: Sample, vectors: Matrix, labels: Ints) -> dict[int, dict[str, Any]]:
    """Describe each cluster by the rows of the stream that are nearest to its mean, for lack of text."""
    descriptions = {}
    for label, rows in enumerate(group_by_label(labels + 1)[1:]):
        if len(rows):
            similarities = vectors[rows] @ vectors[rows].mean(axis=0)
            typical_rows = sample.rows[
                rows[np.argsort(-similarities, kind="stable")[:MAX_DISPLAYED_EXAMPLES]]
            ]
            descriptions[label] = {
                "description": f"like rows {', '.join(map(str, typical_rows))}",
                "keywords": [],
            }
    return descriptions


def _select_documents(
    columns: DocumentColumns, sample: Sample, labels: Ints, max_count: int
) -> tuple[Ints, TermOccurrences]:
    """Return up to `max_count` sample rows of each label, without near duplicates, and their terms."""
    # Exponential keys give a weighted sample without replacement.
    order = np.argsort(np.random.default_rng(0).exponential(size=len(labels)) / np.minimum(sample.weights, 1))
    order = order[np.argsort(labels[order], kind="stable")]
    rows = order[np.arange(len(order)) - np.searchsorted(labels[order], labels[order]) < max_count]
    texts = columns.extract_text(sample.records.select(list(columns.text_columns)).take(rows))
    term_frequencies, term_offsets = tokenize_texts(texts)
    unique_rows = _find_unique_rows(term_frequencies, labels[rows])
    text, text_offsets = get_text_buffers(texts)
    lengths = term_frequencies.row_lengths[unique_rows]
    starts = (
        np.repeat(text_offsets[unique_rows], lengths)
        + term_offsets[term_frequencies.get_entry_indices(unique_rows)]
    )
    ends = np.repeat(text_offsets[unique_rows + 1], lengths)
    return rows[unique_rows], TermOccurrences(
        term_frequencies.take_rows(unique_rows), text.tobytes(), starts, ends
    )


def _score_topics(occurrences: TermOccurrences, labels: Ints) -> Iterator[tuple[int, Ints, TopicTerms]]:
    """Yield each label that has terms, with its documents and their terms."""
    entry_labels = np.repeat(labels + 1, occurrences.rows.row_lengths)
    entry_groups = group_by_label(entry_labels) if len(entry_labels) else []
    for label, (documents, entries) in enumerate(
        zip(group_by_label(labels + 1)[1:], entry_groups[1:], strict=False)
    ):
        if len(entries):
            yield label, documents, occurrences.score_topic(entries, len(documents))


def _find_unique_rows(rows: CsrMatrix, labels: Ints) -> Ints:
    """Return the indices of the rows that are not near duplicates of a row with the same label."""
    neighbors = find_nearest_neighbors(rows)
    return np.flatnonzero(~neighbors.near_duplicate_mask | (labels[neighbors.indices] != labels))
