"""Template ids, decay, eviction and merging in `LogForel`."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.log_systems import LAYOUTS, compute_grouping_accuracy, generate_shop_log
from stream_cluster.core import serialization
from stream_cluster.engine.engine import Engine
from stream_cluster.engine.outputs import LabelBatch
from stream_cluster.kinds.logs import model as model_module
from stream_cluster.settings import ModelConfig
from stream_connectors import Batch
from tests.kinds.logs.helpers import LogClusteringRun, build_log_batch


def generate_random_lines(count, seed=0):
    rng = random.Random(seed)
    return [" ".join("".join(rng.choices("bcdfghklmpqrtvwxz", k=7)) for _ in range(5)) for _ in range(count)]


def test_template_keeps_id_when_generalized():
    run = LogClusteringRun(["Cache is warm", "Session opened for ann"], on_arrival=True)
    assert run.clusters[1].template == "Session opened for ann"
    run.feed_batch(build_log_batch(["Session opened for bob", "Disk is full"]))
    assert run.arrival_labels == [0, 1, 1, 2]
    assert run.clusters[1].template == "Session opened for <*>"
    assert [(event.type, event.clusters) for event in run.snapshot.events] == [("born", [2])]
    assert [cluster_id for cluster_id, cluster in run.clusters.items() if cluster.new] == [2]


def test_merged_templates_keep_oldest_id():
    run = LogClusteringRun(["Spun zeus around twice", "Spun hera around twice"])
    assert run.snapshot.k == 2
    run.feed_batch(build_log_batch(["Spun ares around twice"]))
    cluster = run.get_only_cluster()
    assert (cluster.id, cluster.merged, cluster.size) == (0, [1], 3)
    assert [(event.type, event.clusters) for event in run.snapshot.events] == [("merged", [0, 1])]
    assert run.snapshot.label_points(None, lambda: (np.array([1]), np.zeros(1)))[0].tolist() == [0]


def test_inactive_template_expires_and_recurs_with_new_id():
    run = LogClusteringRun(["Backup began"] * 10 + ["Tick tock"] * 10, half_life=10)
    assert run.clusters[1].weight == pytest.approx(sum(0.5 ** (age / 10) for age in range(10)))
    run.feed_batch(build_log_batch(["Tick tock"] * 90))
    assert list(run.clusters) == [1]
    run.feed_batch(build_log_batch(["Backup began"]))
    assert run.clusters[2].template == "Backup began" and run.clusters[2].weight == pytest.approx(1)


def test_duration_half_life_uses_header_time():
    lines = ["2024-03-19 10:00:00 Backup began"] * 4 + ["2024-03-19 11:00:00 Tick tock"] * 4
    assert LogClusteringRun(lines, half_life="1h").clusters[0].weight == pytest.approx(2)


def test_weights_are_summed_separately_from_sizes():
    records = build_log_batch(["Paid 1 bill", "Paid 2 bill"]).records.append_column("w", pa.array([5.0, 2.5]))
    cluster = LogClusteringRun(Batch(records, {}), weight="w").get_only_cluster()
    assert (cluster.size, cluster.weight) == (2, 7.5)


def test_full_budget_evicts_rare_templates_with_notice():
    lines = [line for rare_line in generate_random_lines(3000) for line in (rare_line, "Tick tock")]
    run = LogClusteringRun(lines, budget=100, sample=50)
    counts = run.snapshot.records
    assert run.snapshot.k <= 100 and run.clusters[1].size == 3000
    assert counts.noise == 3001 - run.snapshot.k == Counter(run.labels)[-1]
    assert f"{counts.noise:,} rare templates" in run.snapshot.details["notes"][0]


def test_state_size_is_bounded_for_unlimited_distinct_lines(monkeypatch):
    monkeypatch.setattr(model_module, "MAX_CACHED_SIGNATURES", 500)
    run = LogClusteringRun(generate_random_lines(1000), budget=100)
    sizes = []
    for seed in range(1, 9):
        login_lines = [f"Login for {line[:7]} noted" for line in generate_random_lines(1000, -seed)]
        run.feed_batch(build_log_batch(generate_random_lines(1000, seed) + login_lines))
        sizes.append(len(serialization.dump(run.engine.learner.model)))
    assert max(sizes[4:]) < 1.2 * max(sizes[:4])


@pytest.mark.parametrize("options", [{}, {"budget": 12}, {"half_life": 40}])
def test_results_are_independent_of_batch_size_and_restarts(options, monkeypatch):
    monkeypatch.setattr(model_module, "MAX_CACHED_SIGNATURES", 150)
    lines = generate_shop_log(LAYOUTS["syslog"], 1500)[0] + generate_random_lines(100)
    random.Random(0).shuffle(lines)
    batch = build_log_batch(lines)

    def run_with_restarts(batch_size):
        engine = Engine(ModelConfig.from_options(on_arrival=True, sample=100, **options))
        outputs = []
        for start in range(0, len(lines), batch_size):
            outputs += engine.feed_batch(batch.slice(start, min(start + batch_size, len(lines))))
            engine = serialization.load(serialization.dump(engine))
        *_, snapshot = engine.update_snapshot()
        labels = [
            row for output in outputs if isinstance(output, LabelBatch) for row in output.rows.to_pylist()
        ]
        return labels, snapshot.to_dict()

    assert run_with_restarts(len(lines)) == run_with_restarts(53)


def test_merged_range_models_match_single_model():
    lines, expected_labels = generate_shop_log(LAYOUTS["spring"], 4000)
    full_run = LogClusteringRun(lines)
    first_run, *other_runs = (LogClusteringRun(lines[start : start + 1000]) for start in range(0, 4000, 1000))
    model = first_run.engine.learner.model
    ids = set(first_run.clusters)
    for other_run in other_runs:
        model.merge(other_run.engine.learner.model)
    summary = model.summary()
    placed_ids = model.place(
        first_run.engine.learner.encoder.encode_records(full_run.batch.records, learn=False).points
    ).ids
    assert (
        compute_grouping_accuracy(expected_labels, placed_ids.tolist())[0]
        >= compute_grouping_accuracy(expected_labels, full_run.labels)[0] - 0.03
    )
    assert Counter(placed_ids.tolist()) == dict(
        zip(summary.ids.tolist(), summary.sizes.tolist(), strict=True)
    )
    assert ids <= {*summary.ids.tolist(), *summary.aliases[:, 0].tolist()}
    assert summary.statistics.integer_fields[:, model_module.LAST_ROW_COLUMN].max() == 3999
