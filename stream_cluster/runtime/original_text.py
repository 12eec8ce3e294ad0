"""Recover the text that records had in their input, since a batch of a table holds only parsed values."""

import codecs
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from queue import SimpleQueue
from typing import IO

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Ints
from stream_cluster.engine.record_adapter import format_records
from stream_connectors import TEXT_COLUMN, Batch

COPY_BYTES = 1 << 16
MAX_RECORD_LINES = 1000
"""Bounds the search for the closing quote of a record."""


class OriginalText:
    """Returns lines of text as they are, and the rows of CSV and JSON Lines by their line numbers.

    Records of any other format become JSON objects.
    """

    def __init__(self, stream_columns: Sequence[str]) -> None:
        self.has_text_records = TEXT_COLUMN in stream_columns
        self.pipe_lines: dict[str, Iterator[bytes]] = {}
        self.partition: str | None = None
        self.reader: _LineReader | None = None
        self.header: bytes | None = None
        self.exit_stack = ExitStack()

    def close(self) -> None:
        self.exit_stack.close()

    def open_input(self, name: str) -> str:
        """Return the name to read instead of `name`. A pipe can be read only once, so it is copied."""
        if self.has_text_records or not (name == "-" or Path(name).is_fifo()):
            return name
        read_descriptor, write_descriptor = os.pipe()
        stream = sys.stdin.buffer if name == "-" else Path(name).open("rb")  # noqa: SIM115
        chunks: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=_copy_stream, args=(stream, write_descriptor, chunks), daemon=True).start()
        copy_name = f"/dev/fd/{read_descriptor}"
        self.pipe_lines[copy_name] = _split_lines(iter(chunks.get, b""))
        return copy_name

    def format_records(self, batch: Batch, rows: Ints) -> bytes:
        """Return `rows` of `batch`, after a header line if that has not been returned yet."""
        if batch.records.schema.names == [TEXT_COLUMN]:
            texts = [text or b"" for text in batch.records[TEXT_COLUMN].take(rows).to_pylist()]
        elif batch.lines is not None and (reader := self._open_reader(batch)):
            header = (
                b"".join(reader.read_record(1, int(batch.lines[0])))
                if reader.line_number == 1 < batch.lines[0]
                else b""
            )
            texts = [header] if header and header != self.header else []
            self.header = header or self.header
            next_lines = np.append(batch.lines[1:], 0)
            texts += [
                b"".join(reader.read_record(int(batch.lines[row]), int(next_lines[row]))) for row in rows
            ]
            reader.skip_to_line(int(batch.lines[-1]))
        else:
            reject_texts = {reject.at: reject.text for reject in batch.rejects}
            formatted = zip(rows.tolist(), format_records(batch.records, rows, ()), strict=True)
            texts = [reject_texts.get(row, text).encode(errors="replace") for row, text in formatted]
        return b"".join(text if text.endswith(b"\n") else text + b"\n" for text in texts)

    def _open_reader(self, batch: Batch) -> _LineReader | None:
        if batch.partition != self.partition:
            self.partition = batch.partition
            self.exit_stack.close()
            lines = self.pipe_lines.get(batch.partition)
            if lines is None and Path(batch.partition).is_file():
                stream = self.exit_stack.enter_context(pa.input_stream(batch.partition))  # it decompresses
                lines = _split_lines(iter(lambda: stream.read(COPY_BYTES), b""))
            first_line = next(lines, b"") if lines else b""
            start = first_line.removeprefix(codecs.BOM_UTF8).strip()
            is_document = start.startswith(b"[") or (start.startswith(b"{") and not start.endswith(b"}"))
            is_usable = lines and first_line and not is_document and b"\0" not in first_line
            self.reader = _LineReader(chain([first_line], lines)) if lines and is_usable else None
        return self.reader


class _LineReader:
    def __init__(self, lines: Iterator[bytes]) -> None:
        self.lines = lines
        self.line_number = 1
        """Of the next line."""

    def skip_to_line(self, line_number: int) -> None:
        if line_number > self.line_number:
            next(islice(self.lines, line_number - self.line_number - 1, None), None)
            self.line_number = line_number

    def read_record(self, first_line: int, next_line: int) -> Iterator[bytes]:
        """Yield the lines from `first_line` to `next_line`, or if that is 0 until the quotes are paired."""
        self.skip_to_line(first_line)
        quote_count = 0
        for line in islice(
            self.lines, next_line - first_line if next_line > first_line else MAX_RECORD_LINES
        ):
            self.line_number += 1
            quote_count += 0 if line.startswith(b"{") else line.count(b'"')
            if line.strip() or quote_count % 2:
                yield line
            if next_line <= first_line and quote_count % 2 == 0:
                return


def _copy_stream(stream: IO[bytes], descriptor: int, chunks: SimpleQueue[bytes]) -> None:
    try:
        # A buffered read would hold its lock when the process ends.
        read_chunk: Callable[[int], bytes] = partial(os.read, stream.fileno())
    except OSError:
        read_chunk = stream.read
    with suppress(BrokenPipeError), os.fdopen(descriptor, "wb") as pipe:
        while chunk := read_chunk(COPY_BYTES):
            chunks.put(chunk)
            pipe.write(chunk)
            pipe.flush()
    chunks.put(b"")


def _split_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    remainder = b""
    for chunk in chunks:
        *lines, remainder = (remainder + chunk).split(b"\n")
        yield from (line + b"\n" for line in lines)
    if remainder:
        yield remainder
