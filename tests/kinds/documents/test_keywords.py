"""Stop words and phrases in the names of topics."""

import numpy as np
import pytest

from tests.kinds.documents.corpora import cluster_documents, generate_corpus


def find_keywords(tmp_path, texts, k=2):
    (snapshot,), _ = cluster_documents(tmp_path, texts, text="text", k=k)
    return {keyword for cluster in snapshot.clusters for keyword in cluster.keywords}


def generate_texts(*vocabularies):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(vocabulary.split(), 15)) for vocabulary in vocabularies * 150]


def test_function_words_of_one_topic_are_not_keywords(tmp_path):
    common = "na ya wa kwa katika za"
    football = "mechi goli timu kocha ligi uwanja"
    election = "rais bunge kura chama waziri uchaguzi"
    texts = generate_texts(f"{common} alikuwa huyo {football}", f"{common} ambao hizo {election}")
    assert find_keywords(tmp_path, texts) == {*football.split(), *election.split()}


def test_function_words_of_another_language_are_keywords(tmp_path):
    vocabularies = "war die hat army battle soldier", "son car pour driver engine wheel"
    assert find_keywords(tmp_path, generate_texts(*vocabularies)) == set(" ".join(vocabularies).split())


def test_stop_words_of_an_unlisted_language_are_learned(tmp_path):
    vocabularies = "zork blim quen zork drap flon", "trag mulk vorp snib"
    texts = generate_texts(f"ulu oko ulu oko {vocabularies[0]}", f"ulu oko {vocabularies[1]}")
    assert find_keywords(tmp_path, texts) == set(" ".join(vocabularies).split())


@pytest.mark.parametrize(
    "phrases",
    [("card payment", "exchange rate"), ("bank of england", "new york times"), ("北京大学", "足球")],
)
def test_usual_phrase_replaces_its_words(tmp_path, phrases):
    texts, topics = generate_corpus(300, 2, word_count=6)
    keywords = find_keywords(
        tmp_path, [f"{text} {phrases[topic].title()}." for text, topic in zip(texts, topics, strict=True)]
    )
    assert keywords >= set(phrases)
    assert not keywords & {word for phrase in phrases if " " in phrase for word in phrase.split()}
