"""Read Parquet and Arrow IPC files and streams. A position is a row index."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stream_connectors.contract import Batch, Position, ReadOptions, SourceError, empty_batch
from stream_connectors.formats.layout import MAX_COLUMNS, MAX_DETECTION_LINES, SAMPLE_RECORD_COUNT
from stream_connectors.formats.peekable import PeekableReader, open_seekable
from stream_connectors.formats.type_inference import is_ignored
from stream_connectors.formats.values import apply_value_types, blank_ignored_columns, infer_value_types
from stream_connectors.schema import normalize_schema

MAGIC_PREFIXES = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_CELLS_PER_BATCH = 1 << 21
_BYTES_PER_BATCH = 1 << 24
"""Bounds the memory of a batch whose rows hold long text."""
_MIN_PARQUET_BATCH_ROWS = 1024
_MAX_PARQUET_BATCH_ROWS = 1 << 16
_MAX_SLICE_ROWS = 1 << 18
"""Larger batches are sliced, so that positions and checkpoints remain frequent."""
_MAX_SAMPLE_COLUMNS = 50
_VARIABLE_LENGTH_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def read_arrow(
    reader: PeekableReader,
    options: ReadOptions,
    start: Position | None,
    end: Position | None,
    positions_only: bool,
) -> Iterator[Batch]:
    """Yield the rows from `start` to `end`. With `positions_only`, Parquet yields only row-group ends."""
    magic = reader.peek_bytes(4)
    if magic == MAGIC_PREFIXES[2]:
        first_batch, batches = _peek_first_batch(_split_by_size(_iter_stream_batches(reader)))
        yield from _convert_batches(first_batch, add_row_positions(batches, start, end), options, start)
        return
    with open_seekable(reader) as file:
        if magic == MAGIC_PREFIXES[0]:
            parquet = _ParquetReader(pa.PythonFile(file, "r"), options)
            first_batch = next(parquet.iter_initial_batches(), None)
            yield from _convert_batches(
                first_batch, parquet.read_rows(start, end, positions_only), options, start
            )
            return
        ipc = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        row_count = ipc.count_rows() if hasattr(ipc, "count_rows") else None
        first_batch, batches = _peek_first_batch(
            _split_by_size(map(ipc.get_batch, range(ipc.num_record_batches)))
        )
        for batch in _convert_batches(first_batch, add_row_positions(batches, start, end), options, start):
            yield replace(batch, progress=row_count and batch.position["row"] / row_count)


def _iter_stream_batches(reader: PeekableReader) -> Iterator[pa.RecordBatch]:
    """Yield the batches of any number of concatenated IPC streams."""
    file: Any = reader.open_remainder()
    while file.peek(1):
        yield from pa.ipc.open_stream(file)


def _peek_first_batch(
    batches: Iterator[pa.RecordBatch],
) -> tuple[pa.RecordBatch | None, Iterator[pa.RecordBatch]]:
    """Return the first of `batches`, and all of them."""
    first_batch = next(batches, None)
    return first_batch, batches if first_batch is None else chain([first_batch], batches)


def _convert_batches(
    first_batch: pa.RecordBatch | None, batches: Iterable[Batch], options: ReadOptions, start: Position | None
) -> Iterator[Batch]:
    """Type the text cells of `batches` by the input's first rows, whose checksums identify its content."""
    if first_batch is None:
        return

    def normalize_records(records: pa.RecordBatch) -> pa.RecordBatch:
        return blank_ignored_columns(normalize_schema(records, options.columns), options.ignore)

    sample = normalize_records(first_batch.slice(0, MAX_DETECTION_LINES))
    notes: list[str] = []
    value_types = infer_value_types(sample, options, notes)
    checksums = _compute_row_checksums(sample.slice(0, SAMPLE_RECORD_COUNT))
    notes = [] if start else notes
    for batch in batches:
        records = apply_value_types(
            normalize_records(batch.records), value_types["kinds"], value_types["decimal"], options.verbatim
        )
        yield replace(
            batch, records=records, position=batch.position | {"samples": checksums}, notes=tuple(notes)
        )
        notes = []


def _compute_row_checksums(records: pa.RecordBatch) -> list[list[int]]:
    checksums = [0] * len(records)
    for column in records.columns[:_MAX_SAMPLE_COLUMNS]:
        for row in range(len(records)):
            checksums[row] = zlib.crc32(column.slice(row, 1).to_string().encode(), checksums[row])
    return [[row, checksum] for row, checksum in enumerate(checksums)]


def _split_by_size(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Slice `batches` so that each is about `_BYTES_PER_BATCH` once its repeated values are expanded."""
    for records in batches:
        records.validate(full=True)  # a corrupt offset would crash the process
        row_bytes = records.get_total_buffer_size() // max(len(records), 1)
        row_bytes += sum(map(_get_max_shared_length, records.columns))
        row_count = _BYTES_PER_BATCH // max(row_bytes, 1) + 1
        yield from (records.slice(start, row_count) for start in range(0, len(records), row_count))


def _get_max_shared_length(column: pa.Array) -> int:
    """Return the length of the longest value that a dictionary or a run may repeat in any row."""
    if pa.types.is_dictionary(column.type):
        values = column.dictionary
    elif pa.types.is_run_end_encoded(column.type):
        values = column.values
    elif pa.types.is_struct(column.type):
        return sum(map(_get_max_shared_length, column.flatten()))
    else:
        return 0
    return (pc.max(pc.binary_length(values)).as_py() or 0) if values.type in _VARIABLE_LENGTH_TYPES else 0


class _ParquetReader:
    """Reads row groups in batches of bounded size, without decoding the ignored columns."""

    def __init__(self, file: pa.NativeFile, options: ReadOptions) -> None:
        import pyarrow.parquet as pq

        # INT96 timestamps overflow in nanoseconds outside the years 1677 to 2262.
        self.parquet = pq.ParquetFile(
            file, pre_buffer=False, buffer_size=1 << 20, coerce_int96_timestamp_unit="us"
        )
        self.metadata = self.parquet.metadata
        names = self.parquet.schema_arrow.names
        self.ignored_names = [name for name in names if is_ignored(name, options.ignore)]
        self.names = (
            [name for name in names if name not in self.ignored_names] if self.ignored_names else None
        )
        leaves = [self.metadata.schema.column(j) for j in range(self.metadata.num_columns)]
        self.leaf_indices = [
            j for j, leaf in enumerate(leaves) if not is_ignored(leaf.path, self.ignored_names)
        ]
        self.repeated_indices = [j for j in self.leaf_indices if leaves[j].max_repetition_level]
        self.text_paths = [
            leaves[j].path
            for j in self.leaf_indices
            if leaves[j].physical_type == "BYTE_ARRAY" and not leaves[j].max_repetition_level
        ]
        self.dictionary_reader = pq.ParquetFile(
            file,
            metadata=self.metadata,
            pre_buffer=False,
            buffer_size=1 << 20,
            read_dictionary=self.text_paths,
        )
        # Some writers leave the file's own row count at 0.
        self.group_sizes = [self.metadata.row_group(i).num_rows for i in range(self.metadata.num_row_groups)]

    def iter_initial_batches(self) -> Iterator[pa.RecordBatch]:
        for group_index, row_count in enumerate(self.group_sizes):
            if row_count:
                yield from self._iter_group_batches(group_index, MAX_DETECTION_LINES)

    def read_rows(
        self, start: Position | None, end: Position | None, positions_only: bool
    ) -> Iterator[Batch]:
        total_count = sum(self.group_sizes)
        row = 0
        for group_index, row_count in enumerate(self.group_sizes):
            first_row = row
            row += row_count
            if not row_count or row <= (start["row"] if start else 0) or (end and first_row >= end["row"]):
                continue
            group_batches = self._iter_group_batches(group_index, _MAX_PARQUET_BATCH_ROWS)
            batches = add_row_positions(group_batches, start, end, first_row)
            for batch in [empty_batch({"row": row})] if positions_only else batches:
                yield replace(batch, progress=batch.position["row"] / total_count)

    def _iter_group_batches(self, group_index: int, max_row_count: int) -> Iterator[pa.RecordBatch]:
        rows_by_cell_limit = max(_CELLS_PER_BATCH // max(len(self.leaf_indices), 1), _MIN_PARQUET_BATCH_ROWS)
        rows_by_byte_limit = _BYTES_PER_BATCH // self._estimate_row_bytes(group_index) + 1
        batch_size = min(max_row_count, rows_by_cell_limit, rows_by_byte_limit)
        for records in self.parquet.iter_batches(batch_size, [group_index], self.names, use_threads=False):
            for name in self.ignored_names:
                records = records.append_column(name, pa.nulls(len(records)))
            yield records

    def _estimate_row_bytes(self, group_index: int) -> int:
        """Return the decoded size of a row. The footer's sizes count a value of a dictionary only once."""
        group = self.metadata.row_group(group_index)
        if self.ignored_names:
            encoded_bytes = sum(group.column(j).total_uncompressed_size for j in self.leaf_indices)
        else:
            encoded_bytes = group.total_byte_size
        list_bytes = sum(8 * group.column(j).num_values for j in self.repeated_indices)
        dictionary_bytes = 0
        if self.text_paths:  # the first row comes with the whole dictionary page
            first_row = next(
                self.dictionary_reader.iter_batches(1, [group_index], self.text_paths, use_threads=False)
            )
            dictionary_bytes = sum(map(_get_max_shared_length, first_row.columns))
        return int(max(max(encoded_bytes, list_bytes) // group.num_rows, dictionary_bytes, 1))


def add_row_positions(
    batches: Iterable[pa.RecordBatch], start: Position | None, end: Position | None, row: int = 0
) -> Iterator[Batch]:
    """Yield the rows from `start` to `end` with row-index positions. `batches` begins at index `row`."""
    start_row = start["row"] if start else 0
    end_row = end["row"] if end else 1 << 62
    for records in batches:
        if records.num_columns > MAX_COLUMNS:
            raise SourceError(f"{records.num_columns:,} columns exceed the limit of {MAX_COLUMNS:,}")
        first_row = row
        row = min(row + len(records), end_row)
        for slice_start in range(max(start_row, first_row), row, _MAX_SLICE_ROWS):
            slice_stop = min(slice_start + (_MAX_SLICE_ROWS), row)
            yield Batch(records.slice(slice_start - first_row, slice_stop - slice_start), {"row": slice_stop})
        if row == end_row:
            return
