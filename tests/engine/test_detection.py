"""The provisional kind of data, its revision, and records that lack the stream's columns."""

import json

import numpy as np
import pyarrow as pa
import pytest

from stream_cluster.core import serialization
from stream_cluster.engine import detection, record_sizes
from stream_cluster.engine.engine import Engine
from stream_cluster.engine.outputs import LabelBatch, Rejection, RevisionNotice
from stream_cluster.engine.reservoir import ReservoirSampler
from stream_cluster.errors import InputError
from stream_cluster.kinds.table import encoder as table_encoder
from stream_cluster.settings import ModelConfig
from stream_cluster.snapshot.result import Snapshot
from stream_connectors import TEXT_COLUMN, Batch
from tests.samples import generate_three_blobs
from tests.streams import OPTIONS_BY_KIND, generate_lines


def create_lines(lines, partition="app.log"):
    return Batch(pa.record_batch({TEXT_COLUMN: pa.array(lines, pa.large_binary())}), {"row": 1}, partition)


def create_rows(rows, partition="rows.jsonl"):
    return Batch(pa.RecordBatch.from_pylist(rows), {"row": 1}, partition)


def create_stream(kind, record_count):
    if kind == "logs":
        return create_lines(generate_lines("logs", record_count))
    return create_rows(generate_three_blobs(record_count)[0].to_pylist())


def run_engine(*steps, batch_size=10**6, should_reload=False, **options):
    """Feed each batch of `steps`; None is a pause, at which a snapshot is taken. Return all outputs."""
    engine = Engine(ModelConfig.from_options(**options))
    outputs = []
    for step in (*steps, None):
        for start in range(0, len(step or ()), batch_size):
            outputs += engine.feed_batch(step.slice(start, min(start + batch_size, len(step))))
            if should_reload:
                engine = serialization.load(serialization.dump(engine))
        if step is None:
            outputs += engine.update_snapshot()
    return outputs


def select_outputs(outputs, output_type):
    return [output for output in outputs if isinstance(output, output_type)]


def get_sizes(snapshot):
    return sorted((cluster.size, cluster.description) for cluster in snapshot.clusters)


@pytest.mark.parametrize("has_pause", [False, True])
def test_test_line_does_not_make_a_table_a_log(has_pause):
    table = create_stream("table", 300)
    outputs = run_engine(create_lines(["hello"]), *[None] * has_pause, table, k=3)
    assert outputs[-1].kind == "table" and get_sizes(outputs[-1]) == get_sizes(run_engine(table, k=3)[-1])
    (rejection,) = select_outputs(outputs, Rejection)
    assert (rejection.row, rejection.text) == (
        0,
        "hello",
    ) and "none of this stream's columns" in rejection.cause


@pytest.mark.parametrize(("first_kind", "second_kind"), [("table", "logs"), ("logs", "table")])
@pytest.mark.parametrize(
    "options", [{}, {"recluster": "none", "algorithm": "forel"}, {"recluster": "none", "algorithm": "cobweb"}]
)
def test_revision_counts_each_record_once_and_reuses_no_id(first_kind, second_kind, options):
    steps = (create_stream(first_kind, 1100), None, create_stream(second_kind, 2400))
    outputs = run_engine(*steps, on_arrival=True, **options)
    first, *_, last = snapshots = select_outputs(outputs, Snapshot)
    assert (first.kind, last.kind, len(select_outputs(outputs, RevisionNotice))) == (
        first_kind,
        second_kind,
        1,
    )
    rejected_count = 1100 if second_kind == "table" else 0
    assert (last.records.read, last.records.rejected, last.records.skipped) == (3500, rejected_count, 0)
    assert len(select_outputs(outputs, Rejection)) == rejected_count
    assert min(cluster.id for cluster in last.clusters) > max(cluster.id for cluster in first.clusters)
    rows = [row for labels in select_outputs(outputs, LabelBatch) for row in labels.rows["row"].to_pylist()]
    assert rows == list(range(3500))
    revision_index = [type(output) for output in outputs].index(RevisionNotice)
    earlier_ids, later_ids = (
        {label for labels in select_outputs(part, LabelBatch) for label in labels.rows["cluster"].to_pylist()}
        for part in (outputs[:revision_index], outputs[revision_index:])
    )
    assert earlier_ids & later_ids <= {-1, None} and later_ids & {cluster.id for cluster in last.clusters}
    if "concept_tree" in last.details:
        size_by_id = {concept["id"]: concept["size"] for concept in last.details["concept_tree"]}
        assert min(size_by_id) > max(cluster.id for cluster in first.clusters)
    sequence_numbers = [event.seq for snapshot in snapshots for event in snapshot.events]
    assert sequence_numbers == list(range(len(sequence_numbers)))


def test_revision_is_independent_of_batches_and_restarts(monkeypatch):
    monkeypatch.setattr(detection, "MAX_PROVISIONAL_RECORDS", 3500)
    steps = (create_stream("table", 1100), create_stream("logs", 2900))
    expected = run_engine(*steps)[-1]
    assert expected.kind == "logs" and expected.records.clustered == 4000
    assert run_engine(*steps, batch_size=333, should_reload=True)[-1].to_dict() == expected.to_dict()


def test_final_kind_rejects_other_records_whole(monkeypatch):
    monkeypatch.setattr(detection, "MAX_PROVISIONAL_RECORDS", 1000)
    other = create_rows([{"user": "Zoë", "count": 3, "note": None}] * 3000, "audit.jsonl")
    outputs = run_engine(create_stream("table", 1000), other, k=3)
    assert (outputs[-1].records.rejected, outputs[-1].records.skipped) == (3000, 0)
    assert json.loads(select_outputs(outputs, Rejection)[0].text) == {"user": "Zoë", "count": 3}


def test_columns_of_a_few_first_rows_are_inferred_again():
    first = create_rows([{"x": "test", "y": "test"}] * 2)
    table = create_stream("table", 600)
    snapshot = run_engine(first, None, table, k=3)[-1]
    assert snapshot.records.rejected == 2 and get_sizes(snapshot) == get_sizes(run_engine(table, k=3)[-1])


def test_confirmed_kind_keeps_its_ids():
    lines = create_stream("logs", 2000)
    outputs = run_engine(lines.slice(0, 60), None, lines.slice(60, 2000))
    assert not select_outputs(outputs, RevisionNotice) and get_sizes(outputs[-1]) == get_sizes(
        run_engine(lines)[-1]
    )


def test_log_record_without_a_message_is_clustered():
    rows = [{"level": "info", "msg": f"job {n} done", "pid": None} for n in range(40)]
    rows += [{"level": None, "msg": None, "pid": 4711}, {"level": None, "msg": None, "pid": None}]
    counts = run_engine(create_rows(rows))[-1].records
    assert (counts.clustered, counts.skipped) == (41, 1)


def test_invalid_cell_is_rejected_with_its_whole_record():
    rows = [{"x": str(n % 2 * 9 + n / 99), "y": n % 2, "secret": "s"} for n in range(99)]
    outputs = run_engine(create_rows([*rows, {"x": "wide", "y": 7, "secret": "s"}]), k=2, ignore="secret")
    assert [json.loads(r.text) for r in select_outputs(outputs, Rejection)] == [{"x": "wide", "y": 7}]


def test_unusable_start_is_an_error_or_rejected():
    unusable = create_rows([{"other": n} for n in range(1000)], "other.jsonl")
    config = ModelConfig.from_options(columns="x,y", k=3, on_arrival=True)
    with pytest.raises(InputError, match="no column named 'x'"):
        list(Engine(config).feed_batch(unusable))
    engine = Engine(config)
    outputs = [
        *engine.feed_batch(unusable, rejects_unusable=True),
        *engine.feed_batch(create_stream("table", 90)),
    ]
    outputs += engine.update_snapshot()
    assert [r.text for r in select_outputs(outputs, Rejection)] == [f'{{"other": {n}}}' for n in range(1000)]
    assert (engine.snapshot.records.rejected, engine.snapshot.records.clustered) == (1000, 90)
    assert sum(len(labels.rows) for labels in select_outputs(outputs, LabelBatch)) == 1090


def test_initial_buffer_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(detection, "MAX_INITIAL_BYTES", 5000)
    monkeypatch.setattr(detection, "MAX_PROVISIONAL_BYTES", 2000)
    engine = Engine(ModelConfig())
    list(engine.feed_batch(create_lines(["job done " * 111] * 6)))
    assert engine.learner.records_read == 6 and engine.provisional_window is None


def test_record_bytes_count_text_lists_and_numbers():
    records = pa.record_batch({"text": ["abc", None], "list": [["a", "bc"], None], "number": [None, 1.5]})
    assert record_sizes.compute_record_bytes(records).tolist() == [11 + 19, 8]


def test_sample_is_bounded_in_bytes_regardless_of_batches(monkeypatch):
    monkeypatch.setattr(record_sizes, "MIN_SAMPLE_BYTES", 20_000)
    monkeypatch.setattr(record_sizes, "SAMPLE_BYTES_PER_RECORD", 1)
    records = pa.record_batch({"text": ["x" * (n % 400) for n in range(2000)]})

    def draw_sample(batch_count):
        sampler = ReservoirSampler(ModelConfig())
        for rows in np.array_split(np.arange(2000), batch_count):
            sampler.add_records(
                lambda indices, rows=rows: records.take(rows[indices]), rows, np.ones(len(rows))
            )
        return sampler.get_sample()

    sample = draw_sample(1)
    assert 19_500 < sum(len(text) + 8 for text in sample.records["text"].to_pylist()) <= 20_000
    assert not sample.is_complete and draw_sample(50).rows.tolist() == sample.rows.tolist()


@pytest.mark.parametrize("value", [[1, 2], ["a"], "", 1e308], ids=str)
@pytest.mark.parametrize("column", ["level", "time", "service", "vector", "weight", "known"])
def test_value_of_another_type_does_not_stop_the_stream(column, value):
    if column in ("level", "time", "service"):
        options = {"service": "service"}
        rows = [{"time": "2025-03-01T10:00:00Z", "level": "info", "service": "a", "msg": "job done"}] * 200
    else:
        options = {"k": 2, "weight": "weight", "known": "known"}
        rows = [{"x": n / 99, "vector": [n % 2, 1.5], "weight": 1, "known": "ab"[n % 2]} for n in range(200)]
    counts = run_engine(create_rows(rows), None, create_rows([rows[0] | {column: value}] * 2), **options)[
        -1
    ].records
    assert (counts.read, counts.skipped) == (202, 0)


def test_sample_omits_the_columns_that_a_table_has_no_room_for(monkeypatch):
    monkeypatch.setattr(table_encoder, "MAX_LATE_COLUMNS", 3)
    engine = Engine(ModelConfig())
    list(engine.feed_batch(create_stream("table", 1000)))
    for n in range(9):
        list(engine.feed_batch(create_rows([{"x": 1.0, f"key_{n}": 2.0}])))
    assert engine.learner.sampler.get_sample().records.schema.names == ["x", "y", "key_0", "key_1", "key_2"]


@pytest.mark.parametrize(("kind", "blank_values"), [("table", {"x": None}), ("docs", {"text": " "})])
def test_blank_record_with_other_content_is_rejected_and_fails_no_run(run_json, tmp_path, kind, blank_values):
    rows = [json.loads(line) | {"key": f"r{n}"} for n, line in enumerate(generate_lines(kind, 60))]
    blank_rows = [blank_values | {"key": f"b{n}"} for n in range(90)]
    rows += [*blank_rows, blank_values, blank_values | {"secret": "s"}]
    (path := tmp_path / "in.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    options = ["--id", "key", "--ignore", "secret", "-k", 3, "--rejects", tmp_path / "r.jsonl"]
    counts = run_json(path, *options, *OPTIONS_BY_KIND[kind])["records"]
    assert (counts["read"], counts["rejected"], counts["skipped"]) == (152, 90, 2)
    texts = [json.loads(line)["text"] for line in (tmp_path / "r.jsonl").read_text().splitlines()]
    assert [json.loads(text)["key"] for text in texts] == [row["key"] for row in blank_rows]
