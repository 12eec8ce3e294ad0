"""Read the level, time, service, request and message of a JSON or logfmt record."""

import re
from functools import lru_cache

from stream_cluster.kinds.logs.layers import levels
from stream_cluster.kinds.logs.layers.base import LETTER, Header, Span, locate_code
from stream_cluster.kinds.logs.layers.fields import Field, scan_json_fields, scan_pairs
from stream_cluster.kinds.logs.lexicon import HTTP_METHODS
from stream_cluster.kinds.logs.timestamps import TimestampLayout, find_timestamp
from stream_connectors.formats import log_events

SERVICE_KEYS = (
    *("service.name", "service_name", "servicename", "service", "container_name", "container", "app"),
    *("application", "program", "syslog_identifier", "_systemd_unit", "_comm"),
)
EVENT_CODE_KEYS = ("eventid", "event_id", "eventcode", "event_code", "logtype", "activitytype")
MIN_RECORD_PAIRS = 3
"""Fewer pairs are more likely the start of a sentence."""

_CODE_KIND_BY_KEY = dict.fromkeys((*log_events.LEVEL_KEYS, "priority", "pri", "s"), levels.SEVERITY_CODE) | {
    "levelno": levels.PYTHON_CODE,
    "severitynumber": levels.OTEL_CODE,
    "severity_number": levels.OTEL_CODE,
}
_ROLE_KEYS = {
    "level": tuple(_CODE_KIND_BY_KEY),
    "time": (*log_events.TIME_KEYS, "timeunixnano", "starttime", "startutc", "created_at", "published"),
    "message": log_events.MESSAGE_KEYS,
    "service": SERVICE_KEYS,
    "method": log_events.METHOD_KEYS,
    "target": log_events.TARGET_KEYS,
    "status": log_events.STATUS_KEYS,
    "request": ("request", "request_line"),
    "action": log_events.ACTION_KEYS,
    "event_code": EVENT_CODE_KEYS,
    "ascending_levels": ("reqid",),
}
_ROLE_BY_KEY = {key: (role, rank) for role, keys in _ROLE_KEYS.items() for rank, key in enumerate(keys)}
_KEY_SUFFIX = re.compile(
    r"(?:[._-]|(?<=[a-z])(?=[A-Z]))(?i:(?P<method>method)|(?P<target>path|ur[il])"
    r"|(?P<status>status(?:_?code)?)|(?P<time>time(?:stamp)?|at|date)|(?P<action>action))$"
)
_BRACKETED_WORD = re.compile(r"\[(\w+)\] +")
_REQUEST_LINE = re.compile(r"(\w+) (\S+)")
_ACCESS_MESSAGE = re.compile(
    r"(?i)(?:\W*(?:handled|incoming|completed?|finished|served|processed|received|https?|api|access|log|request"
    r"|response|req|done|end))*\W*"
)
"""A message that says no more than the request's fields."""
_AUDIT_TIME = re.compile(r"msg=audit\((0)")
_DATE_PAIR = re.compile(r"date=(0[-/]0[-/]0) time=0:0:0")

ACCESS_MESSAGE_WORDS = frozenset(re.findall(r"[a-z]{3,}", _ACCESS_MESSAGE.pattern)) | {"complete", "http"}


def parse_structured_record(line: str, is_json: bool) -> tuple[Header, bool]:
    """Return the header of the record `line`, and whether its message is a field that may have a header."""
    fields = list(scan_json_fields(line) if is_json else scan_pairs(line))
    field_by_role = _assign_roles(fields)
    header = _read_header_fields(line, field_by_role)
    message = field_by_role.get("message")
    if not is_json and (audit_time := _AUDIT_TIME.search(line)):
        return header._replace(
            timestamp_layout=find_timestamp(line, *audit_time.span(1)), is_record=True
        ), False
    request = _find_request(line, field_by_role)
    if (
        "action" in field_by_role
        and field_by_role["action"].depth < field_by_role.get("method", fields[0]).depth
    ):
        request = None  # a detail of another kind of event
    status = field_by_role.get("status")
    if status and line[status.value_start : status.value_end] != "0":
        status = None
    if message and message.depth > 1 and ((request and status) or "action" in field_by_role):
        message = None  # the text of a response or an exception
    if message and not (is_json or "level" in field_by_role or line[message.value_start - 1] in "\"'"):
        message = None
    if (
        request
        and status
        and (not message or _ACCESS_MESSAGE.fullmatch(line, message.value_start, message.value_end))
    ):
        code = locate_code(line, status.value_start, levels.STATUS_CODE)
        return header._replace(code=code, request=request), False
    if message:
        return header._replace(message_start=message.value_start, message_end=message.value_end), True
    if not is_json and (text_start := _find_text_after_pairs(line, fields)) is not None:
        is_header = "level" in field_by_role
        if match := _BRACKETED_WORD.match(line, text_start):
            level = levels.LEVEL_BY_NAME.get(match[1].lower())
            header = header._replace(level=level) if level else header
            text_start = match.end() if level else text_start
            is_header |= bool(level)
        return header._replace(message_start=text_start * is_header), False
    if event_code := field_by_role.get("event_code"):
        if line[event_code.value_start : event_code.value_end] == "0":
            header = header._replace(code=locate_code(line, event_code.value_start, levels.EVENT_CODE))
    elif status and "action" in field_by_role:
        header = header._replace(code=locate_code(line, status.value_start, levels.STATUS_CODE))
    return header._replace(is_record=is_json or len(fields) >= MIN_RECORD_PAIRS), False


@lru_cache(4096)
def _find_role(key: str) -> tuple[str, int] | None:
    """Return the role of `key`, and its rank among the keys with that role."""
    if entry := _ROLE_BY_KEY.get(key.lower()):
        return entry
    match = _KEY_SUFFIX.search(key)
    return (match.lastgroup, len(_ROLE_BY_KEY)) if match and match.lastgroup else None


def _assign_roles(fields: list[Field]) -> dict[str, Field]:
    """Return for each role the field of least depth, and among those the one with the most likely key."""
    candidates: dict[str, tuple[int, int, Field]] = {}
    for field in fields:
        if field.value_end > field.value_start and (entry := _find_role(field.key)):
            role, rank = entry
            if (
                role == "time"
                and rank == len(_ROLE_BY_KEY)
                and field.value_end - field.value_start <= len("0.0")
            ):
                continue  # a number under such a key is usually a duration
            if role not in candidates or (field.depth, rank) < candidates[role][:2]:
                candidates[role] = field.depth, rank, field
    return {role: candidate[2] for role, candidate in candidates.items()}


def _read_header_fields(line: str, field_by_role: dict[str, Field]) -> Header:
    level = 0
    code = (-1, levels.NO_CODE)
    if field := field_by_role.get("level"):
        name = line[field.value_start : field.value_end].lower()
        level = levels.LEVEL_BY_NAME.get(name, 0)
        if name == "0":
            is_ascending = "ascending_levels" in field_by_role and '"remoteAddr"' in line and '"app"' in line
            code_kind = levels.ASCENDING_CODE if is_ascending else _CODE_KIND_BY_KEY[field.key.lower()]
            code = locate_code(line, field.value_start, code_kind)
    layout = TimestampLayout()
    if date_pair := _DATE_PAIR.search(line):
        layout = TimestampLayout(line.count("0", 0, date_pair.start()), 0, 3)
    elif field := field_by_role.get("time"):
        layout = find_timestamp(line, field.value_start, field.value_end)
    field = field_by_role.get("service")
    has_service = field and LETTER.search(line, field.value_start, field.value_end)
    service = (field.value_start, field.value_end) if field and has_service else None
    return Header(0, len(line), level, layout, code, service=service)


def _find_request(line: str, field_by_role: dict[str, Field]) -> tuple[Span, Span] | None:
    method = field_by_role.get("method")
    target = field_by_role.get("target")
    if method and target:
        spans = (method.value_start, method.value_end), (target.value_start, target.value_end)
    elif (field := field_by_role.get("request")) and (
        match := _REQUEST_LINE.match(line, field.value_start, field.value_end)
    ):
        spans = match.span(1), match.span(2)
    else:
        return None
    return spans if line[slice(*spans[0])] in HTTP_METHODS and " " not in line[slice(*spans[1])] else None


def _find_text_after_pairs(line: str, fields: list[Field]) -> int | None:
    """Return the offset of the first words between or after the pairs, or None if there are none."""
    ends = [0, *(field.end for field in fields)]
    starts = [*(field.key_start for field in fields), len(line)]
    for start, end in zip(ends, starts, strict=True):
        if LETTER.search(line, start, end):
            return end - len(line[start:end].lstrip())
    return None
