"""Files that are rewritten, deleted, or written side by side under the names of a rotated set."""

import random

import pytest

from stream_connectors import open_sources
from stream_connectors.files import tail
from tests.connectors.helpers import (
    SourceFollower,
    collect_positions,
    extract_records,
    generate_numbered_lines,
    join_notes,
    read_source_batches,
    read_source_records,
    write_rows,
)

ROWS = [{"n": n, "x": n * 7 % 11 + 0.5} for n in range(400)]
CORRECTED_ROW = {"n": 123456, "x": 0.125}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet"])
@pytest.mark.parametrize("index", [0, 150, 299])
def test_corrected_export_yields_only_appended_rows(tmp_path, suffix, index):
    write_rows(path := tmp_path / f"a.{suffix}", ROWS[:300])
    positions = collect_positions(read_source_batches(path))
    rows = [*ROWS[:index], CORRECTED_ROW, *ROWS[index + 1 :]]
    write_rows(path, rows)
    batches = read_source_batches(path, positions=positions)
    assert extract_records(batches) == ROWS[300:]
    assert "was rewritten; resuming after record 300" in join_notes(batches)
    assert read_source_records(path, until=collect_positions(batches)) == rows


@pytest.mark.parametrize(
    ("rows", "expected"),
    [(ROWS[250:], ROWS[300:]), (ROWS[:300][::-1], []), (ROWS[:200], []), (ROWS[300:], ROWS[300:])],
    ids=["sliding window", "sorted", "shortened", "new data"],
)
def test_rewritten_table_is_not_counted_twice(tmp_path, rows, expected):
    write_rows(path := tmp_path / "a.csv", ROWS[:300])
    positions = collect_positions(read_source_batches(path))
    write_rows(path, rows)
    batches = read_source_batches(path, positions=positions)
    assert extract_records(batches) == expected
    assert read_source_records(path, positions=collect_positions(batches)) == []


def test_new_sample_of_few_distinct_rows_is_new_input(tmp_path):
    rng = random.Random(0)
    samples = [[{"a": rng.randrange(9), "b": rng.randrange(30)} for _ in range(300)] for _ in range(2)]
    write_rows(path := tmp_path / "a.csv", samples[0])
    positions = collect_positions(read_source_batches(path))
    write_rows(path, samples[1])
    assert read_source_records(path, positions=positions) == samples[1]


def test_followed_file_that_is_replaced_by_a_longer_copy_is_read_once(tmp_path):
    write_rows(path := tmp_path / "a.csv", ROWS[:300])
    follower = SourceFollower(path)
    follower.wait_for_records(300)
    write_rows(tmp_path / "next.csv", [CORRECTED_ROW, *ROWS[1:]])
    (tmp_path / "next.csv").replace(path)
    assert follower.wait_for_records(400, linger_seconds=0.1) == ROWS


def append_lines(path, start, stop):
    with path.open("a") as file:
        file.write(generate_numbered_lines(start, stop))


def extract_numbers(lines):
    return sorted(int(line.split()[-1]) for line in lines)


@pytest.mark.parametrize(
    "names", [("w.1.log", "w.log", "w.2.log"), ("a.log.8002", "a.log.8001", "a.log.8003")]
)
def test_files_written_side_by_side_are_all_followed(tmp_path, names):
    append_lines(tmp_path / names[0], 0, 100)
    append_lines(tmp_path / names[1], 100, 200)
    follower = SourceFollower(tmp_path)
    follower.wait_for_records(200)
    for index, name in enumerate(names):
        append_lines(tmp_path / name, 200 + 100 * index, 300 + 100 * index)
    assert extract_numbers(follower.wait_for_records(500, linger_seconds=0.1)) == list(range(500))
    positions = collect_positions(follower.batches)
    append_lines(tmp_path / names[0], 500, 600)
    batches = read_source_batches(tmp_path, positions=positions)
    assert extract_numbers(extract_records(batches)) == list(range(500, 600))
    assert batches[-1].origin == str(tmp_path / names[0])
    assert extract_numbers(read_source_records(tmp_path, until=collect_positions(batches))) == list(
        range(600)
    )
    (source,) = open_sources([tmp_path])
    source.resuming(positions)
    ((name, position),) = positions.items()
    parts = [list(source.read_range(name, part)) for part in list(source.ranges(name, 500, position))]
    assert extract_records(batch for part in parts for batch in part) == extract_records(batches)


def test_deleted_file_is_forgotten_without_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(tail, "PARTIAL_LINE_TIMEOUT_SECONDS", 0.4)
    monkeypatch.setattr(tail, "DELETED_FILE_TIMEOUT_SECONDS", 0)
    write_rows(tmp_path / "a.json", ROWS)
    follower = SourceFollower(tmp_path)
    follower.wait_for_records(400, linger_seconds=0.5)
    (tmp_path / "a.json").unlink()
    batches = []
    while follower.sources[0].file_source.file_sets or not (batches and batches[-1].partition):
        batches.append(next(follower.batch_iterator))
    assert (batches[-1].position, join_notes(batches)) == ({}, "")
