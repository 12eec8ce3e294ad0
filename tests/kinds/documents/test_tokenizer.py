"""Tokenization, stemming and term frequencies."""

import math
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_cluster.kinds.documents.tokenizer import MAX_DOCUMENT_BYTES, decode_first_word, tokenize_texts
from tests.kinds.documents.corpora import get_terms


def get_words(text):
    data = np.frombuffer(text.encode(), np.uint8)
    return [decode_first_word(data[start:]) for start in tokenize_texts(pa.array([text])).term_offsets]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The Cat, and the DOG's 3 bones in 2024", ["cat", "dog", "bones"]),
        ("«Путин» и ещё—Москва", ["путин", "москва"]),
        ("x86 mp3", ["x86", "mp3"]),
        ("北京大学", ["北京", "京大", "大学", "学"]),
        ("iPhone手机", ["iphone", "手机", "机"]),
        ("ภาษา", ["ภาษ", "าษา", "ษา", "า"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("rocket🚀launch", ["rocket", "launch"]),
        ("the of 12345 ?! " + "z" * 41, []),
    ],
)
def test_tokenizer_extracts_expected_words(text, expected):
    assert get_words(text) == expected


@pytest.mark.parametrize(
    "forms",
    [
        ["game", "GAMES", "Game"],
        ["Украина", "украине", "УКРАИНЫ"],
        ["café", "cafe", unicodedata.normalize("NFD", "café"), "ｃａｆｅ"],
        ["network", "net\xadwork", "networking"],
        ["ΟΔΟΣ", "οδός"],
    ],
)
def test_word_forms_map_to_one_term(forms):
    assert len(get_terms(" ".join(forms))) == 1


def test_term_frequency_is_sublinear():
    term_frequencies = tokenize_texts(pa.array(["cat dog cat cat"])).term_frequencies.values
    assert term_frequencies == pytest.approx(np.array([1 + math.log(3), 1]) / (2 + math.log(3)))


@given(st.lists(st.one_of(st.binary(max_size=150), st.text("ab é中я—\xad", max_size=90).map(str.encode))))
def test_terms_are_independent_of_preceding_texts(texts):
    batch_rows = tokenize_texts(pa.array(texts, pa.binary())).term_frequencies
    assert [batch_rows.slice_rows(row, row + 1).terms.tolist() for row in range(len(texts))] == [
        *map(get_terms, texts)
    ]


def test_terms_are_independent_of_simd_block_alignment():
    assert {tuple(get_terms(" " * padding_length + "planet orbit")) for padding_length in range(130)} == {
        tuple(get_terms("planet orbit"))
    }


def test_text_past_max_document_bytes_is_ignored():
    assert get_terms("cat " * (MAX_DOCUMENT_BYTES // 4) + "dog") == get_terms("cat")
