"""The runner connects the engine to its input, its outputs, a clock and the state directory."""

import threading
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Protocol

from stream_cluster.engine.engine import Engine
from stream_cluster.engine.outputs import EngineOutput, LabelBatch, Notice, Rejection, RevisionNotice
from stream_cluster.errors import InputError, SettingsError, StateError
from stream_cluster.runtime.clock import Clock, ClockAction, ClockStep
from stream_cluster.runtime.labeling import apply_overrides, prepare_labeling_pass
from stream_cluster.runtime.listener import RunListener
from stream_cluster.runtime.outputs import MIN_REJECTS_TO_FAIL, OutputWriter
from stream_cluster.runtime.source_problems import RejectionMonitor
from stream_cluster.runtime.sources import SourceSet
from stream_cluster.runtime.store import StateStore
from stream_cluster.snapshot.result import Snapshot
from stream_cluster.state.checkpoint import LabelingProgress
from stream_cluster.state.view import StateView
from stream_connectors import Batch

MIN_REJECTS_TO_ABORT_EARLY = 1000
"""A run stops before the end of its input only after this many rejections, since the rest may be valid."""
MAX_PARTITIONS_IN_ERROR = 3


class Executor(Protocol):
    """Reads the input, in this process or on Dask workers."""

    source_set: SourceSet

    def learn_records(self, runner: Runner) -> Iterator[Snapshot | None]:
        """Advance the engine until the input ends or `runner.stop_event` is set.

        Yield its snapshots, and None after each call of `runner.poll_clock`.
        """

    def label_records(self, engine: Engine, progress: LabelingProgress) -> Iterator[None]:
        """Write the final labels from `progress` on, and yield wherever a checkpoint may be saved."""


class Runner:
    """Drives the engine for every command that learns. `startup.open_runner` creates one.

    Its generators yield snapshots, with the user's overrides applied. All else goes to `listener`.
    """

    def __init__(
        self,
        engine: Engine,
        executor: Executor,
        clock: Clock,
        outputs: OutputWriter,
        store: StateStore,
        listener: RunListener,
    ) -> None:
        self.engine = engine
        self.executor = executor
        self.clock = clock
        self.outputs = outputs
        self.store = store
        self.listener = listener
        self.stop_event = threading.Event()
        self._input_fraction: float | None = None
        self._failed_flush_record_count = 0
        self.rejection_monitor = RejectionMonitor(store.runner_state.source_problems)
        self._unusable_inputs: dict[str, str] = {}
        self._publish_stream_columns()

    @property
    def view(self) -> StateView:
        return self.store.build_view(self.engine)

    @property
    def source_set(self) -> SourceSet:
        return self.executor.source_set

    @property
    def source_problems(self) -> dict[str, str]:
        """For each input that is set aside or mostly rejected, the cause. Any thread may read it."""
        return self.store.runner_state.source_problems | self._unusable_inputs

    def run_to_completion(self) -> Iterator[Snapshot]:
        """Process a finite input. Yield every snapshot but the last, which is `view.snapshot` afterwards."""
        try:
            yield from self._learn_finite_input()
        except StateError:
            raise
        except InputError as error:
            partitions = self.source_set.partitions[:MAX_PARTITIONS_IN_ERROR]
            raise InputError(f"{', '.join(partitions)}: {error}") from None
        if self.outputs.has_labeling_pass:
            self._write_final_labels()
        if self.store.directory:
            self._commit_output_files()
        if self.outputs.last_reject_cause:
            self.listener.on_warning(f"Rejected records are kept in {self.outputs.targets['rejects']}")

    def learn_input(self) -> Iterator[Snapshot | None]:
        """Learn until the input ends or `stop_event` is set. Yield None between batches."""
        if directory := self.store.directory:
            for warning in directory.warnings:
                self.listener.on_warning(warning)
            if records_read := self.engine.records_read:
                self.listener.on_notice(f"Resuming from {directory.path}, after {records_read:,} records")
        yield from self.executor.learn_records(self)

    def process_batch(self, batch: Batch) -> Iterator[Snapshot]:
        return self._perform_steps(self.clock.iter_batch_steps(batch, self.engine))

    def poll_clock(self, is_idle: bool = False) -> Iterator[Snapshot]:
        """Perform the actions that are due. `is_idle` means that no source has records now."""
        self.listener.on_progress("Learning", self.engine.records_read, self._input_fraction)
        self._report_rejections()
        if self.source_set.follow:
            self._report_unusable_inputs()
        if is_idle:
            self.listener.on_idle()
            self.outputs.flush_sinks()
        self.store.reload_overrides()
        yield from self._perform_steps(self.clock.iter_due_actions(self.engine, self.store, is_idle))

    def take_final_snapshot(self) -> Iterator[Snapshot]:
        yield from self._perform_steps(self.clock.iter_final_actions(self.engine))
        self._report_rejections()

    def route_outputs(self, engine_outputs: Iterable[EngineOutput]) -> Iterator[Snapshot]:
        """Write and report what the engine produces, and yield its snapshots."""
        for output in engine_outputs:
            overrides = self.store.runner_state.overrides
            match output:
                case Snapshot():
                    events = self.store.add_snapshot(output)
                    self.outputs.write_events([e for e in events if not overrides.is_event_muted(e)])
                    self.listener.on_events(events)
                    yield overrides.apply_to_snapshot(output)
                case LabelBatch(labels):
                    if not self.outputs.has_final_labels:
                        self.outputs.write_labels(apply_overrides(labels, overrides, self.engine))
                    self.listener.on_arrival_labels(labels)
                case Rejection():
                    self._record_rejection(output)
                case RevisionNotice(text):
                    self._reset_rejection_counts()
                    self.listener.on_warning(text)
                case Notice(text):
                    self.listener.on_notice(text)
        if (learner := self.engine.learner) and learner.initial_columns:
            self.store.runner_state.columns = tuple(learner.initial_columns)
        self._publish_stream_columns()

    def save_checkpoint(self, is_final: bool = False, labeled_count: int = 0) -> None:
        """Commit the state and the outputs together. `labeled_count` counts the labeling pass's records."""
        self.engine.wait_for_snapshot()
        self.store.runner_state.is_reading_pipe &= not is_final
        self.clock.checkpoint_timer.record_start(self.engine.records_read + labeled_count)
        self.outputs.finalize_parts()
        self.store.write_checkpoint(self.engine, with_backup=is_final)
        self.outputs.commit_parts()
        self.clock.checkpoint_timer.record_end()
        self.store.mark_committed(self.engine)
        for source in self.source_set.sources:
            source.committed(self.store.saved_positions)
        self.listener.on_checkpoint(self.engine.records_read)

    def _perform_steps(self, steps: Iterable[ClockStep]) -> Iterator[Snapshot]:
        for step in steps:
            yield from self.route_outputs(self._perform_step(step))

    def _perform_step(self, step: ClockStep) -> Iterator[EngineOutput]:
        match step:
            case Batch():
                yield from self._feed_batch(step)
            case Engine():
                yield from self._replace_engine(step)
            case ClockAction.FLUSH_BUFFER:
                yield from self._flush_buffer()
            case ClockAction.START_SNAPSHOT:
                self.listener.on_clock_action(step)
                self.engine.start_snapshot()
            case ClockAction.APPLY_SNAPSHOT:
                self.listener.on_clock_action(step)
                yield from self.engine.apply_pending_snapshot()
            case ClockAction.UPDATE_SNAPSHOT:
                yield from self.engine.update_snapshot()
            case ClockAction.PREVIEW_SNAPSHOT:
                self.store.update_preview(self.engine)
            case ClockAction.SAVE_CHECKPOINT if self.store.directory:
                self.save_checkpoint()

    def _feed_batch(self, batch: Batch) -> Iterator[EngineOutput]:
        yield from map(Notice, batch.notes)
        if len(batch) > len(batch.rejects) and not self.store.runner_state.columns:
            self.store.runner_state.columns = tuple(batch.records.schema.names)
        self.outputs.spool_input(batch)
        self.listener.on_batch(batch)
        self.rejection_monitor.count_records(batch.partition, len(batch))
        yield from self.engine.feed_batch(batch, rejects_unusable=self.source_set.follow)
        self._input_fraction = batch.progress

    def _replace_engine(self, engine: Engine) -> Iterator[Snapshot]:
        """Continue with a recorded engine at the current positions, and yield its snapshot if it is new."""
        previous = self.engine.snapshot
        engine.positions = self.engine.positions
        self.engine = engine
        if engine.snapshot and not (previous and previous.records.read == engine.snapshot.records.read):
            yield engine.snapshot

    def _flush_buffer(self) -> Iterator[EngineOutput]:
        """Learn the buffered records before the buffer is full, unless no kind can be detected from them."""
        engine = self.engine
        if not engine.buffered_batches or engine.records_read == self._failed_flush_record_count:
            return
        if engine.learner:
            self.listener.on_clock_action(ClockAction.FLUSH_BUFFER)
            yield from engine.flush_buffer()
            return
        try:
            engine_outputs = list(engine.flush_buffer())
        except (InputError, SettingsError) as error:
            if engine.learner or (engine.records_read >= MIN_REJECTS_TO_FAIL and not self.source_set.follow):
                raise
            self._failed_flush_record_count = engine.records_read
            partition = engine.buffered_batches[-1].partition
            cause = f"Waiting for more records: {error}"
            if self.store.runner_state.source_problems.setdefault(partition, cause) is cause:
                self.listener.on_source_problem(partition, cause)
        else:
            self.listener.on_clock_action(ClockAction.FLUSH_BUFFER)
            self.store.runner_state.source_problems.clear()
            yield from engine_outputs

    def _record_rejection(self, rejection: Rejection) -> None:
        self.outputs.add_rejection(rejection)
        self.rejection_monitor.count_rejection(rejection)
        if rejection.is_invalid and not self.source_set.follow:
            self.store.runner_state.rejected_count += 1
            self.outputs.check_reject_rate(rejection.row + 1, MIN_REJECTS_TO_ABORT_EARLY)
        self.listener.on_rejection(rejection)

    def _report_rejections(self) -> None:
        self.outputs.flush_rejections()
        if self.engine.buffered_batches:  # whether they are rejected is not known yet
            return
        for name, cause in self.rejection_monitor.iter_new_problems(self.engine.positions):
            self.listener.on_source_problem(name, cause)

    def _report_unusable_inputs(self) -> None:
        previous_names = self._unusable_inputs.keys()
        self._unusable_inputs = self.source_set.unusable_inputs
        for name in sorted(self._unusable_inputs.keys() - previous_names):
            self.listener.on_source_problem(name, f"set aside: {self._unusable_inputs[name]}")

    def _publish_stream_columns(self) -> None:
        """Tell the readers the columns once they are final. Until then each detects its own format."""
        if self.engine.provisional_window is None:
            self.source_set.set_stream_columns(self.store.runner_state.columns)

    def _reset_rejection_counts(self) -> None:
        """Forget the rejections of a revised kind, whose records the new one may accept."""
        self.store.runner_state.rejected_count = 0
        self.store.runner_state.source_problems.clear()
        self.rejection_monitor.rejected_counts.clear()

    def _learn_finite_input(self) -> Iterator[Snapshot]:
        # A snapshot is yielded only when more records follow it, since until then it may be the last.
        deferred: Snapshot | None = None
        for snapshot in chain(self.learn_input(), self.take_final_snapshot()):
            if deferred and self.engine.records_read > deferred.records.read:
                yield deferred
                deferred = None
            deferred = snapshot or deferred
        self.outputs.check_reject_rate(self.engine.records_read, MIN_REJECTS_TO_FAIL)
        if self.engine.snapshot is None:
            if not self.engine.records_read:
                raise InputError("there are no records")
            cause = self.outputs.last_reject_cause
            raise InputError(f"no record could be used: {cause}" if cause else "no record could be used")

    def _write_final_labels(self) -> None:
        record_count = self.engine.records_read
        progress = prepare_labeling_pass(
            self.engine, self.source_set.partitions, self.store.runner_state, self.outputs
        )
        if progress is None:
            return
        for _ in self.executor.label_records(self.engine, progress):
            self.listener.on_progress("Labelling", progress.row_count, progress.row_count / record_count)
            if self.store.directory and self.clock.checkpoint_timer.is_due(record_count + progress.row_count):
                self.save_checkpoint(labeled_count=progress.row_count)
        if (labeled_count := progress.row_count - progress.missing_count) != record_count:
            self.listener.on_warning(
                f"The labels cover {labeled_count:,} of the {record_count:,} records that were learned"
            )
        elif progress.stores and self.engine.learner:
            self.engine.learner.record_index.stores = progress.stores
        progress.stores = None
        if part_files := self.outputs.part_file_sets.get("labels"):
            self.save_checkpoint(labeled_count=progress.row_count)
            self.outputs.concatenate_output("labels", progress.cache_key)
            part_files.delete_parts()
            self.store.has_unsaved_snapshot = True

    def _commit_output_files(self) -> None:
        """Concatenate the part files, and save the signatures that let a repeated run skip this."""
        if has_changes := self.store.has_unsaved_changes(self.engine):
            self.save_checkpoint()
        previous_signatures = dict(self.store.runner_state.output_signatures)
        self.outputs.concatenate_outputs()
        if (
            has_changes
            or self.store.runner_state.is_reading_pipe
            or previous_signatures != self.store.runner_state.output_signatures
        ):
            self.save_checkpoint(is_final=True)
