"""JSON documents that hold many log records."""

import json

import pytest


def format_export(*messages):
    records = [
        {"timeUnixNano": "1710843630000000000", "severityNumber": 17, "body": {"stringValue": message}}
        for message in messages
    ]
    return {"resourceLogs": [{"resource": {}, "scopeLogs": [{"logRecords": records}]}]}


@pytest.mark.parametrize("indent", [None, 2])
def test_otlp_records_are_read_once_and_invalid_documents_rejected(run_json, tmp_path, indent):
    path = tmp_path / "logs.json"
    text = ""
    for document in (
        format_export("Cart 1 saved", "Cart 2 saved"),
        {"resourceLogs": 7},
        format_export("Cart 3 saved"),
    ):
        text += json.dumps(document, indent=indent) + "\n"
        path.write_text(text)
        snapshot = run_json(path, "--state", tmp_path / "state")
    assert (snapshot["records"]["read"], snapshot["records"]["rejected"]) == (4, 1)
    (cluster,) = snapshot["clusters"]
    assert (cluster["template"], cluster["level"], cluster["size"]) == ("Cart <*> saved", "error", 3)
    assert cluster["first_time"] == "2024-03-19T10:20:30+00:00"


def test_wrapped_array_of_audit_events_is_a_log(run_json, tmp_path):
    events = [
        {"eventTime": "2024-03-19T10:20:30Z", "eventName": name, "requestID": "7"} for name in ("Put", "Get")
    ]
    (tmp_path / "trail.json").write_text(json.dumps({"Records": events * 3}, indent=2))
    snapshot = run_json(tmp_path / "trail.json")
    assert (snapshot["kind"], [cluster["size"] for cluster in snapshot["clusters"]]) == ("logs", [3, 3])
