"""Parse a record's skeleton layer by layer, until only its message remains.

Layers nest in any order: klog inside CRI inside a shipper's JSON.
"""

import re
from functools import partial

from stream_cluster.kinds.logs.layers.access import parse_request
from stream_cluster.kinds.logs.layers.base import Header, HeaderColumns
from stream_cluster.kinds.logs.layers.crashes import infer_message_level, select_message_line
from stream_cluster.kinds.logs.layers.envelopes import parse_envelope
from stream_cluster.kinds.logs.layers.fields import PAIR_KEY
from stream_cluster.kinds.logs.layers.levels import LEVEL_BY_NAME, LEVEL_NAMES
from stream_cluster.kinds.logs.layers.structured import parse_structured_record
from stream_cluster.kinds.logs.layers.text_header import parse_text_header
from stream_cluster.kinds.logs.tokenizer import normalize_separators

__all__ = ["LEVEL_BY_NAME", "LEVEL_NAMES", "Header", "HeaderColumns", "parse_header"]

MAX_LAYER_DEPTH = 6
MAX_HEADER_CHARS = 1000
"""Bounds the time of the patterns that skip header fields."""

_JSON_START = re.compile(r'\{\s*"')
_PAIR_START = re.compile(rf"(?:{PAIR_KEY})(?:=|:\"[^\"]*\"; )")
_TIMESTAMP_START = re.compile(r"(?:[A-Z]+:? +)?\[?(?:0[-/. ])+0:0:0\S* +\S")
_OPENING_QUOTE = re.compile(r'(?<=[{\[,:= ])\\"(?![,:}])')
_ESCAPED_LINE = re.compile(r"(?:[^\\]++|\\[^rn])*+")


def parse_header(record: str, columns: HeaderColumns) -> Header:
    """Return the header of the skeleton `record`, which may have several lines."""
    record = normalize_separators(record).rstrip()
    is_pretty_json = record.startswith("{") and record[1:].lstrip(" \r").startswith("\n")
    first_line = record if is_pretty_json else record.partition("\n")[0].rstrip()
    header = _parse_layers(first_line, columns)
    if len(first_line) < len(record) and not header.request:
        header = select_message_line(record, header, partial(_parse_layers, columns=columns))
    return header if header.message_start < header.message_end else header._replace(message_start=0)


def _parse_layers(line: str, columns: HeaderColumns, depth: int = 0) -> Header:
    """Return the header of a single line that is inside `depth` other layers."""
    if depth == MAX_LAYER_DEPTH:
        return Header(0, len(line))
    is_json = bool(_JSON_START.match(line))
    if is_json or _PAIR_START.match(line):
        header, has_message_field = parse_structured_record(line, is_json)
        if has_message_field:
            return _parse_message_field(line, header, columns, depth)
        if is_json or header.message_start or header.is_record or header.request:
            return header
    if envelope := parse_envelope(line):
        return _parse_message(line, envelope, columns, depth)
    header = parse_text_header(line[:MAX_HEADER_CHARS], columns, is_nested=depth > 0)
    header = header._replace(message_end=len(line))
    start = header.message_start
    if start and any(pattern.match(line, start) for pattern in (_JSON_START, _PAIR_START, _TIMESTAMP_START)):
        return _parse_message(line, header, columns, depth)
    if not header.level:
        header = header._replace(level=infer_message_level(line, start, len(line)))
    return parse_request(line, header, columns)


def _parse_message(line: str, outer: Header, columns: HeaderColumns, depth: int) -> Header:
    inner = _parse_layers(line[outer.message_start : outer.message_end], columns, depth + 1)
    return outer.nest_header(inner, line, outer.message_start)


def _parse_message_field(line: str, outer: Header, columns: HeaderColumns, depth: int) -> Header:
    """Parse the first line of a message field, which in a container log has a header of its own."""
    start = outer.message_start
    text = line[start : outer.message_end]
    if "\\" in text:
        text = match[0] if (match := _ESCAPED_LINE.match(text)) and match[0].strip() else text
        # Unescape quotes and tabs, with padding that preserves every offset.
        text = _OPENING_QUOTE.sub(' "', text).replace('= "', '=" ').replace('\\"', '" ').replace("\\t", " \t")
    has_own_header = outer.level and outer.timestamp_layout.word_index >= 0
    if has_own_header and not text.startswith(("{", "0", "[0")):
        return outer._replace(message_end=start + len(text))
    inner = _parse_layers(text.rstrip(), columns, depth + 1)
    return outer.nest_header(inner, line, start)
