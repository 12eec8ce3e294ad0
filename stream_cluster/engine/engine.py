"""The engine behind every command: it consumes batches, and yields snapshots, labels and rejections.

It performs no I/O and reads no clock. Between calls, after `wait_for_snapshot`, `serialization.dump` can
store it whole.
"""

import copy
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from stream_cluster.core import serialization
from stream_cluster.core.labels import apply_known_labels
from stream_cluster.core.points import Placement
from stream_cluster.core.schema import stored
from stream_cluster.engine.arrivals import ArrivalTracker
from stream_cluster.engine.detection import ProvisionalWindow
from stream_cluster.engine.label_columns import LabelColumns
from stream_cluster.engine.learner import Learner, PreparedBatch
from stream_cluster.engine.monitors import DriftMonitor, InactivityMonitor
from stream_cluster.engine.outputs import (
    EngineOutput,
    LabelBatch,
    Notice,
    build_label_rows,
    insert_null_rows,
    iter_rejections,
)
from stream_cluster.engine.provisional_kind import KindDetector
from stream_cluster.engine.schedule import NEVER, Schedule
from stream_cluster.engine.stores.stream_stores import StreamStores
from stream_cluster.engine.triggers import create_triggers
from stream_cluster.errors import InputError
from stream_cluster.kinds.base import RecordEncoder
from stream_cluster.kinds.options import check_recluster_method
from stream_cluster.settings import ModelConfig
from stream_cluster.snapshot.clustering import is_tracked
from stream_cluster.snapshot.result import AttributeDict, Snapshot
from stream_cluster.tabular.columns import encode_classes
from stream_connectors import Batch, Position, Reject

stored("batch")(Batch)
stored("reject")(Reject)


@stored("engine")
class Engine:
    """Feeds a `Learner`, and takes snapshots at record counts that do not depend on batch boundaries."""

    def __init__(self, config: ModelConfig) -> None:
        check_recluster_method(config)
        self.config = config
        self.checks_options = True
        """Whether options without effect are refused. False for a state of format 1, which accepted some."""
        self.positions: dict[str, Position] = {}
        """The resume position of each partition. This object reflects every record before it."""
        self.buffered_batches: list[Batch] = []
        """The records that await the detection of the kind, or its review."""
        self.provisional_window: ProvisionalWindow | None = ProvisionalWindow()
        """None once the kind is final."""
        self.inherited_events: list[AttributeDict] = []
        """The event history of a revised kind, until the next snapshot continues it."""
        self.learner: Learner | None = None
        self.snapshot: Snapshot | None = None
        self.emitted_notice_count = 0
        self.schedule = Schedule(config)
        self.drift_monitor = DriftMonitor(config.seed)
        self.inactivity_monitor = InactivityMonitor(config)
        self.arrival_tracker: ArrivalTracker | None = None
        self.pending_snapshot: Future[Snapshot] | Snapshot | None = None
        """A snapshot that has been started but not yet applied."""
        self.apply_at_record = NEVER

    @property
    def records_read(self) -> int:
        first_row = self.provisional_window.first_row if self.provisional_window else 0
        return (self.learner.records_read if self.learner else first_row) + sum(
            map(len, self.buffered_batches)
        )

    @property
    def records_rejected(self) -> int:
        return (
            self.learner.records_rejected
            if self.learner
            else self.records_read - sum(map(len, self.buffered_batches))
        )

    @cached_property
    def listeners(self) -> list[Callable[[RecordEncoder, PreparedBatch], None]]:
        """Callbacks that receive every learned chunk. They are not stored."""
        return []

    @cached_property
    def has_label_log(self) -> bool:
        """Whether a new tracker logs its labels for a second pass. The runner sets it; it is not stored."""
        return False

    @property
    def has_pending_snapshot(self) -> bool:
        return self.pending_snapshot is not None

    @property
    def is_snapshot_ready(self) -> bool:
        """Whether `apply_pending_snapshot` would yield a snapshot without blocking."""
        if isinstance(self.pending_snapshot, Future):
            return self.pending_snapshot.done()
        return self.has_pending_snapshot

    def reconfigure(self, config: ModelConfig) -> None:
        """Replace the one config object that the engine, the learner and the encoders share.

        The caller must have checked that `config` is compatible with what has been learned.
        """
        previous = self.config
        self.config = config
        if self.learner:
            self.learner.reconfigure(config)
        if (previous.snapshot_every, previous.on_arrival) != (config.snapshot_every, config.on_arrival):
            self.schedule = Schedule(config)
            if self.learner:
                self.schedule.configure_for_kind(self.learner.kind, config, bool(self.arrival_tracker))
            self.inactivity_monitor = InactivityMonitor(config)

    def feed_batch(self, batch: Batch, rejects_unusable: bool = False) -> Iterator[EngineOutput]:
        """Learn `batch`, or buffer it while the kind of data is being detected or reviewed.

        With `rejects_unusable`, a full buffer from which no kind can be detected is rejected, not an error.
        """
        if batch.position or len(batch):
            self.positions[batch.partition] = batch.position
        else:
            self.positions.pop(batch.partition, None)
        batch = yield from KindDetector(self).feed_batch(batch, rejects_unusable)
        if self.learner:
            yield from self.learn_batch(self.learner, batch)

    def flush_buffer(self) -> Iterator[EngineOutput]:
        """Detect or review the kind, and learn the buffered records, as when the stream ends or is slow."""
        return KindDetector(self).flush_buffer()

    def initialize_learner(self, initial_batches: list[Batch]) -> Iterator[EngineOutput]:
        """Detect the kind of data and its layout from `initial_batches`, without learning them."""
        return KindDetector(self).initialize_learner(initial_batches)

    def install_learner(self, learner: Learner) -> None:
        """Start with the untrained `learner`, in place of any previous one."""
        if self.learner:
            self._reset_results()
        if self.provisional_window:
            learner.records_read = self.provisional_window.first_row
            learner.records_rejected = self.provisional_window.first_row
        self.learner = learner
        has_tracker = is_tracked(learner.kind, self.config)
        self.arrival_tracker = ArrivalTracker(self.has_label_log) if has_tracker else None
        self.schedule.configure_for_kind(learner.kind, self.config, has_tracker)

    def learn_batch(self, learner: Learner, batch: Batch) -> Iterator[EngineOutput]:
        """Learn `batch` in chunks that end at the triggers' deadlines, and fire the triggers that are due."""
        triggers = create_triggers(self, learner)
        start = 0
        while start < len(batch):
            first_row = learner.records_read
            deadlines = [max(trigger.get_deadline(), first_row + 1) for trigger in triggers]
            chunk_size = min(len(batch) - start, learner.max_chunk_records, min(deadlines) - first_row)
            chunk = batch.slice(start, start + chunk_size)
            start += chunk_size
            chunk = yield from self._learn_chunk(learner, chunk)
            for trigger in triggers:
                trigger.observe_chunk(chunk, first_row)
            for trigger, deadline in zip(triggers, deadlines, strict=True):
                if learner.records_read == deadline:
                    yield from trigger.run_action()

    def merge_learner(self, fork: Learner) -> Iterator[EngineOutput]:
        """Merge `fork`, and continue as if its records had been fed to this engine."""
        assert self.learner and not self.buffered_batches
        self.provisional_window = None
        self.arrival_tracker = None  # it must see every record in order
        self.schedule.is_tracked = False
        next_snapshot_at = self.schedule.get_next_snapshot_at(self.records_read)
        self.learner.merge_fork(fork)
        yield from self._emit_new_notices(self.learner)
        if self.records_read >= next_snapshot_at and not self.schedule.is_time_scheduled:
            yield from self.update_snapshot()
        elif self.records_read >= self.apply_at_record:
            yield from self.apply_pending_snapshot()

    def update_snapshot(self) -> Iterator[EngineOutput]:
        """Learn any buffered records and bring the snapshot up to date, as at the end of a stream."""
        yield from self.flush_buffer()
        yield from self.take_snapshot()

    def take_snapshot(self) -> Iterator[Snapshot]:
        """Apply any pending snapshot, then take one synchronously if records have been read since."""
        yield from self.apply_pending_snapshot()
        if task := self._create_snapshot_task(is_background=False):
            self.pending_snapshot = task()
            yield from self.apply_pending_snapshot()

    def start_snapshot(self) -> None:
        """Start a snapshot in a background thread, unless one is pending or no record is new.

        It takes effect only in `apply_pending_snapshot`, so results do not depend on the thread's speed.
        """
        if self.pending_snapshot is None and (task := self._create_snapshot_task(is_background=True)):
            executor = ThreadPoolExecutor(1, "snapshot")
            self.pending_snapshot = executor.submit(task)
            executor.shutdown(wait=False)

    def wait_for_snapshot(self) -> None:
        """Block until a background snapshot is computed, so that the engine can be stored."""
        if isinstance(self.pending_snapshot, Future):
            self.pending_snapshot = self.pending_snapshot.result()

    def apply_pending_snapshot(self) -> Iterator[Snapshot]:
        """Make the pending snapshot the current one, blocking until it is computed."""
        self.wait_for_snapshot()
        if isinstance(self.pending_snapshot, Snapshot):
            self.snapshot = continue_history(self.pending_snapshot, self.inherited_events)
            self.inherited_events = []
            self.pending_snapshot = None
            self.apply_at_record = NEVER
            if self.arrival_tracker and self.learner:
                self.arrival_tracker = self.arrival_tracker.with_snapshot(self.learner, self.snapshot)
            yield self.snapshot

    def label_batch(
        self,
        batch: Batch,
        first_row: int,
        stores: StreamStores | None = None,
        partition_row: int | None = None,
    ) -> pa.RecordBatch:
        """Label `batch` by the current model and snapshot, without learning it. `stores` count the labels.

        `partition_row` locates a learned batch in its partition, so that it gets the labels of its own time.
        """
        learner = self.learner
        if learner is None:
            raise InputError("nothing has been learned yet")
        prepared = learner.prepare_batch(batch, learn=False)
        rows = self.label_prepared_batch(prepared, first_row, partition_row)
        return self._finish_labels(learner, prepared, first_row, rows, stores)

    def label_prepared_batch(
        self, prepared: PreparedBatch, first_row: int = 0, partition_row: int | None = None
    ) -> pa.RecordBatch:
        learner = self.learner
        assert learner
        return self._label_prepared_batch(
            learner, prepared, first_row, lambda: learner.place_points(prepared.points), partition_row
        )

    def copy_for_preview(self) -> Engine:
        """Return a copy on which `update_snapshot` does not change this engine."""
        self.wait_for_snapshot()
        if self.buffered_batches:
            engine: Engine = serialization.load(serialization.dump(self))
            return engine
        return copy.copy(self)

    def _reset_results(self) -> None:
        """Discard all that refers to the previous learner's points or clusters."""
        self.inherited_events = self.snapshot.history if self.snapshot else self.inherited_events
        self.snapshot = None
        self.emitted_notice_count = 0
        self.drift_monitor = DriftMonitor(self.config.seed)
        self.inactivity_monitor = InactivityMonitor(self.config)

    def _create_snapshot_task(self, is_background: bool) -> Callable[[], Snapshot] | None:
        previous_records_read = self.snapshot.records.read if self.snapshot else 0
        learner = self.learner
        if not (learner and learner.records_learned) or learner.records_read == previous_records_read:
            return None
        drift_detections = self.drift_monitor.get_detections_after(previous_records_read)
        task = learner.create_snapshot_task(self.snapshot, drift_detections, is_background)
        if self.arrival_tracker:
            return partial(task, arrivals=self.arrival_tracker.collect_arrivals(learner, is_background))
        return task

    def _learn_chunk(self, learner: Learner, chunk: Batch) -> Generator[EngineOutput, None, Batch]:
        """Return `chunk` as the learner has adapted it."""
        first_row = learner.records_read
        result = learner.learn_batch(chunk)
        prepared, placement, _ = result
        tracked = self.arrival_tracker and self.arrival_tracker.track_records(learner, self.snapshot, result)
        for listener in self.listeners:
            listener(learner.encoder, prepared)
        yield from self._emit_new_notices(learner)
        yield from iter_rejections(prepared, first_row)
        if self.config.on_arrival:
            if tracked or self.config.uses_model_partition:
                rows = build_label_rows(prepared, first_row, *(tracked or placement), self.config.id)
            else:
                rows = self._label_prepared_batch(learner, prepared, first_row, lambda: placement)
            stores = None if learner.has_templates else learner.record_index.stores
            yield LabelBatch(self._finish_labels(learner, prepared, first_row, rows, stores))
        elif tracked:
            learner.count_labels(learner.record_index.stores, prepared, first_row, tracked[0])
        return prepared.batch

    def _finish_labels(
        self,
        learner: Learner,
        prepared: PreparedBatch,
        first_row: int,
        rows: pa.RecordBatch,
        stores: StreamStores | None,
    ) -> pa.RecordBatch:
        """Count the labels in `stores`, and return them with the columns of `config.label_columns`."""
        clusters = rows["cluster"].drop_null().to_numpy()
        if stores:
            learner.count_labels(stores, prepared, first_row, clusters)
        columns = LabelColumns(learner, self.snapshot, prepared, clusters)
        for name in self.config.label_columns:
            rows = rows.rename_columns([f"{n}_id" if n == name else n for n in rows.schema.names])
            rows = rows.append_column(name, insert_null_rows(columns.build_column(name), prepared))
        return rows

    def _emit_new_notices(self, learner: Learner) -> Iterator[Notice]:
        yield from map(Notice, learner.encoder.notices[self.emitted_notice_count :])
        self.emitted_notice_count = len(learner.encoder.notices)

    def _label_prepared_batch(
        self,
        learner: Learner,
        prepared: PreparedBatch,
        first_row: int,
        place: Callable[[], Placement],
        partition_row: int | None = None,
    ) -> pa.RecordBatch:
        if self.snapshot:
            tracker = self.arrival_tracker
            if tracker and learner.records_read > self.snapshot.records.read:
                labels, scores = tracker.predict_labels(self.snapshot, prepared.points, place)
            else:
                labels, scores = self.snapshot.label_points(prepared.points, place)
            if self.config.known and (cluster_names := self.snapshot.tracking_state.cluster_names):
                classes, class_names = encode_classes(prepared.batch.records, self.config.known)
                labels = apply_known_labels(labels, classes[prepared.valid_rows], class_names, cluster_names)
            if tracker and partition_row is not None:
                tracker.restore_labels(prepared, partition_row, labels, scores)
        elif initial_partition := learner.kind.snapshot_policy.initial_partition:
            labels, scores = initial_partition.assign_points(prepared.points, place)
        else:
            labels = np.full(len(prepared.valid_rows), -1)
            scores = np.zeros(len(prepared.valid_rows))
        return build_label_rows(prepared, first_row, labels, scores, self.config.id)


def continue_history(snapshot: Snapshot, earlier_events: list[AttributeDict]) -> Snapshot:
    """Return `snapshot`, the first of its learner, with its events numbered after `earlier_events`."""
    if not earlier_events:
        return snapshot
    events = [AttributeDict(event, seq=event.seq + earlier_events[-1].seq + 1) for event in snapshot.events]
    return replace(snapshot, events=events, history=[*earlier_events, *events])
