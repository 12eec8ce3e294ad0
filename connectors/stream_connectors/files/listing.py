"""Expand paths, directories, archives and globs into files, and name what is left out."""

import glob
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from stream_connectors.contract import SourceError
from stream_connectors.files.archives import ARCHIVE_CACHE, ARCHIVE_NAME_PATTERN, get_display_name
from stream_connectors.files.rotation import get_natural_sort_key

MAX_LISTED_NAMES = 20
"""Bounds the length of one message."""
MIN_TEMPORARY_FILE_AGE_SECONDS = 60
"""In a followed directory, a younger temporary file is about to be renamed, and is not reported."""
_TEMPORARY_NAME = re.compile(r"(\.(tmp|temp|part|partial|crdownload|crc|swp|lock|pid)|~)$")
_AUXILIARY_NAME = re.compile(r"^[._]|^(README|LICEN[CS]E)(\.md|\.txt)?$")
_IGNORED_CAUSE = "hidden, temporary or auxiliary names; name a file to read it"


def resolve_path(name: str) -> Path:
    """Return a canonical absolute path. A symlink to a file is not resolved, as its target may change."""
    path = Path(name).expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def is_glob(path: Path) -> bool:
    return glob.has_magic(str(path)) and not path.exists()


class FileListing:
    """The files that `names` select, in natural order. With `follow`, they may be missing or unusable."""

    def __init__(self, names: Sequence[str], follow: bool) -> None:
        self.root_paths = [resolve_path(name) for name in names]
        self.follow = follow
        self.paths: list[Path] = []
        self.unusable_inputs: dict[str, str] = {}
        """The cause for each archive or directory that cannot be opened."""
        self.omitted_paths: dict[Path, str] = {}
        self.reported_paths: set[Path] = set()
        for name, root in zip(names, self.root_paths, strict=True):
            paths = list(self._iter_root_files(root))
            self.paths += paths
            if not (follow and (root.parent.is_dir() or is_glob(root))):
                self._check_root_files(name, root, paths)
        self.paths = list(dict.fromkeys(self.paths))

    def refresh_paths(self) -> list[Path]:
        ARCHIVE_CACHE.delete_stale_extractions()
        self.omitted_paths = {}
        self.paths = list(
            dict.fromkeys(path for root in self.root_paths for path in self._iter_root_files(root))
        )
        omitted_names = set(map(get_display_name, self.omitted_paths))
        self.unusable_inputs = {
            name: cause for name, cause in self.unusable_inputs.items() if name in omitted_names
        }
        self.reported_paths &= {*self.omitted_paths, *self.paths}
        return self.paths

    def drain_notices(self) -> list[str]:
        """Return a message for each cause for which paths have been left out since the last call."""
        if self.reported_paths.issuperset(self.omitted_paths):
            return []
        names_by_cause: dict[str, list[str]] = {}
        selected_paths = set(self.paths)
        for path, cause in self.omitted_paths.items():
            if path not in self.reported_paths and not (cause == _IGNORED_CAUSE and path in selected_paths):
                names_by_cause.setdefault(cause, []).append(get_display_name(path))
        self.reported_paths.update(self.omitted_paths)
        return [f"{_format_names(names)}: skipped: {cause}" for cause, names in names_by_cause.items()]

    def _check_root_files(self, name: str, root: Path, paths: list[Path]) -> None:
        if not paths:
            container = "archive" if root.is_file() else "directory"
            cause = "no file matches" if is_glob(root) else f"the {container} contains no files"
            raise SourceError("; ".join([f"{name}: {cause}", *self.drain_notices()]))
        if not paths[0].exists():
            raise SourceError(f"{name}: No such file or directory")

    def _iter_root_files(self, root: Path) -> Iterator[Path]:
        if not is_glob(root):
            yield from self._iter_directory_files(root) if root.is_dir() else self._expand_archive(root)
            return
        for match in sorted(glob.glob(str(root), recursive=True), key=get_natural_sort_key):  # noqa: PTH207
            if (path := resolve_path(match)).is_dir():
                yield from self._iter_directory_files(path)
            elif path.is_file():
                yield from self._expand_archive(path) if ARCHIVE_NAME_PATTERN.search(match) else [path]

    def _iter_directory_files(self, root: Path, is_extracted: bool = False) -> Iterator[Path]:
        for directory, subdirectories, names in os.walk(root, onerror=self._handle_listing_error):
            subdirectories[:] = self._select_names(directory, subdirectories)
            for name in subdirectories:
                if (path := Path(directory, name)).is_symlink():
                    self.omitted_paths[path] = "a link to a directory; name it to read it"
            for name in self._select_names(directory, names):
                path = Path(directory, name)
                if ARCHIVE_NAME_PATTERN.search(name) and not is_extracted and path.is_file():
                    yield from self._expand_archive(path)
                elif path.is_file():
                    yield path
                elif os.path.lexists(path):
                    self.omitted_paths[path] = "not a regular file"

    def _select_names(self, directory: str, names: list[str]) -> list[str]:
        """Return the names that are read, in order, and record the others unless they are empty files."""
        selected_names = []
        for name in sorted(names, key=get_natural_sort_key):
            if not (_TEMPORARY_NAME.search(name) or _AUXILIARY_NAME.search(name)):
                selected_names.append(name)
                continue
            with suppress(OSError):
                stat_result = Path(directory, name).stat()
                is_recent = time.time() - stat_result.st_mtime < MIN_TEMPORARY_FILE_AGE_SECONDS
                if stat_result.st_size and not (self.follow and is_recent and _TEMPORARY_NAME.search(name)):
                    self.omitted_paths[Path(directory, name)] = _IGNORED_CAUSE
        return selected_names

    def _expand_archive(self, path: Path) -> Iterator[Path]:
        """Yield the members of `path` if it is an archive, and otherwise `path`."""
        try:
            extraction = ARCHIVE_CACHE.extract_archive(path)
        except OSError:  # the reader reports it, or waits for the file
            yield path
            return
        if extraction.error:
            self._set_aside(path, extraction.error)
        elif extraction.directory:
            for name in extraction.omitted_names:
                self.omitted_paths[path / name.lstrip("/")] = "not a regular file within the archive"
            yield from self._iter_directory_files(extraction.directory, is_extracted=True)
        else:
            yield path

    def _handle_listing_error(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            self._set_aside(Path(error.filename), error.strerror or str(error))

    def _set_aside(self, path: Path, cause: str) -> None:
        if not self.follow:
            raise SourceError(f"{get_display_name(path)}: {cause}")
        self.omitted_paths[path] = cause
        self.unusable_inputs = self.unusable_inputs | {get_display_name(path): cause}


def _format_names(names: list[str]) -> str:
    remainder = f" and {len(names) - MAX_LISTED_NAMES:,} more" * (len(names) > MAX_LISTED_NAMES)
    return ", ".join(names[:MAX_LISTED_NAMES]) + remainder
