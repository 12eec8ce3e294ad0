"""A checkpoint: all that a restart needs, as one SQLite file that is written in one transaction."""

import json
import sqlite3
import uuid
import zlib
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.core import serialization
from stream_cluster.core.arrays import Ints
from stream_cluster.core.schema import stored
from stream_cluster.engine.engine import Engine
from stream_cluster.engine.stores.stream_stores import StreamStores
from stream_cluster.errors import StateError
from stream_cluster.snapshot.result import AttributeDict
from stream_cluster.state.history import History, HistoryEntry
from stream_cluster.state.overrides import ClusterOverrides
from stream_connectors import Position

MAX_BLOB_BYTES = 1 << 24
"""The state is stored in chunks, since SQLite limits the size of a value."""

# Table and column names are part of the stored format.
_COLUMNS_BY_TABLE = {
    "state": "piece BLOB",
    "moments": "number INTEGER, read INTEGER, time REAL, indices TEXT, ids BLOB, sizes BLOB, own TEXT",
    "events": "event TEXT",
    "gone": "cluster INTEGER, description TEXT",
}
_TableRows = dict[str, list[tuple[Any, ...]]]


@stored("state.partition_range")
class PartitionRange(NamedTuple):
    partition: str
    start: Position | None
    end: Position | None
    """None means the end of the partition at the time it is read."""


@stored("state.job")
class Job(NamedTuple):
    """The input of one worker task."""

    ranges: list[PartitionRange]
    record_count: int = 0
    """Set once the job has been learned."""

    @property
    def end_positions(self) -> dict[str, Position]:
        return {partition: end or {} for partition, _, end in self.ranges}


class CorruptCheckpointError(Exception):
    """The file cannot be parsed, or fails its checksum."""


@stored("state.labeling_progress")
@dataclass
class LabelingProgress:
    """The progress of the second pass, which writes the final labels."""

    cache_key: list[Any]
    """What the labels depend on. If any of it changes, the pass starts again."""
    row_count: int = 0
    positions: dict[str, Position] = field(default_factory=dict)
    cluster_sizes: dict[int, int] = field(default_factory=dict)
    partition_row_counts: dict[str, int] = field(default_factory=dict)
    stores: StreamStores | None = None
    """The counts and records of these labels, which replace the learner's once the pass is complete."""
    missing_count: int = 0
    """How many of the rows have no label, since the source no longer has their records."""

    def skip_missing_rows(self, row_count: int) -> None:
        self.row_count += row_count
        self.missing_count += row_count

    def count_labels(self, labels: pa.RecordBatch) -> None:
        value_counts = pc.value_counts(labels["cluster"].drop_null()).flatten()
        for cluster_id, size in zip(*(column.to_pylist() for column in value_counts), strict=True):
            self.cluster_sizes[cluster_id] = self.cluster_sizes.get(cluster_id, 0) + size
        self.row_count += len(labels)


@stored("state.runner_state")
@dataclass
class RunnerState:
    """What a checkpoint stores for the runner, besides the engine and the history."""

    stream_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    columns: tuple[str, ...] = ()
    """The column names of the records from which the kind was detected."""
    rejected_count: int = 0
    """Excludes the records that the daemon has rejected."""
    part_counts: dict[str, int] = field(default_factory=dict)
    """The number of finalized part files of each output. They are numbered from 1."""
    output_signatures: dict[str, list[Any]] = field(default_factory=dict)
    """The cache key, size and mtime of each output file, so that a repeated run does not rewrite it."""
    spooled_bytes: int = 0
    """The committed length of the input spool file."""
    labeling_progress: LabelingProgress | None = None
    jobs: list[Job] = field(default_factory=list)
    """The jobs that workers have learned, in order. The labeling pass uses the same ranges."""
    completed_job_count: int = 0
    overrides: ClusterOverrides = field(default_factory=ClusterOverrides)
    posted_event_count: int | None = None
    """How many events the webhook of release 0.1.0 had handled. None once the alert file has the rest."""
    read_options: dict[str, Any] = field(default_factory=dict)
    """The values of `ReadOptions` that a resumed run inherits."""
    source_problems: dict[str, str] = field(default_factory=dict)
    """For each partition of which most records are rejected, the cause."""
    part_checksums: dict[str, dict[int, tuple[int, int]]] = field(default_factory=dict)
    """For each output, the row count and CRC-32 of each part file in `parts/`. Format 1 had none."""
    spool_checksum: int | None = 0
    """The CRC-32 of the input spool file. None for one of format 1."""
    has_ingest_queue: bool = False
    is_reading_pipe: bool = False
    """Whether a pipe may have been read beyond this checkpoint. Only a run that ends properly clears it."""


@dataclass
class Checkpoint:
    engine: Engine
    runner_state: RunnerState = field(default_factory=RunnerState)
    history: History = field(default_factory=History)

    def write_file(self, path: Path) -> None:
        state = memoryview(serialization.dump((self.engine, self.runner_state)))
        rows: _TableRows = {
            "state": [
                (state[offset : offset + MAX_BLOB_BYTES],) for offset in range(0, len(state), MAX_BLOB_BYTES)
            ],
            "moments": [
                (
                    entry.sequence_number,
                    entry.records_read,
                    entry.timestamp,
                    json.dumps(entry.indices),
                    entry.ids.tobytes(),
                    entry.sizes.tobytes(),
                    entry.record_time,
                )
                for entry in self.history.entries
            ],
            "events": [(json.dumps(event),) for event in self.history.events],
            "gone": [
                (cluster_id, json.dumps(text))
                for cluster_id, text in self.history.removed_descriptions.items()
            ],
        }
        # The file is new and is renamed only once it is complete, so it needs no journal.
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.executescript("PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; BEGIN")
            for table, columns in _COLUMNS_BY_TABLE.items():
                database.execute(f"CREATE TABLE {table} ({columns})")
                placeholders = ", ".join("?" for _ in columns.split(","))
                database.executemany(f"INSERT INTO {table} VALUES ({placeholders})", rows[table])
            database.execute("CREATE TABLE format (version INTEGER, checksum INTEGER)")
            database.execute(
                "INSERT INTO format VALUES (?, ?)", (serialization.FORMAT_VERSION, _compute_checksum(rows))
            )
            database.execute("COMMIT")

    @classmethod
    def read_file(cls, path: Path) -> Checkpoint:
        rows = read_verified_rows(path)
        engine, runner_state = serialization.load(b"".join(chunk for (chunk,) in rows["state"]))
        entries = (
            HistoryEntry(
                sequence_number,
                records_read,
                timestamp,
                json.loads(indices),
                _decode_ints(ids),
                _decode_ints(sizes),
                record_time,
            )
            for sequence_number, records_read, timestamp, indices, ids, sizes, record_time in rows["moments"]
        )
        events = (AttributeDict(json.loads(event)) for (event,) in rows["events"])
        removed_descriptions = {cluster_id: json.loads(text) for cluster_id, text in rows["gone"]}
        return cls(engine, runner_state, History(tuple(entries), tuple(events), removed_descriptions))


def _decode_ints(blob: bytes) -> Ints:
    return np.frombuffer(blob, np.int64)


def read_verified_rows(path: Path) -> _TableRows:
    """Return the rows of every table, after checking the format version and the checksum."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1&mode=ro", uri=True)) as database:
            ((version, checksum),) = database.execute("SELECT version, checksum FROM format")
            rows = {
                table: database.execute(f"SELECT * FROM {table}").fetchall() for table in _COLUMNS_BY_TABLE
            }
    except (sqlite3.DatabaseError, ValueError) as error:
        raise CorruptCheckpointError(str(error)) from None
    if version > serialization.FORMAT_VERSION:
        raise StateError(f"{path}: the saved state has format {version}, which needs a newer release")
    if checksum != _compute_checksum(rows):
        raise CorruptCheckpointError("wrong checksum")
    return rows


def _compute_checksum(rows: _TableRows) -> int:
    checksum = 0
    values: Iterable[Any] = (value for table in _COLUMNS_BY_TABLE for row in rows[table] for value in row)
    for value in values:
        checksum = zlib.crc32(
            value if isinstance(value, bytes | memoryview) else str(value).encode(), checksum
        )
    return checksum
