"""Conversion of NumPy, Arrow, pandas and Polars tables and of lists to a matrix or to Arrow columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Ints, Matrix
from stream_cluster.errors import InputError
from stream_cluster.tabular.cells import ColumnArrays, flatten_columns
from stream_cluster.tabular.columns import is_text_type
from stream_connectors import SourceError
from stream_connectors.column_types import apply_pandas_metadata, normalize_column_types
from stream_connectors.formats import dataframes
from stream_connectors.schema import from_dicts


def count_rows(table: Any) -> int:
    if dataframes.is_sparse_matrix(table):
        return int(table.shape[0])
    if not hasattr(table, "__len__"):
        raise InputError(f"X must be a table, got a {type(table).__name__}")
    return len(table)


def select_table_rows(table: Any, rows: Ints) -> Any:
    if dataframes.is_sparse_matrix(table):
        return table.tocsr()[rows]
    if hasattr(table, "take") and not isinstance(table, np.ndarray):
        return table.take(rows)
    return [table[row] for row in rows] if isinstance(table, list | tuple) else table[rows]


def split_sparse_matrix(table: Any) -> Iterable[Any]:
    """Return a sparse matrix as dense chunks of bounded size, and any other table as the only chunk."""
    return dataframes.iter_dense_chunks(table) if dataframes.is_sparse_matrix(table) else [table]


def extract_matrix(table: Any) -> Matrix | None:
    """Return `table` as a matrix if it is a numeric array or a list of numeric rows, else None."""
    if isinstance(table, list | tuple) and len(table) and not isinstance(table[0], Mapping):
        try:
            table = np.array(table)
        except ValueError:
            raise InputError("the rows of X are not all of one length") from None
    if not isinstance(table, np.ndarray) or table.dtype.kind not in "fiub":
        return None
    if table.ndim != 2 or not table.shape[1]:
        raise InputError(f"expected rows of numbers, got shape {table.shape}")
    return np.ma.filled(table.astype(float), np.nan) if hasattr(table, "mask") else np.asarray(table)


def extract_cells(table: Any, names: Sequence[str]) -> tuple[ColumnArrays, int]:
    """Return the flattened columns in input order, and the row count. Unnamed columns take `names`."""
    if isinstance(table, Mapping):
        raise InputError("expected a table or a list of dicts, got a dict")
    if dataframes.is_series(table):
        table = table.to_frame()
    source_names = table.column_names if hasattr(table, "column_names") else getattr(table, "columns", ())
    if len(set(source_names)) < len(source_names):
        raise InputError(f"two columns have the same name: {list(source_names)}")
    if isinstance(table, np.ndarray) and table.dtype.names:
        columns = {name: _to_arrow_array(table[name]) for name in table.dtype.names}
    elif dataframes.is_data_frame(table):
        try:
            table = dataframes.convert_data_frame(table)
        except SourceError as error:
            raise InputError(str(error)) from None
        columns = dict(zip(table.column_names, table.columns, strict=True))
    elif hasattr(table, "__arrow_c_stream__") and not hasattr(table, "dtype"):
        table = pa.table(table)
        columns = dict(zip(table.column_names, table.columns, strict=True))
    elif isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        keys = dict.fromkeys(key for row in table for key in row)
        columns = {str(key): _to_arrow_array([row.get(key) for row in table]) for key in keys}
    else:
        rows = matrix if (matrix := extract_matrix(table)) is not None else np.array(table, object)
        if rows.ndim != 2 or (names and rows.shape[1] != len(names)):
            raise InputError(f"expected rows of {len(names) or 'some'} values, got shape {rows.shape}")
        columns = {
            name: _to_arrow_array(rows[:, j])
            for j, name in enumerate(names or map(str, range(rows.shape[1])))
        }
    arrays = {
        name: array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        for name, array in columns.items()
    }
    records = pa.record_batch(arrays, metadata=table.schema.metadata if isinstance(table, pa.Table) else None)
    column_arrays = flatten_columns(normalize_column_types(apply_pandas_metadata(records, ())))
    # Text columns are scanned several times, which is faster on dictionary codes.
    return {
        name: array.dictionary_encode() if is_text_type(array.type) else array
        for name, array in column_arrays.items()
    }, len(table)


def _to_arrow_array(values: Any) -> pa.Array:
    """Convert a column. As in pandas, NaN is a missing value even among strings."""
    try:
        return pa.array(values, from_pandas=not _has_float_dtype(values))
    except pa.ArrowException, OverflowError, TypeError:
        return from_dicts([{"": value} for value in values]).column(0)


def _has_float_dtype(values: Any) -> bool:
    return getattr(getattr(values, "dtype", None), "kind", None) == "f"
