"""Revise the types of columns that later records contradict.

Whether a record is rejected depends only on its cells and on the initial records. A second pass therefore
rejects the same records as the first, whatever has been revised in between.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Bools
from stream_cluster.tabular import slot_allocation
from stream_cluster.tabular.cells import ColumnArrays
from stream_cluster.tabular.columns import parse_numbers
from stream_cluster.tabular.encoding import TableEncoding
from stream_cluster.tabular.type_inference import (
    CATEGORY,
    MIN_INFERENCE_VALUES,
    NUMBER,
    VECTOR,
    InferredType,
    compute_code_mask,
)

CODES = "codes"
"""The tolerance of a column of whole numbers, which may prove to be codes such as `1042A`."""
ANY_VALUE = "any"
"""That of a few repeated levels, which may prove to be grades, and of lists of one number."""
MIN_VALUES_PER_LEVEL = 20


def infer_tolerance(inferred_type: InferredType, values: pa.Array) -> str | None:
    """Return which invalid cells would contradict the column's type, rather than be errors. None for none."""
    if inferred_type.kind == VECTOR and inferred_type.vector_length == 1:
        return ANY_VALUE
    if inferred_type.kind != NUMBER:
        return None
    numbers = parse_numbers(values)[0]
    numbers = numbers[np.isfinite(numbers)]
    if (numbers != np.abs(np.rint(numbers))).any():
        return None
    max_level_count = min(MIN_INFERENCE_VALUES, len(numbers) / MIN_VALUES_PER_LEVEL)
    return ANY_VALUE if len(np.unique(numbers)) <= max_level_count else CODES


def compute_tolerated_mask(tolerance: str | None, invalid_cells: pa.Array) -> Bools:
    """Return which of a column's `invalid_cells` count as missing until its type is revised."""
    if tolerance == CODES:
        return compute_code_mask(invalid_cells)
    return np.full(len(invalid_cells), tolerance == ANY_VALUE)


def revise_columns(
    encoding: TableEncoding, inferred_types: Mapping[str, InferredType], cells: ColumnArrays
) -> tuple[TableEncoding, list[str]]:
    """Return `encoding` with each column of `inferred_types` converted or excluded, and those that changed.

    A converted column gets new slots, whose scale has yet to be fitted. The last column is never excluded.
    """
    changed_names = []
    for name, inferred_type in inferred_types.items():
        other_columns = tuple(column for column in encoding.columns if column.name != name)
        kind = next(column.kind for column in encoding.columns if column.name == name)
        if inferred_type.exclusion_reason and other_columns:
            encoding = replace(encoding, columns=other_columns)
        elif {kind, inferred_type.kind} == {NUMBER, CATEGORY} and not inferred_type.exclusion_reason:
            encoding = slot_allocation.append_columns(
                replace(encoding, columns=other_columns), {name: inferred_type}
            )
            if inferred_type.kind == CATEGORY:
                arrivals = ((name, category) for category in slot_allocation.rank_categories(cells[name]))
                encoding = slot_allocation.allocate_category_slots(encoding, arrivals)[0]
        else:
            continue
        changed_names.append(name)
    return encoding, changed_names
