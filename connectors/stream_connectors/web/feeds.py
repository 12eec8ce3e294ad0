"""Read RSS and Atom feeds. A position lists the keys of the entries read, since feeds grow at the top."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from html.parser import HTMLParser
from typing import Any, BinaryIO

from stream_connectors.contract import CRAWLED_COLUMN, Batch, Position, SourceError, empty_batch
from stream_connectors.web.pages import Page, build_page_batch, compute_document_key, group_pages

MAX_FEED_BYTES = 1 << 24
"""feedparser holds a feed in memory several times."""
MAX_REMEMBERED_ENTRIES = 20_000
"""Bounds the keys of entries that have left the feed."""
_FEED_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:<!--(?s:.*?)-->\s*|<[?!][^>]*>\s*)*+"
    rb"<(?:rss[\s>]|(?:atom:)?feed[\s>]|rdf:RDF\s[^>]*/rss/)"
)
_INLINE_TAGS = {"a", "b", "code", "em", "i", "mark", "span", "strong", "sub", "sup", "u"}


def is_feed(prefix: bytes) -> bool:
    return bool(_FEED_START.match(prefix))


def read_feed_batches(stream: BinaryIO, start: Position | None, end: Position | None) -> Iterator[Batch]:
    """Yield the entries that `start` lacks, or only those that `end` has added to it."""
    import feedparser

    content = stream.read(MAX_FEED_BYTES + 1)
    if len(content) > MAX_FEED_BYTES:
        raise SourceError(f"the feed is larger than {MAX_FEED_BYTES >> 20} MiB")
    feed = feedparser.parse(io.BytesIO(content), sanitize_html=False, resolve_relative_uris=False)
    occurrence_counts = Counter[str]()
    pages_by_key = {}
    for entry in feed.entries:
        page = _parse_entry(entry)
        identity = entry.get("id") or f"{page.url} {page.title} {page.text}"
        occurrence_counts[identity] += 1
        pages_by_key[compute_document_key(identity.encode(errors="replace"), occurrence_counts[identity])] = (
            page
        )
    row, known_keys = (start["row"], start["entries"]) if start else (0, [])
    if end:
        keys = end["entries"][max(len(end["entries"]) - (end["row"] - row), 0) :]
    else:
        known_key_set = set(known_keys)
        keys = [key for key in pages_by_key if key not in known_key_set]
        expired_keys = set([key for key in known_keys if key not in pages_by_key][:-MAX_REMEMBERED_ENTRIES])
        known_keys = [key for key in known_keys if key not in expired_keys]
    if feed.bozo and keys:
        yield empty_batch(
            {"row": row, "entries": known_keys},
            f"the feed is malformed, and may lack entries: {feed.bozo_exception}",
        )
    missing_page = Page(parse_error="the entry is no longer in the feed")
    for pages in group_pages(pages_by_key.get(key, missing_page) for key in keys):
        known_keys = known_keys + keys[: len(pages)]
        keys = keys[len(pages) :]
        row += len(pages)
        yield build_page_batch(
            pages, {"row": row, "entries": known_keys}, ("text", "title", "url", CRAWLED_COLUMN)
        )


def _parse_entry(entry: Any) -> Page:
    """The text is the longest of the contents and the summary, or else the title."""
    bodies = [*entry.get("content", ()), entry.get("summary_detail") or {"value": entry.get("summary", "")}]
    title = _extract_text(entry.get("title_detail") or {})
    text = max(map(_extract_text, bodies), key=len)
    date = entry.get("published_parsed") or ("updated_parsed" in entry and entry["updated_parsed"])
    published = datetime(*date[:5], min(date[5], 59), tzinfo=UTC) if date else None  # type: ignore[misc]
    return Page(text or title or None, title or None, entry.get("link"), crawled=published)


def _extract_text(construct: Any) -> str:
    if "html" not in construct.get("type", ""):
        return str(construct.get("value", "")).strip()
    extractor = _TextExtractor()
    extractor.feed(construct["value"])
    extractor.close()
    return " ".join("".join(extractor.segments).split())


class _TextExtractor(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.segments: list[str] = []
        self.is_in_code = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)
        self.is_in_code = tag in ("script", "style")

    def handle_endtag(self, tag: str) -> None:
        self.is_in_code = False
        if tag not in _INLINE_TAGS:
            self.segments.append(" ")

    def handle_data(self, data: str) -> None:
        if not self.is_in_code:
            self.segments.append(data)
