"""Read WARC and WET archives. Responses, resources and conversions are records; other entries are not."""

import re
import zlib
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

from stream_connectors.contract import CRAWLED_COLUMN, Batch, Position, SourceError, require_extra
from stream_connectors.web.pages import (
    MAX_PAGE_BYTES,
    Page,
    build_page_batch,
    group_pages,
    parse_html_page,
)

_TEXT_MEDIA_TYPES = ("text/html", "application/xhtml+xml", "text/plain")
_NON_PAGE_URL = re.compile(r"(?i)(?:metadata|urn|dns|filedesc|whois):|\w+://[^/]+/robots\.txt(?:$|\?)")
"""Crawlers store their logs, arguments and lookups under these schemes."""
_CHARSET_PARAMETER = re.compile(r"""(?i);\s*charset=["']?([\w.:-]+)""")
_ZLIB_WINDOW_BITS = {"gzip": (31,), "x-gzip": (31,), "deflate": (15, -15)}
"""Many servers send `deflate` without the zlib header."""


def is_archive(prefix: bytes) -> bool:
    """Return whether the decompressed `prefix` starts a WARC or WET file."""
    return prefix.startswith((b"WARC/1.", b"WARC/0."))


def read_archive_batches(stream: BinaryIO, position: Position | None = None) -> Iterator[Batch]:
    """Yield the pages after `position`. `stream` must be decompressed and at its start."""
    require_extra("fastwarc", "web", "reading WARC and WET")
    require_extra("resiliparse", "web", "reading WARC and WET")
    page_count = position["page"] if position else 0
    for pages in group_pages(islice(_iter_pages(stream, page_count), page_count, None)):
        page_count += len(pages)
        yield build_page_batch(pages, {"page": page_count}, ("text", "title", "url", CRAWLED_COLUMN))


class _PositionTrackingReader:
    """Provides the `tell` that FastWARC needs, which a pipe or a decompressor may lack."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        self.offset = 0

    def read(self, size: int = -1) -> bytes:
        data = self.stream.read(size)
        self.offset += len(data)
        return data

    def tell(self) -> int:
        return self.offset


def _iter_pages(stream: BinaryIO, skip_count: int) -> Iterator[Page]:
    """Yield each page. The first `skip_count` are empty placeholders, which are not parsed."""
    from fastwarc.warc import ArchiveIterator, WarcRecordType

    record_types = (WarcRecordType.response, WarcRecordType.resource, WarcRecordType.conversion)
    tracking_reader: Any = _PositionTrackingReader(stream)
    page_count = 0
    try:
        for record in ArchiveIterator(tracking_reader, parse_http=False, stream_detect=False):
            block = record.reader.read(MAX_PAGE_BYTES)
            remaining_bytes = sum(map(len, iter(partial(record.reader.read, MAX_PAGE_BYTES), b"")))
            if len(block) + remaining_bytes < record.content_length:
                raise EOFError("unexpected end of file within a record")
            if record.record_type in record_types:
                yield (
                    _parse_page(record, block)._replace(crawled=_parse_crawl_time(record))
                    if page_count >= skip_count
                    else Page()
                )
                page_count += 1
    except (OSError, EOFError) as error:
        raise SourceError(f"the archive is corrupt after {page_count:,} pages: {error}") from error


def _parse_page(record: Any, block: bytes) -> Page:
    from resiliparse.parse.encoding import bytes_to_str, map_encoding_to_html5

    url = (record.headers.get("WARC-Target-URI") or "").strip("<>") or None
    if url and _NON_PAGE_URL.match(url):
        return Page(url=url)
    content_type_header = record.headers.get("Content-Type")
    charset = match[1] if (match := _CHARSET_PARAMETER.search(content_type_header or "")) else None
    content = block
    if record.is_http:
        try:
            response = _parse_http_response(block, "none")
            if not 200 <= (response.http_headers.status_code or 200) < 300:
                return Page(url=url)
            content_type_header = response.http_content_type
            charset = response.http_charset
            content = response.reader.read()
            # Some crawlers store the decoded page with its original Content-Encoding header.
            if _parse_media_type(
                content_type_header
            ) in _TEXT_MEDIA_TYPES and not content.lstrip().startswith(b"<"):
                content = _decode_body(block, response.http_headers.get("Content-Encoding") or "")
        except (OSError, ValueError, zlib.error) as error:
            return Page(url=url, parse_error=f"the response cannot be decoded: {error}")
    if _parse_media_type(content_type_header) not in _TEXT_MEDIA_TYPES:
        return Page(url=url)
    charset = charset and map_encoding_to_html5(charset, fallback_utf8=False)
    if _parse_media_type(content_type_header) != "text/plain":
        return parse_html_page(content, charset, url)
    text = bytes_to_str(content, charset or "utf-8")
    # In WET, a page's first line is its title.
    return Page(text, None if record.is_http else text.lstrip().partition("\n")[0].strip()[:200], url)


def _decode_body(block: bytes, content_encoding: str) -> bytes:
    """Remove the transfer and content encodings. FastWARC lacks `x-gzip` and raw deflate."""
    window_bits = _ZLIB_WINDOW_BITS.get(content_encoding.strip().lower())
    if window_bits is None:
        return bytes(_parse_http_response(block, "all").reader.read(MAX_PAGE_BYTES))
    body = _parse_http_response(block, "transfer").reader.read(MAX_PAGE_BYTES)
    try:
        return zlib.decompressobj(window_bits[0]).decompress(body, MAX_PAGE_BYTES)
    except zlib.error:
        return zlib.decompressobj(window_bits[-1]).decompress(body, MAX_PAGE_BYTES)


def _parse_crawl_time(record: Any) -> datetime | None:
    try:
        return datetime.fromisoformat(record.headers.get("WARC-Date") or "")
    except ValueError:
        return None


def _parse_media_type(content_type: str | None) -> str:
    return (content_type or "text/html").partition(";")[0].strip().lower()


def _parse_http_response(block: bytes, decoding: Any) -> Any:
    """Parse `block` as a standalone record, so that an error in it does not end the archive."""
    from fastwarc.warc import WarcRecord

    response = WarcRecord()
    response.is_http = True
    response.set_bytes_content(block)
    response.parse_http(auto_decode=decoding)
    return response
