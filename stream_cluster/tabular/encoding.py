"""The dense encoding of table records: scaled numbers and one-hot categories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Bools, Floats, Ints
from stream_cluster.core.points import Points, Rescale
from stream_cluster.core.schema import stored
from stream_cluster.tabular.cells import (
    ColumnArrays,
    factorize_categories,
    filter_array,
    parse_epoch_seconds,
    parse_vectors,
)
from stream_cluster.tabular.columns import parse_numbers
from stream_cluster.tabular.imputation import ImputationDonors, impute_missing_values, write_scaled_rows
from stream_cluster.tabular.type_inference import CATEGORY, TIME, VECTOR


class CachedPropertyMixin:
    """Omits cached properties from pickles, so that a query does not change an object's bytes."""

    def __getstate__(self) -> dict[str, Any]:
        cached_names = {
            name for name, member in vars(type(self)).items() if isinstance(member, cached_property)
        }
        return {name: value for name, value in vars(self).items() if name not in cached_names}


@stored("tabular.column_encoding")
class ColumnEncoding(NamedTuple):
    """The type of one column and its slots (indices) in the encoded vector."""

    name: str
    kind: str
    slots: tuple[int, ...]
    """One for a number or time, one per element of a vector, and one per category."""
    categories: tuple[str, ...] = ()

    @property
    def slot_names(self) -> list[str]:
        """A name for each slot."""
        if self.kind == CATEGORY:
            return [f"{self.name}={name}" for name in self.categories]
        return [f"{self.name}[{j}]" for j in range(len(self.slots))] if self.kind == VECTOR else [self.name]

    @property
    def expected_type(self) -> str:
        """The type of a numeric column's cells, for error messages."""
        return {TIME: "a time", VECTOR: f"a list of {len(self.slots)} numbers"}.get(self.kind, "a number")

    def parse_values(self, values: pa.Array) -> tuple[Floats, Bools | None]:
        """Return an array of shape (slots, records), and a mask of the invalid cells (or None)."""
        if self.kind == VECTOR:
            matrix, invalid_mask = parse_vectors(values, len(self.slots))
            return matrix.T, invalid_mask
        numbers, error_mask = parse_epoch_seconds(values) if self.kind == TIME else parse_numbers(values)
        return numbers[None], error_mask


@stored("tabular.table_encoding")
@dataclass(frozen=True)
class TableEncoding(CachedPropertyMixin):
    """An immutable map from columns to vectors, so a snapshot can hold the one that it used.

    A slot holds `(value - center) / scale`, where a category's value is 1 or 0.
    """

    columns: tuple[ColumnEncoding, ...]
    center: Floats
    scale: Floats
    """Infinite for a slot that is ignored."""
    donors: ImputationDonors
    """A missing number is imputed from the nearest of these records."""
    unit: float = 1.0
    """The typical deviation of a scaled number, and the encoded value of a category."""

    @classmethod
    def create_empty(cls) -> TableEncoding:
        return cls((), np.empty(0), np.empty(0), ImputationDonors.create_empty())

    @property
    def dimension_count(self) -> int:
        return len(self.scale)

    @cached_property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def numeric_columns(self) -> list[ColumnEncoding]:
        return [column for column in self.columns if column.kind != CATEGORY]

    @cached_property
    def nominal_columns(self) -> list[ColumnEncoding]:
        return [column for column in self.columns if column.kind == CATEGORY]

    @cached_property
    def numeric_slots(self) -> Ints:
        return np.array([slot for column in self.numeric_columns for slot in column.slots], np.int64)

    @cached_property
    def category_slots(self) -> dict[str, dict[str | None, int]]:
        return {
            column.name: dict(zip(column.categories, column.slots, strict=True))
            for column in self.nominal_columns
        }

    @cached_property
    def slot_names(self) -> list[str]:
        """The name of each slot; empty for one that is out of use."""
        name_by_slot = {
            slot: label
            for column in self.columns
            for slot, label in zip(column.slots, column.slot_names, strict=True)
        }
        return [name_by_slot.get(slot, "") for slot in range(self.dimension_count)]

    @cached_property
    def inverse_scale(self) -> Floats:
        return 1 / self.scale

    def parse_columns(self, column_arrays: ColumnArrays, row_count: int) -> TablePoints:
        """Parse the cells of `row_count` records. Absent columns and unknown categories are missing."""
        values = np.empty((len(self.numeric_slots), row_count))
        row = 0
        codes = np.full((len(self.nominal_columns), row_count), -1, np.int64)
        error_masks = {}
        for column in self.numeric_columns:
            block = values[row : (row := row + len(column.slots))]
            block[:], error_mask = (
                column.parse_values(column_arrays[column.name])
                if column.name in column_arrays
                else (np.nan, None)
            )
            if error_mask is not None and error_mask.any():
                error_masks[column.name] = error_mask
        for row, (name, slots) in enumerate(self.category_slots.items()):
            if name in column_arrays:
                names, indices = factorize_categories(column_arrays[name])
                np.array([slots.get(name, -1) for name in names], np.int64).take(indices, out=codes[row])
        return TablePoints(self, column_arrays, values, codes, error_masks)

    def encode_points(self, points: TablePoints) -> Floats:
        """Return the vectors, in this encoding, of points that were parsed with any encoding."""
        if points.encoding is self:
            return points.vectors
        if points.encoding.columns == self.columns:
            return self.build_vectors(points.numeric_values, points.category_codes)
        return self.parse_columns(points.column_arrays, len(points)).vectors

    def build_vectors(self, values: Floats, codes: Ints) -> Floats:
        """Scale and impute the arrays of `TablePoints` into a (records, dimensions) matrix."""
        slots = self.numeric_slots
        row_count = values.shape[1]
        vectors = (np.empty if len(slots) == self.dimension_count else np.zeros)(
            (row_count, self.dimension_count)
        )
        if (
            write_scaled_rows(values, slots, codes, self.center, self.inverse_scale, vectors)
            and self.donors.numeric_values.size
        ):
            impute_missing_values(values, slots, codes, self.donors, self.center, self.inverse_scale, vectors)
        return vectors

    def unscale_vectors(self, vectors: Floats) -> Floats:
        """Return vectors in the table's units, with a fraction for each category."""
        dimension_count = vectors.shape[1]
        return (
            vectors * np.where(np.isfinite(self.scale), self.scale, 0)[:dimension_count]
            + self.center[:dimension_count]
        )

    def decode_record(self, values: Floats, max_vector_length: float = np.inf) -> dict[str, Any]:
        """Return an unscaled vector by column name, with the most frequent category of each column."""
        record: dict[str, Any] = {}
        for column in self.columns:
            column_values = values[list(column.slots)]
            if column.kind == CATEGORY:
                record[column.name] = (
                    column.categories[column_values.argmax()] if column_values.any() else None
                )
            elif len(column_values) <= max_vector_length:
                record[column.name] = (
                    column_values.tolist() if column.kind == VECTOR else float(column_values[0])
                )
        return record

    def with_column(
        self, column: ColumnEncoding, center: Sequence[float], scale: Sequence[float]
    ) -> TableEncoding:
        """Return a copy with `column` added or replaced. `center` and `scale` are those of its new slots."""
        columns = {old.name: old for old in self.columns} | {column.name: column}
        return replace(
            self,
            columns=tuple(columns.values()),
            center=np.append(self.center, center),
            scale=np.append(self.scale, scale),
        )

    def compute_rescale(self, new_encoding: TableEncoding) -> Rescale | None:
        """Return the map to `new_encoding`, or None for the identity. Slots that it lacks become 0."""
        new_slot_by_key = {
            key: slot for column in new_encoding.columns for key, slot in _list_keyed_slots(column)
        }
        target = np.full(self.dimension_count, -1)
        for column in self.columns:
            for key, slot in _list_keyed_slots(column):
                target[slot] = new_slot_by_key.get(key, -1)
        keep_mask = target >= 0
        factor = np.zeros(self.dimension_count)
        shift = np.zeros(self.dimension_count)
        target_slots = target[keep_mask]
        factor[keep_mask] = (
            np.where(np.isfinite(self.scale), self.scale, 0)[keep_mask] / new_encoding.scale[target_slots]
        )
        shift[keep_mask] = (self.center[keep_mask] - new_encoding.center[target_slots]) / new_encoding.scale[
            target_slots
        ]
        if (
            target_slots == np.flatnonzero(keep_mask)
        ).all() and self.dimension_count <= new_encoding.dimension_count:
            is_identity = (
                keep_mask.all() and (self.scale == new_encoding.scale[target_slots]).all() and not shift.any()
            )
            return None if is_identity else Rescale(factor, shift)
        target[~keep_mask] = np.setdiff1d(np.arange(new_encoding.dimension_count), target_slots)[
            : np.count_nonzero(~keep_mask)
        ]
        return Rescale(factor, shift, target)


def _list_keyed_slots(column: ColumnEncoding) -> list[tuple[tuple[str, str, object], int]]:
    keys = column.categories or range(len(column.slots))
    return [((column.name, column.kind, key), slot) for key, slot in zip(keys, column.slots, strict=True)]


@dataclass
class TablePoints(Points):
    """Parsed table records, whose vectors are built on demand."""

    encoding: TableEncoding
    column_arrays: ColumnArrays
    numeric_values: Floats
    """Unscaled, with shape (numeric slots, records). NaN and infinity are missing."""
    category_codes: Ints
    """The slot of each category or -1, with shape (nominal columns, records)."""
    parse_error_masks: dict[str, Bools]
    """The invalid cells, by column name."""

    def __len__(self) -> int:
        return int(self.numeric_values.shape[1])

    @cached_property
    def vectors(self) -> Floats:
        return self.encoding.build_vectors(self.numeric_values, self.category_codes)

    def filter_records(self, keep_mask: Bools) -> TablePoints:
        column_arrays = {name: filter_array(values, keep_mask) for name, values in self.column_arrays.items()}
        return TablePoints(
            self.encoding,
            column_arrays,
            self.numeric_values.compress(keep_mask, 1),
            self.category_codes.compress(keep_mask, 1),
            {},
        )
