"""Clustering by embeddings from an input column."""

import numpy as np
import pytest

from tests.kinds.documents.corpora import cluster_documents, compute_min_purity, generate_corpus


def generate_embedded_corpus(document_count=600, k=4):
    """Return columns and true labels. The vectors have `k` topics, independent of the text's two."""
    rng = np.random.default_rng(0)
    true_labels = rng.integers(k, size=document_count)
    vectors = 2 + rng.standard_normal((k, 48))[true_labels] + 0.6 * rng.standard_normal((document_count, 48))
    return {"text": generate_corpus(document_count, 2)[0], "vector": vectors.tolist()}, true_labels


@pytest.mark.parametrize(
    "options", [{}, {"text": "text", "columns": "vector"}, {"algorithm": "agglomerative"}]
)
def test_vector_column_determines_topics(tmp_path, options):
    columns, true_labels = generate_embedded_corpus()
    (snapshot,), labels = cluster_documents(tmp_path, columns, **options)
    assert (snapshot.kind, snapshot.k, compute_min_purity(true_labels, labels)) == ("docs", 4, 1)
    assert all(cluster.keywords for cluster in snapshot.clusters)


def test_text_option_alone_ignores_vector_column(tmp_path):
    assert cluster_documents(tmp_path, generate_embedded_corpus()[0], text="text")[0][-1].k == 2


def test_invalid_vectors_are_skipped_or_rejected(tmp_path):
    columns, _ = generate_embedded_corpus()
    columns["vector"][:4] = None, [0.0] * 48, [1.0, 2.0], [np.nan] * 48
    record_counts = cluster_documents(tmp_path, columns)[0][-1].records
    assert (record_counts.clustered, record_counts.skipped, record_counts.rejected) == (596, 2, 2)


def test_known_labels_constrain_embedding_topics(tmp_path):
    columns, true_labels = generate_embedded_corpus()
    columns["category"] = [None if row % 10 else "ab"[topic % 2] for row, topic in enumerate(true_labels)]
    assert (
        compute_min_purity(true_labels % 2, cluster_documents(tmp_path, columns, known="category", k=2)[1])
        == 1
    )


def test_invalid_vectors_between_snapshots_do_not_stop_the_stream(tmp_path):
    columns, _ = generate_embedded_corpus(2400)
    columns["vector"][::10] = [None, [0.0] * 48, [1.0], []] * 60
    record_counts = cluster_documents(tmp_path, columns, snapshot_every=800)[0][-1].records
    assert (record_counts.clustered, record_counts.skipped, record_counts.rejected) == (2160, 120, 120)
