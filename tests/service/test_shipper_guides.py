"""What the guides of docs/shippers.md deliver, without their programs."""

import gzip
import json

import pytest

TIME = "2025-03-01T10:00:00.000000Z"


def test_pod_logs_are_attributed_to_their_containers(start_daemon, tmp_path):
    messages = {"web": "INFO Rendered page {}", "payments": "ERROR Card {} was declined"}
    for container, message in messages.items():
        (directory := tmp_path / "pods" / f"shop_{container}-7d9f_0a1b-2c3d" / container).mkdir(parents=True)
        lines = (f"{TIME} stdout F {message.format(n)}\n" for n in range(50))
        (directory / "0.log").write_text("".join(lines))
    with start_daemon(f"{tmp_path}/pods/*/*/*.log") as api:
        clusters = api.wait_for_snapshot(100)["clusters"]
    assert {(c["template"], c["level"], *c["services"].items()) for c in clusters} == {
        ("Rendered page <*>", "info", ("web", 50)),
        ("Card <*> was declined", "error", ("payments", 50)),
    }


@pytest.mark.parametrize(
    ("fields", "message_key"),
    [({"time": TIME}, "log"), ({"timestamp": TIME, "file": "/a.log", "source_type": "file"}, "message")],
    ids=["fluent-bit", "vector"],
)
def test_shipper_records_keep_message_level_and_service(start_daemon, fields, message_key):
    records = (fields | {message_key: f"ERROR Card {n} was declined", "service": "app"} for n in range(50))
    body = gzip.compress("\n".join(map(json.dumps, records)).encode())
    with start_daemon() as api:
        api.post("/api/ingest", content=body, headers={"Content-Encoding": "gzip"})
        (cluster,) = api.wait_for_snapshot(50)["clusters"]
    assert (cluster["template"], cluster["level"]) == ("Card <*> was declined", "error")
    assert cluster["services"] == {"app": 50}
