"""Growth of a table encoding: allocation of vector slots to new columns and categories, within limits."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from stream_cluster.errors import InputError
from stream_cluster.tabular.cells import ColumnArrays, factorize_categories
from stream_cluster.tabular.encoding import ColumnEncoding, TableEncoding
from stream_cluster.tabular.type_inference import CATEGORY, InferredType, count_categories

MAX_SLOT_COUNT = 16_384
"""Bounds the dimension count, and so a model's memory."""
MAX_CATEGORIES_PER_COLUMN = 128
MAX_TOTAL_CATEGORIES = 1024
"""Divided equally among the nominal columns, subject to the two per-column bounds."""
MIN_CATEGORIES_PER_COLUMN = 8


def compute_category_capacity(nominal_count: int) -> int:
    """Return the most categories per column in a table with `nominal_count` nominal columns."""
    return max(
        MIN_CATEGORIES_PER_COLUMN,
        min(MAX_CATEGORIES_PER_COLUMN, MAX_TOTAL_CATEGORIES // max(nominal_count, 1)),
    )


def append_columns(encoding: TableEncoding, inferred_types: dict[str, InferredType]) -> TableEncoding:
    """Return `encoding` with new, unscaled columns. A nominal column starts without categories."""
    columns = list(encoding.columns)
    slot_count = encoding.dimension_count
    for name, inferred_type in inferred_types.items():
        slots = tuple(range(slot_count, slot_count + inferred_type.slot_count))
        columns.append(ColumnEncoding(name, inferred_type.kind, slots))
        slot_count += len(slots)
    return _pad_slots(replace(encoding, columns=tuple(columns)), slot_count, 1.0)


def _pad_slots(encoding: TableEncoding, slot_count: int, scale: float) -> TableEncoding:
    """Extend `center` with zeros and `scale` with the given value, to at least `slot_count` slots."""
    added_count = max(slot_count - encoding.dimension_count, 0)
    return replace(
        encoding,
        center=np.append(encoding.center, np.zeros(added_count)),
        scale=np.append(encoding.scale, np.full(added_count, scale)),
    )


def create_initial_encoding(inferred_types: dict[str, InferredType]) -> TableEncoding:
    encoding = append_columns(TableEncoding.create_empty(), inferred_types)
    if max(encoding.dimension_count, len(encoding.columns)) > MAX_SLOT_COUNT:
        raise InputError(
            f"a record has over {MAX_SLOT_COUNT:,} values to cluster; choose some with --columns"
        )
    return encoding


def add_categories(
    encoding: TableEncoding, arrivals: Iterable[tuple[str, str]], over_capacity_columns: list[str]
) -> tuple[TableEncoding, list[str]]:
    """Allocate slots to (column, category) pairs, except in `over_capacity_columns`.

    Columns that exceed their capacity are appended to that list. Returns the encoding and a notice for each.
    """
    arrivals = (arrival for arrival in arrivals if arrival[0] not in over_capacity_columns)
    encoding, full_columns = allocate_category_slots(encoding, arrivals)
    over_capacity_columns += full_columns
    return encoding, [
        f"{name} has more than {len(encoding.category_slots[name])} categories" for name in full_columns
    ]


def find_category_arrivals(
    encoding: TableEncoding, column_arrays: ColumnArrays, names: Iterable[str]
) -> list[tuple[int, str, str]]:
    """Return the (first row, column, category) of the new categories in the columns `names`, sorted."""
    return sorted(
        (row, name, category)
        for name in names
        if name in column_arrays
        for row, category in find_new_categories(encoding, name, column_arrays[name])
    )


def allocate_category_slots(
    encoding: TableEncoding, arrivals: Iterable[tuple[str, str]]
) -> tuple[TableEncoding, list[str]]:
    """Allocate a slot to each new (column, category) within capacity. Also return the full columns."""
    columns = {column.name: column for column in encoding.columns}
    dimension_count = encoding.dimension_count
    nominal_count = len(encoding.nominal_columns)
    full_columns = []
    for name, category in arrivals:
        nominal_count += name not in columns
        _, kind, slots, categories = columns.get(name) or ColumnEncoding(name, CATEGORY, ())
        if kind != CATEGORY or name in full_columns or category in categories:
            continue
        if len(categories) >= compute_category_capacity(nominal_count):
            full_columns.append(name)
        else:
            columns[name] = ColumnEncoding(name, kind, (*slots, dimension_count), (*categories, category))
            dimension_count = dimension_count + 1
    return _pad_slots(
        replace(encoding, columns=tuple(columns.values())), dimension_count, 1 / encoding.unit
    ), full_columns


def rank_categories(values: pa.Array) -> list[str]:
    """Return the categories of a column, most frequent first."""
    counts = count_categories(values)
    return sorted(counts, key=lambda name: (-counts[name], name))


def find_new_categories(encoding: TableEncoding, name: str, values: pa.Array) -> list[tuple[int, str]]:
    """Return (first row, category) for the categories without a slot, up to one past the limit."""
    category_slots = encoding.category_slots.get(name, {})
    names, indices = factorize_categories(values)
    is_new = np.array([category is not None and category not in category_slots for category in names])
    first_rows = np.full(len(names), len(indices))
    np.minimum.at(first_rows, indices, np.arange(len(indices)))
    first_row_by_category: dict[str, int] = {}
    for row in np.sort(first_rows[is_new & (first_rows < len(indices))]).tolist():
        first_row_by_category.setdefault(str(names[indices[row]]), row)
        if len(first_row_by_category) > MAX_CATEGORIES_PER_COLUMN:
            break
    return [(row, category) for category, row in first_row_by_category.items()]


def replace_rare_categories(encoding: TableEncoding, name: str, values: pa.Array) -> TableEncoding:
    """Reassign the slots of a full column's rarest categories to ones over twice as frequent."""
    column = next(candidate for candidate in encoding.nominal_columns if candidate.name == name)
    counts = count_categories(values)
    categories = list(column.categories)
    candidates = sorted(counts.keys() - categories, key=lambda category: (-counts[category], category))
    rarest_indices = sorted(range(len(categories)), key=lambda index: counts[categories[index]])
    for index, category in zip(rarest_indices, candidates, strict=False):
        if counts[category] > 2 * counts[categories[index]] + 2:
            categories[index] = category
    return encoding.with_column(column._replace(categories=tuple(categories)), [], [])


def merge_encodings(encoding: TableEncoding, other: TableEncoding) -> TableEncoding:
    """Return `encoding` with the columns and categories of `other` that fit.

    It is padded to the dimension count of `other`, so that every slot of `other` has a target.
    """
    encoding = allocate_category_slots(
        encoding,
        ((candidate.name, name) for candidate in other.nominal_columns for name in candidate.categories),
    )[0]
    column_names = set(encoding.column_names)
    for column in other.numeric_columns:
        if column.name not in column_names and encoding.dimension_count + len(column.slots) <= MAX_SLOT_COUNT:
            slots = list(column.slots)
            moved_column = column._replace(
                slots=tuple(range(encoding.dimension_count, encoding.dimension_count + len(slots)))
            )
            scale = other.scale[slots]
            scale = np.where(scale == 1, 1, scale * other.unit / encoding.unit)
            encoding = encoding.with_column(moved_column, other.center[slots].tolist(), scale.tolist())
    return _pad_slots(encoding, other.dimension_count, 1.0)
