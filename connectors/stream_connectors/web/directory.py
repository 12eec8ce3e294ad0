"""A source for files that are one document each: HTML or text, optionally gzipped."""

import gzip
import os
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path
from statistics import median

from stream_connectors.contract import (
    Batch,
    Position,
    Range,
    ReadOptions,
    Source,
    SourceError,
    empty_batch,
    require_extra,
)
from stream_connectors.files.archives import get_display_name
from stream_connectors.files.listing import FileListing
from stream_connectors.files.tail import FileSignature
from stream_connectors.formats import charsets
from stream_connectors.formats.values import blank_ignored_values
from stream_connectors.web.pages import (
    KEY_LENGTH,
    MAX_PAGE_BYTES,
    Page,
    build_page_batch,
    compute_document_key,
    group_pages,
    parse_html_page,
)
from stream_connectors.web.prose_detection import is_prose

HTML_SUFFIXES = {".html", ".htm", ".xhtml", ".shtml"}
TEXT_SUFFIXES = {".txt", ".text", ".md", ".markdown", ".rst", ""}
DATA_SUFFIXES = {
    ".csv",
    ".tsv",
    ".jsonl",
    ".ndjson",
    ".parquet",
    ".arrow",
    ".feather",
    ".log",
    ".warc",
    ".wet",
    ".xlsx",
    ".rss",
    ".atom",
}
DOCUMENT_COLUMNS = ("text", "title", "url", "file")
MAX_SAMPLED_FILES = 20
MAX_SAMPLED_BYTES = 1 << 14
MIN_UNMODIFIED_SECONDS = 2
"""A followed file is considered complete once it has been unmodified for this long."""
MIN_LISTING_INTERVAL_SECONDS = 1
MAX_DELETED_FILES = 10_000
"""A followed directory's position drops the older half of the keys of deleted files at this count."""
LISTING_BACKOFF_FACTOR = 20
"""The pause between listings is this multiple of their duration, which bounds their CPU use."""
_MIN_UNAMBIGUOUS_FILE_COUNT = 10
_MIN_LIST_LINES = 50
"""A few files with this many lines and no paragraphs are lists with one document per line."""


def are_documents(listing: FileListing, options: ReadOptions) -> bool:
    """Return whether most of the files are one document each."""
    column_names = {column.lower() for column in options.columns}
    if options.kind in ("table", "logs") or not column_names <= {*DOCUMENT_COLUMNS}:
        return False
    suffixes = [_get_content_suffix(path) for path in listing.paths]
    html_count, data_count = (
        sum(suffix in suffix_group for suffix in suffixes) for suffix_group in (HTML_SUFFIXES, DATA_SUFFIXES)
    )
    text_paths = [
        path for path, suffix in zip(listing.paths, suffixes, strict=True) if suffix in TEXT_SUFFIXES
    ]
    if html_count > data_count:
        return True
    if len(text_paths) <= data_count:
        return False
    if set(DOCUMENT_COLUMNS) <= set(options.stream.columns):
        return True
    return listing.paths != listing.root_paths[:1] and _are_single_documents(text_paths, options)


class DocumentDirectorySource(Source):
    """One partition, in name order. A position lists the keys of the documents read.

    A key is a hash of the content, so that names do not matter. Equal files are numbered, and each counts.
    Format 1 hashed the path: such a key is replaced when its file is seen.
    """

    def __init__(self, listing: FileListing, options: ReadOptions) -> None:
        self.listing = listing
        self.options = options
        root = listing.root_paths[0]
        self.name = get_display_name(root if len(listing.root_paths) == 1 else root.parent)
        self.saved_keys: dict[str, None] = {}
        """The documents that any partition had read before this run."""
        self.read_digests: set[bytes] = set()
        self.digests: dict[Path, tuple[FileSignature, bytes]] = {}
        self.sizes_by_key: dict[str, int] = {}
        self.is_excluded: Callable[[Path], bool] = lambda _: False
        """Whether another source has read a file."""

    def partitions(self) -> list[str]:
        return [self.name]

    def files(self) -> list[Path]:
        return self.listing.paths

    def resuming(self, positions: Mapping[str, Position]) -> None:
        for position in positions.values():
            self.saved_keys |= dict.fromkeys(_get_read_keys(position))

    def has_read_file(self, path: Path) -> bool:
        if not (self.saved_keys or self.read_digests) or not _is_document_path(path):
            return False
        digest = self._get_digest(path)
        return digest in self.read_digests or compute_document_key(digest) in self.saved_keys

    def read(self, partition: str, position: Position | None = None) -> Iterator[Batch]:
        paths_by_key = self._get_paths_by_key()
        position = self._adopt_saved_keys(position, paths_by_key)
        if not self.options.follow:
            yield empty_batch(position)
        listing_seconds = 0.0
        while True:
            next_listing_time = time.monotonic() + max(
                MIN_LISTING_INTERVAL_SECONDS, LISTING_BACKOFF_FACTOR * listing_seconds
            )
            if notices := self._drain_notices():
                yield empty_batch(position, *notices)
            read_keys = set(_get_read_keys(position))
            if (
                self.options.follow
                and paths_by_key
                and len(read_keys - paths_by_key.keys()) >= MAX_DELETED_FILES
            ):
                retained_keys = [key for key in _get_read_keys(position) if key not in paths_by_key]
                retained_keys = [
                    *retained_keys[-MAX_DELETED_FILES // 2 :],
                    *sorted(read_keys & paths_by_key.keys()),
                ]
                position = _extend_position(None, retained_keys)
            unread = [key for key in paths_by_key if key not in read_keys and key not in self.saved_keys]
            for batch in self._read_batches(paths_by_key, unread, position):
                position = batch.position
                yield batch
            if not self.options.follow:
                return
            yield empty_batch(position)
            while time.monotonic() < next_listing_time:
                yield empty_batch(position)
            start_time = time.monotonic()
            self.listing.refresh_paths()
            listing_seconds = time.monotonic() - start_time
            paths_by_key = self._get_paths_by_key()

    def ranges(self, partition: str, size: int, position: Position | None = None) -> Iterator[Range]:
        paths_by_key = self._get_paths_by_key()
        position = self._adopt_saved_keys(position, paths_by_key)
        read_keys = set(_get_read_keys(position))
        unread = [key for key in paths_by_key if key not in read_keys]
        keys = []
        range_bytes = 0
        for count, key in enumerate(unread, 1):
            keys.append(key)
            range_bytes += self.sizes_by_key[key]
            if range_bytes >= size or count == len(unread):
                end = _extend_position(position, keys)
                yield Range(start=position, end=end)
                position = end
                keys = []
                range_bytes = 0

    def read_range(self, partition: str, partition_range: Range) -> Iterator[Batch]:
        start = partition_range["start"]
        end = partition_range["end"]
        if end is None:
            return self.read(partition, start)
        paths_by_key = self._get_paths_by_key()
        paths_by_key |= {_compute_path_key(path): path for path in paths_by_key.values()}
        return self._read_batches(paths_by_key, _get_read_keys(end)[len(_get_read_keys(start)) :], start)

    def lag(self, positions: Mapping[str, Position]) -> int | None:
        read_keys = {*_get_read_keys(positions.get(self.name)), *self.saved_keys}
        return sum(size for key, size in self.sizes_by_key.items() if key not in read_keys)

    def get_unusable_inputs(self) -> dict[str, str]:
        return self.listing.unusable_inputs

    def _adopt_saved_keys(self, position: Position | None, paths_by_key: dict[str, Path]) -> Position:
        """Return `position` with content keys, and with the files that were read under another partition."""
        own_keys = _get_read_keys(position)
        if not (own_keys or self.saved_keys):
            return {"read": []}
        content_keys = {_compute_path_key(path): key for key, path in paths_by_key.items()}
        adopted_keys = [key for key in self.saved_keys if content_keys.get(key, key) in paths_by_key]
        keys = list(dict.fromkeys(content_keys.get(key, key) for key in (*own_keys, *adopted_keys)))
        return position if position and keys == own_keys else _extend_position(None, keys)

    def _drain_notices(self) -> list[str]:
        for path in self.listing.paths:
            if not _is_document_path(path) and not self.is_excluded(path):
                self.listing.omitted_paths[path] = "not HTML or text, unlike most files"
        return self.listing.drain_notices()

    def _get_paths_by_key(self) -> dict[str, Path]:
        """Return the complete documents. A file is hashed again only when it has changed."""
        paths_by_key = {}
        sizes_by_key = {}
        occurrence_counts = Counter[bytes]()
        for path in self.listing.paths:
            if _is_document_path(path) and self._is_complete(path) and not self.is_excluded(path):
                digest = self._get_digest(path)
                occurrence_counts[digest] += 1
                key = compute_document_key(digest, occurrence_counts[digest])
                paths_by_key[key] = path
                sizes_by_key[key] = self.digests[path][0][1]
        self.digests = {path: self.digests[path] for path in paths_by_key.values()}
        self.sizes_by_key = sizes_by_key
        return paths_by_key

    def _get_digest(self, path: Path) -> bytes:
        """Return a hash of the decompressed content, or of the path if the file cannot be read."""
        signature = (0, 0, 0)
        try:
            stat_result = path.stat()
            signature = (stat_result.st_ino, stat_result.st_size, stat_result.st_mtime_ns)
            if path not in self.digests or self.digests[path][0] != signature:
                self.digests[path] = (signature, blake2b(_read_content(path, MAX_PAGE_BYTES)).digest())
        except OSError, EOFError, zlib.error:
            self.digests[path] = (signature, get_display_name(path).encode())
        return self.digests[path][1]

    def _is_complete(self, path: Path) -> bool:
        try:
            return (
                not self.options.follow or abs(time.time() - path.stat().st_mtime) >= MIN_UNMODIFIED_SECONDS
            )
        except OSError:
            return False

    def _read_batches(
        self, paths_by_key: dict[str, Path], keys: list[str], position: Position | None
    ) -> Iterator[Batch]:
        pages = (
            _read_page(paths_by_key[key], self.options)
            if key in paths_by_key
            else Page(parse_error="the file has changed or no longer exists")
            for key in keys
        )
        read_count = 0
        for group in group_pages(pages):
            group_keys = keys[read_count : read_count + len(group)]
            position = _extend_position(position, group_keys)
            read_count += len(group)
            if len(paths_by_key) <= MAX_SAMPLED_FILES:  # the choice of source is still provisional
                self.read_digests.update(
                    self._get_digest(paths_by_key[key]) for key in group_keys if key in paths_by_key
                )
            batch = build_page_batch(group, position, DOCUMENT_COLUMNS)
            requested_names = {column.lower(): column for column in self.options.columns}
            records = batch.records.rename_columns(
                [requested_names.get(column, column) for column in DOCUMENT_COLUMNS]
            )
            yield blank_ignored_values(
                replace(batch, records=records, progress=read_count / len(keys)), self.options
            )


def _is_document_path(path: Path) -> bool:
    return _get_content_suffix(path) in HTML_SUFFIXES | TEXT_SUFFIXES


def _get_content_suffix(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return ".log" if suffix[1:].isdigit() and ".log" in path.name else suffix


def _compute_path_key(path: Path) -> str:
    return blake2b(os.fsencode(path.absolute()), digest_size=KEY_LENGTH // 2).hexdigest()


def _get_read_keys(position: Position | None) -> list[str]:
    joined_keys = "".join(position["read"]) if position and isinstance(position.get("read"), list) else ""
    return [joined_keys[start : start + KEY_LENGTH] for start in range(0, len(joined_keys), KEY_LENGTH)]


def _extend_position(position: Position | None, keys: Sequence[str]) -> Position:
    return {"read": [*(position or {}).get("read", ()), "".join(keys)]}


def _are_single_documents(paths: list[Path], options: ReadOptions) -> bool:
    """Return whether the files are one document each, not logs, tables or lists of documents."""
    texts = [
        _read_page(path, options, MAX_SAMPLED_BYTES).text or ""
        for path in paths[:: len(paths) // MAX_SAMPLED_FILES + 1]
    ]
    if (
        len(paths) < _MIN_UNAMBIGUOUS_FILE_COUNT
        and median(text.count("\n") for text in texts) >= _MIN_LIST_LINES
        and not any("\n\n" in text for text in texts)
    ):
        return False
    return options.kind == "docs" or is_prose(texts)


def _read_content(path: Path, max_bytes: int) -> bytes:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        return stream.read(max_bytes)


def _read_page(path: Path, options: ReadOptions, max_bytes: int = MAX_PAGE_BYTES) -> Page:
    file = get_display_name(path)
    try:
        content = _read_content(path, max_bytes)
    except (OSError, EOFError, zlib.error) as error:
        return Page(file=file, parse_error=getattr(error, "strerror", None) or str(error))
    if _get_content_suffix(path) in HTML_SUFFIXES:
        try:
            require_extra("resiliparse", "web", f"{file}: reading HTML")
        except SourceError as error:
            if options.follow:
                return Page(file=file, parse_error=str(error))
            raise
        return parse_html_page(content, options.encoding)._replace(file=file)
    text = _decode_text(content, options.encoding).replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\0") > len(text) // 100 + 1:
        return Page(file=file, parse_error="binary data, not text")
    return Page(text, file=file)


def _decode_text(content: bytes, encoding: str | None) -> str:
    encoding, bom_length = charsets.get_declared_encoding(content, encoding)
    return content[bom_length:].decode(encoding or charsets.guess_encoding(content), "replace")
