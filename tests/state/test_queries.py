"""The counts and the retained records, against a plain group-by of the labels."""

import json
import random
import signal
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_cluster.core import serialization
from stream_cluster.engine.engine import Engine
from stream_cluster.engine.stores import cells, stream_stores
from stream_cluster.settings import ModelConfig
from stream_cluster.state.checkpoint import Checkpoint
from stream_cluster.state.queries import RecordFilter
from stream_cluster.state.view import SavedState, build_view
from stream_connectors import TEXT_COLUMN, Batch
from tests.streams import OPTIONS_BY_KIND, generate_lines, start_daemon_process, wait_until

START_TIME = datetime(2025, 3, 1, tzinfo=UTC)
MESSAGES = (
    "INFO Order {n} paid with card ending {n}",
    "INFO Session opened for user {user}",
    "WARN Slow query took {n} ms on shard {n}",
    "ERROR Slow query took {n} ms on shard {n}",
    "DEBUG Cache refreshed with {n} entries",
)
USERS = ("alder", "birch", "cedar", "elm", "fir")
RARE_MESSAGE = "ERROR Could not reserve stock for basket {n}"


def generate_log(rng, count, seconds, messages=MESSAGES):
    times = sorted(START_TIME + timedelta(seconds=rng.uniform(0, seconds)) for _ in range(count))
    texts = (rng.choice(messages).format(n=rng.randrange(9999), user=rng.choice(USERS)) for _ in times)
    return [
        f"{time.isoformat(timespec='milliseconds')} {text}\n" for time, text in zip(times, texts, strict=True)
    ]


def create_batch(name, lines):
    return Batch(pa.record_batch({TEXT_COLUMN: pa.array(lines, pa.large_binary())}), {}, name)


def learn_batches(batches, restart_indices=(), uses_forks=False, **options):
    """Feed an engine, which is saved and loaded at `restart_indices`. Forks learn as Dask workers do."""
    engine = Engine(ModelConfig.from_options(label_columns="time,service,level", **options))
    if uses_forks:
        list(engine.initialize_learner(batches))
    for index, batch in enumerate(batches):
        if uses_forks:
            fork = engine.learner.create_fork(index + 1)
            fork.learn_batch(batch)
            list(engine.merge_learner(serialization.load(serialization.dump(fork))))
        else:
            list(engine.feed_batch(batch))
        if index in restart_indices:
            engine = serialization.load(serialization.dump(engine))
    list(engine.update_snapshot())
    return engine


def split_batches(lines, size, name="app.log"):
    return [create_batch(name, lines[start : start + size]) for start in range(0, len(lines), size)]


def sum_count_rows(result, *keys):
    totals = Counter()
    for row in result["counts"]:
        totals[tuple(row[key] for key in keys)] += row["count"]
    return totals


@settings(max_examples=6)
@given(st.randoms(use_true_random=True), st.booleans(), st.sampled_from([600, 1 << 18]))
def test_counts_equal_group_by_over_shuffled_files_restarts_and_forks(rng, uses_forks, cell_budget):
    seconds = rng.choice([600, 86_400, 30 * 86_400])
    batches = [
        batch
        for name in ("/a/app.log", "/b/app.log", "/a/db.log")
        for batch in split_batches(generate_log(rng, 900, seconds), rng.randrange(200, 900), name)
    ]
    rng.shuffle(batches)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "MAX_CELLS", cell_budget)
        patch.setattr(cells, "MAX_PENDING_RECORDS", 500)
        engine = learn_batches(batches, rng.sample(range(len(batches)), 2), uses_forks)
    assert engine.learner.record_index.stores.cell_store.cell_count <= cell_budget
    labels = [row for batch in batches for row in engine.label_batch(batch, 0).to_pylist()]
    queries = build_view(Checkpoint(engine)).queries
    all_counts = queries.count_records(RecordFilter(), 1)
    bounds = sorted({datetime.fromisoformat(row["time"]) for row in all_counts["counts"]})
    assert all_counts["total"] == 2700 and len(bounds) > 4
    for _ in range(5):
        since, until = sorted(rng.sample(bounds, 2))
        result = queries.count_records(RecordFilter(since=since, until=until), group_by=["service", "level"])
        expected = Counter(
            (r["cluster"], r["service"], r["level"]) for r in labels if since <= r["time"] < until
        )
        assert result["exact"] and sum_count_rows(result, "cluster", "service", "level") == expected
    assert {total.service for total in queries.get_totals()} == {"a/app.log", "b/app.log", "db.log"}


def test_window_counts_equal_group_by_after_sigkill(run_json, tmp_path):
    rng = random.Random(0)
    paths = [tmp_path / "db.log", tmp_path / "app.log"]
    labels_path = tmp_path / "labels.parquet"

    def append_lines():  # each block covers the same day, so that event times are out of order
        for path in paths:
            with path.open("a") as file:
                file.writelines(generate_log(rng, 600, 86_400))

    append_lines()
    with start_daemon_process(
        tmp_path, *paths, "--checkpoint-every", "1h", "--snapshot-every", "1h"
    ) as daemon:
        daemon.wait_for_snapshot(1)
        append_lines()
        wait_until(lambda: daemon.get("/api/status").json()["read"] == 2400)
        assert daemon.stop_process(signal.SIGKILL) == -signal.SIGKILL
    assert 0 < SavedState(tmp_path / "state").checkpoint.engine.records_read < 2400
    append_lines()
    run_json(*paths, "--state", tmp_path / "state")
    queries = SavedState(tmp_path / "state").view.queries
    run_json(
        *paths,
        "--state",
        tmp_path / "state",
        "--labels",
        labels_path,
        "--label-columns",
        "time,service,level",
    )
    labels = pq.read_table(labels_path).to_pylist()
    assert len(labels) == queries.count_records(RecordFilter())["total"] == 3600
    for _ in range(5):
        since, until = (START_TIME + timedelta(hours=hour) for hour in sorted(rng.sample(range(24), 2)))
        result = queries.count_records(RecordFilter(since=since, until=until), group_by=["service", "level"])
        expected = Counter(
            (r["cluster"], r["service"], r["level"]) for r in labels if since <= r["time"] < until
        )
        assert result["exact"] and sum_count_rows(result, "cluster", "service", "level") == expected


def test_retention_keeps_rare_cluster_whole_within_budget_for_any_batches():
    rng = random.Random(0)
    rare_lines = generate_log(rng, 40, 36_000, [RARE_MESSAGE])
    lines = sorted(generate_log(rng, 20_000, 36_000) + rare_lines)
    results = []
    for size in (20_040, 333):
        engine = learn_batches(split_batches(lines, size), (7,), keep_records="100KB")
        results.append(build_view(Checkpoint(engine)).queries.find_records(RecordFilter()))
    assert results[0] == results[1]
    texts = [f"{record['text']}\n" for record in results[0]["records"]]
    assert texts == sorted(texts) and set(rare_lines) <= set(texts) <= set(lines)
    assert 20_000 < sum(map(len, texts)) < 100_000
    for word in ("Order", "Session", "Cache"):
        members = [line for line in lines if word in line]
        assert {members[0], members[-1]} <= set(texts)


def test_retention_keeps_quiet_periods_of_a_frequent_cluster():
    burst = generate_log(random.Random(0), 20_000, 60, MESSAGES[:1])
    quiet_lines = [burst[0].replace("T00", f"T{hour:02}") for hour in range(1, 12)]
    engine = learn_batches(split_batches(burst + quiet_lines, 5000), keep_records="50KB")
    records = build_view(Checkpoint(engine)).queries.find_records(RecordFilter())["records"]
    assert [f"{record['text']}\n" for record in records[-11:]] == quiet_lines and len(records) < 500


def test_series_limit_keeps_cluster_totals(monkeypatch):
    monkeypatch.setattr(stream_stores, "MAX_SERIES", 64)
    lines = generate_log(random.Random(0), 3000, 3600)
    engine = learn_batches(
        [create_batch(f"{start}.log", lines[start : start + 30]) for start in range(0, 3000, 30)]
    )
    assert engine.learner.record_index.stores.series_table.size <= 64
    for cluster in engine.snapshot.clusters:
        assert sum(cluster.services.values()) == cluster.size and "(other)" in cluster.services


@pytest.mark.parametrize("uses_forks", [False, True])
def test_wildcard_shares_are_exact_beyond_the_sample(uses_forks):
    lines = generate_log(random.Random(0), 6000, 3600)
    engine = learn_batches(split_batches(lines, 2000), uses_forks=uses_forks, sample=100)
    (cluster,) = [cluster for cluster in engine.snapshot.clusters if "Session" in cluster.template]
    counts = Counter(line.split()[-1] for line in lines if "Session" in line)
    expected = {user: round(count / counts.total(), 3) for user, count in counts.items()}
    assert {value["value"]: value["share"] for value in cluster.wildcards[0]} == expected
    assert cluster.estimated == []


def test_outlier_future_times_move_neither_window_nor_timeline():
    lines = generate_log(random.Random(0), 3000, 3600)
    lines[100:110] = [line.replace("2025", "2035", 1) for line in lines[100:110]]
    engine = learn_batches(split_batches(lines, 3000))
    assert engine.snapshot.details["timeline"]["to_time"] <= "2025-03-01T01:00:00+00:00"
    assert all(min(cluster.timeline) > 0 for cluster in engine.snapshot.clusters)


@pytest.mark.parametrize("kind", ["table", "docs"])
def test_counts_are_estimates_until_records_are_labeled(run_json, tmp_path, kind):
    rng = np.random.default_rng(0)
    rows = [
        json.loads(line) | {"at": 1_740_000_000 + 10 * index, "shop": str(rng.choice(["north", "south"]))}
        for index, line in enumerate(generate_lines(kind, 1500))
    ]
    pq.write_table(pa.Table.from_pylist(rows), path := tmp_path / "in.parquet")
    options = ["--time", "at", "--service", "shop", "--sample", 400, "-k", 3, "--state", tmp_path / "s"]
    snapshot = run_json(path, *options, *["--text", "text"] * (kind == "docs"))
    result = SavedState(tmp_path / "s").view.queries.count_records(RecordFilter())
    assert not result["exact"] and result["total"] == 1500
    assert all("services" in cluster["estimated"] for cluster in snapshot["clusters"])

    snapshot = run_json(path, *options, "--labels", tmp_path / "l.parquet", "--label-columns", "time,service")
    labels = pq.read_table(tmp_path / "l.parquet").to_pylist()
    queries = SavedState(tmp_path / "s").view.queries
    result = queries.count_records(RecordFilter(), 3600, ["service"])
    hours = (label["time"].replace(minute=0, second=0).isoformat() for label in labels)
    expected = Counter(
        (row["cluster"], row["service"], hour) for row, hour in zip(labels, hours, strict=True)
    )
    assert result["exact"] and sum_count_rows(result, "cluster", "service", "time") == expected
    for cluster in snapshot["clusters"]:
        assert cluster["services"] == Counter(
            row["service"] for row in labels if row["cluster"] == cluster["id"]
        )
        assert cluster["estimated"] == []
    records = queries.find_records(RecordFilter(services=["north"]))["records"]
    assert [json.loads(record["text"]) for record in records] == [
        row for row in rows if row["shop"] == "north"
    ]


@pytest.mark.parametrize(
    ("kind", "suffix", "time_format"),
    [
        ("table", "csv", "%Y-%m-%dT%H:%M:%S%:z"),
        ("table", "csv", "%d.%m.%Y %H:%M %z"),
        ("table", "parquet", None),
        ("docs", "jsonl", "%a, %d %b %Y %H:%M:%S %z"),
    ],
)
def test_time_without_a_zone_is_in_that_of_the_time_column(
    cli, run_json, tmp_path, kind, suffix, time_format
):
    start_time = datetime(2025, 3, 1, 13, tzinfo=timezone(timedelta(hours=-7)))
    times = [start_time + timedelta(minutes=index) for index in range(120)]
    rows = [
        {"due": f"{time + timedelta(hours=3):%Y-%m-%d %H:%M:%S}"}
        | json.loads(line)
        | {"at": time.strftime(time_format) if time_format else time}
        for time, line in zip(times, generate_lines(kind, 120), strict=True)
    ]
    path = tmp_path / f"in.{suffix}"
    if suffix == "jsonl":
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        (pyarrow.csv.write_csv if suffix == "csv" else pq.write_table)(pa.Table.from_pylist(rows), path)
    snapshot = run_json(path, "--time", "at", "-k", 3, "--state", tmp_path / "s", *OPTIONS_BY_KIND[kind])
    assert snapshot["utc_offset"] == -7 * 3600
    assert len(cli("records", tmp_path / "s", "--since", "14:30").stdout.splitlines()) == 30
    assert "2025-03-01T21:30:00" in cli("diff", tmp_path / "s", "--since", "14:30", "--json").stdout
