"""WARC and WET archives."""

import gzip
import zlib

import pytest

from stream_connectors import SourceError
from stream_connectors.web import pages as web_pages
from tests.connectors.web.samples import (
    ARCHIVE,
    ARTICLE_TEXT,
    TEXTS,
    build_html,
    build_response_record,
    build_warc_record,
    extract_column,
    read_nonempty_batches,
)

pytest.importorskip("resiliparse")
pytest.importorskip("fastwarc")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_archive_is_read_and_resumed(tmp_path, monkeypatch, compress):
    monkeypatch.setattr(web_pages, "MAX_BATCH_PAGES", 3)
    (path := tmp_path / "crawl").write_bytes(b"".join(map(compress, ARCHIVE)))
    page_batches = read_nonempty_batches(path)
    assert extract_column(page_batches) == TEXTS
    assert set(extract_column(page_batches, "url")) == {"https://a.example/"}
    assert (
        extract_column(read_nonempty_batches(path, {page_batches[0].partition: page_batches[0].position}))
        == TEXTS[3:]
    )


def test_archive_response_that_cannot_be_decoded_is_rejected(tmp_path):
    corrupt_record = build_response_record(
        b"\x1f\x8b not gzip", "Content-Type: text/html\r\nContent-Encoding: gzip"
    )
    (path := tmp_path / "crawl.warc").write_bytes(corrupt_record + build_response_record(build_html()))
    (batch,) = read_nonempty_batches(path)
    assert (extract_column([batch]), len(batch.rejects)) == ([None, ARTICLE_TEXT], 1)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_archive_truncation_raises(tmp_path, compress):
    (path := tmp_path / "crawl.warc").write_bytes((compress(build_response_record(build_html())) * 2)[:-60])
    with pytest.raises(SourceError, match=r"crawl\.warc"):
        read_nonempty_batches(path)


def test_archive_provides_crawl_times(cli, tmp_path):
    dates = ["2027-01-01T08:00:00Z"] * 30 + ["never"] + ["2027-01-03T08:00:00.5Z"] * 20
    pages = (
        build_response_record(build_html()).replace(b"\r\n", f"\r\nWARC-Date: {date}\r\n".encode(), 1)
        for date in dates
    )
    (tmp_path / "a.warc").write_bytes(b"".join(pages))
    assert [
        str(time) for time in extract_column(read_nonempty_batches(tmp_path / "a.warc"), "crawled")[29:32]
    ] == [
        "2027-01-01 08:00:00+00:00",
        "None",
        "2027-01-03 08:00:00.500000+00:00",
    ]
    cli("run", tmp_path / "a.warc", "--state", tmp_path / "state")
    output = cli("diff", tmp_path / "state", "--since", "2027-01-02").stdout
    assert output.startswith("The 20 records after record 30, 2027-01-02 00:00:00, against 30 before")


def test_crawler_records_are_skipped_and_encodings_honored(tmp_path):
    text = ARTICLE_TEXT.encode()
    headers = "Content-Type: text/plain\r\nContent-Encoding: "
    records = [
        build_warc_record("resource", text, "text/plain").replace(
            b"https://a.example/", b"metadata://wget/log"
        ),
        build_response_record(text, "Content-Type: text/plain").replace(b"example/", b"example/robots.txt"),
        build_response_record(gzip.compress(text), f"{headers}x-gzip"),
        build_response_record(zlib.compress(text, wbits=-15), f"{headers}deflate"),
        build_response_record(zlib.compress(text), f"{headers}deflate"),
        build_warc_record("resource", ARTICLE_TEXT.encode("koi8-r"), 'text/plain; charset="KOI8-R"'),
    ]
    (path := tmp_path / "crawl.warc").write_bytes(b"".join(records))
    assert extract_column(read_nonempty_batches(path)) == [None, None, *[ARTICLE_TEXT] * 4]
