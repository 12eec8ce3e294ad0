"""Topics of documents, tested through the pipeline."""

import numpy as np
import pyarrow as pa
import pytest

from stream_cluster.errors import InputError, SettingsError
from stream_cluster.scenario.texts import LATE_TOPIC_VOCABULARY, TOPIC_VOCABULARIES, news
from tests.kinds.documents.corpora import (
    CYRILLIC_LETTERS,
    HAN_CHARACTERS,
    cluster_documents,
    compute_min_purity,
    generate_corpus,
)


@pytest.mark.parametrize(
    "corpus_options",
    [
        {"k": 4, "word_count": 150, "topic_word_fraction": 0.2},
        {"k": 25, "word_count": 7, "topic_word_fraction": 0.7},
        {"k": 5, "alphabet": CYRILLIC_LETTERS},
        {"k": 5, "alphabet": HAN_CHARACTERS, "word_length": 2, "separator": ""},
    ],
    ids=["long", "titles", "russian", "unspaced"],
)
def test_default_options_recover_topics(tmp_path, corpus_options):
    texts, true_labels = generate_corpus(3000, **corpus_options)
    (snapshot,), labels = cluster_documents(tmp_path, texts)
    assert (snapshot.kind, snapshot.k) == ("docs", corpus_options["k"])
    assert compute_min_purity(true_labels, labels) > 0.97


def test_single_topic_yields_one_cluster(tmp_path):
    assert cluster_documents(tmp_path, generate_corpus(1000, 1)[0])[0][-1].k == 1


@pytest.mark.parametrize(("k", "expected"), [(3, 3), (9, 9), ("2..4", 4), ("8..12", 8), ("2..12", 6)])
def test_k_option_bounds_topic_count(tmp_path, k, expected):
    assert cluster_documents(tmp_path, generate_corpus(1200, 6)[0], k=k)[0][-1].k == expected


@pytest.mark.parametrize("algorithm", ["kmeans", "forel", "agglomerative", "cobweb"])
def test_online_algorithm_recovers_topics(tmp_path, algorithm):
    texts, true_labels = generate_corpus(600, 3, word_count=30)
    (snapshot,), labels = cluster_documents(tmp_path, texts, algorithm=algorithm, k=3)
    assert snapshot.algorithm == algorithm
    assert compute_min_purity(true_labels, labels) > 0.97


@pytest.mark.parametrize("method", ["none", "kmeans"])
def test_recluster_method_recovers_topics(tmp_path, method):
    texts, true_labels = generate_corpus(1500, 3, word_count=30)
    assert compute_min_purity(true_labels, cluster_documents(tmp_path, texts, recluster=method, k=3)[1]) > 0.9


def test_insufficient_svd_axes_reduce_purity(tmp_path):
    texts, true_labels = generate_corpus(1500, 12)
    one_axis_purity, many_axes_purity = (
        compute_min_purity(true_labels, cluster_documents(tmp_path, texts, k=12, svd=axis_count)[1])
        for axis_count in (1, 20)
    )
    assert one_axis_purity < 0.5 < 0.95 < many_axes_purity


def test_topic_has_keywords_and_examples_from_its_documents(tmp_path):
    table = news(np.random.default_rng(0), 1500)
    titles = [f"Story {row}" for row in range(1500)]
    urls = [f"https://news.example/{row}" for row in range(1500)]
    (snapshot,), labels = cluster_documents(
        tmp_path, {"body": table["text"], "headline": titles, "link": urls}
    )
    vocabularies = [set(text.split()) for text in (*TOPIC_VOCABULARIES, LATE_TOPIC_VOCABULARY)]
    assert snapshot.k == 6
    for cluster in snapshot.clusters:
        assert any(set(cluster.keywords) <= vocabulary for vocabulary in vocabularies)
        rows = [titles.index(example["title"]) for example in cluster.examples]
        assert [example["url"] for example in cluster.examples] == [urls[row] for row in rows]
        assert labels[rows].tolist() == [cluster.id] * 3


def test_late_topic_gets_new_id_and_others_are_stable(tmp_path):
    table = news(np.random.default_rng(0), 4000)
    snapshots, _ = cluster_documents(tmp_path, {"text": table["text"]}, snapshot_every=1000)
    assert [sorted(cluster.id for cluster in snapshot.clusters) for snapshot in snapshots] == [
        [*range(k)] for k in (5, 5, 6, 6)
    ]
    late_cluster = next(cluster for cluster in snapshots[-1].clusters if cluster.id == 5)
    assert set(late_cluster.keywords) <= set(LATE_TOPIC_VOCABULARY.split())
    early_keywords = {word for cluster in snapshots[1].clusters for word in cluster.keywords}
    assert not early_keywords & set(LATE_TOPIC_VOCABULARY.split())


def test_overlapping_topics_have_stable_ids(tmp_path):
    texts, _ = generate_corpus(8000, 12, word_count=8, topic_word_fraction=0.35)
    snapshots, _ = cluster_documents(tmp_path, texts, k=7, snapshot_every=1000)
    assert max(cluster.id for cluster in snapshots[-1].clusters) <= 12


def test_inactive_topic_retains_id_and_keywords_until_expiry(tmp_path):
    texts, true_labels = generate_corpus(9000, 4)
    rows = np.flatnonzero((true_labels > 0) | (np.arange(9000) < 1000))
    texts = [texts[row] for row in rows]
    first_snapshot, inactive_snapshot, *_, final_snapshot = cluster_documents(
        tmp_path, texts, half_life=500, snapshot_every=1000
    )[0]
    (expired_id,) = {cluster.id for cluster in first_snapshot.clusters} - {
        cluster.id for cluster in final_snapshot.clusters
    }
    active_cluster, inactive_cluster = (
        next(cluster for cluster in snapshot.clusters if cluster.id == expired_id)
        for snapshot in (first_snapshot, inactive_snapshot)
    )
    assert inactive_cluster.keywords[:3] == active_cluster.keywords[:3]
    assert inactive_cluster.weight == pytest.approx(active_cluster.weight / 4, rel=0.1)
    assert final_snapshot.k == 3


@pytest.mark.parametrize("budget", [None, 600])
def test_near_duplicates_are_counted_but_form_no_topic(tmp_path, budget):
    texts, true_labels = generate_corpus(1200, 4, word_count=60)
    page = generate_corpus(1, 4, word_count=60, topic_word_fraction=0.3, seed=1)[0][0]
    near_duplicates = [f"{page} shared by user{index}x" for index in range(800)]
    order = np.random.default_rng(0).permutation(2000)
    (snapshot,), labels = cluster_documents(tmp_path, np.array(texts + near_duplicates)[order], budget=budget)
    labels = labels[np.argsort(order)]
    assert (snapshot.k, snapshot.records.clustered) == (4, 2000)
    assert compute_min_purity(true_labels, labels[:1200]) > 0.97
    assert len(set(labels[1200:])) == 1


def test_weight_is_equivalent_to_repetition(tmp_path):
    texts, _ = generate_corpus(500, 3)
    weights = np.arange(500) % 5 + 1
    (weighted_snapshot,), labels = cluster_documents(tmp_path, {"text": texts, "w": weights}, weight="w")
    (repeated_snapshot,), repeated_labels = cluster_documents(tmp_path, np.repeat(texts, weights))
    assert compute_min_purity(np.repeat(labels, weights), repeated_labels) == 1
    assert sorted(cluster.weight for cluster in weighted_snapshot.clusters) == sorted(
        cluster.weight for cluster in repeated_snapshot.clusters
    )


def test_known_labels_name_and_constrain_topics(tmp_path):
    texts, true_labels = generate_corpus(2000, 6)
    categories = np.array(["sport", "money", "health"])[
        true_labels % 3
    ]  # each class combines two unrelated topics
    known_labels = pa.array(categories, mask=np.arange(2000) % 20 > 0)
    (snapshot,), labels = cluster_documents(
        tmp_path, {"text": texts, "category": known_labels}, known="category", k=3
    )
    names = {cluster.id: cluster.name for cluster in snapshot.clusters}
    assert np.mean([names[label] for label in labels] == categories) > 0.97


def test_topics_without_known_labels_are_unnamed(tmp_path):
    texts, true_labels = generate_corpus(1500, 5)
    known_labels = pa.array(true_labels.astype(str), mask=(np.arange(1500) % 20 > 0) | (true_labels > 1))
    (snapshot,), labels = cluster_documents(
        tmp_path, {"text": texts, "category": known_labels}, known="category"
    )
    assert sorted(cluster.get("name", "") for cluster in snapshot.clusters) == ["", "", "", "0", "1"]
    assert compute_min_purity(true_labels, labels) > 0.97


def test_empty_document_is_skipped_and_one_without_terms_is_rejected(tmp_path):
    (snapshot,), labels = cluster_documents(
        tmp_path, [*generate_corpus(200, 2)[0], None, "", "the of 42 !!!"], text="text"
    )
    assert (snapshot.records.clustered, snapshot.records.skipped, snapshot.records.rejected) == (200, 2, 1)
    assert labels[200:].tolist() == [-2] * 3


@pytest.mark.parametrize(
    ("texts", "k", "expected"),
    [
        (["lonely comet"], None, 1),
        (["comet"] * 50, 3, 1),
        (["red apple", "blue whale"], 5, 2),
        (["red apple pie", "blue whale song", "fast race car"] * 100, None, 3),
        (["apple pie recipe", "apple tart recipe", "whale song ocean", "whale calf ocean"], None, 2),
    ],
)
def test_small_corpus_yields_expected_topic_count(tmp_path, texts, k, expected):
    (snapshot,), _ = cluster_documents(tmp_path, texts, text="text", k=k)
    assert (snapshot.k, snapshot.records.clustered) == (expected, len(texts))


def test_non_text_column_and_inapplicable_option_raise_errors(tmp_path):
    with pytest.raises(InputError, match="'x' must have a string type, got int64"):
        cluster_documents(tmp_path, {"x": [1, 2]}, text="x")
    with pytest.raises(SettingsError, match="scale"):
        cluster_documents(tmp_path, ["red apple"], text="text", scale="robust")
