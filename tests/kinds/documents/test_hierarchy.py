"""Layers of topics, the default layer, and large numbers of topics."""

import numpy as np
import pytest

from stream_cluster.kinds.documents.information_bottleneck import find_nearest_topics
from stream_cluster.kinds.documents.partition import TopicTermSums
from stream_cluster.kinds.documents.vocabulary import Vocabulary
from tests.kinds.documents.corpora import cluster_documents, compute_min_purity, encode_texts, generate_corpus


def generate_vectors(topics, topics_per_domain=1, domain_weight=0.5, dimension_count=96):
    rng = np.random.default_rng(0)
    domains, centers = rng.normal(size=(2, topics.max() + 1, dimension_count))
    noise = rng.normal(size=(len(topics), dimension_count))
    vectors = domain_weight * domains[topics // topics_per_domain] + 0.55 * centers[topics] + 0.6 * noise
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).tolist()


def generate_nested_corpus(source):
    """Return the columns and topics of 1,200 documents in 4 domains of 6 topics each."""
    rng = np.random.default_rng(0)
    topics = rng.integers(24, size=1200)
    if source == "vectors":
        return {"embedding": generate_vectors(topics, 6)}, topics
    domain_words = rng.integers(30, size=(1200, 8)) + 30 * (topics[:, None] // 6)
    topic_words = rng.integers(15, size=(1200, 8)) + 15 * topics[:, None] + 1000
    return {
        "text": [" ".join(f"w{word}" for word in row) for row in np.hstack([domain_words, topic_words])]
    }, topics


@pytest.mark.parametrize("source", ["terms", "vectors"])
@pytest.mark.parametrize("k", [None, "2..60"])
def test_layers_are_the_domains_and_their_topics(tmp_path, source, k):
    columns, topics = generate_nested_corpus(source)
    for granularity, expected in (("coarse", topics // 6), ("fine", topics)):
        (snapshot,), labels = cluster_documents(tmp_path, columns, kind="docs", granularity=granularity, k=k)
        assert [layer.k for layer in snapshot.layers] == [4, 24]
        assert compute_min_purity(expected, labels) > 0.97


@pytest.mark.parametrize("source", ["terms", "vectors"])
@pytest.mark.parametrize(("k", "expected_k"), [("2..5", 4), ("10..100", 24), (4, 4)])
def test_k_range_is_searched(tmp_path, source, k, expected_k):
    (snapshot,), _ = cluster_documents(tmp_path, generate_nested_corpus(source)[0], kind="docs", k=k)
    assert snapshot.k == expected_k
    assert [layer.k for layer in snapshot.layers] == [4, 24]


@pytest.mark.parametrize("granularity", ["coarse", "fine"])
def test_other_layer_keeps_its_ids_across_snapshots(tmp_path, granularity):
    columns, _ = generate_nested_corpus("terms")
    options = {"kind": "docs", "granularity": granularity, "snapshot_every": 800}
    (first, second), _ = cluster_documents(tmp_path, columns, **options)
    assert {cluster.id for cluster in first.clusters} == {cluster.id for cluster in second.clusters}


@pytest.mark.parametrize("sizes", [[600], [570, 30], [200] * 3, [8] * 150])
def test_unrelated_groups_of_vectors_are_one_layer(tmp_path, sizes):
    topics = np.repeat(np.arange(len(sizes)), sizes)
    columns = {"id": np.arange(len(topics)), "embedding": generate_vectors(topics, dimension_count=256)}
    (snapshot,), labels = cluster_documents(tmp_path, columns)
    assert (snapshot.k, snapshot.layers[-1].k) == (len(sizes), len(sizes))
    assert compute_min_purity(topics, labels) > 0.99
    for cluster in snapshot.clusters:
        rows = list(map(int, cluster.description.removeprefix("like rows ").split(",")))
        assert labels[rows].tolist() == [cluster.id] * 3


@pytest.mark.parametrize(
    ("other_columns", "scale", "options"),
    [({"price": np.linspace(0, 1, 90)}, 1, {}), ({}, 5, {}), ({}, 1, {"scale": "none"})],
)
def test_vectors_with_other_features_or_options_are_a_table(tmp_path, other_columns, scale, options):
    vectors = scale * np.array(generate_vectors(np.arange(90) % 3, dimension_count=40))
    snapshots, _ = cluster_documents(
        tmp_path, {"embedding": vectors.tolist()} | other_columns, k=3, **options
    )
    assert snapshots[-1].kind == "table"


@pytest.mark.parametrize(("count", "k"), [(1, None), (50, None), (50, 3), (50, "2..5")])
def test_identical_vectors_are_one_topic(tmp_path, count, k):
    (snapshot,), labels = cluster_documents(
        tmp_path, {"embedding": generate_vectors(np.arange(1)) * count}, k=k
    )
    assert (snapshot.kind, snapshot.k, labels.tolist()) == ("docs", 1, [0] * count)


def test_hundreds_of_topics_are_found(tmp_path):
    texts, true_labels = generate_corpus(6000, 400, word_count=14, topic_word_fraction=0.8)
    (snapshot,), labels = cluster_documents(tmp_path, texts)
    assert 380 <= snapshot.k <= 420
    assert compute_min_purity(true_labels, labels) > 0.95


def test_inverted_index_agrees_with_dense_assignment():
    texts, topics = generate_corpus(2000, 330, topic_word_fraction=1)
    hashed_rows = encode_texts(texts).term_frequencies
    vocabulary = Vocabulary.from_rows(hashed_rows, min_document_frequency=1)
    rows = vocabulary.project_rows(hashed_rows)
    labels, scores = TopicTermSums.from_labels(vocabulary, rows, np.ones(2000), topics).assign_documents(
        hashed_rows
    )
    sums = rows.sum_by_label(topics, np.ones(2000), len(vocabulary), 336)
    sums[0, sums.sum(axis=0) == 0] = 1e3  # an empty topic would have no loss
    dense_labels, dense_scores = find_nearest_topics(rows, sums, sums.sum(axis=0), 330)
    # The dense search may also choose a tiny topic that shares no term with the document.
    shares_terms = dense_scores < 0.99
    assert shares_terms.mean() > 0.99
    assert labels[shares_terms].tolist() == dense_labels[shares_terms].tolist()
    assert scores[shares_terms] == pytest.approx(dense_scores[shares_terms], abs=0.03)
