"""Which inputs cannot be used, and why."""

from collections import Counter
from collections.abc import Iterator, Mapping

from stream_cluster.engine.outputs import Rejection
from stream_cluster.runtime.outputs import MIN_REJECTS_TO_FAIL
from stream_cluster.runtime.sources import INGEST_PARTITION

MAX_REPORTED_PROBLEMS = 100
"""Bounds the checkpoint, the status and the metrics. The oldest entries are dropped."""


class RejectionMonitor:
    """Maintains in `cause_by_source` the partitions of which most records are rejected."""

    def __init__(self, cause_by_source: dict[str, str]) -> None:
        self.cause_by_source = cause_by_source
        self.read_counts = Counter[str]()
        self.rejected_counts = Counter[str]()
        self.changed_partitions: dict[str, str | None] = {}
        """The partitions with records since the last check, each with the cause of its latest rejection."""

    def count_records(self, partition: str, record_count: int) -> None:
        if record_count:
            self.read_counts[partition] += record_count
            self.changed_partitions.setdefault(partition, None)

    def count_rejection(self, rejection: Rejection) -> None:
        self.rejected_counts[rejection.partition] += 1
        self.changed_partitions[rejection.partition] = rejection.cause

    def iter_new_problems(self, positions: Mapping[str, object]) -> Iterator[tuple[str, str]]:
        """Update `cause_by_source`, and yield its new entries. A partition without a position is deleted."""
        changed_partitions = self.changed_partitions
        self.changed_partitions = {}
        for partition in self.cause_by_source.keys() - positions.keys():
            del self.cause_by_source[partition]
        for partition, cause in changed_partitions.items():
            rejected_count = self.rejected_counts[partition]
            read_count = max(self.read_counts[partition], rejected_count)
            if 2 * rejected_count <= read_count or rejected_count < min(MIN_REJECTS_TO_FAIL, read_count):
                self.cause_by_source.pop(partition, None)
            elif cause and partition not in self.cause_by_source:
                self.cause_by_source[partition] = f"most records are rejected; the last because: {cause}"
                yield partition, self.cause_by_source[partition]
        for partition in list(self.cause_by_source)[:-MAX_REPORTED_PROBLEMS]:
            del self.cause_by_source[partition]
        # Each post is judged on its own, and a deleted file is forgotten.
        if INGEST_PARTITION in changed_partitions or len(self.read_counts) > 2 * len(positions):
            for partition in (INGEST_PARTITION, *self.read_counts.keys() - positions.keys()):
                del self.read_counts[partition], self.rejected_counts[partition]
