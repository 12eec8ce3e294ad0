"""Clocks decide when the runner does what does not follow from the record count alone."""

import time
from collections.abc import Iterator
from enum import StrEnum

from stream_cluster.engine.engine import Engine
from stream_cluster.engine.schedule import NEVER
from stream_cluster.runtime.store import StateStore
from stream_cluster.runtime.timer import IntervalTimer
from stream_cluster.settings import Settings
from stream_connectors import Batch

INITIAL_RECORDS_TIMEOUT_SECONDS = 1.0
"""How long the records of an idle stream stay buffered before the kind is detected or reviewed."""
MAX_SNAPSHOT_TIME_FRACTION = 0.15
MAX_CHECKPOINT_TIME_FRACTION = 0.05
"""The default intervals grow to keep snapshots and checkpoints within these fractions of the wall time."""


class ClockAction(StrEnum):
    """The values of the first three are stored in recordings."""

    FLUSH_BUFFER = "release"
    START_SNAPSHOT = "snapshot"
    APPLY_SNAPSHOT = "collect"
    UPDATE_SNAPSHOT = "update"
    PREVIEW_SNAPSHOT = "preview"
    SAVE_CHECKPOINT = "checkpoint"


type ClockStep = Batch | ClockAction | Engine
"""A batch to learn, an action to perform, or a recorded engine that replaces the current one."""


class Clock:
    """Schedules checkpoints only.

    The methods are generators. The runner performs each step before it requests the next, so a clock sees
    the effect of a step, and can measure its duration.
    """

    def __init__(self, settings: Settings, records_read: int) -> None:
        self.checkpoint_timer = IntervalTimer(
            settings.run.checkpoint_every, records_read, MAX_CHECKPOINT_TIME_FRACTION
        )

    def iter_batch_steps(self, batch: Batch, engine: Engine) -> Iterator[ClockStep]:
        """Yield the steps that process one batch of a source."""
        yield batch

    def iter_due_actions(self, engine: Engine, store: StateStore, is_idle: bool) -> Iterator[ClockAction]:
        """Yield the actions that are due between batches. `is_idle` means that no source has records now."""
        if store.has_unsaved_changes(engine) and self.checkpoint_timer.is_due(engine.records_read):
            yield ClockAction.SAVE_CHECKPOINT

    def iter_final_actions(self, engine: Engine) -> Iterator[ClockAction]:
        """Yield the actions that follow the last batch."""
        yield ClockAction.UPDATE_SNAPSHOT

    def expedite_snapshot(self) -> None:
        """Take the next snapshot early, if this clock chooses the times of snapshots."""


class WallClock(Clock):
    """Schedules snapshots and checkpoints in real time."""

    def __init__(self, settings: Settings, records_read: int, follow: bool) -> None:
        super().__init__(settings, records_read)
        interval = settings.model.snapshot_every
        self.follow = follow
        self.has_explicit_interval = interval is not None
        self.is_time_scheduled = interval.is_duration if interval else follow
        self.snapshot_timer = IntervalTimer(interval, records_read, MAX_SNAPSHOT_TIME_FRACTION)
        self.preview_timer = IntervalTimer(None, records_read, MAX_SNAPSHOT_TIME_FRACTION)
        self.buffering_start_time: float | None = None

    def iter_due_actions(self, engine: Engine, store: StateStore, is_idle: bool) -> Iterator[ClockAction]:
        if not engine.buffered_batches:
            self.buffering_start_time = None
        elif is_idle:
            self.buffering_start_time = self.buffering_start_time or time.monotonic()
            if time.monotonic() - self.buffering_start_time >= INITIAL_RECORDS_TIMEOUT_SECONDS:
                yield ClockAction.FLUSH_BUFFER
        # A snapshot that the engine started applies at a record count, which an idle stream may never reach.
        is_started_by_clock = engine.apply_at_record == NEVER
        if engine.is_snapshot_ready and (is_started_by_clock or (is_idle and self.is_time_scheduled)):
            if is_started_by_clock:
                self.snapshot_timer.record_end()
            yield ClockAction.APPLY_SNAPSHOT
        # A checkpoint would block on the pending snapshot.
        if not (engine.has_pending_snapshot and engine.apply_at_record == NEVER):
            # The daemon shows only committed snapshots, so a new one is saved early.
            if self.follow and store.has_unsaved_snapshot and self.checkpoint_timer.is_early_run_allowed():
                yield ClockAction.SAVE_CHECKPOINT
            else:
                yield from super().iter_due_actions(engine, store, is_idle)
        if engine.records_read > (store.latest_snapshot.records.read if store.latest_snapshot else 0):
            yield from self._iter_snapshot_actions(engine, store, is_idle)

    def iter_final_actions(self, engine: Engine) -> Iterator[ClockAction]:
        if not self.follow:
            yield ClockAction.UPDATE_SNAPSHOT
        elif self.is_time_scheduled:  # under a schedule by record count, a restart must not add a snapshot
            yield ClockAction.FLUSH_BUFFER
            if engine.learner:
                yield ClockAction.UPDATE_SNAPSHOT

    def expedite_snapshot(self) -> None:
        self.snapshot_timer.grant_early_run()

    def _iter_snapshot_actions(
        self, engine: Engine, store: StateStore, is_idle: bool
    ) -> Iterator[ClockAction]:
        is_early_snapshot_due = (
            self.follow
            and engine.learner
            and (not store.latest_snapshot or (is_idle and not self.has_explicit_interval))
            and self.snapshot_timer.is_early_run_allowed()
        )
        if self.is_time_scheduled and (
            self.snapshot_timer.is_due(engine.records_read) or is_early_snapshot_due
        ):
            yield ClockAction.FLUSH_BUFFER
            if engine.learner and not engine.has_pending_snapshot:
                self.snapshot_timer.record_start(engine.records_read)
                yield ClockAction.START_SNAPSHOT
        elif (
            self.follow
            and self.has_explicit_interval
            and is_idle
            and engine.learner
            and self.preview_timer.is_early_run_allowed()
            and not (store.preview_snapshot and store.preview_snapshot.records.read == engine.records_read)
        ):
            # The user chose the schedule, so this snapshot must not affect later ones.
            self.preview_timer.record_start(engine.records_read)
            yield ClockAction.PREVIEW_SNAPSHOT
            self.preview_timer.record_end()
