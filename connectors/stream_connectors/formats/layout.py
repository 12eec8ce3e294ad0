"""The layout of a text input. It is detected from a sample, and stored in every position."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stream_connectors.contract import Reject
from stream_connectors.formats.framing import (
    Bools,
    ChunkEnd,
    FramedRecords,
    find_line_offsets,
    frame_nonblank_lines,
)

DETECTION_PREFIX_BYTES = 1 << 18
MAX_DETECTION_LINES = 1000
MAX_RECORD_BYTES = 1 << 24
MAX_COLUMNS = 20_000
MAX_NESTING_DEPTH = 64
SAMPLE_RECORD_COUNT = 16
"""A position has the checksums of this many records, by which a rewritten file is recognized."""
LAST_RECORD_COUNT = 3
"""It also has those of this many final records, after which reading resumes in a rewritten file."""

ParseResult = tuple[pa.RecordBatch, list[Reject]]


@dataclass
class TextLayout:
    """The field names are keys of stored positions."""

    format: str = "lines"
    """One of "lines", "delimited", "json_lines" and "json_array"."""
    encoding: str | None = None
    """None while all bytes read have been ASCII."""
    bare_returns: bool = False
    """Whether lines end with a carriage return alone."""
    start: int = 0
    """The byte offset after the byte-order mark, the title lines and the header."""
    start_line: int = 1
    details: dict[str, Any] = field(default_factory=dict)
    """Format-specific parameters."""
    is_encoding_guessed: bool = False
    """Whether neither a byte-order mark nor the user declared `encoding`, so that it may be revised."""
    sampled_bytes: int = 0
    """The length of the sample while it is too short to be conclusive, and 0 once the layout is final."""


class LayoutChange(NamedTuple):
    """The byte range of a chunk that does not fit the layout."""

    start: int
    stop: int
    has_header: bool = False
    """Whether it starts with another header of the same table."""


class TextFormat(ABC):
    """Splits a chunk of UTF-8 into records, and parses them into columns."""

    def __init__(self) -> None:
        self.notices: list[str] = []
        self.is_ascii = False
        """Whether the text is known to be ASCII, so that UTF-8 validation can be skipped."""

    def frame_records(self, data: bytes, chunk_end: ChunkEnd) -> FramedRecords:
        """Return the complete records at the start of `data`."""
        return frame_nonblank_lines(data, find_line_offsets(data, chunk_end))

    def find_layout_change(self, data: bytes, framed: FramedRecords) -> LayoutChange | None:
        """Return where the records of `data` stop fitting. It runs on every chunk, so it must be cheap."""
        return None

    def redact_record(self, text: str) -> str:
        """Return the text of a rejected record without the values of ignored columns."""
        return text

    @abstractmethod
    def parse_records(self, text: pa.Array) -> ParseResult:
        """Return one row per record, and the rejects.

        To bound memory, it may parse only the first records.
        """


def find_trailing_misfits(framed: FramedRecords, fit_mask: Bools) -> LayoutChange | None:
    """Return the range of the records after the last one that fits, if there are any."""
    fit_indices = np.flatnonzero(fit_mask)
    first_index = int(fit_indices[-1]) + 1 if len(fit_indices) else 0
    if first_index == len(fit_mask):
        return None
    return LayoutChange(int(framed.start_offsets[first_index]), framed.consumed_bytes)
