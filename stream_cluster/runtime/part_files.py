"""An output as numbered part files, each of which commits with a checkpoint.

A part is written under `.pending/`, and moves into the directory only after the checkpoint that counts it.
"""

import re
import shutil
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import pyarrow as pa

from stream_cluster.core.files import translate_write_errors
from stream_cluster.errors import StateError
from stream_connectors import Batch
from stream_connectors.atomic import PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE, fsync_path
from stream_connectors.formats import spool
from stream_connectors.sinks import open_sink

SPOOL_SUFFIX = ".spool"
"""The format of part files that are only kept for concatenation."""
MAX_PART_FILES = 100_000
"""Retention also bounds the number of files, since a start lists them all."""

BatchWriter = Callable[[pa.RecordBatch], None]


class PartFileSet:
    def __init__(
        self,
        directory: Path,
        suffix: str,
        part_counts: dict[str, int],
        key: str,
        checksums: dict[int, tuple[int, int]] | None = None,
        is_private: bool = False,
    ) -> None:
        """`part_counts[key]` counts the finalized parts, and `checksums` has each one's row count and CRC-32.

        Both are updated in place, for the next checkpoint. Parts that users may delete have no `checksums`.
        """
        self.checksums = checksums
        self.is_private = is_private
        self.open_row_count = 0
        self.directory = directory
        self.suffix = suffix
        self.part_counts = part_counts
        self.key = key
        self.pending_directory = directory / ".pending"
        self.file_stack = ExitStack()
        self.batch_writer: BatchWriter | None = None
        self.committed_parts: deque[tuple[Path, int]] = deque()
        self.total_bytes = 0
        self._recover_parts()

    def write_records(self, records: pa.RecordBatch) -> None:
        with translate_write_errors(self.directory):
            self.batch_writer = self.batch_writer or self.file_stack.enter_context(
                open_part_file(self._prepare_next_path(), self.is_private)
            )
            self.batch_writer(records)
        self.open_row_count += len(records)

    def import_part(self, path: Path, row_count: int) -> None:
        """Move a file of the same format in as the next part."""
        self.finalize_part()
        shutil.move(path, self._prepare_next_path())
        self.open_row_count = row_count
        if self.is_private:
            self._prepare_next_path().chmod(PRIVATE_FILE_MODE)
        self._sync_and_count_part()

    def finalize_part(self) -> None:
        """Close and sync the open part. Call it before a checkpoint."""
        if self.batch_writer:
            self.batch_writer = None
            with translate_write_errors(self.directory):
                self.file_stack.close()
                self._sync_and_count_part()

    def commit_parts(self) -> None:
        """Move the finalized parts into the directory. Call it after a checkpoint."""
        for part_number, path in _list_part_files(self.pending_directory):
            if part_number <= self.part_counts[self.key]:
                self._register_part(path.replace(self.directory / path.name))
        self.close()

    def enforce_retention(self, max_bytes: int) -> list[Path]:
        """Delete the oldest parts until the rest fit in `max_bytes`, and return their paths."""
        deleted_paths = []
        while len(self.committed_parts) > 1 and (
            self.total_bytes > max_bytes or len(self.committed_parts) > MAX_PART_FILES
        ):
            path, size = self.committed_parts.popleft()
            path.unlink(missing_ok=True)
            self.total_bytes -= size
            deleted_paths.append(path)
        return deleted_paths

    def read_batches(self) -> Iterator[pa.RecordBatch]:
        if damage := self._find_damage():
            raise StateError(f"{damage}: restore the state, or start with a new one")
        for path, _ in self.committed_parts:
            try:
                with path.open("rb") as file:
                    yield from (batch.records for batch in spool.read_batches(file))
            except (pa.ArrowException, OSError) as error:
                raise StateError(f"{path} is damaged: restore the state, or start with a new one") from error

    def delete_parts(self) -> None:
        self.part_counts[self.key] = 0
        self.total_bytes = 0
        self.committed_parts.clear()
        if self.checksums:
            self.checksums.clear()
        self.close()
        for _, path in _list_part_files(self.directory):
            path.unlink()

    @property
    def is_complete(self) -> bool:
        """Whether every part exists and is intact. It reads all of them."""
        return self._find_damage() is None

    def close(self) -> None:
        """Discard the parts that were not finalized."""
        self.batch_writer = None
        self.open_row_count = 0
        with suppress(OSError):  # a full disk has already been reported
            self.file_stack.__exit__(GeneratorExit, GeneratorExit(), None)
        if self.pending_directory.exists() and all(
            part_number > self.part_counts[self.key]
            for part_number, _ in _list_part_files(self.pending_directory)
        ):
            shutil.rmtree(self.pending_directory)

    def _recover_parts(self) -> None:
        existing_parts = _list_part_files(self.directory)
        if existing_parts and self.key not in self.part_counts and self.suffix != SPOOL_SUFFIX:
            raise StateError(
                f"{self.directory}: contains part files of another state; move them, or use another path"
            )
        part_count = self.part_counts.setdefault(self.key, 0)
        for part_number, path in existing_parts:
            if part_number > part_count:  # its checkpoint was lost, so it will be written again
                path.unlink()
            else:
                self._register_part(path)
        self.commit_parts()

    def _prepare_next_path(self) -> Path:
        self.pending_directory.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
        return self.pending_directory / f"part-{self.part_counts[self.key] + 1:010}{self.suffix}"

    def _sync_and_count_part(self) -> None:
        for path in (self._prepare_next_path(), self.pending_directory, self.directory):
            fsync_path(path)
        if self.checksums is not None:
            with self._prepare_next_path().open("rb") as file:
                self.checksums[self.part_counts[self.key] + 1] = (self.open_row_count, compute_checksum(file))
        self.open_row_count = 0
        self.part_counts[self.key] += 1

    def _find_damage(self) -> str | None:
        if len(self.committed_parts) != self.part_counts[self.key]:
            return f"{self.directory}: files are missing"
        for part_number, (path, size) in enumerate(self.committed_parts, 1):
            row_count, checksum = (self.checksums or {}).get(part_number, (None, None))
            with path.open("rb") as file:
                if not size or checksum not in (None, compute_checksum(file)):
                    return f"{path} is damaged" + (f", and with it {row_count:,} rows" if row_count else "")
        return None

    def _register_part(self, path: Path) -> None:
        self.committed_parts.append((path, path.stat().st_size))
        self.total_bytes += self.committed_parts[-1][1]


def _list_part_files(directory: Path) -> list[tuple[int, Path]]:
    matches = ((re.fullmatch(r"part-(\d{10})\.\w+", path.name), path) for path in directory.glob("part-*"))
    return sorted((int(match[1]), path) for match, path in matches if match)


def compute_checksum(file: IO[bytes]) -> int:
    """Return the CRC-32 of the rest of `file`."""
    checksum = 0
    while chunk := file.read(1 << 20):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def open_part_file(path: Path, is_private: bool = False) -> AbstractContextManager[BatchWriter]:
    return _open_spool(path) if path.suffix == SPOOL_SUFFIX else open_sink(path, is_private=is_private)


@contextmanager
def _open_spool(path: Path) -> Iterator[BatchWriter]:
    with path.open("wb") as file:
        yield lambda records: spool.write_batch(file, Batch(records, {}))
