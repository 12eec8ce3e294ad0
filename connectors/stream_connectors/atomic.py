"""Atomic, durable file replacement: after a crash, a file has either its old or its new content."""

import fcntl
import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PRIVATE_FILE_MODE = 0o600
PRIVATE_DIRECTORY_MODE = 0o700
"""Only the owner has access to what holds records."""


def fsync_path(path: Path) -> None:
    """Flush the content of a file, or the entries of a directory, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def atomic_rename(temporary_path: Path, path: Path) -> None:
    """Flush `temporary_path`, rename it to `path`, and flush the directory entry."""
    fsync_path(temporary_path)
    temporary_path.replace(path)
    fsync_path(path.parent)


@contextmanager
def write_atomically(path: str | os.PathLike[str], mode: int = 0o666) -> Iterator[Path]:
    """Yield an empty temporary file beside `path`, which replaces `path` if the block succeeds.

    The file gets the permissions `mode`, less the umask and less those that an existing `path` lacks. It is
    removed on failure. Close it before the block ends. Concurrent writers have separate files, and the last
    to finish wins.
    """
    path = Path(path)
    _delete_abandoned_files(path)
    with suppress(FileNotFoundError):
        mode &= path.stat().st_mode | PRIVATE_FILE_MODE
    temporary_path = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield temporary_path
        atomic_rename(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)
        os.close(descriptor)


def _delete_abandoned_files(path: Path) -> None:
    """Delete the temporary files of killed writers. A live writer holds a lock on its file."""
    for temporary_path in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError), temporary_path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            temporary_path.unlink()
