"""Laws for a model running in the engine, for each kind of data."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stream_cluster.conformance.model_under_test import Law, ModelUnderTest
from stream_cluster.core import serialization
from stream_cluster.engine.engine import Engine
from stream_cluster.engine.outputs import EngineOutput, LabelBatch, Rejection
from stream_cluster.settings import ModelConfig
from stream_cluster.snapshot.result import Snapshot
from stream_cluster.state.checkpoint import Checkpoint
from stream_cluster.state.queries import RecordFilter
from stream_cluster.state.view import build_view
from stream_connectors import Batch, Reject

STREAM_RECORD_COUNT = 2300
"""Long enough to pass the initial records and the first rescaling."""
DIRTY_CELLS: dict[str, tuple[tuple[str | bytes | None, ...], tuple[str | bytes | None, ...]]] = {
    "table": (("zebra", "12 apples"), (None, "", "?", " 1.5 ")),
    "logs": ((None,), (b"\xff\xfe", b"a\0b", b"\x1b[31mred", b"...", b"x" * 5000)),
    "docs": ((None, " ", "..."), ("<b>zebra</b>", "zebra\0", "zebra " * 5000)),
}
"""For each kind, the cells that reject their record, and those that do not."""


class StreamCase(NamedTuple):
    batch: Batch
    settings: ModelConfig
    rejected_rows: list[int]
    skipped_count: int


def check_stream_counts_and_ids(model_under_test: ModelUnderTest) -> None:
    """Every record is counted and labeled exactly once, and cluster ids are not reused."""
    stream = _generate_stream(model_under_test)
    outputs = _run_engine(stream, [slice(0, STREAM_RECORD_COUNT)])
    rejections = [output for output in outputs if isinstance(output, Rejection)]
    assert [rejection.row for rejection in rejections] == stream.rejected_rows, (
        "each invalid record must be rejected with its row number"
    )
    assert all(rejection.cause for rejection in rejections)

    snapshots = [output for output in outputs if isinstance(output, Snapshot)]
    seen_ids: set[int] = set()
    active_ids: set[int] = set()
    for snapshot in snapshots:
        counts = snapshot.records
        ids = {cluster.id for cluster in snapshot.clusters}
        assert counts.read == counts.clustered + counts.noise + counts.rejected + counts.skipped
        assert min(counts.clustered, counts.noise) >= 0
        if not stream.settings.half_life:
            assert sum(cluster.size for cluster in snapshot.clusters) == counts.clustered
        assert len(ids) == snapshot.k and ids.isdisjoint(seen_ids - active_ids), (
            "a cluster id must not be reused"
        )
        seen_ids |= ids
        active_ids = ids
    final_counts = snapshots[-1].records
    assert (final_counts.read, final_counts.rejected, final_counts.skipped) == (
        STREAM_RECORD_COUNT,
        len(stream.rejected_rows),
        stream.skipped_count,
    )

    labels = _collect_labels(outputs)
    assert labels["row"] == list(range(STREAM_RECORD_COUNT)), "every record must have one label"
    assert labels["cluster"].count(None) == final_counts.rejected + final_counts.skipped


def check_figures_are_exact_or_marked(model_under_test: ModelUnderTest) -> None:
    """A size that is not marked as estimated equals its number of labels, and all labels are counted."""
    stream = _generate_stream(model_under_test)
    engine = Engine(replace(stream.settings, half_life=None))
    outputs = [*engine.feed_batch(stream.batch), *engine.update_snapshot()]
    view = build_view(Checkpoint(engine))
    assert view.snapshot and view.queries
    sizes = Counter(engine.label_batch(stream.batch, 0)["cluster"].to_pylist())
    for cluster in view.snapshot.clusters:
        assert "size" in cluster.estimated or cluster.size == sizes[cluster.id], "an estimate must be marked"
    counts = view.queries.count_records(RecordFilter())
    labeled_count = sum(label is not None for label in _collect_labels(outputs)["cluster"])
    assert counts["exact"] and counts["total"] == labeled_count, "labeled records must be counted exactly"


def check_batch_restart_and_query_invariance(model_under_test: ModelUnderTest) -> None:
    """Batch boundaries, restarts and queries change neither the snapshots nor the labels."""
    stream = _generate_stream(model_under_test)
    single_batch_outputs = _run_engine(stream, [slice(0, STREAM_RECORD_COUNT)])
    multi_batch_outputs = _run_engine(
        stream, model_under_test.draw_batch_slices(STREAM_RECORD_COUNT), with_restarts=True
    )
    assert _collect_snapshots(single_batch_outputs) == _collect_snapshots(multi_batch_outputs), (
        "the snapshots differ"
    )
    assert _collect_labels(single_batch_outputs) == _collect_labels(multi_batch_outputs), (
        "the labels on arrival differ"
    )


def _generate_stream(model_under_test: ModelUnderTest) -> StreamCase:
    """Generate a stream with dirty cells, unreadable records (one at a snapshot), and weights of -1 and 0."""
    table, options = model_under_test.generate_records(STREAM_RECORD_COUNT)
    unreadable_rows, negative_weight_rows, zero_weight_rows = (
        model_under_test.rng.permutation(1000)[:15].reshape(3, 5) * 2
    )
    dirty_rows = model_under_test.rng.choice(np.arange(1001, STREAM_RECORD_COUNT, 4), 6, replace=False)
    dirty_rows[::2] = model_under_test.rng.choice(np.arange(1, 1000, 2), 3, replace=False)
    table, invalid_rows = _insert_dirty_cells(table, model_under_test.kind, dirty_rows.tolist())
    weights = model_under_test.rng.integers(1, 4, STREAM_RECORD_COUNT).astype(float)
    weights[negative_weight_rows] = -1
    weights[zero_weight_rows] = 0
    records = table.append_column("mass", pa.array(weights)).combine_chunks().to_batches()[0]
    rejects = tuple(Reject(row, "corrupt record", "") for row in sorted([*unreadable_rows.tolist(), 1199]))
    options |= model_under_test.draw_choice({}, {"recluster": "none", "k": 4}, {"k": 4, "budget": 200})
    settings = ModelConfig.from_options(
        algorithm=model_under_test.algorithm,
        half_life=model_under_test.draw_choice(None, 500),
        weight="mass",
        sample=400,
        snapshot_every=1200,
        on_arrival=True,
        **options,
    )
    rejected_rows = sorted(
        [*negative_weight_rows.tolist(), *invalid_rows, *(reject.at for reject in rejects)]
    )
    return StreamCase(Batch(records, {}, rejects=rejects), settings, rejected_rows, len(zero_weight_rows))


def _insert_dirty_cells(table: pa.Table, kind: str, rows: list[int]) -> tuple[pa.Table, list[int]]:
    """Overwrite `rows` in the text or a numeric column. Return the table and the rows to be rejected."""
    index = int(np.argmax([pa.types.is_floating(data_type) for data_type in table.schema.types]))
    invalid_cells, usable_cells = DIRTY_CELLS.get(kind, DIRTY_CELLS["table"])
    data_type = pa.large_binary() if kind == "logs" else pa.string()
    values = table[index].cast(data_type).to_pylist()
    for row, cell in zip(rows, (*invalid_cells, *usable_cells), strict=True):
        values[row] = cell
    table = table.set_column(index, table.column_names[index], pa.array(values, data_type))
    return table, rows[: len(invalid_cells)]


def _run_engine(
    stream: StreamCase, batch_slices: list[slice], with_restarts: bool = False
) -> list[EngineOutput]:
    """Feed the slices to a new engine. `with_restarts` queries and reloads it after each slice."""
    engine = Engine(stream.settings)
    outputs: list[EngineOutput] = []
    for batch_slice in batch_slices:
        outputs += engine.feed_batch(stream.batch.slice(batch_slice.start, batch_slice.stop))
        if with_restarts:
            engine.wait_for_snapshot()
            if engine.learner and engine.learner.records_learned:
                engine.label_batch(stream.batch.slice(STREAM_RECORD_COUNT - 50, STREAM_RECORD_COUNT), 0)
                engine.learner.build_snapshot_input()
            engine = serialization.load(serialization.dump(engine))
    return [*outputs, *engine.update_snapshot()]


def _collect_snapshots(outputs: list[EngineOutput]) -> list[dict[str, Any]]:
    return [output.to_dict() for output in outputs if isinstance(output, Snapshot)]


def _collect_labels(outputs: list[EngineOutput]) -> dict[str, list[Any]]:
    table = pa.Table.from_batches(output.rows for output in outputs if isinstance(output, LabelBatch))
    scores = np.nan_to_num(table["score"].to_numpy(), nan=-1).tolist()
    return {"row": table["row"].to_pylist(), "cluster": table["cluster"].to_pylist(), "score": scores}


STREAM_LAWS: tuple[Law, ...] = (
    check_stream_counts_and_ids,
    check_figures_are_exact_or_marked,
    check_batch_restart_and_query_invariance,
)
