"""Deserialize Kafka message values: JSON objects, text, or Arrow IPC streams."""

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from stream_connectors import convert_values
from stream_connectors.contract import TEXT_COLUMN, ReadOptions, Reject, SourceError
from stream_connectors.formats.arrow import MAGIC_PREFIXES
from stream_connectors.formats.detection import detect_record_format
from stream_connectors.formats.json_records import JsonLinesFormat
from stream_connectors.formats.layout import MAX_DETECTION_LINES
from stream_connectors.kafka.position import TopicPosition
from stream_connectors.schema import concat_batches, insert_null_rows, normalize_schema

_BINARY_VALUE_CAUSE = "message values must be JSON, text or Arrow, got binary data (Avro or Protobuf?)"
_SCHEMA_HEADER_BYTES = 5
_FRAMED_JSON_PATTERN = r"(?s)^\x00....\s*\{"
"""Confluent's wire format: a zero byte and a schema id precede the JSON."""
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")


class ParsedValues(NamedTuple):
    records: pa.RecordBatch
    rejects: list[tuple[int, Reject]]
    """Each with the index of its value."""
    empty_rows: list[int]
    row_counts: tuple[int, ...] = ()
    """The number of records in each value. Empty if each has one."""


def detect_value_format(sample: list[bytes], options: ReadOptions) -> str:
    """Return "arrow", "binary", "json" or "text", which positions store."""
    if 2 * sum(value.startswith(MAGIC_PREFIXES[1:]) for value in sample) > len(sample):
        return "arrow"
    sample = _strip_schema_headers(pa.array(sample, pa.large_binary())).to_pylist()
    if 2 * sum(map(_is_binary, sample)) > len(sample):
        return "binary"
    return "text" if detect_record_format(sample, options) == "lines" else "json"


def _is_binary(value: bytes) -> bool:
    """Text may hold control characters, but then it neither starts with one nor is invalid UTF-8."""
    return bool(_CONTROL_CHARACTER.search(value)) and (
        (value[0] < ord(" ") and value[0] not in b"\t\x1b") or "\ufffd" in value.decode(errors="replace")
    )


def _strip_schema_headers(values: pa.Array) -> pa.Array:
    if not pc.starts_with(values, "\0").true_count:
        return values
    is_framed = pc.match_substring_regex(values, _FRAMED_JSON_PATTERN)
    return pc.if_else(is_framed, pc.binary_replace_slice(values, 0, _SCHEMA_HEADER_BYTES, ""), values)


class ValueDeserializer:
    """Keeps the format and the value types in `position`. They are provisional for the first values."""

    def __init__(self, options: ReadOptions, position: TopicPosition) -> None:
        self.options = options
        self.position = position
        self.json_format = JsonLinesFormat(options)

    def parse_values(self, values: list[bytes | None], notes: list[str]) -> ParsedValues:
        self._update_format(values)
        parsed = self._parse_records(values, self.position.value_format)
        notes += self.json_format.notices
        self.json_format.notices = []
        if self.position.value_format not in ("json", "arrow"):
            return parsed
        records, self.position.value_types = convert_values(
            parsed.records, self.options, self.position.value_types, notes
        )
        return parsed._replace(records=records)

    def _update_format(self, values: list[bytes | None]) -> None:
        position = self.position
        votes = position.format_votes
        if votes is None or not (sample := [value for value in values if value][:MAX_DETECTION_LINES]):
            return
        value_format = detect_value_format(sample, self.options)
        votes[value_format] = votes.get(value_format, 0) + len(sample)
        position.value_format = max(votes, key=votes.__getitem__)
        if position.value_format == "binary":
            if not self.options.follow:
                raise SourceError(_BINARY_VALUE_CAUSE)
            votes.clear()  # these values are rejected, and later ones decide the format
        if sum(votes.values()) >= MAX_DETECTION_LINES:
            position.format_votes = None

    def _parse_records(self, values: list[bytes | None], value_format: str | None) -> ParsedValues:
        if value_format in ("arrow", "binary"):
            cause = _BINARY_VALUE_CAUSE if value_format == "binary" else "not an Arrow stream"
            return self._parse_arrow_values(values, cause)
        empty_rows = (
            [] if all(values) else [value_index for value_index, value in enumerate(values) if not value]
        )
        text = pa.array([value for value in values if value] if empty_rows else values, pa.large_binary())
        text = _strip_schema_headers(text)
        if value_format != "json" or not len(text):
            name = TEXT_COLUMN if value_format == "text" else ""
            return ParsedValues(
                insert_null_rows(pa.record_batch({name: text if name else pa.nulls(0)}), empty_rows),
                [],
                empty_rows,
            )
        batches = []
        rejects = []
        parsed_count = 0
        while parsed_count < len(text):
            records, chunk_rejects = self.json_format.parse_records(text[parsed_count:])
            rejects += [reject._replace(at=reject.at + parsed_count) for reject in chunk_rejects]
            batches.append(records)
            parsed_count += len(records)
        if empty_rows and rejects:
            value_indices = [value_index for value_index, value in enumerate(values) if value]
            rejects = [reject._replace(at=value_indices[reject.at]) for reject in rejects]
        return ParsedValues(
            insert_null_rows(concat_batches(batches), empty_rows),
            [(reject.at, reject) for reject in rejects],
            empty_rows,
        )

    def _parse_arrow_values(self, values: list[bytes | None], reject_cause: str) -> ParsedValues:
        null_row = pa.record_batch({"": pa.nulls(1)})
        batches = [null_row[:0]]
        rejects = []
        empty_rows = []
        row_counts = []
        row = 0
        for value_index, value in enumerate(values):
            value_batches = [null_row]
            try:
                if value:
                    open_reader = (
                        pa.ipc.open_file if value.startswith(MAGIC_PREFIXES[1]) else pa.ipc.open_stream
                    )
                    table = open_reader(value).read_all()
                    table.validate(full=True)
                    value_batches = [
                        normalize_schema(records, self.options.columns) for records in table.to_batches()
                    ]
                else:
                    empty_rows.append(row)
            except pa.ArrowException, OSError:
                rejects.append((value_index, Reject(row, reject_cause, repr(value))))
            batches += value_batches
            row_counts.append(sum(map(len, value_batches)))
            row += row_counts[-1]
        return ParsedValues(concat_batches(batches[1:] or batches), rejects, empty_rows, tuple(row_counts))
