"""Encode columns for JSON and CSV output, vectorized for the common types."""

import json
import math
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_TEXT = pa.large_string()


def encode_json_objects(records: pa.RecordBatch, line_end: str) -> pa.Array:
    """Return one ASCII JSON object per row, each followed by `line_end`."""
    parts: list[Any] = []
    for name, column in zip(records.schema.names, records.columns, strict=True):
        parts += [
            _create_scalar(("," if parts else "{") + json.dumps(name) + ":"),
            _encode_json_values(column).fill_null("null"),
        ]
    return pc.binary_join_element_wise(*parts, _create_scalar("}" + line_end), _create_scalar(""))


def escape_for_spreadsheets(records: pa.RecordBatch) -> pa.RecordBatch:
    """Prefix an apostrophe to each cell or name that a spreadsheet would evaluate as a formula."""

    def escape_formulas(text: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(text, r"^(\s*[=+\-@]|[\t\r])", r"'\1")

    columns = [
        column
        if _is_unquoted_type(column.type)
        else _encode_json_values(column)
        if pa.types.is_nested(column.type)
        else escape_formulas(_cast_to_text(column))
        for column in records.columns
    ]
    return pa.record_batch(columns, names=escape_formulas(pa.array(records.schema.names)).to_pylist())


def _create_scalar(text: str) -> pa.Scalar:
    return pa.scalar(text, _TEXT)


def _is_unquoted_type(arrow_type: pa.DataType) -> bool:
    predicates = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_boolean,
        pa.types.is_decimal,
        pa.types.is_null,
    )
    return any(predicate(arrow_type) for predicate in predicates)


def _cast_to_text(column: pa.Array) -> pa.Array:
    try:
        return column.cast(_TEXT)
    except pa.ArrowException:  # bytes that are not UTF-8, such as a UUID
        values = column.to_pylist()
        return pa.array(
            [value.hex() if isinstance(value, bytes) else value and str(value) for value in values], _TEXT
        )


def _encode_json_values(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_finite(column), column, None).cast(_TEXT)
    if _is_unquoted_type(column.type):
        return column.cast(_TEXT)
    if not pa.types.is_nested(column.type):
        column = _cast_to_text(column)
        if not pc.match_substring_regex(column, r'[^ -~]|["\\]').true_count:
            return pc.binary_join_element_wise(
                _create_scalar('"'), column, _create_scalar('"'), _create_scalar("")
            )
    return pa.array(
        [
            None if value is None else json.dumps(_replace_non_finite(value), default=str)
            for value in column.to_pylist()
        ],
        _TEXT,
    )


def _replace_non_finite(value: Any) -> Any:
    """Replace NaN and infinities, which JSON lacks, with None, recursively."""
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
