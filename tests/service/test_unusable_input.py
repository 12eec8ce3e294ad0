"""No file or post stops the daemon, or decides how later records are read."""

import json

import pytest

from stream_cluster.errors import StateError
from stream_cluster.service import request_parsing
from tests.samples import generate_three_blobs
from tests.streams import generate_lines, wait_until

ROWS = generate_three_blobs(300)[0].to_pylist()
CSV_TEXT = "x,y\n" + "".join(f"{row['x']},{row['y']}\n" for row in ROWS)
JSON_LOG = "".join(
    json.dumps({"time": "2025-03-01T10:00:00Z", "level": "info", "msg": f"job {n} done"}) + "\n"
    for n in range(300)
)


@pytest.mark.parametrize(
    ("test_body", "body", "kind"),
    [
        ('{"test": 1}', JSON_LOG, "logs"),
        ('{"test": 1}', "".join(generate_lines("logs", 300)), "logs"),
        ('{"test": 1}', CSV_TEXT, "table"),
        ("hello", CSV_TEXT, "table"),
        ("hello", json.dumps(ROWS), "table"),
    ],
    ids=["json-log", "text-log", "csv", "text-then-csv", "text-then-json"],
)
def test_first_test_post_does_not_decide_the_kind(start_daemon, test_body, body, kind):
    with start_daemon() as api:
        api.post("/api/ingest", content=test_body).raise_for_status()
        api.wait_for_snapshot(1)
        assert api.post("/api/ingest", content=body).json()["accepted"] == 300
        snapshot = api.wait_for_snapshot(301)
        predicted_ids = set(api.post("/api/predict", content=body).json()["clusters"])
    assert snapshot["kind"] == kind and snapshot["records"]["clustered"] >= 295
    assert predicted_ids - {-1} and predicted_ids - {-1} <= {
        cluster["id"] for cluster in snapshot["clusters"]
    }


def test_rejected_file_and_refused_post_are_reported_across_restarts(start_daemon, tmp_path, caplog):
    (directory := tmp_path / "drop").mkdir()
    (directory / "a.csv").write_text(CSV_TEXT)
    with start_daemon(directory, k=3) as api:
        api.wait_for_snapshot(300)
        (directory / "b.csv").write_text("x,y\n" + "wide,tall\n" * 1500)
        wait_until(lambda: api.get("/api/status").json()["set_aside"])
        assert api.post("/api/ingest", json=[{"other": 1}]).status_code == 422
        assert list(api.get("/api/status").json()["set_aside"]) == [str(directory / "b.csv"), "<ingest>"]
        assert "stream_cluster_sources_set_aside 2.0" in api.get("/metrics").text
    assert "b.csv: most records are rejected" in caplog.text and "a post was refused" in caplog.text
    with start_daemon(directory) as api:
        api.post("/api/ingest", json=ROWS)
        assert api.wait_for_snapshot(2100)["records"]["rejected"] == 1500
        assert list(api.get("/api/status").json()["set_aside"]) == [str(directory / "b.csv")]


def test_unusable_first_file_does_not_stop_the_daemon(start_daemon, tmp_path):
    (directory := tmp_path / "drop").mkdir()
    (directory / "a.csv").write_text("a,b\n" + "1,2\n" * 1200)
    with start_daemon(directory, columns="x,y", k=3) as api:
        wait_until(lambda: "no column named 'x'" in str(api.get("/api/status").json()["set_aside"]))
        (directory / "b.csv").write_text(CSV_TEXT)
        counts = api.wait_for_snapshot(1500)["records"]
    assert (counts["rejected"], counts["clustered"] + counts["noise"]) == (1200, 300)


@pytest.mark.parametrize("row_count", [50, 1200])
def test_only_file_that_does_not_suit_the_options_is_set_aside(start_daemon, tmp_path, caplog, row_count):
    (path := tmp_path / "a.csv").write_text("a,b\n" + "1,2\n" * row_count)
    with start_daemon(path, columns="x,y", k=3) as api:
        wait_until(lambda: "no column named 'x'" in str(api.get("/api/status").json()["set_aside"]), 60)
        api.post("/api/ingest", json=ROWS).raise_for_status()
        counts = api.wait_for_snapshot(row_count + 300)["records"]
    assert (counts["rejected"], counts["skipped"]) == (row_count, 0) and "a.csv: " in caplog.text


def test_binary_topic_is_set_aside_until_its_values_can_be_read(start_daemon, mock_kafka):
    url = mock_kafka.produce_messages([b"\0\0\0\0\1abc"] * 1100)
    with start_daemon(url, k=3) as api:
        wait_until(lambda: "Avro" in str(api.get("/api/status").json()["set_aside"]), 60)
        wait_until(lambda: api.get("/api/status").json()["read"] == 1100, 60)
        mock_kafka.produce_messages(list(map(json.dumps, ROWS)), url)
        counts = api.wait_for_snapshot(1400)["records"]
    assert (counts["rejected"], counts["clustered"] + counts["noise"]) == (1100, 300)


def test_missing_ingest_queue_is_an_error_until_it_is_created(start_daemon, tmp_path, caplog):
    with start_daemon(is_running=False) as api:
        api.post("/api/ingest", json=ROWS)
    (path := tmp_path / "state" / "inbox.sqlite").unlink()
    with pytest.raises(StateError, match=r"inbox\.sqlite is missing"), start_daemon():
        pass
    path.touch()
    with start_daemon():
        wait_until(lambda: "are lost" in caplog.text)


def test_learned_posts_beyond_the_backlog_limit_force_a_checkpoint(start_daemon):
    with start_daemon(service={"max_backlog": "1KB"}, checkpoint_every="1h", snapshot_every="1h") as api:
        api.post("/api/ingest", json=ROWS)
        api.wait_for_snapshot(300)
        api.post("/api/ingest", json=ROWS)
        wait_until(lambda: api.daemon.last_checkpoint[1] == 600, 60)


def test_sparse_body_is_refused_before_it_expands(start_daemon, monkeypatch):
    monkeypatch.setattr(request_parsing, "MAX_BODY_CELLS", 10_000)
    with start_daemon(is_running=False) as api:
        response = api.post("/api/ingest", json=[{"x": n, f"key_{n}": 1} for n in range(200)])
    assert response.status_code == 413 and "cells" in response.json()["detail"]


def test_body_with_too_many_objects_or_values_is_refused(start_daemon):
    with start_daemon(is_running=False) as api:
        assert api.post("/api/ingest", content=b'{"x": [' + b"{}," * 10**6 + b"{}]}").status_code == 413
        assert api.post("/api/ingest", json={"x": [1] * 100_001}).status_code == 413


def test_odd_requests_are_not_server_errors(start_daemon):
    json_headers = {"Content-Type": "application/json"}
    form_headers = {"Content-Type": "application/x-www-form-urlencoded"}
    with start_daemon(k=3) as api:
        api.post("/api/ingest", json=ROWS)
        api.post("/api/ingest", json=[ROWS[0] | {"\0digest": 1}])
        api.wait_for_snapshot(301)
        assert api.post("/api/predict", json=[ROWS[0] | {"\0digest": 1}]).status_code == 200
        response = api.post("/api/clusters/0/rename", content=r'{"name": "\ud800"}', headers=json_headers)
        assert response.status_code == 422
        assert api.post("/api/clusters/0/mute", content="muted=false", headers=form_headers).is_client_error
        assert not api.get("/api/clusters/0").json().get("muted")
        assert api.get("/api/diff", params={"since": "0001-01-01"}).status_code < 500
