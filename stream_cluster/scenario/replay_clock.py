"""The clock of a replay. It repeats a daemon's recorded actions, or takes snapshots in the stream's time."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from stream_cluster.core import serialization
from stream_cluster.core.arrays import Floats
from stream_cluster.engine.detection import get_initial_records
from stream_cluster.engine.engine import Engine
from stream_cluster.engine.event_time import EventClock
from stream_cluster.engine.learner import Learner
from stream_cluster.runtime.clock import Clock, ClockAction, ClockStep
from stream_cluster.runtime.store import StateStore
from stream_cluster.scenario.source import ScenarioSource
from stream_cluster.settings import ModelConfig, Settings
from stream_connectors import Batch

PLAYBACK_STEP_SECONDS = 0.05
"""Seconds of wall time within which records are played together."""


class ReplayClock(Clock):
    """Converts the entries of `source` to the runner's steps. Wall time affects only checkpoints and `speed`.

    With `has_recorded_actions`, the daemon's recorded actions are repeated. With `on_restore`, the replay
    continues from the daemon's saved engine where the recording has a gap, and passes it to that callback.
    """

    def __init__(
        self,
        settings: Settings,
        records_read: int,
        source: ScenarioSource,
        speed: float | None,
        has_recorded_actions: bool,
        on_restore: Callable[[Engine], None] | None,
    ) -> None:
        super().__init__(settings, records_read)
        self.source = source
        self.speed = speed
        self.has_recorded_actions = has_recorded_actions
        self.on_restore = on_restore
        interval = None if has_recorded_actions else settings.model.snapshot_every
        self.snapshot_interval_seconds = interval.amount if interval and interval.is_duration else None
        self.next_snapshot_seconds = 0.0
        self.virtual_clock = VirtualClock(settings.model, source.scenario.origin in (None, "finite"))
        self.start_time = time.monotonic()

    def iter_batch_steps(self, batch: Batch, engine: Engine) -> Iterator[ClockStep]:
        interval = self.snapshot_interval_seconds
        for elapsed_seconds, chunk in self._split_batch_by_time(batch):
            if self.speed:
                time.sleep(max(self.start_time + elapsed_seconds / self.speed - time.monotonic(), 0))
            if interval and elapsed_seconds >= self.next_snapshot_seconds:
                self.next_snapshot_seconds = (elapsed_seconds // interval + 1) * interval
                yield ClockAction.UPDATE_SNAPSHOT
            match chunk.position["what"]:
                case "batch":
                    yield chunk
                case "state":
                    yield from self._restore_engine(chunk.position["entry"], engine)
                case "release" | "snapshot" | "collect" as action if self.has_recorded_actions:
                    yield ClockAction(action)

    def iter_due_actions(self, engine: Engine, store: StateStore, is_idle: bool) -> Iterator[ClockAction]:
        if not engine.has_pending_snapshot:
            yield from super().iter_due_actions(engine, store, is_idle)

    def _split_batch_by_time(self, batch: Batch) -> Iterator[tuple[float, Batch]]:
        """Yield chunks that end at each snapshot and playback step, with their start times in seconds."""
        playback_step = self.speed and self.speed * PLAYBACK_STEP_SECONDS
        steps = [step for step in (self.snapshot_interval_seconds, playback_step) if step]
        if not (steps and len(batch)):
            yield 0.0, batch
            return
        times = self.virtual_clock.compute_elapsed_seconds(batch)
        starts = np.flatnonzero(sum(np.diff(times // step, prepend=-1) for step in steps)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(batch)], strict=True):
            yield float(times[start]), batch.slice(start, stop)

    def _restore_engine(self, entry_number: int, engine: Engine) -> Iterator[Engine]:
        """Yield the recorded engine if it differs, as after deleted parts or a restart of the daemon."""
        serialized_engine = self.source.states_by_entry.pop(entry_number)
        if self.on_restore:
            recorded_engine = serialization.load(serialized_engine)
            if _summarize_progress(recorded_engine) != _summarize_progress(engine):
                self.on_restore(recorded_engine)
                yield recorded_engine


class VirtualClock:
    """Computes elapsed stream time from event times if the records have them, else arrival times."""

    def __init__(self, config: ModelConfig, is_event_time_based: bool) -> None:
        self.config = config
        self.is_event_time_based = is_event_time_based
        self.learner: Learner | None = None
        self.event_clock = EventClock()
        self.first_arrival_time = math.inf

    def compute_elapsed_seconds(self, batch: Batch) -> Floats:
        if self.is_event_time_based:
            self.learner = self.learner or Learner(self.config, get_initial_records([batch]))
            prepared = self.learner.prepare_batch(batch, learn=False)
            if (event_times := self.learner.get_event_times(prepared)) is not None and np.isfinite(
                event_times
            ).any():
                times = np.full(len(batch), np.nan)
                times[prepared.valid_rows] = event_times
                return self.event_clock.advance_time(times)
            if self.event_clock.elapsed_seconds:
                return np.full(len(batch), self.event_clock.elapsed_seconds)
        self.first_arrival_time = min(self.first_arrival_time, batch.position["at"])
        return np.full(len(batch), batch.position["at"] - self.first_arrival_time)


def _summarize_progress(engine: Engine) -> tuple[int, int, bool, bool]:
    return (
        engine.records_read,
        engine.snapshot.records.read if engine.snapshot else 0,
        engine.has_pending_snapshot,
        bool(engine.buffered_batches),
    )
