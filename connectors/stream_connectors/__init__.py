"""Sources and sinks of Arrow record batches. This package is independent of clustering."""

from stream_connectors.contract import (
    CRAWLED_COLUMN,
    TEXT_COLUMN,
    Batch,
    Position,
    Range,
    ReadOptions,
    Reject,
    Source,
    SourceError,
    empty_batch,
)
from stream_connectors.formats.dispatch import detect_format, read_bytes
from stream_connectors.formats.values import convert_values
from stream_connectors.registry import open_source, open_sources, read_all

__all__ = [
    "CRAWLED_COLUMN",
    "TEXT_COLUMN",
    "Batch",
    "Position",
    "Range",
    "ReadOptions",
    "Reject",
    "Source",
    "SourceError",
    "convert_values",
    "detect_format",
    "empty_batch",
    "open_source",
    "open_sources",
    "read_all",
    "read_bytes",
]
