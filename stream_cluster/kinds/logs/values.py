"""Cut the wildcard values out of log messages, at the constant words of their templates."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Bools, Bytes, Ints
from stream_cluster.kernels.jit import kernel
from stream_cluster.kinds.logs.attributes import MessageSpans
from stream_cluster.kinds.logs.distance import Template
from stream_cluster.kinds.logs.lexicon import TRUNCATION_MARKER
from stream_cluster.kinds.logs.masks import restore_digits
from stream_cluster.kinds.logs.rendering import is_route

NO_VALUE, WORD_VALUE, ROUTE_VALUE, ROUTE_TEXT = range(4)
"""What precedes a literal. In a route, a literal may start inside a word."""
_ALPHANUMERIC, _CONNECTOR, _LEADING, _TRAILING, _ROUTE_END, _OPENING, _CLOSING = (
    1 << bit for bit in range(7)
)
_PUNCTUATION = b" \t\r\n=:,;|()[]{}<>\"'`\\"


def _build_byte_classes() -> Bytes:
    classes = np.zeros(256, np.uint8)
    for byte_class, members in (
        (_ALPHANUMERIC, bytes(byte for byte in range(128) if chr(byte).isalnum())),
        (_CONNECTOR, b"._-/"),
        (_LEADING, _PUNCTUATION + b"#"),
        (_TRAILING, _PUNCTUATION + b".!"),
        (_ROUTE_END, b' \t\r\n/?"\\'),
        (_OPENING, b"([{<"),
        (_CLOSING, b")]}>"),
    ):
        classes[list(members)] |= byte_class
    return classes


_BYTE_CLASSES = _build_byte_classes()


def split_values(messages: MessageSpans, template_indices: Ints, template_texts: Sequence[str]) -> pa.Array:
    """Return each message's list of values, or null if its index is -1 or it lacks a word of its template."""
    patterns = list(map(_get_literals, template_texts))
    literals = [literal for pattern in patterns for literal in pattern]
    value_counts = [sum(kind in (WORD_VALUE, ROUTE_VALUE) for kind, _ in pattern) for pattern in patterns]
    list_offsets = np.append(0, np.cumsum(np.array([*value_counts, 0], np.int64)[template_indices]))
    data = messages.data.view()
    data.flags.writeable = False
    text = np.empty(int((messages.ends - messages.starts).sum()), np.uint8)
    offsets = np.zeros(list_offsets[-1] + 1, np.int64)
    matched_mask = template_indices >= 0
    _copy_values(
        data,
        np.array(messages.starts, np.int64),
        np.array(messages.ends, np.int64),
        np.array(template_indices, np.int64),
        np.cumsum([0, *map(len, patterns)]),
        np.array([kind for kind, _ in literals], np.int64),
        np.cumsum([0, *(len(literal) for _, literal in literals)]),
        np.frombuffer(b"".join(literal for _, literal in literals), np.uint8),
        text,
        offsets,
        matched_mask,
    )
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    values = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    return pa.LargeListArray.from_arrays(list_offsets, values, mask=pa.array(~matched_mask))


@lru_cache(1 << 14)
def _get_literals(template_text: str) -> list[tuple[int, bytes]]:
    """Return the constant parts of a template, each with what precedes it. The last is empty."""
    template = Template.from_text(template_text)
    if is_route(template):
        first_part, *parts = "".join(template.words[1:-1]).encode().split(b"*")
        return [(ROUTE_TEXT, first_part), *((ROUTE_VALUE, part) for part in parts)]
    words = [restore_digits(word).removesuffix("=") for word in template.words if word != TRUNCATION_MARKER]
    has_tail = len(words) < len(template.words) or template.wildcard_types[-1]
    wildcard_types = (*template.wildcard_types[: len(words)], has_tail)
    return [
        (WORD_VALUE if wildcard_type else NO_VALUE, word.encode())
        for wildcard_type, word in zip(wildcard_types, [*words, ""], strict=True)
    ]


@kernel
def _copy_values(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    template_indices: Ints,
    template_bounds: Ints,
    kinds: Ints,
    literal_offsets: Ints,
    literals: Bytes,
    text: Bytes,
    offsets: Ints,
    matched_mask: Bools,
) -> None:
    """Write the values to `text` and `offsets`, and clear `matched_mask` where a literal is absent."""
    size = 0
    value_count = 0
    for row in range(len(starts)):
        template = template_indices[row]
        if template < 0:
            continue
        first = starts[row]
        last = ends[row]
        cursor = first
        for literal in range(template_bounds[template], template_bounds[template + 1]):
            kind = kinds[literal]
            offset = literal_offsets[literal]
            length = literal_offsets[literal + 1] - offset
            match = cursor
            if not length:
                match = last if kind < ROUTE_VALUE else cursor
                while match < last and not _BYTE_CLASSES[data[match]] & _ROUTE_END:
                    match += 1
            while length and match + length <= last:
                index = 0
                while (
                    index < length and data[np.uint64(match + index)] == literals[np.uint64(offset + index)]
                ):
                    index += 1
                if index == length:
                    is_joined = False
                    for edge, step in ((match, -1), (match + length - 1, 1)):
                        if kind < ROUTE_VALUE and data[edge] < 128 and first <= edge + step < last:
                            neighbor = edge + step
                            if _BYTE_CLASSES[data[neighbor]] & _CONNECTOR and first <= neighbor + step < last:
                                neighbor += step
                            is_joined |= _BYTE_CLASSES[data[neighbor]] & _ALPHANUMERIC > 0
                    if not is_joined:
                        break
                match += 1
            if match + length > last:
                matched_mask[row] = False
                match = cursor
                length = 0
            if WORD_VALUE <= kind <= ROUTE_VALUE:
                start = cursor
                end = match
                while start < end and _BYTE_CLASSES[data[start]] & _LEADING:
                    start += 1
                while start < end and _BYTE_CLASSES[data[end - 1]] & _TRAILING:
                    end -= 1
                depth = 0
                for index in range(start, match):
                    byte_class = _BYTE_CLASSES[data[np.uint64(index)]]
                    if index >= end and not (depth > 0 and byte_class & _CLOSING):  # keep brackets paired
                        break
                    depth += (byte_class & _OPENING > 0) - (byte_class & _CLOSING > 0)
                    text[np.uint64(size)] = data[np.uint64(index)]
                    size += 1
                value_count += 1
                offsets[value_count] = size
            cursor = match + length
