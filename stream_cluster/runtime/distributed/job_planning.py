"""Split the unread input into jobs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from stream_cluster.state.checkpoint import Job, PartitionRange
from stream_connectors import Position, Source

JOBS_PER_WORKER = 4
"""Several jobs each, so that workers of unequal speed finish together."""
MIN_JOB_BYTES = 1 << 20
MAX_JOB_BYTES = 1 << 31
"""Bounds the work that a crash loses."""
DEFAULT_JOB_BYTES = 1 << 26
"""For sources without a file size, such as Kafka."""


def get_portable_names(names: Sequence[object]) -> list[str] | None:
    """Return names by which another process can open the same sources, or None if there are none."""
    path_names = [os.fspath(name) for name in names if isinstance(name, str | os.PathLike)]
    if len(path_names) < len(names):
        return None
    return [name if "://" in name else str(Path(name).absolute()) for name in path_names]


def compute_job_bytes(sources: Sequence[Source], worker_count: int) -> int:
    """Return the job size. It depends on the whole input, so that a resumed run splits it the same way."""
    total_bytes = sum(path.stat().st_size for source in sources for path in source.files())
    job_bytes = -(-total_bytes // (JOBS_PER_WORKER * worker_count)) if total_bytes else DEFAULT_JOB_BYTES
    return min(max(job_bytes, MIN_JOB_BYTES), MAX_JOB_BYTES)


def plan_jobs(
    sources: Sequence[Source], positions: Mapping[str, Position], job_bytes: int, closed_only: bool = False
) -> Iterator[Job]:
    """Yield jobs in reading order. Small files share a job, up to `job_bytes`.

    `closed_only` omits each partition's last range, which may still grow.
    """
    pending_ranges: list[PartitionRange] = []
    pending_bytes = 0
    for source in sources:
        source.resuming(positions)
        for partition in source.partitions():
            for range_index, source_range in enumerate(
                source.ranges(partition, job_bytes, positions.get(partition) or None)
            ):
                if closed_only and source_range["end"] is None:
                    break
                is_whole_file = not range_index and source_range["end"] is None and Path(partition).is_file()
                range_bytes = Path(partition).stat().st_size if is_whole_file else job_bytes
                if pending_ranges and pending_bytes + range_bytes > job_bytes:
                    yield Job(pending_ranges)
                    pending_ranges = []
                    pending_bytes = 0
                pending_ranges.append(PartitionRange(partition, source_range["start"], source_range["end"]))
                pending_bytes += range_bytes
    if pending_ranges:
        yield Job(pending_ranges)
