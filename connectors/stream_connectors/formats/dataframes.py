"""Convert pandas and Polars objects, arrays and sparse matrices to Arrow, without importing the libraries."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from stream_connectors.column_types import encode_categories
from stream_connectors.contract import SourceError
from stream_connectors.schema import from_dicts

MAX_DENSE_CHUNK_VALUES = 1 << 22
"""Bounds the memory of the rows of a sparse matrix that are dense at one time."""


def is_sparse_matrix(data: Any) -> bool:
    return hasattr(data, "tocsr")


def iter_dense_chunks(matrix: Any) -> Iterator[Any]:
    """Yield the rows of a SciPy sparse matrix as NumPy matrices. An absent entry is 0, not missing."""
    matrix = (matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix).tocsr()
    chunk_size = MAX_DENSE_CHUNK_VALUES // max(matrix.shape[1], 1) + 1
    for start in range(0, max(matrix.shape[0], 1), chunk_size):
        yield matrix[start : start + chunk_size].toarray()


def is_series(data: Any) -> bool:
    return hasattr(data, "to_frame") and hasattr(data, "dtype")


def is_data_frame(data: Any) -> bool:
    return not is_series(data) and (hasattr(data, "iloc") or hasattr(data, "get_columns"))


def convert_data_frame(frame: Any, requested_names: Sequence[str] = ()) -> pa.Table:
    """Convert a pandas or Polars frame. A pandas index is included only if it is in `requested_names`."""
    if not hasattr(frame, "iloc"):
        return convert_columns((series.name, series) for series in frame.get_columns())
    index_columns = [
        (name, frame.index.get_level_values(name))
        for name in frame.index.names
        if name in requested_names and name not in frame.columns
    ]
    return convert_columns([*frame.items(), *index_columns])


def convert_array(array: Any) -> pa.Table:
    """Convert a structured array, a vector or a matrix. Unnamed columns become x0, x1 and so on."""
    if array.dtype.names:
        return convert_columns((name, array[name]) for name in array.dtype.names)
    if array.ndim not in (1, 2):
        raise SourceError(f"expected an array of 1 or 2 dimensions, got shape {array.shape}")
    array = array if np.ma.isMaskedArray(array) else np.asarray(array)
    return convert_columns((f"x{j}", column) for j, column in enumerate(np.atleast_2d(array.T)))


def convert_columns(named_columns: Iterable[tuple[Any, Any]]) -> pa.Table:
    """Build a table from pairs of a name and a column. The levels of a tuple name are joined by dots."""
    names = []
    arrays = []
    for label, values in named_columns:
        name = ".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
            raise SourceError(
                f"column {name!r} must be a sequence, got {type(values).__name__}; put one record in a list"
            )
        try:
            names.append(name)
            arrays.append(convert_column(values))
        except pa.ArrowException, OverflowError, TypeError, ValueError:
            records = from_dicts([{name: _to_python_value(value)} for value in values])
            names[-1:] = records.schema.names
            arrays += records.columns
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise SourceError(f"two columns have the same name: {duplicates[0]!r}")
    if len(lengths := set(map(len, arrays))) > 1:
        raise SourceError(f"columns must have one length, got {sorted(lengths)}")
    return pa.table(arrays, names=names)


def convert_column(values: Any) -> pa.Array | pa.ChunkedArray:
    """Convert a column of one type. As in pandas, NaN is a missing value even among strings."""
    dtype = getattr(values, "dtype", None)
    type_name = type(dtype).__name__
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return pa.array(values if isinstance(values, np.ndarray) else values.to_numpy())
    if type_name == "CategoricalDtype":
        categorical = values.array
        categories = convert_column(
            categorical.categories.astype(str) if _needs_text(categorical) else categorical.categories
        )
        if isinstance(categories, pa.ChunkedArray):
            categories = categories.combine_chunks()
        codes = pa.array(categorical.codes, mask=categorical.codes < 0)
        return encode_categories(pa.DictionaryArray.from_arrays(codes, categories))
    if type_name == "IntervalDtype":
        return convert_column(values.astype("category"))
    if type_name == "PeriodDtype":
        return pa.array(values.array.to_timestamp())
    if type_name == "SparseDtype":
        return convert_column(np.asarray(values))
    if hasattr(values, "to_arrow"):  # Polars
        if type_name == "Object":
            return convert_column(values.to_list())
        return (values.cast(float) if type_name in ("Int128", "UInt128") else values).to_arrow()
    return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)


def _needs_text(categorical: Any) -> bool:
    """Return whether the categories are Python objects, intervals or periods, and not an Arrow type."""
    return bool(categorical.categories.dtype.kind == "O")


def _to_python_value(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and value != value):
        return None
    return value.item() if isinstance(value, np.generic) else value
