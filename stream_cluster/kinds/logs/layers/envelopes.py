"""Prefixes that have a specification: container runtimes, syslog, CI systems and network devices."""

import re

from stream_cluster.kinds.logs.layers.base import BRACKET, Header, locate_code
from stream_cluster.kinds.logs.layers.fields import QUOTED_TEXT
from stream_cluster.kinds.logs.layers.levels import (
    CEF_CODE,
    LEVEL_BY_NAME,
    LEVEL_BY_SYMBOL,
    NO_CODE,
    PRIORITY_CODE,
    SEVERITY_CODE,
)
from stream_cluster.kinds.logs.timestamps import TimestampLayout, find_timestamp

_ISO_TIME = r"0-0-0:0:0(?:[.,]0)?(?:[-+]0(?::0)?)?"
_PRIORITY = r"(?:0 )?<(?P<priority>0)>"
_SYSLOG_DATE = r"[^\W\d]{3,9}\.? +0(?: 0)? 0:0:0(?:\.0)?(?: [A-Z]{3,4}(?= \S+ \S+:))?"
_PROGRAM = r"(?P<service>[^\s:\[(]+)(?:\([^\s()]*\))?"
_PROCESS = r"\[[\w.]+\](?: \([^()]*\))?"

_HOST = r"(?P<host>[^\s\[]+)(?<!:)"
_OPTIONAL_PRIORITY = rf"(?:{_PRIORITY} *)?"
_RFC_5424 = rf"{_PRIORITY}0 (?:-|(?P<time>{_ISO_TIME})) \S+ (?:-|(?P<service>\S+)) \S+ (?P<message_id>\S+)"
_STRUCTURED_DATA_ONLY = re.compile(
    rf'{_RFC_5424} \[(?:[^\s=:]+ )?(?P<data>(?:{QUOTED_TEXT}|\]\[|[^"\]])*+)\]$'
)
"""Without a text, the message id or else the structured data is the message."""

_ENVELOPE_PATTERNS = (
    # CRI, GitHub's `gh run view --log`, `kubectl logs --prefix`, Compose
    rf"(?P<time>{_ISO_TIME}) std(?:out|err) [FP](?: |$)",
    rf"(?P<service>[^\t0][^\t]*)\t[^\t]+\t\ufeff?(?P<time>{_ISO_TIME}) ",
    r"\[pod/[^\]\s/]+/(?P<service>[^\]\s]+)\] ",
    r"(?P<service>[^\W0][\w.-]*?)(?:[-_.]0)? +\|(?: |$)",
    # RFC 5424, with the optional octet count of RFC 6587; Heroku omits the structured data
    rf"{_RFC_5424}(?: -| (?:{BRACKET})+)?(?: \ufeff?|$)",
    # Cisco's %FACILITY-SEVERITY-MNEMONIC, and the Common Event Format
    r'(?P<time>[^%"=]{0,120})%(?P<service>[A-Z_0]+)(?:-[A-Za-z_]+)?-(?P<severity>0)(?:-\w+)?: *',
    r'(?P<time>[^|"]{0,120})CEF: ?0\|[^|]*\|(?P<service>[^|]*)\|[^|]*\|[^|]*\|(?=[^|]*\|(?P<cef>0)?)',
    # RFC 3164 and journalctl. After another kind of date, a tag needs more evidence.
    rf"{_OPTIONAL_PRIORITY}(?P<time>{_SYSLOG_DATE}) +(?:<\w+\.(?P<level>\w+)> )?(?:{_HOST} +)?"
    r"(?:\w+\.(?P<priority_name>emerg|alert|crit|err|warn|warning|notice|info|debug) )?(?:-- )?"
    rf"{_PROGRAM}(?:(?: [^\s:\[]+){{0,3}}{_PROCESS}:?|(?: 0[.0]*)?:)(?: |$)",
    rf"{_OPTIONAL_PRIORITY}(?P<time>{_SYSLOG_DATE}) {_HOST} (?:[^\s0]*+0\S*+ ){{1,3}}{_PROGRAM}{_PROCESS}: ",
    rf"{_OPTIONAL_PRIORITY}(?P<time>{_ISO_TIME}) (?:{_HOST} )?{_PROGRAM}{_PROCESS}:(?: |$)",
    rf"{_OPTIONAL_PRIORITY}(?P<time>0-0-0:0:0(?:\.0)?[-+]0(?::0)?) "
    rf"(?P<host>[a-z0][\w.-]*) {_PROGRAM}:(?: |$)",
    rf"(?P<time>[-0/.: ]+0:0:0\S*) {_HOST} {_PROGRAM}(?:\[0\]|(?<= kernel)):(?: |$)",
    rf"{_PRIORITY}0 (?P<time>0\.0) {_HOST} ",
    rf"{_PRIORITY}(?:0: )? *",
    r"(?P<host>[a-z][\w.-]*) (?P<service>[a-z][\w./-]*)\[0\]: ",
    # dmesg -x, Redis
    r"(?P<service>kern|user|daemon|syslog|auth|authpriv) *:(?P<level>[a-z]+) *: ",
    r"(?:0:[MSCX]|\[0\]) (?P<time>0 [A-Z][a-z]{2}(?: 0)? 0:0:0(?:\.0)?) (?P<symbol>[-.*#]) ",
    # The time of `kubectl logs --timestamps` and of CI systems, before a line with a header of its own
    rf"\ufeff?(?P<time>\[?{_ISO_TIME}\]?) "
    r"(?=(?:[A-Z]+:? +|[A-Z], )?\[?(?:0[-/. ])*0:0:0|[A-Z][a-z]{2} 0, 0 0:0)",
)
_ENVELOPES = tuple(map(re.compile, _ENVELOPE_PATTERNS))
_CODE_KIND_BY_GROUP = {"priority": PRIORITY_CODE, "severity": SEVERITY_CODE, "cef": CEF_CODE}
_ANGLE_FIELD = re.compile(r"<((?:[^<>]|<[^<>]*>)*)> (?=<)")
_MIN_ANGLE_FIELDS = 3


def parse_envelope(line: str) -> Header | None:
    """Return the outermost envelope of `line` as a header whose message is the enclosed line, or None."""
    if (
        line.endswith(('"]', ";]"))
        and (match := _STRUCTURED_DATA_ONLY.match(line))
        and (header := _build_header(line, match))
    ):
        span = match.span("message_id" if match["message_id"] != "-" else "data")
        return header._replace(message_start=span[0], message_end=span[1])
    for pattern in _ENVELOPES:
        if (match := pattern.match(line)) and (header := _build_header(line, match)):
            return header
    return _parse_angle_fields(line) if "> <" in line else None


def _build_header(line: str, match: re.Match[str]) -> Header | None:
    groups = {name: text for name, text in match.groupdict().items() if text is not None}
    if any(groups.get(name, "").lower() in LEVEL_BY_NAME for name in ("host", "service")):
        return None
    level_name = groups.get("level") or groups.get("priority_name") or ""
    code = (-1, NO_CODE)
    for name, code_kind in _CODE_KIND_BY_GROUP.items():
        if name in groups:
            code = locate_code(line, match.start(name), code_kind)
    is_cef = "cef" in match.re.groupindex
    return Header(
        match.end(),
        line.index("|", match.end()) if is_cef else len(line),
        LEVEL_BY_NAME.get(level_name) or LEVEL_BY_SYMBOL.get(groups.get("symbol", ""), 0),
        find_timestamp(line, *match.span("time")) if "time" in groups else TimestampLayout(),
        code,
        service=match.span("service") if "service" in groups else None,
    )


def _parse_angle_fields(line: str) -> Header | None:
    """Parse `<time> <level> ... <message>`, as application servers write it."""
    offset = len(line) - len(line.lstrip("#"))
    level = 0
    layout = TimestampLayout()
    field_count = 0
    while match := _ANGLE_FIELD.match(line, offset):
        level = level or LEVEL_BY_NAME.get(match[1].lower(), 0)
        if (not field_count and "0:0:0" in match[1]) or (match[1] == "0" and layout.date_part_count < 0):
            layout = find_timestamp(line, *match.span(1))
        offset = match.end()
        field_count += 1
    if field_count < _MIN_ANGLE_FIELDS:
        return None
    return Header(offset + 1, len(line.removesuffix(">")), level, layout)
