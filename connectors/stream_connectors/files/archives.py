"""Extract tar and ZIP archives into a temporary directory, so that they are read like any other directory.

The member `m` of the archive `/a/b.zip` is extracted to `TEMPORARY/a/b.zip/m`, and is named `/a/b.zip/m`.
"""

import os
import re
import shutil
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from stream_connectors.contract import SourceError
from stream_connectors.formats.compression import open_decompressed
from stream_connectors.formats.dispatch import CORRUPT_DATA_ERRORS, describe_error
from stream_connectors.formats.peekable import PeekableFile
from stream_connectors.formats.signatures import TAR_PATTERN, ZIP_MAGIC
from stream_connectors.formats.workbooks import describe_zip_document

ARCHIVE_NAME_PATTERN = re.compile(r"(?i)\.(zip|tar(\.(gz|bz2|xz|zstd?))?|t(gz|bz2?|xz|zst))$")
MAX_ARCHIVE_MEMBERS = 100_000
MAX_FREE_SPACE_FRACTION = 0.5
"""An archive may take this much of the temporary directory's free space."""
_TAR_BLOCK_BYTES = 512


class Extraction(NamedTuple):
    """The outcome for one version of a file. Without `directory` and `error`, it is not an archive."""

    file_signature: tuple[int, int, int]
    directory: Path | None = None
    omitted_names: tuple[str, ...] = ()
    """Links, devices, and members whose path leads out of the archive."""
    error: str | None = None


class _Member(NamedTuple):
    name: str
    size: int
    content: IO[bytes] | None


class ArchiveCache:
    """The extractions of this process. They are deleted with their archive, or when the process exits."""

    def __init__(self) -> None:
        self.temporary_directory: tempfile.TemporaryDirectory[str] | None = None
        self.prefix = ""
        self.extractions: dict[Path, Extraction] = {}
        self.lock = threading.Lock()

    def extract_archive(self, path: Path) -> Extraction:
        """Extract `path` if it is an archive and has changed since the last call."""
        stat_result = path.stat()
        file_signature = (stat_result.st_ino, stat_result.st_size, stat_result.st_mtime_ns)
        with self.lock:
            if path not in self.extractions or self.extractions[path].file_signature != file_signature:
                self.extractions[path] = Extraction(file_signature)
                try:
                    if _is_archive(path):
                        self.extractions[path] = Extraction(file_signature, *self._write_members(path))
                except (
                    *CORRUPT_DATA_ERRORS,
                    SourceError,
                    tarfile.TarError,
                    zipfile.BadZipFile,
                    RuntimeError,
                ) as error:
                    self.extractions[path] = Extraction(file_signature, error=describe_error(error))
            return self.extractions[path]

    def delete_stale_extractions(self) -> None:
        with self.lock:
            for path in [path for path in self.extractions if not path.exists()]:
                if directory := self.extractions.pop(path).directory:
                    shutil.rmtree(directory, ignore_errors=True)

    def _write_members(self, path: Path) -> tuple[Path, tuple[str, ...]]:
        if self.temporary_directory is None:
            self.temporary_directory = tempfile.TemporaryDirectory(prefix="stream-cluster-archives-")
            self.prefix = str(Path(self.temporary_directory.name).resolve())
        directory = Path(self.prefix + str(path))
        remaining_bytes = max_bytes = int(MAX_FREE_SPACE_FRACTION * shutil.disk_usage(self.prefix).free)
        omitted_names = []
        with tempfile.TemporaryDirectory(dir=self.prefix) as staging_name:
            staging_directory = Path(staging_name, "members")
            staging_directory.mkdir()
            for member_count, member in enumerate(_iter_members(path, max_bytes), 1):
                _check_limits(
                    member_count, max_bytes - (remaining_bytes := remaining_bytes - member.size), max_bytes
                )
                relative_path = Path(member.name.lstrip("/"))
                if member.content is None or ".." in relative_path.parts:
                    omitted_names.append(member.name)
                    continue
                member_path = staging_directory / relative_path
                member_path.parent.mkdir(parents=True, exist_ok=True)
                with member_path.open("wb") as file:
                    shutil.copyfileobj(member.content, file)
            directory.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                directory.rename(Path(staging_name, "previous"))
            staging_directory.rename(directory)
        return directory, tuple(omitted_names)


ARCHIVE_CACHE = ArchiveCache()


def get_display_name(path: Path) -> str:
    """Return the name of `path` for partitions and messages. It is stable across runs, and valid Unicode."""
    return os.fsencode(str(path).removeprefix(ARCHIVE_CACHE.prefix)).decode(errors="backslashreplace")


def _is_archive(path: Path) -> bool:
    with (
        suppress(*CORRUPT_DATA_ERRORS, zipfile.BadZipFile),
        path.open("rb") as file,
    ):  # the reader reports these
        reader = PeekableFile(file)
        if reader.peek_bytes(len(ZIP_MAGIC)) == ZIP_MAGIC:
            return describe_zip_document(zipfile.ZipFile(file).namelist()) is None
        with suppress(SourceError):
            return bool(re.match(TAR_PATTERN, open_decompressed(reader).peek_bytes(_TAR_BLOCK_BYTES)))
    return False


def _iter_members(path: Path, max_bytes: int) -> Iterator[_Member]:
    """Yield the members that are not directories. Each one's content is valid until the next."""
    with path.open("rb") as file:
        reader = PeekableFile(file)
        if reader.peek_bytes(len(ZIP_MAGIC)) == ZIP_MAGIC:
            zip_archive = zipfile.ZipFile(file)
            entries = [entry for entry in zip_archive.infolist() if not entry.is_dir()]
            _check_limits(len(entries), sum(entry.file_size for entry in entries), max_bytes)
            for entry in entries:
                if entry.flag_bits & 1:
                    raise SourceError(f"{entry.filename} is encrypted: extract the archive first")
                with zip_archive.open(entry) as content:
                    yield _Member(entry.filename, entry.file_size, content)
            return
        stream = open_decompressed(reader).open_remainder()
        # `ignore_zeros` continues into concatenated archives, and to the checksum of the compression.
        with tarfile.open(fileobj=stream, mode="r|", ignore_zeros=True) as tar_archive:
            for member in tar_archive:
                if not member.isdir():
                    yield _Member(
                        member.name, member.size, tar_archive.extractfile(member) if member.isfile() else None
                    )


def _check_limits(member_count: int, byte_count: int, max_bytes: int) -> None:
    if member_count > MAX_ARCHIVE_MEMBERS:
        raise SourceError(f"the archive has more than {MAX_ARCHIVE_MEMBERS:,} files: extract it first")
    if byte_count > max_bytes:
        raise SourceError(
            f"the archive expands to more than {max_bytes >> 20:,} MiB, half of the free space in "
            f"{tempfile.gettempdir()}: extract it first, or set TMPDIR"
        )
