"""Detect the kind of data from the majority of a stream's first records, and review that decision (law 9)."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from stream_cluster.core.schema import stored
from stream_cluster.engine.learner import Learner
from stream_cluster.engine.record_sizes import compute_record_bytes
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.settings import ModelConfig
from stream_connectors import TEXT_COLUMN, Batch
from stream_connectors.schema import concat_batches

INITIAL_RECORD_COUNT = 1000
MAX_INITIAL_BYTES = 32 * 10**6
"""The kind of data and its columns are detected from this many records, or this many bytes of them."""
MAX_PROVISIONAL_RECORDS = 10_000
MAX_PROVISIONAL_BYTES = 16 * 10**6
"""Up to these limits all records are retained, so that another kind can learn them again."""
MAX_PROVISIONAL_BATCHES = 2000
MIN_RETAINED_BATCH_RECORDS = 256
"""Smaller batches are concatenated where possible, since each has a fixed cost in a checkpoint."""
MIN_RELIABLE_RECORD_COUNT = 200
"""Columns, types and log headers that were inferred from fewer records are inferred again."""
MIN_REVISION_RATIO = 2
"""Another group must be more than this many times as large, so that two similar ones do not alternate."""
MAX_CHANGED_POINT_FRACTION = 0.1
"""Two encoders that differ on more of the records are not equivalent."""


@dataclass
class RecordGroup:
    """Batches that are connected by a common column or origin. Lines of text are a group of their own."""

    keys: set[object] = field(default_factory=set)
    batch_by_index: dict[int, Batch] = field(default_factory=dict)
    record_count: int = 0

    @property
    def batches(self) -> list[Batch]:
        return [batch for _, batch in sorted(self.batch_by_index.items())]

    def has_any_column(self, names: Collection[str]) -> bool:
        return not self.keys.isdisjoint(names)

    def select_initial_records(self) -> pa.RecordBatch:
        """Return the readable records among the first `INITIAL_RECORD_COUNT` from the first readable one."""
        prefixes = take_records(self.batches, INITIAL_RECORD_COUNT)
        readable = [
            batch.records.take(_find_readable_rows(batch))
            if batch.rejects or batch.skipped
            else batch.records
            for batch in prefixes
        ]
        first_batch = self.batches[0]
        return concat_batches(
            [records for records in readable if len(records)]
            or [first_batch.records.take(_find_readable_rows(first_batch)[:INITIAL_RECORD_COUNT])]
        )

    def create_learner(self, config: ModelConfig, check_options: bool) -> Learner:
        learner = Learner(config, self.select_initial_records(), check_options)
        learner.initial_partitions = sorted(
            {batch.partition for batch in self.batches if not _is_post(batch)}
        )
        return learner


@stored("engine.provisional_window")
class ProvisionalWindow:
    """The start of a stream, during which its kind can be revised. The counts include buffered records."""

    def __init__(self, first_row: int = 0) -> None:
        self.first_row = first_row
        """The number of records that were rejected before any kind could be detected."""
        self.learned_batches: list[Batch] = []
        self.record_count = 0
        self.byte_count = 0
        self.detection_record_count = 0
        """How many records supported the current kind at the latest review."""
        self.review_at_record = INITIAL_RECORD_COUNT

    @property
    def is_review_due(self) -> bool:
        return self.record_count >= self.review_at_record or self.byte_count >= self._max_bytes

    @property
    def is_full(self) -> bool:
        return (
            self.record_count >= MAX_PROVISIONAL_RECORDS
            or self.byte_count >= MAX_PROVISIONAL_BYTES
            or len(self.learned_batches) >= MAX_PROVISIONAL_BATCHES
        )

    @property
    def _max_bytes(self) -> int:
        return MAX_PROVISIONAL_BYTES if self.detection_record_count else MAX_INITIAL_BYTES

    def admit_records(self, batch: Batch) -> int:
        """Count the records of `batch` up to the next review, and return how many they are."""
        max_count = max(self.review_at_record, INITIAL_RECORD_COUNT) - self.record_count
        records = batch.records[: max(max_count, 1)]
        # A byte for every cell bounds sparse records too, whose nulls take memory.
        total_bytes = self.byte_count + np.cumsum(compute_record_bytes(records) + records.num_columns)
        count = min(int(np.searchsorted(total_bytes, self._max_bytes)) + 1, len(total_bytes))
        self.record_count += count
        self.byte_count = int(total_bytes[count - 1])
        return count

    def retain_batch(self, batch: Batch) -> None:
        previous = self.learned_batches[-1] if self.learned_batches else None
        if (
            previous
            and len(previous) < MIN_RETAINED_BATCH_RECORDS
            and previous.partition == batch.partition
            and previous.records.schema.equals(batch.records.schema)
            and (previous.lines is None) == (batch.lines is None)
        ):
            batch = join_batches([self.learned_batches.pop(), batch])
        self.learned_batches.append(batch)

    def record_review(self, detection_record_count: int) -> None:
        """Schedule the next review: at each doubling, until the kind rests on enough records."""
        self.detection_record_count = detection_record_count
        if self.record_count < INITIAL_RECORD_COUNT:
            self.review_at_record = min(2 * self.record_count, INITIAL_RECORD_COUNT)
        elif detection_record_count < MIN_RELIABLE_RECORD_COUNT:
            self.review_at_record = min(2 * self.record_count, MAX_PROVISIONAL_RECORDS)
        else:
            self.review_at_record = MAX_PROVISIONAL_RECORDS

    def review_kind(self, learner: Learner, buffered_batches: list[Batch], check_options: bool) -> Learner:
        """Return `learner` if it still suits the records, or else an untrained one that does."""
        groups = group_batches([*self.learned_batches, *buffered_batches])
        input_columns = learner.initial_encoder.input_columns
        current_groups = [group for group in groups if group.has_any_column(input_columns)]
        current_count = sum(group.record_count for group in current_groups)
        candidates = [group for group in groups if group.record_count > MIN_REVISION_RATIO * current_count]
        if self.detection_record_count < min(current_count, INITIAL_RECORD_COUNT):
            candidates += current_groups
        is_reliable = self.detection_record_count >= MIN_RELIABLE_RECORD_COUNT
        self.record_review(max(current_count, 1))
        try:
            candidate, group = detect_learner(candidates, learner.config, check_options)
        except InputError, SettingsError:
            return learner
        if type(candidate.kind) is type(learner.kind):
            is_readable = group.has_any_column(input_columns) or learner.kind.name == "logs"
            if (is_reliable and is_readable) or _is_equivalent(learner, candidate, group):
                return learner
        self.record_review(group.record_count)
        return candidate


def group_batches(batches: Iterable[Batch]) -> list[RecordGroup]:
    """Return the groups of the readable records, largest first. Text wins a tie, since logs accept all."""
    groups: list[RecordGroup] = []
    for index, batch in enumerate(batches):
        if not (readable_count := len(_find_readable_rows(batch))):
            continue
        records = batch.records
        columns = zip(records.schema.names, records.columns, strict=True)
        keys: set[object] = {name for name, values in columns if values.null_count < len(values)}
        origin = (batch.partition, index if _is_post(batch) else None)
        group = RecordGroup({TEXT_COLUMN} if TEXT_COLUMN in keys else {*keys, origin})
        group.batch_by_index[index] = batch
        group.record_count = readable_count
        for other in [other for other in groups if not other.keys.isdisjoint(group.keys)]:
            other.keys |= group.keys
            other.batch_by_index |= group.batch_by_index
            other.record_count += group.record_count
            groups = [remaining for remaining in groups if remaining is not other]
            group = other
        groups.append(group)
    return sorted(
        groups,
        key=lambda group: (-group.record_count, TEXT_COLUMN not in group.keys, min(group.batch_by_index)),
    )


def detect_learner(
    groups: list[RecordGroup], config: ModelConfig, check_options: bool
) -> tuple[Learner, RecordGroup]:
    """Return a learner for the first of `groups` that can be clustered, or raise the error of the first."""
    errors: list[Exception] = []
    for group in groups:
        try:
            return group.create_learner(config, check_options), group
        except (InputError, SettingsError) as error:
            errors.append(error)
    raise errors[0] if errors else InputError("there are no records")


def group_initial_batches(batches: list[Batch]) -> list[RecordGroup]:
    """Like `group_batches`, but raise `InputError` if no record is readable."""
    if groups := group_batches(batches):
        return groups
    cause = next((batch.rejects[0].cause for batch in batches if batch.rejects), "all are empty")
    raise InputError(f"no record could be read: {cause}")


def get_initial_records(batches: list[Batch]) -> pa.RecordBatch:
    """Return the records from which the kind of `batches` is detected."""
    return group_initial_batches(list(take_records(batches, INITIAL_RECORD_COUNT)))[
        0
    ].select_initial_records()


def take_records(batches: Iterable[Batch], max_count: int) -> Iterator[Batch]:
    """Yield the first `max_count` records of `batches`, or about `MAX_INITIAL_BYTES` of them."""
    remaining_bytes = MAX_INITIAL_BYTES
    for batch in filter(None, batches):
        total_bytes = np.cumsum(compute_record_bytes(batch.records[:max_count]))
        count = min(int(np.searchsorted(total_bytes, remaining_bytes)) + 1, len(total_bytes))
        yield batch.slice(0, count)
        max_count -= count
        remaining_bytes -= int(total_bytes[count - 1])
        if min(max_count, remaining_bytes) <= 0:
            return


def join_batches(batches: list[Batch]) -> Batch:
    """Concatenate consecutive batches of one partition."""
    offsets = np.cumsum([0, *map(len, batches)]).tolist()
    pairs = list(zip(offsets, batches, strict=False))
    lines = [batch.lines for batch in batches if batch.lines is not None]
    return replace(
        batches[-1],
        records=concat_batches([batch.records for batch in batches]),
        lines=np.concatenate(lines) if len(lines) == len(batches) else None,
        rejects=tuple(reject._replace(at=offset + reject.at) for offset, b in pairs for reject in b.rejects),
        skipped=tuple(offset + row for offset, batch in pairs for row in batch.skipped),
    )


def _is_post(batch: Batch) -> bool:
    """Posts share a partition, but each is a separate input."""
    return "post" in batch.position


def _find_readable_rows(batch: Batch) -> np.ndarray:
    return np.delete(np.arange(len(batch)), [*(reject.at for reject in batch.rejects), *batch.skipped])


def _is_equivalent(learner: Learner, candidate: Learner, group: RecordGroup) -> bool:
    """Return whether both learners read the same columns, and encode nearly all records alike."""
    if learner.encoder.input_columns != candidate.encoder.input_columns:
        return False
    records = group.select_initial_records()[-MIN_RELIABLE_RECORD_COUNT:]
    first, second = (
        encoder.pack_points(encoder.encode_records(records, learn=False).points)
        for encoder in (learner.encoder, candidate.encoder)
    )
    if first is None or second is None:
        return True
    changed_count = sum(a != b for a, b in zip(first.to_pylist(), second.to_pylist(), strict=False))
    return changed_count <= MAX_CHANGED_POINT_FRACTION * len(records)
