"""A source for in-memory tables, arrays and iterables."""

import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_connectors.contract import TEXT_COLUMN, Batch, Position, ReadOptions, Source, SourceError
from stream_connectors.formats import dataframes, spool
from stream_connectors.formats.arrow import add_row_positions
from stream_connectors.formats.dispatch import add_error_context
from stream_connectors.schema import from_dicts, normalize_schema

MAX_BATCH_ROWS = 4096
_MAX_BATCH_SECONDS = 0.25
"""Bounds the latency of records from a slow iterator."""
_MAX_CHECKSUM_COLUMNS = 50
"""Bounds the cost of a position for wide tables. Stored positions depend on it."""
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class MemorySource(Source):
    """A table, a matrix, or an iterable of tables, matrices, dicts, rows or lines.

    If it starts with all the records before a saved position, it resumes there. Otherwise it is new input.
    """

    def __init__(self, data: Any, options: ReadOptions | None = None) -> None:
        self.data = data
        self.options = options or ReadOptions()
        self.name = "<memory>"
        self.repeatable = is_repeatable(data)

    def partitions(self) -> list[str]:
        return [self.name]

    def read(self, partition: str, position: Position | None = None) -> Iterator[Batch]:
        with add_error_context(self.name), ExitStack() as exit_stack:
            batches = self.iter_records()
            fingerprint = _Fingerprint()
            if position:
                batches, fingerprint = self._skip_replayed_records(batches, position, exit_stack)
            row_count = _count_rows(self.data)
            for batch in add_row_positions(batches, None, None, fingerprint.row_count):
                fingerprint.add_records(batch.records)
                progress = row_count and min(fingerprint.row_count / row_count, 1)
                yield replace(batch, position=fingerprint.position, progress=progress)

    def iter_records(self) -> Iterator[pa.RecordBatch]:
        """Yield the non-empty record batches, without the cost of positions."""
        requested_names = self.options.columns
        for records in filter(len, iter_record_batches(self.data, requested_names)):
            yield normalize_schema(records, requested_names)

    def _skip_replayed_records(
        self, batches: Iterator[pa.RecordBatch], position: Position, exit_stack: ExitStack
    ) -> tuple[Iterator[pa.RecordBatch], _Fingerprint]:
        """Return the records after `position` if those before it match, else all, and the state there.

        The records of an iterator are spooled to a temporary file until the comparison is complete.
        """
        spool_file = None if self.repeatable else exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        fingerprint = _Fingerprint()
        for records in batches:
            if spool_file:
                spool.write_batch(spool_file, Batch(records, {}))
            prefix = records.slice(0, position["row"] - fingerprint.row_count)
            fingerprint.add_records(prefix)
            if position.items() <= fingerprint.position.items():  # format 1 has no "content"
                return chain([records.slice(len(prefix))], batches), fingerprint
            if fingerprint.row_count == position["row"] or fingerprint.first_checksum != position["first"]:
                break
        if spool_file is None:
            return self.iter_records(), _Fingerprint()
        return chain((batch.records for batch in spool.read_batches(spool_file)), batches), _Fingerprint()


class _Fingerprint:
    """Checksums of the records so far, which do not depend on batch boundaries."""

    def __init__(self) -> None:
        self.row_count = 0
        self.first_checksum = 0
        self.last_checksum = 0
        self.column_checksums: dict[str, int] = {}

    def add_records(self, records: pa.RecordBatch) -> None:
        if not self.row_count:
            self.first_checksum = _compute_row_checksum(records, 0)
        self.last_checksum = _compute_row_checksum(records, len(records) - 1)
        self.row_count += len(records)
        for name, column in zip(records.schema.names, records.columns, strict=True):
            self.column_checksums[name] = zlib.crc32(
                _get_value_bytes(column), self.column_checksums.get(name, 0)
            )

    @property
    def position(self) -> Position:
        return {
            "row": self.row_count,
            "first": self.first_checksum,
            "last": self.last_checksum,
            "content": sum(self.column_checksums.values()) % (1 << 32),
        }


def _get_value_bytes(column: pa.Array) -> Any:
    """Return a buffer of the non-null values. Numbers are floats, since a batch may have only integers."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.null_count == len(column):
        return b""
    column = column.drop_null() if column.null_count else column
    if column.type in _TEXT_TYPES:
        binary = column.cast(pa.large_binary())
        _, offset_buffer, content = binary.buffers()
        start, stop = np.frombuffer(offset_buffer, np.int64)[[binary.offset, binary.offset + len(binary)]]
        return memoryview(content or b"")[start:stop]
    if pa.types.is_temporal(column.type) and column.type.bit_width <= 64:
        column = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    with suppress(pa.ArrowException):
        if pa.types.is_nested(column.type):
            return _get_value_bytes(pc.list_flatten(column))
        return column.cast(pa.float64(), safe=False).to_numpy()
    return b""


def is_repeatable(data: Any) -> bool:
    """Return whether `data` holds its records. Other objects, such as queries, may yield others next time."""
    return isinstance(data, Sequence | Mapping) or _count_rows(data) is not None


def _count_rows(data: Any) -> int | None:
    """Return the length of a table or an array that is in memory, else None."""
    is_in_memory = (
        isinstance(data, np.ndarray | pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray)
        or dataframes.is_data_frame(data)
        or dataframes.is_series(data)
    )
    if dataframes.is_sparse_matrix(data):
        return int(data.shape[0])
    return len(data) if is_in_memory and getattr(data, "shape", None) != () else None


def _compute_row_checksum(records: pa.RecordBatch, row: int) -> int:
    values = [column[row] for column in records.columns[:_MAX_CHECKSUM_COLUMNS]]
    python_values = [value.value if pa.types.is_temporal(value.type) else value.as_py() for value in values]
    return zlib.crc32(repr([value for value in python_values if value is not None]).encode())


def iter_record_batches(data: Any, requested_names: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
    """Convert `data`. `requested_names` may select a pandas index, or the name of a Series of text."""
    if dataframes.is_sparse_matrix(data):
        for chunk in dataframes.iter_dense_chunks(data):
            yield from iter_record_batches(chunk)
    elif dataframes.is_series(data) or isinstance(data, pa.Array | pa.ChunkedArray):
        yield from _convert_series(data, requested_names).to_batches()
    elif dataframes.is_data_frame(data):
        yield from dataframes.convert_data_frame(data, requested_names).to_batches()
    elif hasattr(data, "collect_batches"):  # a Polars LazyFrame
        yield from _iter_item_batches(data.collect_batches(), requested_names)
    elif hasattr(data, "__arrow_c_stream__"):
        yield from pa.RecordBatchReader.from_stream(data)
    elif isinstance(data, np.ndarray) and not (data.ndim == 1 and data.dtype.kind in "OSTU"):
        yield from dataframes.convert_array(data).to_batches()
    elif isinstance(data, Mapping):
        yield from dataframes.convert_columns(data.items()).to_batches()
    else:
        yield from _iter_item_batches(data, requested_names)


def _convert_series(series: Any, requested_names: Sequence[str]) -> pa.Table:
    """Return a table of one column. Text becomes lines, as in a list, unless an option names the column."""
    name = getattr(series, "name", None) or "x0"
    table = dataframes.convert_columns([(name, series)])
    is_text = table.schema.types[0] in (*_TEXT_TYPES, pa.string_view())
    if is_text and table.num_columns == 1 and name not in requested_names:
        return pa.table({TEXT_COLUMN: table.column(0).cast(pa.large_binary()).fill_null(b"")})
    return table


def _iter_item_batches(items: Any, requested_names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    if not hasattr(items, "__iter__"):
        raise SourceError(f"cannot read a {type(items).__name__}: expected a path, a table or an iterable")
    rows: list[Any] = []
    row_type = None
    deadline = time.monotonic() + _MAX_BATCH_SECONDS
    for item in items:
        if type(item) is not row_type or row_type is np.ndarray:
            is_table = _is_table(item)
            is_missing = item is None or (isinstance(item, float) and item != item)
            if row_type and (is_table or not (is_missing or type(item) is row_type)):
                yield from [_build_record_batch(rows, row_type)] if rows else []
                rows = []
            if is_table:
                row_type = None
                yield from iter_record_batches(item, requested_names)
                continue
            if is_missing:
                item = None
            else:
                row_type = type(item)
        rows.append(item)
        if len(rows) >= MAX_BATCH_ROWS or time.monotonic() > deadline:
            yield _build_record_batch(rows, row_type)
            rows = []
            deadline = time.monotonic() + _MAX_BATCH_SECONDS
    if rows:
        yield _build_record_batch(rows, row_type)


def _is_table(item: Any) -> bool:
    """A Series among the items is a row, as from `iterrows`."""
    is_arrow_stream = hasattr(item, "__arrow_c_stream__") and not dataframes.is_series(item)
    return is_arrow_stream or getattr(item, "ndim", 0) == 2


def _build_record_batch(rows: list[Any], row_type: type | None) -> pa.RecordBatch:
    """Convert `rows`, each of `row_type` or None. None is an empty record."""
    if row_type is None or issubclass(row_type, str | bytes):
        lines = [row.encode(errors="replace") if isinstance(row, str) else row or b"" for row in rows]
        return pa.record_batch({TEXT_COLUMN: pa.array(lines, pa.large_binary())})
    if hasattr(row_type, "items"):
        return from_dicts(
            [row if type(row) is dict else {} if row is None else dict(row.items()) for row in rows]
        )
    if issubclass(row_type, Number):
        return from_dicts([{"x0": row} for row in rows])
    if issubclass(row_type, list | tuple | np.ndarray):
        return from_dicts(
            [{} if row is None else {f"x{j}": value for j, value in enumerate(row)} for row in rows]
        )
    raise SourceError(f"cannot read {row_type.__name__} records: expected dicts, rows, lines or tables")
