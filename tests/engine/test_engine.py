"""The engine's determinism, its snapshot schedule and its reservoir sample."""

import numpy as np
import pyarrow as pa
import pytest

import stream_cluster as sc
from stream_cluster.core import serialization
from stream_cluster.engine.engine import Engine
from stream_cluster.engine.event_time import EventClock
from stream_cluster.engine.reservoir import ReservoirSampler
from stream_cluster.scenario.sample_log import log_lines
from stream_cluster.settings import ModelConfig
from stream_cluster.snapshot.result import Snapshot
from stream_connectors import TEXT_COLUMN, Batch
from tests.samples import generate_three_blobs

STREAMS = {
    "table": lambda: generate_three_blobs(5000)[0],
    "logs": lambda: pa.table(
        {TEXT_COLUMN: pa.array([line for line, _ in log_lines(5000)], pa.large_binary())}
    ),
}


def compute_final_snapshot(table, batch_size, algorithm, should_reload=False):
    engine = Engine(ModelConfig.from_options(algorithm=algorithm, k=3, sample=700, snapshot_every=2100))
    for records in table.to_batches(batch_size):
        list(engine.feed_batch(Batch(records, {})))
        engine.wait_for_snapshot()
        engine = serialization.load(serialization.dump(engine)) if should_reload else engine
    list(engine.update_snapshot())
    return engine.snapshot.to_dict()


@pytest.mark.parametrize("algorithm", ["kmeans", "forel"])
@pytest.mark.parametrize("kind", STREAMS)
def test_result_is_independent_of_batch_size_and_serialization(kind, algorithm):
    table = STREAMS[kind]()
    expected = compute_final_snapshot(table, 5000, algorithm)
    assert sum(cluster["size"] for cluster in expected["clusters"]) + expected["records"]["noise"] == 5000
    assert compute_final_snapshot(table, 37, algorithm) == expected
    assert compute_final_snapshot(table, 700, algorithm, should_reload=True) == expected


def test_snapshots_follow_the_fixed_interval_and_keep_ids():
    snapshots = list(sc.Pipeline(k=3, snapshot_every=400).run(generate_three_blobs(1500)[0].to_pylist()))
    assert [snapshot.records.read for snapshot in snapshots] == [400, 800, 1200, 1500]
    assert len({cluster.id for snapshot in snapshots for cluster in snapshot.clusters}) == 3


def test_snapshot_is_taken_when_the_boundary_record_is_rejected():
    rows = [{"x": float(i % 2), "w": -1 if i == 9 else 1} for i in range(15)]
    snapshots = list(sc.Pipeline(k=2, weight="w", snapshot_every=10).run(rows))
    assert [(snapshot.records.read, snapshot.records.rejected) for snapshot in snapshots] == [
        (10, 1),
        (15, 1),
    ]


def draw_sample(count, **options):
    sampler = ReservoirSampler(ModelConfig.from_options(**options))
    rows = np.arange(count)
    clock = rows.astype(float) if "half_life" in options else None
    sampler.add_records(lambda indices: pa.record_batch({"row": indices}), rows, np.ones(count), None, clock)
    return sampler.get_sample()


def test_sample_is_uniform_without_decay():
    sample = draw_sample(100_000, sample=4000)
    assert not sample.is_complete and sample.weights.tolist() == [1] * 4000
    assert np.bincount(sample.rows // 25_000) == pytest.approx([1000] * 4, rel=0.1)


@pytest.mark.parametrize("half_life", [50, 5000])
def test_decayed_sample_has_half_its_weight_within_one_half_life(half_life):
    sample = draw_sample(100_000, sample=4000, half_life=half_life)
    assert np.average(sample.rows >= 100_000 - half_life, weights=sample.weights) == pytest.approx(
        0.5, abs=0.03
    )


def test_event_clock_ignores_a_future_timestamp_across_batches():
    clock = EventClock()
    elapsed_seconds = [
        *clock.advance_time(np.array([10.0, 11, 12, 3e7])),
        *clock.advance_time(np.array([np.nan, 13, 14, 15])),
    ]
    assert elapsed_seconds == [0, 0, 0, 1, 1, 2, 3, 3]


def test_pending_snapshot_survives_serialization_and_applies_at_its_record_count():
    def trace_snapshots(batch_size, should_reload):
        engine = Engine(ModelConfig.from_options(sample=300, snapshot_every=40_000))
        trace = []
        for records in generate_three_blobs(110_000)[0].to_batches(batch_size):
            outputs = engine.feed_batch(Batch(records, {}))
            trace += [
                (engine.records_read, output.to_dict()) for output in outputs if isinstance(output, Snapshot)
            ]
            if should_reload:
                engine.wait_for_snapshot()
                engine = serialization.load(serialization.dump(engine))
        return trace

    expected = trace_snapshots(110_000, should_reload=False)
    assert [(output["records"]["read"], applied_at) for applied_at, output in expected] == [
        (40_000, 60_000),
        (80_000, 100_000),
    ]
    assert trace_snapshots(9000, should_reload=True) == expected


def test_background_snapshot_excludes_records_read_after_its_start():
    first, second = (Batch(records, {}) for records in generate_three_blobs(3000)[0].to_batches(1500))
    engine, reference_engine = (Engine(ModelConfig.from_options(snapshot_every="1h")) for _ in range(2))
    list(engine.feed_batch(first))
    engine.start_snapshot()
    list(engine.feed_batch(second))
    engine.wait_for_snapshot()
    assert engine.is_snapshot_ready and engine.snapshot is None
    list(reference_engine.feed_batch(first))
    assert [snapshot.to_dict() for snapshot in engine.apply_pending_snapshot()] == [
        snapshot.to_dict() for snapshot in reference_engine.update_snapshot()
    ]


def test_reconfigure_replaces_the_config_and_the_schedule():
    first, second = (Batch(records, {}) for records in generate_three_blobs(3000)[0].to_batches(1500))
    engine = Engine(ModelConfig.from_options(k=3))
    list(engine.feed_batch(first))
    config = ModelConfig.from_options(k=2, snapshot_every=1000)
    engine.reconfigure(config)
    engine = serialization.load(serialization.dump(engine))
    snapshots = [output for output in engine.feed_batch(second) if isinstance(output, Snapshot)]
    assert [(snapshot.records.read, snapshot.k) for snapshot in snapshots] == [(2000, 2), (3000, 2)]
    assert engine.learner.create_fork(1).encoder.config is engine.config
