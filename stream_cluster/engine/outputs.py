"""What the engine yields besides snapshots: labels, rejections and notices."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.engine.learner import PreparedBatch
from stream_cluster.engine.record_adapter import BLANK_INPUT_CAUSE
from stream_cluster.snapshot.result import Snapshot
from stream_cluster.tabular.columns import get_column

RESERVED_LABEL_COLUMNS = ("row", "line", "cluster", "score")


@dataclass(frozen=True)
class LabelBatch:
    """One row of labels for each record of a chunk."""

    rows: pa.RecordBatch


class Rejection(NamedTuple):
    """A rejected record, with its location in the stream and the reason."""

    partition: str
    row: int
    line: int | None
    cause: str
    text: str

    @property
    def is_invalid(self) -> bool:
        """False for a well-formed record with nothing to cluster. No number of those fails a run."""
        return self.cause != BLANK_INPUT_CAUSE


@dataclass(frozen=True)
class Notice:
    """A one-line message for the user."""

    text: str


@dataclass(frozen=True)
class RevisionNotice(Notice):
    """Reports that another learner has replaced the previous one, and with it all clusters."""


EngineOutput = Snapshot | LabelBatch | Rejection | Notice


def iter_rejections(prepared: PreparedBatch, first_row: int) -> Iterator[Rejection]:
    batch = prepared.batch
    for index, cause, text in prepared.rejects:
        line = None if batch.lines is None else int(batch.lines[index])
        yield Rejection(batch.partition, first_row + index, line, cause, text)


def build_label_rows(
    prepared: PreparedBatch, first_row: int, labels: Ints, scores: Floats, id_column: str | None
) -> pa.RecordBatch:
    """Return a row for each record. `labels` and `scores` cover the valid ones; the others get null."""
    batch = prepared.batch
    columns = {"row": np.arange(first_row, first_row + len(batch))}
    if batch.lines is not None:
        columns["line"] = batch.lines
    if id_column:
        output_name = f"{id_column}_id" if id_column in RESERVED_LABEL_COLUMNS else id_column
        columns[output_name] = get_column(batch.records, id_column)
    columns["cluster"] = insert_null_rows(pa.array(labels), prepared)
    columns["score"] = insert_null_rows(pa.array(scores), prepared)
    return pa.record_batch(columns)


def insert_null_rows(values: pa.Array, prepared: PreparedBatch) -> pa.Array:
    """Expand the `values` of the valid records to the whole batch, with null for the other records."""
    if len(prepared.valid_rows) == len(prepared.batch):
        return values
    indices = np.full(len(prepared.batch), -1)
    indices[prepared.valid_rows] = np.arange(len(prepared.valid_rows))
    return values.take(pa.array(indices, mask=indices < 0))
