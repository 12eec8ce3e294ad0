"""Recognize structured log events by their field names."""

import json
import re
from typing import Any

MESSAGE_KEYS = (
    *("message", "msg", "@message", "@m", "@mt", "short_message", "textpayload", "log", "event"),
    *("renderedmessage", "messagetemplate", "formattedmessage"),
)
LEVEL_KEYS = (
    *("level", "severity", "lvl", "levelname", "loglevel", "log.level", "log_level", "@l", "@level"),
    *("level_name", "severitytext", "severity_text"),
)
TIME_KEYS = (
    *("time", "timestamp", "ts", "@timestamp", "@t", "t", "asctime", "datetime", "date", "_time"),
    *("eventtime", "event_time", "timemillis", "time_local", "time_iso8601", "start_time"),
    *("requestreceivedtimestamp", "__realtime_timestamp"),
)
METHOD_KEYS = ("method", "request_method", "requestmethod", "http_method", "httpmethod", "http.method")
TARGET_KEYS = (
    *("path", "uri", "url", "request_uri", "requestpath", "request_path", "requesturl"),
    *("http.url", "http.target", "url.path"),
)
STATUS_KEYS = (
    *("status", "status_code", "statuscode", "downstreamstatus", "response_code", "http_status"),
    *("http.status_code", "code"),
)
ACTION_KEYS = (
    *("eventname", "event_name", "eventtype", "event_type", "action", "verb", "operation", "operationname"),
    *("methodname", "activity", "op"),
)
"""Field names of structured logs, in lower case, with the most likely first."""

_AUDIT_KEY = re.compile(
    r"actor|principal|useridentity|(?:request|audit|correlation)_?id|(?:source|src|client)_?ip"
)
_LEVEL_NAME = re.compile(r"trace|debug|info|notice|warn(?:ing)?|error|critical|fatal", re.IGNORECASE)
_MAX_SAMPLE_LINES = 200
"""Bounds the time of the checks that run in Python for each line."""


def is_structured_log(initial_lines: list[bytes]) -> bool:
    """Return whether most of these JSON lines are log events, which are delivered as raw text."""
    objects = [fields for line in initial_lines[:_MAX_SAMPLE_LINES] if (fields := _parse_json_fields(line))]
    return 2 * sum(map(is_log_event, objects)) > len(objects)


def is_log_event(fields: dict[str, Any]) -> bool:
    """Return whether `fields` (lowercase keys) has a message and a level or a time, or is a timed event."""
    message_keys = {name for name in MESSAGE_KEYS if isinstance(fields.get(name), str)}
    has_level = any(name in fields for name in (*LEVEL_KEYS, "priority", "s"))
    has_time = any(name in fields for name in TIME_KEYS)
    if message_keys - {"event"}:
        return has_level or has_time
    if message_keys and any(isinstance(fields.get(name), str) for name in LEVEL_KEYS):
        return True
    return has_time and _is_event_without_message(fields)


def _is_event_without_message(fields: dict[str, Any]) -> bool:
    """Return whether `fields` names a level, an HTTP request and its status, or an action and its origin."""

    def has_text(keys: tuple[str, ...]) -> bool:
        return any(isinstance(value := fields.get(key), str) and value for key in keys)

    has_request = (has_text(METHOD_KEYS) and has_text(TARGET_KEYS)) or " HTTP/" in str(fields.get("request"))
    return (
        any(_LEVEL_NAME.fullmatch(str(fields.get(key))) for key in LEVEL_KEYS)
        or (has_request and any(key in fields for key in STATUS_KEYS))
        or (has_text(ACTION_KEYS) and any(map(_AUDIT_KEY.match, fields)))
    )


def _parse_json_fields(line: bytes) -> dict[str, Any]:
    """Return the fields of a JSON object and of its child objects, with lowercase keys."""
    try:
        record = json.loads(line[max(line.find(b"{"), 0) :].decode(errors="replace"))
    except ValueError, RecursionError:
        return {}
    if not isinstance(record, dict):
        return {}
    nested_items = [item for value in record.values() if isinstance(value, dict) for item in value.items()]
    return {name.lower(): value for name, value in (*nested_items, *record.items())}
