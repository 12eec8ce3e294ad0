"""Decode, unescape and truncate individual lines, for header inference and cluster descriptions."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.core.arrays import Bools
from stream_cluster.kinds.examples import MAX_EXAMPLE_CHARS
from stream_cluster.kinds.logs.header import HeaderColumns, parse_header
from stream_cluster.tabular.columns import get_text_buffers

MAX_RETAINED_LINE_BYTES = 8192
"""The size limit of a record in the sample or the examples."""

ANSI_COLOR_PATTERN = r"\x1b\[[0-9;?]*[A-Za-z]"
_ESCAPE = re.compile(rf"{ANSI_COLOR_PATTERN}|\\u(?!00[01]|0022|005[cC])([0-9a-fA-F]{{4}})")
_DIGIT_WORD = re.compile(r"(?<![A-Za-z0-9])([A-Za-z]*+[0-9][A-Za-z0-9]*+)")


def decode_lines(lines: pa.Array) -> list[str]:
    return [line.decode(errors="replace") for line in cast_to_binary(lines).to_pylist()]


def cast_to_binary(values: pa.Array) -> pa.Array:
    if values.type == pa.large_binary():
        return values
    data, offsets = get_text_buffers(values)
    return pa.Array.from_buffers(pa.large_binary(), len(values), [None, *map(pa.py_buffer, (offsets, data))])


def unescape_line(line: str) -> str:
    """Remove ANSI color codes and decode JSON Unicode escapes, except controls, quotes and backslashes."""
    if "\x1b" not in line and "\\u" not in line:
        return line
    text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else "", line)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def format_example_line(line: str) -> str:
    text = unescape_line(line).rstrip("\r\n")
    return text if len(text) <= MAX_EXAMPLE_CHARS else text[:MAX_EXAMPLE_CHARS] + "…"


def compute_skeleton(line: str) -> str:
    """Replace each word that contains a digit with `0`."""
    return _DIGIT_WORD.sub("0", line)


def find_message_bounds(line: str, columns: HeaderColumns) -> tuple[int, int]:
    """Return the start and end offsets of the message in an unescaped `line`."""
    parts = _DIGIT_WORD.split(line)
    skeleton = "0".join(parts[::2])
    start, end, start_placeholder_count, end_placeholder_count = _find_skeleton_bounds(skeleton, columns)
    start += len("".join(parts[1 : 2 * start_placeholder_count : 2])) - start_placeholder_count
    end += len("".join(parts[1 : 2 * end_placeholder_count : 2])) - end_placeholder_count
    return start, end


@lru_cache(256)
def _find_skeleton_bounds(skeleton: str, columns: HeaderColumns) -> tuple[int, int, int, int]:
    """Return the message's start and end in `skeleton`, and the number of placeholders before each."""
    start, end, *_ = parse_header(skeleton, columns)
    return start, end, skeleton.count("0", 0, start), skeleton.count("0", 0, end)


def compute_oversized_mask(lines: pa.Array) -> Bools:
    return np.diff(get_text_buffers(lines)[1]) > MAX_RETAINED_LINE_BYTES


def truncate_lines(lines: pa.Array) -> pa.Array:
    """Truncate each line to `MAX_RETAINED_LINE_BYTES`, preserving the start of its message."""
    if not (oversized_mask := compute_oversized_mask(lines)).any():
        return lines
    truncated_lines = [_truncate_line(lines[index].as_py()) for index in np.flatnonzero(oversized_mask)]
    return pc.replace_with_mask(lines, oversized_mask, pa.array(truncated_lines, lines.type))


def _truncate_line(line: bytes) -> bytes:
    if len(line) <= MAX_RETAINED_LINE_BYTES:
        return line
    if b'"' in line[:MAX_RETAINED_LINE_BYTES]:
        text = unescape_line(line.decode(errors="replace"))
        start, end = find_message_bounds(text, HeaderColumns())
        # Keep a message field that follows other long fields.
        if start > MAX_RETAINED_LINE_BYTES // 4 and text[start - 1] == '"':
            return f'{{"message":"{text[start:end]}'.encode()[: MAX_RETAINED_LINE_BYTES - 2] + b'"}'
    return line[:MAX_RETAINED_LINE_BYTES]
