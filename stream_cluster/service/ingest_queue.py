"""A durable SQLite queue of posted records, which the runner reads as a `Source`."""

import io
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from stream_cluster.core.files import translate_write_errors
from stream_cluster.errors import StateError
from stream_cluster.runtime.sources import INGEST_PARTITION
from stream_cluster.state.directory import INGEST_QUEUE_FILE_NAME
from stream_connectors import Batch, Position, Source, empty_batch
from stream_connectors.atomic import fsync_path
from stream_connectors.formats import spool

MAX_IDEMPOTENCY_KEYS = 100_000
"""A duplicate `Idempotency-Key` is detected within this many requests."""

_LOSS_MESSAGE = "any records that were posted after the last checkpoint are lost"
_SETUP_SQL = """
PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
PRAGMA journal_size_limit = 4000000; PRAGMA secure_delete = FAST;
CREATE TABLE IF NOT EXISTS posts (number INTEGER PRIMARY KEY, batch BLOB);
CREATE TABLE IF NOT EXISTS keys (number INTEGER PRIMARY KEY, key TEXT UNIQUE);
"""


class IngestQueue(Source):
    """Posted batches in arrival order. A position is `{"post": sequence_number}`."""

    def __init__(self, state_directory: Path, position: Position | None, must_exist: bool = False) -> None:
        self.path = state_directory / INGEST_QUEUE_FILE_NAME
        self.notices: list[str] = []
        if must_exist and not self.path.exists():
            raise StateError(
                f"{self.path} is missing, and with it any records posted after the last checkpoint: "
                "restore it, or create an empty file of that name to continue without them"
            )
        if must_exist and not self.path.stat().st_size:
            self.notices.append(f"{self.path} is empty: {_LOSS_MESSAGE}")
        self.dequeued_bytes = 0
        """The size of the batches that have been read since the latest checkpoint."""
        self.lock = threading.Lock()
        self.last_dequeued_sequence = int(position["post"]) if position else 0
        self.last_enqueued_sequence = self.backlog_bytes = 0
        self.checkpointed_sequence = 0
        """Sequence number of the last batch in this process's latest checkpoint."""
        try:
            self._open_database()
        except sqlite3.OperationalError as error:
            raise StateError(f"{self.path}: {error}") from None
        except sqlite3.DatabaseError as error:
            self.database.close()
            corrupt_path = self.path.replace(self.path.with_suffix(".damaged"))
            self.notices.append(
                f"{self.path} is damaged ({error}), and is now {corrupt_path.name}: {_LOSS_MESSAGE}"
            )
            self._open_database()

    def enqueue_batch(
        self, batch: Batch, idempotency_key: str | None, compression: str | None = None
    ) -> bool:
        """Sync `batch` to disk and return True, or return False if `idempotency_key` is a duplicate."""
        buffer = io.BytesIO()
        spool.write_batch(buffer, batch, compression)
        with self.lock:
            if (
                idempotency_key
                and self.database.execute("SELECT 1 FROM keys WHERE key = ?", (idempotency_key,)).fetchone()
            ):
                return False
            with self.database:
                self.database.execute(
                    "INSERT INTO posts VALUES (?, ?)", (self.last_enqueued_sequence + 1, buffer.getbuffer())
                )
                if idempotency_key:
                    self.database.execute(
                        "INSERT INTO keys VALUES (?, ?)", (self.last_enqueued_sequence + 1, idempotency_key)
                    )
            self.last_enqueued_sequence += 1
            self.backlog_bytes += buffer.tell()
        return True

    def partitions(self) -> list[str]:
        return [INGEST_PARTITION]

    def read(self, partition: str, position: Position | None = None) -> Iterator[Batch]:
        while True:
            for batch in self.read_batches_after(position):
                position = batch.position
                yield batch
            yield empty_batch(position)

    def read_batches_after(self, position: Position | None) -> Iterator[Batch]:
        """Yield the queued batches that follow `position`, without waiting for more."""
        sequence_number = position["post"] if position else 0
        while sequence_number < self.last_enqueued_sequence:
            with self.lock:
                query = "SELECT number, batch FROM posts WHERE number > ? ORDER BY number LIMIT 1"
                sequence_number, payload = self.database.execute(query, (sequence_number,)).fetchone() or (
                    self.last_enqueued_sequence,
                    b"",
                )
                if sequence_number > self.last_dequeued_sequence:
                    self.last_dequeued_sequence = sequence_number
                    self.backlog_bytes = self.backlog_bytes - len(payload)
                    self.dequeued_bytes += len(payload)
            for batch in spool.read_batches(io.BytesIO(payload)):
                yield replace(batch, position={"post": sequence_number}, partition=INGEST_PARTITION)

    def lag(self, positions: Mapping[str, Position]) -> int:
        return self.backlog_bytes

    def committed(self, positions: dict[str, Position]) -> None:
        """Delete the batches of the previous checkpoint. The rest are needed if the latest is corrupt."""
        with self.lock, translate_write_errors(self.path), self.database:
            self.database.execute("DELETE FROM posts WHERE number <= ?", (self.checkpointed_sequence,))
            self.database.execute(
                "DELETE FROM keys WHERE number <= ?", (self.last_enqueued_sequence - MAX_IDEMPOTENCY_KEYS,)
            )
        self.dequeued_bytes = 0
        self.checkpointed_sequence = int(positions.get(INGEST_PARTITION, {}).get("post", 0))

    def close(self) -> None:
        with self.lock:
            self.database.close()

    def _open_database(self) -> None:
        """Open or create the database, check its integrity and restore the counters."""
        self.path.touch(0o600)
        self.database = sqlite3.connect(self.path, check_same_thread=False)
        self.database.executescript(_SETUP_SQL)
        if (check_result := self.database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(check_result.splitlines()[-1])
        fsync_path(self.path.parent)
        query = "SELECT min(number), max(number), total(length(batch)) FROM posts WHERE number > ?"
        first_batch_sequence, last_batch_sequence, backlog_bytes = self.database.execute(
            query, (self.last_dequeued_sequence,)
        ).fetchone()
        if first_batch_sequence and (lost_count := first_batch_sequence - self.last_dequeued_sequence - 1):
            self.notices.append(f"{self.path} is newer than the checkpoint: {lost_count:,} posts are lost")
        last_key_sequence = self.database.execute("SELECT max(number) FROM keys").fetchone()[0]
        self.last_enqueued_sequence = max(
            last_batch_sequence or 0, last_key_sequence or 0, self.last_dequeued_sequence
        )
        self.backlog_bytes = int(backlog_bytes)
