"""Schema unification: build one table from records whose columns or types differ."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from stream_connectors.column_types import apply_pandas_metadata, normalize_column_types
from stream_connectors.contract import SourceError
from stream_connectors.formats.layout import MAX_NESTING_DEPTH
from stream_connectors.missing_values import MISSING_VALUES


def from_dicts(rows: Sequence[Mapping[Any, Any]]) -> pa.RecordBatch:
    """Return a batch with a column for each key, and `a.b` for nested keys. Mixed types become text."""
    columns = _build_columns(rows, "", 0)
    return pa.record_batch(columns or {"": pa.nulls(len(rows))})


def _build_columns(rows: Sequence[Mapping[Any, Any]], prefix: str, depth: int) -> dict[str, pa.Array]:
    if depth > MAX_NESTING_DEPTH:
        raise SourceError(f"record nesting is deeper than {MAX_NESTING_DEPTH} levels")
    columns: dict[str, pa.Array] = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(key) for row in rows]
        value_types = set(map(type, values)) - {type(None)}
        if any(issubclass(value_type, Mapping) for value_type in value_types):
            nested_rows = [value if isinstance(value, Mapping) else {} for value in values]
            columns |= _build_columns(nested_rows, f"{prefix}{key}.", depth + 1)
            values = [None if isinstance(value, Mapping) else value for value in values]
            if len(value_types) == 1:
                continue
        columns[f"{prefix}{key}"] = _build_array(values, value_types)
    return columns


def _build_array(values: list[Any], value_types: set[type]) -> pa.Array:
    if str in value_types and len(value_types) > 1:
        values = [None if _is_missing(value) else value for value in values]
    try:
        if not (bool in value_types and value_types & {int, float}):
            return pa.array(values)
    except pa.ArrowException, OverflowError, UnicodeError:
        pass
    return pa.array([_format_value(value) for value in values], pa.string())


def _is_missing(value: Any) -> bool:
    return value in MISSING_VALUES if isinstance(value, str) else isinstance(value, float) and value != value


def _format_value(value: Any) -> str | None:
    if value is None:
        return None
    text = json.dumps(value, default=str) if isinstance(value, bool | list | dict) else str(value)
    return text.encode(errors="replace").decode()


def flatten_structs(records: pa.RecordBatch) -> pa.RecordBatch:
    """Replace each struct column `a` with a column `a.b` for each of its fields, recursively."""
    while any(map(pa.types.is_struct, records.schema.types)):
        columns: dict[str, pa.Array] = {}
        for name, column in zip(records.schema.names, records.columns, strict=True):
            if pa.types.is_struct(column.type):
                columns |= {
                    f"{name}.{field.name}": child
                    for field, child in zip(column.type, column.flatten(), strict=True)
                }
            else:
                columns[name] = column
        records = pa.record_batch(columns or {"": pa.nulls(len(records))})
    return records


def match_name_case(names: Sequence[str], requested_names: Iterable[str]) -> list[str]:
    """Return `names`, with case-insensitive matches of `requested_names` in the requested spelling."""
    existing_names = set(names)
    matched_names = []
    unmatched_names = {
        name.casefold(): name for name in reversed(list(requested_names)) if name not in existing_names
    }
    for name in names:
        matched_names.append(
            name if name in requested_names else unmatched_names.pop(name.strip().casefold(), name)
        )
    return matched_names


def normalize_schema(records: pa.RecordBatch, requested_names: Sequence[str]) -> pa.RecordBatch:
    """Drop a pandas index, flatten structs, replace view types, and apply the case of `requested_names`."""
    records = normalize_column_types(flatten_structs(apply_pandas_metadata(records, requested_names)))
    return (
        records.rename_columns(match_name_case(records.schema.names, requested_names))
        if requested_names
        else records
    )


def insert_null_rows(records: pa.RecordBatch, null_indices: Sequence[int]) -> pa.RecordBatch:
    """Return `records` with null rows inserted; `null_indices` are row indices of the result."""
    if not null_indices:
        return records
    null_mask = np.zeros(len(records) + len(null_indices), np.bool_)
    null_mask[list(null_indices)] = True
    return records.take(pa.array(np.cumsum(~null_mask) - 1, mask=null_mask))


def concat_batches(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Concatenate under the union of all columns. A column without a common type becomes text."""
    if all(batch.schema.equals(batches[0].schema) for batch in batches):
        return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    columns_by_batch = [dict(zip(batch.schema.names, batch.columns, strict=True)) for batch in batches]
    null_columns = [pa.nulls(len(batch)) for batch in batches]
    columns = {}
    for name in dict.fromkeys(name for batch in columns_by_batch for name in batch):
        chunks = [
            batch.get(name, null_column)
            for batch, null_column in zip(columns_by_batch, null_columns, strict=True)
        ]
        try:
            schemas = [pa.schema({name: arrow_type}) for arrow_type in {chunk.type for chunk in chunks}]
            unified_type = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            columns[name] = pa.concat_arrays([_cast_column(chunk, unified_type) for chunk in chunks])
        except pa.ArrowException:
            columns[name] = pa.concat_arrays([_cast_to_text(chunk) for chunk in chunks])
    if len(columns) > 1 and "" in columns and pa.types.is_null(columns[""].type):
        del columns[""]  # a placeholder that only carried the row count
    return pa.record_batch(columns)


def _cast_column(column: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    return (
        pa.nulls(len(column), arrow_type)
        if pa.types.is_null(column.type)
        else column.cast(arrow_type, safe=False)
    )


def _cast_to_text(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        return pa.array([_format_value(value) for value in column.to_pylist()], pa.large_string())
    return column.cast(pa.large_string())
