"""Label records without learning them: a run's second pass, and the `label` command."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.engine.engine import Engine
from stream_cluster.engine.learner import ENCODED_POINTS_COLUMN, ENCODED_POINTS_METADATA, PreparedBatch
from stream_cluster.engine.outputs import insert_null_rows, iter_rejections
from stream_cluster.engine.stores.stream_stores import StreamStores
from stream_cluster.errors import InputError
from stream_cluster.kinds.base import RecordEncoder
from stream_cluster.runtime.listener import RunListener
from stream_cluster.runtime.outputs import MIN_REJECTS_TO_FAIL, OutputWriter, check_output_targets
from stream_cluster.runtime.sources import SourceSet
from stream_cluster.settings import ModelConfig, Settings
from stream_cluster.snapshot.result import RecordCounts, Snapshot
from stream_cluster.state.checkpoint import LabelingProgress, RunnerState
from stream_cluster.state.overrides import ClusterOverrides
from stream_cluster.state.view import SavedState
from stream_connectors import CRAWLED_COLUMN, Batch, read_all
from stream_connectors.contract import MISSING_RECORDS_KEY
from stream_connectors.formats import spool

MAX_CACHE_BYTES = 1 << 30
"""Bounds the temporary file. A larger input is read and encoded again."""
MAX_COLUMNS_IN_MESSAGE = 20


def label_batches(
    engine: Engine,
    overrides: ClusterOverrides,
    batches: Iterable[Batch | None],
    progress: LabelingProgress,
    first_row: int = 0,
    is_learned: bool = False,
) -> Iterator[tuple[Batch, pa.RecordBatch]]:
    """Yield each non-empty batch with its labels, to which `overrides` are applied.

    Rows are numbered from `first_row + progress.row_count`. `progress` includes a batch when it is yielded,
    and counts cluster sizes without the overrides. `is_learned` means that the engine has learned them.
    """
    for batch in batches:
        if batch is None:
            continue
        row_count = len(batch) or batch.position.get(MISSING_RECORDS_KEY, 0)
        partition_row = progress.partition_row_counts.get(batch.partition, 0)
        progress.partition_row_counts[batch.partition] = partition_row + row_count
        if not batch:
            progress.skip_missing_rows(row_count)
            continue
        labels = engine.label_batch(
            batch, first_row + progress.row_count, progress.stores, partition_row if is_learned else None
        )
        progress.count_labels(labels)
        progress.positions[batch.partition] = batch.position
        yield batch, apply_overrides(labels, overrides, engine)


def apply_overrides(labels: pa.RecordBatch, overrides: ClusterOverrides, engine: Engine) -> pa.RecordBatch:
    """Return `labels` with the user's merges, and with the clusters' names if they have that column."""
    labels = overrides.apply_to_labels(labels)
    if "name" not in engine.config.label_columns or "name" not in labels.schema.names:
        return labels
    clusters = overrides.apply_to_snapshot(engine.snapshot).clusters if engine.snapshot else []
    names = overrides.names | {cluster.id: cluster.name for cluster in clusters if "name" in cluster}
    indices = pc.index_in(labels["cluster"], pa.array(list(names), pa.int64()))
    column = pa.array(list(names.values()), pa.string()).take(indices)
    return labels.set_column(labels.schema.get_field_index("name"), "name", column)


def create_label_stores(engine: Engine) -> StreamStores | None:
    """Return empty stores for a labeling pass, or None if the records were counted as they were learned."""
    return None if engine.learner and engine.learner.has_templates else StreamStores()


def prepare_labeling_pass(
    engine: Engine, partitions: list[str], runner_state: RunnerState, outputs: OutputWriter
) -> LabelingProgress | None:
    """Return the progress from which the second pass continues, or None if the label file is up to date."""
    cache_key = [engine.records_read, partitions, runner_state.overrides.merged]
    if label_columns := engine.config.label_columns:
        cache_key += [label_columns, runner_state.overrides.names]
    part_files = outputs.part_file_sets.get("labels")
    if part_files and outputs.is_output_current("labels", cache_key):
        return None
    progress = runner_state.labeling_progress
    is_resumable = part_files and part_files.committed_parts and part_files.is_complete and not outputs.spool
    if not (progress and progress.cache_key == cache_key and is_resumable):
        progress = runner_state.labeling_progress = LabelingProgress(
            cache_key, stores=create_label_stores(engine)
        )
        if part_files:
            part_files.delete_parts()
    return progress


class EncodedPointCache:
    """The first pass's points in a temporary file, so that the second need not read and encode the input.

    It is only an optimization: `file` is None if the disk is full or the kind cannot pack its points.
    """

    def __init__(self) -> None:
        self.file: IO[bytes] | None = None
        self.is_disabled = False
        self.encoder: RecordEncoder | None = None

    def cache_points(self, encoder: RecordEncoder, prepared: PreparedBatch) -> None:
        self.encoder = self.encoder or encoder
        if encoder is not self.encoder:  # the kind has been revised
            self.close()
        self.is_disabled |= bool(encoder.config.label_columns)  # they are read from the records
        if self.is_disabled or (packed_points := encoder.pack_points(prepared.points)) is None:
            return
        records = prepared.batch.records
        label_columns = (*encoder.config.role_columns, CRAWLED_COLUMN)
        columns = {name: records[name] for name in records.schema.names if name in label_columns}
        columns[ENCODED_POINTS_COLUMN] = insert_null_rows(packed_points, prepared)
        try:
            self.file = self.file or tempfile.TemporaryFile()  # noqa: SIM115
            spool.write_batch(
                self.file,
                replace(prepared.batch, records=pa.record_batch(columns, metadata=ENCODED_POINTS_METADATA)),
            )
            self.file.flush()
            if self.file.tell() > MAX_CACHE_BYTES:
                self.close()
        except OSError:
            self.close()

    def close(self) -> None:
        self.is_disabled = True
        if self.file:
            with suppress(OSError):
                self.file.close()
            self.file = None


def label_sources(
    saved_state: SavedState, source_names: Sequence[object], settings: Settings, listener: RunListener
) -> Snapshot:
    """Label sources with a saved model. Return its snapshot, with the counts and sizes of these records."""
    engine = saved_state.checkpoint.engine
    view = saved_state.view
    model_columns = saved_state.checkpoint.runner_state.columns
    id_column = settings.model.id
    settings = settings.merge_saved_values(engine.config, saved_state.checkpoint.runner_state.read_options)
    engine.reconfigure(replace(settings.model, weight=None))  # only learning reads the weight column
    assert engine.learner and view.snapshot
    source_set = SourceSet(source_names, settings, model_columns=model_columns)
    check_output_targets(source_set)
    progress = LabelingProgress([])
    runner_state = RunnerState()
    rejected_count = 0

    def check_batches(batches: Iterable[Batch | None]) -> Iterator[Batch]:
        for batch in (batch for batch in batches if batch is not None):
            for notice in batch.notes:
                listener.on_notice(notice)
            if len(batch) and not progress.row_count:
                check_model_columns(batch, model_columns, settings.model, id_column, listener)
            yield batch

    with (
        OutputWriter(settings, runner_state, follow=False) as outputs,
        closing(source_set.prefetch_batches(read_all(source_set.sources))) as prefetched,
    ):
        for batch, labels in label_batches(engine, view.overrides, check_batches(prefetched), progress):
            outputs.write_labels(labels)
            if labels["cluster"].null_count:
                prepared = engine.learner.prepare_batch(batch, learn=False)
                for rejection in iter_rejections(prepared, progress.row_count - len(batch)):
                    rejected_count += 1
                    runner_state.rejected_count += rejection.is_invalid
                    outputs.add_rejection(rejection)
                    listener.on_rejection(rejection)
                outputs.flush_rejections()
            listener.on_progress("Labelling", progress.row_count, batch.progress)
        if not progress.row_count:
            raise InputError(f"{', '.join(map(str, source_names))}: there are no records")
        outputs.check_reject_rate(progress.row_count, MIN_REJECTS_TO_FAIL)
    if rejected_count:
        listener.on_notice(f"Rejected records are kept in {outputs.targets['rejects']}")
    sizes = Counter[int]()
    for cluster_id, size in progress.cluster_sizes.items():
        sizes[view.overrides.resolve_cluster_id(cluster_id)] += size
    skipped_count = progress.row_count - sizes.total() - rejected_count
    counts = RecordCounts(progress.row_count, sizes.total(), 0, rejected_count, skipped_count)
    return replace(view.snapshot, records=counts).with_sizes(sizes)


def check_model_columns(
    batch: Batch,
    model_columns: Sequence[str],
    config: ModelConfig,
    id_column: str | None,
    listener: RunListener,
) -> None:
    """Raise `InputError` if `batch` lacks a required column or all features; report other missing ones."""
    batch_columns = batch.records.schema.names
    for name in (*config.columns, config.text, id_column):
        if name and name not in batch_columns:
            raise InputError(f"{batch.partition}: no column named {name!r}")
    feature_columns = [name for name in model_columns if name not in (*config.role_columns, *config.ignore)]
    missing_columns = [name for name in feature_columns if name not in batch_columns]
    missing_text = ", ".join(missing_columns[:MAX_COLUMNS_IN_MESSAGE])
    if missing_columns == feature_columns:
        raise InputError(f"{batch.partition}: has none of the model's columns: {missing_text}")
    if missing_columns and not (config.columns or config.text):
        listener.on_notice(f"{batch.partition}: has no {missing_text}; taking them as missing values")
