"""The default online model of documents."""

import numpy as np
import pytest

from stream_cluster.core import serialization
from stream_cluster.kinds.documents.model import DocumentAgglomerative
from stream_cluster.kinds.documents.tokenizer import TERM_BUCKET_COUNT
from tests.kinds.documents.corpora import cluster_documents, compute_min_purity, encode_texts, generate_corpus


def train_model(texts, batch_size=10**6, **parameters):
    """Train a model in batches, with a serialization round trip after each."""
    model = DocumentAgglomerative(**parameters)
    for start in range(0, len(texts), batch_size):
        points = encode_texts(texts[start : start + batch_size])
        model.learn(points, np.ones(len(points)))
        model = serialization.load(serialization.dump(model))
    return model


def test_untrained_model_assigns_no_leaf():
    assert DocumentAgglomerative().place(encode_texts(["comet"])).ids.tolist() == [-1]


@pytest.mark.parametrize("half_life", [None, 300])
def test_summary_is_independent_of_batch_size_and_restarts(half_life):
    texts, _ = generate_corpus(1500, 4)
    single_batch_summary, multi_batch_summary = (
        train_model(texts, batch_size, budget=200, half_life=half_life).summary() for batch_size in (1500, 37)
    )
    assert serialization.dump(vars(single_batch_summary)) == serialization.dump(vars(multi_batch_summary))


def test_place_is_read_only_and_independent_of_batch_size():
    texts, _ = generate_corpus(300, 3)
    model = train_model(texts[:250])
    initial_state = serialization.dump(model)
    ids = model.place(encode_texts(texts[240:])).ids.tolist()
    assert ids == [model.place(encode_texts([text])).ids[0] for text in texts[240:]]
    assert ids[:10] == [*range(240, 250)]
    assert serialization.dump(model) == initial_state


@pytest.mark.parametrize("budget", [1, 2, 100])
def test_leaf_count_stays_within_budget_for_disjoint_documents(budget):
    texts = [f"word{row}a word{row}b" for row in range(600)]
    summary = train_model(texts, budget=budget).summary()
    assert len(summary.ids) <= budget
    assert (summary.sizes.sum(), summary.weights.sum()) == (600, 600)


def test_model_size_is_bounded_for_long_documents():
    texts = [" ".join(f"w{row}x{word}" for word in range(2000)) for row in range(400)]
    assert len(serialization.dump(train_model(texts, budget=1000))) < 2.5e6


def test_merging_leaves_preserves_term_sums():
    texts, _ = generate_corpus(4000, 3, word_count=30)
    summary = train_model(texts, budget=1000).summary()
    actual_sums = summary.term_frequencies.sum_per_column(summary.deduplicated_weights, TERM_BUCKET_COUNT)
    expected_sums = encode_texts(texts).term_frequencies.sum_per_column(np.ones(4000), TERM_BUCKET_COUNT)
    frequent_terms = np.argsort(-expected_sums)[:10]
    assert actual_sums[frequent_terms] == pytest.approx(expected_sums[frequent_terms], rel=0.1)


def test_leaf_expires_after_million_inactive_half_lives():
    model = DocumentAgglomerative(budget=2, half_life="1s")
    model.learn(
        encode_texts(["comet tail", "whale song", "apple pie", "race car"]),
        np.ones(4),
        np.r_[0, 0, 1e6, 1e6 + 1],
    )
    summary = model.summary()
    assert (summary.ids.tolist(), summary.weights.tolist()) == ([2, 3], [0.5, 1])


def test_merge_equals_sequential_learning():
    texts, _ = generate_corpus(200, 2)
    merged_model = train_model(texts[:120], half_life=50)
    merged_model.merge(train_model(texts[120:], half_life=50))
    assert serialization.dump(vars(merged_model.summary())) == serialization.dump(
        vars(train_model(texts, half_life=50).summary())
    )


def test_sequential_topics_are_retained_with_small_budget(tmp_path):
    texts, true_labels = generate_corpus(8000, 8)
    order = np.argsort(true_labels, kind="stable")
    (snapshot,), labels = cluster_documents(tmp_path, np.array(texts)[order], budget=800, sample=500)
    assert snapshot.k == 8
    assert compute_min_purity(true_labels[order], labels) > 0.97
