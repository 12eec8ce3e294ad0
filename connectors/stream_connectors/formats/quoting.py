"""Find the lines that start a record in a delimited table whose quoted cells may contain line breaks."""

import re

import numpy as np
from numpy.typing import NDArray

from stream_connectors.formats.bitmaps import build_bitmap, compute_prefix_parity, find_set_bits
from stream_connectors.formats.framing import ChunkEnd, Ints

MAX_QUOTED_LINES = 10_000
"""A quote that remains open for more lines is treated as unbalanced."""
_QUOTE = ord('"')


class QuoteScanner:
    """Applies RFC 4180 quoting, and confines the effect of an unbalanced quote to its own line."""

    def __init__(self, delimiter: str, is_enabled: bool) -> None:
        self.is_enabled = is_enabled
        self.delimiter = delimiter.encode()
        delimiter_pattern = re.escape(self.delimiter)
        cell = rb'(?: *"(?:[^"]++|"")*+" *|(?! *")[^%s\n]*+)' % delimiter_pattern
        self.lenient_cell_pattern = re.compile(
            rb'(?: *"(?:[^"]++|"")*+"|(?! *"))[^%s\n]*+' % delimiter_pattern
        )
        """As in pyarrow, text may follow the closing quote."""
        self.row_pattern = re.compile(rb"%s(?:%s%s)*+\r?(?:\n|\Z)" % (cell, delimiter_pattern, cell))
        self.unterminated_row_pattern = re.compile(
            rb'(?:%s%s)*+ *"(?:[^"]++|"")*+\Z' % (cell, delimiter_pattern)
        )
        self.boundary_byte_mask = np.zeros(256, np.bool_)
        self.boundary_byte_mask[list(b'"\r\n' + self.delimiter)] = True

    def find_record_starts(self, data: bytes, line_offsets: Ints, chunk_end: ChunkEnd) -> Ints | None:
        """Return the index of each record's first line, then that of the line after the last complete record.

        Returns None if every line is a record.
        """
        if not self.is_enabled or b'"' not in data:
            return None
        content = np.frombuffer(data, np.uint8)[: line_offsets[-1]]
        quote_bitmap = build_bitmap(content, _QUOTE)
        in_quotes_mask = compute_prefix_parity(quote_bitmap, line_offsets)
        if not in_quotes_mask.any():
            return None
        starts = np.flatnonzero(~in_quotes_mask)
        is_within_line_limit = np.diff(starts, append=len(line_offsets)).max() < MAX_QUOTED_LINES
        has_unclosed_quote = in_quotes_mask[-1] and chunk_end is ChunkEnd.END
        if (
            is_within_line_limit
            and not has_unclosed_quote
            and self._has_regular_quotes(content, find_set_bits(quote_bitmap))
        ):
            return starts
        return self._scan_lines(
            data, line_offsets, np.flatnonzero(in_quotes_mask[1:] != in_quotes_mask[:-1]), chunk_end
        )

    def split_cells(self, row: bytes) -> list[bytes]:
        """Return the cells of `row`, quoted for pyarrow, or an empty list if the quoting is invalid."""
        row = row.rstrip(b"\r\n")
        cells = []
        start = 0
        if not self.is_enabled:
            return row.replace(b"\r", b" ").split(self.delimiter)
        while cell := self.lenient_cell_pattern.match(row, start):
            value = cell[0].strip(b" ")
            cells.append(value if value[:1] in b'"' else b'"%s"' % value.replace(b'"', b'""'))
            if cell.end() == len(row):
                return cells
            if not row.startswith(self.delimiter, cell.end()):
                break
            start = cell.end() + 1
        return []

    def _has_regular_quotes(self, content: NDArray[np.uint8], quote_offsets: Ints) -> bool:
        """Return whether every quote opens a cell, closes one, or is doubled."""
        preceding_bytes = content.take(quote_offsets[::2] - 1, mode="clip")
        following_bytes = content.take(quote_offsets[1::2] + 1, mode="clip")
        return bool(
            self.boundary_byte_mask.take(preceding_bytes).all()
            and self.boundary_byte_mask.take(following_bytes).all()
        )

    def _scan_lines(
        self, data: bytes, line_offsets: Ints, odd_quote_lines: Ints, chunk_end: ChunkEnd
    ) -> Ints:
        """Find record starts sequentially: an odd quote count joins lines only if they form a valid row."""
        starts = np.ones(len(line_offsets), np.bool_)
        end = int(line_offsets[-1])
        next_unassigned_line = 0
        for line, start in zip(odd_quote_lines.tolist(), line_offsets[odd_quote_lines].tolist(), strict=True):
            if line < next_unassigned_line:
                continue
            limit = int(line_offsets[min(line + MAX_QUOTED_LINES, len(line_offsets) - 1)])
            if row := self.row_pattern.match(data, start, limit):
                next_unassigned_line = line + data.count(b"\n", start, row.end() - 1) + 1
                starts[line + 1 : next_unassigned_line] = False
            elif (
                chunk_end is not ChunkEnd.END
                and limit == end
                and self.unterminated_row_pattern.match(data, start, end)
            ):
                starts[line + 1 :] = False
                break
        return np.flatnonzero(starts)
