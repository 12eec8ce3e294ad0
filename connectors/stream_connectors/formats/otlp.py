"""Decode an OTLP `ExportLogsServiceRequest`, in protobuf or JSON, into one JSON line for each log record.

Attributes are nested, so that they cannot collide with `time`, `level` and `message`. The two encodings of a
request give equal lines. Lines are built as text, which is several times faster than `json.dumps`.
"""

import json
from base64 import b64encode
from collections.abc import Iterable
from json.encoder import encode_basestring as quote
from typing import Any

import pyarrow as pa

from stream_connectors.contract import TEXT_COLUMN, Batch, Reject, SourceError

MAX_EXPANDED_CHARS = 1 << 27
"""Bounds the lines of one request. Each repeats its resource, so they can be far larger than the request."""
MAX_RECORD_CHARS = 1 << 20
EMPTY_RECORD_CAUSE = "the log record has no body, event name or attribute"
_LEVEL_FIELDS = {
    1 + 4 * index + offset: f',"level":"{name}"'
    for index, name in enumerate(("trace", "debug", "info", "warn", "error", "fatal"))
    for offset in range(4)
}
"""By `severity_number`. Each name covers four numbers."""
_JSON_TYPE_ERRORS = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


class ExportTooLargeError(SourceError):
    """The lines of a request exceed `MAX_EXPANDED_CHARS`."""


class ExportLines:
    """The records of one request, in order. The line of a rejected record is None."""

    def __init__(self) -> None:
        self.lines: list[str | None] = []
        self.rejects: list[Reject] = []
        self.char_count = 0

    def begin_scope(self, scope_name: str, resource: str, record_count: int) -> str:
        """Return the end of each line of a scope. `resource` holds the members of a JSON object."""
        suffix = f',"resource":{{{resource}}}' if resource else ""
        suffix += f',"scope":{quote(scope_name)}' if scope_name else ""
        self.char_count += len(suffix) * record_count
        if self.char_count > MAX_EXPANDED_CHARS:
            raise ExportTooLargeError(
                f"the records and their resource attributes exceed {MAX_EXPANDED_CHARS:,} characters: "
                "send fewer records per request"
            )
        return suffix + "}\n"

    def add_record(self, time_nanoseconds: int, level: str, content: str, suffix: str) -> None:
        """`level` and `content` are JSON members with leading commas. `suffix` is from `begin_scope`."""
        line = f'{{"time":{time_nanoseconds or "null"}{level}{content}{suffix}'
        if not content:
            self.add_reject(EMPTY_RECORD_CAUSE, line.rstrip())
        elif len(line) > MAX_RECORD_CHARS:
            self.add_reject(f"the log record exceeds {MAX_RECORD_CHARS:,} characters", line.rstrip())
        else:
            self.lines.append(line)

    def add_reject(self, cause: str, text: str) -> None:
        self.rejects.append(Reject(len(self.lines), cause, text.encode(errors="replace").decode()))
        self.lines.append(None)

    def build_batch(self) -> Batch:
        try:
            lines = pa.array(self.lines, pa.large_binary())
        except UnicodeEncodeError:  # JSON can escape a lone surrogate
            lines = pa.array(
                [line and line.encode(errors="replace") for line in self.lines], pa.large_binary()
            )
        return Batch(pa.record_batch({TEXT_COLUMN: lines}), {}, rejects=tuple(self.rejects))


def decode_protobuf_export(body: bytes) -> ExportLines:
    """Raise `SourceError` if `body` is not a request in the binary encoding."""
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

    try:
        request = ExportLogsServiceRequest.FromString(body)
    except DecodeError as error:
        raise SourceError(f"not an OTLP log export in protobuf: {error}") from None
    export = ExportLines()
    for resource_logs in request.resource_logs:
        resource = _format_protobuf_members(resource_logs.resource.attributes)
        for scope_logs in resource_logs.scope_logs:
            suffix = export.begin_scope(scope_logs.scope.name, resource, len(scope_logs.log_records))
            _add_protobuf_records(export, scope_logs.log_records[:], suffix)
    return export


def decode_json_export(body: bytes) -> ExportLines:
    """Raise `SourceError` if `body` is not a request in the JSON encoding. Unknown fields are ignored."""
    export = ExportLines()
    try:
        request = json.loads(body)
        if signals := request.keys() & {"resourceSpans", "resourceMetrics", "resource_logs"}:
            raise ValueError(f"expected resourceLogs, got {min(signals)}")
        for resource_logs in _get_list(request, "resourceLogs"):
            resource = _format_json_members(_get_list(resource_logs.get("resource") or {}, "attributes"))
            for scope_logs in _get_list(resource_logs, "scopeLogs"):
                records = _get_list(scope_logs, "logRecords")
                scope_name = (scope_logs.get("scope") or {}).get("name") or ""
                _add_json_records(export, records, export.begin_scope(scope_name, resource, len(records)))
    except _JSON_TYPE_ERRORS as error:
        raise SourceError(f"not an OTLP log export in JSON: {error}") from None
    return export


def _add_protobuf_records(export: ExportLines, records: list[Any], suffix: str) -> None:
    """A call costs as much as reading three fields, so the common fields are formatted in place."""
    for record in records:
        text = record.body.string_value
        content = f',"message":{quote(text)}' if text else _format_body(_format_protobuf_value(record.body))
        if event_name := record.event_name:
            content += _format_event_name(event_name, content)
        if attributes := record.attributes:
            content += f',"attributes":{{{_format_protobuf_members(attributes[:])}}}'
        trace_id = record.trace_id
        span_id = record.span_id
        export.add_record(
            record.time_unix_nano or record.observed_time_unix_nano,
            _LEVEL_FIELDS.get(record.severity_number) or _format_level(record.severity_text),
            content,
            _format_trace(trace_id, span_id, suffix) if trace_id or span_id else suffix,
        )


def _add_json_records(export: ExportLines, records: list[Any], suffix: str) -> None:
    for record in records:
        try:
            get_field = record.get
            content = _format_body(_format_json_value(get_field("body")))
            if event_name := get_field("eventName"):
                content += _format_event_name(event_name, content)
            if attributes := get_field("attributes"):
                content += f',"attributes":{{{_format_json_members(attributes)}}}'
            trace_id = get_field("traceId") or ""
            span_id = get_field("spanId") or ""
            export.add_record(
                int(get_field("timeUnixNano") or 0) or int(get_field("observedTimeUnixNano") or 0),
                _LEVEL_FIELDS.get(get_field("severityNumber")) or _format_level(get_field("severityText")),
                content,
                _format_trace(bytes.fromhex(trace_id), bytes.fromhex(span_id), suffix)
                if trace_id or span_id
                else suffix,
            )
        except _JSON_TYPE_ERRORS as error:
            export.add_reject(f"invalid log record: {error}", json.dumps(record) + suffix[:-2])


def _get_list(message: dict[str, Any], name: str) -> list[Any]:
    values = message.get(name) or []
    if not isinstance(values, list):
        raise TypeError(f"{name} must be an array, got {type(values).__name__}")
    return values


def _format_level(severity_text: str | None) -> str:
    return f',"level":{quote(severity_text)}' if severity_text else ""


def _format_event_name(event_name: str, body: str) -> str:
    return f',"{"eventName" if body else "message"}":{quote(event_name)}'


def _format_trace(trace_id: bytes, span_id: bytes, suffix: str) -> str:
    return f',"traceId":"{trace_id.hex()}","spanId":"{span_id.hex()}"{suffix}'


def _format_body(value: str) -> str:
    """The log parser looks for the message within a body that is a map."""
    if value in ("null", '""', "{}"):
        return ""
    return (
        f',"body":{value}' if value[0] == "{" else f',"message":{value if value[0] == '"' else quote(value)}'
    )


def _format_protobuf_members(pairs: Iterable[Any]) -> str:
    members = []
    for pair in pairs:
        value = pair.value
        text = value.string_value
        json_value = quote(text) if text else value.int_value or _format_protobuf_value(value)
        members.append(f"{quote(pair.key)}:{json_value}")
    return ",".join(members)


def _format_protobuf_value(value: Any) -> str:
    """Return an `AnyValue` as JSON. The decoder limits its depth."""
    match value.WhichOneof("value"):
        case "kvlist_value":
            return f"{{{_format_protobuf_members(value.kvlist_value.values)}}}"
        case "array_value":
            return f"[{','.join(map(_format_protobuf_value, value.array_value.values))}]"
        case "bytes_value":
            return quote(b64encode(value.bytes_value).decode())
        case "string_value" | "bool_value" | "int_value" | "double_value" as name:
            return json.dumps(getattr(value, name), ensure_ascii=False)
    return "null"


def _format_json_members(pairs: Iterable[Any]) -> str:
    return ",".join(
        [f"{quote(pair.get('key', ''))}:{_format_json_value(pair.get('value'))}" for pair in pairs]
    )


def _format_json_value(value: Any) -> str:
    if not value:
        return "null"
    if (text := value.get("stringValue")) is not None:
        return quote(text)
    if (number := value.get("intValue")) is not None:
        return str(int(number))
    if (number := value.get("doubleValue")) is not None:
        return json.dumps(float(number))
    if (flag := value.get("boolValue")) is not None:
        return json.dumps(bool(flag))
    if (members := value.get("kvlistValue")) is not None:
        return f"{{{_format_json_members(_get_list(members, 'values'))}}}"
    if (array := value.get("arrayValue")) is not None:
        return f"[{','.join(map(_format_json_value, _get_list(array, 'values')))}]"
    return "null" if (data := value.get("bytesValue")) is None else quote(data)
