"""Write and read recordings of a stream.

Each part file is a compressed Arrow IPC stream of entries: timestamp (`at`), type (`what`) and `payload`.
"""

import hashlib
import io
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from threading import Event
from typing import NamedTuple

import pyarrow as pa

from stream_cluster.core import serialization
from stream_cluster.engine.engine import Engine
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.option_values import CountOrDuration
from stream_cluster.runtime.clock import ClockAction
from stream_cluster.runtime.listener import RunListener
from stream_cluster.runtime.sources import SourceSet
from stream_cluster.scenario.scenario_file import (
    RecordingOrigin,
    RecordingPart,
    Scenario,
    load_scenario,
    save_recording,
)
from stream_cluster.settings import Settings
from stream_connectors import Batch, read_all
from stream_connectors.formats import spool

TARGET_PART_COUNT = 4
"""A daemon splits its size limit into this many parts, so deleting one retains most of the input."""

_ENTRY_SCHEMA = pa.schema({"at": pa.float64(), "what": pa.string(), "payload": pa.large_binary()})


class RecordingEntry(NamedTuple):
    at: float
    """Unix timestamp in seconds."""
    what: str
    """Entry type: `batch`, `state` (the serialized engine that starts a part) or a `ClockAction` value."""
    payload: bytes

    @property
    def batch(self) -> Batch:
        return next(spool.read_batches(io.BytesIO(self.payload)))


def read_entries(scenario: Scenario) -> Iterator[RecordingEntry]:
    """Yield all entries, after verifying the SHA-256 of every part."""
    for content in [_read_verified_part(scenario.path, part) for part in scenario.parts]:
        for records in pa.ipc.open_stream(content):
            yield from (RecordingEntry(**row) for row in records.to_pylist())


def _read_verified_part(scenario_path: Path, part: RecordingPart) -> pa.Buffer:
    path = scenario_path.with_name(part.file)
    if not path.is_file():
        raise InputError(f"{path}: this part of the recording is missing")
    content = pa.memory_map(str(path)).read_buffer(part.bytes)
    if hashlib.sha256(content).hexdigest() != part.sha256:
        raise InputError(f"{path}: the content does not match its hash; the recording is modified or corrupt")
    return content


class _PartFileWriter(io.RawIOBase):
    """Writes a part file and computes its SHA-256 incrementally."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.hasher = hashlib.sha256()
        self.byte_count = 0
        self.record_count = 0
        self.file = path.open("wb")
        path.chmod(0o600)  # it holds raw records
        self.writer = pa.ipc.new_stream(
            pa.PythonFile(self, "w"), _ENTRY_SCHEMA, options=pa.ipc.IpcWriteOptions(compression="zstd")
        )

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.hasher.update(data)
        self.byte_count += len(data)
        return self.file.write(data)

    def write_entry(self, entry_type: str, payload: bytes = b"") -> None:
        self.writer.write_batch(pa.record_batch([[time.time()], [entry_type], [payload]], _ENTRY_SCHEMA))

    def write_batch_entry(self, batch: Batch) -> None:
        payload = io.BytesIO()
        spool.write_batch(payload, batch)
        self.write_entry("batch", payload.getvalue())
        self.record_count += len(batch)

    def sync_part(self) -> RecordingPart:
        self.file.flush()
        os.fsync(self.file.fileno())
        return RecordingPart(self.path.name, self.byte_count, self.hasher.hexdigest(), self.record_count)

    def close(self) -> None:
        self.file.close()


def _get_part_path(scenario_path: Path, part_number: int) -> Path:
    return scenario_path.with_name(f"{scenario_path.stem}.{part_number:06}.arrows")


def _check_scenario_path(path: Path) -> None:
    if path.suffix.lower() != ".toml":
        raise SettingsError(f"{path}: a scenario's file name must end in .toml")


def record_scenario(
    sources: Sequence[object],
    settings: Settings,
    path: Path,
    follow: bool,
    limit: CountOrDuration | None,
    stop_event: Event,
    listener: RunListener,
) -> None:
    """Record `sources` until they end, `limit` is reached or `stop_event` is set."""
    _check_scenario_path(path)
    if path.exists():
        raise InputError(f"{path} exists; a recording never replaces one")
    source_set = SourceSet(sources, settings, follow)
    batches = source_set.prefetch_batches(read_all(source_set.sources, follow=follow))
    deadline = time.monotonic() + (limit.amount if limit and limit.is_duration else float("inf"))
    max_records = int(limit.amount) if limit and not limit.is_duration else 1 << 62
    origin: RecordingOrigin = "followed" if follow else "finite"
    with _PartFileWriter(_get_part_path(path, 1)) as part, closing(batches):
        try:
            for batch in batches:
                for notice in () if batch is None else batch.notes:
                    listener.on_notice(notice)
                if batch:
                    part.write_batch_entry(batch.slice(0, min(len(batch), max_records - part.record_count)))
                    listener.on_progress("Recording", part.record_count, batch.progress)
                if stop_event.is_set() or part.record_count >= max_records or time.monotonic() >= deadline:
                    break
        finally:  # save after a failure too, since a live stream may not be readable again
            if part.record_count:
                save_recording(path, origin, [part.sync_part()], settings.model)
            else:
                part.path.unlink()
    if not part.record_count:
        raise InputError(f"{', '.join(map(str, sources))}: there are no records")
    listener.on_notice(f"Recorded {part.record_count:,} records in {path} and {part.path.name}")


class DaemonRecorder(RunListener):
    """Records a daemon's latest input, up to `max_bytes`.

    Each part starts with the serialized engine, so replay stays exact after the oldest parts are deleted.
    """

    def __init__(self, path: Path, max_bytes: int, engine: Engine) -> None:
        _check_scenario_path(path)
        self.path = path
        self.max_bytes = max_bytes
        self.engine = engine
        existing_scenario = load_scenario(path) if path.exists() else None
        if existing_scenario and (
            existing_scenario.origin != "daemon" or (existing_scenario.parts and not engine.records_read)
        ):
            raise InputError(f"{path} holds another stream; a recording never replaces one")
        self.parts = existing_scenario.parts if existing_scenario else []
        self.open_part: _PartFileWriter | None = None
        self.state_bytes = 0
        self.save_scenario()

    def on_batch(self, batch: Batch) -> None:
        if not len(batch):
            return
        max_part_bytes = max(self.max_bytes / TARGET_PART_COUNT, 2 * self.state_bytes)
        if self.open_part and self.open_part.byte_count >= max_part_bytes:
            self.close_part()
        self._ensure_open_part().write_batch_entry(batch)

    def on_clock_action(self, action: ClockAction) -> None:
        self._ensure_open_part().write_entry(action.value)

    def on_checkpoint(self, records_read: int) -> None:
        self.save_scenario()

    def save_scenario(self) -> None:
        """List the synced parts in the scenario file, and delete the oldest that exceed `max_bytes`."""
        open_parts = [self.open_part.sync_part()] if self.open_part else []
        expired_parts = []
        max_closed_bytes = self.max_bytes * (1 - 1 / TARGET_PART_COUNT)
        while len(self.parts + open_parts) > 1 and sum(part.bytes for part in self.parts) > max_closed_bytes:
            expired_parts.append(self.parts.pop(0))
        save_recording(self.path, "daemon", self.parts + open_parts, self.engine.config)
        for part in expired_parts:
            self.path.with_name(part.file).unlink(missing_ok=True)

    def close_part(self) -> None:
        if self.open_part:
            self.parts.append(self.open_part.sync_part())
            self.open_part.close()
            self.open_part = None
            self.save_scenario()

    def _ensure_open_part(self) -> _PartFileWriter:
        if self.open_part is None:
            part_number = int(self.parts[-1].file.split(".")[-2]) + 1 if self.parts else 1
            self.open_part = _PartFileWriter(_get_part_path(self.path, part_number))
            self.engine.wait_for_snapshot()
            self.open_part.write_entry("state", serialization.dump(self.engine))
            self.state_bytes = self.open_part.byte_count
        return self.open_part
