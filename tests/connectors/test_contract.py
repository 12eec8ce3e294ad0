"""The source contract, tested on every built-in source."""

import bz2
import gzip
import io
import json
import lzma
import sys

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_connectors import open_sources, read_all
from stream_connectors.files import pipes
from stream_connectors.formats import memory, text_reader
from tests.connectors.helpers import collect_positions, extract_records, join_notes

ROWS = [{"n": n, "x": n + 0.5, "word": f"é{n % 7}\nmore" if n % 9 == 0 else f"w{n % 7}"} for n in range(60)]
TABLE = pa.Table.from_pylist(ROWS)
EVENTS = [f"2024-01-02 10:00:{n:02} job {n} ran" + "\n\tat a.B(B.java:1)" * (n % 3) for n in range(60)]
LOG = "".join(f"{event}\n" + "\n" * (n % 5 == 0) for n, event in enumerate(EVENTS)).encode()
CSV = "n,x,word\n" + "".join(f'{row["n"]},{row["x"]},"{row["word"]}"\n' for row in ROWS)
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


def serialize_table(writer, **options):
    sink = io.BytesIO()
    with writer(sink, TABLE.schema, **options) as table_writer:
        for batch in TABLE.to_batches(7):
            table_writer.write_batch(batch)
    return sink.getvalue()


FILES = {
    "a.log": (LOG, EVENTS),
    "unfinished.log": (LOG.rstrip(), EVENTS),
    "a.log.gz": (gzip.compress(LOG[:999]) + gzip.compress(LOG[999:]), EVENTS),
    "a.log.bz2": (bz2.compress(LOG), EVENTS),
    "a.log.xz": (lzma.compress(LOG), EVENTS),
    "a.log.zst": (pa.compress(LOG, "zstd", asbytes=True), EVENTS),
    "a.csv": (CSV.encode(), ROWS),
    "wide.csv": (CSV.encode("utf-16"), ROWS),
    "legacy.csv": (CSV.encode("cp1252"), ROWS),
    "a.jsonl": (JSON_LINES, ROWS),
    "array.json": (json.dumps(ROWS).encode(), ROWS),
    "pretty.json": (json.dumps({"data": ROWS, "next": {"page": 2}}, indent=2).encode(), ROWS),
    "a.parquet": (serialize_table(pq.ParquetWriter), ROWS),
    "a.parquet.gz": (gzip.compress(serialize_table(pq.ParquetWriter)), ROWS),
    "a.arrow": (serialize_table(pa.ipc.new_file), ROWS),
    "a.arrows": (serialize_table(pa.ipc.new_stream), ROWS),
}
OBJECTS = {
    "arrow": lambda: pa.Table.from_batches(TABLE.to_batches(7)),
    "pandas": TABLE.to_pandas,
    "polars": lambda: pl.DataFrame(ROWS),
    "duckdb": lambda: duckdb.from_arrow(TABLE),
    "dicts": lambda: iter(ROWS),
    "batches": lambda: iter(TABLE.to_batches(11)),
}
CASES = [
    *FILES,
    *OBJECTS,
    "kafka",
    "rotated",
    "directory",
    "stdin a.log",
    "stdin a.log.gz",
    "stdin a.csv",
    "stdin a.parquet",
]


@pytest.fixture(params=CASES)
def source_case(request, tmp_path, monkeypatch):
    """A function that reopens the sources, as another process would, and the expected records."""
    monkeypatch.setattr(text_reader, "CHUNK_BYTES", 300)
    monkeypatch.setattr(memory, "MAX_BATCH_ROWS", 7)
    name = request.param
    if name in OBJECTS:
        return lambda: open_sources([OBJECTS[name]()]), ROWS
    if name.startswith("stdin"):
        content, expected = FILES[name.split()[1]]

        def open_pipe():
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
            return open_sources(["-"])

        return open_pipe, expected
    if name == "kafka":
        monkeypatch.setattr("stream_connectors.kafka.reader.MAX_BATCH_MESSAGES", 20)
        url = request.getfixturevalue("mock_kafka").produce_messages(
            JSON_LINES.splitlines(), partitions=(0, 2)
        )
        return lambda: open_sources([url]), ROWS[::2] + ROWS[1::2]
    if name == "rotated":
        for file, events in {"x.log.10": EVENTS[:20], "x.log.2": EVENTS[20:45], "x.log": EVENTS[45:]}.items():
            (tmp_path / file).write_text("\n".join(events))
        return lambda: open_sources(sorted(tmp_path.iterdir())), EVENTS
    if name == "directory":
        for file in ("a.csv", "a.jsonl", "a.parquet"):
            (tmp_path / file).write_bytes(FILES[file][0])
        return lambda: open_sources([tmp_path]), ROWS * 3
    (tmp_path / name).write_bytes(FILES[name][0])
    return lambda: open_sources([tmp_path / name]), FILES[name][1]


def extract_line_numbers(batches):
    return [line for batch in batches if batch.lines is not None for line in batch.lines.tolist()]


def test_resuming_from_any_position_yields_exactly_the_remaining_records(source_case):
    open_case_sources, expected = source_case
    batches = list(read_all(open_case_sources()))
    assert extract_records(batches) == expected
    for batch_count in range(1, len(batches) + 1):
        remaining_batches = list(read_all(open_case_sources(), collect_positions(batches[:batch_count])))
        assert extract_records(remaining_batches) == extract_records(batches[batch_count:])
        assert extract_line_numbers(remaining_batches) == extract_line_numbers(batches[batch_count:])


def test_second_pass_stops_at_any_position(source_case):
    open_case_sources, _ = source_case
    batches = list(read_all(open_case_sources()))
    for batch_count in range(1, len(batches) + 1, 2):
        second_pass = read_all(open_case_sources(), until=collect_positions(batches[:batch_count]))
        assert extract_records(second_pass) == extract_records(batches[:batch_count])


@pytest.mark.parametrize("size", [200, 1 << 20])
def test_ranges_cover_everything_once(source_case, size):
    open_case_sources, expected = source_case
    (source,) = open_case_sources()
    ranges = [
        (name, source_range) for name in source.partitions() for source_range in source.ranges(name, size)
    ]
    parts = [
        list(open_case_sources()[0].read_range(name, json.loads(json.dumps(source_range))))
        for name, source_range in ranges
    ]
    batches = [batch for part in parts for batch in part]
    assert extract_records(batches) == expected
    assert extract_line_numbers(batches) == extract_line_numbers(read_all(open_case_sources()))
    for (_, partition_range), part in zip(ranges, parts, strict=True):
        end = partition_range["end"]
        if end and "offsets" in end:  # A planned Kafka range cannot hold its last message's fingerprint.
            assert end["offsets"] == part[-1].position["offsets"]
        else:
            assert end in (None, part[-1].position)


@pytest.mark.parametrize("name", ["a.log", "a.csv", "a.jsonl", "a.parquet"])
def test_uncompressed_files_are_split_into_several_ranges(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name][0])
    (source,) = open_sources([tmp_path / name])
    assert len(list(source.ranges(str(tmp_path / name), 200))) > 3


def test_multi_member_gzip_archive_is_read_completely(tmp_path):
    record = b"WARC/1.0\r\nWARC-Type: conversion\r\nContent-Type: text/plain\r\n"
    record += b"Content-Length: 5\r\n\r\nhello\r\n\r\n"
    (tmp_path / "a.wet.gz").write_bytes(gzip.compress(record) * 3)
    assert [row["text"] for row in extract_records(read_all(open_sources([tmp_path / "a.wet.gz"])))] == [
        "hello"
    ] * 3


def test_different_pipe_or_memory_data_is_read_from_the_start(monkeypatch):
    def read_pipe(content, positions=None):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return list(read_all([pipes.PipeSource(None, memory.ReadOptions())], positions))

    changed = LOG.replace(b"job 59", b"job 95")
    assert len(extract_records(read_pipe(changed, collect_positions(read_pipe(LOG))))) == len(EVENTS)
    positions = collect_positions(read_all(open_sources([ROWS[:30]])))
    for other in (ROWS[1:], ROWS[:1] + ROWS[5:], ROWS[:9]):
        assert extract_records(read_all(open_sources([other]), positions)) == other


def test_other_bytes_after_an_interrupted_pipe_report_the_gap(monkeypatch):
    def read_pipe(content, positions=None):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return list(read_all(open_sources(["-"]), positions))

    monkeypatch.setattr(text_reader, "CHUNK_BYTES", 300)
    batches = read_pipe(LOG)
    assert "input gap" in join_notes(read_pipe(b"started\n", collect_positions(batches[:1])))
    assert join_notes(read_pipe(b"started\n", collect_positions(batches))) == ""
