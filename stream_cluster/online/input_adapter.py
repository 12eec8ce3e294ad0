"""Conversion of the tables and dicts that users pass to a model into points.

The table encoding is used without scaling or centering, so a model's centers are in the user's units.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.core.points import Points, Rescale, VectorPoints
from stream_cluster.core.schema import stored
from stream_cluster.errors import InputError
from stream_cluster.online.dataframes import extract_cells, extract_matrix, split_sparse_matrix
from stream_cluster.tabular import slot_allocation
from stream_cluster.tabular.cells import ColumnArrays, compute_present_mask, filter_array, normalize_category
from stream_cluster.tabular.columns import is_numeric_type
from stream_cluster.tabular.encoding import CachedPropertyMixin, TableEncoding, TablePoints
from stream_cluster.tabular.imputation import MAX_MISSING_COUNT, MAX_MISSING_FRACTION, ImputationDonors
from stream_cluster.tabular.type_inference import (
    EMPTY,
    NUMBER,
    InferredType,
    infer_type_from_first_value,
)

MAX_CHUNK_VALUES = 1 << 17
"""A chunk of this size stays in the CPU cache between validation and learning."""
INITIAL_DONOR_COUNT = 256
MIN_DONORS_PER_COLUMN = 16
MAX_DONORS = 512
"""Imputation donors are the first records, then the first that have each column, up to this total."""
MAX_CHUNK_ROWS = 1 << 14
MAX_SUM_OF_SQUARES = 1e200
"""A matrix at or above this takes the slower path that clips and imputes."""
_REAL_TYPES = (int, float, np.integer, np.floating)

RescaleCallback = Callable[[Rescale], None]
"""A model's `rescale`. It backfills a new column's first value into the points learned without it."""


@stored("online.input_adapter")
class InputAdapter(CachedPropertyMixin):
    """Encodes records by column name, so that later ones may reorder, omit or add columns."""

    def __init__(self) -> None:
        self.encoding = TableEncoding.create_empty()
        self.has_started = False
        self.is_positional = False
        """Whether the first input had no column names."""
        self.excluded_columns: list[str] = []
        self.over_capacity_columns: list[str] = []
        self.is_missing_zero = False
        """Disables imputation. Under the cosine metric, a missing value must contribute nothing."""
        self.donor_counts = np.empty(0, np.int64)
        """For each numeric slot, the number of donor records that had a value."""
        self.is_collecting_donors = True

    @cached_property
    def matrix_column_names(self) -> tuple[str, ...] | None:
        """The column names if all columns are numbers in slot order, so that rows need no encoding."""
        columns = self.encoding.columns
        is_identity = [(column.kind, column.slots) for column in columns] == [
            (NUMBER, (j,)) for j in range(self.encoding.dimension_count)
        ]
        return tuple(column.name for column in columns) if columns and is_identity else None

    def iter_chunks(self, table: Any, on_rescale: RescaleCallback) -> Iterator[Points]:
        """Yield the points to learn. Each chunk must be learned before the next is requested.

        An invalid table raises `InputError` before the first chunk.
        """
        for chunk in split_sparse_matrix(table):
            for points in self._generate_chunks(chunk, on_rescale):
                self.has_started = True
                yield points

    def _generate_chunks(self, table: Any, on_rescale: RescaleCallback) -> Iterator[Points]:
        matrix = extract_matrix(table)
        if matrix is not None and not self.encoding.columns:
            self.is_positional = True
            self._add_columns({str(j): InferredType(NUMBER) for j in range(matrix.shape[1])})
        if matrix is not None and self.matrix_column_names:
            yield from self._iter_matrix_chunks(self._validate_matrix(matrix), on_rescale)
            return
        column_arrays, row_count = self._extract_cells(table)
        self._extend_encoding(column_arrays)
        chunk_size = min(
            max(4 * MAX_CHUNK_VALUES // max(self.encoding.dimension_count, 1), 1024), MAX_CHUNK_ROWS
        )
        for start in range(0, row_count, chunk_size):
            chunk = {name: values[start : start + chunk_size] for name, values in column_arrays.items()}
            yield from self._split_at_donors(
                self.encoding.parse_columns(chunk, min(chunk_size, row_count - start)), on_rescale
            )

    def encode_table(self, table: Any) -> Points:
        """Encode a table for prediction, without changing the encoding."""
        matrix = extract_matrix(table)
        if matrix is not None and (self.matrix_column_names or not self.encoding.columns):
            return self._encode_matrix(self._validate_matrix(matrix))
        column_arrays, row_count = self._extract_cells(table)
        if (
            row_count
            and self.encoding.columns
            and column_arrays.keys().isdisjoint(self.encoding.column_names)
        ):
            raise InputError(
                f"the table has none of the model's columns, such as {self.encoding.column_names[0]!r}"
            )
        return self._encode_cells(column_arrays, row_count)

    def convert_to_record(self, x: Any) -> Mapping[Any, Any]:
        """Return a dict, a pandas row or a vector as a dict. A vector has the model's columns, in order."""
        if isinstance(x, Mapping):
            return x
        if hasattr(x, "items"):
            return dict(x.items())
        if not isinstance(x, np.ndarray | list | tuple) or getattr(x, "ndim", 1) != 1:
            shape = f" of shape {x.shape}" if hasattr(x, "shape") else ""
            raise InputError(f"x must be a dict or a vector, got a {type(x).__name__}{shape}")
        names = self.encoding.column_names or list(map(str, range(len(x))))
        if len(x) != len(names):
            raise InputError(f"expected a vector of {len(names)} values, got {len(x)}")
        return dict(zip(names, x.tolist() if isinstance(x, np.ndarray) else x, strict=True))

    def encode_record(self, record: Mapping[Any, Any], on_rescale: RescaleCallback | None = None) -> Points:
        """Encode one record: for learning if `on_rescale` is given, else for prediction."""
        record = self.convert_to_record(record)
        if encoded := self.encode_known_record(record, is_learning=on_rescale is not None):
            numeric_values = np.array(encoded[0], np.float64)
            codes = np.array(encoded[1], np.int64)
            return TablePoints(self.encoding, {}, numeric_values.reshape(-1, 1), codes.reshape(-1, 1), {})
        return (
            next(self.iter_chunks([record], on_rescale))
            if on_rescale
            else self._encode_cells(*self._extract_cells([record]))
        )

    def is_learnable(self, record: Mapping[Any, Any]) -> bool:
        """Return False for a record without values while there are no columns: it has no dimensions."""
        if self.encoding.columns:
            return True
        return any(compute_present_mask(values).any() for values in self._extract_cells([record])[0].values())

    def encode_known_record(
        self, record: Mapping[Any, Any], is_learning: bool
    ) -> tuple[list[float], list[int]] | None:
        """Return a record's numeric values and category slots, or None if it needs the Arrow path."""
        column_lookup = self._column_lookup
        encoding = self.encoding
        new_categories = []
        numeric_values = [math.nan] * len(encoding.numeric_slots)
        codes = [-1] * len(encoding.nominal_columns)
        try:
            for key, value in record.items():
                row, slots = column_lookup.get(key) or column_lookup[str(key)]
                if slots is not None and value in slots:
                    codes[row] = slots[value]
                elif value is None or row < 0:
                    continue
                elif slots is None:
                    if type(value) is not float and (
                        type(value) is bool or not isinstance(value, _REAL_TYPES)
                    ):
                        return None
                    numeric_values[row] = float(value)
                elif type(value) not in (str, bool, int, float):
                    return None
                elif (name := normalize_category(value)) in slots:
                    codes[row] = slots[name]
                elif is_learning and name is not None and str(key) not in self.over_capacity_columns:
                    new_categories.append((str(key), name))
        except KeyError, TypeError, OverflowError:
            return None
        if new_categories:
            self._add_categories(sorted(new_categories))
            return self.encode_known_record(record, is_learning)
        if (
            is_learning
            and self.is_collecting_donors
            and len(self._select_donor_rows(np.array(numeric_values)[:, None]))
        ):
            return None
        return numeric_values, codes

    def merge_columns(self, other: InputAdapter) -> Rescale | None:
        """Add the columns and categories of `other`, and return the map from its encoding to this one."""
        if not self.encoding.columns:
            vars(self).clear()
            vars(self).update(
                vars(other),
                excluded_columns=[*other.excluded_columns],
                over_capacity_columns=[*other.over_capacity_columns],
            )
            return None
        previous_count = len(self.donor_counts)
        self._set_encoding(slot_allocation.merge_encodings(self.encoding, other.encoding))
        self.donor_counts = np.append(
            self.donor_counts[:previous_count], np.ones(len(self.donor_counts) - previous_count, np.int64)
        )
        return other.encoding.compute_rescale(self.encoding)

    def decode_centers(self, centers: Matrix) -> list[dict[str, Any]]:
        """Return each center as a record of numeric means and most frequent categories."""
        padded_centers = np.pad(centers, [(0, 0), (0, self.encoding.dimension_count - centers.shape[1])])
        return [self.encoding.decode_record(center) for center in padded_centers]

    @cached_property
    def _column_lookup(self) -> dict[str, tuple[int, dict[str | None, int] | None]]:
        """By column name: its row in `TablePoints` (-1 if excluded), and its category slots if nominal."""
        encoding = self.encoding
        rows = {slot: row for row, slot in enumerate(encoding.numeric_slots.tolist())}
        return {
            **{
                column.name: (rows[column.slots[0]], None)
                for column in encoding.numeric_columns
                if column.kind == NUMBER
            },
            **{name: (row, slots) for row, (name, slots) in enumerate(encoding.category_slots.items())},
            **dict.fromkeys(self.excluded_columns, (-1, None)),
        }

    def _set_encoding(self, encoding: TableEncoding) -> None:
        self.encoding = encoding
        if (added_count := len(encoding.numeric_slots) - len(self.donor_counts)) > 0:
            self.donor_counts = np.append(self.donor_counts, np.zeros(added_count, np.int64))
            self.is_collecting_donors = True
        vars(self).pop("matrix_column_names", None)
        vars(self).pop("_column_lookup", None)

    def _validate_matrix(self, matrix: Matrix) -> Matrix:
        if self.encoding.columns and matrix.shape[1] != self.encoding.dimension_count:
            raise InputError(
                f"expected rows of {self.encoding.dimension_count} numbers, got shape {matrix.shape}"
            )
        return matrix

    def _iter_matrix_chunks(self, matrix: Matrix, on_rescale: RescaleCallback) -> Iterator[Points]:
        chunk_size = min(max(MAX_CHUNK_VALUES // matrix.shape[1], 4096), MAX_CHUNK_ROWS)
        for start in range(0, len(matrix), chunk_size):
            points = self._encode_matrix(matrix[start : start + chunk_size])
            if isinstance(points, TablePoints):
                yield from self._split_at_donors(points, on_rescale)
                continue
            if self.is_collecting_donors:
                initial_values = points.vectors[:INITIAL_DONOR_COUNT].T.astype(np.float64)
                codes = np.empty((0, initial_values.shape[1]), np.int64)
                self._collect_donors(
                    ImputationDonors(initial_values, codes).select_records(
                        self._select_donor_rows(initial_values)
                    ),
                    on_rescale,
                )
            yield points

    def _encode_matrix(self, matrix: Matrix) -> Points:
        matrix = np.ascontiguousarray(matrix, np.float32 if matrix.dtype == np.float32 else np.float64)
        # One pass detects NaN, infinity and values whose squares would overflow.
        if float(np.vdot(matrix, matrix)) < MAX_SUM_OF_SQUARES or not self.encoding.columns:
            return VectorPoints(matrix)
        numeric_values = np.ascontiguousarray(matrix.T, np.float64)
        return TablePoints(self.encoding, {}, numeric_values, np.empty((0, len(matrix)), np.int64), {})

    def _extract_cells(self, table: Any) -> tuple[ColumnArrays, int]:
        names = self.encoding.column_names
        column_arrays, row_count = extract_cells(table, names)
        if self.is_positional and len(column_arrays) == len(names) and column_arrays.keys().isdisjoint(names):
            return dict(zip(names, column_arrays.values(), strict=True)), row_count
        return column_arrays, row_count

    def _encode_cells(self, column_arrays: ColumnArrays, row_count: int) -> TablePoints:
        self._validate_cells(column_arrays)
        return self.encoding.parse_columns(column_arrays, row_count)

    def _validate_cells(self, column_arrays: ColumnArrays) -> None:
        for column in self.encoding.numeric_columns:
            values = column_arrays.get(column.name)
            if values is None or (column.kind == NUMBER and is_numeric_type(values.type)):
                continue
            if (error_mask := column.parse_values(values)[1]) is not None and error_mask.any():
                location = f"row {error_mask.argmax()} has {str(filter_array(values, error_mask)[0])[:60]!r}"
                raise InputError(f"{column.name!r} should be {column.expected_type}, but {location}")

    def _extend_encoding(self, column_arrays: ColumnArrays) -> None:
        """Add the new columns and categories. If a cell is invalid, restore the encoding and raise."""
        seen_names = {*self.encoding.column_names, *self.excluded_columns}
        inferred_types = {
            name: infer_type_from_first_value(values)
            for name, values in column_arrays.items()
            if name not in seen_names
        }
        previous_encoding = self.encoding
        previous_donor_counts = self.donor_counts
        self._add_columns(
            {
                name: inferred_type
                for name, inferred_type in inferred_types.items()
                if inferred_type.kind != EMPTY
            }
        )
        try:
            if not self.encoding.columns:
                raise InputError("no column holds numbers or categories to cluster")
            self._validate_cells(column_arrays)
        except InputError:
            self.donor_counts = previous_donor_counts
            self._set_encoding(previous_encoding)
            raise
        open_columns = [
            name for name in self.encoding.category_slots if name not in self.over_capacity_columns
        ]
        if arrivals := slot_allocation.find_category_arrivals(self.encoding, column_arrays, open_columns):
            self._add_categories([(name, category) for _, name, category in arrivals])

    def _add_categories(self, arrivals: list[tuple[str, str]]) -> None:
        encoding, notices = slot_allocation.add_categories(
            self.encoding, arrivals, self.over_capacity_columns
        )
        self._set_encoding(encoding)
        for notice in notices:
            _emit_warning(f"{notice}: later ones count as missing")

    def _add_columns(self, inferred_types: dict[str, InferredType]) -> None:
        """Add the usable columns. Once there are any, `MAX_SLOT_COUNT` limits further ones."""
        max_count = slot_allocation.MAX_SLOT_COUNT
        slot_count = self.encoding.dimension_count
        accepted_types: dict[str, InferredType] = {}
        for name, inferred_type in inferred_types.items():
            column_count = len(self.encoding.columns) + len(accepted_types)
            if (
                self.encoding.columns
                and max(slot_count + inferred_type.vector_length, column_count) > max_count
            ):
                _emit_warning(f"Left out: new columns past the first {max_count:,} values")
            elif inferred_type.exclusion_reason:
                self.excluded_columns = [*self.excluded_columns[-max_count:], name]
                _emit_warning(f"Left out, as {inferred_type.exclusion_reason}: {name}")
            else:
                accepted_types[name] = inferred_type
                slot_count += inferred_type.slot_count
        if inferred_types:
            self._set_encoding(slot_allocation.append_columns(self.encoding, accepted_types))

    def _select_donor_rows(self, numeric_values: Floats) -> Ints:
        """Return the indices of the records that become donors. `numeric_values` has a row per slot."""
        present_mask = np.isfinite(numeric_values)
        donor_count = self.encoding.donors.numeric_values.shape[1]
        needs_donors = self.donor_counts < MIN_DONORS_PER_COLUMN
        is_needed = present_mask[needs_donors] & (
            present_mask[needs_donors].cumsum(axis=1) + self.donor_counts[needs_donors, None]
            <= MIN_DONORS_PER_COLUMN
        )
        is_initial = present_mask.any(axis=0)
        is_initial &= is_initial.cumsum() + donor_count <= INITIAL_DONOR_COUNT
        return np.flatnonzero(is_needed.any(axis=0) | is_initial)

    def _split_at_donors(self, points: TablePoints, on_rescale: RescaleCallback) -> Iterator[Points]:
        """Split `points` so that imputation uses only earlier records, whatever the batch boundaries."""
        rows = (
            self._select_donor_rows(points.numeric_values)
            if self.is_collecting_donors
            else np.empty(0, np.int64)
        )
        if not len(rows) or np.isfinite(points.numeric_values[:, : rows[-1] + 1]).all():
            self._collect_donors(
                ImputationDonors(points.numeric_values, points.category_codes).select_records(rows),
                on_rescale,
            )
            yield replace(points, encoding=self.encoding)
            return
        for start, stop in pairwise(np.union1d(rows, [0, len(points)]).tolist()):
            chunk = ImputationDonors(points.numeric_values, points.category_codes).select_records(
                slice(start, stop)
            )
            if start in rows:
                self._collect_donors(chunk.select_records(slice(1)), on_rescale)
            yield TablePoints(self.encoding, {}, *chunk, {})

    def _collect_donors(self, new_donors: ImputationDonors, on_rescale: RescaleCallback) -> None:
        numeric_values = new_donors.numeric_values
        if self.is_missing_zero or not len(numeric_values):
            self.is_collecting_donors = False
        if not (self.is_collecting_donors and numeric_values.size):
            return
        encoding = self.encoding
        present_mask = np.isfinite(numeric_values)
        numeric_values = np.where(present_mask, numeric_values, np.nan)
        # A column that starts at 1 is most likely a flag or a count, which was 0 while it was absent.
        is_first_value = (self.donor_counts == 0) & present_mask[:, 0] & (numeric_values[:, 0] != 1)
        is_sparse = ((self.donor_counts > 0) & ~present_mask[:, 0]).sum() > max(
            MAX_MISSING_COUNT, MAX_MISSING_FRACTION * (self.donor_counts > 0).sum()
        )
        if is_first_value.any() and self.has_started and not is_sparse:
            shift = np.zeros(encoding.dimension_count)
            shift[encoding.numeric_slots[is_first_value]] = numeric_values[is_first_value, 0]
            on_rescale(Rescale(np.ones(encoding.dimension_count), shift))
        self.donor_counts = self.donor_counts + present_mask.sum(axis=1)
        donors = encoding.donors.concat_donors(
            new_donors._replace(numeric_values=numeric_values)
        ).select_records(slice(MAX_DONORS))
        self.is_collecting_donors = bool(
            donors.numeric_values.shape[1] < INITIAL_DONOR_COUNT
            or self.donor_counts.min() < MIN_DONORS_PER_COLUMN
        )
        self.encoding = replace(encoding, donors=donors)


def _emit_warning(message: str) -> None:
    warnings.warn(message, stacklevel=2)
