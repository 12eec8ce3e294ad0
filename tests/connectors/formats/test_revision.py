"""Layouts that are revised while an input is read, and repeated by a second pass."""

import json

import pytest

from stream_connectors import TEXT_COLUMN, ReadOptions, open_sources, read_all
from stream_connectors.formats import text_reader
from tests.connectors.helpers import (
    collect_positions,
    extract_records,
    join_notes,
    read_source_batches,
    read_source_records,
)

LOG_LINES = [f"2025-03-01 10:00:00 INFO served request {n}" for n in range(1500)]
MESSAGES = [f"served request {n}" for n in range(1500)]
JSON_LOG_LINES = [json.dumps({"level": "info", "msg": message}) for message in MESSAGES]
ROWS = [{"width": n + 0.5, "height": n} for n in range(1500)]


def format_lines(lines):
    return "".join(f"{line}\n" for line in lines)


def format_csv(rows, names):
    return format_lines([",".join(names), *(",".join(str(row[name]) for name in names) for row in rows)])


def check_every_way_of_reading(path, expected):
    """Compare a first pass, a second pass, each resumption and the ranges of workers with `expected`."""
    batches = read_source_batches(path)
    assert extract_records(batches) == expected
    assert read_source_records(path, until=collect_positions(batches)) == expected
    for count in range(1, len(batches), len(batches) // 4 + 1):
        positions = collect_positions(batches[:count])
        assert read_source_records(path, positions=positions) == extract_records(batches[count:])
    (source,) = open_sources([path])
    parts = [list(source.read_range(str(path), part)) for part in list(source.ranges(str(path), 20_000))]
    assert extract_records(batch for part in parts for batch in part) == expected
    return join_notes(batches)


@pytest.mark.parametrize(
    ("first_line", "lines"),
    [
        ('{"time": "2025-03-01T10:00:00Z", "pid": 47}', JSON_LOG_LINES),
        ('{"version": "1.4.2"}', LOG_LINES),
        ("4711", LOG_LINES),
        ("2025-03-01 09:59:59 wrapper: starting", MESSAGES),
    ],
)
def test_first_line_does_not_determine_the_layout(tmp_path, first_line, lines):
    (path := tmp_path / "app.log").write_text(f"{first_line}\n")
    first = read_source_batches(path)
    path.write_text(format_lines([first_line, *lines]))
    second = read_source_batches(path, positions=collect_positions(first))
    assert extract_records(second) == lines
    assert second[-1].lines[-1] == 1501
    assert read_source_records(path, until=collect_positions(second)) == extract_records(first + second)


def test_header_after_a_title_and_a_pause_is_found(tmp_path):
    (path := tmp_path / "export").write_text("Export of 1 March\n")
    positions = collect_positions(read_source_batches(path))
    path.write_text("Export of 1 March\n" + format_csv(ROWS, ["width", "height"]))
    assert read_source_records(path, positions=positions) == ROWS


@pytest.mark.parametrize("chunk_bytes", [3000, 1 << 21])
@pytest.mark.parametrize("row_count", [20, 1500])
def test_concatenated_exports_with_other_columns(tmp_path, monkeypatch, chunk_bytes, row_count):
    monkeypatch.setattr(text_reader, "CHUNK_BYTES", chunk_bytes)
    wider_rows = [row | {"depth": 7} for row in ROWS[:300]]
    content = format_csv(ROWS[:row_count], ["width", "height"]) + format_csv(ROWS[:5], ["height", "width"])
    content += format_csv(wider_rows, ["width", "depth", "height"]) + format_csv(ROWS, ["width", "height"])
    (path := tmp_path / "all.csv").write_text(content)
    notes = check_every_way_of_reading(path, ROWS[:row_count] + ROWS[:5] + wider_rows + ROWS)
    assert f"from line {row_count + 2}, read as a table with the columns height, width" in notes


@pytest.mark.parametrize("chunk_bytes", [3000, 1 << 21])
def test_table_continues_as_json_lines(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(text_reader, "CHUNK_BYTES", chunk_bytes)
    json_rows = [row | {"depth": 7} for row in ROWS]
    content = format_csv(ROWS, ["width", "height"]) + format_lines(map(json.dumps, json_rows))
    (path := tmp_path / "readings").write_text(content)
    check_every_way_of_reading(path, ROWS + json_rows)


def test_outlier_byte_does_not_garble_later_utf8(tmp_path):
    later_lines = [f"2025-03-01 10:00:01 INFO Zürich {n} Köln" for n in range(50)]
    content = (
        b"2025-03-01 09:00:00 WARN caf\xe9 closed\n" + format_lines(LOG_LINES * 5 + later_lines).encode()
    )
    (path := tmp_path / "app.log").write_bytes(content)
    first_line = read_source_records(path)[0]
    assert "read as utf-8" in check_every_way_of_reading(path, [first_line, *LOG_LINES * 5, *later_lines])


def test_code_page_after_utf8_is_detected(tmp_path):
    words = "съешь же ещё этих мягких французских булок"
    (path := tmp_path / "a.csv").write_bytes(
        f"n,word\n{f'1,{words}\n' * 900}".encode() + f"2,{words}\n".encode("cp1251") * 90
    )
    check_every_way_of_reading(path, [{"n": 1, "word": words}] * 900 + [{"n": 2, "word": words}] * 90)


@pytest.mark.parametrize(
    ("stream_columns", "content", "column"),
    [
        ((TEXT_COLUMN,), "heartbeat,ok,3,17\nheartbeat,ok,4,18\n", TEXT_COLUMN),
        ((TEXT_COLUMN,), '{"pid": 47}\n', TEXT_COLUMN),
        (("level", "msg"), '{"level": "info", "msg": "started"}\n', "level"),
    ],
)
def test_learned_stream_resolves_the_format(tmp_path, stream_columns, content, column):
    (tmp_path / "a.log").write_text(content)
    options = ReadOptions()
    sources = open_sources([tmp_path], options)
    options.stream.columns = stream_columns
    (batch,) = read_all(sources)
    assert (batch.records.schema.names[0], len(batch)) == (column, content.count("\n"))
