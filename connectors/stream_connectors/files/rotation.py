"""Group the files of a directory into rotated sets, in the order in which they were written."""

import math
import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

COMPRESSION_SUFFIX_PATTERN = re.compile(r"\.(gz|zst|zstd|bz2|xz)$")
_ROTATION_SUFFIX = r"(?:\.(?P<number>\d{1,4}|old)|[-._](?P<date>\d{4}-?\d\d-?\d\d[-_T.:\d]*?))"
_ROTATED_NAME_PATTERNS = (
    re.compile(rf"(?P<stem>.+?){_ROTATION_SUFFIX}(?P<suffix>)"),
    re.compile(rf"(?P<stem>.+?){_ROTATION_SUFFIX}(?P<suffix>\.log)"),
)
_MTIME_RESOLUTION_SECONDS = 0.05
"""A directory can change twice within one mtime tick, so a more recent mtime is not cached."""


class RotatedFile(NamedTuple):
    path: Path
    inode: int


def get_natural_sort_key(text: str) -> list[tuple[int, str]]:
    """Return a sort key that orders part-2 before part-10."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", text)]


def parse_rotated_name(name: str) -> tuple[str, tuple[int, list[tuple[int, str]]]] | None:
    """Return the live file's name and an oldest-first sort key, or None if `name` is not rotated."""
    for pattern in _ROTATED_NAME_PATTERNS:
        if match := pattern.fullmatch(COMPRESSION_SUFFIX_PATTERN.sub("", name)):
            age = int(match["number"].replace("old", "1")) + 1 if match["number"] else 0
            return match["stem"] + match["suffix"], (-age, get_natural_sort_key(match["date"] or ""))
    return None


class DirectoryListing:
    """A cached directory listing, refreshed when the directory's mtime changes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file_names: set[str] = set()
        self.rotated_names: dict[str, list[str]] = {}
        self.mtime_ns: int | None = None
        self.listed_at = -math.inf

    def list_set_paths(self, name: str, max_age_seconds: float = 0.0) -> list[Path]:
        """Return the set of the live file `name`, oldest first. The listing may be `max_age_seconds` old."""
        if time.monotonic() - self.listed_at >= max_age_seconds:
            self._refresh_listing()
        return [self.path / name for name in (*self.rotated_names.get(name, ()), name)]

    def list_set_files(self, name: str, max_age_seconds: float = 0.0) -> list[RotatedFile]:
        return _select_existing_files(self.list_set_paths(name, max_age_seconds))

    def find_by_inode(self, inode: int) -> list[RotatedFile]:
        return [
            member
            for member in _select_existing_files(self.path / name for name in self.file_names)
            if member.inode == inode
        ]

    def _refresh_listing(self) -> None:
        self.listed_at = time.monotonic()
        try:
            mtime_ns = self.path.stat().st_mtime_ns
            if mtime_ns == self.mtime_ns:
                return
            self.mtime_ns = (
                mtime_ns if abs(time.time() - mtime_ns / 1e9) > _MTIME_RESOLUTION_SECONDS else None
            )
            self.file_names = set(os.listdir(self.path))  # noqa: PTH208
        except OSError:  # a file may be readable in an unlistable directory
            self.file_names = set()
            self.mtime_ns = None
        rotated_files = defaultdict(list)
        for name in self.file_names:
            # While a file is being compressed both exist, and only the uncompressed one is complete.
            if (parsed_name := parse_rotated_name(name)) and (
                (uncompressed_name := COMPRESSION_SUFFIX_PATTERN.sub("", name)) == name
                or uncompressed_name not in self.file_names
            ):
                rotated_files[parsed_name[0]].append((parsed_name[1], name))
        self.rotated_names = {
            live_name: [name for _, name in sorted(names)] for live_name, names in rotated_files.items()
        }


def _select_existing_files(paths: Iterable[Path]) -> list[RotatedFile]:
    members = []
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            stat_result = path.stat()
            members += [RotatedFile(path, stat_result.st_ino)] if stat.S_ISREG(stat_result.st_mode) else []
    return members
