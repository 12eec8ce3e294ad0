"""Find the method, the target and the status in the common layouts of access logs."""

import re
from typing import NamedTuple

from stream_cluster.kinds.logs.layers.base import Header, HeaderColumns, Span, locate_code
from stream_cluster.kinds.logs.layers.levels import STATUS_CODE
from stream_cluster.kinds.logs.lexicon import HTTP_METHODS

_METHOD = rf"(?P<method>{'|'.join(sorted(HTTP_METHODS))})"
_HAS_METHOD = re.compile(rf"{_METHOD}\b")
_TARGET = r"(?P<target>(?:/|\w+://)[^\s\"]*)"
_QUOTED_REQUEST = rf'"{_METHOD} +(?P<target>[^\s"]+)(?: HTTP/[0.]+)?\\?"'
_STATUS = r"(?P<status>0)(?![.\w])"

_REQUEST_PATTERN = r'"{method}\s+{target}(?:\sHTTP/[\d.]+)?\\?"'


class _Layout(NamedTuple):
    skeleton_pattern: str
    line_pattern: str
    """The same layout for a cluster's regex, with slots. If empty, it is derived from an example."""
    starts_message: bool = False
    """Whether the layout is too general to be searched for anywhere else."""


_LAYOUTS = (
    # The Common Log Format and its extensions
    _Layout(
        rf'{_QUOTED_REQUEST}[ \t]+(?:status: )?"?{_STATUS}',
        _REQUEST_PATTERN + r'\s+(?:status:\s)?"?{status}\b',
    ),
    # HAProxy, after its timers; AWS load balancers, before the target's status and two sizes
    _Layout(
        rf' (?:[-+]?0/){{2,4}}[-+]?0 {_STATUS} [^"]{{0,600}}+{_QUOTED_REQUEST}',
        r'/[-+]?\d+\s{status}\s[^"]*' + _REQUEST_PATTERN,
    ),
    _Layout(rf" {_STATUS} [-0] 0 0 {_QUOTED_REQUEST}", r"\s{status}\s\S+\s\d+\s\d+\s" + _REQUEST_PATTERN),
    _Layout(rf" {_STATUS} {_QUOTED_REQUEST}", r"\s{status}\s" + _REQUEST_PATTERN),
    # Squid, uWSGI, Gin, ASP.NET Core
    _Layout(rf" [A-Z_]+/{_STATUS} +0 {_METHOD} (?P<target>\S+)", r"/{status}\s+\d+\s{method}\s{target}\s"),
    _Layout(
        rf"\] {_METHOD} {_TARGET} => .{{0,80}}\(HTTP/[0.]+ {_STATUS}",
        r"{method}\s{target}\s=>.*?\(HTTP/[\d.]+\s{status}\b",
    ),
    _Layout(
        rf'\| *{_STATUS} *\|.{{0,80}}\| *{_METHOD} *[ |] *"?{_TARGET}',
        r'\|\s*{status}\s*\|.*?\|\s*{method}(?:\s|\|)+"?{target}(?:"|\s|$)',
    ),
    _Layout(
        rf"Request finished HTTP/[0.]+ {_METHOD} {_TARGET} (?:[^\s0]+ |0 (?=- ))*?- {_STATUS}",
        r"{method}\s{target}\s.*?-\s{status}\s",
    ),
    # The default fields of IIS and of CloudFront
    _Layout(rf" {_METHOD} {_TARGET} \S+ 0 \S+ \S+ \S+ (?:\S+ ){{0,3}}?{_STATUS} 0 0(?: 0){{1,3}}$", ""),
    _Layout(rf"\t{_METHOD}\t\S+\t{_TARGET}\t{_STATUS}", ""),
    # The request loggers of web frameworks
    _Layout(
        rf"(?:[^\s\w]+ |HTTP |[^\s0]*+0\S*+ |[\w-]+[.@]\w[\w.-]* |undefined )*+"
        rf"{_METHOD} +{_TARGET} +(?:HTTP/[0.]+ |responded |[-=>|]+ )*"
        rf"[\[(]?{_STATUS}",
        r"{method}\s+{target}\s+(?:HTTP/[\d.]+\s|responded\s|[-=>|]+\s)*[\[(]?{status}\b",
        starts_message=True,
    ),
    _Layout(rf"\[?{_STATUS}\]?:? {_METHOD} {_TARGET}", r"\b{status}\]?:?\s{method}\s{target}(?:\s|$)", True),
)
_MALFORMED_REQUEST = re.compile(rf':0:0:0 [-+]0\] (?P<method>)"(?P<target>(?:[^"\\]|\\.)*)" {_STATUS} [-0]')
_KEY_BEFORE_VALUE = re.compile(r'[\w.]+(?=(?:\\?")? ?[:=] ?(?:\\?")?$)')
_W3C_NAMES = ("cs-method", "cs-uri-stem", "sc-status")
_FIELD = re.compile(r"\S+")


def parse_request(line: str, header: Header, columns: HeaderColumns) -> Header:
    """Return `header` with the HTTP request and status code, if `line` is an access log entry."""
    spans = None
    if _HAS_METHOD.search(line):
        spans = _find_w3c_spans(line, columns.w3c_fields) or _find_request_spans(line, header.message_start)
    if not spans and '] "' in line and (match := _MALFORMED_REQUEST.search(line)):
        spans = [match.span(name) for name in ("method", "target", "status")]
    if not spans:
        return header
    method, target, status = spans
    return header._replace(
        message_start=min(header.message_start, method[0], status[0]),
        code=locate_code(line, status[0], STATUS_CODE),
        request=(method, target),
    )


def build_request_pattern(line: str, header: Header, columns: HeaderColumns) -> str:
    """Return a regex for the layout of `line` with the slots {method}, {target} and {status}, or ""."""
    if not header.request:
        return ""
    status_offset = len("0".join(line.split("0", header.code[0] + 1)[:-1]))
    for layout in _LAYOUTS:
        match = re.compile(layout.skeleton_pattern).search(line, header.message_start * layout.starts_message)
        if match and layout.line_pattern and match.start("status") == status_offset:
            return layout.line_pattern
    spans = (*header.request, (status_offset, status_offset + 1))
    pattern = ""
    offset = 0
    for (start, end), slot in sorted(zip(spans, ("{method}", "{target}", "{status}"), strict=True)):
        between = line[offset:start]
        if key := _KEY_BEFORE_VALUE.search(between[-80:]):
            pattern += rf'.*?\b{re.escape(key[0]).replace("0", r"\w+")}(?:\\?")?\s?[:=]\s?(?:\\?")?'
        elif pattern:
            pattern += rf"(?:\S+\s+){{{len(between.split())}}}" if between[-1:].isspace() else ".*?"
        pattern += slot + r'(?:["\\,}]|\s+|$)'
        offset = end
    return pattern


def _find_request_spans(line: str, message_start: int) -> list[Span] | None:
    for layout in _LAYOUTS:
        pattern = re.compile(layout.skeleton_pattern)
        if match := pattern.match(line, message_start) if layout.starts_message else pattern.search(line):
            return [match.span(name) for name in ("method", "target", "status")]
    return None


def _find_w3c_spans(line: str, names: tuple[str, ...]) -> list[Span] | None:
    if not set(_W3C_NAMES) <= set(names) or len(fields := list(_FIELD.finditer(line))) != len(names):
        return None
    method, target, status = (fields[names.index(name)] for name in _W3C_NAMES)
    return (
        [method.span(), target.span(), status.span()]
        if method[0] in HTTP_METHODS and status[0] == "0"
        else None
    )
