"""The map between the concept tree's attributes, the slots of the dense encoding, and column names."""

from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.points import Points, Rescale, resize_columns
from stream_cluster.core.schema import stored
from stream_cluster.tabular.encoding import TableEncoding, TablePoints
from stream_cluster.tabular.imputation import MAX_ABS_COORDINATE


class AttributeValues(NamedTuple):
    numeric_values: Floats
    """Scaled, with shape (records, numeric attributes) and NaN where missing."""
    category_codes: Ints
    """The tree's index of each category or -1, with shape (nominal columns, records)."""


@stored("cobweb.attribute_layout")
class AttributeLayout:
    """Numeric attributes and categories, each indexed from 0 in order of first appearance."""

    def __init__(self) -> None:
        self.numeric_slots = np.empty(0, np.int64)
        """Each attribute's slot in the dense encoding, or -1 if the slot was removed."""
        self.category_slots = np.empty(0, np.int64)
        self.numeric_names: list[str] = []
        self.categories: list[tuple[str, str]] = []
        self.origins = np.empty(0)
        self.scales = np.empty(0)
        """An encoded value x is `origin + scale * x` in the user's units."""
        self.category_scale = 1.0
        self.dimension_count = 0

    def add_attributes(self, points: Points, encoding: TableEncoding | None) -> None:
        """Register the new attributes of `points`. `encoding` names the columns of a plain matrix."""
        if isinstance(points, TablePoints):
            encoding = points.encoding
        if encoding is None:
            dimension_count = points.vectors.shape[1]
            self._add_numeric_attributes(
                {slot: f"x{slot}" for slot in range(self.dimension_count, dimension_count)}
            )
            self.dimension_count = max(self.dimension_count, dimension_count)
            return
        self._add_numeric_attributes(
            {slot: encoding.slot_names[slot] for slot in encoding.numeric_slots.tolist()}
        )
        self._add_categories(
            {
                slot: (column.name, category)
                for column in encoding.nominal_columns
                for slot, category in zip(column.slots, column.categories, strict=True)
            }
        )
        indices = self._map_slots_to_indices(self.numeric_slots)[encoding.numeric_slots]
        slots = encoding.numeric_slots
        self.origins[indices] = encoding.center[slots]
        self.scales[indices] = np.nan_to_num(encoding.scale[slots], posinf=0)
        self.category_scale = encoding.unit
        self.dimension_count = max(self.dimension_count, encoding.dimension_count)

    def merge_layout(self, other: AttributeLayout) -> tuple[Ints, Ints]:
        """Register the attributes of `other`. Return the new indices of its numbers and categories."""
        previous_count = len(self.numeric_names)
        self._add_numeric_attributes(
            dict(zip(other.numeric_slots.tolist(), other.numeric_names, strict=True))
        )
        self._add_categories(dict(zip(other.category_slots.tolist(), other.categories, strict=True)))
        self.dimension_count = max(self.dimension_count, other.dimension_count)
        numeric_indices = self._map_slots_to_indices(self.numeric_slots)[other.numeric_slots]
        is_new = numeric_indices >= previous_count
        self.origins[numeric_indices[is_new]] = other.origins[is_new]
        self.scales[numeric_indices[is_new]] = other.scales[is_new]
        return numeric_indices, self._map_slots_to_indices(self.category_slots)[other.category_slots]

    def read_values(self, points: Points) -> AttributeValues:
        """Return the values of `points` by attribute. Unregistered attributes are omitted."""
        if not isinstance(points, TablePoints):
            vectors = resize_columns(points.vectors, self.dimension_count)[:, self.numeric_slots]
            return AttributeValues(
                np.ascontiguousarray(vectors, np.float64).clip(-MAX_ABS_COORDINATE, MAX_ABS_COORDINATE),
                np.empty((0, len(points)), np.int64),
            )
        encoding = points.encoding
        indices = self._map_slots_to_indices(self.numeric_slots, encoding.dimension_count)[
            encoding.numeric_slots
        ]
        slots = encoding.numeric_slots[indices >= 0]
        values = points.numeric_values[indices >= 0].T
        numeric_values = np.full((len(points), len(self.numeric_names)), np.nan)
        values = np.where(np.isfinite(values), values, np.nan)
        numeric_values[:, indices[indices >= 0]] = (values - encoding.center[slots]) * encoding.inverse_scale[
            slots
        ]
        codes = self._map_slots_to_indices(self.category_slots, encoding.dimension_count).take(
            points.category_codes
        )
        return AttributeValues(numeric_values.clip(-MAX_ABS_COORDINATE, MAX_ABS_COORDINATE), codes)

    def apply_rescale(self, change: Rescale) -> tuple[Floats, Floats, Floats]:
        """Update the layout. Return the numeric factors, the numeric shifts and the category factors."""
        padding = max(self.dimension_count - len(change.factor), 0)
        factors = np.append(change.factor, [1] * padding + [0])
        shifts = np.append(change.shift, [0] * (padding + 1))
        factor = factors[self.numeric_slots]
        shift = shifts[self.numeric_slots]
        category_factors = factors[self.category_slots]
        self.scales = self.scales / np.where(factor > 0, factor, np.inf)
        self.origins = self.origins - self.scales * shift
        if category_factors.any():
            self.category_scale *= float(category_factors.max())
        if change.columns is not None:
            target_slots = np.append(change.columns, -1)
            self.numeric_slots = np.where((factor > 0) | (shift != 0), target_slots[self.numeric_slots], -1)
            self.category_slots = np.where(category_factors > 0, target_slots[self.category_slots], -1)
            self.dimension_count = int(target_slots.max()) + 1
        return factor, shift, category_factors

    def encode_centers(self, means: Floats, category_fractions: Floats) -> Floats:
        """Return centers in the dense encoding."""
        centers = np.zeros((len(means), self.dimension_count + 1))
        centers[:, self.numeric_slots] = means
        centers[:, self.category_slots] = category_fractions * self.category_scale
        return np.ascontiguousarray(centers[:, :-1])

    def _map_slots_to_indices(self, slots: Ints, dimension_count: int = 0) -> Ints:
        """Return a lookup table from a slot to its index in `slots`. Other slots and -1 map to -1."""
        indices = np.full(max(dimension_count, self.dimension_count, int(slots.max(initial=0)) + 1) + 1, -1)
        indices[slots] = np.arange(len(slots))
        indices[-1] = -1
        return indices

    def _add_numeric_attributes(self, names: dict[int, str]) -> None:
        if new_slots := sorted(names.keys() - {-1, *self.numeric_slots.tolist()}):
            self.numeric_slots = np.append(self.numeric_slots, new_slots)
            self.numeric_names = [*self.numeric_names, *(names[slot] for slot in new_slots)]
            self.origins = np.append(self.origins, np.zeros(len(new_slots)))
            self.scales = np.append(self.scales, np.ones(len(new_slots)))

    def _add_categories(self, names: dict[int, tuple[str, str]]) -> None:
        """Register categories by slot. A reassigned slot is renamed; a rescale has cleared its counts."""
        old_slots = self.category_slots.tolist()
        new_slots = sorted(names.keys() - {-1, *old_slots})
        self.categories = [
            names.get(slot, name) for slot, name in zip(old_slots, self.categories, strict=True)
        ]
        self.categories += [names[slot] for slot in new_slots]
        self.category_slots = np.array(old_slots + new_slots, np.int64)
