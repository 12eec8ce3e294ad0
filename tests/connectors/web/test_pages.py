"""Extraction of text, title and URL from HTML."""

import gzip

import pytest

from stream_connectors.web import pages as web_pages
from tests.connectors.web.samples import (
    ARTICLE_TEXT,
    build_html,
    extract_column,
    read_nonempty_batches,
)

pytest.importorskip("resiliparse")
pytest.importorskip("fastwarc")


def test_page_yields_main_text_title_and_url(tmp_path):
    (tmp_path / "a.html").write_bytes(build_html())
    (tmp_path / "b.HTM").write_bytes(build_html(charset="windows-1251"))
    (tmp_path / "c.html.gz").write_bytes(gzip.compress(build_html()))
    (tmp_path / "logo.png").write_bytes(b"\x89PNG\0")
    page_batches = read_nonempty_batches(tmp_path)
    assert extract_column(page_batches) == [ARTICLE_TEXT] * 3
    assert extract_column(page_batches, "title") == ["Комета"] * 3
    assert extract_column(page_batches, "url") == ["https://news.example/comet"] * 3


def test_page_with_deep_nesting_keeps_all_text():
    text = web_pages.parse_html_page(b"<nav>Home</nav>" + b"<div>word " * 300).text
    assert text.split() == ["Home"] + ["word"] * 300


@pytest.mark.parametrize(
    ("title", "heading", "expected"),
    [
        ("Tides rise | The Daily Sea", "", "Tides rise"),
        ("The Daily Sea » Why the tides rise twice a day", "", "Why the tides rise twice a day"),
        ("The Daily Sea - Tides", "Tides", "Tides"),
        ("Tides - a primer", "Tides - a primer", "Tides - a primer"),
        ("Well-known tides", "", "Well-known tides"),
    ],
)
def test_page_title_excludes_site_name(tmp_path, title, heading, expected):
    (tmp_path / "a.html").write_bytes(build_html(title).replace(b"<p>", f"<h1>{heading}</h1><p>".encode()))
    assert extract_column(read_nonempty_batches(tmp_path), "title") == [expected]
