import gzip
import json
import sqlite3
import zlib

from google.protobuf.json_format import ParseDict
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)

from stream_cluster.service import access_control
from stream_connectors.formats import otlp
from tests.connectors.helpers import extract_records, read_source_batches
from tests.samples import generate_three_blobs
from tests.streams import generate_lines

PROTOBUF = {"Content-Type": "application/x-protobuf"}
TIME = 1_740_823_200_000_000_000


def build_attributes(values):
    return [{"key": key, "value": value} for key, value in values.items()]


def build_export(records, service="shop"):
    resource = {"attributes": build_attributes({"service.name": {"stringValue": service}})}
    scope_logs = [{"scope": {"name": "app"}, "logRecords": records}]
    return {"resourceLogs": [{"resource": resource, "scopeLogs": scope_logs}]}


def build_record(message, severity=9):
    return {"timeUnixNano": str(TIME), "severityNumber": severity, "body": {"stringValue": message}}


def encode_protobuf(export):
    return ParseDict(export, ExportLogsServiceRequest()).SerializeToString()


def test_both_encodings_and_a_file_give_the_same_lines(tmp_path):
    values = {
        "message": {"stringValue": 'a "b"\né'},
        "empty": {"stringValue": ""},
        "zero": {"intValue": "0"},
        "large": {"intValue": str(2**62 + 1)},
        "ratio": {"doubleValue": 0.5},
        "flag": {"boolValue": False},
        "data": {"bytesValue": "AAE="},
        "list": {"arrayValue": {"values": [{"intValue": 1}, {}]}},
    }
    map_body = {"kvlistValue": {"values": build_attributes({"log": {"stringValue": "Started"}})}}
    export = build_export(
        [
            build_record("Paid", 20) | {"attributes": build_attributes(values)},
            {"observedTimeUnixNano": 5, "severityText": "Notice", "body": map_body},
            {"eventName": "login"},
            {"body": {"intValue": 7}},
        ]
    )
    expected_attributes = {"message": 'a "b"\né', "empty": "", "zero": 0, "large": 2**62 + 1, "ratio": 0.5}
    expected_attributes |= {"flag": False, "data": "AAE=", "list": [1, None]}
    expected = [
        {"time": TIME, "level": "error", "message": "Paid", "attributes": expected_attributes},
        {"time": 5, "level": "Notice", "body": {"log": "Started"}},
        {"time": None, "message": "login"},
        {"time": None, "message": "7"},
    ]
    lines = otlp.decode_protobuf_export(encode_protobuf(export)).lines
    context = {"resource": {"service.name": "shop"}, "scope": "app"}
    assert list(map(json.loads, lines)) == [record | context for record in expected]
    assert otlp.decode_json_export(json.dumps(export | {"unknown": 1}).encode()).lines == lines
    invalid_export = build_export([{"timeUnixNano": "noon"}])
    (path := tmp_path / "logs.json").write_text(f"{json.dumps(export)}\n{json.dumps(invalid_export)}\n")
    batches = read_source_batches(path)
    assert extract_records(batches)[:4] == [line.rstrip() for line in lines]
    assert ["noon" in reject.text for batch in batches for reject in batch.rejects] == [True]


def test_trace_ids_are_hexadecimal_in_both_encodings():
    record = build_record("Paid")
    from_json = build_export([record | {"traceId": "00FF" * 8, "spanId": "0A" * 8}])
    request = ParseDict(build_export([record]), ExportLogsServiceRequest())
    log_record = request.resource_logs[0].scope_logs[0].log_records[0]
    log_record.trace_id = b"\x00\xff" * 8
    log_record.span_id = b"\n" * 8
    (line,) = otlp.decode_protobuf_export(request.SerializeToString()).lines
    assert json.loads(line)["traceId"] == "00ff" * 8
    assert otlp.decode_json_export(json.dumps(from_json).encode()).lines == [line]


def test_acknowledged_exports_are_durable_and_clustered_by_message(start_daemon):
    paid = build_export([build_record(f"Order {n} paid in full") for n in range(40)])
    failed = build_export([build_record(f"Query {n} timed out", 17) for n in range(30)] + [{}], "db")
    with start_daemon(is_running=False) as api:
        response = api.post("/v1/logs", json=paid)
        assert (response.headers["content-type"], response.json()) == ("application/json", {})
        body = gzip.compress(encode_protobuf(failed))
        response = api.post("/v1/logs", content=body, headers=PROTOBUF | {"Content-Encoding": "gzip"})
        assert (response.status_code, response.headers["content-type"]) == (200, PROTOBUF["Content-Type"])
        partial_success = ExportLogsServiceResponse.FromString(response.content).partial_success
        assert partial_success.rejected_log_records == 1 and "no body" in partial_success.error_message
        assert api.post("/v1/logs", content=b"", headers=PROTOBUF).content == b""
    with start_daemon() as api:
        snapshot = api.wait_for_snapshot(71)
    assert [(c["template"], c["level"], c["size"], c["last_time"][:19]) for c in snapshot["clusters"]] == [
        ("Order <*> paid in full", "info", 40, "2025-03-01T10:00:00"),
        ("Query <*> timed out", "error", 30, "2025-03-01T10:00:00"),
    ]
    assert snapshot["records"]["rejected"] == 1


def test_failures_are_status_messages_with_the_specified_codes(start_daemon, monkeypatch):
    body = encode_protobuf(build_export([build_record("Paid")] * 50))

    def get_failure(content, **headers):
        response = api.post("/v1/logs", content=content, headers=PROTOBUF | headers)
        assert Status.FromString(response.content).message
        return response.status_code, response.headers.get("retry-after")

    def fail_to_write(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with start_daemon(is_running=False, service={"max_backlog": "500B", "token": "secret"}) as api:
        assert get_failure(body) == (401, None)
        api.headers["Authorization"] = "Bearer secret"
        assert get_failure(body[:-3]) == (400, None)
        for invalid in ([], {"resourceLogs": 5}, {"resourceLogs": [5]}, {"resourceSpans": []}):
            response = api.post("/v1/logs", json=invalid)
            assert response.status_code == 400 and "OTLP" in response.json()["message"]
        with monkeypatch.context() as patch:
            patch.setattr(api.daemon.ingest_queue, "enqueue_batch", fail_to_write)
            assert get_failure(body) == (503, "5")
            patch.setattr(otlp, "MAX_EXPANDED_CHARS", 1000)
            assert get_failure(body) == (413, None)
        assert api.post("/v1/logs", content=body, headers=PROTOBUF).status_code == 200
        assert get_failure(body) == (429, "1")


def test_table_stream_refuses_logs(start_daemon):
    with start_daemon(is_running=False) as api:
        api.post("/api/ingest", json=generate_three_blobs(300)[0].to_pylist())
        assert api.post("/v1/logs", json=build_export([build_record("Paid")])).status_code == 400


def test_compressed_bodies_are_bounded_after_decompression(start_daemon, monkeypatch):
    monkeypatch.setattr(access_control, "MAX_BODY_BYTES", 5000)
    text = "".join(generate_lines("logs", 10)).encode()

    def post_body(path, body, encoding="gzip"):
        return api.post(f"/api/{path}", content=body, headers={"Content-Encoding": encoding})

    with start_daemon(is_running=False) as api:
        assert post_body("ingest", gzip.compress(text) * 2).json()["accepted"] == 20
        assert len(post_body("predict", zlib.compress(text), "deflate").json()["clusters"]) == 10
        for path in ("ingest", "predict", "clusters/0/rename"):
            assert post_body(path, gzip.compress(b" " * 5001)).status_code == 413
            assert post_body(path, gzip.compress(text)[:-4]).status_code == 400
            assert post_body(path, text).status_code == 400
            assert post_body(path, text, "br").status_code == 415


def test_json_body_is_parsed_under_a_form_content_type(start_daemon):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    with start_daemon() as api:
        api.post("/v1/logs", content=json.dumps(build_export([build_record("Paid")])), headers=form)
        url = f"/api/clusters/{api.wait_for_snapshot(1)['clusters'][0]['id']}"
        assert api.post(f"{url}/mute").json()["muted"]
        assert api.post(f"{url}/mute", content='{"muted": false}', headers=form).json()["muted"] == []
        assert api.post(f"{url}/rename", content='{"name": "A"}', headers=form).json()["names"]


def test_other_protocols_are_refused_by_name(start_daemon):
    bodies = {
        "OTLP": json.dumps(build_export([]), indent=1),
        "Loki": '{"streams": [{"stream": {"app": "shop"}, "values": [["1", "Paid"]]}]}',
        "Elasticsearch": '{"create": {"_index": "logs"}}\n{"message": "Paid"}\n',
        "Splunk": '{"time": 1, "sourcetype": "app", "event": "Paid"}',
        "Firehose": '{"requestId": "a", "timestamp": 1, "records": [{"data": "AA=="}]}',
    }
    with start_daemon(is_running=False) as api:
        for name, body in bodies.items():
            response = api.post("/api/ingest", content=body)
            assert response.status_code == 422 and name in response.json()["detail"]
        assert "/v1/logs" in api.post("/api/ingest", content=b"\n\x00", headers=PROTOBUF).json()["detail"]
        assert api.post("/api/ingest", json={"event": "Paid", "index": {}, "streams": 2}).status_code == 200
