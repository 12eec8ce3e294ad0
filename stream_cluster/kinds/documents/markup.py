"""Removal of HTML and links from a column of text, and decoding of its character references."""

from functools import cache
from html.entities import name2codepoint
from typing import Any

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Bytes, Ints
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kernels.simd_bytes import BLOCK_BYTES, count_trailing_zeros, load_int64, match_byte_range
from stream_cluster.tabular.columns import get_text_buffers

_MAX_NAME_BYTES = 8
"""A name is packed into a little-endian integer."""
_SCRIPT, _STYLE, _COMMENT, _CDATA = (
    int.from_bytes(name, "little") for name in (b"script", b"style", b"<!--", b"<![CDATA")
)
_SPACE, _HASH, _AMPERSAND, _SLASH, _COLON, _SEMICOLON, _LESS, _EQUALS, _GREATER, _QUESTION = b" #&/:;<=>?"
_EXCLAMATION, _HYPHEN, _UNDERSCORE, _DOUBLE_QUOTE, _CLOSING_PARENTHESIS = b'!-_")'
_LOWER_CASE_BIT = 32


def strip_markup(texts: pa.Array) -> pa.Array:
    """Return binary texts without tags, comments, scripts, styles and URLs, padded to their lengths.

    Stripping the result, or a prefix of it, changes nothing. A null becomes empty.
    """
    data, offsets = get_text_buffers(texts)
    text = np.concatenate([data[offsets[0] : offsets[-1]], np.zeros(BLOCK_BYTES, np.uint8)])
    offsets = offsets - offsets[0]
    _strip_rows(text, offsets, *_build_entity_table())
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text[:-BLOCK_BYTES])]
    return pa.Array.from_buffers(pa.large_binary(), len(texts), buffers)


@cache
def _build_entity_table() -> tuple[Ints, Ints]:
    """Return the packed names of HTML 4's entities, the commonest first, and their code points."""
    entities = sorted((name2codepoint | {"apos": 39}).items(), key=lambda entity: entity[1])
    names = [int.from_bytes(name.encode(), "little") for name, _ in entities]
    return np.array(names), np.array([code_point for _, code_point in entities])


@inline
def _is_letter(byte: int) -> bool:
    return 97 <= byte | _LOWER_CASE_BIT <= 122


@inline
def _is_name_byte(byte: int) -> bool:
    return _is_letter(byte) or 48 <= byte <= 57


@inline
def _is_url_byte(byte: int) -> bool:
    is_delimiter = (byte == _LESS) | (byte == _GREATER) | (byte == _DOUBLE_QUOTE)
    return _SPACE < byte < 127 and not is_delimiter and byte != _CLOSING_PARENTHESIS


@inline
def _read_name(text: Bytes, start: int, end: int, case_bit: int) -> tuple[int, int]:
    """Return the packed name at `start` (0 if it is too long), and its end."""
    name: Any = 0
    stop = start
    while stop < end and _is_name_byte(text[stop]):
        name |= (np.int64(text[stop]) | case_bit) << 8 * min(stop - start, _MAX_NAME_BYTES - 1)
        stop += 1
    return name if stop - start <= _MAX_NAME_BYTES else 0, stop


@kernel
def _find_tag_end(text: Bytes, start: int, end: int) -> int:
    """Return the end of the tag, comment, script or style that opens at `start`, or `start` if none does."""
    if load_int64(text, start) == _CDATA and start + 9 <= end:
        return start + 9
    if load_int64(text, start) & 0xFFFFFFFF == _COMMENT and start + 4 <= end:
        for stop in range(start + 4, end):
            if text[stop] == _GREATER and text[stop - 1] == _HYPHEN and text[stop - 2] == _HYPHEN:
                return stop + 1
        return end
    is_declaration = text[start + 1] == _EXCLAMATION or text[start + 1] == _QUESTION
    name_start = start + 1 + (is_declaration or text[start + 1] == _SLASH)
    if not _is_letter(text[name_start]):
        return start
    name, stop = _read_name(text, name_start, end, _LOWER_CASE_BIT)
    while stop < end and (_is_name_byte(text[stop]) or text[stop] == _HYPHEN or text[stop] == _COLON):
        stop += 1
    if text[stop] > _SPACE and text[stop] != _GREATER and text[stop] != _SLASH:
        return start
    # Words without an attribute value are prose, as in "a<b and c>d".
    has_words = has_value = False
    while stop < end and text[stop] != _GREATER and text[stop] != _LESS:
        has_words |= text[stop] > _SLASH
        has_value |= text[stop] == _EQUALS
        stop += 1
    if stop >= end or text[stop] == _LESS or (has_words and not has_value and not is_declaration):
        return start
    if name_start == start + 1 and (name == _SCRIPT) | (name == _STYLE):
        for offset in range(stop, end - 2):
            is_closing_tag = text[offset] == _LESS and text[offset + 1] == _SLASH
            if is_closing_tag and _read_name(text, offset + 2, end, _LOWER_CASE_BIT)[0] == name:
                return offset
    return stop + 1


@inline
def _read_reference(text: Bytes, start: int, end: int, names: Ints, code_points: Ints) -> tuple[int, int]:
    """Return the code point of the character reference at `start` and its end, which is `start` for none."""
    is_numeric = text[start + 1] == _HASH
    name, stop = _read_name(text, start + 1 + is_numeric, end, 0)
    if stop >= end or text[stop] != _SEMICOLON or name == 0:
        return 0, start
    if not is_numeric:
        for index in range(len(names)):
            if names[index] == name:
                return code_points[index], stop + 1
        return 0, start
    is_hexadecimal = text[start + 2] | _LOWER_CASE_BIT == 120
    code_point = 0
    for offset in range(start + 2 + is_hexadecimal, stop):
        digit = (text[offset] & 15) + 9 * _is_letter(text[offset])
        code_point = code_point * (16 if is_hexadecimal else 10) + digit
    return code_point if _SPACE < code_point < 0xD800 else _SPACE, stop + 1


@inline
def _starts_link_suffix(text: Bytes, start: int, end: int) -> bool:
    """Return whether "://" or the "?name=" of a query starts at `start`."""
    if text[start] == _COLON:
        return start + 2 < end and text[start + 1] == _SLASH and text[start + 2] == _SLASH
    stop = start + 1
    while stop < end and (_is_name_byte(text[stop]) or text[stop] == _UNDERSCORE):
        stop += 1
    return start + 1 < stop < end and text[stop] == _EQUALS


@kernel
def _strip_rows(text: Bytes, offsets: Ints, names: Ints, code_points: Ints) -> None:
    """Strip each row in place. A pass shortens it, and is repeated since references may encode markup."""
    for row in range(len(offsets) - 1):
        start = offsets[row]
        end = offsets[row + 1]
        while True:
            source = target = start
            while source < end:
                bits = match_byte_range(text, source, _LESS, _LESS)
                bits |= match_byte_range(text, source, _AMPERSAND, _AMPERSAND)
                bits |= match_byte_range(text, source, _COLON, _COLON)
                bits |= match_byte_range(text, source, _QUESTION, _QUESTION)
                count = min(count_trailing_zeros(bits) if bits else BLOCK_BYTES, end - source)
                if target < source:
                    for offset in range(count):
                        text[target + offset] = text[source + offset]
                source += count
                target += count
                if source == end or not bits:
                    continue
                byte = text[source]
                code_point = _SPACE
                stop = source
                if byte == _LESS:
                    stop = _find_tag_end(text, source, end)
                elif byte == _AMPERSAND:
                    code_point, stop = _read_reference(text, source, end, names, code_points)
                elif _starts_link_suffix(text, source, end):
                    while target > start and (
                        _is_letter(text[target - 1]) if byte == _COLON else _is_url_byte(text[target - 1])
                    ):
                        target -= 1
                    while stop < end and _is_url_byte(text[stop]):
                        stop += 1
                if stop == source:
                    code_point = byte
                    stop += 1
                source = stop
                # Encode as UTF-8, which is always shorter than the reference.
                length = 1 + (code_point >= 0x80) + (code_point >= 0x800)
                for offset in range(length - 1, 0, -1):
                    text[target + offset] = 0x80 | code_point & 0x3F
                    code_point >>= 6
                text[target] = code_point | (0xF00 >> length & 0xFF) * (length > 1)
                target += length
            if target == end:
                break
            for offset in range(target, end):
                text[offset] = _SPACE
            end = target
