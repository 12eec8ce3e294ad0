"""Actions that the engine runs at exact record counts, so that batch boundaries cannot affect results."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from stream_cluster.engine.arrivals import ArrivalTracker
from stream_cluster.engine.learner import Learner
from stream_cluster.engine.monitors import DriftMonitor, InactivityMonitor
from stream_cluster.engine.schedule import NEVER, Schedule
from stream_cluster.settings import ModelConfig
from stream_cluster.snapshot.clustering import has_frequent_snapshots
from stream_cluster.snapshot.result import Snapshot
from stream_connectors import Batch


class Trigger(Protocol):
    """An action with a deadline. The engine ends a chunk at the earliest deadline of its triggers."""

    @abstractmethod
    def get_deadline(self) -> int:
        """Return the record count at which `run_action` is due, or `NEVER`. Called before each chunk."""

    def observe_chunk(self, chunk: Batch, first_row: int) -> None:
        """Inspect a chunk that has just been learned, whether or not the deadline has been reached."""
        return

    @abstractmethod
    def run_action(self) -> Iterable[Snapshot]:
        """Act on the deadline, and return the snapshots that take effect."""


class TriggerHost(Protocol):
    """The part of `Engine` that triggers use. It stores all of their state."""

    config: ModelConfig
    schedule: Schedule
    drift_monitor: DriftMonitor
    inactivity_monitor: InactivityMonitor
    arrival_tracker: ArrivalTracker | None
    snapshot: Snapshot | None
    apply_at_record: int

    @property
    def has_pending_snapshot(self) -> bool: ...

    def take_snapshot(self) -> Iterator[Snapshot]: ...

    def start_snapshot(self) -> None: ...

    def apply_pending_snapshot(self) -> Iterator[Snapshot]: ...


def create_triggers(engine: TriggerHost, learner: Learner) -> list[Trigger]:
    """Return the triggers in the order in which they run when their deadlines coincide."""
    return [
        PendingSnapshotTrigger(engine, learner),
        DriftTrigger(engine, learner),
        ScheduledSnapshotTrigger(engine, learner),
        (TrackerTrigger if engine.arrival_tracker else InactivityTrigger)(engine, learner),
    ]


@dataclass
class _EngineTrigger(Trigger):
    engine: TriggerHost
    learner: Learner


class PendingSnapshotTrigger(_EngineTrigger):
    """Applies a background snapshot at the record count that was fixed when it started."""

    def get_deadline(self) -> int:
        return self.engine.apply_at_record

    def run_action(self) -> Iterable[Snapshot]:
        return self.engine.apply_pending_snapshot()


class DriftTrigger(_EngineTrigger):
    """Tests each window of records for drift against the current snapshot, and schedules an early one."""

    def get_deadline(self) -> int:
        if self.engine.snapshot is None:
            return NEVER
        records_read = self.learner.records_read
        snapshot_interval = self.engine.schedule.get_interval(records_read)
        return self.engine.drift_monitor.get_window_end(records_read, snapshot_interval)

    def observe_chunk(self, chunk: Batch, first_row: int) -> None:
        if self.engine.snapshot and not self.engine.arrival_tracker:
            self.engine.drift_monitor.sample_records(chunk, first_row, self.learner.encoder)

    def run_action(self) -> Iterable[Snapshot]:
        engine = self.engine
        assert engine.snapshot
        if tracker := engine.arrival_tracker:
            has_drifted = engine.drift_monitor.detect_tracked_drift(self.learner, engine.snapshot, tracker)
        else:
            has_drifted = engine.drift_monitor.detect_drift(self.learner, engine.snapshot)
        if has_drifted:
            engine.schedule.schedule_early_snapshot(self.learner.records_read)
        return ()


class ScheduledSnapshotTrigger(_EngineTrigger):
    """Takes the scheduled snapshots, in the background if enough records lie between them."""

    def get_deadline(self) -> int:
        return self.engine.schedule.get_next_snapshot_at(self.learner.records_read)

    def run_action(self) -> Iterable[Snapshot]:
        engine = self.engine
        records_read = self.learner.records_read
        # Labels on arrival are all -1 until the first snapshot, so that one is not delayed.
        is_urgent = engine.config.on_arrival and engine.snapshot is None
        delay = 0 if is_urgent else engine.schedule.get_apply_delay(records_read)
        if not delay:
            yield from engine.take_snapshot()
            return
        yield from engine.apply_pending_snapshot()
        engine.start_snapshot()
        engine.apply_at_record = records_read + delay if engine.has_pending_snapshot else NEVER


class TrackerTrigger(_EngineTrigger):
    """Takes the snapshots that the arrival tracker requests."""

    def get_deadline(self) -> int:
        tracker = self.engine.arrival_tracker
        return tracker.next_check_at if tracker and not has_frequent_snapshots(self.engine.config) else NEVER

    def run_action(self) -> Iterable[Snapshot]:
        assert self.engine.arrival_tracker
        if self.engine.arrival_tracker.check_clusters(self.learner.records_read):
            yield from self.engine.take_snapshot()


class InactivityTrigger(_EngineTrigger):
    """Takes a snapshot once a cluster has expired, and keeps the schedule's half-life estimate current."""

    def get_deadline(self) -> int:
        return self.engine.inactivity_monitor.next_check_at

    def run_action(self) -> Iterable[Snapshot]:
        monitor = self.engine.inactivity_monitor
        if monitor.detect_inactive_cluster(self.learner, self.engine.snapshot):
            yield from self.engine.take_snapshot()
        self.engine.schedule.update_half_life(self.learner.records_read, monitor.records_per_half_life)
