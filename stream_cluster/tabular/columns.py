"""Conversion of Arrow columns of any type to numbers, text or class codes."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.core.arrays import Bools, Bytes, Floats, Ints
from stream_connectors.missing_values import MISSING_VALUES, compute_missing_mask

NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MISSING_NUMBER_PATTERN = r"^(-+|[+-]?(nan|inf|infinity))$"
"""Rules of dashes and non-finite numbers, which count as missing too."""
_LOWERCASE_MISSING_VALUES = frozenset(map(str.lower, MISSING_VALUES))
_UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def get_column(records: pa.RecordBatch, name: str) -> pa.Array:
    """Return the column `name`, or nulls if `records` lacks it."""
    index = records.schema.get_field_index(name)
    return records.column(index) if index >= 0 else pa.nulls(len(records))


def is_numeric_type(data_type: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)
    )


def decode_array(values: pa.Array) -> pa.Array:
    """Remove extension, dictionary and run-end encodings."""
    if isinstance(values, pa.ExtensionArray):
        return values.storage
    if isinstance(values, pa.DictionaryArray):
        entries = values.dictionary
        return (cast_to_text(entries) if is_text_type(entries.type) else entries).take(values.indices)
    return pc.run_end_decode(values) if isinstance(values, pa.RunEndEncodedArray) else values


def is_text_type(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view()) or _is_binary_type(data_type)


def cast_to_text(values: pa.Array) -> pa.Array:
    """Cast to `large_string`. Binary values are not validated, so they may be invalid UTF-8.

    Lists and maps become their JSON.
    """
    values = decode_array(values)
    if pa.types.is_nested(values.type):
        texts = (json.dumps(value, ensure_ascii=False, default=str) for value in values.to_pylist())
        return pa.array([None if text == "null" else text for text in texts], pa.large_string())
    return values.cast(pa.large_binary() if _is_binary_type(values.type) else pa.large_string()).view(
        pa.large_string()
    )


def parse_numbers(values: pa.Array) -> tuple[Floats, Bools | None]:
    """Return floats with NaN where missing or invalid, and a mask of the invalid cells (or None)."""
    if type(values) is pa.DoubleArray:  # the common case, which skips the type checks for each column
        return values.to_numpy(zero_copy_only=False), None
    values = decode_array(values)
    if is_numeric_type(values.type) or pa.types.is_null(values.type):
        return _cast_to_floats(values), None
    if pa.types.is_duration(values.type):
        return _cast_to_floats(values.view(pa.int64())) / _UNITS_PER_SECOND[values.type.unit], None
    if not is_text_type(values.type):
        return np.full(len(values), np.nan), values.is_valid().to_numpy(zero_copy_only=False)
    text = pc.ascii_trim_whitespace(cast_to_text(values))
    try:
        return _cast_to_floats(text), None
    except pa.ArrowInvalid:
        is_number = pc.match_substring_regex(text, NUMBER_PATTERN)
        lowercase = pc.ascii_lower(text)
        is_missing = pc.or_(
            compute_missing_mask(lowercase, _LOWERCASE_MISSING_VALUES),
            pc.match_substring_regex(lowercase, _MISSING_NUMBER_PATTERN),
        )
        is_valid = pc.or_(is_number, is_missing)
        error_mask = pc.invert(is_valid).fill_null(False).to_numpy(zero_copy_only=False)
        return _cast_to_floats(pc.if_else(is_number, text, None)), error_mask


def get_text_buffers(values: pa.Array) -> tuple[Bytes, Ints]:
    """Return the read-only bytes and offsets of a text column. A null value is empty."""
    binary = cast_to_text(values).view(pa.large_binary())
    _, offsets, data = (binary := binary.fill_null(b"") if binary.null_count else binary).buffers()
    bounds = np.frombuffer(offsets, np.int64)[binary.offset : binary.offset + len(binary) + 1]
    content = np.frombuffer(data or b"", np.uint8)
    bounds.flags.writeable = content.flags.writeable = False  # one array type, so kernels compile once
    return content, bounds


def _cast_to_floats(values: pa.Array) -> Floats:
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # the direct cast can miss the nearest float
    if values.type != pa.float64():
        values = values.cast(pa.float64(), safe=False)
    floats: Floats = values.to_numpy(zero_copy_only=False)
    return floats


def _is_binary_type(data_type: pa.DataType) -> bool:
    return data_type in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(
        data_type
    )


def encode_classes(
    records: pa.RecordBatch, name: str, names: tuple[str, ...] | None = None
) -> tuple[Ints, tuple[str, ...]]:
    """Return each record's index in `names`, or -1, and `names` (by default the sorted labels)."""
    values = get_column(records, name)
    encoded = pc.dictionary_encode(cast_to_text(values) if pa.types.is_nested(values.type) else values)
    texts = [_format_label(value) for value in encoded.dictionary.to_pylist()]
    names = tuple(sorted(set(texts) - {""})) if names is None else names
    index_by_text = {text: index for index, text in enumerate(names)}
    codes = np.array([*(index_by_text.get(text, -1) for text in texts), -1])
    return codes[encoded.indices.cast(pa.int64()).fill_null(-1).to_numpy()], names


def _format_label(value: object) -> str:
    """Return a label's text, independent of its type: 1, 1.0 and "1" all give "1"."""
    if isinstance(value, float):
        return "" if np.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    return "" if value is None else str(value).strip()
