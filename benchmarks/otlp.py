"""OTLP ingest against a loop that only decodes the same requests and reads their fields."""

import json
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from benchmarks.measure import measure_cpu_seconds, print_header, print_row
from stream_cluster.runtime.startup import open_runner
from stream_cluster.service.daemon import Daemon
from stream_cluster.service.options import ServiceOptions
from stream_cluster.settings import Settings
from tests.streams import generate_lines, start_daemon_process

REQUEST_RECORDS = 4096
DISTINCT_REQUESTS = 10
REQUEST_COUNT = 500
WARM_UP_REQUESTS = 30
REPEATS = 5


def run_suite(data_directory):
    """The last three columns are ratios to the bare loop's rate."""
    print_header(
        "encoding", "attributes", "bare loop, M/s", "acknowledged", "learned", "learned, by CPU time"
    )
    for attribute_count in (0, 4):
        requests = [_build_request(seed, attribute_count) for seed in range(DISTINCT_REQUESTS)]
        encodings = {
            "x-protobuf": (_read_protobuf, [request.SerializeToString() for request in requests]),
            "json": (_read_json, list(map(_encode_json, requests))),
        }
        for encoding, (read_fields, bodies) in encodings.items():
            bare_seconds, _ = measure_cpu_seconds(lambda f=read_fields, b=bodies: list(map(f, b)), REPEATS)
            seconds = (_measure_acknowledgment(encoding, bodies), *_measure_daemon(encoding, bodies))
            bare_rate = DISTINCT_REQUESTS * REQUEST_RECORDS / bare_seconds / 1e6
            print_row(encoding, attribute_count, bare_rate, *(bare_seconds / value for value in seconds))


def _build_request(seed, attribute_count):
    """Records with attributes also have trace and span ids."""
    request = ExportLogsServiceRequest()
    resource_logs = request.resource_logs.add()
    for key, value in {"service.name": "shop", "host.name": "node-7", "telemetry.sdk.language": "go"}.items():
        resource_logs.resource.attributes.add(key=key).value.string_value = value
    records = resource_logs.scope_logs.add().log_records
    for index, line in enumerate(generate_lines("logs", REQUEST_RECORDS, seed)):
        _, _, level, _, message = line.rstrip().split(maxsplit=4)
        record = records.add(time_unix_nano=1_740_823_200 * 10**9 + index * 10**6, severity_text=level)
        record.severity_number = {"DEBUG": 5, "WARN": 13, "ERROR": 17}.get(level, 9)
        record.body.string_value = message
        for number in range(attribute_count // 2):
            record.attributes.add(key=f"route.{number}").value.string_value = f"/orders/{index % 50}"
            record.attributes.add(key=f"size.{number}").value.int_value = index
            record.trace_id = os.urandom(16)
            record.span_id = os.urandom(8)
    return request


def _encode_json(request):
    document = MessageToDict(request, use_integers_for_enums=True)
    fields = document["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
    for record, message in zip(fields, request.resource_logs[0].scope_logs[0].log_records, strict=True):
        if message.trace_id:
            record |= {"traceId": message.trace_id.hex(), "spanId": message.span_id.hex()}
    return json.dumps(document, separators=(",", ":")).encode()


def _read_protobuf(body):
    for resource_logs in ExportLogsServiceRequest.FromString(body).resource_logs:
        for scope_logs in resource_logs.scope_logs:
            for record in scope_logs.log_records:
                _ = record.time_unix_nano, record.severity_number, record.severity_text, record.event_name
                _ = record.body.string_value, record.trace_id, record.span_id
                for attribute in record.attributes:
                    value = attribute.value
                    _ = attribute.key, value.string_value or value.int_value


def _read_json(body):
    for resource_logs in json.loads(body)["resourceLogs"]:
        for scope_logs in resource_logs["scopeLogs"]:
            for record in scope_logs["logRecords"]:
                _ = int(record["timeUnixNano"]), record["severityNumber"], record["severityText"]
                _ = record["body"]["stringValue"], record.get("eventName")
                _ = record.get("traceId"), record.get("spanId")
                for attribute in record.get("attributes", ()):
                    value = attribute["value"]
                    _ = attribute["key"], value.get("stringValue") or int(value["intValue"])


def _measure_acknowledgment(encoding, bodies):
    """Return the CPU seconds to decode `bodies` and sync them to the queue, without HTTP and learning."""
    with (
        tempfile.TemporaryDirectory() as directory,
        open_runner([], Settings.from_options(state=directory), follow=True) as runner,
    ):
        daemon = Daemon(runner, ServiceOptions())
        with closing(daemon.ingest_queue):
            return measure_cpu_seconds(
                lambda: [daemon.ingest_export(b, f"application/{encoding}") for b in bodies], REPEATS
            )[0]


def _measure_daemon(encoding, bodies):
    """Return the wall and CPU seconds for one pass over `bodies`, from the requests until all are learned."""
    with tempfile.TemporaryDirectory() as directory, start_daemon_process(Path(directory)) as daemon:
        process = psutil.Process(daemon.process.pid)

        def send_requests(start, stop):
            headers = {"Content-Type": f"application/{encoding}"}
            for index in range(start, stop):
                while daemon.post("/v1/logs", content=bodies[index % len(bodies)], headers=headers).is_error:
                    time.sleep(0.02)
            while daemon.get("/api/status").json()["read"] < stop * REQUEST_RECORDS:
                time.sleep(0.02)

        send_requests(0, WARM_UP_REQUESTS)
        daemon.wait_for_snapshot(WARM_UP_REQUESTS * REQUEST_RECORDS)
        start_time = time.perf_counter()
        start_cpu_seconds = sum(process.cpu_times()[:2])
        send_requests(WARM_UP_REQUESTS, WARM_UP_REQUESTS + REQUEST_COUNT)
        seconds = (time.perf_counter() - start_time, sum(process.cpu_times()[:2]) - start_cpu_seconds)
        return [value * len(bodies) / REQUEST_COUNT for value in seconds]
