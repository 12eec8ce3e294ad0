"""Read JSON documents that hold many log records: arrays of events, and OTLP exports."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from stream_connectors.contract import TEXT_COLUMN, ReadOptions, Reject, SourceError
from stream_connectors.formats.framing import ChunkEnd, FramedRecords
from stream_connectors.formats.json_records import JsonArrayFormat
from stream_connectors.formats.layout import MAX_DETECTION_LINES, ParseResult
from stream_connectors.formats.otlp import decode_json_export

OTLP_OPENING = re.compile(rb'\s*\{\s*"resourceLogs"\s*:')
_INVALID_MARKER = b"\0"


class JsonLogArrayFormat(JsonArrayFormat):
    """Log events that are the elements of a JSON array, delivered as raw text like JSON Lines logs."""

    def parse_records(self, text: pa.Array) -> ParseResult:
        return pa.record_batch({TEXT_COLUMN: text}), []


class OtlpFormat(JsonArrayFormat):
    """Delivers each log record of each document as one line of JSON."""

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options, wrapped=False)

    def frame_records(self, data: bytes, chunk_end: ChunkEnd) -> FramedRecords:
        documents = super().frame_records(data, chunk_end)
        lines_by_document = list(map(_convert_document, documents.text.to_pylist()))
        counts = np.array(list(map(len, lines_by_document)), np.int64)
        return documents._replace(
            text=pa.array([line for lines in lines_by_document for line in lines], pa.large_binary()),
            start_lines=documents.start_lines.repeat(counts),
            start_offsets=documents.start_offsets.repeat(counts),
            can_reframe_last=False,
        )

    def parse_records(self, text: pa.Array) -> ParseResult:
        lines = text.to_pylist()
        rejects = [
            Reject(index, *line[1:].decode(errors="replace").split(_INVALID_MARKER.decode(), 1))
            for index, line in enumerate(lines)
            if line.startswith(_INVALID_MARKER)
        ]
        for reject in rejects:
            lines[reject.at] = None
        return pa.record_batch({TEXT_COLUMN: pa.array(lines, pa.large_binary())}), rejects


def create_document_format(details: dict[str, Any], options: ReadOptions) -> JsonArrayFormat:
    return OtlpFormat(options) if details.get("otlp") else JsonLogArrayFormat(options, details["wrapped"])


def list_elements(data: bytes, options: ReadOptions) -> list[bytes]:
    """Return the first complete objects of the JSON array that `data` starts with."""
    text = JsonArrayFormat(options, wrapped=False).frame_records(data, ChunkEnd.MORE).text
    return list(text[:MAX_DETECTION_LINES].to_pylist())


def _convert_document(document: bytes) -> list[bytes]:
    """Return the lines of an export. A rejected record is a marker, the cause, a marker and its text."""
    try:
        export = decode_json_export(document)
    except SourceError as error:
        return [_INVALID_MARKER.join([b"", str(error).encode(errors="replace"), document])]
    lines = [(line or "").encode(errors="replace") for line in export.lines]
    for index, cause, text in export.rejects:
        lines[index] = _INVALID_MARKER.join([b"", cause.encode(errors="replace"), text.encode()])
    return lines
