"""Write batches to a file in the format of its extension, to standard output, or to Kafka."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from stream_connectors.atomic import PRIVATE_FILE_MODE, write_atomically
from stream_connectors.contract import Sink, SourceError
from stream_connectors.formats.framing import get_value_buffer
from stream_connectors.formats.text_output import encode_json_objects, escape_for_spreadsheets
from stream_connectors.schema import concat_batches

__all__ = ["SINK_SUFFIXES", "Sink", "open_sink"]

SINK_SUFFIXES = (".parquet", ".csv", ".jsonl")
_PARQUET_ROW_GROUP_SIZE = 1 << 17
_MAX_BUFFERED_BATCHES = 1000
"""Bounds the per-batch memory overhead when batches are very small."""


@contextmanager
def open_sink(
    target: str | Path, kafka_config: str | None = None, is_private: bool = False
) -> Iterator[Sink]:
    """Open a file, a Kafka URL, or `-` (JSON Lines on standard output). A file is written atomically.

    With `is_private`, only its owner can read it.
    """
    sink: Sink
    if target == "-":
        sink = _JsonLinesSink(sys.stdout.buffer)
    elif str(target).startswith("kafka://"):
        from stream_connectors.kafka.sink import KafkaSink

        sink = KafkaSink(str(target), kafka_config)
    elif "://" in str(target):
        raise SourceError(f"no sink connector exists for {str(target).partition('://')[0]}:// addresses")
    else:
        with _open_file_sink(Path(target), PRIVATE_FILE_MODE if is_private else 0o666) as sink:
            yield sink
        return
    yield sink
    sink.flush()


@contextmanager
def _open_file_sink(path: Path, mode: int) -> Iterator[Sink]:
    if path.suffix.lower() not in SINK_SUFFIXES:
        raise SourceError(
            f"{path}: the extension must be one of {', '.join(SINK_SUFFIXES)}, got {path.suffix!r}"
        )
    # Only the sink's own I/O errors are translated, not those of the caller's block.
    with ExitStack() as cleanup:
        with _translate_os_errors(path):
            sink = _FileSink(path, cleanup.enter_context(write_atomically(path, mode)))
        cleanup.callback(sink.abort_writing)
        yield sink
        with _translate_os_errors(path), cleanup.pop_all():
            sink.finish_writing()


@contextmanager
def _translate_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror or error}") from error


class _JsonLinesSink(Sink):
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def __call__(self, records: pa.RecordBatch) -> None:
        if len(records):
            self.file.write(get_value_buffer(encode_json_objects(records, "\n")))
            self.file.flush()


class _FileSink(Sink):
    """Writes Parquet, CSV or JSON Lines to `temporary_path`. Errors name the final `path`."""

    def __init__(self, path: Path, temporary_path: Path) -> None:
        self.path = path
        self.suffix = path.suffix.lower()
        self.temporary_path = temporary_path
        self.schema_batch: pa.RecordBatch | None = None
        """An empty batch with the unified schema of all records written."""
        self.parquet_writer: Any = None
        self.buffered_batches: list[pa.RecordBatch] = []
        self.buffered_row_count = 0
        self.file = self.temporary_path.open("w+b")

    def __call__(self, records: pa.RecordBatch) -> None:
        with _translate_os_errors(self.path):
            if self.suffix == ".jsonl":
                _JsonLinesSink(self.file)(records)
                return
            if self.schema_batch is not None and not records.schema.equals(self.schema_batch.schema):
                records = concat_batches([self.schema_batch, records])
                has_same_csv_columns = (
                    self.suffix == ".csv" and records.num_columns == self.schema_batch.num_columns
                )
                if not (has_same_csv_columns or records.schema.equals(self.schema_batch.schema)):
                    self._rewrite_with_schema(self.schema_batch, records[:0])
            self.schema_batch = records[:0]
            self._write_records(records)

    def finish_writing(self) -> None:
        self._close_parquet_writer()
        self.file.close()

    def abort_writing(self) -> None:
        """Release the file after a failure. It has no effect after `finish_writing`."""
        with suppress(OSError), closing(self.file):  # the first error has been reported
            if self.parquet_writer:
                self.parquet_writer.close()

    def _write_records(self, records: pa.RecordBatch) -> None:
        if self.suffix == ".csv":
            from pyarrow import csv

            csv.write_csv(
                escape_for_spreadsheets(records),
                self.file,
                csv.WriteOptions(include_header=not self.file.tell()),
            )
            return
        self.buffered_batches.append(records)
        self.buffered_row_count += len(records)
        if (
            self.buffered_row_count >= _PARQUET_ROW_GROUP_SIZE
            or len(self.buffered_batches) >= _MAX_BUFFERED_BATCHES
        ):
            self._write_row_group()

    def _write_row_group(self) -> None:
        import pyarrow.parquet as pq

        if self.buffered_batches:
            table = pa.Table.from_batches(self.buffered_batches)
            self.buffered_batches = []
            self.buffered_row_count = 0
            column_encodings = {
                field.name: "DELTA_BINARY_PACKED" for field in table.schema if pa.types.is_integer(field.type)
            }
            self.parquet_writer = self.parquet_writer or pq.ParquetWriter(
                self.file, table.schema, use_dictionary=False, column_encoding=column_encodings
            )
            self.parquet_writer.write_table(table)

    def _close_parquet_writer(self) -> None:
        if self.suffix == ".parquet":
            self._write_row_group()
        if self.parquet_writer:
            self.parquet_writer.close()
            self.parquet_writer = None

    def _rewrite_with_schema(
        self, previous_schema_batch: pa.RecordBatch, schema_batch: pa.RecordBatch
    ) -> None:
        """Rewrite the temporary file with additional columns or wider types."""
        import pyarrow.parquet as pq

        self._close_parquet_writer()
        with tempfile.TemporaryFile(dir=self.temporary_path.parent) as old_file:
            self.file.seek(0)
            shutil.copyfileobj(self.file, old_file)
            self.file.seek(self.file.truncate(0))
            old_file.seek(0)
            if self.suffix == ".parquet":
                for records in pq.ParquetFile(old_file).iter_batches():
                    self._write_records(concat_batches([schema_batch, records]))
            else:
                self._write_records(schema_batch)
                _pad_rows(
                    old_file, self.file, b"," * (schema_batch.num_columns - previous_schema_batch.num_columns)
                )


def _pad_rows(old_file: IO[bytes], new_file: IO[bytes], padding: bytes) -> None:
    """Copy a CSV file without its header, appending `padding` (empty cells) to each row."""
    in_quotes = False
    in_header = True
    for line in old_file:
        in_quotes ^= line.count(b'"') % 2 == 1
        if not in_header:
            new_file.write(line if in_quotes else line[:-1] + padding + b"\n")
        in_header &= in_quotes
