"""Extract the main text, title and URL of an HTML page, and build batches of pages."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from hashlib import blake2b
from typing import NamedTuple

import pyarrow as pa

from stream_connectors.contract import CRAWLED_COLUMN, Batch, Position, Reject

MAX_PAGE_BYTES = 1 << 22
"""Longer pages are truncated."""
KEY_LENGTH = 16
MAX_TAG_COUNT = 100_000
_DEEP_NESTING_SELECTOR = ">".join("*" * 256)
"""Main-content extraction is quadratic in the nesting depth, so such pages keep all their text."""
_SITE_NAME = r"(?P<site>\S+(?: \S+){0,3}?)"
_TITLE_SEPARATOR = r" (?:[-|–—·»]|::) "
_TITLE_WITH_SITE_PATTERNS = (
    re.compile(rf"(?P<title>.+){_TITLE_SEPARATOR}{_SITE_NAME}"),
    re.compile(rf"{_SITE_NAME}{_TITLE_SEPARATOR}(?P<title>.+)"),
)
MAX_BATCH_PAGES = 512
MAX_BATCH_CHARACTERS = 1 << 22


class Page(NamedTuple):
    """A page without text is skipped, or rejected if it has a `parse_error`."""

    text: str | None = None
    title: str | None = None
    url: str | None = None
    file: str | None = None
    parse_error: str | None = None
    crawled: datetime | None = None


def compute_document_key(identity: bytes, occurrence: int = 1) -> str:
    """Return the key, which positions store, of the `occurrence`-th document with the same `identity`."""
    salt = (occurrence - 1).to_bytes(8)
    return blake2b(identity, digest_size=KEY_LENGTH // 2, salt=salt).hexdigest()


def parse_html_page(content: bytes, charset: str | None = None, url: str | None = None) -> Page:
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding
    from resiliparse.parse.html import HTMLTree

    if content.count(b"<") > 2 * MAX_TAG_COUNT:
        content = content[: len(content) - len(content.split(b"<", 2 * MAX_TAG_COUNT)[-1])]
    tree = HTMLTree.parse(
        bytes_to_str(content, charset or detect_encoding(content, from_html_meta=True) or "utf-8")
    )

    def extract_text(main_content_only: bool) -> str:
        return extract_plain_text(
            tree,
            main_content=main_content_only,
            alt_texts=False,
            list_bullets=False,
            comments=False,
            post_meta=False,
        ).strip()

    def get_attribute(selector: str, attribute: str) -> str | None:
        node = tree.document.query_selector(selector) if tree.document else None
        return (node.getattr(attribute) or "").strip() if node else None

    heading = tree.document.query_selector("h1") if tree.document else None
    title = " ".join((get_attribute('meta[property="og:title"]', "content") or tree.title or "").split())
    title = _strip_site_name(title, " ".join((heading.text or "").split()) if heading else "")
    links = (
        get_attribute('link[rel="canonical"]', "href"),
        get_attribute('meta[property="og:url"]', "content"),
    )
    url = url or next((link for link in links if link and link.startswith(("http://", "https://"))), None)
    deep_node = tree.document.query_selector(_DEEP_NESTING_SELECTOR) if tree.document else None
    return Page(extract_text(deep_node is None) or extract_text(False), title or None, url)


def _strip_site_name(title: str, heading: str) -> str:
    """Remove the site name, which would otherwise form a topic, from either end of `title`."""
    for pattern in _TITLE_WITH_SITE_PATTERNS:
        if (match := pattern.fullmatch(title)) and match["site"] != heading != title:
            return match["title"]
    return title


def group_pages(pages: Iterable[Page]) -> Iterator[list[Page]]:
    group = []
    character_count = 0
    for page in pages:
        group.append(page)
        character_count += len(page.text or "")
        if len(group) == MAX_BATCH_PAGES or character_count >= MAX_BATCH_CHARACTERS:
            yield group
            group = []
            character_count = 0
    if group:
        yield group


def build_page_batch(pages: list[Page], position: Position, columns: tuple[str, ...]) -> Batch:
    types = dict.fromkeys(columns, pa.large_string()) | {CRAWLED_COLUMN: pa.timestamp("us", "UTC")}
    records = {name: pa.array([getattr(page, name) for page in pages], types[name]) for name in columns}
    rejects = (
        Reject(row_index, page.parse_error, page.file or page.url or "")
        for row_index, page in enumerate(pages)
        if page.parse_error
    )
    skipped = (
        row_index for row_index, page in enumerate(pages) if page.text is None and not page.parse_error
    )
    return Batch(pa.record_batch(records), position, rejects=tuple(rejects), skipped=tuple(skipped))
