"""Recognize the output of a process that dies, and choose the line that identifies a multiline record."""

import re
from collections.abc import Callable, Iterator

from stream_cluster.kinds.logs.layers.base import LETTER, Header, skip_pattern
from stream_cluster.kinds.logs.layers.levels import CRITICAL, ERROR, LEVEL_BY_NAME
from stream_connectors.formats import log_lines

MAX_MESSAGE_LINE_INDEX = 8
"""A message is within this many lines of its header."""

_LEADING_LEVEL = re.compile(
    r"(?:##\[|::)?(?i:(error|fatal|panic|warn|warning|critical)\b ?(?:[:!\]]|\[\w+\]:))"
)
_CRASH = re.compile(log_lines.CRASH)
_EXCEPTION = re.compile(rf"{log_lines.TRACEBACK}|[\w.]+(?:Exception|Error)\b")
_TRACEBACK = re.compile(log_lines.TRACEBACK)
_FINAL_EXCEPTION = re.compile(r"(?:\w+\.)*[A-Z0]\w*(?: \[\w+\])?(?::|$)|(?:\w+\.)+\w+: ")
_SOURCE_LOCATION = re.compile(r"\S+[\w.]:0$|thread '[^']*' (?:\(0\) )?panicked at \S+:$")
"""Node.js and Rust print the location of a crash before its message."""
_CATEGORY = re.compile(r"(?:\w+\.)+[\w$<>`+]+(?:\[0\]| [\w$<>]+)?$|[A-Z]\w+\[0\]$")
"""The logger that ends the first line of a two-line event in .NET and java.util.logging."""
_STATEMENT = re.compile(r"(?:#.*\n|(?:use |SET timestamp=).*;\s*\n|\s)*")
_TAG = re.compile(r"(?:\[[^\[\]\s]*0[^\[\]\s]*\] *)*")

KEYWORDS = frozenset(re.findall(r"[a-z]{2,}", log_lines.CRASH + log_lines.TRACEBACK))


def infer_message_level(line: str, start: int, end: int) -> int:
    """Return the level that the message `line[start:end]` implies, or 0."""
    if match := _LEADING_LEVEL.match(line, start, end):
        return LEVEL_BY_NAME[match[1].lower()]
    if _CRASH.match(line, start, end):
        return ERROR if line.startswith("Exception in thread", start) else CRITICAL
    return ERROR if _EXCEPTION.match(line, start, end) else 0


def select_message_line(record: str, header: Header, parse_line: Callable[[str], Header]) -> Header:
    """Return `header`, which is that of the first line of `record`, with the message of the whole record."""
    message = record[header.message_start : header.message_end]
    first_end = record.index("\n")
    if _TRACEBACK.match(message):
        last_frame = max(record.rfind('File "'), record.rfind('File \\"'), 0)
        is_match: Callable[[str], object] = _FINAL_EXCEPTION.match
        first_end = record.find("\n", last_frame)
    elif _SOURCE_LOCATION.match(message):
        is_match = LETTER.search if message.startswith("thread") else re.compile(log_lines.EXCEPTION).match
    elif _CATEGORY.match(message) and not _EXCEPTION.match(message):
        is_match = LETTER.search
    elif not LETTER.search(message, skip_pattern(_TAG, message, 0)):
        start = skip_pattern(_STATEMENT, record, first_end)
        if record.startswith("\n#", first_end) and LETTER.search(record, start):  # a slow-query log
            return header._replace(message_start=start, message_end=len(record))
        is_match = LETTER.search
    else:
        return header
    for offset, line in _iterate_lines(record, first_end):
        inner = parse_line(line)
        start = skip_pattern(_TAG, line, inner.message_start)
        if is_match(text := line[start : inner.message_end]) and not re.match(log_lines.STACK_FRAME, text):
            return header._replace(
                message_start=offset + start,
                message_end=offset + inner.message_end,
                level=header.level or inner.level,
            )
    return header


def _iterate_lines(record: str, newline_offset: int) -> Iterator[tuple[int, str]]:
    """Yield the offset and the text of the first few lines after `newline_offset`."""
    offset = newline_offset + 1
    for line in record[offset:].split("\n", MAX_MESSAGE_LINE_INDEX)[: MAX_MESSAGE_LINE_INDEX * bool(offset)]:
        yield offset, line.rstrip()
        offset += len(line) + 1
