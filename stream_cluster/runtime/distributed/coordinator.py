"""The executor that submits jobs to Dask workers, and merges each result once, in reading order."""

import shutil
import tempfile
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import accumulate, count, islice
from pathlib import Path
from typing import Any

from stream_cluster.core import serialization
from stream_cluster.engine.detection import MAX_PROVISIONAL_RECORDS, get_initial_records, take_records
from stream_cluster.engine.engine import Engine
from stream_cluster.engine.event_time import EventClock
from stream_cluster.engine.learner import Learner
from stream_cluster.engine.outputs import EngineOutput, Notice
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.runtime.distributed import job_planning, tasks
from stream_cluster.runtime.distributed.cluster import connect_client
from stream_cluster.runtime.local_executor import LocalExecutor
from stream_cluster.runtime.outputs import OutputWriter, is_stream
from stream_cluster.runtime.part_files import SPOOL_SUFFIX
from stream_cluster.runtime.runner import Runner
from stream_cluster.runtime.sources import SourceSet
from stream_cluster.snapshot.result import Snapshot
from stream_cluster.state.checkpoint import Job, LabelingProgress
from stream_connectors import Batch, read_all
from stream_connectors.formats import spool

POLL_TIMEOUT_SECONDS = 0.2
"""How often the clock is polled while a result is outstanding."""
WORKER_TIMEOUT_SECONDS = 60
"""How long to wait for a scheduler's first worker."""
MERGE_FAN_IN = 8
"""About how many results reach the coordinator while each worker does one job."""
BACKLOG_JOB_BYTES = 1 << 23
BACKLOG_POLL_INTERVAL_SECONDS = 2.0
"""How often a daemon checks for a backlog of at least `BACKLOG_JOB_BYTES` to submit."""

type _TaskCall = tuple[Any, ...]
"""A function and its arguments."""


class Coordinator:
    """An `Executor`. It connects to Dask when learning starts, so a daemon's API is up while it waits."""

    def __init__(self, source_set: SourceSet, outputs: OutputWriter, client: Any) -> None:
        names = job_planning.get_portable_names(source_set.names)
        if names is None or "-" in source_set.names or not source_set.is_repeatable:
            raise SettingsError("workers read files and topics themselves, so not a pipe or data in memory")
        self.source_set = source_set
        self.shared_sources = list(source_set.sources)
        """The sources that workers can open. The daemon adds its ingest queue to `source_set` later."""
        self.outputs = outputs
        self.runner_state = outputs.runner_state
        self.local_executor = LocalExecutor(source_set, outputs)
        self.worker_input = tasks.WorkerInput(names, source_set.settings)
        self.client = client
        self.thread_count = 0
        self.exit_stack = ExitStack()

    def close(self) -> None:
        self.exit_stack.close()

    def learn_records(self, runner: Runner) -> Iterator[Snapshot | None]:
        self._connect_client()
        engine = runner.engine
        if not self.source_set.follow:
            yield from runner.route_outputs(self._initialize_learner(engine))
            if engine.learner:
                job_bytes = job_planning.compute_job_bytes(self.shared_sources, self.thread_count)
                jobs = job_planning.plan_jobs(self.shared_sources, dict(engine.positions), job_bytes)
                yield from self._learn_jobs(runner, jobs)
            return
        while not runner.stop_event.is_set():
            if engine.provisional_window is None:
                yield from self._learn_jobs(runner, self._plan_backlog_jobs(engine))
            yield from self._follow_until_backlog(runner)

    def label_records(self, engine: Engine, progress: LabelingProgress) -> Iterator[None]:
        jobs = deque(self.runner_state.jobs)
        labeled_count = 0
        while jobs and labeled_count < progress.row_count:
            labeled_count += jobs.popleft().record_count
        remaining_count = sum(job.record_count for job in jobs)
        if labeled_count != progress.row_count or labeled_count + remaining_count != engine.records_read:
            yield from self.local_executor.label_records(engine, progress)  # some was read without workers
            return
        with closing(self._label_jobs(engine, jobs, progress.row_count)) as results:
            for job, job_progress in results:
                progress.row_count += job_progress.row_count
                progress.missing_count += job_progress.missing_count
                if progress.stores and job_progress.stores:
                    progress.stores.merge_stores(job_progress.stores, 0, engine.config.keep_records)
                progress.positions |= job.end_positions
                for cluster_id, size in job_progress.cluster_sizes.items():
                    progress.cluster_sizes[cluster_id] = progress.cluster_sizes.get(cluster_id, 0) + size
                yield

    def _connect_client(self) -> None:
        settings = self.source_set.settings
        imports_main = (settings.model.algorithm or "").startswith("__main__:")
        self.client = self.exit_stack.enter_context(connect_client(settings.run, self.client, imports_main))
        try:
            self.client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"the Dask scheduler has had no worker for {WORKER_TIMEOUT_SECONDS} seconds"
            ) from None
        self.thread_count = sum(self.client.nthreads().values())

    def _initialize_learner(self, engine: Engine) -> Iterator[EngineOutput]:
        """Fit the encoder to the first records of the stream, so that all workers start with the same one."""
        yield from engine.flush_buffer()
        if engine.learner:
            return
        if initial_batches := list(take_records(read_all(self.shared_sources), MAX_PROVISIONAL_RECORDS)):
            yield from engine.initialize_learner(initial_batches)
            assert engine.learner
            _set_event_time_origin(engine.learner, initial_batches)

    def _plan_backlog_jobs(self, engine: Engine) -> Iterator[Job]:
        return job_planning.plan_jobs(
            self.shared_sources, dict(engine.positions), BACKLOG_JOB_BYTES, closed_only=True
        )

    def _follow_until_backlog(self, runner: Runner) -> Iterator[Snapshot | None]:
        """Read locally while the unread end of the stream is too short for a job."""
        engine = runner.engine
        next_poll_time = time.monotonic() + BACKLOG_POLL_INTERVAL_SECONDS
        if engine.provisional_window:
            next_poll_time = 0.0
        with closing(self.local_executor.learn_records(runner)) as snapshots:
            for snapshot in snapshots:
                yield snapshot
                is_between_batches = snapshot is None
                if (
                    is_between_batches
                    and engine.provisional_window is None
                    and time.monotonic() >= next_poll_time
                ):
                    if any(self._plan_backlog_jobs(engine)):
                        return
                    next_poll_time = time.monotonic() + BACKLOG_POLL_INTERVAL_SECONDS

    def _learn_jobs(self, runner: Runner, jobs: Iterable[Job]) -> Iterator[Snapshot | None]:
        engine = runner.engine
        learner = engine.learner
        assert learner
        self.worker_input = replace(self.worker_input, stream_columns=self.runner_state.columns)
        calls = (
            (tasks.learn_job, self.worker_input, job, serialization.dump(learner.create_fork(job_number)))
            for job_number, job in enumerate(jobs, self.runner_state.completed_job_count + 1)
        )
        unlabeled_jobs: list[Job] = []
        group_size = max(int(self.thread_count // MERGE_FAN_IN), 1)
        with closing(self._iter_ordered_results(self._group_calls(calls, group_size), group_size)) as results:
            for result in results:
                if result is not None:
                    for partition, record_count in result.record_counts.items():
                        runner.rejection_monitor.count_records(partition, record_count)
                    yield from runner.route_outputs(self._merge_result(engine, result))
                    unlabeled_jobs += result.jobs if engine.config.on_arrival else []
                if len(unlabeled_jobs) >= self.thread_count:
                    yield from runner.route_outputs(self._label_arrivals(engine, unlabeled_jobs))
                    unlabeled_jobs.clear()
                # Records and their labels must commit in the same checkpoint.
                if not unlabeled_jobs:
                    yield from runner.poll_clock()
                    yield None
                if runner.stop_event.is_set():
                    break
        yield from runner.route_outputs(self._label_arrivals(engine, unlabeled_jobs))

    def _merge_result(self, engine: Engine, result: tasks.JobResult) -> Iterator[EngineOutput]:
        yield from map(Notice, result.notices)
        yield from result.offset_rejections(engine.records_read)
        for job in result.jobs:
            engine.positions |= job.end_positions
            self.runner_state.completed_job_count += 1
            if job.record_count and not self.source_set.follow:
                self.runner_state.jobs.append(job)
        yield from engine.merge_learner(serialization.load(result.serialized_learner))

    def _label_arrivals(self, engine: Engine, jobs: list[Job]) -> Iterator[EngineOutput]:
        if jobs and self.source_set.settings.run.labels:
            if engine.snapshot is None:
                yield from engine.update_snapshot()
            first_row = engine.records_read - sum(job.record_count for job in jobs)
            for _, progress in self._label_jobs(engine, jobs, first_row):
                if progress.stores and engine.learner:
                    engine.learner.record_index.stores.merge_stores(
                        progress.stores, 0, engine.config.keep_records
                    )

    def _label_jobs(
        self, engine: Engine, jobs: Iterable[Job], first_row: int
    ) -> Generator[tuple[Job, LabelingProgress]]:
        """Label the jobs on workers, and yield each after its labels have been appended to the output."""
        jobs = [job for job in jobs if job.record_count]
        part_files = self.outputs.part_file_sets.get("labels")
        suffix = part_files.suffix if part_files else SPOOL_SUFFIX
        first_rows = accumulate((job.record_count for job in jobs), initial=first_row)
        engine.wait_for_snapshot()
        with self._create_scratch_directory() as directory:
            model_path = directory / "model"  # too large to send with every task
            model_path.write_bytes(serialization.dump((engine, self.runner_state.overrides)))
            calls = (
                (tasks.label_job, self.worker_input, job, model_path, row, directory, suffix)
                for job, row in zip(jobs, first_rows, strict=False)
            )
            with closing(self._iter_ordered_results(calls)) as results:
                for job, (path, job_progress) in zip(jobs, filter(None, results), strict=False):
                    if job_progress.row_count != job.record_count:
                        raise InputError(f"{job.ranges[0].partition} changed between learning and labelling")
                    if job_progress.missing_count == job.record_count:
                        path.unlink()
                    elif part_files:
                        part_files.import_part(path, job_progress.row_count)
                    else:
                        with path.open("rb") as file:
                            for batch in spool.read_batches(file):
                                self.outputs.write_labels(batch.records)
                        path.unlink()
                    yield job, job_progress

    @contextmanager
    def _create_scratch_directory(self) -> Iterator[Path]:
        """Yield a directory for the workers' label files, on a file system that they must share anyway."""
        options = self.source_set.settings.run
        if options.state:
            directory = Path(options.state).absolute() / "workers"
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(exist_ok=True)
        else:
            target = str(options.labels)
            parent = None if is_stream(target) else Path(target).absolute().parent
            directory = Path(tempfile.mkdtemp("", ".stream-cluster-", parent))
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def _group_calls(self, calls: Iterator[_TaskCall], group_size: int) -> Iterator[_TaskCall]:
        """Have workers merge `group_size` consecutive results, so that the coordinator is no bottleneck."""
        while group := list(islice(calls, group_size)):
            if len(group) == 1:
                yield group[0]
            else:
                yield (tasks.merge_results, *(self.client.submit(*call, pure=False) for call in group))

    def _iter_ordered_results(self, calls: Iterator[_TaskCall], jobs_per_call: int = 1) -> Generator[Any]:
        """Yield the results in order, and None on each poll timeout. Dask reruns a dead worker's task."""
        from distributed import CancelledError, KilledWorker
        from distributed.comm.core import CommClosedError

        max_running = 2 * self.thread_count // jobs_per_call + 1
        futures: deque[Any] = deque()
        try:
            for priority in count(0, -1):
                futures.extend(
                    self.client.submit(*call, pure=False, priority=priority)
                    for call in islice(calls, max_running - len(futures))
                )
                if not futures:
                    return
                if not futures[0].done():
                    with suppress(TimeoutError):
                        futures[0].exception(timeout=POLL_TIMEOUT_SECONDS)
                yield futures.popleft().result() if futures[0].done() else None
        except KilledWorker:
            raise InputError("one job killed several workers in turn; they may lack memory") from None
        except CancelledError, CommClosedError:
            raise InputError("the connection to the Dask scheduler was lost") from None
        finally:
            for future in futures:
                future.release()


def _set_event_time_origin(learner: Learner, initial_batches: list[Batch]) -> None:
    """Make event time count from the same timestamp on every worker."""
    prepared = learner.prepare_batch(Batch(get_initial_records(initial_batches), {}), learn=False)
    if (times := learner.get_event_times(prepared)) is not None:
        clock = EventClock()
        clock.advance_time(times)
        learner.event_clock.start_timestamp = clock.start_timestamp
