"""Rewrite the Arrow columns that data frame libraries export into types that every Arrow kernel supports."""

import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc


def normalize_column_types(records: pa.RecordBatch) -> pa.RecordBatch:
    """Replace view types and run-end encoding, which kernels such as `take` and `filter` lack."""
    for index, data_type in enumerate(records.schema.types):
        if (plain_type := _get_plain_type(data_type)) != data_type:
            column = records.column(index)
            if pa.types.is_run_end_encoded(data_type):
                column = pc.run_end_decode(column)
            records = records.set_column(index, records.schema.field(index).name, column.cast(plain_type))
    return records


def _get_plain_type(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_string_view(data_type):
        return pa.large_string()
    if pa.types.is_binary_view(data_type):
        return pa.large_binary()
    if pa.types.is_run_end_encoded(data_type):
        return _get_plain_type(data_type.value_type)
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_get_plain_type(field.type)) for field in data_type])
    if not hasattr(data_type, "value_type") or isinstance(data_type, pa.BaseExtensionType):
        return data_type
    value_type = _get_plain_type(data_type.value_type)
    if value_type == data_type.value_type:
        return data_type
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(pa.int32(), value_type)
    return pa.large_list(value_type)


def apply_pandas_metadata(records: pa.RecordBatch, requested_names: Sequence[str]) -> pa.RecordBatch:
    """Drop a stored pandas index unless it is in `requested_names`, and restore categories of numbers."""
    try:
        metadata = json.loads((records.schema.metadata or {})[b"pandas"])
        index_names = {name for name in metadata["index_columns"] if isinstance(name, str)}
        category_names = {c["field_name"] for c in metadata["columns"] if c["pandas_type"] == "categorical"}
    except KeyError, TypeError, ValueError:
        return records
    requested = {name.casefold() for name in requested_names}
    names = records.schema.names
    columns = {
        name: encode_categories(column) if name in category_names else column
        for name, column in zip(names, records.columns, strict=True)
        if name not in index_names or name.casefold() in requested
    }
    return pa.record_batch(columns) if columns else records


def encode_categories(column: pa.Array) -> pa.Array:
    """Return a column of numbers as a dictionary of text, the type of a declared nominal column."""
    value_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if not (pa.types.is_integer(value_type) or pa.types.is_floating(value_type)):
        return column
    encoded = pc.dictionary_encode(column)
    return pa.DictionaryArray.from_arrays(encoded.indices, encoded.dictionary.cast(pa.string()))
