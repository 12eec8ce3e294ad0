"""Parsing of table cells as categories, vectors and times, independent of their Arrow type."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.core.arrays import Bools, Floats, Ints
from stream_cluster.tabular.columns import (
    NUMBER_PATTERN,
    cast_to_text,
    decode_array,
    is_text_type,
    parse_numbers,
)
from stream_connectors.formats.timestamps import convert_to_epoch_seconds
from stream_connectors.missing_values import MISSING_TEXT_VALUES

ColumnArrays = Mapping[str, pa.Array]

MAX_CATEGORY_LENGTH = 200
"""Longer text is truncated, which bounds the memory of an encoding."""
_MISSING_CATEGORIES = MISSING_TEXT_VALUES - {"-", "NA"}
"""A minus sign is a category, as in a column of `+` and `-`. The readers keep `NA` only as a code."""
_LIST_ARRAY_TYPES = (
    pa.ListArray,
    pa.LargeListArray,
    pa.FixedSizeListArray,
    pa.ListViewArray,
    pa.LargeListViewArray,
)


def flatten_columns(records: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return the columns by name. The field `b` of a struct column `a` becomes the column `a.b`."""
    column_arrays = {}
    pending = list(zip(records.schema.names, records.columns, strict=True))[::-1]
    while pending:
        name, values = pending.pop()
        if isinstance(values, pa.StructArray):
            names = [f"{name}.{field.name}" for field in values.type]
            pending += zip(names[::-1], values.flatten()[::-1], strict=True)
        else:
            column_arrays[name] = values
    return column_arrays


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort names with their digit runs compared as numbers: x2 before x10."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(12), name), name))


@lru_cache(1 << 14, typed=True)
def normalize_category(value: Any) -> str | None:
    """Return the canonical text of a category, or None if missing. 1, 1.0 and "1" all give "1"."""
    if value is None:
        return None
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    text = " ".join(unicodedata.normalize("NFC", text[:MAX_CATEGORY_LENGTH]).split())
    if text in _MISSING_CATEGORIES:
        return None
    if text.lower() in ("true", "false"):
        return text.lower()
    if re.fullmatch(r"[+-]?[0-9]+", text):
        return str(int(text))
    if re.match(NUMBER_PATTERN, text) and math.isfinite(number := float(text)):
        return str(int(number)) if number.is_integer() else repr(number)
    return text


def factorize_categories(values: pa.Array) -> tuple[list[str | None], Ints]:
    """Return normalized categories, which may repeat and end with None, and each value's index."""
    if is_flat_list_type(values):
        values = _join_lists(values)
    if pa.types.is_nested(values.type) or pa.types.is_null(values.type):
        return [None], np.zeros(len(values), np.int64)
    if not isinstance(values, pa.DictionaryArray) or len(values.dictionary) > len(values):
        values = decode_array(values)
        is_encodable = (
            is_text_type(values.type) or pa.types.is_boolean(values.type) or pa.types.is_integer(values.type)
        )
        values = pc.dictionary_encode(values if is_encodable else cast_to_text(values))
    entries = cast_to_text(values.dictionary).view(pa.large_binary()).to_pylist()
    indices = values.indices
    if indices.null_count:
        indices = indices.cast(pa.int64()).fill_null(len(entries))
    return [*map(normalize_category, entries), None], indices.to_numpy()


def is_flat_list_type(values: pa.Array) -> bool:
    """Return whether `values` holds lists of scalars, which can be read as categories."""
    return isinstance(values, _LIST_ARRAY_TYPES) and not pa.types.is_nested(values.type.value_type)


def _join_lists(lists: pa.Array) -> pa.Array:
    offsets = np.append(0, get_list_lengths(lists).cumsum())
    texts = pa.LargeListArray.from_arrays(offsets, cast_to_text(lists.flatten()).fill_null(""))
    return pc.binary_join(texts, pa.scalar(", ", pa.large_string()))


def compute_present_mask(values: pa.Array) -> Bools:
    """Return True for each cell that is not missing."""
    values = decode_array(values)
    if (lists := parse_lists(values)) is not None:
        return get_list_lengths(lists) > 0
    numbers, error_mask = parse_numbers(values)
    return np.isfinite(numbers) if error_mask is None else np.isfinite(numbers) | error_mask


def parse_lists(values: pa.Array) -> pa.Array | None:
    """Return a list array if the column holds lists or their text, such as `[0.1, 0.2]`, else None."""
    values = decode_array(values)
    if isinstance(values, _LIST_ARRAY_TYPES):
        return None if isinstance(values, pa.MapArray) else values
    if not is_text_type(values.type):
        return None
    text = cast_to_text(values)
    if not pc.any(pc.starts_with(text, "[")).as_py():
        return None
    return pc.ascii_split_whitespace(pc.replace_substring(pc.ascii_trim(text, "[] \t\r\n"), ",", " "))


def get_list_lengths(lists: pa.Array) -> Ints:
    lengths: Ints = pc.list_value_length(lists).fill_null(0).to_numpy()
    return lengths


def parse_vectors(values: pa.Array, length: int) -> tuple[Floats, Bools]:
    """Return a (rows, length) matrix with NaN where missing, and a mask of the invalid cells."""
    lists = parse_lists(values)
    if lists is None:
        return np.full((len(values), length), np.nan), compute_present_mask(values)
    lengths = get_list_lengths(lists)
    has_length = lengths == length
    numbers, error_mask = parse_numbers((lists if has_length.all() else lists.filter(has_length)).flatten())
    matrix = numbers.reshape(-1, length)
    if not has_length.all():
        matrix = np.full((len(values), length), np.nan)
        matrix[has_length] = numbers.reshape(-1, length)
    invalid_mask = ~has_length & (lengths > 0)
    if invalid_mask.any():
        invalid_mask &= compute_present_text_mask(values)
    if error_mask is not None:
        invalid_mask[has_length] = error_mask.reshape(-1, length).any(axis=1)
    return matrix, invalid_mask


def compute_present_text_mask(values: pa.Array) -> Bools:
    """Return False for each cell whose text denotes a missing value or an empty list."""
    if pa.types.is_nested(values.type):
        return np.ones(len(values), np.bool_)
    names, indices = factorize_categories(values)
    return np.array([name not in (None, "[]") for name in names])[indices]


def parse_epoch_seconds(values: pa.Array) -> tuple[Floats, Bools]:
    """Return epoch seconds with NaN where missing, and a mask of the cells that are not times."""
    values = decode_array(values)
    seconds = convert_to_epoch_seconds(values)
    invalid_mask = np.isnan(seconds)
    if invalid_mask.any():
        invalid_mask[invalid_mask] = compute_present_mask(filter_array(values, invalid_mask))
    return seconds, invalid_mask


def filter_array(values: pa.Array, rows: Bools) -> pa.Array:
    """Filter an array by a mask. Text is cast first, since Arrow cannot filter string views."""
    values = decode_array(values)
    return (cast_to_text(values) if is_text_type(values.type) else values).filter(rows)
