"""Readers that look ahead in files, pipes and decompressed streams without consuming bytes."""

import io
import os
import shutil
import tempfile
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

from stream_connectors.formats.layout import DETECTION_PREFIX_BYTES

Fingerprint = list[int]
"""The offset, length and CRC-32 of a byte range. It identifies a file regardless of its name."""

PREFIX_FINGERPRINT_BYTES = 1024
TAIL_FINGERPRINT_BYTES = 256
_SKIP_BYTES = 1 << 22


def compute_fingerprint(data: bytes, offset: int) -> Fingerprint:
    return [offset, len(data), zlib.crc32(data)]


class PeekableReader(ABC):
    """A forward-only byte reader with lookahead."""

    offset = 0
    is_at_eof = False
    """Whether the last peek reached the end of the data."""
    notices: Sequence[str] = ()
    """Messages for the user about the conversion that produces the bytes."""

    @abstractmethod
    def peek_bytes(self, size: int) -> bytes:
        """Return the next `size` bytes; fewer only at the end, or if a pipe has no more yet."""

    @abstractmethod
    def peek_prefix(self) -> bytes:
        """Return the first `DETECTION_PREFIX_BYTES` that are available, whatever `offset` is."""

    def skip_bytes(self, count: int) -> None:
        self.offset += count

    @abstractmethod
    def open_remainder(self) -> BinaryIO:
        """Return a file object for the bytes from `offset` onward."""

    def has_fingerprints(self, fingerprints: list[Fingerprint]) -> bool:
        """Return whether all `fingerprints` match. Advances to the last one checked."""
        for offset, length, checksum in fingerprints:
            self.skip_bytes(offset - self.offset)
            if zlib.crc32(self.peek_bytes(length)) != checksum:
                return False
        return True


class PeekableFile(PeekableReader):
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.remainder: _PositionalFile | None = None

    @property
    def remainder_offset(self) -> int:
        """How far the file of `open_remainder` has been read."""
        return self.remainder.offset if self.remainder else 0

    def peek_bytes(self, size: int) -> bytes:
        data = os.pread(self.file.fileno(), size, self.offset)
        self.is_at_eof = len(data) < size
        return data

    def peek_prefix(self) -> bytes:
        return os.pread(self.file.fileno(), DETECTION_PREFIX_BYTES, 0)

    def open_remainder(self) -> BinaryIO:
        self.remainder = _PositionalFile(self.file, self.offset)
        return io.BufferedReader(self.remainder)


class _PositionalFile(io.RawIOBase):
    """Reads with an offset of its own, since duplicated descriptors share theirs."""

    def __init__(self, file: BinaryIO, offset: int) -> None:
        self.file = file
        self.offset = offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = (0, self.offset, os.fstat(self.file.fileno()).st_size)[whence]
        if origin + offset < 0:
            raise OSError("seek before the start of the file")
        self.offset = origin + offset
        return self.offset

    def readinto(self, buffer: Any) -> int:
        byte_count = os.preadv(self.file.fileno(), [buffer], self.offset)
        self.offset += byte_count
        return byte_count


class PeekableStream(PeekableReader):
    """Buffers a stream that cannot seek.

    `read(size, timeout_seconds)` returns b"" at the end of the stream, and None on timeout.
    """

    def __init__(self, read: Callable[[int, float], bytes | None], timeout_seconds: float = 0.0) -> None:
        self.read_chunk = read
        self.timeout_seconds = timeout_seconds
        self.buffer = b""
        self.consumed_prefix = b""
        self.is_exhausted = False

    def peek_bytes(self, size: int) -> bytes:
        chunks = [self.buffer] if self.buffer else []
        length = len(self.buffer)
        deadline = time.monotonic() + self.timeout_seconds
        while length < size and not self.is_exhausted:
            chunk = self.read_chunk(size - length, max(deadline - time.monotonic(), 0))
            if chunk is None:
                break
            chunks.append(chunk)
            length += len(chunk)
            self.is_exhausted = not chunk
        self.buffer = b"".join(chunks)
        self.is_at_eof = self.is_exhausted and length < size
        return self.buffer[:size]

    def peek_prefix(self) -> bytes:
        return self.consumed_prefix + self.buffer[: DETECTION_PREFIX_BYTES - len(self.consumed_prefix)]

    def consume_bytes(self, size: int) -> bytes:
        """Consume up to `size` bytes, blocking until there is at least one or the stream ends."""
        while not self.buffer and not self.is_exhausted:
            chunk = self.read_chunk(max(size, 1 << 16), 1.0)
            self.buffer = chunk or b""
            self.is_exhausted = chunk == b""
        data = self.buffer[:size]
        self.buffer = self.buffer[size:]
        if self.offset < DETECTION_PREFIX_BYTES:
            self.consumed_prefix += data[: DETECTION_PREFIX_BYTES - self.offset]
        self.offset += len(data)
        return data

    def skip_bytes(self, count: int) -> None:
        target_offset = self.offset + count
        while self.offset < target_offset and self.consume_bytes(
            min(target_offset - self.offset, _SKIP_BYTES)
        ):
            pass

    def open_remainder(self) -> BinaryIO:
        return io.BufferedReader(_RemainderStream(self))


class _RemainderStream(io.RawIOBase):
    def __init__(self, reader: PeekableStream) -> None:
        self.stream = reader

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.stream.offset

    def readinto(self, buffer: Any) -> int:
        data = self.stream.consume_bytes(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def open_chunks(chunks: Iterator[bytes]) -> PeekableStream:
    """Return a reader of the concatenated `chunks`."""
    nonempty_chunks = filter(None, chunks)
    return PeekableStream(lambda _size, _timeout: next(nonempty_chunks, b""))


@contextmanager
def open_seekable(reader: PeekableReader) -> Iterator[BinaryIO]:
    """Yield the input as a seekable file, which is a temporary copy unless it is an uncompressed file."""
    if isinstance(reader, PeekableFile):
        yield reader.open_remainder()
        return
    with tempfile.TemporaryFile() as temporary_file:
        shutil.copyfileobj(reader.open_remainder(), temporary_file)
        temporary_file.seek(0)
        yield temporary_file
