"""An open file, which is recognized by the fingerprints of a position regardless of its name."""

import os
import weakref
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from stream_connectors.contract import Batch, Position, SourceError
from stream_connectors.files.archives import get_display_name
from stream_connectors.formats.compression import open_decompressed
from stream_connectors.formats.dispatch import CORRUPT_DATA_ERRORS, is_text
from stream_connectors.formats.peekable import PREFIX_FINGERPRINT_BYTES, Fingerprint, PeekableFile

READ_ERRORS = (*CORRUPT_DATA_ERRORS, SourceError, ValueError, OverflowError)
"""Corrupt metadata also surfaces as invalid Unicode or as a number out of range."""
_MAX_TRAILER_BYTES = 64
_TRAILER_BYTES = b" \t\r\n\0]}"
"""What may follow the last record of a completely read file."""


def _open_descriptor(descriptor: int) -> BinaryIO:
    """Return a file that is closed with its last reader. Several may share it, as none moves its offset."""
    file = open(descriptor, "rb", buffering=0, closefd=False)  # noqa: SIM115
    weakref.finalize(file, os.close, descriptor)
    return file


class OpenFile:
    """An open file with its inode, its raw prefix and a decompressing reader."""

    def __init__(self, path: Path, file: BinaryIO | None = None) -> None:
        self.path = path
        self.name = get_display_name(path)
        self.file = file or _open_descriptor(os.open(path, os.O_RDONLY))
        self.inode = self.get_stat().st_ino
        self.prefix = PeekableFile(self.file).peek_bytes(PREFIX_FINGERPRINT_BYTES)
        self.raw_reader = PeekableFile(self.file)
        self.reader = open_decompressed(self.raw_reader)
        self.is_plain_text = isinstance(self.reader, PeekableFile) and is_text(self.prefix)

    def get_stat(self) -> os.stat_result:
        return os.fstat(self.file.fileno())

    def reopen_file(self) -> OpenFile:
        """Return a new reader at the start of the file, even if it has been deleted."""
        return OpenFile(self.path, self.file)

    def seek_position(self, position: Position) -> bool:
        """Return whether `position` belongs to this file. If so, `reader` can resume from it."""
        if (
            "layout" not in position
            and position.get("size", self.get_stat().st_size) != self.get_stat().st_size
        ):
            return False
        return self.reader.has_fingerprints(position["marks"])

    def has_fingerprints(self, fingerprints: list[Fingerprint]) -> bool:
        return not self.is_plain_text or PeekableFile(self.file).has_fingerprints(fingerprints)

    def is_copy(self, position: Position) -> bool:
        """Return whether this is a copy of the file of `position`. It may lack the last lines read."""
        fingerprints = position["marks"]
        return self.reader.has_fingerprints(fingerprints[:1]) and (
            self.reader.has_fingerprints(fingerprints) or self.reader.is_at_eof
        )

    def add_file_position(self, batch: Batch, start: Position | None) -> Batch:
        """Return `batch` with its progress, and with the keys of this file in its position."""
        stat_result = self.get_stat()
        if self.is_plain_text:
            bytes_read = self.reader.offset
            trailer = os.pread(self.file.fileno(), _MAX_TRAILER_BYTES, bytes_read)
            has_unread_data = len(trailer) == _MAX_TRAILER_BYTES or bool(trailer.strip(_TRAILER_BYTES))
        else:
            bytes_read = int((batch.progress or 0) * stat_result.st_size) or self.raw_reader.remainder_offset
            has_unread_data = (batch.progress or 1) < 1 or (
                "layout" in batch.position and not self.reader.is_at_eof
            )
        file_position = {"inode": self.inode, "mtime": stat_result.st_mtime_ns, "read": bytes_read}
        if has_unread_data:
            file_position["unread"] = True
        if self.prefix.startswith((b"PAR1", b"ARROW1")):
            file_position["size"] = stat_result.st_size  # prefixes may be equal, and these files never grow
        if start and "from" in start:
            file_position["from"] = start["from"]
        return replace(
            batch,
            position=batch.position | file_position,
            progress=min(bytes_read / max(stat_result.st_size, 1), 1),
        )
