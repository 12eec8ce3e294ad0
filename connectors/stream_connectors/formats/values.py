"""Type the text cells of JSON, Parquet, Arrow and messages as those of a delimited file are typed."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stream_connectors.contract import Batch, ReadOptions
from stream_connectors.formats.layout import MAX_DETECTION_LINES
from stream_connectors.formats.timestamps import COMPACT_DATE_PATTERN
from stream_connectors.formats.type_inference import (
    are_two_letter_codes,
    convert_cells,
    infer_column_types,
    is_ignored,
    may_hold_serial_dates,
)
from stream_connectors.missing_values import MISSING_VALUES, replace_missing_with_null

ValueTypes = dict[str, Any]
"""A JSON object for positions. `kinds` has the type of each column that needs conversion, `decimal` the
decimal separator, and `rows` the number of records from which they were inferred."""

_MAX_SAMPLED_CELL_BYTES = 100
"""A longer cell is text, whatever its remainder."""
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+(?:Z|[-+][\d:]+)?)?")
_CANONICAL_PATTERNS = {
    "number": re.compile(r"[-+]?[0-9]*\.?[0-9]*(?:[eE][-+]?[0-9]+)?"),
    "time": _ISO_TIMESTAMP,
    "day_first": _ISO_TIMESTAMP,
    "serial_date": _ISO_TIMESTAMP,
}
"""For each column type, the text that needs no conversion."""
_TEXT_TYPES = (pa.string(), pa.large_string())


def convert_values(
    records: pa.RecordBatch, options: ReadOptions, value_types: ValueTypes | None, notes: list[str]
) -> tuple[pa.RecordBatch, ValueTypes]:
    """Return `records` with typed cells and without ignored values, and the `value_types` for the next call.

    The types are provisional, and are extended, until `MAX_DETECTION_LINES` records have been seen.
    """
    records = blank_ignored_columns(records, options.ignore)
    value_types = value_types or {"kinds": {}, "decimal": None, "rows": 0}
    if value_types["rows"] < MAX_DETECTION_LINES:
        sample = records.slice(0, MAX_DETECTION_LINES - value_types["rows"])
        new_notes: list[str] = []
        inferred = infer_value_types(sample, options, new_notes, value_types["decimal"])
        if inferred["kinds"].keys() - value_types["kinds"].keys():
            notes += new_notes
        value_types = inferred | {
            "kinds": inferred["kinds"] | value_types["kinds"],
            "rows": value_types["rows"] + len(sample),
        }
    return apply_value_types(
        records, value_types["kinds"], value_types["decimal"], options.verbatim
    ), value_types


def infer_value_types(
    records: pa.RecordBatch, options: ReadOptions, notes: list[str], decimal_separator: str | None = None
) -> ValueTypes:
    """Return `kinds` and `decimal` for the first records of an input."""
    columns = {
        name: _list_cells(column)
        for name, column in zip(records.schema.names, records.columns, strict=True)
        if _may_need_conversion(column) or (_is_number(column) and may_hold_serial_dates(name, options))
    }
    column_types, decimal_separator = infer_column_types(columns, ",", options, notes, decimal_separator)
    converted_types = {
        name: column_type
        for (name, cells), column_type in zip(columns.items(), column_types, strict=True)
        if column_type in _CANONICAL_PATTERNS
        and not all(
            cell in MISSING_VALUES or _CANONICAL_PATTERNS[column_type].fullmatch(cell) for cell in cells
        )
    }
    converted_types |= {name: "verbatim" for name, cells in columns.items() if are_two_letter_codes(cells)}
    return {"kinds": converted_types, "decimal": decimal_separator}


def apply_value_types(
    records: pa.RecordBatch,
    column_types: dict[str, str],
    decimal_separator: str | None,
    verbatim_names: Sequence[str],
) -> pa.RecordBatch:
    """Convert the columns of `column_types`. In other text, `NA` becomes null, as in a delimited file."""
    for j, (name, data_type) in enumerate(zip(records.schema.names, records.schema.types, strict=True)):
        if data_type in _TEXT_TYPES and name not in column_types and name not in verbatim_names:
            records = records.set_column(j, name, replace_missing_with_null(records[j], {"NA"}))
    for name, column_type in column_types.items():
        j = records.schema.get_field_index(name) if column_type != "verbatim" else -1
        if j >= 0 and (
            records[j].type in _TEXT_TYPES
            or (column_type in ("time", "serial_date") and _is_number(records[j]))
        ):
            cells = convert_cells(records[j].cast(pa.string()), column_type, decimal_separator)
            records = records.set_column(j, name, cells)
    return records


def blank_ignored_values(batch: Batch, options: ReadOptions) -> Batch:
    return (
        replace(batch, records=blank_ignored_columns(batch.records, options.ignore))
        if options.ignore
        else batch
    )


def blank_ignored_columns(records: pa.RecordBatch, ignored_names: Sequence[str]) -> pa.RecordBatch:
    """Replace each ignored column by one of type null. Its name remains, so that it can be checked."""
    if not ignored_names:
        return records
    columns = {}
    for name, column in zip(records.schema.names, records.columns, strict=True):
        ignored_name = next((parent for parent in ignored_names if is_ignored(name, [parent])), None)
        columns[ignored_name or name] = column if ignored_name is None else pa.nulls(len(records))
    return pa.record_batch(columns)


def _list_cells(column: pa.Array) -> list[str]:
    """Return the start of each non-null cell. A file may hold invalid UTF-8 in a string column."""
    values = column.drop_null().cast(pa.large_string()).view(pa.large_binary())
    prefixes = pc.binary_slice(values, 0, _MAX_SAMPLED_CELL_BYTES).to_pylist()
    return [prefix.decode(errors="replace").strip() for prefix in prefixes]


def _is_number(column: pa.Array) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _may_need_conversion(column: pa.Array) -> bool:
    """Return whether `column` holds text, or integers that may be dates such as 20240314."""
    if pa.types.is_integer(column.type):
        return bool(COMPACT_DATE_PATTERN.fullmatch(str(pc.min(column))))
    return column.type in _TEXT_TYPES
