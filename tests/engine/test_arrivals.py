"""Labels on arrival, sizes and ended clusters under a half-life."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc
from stream_cluster.core import serialization
from stream_cluster.engine import label_log
from stream_cluster.engine.engine import Engine, LabelBatch
from stream_cluster.scenario.generators import generate_table
from stream_cluster.settings import ModelConfig
from stream_connectors import Batch


def label_on_arrival(table, batch_size=10_000, should_reload=False, **options):
    """Return the final snapshot, and the ids and scores on arrival."""
    engine = Engine(ModelConfig.from_options(on_arrival=True, **options))
    outputs = []
    for records in table.to_batches(batch_size):
        outputs += engine.feed_batch(Batch(records, {}))
        engine = serialization.load(serialization.dump(engine)) if should_reload else engine
    outputs += engine.update_snapshot()
    labels = pa.Table.from_batches(output.rows for output in outputs if isinstance(output, LabelBatch))
    return engine.snapshot, labels["cluster"].to_numpy(), labels["score"].to_numpy()


def generate_stream(name, record_count, **parameters):
    table = generate_table(name, record_count, **parameters)
    return table.drop_columns("truth"), table["truth"].to_numpy()


def generate_returning_group():
    """Group 1 stops at row 700. Group 2 takes its position from row 1,400, 14 half-lives of 50 later."""
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=2200) * np.repeat([1, 0, 2], [700, 700, 800])
    return pa.table({"x": rng.normal(15 * (truth > 0)), "y": rng.normal(size=2200)}), truth


def list_transitions(snapshot):
    return [(e.type, *e.clusters) for e in snapshot.history if e.type in ("born", "died", "split", "merged")]


def test_moving_clusters_keep_their_ids_and_ordinary_scores():
    table, truth = generate_stream("convoy", 4000, k=3, gap=7)
    snapshot, ids, scores = label_on_arrival(table, half_life=300)
    assert adjusted_rand_score(truth[1000:], ids[1000:]) > 0.97
    assert np.mean(scores > 3) < 0.005 and list_transitions(snapshot) == []
    # The stream ends where it began, although the mean of the live records is 3 further on.
    assert sorted(cluster.centre["x0"] for cluster in snapshot.clusters) == pytest.approx([0, 7, 14], abs=0.7)


def test_labels_are_independent_of_batches_and_restarts():
    table, _ = generate_returning_group()
    expected_snapshot, *expected = label_on_arrival(table, half_life=50)
    snapshot, *actual = label_on_arrival(table, 171, should_reload=True, half_life=50)
    assert snapshot.to_dict() == expected_snapshot.to_dict()
    assert np.array_equal(actual, expected)


def test_short_stream_is_labeled_from_its_first_snapshot():
    table, truth = generate_stream("compact", 300, k=3, gap=20)
    snapshot, ids, _ = label_on_arrival(table)
    assert (ids[:25] == -1).all() and np.mean(ids[25:] >= 0) > 0.95
    assert adjusted_rand_score(truth[100:], ids[100:]) > 0.95 and snapshot.history == []


def test_change_of_a_constant_column_starts_a_cluster():
    alarm = np.repeat([0.0, 500.0], [1100, 300])
    table = pa.table({"x": np.random.default_rng(0).normal(size=1400), "alarm": alarm})
    _, ids, _ = label_on_arrival(table, half_life=100)
    assert set(ids[1200:]).isdisjoint(set(ids[:1100]) - {-1}) and np.mean(ids[1200:] >= 0) > 0.95


@pytest.mark.parametrize("options", [{}, {"snapshot_every": 100_000}])
def test_final_labels_and_sizes_keep_an_ended_cluster(tmp_path, options):
    table, truth = generate_returning_group()
    *_, snapshot = sc.Pipeline(half_life=50, labels=tmp_path / "labels.parquet", **options).run(table)
    ids = pq.read_table(tmp_path / "labels.parquet")["cluster"].to_numpy()
    assert adjusted_rand_score(truth, ids) > 0.98
    first_id, second_id = (Counter(ids[truth == group]).most_common(1)[0][0] for group in (1, 2))
    assert list_transitions(snapshot) == [("died", first_id), ("born", second_id)]
    ended = next(cluster for cluster in snapshot.ended if cluster.id == first_id)
    assert (ended.first_seen, ended.last_seen) == tuple(np.flatnonzero(ids == first_id)[[0, -1]])
    assert "x ≈" in ended.description and ended.merged_into is None

    *_, unlabeled = sc.Pipeline(half_life=50, **options).run(table)
    sizes = {cluster.id: cluster.size for cluster in (*unlabeled.clusters, *unlabeled.ended)}
    assert sizes == Counter(ids[ids >= 0].tolist()) and unlabeled.records == snapshot.records


def test_background_snapshot_continues_from_where_the_clusters_are():
    table, truth = generate_stream("convoy", 4000, k=2, gap=8)
    engine = Engine(ModelConfig.from_options(half_life=200, on_arrival=True, snapshot_every=1000))
    first, second, third = (
        Batch(table.slice(*s).to_batches()[0], {}) for s in ((0, 1050), (1050, 800), (1850, 100))
    )
    list(engine.feed_batch(first))
    engine.start_snapshot()
    list(engine.feed_batch(second))
    list(engine.apply_pending_snapshot())
    predicted = engine.label_batch(third, 0)["cluster"].to_numpy()
    assert adjusted_rand_score(truth[1850:1950], predicted) > 0.95


def test_label_log_maps_partitions_and_drops_its_oldest_blocks(monkeypatch):
    monkeypatch.setattr(label_log, "BLOCK_ROWS", 8)
    monkeypatch.setattr(label_log, "MAX_BLOCKS", 3)
    log = label_log.LabelLog()
    for partition, first_row in zip("aba", (0, 10, 20), strict=True):
        rows = np.arange(first_row, first_row + 10)
        log.add_rows(partition, first_row, 10)
        log.write_labels(rows, rows, rows / 4)
    log.write_labels(np.array([9]), np.array([-1]), np.array([1e30]))
    ids, scores = log.read_labels("a", np.arange(6, 22))
    missing = label_log.MISSING_ID
    assert ids.tolist() == [missing, missing, 8, -1, *range(20, 30), missing, missing]
    assert scores[2:5].tolist() == [2, 65504, 5]
    assert log.read_labels("c", np.arange(2))[0].tolist() == [missing] * 2


def test_successive_stories_get_one_id_each():
    table, truth = generate_stream("successive_stories", 1500, k=3)
    snapshot, ids, _ = label_on_arrival(table, text="text", half_life=50)
    assert adjusted_rand_score(truth, ids) > 0.7
    assert len({Counter(ids[truth == story]).most_common(1)[0][0] for story in range(3)}) == 3
    assert snapshot.k == 1 and [event[0] for event in list_transitions(snapshot)].count("born") == 2
    assert (
        sum("vaccine" in cluster.keywords or "clinic" in cluster.keywords for cluster in snapshot.clusters)
        == 1
    )


def test_no_noise_applies_to_a_new_group_on_arrival():
    rng = np.random.default_rng(0)
    table = pa.table({"x": rng.normal(np.repeat([0, 30], [430, 70])), "y": rng.normal(size=500)})
    _, ids, scores = label_on_arrival(table, half_life=100, no_noise=True)
    assert (ids[25:] >= 0).all() and scores.max() > 5
