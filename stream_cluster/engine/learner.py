"""Encode records, and add them to the online model and the reservoir sample."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.points import Placement, Points, Summary
from stream_cluster.core.schema import stored
from stream_cluster.engine.event_time import EventClock, EventTimeParser
from stream_cluster.engine.record_adapter import RecordAdapter
from stream_cluster.engine.reservoir import ReservoirSampler
from stream_cluster.engine.stores.index_view import IndexView
from stream_cluster.engine.stores.record_index import RecordIndex
from stream_cluster.engine.stores.stream_stores import LabeledRecords, StreamStores
from stream_cluster.errors import InputError
from stream_cluster.kinds.attributes import RecordAttributes, TemplateModel, read_categories
from stream_cluster.kinds.base import RecordEncoder
from stream_cluster.kinds.options import check_algorithm_options
from stream_cluster.kinds.recluster import KnownLabels, SnapshotInput
from stream_cluster.kinds.registry import select_kind
from stream_cluster.settings import ModelConfig
from stream_cluster.snapshot.build import build_snapshot
from stream_cluster.snapshot.result import RecordCounts, Snapshot
from stream_cluster.tabular.columns import encode_classes, get_column, parse_numbers
from stream_connectors import Batch, Reject

FIRST_ADAPTATION_RECORDS = 1 << 11
"""The encoder is refitted at this record count, then at each power of two, so the cost is amortized."""
MAX_ADAPTATION_INTERVAL_RECORDS = 1 << 20
"""Refits are never further apart than this, so that the scale follows a long stream."""
MAX_KNOWN_LABEL_RECORDS = 5000
"""The capacity of the reservoir of records that have a known label."""
MAX_WEIGHT = 1e100
"""Sums of squared weights must remain finite."""
MAX_STEP_HALF_LIVES = 2
"""A longer step of event time is accepted only once many records have confirmed it."""
MAX_CHUNK_RECORDS = 1 << 16
MAX_CHUNK_VALUES = 1 << 22
"""With `MAX_CHUNK_RECORDS`, this bounds the memory of the points that are encoded at once."""
ENCODED_POINTS_COLUMN = "\0digest"
ENCODED_POINTS_METADATA = {b"stream_cluster.encoded": b"1"}
"""The column that holds the output of `RecordEncoder.pack_points`, and the metadata of its batches."""


@dataclass(frozen=True)
class PreparedBatch:
    """An encoded batch. A record that is neither valid nor rejected is skipped."""

    batch: Batch
    valid_rows: Ints
    """The row of the batch for each of `points`."""
    points: Points
    weights: Floats
    rejects: list[Reject]


class LearnResult(NamedTuple):
    prepared: PreparedBatch
    placement: Placement
    decay_times: Floats | None


@stored("engine.learner")
class Learner:
    """All learned state: the encoder, the online model and the samples."""

    def __init__(
        self, config: ModelConfig, initial_records: pa.RecordBatch, check_options: bool = True
    ) -> None:
        self.config = config
        self.kind = select_kind(config, initial_records, check_options)
        self.algorithm = config.algorithm or self.kind.default_algorithm
        self.encoder: RecordEncoder = self.kind.create_encoder(config, initial_records)
        self.initial_encoder = self.encoder.clone()
        """The encoder before any learning. Every fork starts from it."""
        self.time_parser = EventTimeParser(config, initial_records)
        self.initial_columns: list[str] = initial_records.schema.names
        self.initial_partitions: list[str] = []
        self.first_id = 0
        """Lower cluster ids belong to a kind of data that has been revised."""
        self.highest_arrival_id = -1
        """Of the ids that `learn_batch` has returned, which the model may have dropped since."""
        self._reset_state()
        if check_options:
            check_algorithm_options(config, self.algorithm, self.model.options)

    def _reset_state(self) -> None:
        self.model = self.kind.create_model(self.config)
        self.sampler = ReservoirSampler(self.config)
        self.known_label_sampler = ReservoirSampler(self.config, MAX_KNOWN_LABEL_RECORDS)
        self.event_clock = EventClock()
        self.records_read = 0
        self.records_rejected = 0
        self.records_learned = 0
        self._record_index: RecordIndex | None = None

    @property
    def record_index(self) -> RecordIndex:
        """The counts and retained records. In a state of format 1 they start with the next record."""
        self._record_index = self._record_index or RecordIndex()
        return self._record_index

    @property
    def has_templates(self) -> bool:
        """Whether records are counted as they are learned, and not when they are labeled."""
        return isinstance(self.model, TemplateModel)

    @property
    def reports_model_ids(self) -> bool:
        """Whether the model's own ids can appear as cluster ids."""
        return self.config.uses_model_partition or self.kind.snapshot_policy.initial_partition is not None

    @property
    def _id_offset(self) -> int:
        """Added to the model's ids, so that none is below `first_id`. A template model reserves those."""
        return self.first_id if self.first_id and self.reports_model_ids and not self.has_templates else 0

    @property
    def max_chunk_records(self) -> int:
        """The largest batch that the next call of `learn_batch` may receive."""
        return min(
            MAX_CHUNK_RECORDS,
            MAX_CHUNK_VALUES // self.encoder.values_per_point + 1,
            self.next_adaptation_at - self.records_read,
        )

    @property
    def record_adapter(self) -> RecordAdapter:
        input_columns = self.initial_encoder.input_columns
        return RecordAdapter(
            self.config, self.kind.name, input_columns, set(self.initial_columns), self.initial_partitions
        )

    @property
    def record_counts(self) -> RecordCounts:
        """The counts so far. Every learned record counts as clustered, since only a snapshot finds noise."""
        return RecordCounts(
            read=self.records_read,
            clustered=self.records_learned,
            rejected=self.records_rejected,
            skipped=self.records_read - self.records_learned - self.records_rejected,
        )

    @property
    def next_adaptation_at(self) -> int:
        """The record count at which the encoder is next refitted. No batch may cross it."""
        if completed_intervals := self.records_read // MAX_ADAPTATION_INTERVAL_RECORDS:
            return (completed_intervals + 1) * MAX_ADAPTATION_INTERVAL_RECORDS
        return max(FIRST_ADAPTATION_RECORDS, 1 << self.records_read.bit_length())

    def reconfigure(self, config: ModelConfig) -> None:
        self.config = config
        self.encoder.config = config
        self.initial_encoder.config = config

    def reserve_ids(self, previous: Learner, next_snapshot_id: int) -> None:
        """Before any learning, exclude every id that `previous` or its snapshots may have reported."""
        self.first_id = max(previous.first_id, next_snapshot_id)
        if previous.reports_model_ids:
            summary = previous.summarize_model()
            model_ids = np.append(summary.ids, summary.groups)
            self.first_id = max(self.first_id, int(model_ids.max(initial=previous.highest_arrival_id)) + 1)
        if isinstance(self.model, TemplateModel):
            self.model.reserve_ids(self.first_id)

    def place_points(self, points: Points) -> Placement:
        return self.model.place(points).shift_ids(self._id_offset)

    def summarize_model(self) -> Summary:
        summary = self.model.summary()
        return summary.shift_ids(self._id_offset) if self._id_offset else summary

    def create_fork(self, fork_index: int) -> Learner:
        """Return an untrained learner for another range of the stream. `fork_index` seeds its samples."""
        fork = copy.copy(self)
        fork.encoder = self.initial_encoder.clone()
        fork._reset_state()
        fork.sampler.seed = self.config.seed + fork_index
        fork.known_label_sampler.seed = self.config.seed + fork_index
        fork.event_clock.start_timestamp = self.event_clock.start_timestamp
        return fork

    def merge_fork(self, fork: Learner) -> None:
        """Merge `fork`, whose records follow this learner's. It must not be used afterwards."""
        adaptation_at = self.next_adaptation_at
        if rescale := self.encoder.merge_encoder(fork.encoder):
            fork.model.rescale(rescale)
        self.record_index.merge_fork(
            self.model, fork.record_index, fork.model, fork.encoder, self.records_read
        )
        half_life = self.config.half_life
        time_offset = self.records_read if half_life and not half_life.is_duration else 0
        self.sampler.merge_reservoir(fork.sampler, self.records_read, time_offset)
        self.known_label_sampler.merge_reservoir(fork.known_label_sampler, self.records_read, 0)
        self.event_clock.elapsed_seconds = max(
            self.event_clock.elapsed_seconds, fork.event_clock.elapsed_seconds
        )
        self.records_read += fork.records_read
        self.records_learned += fork.records_learned
        self.records_rejected += fork.records_rejected
        self._adapt_encoder_if_due(adaptation_at)

    def prepare_batch(self, batch: Batch, learn: bool) -> PreparedBatch:
        """Encode `batch`, and separate its valid records from the rejected and skipped ones."""
        if _is_cached(batch):
            return self._unpack_batch(batch)
        adapter = self.record_adapter
        batch = adapter.adapt_batch(batch)
        records = batch.records
        valid_rows = np.arange(len(batch))
        weights, weight_rejects = read_weights(records, self.config.weight)
        reject_by_row = {
            reject.at: reject for reject in (*adapter.add_texts(batch, weight_rejects), *batch.rejects)
        }
        if reject_by_row or batch.skipped or self.config.weight:
            valid_rows = np.setdiff1d(valid_rows[weights > 0], [*reject_by_row, *batch.skipped])
            records = records.take(valid_rows)
            weights = weights[valid_rows]
        encoded = self.encoder.encode_records(records, learn)
        encoder_rejects = [reject._replace(at=int(valid_rows[reject.at])) for reject in encoded.rejects]
        encoder_rejects = adapter.add_texts(batch, encoder_rejects)
        if encoded.valid_mask is not None:
            dropped_rows = np.setdiff1d(valid_rows[~encoded.valid_mask], [r.at for r in encoder_rejects])
            encoder_rejects += adapter.reject_unencoded_rows(batch, dropped_rows)
            valid_rows = valid_rows[encoded.valid_mask]
            weights = weights[encoded.valid_mask]
        rejects = sorted([*reject_by_row.values(), *encoder_rejects])
        return PreparedBatch(batch, valid_rows, encoded.points, weights, rejects)

    def learn_batch(self, batch: Batch) -> LearnResult:
        """Learn `batch`, which may have at most `max_chunk_records` records."""
        adaptation_at = self.next_adaptation_at
        prepared = self.prepare_batch(batch, learn=True)
        batch = prepared.batch
        stream_rows = prepared.valid_rows + self.records_read
        event_times = self.get_event_times(prepared)
        prepared.points.set_stream_metadata(stream_rows, event_times)
        decay_times = self._compute_decay_times(stream_rows, event_times)
        placement = self.model.learn(prepared.points, prepared.weights, decay_times)
        placement = placement.shift_ids(self._id_offset)
        self.highest_arrival_id = int(placement.ids.max(initial=self.highest_arrival_id))
        self.record_index.source_runs.add_run(self.records_read, batch.origin)
        if self.has_templates:
            labeled_records = self.build_labeled_records(prepared, self.records_read, placement.ids)
            self.record_index.add_template_records(labeled_records, self.encoder, prepared.points)

        def take_records(point_indices: Ints) -> pa.RecordBatch:
            return self._select_sample_columns(batch.records.take(prepared.valid_rows[point_indices]))

        self.sampler.add_records(take_records, stream_rows, prepared.weights, event_times, decay_times)
        if self.config.known:
            classes, _ = encode_classes(batch.records, self.config.known)
            labeled = np.flatnonzero(classes[prepared.valid_rows] >= 0)
            self.known_label_sampler.add_records(
                lambda indices: take_records(labeled[indices]),
                stream_rows[labeled],
                prepared.weights[labeled],
            )
        self.records_read += len(batch)
        self.records_learned += len(prepared.valid_rows)
        self.records_rejected += len(prepared.rejects)
        self._adapt_encoder_if_due(adaptation_at)
        return LearnResult(prepared, placement, decay_times)

    def get_event_times(self, prepared: PreparedBatch) -> Floats | None:
        """Return the points' times in seconds, from the time column or else from the encoder."""
        if self.time_parser.column_name:
            return self.time_parser.parse_seconds(prepared.batch.records)[prepared.valid_rows]
        return prepared.points.times

    def build_labeled_records(
        self, prepared: PreparedBatch, first_row: int, clusters: Ints
    ) -> LabeledRecords:
        """Collect what the stores need of the valid records, whose ids are `clusters`."""
        batch = prepared.batch
        records = batch.records
        lines = batch.lines
        if len(prepared.valid_rows) < len(batch):
            records = records.take(prepared.valid_rows)
            lines = None if lines is None else lines[prepared.valid_rows]
        if _is_cached(batch):
            attributes = RecordAttributes(read_categories(records, self.config.service))
        else:
            attributes = self.encoder.extract_attributes(records, prepared.points)
        times = self.get_event_times(prepared)
        row_range = range(first_row, first_row + len(batch))
        rows = prepared.valid_rows + first_row
        return LabeledRecords(records, batch.origin, row_range, rows, lines, times, clusters, attributes)

    def count_labels(
        self, stores: StreamStores, prepared: PreparedBatch, first_row: int, clusters: Ints
    ) -> None:
        """Add labeled records to `stores`. A batch of cached points has no records to retain."""
        labeled_records = self.build_labeled_records(prepared, first_row, clusters)
        stores.add_records(labeled_records, 0 if _is_cached(prepared.batch) else self.config.keep_records)

    def create_index_view(self) -> IndexView:
        index = self.record_index
        uncounted_count = self.records_learned - index.stores.record_count
        sample = self.sampler.get_sample() if uncounted_count > 0 else None
        return index.create_view(index.stores, self.model, self.config, sample, self.records_learned)

    def create_snapshot_task(
        self,
        previous: Snapshot | None = None,
        drift_detections: Sequence[int] = (),
        is_background: bool = False,
    ) -> Callable[..., Snapshot]:
        """Return a function that computes a snapshot of the current state.

        If `is_background`, the function may run in another thread while learning continues.
        """
        encoder = self.encoder.copy_for_snapshot() if is_background else self.encoder
        snapshot_input = self.build_snapshot_input(encoder)
        task = partial(
            build_snapshot, self.kind, encoder, snapshot_input, self.record_counts, previous, drift_detections
        )
        return self.record_index.extend_snapshot_task(
            task, previous, self.model, encoder, snapshot_input.sample, self.records_learned
        )

    def build_snapshot_input(self, encoder: RecordEncoder | None = None) -> SnapshotInput:
        """Collect what a snapshot reads. The sample is encoded by `encoder`, by default the learner's own."""
        encoder = encoder or self.encoder
        sample = self.sampler.get_sample()
        points = encoder.encode_records(sample.records, learn=False).points
        known_labels = self._build_known_labels(encoder, sample.records)
        summary = self.summarize_model()
        return SnapshotInput(summary, sample, points, self.place_points(points), known_labels, self.first_id)

    def _unpack_batch(self, batch: Batch) -> PreparedBatch:
        packed_points = batch.records[ENCODED_POINTS_COLUMN]
        valid_rows = np.arange(len(batch))
        if packed_points.null_count:
            valid_rows = valid_rows[packed_points.is_valid().to_numpy(zero_copy_only=False)]
            packed_points = packed_points.drop_null()
        points = self.encoder.unpack_points(packed_points)
        return PreparedBatch(batch, valid_rows, points, np.ones(len(valid_rows)), [])

    def _adapt_encoder_if_due(self, adaptation_at: int) -> None:
        is_due = self.records_read >= adaptation_at and self.records_learned
        if is_due and (rescale := self.encoder.refit_encoding(self.sampler.get_sample)):
            self.model.rescale(rescale)
        if is_due:
            self.record_index.run_maintenance(self.model, self.encoder, self.sampler)

    def _build_known_labels(
        self, encoder: RecordEncoder, sample_records: pa.RecordBatch
    ) -> KnownLabels[Points] | None:
        if not (self.config.known and self.known_label_sampler.chunks):
            return None
        records = self.known_label_sampler.get_sample().records
        class_indices, class_names = encode_classes(records, self.config.known)
        points = encoder.encode_records(records, learn=False).points
        sample_classes, _ = encode_classes(sample_records, self.config.known, class_names)
        return KnownLabels(class_names, sample_classes, points, class_indices, self.place_points(points))

    def _select_sample_columns(self, records: pa.RecordBatch) -> pa.RecordBatch:
        """Truncate `records`, but retain the label columns, which snapshots read from the sample."""
        truncated = self.encoder.truncate_records(records)
        for name in filter(
            None, (self.config.truth, self.config.known, self.config.service, self.config.time)
        ):
            if name not in truncated.schema.names:
                truncated = truncated.append_column(name, get_column(records, name))
        return truncated

    def _compute_decay_times(self, stream_rows: Ints, event_times: Floats | None) -> Floats | None:
        """Return non-decreasing times in the unit of the half-life, or None without decay."""
        half_life = self.config.half_life
        if half_life is None:
            return None
        if not half_life.is_duration:
            return stream_rows.astype(np.float64)
        if event_times is None:
            raise InputError(
                f"--half-life {half_life.amount:g}s needs the records' times: name their column with --time"
            )
        return self.event_clock.advance_time(event_times, MAX_STEP_HALF_LIVES * half_life.amount)


def _is_cached(batch: Batch) -> bool:
    return bool(batch.records.schema.metadata == ENCODED_POINTS_METADATA)


def read_weights(records: pa.RecordBatch, column_name: str | None) -> tuple[Floats, list[Reject]]:
    """Return each record's weight, 1 where it is missing, and a reject for each invalid weight."""
    if column_name is None:
        return np.ones(len(records)), []
    weights, non_numeric_mask = parse_numbers(get_column(records, column_name))
    invalid_mask = (weights < 0) | (weights > MAX_WEIGHT)
    if non_numeric_mask is not None:
        invalid_mask |= non_numeric_mask
    cause = f"the weight in {column_name} is not a number from 0 to {MAX_WEIGHT:g}"
    invalid_rows = np.flatnonzero(invalid_mask).tolist()
    rejects = [Reject(row, cause, str(records[column_name][row])) for row in invalid_rows]
    return np.where(np.isnan(weights), 1.0, weights), rejects
