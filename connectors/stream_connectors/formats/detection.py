"""Detect from a prefix whether text is plain lines, a delimited table or JSON."""

import re
from pathlib import PurePath
from typing import TYPE_CHECKING

import pyarrow as pa

from stream_connectors.contract import TEXT_COLUMN, ReadOptions
from stream_connectors.formats import charsets
from stream_connectors.formats.framing import ChunkEnd, FramedRecords
from stream_connectors.formats.layout import MAX_DETECTION_LINES, ParseResult, TextFormat, TextLayout
from stream_connectors.formats.log_events import is_structured_log
from stream_connectors.formats.multiline import assemble_records
from stream_connectors.formats.multiline_rule import MultilineRule, infer_multiline_rule
from stream_connectors.formats.signatures import check_format

if TYPE_CHECKING:
    from stream_connectors.formats.json_records import JsonLinesFormat

TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".psv", ".xlsx", ".xlsm"}
JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}
_JSON_OPENING = re.compile(rb"(?:\s*(?://|```).*\n)*(?=\s*(?:\[\s*(?:[\[{]|\]\s*$)|\{))")


class PlainLinesFormat(TextFormat):
    """Plain text: a record is a line and its continuation lines."""

    def __init__(self, rule: MultilineRule | None) -> None:
        super().__init__()
        self.multiline_rule = rule

    def frame_records(self, data: bytes, chunk_end: ChunkEnd) -> FramedRecords:
        records = super().frame_records(data, chunk_end)
        if self.multiline_rule is None or not len(records.text):
            return records
        return assemble_records(records, self.multiline_rule, chunk_end)

    def parse_records(self, text: pa.Array) -> ParseResult:
        return pa.record_batch({TEXT_COLUMN: text}), []


def create_text_format(layout: TextLayout, options: ReadOptions) -> TextFormat:
    """Return the parser for a detected or stored layout."""
    if layout.format == "lines":
        rule = layout.details.get("events")
        return PlainLinesFormat(rule and rule | {"start": options.record_start})
    if layout.format == "log_documents":
        from stream_connectors.formats.log_documents import create_document_format

        return create_document_format(layout.details, options)
    if layout.format == "delimited":
        from stream_connectors.formats.delimited import DelimitedFormat

        return DelimitedFormat(layout.details, options)
    return _create_json_format(layout, options)


def _create_json_format(layout: TextLayout, options: ReadOptions) -> JsonLinesFormat:
    from stream_connectors.formats.json_records import JsonArrayFormat, JsonLinesFormat

    return (JsonLinesFormat if layout.format == "json_lines" else JsonArrayFormat)(options, **layout.details)


def detect_layout(
    prefix: bytes, name: str, options: ReadOptions, is_complete: bool, notes: list[str]
) -> TextLayout | None:
    """Return the layout of the input that starts with `prefix`, or None if more data is needed.

    `is_complete` means that no more data will arrive. The suffixes of `name` resolve ambiguous content.
    Messages for the user are appended to `notes`.
    """
    encoding, bom_length = charsets.get_declared_encoding(prefix, options.encoding)
    layout = TextLayout(encoding=encoding, start=bom_length)
    raw = prefix[bom_length:]
    suffixes = {suffix.lower() for suffix in PurePath(name).suffixes[-2:]}
    data = charsets.transcode_to_utf8(raw, layout)
    check_format(prefix, data, options.kind == "logs")
    layout.bare_returns = b"\n" not in data and b"\r" in data[:-1]
    pending_notes: list[str] = []
    if encoding is None and not raw.isascii():
        charsets.resolve_encoding(layout, raw, pending_notes)
    data = charsets.transcode_to_utf8(raw, layout)
    start = _select_text_format(layout, data, suffixes, options, is_complete, pending_notes)
    if start is None:
        return None
    if layout.format.startswith("json"):
        layout.details |= _create_json_format(layout, options).infer_field_types(
            data[start:], is_complete, pending_notes
        )
    layout.start += charsets.compute_raw_length(data, start, layout)
    layout.start_line += data.count(b"\n", 0, start)
    notes += pending_notes
    return layout


def _select_text_format(
    layout: TextLayout,
    data: bytes,
    suffixes: set[str],
    options: ReadOptions,
    is_complete: bool,
    notes: list[str],
) -> int | None:
    """Set `layout.format` and `layout.details`. Return the first record's offset, or None if undecided."""
    has_fields = bool(options.columns) or options.kind == "table"
    is_table = bool(suffixes & TABLE_SUFFIXES or options.delimiter) or options.header is not None
    is_declared_log = (options.kind == "logs" and not has_fields) or (
        options.stream.has_lines and not is_table
    )
    if not is_table and (opening := _JSON_OPENING.match(data)):
        from stream_connectors.formats.json_records import find_array_start
        from stream_connectors.formats.log_documents import OTLP_OPENING, list_elements

        if OTLP_OPENING.match(data, opening.end()) and options.kind in (None, "logs") and not has_fields:
            layout.format = "log_documents"
            layout.details = {"otlp": True}
            return opening.end()
        if array_start := find_array_start(
            data[opening.end() :], bool(suffixes & JSON_LINES_SUFFIXES), ".json" in suffixes, notes
        ):
            elements = list_elements(data[opening.end() + array_start.offset :], options)
            is_log = bool(elements) and detect_record_format(elements, options, is_json=True) == "lines"
            layout.format = "log_documents" if is_log else "json_array"
            layout.details = {"wrapped": array_start.is_wrapped}
            return opening.end() + array_start.offset
    lines = data if is_complete else data[: data.rfind(b"\n") + 1]
    if not lines.strip() or (not is_complete and lines.strip() in (b"[", b"{")):
        return None
    sample_lines = [
        line + b"\n" for line in lines.split(b"\n", MAX_DETECTION_LINES)[:MAX_DETECTION_LINES] if line.strip()
    ]
    is_json = not is_table and (bool(suffixes & JSON_LINES_SUFFIXES) or is_json_lines(sample_lines))
    if is_json:
        layout.format = detect_record_format(sample_lines, options, is_json=True)
        if layout.format == "lines":
            layout.details = {"events": infer_multiline_rule(sample_lines)}
        return 0
    is_table = is_table or bool(options.decimal)
    if not is_declared_log and (is_table or has_fields or options.kind != "docs"):
        from stream_connectors.formats.dialects import detect_dialect

        dialect = detect_dialect(lines, options, is_table or options.kind == "table", is_complete, notes)
        if dialect:
            layout.format = "delimited"
            layout.details = dialect.details
            return dialect.data_offset
    layout.details = {} if options.kind == "docs" else {"events": infer_multiline_rule(sample_lines)}
    return 0


def detect_record_format(records: list[bytes], options: ReadOptions, is_json: bool = False) -> str:
    """Return "json_lines" or "lines" for records that are already framed: lines or message values.

    A JSON log is "lines", because the log parser reads its fields. `is_json` skips the syntax check.
    """
    if options.stream.has_lines:
        return "lines"
    if options.columns or options.kind == "table":
        return "json_lines"
    if options.kind == "logs" or not (is_json or is_json_lines(records)):
        return "lines"
    may_be_log = options.kind is None and not options.stream.has_fields
    return "lines" if may_be_log and is_structured_log(records) else "json_lines"


def is_json_lines(lines: list[bytes]) -> bool:
    """Return whether at least half of `lines` look like one JSON object each."""
    object_count = sum(
        bool(re.match(rb'\s*\{\s*["}]', line)) and line.rstrip().endswith(b"}") for line in lines
    )
    return 2 * object_count >= len(lines) > 0
