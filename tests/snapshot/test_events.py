"""Stable ids, events and history across snapshots."""

import io
import json

import numpy as np
import pyarrow as pa
import pytest
from rich.console import Console

import stream_cluster as sc
from stream_cluster.report.terminal import print_snapshot
from stream_cluster.snapshot import build
from stream_cluster.snapshot.events import compute_log_likelihood_ratio, find_late_start

DEFAULT_CENTERS = np.array([[0.0, 0], [12, 0], [0, 12], [12, 12], [-12, 0]])


def generate_stream(*stages, seed=0):
    """Each stage is a record count, the mixing weights of the blobs, and optionally their centers."""
    rng = np.random.default_rng(seed)
    chunks = []
    for count, mixing_weights, *centers in stages:
        blobs = rng.choice(len(mixing_weights), count, p=np.divide(mixing_weights, sum(mixing_weights)))
        chunks.append(
            np.array(centers[0] if centers else DEFAULT_CENTERS)[blobs] + rng.standard_normal((count, 2))
        )
    return pa.table(dict(zip("xy", np.vstack(chunks).T, strict=True)))


def run_pipeline(table, **options):
    return list(sc.Pipeline(**{"snapshot_every": 500, "sample": 1000} | options).run(table))


def get_events(snapshots, *excluded_types):
    return [event for event in snapshots[-1].history if event.type not in ("drift", *excluded_types)]


def test_stationary_stream_has_no_events_and_constant_ids():
    snapshots = run_pipeline(
        generate_stream((30_000, [3, 2, 1], [[0, 0], [5, 0], [0, 12]])), snapshot_every=300, sample=600
    )
    assert len(snapshots) == 100 and snapshots[-1].history == []
    assert {tuple(sorted(cluster.id for cluster in snapshot.clusters)) for snapshot in snapshots} == {
        (0, 1, 2)
    }


@pytest.mark.parametrize("half_life", [None, 1000])
def test_new_cluster_is_born_once_within_two_snapshots(half_life):
    snapshots = run_pipeline(generate_stream((3000, [1, 1, 1]), (3000, [1, 1, 1, 1])), half_life=half_life)
    (born,) = get_events(snapshots)
    assert (born.type, born.clusters) == ("born", [3]) and 3000 < born.at <= 4000
    newest = next(cluster for cluster in snapshots[-1].clusters if cluster.id == 3)
    assert 3000 <= newest.first_seen < 3100 and newest.last_seen > 5900


@pytest.mark.parametrize("interval", [400, None])
def test_inactive_cluster_dies_and_its_id_is_not_reused(interval):
    table = generate_stream((2000, [3, 1, 1]), (6000, [0, 1, 1]), (2000, [0, 1, 1, 1]))
    died, born = get_events(run_pipeline(table, half_life=500, snapshot_every=interval), "surged")
    assert (died.type, died.clusters) == ("died", [0]) and died.at <= 7000
    assert (born.type, born.clusters) == ("born", [3])


@pytest.mark.parametrize("options", [{}, {"snapshot_every": 400}, {"recluster": "kmeans"}])
@pytest.mark.parametrize("slowdown", [1, 4])
def test_inactive_cluster_dies_within_ten_half_lives_of_event_time(options, slowdown):
    table = generate_stream((4000, [3, 1, 1]), (12_000 // slowdown, [0, 1, 1]))
    seconds = np.cumsum(np.where(np.arange(len(table)) < 4000, 1, slowdown))
    options = {"snapshot_every": None, "half_life": "1000s", "time": "t"} | options
    (died,) = get_events(run_pipeline(table.append_column("t", [seconds]), **options), "surged")
    assert (died.type, died.clusters) == ("died", [0]) and seconds[died.at - 1] <= 14_000


@pytest.mark.parametrize("half_life", [300, "300s"])
def test_small_inactive_cluster_dies_after_a_long_stationary_period(half_life):
    table = generate_stream((36_000, [12, 12, 1]), (9000, [1, 1]))
    table = table.append_column("t", [np.arange(len(table))])
    snapshots = run_pipeline(table, half_life=half_life, time="t", snapshot_every=None, sample=3000)
    (died,) = get_events(snapshots)
    assert died.type == "died" and 36_000 < died.at <= 39_000 and len(snapshots) < 30


def test_split_and_merge_are_reported():
    offsets = [0] * 4 + [0.5, 1, 1.5, 2, 2.5, 3, 3.5] + [4] * 6 + [3.5, 3, 2.5, 2, 1.5, 1, 0.5] + [0] * 8
    stages = [(400, [1, 1, 1], [[-offset, 0], [offset, 0], [0, 20]]) for offset in offsets]
    split, merged = get_events(
        run_pipeline(generate_stream(*stages), half_life=400, snapshot_every=400), "moved"
    )
    assert (split.type, split.clusters) == ("split", [0, 2])
    assert (merged.type, sorted(merged.clusters)) == ("merged", [0, 2])


def test_moving_cluster_keeps_its_id():
    stages = [(500, [2, 1], [[0.8 * max(step - 3, 0), 0], [0, 20]]) for step in range(16)]
    events = get_events(run_pipeline(generate_stream(*stages), half_life=300))
    assert {(event.type, *event.clusters) for event in events} == {("moved", 0)}


def test_surge_is_reported_once():
    snapshots = run_pipeline(generate_stream((4000, [10, 8, 1]), (1500, [10, 8, 12])), sample=4000)
    assert [(event.type, event.clusters, event.at) for event in get_events(snapshots)] == [
        ("surged", [2], 4500)
    ]
    assert [cluster.trend for cluster in snapshots[-1].clusters if cluster.id == 2] == ["rising"]


def test_drift_schedules_an_early_snapshot():
    snapshots = run_pipeline(generate_stream((22_000, [1, 1]), (18_000, [1, 1, 2])), snapshot_every=20_000)
    drift, born = snapshots[-1].history
    assert (drift.type, born.type) == ("drift", "born") and 22_000 < drift.at < born.at < 30_000
    assert [snapshot.records.read for snapshot in snapshots] == [20_000, born.at, 40_000]


def test_first_snapshot_reports_a_late_cluster():
    (snapshot,) = sc.Pipeline().run(generate_stream((3000, [1, 1]), (2000, [1, 1, 1])))
    (born,) = snapshot.history
    assert (born.type, born.clusters) == ("born", [2]) and 3000 < born.at < 3020
    late_cluster = snapshot.clusters[2]
    assert (
        late_cluster.new
        and sum(late_cluster.timeline) == late_cluster.size
        and not any(late_cluster.timeline[:14])
    )
    assert all(abs(record["y"] - 12) < 1 for record in late_cluster.examples)
    assert json.loads(json.dumps(snapshot.to_dict(), allow_nan=False))["events"][0]["at"] == born.at


def test_history_is_bounded(monkeypatch):
    monkeypatch.setattr(build, "MAX_HISTORY_EVENTS", 1)
    monkeypatch.setattr(build, "MAX_SNAPSHOT_SUMMARIES", 6)
    stages = [(900, [1] * count) for count in range(2, 6)]
    snapshot = run_pipeline(generate_stream(*stages), snapshot_every=300)[-1]
    assert len(snapshot.history) == 1 and snapshot.details["events_dropped"] == snapshot.history[0].seq >= 2
    assert len(snapshot.details["snapshots"]) <= 6 and snapshot.details["snapshots"][0]["at"] == 300


def test_likelihood_ratio_and_late_start_match_hand_computed_values():
    assert compute_log_likelihood_ratio(0, 10, 10, 10) == pytest.approx(20 * np.log(2))
    assert find_late_start(np.arange(500, 1000, 5), 1000) == 500
    assert find_late_start(np.array([40, 300, *range(925, 1000, 5)]), 1000) == 925
    assert find_late_start(np.arange(0, 1000, 5), 1000) is None
    assert find_late_start(np.array([900, 950]), 1000) is None


def test_piped_output_has_one_line_per_cluster_with_new_and_error_markers():
    snapshot = run_pipeline(generate_stream((3000, [1, 1]), (2000, [1, 1, 1])), snapshot_every=None)[-1]
    snapshot.clusters[2].update(level="error", description="[red]\x1b " + "word " * 60)
    print_snapshot(snapshot, Console(file=(output := io.StringIO()), width=60))
    assert "NEW ERROR [red]\\x1b " + "word " * 60 in output.getvalue()
    assert all(text in output.getvalue() for text in ("2 appeared", snapshot.reason, "Most unusual"))
