"""Detection of documents, as opposed to tables and logs."""

import numpy as np
import pyarrow as pa
import pytest

from stream_cluster.kinds.registry import select_kind
from stream_cluster.scenario.sample_log import log_lines
from stream_cluster.settings import ModelConfig
from stream_connectors import TEXT_COLUMN
from tests.kinds.documents.corpora import HAN_CHARACTERS, generate_corpus

ROW_COUNT = 200
TITLES = generate_corpus(ROW_COUNT, 5, word_count=7)[0]
ARTICLES = generate_corpus(ROW_COUNT, 5, word_count=80)[0]
NAMES = generate_corpus(ROW_COUNT, 5, word_count=2)[0]
NUMBERS = np.random.default_rng(0).random(ROW_COUNT)
TIMES = [f"2026-01-01T00:00:{row % 60:02}" for row in range(ROW_COUNT)]
MESSAGES = [f"the session of {name} was closed by the server" for name in NAMES]


@pytest.mark.parametrize(
    ("columns", "options", "expected_kind"),
    [
        ({"body": TITLES}, {}, "docs"),
        ({"id": range(ROW_COUNT), "body": TITLES, "votes": range(ROW_COUNT)}, {}, "docs"),
        ({"review": ARTICLES, "price": NUMBERS, "stars": NUMBERS}, {}, "docs"),
        (
            {"body": generate_corpus(ROW_COUNT, 5, alphabet=HAN_CHARACTERS, word_length=2, separator="")[0]},
            {},
            "docs",
        ),
        ({"time": TIMES, "text": ARTICLES}, {}, "docs"),
        ({TEXT_COLUMN: TITLES}, {}, "docs"),
        ({"name": NAMES, "x": NUMBERS}, {"text": "name"}, "docs"),
        ({"name": NAMES, "x": NUMBERS}, {}, "table"),
        ({"remark": TITLES, "lat": NUMBERS, "lon": NUMBERS}, {}, "table"),
        ({"answer": ["I agree with this very much", "I do not agree with this"] * 100}, {}, "table"),
        ({"review": ARTICLES, "price": NUMBERS}, {"columns": "price"}, "table"),
        ({"review": ARTICLES, "price": NUMBERS}, {"ignore": "review"}, "table"),
        ({TEXT_COLUMN: [line for line, _ in log_lines(ROW_COUNT, 0)]}, {}, "logs"),
        ({TEXT_COLUMN: MESSAGES}, {}, "logs"),
        ({"time": TIMES, "level": ["info"] * ROW_COUNT, "message": MESSAGES}, {}, "logs"),
        ({"body": TITLES}, {"text": "body", "kind": "logs"}, "logs"),
    ],
)
def test_select_kind_detects_expected_kind(columns, options, expected_kind):
    assert select_kind(ModelConfig.from_options(**options), pa.record_batch(columns)).name == expected_kind
