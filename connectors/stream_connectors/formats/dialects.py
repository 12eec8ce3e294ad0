"""Detect whether text is a delimited table, and its delimiter, header and column types."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

from stream_connectors.contract import ReadOptions, SourceError
from stream_connectors.formats.layout import MAX_COLUMNS, MAX_DETECTION_LINES, MAX_RECORD_BYTES
from stream_connectors.formats.patterns import NUMBER_PATTERN, UNIT_PATTERN
from stream_connectors.missing_values import MISSING_VALUES

WHITESPACE_DELIMITER = " "
"""As a delimiter, this means any run of spaces and tabs."""
_DELIMITERS = ("\t", ";", "|", ",", WHITESPACE_DELIMITER)
"""In order of precedence: the rarer character wins a tie, as commas also occur in numbers and text."""
_NO_DELIMITER = "\x1f"
"""The delimiter of a single-column table: a control character that does not occur in text."""
_SAMPLE_ROW_COUNT = 60
_NUMBER_OR_DATE = re.compile(rf"{NUMBER_PATTERN}|\d+[-/.:]\d+[-/.:]\d.*")
_QUOTED_TSV_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]++|"")*+(?:"([^\t\r\n]?)|\Z)')
"""The group is the character after the closing quote, unless that ends the cell.

The sample may end within a cell.
"""
_COLUMN_NAME = re.compile(r"[^\W\d][\w.()/%-]*")
_MAX_SAMPLE_COLUMNS = 200
"""Bounds the detection time for wide tables."""
_MAX_HEADER_ROW_INDEX = 30
"""Titles are short, so the header is among the first rows."""
_MAX_COLUMN_NAME_WORDS = 4
"""A cell with more words is a message rather than a column name."""
_SINGLE_CELL_ROW_WEIGHT = 0.3
"""Single-cell rows are often titles or notes, so they count less toward the column count."""
_MIN_CONSISTENCY = 0.3
"""Consistency is the fraction of rows with the modal cell count. Below this, a delimiter is incidental."""
_MIN_CONSISTENCY_BELOW_TITLE = 0.6
"""Stricter if the first row is one cell, which may be the header of a text column."""
_MIN_WHITESPACE_CONSISTENCY = 0.5
"""Stricter for whitespace, which occurs in all text."""
_MIN_UNDECLARED_CONSISTENCY = 0.8
"""Stricter for input that is not declared a table, since it may be a log."""
_MIN_NUMERIC_FRACTION = 0.5
"""Consistent rows whose cells are mostly numbers are a table."""
_STRICT_NUMERIC_FRACTION = 0.74
"""Three cells in four, for whitespace or at most two columns: `took 12 34` is a log line."""


class Dialect(NamedTuple):
    """The result of table detection. The keys of `details` are stored in positions."""

    details: dict[str, Any]
    data_offset: int | None
    """The byte offset after the header, or None if no data row has arrived yet."""


class Row(NamedTuple):
    """A parsed row, which spans the 0-based lines `start_line` to `end_line` (exclusive)."""

    cells: list[str]
    start_line: int
    """The number of lines before the row."""
    end_line: int


def detect_dialect(
    data: bytes, options: ReadOptions, is_declared_table: bool, is_complete: bool, notes: list[str]
) -> Dialect | None:
    """Return the dialect of the UTF-8 prefix `data`, or None if it is not a table.

    `is_declared_table` means that the file name or an option says so; `is_complete`, that `data` is the
    entire input. Messages for the user are appended to `notes`.
    """
    lines = list(io.StringIO(data.decode(errors="replace").replace("\0", ""), newline="\n"))
    comment_count = max(
        next((index for index, line in enumerate(lines) if not line.startswith("#")), 0) - 1, 0
    )
    lines[:comment_count] = ["\n"] * comment_count  # the last comment may be the header
    delimiter = options.delimiter or _detect_delimiter(lines)
    # Tab-separated text is often written without quoting; a quote is then an ordinary character.
    has_quoting = delimiter != "\t" or not any(_QUOTED_TSV_CELL.findall("".join(lines[:MAX_DETECTION_LINES])))
    if not has_quoting:
        lines = [line.replace('"', "”") for line in lines]
    rows = _parse_rows(lines, delimiter, MAX_DETECTION_LINES if is_declared_table else _SAMPLE_ROW_COUNT)
    rows = _select_first_table(rows)
    if not rows or not (is_declared_table or _is_table(rows, lines, delimiter, options)):
        return None
    rows = (
        rows if is_declared_table else _select_first_table(_parse_rows(lines, delimiter, MAX_DETECTION_LINES))
    )
    column_count = _infer_column_count(rows)
    if column_count > MAX_COLUMNS:
        raise SourceError(f"{column_count:,} columns exceed the limit of {MAX_COLUMNS:,}")
    header_index = _find_header_row(rows, column_count, options)
    first_row_index = (
        header_index + 1 if header_index is not None else _find_first_table_row(rows, column_count)
    )
    if not is_complete and first_row_index == len(rows):
        return Dialect({}, None)
    if header_index is not None and _is_units_row(rows[first_row_index : first_row_index + 2]):
        first_row_index += 1
        notes.append("skipped the units row below the header")
    body_rows = [row.cells for row in rows[first_row_index:] if len(row.cells) == column_count]
    body_rows = (
        body_rows
        if header_index is None
        else [cells for cells in body_rows if cells != rows[header_index].cells]
    )
    names = _build_column_names(
        None if header_index is None else rows[header_index].cells, column_count, body_rows
    )
    title_count = comment_count + (first_row_index if header_index is None else header_index)
    notes += (
        [f"skipped {title_count} title line{'s' * (title_count > 1)} above the table"] if title_count else []
    )
    if header_index is None and options.header is None:
        notes.append("no header line detected, so the columns are x0, x1, ...; override with --header yes")
    from stream_connectors.formats.footers import find_totals_row
    from stream_connectors.formats.type_inference import infer_column_types

    columns = {name: [row[j] for row in body_rows] for j, name in enumerate(names)}
    column_types, decimal_separator = infer_column_types(columns, delimiter, options, notes)
    details: dict[str, Any] = {
        "delimiter": delimiter,
        "quoted": has_quoting,
        "names": names,
        "kinds": column_types,
        "decimal": decimal_separator,
    }
    if is_complete and len(rows) < MAX_DETECTION_LINES:
        details["sums"] = find_totals_row(body_rows, column_types, decimal_separator)
    skipped_line_count = rows[first_row_index - 1].end_line if first_row_index else 0
    parts = data.split(b"\n", skipped_line_count)
    details["header"] = (
        ""
        if header_index is None
        else "".join(lines[rows[header_index].start_line : rows[header_index].end_line]).strip("\r\n")
    )
    return Dialect(details, len(data) - len(parts[-1]) if len(parts) > skipped_line_count else len(data))


def is_other_header(cells: list[str], header_cells: list[str]) -> bool:
    """Return whether `cells` differ from `header_cells`, but are distinct words that include most of them."""
    shared_count = len({*cells} & {*header_cells})
    return (
        shared_count >= max(2, min(len(cells), len(header_cells)) / 2)
        and cells != header_cells
        and len({*cells}) == len(cells)
        and all(map(_is_word, cells))
    )


def _select_first_table(rows: list[Row]) -> list[Row]:
    """Return the rows before a second header, as in concatenated exports whose columns differ."""
    if len(rows) < 3 or not (
        all(map(_is_word, rows[0].cells)) and any(map(_is_number_or_date, rows[1].cells))
    ):
        return rows
    header_indices = (index for index, row in enumerate(rows) if is_other_header(row.cells, rows[0].cells))
    return rows[: next(header_indices, None)]


def _parse_rows(lines: list[str], delimiter: str, max_row_count: int) -> list[Row]:
    """Parse the first `max_row_count` non-empty rows."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    rows: list[Row] = []
    line_index = 0
    has_multiline_cells = False
    while line_index < len(lines) and len(rows) < max_row_count:
        cells, line_count = parse_row_cells(lines, line_index, delimiter)
        may_be_cut = has_multiline_cells and line_count == 1 and lines[line_index].count('"') % 2
        if may_be_cut and not any(line.count('"') % 2 for line in islice(lines, line_index + 1, None)):
            break  # the sample ends within a quoted cell, whose lines are not rows
        has_multiline_cells |= line_count > 1
        if any(cells):
            rows.append(Row(cells, line_index, line_index + line_count))
        line_index += line_count
    return rows


def parse_row_cells(lines: list[str], start_line: int, delimiter: str) -> tuple[list[str], int]:
    """Return the cells of the row that begins at `lines[start_line]`, and its number of lines."""
    line = lines[start_line]
    if '"' in line:
        remaining_lines = (
            lines[index].strip() if delimiter == WHITESPACE_DELIMITER else lines[index]
            for index in range(start_line, len(lines))
        )
        reader = csv.reader(remaining_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            return [cell.strip() for cell in next(reader)], reader.line_num
        except csv.Error:
            pass
    return [cell.strip() for cell in line.split(None if delimiter == WHITESPACE_DELIMITER else delimiter)], 1


def _infer_column_count(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(
        counts,
        key=lambda column_count: counts[column_count] * (1 if column_count > 1 else _SINGLE_CELL_ROW_WEIGHT),
    )


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that gives the largest fraction of rows the same number of cells.

    Scores that also reward more columns, such as CleverCSV's, split at the commas within the cells of tab-
    and semicolon-separated files.
    """

    def compute_consistency(delimiter: str) -> float:
        rows = _parse_rows(lines, delimiter, _SAMPLE_ROW_COUNT)
        column_count = _infer_column_count(rows) if rows else 1
        consistent_rows = [row.cells for row in rows if len(row.cells) == column_count]
        if column_count == 1 or (
            delimiter == WHITESPACE_DELIMITER
            and _compute_numeric_fraction(consistent_rows[1:][-20:] or consistent_rows)
            < _MIN_NUMERIC_FRACTION
        ):
            return 0
        if (
            len(rows[0].cells) == 1
            and not _is_number_or_date(rows[0].cells[0])
            and _is_decimal_comma_column(rows, delimiter)
        ):
            return 0
        consistency = len(consistent_rows) / len(rows)
        line_counts = [row.end_line - row.start_line for row in rows if len(row.cells) == column_count]
        if 2 * sum(count for count in line_counts if count > 1) > rows[-1].end_line:
            return 1 + consistency  # under another delimiter, each line of a quoted cell would be a row
        return (
            consistency
            if consistency > _MIN_CONSISTENCY_BELOW_TITLE
            or len(rows[0].cells) > 1
            or _compute_numeric_fraction(consistent_rows)
            else 0
        )

    consistencies = {delimiter: compute_consistency(delimiter) for delimiter in _DELIMITERS}
    best_delimiter = max(_DELIMITERS[:-1], key=consistencies.__getitem__)
    if consistencies[best_delimiter] < _MIN_CONSISTENCY:
        return (
            WHITESPACE_DELIMITER
            if consistencies[WHITESPACE_DELIMITER] > _MIN_WHITESPACE_CONSISTENCY
            else _NO_DELIMITER
        )
    return best_delimiter


def _is_decimal_comma_column(rows: list[Row], delimiter: str) -> bool:
    """Return whether the rows are one column with decimal commas, not two columns below a title."""
    return delimiter == "," and all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row.cells)) for row in rows[1:])


def _is_number_or_date(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell))


def _compute_numeric_fraction(rows: list[list[str]]) -> float:
    cells = [cell for row in rows for cell in row[:_MAX_SAMPLE_COLUMNS] if cell not in MISSING_VALUES]
    return sum(bool(re.fullmatch(NUMBER_PATTERN, cell)) for cell in cells) / max(len(cells), 1)


def _is_table(rows: list[Row], lines: list[str], delimiter: str, options: ReadOptions) -> bool:
    """Return whether undeclared input is a table rather than a log that contains the delimiter."""
    column_count = _infer_column_count(rows)
    first_row_index = _find_first_table_row(rows, column_count)
    body_rows = [row.cells for row in rows[first_row_index:] if len(row.cells) == column_count]
    if len(body_rows) < _MIN_UNDECLARED_CONSISTENCY * (len(rows) - first_row_index) or first_row_index > len(
        body_rows
    ):
        return bool(options.columns) and column_count > 1
    numeric_fraction = _compute_numeric_fraction(body_rows[1:] or body_rows)
    requested_names = {name.casefold() for name in options.columns}
    if requested_names and (column_count > 1 or rows[first_row_index].cells[0].casefold() in requested_names):
        return True
    if (
        delimiter == WHITESPACE_DELIMITER
        and numeric_fraction > _MIN_NUMERIC_FRACTION
        and all(map(_COLUMN_NAME.fullmatch, rows[first_row_index].cells))
    ):
        return True
    if numeric_fraction > (
        _MIN_NUMERIC_FRACTION
        if delimiter != WHITESPACE_DELIMITER and column_count > 2
        else _STRICT_NUMERIC_FRACTION
    ):
        return True
    if delimiter == WHITESPACE_DELIMITER or column_count == 1:
        return False
    header_index = _find_header_row(rows, column_count, options)
    if header_index is not None:
        names = [name for name in rows[header_index].cells if name]
        words = [name.split() for name in names]
        has_short_names = all(
            len(name) <= _MAX_COLUMN_NAME_WORDS and not re.search(r"\d:\d", " ".join(name)) for name in words
        )
        if (
            numeric_fraction
            and has_short_names
            and any(all(_is_number_or_date(row[j]) for row in body_rows[-5:]) for j in range(column_count))
        ):
            return True
        if (
            all(_COLUMN_NAME.fullmatch(name) for name in names)
            and f"{delimiter} " not in lines[rows[header_index].start_line]
        ):
            return True
    # Short tokens in many columns are categorical values.
    return column_count > 3 and all(re.fullmatch(r"[^\s=:]{0,32}", cell) for row in body_rows for cell in row)


def _find_first_table_row(rows: list[Row], column_count: int) -> int:
    """Return the index of the first row that is full or numeric. The rows above it are titles."""
    return next(
        index
        for index, row in enumerate(rows)
        if len(row.cells) == column_count or all(map(_is_number_or_date, row.cells))
    )


def _find_header_row(rows: list[Row], column_count: int, options: ReadOptions) -> int | None:
    """Return the index of the header row, or None.

    With numeric columns, it is the row with the most words above the first numeric row. Without them, it is
    the top row, unless its cells recur in the rows below.
    """
    if options.header is False:
        return None
    full_row_indices = [
        index for index, row in enumerate(rows[:_MAX_HEADER_ROW_INDEX]) if len(row.cells) == column_count
    ] or [_find_first_table_row(rows, column_count)]
    body_rows = [row.cells for row in rows if len(row.cells) == column_count][-_SAMPLE_ROW_COUNT:]
    body_rows = body_rows[1:] or body_rows
    numeric_columns = [
        j
        for j in range(min(column_count, _MAX_SAMPLE_COLUMNS))
        if 2 * sum(_is_number_or_date(row[j]) for row in body_rows)
        > sum(row[j] not in MISSING_VALUES for row in body_rows)
    ]
    top_index = next(
        (index for index in full_row_indices if 2 * sum(map(bool, rows[index].cells)) > column_count),
        full_row_indices[0],
    )
    first_data_index = next(
        (
            index
            for index in full_row_indices
            if 2 * _count_matching_cells(rows[index], numeric_columns, _is_number_or_date)
            > len(numeric_columns)
        ),
        len(rows),
    )
    candidate_indices = (
        [
            index
            for index in range(first_data_index)
            if len(rows[index].cells) in (column_count, column_count - 1)
        ]
        if numeric_columns
        else []
    )
    if candidate_indices:
        header_index = max(
            candidate_indices,
            key=lambda index: (
                _count_matching_cells(rows[index], range(column_count), _is_word),
                len(rows[index].cells),
            ),
        )
        word_count = _count_matching_cells(rows[header_index], range(column_count), _is_word)
        lacks_one_cell = len(rows[header_index].cells) < column_count
        if 2 * word_count >= column_count + lacks_one_cell and (
            lacks_one_cell or _count_matching_cells(rows[header_index], numeric_columns, _is_word)
        ):
            return header_index
    cells = rows[top_index].cells
    other_rows = [row.cells for row in rows[top_index + 1 :] if len(row.cells) == column_count]
    requested_names = {name.casefold() for name in options.columns}
    if options.header or any(cell.casefold() in requested_names for cell in cells):
        return top_index
    if numeric_columns:
        return top_index if _is_numeric_header(cells, other_rows) else None
    other_rows = [row for row in other_rows if row != cells] or other_rows
    recurring_count = sum(any(cell == row[j] for row in other_rows) for j, cell in enumerate(cells))
    return top_index if recurring_count < max(1, column_count / 3) else None


def _is_units_row(rows: list[Row]) -> bool:
    """Return whether the first of two rows has units where the second has numbers."""
    if len(rows) < 2 or not all(re.fullmatch(UNIT_PATTERN, cell) for cell in rows[0].cells):
        return False
    return any(
        unit not in MISSING_VALUES and _is_number_or_date(cell)
        for unit, cell in zip(*(row.cells for row in rows), strict=False)
    )


def _is_word(cell: str) -> bool:
    return cell not in MISSING_VALUES and not _is_number_or_date(cell)


def _count_matching_cells(row: Row, columns: Iterable[int], predicate: Callable[[str], bool]) -> int:
    return sum(predicate(row.cells[j]) for j in columns if j < len(row.cells))


def _is_numeric_header(cells: list[str], other_rows: list[list[str]]) -> bool:
    """Return whether only `cells` holds consecutive integers: years, or pandas' default names."""

    def is_consecutive(row: list[str]) -> bool:
        numbers = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 9]
        is_sequence = numbers and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        return bool(is_sequence) and len(numbers) == sum(map(_is_number_or_date, row)) > 1

    has_only_integers = all(
        cell.isdecimal() for row in other_rows[:20] for cell in row if _is_number_or_date(cell)
    )
    return (
        is_consecutive(cells)
        and not any(map(is_consecutive, other_rows))
        and (not has_only_integers or len(cells) > 3)
    )


def _build_column_names(header: list[str] | None, column_count: int, body_rows: list[list[str]]) -> list[str]:
    """Return unique, normalized column names; x0, x1, ... if `header` is None."""
    if header is None:
        return [f"x{j}" for j in range(column_count)]
    if len(header) < column_count:  # rows end with a delimiter, or begin with R's row names
        header = ["", *header] if any(row[-1] for row in body_rows) else [*header, ""]
    names: dict[str, None] = {}
    for j, cell in enumerate(header):
        name = base_name = " ".join(unicodedata.normalize("NFC", cell).lstrip("#\ufeff").split()) or (
            f"x{j}" if j else "index"
        )
        occurrence_count = 1
        while name in names:
            name = f"{base_name}_{(occurrence_count := occurrence_count + 1)}"
        names[name] = None
    return list(names)
