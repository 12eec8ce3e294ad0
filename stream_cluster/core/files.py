"""Error reporting for writes to the state and output directories."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from stream_cluster.errors import StateError


@contextmanager
def translate_write_errors(path: object) -> Iterator[None]:
    """Convert an I/O or SQLite error, typically a full disk, to a one-line `StateError`."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise StateError(
            f"{path}: cannot write: {cause}. A restart resumes from the last checkpoint"
        ) from None
