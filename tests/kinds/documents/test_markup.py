"""Markup and links inside a text column."""

import html

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_cluster.kinds.documents.markup import strip_markup
from tests.kinds.documents.corpora import cluster_documents, compute_min_purity, generate_corpus


def strip_texts(*texts):
    return strip_markup(pa.array(texts, pa.binary())).to_pylist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('<P class="lead">red<br/>apple</P>', "red apple"),
        ("<style>p { color: red }</style>a<SCRIPT>if (a<b) run()</SCRIPT>b", "a b"),
        ("<!DOCTYPE html><!-- a > b -->pie<![CDATA[tart", "pie tart"),
        ("&lt;div id=&quot;x&quot;&gt;caf&eacute;&amp;nbsp;&#x4e2d;&#233;", "café 中é"),
        ("see https://a.example/b?utm_source=c&amp;d=e now", "see now"),
        (
            "see a.example/b?utm_source=c now [pie](http://a.example) 看http://a.example/b了",
            "see now [pie]( ) 看 了",
        ),
        ("a<b and c>d, R&D; x < 3 <ann@a.example> why?not 10:30", None),
        ("the <script> tag", "the tag"),
    ],
)
def test_markup_is_removed_and_prose_is_kept(text, expected):
    assert strip_texts(text.encode())[0].decode().split() == (expected or text).split()


@pytest.mark.parametrize("reference", ["&Omega;", "&thetasym;", "&#8364;", "&#X3b1;", "&apos;", "&yuml;"])
def test_reference_decodes_as_in_the_standard_library(reference):
    assert strip_texts(reference.encode())[0].decode().rstrip() == html.unescape(reference)


FRAGMENTS = [*"<>&;:/?=! #aé", "&amp;", "lt;", "<b", "<!--", "-->", "://", "<style>", "</style", "x" * 60]


@given(st.lists(st.lists(st.sampled_from(FRAGMENTS)).map("".join).map(str.encode)), st.integers(0, 30))
def test_stripping_is_idempotent_and_independent_of_other_rows(texts, length):
    stripped = strip_texts(*texts)
    assert stripped == [strip_texts(text)[0] for text in texts]
    assert strip_texts(*stripped) == stripped
    prefixes = [text[:length] for text in stripped]
    assert strip_texts(*prefixes) == prefixes


def test_long_markup_forms_no_topic_and_is_not_displayed(tmp_path):
    texts, true_labels = generate_corpus(600, 3, word_count=8, topic_word_fraction=0.8)
    texts[::3] = [f"<style>{'.menu { color: black } ' * 120}</style><p>{text}</p>" for text in texts[::3]]
    (snapshot,), labels = cluster_documents(tmp_path, texts, text="text")
    assert compute_min_purity(true_labels, labels) > 0.97
    assert not any("<" in example["title"] for cluster in snapshot.clusters for example in cluster.examples)


def test_column_of_links_is_clustered_by_their_words(tmp_path):
    texts, true_labels = generate_corpus(300, 3, topic_word_fraction=0.8)
    links = ["https://a.example/" + text.replace(" ", "/") for text in texts]
    assert compute_min_purity(true_labels, cluster_documents(tmp_path, links, text="text")[1]) > 0.97
