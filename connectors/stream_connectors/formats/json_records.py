"""Parse JSON Lines and JSON arrays into flat columns, under a schema that widens as needed."""

import json
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from stream_connectors.contract import ReadOptions, Reject, SourceError
from stream_connectors.formats.bitmaps import find_byte_offsets
from stream_connectors.formats.charsets import sanitize_utf8
from stream_connectors.formats.framing import (
    ChunkEnd,
    FramedRecords,
    Ints,
    build_binary_array,
    get_first_bytes,
    get_value_buffer,
    to_numpy_mask,
)
from stream_connectors.formats.layout import (
    MAX_COLUMNS,
    MAX_DETECTION_LINES,
    MAX_NESTING_DEPTH,
    LayoutChange,
    ParseResult,
    TextFormat,
    find_trailing_misfits,
)
from stream_connectors.formats.redaction import redact_json_fields
from stream_connectors.formats.values import apply_value_types, blank_ignored_columns, infer_value_types
from stream_connectors.schema import concat_batches, flatten_structs, from_dicts, normalize_schema

MAX_EXTRA_FIELDS = 2000
"""The number of fields that a stream may have beyond those of its widest record."""
MAX_SINGLE_USE_FIELDS = 200
"""The lower limit that applies if record after record has a new field that never recurs, such as an id."""
_MAX_BATCH_CELLS = 1 << 21
_MAX_PYTHON_RECORDS = 64
"""A chunk of this size that pyarrow rejects is parsed in Python rather than split again."""
_MIN_SPARSE_COLUMNS = 64
"""In a wider batch, a column without values is given the type null, which takes no memory."""


class JsonLinesFormat(TextFormat):
    """Parses with pyarrow under the current schema; on failure, Python parses a chunk and widens it."""

    def __init__(
        self, options: ReadOptions, kinds: dict[str, str] | None = None, decimal: str | None = None
    ) -> None:
        """`kinds` maps fields with localized numbers or dates to column types. The names are stored keys."""
        super().__init__()
        self.options = options
        self.inferred_types = kinds or {}
        self.decimal_separator = decimal
        self.schema: pa.Schema | None = None
        self.field_names: set[str] = set()
        self.recurring_field_names: set[str] = set()
        self.has_single_use_fields = True
        """False once a whole chunk has had no new field."""
        self.max_record_field_count = 0
        self.is_at_field_limit = False

    def find_layout_change(self, data: bytes, framed: FramedRecords) -> LayoutChange | None:
        if not len(framed.text) or framed.text[-1].as_py().lstrip().startswith(b"{"):
            return None
        return find_trailing_misfits(framed, to_numpy_mask(pc.match_substring_regex(framed.text, r"^\s*\{")))

    def parse_records(self, text: pa.Array) -> ParseResult:
        batches = []
        rejects = []
        parsed_count = 0
        chunk_size = len(text) if self.schema else _MAX_PYTHON_RECORDS
        while parsed_count < len(text) and parsed_count * len(self.field_names) < _MAX_BATCH_CELLS:
            chunk = text[
                parsed_count : parsed_count + min(chunk_size, _MAX_BATCH_CELLS // (len(self.field_names) + 1))
            ]
            records = self._parse_with_arrow(chunk)
            if records is None and len(chunk) > _MAX_PYTHON_RECORDS:
                chunk_size = max(len(chunk) // 8, _MAX_PYTHON_RECORDS)
                continue
            if records is None:
                records, chunk_rejects = self._parse_with_python(chunk.to_pylist())
                rejects += [reject._replace(at=reject.at + parsed_count) for reject in chunk_rejects]
            else:
                chunk_size *= 4
                self.has_single_use_fields &= (
                    len(self.field_names) <= self.max_record_field_count or self.is_at_field_limit
                )
            batches.append(records)
            parsed_count += len(chunk)
        records = _release_empty_columns(normalize_schema(concat_batches(batches), self.options.columns))
        if self.is_at_field_limit:
            self._reject_emptied_records(text, records, rejects)
        records = blank_ignored_columns(records, self.options.ignore)
        rejects = [reject._replace(text=self.redact_record(reject.text)) for reject in rejects]
        return apply_value_types(
            records, self.inferred_types, self.decimal_separator, self.options.verbatim
        ), rejects

    def redact_record(self, text: str) -> str:
        return redact_json_fields(text, self.options.ignore)

    def infer_field_types(self, prefix: bytes, is_complete: bool, notes: list[str]) -> dict[str, Any]:
        """Return the `kinds` and `decimal` arguments, inferred from the first records as for a table."""
        text = self.frame_records(prefix, ChunkEnd.END if is_complete else ChunkEnd.PAUSE).text[
            :MAX_DETECTION_LINES
        ]
        records = self.parse_records(text)[0] if len(text) else pa.record_batch({})
        return infer_value_types(records, self.options, notes)

    def _reject_emptied_records(self, text: pa.Array, records: pa.RecordBatch, rejects: list[Reject]) -> None:
        """Append a reject for each record that has no value within the field limit."""
        empty_mask = np.ones(len(records), np.bool_)
        for column in records.columns:
            if column.null_count < len(column):
                empty_mask &= to_numpy_mask(column.is_null())
        empty_mask[[reject.at for reject in rejects]] = False
        cause = f"all its fields are beyond the limit of {len(self.field_names):,}"
        for row in np.flatnonzero(empty_mask).tolist():
            rejects.append(Reject(row, cause, text[row].as_py().decode(errors="replace").strip()))
        rejects.sort()

    def _parse_with_arrow(self, text: pa.Array) -> pa.RecordBatch | None:
        if self.schema is None or (get_first_bytes(text) != ord("{")).any():
            return None
        data = get_value_buffer(text) if self.is_ascii else sanitize_utf8(text)
        unexpected_field_behavior = "ignore" if self.is_at_field_limit else "error"
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(self.schema, True, unexpected_field_behavior),
            )
        except pa.ArrowException:
            return None
        return flatten_structs(concat_batches(table.to_batches())) if table.num_rows == len(text) else None

    def _parse_with_python(self, lines: list[bytes]) -> ParseResult:
        rows = []
        rejects = []
        for row_index, line in enumerate(lines):
            text = line.decode(errors="replace").strip("\ufeff \t\r\n")
            try:
                rows.append(self._drop_excess_fields(_parse_object(text)))
            except ValueError as error:
                rows.append({})
                rejects.append(Reject(row_index, str(error), text))
        self._widen_schema(rows)
        return from_dicts(rows), rejects

    def _drop_excess_fields(self, row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        """Return `row` without new fields beyond the limit, which data used as keys would exceed."""
        self.max_record_field_count = max(self.max_record_field_count, len(row))
        retained_fields = {}
        for key, value in row.items():
            if prefix + key in self.field_names:
                self.recurring_field_names.add(prefix + key)
            elif not self.is_at_field_limit and len(self.field_names) < self._get_max_field_count():
                self.field_names.add(prefix + key)
            if prefix + key in self.field_names:
                retained_fields[key] = (
                    self._drop_excess_fields(value, f"{prefix}{key}.") if isinstance(value, dict) else value
                )
            elif not self.is_at_field_limit:
                self.is_at_field_limit = True
                self.notices.append(
                    f"over {len(self.field_names):,} fields: {prefix + key!r} and later fields are dropped"
                )
        return retained_fields

    def _get_max_field_count(self) -> int:
        are_keys_data = (
            self.has_single_use_fields and len(self.recurring_field_names) <= self.max_record_field_count
        )
        extra_count = min(MAX_SINGLE_USE_FIELDS, MAX_EXTRA_FIELDS) if are_keys_data else MAX_EXTRA_FIELDS
        return self.max_record_field_count + extra_count

    def _widen_schema(self, rows: list[dict[str, Any]]) -> None:
        try:
            schemas = [pa.schema(list(pa.infer_type(rows))), *([self.schema] if self.schema else [])]
            self.schema = pa.unify_schemas(schemas[::-1], promote_options="permissive") or None
        except pa.ArrowException, UnicodeError:
            pass  # a field of mixed types: records that conflict are parsed in Python


def _release_empty_columns(records: pa.RecordBatch) -> pa.RecordBatch:
    if records.num_columns < _MIN_SPARSE_COLUMNS:
        return records
    nulls = pa.nulls(len(records))
    columns = [nulls if column.null_count == len(column) else column for column in records.columns]
    return pa.record_batch(columns, names=records.schema.names)


def _parse_object(text: str) -> dict[str, Any]:
    """Return the JSON object in `text`. Raises `ValueError` with the cause of the reject."""
    try:
        value = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error.msg.lower()} at character {error.pos + 1}") from None
    except RecursionError:
        raise ValueError(f"nested deeper than {MAX_NESTING_DEPTH} levels") from None
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    if (
        text.count("{") + text.count("[") > MAX_NESTING_DEPTH
        and _compute_nesting_depth(value) > MAX_NESTING_DEPTH
    ):
        raise ValueError(f"nested deeper than {MAX_NESTING_DEPTH} levels")
    if text.count(":") > MAX_COLUMNS and _count_fields(value) > MAX_COLUMNS:
        raise ValueError(f"more than {MAX_COLUMNS:,} fields")
    if re.search(r"\\u[dD]", text):  # a lone surrogate cannot be encoded as UTF-8
        return dict(json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace")))
    return value


def _count_fields(value: Any) -> int:
    """Return the number of leaves. The objects of a list share a schema, so each distinct key counts once."""
    if isinstance(value, list):
        objects = (item for item in value if isinstance(item, dict))
        return _count_fields({key: child for item in objects for key, child in item.items()})
    return max(sum(map(_count_fields, value.values())), 1) if isinstance(value, dict) else 1


def _compute_nesting_depth(value: Any) -> int:
    level = [value]
    depth = 0
    while level := [item for item in level if isinstance(item, dict | list)]:
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
        depth += 1
    return depth


class JsonArrayFormat(JsonLinesFormat):
    """Objects that may span lines: the elements of an array, or concatenated objects."""

    def __init__(self, options: ReadOptions, wrapped: bool, **conversion_options: Any) -> None:
        super().__init__(options, **conversion_options)
        self.is_wrapped = wrapped
        """Whether the array is a field of an enclosing object, whose other fields are ignored."""

    def find_layout_change(self, data: bytes, framed: FramedRecords) -> None:
        return None

    def frame_records(self, data: bytes, chunk_end: ChunkEnd) -> FramedRecords:
        object_offsets = _find_object_offsets(data)
        offsets = np.concatenate(
            [
                [0],
                object_offsets[: len(object_offsets) & ~1],
                [len(data)] if chunk_end is ChunkEnd.END else [],
            ]
        )
        offsets = offsets.astype(np.int64)
        segments = build_binary_array(data, offsets)  # separators and objects alternate
        if self.is_wrapped:
            separators = segments.take(np.arange(0, len(segments), 2))
            closing_indices = np.flatnonzero(to_numpy_mask(pc.match_substring_regex(separators, r"^\s*\]")))
            segments = segments[: 2 * int(closing_indices[0])] if len(closing_indices) else segments
        line_ends = find_byte_offsets(data, ord("\n"))
        lines = np.searchsorted(line_ends, offsets[: len(segments) + 1])
        records = FramedRecords(
            segments, lines[:-1], offsets[: len(segments)], int(offsets[len(segments)]), int(lines[-1])
        )
        return records.drop_records(to_numpy_mask(pc.match_substring_regex(segments, r"^[\s,\[\]]*$")))


def _find_object_offsets(data: bytes) -> Ints:
    """Return the start and end offsets of the top-level objects, interleaved."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    content = np.frombuffer(data, np.uint8)
    offsets = np.flatnonzero((content == ord('"')) | (content == ord("{")) | (content == ord("}")))
    quote_mask = content[offsets] == ord('"')
    offsets = offsets[~(quote_mask | np.logical_xor.accumulate(quote_mask))]
    opening_mask = content[offsets] == ord("{")
    depths = np.cumsum(np.where(opening_mask, 1, -1))
    depths -= np.minimum.accumulate(np.minimum(depths, 0))  # ignore unmatched closing braces
    outermost_mask = np.diff(np.minimum(depths, 1), prepend=0) != 0
    return np.asarray((offsets + ~opening_mask)[outermost_mask], np.int64)


class ArrayStart(NamedTuple):
    offset: int
    is_wrapped: bool


def find_array_start(
    data: bytes, has_jsonl_suffix: bool, has_json_suffix: bool, notes: list[str]
) -> ArrayStart | None:
    """Return where the objects start, or None if `data` is JSON Lines or not JSON."""
    if re.match(rb'\s*\[\s*(\{\s*["}]|\]\s*$)', data):
        return ArrayStart(0, False)
    if has_json_suffix and re.match(rb'\s*(\[\s*\[|\{\s*"[^"]*"\s*:\s*\{\s*"0"\s*:)', data):
        raise SourceError('the JSON is not a list of objects (in pandas, write it with orient="records")')
    if not re.match(rb'\s*\{\s*"', data):
        return None
    object_offsets = _find_object_offsets(data).tolist()
    is_pretty_printed = bool(re.match(rb"\s*\{[ \r]*\n", data))
    if len(object_offsets) <= 2 and (is_pretty_printed or (has_json_suffix and not has_jsonl_suffix)):
        nested_offsets = _find_object_offsets(data[object_offsets[0] + 1 :])[::2] + object_offsets[0] + 1
        for start in nested_offsets[:100].tolist():
            if key := re.search(rb'"([^"]*)"\s*:\s*\[\s*$', data[max(start - 300, 0) : start]):
                notes.append(f"the records are the list under {key[1].decode(errors='replace')!r}")
                return ArrayStart(start, True)
    return ArrayStart(0, False) if is_pretty_printed else None
