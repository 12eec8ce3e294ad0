"""Remember the ends of a rotated set's earlier files, which may prove to be written side by side.

A position lists them under `finished`. Files last modified before `since` (in ns) may have been read without
being listed.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stream_connectors.contract import Position
from stream_connectors.files.open_file import READ_ERRORS, OpenFile
from stream_connectors.files.rotation import RotatedFile
from stream_connectors.formats.peekable import PREFIX_FINGERPRINT_BYTES

MAX_FINISHED_FILES = 256
"""Bounds a position. The least recently read file is dropped first."""
MIN_SHORT_FILE_AGE_SECONDS = 0.3
"""A younger file that is shorter than a fingerprint may be the start of a copy."""
_SET_KEYS = ("left", "finished", "since", "origin")


def get_file_position(position: Position) -> Position:
    return {key: value for key, value in position.items() if key not in _SET_KEYS}


def get_listing_start(position: Position) -> int:
    """Return `since`. Format 1 lists no finished files."""
    return int(position["since" if "since" in position else "mtime"])


def add_finished_file(position: Position, file_position: Position, replaced: Position | None) -> Position:
    """Return `position` with `file_position` in its list, in place of the entry `replaced`."""
    entries = [entry for entry in position.get("finished", ()) if entry != replaced]
    entries.append(get_file_position(file_position))
    since = get_listing_start(position)
    if len(entries) > MAX_FINISHED_FILES:
        del entries[0]
        since = max(since, entries[0]["mtime"], entries[1]["mtime"])  # a copy is newer than its original
    return position | {"finished": entries, "since": since}


class FinishedFiles:
    """Finds the unread data of earlier files. `is_selected` says whether the user's names include a path."""

    def __init__(self, is_selected: Callable[[Path], bool]) -> None:
        self.is_selected = is_selected
        self.exhausted_versions: dict[int, tuple[int, int]] = {}
        """The size and mtime, by inode, of the files that were found to have nothing new."""

    def may_have_new_data(self, member: RotatedFile, stat_result: os.stat_result, position: Position) -> bool:
        """Decide without opening the file."""
        if self.exhausted_versions.get(member.inode) == (stat_result.st_size, stat_result.st_mtime_ns):
            return False
        for entry in reversed(position.get("finished", ())):
            if entry["inode"] == member.inode:
                is_modified = entry["mtime"] != stat_result.st_mtime_ns
                return bool(is_modified or stat_result.st_size > entry["read"])
        return stat_result.st_size > 0 and self._may_be_new(member.path, stat_result, position)

    def locate_file(self, file: OpenFile, position: Position) -> tuple[bool, Position | None]:
        """Return whether `file` has unread data, and its entry in `position`: None for a new file."""
        stat_result = file.get_stat()
        entries = sorted(position.get("finished", ()), key=lambda entry: entry["inode"] != file.inode)
        for entry in entries if file.is_plain_text else ():
            if "layout" in entry and file.has_fingerprints(entry["marks"]):
                if stat_result.st_size <= entry["read"]:
                    self._mark_exhausted(stat_result)
                return stat_result.st_size > entry["read"], entry
        is_recent = abs(time.time() - stat_result.st_mtime) < MIN_SHORT_FILE_AGE_SECONDS
        if is_recent and stat_result.st_size < PREFIX_FINGERPRINT_BYTES:
            return False, None
        is_new = False
        with suppress(*READ_ERRORS):
            is_new = self._may_be_new(file.path, stat_result, position) and not _is_copy_of_any(
                file, [position, *entries]
            )
        if not is_new:
            self._mark_exhausted(stat_result)
        return is_new, None

    def _may_be_new(self, path: Path, stat_result: os.stat_result, position: Position) -> bool:
        return stat_result.st_mtime_ns > get_listing_start(position) and self.is_selected(path)

    def _mark_exhausted(self, stat_result: os.stat_result) -> None:
        if len(self.exhausted_versions) > 4 * MAX_FINISHED_FILES:
            self.exhausted_versions.clear()
        self.exhausted_versions[stat_result.st_ino] = (stat_result.st_size, stat_result.st_mtime_ns)


def _is_copy_of_any(file: OpenFile, positions: list[Position]) -> bool:
    """A compressed file is compared by its prefix only, since it does not grow."""
    if file.is_plain_text:
        return any(file.reopen_file().is_copy(position) for position in positions)
    reopened_file = file.reopen_file()
    prefixes = sorted(position["marks"][0] for position in positions)
    return any(reopened_file.reader.has_fingerprints([prefix]) for prefix in prefixes)
