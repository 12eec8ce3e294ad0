"""Read a file or a rotated set from a position that survives renaming, copying and compression.

In addition to the format's keys, a position has the file's `inode` and `mtime`, the number of bytes `read`,
and the number of earlier `files` in the set. The fingerprints (`marks`) identify the file. `unread` says
that it had more data. `finished_files` describes the keys `finished` and `since`.
"""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from stream_connectors.contract import Batch, Position, ReadOptions, SourceError, empty_batch
from stream_connectors.files.archives import get_display_name
from stream_connectors.files.finished_files import (
    FinishedFiles,
    add_finished_file,
    get_file_position,
    get_listing_start,
)
from stream_connectors.files.open_file import READ_ERRORS, OpenFile
from stream_connectors.files.rewrites import find_resumption
from stream_connectors.files.rotation import DirectoryListing, RotatedFile
from stream_connectors.formats.dispatch import describe_error, read_stream
from stream_connectors.formats.framing import ChunkEnd
from stream_connectors.formats.peekable import compute_fingerprint
from stream_connectors.formats.signatures import UnsupportedFormatError

ROTATION_GRACE_SECONDS = 0.2
"""How long a writer may keep appending to a file after its successor has data."""
MAX_REWRITE_WAIT_SECONDS = 5.0
"""A replaced file that is still being written after this long is compared as it is."""


class FileRotatedError(Exception):
    """The files changed during a read, so the position must be located again."""


@dataclass
class RotatedFileSet:
    """A live file and its rotated predecessors (its members), read oldest first as one partition."""

    path: Path
    """The path of the live file."""
    listing: DirectoryListing
    options: ReadOptions
    is_explicit: bool
    """Whether the user named the file itself, rather than its directory or a glob."""
    excluded_mtimes: dict[Path, int]
    """The modification times of the older members that the user did not select."""
    finished_files: FinishedFiles
    position: Position | None = None
    """The position after the last batch."""
    open_file: OpenFile | None = None
    """The file of `position`, kept open in case it is deleted or moved."""
    transferred_inode: int | None = None
    """The inode of a file that was renamed and is now another partition."""
    unusable_files: dict[Path, str] = field(default_factory=dict)
    """The cause for each member that is set aside."""
    is_suspended: bool = False
    """Whether the consumer has set the files aside until they change."""
    is_deleted: bool = False
    """Whether the file of `position` was seen to be gone after it had been read completely."""
    replaced_at: float = math.inf
    """The monotonic time at which the file of `position` was first missing."""

    @property
    def name(self) -> str:
        return get_display_name(self.path)

    def list_files(self) -> list[RotatedFile]:
        return self.listing.list_set_files(self.path.name)

    def read_batches(
        self,
        chunk_end: ChunkEnd,
        end: Position | None = None,
        scan_bytes: int | None = None,
        find_inherited_position: InheritedPositionFinder | None = None,
    ) -> Iterator[Batch]:
        """Yield records from `position` to `end`, or to the end of the newest file, given by `chunk_end`."""
        while True:
            try:
                yield from self._read_files(chunk_end, end, scan_bytes, find_inherited_position)
                return
            except FileRotatedError:
                continue

    def _read_files(
        self,
        chunk_end: ChunkEnd,
        end: Position | None,
        scan_bytes: int | None,
        find_inherited_position: InheritedPositionFinder | None,
    ) -> Iterator[Batch]:
        members = self.list_files()
        current_file, later_files = (
            self._locate_position(self.position, members)
            if self.position
            else (None, self._select_initial_files(members, end))
        )
        if current_file and any(member.inode == current_file.inode for member in members):
            earlier_files = members[: len(members) - len(later_files) - 1]
            yield from self._read_earlier_files(earlier_files, members, end, chunk_end, scan_bytes)
        start = self.position
        file_index = start["files"] + (current_file is None) if start else 0
        # The live file may be a new version of a file that has left the set.
        replaced_position = start if current_file is None else None
        if replaced_position and self._is_being_rewritten(later_files):
            return
        notes = self._report_missing_file(replaced_position, later_files) if replaced_position else []
        while current_file or later_files:
            if current_file is None:
                current_file = self._open_file(later_files[0], members)
                later_files = later_files[1:]
                start = find_inherited_position(self, current_file) if find_inherited_position else None
                may_be_rewritten = replaced_position and not start and current_file.path == self.path
                resumed = self._resume_rewritten_file(current_file) if may_be_rewritten else None
                if resumed is not None:
                    yield resumed
                    start = self.position
                    file_index = resumed.position["files"]
                    notes = []
            has_successor = any(
                _get_file_size(member) for member in later_files
            ) and not self._is_in_grace_period(current_file, later_files)
            stop = end if end and file_index >= end["files"] else None
            for batch in self._read_file(
                current_file, start, stop, ChunkEnd.END if has_successor else chunk_end, scan_bytes
            ):
                position = (
                    self._advance_position(batch, current_file, file_index)
                    if batch.position
                    else self.position
                )
                position = stop if _has_reached_end(batch, stop) else position
                yield replace(batch, position=position or {}, notes=(*notes, *batch.notes))
                notes = []
            if stop or not has_successor:
                break
            members = self.list_files()
            later_files = self._list_files_after(current_file, members)
            is_member = any(member.inode == current_file.inode for member in members)
            replaced_position = None if is_member else self.position
            file_index = file_index + 1
            current_file = None
        if notes:
            yield empty_batch(self.position, *notes)

    def _read_earlier_files(
        self,
        earlier_files: list[RotatedFile],
        members: list[RotatedFile],
        end: Position | None,
        chunk_end: ChunkEnd,
        scan_bytes: int | None,
    ) -> Iterator[Batch]:
        """Yield the new records of the members before the current one, which other writers may have open."""
        for member in earlier_files:
            assert self.position
            if not self.finished_files.may_have_new_data(member, _get_file_stat(member), self.position):
                continue
            file = self._open_file(member, members)
            is_unread, start = self.finished_files.locate_file(file, self.position)
            stop = self.finished_files.locate_file(file, end)[1] if end else None
            if not is_unread or (end and (stop is None or (start and start["row"] >= stop["row"]))):
                continue
            for batch in self._read_file(file, start, stop, chunk_end, scan_bytes):
                if batch.position:
                    self.position = add_finished_file(self.position, batch.position, start)
                    self.position |= {"origin": file.name, "files": self.position["files"] + (start is None)}
                    start = batch.position
                yield replace(batch, position=self.position)

    def _is_being_rewritten(self, later_files: list[RotatedFile]) -> bool:
        """Return whether to wait until a replaced file is complete, so that its content can be compared."""
        now = time.monotonic()
        self.replaced_at = min(self.replaced_at, now)
        return (
            self.options.follow
            and [member.path for member in later_files] == [self.path]
            and abs(time.time() - _get_mtime_ns(later_files[0]) / 1e9) < ROTATION_GRACE_SECONDS
            and now - self.replaced_at < MAX_REWRITE_WAIT_SECONDS
        )

    def _resume_rewritten_file(self, file: OpenFile) -> Batch | None:
        """If `file` repeats the records before `position`, move that into it, and return an empty batch."""
        assert self.position
        resumption = find_resumption(self.position, file, self.options)
        if resumption is None:
            return None
        file.reader.skip_bytes(resumption.position.get("offset", 0))
        batch = file.add_file_position(empty_batch(resumption.position), None)
        notes = [f"{file.name}: {resumption.notice}"] if resumption.notice else []
        return empty_batch(self._advance_position(batch, file, self.position["files"]), *notes)

    def _read_file(
        self,
        file: OpenFile,
        start: Position | None,
        end: Position | None,
        chunk_end: ChunkEnd,
        scan_bytes: int | None,
    ) -> Iterator[Batch]:
        if not file.is_plain_text and chunk_end is ChunkEnd.MORE:
            return  # a compressed or binary file is read only when complete
        fingerprints = start["marks"] if start else [compute_fingerprint(file.prefix, 0)]
        initial_transferred_inode = self.transferred_inode
        chunk_end = chunk_end if file.is_plain_text else ChunkEnd.END
        if start and "from" in start and start["inode"] not in _get_inodes(self.position):
            yield empty_batch(
                start, f"{file.name}: renamed from {start['from']}; resuming at the saved position"
            )
        try:
            for batch in read_stream(file.reader, file.name, self.options, start, end, chunk_end, scan_bytes):
                if not file.has_fingerprints(fingerprints):
                    raise FileRotatedError
                if file.inode == self.transferred_inode != initial_transferred_inode:
                    return
                fingerprints = batch.position["marks"]
                if not self.is_suspended:
                    self.unusable_files.pop(file.path, None)
                yield file.add_file_position(batch, start)
            if not file.has_fingerprints(fingerprints):
                raise FileRotatedError
        except READ_ERRORS as error:
            if not file.has_fingerprints(fingerprints):
                raise FileRotatedError from None
            is_foreign_file = isinstance(error, UnsupportedFormatError) and not self.is_explicit
            if not (self.options.follow or is_foreign_file):
                raise SourceError(f"{file.name}: {describe_error(error)}") from error
            self.unusable_files[file.path] = describe_error(error)
            yield empty_batch(None, f"{file.name}: skipped: {describe_error(error)}")

    def _advance_position(self, batch: Batch, file: OpenFile, file_index: int) -> Position:
        """Update `position`. `left` keeps the previous file's end, which may reappear outside the set."""
        if self.position is None:
            set_keys = {"since": max(self.excluded_mtimes.values(), default=0)}
        else:
            previous = self.position | {"since": get_listing_start(self.position)}
            if previous["files"] != file_index:
                previous = add_finished_file(previous, previous, None) | {"left": get_file_position(previous)}
                self.transferred_inode = None
            set_keys = {key: previous[key] for key in ("left", "finished", "since") if key in previous}
        self.position = batch.position | set_keys | {"files": file_index}
        self.open_file = file if self.options.follow else None
        self.replaced_at = math.inf
        self.is_deleted = False
        return self.position

    def _open_file(self, member: RotatedFile, members: list[RotatedFile]) -> OpenFile:
        try:
            file = OpenFile(member.path)
        except FileNotFoundError:
            self.listing.mtime_ns = None
            raise FileRotatedError from None
        if self.list_files() != members:
            raise FileRotatedError
        return file

    def _select_initial_files(self, members: list[RotatedFile], end: Position | None) -> list[RotatedFile]:
        """Return the members to read when there is no saved position."""
        if end:
            end_file, later_files = self._locate_position(end, members)
            start_index = len(members) - len(later_files) - end["files"] - 1
            if end_file and start_index < 0 and not end["files"]:
                return [RotatedFile(end_file.path, end_file.inode)]
            if end_file is None or start_index < 0:
                raise SourceError(f"{self.name}: the file has changed or was removed since the first pass")
            return members[start_index:]
        newest_excluded_mtime = max(self.excluded_mtimes.values(), default=-1)
        return (
            members[len(self.excluded_mtimes) :]
            if self._has_unchanged_exclusions(members)
            else _select_newer_files(members, newest_excluded_mtime, self.path)
        )

    def _has_unchanged_exclusions(self, members: list[RotatedFile]) -> bool:
        return all(
            self.excluded_mtimes.get(member.path) == _get_mtime_ns(member)
            for member in members[: len(self.excluded_mtimes)]
        )

    def _locate_position(
        self, position: Position, members: list[RotatedFile]
    ) -> tuple[OpenFile | None, list[RotatedFile]]:
        """Return the file that `position` belongs to (None if it no longer exists), and the later files."""
        inode = position["inode"]
        same_inode_files = [member for member in members if member.inode == inode]
        if not same_inode_files and inode != self.transferred_inode:
            moved_file = (
                self.open_file.reopen_file() if self.open_file and self.open_file.inode == inode else None
            )
            moved_file = moved_file or next(
                (self._open_file(member, members) for member in self.listing.find_by_inode(inode)), None
            )
            if moved_file and moved_file.seek_position(position):
                return moved_file, self._list_files_after(moved_file, members, position)
        for member in _iter_by_likelihood(members, same_inode_files, position["mtime"]):
            file = self._open_file(member, members)
            with suppress(*READ_ERRORS):
                if file.seek_position(position):
                    return file, members[members.index(member) + 1 :]
        return None, self._list_files_after_removed(position, position["mtime"], members)

    def _list_files_after(
        self, file: OpenFile, members: list[RotatedFile], position: Position | None = None
    ) -> list[RotatedFile]:
        for index, member in enumerate(members):
            if member.inode == file.inode:
                return members[index + 1 :]
        return self._list_files_after_removed(position or self.position, file.get_stat().st_mtime_ns, members)

    def _list_files_after_removed(
        self, position: Position | None, mtime: int, members: list[RotatedFile]
    ) -> list[RotatedFile]:
        """Return the successors of a removed file: those after its copy, or else those modified later."""
        for member in _iter_by_likelihood(members, [], mtime) if position else ():
            with suppress(*READ_ERRORS):
                if (
                    position
                    and member.path != self.path
                    and self._open_file(member, members).is_copy(position)
                ):
                    return members[members.index(member) + 1 :]
        return _select_newer_files(members, mtime, self.path)

    def _is_in_grace_period(self, file: OpenFile, later_files: list[RotatedFile]) -> bool:
        stat_result = file.get_stat()
        is_recently_modified = abs(time.time() - stat_result.st_mtime) < ROTATION_GRACE_SECONDS
        return (
            self.options.follow
            and len(later_files) == 1
            and stat_result.st_nlink > 0
            and is_recently_modified
        )

    def _report_missing_file(self, position: Position, later_files: list[RotatedFile]) -> list[str]:
        """Return a notice of data loss, unless the file of `position` was renamed, or deleted when read."""
        self.is_deleted = self.is_deleted or not (later_files or position.get("unread"))
        if self.is_deleted or position["inode"] == self.transferred_inode:
            return []
        location = f"line {position['line']}" if "line" in position else f"row {position['row']}"
        change = "replaced or truncated" if later_files else "deleted"
        return [f"{self.name}: input gap: the file was {change}; any data from {location} on is lost"]


InheritedPositionFinder = Callable[[RotatedFileSet, OpenFile], Position | None]
"""Returns the position in a new file that was already read under another name, or None."""


def _get_inodes(position: Position | None) -> list[int]:
    return [file["inode"] for file in (position, *position.get("finished", ()))] if position else []


def _has_reached_end(batch: Batch, end: Position | None) -> bool:
    return end is not None and batch.position.get("row") == end["row"]


def _iter_by_likelihood(
    members: list[RotatedFile], same_inode_files: list[RotatedFile], mtime: int
) -> Iterator[RotatedFile]:
    """Yield candidates for a position's file: same inode, then newer files, then older ones."""
    yield from same_inode_files
    newer_files = _select_newer_files(members, mtime - 1, None)
    yield from (
        member
        for member in (*newer_files, *reversed(members[: len(members) - len(newer_files)]))
        if member not in same_inode_files
    )


def _select_newer_files(members: list[RotatedFile], mtime: int, live_path: Path | None) -> list[RotatedFile]:
    start_index = len(members)
    while start_index and (
        members[start_index - 1].path == live_path or _get_mtime_ns(members[start_index - 1]) > mtime
    ):
        start_index -= 1
    return members[start_index:]


def _get_file_stat(member: RotatedFile) -> os.stat_result:
    try:
        return member.path.stat()
    except FileNotFoundError:
        raise FileRotatedError from None


def _get_mtime_ns(member: RotatedFile) -> int:
    return _get_file_stat(member).st_mtime_ns


def _get_file_size(member: RotatedFile) -> int:
    return _get_file_stat(member).st_size
