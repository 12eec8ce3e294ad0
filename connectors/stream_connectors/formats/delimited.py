"""Delimited tables (CSV, TSV): split a chunk into records and parse them with pyarrow."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stream_connectors.contract import ReadOptions, Reject
from stream_connectors.formats.charsets import sanitize_utf8
from stream_connectors.formats.dialects import WHITESPACE_DELIMITER, is_other_header, parse_row_cells
from stream_connectors.formats.footers import FOOTER_SCAN_ROWS, count_footer_rows
from stream_connectors.formats.framing import (
    Bools,
    ChunkEnd,
    FramedRecords,
    build_binary_array,
    find_line_offsets,
    get_first_bytes,
    get_value_buffer,
    get_value_offsets,
    to_numpy_mask,
)
from stream_connectors.formats.layout import LayoutChange, ParseResult, TextFormat, find_trailing_misfits
from stream_connectors.formats.patterns import FALSE_VALUES, TRUE_VALUES
from stream_connectors.formats.quoting import QuoteScanner
from stream_connectors.formats.redaction import redact_cells
from stream_connectors.formats.type_inference import convert_cells, is_ignored, is_normalized_text
from stream_connectors.missing_values import MISSING_TEXT_VALUES
from stream_connectors.schema import concat_batches, insert_null_rows, match_name_case

_ARROW_TYPES = {
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "time": pa.timestamp("us"),
}
_MIN_LONG_CELL_BYTES = 24
_BLOCK_BYTES = 1 << 18
_MAX_PATTERN_COLUMNS = 500
"""RE2 limits repetition counts and the size of a compiled pattern."""
_MAX_HEADER_CANDIDATES = 1000
"""Bounds the rows of a chunk that are split in Python."""


class DelimitedFormat(TextFormat):
    """Parses the table that `details`, from `detect_dialect`, describes."""

    def __init__(self, details: dict[str, Any], options: ReadOptions) -> None:
        super().__init__()
        self.column_names = match_name_case(details["names"], options.columns)
        self.ignored_indices = [
            j for j, name in enumerate(self.column_names) if is_ignored(name, options.ignore)
        ]
        self.inferred_types: list[str] = details["kinds"]
        self.delimiter: str = details["delimiter"]
        self.decimal_separator: str | None = details["decimal"]
        self.header_line: bytes = details["header"].encode()
        self.totals_row: list[str] | None = details.get("sums")
        self.quote_scanner = QuoteScanner(self.delimiter, details["quoted"])
        self.arrow_types = [_ARROW_TYPES.get(column_type, pa.string()) for column_type in self.inferred_types]
        """The types that pyarrow has been able to convert directly so far."""
        self.has_nullable_text = not {"verbatim", "key"} & set(self.inferred_types)
        self.empty_row_pattern = rf'^(?:[\s{re.escape(self.delimiter)}]|"")*$'

    def frame_records(self, data: bytes, chunk_end: ChunkEnd) -> FramedRecords:
        offsets = find_line_offsets(data, chunk_end)
        lines = self.quote_scanner.find_record_starts(data, offsets, chunk_end)
        lines, offsets = (np.arange(len(offsets)), offsets) if lines is None else (lines, offsets[lines])
        records = FramedRecords(
            build_binary_array(data, offsets), lines[:-1], offsets[:-1], int(offsets[-1]), int(lines[-1])
        )
        if len(records.text):
            records = records.drop_records(self._find_non_record_rows(records.text))
        if chunk_end is ChunkEnd.END and (footer_row_count := self._count_footer_rows(records.text)):
            suffix = " and the rows below it" * (footer_row_count > 1)
            self.notices.append(f"skipped the final totals row{suffix}")
            records = records.drop_records(
                np.arange(len(records.text)) >= len(records.text) - footer_row_count
            )
        return records

    def find_layout_change(self, data: bytes, framed: FramedRecords) -> LayoutChange | None:
        """Return the rows from another header on, or else the final rows if their cell count differs."""
        if not len(framed.text):
            return None
        header_offsets = self._iter_header_offsets(framed)
        if (start := next(header_offsets, None)) is not None:
            stop = next(header_offsets, framed.consumed_bytes)
            repeated_header_offset = data.find(b"\n" + self.header_line, start, stop) + 1
            return LayoutChange(start, repeated_header_offset or stop, has_header=True)
        cells = self._split_row(framed.text[-1].as_py())
        if len(cells) >= len(self.column_names) and not any(cells[len(self.column_names) :]):
            return None
        fit_mask = to_numpy_mask(pc.match_substring_regex(framed.text, self._build_row_pattern()))
        return find_trailing_misfits(framed, fit_mask) if self.delimiter != WHITESPACE_DELIMITER else None

    def _iter_header_offsets(self, framed: FramedRecords) -> Iterator[int]:
        """Yield the offset of each row that lists the columns in another order, or with others."""
        if not self.header_line:
            return
        content = np.frombuffer(framed.text.buffers()[2], np.uint8)
        starts = get_value_offsets(framed.text)[:-1]
        starts = starts + (content.take(starts) == ord('"'))
        indices = np.flatnonzero(self._name_prefix_mask[0].take(content.take(starts, mode="clip")))
        indices = indices[self._name_prefix_mask[1].take(content.take(starts[indices] + 1, mode="clip"))]
        end_mask = np.zeros(len(indices), np.bool_)
        for length in {len(prefix) for prefix in self._header_prefixes} if len(indices) else ():
            last_bytes = content.take(starts[indices] + length - 1, mode="clip")
            end_mask |= (last_bytes == ord(self.delimiter)) | (last_bytes == ord('"'))
        if not len(indices := indices[end_mask]):
            return
        name_mask = pc.match_substring_regex(framed.text.take(indices), self._header_pattern)
        for index in indices[to_numpy_mask(name_mask)][:_MAX_HEADER_CANDIDATES].tolist():
            if is_other_header(self._split_row(framed.text[index].as_py()), self._header_cells):
                yield int(framed.start_offsets[index])

    @cached_property
    def _header_cells(self) -> list[str]:
        return self._split_row(self.header_line)

    @cached_property
    def _header_prefixes(self) -> list[bytes]:
        """Each name of the header, with the delimiter or quote that follows it at the start of a row."""
        names = [name.encode() for name in self._header_cells[:_MAX_PATTERN_COLUMNS] if name]
        return [name + suffix for name in names for suffix in (self.delimiter.encode(), b'"')]

    @cached_property
    def _name_prefix_mask(self) -> Bools:
        """For the first and the second byte of a row, the values with which a header may start."""
        mask = np.zeros((2, 256), np.bool_)
        for prefix in self._header_prefixes:
            mask[[0, 1], list(prefix[:2])] = True
        return mask

    @cached_property
    def _header_pattern(self) -> str:
        escaped_prefixes = ("".join(f"\\x{byte:02x}" for byte in prefix) for prefix in self._header_prefixes)
        return f'^"?(?:{"|".join(escaped_prefixes)})'

    def _split_row(self, row: bytes) -> list[str]:
        return parse_row_cells([row.decode(errors="replace")], 0, self.delimiter)[0]

    def _find_non_record_rows(self, text: pa.Array) -> Bools:
        """Return a mask of empty rows and of repeated headers, as in concatenated files."""
        first_bytes = get_first_bytes(text)
        offsets = get_value_offsets(text)
        drop_mask = np.zeros(len(text), np.bool_)
        candidate_indices = np.flatnonzero((first_bytes <= ord('"')) | (first_bytes == ord(self.delimiter)))
        second_bytes = np.frombuffer(text.buffers()[2], np.uint8).take(
            offsets[candidate_indices] + 1, mode="clip"
        )
        if len(
            candidate_indices := candidate_indices[
                (first_bytes[candidate_indices] != ord('"')) | (second_bytes == ord('"'))
            ]
        ):
            drop_mask[candidate_indices] = to_numpy_mask(
                pc.match_substring_regex(text.take(candidate_indices), self.empty_row_pattern)
            )
        for header in (self.header_line, b"\xef\xbb\xbf" + self.header_line) if self.header_line else ():
            candidate_indices = np.flatnonzero(first_bytes == header[0])
            extra_lengths = offsets[candidate_indices + 1] - offsets[candidate_indices] - len(header)
            if len(candidate_indices := candidate_indices[(extra_lengths >= 0) & (extra_lengths <= 2)]):
                drop_mask[candidate_indices] |= to_numpy_mask(
                    pc.starts_with(text.take(candidate_indices), header)
                )
        return drop_mask

    def _count_footer_rows(self, text: pa.Array) -> int:
        if {"integer", "number"}.isdisjoint(self.inferred_types):
            return 0
        rows = [self._split_row(row) for row in text[-FOOTER_SCAN_ROWS:].to_pylist()]
        return count_footer_rows(rows, self.totals_row)

    def parse_records(self, text: pa.Array) -> ParseResult:
        """Parse with pyarrow. On failure, repair irregular rows, then bisect to isolate invalid ones."""
        rows = text
        if self.delimiter == WHITESPACE_DELIMITER and _is_aligned(get_value_buffer(text).to_pybytes()):
            rows = pc.replace_substring_regex(text, r"[ \t]+", " ")
            rows = pc.replace_substring_regex(rows, r"^ ?((?s:.*?)) ?\r?\n?$", "\\1\n")
        records = self._parse_rows(rows) if self._has_closed_quotes(rows[-1].as_py()) else None
        if records is not None:
            return records, []
        rows, parse_errors = self._repair_rows(rows)
        rejects = [
            Reject(
                row_index,
                cause,
                self.redact_record(text[row_index].as_py().decode(errors="replace").rstrip()),
            )
            for row_index, cause in parse_errors
        ]
        records = self._parse_rows(rows) if len(rows) else None
        if records is None and len(rows) and len(text) > 1:
            halves = [self.parse_records(text[: len(text) // 2]), self.parse_records(text[len(text) // 2 :])]
            second_half_rejects = [reject._replace(at=reject.at + len(text) // 2) for reject in halves[1][1]]
            return concat_batches([records for records, _ in halves]), halves[0][1] + second_half_rejects
        if records is None:
            rejects = rejects or [
                Reject(
                    0, "not a row of the table", self.redact_record(text[0].as_py().decode(errors="replace"))
                )
            ]
            return pa.record_batch({name: pa.nulls(len(text)) for name in self.column_names}), rejects
        return insert_null_rows(records, [reject.at for reject in rejects]), rejects

    def redact_record(self, text: str) -> str:
        if not self.ignored_indices:
            return text
        is_aligned = self.delimiter == WHITESPACE_DELIMITER
        delimiter = r"[ \t]+" if is_aligned else re.escape(self.delimiter)
        quoted_cell = rf'"(?:[^"]|"")*+"(?={delimiter}|$)'
        cell_pattern = rf" *{quoted_cell}|(?P<unclosed> *\".*)|" * self.quote_scanner.is_enabled
        pattern = rf"(?s){delimiter}({cell_pattern}(?:(?!{delimiter}).)*)"
        matches = list(
            re.finditer(pattern, self.delimiter + (text.strip() if is_aligned else text).rstrip("\r\n"))
        )
        is_truncated = bool(matches[-1].groupdict().get("unclosed"))
        cells = [match[1] for match in matches]
        return self.delimiter.join(
            redact_cells(cells, self.ignored_indices, len(self.column_names), is_truncated)
        )

    def _has_closed_quotes(self, row: bytes) -> bool:
        """Return whether all quotes are closed: pyarrow accepts the end of input as a closing quote."""
        return not row.count(b'"') % 2 or bool(self.quote_scanner.split_cells(row))

    def _repair_rows(self, text: pa.Array) -> tuple[pa.Array, list[tuple[int, str]]]:
        """Return the valid rows, requoted for pyarrow, and the (index, cause) of each invalid row."""
        rows = text.to_pylist()
        parse_errors = []
        for row_index in np.flatnonzero(
            ~to_numpy_mask(pc.match_substring_regex(text, self._build_row_pattern()))
        ).tolist():
            cells = self.quote_scanner.split_cells(rows[row_index])
            while len(cells) > len(self.column_names) and not cells[-1]:
                cells.pop()
            rows[row_index] = (
                self.delimiter.encode().join(cells) + b"\n" if len(cells) == len(self.column_names) else None
            )
            if rows[row_index] is None:
                count_mismatch = f"{len(cells)} cell{'s' * (len(cells) > 1)}, not {len(self.column_names)}"
                parse_errors.append((row_index, count_mismatch if cells else "a quote is not closed"))
        return pa.array(filter(None, rows), pa.large_binary()), parse_errors

    def _build_row_pattern(self) -> str:
        """Return a pattern for rows that need no repair. For a very wide table, it matches no row."""
        delimiter_pattern = re.escape(self.delimiter)
        cell_pattern = (
            rf'(?:"(?:[^"]|"")*"|[^"\r\n{delimiter_pattern}]*)'
            if self.quote_scanner.is_enabled
            else rf"[^\r\n{delimiter_pattern}]*"
        )
        return (
            rf"^(?:{cell_pattern}{delimiter_pattern}){{{len(self.column_names) - 1}}}{cell_pattern}\r?\n$"
            if len(self.column_names) < _MAX_PATTERN_COLUMNS
            else "^$"
        )

    def _parse_rows(self, rows: pa.Array) -> pa.RecordBatch | None:
        """Return the typed columns, or None if a row has the wrong number of cells."""
        data = get_value_buffer(rows) if self.is_ascii else sanitize_utf8(rows)
        is_direct_conversion = True
        block_size = self._compute_block_size(rows, data)
        while True:
            try:
                table = self._read_csv_table(
                    data,
                    block_size,
                    self.arrow_types if is_direct_conversion else [pa.string()] * len(self.arrow_types),
                )
                break
            except pa.ArrowInvalid as error:
                column_match = re.match(r"In CSV column #(\d+)", str(error))
                if not (column_match and is_direct_conversion):
                    return None
                # An integer column may become float; any other is read as text from now on.
                j = int(column_match[1])
                self.arrow_types[j] = (
                    self.arrow_types[j] if self.arrow_types[j] == pa.int64() else pa.string()
                )
                is_direct_conversion = False
        if table.num_rows != len(rows):
            return None
        columns = [
            self._convert_column(
                column_type, column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            )
            for column_type, column in zip(self.inferred_types, table.columns, strict=True)
        ]
        if not is_direct_conversion:
            for j, column in enumerate(columns):
                self.arrow_types[j] = (
                    column.type if self.arrow_types[j] == pa.int64() else self.arrow_types[j]
                )
        return pa.record_batch(columns, names=self.column_names)

    def _compute_block_size(self, rows: pa.Array, data: pa.Buffer) -> int:
        """Return pyarrow's block size. It reads long cells 3x faster in a block that starts within a row."""
        if len(data) < _MIN_LONG_CELL_BYTES * len(rows) * len(self.column_names):
            return len(data) + 1
        # A row must fit in a block, and each invalid byte becomes a three-byte U+FFFD.
        return max(_BLOCK_BYTES, 4 * int(np.diff(get_value_offsets(rows)).max()))

    def _convert_column(self, column_type: str, cells: pa.Array) -> pa.Array:
        if not pa.types.is_string(cells.type):
            return cells
        if column_type == "text" and self.has_nullable_text and is_normalized_text(cells, self.is_ascii):
            return cells
        return convert_cells(cells, column_type, self.decimal_separator)

    def _read_csv_table(self, data: pa.Buffer, block_size: int, types: list[pa.DataType]) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=self.column_names, block_size=block_size),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char=self.quote_scanner.is_enabled and '"',
                newlines_in_values=block_size <= len(data),
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict(zip(self.column_names, types, strict=True)),
                null_values=sorted(MISSING_TEXT_VALUES),
                strings_can_be_null=self.has_nullable_text,
                true_values=TRUE_VALUES,
                false_values=FALSE_VALUES,
                decimal_point=self.decimal_separator or ".",
                check_utf8=False,
            ),
        )


def _is_aligned(data: bytes) -> bool:
    """Return whether `data` has whitespace other than single spaces between cells."""
    return (
        data.startswith(b" ")
        or data.endswith(b" ")
        or any(whitespace in data for whitespace in (b"\t", b"  ", b"\n ", b" \n", b" \r"))
    )
