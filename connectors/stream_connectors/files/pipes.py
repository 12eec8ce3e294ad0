"""A source for standard input and named pipes, which delivers records as they arrive."""

import fcntl
import io
import math
import os
import select
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import IO

from stream_connectors.contract import Batch, Position, ReadOptions, Source, SourceError, empty_batch
from stream_connectors.formats.compression import open_decompressed
from stream_connectors.formats.dispatch import add_error_context, read_stream
from stream_connectors.formats.peekable import (
    PREFIX_FINGERPRINT_BYTES,
    PeekableReader,
    PeekableStream,
    compute_fingerprint,
)

READ_TIMEOUT_SECONDS = 0.1
_REPLAY_TIMEOUT_SECONDS = 1.0
"""A pipe that pauses for longer is live input, not a replay of data that was read before."""
_SPOOL_BYTES = 1 << 21
_MAGIC_FIRST_BYTES = b"\x1f\x28\xfd\xffABPW"
"""The first bytes of binary formats, whose detection must wait for the entire magic number."""
_MAGIC_BYTES = 10
"""The length of the longest magic number, that of bzip2."""
_CONFIRMED_REPLAY_FACTOR = 30
"""Extends the replay timeout once a full-length prefix fingerprint has matched."""
_INTERRUPTED_NOTICE = (
    "input gap: the previous run stopped before the pipe ended, and these are other bytes; "
    "any that it had received after its last checkpoint are lost"
)


class PipeSource(Source):
    """Given the same bytes again, it resumes after the saved position. Different bytes are new input."""

    repeatable = False

    def __init__(self, path: str | None, options: ReadOptions) -> None:
        self.path = path
        self.options = options
        self.name = "<stdin>" if path is None else path
        self.unusable_inputs: dict[str, str] = {}

    def partitions(self) -> list[str]:
        return [self.name]

    def get_unusable_inputs(self) -> dict[str, str]:
        return self.unusable_inputs

    def read(self, partition: str, position: Position | None = None) -> Iterator[Batch]:
        try:
            for batch in self._read_batches(position):
                position = batch.position
                yield batch
        except SourceError as error:
            if not self.options.follow:
                raise
            cause = str(error).removeprefix(f"{self.name}: ")
            self.unusable_inputs = {self.name: cause}
            yield empty_batch(position, f"{self.name}: skipped: {cause}")

    def _read_batches(self, position: Position | None) -> Iterator[Batch]:
        with add_error_context(self.name), ExitStack() as exit_stack:
            # Opening a followed pipe for writing too prevents EOF when its last writer closes.
            mode = "r+b" if self.options.follow else "rb"
            stream = exit_stack.enter_context(open(self.path, mode, 0)) if self.path else sys.stdin.buffer  # noqa: PTH123
            raw_reader = _open_pipe_reader(stream, 0 if self.options.follow else READ_TIMEOUT_SECONDS)
            while (
                len(prefix := raw_reader.peek_bytes(_MAGIC_BYTES)) < _MAGIC_BYTES
                and not raw_reader.is_at_eof
                and prefix[:1] in _MAGIC_FIRST_BYTES
                and b"\n" not in prefix
            ):
                yield empty_batch(position)
            reader = open_decompressed(raw_reader)
            start = position if position and "marks" in position else None
            if start:
                spool = exit_stack.enter_context(tempfile.TemporaryFile())
                reader, start = yield from _resume_stream(reader, start, spool)
                if start is None and position and "layout" in position and "counted" not in position:
                    yield empty_batch(position, f"{self.name}: {_INTERRUPTED_NOTICE}")
            for batch in read_stream(reader, self.name, self.options, start):
                yield batch if batch.position else replace(batch, position=position or {})


def _open_pipe_reader(stream: IO[bytes], timeout_seconds: float) -> PeekableStream:
    try:
        descriptor = stream.fileno()
    except io.UnsupportedOperation:
        return PeekableStream(lambda size, _: stream.read(size))
    with suppress(OSError, AttributeError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)

    def read_chunk(size: int, wait_seconds: float) -> bytes | None:
        ready = select.select([descriptor], [], [], wait_seconds)[0]
        return os.read(descriptor, min(size, 1 << 20)) if ready else None

    return PeekableStream(read_chunk, timeout_seconds)


def _resume_stream(
    reader: PeekableReader, position: Position, spool: IO[bytes]
) -> Generator[Batch, None, tuple[PeekableReader, Position | None]]:
    """Return a reader at the start of the stream, and `position` if its fingerprints match, else None.

    The bytes consumed by the comparison are written to `spool` and replayed from there.
    """
    assert isinstance(reader, PeekableStream)
    is_replay = True
    last_data_time = math.inf
    for offset, length, checksum in position["marks"]:
        # After the prefix matches, a replay is likely; it may be slow, and must not be counted twice.
        max_offset = 0
        replay_timeout = _REPLAY_TIMEOUT_SECONDS * (
            _CONFIRMED_REPLAY_FACTOR if offset > PREFIX_FINGERPRINT_BYTES <= position["marks"][0][1] else 1
        )
        while True:
            data = reader.peek_bytes(min(offset - reader.offset, _SPOOL_BYTES) or length)
            if (end_offset := reader.offset + len(data)) > max_offset:
                max_offset = end_offset
                last_data_time = time.monotonic()
            if data and reader.offset < offset:
                spool.write(reader.consume_bytes(len(data)))
            elif (
                len(data) == length or reader.is_at_eof or time.monotonic() - last_data_time > replay_timeout
            ):
                break
            else:
                yield empty_batch(position)
        if not (is_replay := compute_fingerprint(data, reader.offset) == [offset, length, checksum]):
            break
    spool.seek(0)
    timeout_seconds = reader.timeout_seconds

    def read_chunk(size: int, wait_seconds: float) -> bytes | None:
        if data := spool.read(size):
            return data
        reader.timeout_seconds = wait_seconds
        return reader.consume_bytes(size) if reader.peek_bytes(size) or reader.is_at_eof else None

    return PeekableStream(read_chunk, timeout_seconds), position if is_replay else None
