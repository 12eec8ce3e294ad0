"""The state directory. Checkpoint files are immutable, so reading a live directory needs no lock."""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stream_cluster.core.files import translate_write_errors
from stream_cluster.errors import StateError
from stream_cluster.state.checkpoint import Checkpoint, CorruptCheckpointError, read_verified_rows
from stream_cluster.state.overrides import ClusterOverrides
from stream_connectors.atomic import PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE, write_atomically

MAX_CHECKPOINTS = 2
"""The latest, and one to fall back on."""
OVERRIDES_FILE_NAME = "edits.json"
INGEST_QUEUE_FILE_NAME = "inbox.sqlite"


class StateDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.warnings: list[str] = []
        """A message for each corrupt file that was found."""
        self.stream_id: str | None = None
        """That of the checkpoint that was last loaded or saved."""

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Become the directory's only writer. The operating system releases the lock if the process dies."""
        self.path.mkdir(mode=PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
        entry_names = [entry.name for entry in self.path.iterdir() if entry.name != "lost+found"]
        if entry_names and "lock" not in entry_names and not self._list_checkpoints():
            raise StateError(f"{self.path}: not a state directory, and not empty: it holds {entry_names[0]}")
        self.path.chmod(PRIVATE_DIRECTORY_MODE)
        with (self.path / "lock").open("ab") as lock_file:
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StateError(f"{self.path}: another process is using this state directory") from None
            (self.path / "lock").chmod(PRIVATE_FILE_MODE)
            yield

    def load_checkpoint(self) -> Checkpoint | None:
        """Return the latest valid checkpoint, or None if the directory has never had one."""
        paths = self._list_checkpoints()
        errors = []
        for path in reversed(paths):
            try:
                checkpoint = Checkpoint.read_file(path)
            except CorruptCheckpointError as error:
                if self._list_checkpoints() != paths:  # the writer deleted it meanwhile
                    return self.load_checkpoint()
                errors.append(f"{path} is damaged ({error})")
                continue
            if errors:
                self.warnings.append(
                    f"{errors[0]}: falling back on the last good checkpoint, "
                    f"{path.name}, at {checkpoint.engine.records_read:,} records"
                )
            self.stream_id = checkpoint.runner_state.stream_id
            checkpoint.runner_state.overrides = self.load_overrides(checkpoint.runner_state.overrides)
            return checkpoint
        if errors:
            raise StateError(
                f"{errors[0]}, and no good checkpoint is left: restore the directory, or delete it"
            )
        if self._has_had_checkpoint():
            if self._list_checkpoints():  # a writer has just saved its first
                return self.load_checkpoint()
            raise StateError(
                f"{self.path}: the checkpoints of this state are missing: restore the directory, or delete it"
            )
        return None

    def verify_backup(self) -> None:
        """Warn if the checkpoint that `load_checkpoint` did not read is corrupt, so that it is replaced."""
        for path in self._list_checkpoints()[:-1] if not self.warnings else ():
            try:
                read_verified_rows(path)
            except CorruptCheckpointError as error:
                self.warnings.append(
                    f"{path} is damaged ({error}): replacing it with the last good checkpoint"
                )

    def save_checkpoint(self, checkpoint: Checkpoint, with_backup: bool = False) -> None:
        """With `with_backup`, the checkpoint to fall back on is a copy of this one."""
        with self._create_checkpoint_file() as temporary_path:
            checkpoint.write_file(temporary_path)
        self.stream_id = checkpoint.runner_state.stream_id
        if (lock_path := self.path / "lock").exists() and not lock_path.stat().st_size:
            with translate_write_errors(self.path):
                lock_path.write_text(self.stream_id)
        if with_backup:
            latest_path = self._list_checkpoints()[-1]
            with self._create_checkpoint_file() as temporary_path:
                shutil.copyfile(latest_path, temporary_path)

    @property
    def checkpoint_age_seconds(self) -> float:
        return time.time() - self._list_checkpoints()[-1].stat().st_mtime

    def load_overrides(self, fallback: ClusterOverrides) -> ClusterOverrides:
        """Read the overrides, which any process may change. Return `fallback` if there is no valid file."""
        path = self.path / OVERRIDES_FILE_NAME
        try:
            content = path.read_bytes()
            overrides = ClusterOverrides.from_json(content)
            if json.loads(content).get("stream", self.stream_id) == self.stream_id:  # format 1 had no id
                return overrides
            problem = "belongs to another state"
        except FileNotFoundError:
            return fallback
        except ValueError, KeyError, TypeError:
            problem = "is damaged"
        warning = f"{path} {problem}: using the names, merges and mutes of the last checkpoint"
        if warning not in self.warnings:
            self.warnings.append(warning)
        return fallback

    def update_overrides(
        self, fallback: ClusterOverrides, change: Callable[[ClusterOverrides], ClusterOverrides]
    ) -> ClusterOverrides:
        """Read, change and write the overrides under a lock of their own, and return the result."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            overrides = change(self.load_overrides(fallback))
            with write_atomically(self.path / OVERRIDES_FILE_NAME, PRIVATE_FILE_MODE) as temporary_path:
                temporary_path.write_text(json.dumps(vars(overrides) | {"stream": self.stream_id}))
        finally:
            os.close(descriptor)
        return overrides

    def _has_had_checkpoint(self) -> bool:
        """The first checkpoint puts its stream's id into the lock file. Format 1 has only the other files."""
        lock_path = self.path / "lock"
        names = (OVERRIDES_FILE_NAME, INGEST_QUEUE_FILE_NAME, "parts")
        return lock_path.is_file() and (
            lock_path.stat().st_size > 0 or any((self.path / name).exists() for name in names)
        )

    def _list_checkpoints(self) -> list[Path]:
        return sorted(self.path.glob(f"checkpoint-{'[0-9]' * 10}.sqlite"))

    @contextmanager
    def _create_checkpoint_file(self) -> Iterator[Path]:
        """Yield a temporary path that becomes the next checkpoint, and then delete the oldest."""
        previous_paths = self._list_checkpoints()
        sequence_number = int(previous_paths[-1].stem.partition("-")[2]) + 1 if previous_paths else 1
        path = self.path / f"checkpoint-{sequence_number:010}.sqlite"
        with translate_write_errors(self.path), write_atomically(path, PRIVATE_FILE_MODE) as temporary_path:
            yield temporary_path
        for expired_path in previous_paths[: 1 - MAX_CHECKPOINTS]:
            expired_path.unlink()
