"""Buffer the start of a stream, and install or replace the learner as its kind is detected (law 9)."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stream_cluster.core.points import VectorPoints
from stream_cluster.engine.arrivals import ArrivalTracker
from stream_cluster.engine.detection import ProvisionalWindow, detect_learner, group_initial_batches
from stream_cluster.engine.learner import Learner, PreparedBatch
from stream_cluster.engine.outputs import (
    EngineOutput,
    LabelBatch,
    Notice,
    Rejection,
    RevisionNotice,
    build_label_rows,
    iter_rejections,
)
from stream_cluster.engine.record_adapter import format_column_names, format_records
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.kinds.base import RecordEncoder
from stream_cluster.settings import ModelConfig
from stream_cluster.snapshot.result import Snapshot
from stream_connectors import Batch, Reject


class DetectorHost(Protocol):
    """The part of `Engine` that `KindDetector` uses. It stores all of the detector's state."""

    config: ModelConfig
    checks_options: bool
    buffered_batches: list[Batch]
    provisional_window: ProvisionalWindow | None
    learner: Learner | None
    snapshot: Snapshot | None
    arrival_tracker: ArrivalTracker | None

    @property
    def records_read(self) -> int: ...

    @property
    def records_rejected(self) -> int: ...

    @property
    def has_pending_snapshot(self) -> bool: ...

    @property
    def listeners(self) -> list[Callable[[RecordEncoder, PreparedBatch], None]]: ...

    def install_learner(self, learner: Learner) -> None: ...

    def learn_batch(self, learner: Learner, batch: Batch) -> Iterator[EngineOutput]: ...

    def take_snapshot(self) -> Iterator[Snapshot]: ...

    def apply_pending_snapshot(self) -> Iterator[Snapshot]: ...


@dataclass
class KindDetector:
    """Feeds `engine` while its kind is provisional. The public methods implement those of `Engine`."""

    engine: DetectorHost

    def feed_batch(self, batch: Batch, rejects_unusable: bool) -> Generator[EngineOutput, None, Batch]:
        """Learn or buffer the records of `batch` until the kind is final, and return the remaining ones."""
        engine = self.engine
        while len(batch) and (window := engine.provisional_window):
            admitted_count = window.admit_records(batch)
            yield from self._feed_provisionally(batch.slice(0, admitted_count), window)
            batch = batch.slice(admitted_count, len(batch))
            if not (window.is_review_due or (engine.learner and window.is_full)):
                continue
            try:
                yield from self.flush_buffer()
            except (InputError, SettingsError) as error:
                if engine.learner or not rejects_unusable:
                    raise
                yield from self._reject_buffer(str(error))
            if engine.learner and window.is_full:
                engine.provisional_window = None
        return batch

    def flush_buffer(self) -> Iterator[EngineOutput]:
        engine = self.engine
        window = engine.provisional_window
        if not (window and engine.buffered_batches):
            return
        had_snapshot = engine.snapshot is not None or engine.has_pending_snapshot
        if engine.learner is None:
            yield from self.initialize_learner(engine.buffered_batches)
        else:
            learner = window.review_kind(engine.learner, engine.buffered_batches, engine.checks_options)
            if learner is not engine.learner:
                yield from self._revise_learner(learner, window)
        assert engine.learner
        batches = engine.buffered_batches
        engine.buffered_batches = []
        for batch in batches:
            if not window.is_full:
                window.retain_batch(batch)
            yield from engine.learn_batch(engine.learner, batch)
        if had_snapshot and engine.snapshot is None:
            yield from engine.take_snapshot()

    def initialize_learner(self, initial_batches: list[Batch]) -> Iterator[EngineOutput]:
        engine = self.engine
        groups = group_initial_batches(initial_batches)
        learner, group = detect_learner(groups, engine.config, engine.checks_options)
        engine.install_learner(learner)
        if engine.provisional_window:
            engine.provisional_window.record_review(group.record_count)
        yield Notice(f"Clustering as {learner.kind.name}, with {learner.algorithm}")

    def _feed_provisionally(self, batch: Batch, window: ProvisionalWindow) -> Iterator[EngineOutput]:
        """Learn `batch` up to its first foreign record, and buffer the rest until the next review."""
        engine = self.engine
        learned_count = 0
        if engine.learner and not engine.buffered_batches and (window.is_full or not window.is_review_due):
            foreign_mask = engine.learner.record_adapter.compute_foreign_mask(batch)
            if learned_count := int(np.argmax(np.append(foreign_mask, True))):
                window.retain_batch(batch.slice(0, learned_count))
                yield from engine.learn_batch(engine.learner, batch.slice(0, learned_count))
        if learned_count < len(batch):
            engine.buffered_batches.append(batch.slice(learned_count, len(batch)))

    def _revise_learner(self, learner: Learner, window: ProvisionalWindow) -> Iterator[EngineOutput]:
        """Replace the learner by `learner`, which learns the retained records."""
        engine = self.engine
        previous = engine.learner
        assert previous
        yield from engine.apply_pending_snapshot()
        learner.reserve_ids(previous, engine.snapshot.tracking_state.next_id if engine.snapshot else 0)
        engine.install_learner(learner)
        yield RevisionNotice(
            f"Most records do not fit the first ones: clustering all again as {learner.kind.name}, "
            f"by {format_column_names(learner.encoder.input_columns)}, under new cluster ids"
        )
        yield from self._relearn_batches(learner, previous, window.learned_batches)

    def _relearn_batches(
        self, learner: Learner, previous: Learner, batches: list[Batch]
    ) -> Iterator[Rejection]:
        """Learn `batches` without labels or triggers. Yield only the rejections that `previous` has not."""
        engine = self.engine
        for batch in batches:
            rejected_rows = {
                r.at + learner.records_read for r in previous.prepare_batch(batch, False).rejects
            }
            start = 0
            while start < len(batch):
                first_row = learner.records_read
                chunk = batch.slice(start, min(len(batch), start + learner.max_chunk_records))
                start += len(chunk)
                result = learner.learn_batch(chunk)
                prepared = result.prepared
                if engine.arrival_tracker:
                    engine.arrival_tracker.track_records(learner, None, result)
                for listener in engine.listeners:
                    listener(learner.encoder, prepared)
                yield from (r for r in iter_rejections(prepared, first_row) if r.row not in rejected_rows)

    def _reject_buffer(self, cause: str) -> Iterator[EngineOutput]:
        """Reject the buffered records, from which no kind can be detected, and start again after them."""
        engine = self.engine
        first_row = engine.records_rejected
        batches = engine.buffered_batches
        engine.provisional_window = ProvisionalWindow(engine.records_read)
        engine.buffered_batches = []
        for batch in batches:
            texts = format_records(batch.records, np.arange(len(batch)), engine.config.ignore)
            rejects = {row: Reject(row, cause, text) for row, text in enumerate(texts)}
            rejects |= {reject.at: reject for reject in batch.rejects}
            no_rows = np.empty(0, np.int64)
            no_points = VectorPoints(np.empty((0, 0), np.float32))
            prepared = PreparedBatch(batch, no_rows, no_points, np.empty(0), list(rejects.values()))
            yield from iter_rejections(prepared, first_row)
            if engine.config.on_arrival:
                yield LabelBatch(
                    build_label_rows(prepared, first_row, no_rows, np.empty(0), engine.config.id)
                )
            first_row += len(batch)
