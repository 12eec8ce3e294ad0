"""Array type aliases, and operations on named tuples of equally long arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Float32s = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Matrix = NDArray[np.floating[Any]]
"""One point per row, C-ordered, in float32 or float64."""


def select_rows[Table: tuple[Any, ...]](table: Table, rows: Ints | Bools | slice) -> Table:
    """Return a named tuple of the same type with `rows` of each array."""
    return type(table)(*(column[rows] for column in table))


def concatenate_tables[Table: tuple[Any, ...]](*tables: Table) -> Table:
    """Concatenate named tuples of arrays, field by field."""
    return type(tables[0])(*map(np.concatenate, zip(*tables, strict=True)))


def resample_rows(weights: Floats, count: int) -> Ints:
    """Return `count` ascending row indices, each about in proportion to its weight (systematic sampling)."""
    cumulative_weights = np.cumsum(weights)
    positions = (np.arange(count) + 0.5) * (cumulative_weights[-1] / count)
    return np.asarray(np.searchsorted(cumulative_weights, positions))
