"""Parse a request body into a batch with the columns of the stream."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.engine.detection import join_batches
from stream_cluster.engine.record_adapter import TEXT_COLUMN_NAMES, format_column_names
from stream_cluster.errors import InputError
from stream_cluster.runtime.sources import build_read_options
from stream_cluster.service.request_bodies import check_body_protocol
from stream_cluster.settings import Settings
from stream_connectors import TEXT_COLUMN, Batch, ReadOptions, detect_format, empty_batch, read_bytes

WRAPPER_KEYS = ("records", "lines", "rows", "documents")
MAX_BODY_RECORDS = 1_000_000
MAX_BODY_CONTAINERS = 1_000_000
"""A JSON object or array takes about 100 bytes once it is parsed, and as few as 3 in the body."""
MAX_LIST_VALUES = 100_000
"""Far above any vector. A rejected list is formatted value by value."""
MAX_BODY_CELLS = 1 << 23
"""Bounds records times columns, which sparse JSON makes far larger than the body. A dense table has fewer."""
MAX_HEADER_BYTES = 65536
"""Bounds the prefix that is decoded to detect a header line."""


class BodyTooLargeError(InputError):
    """The records of a body would take too much memory."""


def parse_request_body(body: bytes, content_type: str, columns: Sequence[str], settings: Settings) -> Batch:
    """Return the records in `body`. `columns` is the stream's schema, or empty before its first record."""
    check_body_protocol(body, content_type)
    _check_size(body.count(b"\n"), 1)
    # A compressed body could expand to any size.
    if detect_format(body, ReadOptions(kind="logs")) in ("compressed", "arrow", "warc"):
        raise InputError("the body must be text: send a compressed one with Content-Encoding: gzip")
    text_column = settings.model.text or next(
        (name for name in columns if name != TEXT_COLUMN and name.lower() in TEXT_COLUMN_NAMES), None
    )
    options = build_read_options(settings, model_columns=columns)
    items = _parse_json_items(body, content_type, columns)
    if items is None and text_column and not _has_named_fields(body, text_column):
        items = [line for line in body.decode("utf-8-sig", errors="replace").split("\n") if line.strip()]
    _check_size(len(items or ()), 1)
    if not (body.strip() if items is None else items):
        return empty_batch(None)
    if items is None:
        batch = _read_batch(body, ReadOptions(kind="logs") if TEXT_COLUMN in columns else options)
    elif TEXT_COLUMN in columns or (not text_column and all(isinstance(item, str) for item in items)):
        batch = _build_line_batch(items)
    else:
        records = (_convert_to_record(item, columns, text_column) for item in items)
        rows = (json.dumps(record, ensure_ascii=False, separators=(",", ":")) for record in records)
        batch = _read_batch("\n".join(rows).encode(errors="replace"), options, "body.jsonl")
    if not len(batch):
        raise InputError("the body holds no records: its one line was taken for a header")
    if len(batch.rejects) == len(batch):
        raise InputError(f"no record could be read: {batch.rejects[0].cause}")
    return batch


def _check_size(record_count: int, column_count: int) -> None:
    if record_count > MAX_BODY_RECORDS:
        raise BodyTooLargeError(
            f"the body has more than {MAX_BODY_RECORDS:,} records: send fewer per request"
        )
    if record_count * column_count > MAX_BODY_CELLS:
        raise BodyTooLargeError(
            f"{record_count:,} records with {column_count:,} fields exceed {MAX_BODY_CELLS:,} cells: "
            "send fewer records per request"
        )


def _parse_json_items(body: bytes, content_type: str, columns: Sequence[str]) -> list[Any] | None:
    """Return the records of a body that is a single JSON document, otherwise None."""
    if not body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"[", b"{")):
        return None
    if body.count(b"{") + body.count(b"[") > MAX_BODY_CONTAINERS:
        raise BodyTooLargeError(f"the body has more than {MAX_BODY_CONTAINERS:,} JSON objects and arrays")
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        has_multiple_documents = isinstance(error, json.JSONDecodeError) and error.msg == "Extra data"
        if (
            content_type.startswith("application/json")
            and not has_multiple_documents
            and "jsonl" not in content_type
        ):
            raise InputError(f"the body is not valid JSON: {error}") from None
        return None
    if isinstance(document, list):
        return document
    wrapper_keys = [key for key in WRAPPER_KEYS if isinstance(document.get(key), list) and key not in columns]
    return document[wrapper_keys[0]] if wrapper_keys else [document]


def _format_line(item: Any) -> str:
    """Convert a JSON item to a log line, unwrapping an object that has a single field."""
    if isinstance(item, dict) and len(item) == 1:
        (item,) = item.values()
    return item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)


def _has_named_fields(body: bytes, text_column: str) -> bool:
    """Return whether `body` starts with a JSON object or a header that contains `text_column`."""
    first_line = (
        body[:MAX_HEADER_BYTES].decode("utf-8-sig", errors="replace").lstrip().partition("\n")[0].lower()
    )
    return first_line.startswith("{") or text_column.lower() in (
        cell.strip('" \r') for cell in re.split("[,;\t|]", first_line)
    )


def _build_line_batch(items: list[Any]) -> Batch:
    lines = [_format_line(item).removesuffix("\n").encode(errors="replace") + b"\n" for item in items]
    return Batch(pa.record_batch({TEXT_COLUMN: pa.array(lines, pa.large_binary())}), {})


def _convert_to_record(item: Any, columns: Sequence[str], text_column: str | None) -> Any:
    """Map a string to `text_column`, or a list to `columns`. Other items are unchanged."""
    if isinstance(item, str) and text_column:
        return {text_column: item.rstrip("\r\n")}
    if not isinstance(item, list):
        return item
    if columns and len(item) != len(columns):
        raise InputError(
            f"a row of {len(item)} values does not fit the columns {format_column_names(columns)}"
        )
    return dict(zip(columns or (f"x{index}" for index in range(len(item))), item, strict=True))


def _read_batch(body: bytes, options: ReadOptions, name: str = "body") -> Batch:
    """Parse `body` with the connectors and concatenate the result into one batch."""
    batches = []
    record_count = 0
    column_names: set[str] = set()
    for batch in filter(None, read_bytes(body, options, name)):
        batches.append(batch)
        record_count += len(batch)
        column_names.update(batch.records.schema.names)
        _check_size(record_count, len(column_names))
        for values in batch.records.columns:
            if (
                isinstance(values, pa.ListArray)
                and (pc.max(values.value_lengths()).as_py() or 0) > MAX_LIST_VALUES
            ):
                raise BodyTooLargeError(f"a record has a list of more than {MAX_LIST_VALUES:,} values")
    return replace(join_batches(batches), position={}, lines=None, notes=()) if batches else empty_batch(None)
