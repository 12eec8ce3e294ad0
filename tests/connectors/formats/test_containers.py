"""Compression, workbooks, feeds, and the formats that are refused."""

import bz2
import io
import lzma
import zipfile
from compression import zstd
from datetime import UTC, datetime

import pytest

from stream_connectors import SourceError
from tests.connectors.formats.samples import parse_content
from tests.connectors.helpers import (
    collect_positions,
    extract_records,
    generate_numbered_lines,
    join_notes,
    read_source_batches,
    read_source_records,
)


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress, zstd.compress])
def test_every_stream_is_read_or_its_damage_reported(compress):
    streams = [compress(generate_numbered_lines(start, start + 200).encode()) for start in (0, 200, 400)]
    lines = extract_records(parse_content(bytes(8).join(streams) + bytes(512), "a.log"))
    assert lines == generate_numbered_lines(0, 600).splitlines()
    for second_stream in (b"x" + streams[1][1:], streams[1][:-9]):
        with pytest.raises(SourceError, match=r"a\.log"):
            parse_content(streams[0] + second_stream, "a.log")


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in members:
            archive.writestr(zipfile.ZipInfo(name), "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"From ann@example.org Sat Mar  1 10:00:00 2025\nFrom: ann@example.org\n\nHello\n", "mbox"),
        (b"Received: by a\nFrom: ann@example.org\nMIME-Version: 1.0\n\nHello\n", "e-mail"),
        ('<?xml version="1.0"?>\n<rows><row x="1"/></rows>'.encode("utf-16"), "XML"),
        (b"<!-- saved -->\n<!DOCTYPE html>\n<p>Hello", "HTML"),
        (b"% Iris\n\n@RELATION iris\n", "ARFF"),
        (b"Obj\x01\x04\x16avro.schema", "Avro"),
        (b"\x93NUMPY\x01\x00v\x00{'descr'", "NumPy"),
        (build_zip(["word/document.xml"]), "Word"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_format_is_refused_by_name(content, name):
    with pytest.raises(SourceError, match=name):
        parse_content(content, "input")


def test_declared_log_may_be_xml():
    assert len(extract_records(parse_content('<?xml version="1.0"?>\nstarted\n', "a", kind="logs"))) == 2


def test_workbook_is_read_as_a_table(tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(["See the next sheet"])
    sheet = workbook.create_sheet("Sales")
    rows = [{"city": f"Köln, {n}", "price": n + 0.125, "day": datetime(2024, 3, n)} for n in range(1, 20)]
    for cells in (["Sales in March"], [], rows[0], *(row.values() for row in rows), ["Total", 192.375]):
        sheet.append([None, *cells])
    workbook.save(tmp_path / "sales.xlsx")
    batches = read_source_batches(tmp_path / "sales.xlsx")
    assert extract_records(batches) == rows
    assert "read the sheet 'Sales', and left out 'Sheet'" in join_notes(batches)
    assert read_source_records(tmp_path, positions=collect_positions(batches)) == []


def test_rss_entries_are_documents_and_count_once(tmp_path):
    def write_feed(numbers):
        items = (
            f"<item><title>Story {n}</title><link>https://news.example/{n}</link>"
            "<pubDate>Sat, 01 Mar 2025 11:00:00 +0100</pubDate>"
            f"<description><![CDATA[<p>Fish &amp; <b>chip</b>s</p><p>{n}</p>]]></description></item>"
            for n in numbers
        )
        path.write_text(f'<?xml version="1.0"?><rss version="2.0"><channel>{"".join(items)}</channel></rss>')

    path = tmp_path / "news.xml"
    write_feed([2, 1])
    first = read_source_batches(path)
    assert extract_records(first)[0] == {
        "text": "Fish & chips 2",
        "title": "Story 2",
        "url": "https://news.example/2",
        "crawled": datetime(2025, 3, 1, 10, tzinfo=UTC),
    }
    write_feed([4, 3, 2, 1])
    second = read_source_batches(path, positions=collect_positions(first))
    assert ([row["title"] for row in extract_records(second)], join_notes(second)) == (
        ["Story 4", "Story 3"],
        "",
    )
    assert read_source_records(path, until=collect_positions(second)) == extract_records(first + second)


def test_atom_entry_has_its_content_as_text():
    entry = "<entry><title>A</title><summary>Short</summary><content>The whole story</content></entry>"
    content = f'<feed xmlns="http://www.w3.org/2005/Atom">{entry}</feed>'
    assert extract_records(parse_content(content, "a")) == [{"text": "The whole story", "title": "A"}]
