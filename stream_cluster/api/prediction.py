"""Label records with a checkpoint's engine, and return arrays."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_cluster.engine.learner import MAX_CHUNK_RECORDS, MAX_CHUNK_VALUES
from stream_cluster.errors import InputError
from stream_cluster.runtime.labeling import check_model_columns
from stream_cluster.runtime.listener import RunListener
from stream_cluster.runtime.sources import SourceSet
from stream_cluster.settings import Settings
from stream_cluster.state.checkpoint import Checkpoint
from stream_cluster.tabular.columns import is_text_type
from stream_connectors import TEXT_COLUMN, Batch, read_all
from stream_connectors.formats.memory import MemorySource

CACHED_CHUNK_VALUES = 1 << 19
"""The points of a chunk stay in the CPU cache between encoding and the search."""
MIN_CHUNK_RECORDS = 1 << 14
_POSITIONAL_NAME_PATTERN = re.compile(rf"x?\d+|{TEXT_COLUMN}")

type LabelColumn = Literal["cluster", "score"]


def read_batches(
    sources: Sequence[object], checkpoint: Checkpoint, settings: Settings | None = None
) -> Iterator[Batch]:
    """Read `sources` with the options and the column names of the model in `checkpoint`."""
    config = checkpoint.engine.config
    runner_state = checkpoint.runner_state
    settings = settings or Settings().merge_saved_values(config, runner_state.read_options)
    for source in SourceSet(sources, settings, model_columns=runner_state.columns).sources:
        if isinstance(source, MemorySource):
            batches: Iterable[Batch] = (Batch(records, {}, source.name) for records in source.iter_records())
        else:
            batches = read_all([source])
        for batch in batches:
            yield replace(batch, records=align_columns(batch.records, checkpoint))


def align_columns(records: pa.RecordBatch, checkpoint: Checkpoint) -> pa.RecordBatch:
    """Match the columns by position if the model or `records` came from a matrix or from lines."""
    config = checkpoint.engine.config
    model_columns = checkpoint.runner_state.columns
    names = records.schema.names
    if not (model_columns and set(names).isdisjoint(model_columns)):
        return records
    if names == [TEXT_COLUMN] and (text_column := _find_text_column(checkpoint)):
        return records.rename_columns([text_column])
    feature_names = [name for name in model_columns if name not in (*config.role_columns, *config.ignore)]
    for candidates in (list(model_columns), feature_names):
        is_positional = any(
            all(map(_POSITIONAL_NAME_PATTERN.fullmatch, side)) for side in (names, candidates)
        )
        if is_positional and len(candidates) == len(names):
            return records.rename_columns(candidates)
    return records


def _find_text_column(checkpoint: Checkpoint) -> str | None:
    """Return the column of a model of logs or documents: the named one, or else the longest text column."""
    engine = checkpoint.engine
    learner = engine.learner
    if engine.config.text or not (learner and learner.records_learned) or learner.kind.name == "table":
        return engine.config.text
    records = learner.sampler.get_sample().records
    names = [field.name for field in records.schema if is_text_type(field.type)]
    return max(names, key=lambda name: records[name].nbytes, default=None)


def label_records(
    checkpoint: Checkpoint,
    batches: Iterable[Batch],
    listener: RunListener,
    column: LabelColumn = "cluster",
    checks_columns: bool = True,
) -> NDArray[Any]:
    """Return one column of the labels, as `convert_label_column` does."""
    engine = checkpoint.engine
    runner_state = checkpoint.runner_state
    assert engine.learner
    values_per_point = max(engine.learner.encoder.values_per_point, 1)
    chunk_size = min(
        max(CACHED_CHUNK_VALUES // values_per_point, MIN_CHUNK_RECORDS),
        MAX_CHUNK_VALUES // values_per_point + 1,
        MAX_CHUNK_RECORDS,
    )
    chunks = []
    row_count = 0
    for batch in batches:
        for notice in batch.notes:
            listener.on_notice(notice)
        if checks_columns and len(batch) and not row_count:
            check_model_columns(batch, runner_state.columns, engine.config, None, listener)
        if engine.config.weight in batch.records.schema.names:  # only learning reads the weight column
            batch = replace(batch, records=batch.records.drop_columns([engine.config.weight]))
        for start in range(0, len(batch), chunk_size):
            chunk = batch.slice(start, min(start + chunk_size, len(batch)))
            label_rows = runner_state.overrides.apply_to_labels(engine.label_batch(chunk, row_count))
            chunks.append(label_rows[column])
            row_count += len(chunk)
            listener.on_progress("Labelling", row_count, batch.progress)
    if null_count := sum(chunk.null_count for chunk in chunks):
        listener.on_warning(
            f"{null_count:,} of {row_count:,} records are empty or invalid, and have no label"
        )
    return convert_label_column(chunks, column)


def convert_label_column(chunks: Iterable[pa.Array], column: LabelColumn) -> NDArray[Any]:
    """Return cluster ids with -1, or anomaly scores with NaN, for each invalid or empty record."""
    fill_value, dtype = (-1, np.int64) if column == "cluster" else (np.nan, np.float64)
    arrays = [(chunk.fill_null(fill_value) if chunk.null_count else chunk).to_numpy() for chunk in chunks]
    return np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype)


def require_sources(sources: Sequence[object]) -> None:
    if not sources:
        raise InputError("there are no records: give a table, a path or an iterable of records")
