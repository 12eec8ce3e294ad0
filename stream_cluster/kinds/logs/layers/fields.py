"""Scan the fields of JSON objects and of `key=value` lists, which may be truncated or malformed."""

import re
from collections.abc import Iterator
from typing import NamedTuple

QUOTED_TEXT = r'"(?:[^"\\]++|\\.)*+"?'
PAIR_KEY = r"[^\W0][\w.@/-]*+|0[\w.@/-]*+"
MAX_FIELDS = 400
"""Bounds the time for one large record."""

_JSON_KEY = re.compile(
    r'"([^"\\]{1,60})"\s*:\s*(?:\{\s*"\$date"\s*:\s*)?(?:"((?:[^"\\]++|\\.)*+)"?|([\w.+-]+)|)'
)
_PAIR = re.compile(
    rf"(?<!\S)(?:\[(?=[^\s=\]]+=)(?P<bracketed_key>[^\s=\]]+)|(?P<key>{PAIR_KEY}))(?:=(?!=|>)|:(?=\"[^\"]*\"(?:;|$)))"
    rf"|{QUOTED_TEXT}|[({{]"
)
_VALUE_PART = re.compile(rf"{QUOTED_TEXT}|(?<==)'[^']*'(?!\S)|[(\[{{]|[)\]}}]|\s")
_BRACKET_PART = re.compile(rf"{QUOTED_TEXT}|[(\[{{]|[)\]}}]")


class Field(NamedTuple):
    key: str
    key_start: int
    value_start: int
    value_end: int
    """The bounds of a scalar value, without its quotes. They are equal for a JSON object or array."""
    end: int
    depth: int = 1


def scan_json_fields(text: str, start: int = 0) -> Iterator[Field]:
    """Yield the fields of the object at `start` and of its descendants."""
    depth = 0
    offset = start
    for match, _ in zip(_JSON_KEY.finditer(text, start), range(MAX_FIELDS), strict=False):
        key_start, end = match.span()
        depth += text.count("{", offset, key_start) - text.count("}", offset, key_start)
        offset = end
        value_span = match.span(match.lastindex) if match.lastindex and match.lastindex > 1 else (end, end)
        yield Field(match[1], key_start, *value_span, end, depth)
        depth += '"$date"' in match[0]


def scan_pairs(text: str, start: int = 0) -> Iterator[Field]:
    """Yield each `key=value` and `[key=value]` from `start` that is outside quotes and brackets."""
    offset = start
    for _ in range(MAX_FIELDS):
        if not (match := _PAIR.search(text, offset)):
            return
        offset = match.end()
        if key := match["key"] or match["bracketed_key"]:
            value_start = offset
            if match["key"]:
                offset = _skip_value(text, offset)
                value_end = offset - text.endswith('";', 0, offset)
            else:
                offset = skip_brackets(text, match.start())
                value_end = max(offset - 1, value_start)
            if value_end > value_start + 1 and text[value_start] == text[value_end - 1] in "\"'":
                value_start += 1
                value_end -= 1
            yield Field(key, match.start(), value_start, value_end, offset)
        elif match[0] in "({":
            end = skip_brackets(text, match.start())
            offset = end if text[end - 1] in ")}" else offset


def skip_brackets(text: str, start: int) -> int:
    """Return the offset after the bracket that closes the one at `start`, or the end of `text`."""
    depth = 0
    for match in _BRACKET_PART.finditer(text, start):
        if match[0][0] != '"':
            depth += 1 if match[0] in "([{" else -1
            if not depth:
                return match.end()
    return len(text)


def _skip_value(text: str, offset: int) -> int:
    while match := _VALUE_PART.search(text, offset):
        if match[0].isspace():
            return match.start()
        offset = skip_brackets(text, match.start()) if match[0] in "([{" else match.end()
    return len(text)
