"""A source for files, directories and globs.

A partition is a file, or a rotated set named by its live file.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from stream_connectors.contract import (
    TEXT_COLUMN,
    Batch,
    Position,
    Range,
    ReadOptions,
    Source,
    SourceError,
    empty_batch,
)
from stream_connectors.files.archives import get_display_name
from stream_connectors.files.finished_files import FinishedFiles
from stream_connectors.files.listing import FileListing
from stream_connectors.files.open_file import READ_ERRORS, OpenFile
from stream_connectors.files.rotated_set import RotatedFileSet
from stream_connectors.files.rotation import COMPRESSION_SUFFIX_PATTERN, DirectoryListing, parse_rotated_name
from stream_connectors.files.tail import follow_file_set
from stream_connectors.formats.dispatch import describe_error
from stream_connectors.formats.framing import ChunkEnd
from stream_connectors.formats.peekable import PREFIX_FINGERPRINT_BYTES
from stream_connectors.schema import match_name_case

MAX_OPEN_FILES = 200
"""Keeps followed files well below the usual limit of 1,024 file descriptors."""
_MIN_RANGE_FRACTION = 0.9
"""Chunks end at record boundaries, so a range is closed slightly below the requested size."""


class FileSource(Source):
    def __init__(self, listing: FileListing, options: ReadOptions) -> None:
        self.listing = listing
        self.options = options
        self.file_sets: dict[str, RotatedFileSet] = {}
        self.directory_listings: dict[Path, DirectoryListing] = {}
        self.latest_positions: dict[str, Position] = {}
        """The latest position of each partition, which identifies a renamed file."""
        self.partitions_by_file: dict[int | str, set[str]] = {}
        """The partitions that have read a file, keyed by inode and by name."""
        self.file_keys: dict[str, set[int | str]] = {}
        """The keys of `partitions_by_file` under which each partition is listed."""
        self.canonical_column_names: dict[str, str] = {name.casefold(): name for name in options.columns}
        self.open_file_sets: dict[str, RotatedFileSet] = {}
        """The sets that keep a file open, least recently read first."""
        self.forgotten_names: set[str] = set()
        """Absent from the next listing in any case, so that a file that returns gets a new reader."""
        self.selected_paths: dict[Path, None] = {}
        self.is_excluded: Callable[[Path], bool] = lambda _: False
        """Whether another source has read a file."""
        self.partitions()

    def files(self) -> list[Path]:
        return list(self.listing.paths)

    def partitions(self) -> list[str]:
        if self.file_sets and not self.options.follow:
            return list(self.file_sets)
        paths = self.listing.refresh_paths() if self.options.follow else self.listing.paths
        self.selected_paths = dict.fromkeys(paths)
        explicit_paths = set(self.listing.root_paths)
        groups: dict[Path, list[Path]] = {}
        for file in paths:
            parsed_name = parse_rotated_name(file.name)
            is_member = parsed_name and not self._has_unrelated_plain_file(file)
            groups.setdefault(
                file.with_name(parsed_name[0]) if parsed_name and is_member else file, []
            ).append(file)
        for live_path, group in groups.items():
            if get_display_name(live_path) in self.file_sets and live_path in self.selected_paths:
                continue
            listing = self._get_directory_listing(live_path.parent)
            members = [member.path for member in listing.list_set_files(live_path.name)]
            for path in self._get_partition_paths(
                live_path, group, members, bool(explicit_paths & set(group))
            ):
                if get_display_name(path) not in self.file_sets and not self.is_excluded(path):
                    self.file_sets[get_display_name(path)] = self._create_file_set(
                        path, path in explicit_paths
                    )
        names = [name for name in self.file_sets if name not in self.forgotten_names]
        self.forgotten_names.clear()
        return names

    def _create_file_set(self, path: Path, is_explicit: bool) -> RotatedFileSet:
        listing = self._get_directory_listing(path.parent)
        excluded_mtimes = {}
        for member in listing.list_set_files(path.name):
            if member.path != path and member.path not in self.selected_paths:
                with suppress(FileNotFoundError):
                    excluded_mtimes[member.path] = member.path.stat().st_mtime_ns
        finished_files = FinishedFiles(lambda member_path: member_path in self.selected_paths)
        return RotatedFileSet(path, listing, self.options, is_explicit, excluded_mtimes, finished_files)

    def _get_directory_listing(self, directory: Path) -> DirectoryListing:
        return self.directory_listings.setdefault(directory, DirectoryListing(directory))

    def _has_unrelated_plain_file(self, path: Path) -> bool:
        """Return whether `path` is compressed, and a file with its plain name has other content.

        Only the plain file belongs to the rotated set, as it is normally the one being compressed.
        """
        plain_path = path.with_name(COMPRESSION_SUFFIX_PATTERN.sub("", path.name))
        if plain_path == path or not plain_path.exists():
            return False
        with suppress(*READ_ERRORS):
            stat_result = path.stat()
            prefix = OpenFile(path).reader.peek_bytes(PREFIX_FINGERPRINT_BYTES)
            # Rotation may rename either file between the two reads.
            return not OpenFile(plain_path).prefix.startswith(prefix) and path.stat() == stat_result
        return False

    def _get_partition_paths(
        self, live_path: Path, group: list[Path], members: list[Path], is_explicit: bool
    ) -> list[Path]:
        """Return `[live_path]` if `group` is a contiguous rotated set, else the separate paths."""
        selected_paths = set(group)
        selected_members = [path for path in members if path in selected_paths]
        name = get_display_name(live_path)
        is_known_set = name in self.file_sets or (name in self.latest_positions and not is_explicit)
        is_mid_rotation = (
            not is_explicit
            and not live_path.exists()
            and live_path.suffix == ".log"
            and group[0].name.startswith(live_path.name)
        )
        if (
            is_known_set
            or is_mid_rotation
            or (
                live_path in selected_paths
                and (not is_explicit or selected_members == members[len(members) - len(selected_members) :])
            )
        ):
            return [live_path]
        return selected_members if live_path.exists() else group

    def resuming(self, positions: Mapping[str, Position]) -> None:
        for name, position in positions.items():
            if "inode" in position:
                self._record_position(name, position)
                for column in position.get("layout", {}).get("details", {}).get("names", ()):
                    self.canonical_column_names.setdefault(column.casefold(), column)
        self.file_sets.clear()
        self.partitions()

    def read(self, partition: str, position: Position | None = None) -> Iterator[Batch]:
        file_set = self._seek_file_set(partition, position)
        if not self.options.follow:
            batches = self._read_file_set(file_set, ChunkEnd.END)
        else:
            if file_set.is_explicit and not file_set.list_files():
                yield empty_batch(position, f"{partition}: no such file yet; waiting for it")
            batches = follow_file_set(file_set, partial(self._read_file_set, file_set))
        if notices := self.listing.drain_notices():
            yield empty_batch(file_set.position, *notices)
        for batch in batches:
            notices = self.listing.drain_notices()
            yield replace(batch, notes=(*notices, *batch.notes)) if notices else batch
        if self.options.follow:
            self._forget_partition(partition)

    def _forget_partition(self, name: str) -> None:
        """Release the memory of a set whose files are all deleted."""
        del self.file_sets[name]
        self.forgotten_names.add(name)
        self.open_file_sets.pop(name, None)
        self.latest_positions.pop(name, None)
        for key in self.file_keys.pop(name, ()):
            self.partitions_by_file[key].discard(name)
            if not self.partitions_by_file[key]:
                del self.partitions_by_file[key]

    def read_range(self, partition: str, partition_range: Range) -> Iterator[Batch]:
        return self._read_file_set(
            self._seek_file_set(partition, partition_range["start"]), ChunkEnd.END, partition_range["end"]
        )

    def ranges(self, partition: str, size: int, position: Position | None = None) -> Iterator[Range]:
        file_set = self._seek_file_set(partition, position)
        open_files = [OpenFile(member.path) for member in file_set.list_files()]
        is_small = sum(member.path.stat().st_size for member in file_set.list_files()) <= size
        if is_small or not all(file.is_plain_text or file.prefix.startswith(b"PAR1") for file in open_files):
            yield Range(start=position, end=None)
            return
        last_position = position
        for batch in file_set.read_batches(ChunkEnd.END, scan_bytes=max(size // 4, 1)):
            if "row" not in batch.position:
                continue
            last_position = batch.position
            range_start = position or {"read": 0, "files": 0}
            if (
                last_position["files"] > range_start["files"]
                or last_position["read"] - range_start["read"] >= _MIN_RANGE_FRACTION * size
            ):
                yield Range(start=position, end=last_position)
                position = last_position
        if last_position is not position:
            yield Range(start=position, end=last_position)

    def lag(self, positions: Mapping[str, Position]) -> int:
        unread_bytes = 0
        for name, file_set in list(self.file_sets.items()):
            if file_set.path in file_set.unusable_files:
                continue
            position = positions.get(name) or {}
            for member in reversed(file_set.listing.list_set_files(file_set.path.name, max_age_seconds=1e9)):
                is_current_file = member.inode == position.get("inode")
                with suppress(FileNotFoundError):
                    if is_current_file or member.path not in file_set.excluded_mtimes:
                        unread_bytes += max(
                            member.path.stat().st_size - (position["read"] if is_current_file else 0), 0
                        )
                if is_current_file:
                    break
        return unread_bytes

    def set_aside(self, partition: str, cause: str) -> bool:
        if file_set := self.file_sets.get(partition):
            file_set.unusable_files[file_set.path] = cause
            file_set.is_suspended = True
        return file_set is not None

    def get_unusable_inputs(self) -> dict[str, str]:
        return {
            get_display_name(path): cause
            for file_set in list(self.file_sets.values())
            for path, cause in file_set.unusable_files.copy().items()
            if path.exists()
        } | self.listing.unusable_inputs

    def _seek_file_set(self, partition: str, position: Position | None) -> RotatedFileSet:
        file_set = self.file_sets[partition]
        if str(file_set.path) != partition:  # format 1 kept a name that is not UTF-8 as it is
            position = position or self.latest_positions.get(str(file_set.path))
        file_set.position = position if position and "inode" in position else None
        for other_partition in (
            self.partitions_by_file.get(file_set.position["inode"], ()) if file_set.position else ()
        ):
            if self.latest_positions[other_partition].get("from") == partition:
                file_set.transferred_inode = self.latest_positions[other_partition]["inode"]
        return file_set

    def _read_file_set(
        self, file_set: RotatedFileSet, chunk_end: ChunkEnd, end: Position | None = None
    ) -> Iterator[Batch]:
        name = file_set.name
        try:
            for batch in file_set.read_batches(
                chunk_end, end, find_inherited_position=None if end else self._find_inherited_position
            ):
                if "inode" in batch.position:
                    self._record_position(name, batch.position)
                yield replace(batch, records=self._normalize_columns(batch.records, file_set.path))
        except OSError as error:
            if not self.options.follow:
                raise SourceError(f"{name}: {describe_error(error)}") from error
            file_set.unusable_files[file_set.path] = describe_error(error)
            yield empty_batch(file_set.position, f"{name}: skipped: {describe_error(error)}")
        if file_set.open_file:
            self.open_file_sets.pop(name, None)
            self.open_file_sets[name] = file_set
            if len(self.open_file_sets) > MAX_OPEN_FILES:
                self.open_file_sets.pop(next(iter(self.open_file_sets))).open_file = None

    def _record_position(self, name: str, position: Position) -> None:
        self.latest_positions[name] = position
        for key in (name, position["inode"], position.get("left", position)["inode"]):
            self.partitions_by_file.setdefault(key, set()).add(name)
            self.file_keys.setdefault(name, set()).add(key)

    def _find_inherited_position(self, file_set: RotatedFileSet, file: OpenFile) -> Position | None:
        """Return the position that another partition reached in `file` before its renaming or compression."""
        stat_result = file.get_stat()
        uncompressed_name = COMPRESSION_SUFFIX_PATTERN.sub("", file.name)
        compressed_partitions = (
            self.partitions_by_file.get(uncompressed_name, set())
            if self.options.follow or not Path(uncompressed_name).exists()
            else set()
        )
        for name in (self.partitions_by_file.get(file.inode, set()) | compressed_partitions) - {
            file_set.name
        }:
            latest_position = self.latest_positions[name]
            path = self.file_sets[name].path if name in self.file_sets else Path(name)
            for position in (latest_position, latest_position.get("left", latest_position)):
                # A new file may reuse the inode of a deleted one, and even its content.
                is_renamed = position["inode"] == file.inode and (
                    stat_result.st_mtime_ns == position["mtime"] or stat_result.st_size > position["read"]
                )
                members = self._get_directory_listing(path.parent).list_set_files(path.name)
                has_left_set = is_renamed and all(member.inode != file.inode for member in members)
                if (has_left_set or name in compressed_partitions) and file.reopen_file().seek_position(
                    position
                ):
                    if name in self.file_sets:
                        self.file_sets[name].transferred_inode = position["inode"]
                    return position | {"inode": file.inode, "from": name}
        return None

    def _normalize_columns(self, records: pa.RecordBatch, path: Path) -> pa.RecordBatch:
        """Add Hive partition columns (`key=value` directories), and unify the letter case across files."""
        if records.schema.names == [TEXT_COLUMN]:
            return records
        path = Path(get_display_name(path))
        root = next((root for root in self.listing.root_paths[:100] if root in path.parents), path)
        for directory in path.relative_to(root).parts[:-1]:
            key, is_pair, value = map(unquote, directory.partition("="))
            if is_pair and key not in records.schema.names:
                cell = None if value == "__HIVE_DEFAULT_PARTITION__" else value
                records = records.append_column(key, pa.repeat(pa.scalar(cell, pa.string()), len(records)))
        names = records.schema.names
        canonical_names = [self.canonical_column_names.setdefault(name.casefold(), name) for name in names]
        return (
            records
            if canonical_names == names
            else records.rename_columns(match_name_case(names, canonical_names))
        )
