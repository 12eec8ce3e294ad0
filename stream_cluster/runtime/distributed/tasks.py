"""The tasks that workers run. They are stateless, so Dask may run one again on any worker."""

import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from stream_cluster.core import serialization
from stream_cluster.engine.learner import Learner
from stream_cluster.engine.outputs import Rejection, iter_rejections
from stream_cluster.runtime.labeling import create_label_stores, label_batches
from stream_cluster.runtime.part_files import open_part_file
from stream_cluster.runtime.sources import SourceSet
from stream_cluster.settings import Settings
from stream_cluster.state.checkpoint import Job, LabelingProgress, PartitionRange
from stream_connectors import Batch
from stream_connectors.contract import Range


@dataclass(frozen=True)
class WorkerInput:
    """What a worker needs to open the sources."""

    source_names: list[str]
    settings: Settings
    stream_columns: tuple[str, ...] = ()

    def read_job(self, job: Job) -> Iterator[tuple[int, Batch]]:
        """Yield each batch with the index of its range in `job.ranges`."""
        sources = SourceSet(self.source_names, self.settings, stream_columns=self.stream_columns).sources
        # A topic is recognized by any of its positions, under whichever URL it was first read.
        positions = {partition: end for partition, _, end in job.ranges if end and "://" in partition}
        positions |= {partition: start for partition, start, _ in job.ranges if start}
        for source in sources:
            source.resuming(positions)
        source_by_partition = {partition: source for source in sources for partition in source.partitions()}
        for range_index, (partition, start, end) in enumerate(job.ranges):
            if partition not in source_by_partition:
                raise FileNotFoundError(f"{partition}: a worker cannot see it; all need the same paths")
            for batch in source_by_partition[partition].read_range(partition, Range(start=start, end=end)):
                yield range_index, replace(batch, partition=partition)


class JobResult(NamedTuple):
    serialized_learner: bytes
    jobs: list[Job]
    """The jobs as they were read: every range has an end position."""
    rejections: list[Rejection]
    """Their rows count from the start of the first job."""
    notices: list[str]
    record_counts: Counter[str]
    """By partition."""

    def offset_rejections(self, row_offset: int) -> list[Rejection]:
        return [rejection._replace(row=rejection.row + row_offset) for rejection in self.rejections]


def learn_job(worker_input: WorkerInput, job: Job, serialized_fork: bytes) -> JobResult:
    learner: Learner = serialization.load(serialized_fork)
    ranges_read: dict[int, PartitionRange] = {}
    rejections: list[Rejection] = []
    notices: list[str] = []
    record_counts = Counter[str]()
    for range_index, batch in worker_input.read_job(job):
        ranges_read[range_index] = job.ranges[range_index]._replace(end=batch.position)
        notices += batch.notes
        record_counts[batch.partition] += len(batch)
        start = 0
        while start < len(batch):
            first_row = learner.records_read
            chunk = batch.slice(start, min(len(batch), start + learner.max_chunk_records))
            rejections += iter_rejections(learner.learn_batch(chunk).prepared, first_row)
            start += len(chunk)
    completed_job = Job(list(ranges_read.values()), learner.records_read)
    return JobResult(serialization.dump(learner), [completed_job], rejections, notices, record_counts)


def merge_results(first_result: JobResult, *later_results: JobResult) -> JobResult:
    """Merge the results of consecutive jobs, so that the coordinator has fewer to merge."""
    learner: Learner = serialization.load(first_result.serialized_learner)
    jobs = list(first_result.jobs)
    rejections = list(first_result.rejections)
    notices = list(first_result.notices)
    for result in later_results:
        jobs += result.jobs
        notices += result.notices
        rejections += result.offset_rejections(learner.records_read)
        learner.merge_fork(serialization.load(result.serialized_learner))
    record_counts = sum((result.record_counts for result in later_results), first_result.record_counts)
    return JobResult(serialization.dump(learner), jobs, rejections, notices, record_counts)


def label_job(
    worker_input: WorkerInput, job: Job, model_path: Path, first_row: int, output_directory: Path, suffix: str
) -> tuple[Path, LabelingProgress]:
    """Write the job's labels to a new file in `output_directory`. Return its path and the label counts."""
    engine, overrides = serialization.load(model_path.read_bytes())
    path = output_directory / f"{uuid.uuid4().hex}{suffix}"
    progress = LabelingProgress([], stores=create_label_stores(engine))
    batches = (batch for _, batch in worker_input.read_job(job))
    with open_part_file(path) as write_batch:
        for _, labels in label_batches(engine, overrides, batches, progress, first_row):
            write_batch(labels)
    return path, progress
