"""Detect text encodings, transcode to UTF-8, and map UTF-8 lengths back to file offsets."""

import codecs

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_connectors.formats.framing import (
    ChunkEnd,
    build_binary_array,
    find_line_offsets,
    get_value_buffer,
    to_numpy_mask,
)
from stream_connectors.formats.layout import DETECTION_PREFIX_BYTES, TextLayout

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_CODE_PAGES = ["cp1252", "cp1251", "cp1250", "cp1253", "cp1254", "cp1255", "cp1256", "koi8_r", "cp866"]
_CODE_PAGES += ["cp932", "gb18030", "big5", "cp949"]
_MAX_SAMPLE_BYTES = 1 << 15
"""Bounds the time that encoding detection takes."""
_MULTIBYTE_CHARACTER = r"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})[\x80-\xbf]"
_UTF8_LINE_PATTERN = rf"^[\x00-\x7f]*(?:{_MULTIBYTE_CHARACTER}[\x00-\x7f]*)+$"
"""Matches a line of UTF-8 that is not pure ASCII."""


def get_declared_encoding(prefix: bytes, requested_encoding: str | None) -> tuple[str | None, int]:
    """Return the encoding given by a byte-order mark or by the user, and the length of the mark.

    UTF-16 without a mark is recognized by its NUL bytes. The encoding is None if nothing declares it.
    """
    for bom, encoding in _BYTE_ORDER_MARKS.items():
        if prefix.startswith(bom) and (encoding == "utf-8" or b"\0" in prefix or not requested_encoding):
            return encoding, len(bom)
    name = requested_encoding and codecs.lookup(requested_encoding).name.removesuffix("-sig")
    if name in ("utf-16", "utf-32"):
        return f"{name}-le", 0
    if (
        name is None
        and b"\0" in prefix[:2]
        and (b"\n\0" in prefix or b"\0\n" in prefix)
        and b"\0\0" not in prefix
    ):
        return "utf-16-le" if prefix[0] else "utf-16-be", 0
    return name, 0


def resolve_encoding(layout: TextLayout, data: bytes, notes: list[str]) -> None:
    """Set `layout.encoding` from `data`, the first chunk that is not pure ASCII."""
    layout.encoding = guess_encoding(data)
    layout.is_encoding_guessed = True
    if layout.encoding != "utf-8":
        notes.append(f"not valid UTF-8, read as {layout.encoding}; override with --encoding")


def guess_encoding(data: bytes) -> str:
    """Return the encoding that chardet detects in the non-ASCII lines of `data`.

    Mostly valid UTF-8 is not passed to it: it decodes strictly, so one truncated character in a log would
    select a legacy code page for the entire file.
    """
    sample = b"\n".join(line for line in data.split(b"\n") if not line.isascii())[:_MAX_SAMPLE_BYTES]
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample)
    invalid_count = len(text) - len(text.encode(errors="ignore").decode())
    if 2 * invalid_count <= len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8"
    import chardet

    return codecs.lookup(chardet.detect(sample, include_encodings=_CODE_PAGES)["encoding"] or "utf-8").name


def find_encoding_change(raw: bytes, layout: TextLayout) -> tuple[int, str] | None:
    """Return the index of the first line that contradicts a guessed encoding, and the guess from there on.

    Valid UTF-8 contradicts a code page, and invalid bytes contradict UTF-8. None means that the guess holds.
    """
    if not layout.is_encoding_guessed or layout.bare_returns or raw.isascii():
        return None
    if layout.encoding != "utf-8":
        offsets = find_line_offsets(raw, ChunkEnd.END)
        lines = build_binary_array(raw, offsets)
        misfit_indices = np.flatnonzero(to_numpy_mask(pc.match_substring_regex(lines, _UTF8_LINE_PATTERN)))
        if not len(misfit_indices):
            return None
        line_offset = int(offsets[misfit_indices[0]])
    elif _is_utf8(pa.py_buffer(raw)[: raw.rfind(b"\n") + 1]):
        return None
    else:
        try:
            codecs.utf_8_decode(raw)
            return None
        except UnicodeDecodeError as error:
            line_offset = raw.rfind(b"\n", 0, error.start) + 1
    encoding = guess_encoding(raw[line_offset : line_offset + DETECTION_PREFIX_BYTES])
    if (encoding == "utf-8") == (layout.encoding == "utf-8"):
        return None
    return raw.count(b"\n", 0, line_offset), encoding


def transcode_to_utf8(raw: bytes, layout: TextLayout) -> bytes:
    """Return `raw` as UTF-8. A transcoded chunk omits an incomplete final character."""
    encoding = layout.encoding or "utf-8"
    if encoding != "utf-8" and (encoding.startswith("utf") or not raw.isascii()):
        raw = codecs.getincrementaldecoder(encoding)("replace").decode(raw).encode()
    return raw.replace(b"\r", b"\n") if layout.bare_returns else raw


def compute_raw_length(data: bytes, length: int, layout: TextLayout) -> int:
    """Return the number of file bytes that were transcoded to `data[:length]`."""
    encoding = layout.encoding or "utf-8"
    if encoding == "utf-8":
        return length
    text = data[:length].decode(errors="ignore")
    return len((text if encoding.startswith("utf") else text.replace("\ufffd", "?")).encode(encoding))


def sanitize_utf8(text: pa.Array) -> pa.Buffer:
    """Return the concatenated values of `text`, with invalid UTF-8 replaced by U+FFFD."""
    data = get_value_buffer(text)
    return data if _is_utf8(data) else pa.py_buffer(data.to_pybytes().decode(errors="replace").encode())


def _is_utf8(data: pa.Buffer) -> bool:
    try:
        build_binary_array(data, np.array([0, len(data)])).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True
