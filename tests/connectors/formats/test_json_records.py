"""JSON Lines and JSON arrays."""

import csv
import io
import json
import random

import pytest

from stream_connectors import SourceError
from stream_connectors.formats import json_records
from tests.connectors.formats.samples import (
    GERMAN,
    ROWS,
    parse_content,
)
from tests.connectors.helpers import (
    extract_records,
    join_notes,
)


@pytest.mark.parametrize("opening", ["", "["])
def test_json_strings_are_converted_like_csv_cells(opening):
    rows = csv.DictReader(io.StringIO(GERMAN), delimiter=";")
    objects = [json.dumps({"price": row["price"], "day": row["day"], "zip": "007"}) for row in rows]
    content = f"[{','.join(objects)}]" if opening else "\n".join(objects)
    assert extract_records(parse_content(content, "t.json")) == [
        {key: row[key] for key in ("price", "day") if key in row} | {"zip": "007"} for row in ROWS
    ]


def test_json_ambiguous_number_error_names_decimal_option():
    with pytest.raises(SourceError, match=r"'1,234' in column 'x'.*--decimal"):
        parse_content('{"x": "1,234"}\n', "t.jsonl")
    assert extract_records(parse_content('{"x": "1,234"}\n', "t.jsonl", decimal=".")) == [{"x": 1234}]


def test_json_in_column_orientation_raises():
    with pytest.raises(SourceError, match="orient"):
        parse_content('{"x": {"0": 1, "1": 2}}', "t.json")


def test_json_objects_are_flattened_and_invalid_lines_rejected():
    valid_line = '{"a": {"b": 1, "c": {"d": "2024-01-02"}}, "v": [1, 2]}'
    invalid_lines = [
        "[1]",
        "null",
        '{"a": ',
        valid_line + valid_line,
        '{"v": ' + "[" * 100_000,
        '{"v":' * 99 + "1" + "}" * 99,
    ]
    (batch,) = parse_content(
        "\n".join([*[valid_line] * 100, *invalid_lines, *[valid_line] * 100, '{"s": "\\ud800"}']), "t.jsonl"
    )
    assert [reject.at for reject in batch.rejects] == list(range(100, 106))
    assert "deeper than 64" in batch.rejects[-1].cause
    assert extract_records([batch])[-2:] == [{"a.b": 1, "a.c.d": "2024-01-02", "v": [1, 2]}, {"s": "?"}]


def test_json_array_rejects_invalid_elements():
    (batch,) = parse_content('// exported\n[{"s": "}\\"\\\\"},\n 7,\n {"s": "{"}, {"s": ', "t.json")
    assert extract_records([batch]) == [{"s": '}"\\'}, {}, {"s": "{"}, {}]
    assert [reject.at for reject in batch.rejects] == [1, 3]


def test_json_fields_beyond_limit_are_dropped_with_note(monkeypatch):
    monkeypatch.setattr(json_records, "MAX_EXTRA_FIELDS", 50)
    batches = parse_content("".join(f'{{"x": 1, "key{n}": 2}}\n' for n in range(5000)), "t.jsonl")
    assert sum(map(len, batches)) == 5000 and batches[-1].records.num_columns == 52
    assert "'key51' and later fields are dropped" in join_notes(batches)


def test_keys_that_are_data_reach_a_lower_limit_than_sparse_fields():
    rng = random.Random(0)
    sparse_rows = [{f"word{rng.randrange(600)}": 1 for _ in range(5)} for _ in range(500)]
    assert extract_records(parse_content("\n".join(map(json.dumps, sparse_rows)), "t.jsonl")) == sparse_rows
    (batch,) = parse_content("".join(f'{{"key{n}": 2}}\n' for n in range(300)), "t.jsonl")
    assert batch.records.num_columns == 201
    assert [reject.text for reject in batch.rejects] == [f'{{"key{n}": 2}}' for n in range(201, 300)]


def test_nested_fields_count_toward_the_column_limit():
    wide_line = json.dumps({"a": dict.fromkeys(range(20_001), 1)})
    (batch,) = parse_content(f'{{"x": 1}}\n{wide_line}\n', "t.jsonl")
    assert [(reject.cause, reject.text) for reject in batch.rejects] == [
        ("more than 20,000 fields", wide_line)
    ]
