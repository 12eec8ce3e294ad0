import gzip
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_cluster.service import access_control
from stream_cluster.snapshot.clustering import WARM_UP_SNAPSHOTS
from tests.samples import generate_three_blobs
from tests.streams import generate_lines, read_part_files, wait_until, write_input

ROWS = generate_three_blobs(300)[0].to_pylist()
LINES = generate_lines("logs", 300)
TABLE_BODIES = {
    "array": json.dumps(ROWS),
    "wrapped": json.dumps({"records": ROWS}, indent=1),
    "JSON Lines": "".join(json.dumps(row) + "\n" for row in ROWS),
    "CSV": "X,Y\r\n" + "".join(f"{row['x']},{row['y']}\r\n" for row in ROWS),
    "rows": json.dumps([[row["x"], row["y"]] for row in ROWS]),
}
LOG_BODIES = {
    "text": "".join(LINES).rstrip(),
    "array": json.dumps([line.rstrip() for line in LINES]),
    "wrapped": json.dumps({"records": [{"message": line} for line in LINES]}),
}


def get_metrics(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {
        (sample.name.removeprefix("stream_cluster_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_empty_daemon_is_ready_and_predicts_noise(start_daemon):
    with start_daemon() as api:
        wait_until(lambda: api.get("/readyz").status_code == 200)
        assert api.get("/healthz").status_code == 200
        assert api.get("/api/snapshot").json()["records"]["read"] == 0
        assert api.post("/api/predict", json=ROWS[:2]).json()["clusters"] == [-1, -1]
        assert [api.get(f"/api/{path}").json() for path in ("clusters", "events", "history")] == [[], [], []]
        assert {"/api/ingest", "/api/predict", "/metrics"} <= set(api.get("/openapi.json").json()["paths"])
    assert api.get("/readyz").status_code == 503


@pytest.mark.parametrize("bodies", [TABLE_BODIES, LOG_BODIES])
def test_body_formats_parse_to_same_records(start_daemon, bodies):
    with start_daemon() as api:
        for body in bodies.values():
            assert api.post("/api/ingest", content=body).json()["accepted"] == 300
        snapshot = api.wait_for_snapshot(300 * len(bodies))
        responses = [api.post("/api/predict", content=body).json() for body in bodies.values()]
    assert snapshot["records"]["clustered"] + snapshot["records"]["noise"] == 300 * len(bodies)
    assert all(response["clusters"] == responses[0]["clusters"] for response in responses)
    assert set(responses[0]["clusters"]) - {-1} == {cluster["id"] for cluster in snapshot["clusters"]}


def test_text_lines_are_accepted_by_document_stream(start_daemon):
    texts = [json.loads(line)["text"] for line in generate_lines("docs", 90)]
    with start_daemon(text="text", k=3) as api:
        api.post("/api/ingest", json=[{"text": text} for text in texts])
        api.post("/api/ingest", content="\n".join(texts))
        assert api.wait_for_snapshot(180)["records"]["clustered"] == 180
        assert "goal" in json.dumps(api.post("/api/predict", json=["goal striker league coach"]).json())


def test_slow_stream_produces_clusters_and_labels(start_daemon, tmp_path):
    path = write_input(tmp_path, "table", 60)
    with start_daemon(path, labels=tmp_path / "labels", k=3) as api:
        assert [cluster["size"] for cluster in api.wait_for_snapshot(60)["clusters"]] == [20, 20, 20]
        with path.open("a") as file:
            file.writelines(generate_lines("table", 30, seed=1))
        api.wait_for_snapshot(90)
        api.post("/api/ingest", json=ROWS[0])
        ids = {cluster["id"] for cluster in api.wait_for_snapshot(91)["clusters"]}
        labels = read_part_files(tmp_path / "labels").to_pydict()
        metrics = get_metrics(api)
    assert labels["row"] == list(range(91)) and labels["line"] == [*range(1, 91), None]
    assert set(labels["cluster"][: WARM_UP_SNAPSHOTS[0]]) == {-1} and set(labels["cluster"][60:]) == ids
    assert (metrics["records_read_total",], metrics["k",], metrics["lag", str(path)]) == (91, 3, 0)
    assert metrics["index", "silhouette"] > 0.8 and metrics["checkpoint_age_seconds",] < 60


def test_invalid_first_record_does_not_stop_daemon(start_daemon, tmp_path, caplog):
    (path := tmp_path / "t.csv").write_text("x,y\n1,2,3,4\n")
    with start_daemon(path, header="yes") as api:
        wait_until(lambda: "Waiting for more records" in caplog.text)
        with path.open("a") as file:
            file.write("1,2\n" * 5)
        assert api.wait_for_snapshot(6)["records"]["rejected"] == 1


def test_idle_periods_do_not_affect_count_based_snapshots(start_daemon, run_json, tmp_path):
    lines = generate_lines("table", 3000)
    path = tmp_path / "t.jsonl"
    path.write_text("".join(lines[:1200]))
    for count in (1700, 3000):
        with start_daemon(path, snapshot_every=1000, labels=tmp_path / "labels") as api:
            api.wait_for_snapshot(1200)
            with path.open("a") as file:
                file.writelines(lines[len(path.read_text().splitlines()) : count])
            live_snapshot = api.wait_for_snapshot(count)
            assert live_snapshot.get("provisional", False) == (count == 1700)
    assert live_snapshot == run_json(
        path, "--snapshot-every", 1000, "--on-arrival", "--labels", tmp_path / "l.parquet"
    )
    assert read_part_files(tmp_path / "labels") == read_part_files(tmp_path)


def test_ingest_is_durable_and_idempotent(start_daemon):
    headers = {"Idempotency-Key": "first"}
    with start_daemon(is_running=False) as api:
        assert not api.post("/api/ingest", json=ROWS, headers=headers).json()["repeated"]
    for count in (310, 320, 330):
        with start_daemon() as api:
            assert api.post("/api/ingest", json=ROWS, headers=headers).json()["repeated"]
            api.post("/api/ingest", json=ROWS[:10])
            assert api.wait_for_snapshot(count)["records"]["read"] == count


def test_corrupt_ingest_queue_is_replaced_and_logged(start_daemon, tmp_path, caplog):
    with start_daemon() as api:
        api.post("/api/ingest", json=ROWS)
        api.wait_for_snapshot(300)
    (tmp_path / "state" / "inbox.sqlite").write_bytes(bytes(9000))
    with start_daemon() as api:
        api.post("/api/ingest", json=ROWS)
        api.wait_for_snapshot(600)
    assert "inbox.sqlite is damaged" in caplog.text


def test_ingest_enforces_backlog_and_body_limits(start_daemon, monkeypatch):
    with start_daemon(is_running=False, service={"max_backlog": "1KB"}) as api:
        assert api.post("/api/ingest", json=ROWS).status_code == 200
        response = api.post("/api/ingest", json=ROWS)
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert get_metrics(api)["ingest_requests_total", "throttled"] == 1
    monkeypatch.setattr(access_control, "MAX_BODY_BYTES", 5000)
    with start_daemon() as api:
        assert api.wait_for_snapshot(300)["records"]["read"] == 300
        assert api.post("/api/ingest", json=ROWS[:9]).status_code == 200
        for path in ("ingest", "predict", "clusters/0/rename"):
            assert api.post(f"/api/{path}", json=ROWS).status_code == 413


@pytest.mark.parametrize(
    "body",
    [
        b'[{"x": 1,',
        b"[" * 100_000,
        bytes(range(256)),
        b'[{"other": 1}]',
        b"some words",
        b"[[1, 2, 3]]",
        b"[1, 2]",
        gzip.compress(TABLE_BODIES["JSON Lines"].encode()),
    ],
    ids=["truncated", "nested", "binary", "columns", "text", "width", "numbers", "gzip"],
)
def test_invalid_body_returns_422_and_preserves_state(start_daemon, body):
    with start_daemon(k=3) as api:
        api.post("/api/ingest", json=ROWS)
        for path in ("/api/ingest", "/api/predict"):
            response = api.post(path, content=body, headers={"Content-Type": "application/json"})
            assert response.status_code == 422 and response.json()["detail"]
        api.post("/api/ingest", json=ROWS)
        assert api.wait_for_snapshot(600)["records"]["read"] == 600


def test_unlearnable_first_batch_is_not_queued(start_daemon):
    with start_daemon(columns="z") as api:
        assert "no column named 'z'" in api.post("/api/ingest", json=ROWS).json()["detail"]
        assert api.daemon.ingest_queue.last_enqueued_sequence == 0


def test_invalid_records_are_written_to_rejects(start_daemon, tmp_path):
    with start_daemon() as api:
        api.post("/api/ingest", json=ROWS)
        api.post("/api/ingest", json=[ROWS[0], *[{"x": "oops", "y": "oops"}] * 200])
        api.wait_for_snapshot(501)
        api.post("/api/ingest", json=[{"x": "oops", "y": "oops"}] * 2000)
        rejected = api.wait_for_snapshot(2501)["records"]["rejected"]
    reject_lines = [line for part in (tmp_path / "state" / "rejects").iterdir() for line in part.open()]
    assert len(reject_lines) == rejected >= 2000


def test_overrides_from_api_and_cli_apply_immediately(start_daemon, cli, tmp_path):
    with start_daemon(k=3) as api:
        api.post("/api/ingest", json=ROWS)
        a, b, c = (cluster["id"] for cluster in api.wait_for_snapshot(300)["clusters"])
        api.post(f"/api/clusters/{a}/merge", json={"clusters": [b]})
        api.post(f"/api/clusters/{b}/rename", json={"name": "<b>North</b>"})
        assert set(api.post("/api/predict", json=ROWS).json()["clusters"]) == {a, c}
        assert api.get(f"/api/clusters/{a}").json()["name"] == "<b>North</b>"
        cli("mute", tmp_path / "state", c)
        wait_until(lambda: api.get(f"/api/clusters/{c}").json().get("muted"))
        assert api.post("/api/clusters/99/mute").status_code == 404
    with start_daemon() as api:
        assert [cluster["size"] for cluster in api.get("/api/clusters").json()] == [200, 100]
        api.post(f"/api/clusters/{a}/unmerge")
        api.post(f"/api/clusters/{c}/mute", json={"muted": False})
        assert [(x["size"], "muted" in x) for x in api.get("/api/clusters").json()] == [(100, False)] * 3


def test_history_events_and_diff_report_new_template(start_daemon):
    with start_daemon() as api:
        api.post("/api/ingest", content="".join(generate_lines("logs", 1500)))
        api.wait_for_snapshot(1500)
        api.post("/api/ingest", json=["2025-03-01 00:09:00.000 ERROR [101] queue: Consumer stalled"] * 5)
        api.wait_for_snapshot(1505)
        (birth_event,) = (e for e in api.get("/api/events").json() if "stalled" in e["description"])
        assert api.get("/api/events", params={"after": birth_event["seq"] - 1, "limit": 1}).json() == [
            birth_event
        ]
        assert api.get("/api/history").json()[-1]["sizes"][str(birth_event["clusters"][0])] == 5
        assert [c["after"] for c in api.get("/api/diff", params={"since": 1500}).json()["new"]] == [5]


def test_retention_deletes_oldest_part_files(start_daemon, tmp_path):
    with start_daemon(labels=tmp_path / "labels.csv", service={"retain": "1KB"}) as api:
        for count in (300, 600):
            api.post("/api/ingest", json=ROWS)
            api.wait_for_snapshot(count)
    (part,) = (tmp_path / "labels.csv").iterdir()
    assert part.read_text().splitlines()[1].startswith("300,")
