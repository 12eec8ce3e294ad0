"""Read a byte stream in the format that its first bytes indicate."""

import io
import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager
from dataclasses import replace
from lzma import LZMAError

import pyarrow as pa

from stream_connectors.contract import Batch, Position, ReadOptions, SourceError
from stream_connectors.formats import arrow
from stream_connectors.formats.compression import open_decompressed
from stream_connectors.formats.detection import detect_layout
from stream_connectors.formats.framing import ChunkEnd
from stream_connectors.formats.layout import DETECTION_PREFIX_BYTES, MAX_RECORD_BYTES
from stream_connectors.formats.peekable import (
    PREFIX_FINGERPRINT_BYTES,
    PeekableReader,
    PeekableStream,
    compute_fingerprint,
)
from stream_connectors.formats.text_reader import TextReader
from stream_connectors.formats.values import blank_ignored_values
from stream_connectors.schema import normalize_schema
from stream_connectors.web import feeds, warc

CORRUPT_DATA_ERRORS = (OSError, EOFError, zlib.error, LZMAError, ZstdError, pa.ArrowException)
"""The exceptions that decompressors and pyarrow raise for corrupt input."""


def is_text(prefix: bytes) -> bool:
    """Return whether the decompressed `prefix` is not that of Arrow, Parquet, a web archive or a feed."""
    return not (prefix.startswith(arrow.MAGIC_PREFIXES) or warc.is_archive(prefix) or feeds.is_feed(prefix))


def detect_format(content: bytes, options: ReadOptions | None = None, name: str = "") -> str:
    """Return the format in which `read_bytes` would read the complete input `content`.

    It is "compressed" (the content is not decompressed), "arrow" (also Parquet), "warc", "feed",
    "lines", "delimited", "json_lines" or "json_array". Raises `SourceError` for other binary data.
    """
    stream = io.BytesIO(content)
    reader = PeekableStream(lambda size, _: stream.read(size))
    if open_decompressed(reader) is not reader:
        return "compressed"
    if not is_text(content):
        return "warc" if warc.is_archive(content) else "feed" if feeds.is_feed(content) else "arrow"
    prefix = content[:DETECTION_PREFIX_BYTES]
    options = options or ReadOptions()
    layout = detect_layout(prefix, name, options, len(prefix) == len(content), [])
    layout = layout or detect_layout(content[:MAX_RECORD_BYTES], name, options, True, [])
    return layout.format if layout else "lines"


def read_stream(
    reader: PeekableReader,
    name: str,
    options: ReadOptions,
    start: Position | None = None,
    end: Position | None = None,
    chunk_end: ChunkEnd = ChunkEnd.END,
    scan_bytes: int | None = None,
) -> Iterator[Batch]:
    """Yield the records of a decompressed stream between the positions `start` and `end`.

    Every position has fingerprints (`marks`) that identify the stream. `chunk_end` says whether more data may
    follow the end of the stream. With `scan_bytes`, only positions about that far apart are needed.
    """
    prefix = b"" if start and "layout" in start else reader.peek_bytes(PREFIX_FINGERPRINT_BYTES)
    if is_text(prefix):
        for batch in TextReader(reader, name, options, scan_bytes).read_batches(start, end, chunk_end):
            yield blank_ignored_values(batch, options)
        return
    if warc.is_archive(prefix):
        batches = _read_web_archive(reader, start, end)
    elif feeds.is_feed(prefix):
        batches = feeds.read_feed_batches(reader.open_remainder(), start, end)
    else:
        batches = arrow.read_arrow(reader, options, start, end, scan_bytes is not None)
    for batch in batches:
        batch = replace(
            batch,
            records=normalize_schema(batch.records, options.columns),
            position=batch.position | {"marks": [compute_fingerprint(prefix, 0)]},
            notes=tuple(f"{name}: {note}" for note in batch.notes),
        )
        yield blank_ignored_values(batch, options)


def _read_web_archive(
    reader: PeekableReader, start: Position | None, end: Position | None
) -> Iterator[Batch]:
    for batch in warc.read_archive_batches(reader.open_remainder(), start and {"page": start["row"]}):
        row = batch.position["page"]
        if end and row >= end["row"]:
            yield replace(batch.slice(0, len(batch) - row + end["row"]), position={"row": end["row"]})
            return
        yield replace(batch, position={"row": row})


def read_bytes(content: bytes, options: ReadOptions | None = None, name: str = "<bytes>") -> Iterator[Batch]:
    """Yield the records of a complete in-memory input, such as a request body."""
    stream = io.BytesIO(content)
    with add_error_context(name):
        reader = open_decompressed(PeekableStream(lambda size, _: stream.read(size)))
        yield from read_stream(reader, name, options or ReadOptions())


@contextmanager
def add_error_context(name: str) -> Iterator[None]:
    """Convert a read error into a one-line `SourceError` that starts with `name`."""
    try:
        yield
    except (*CORRUPT_DATA_ERRORS, SourceError) as error:
        raise SourceError(f"{name}: {describe_error(error)}") from error


def describe_error(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error).partition("\n")[0] or type(error).__name__
