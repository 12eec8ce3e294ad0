"""Behavior that all formats share: encodings, schemas and limits."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_connectors import SourceError
from stream_connectors.formats import text_reader
from tests.connectors.formats.samples import (
    parse_content,
)
from tests.connectors.helpers import (
    extract_records,
    join_notes,
    read_source_batches,
    read_source_records,
    write_rows,
)


def test_code_page_is_detected_after_long_ascii_prefix():
    words = "съешь же ещё этих мягких французских булок"
    content = "n,word\n" + "1,plain\n" * 400_000 + f"2,{words}\n" * 5
    assert parse_content(content.encode("cp1251"))[-1].records["word"][-1].as_py() == words


def test_column_names_ignore_case_and_keys_stay_verbatim(tmp_path):
    (tmp_path / "a.csv").write_text("KEY,X\n007,1\nNA,2\n")
    (tmp_path / "b.jsonl").write_text('{"key": "9", "x": 3}\n')
    pq.write_table(pa.table({"kEy": ["z"], "x": [4]}), tmp_path / "c.parquet")
    rows = read_source_records(tmp_path, columns=("Key",), verbatim=("Key",))
    assert rows == [{"Key": key, "X": x} for x, key in enumerate(["007", "NA", "9", "z"], 1)]


def test_schema_widens_for_later_records(monkeypatch):
    monkeypatch.setattr(text_reader, "CHUNK_BYTES", 4000)
    rows = [{"n": n} for n in range(2000)] + [{"n": 0.5, "late": 1}, {"late": 2.5}] * 900
    assert extract_records(parse_content("\n".join(map(json.dumps, rows)), "t.jsonl")) == rows
    table = "n,late\n" + "".join(f"{row.get('n', '')},{row.get('late', '')}\n" for row in rows)
    assert extract_records(parse_content(table)) == rows


def test_overlong_line_is_truncated_in_log_and_rejected_in_table(tmp_path):
    (tmp_path / "a.log").write_text("first\n" + "x" * 50_000_000 + "\nlast\n")
    batches = read_source_batches(tmp_path / "a.log")
    assert [len(line) for line in extract_records(batches)] == [5, 1 << 24, 4] and batches[
        -1
    ].lines.tolist() == [3]
    assert "line 2 is longer than 16 MiB" in join_notes(batches)
    batches = parse_content("x,y\n1,2\n3," + "4" * 20_000_000 + "\n5,6\n")
    assert extract_records(batches) == [{"x": 1, "y": 2}, {}, {"x": 5, "y": 6}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\3\4 and so on", "corrupt ZIP archive"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\3\xcb\x48", "ended before"),
        (b",".join([b"1"] * 20_001) + b"\n", "20,001 columns"),
    ],
)
def test_unreadable_input_error_names_file_and_cause(content, cause):
    with pytest.raises(SourceError, match=rf"t\.csv: .*{cause}"):
        parse_content(content)


def test_invalid_byte_does_not_change_encoding_of_utf8_log():
    content = "user logged in from Zürich\n".encode() * 20 + b"truncated \xc3\n"
    assert extract_records(parse_content(content, "a.log"))[0] == "user logged in from Zürich"


def test_valid_replacement_characters_are_utf8():
    assert extract_records(parse_content("M\ufffdnchen \ufffd\nZürich\n", "a.log"))[1] == "Zürich"


@pytest.mark.parametrize(
    "paragraph", ['"Yes," she said.\n\n', "One; two\n", 'Yes, twice.\n\n"No," he said.\n']
)
def test_tsv_with_quoted_paragraphs_is_read(tmp_path, paragraph):
    rows = [{"n": n, "text": paragraph * 300 + "End"} for n in range(90)]
    write_rows(tmp_path / "a.tsv", rows)
    assert read_source_records(tmp_path) == rows
