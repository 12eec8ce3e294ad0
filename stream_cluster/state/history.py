"""A bounded history of past snapshots: their cluster sizes, validity indices and events."""

import hashlib
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Ints
from stream_cluster.snapshot.history import extend_history
from stream_cluster.snapshot.result import AttributeDict, Snapshot

MAX_HISTORY_ENTRIES = 1000
MAX_STORED_CLUSTER_SIZES = 1_000_000
"""The total over all entries, which bounds the size of a checkpoint."""
MAX_EVENTS = 10_000
MAX_REMOVED_CLUSTERS = 2000


class HistoryEntry(NamedTuple):
    sequence_number: int
    """Snapshots are numbered from 1."""
    records_read: int
    timestamp: float
    """The wall time of the snapshot, in epoch seconds."""
    indices: dict[str, float | None]
    ids: Ints
    sizes: Ints
    record_time: str | None = None
    """The latest event time of the records, in ISO 8601."""

    def get_sizes_by_id(self) -> dict[int, int]:
        return dict(zip(self.ids.tolist(), self.sizes.tolist(), strict=True))


@dataclass(frozen=True)
class History:
    """Immutable, so other threads may read it."""

    entries: tuple[HistoryEntry, ...] = ()
    """Oldest first. Their spacing grows with their age."""
    events: tuple[AttributeDict, ...] = ()
    """The latest events, each with an `id` to de-duplicate by, a `time` and a `description`."""
    removed_descriptions: dict[int, str] = field(default_factory=dict)
    """The descriptions of the most recently removed clusters."""

    @property
    def event_count(self) -> int:
        return int(self.events[-1].seq) + 1 if self.events else 0

    def get_events_from(self, seq: int) -> tuple[AttributeDict, ...]:
        return self.events[max(len(self.events) - (self.event_count - seq), 0) :]

    def with_snapshot(
        self, snapshot: Snapshot, previous_snapshot: Snapshot | None, timestamp: float, stream_id: str
    ) -> tuple[History, tuple[AttributeDict, ...]]:
        """Return the history with `snapshot` appended, and all its events, which may exceed `MAX_EVENTS`.

        `stream_id` makes event ids unique across streams.
        """
        active = {cluster.id: cluster.description for cluster in snapshot.clusters}
        removed = {
            c.id: c.description
            for c in (previous_snapshot.clusters if previous_snapshot else ())
            if c.id not in active
        }
        descriptions = self.removed_descriptions | removed | active
        events = [
            AttributeDict(
                {"description": descriptions.get(event.clusters[0], "") if event.clusters else ""} | event,
                id=hashlib.sha256(json.dumps([stream_id, event]).encode()).hexdigest()[:24],
                time=format_iso_timestamp(timestamp),
            )
            for event in snapshot.events
        ]
        entry = HistoryEntry(
            self.entries[-1].sequence_number + 1 if self.entries else 1,
            snapshot.records.read,
            timestamp,
            snapshot.indices,
            np.array(list(active), np.int64),
            np.array([cluster.size for cluster in snapshot.clusters], np.int64),
            snapshot.details.get("record_time"),
        )
        history = History(
            tuple(extend_history(self.entries, [entry], MAX_HISTORY_ENTRIES, _select_evicted_entry)),
            tuple(extend_history(self.events, events, MAX_EVENTS)),
            dict(list((self.removed_descriptions | removed).items())[-MAX_REMOVED_CLUSTERS:]),
        )
        return history, tuple(events)


def format_event(event: AttributeDict) -> str:
    text = str(event.text)
    return f"Cluster {text}: {event.description}" if event.clusters else text[:1].upper() + text[1:]


def format_iso_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def format_display_timestamp(timestamp: str, utc_offset: int = 0) -> str:
    """Shorten an ISO 8601 time to a form that `--since` accepts, at `utc_offset` seconds from UTC."""
    time = datetime.fromisoformat(timestamp).astimezone(timezone(timedelta(seconds=utc_offset)))
    return time.isoformat(" ", "seconds").removesuffix("+00:00")


def _select_evicted_entry(entries: list[HistoryEntry]) -> int | None:
    """Over a limit, return the inner entry whose removal leaves the smallest interval relative to its age."""
    is_over_limit = (
        len(entries) > MAX_HISTORY_ENTRIES
        or sum(len(entry.ids) for entry in entries) > MAX_STORED_CLUSTER_SIZES
    )
    if len(entries) <= 2 or not is_over_limit:
        return None
    sequence_numbers = np.array([entry.sequence_number for entry in entries])
    intervals = sequence_numbers[2:] - sequence_numbers[:-2]
    ages = sequence_numbers[-1] - sequence_numbers[1:-1]
    return 1 + int(np.argmin(intervals / ages))
