"""Split bytes into records without creating a Python object per record."""

from enum import Enum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_connectors.formats.bitmaps import find_byte_offsets

Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


class ChunkEnd(Enum):
    """What may follow a chunk of input."""

    MORE = "more bytes may continue the last line or the last multiline record"
    PAUSE = "more bytes may continue the last line"
    END = "no bytes follow"


class FramedRecords(NamedTuple):
    """The complete records at the start of a chunk."""

    text: pa.Array
    start_lines: Ints
    """The 0-based line index of each record within the chunk."""
    start_offsets: Ints
    """The byte offset of each record within the chunk."""
    consumed_bytes: int
    """The number of bytes that the records span, including dropped lines."""
    line_count: int
    can_reframe_last: bool = True
    """Whether the bytes from the start of the last record hold that record alone."""

    def take_first(self, count: int) -> FramedRecords:
        if count >= len(self.text):
            return self
        consumed_bytes = int(self.start_offsets[count])
        line_count = int(self.start_lines[count])
        return FramedRecords(
            self.text[:count],
            self.start_lines[:count],
            self.start_offsets[:count],
            consumed_bytes,
            line_count,
        )

    def drop_records(self, drop_mask: Bools) -> FramedRecords:
        if not drop_mask.any():
            return self
        keep_mask = ~drop_mask
        return self._replace(
            text=self.text.filter(to_arrow_mask(keep_mask)),
            start_lines=self.start_lines[keep_mask],
            start_offsets=self.start_offsets[keep_mask],
        )

    def merge_continuations(self, continuation_mask: Bools) -> FramedRecords:
        """Append each record in `continuation_mask` to the record before it."""
        start_indices = np.flatnonzero(~continuation_mask)
        if len(start_indices) == len(continuation_mask):
            return self
        offsets = get_value_offsets(self.text)
        text = build_binary_array(self.text.buffers()[2], np.append(offsets[start_indices], offsets[-1]))
        return self._replace(
            text=text,
            start_lines=self.start_lines[start_indices],
            start_offsets=self.start_offsets[start_indices],
        )


def find_line_offsets(data: bytes, chunk_end: ChunkEnd) -> Ints:
    """Return the start offset of each complete line, followed by the end offset of the last."""
    newline_offsets = find_byte_offsets(data, ord("\n"))
    has_unterminated_line = chunk_end is ChunkEnd.END and bool(data) and not data.endswith(b"\n")
    offsets = np.empty(len(newline_offsets) + 1 + has_unterminated_line, np.int64)
    offsets[0] = 0
    offsets[-1] = len(data) * has_unterminated_line
    np.add(newline_offsets, 1, out=offsets[1 : len(newline_offsets) + 1])
    return offsets


def build_binary_array(data: bytes | pa.Buffer, offsets: Ints) -> pa.Array:
    """Return a zero-copy `large_binary` array of the slices of `data` between `offsets`."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def get_value_offsets(text: pa.Array) -> Ints:
    return np.frombuffer(text.buffers()[1], np.int64)[text.offset : text.offset + len(text) + 1]


def get_value_buffer(text: pa.Array) -> pa.Buffer:
    offsets = get_value_offsets(text)
    return text.buffers()[2][offsets[0] : offsets[-1]]


def to_numpy_mask(booleans: pa.Array) -> Bools:
    bits = np.unpackbits(np.frombuffer(booleans.buffers()[1], np.uint8), bitorder="little")
    return bits[booleans.offset : booleans.offset + len(booleans)].view(np.bool_)


def get_first_bytes(text: pa.Array) -> NDArray[np.uint8]:
    """Return the first byte of each value. No value may be empty."""
    return np.frombuffer(text.buffers()[2], np.uint8)[get_value_offsets(text)[:-1]]


def to_arrow_mask(mask: Bools) -> pa.Array:
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits])


def frame_nonblank_lines(data: bytes, offsets: Ints) -> FramedRecords:
    """Return one record for each line that is not blank."""
    text = build_binary_array(data, offsets)
    records = FramedRecords(text, np.arange(len(text)), offsets[:-1], int(offsets[-1]), len(text))
    if not len(text) or get_first_bytes(text).min() > ord(" "):
        return records
    return records.drop_records(to_numpy_mask(pc.ascii_is_space(text.view(pa.large_string()))))
