"""Infer column types once and convert text cells, so that a value has the same type in every chunk.

The column types, which positions store, are "integer", "number", "boolean", "time", "day_first" (a time whose
day precedes its month), "text", "verbatim" (unmodified text), "key" (integer if possible) and "serial_date"
(a spreadsheet's count of days).
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_connectors.contract import ReadOptions, SourceError
from stream_connectors.formats import timestamps
from stream_connectors.formats.patterns import (
    AMBIGUOUS_NUMBER_PATTERN,
    FALSE_VALUES,
    NUMBER_PATTERN,
    TRUE_VALUES,
)
from stream_connectors.missing_values import MISSING_TEXT_VALUES, MISSING_VALUES, replace_missing_with_null

_NUMBER = re.compile(NUMBER_PATTERN)
_AMBIGUOUS_NUMBER = re.compile(AMBIGUOUS_NUMBER_PATTERN)
_UNFORMATTED_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_BOOLEANS = {*TRUE_VALUES, *FALSE_VALUES}
_IPV4_ADDRESS = re.compile(r"(?:(?:1?\d?\d|2[0-5]\d)(?:\.|$)){4}")
_SAMPLE_CELL_COUNT = 40
_MIN_COMPACT_DATE_COUNT = 10
"""Fewer numbers may all look like dates such as 20240314 by coincidence."""
_MIN_TYPE_FRACTION = 0.9
"""Tolerates a few invalid cells in a boolean or date column."""
_SERIAL_DATE_RANGE = (32_874, 54_789)
"""The years 1990 to 2049. As Unix times, these numbers would all fall on 1 January 1970."""
_SERIAL_DATE_OF_EPOCH = 25_569
_DATE_NAME = re.compile(r"(?i:^day$|(?:^|[\W_])(?:date|datum|fecha|дата)(?:$|[\W_])|[ _]on$)|[a-z]Date$")
_DURATION_NAME = re.compile(r"(?i)sec|elapsed|step|tick|(?:^|[\W_])(?:[mun]?s|t)\W?$")


def is_ignored(name: str, ignored_names: Sequence[str]) -> bool:
    """Return whether `name`, or a column in which it is nested, is one of `ignored_names` in any case."""
    return any(f"{name}.".casefold().startswith(f"{parent}.".casefold()) for parent in ignored_names)


def infer_column_types(
    columns: dict[str, list[str]],
    delimiter: str,
    options: ReadOptions,
    notes: list[str],
    decimal_separator: str | None = None,
) -> tuple[list[str], str | None]:
    """Return the type of each column and the decimal separator, given the cells of the first rows."""
    verbatim_names, requested_names = (
        {name.casefold() for name in names} for names in (options.verbatim, options.columns)
    )
    column_types = []
    numeric_columns = {}
    for name, column in columns.items():
        cells = [cell for cell in column if cell not in MISSING_VALUES]
        if is_ignored(name, options.ignore):
            column_types.append("text")
        elif may_hold_serial_dates(name, options) and _are_serial_dates(cells):
            column_types.append("serial_date")
            notes.append(f"read the numbers in {name!r} as spreadsheet dates (days since 1899-12-30)")
        elif name.casefold() in verbatim_names:
            has_integer_keys = all(re.fullmatch(r"0|-?[1-9]\d{0,17}|", cell) for cell in column)
            column_types.append("key" if has_integer_keys and cells else "verbatim")
        else:
            column_types.append(
                _infer_column_type(cells, options.day_first, name.casefold() in requested_names)
            )
        is_time_column = name.casefold() == (options.time_column or "").casefold()
        if is_time_column and column_types[-1] in ("time", "day_first") and _have_local_zones(cells):
            column_types[-1] = "text"  # a timestamp would lose the offset, in which queries read times
        if column_types[-1] in ("integer", "number"):
            numeric_columns[name] = cells
    decimal_separator = options.decimal or decimal_separator
    return column_types, decimal_separator or _infer_decimal_separator(numeric_columns, delimiter, notes)


def may_hold_serial_dates(name: str, options: ReadOptions) -> bool:
    """Return whether `name` says that it is a date, or is the time column and does not suggest seconds."""
    if name.casefold() == (options.time_column or "").casefold():
        return not _DURATION_NAME.search(name)
    return bool(_DATE_NAME.search(name)) and name not in options.verbatim


def _have_local_zones(cells: list[str]) -> bool:
    return any(map(timestamps.has_local_zone, cells[:: len(cells) // _SAMPLE_CELL_COUNT + 1]))


def _are_serial_dates(cells: list[str]) -> bool:
    first_day, last_day = _SERIAL_DATE_RANGE
    numbers = [float(cell.replace(",", ".")) for cell in cells if _UNFORMATTED_NUMBER.fullmatch(cell)]
    serial_count = sum(first_day <= number <= last_day for number in numbers)
    return serial_count > _MIN_TYPE_FRACTION * len(cells)


def _infer_column_type(cells: list[str], day_first: bool | None, is_requested: bool) -> str:
    sample = cells[:: len(cells) // _SAMPLE_CELL_COUNT + 1]
    if sample and all(
        _IPV4_ADDRESS.fullmatch(cell) for cell in sample
    ):  # 192.168.100.200 is not a grouped number
        return "text"
    if len(cells) >= _MIN_COMPACT_DATE_COUNT and all(map(timestamps.COMPACT_DATE_PATTERN.fullmatch, cells)):
        return "time"
    if 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in sample) >= len(sample):
        return "integer" if sample and all(cell.lstrip("-").isdigit() for cell in cells) else "number"
    if sum(cell in _BOOLEANS for cell in sample) > _MIN_TYPE_FRACTION * len(sample):
        return "boolean"
    if sum(map(timestamps.is_date_like, sample)) > _MIN_TYPE_FRACTION * len(sample):
        is_day_first = timestamps.infer_day_first(cells) if day_first is None else day_first
        if is_day_first is not None or not is_requested:
            return "day_first" if is_day_first else "time"
    return "verbatim" if "+" in cells or are_two_letter_codes(cells) else "text"


def are_two_letter_codes(cells: list[str]) -> bool:
    """Return whether `NA` would be one more code, such as that of Namibia or of North America."""
    return len({*cells} - MISSING_VALUES) > 1 and all(
        re.fullmatch("[A-Z]{2}", cell) for cell in {*cells} - MISSING_VALUES
    )


def _infer_decimal_separator(columns: dict[str, list[str]], delimiter: str, notes: list[str]) -> str | None:
    """Return "." or "," by a vote of the columns, or None if no cell has a separator that decides it.

    Raises `SourceError` if the only evidence is ambiguous, such as 1,234.
    """
    votes = {".": 0, ",": 0}
    ambiguous_cell = None
    for name, cells in columns.items():
        cells_with_separator = (cell for cell in cells if "." in cell or "," in cell)
        for cell in filter(_NUMBER.fullmatch, cells_with_separator):
            digits = re.sub(r"[^\d.,]|[eE].*", "", cell)
            last_separator = max(".,", key=digits.rfind)
            if not _AMBIGUOUS_NUMBER.fullmatch(digits) or not (
                _UNFORMATTED_NUMBER.fullmatch(cell) or digits in cell
            ):
                votes[
                    last_separator if digits.count(last_separator) == 1 else ".,".replace(last_separator, "")
                ] += 1
                break
            if last_separator == "," or delimiter == ";":
                ambiguous_cell = ambiguous_cell or (name, cell)
    if any(votes.values()):
        if votes[","] > votes["."]:
            notes.append("read with decimal commas")
        return max(votes, key=votes.__getitem__)
    if ambiguous_cell:
        raise SourceError(
            f"{ambiguous_cell[1]!r} in column {ambiguous_cell[0]!r} has an ambiguous separator: "
            "specify --decimal point or --decimal comma"
        )
    return None


def is_normalized_text(cells: pa.Array, is_ascii: bool = False) -> bool:
    """Return whether no cell has surrounding whitespace, a combining accent or a no-break space."""
    _, offsets, content = cells.buffers()
    value_offsets = np.frombuffer(offsets, np.int32)[: len(cells) + 1]
    data = np.frombuffer(content or b"", np.uint8)[: value_offsets[-1]]
    if not len(data):
        return True
    has_non_ascii = not is_ascii and data.max() >= 0x80
    if has_non_ascii and ((data == 0xCC).any() or ((data[1:] == 0xA0) & (data[:-1] == 0xC2)).any()):
        return False
    min_edge_bytes = (
        data.take(edge_offsets, mode="clip").min() for edge_offsets in (value_offsets, value_offsets - 1)
    )
    return bool((data[:1000].min() > ord(" ") and data.min() > ord(" ")) or min(min_edge_bytes) > ord(" "))


def convert_cells(cells: pa.Array, column_type: str, decimal_separator: str | None) -> pa.Array:
    """Convert strings to `column_type`. A numeric or boolean column with invalid cells remains text."""
    if column_type == "verbatim":
        return replace_missing_with_null(cells, {""})
    if column_type == "key":
        cells = replace_missing_with_null(cells, {""})
        has_integer_keys = pc.all(pc.match_substring_regex(cells, r"^(0|-?[1-9]\d{0,17})$"), min_count=0)
        return cells.cast(pa.int64()) if has_integer_keys.as_py() else cells
    if column_type == "text" and not is_normalized_text(cells):
        cells = pc.utf8_normalize(pc.replace_substring(cells, "\u00a0", " "), "NFC")
    cells = replace_missing_with_null(
        pc.utf8_trim_whitespace(cells), MISSING_TEXT_VALUES if column_type == "text" else MISSING_VALUES
    )
    if column_type in ("integer", "number"):
        return _parse_numbers(cells, column_type == "integer", decimal_separator)
    if column_type == "serial_date":
        return _parse_serial_dates(cells)
    if column_type == "boolean":
        true_mask, false_mask = (pc.is_in(cells, pa.array(words)) for words in (TRUE_VALUES, FALSE_VALUES))
        words = pc.if_else(true_mask, "true", pc.if_else(false_mask, "false", cells))
        return (
            words.cast(pa.bool_())
            if true_mask.true_count + false_mask.true_count + cells.null_count == len(cells)
            else words
        )
    return (
        cells
        if column_type == "text"
        else timestamps.parse_timestamps(cells, day_first=column_type == "day_first")
    )


def _parse_serial_dates(cells: pa.Array) -> pa.Array:
    """Return timestamps in milliseconds, the resolution of a spreadsheet. Written dates also parse."""
    is_serial = pc.match_substring_regex(cells, r"^\d{1,6}([.,]\d+)?$")
    days = pc.replace_substring(pc.if_else(is_serial, cells, None), ",", ".").cast(pa.float64())
    milliseconds = pc.round(pc.multiply(pc.subtract(days, _SERIAL_DATE_OF_EPOCH), 86_400_000))
    times = milliseconds.cast(pa.int64()).cast(pa.timestamp("ms")).cast(pa.timestamp("us"))
    return pc.coalesce(times, timestamps.parse_timestamps(pc.if_else(is_serial, None, cells), False))


def _parse_numbers(cells: pa.Array, prefer_integers: bool, decimal_separator: str | None) -> pa.Array:
    numbers = _try_cast_numbers(cells, prefer_integers) if decimal_separator != "," else None
    if numbers is not None:
        return numbers
    unformatted_mask = pc.match_substring_regex(
        cells, r"^-?\d+$" if decimal_separator == "," else r"^-?\d+(\.\d+)?$"
    )
    formatted_mask = pc.invert(unformatted_mask).fill_null(False)
    cells = pc.replace_with_mask(
        cells, formatted_mask, _normalize_numbers(cells.filter(formatted_mask), decimal_separator)
    )
    numbers = _try_cast_numbers(cells, prefer_integers)
    return cells if numbers is None else numbers


def _try_cast_numbers(cells: pa.Array, prefer_integers: bool) -> pa.Array | None:
    for arrow_type in (pa.int64(), pa.float64()) if prefer_integers else (pa.float64(),):
        try:
            return cells.cast(arrow_type)
        except pa.ArrowInvalid:
            continue
    return None


def _normalize_numbers(cells: pa.Array, decimal_separator: str | None) -> pa.Array:
    """Rewrite formatted numbers in the syntax that Arrow casts. Other cells are unchanged."""

    def match_regex(text: pa.Array, pattern: str) -> pa.Array:
        return pc.match_substring_regex(text, pattern)

    if (full_width_mask := match_regex(cells, "[０-９]")).true_count:
        cells = pc.if_else(full_width_mask, pc.utf8_normalize(cells, "NFKC"), cells)
    digits = pc.replace_substring_regex(cells, r"[eE].*|[^\d.,]", "")
    ambiguous_mask = match_regex(digits, f"^{AMBIGUOUS_NUMBER_PATTERN}$")
    ends_in_comma = pc.or_(match_regex(digits, r"^[^,]*,\d*$"), match_regex(digits, r"^\d+(\.\d+){2,}$"))
    decimal_comma_mask = pc.if_else(ambiguous_mask, decimal_separator == ",", ends_in_comma)
    digits = pc.if_else(
        decimal_comma_mask,
        pc.replace_substring(pc.replace_substring(digits, ".", ""), ",", "."),
        pc.replace_substring(digits, ",", ""),
    )
    sign = pc.if_else(match_regex(cells, r"^[^\d]*[-−(]|-$"), "-", "")
    exponent = pc.replace_substring_regex(cells, r"^[^eE]*([eE][-+]?\d+)?.*$", r"\1")
    exponent = pc.if_else(pc.and_(match_regex(cells, "%"), pc.equal(exponent, "")), "e-2", exponent)
    valid_mask = pc.and_(match_regex(cells, f"^{NUMBER_PATTERN}$"), pc.not_equal(digits, ""))
    if decimal_separator is None:
        valid_mask = pc.and_not(valid_mask, pc.and_(ambiguous_mask, match_regex(cells, ",")))
    return pc.if_else(valid_mask, pc.binary_join_element_wise(sign, digits, exponent, ""), cells)
