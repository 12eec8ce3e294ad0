"""The JSON fields that are estimated from the sample for every kind: examples, times and timelines."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.points import Sample
from stream_cluster.snapshot.events import classify_trend
from stream_cluster.snapshot.result import AttributeDict

MAX_EXAMPLES = 3
MAX_ANOMALOUS_RECORDS = 10
MAX_TIMELINE_BINS = 24
MAX_ABSOLUTE_EPOCH_SECONDS = 6e10
"""Times further from the epoch are ignored, since `datetime` cannot represent those before the year 1."""

type ExampleFormatter = Callable[[pa.RecordBatch], list[Any]]


class Timeline:
    """Equal-width bins over the range of stream rows that the sample covers."""

    def __init__(self, sample_rows: Ints, records_read: int, is_complete: bool, has_decay: bool) -> None:
        # A decayed sample has a sparse tail of old records, so the range starts at its first percentile.
        self.start_row = int(sample_rows[len(sample_rows) // 100]) if has_decay and not is_complete else 0
        self.records_read = records_read
        row_count = records_read - self.start_row
        self.bin_count = min(MAX_TIMELINE_BINS, row_count)
        offsets = np.maximum(sample_rows - self.start_row, 0)
        self.bin_indices = offsets * self.bin_count // max(row_count, sample_rows[-1] + 1 - self.start_row)
        self.sample_counts = np.bincount(self.bin_indices, minlength=self.bin_count)
        self.scale = 1 if is_complete else row_count / self.bin_count / np.maximum(self.sample_counts, 1)
        """The number of records that a sampled record represents, in each bin."""

    def compute_fields(self, members: Ints) -> dict[str, Any]:
        """Return the `trend` and `timeline` of the cluster that has the sample indices `members`."""
        counts = np.bincount(self.bin_indices[members], minlength=self.bin_count)
        timeline = np.rint(counts * self.scale).astype(np.int64).tolist()
        return {"trend": classify_trend(counts.tolist(), self.sample_counts.tolist()), "timeline": timeline}

    def compute_trend(self, counts: list[int]) -> str:
        """Return the trend of a timeline that the kind supplies, whose bins span the whole stream."""
        return classify_trend(counts, [self.records_read // max(len(counts), 1)] * len(counts))


def compute_seen_range(
    sample: Sample, members: Ints, previous_cluster: AttributeDict | None
) -> dict[str, Any]:
    """Return the rows and times of a cluster's first and last records, over this and all earlier samples."""
    rows = sample.rows[members]
    times = sample.times[members]
    times = times[np.abs(times) < MAX_ABSOLUTE_EPOCH_SECONDS]  # also drops NaN
    fields: dict[str, Any] = {"first_seen": None, "last_seen": None}
    if len(rows):
        fields = {"first_seen": int(rows[0]), "last_seen": int(rows[-1])}
    if len(times):
        fields |= {"first_time": format_timestamp(times.min()), "last_time": format_timestamp(times.max())}
    for name, combine in (("first_seen", min), ("last_seen", max), ("first_time", min), ("last_time", max)):
        if previous_cluster and (previous_value := previous_cluster.get(name)) is not None:
            is_comparable = type(fields.get(name)) is type(previous_value)
            fields[name] = combine(fields[name], previous_value) if is_comparable else previous_value
    return fields


def get_record_time(sample: Sample, records_read: int) -> str | None:
    """Return the event time of the last sampled record, among the first `records_read`, that has one."""
    times = sample.times[(sample.rows < records_read) & (np.abs(sample.times) < MAX_ABSOLUTE_EPOCH_SECONDS)]
    return format_timestamp(times[-1]) if len(times) else None


def format_timestamp(seconds: float) -> str:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).isoformat(timespec="seconds")


def select_examples(
    format_examples: ExampleFormatter, sample: Sample, members_by_id: dict[int, Ints], scores: Floats
) -> dict[int, list[Any]]:
    """Return the records of each cluster that have the lowest anomaly scores."""
    if not members_by_id:
        return {}
    indices_by_id = {
        cluster_id: members[np.argsort(scores[members], kind="stable")[:MAX_EXAMPLES]]
        for cluster_id, members in members_by_id.items()
    }
    examples = iter(format_examples(sample.records.take(np.concatenate(list(indices_by_id.values())))))
    return {cluster_id: list(islice(examples, len(indices))) for cluster_id, indices in indices_by_id.items()}


def find_anomalous_records(
    format_examples: ExampleFormatter, sample: Sample, labels: Ints, scores: Floats
) -> list[AttributeDict]:
    """Return the sampled records that have the highest finite anomaly scores."""
    indices = np.argsort(-scores, kind="stable")[:MAX_ANOMALOUS_RECORDS]
    indices = indices[(scores[indices] > scores.min()) & np.isfinite(scores[indices])]
    records = format_examples(sample.records.take(indices))
    return [
        AttributeDict(row=int(sample.rows[i]), cluster=int(labels[i]), score=float(scores[i]), record=record)
        for i, record in zip(indices, records, strict=True)
    ]
