"""Directories with one document per file."""

import gzip
import json
import os
from hashlib import blake2b

import pytest

from stream_connectors import ReadOptions, SourceError, contract, open_source, read_all
from stream_connectors.web import directory
from tests.connectors.helpers import (
    SourceFollower,
    collect_positions,
    extract_records,
    read_source_batches,
    read_source_records,
)
from tests.connectors.web.samples import (
    ARTICLE_TEXT,
    build_html,
    extract_column,
    read_nonempty_batches,
)

pytest.importorskip("resiliparse")
pytest.importorskip("fastwarc")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1251"])
def test_text_file_is_one_document(tmp_path, encoding):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_bytes(f"{ARTICLE_TEXT}\r\n{ARTICLE_TEXT}".encode(encoding))
    assert extract_column(read_nonempty_batches(tmp_path)) == [f"{ARTICLE_TEXT}\n{ARTICLE_TEXT}"] * 3


@pytest.mark.parametrize(
    "content", ["12:00:01 INFO the user came in\n" * 3, "name,kind,home\ncat,pet,house\n"]
)
def test_logs_and_tables_in_text_files_are_not_documents(tmp_path, content):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text(content)
    assert not isinstance(open_source(tmp_path), directory.DocumentDirectorySource)


def test_corrupt_file_is_rejected_and_others_are_read(tmp_path):
    (tmp_path / "a.html.gz").write_bytes(gzip.compress(build_html())[:40])
    (tmp_path / "b.html").write_bytes(build_html())
    (batch,) = read_nonempty_batches(tmp_path)
    assert extract_column([batch]) == [None, ARTICLE_TEXT]
    assert [(reject.at, reject.text) for reject in batch.rejects] == [(0, str(tmp_path / "a.html.gz"))]


def test_resumed_directory_reads_only_new_files_in_any_sort_order(tmp_path):
    for name in "bd":
        (tmp_path / f"{name}.html").write_bytes(build_html(name))
    (first,) = read_nonempty_batches(tmp_path)
    for name in "ace":
        (tmp_path / f"{name}.html").write_bytes(build_html(name))
    positions = json.loads(json.dumps({first.partition: first.position}))
    assert extract_column(read_nonempty_batches(tmp_path, positions), "title") == [*"ace"]
    assert extract_column(list(read_all([open_source(tmp_path)], until=positions)), "title") == [*"bd"]


def test_ranges_cover_directory_once(tmp_path):
    for name in "abcde":
        (tmp_path / f"{name}.html").write_bytes(build_html(name))
    source = open_source(tmp_path)
    (name,) = source.partitions()
    parts = [
        extract_column(source.read_range(name, part), "title")
        for part in source.ranges(name, 2 * len(build_html("a")))
    ]
    assert parts == [[*"ab"], [*"cd"], ["e"]]


@pytest.mark.parametrize("starts_empty", [False, True])
def test_followed_file_is_read_only_after_modifications_stop(tmp_path, monkeypatch, starts_empty):
    monkeypatch.setattr(directory, "MIN_LISTING_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(directory, "MIN_UNMODIFIED_SECONDS", 1000)
    if not starts_empty:
        (tmp_path / "z.html").write_bytes(build_html("unfinished"))
    source = open_source(tmp_path, ReadOptions(follow=True, kind="docs"))
    stream = read_all([source], follow=True)
    assert not len(next(stream))
    (tmp_path / "a.html").write_bytes(build_html("a"))
    os.utime(tmp_path / "a.html", (0, 0))
    assert extract_column(
        [next(batch for batch, _ in zip(stream, range(100), strict=False) if len(batch))], "title"
    ) == ["a"]


def test_missing_extra_error_names_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(contract, "find_spec", lambda name: None)
    (tmp_path / "a.html").write_bytes(build_html())
    with pytest.raises(SourceError, match=r'pip install "\.\[web\]"'):
        read_nonempty_batches(tmp_path)


def write_articles(path, numbers):
    path.mkdir(exist_ok=True)
    for index, number in enumerate(numbers):
        (path / f"{index}.txt").write_text(f"{ARTICLE_TEXT} {number}")
        os.utime(path / f"{index}.txt", (0, 0))


def extract_numbers(batches):
    return [int(row["text"].split()[-1]) for row in extract_records(batches)]


def test_documents_are_known_by_content(tmp_path):
    march, april = tmp_path / "march", tmp_path / "april"
    write_articles(march, [1, 2, 2])
    positions = collect_positions(read_source_batches(march))
    (march / "0.txt").rename(march / "renamed.txt")
    assert read_source_records(march / "*.txt", positions=positions) == []
    write_articles(april, [3, 4])
    batches = read_source_batches(march, april, positions=positions)
    positions = collect_positions(batches, positions)
    assert extract_numbers(batches) == [3, 4]
    assert extract_numbers(read_source_batches(march, april, until=positions)) == [1, 2, 2, 3, 4]
    write_articles(april, [5, 4])
    assert extract_numbers(read_source_batches(april, positions=positions)) == [5]


def test_path_keys_of_format_1_resume(tmp_path):
    write_articles(tmp_path, [1, 2])
    path_key = blake2b(os.fsencode(tmp_path / "0.txt"), digest_size=8).hexdigest()
    batches = read_source_batches(tmp_path, positions={str(tmp_path): {"read": [path_key]}})
    assert extract_numbers(batches) == [2]
    (tmp_path / "0.txt").rename(tmp_path / "renamed.txt")
    assert read_source_records(tmp_path, positions=collect_positions(batches)) == []


def test_first_file_does_not_determine_how_a_followed_directory_is_read(tmp_path):
    (tmp_path / "test.log").write_text("12:00:01 INFO test\n")
    follower = SourceFollower(tmp_path)
    follower.wait_for_records(1)
    write_articles(tmp_path, range(12))
    records = follower.wait_for_records(13, linger_seconds=0.1)
    assert [row["text"] for row in records[1:]] == [f"{ARTICLE_TEXT} {number}" for number in range(12)]
