"""Synthetic corpora with known topics, and helpers to cluster and score them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stream_cluster as sc
from stream_cluster.kinds.documents.points import DocumentPoints
from stream_cluster.kinds.documents.tokenizer import tokenize_texts

LATIN_LETTERS = "bcdfghklmnprtvz"
CYRILLIC_LETTERS = "бвгджзклмнпрстф"
COMMON_WORD_COUNT = 1000
TOPIC_WORD_COUNT = 40
HAN_CHARACTERS = [chr(0x4E00 + i) for i in range(3000)]


def generate_corpus(
    document_count,
    k,
    word_count=12,
    topic_word_fraction=0.6,
    alphabet=LATIN_LETTERS,
    word_length=6,
    separator=" ",
    seed=0,
):
    """Return the texts and their topics.

    Each word is drawn from its topic's vocabulary with probability `topic_word_fraction`, and otherwise from
    the common vocabulary. Both follow Zipf's law.
    """
    rng = np.random.default_rng(seed)
    word_characters = np.random.default_rng(0).choice(
        list(alphabet), (COMMON_WORD_COUNT + TOPIC_WORD_COUNT * k, word_length)
    )
    vocabulary = np.array(["".join(word) for word in word_characters], object)

    def sample_zipf(size):
        frequencies = 1 / np.arange(1, size + 1)
        return rng.choice(size, (document_count, word_count), p=frequencies / frequencies.sum())

    topics = rng.integers(k, size=document_count)
    word_indices = np.where(
        rng.random((document_count, word_count)) < topic_word_fraction,
        COMMON_WORD_COUNT + TOPIC_WORD_COUNT * topics[:, None] + sample_zipf(TOPIC_WORD_COUNT),
        sample_zipf(COMMON_WORD_COUNT),
    )
    return [separator.join(row) for row in vocabulary[word_indices]], topics


def cluster_documents(output_directory, columns, /, **options):
    """Return the snapshots, and each record's final label (-2 for a record without one)."""
    table = pa.table(columns if isinstance(columns, dict) else {"text": columns})
    snapshots = list(sc.Pipeline(labels=output_directory / "labels.parquet", **options).run(table))
    return snapshots, pq.read_table(output_directory / "labels.parquet")["cluster"].fill_null(-2).to_numpy()


def compute_min_purity(true_labels, labels):
    """Return the minimum of purity and inverse purity."""
    contingency_table = np.zeros((true_labels.max() + 1, labels.max() + 3))
    np.add.at(contingency_table, (true_labels, labels + 2), 1)
    return min(contingency_table.max(axis=0).sum(), contingency_table.max(axis=1).sum()) / len(true_labels)


def get_terms(text):
    return tokenize_texts(pa.array([text])).term_frequencies.terms.tolist()


def encode_texts(texts):
    return DocumentPoints(*tokenize_texts(pa.array(texts, pa.string())))
