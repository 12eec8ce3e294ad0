"""Kernels that transpose and scale table columns into vectors, and impute missing values."""

from typing import Any, NamedTuple

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.schema import stored
from stream_cluster.kernels.jit import kernel

MAX_ABS_COORDINATE = 1e17
"""The square of a larger coordinate could overflow float32, in which searches run."""
MAX_MISSING_COUNT = 4
MAX_MISSING_FRACTION = 0.75
"""A record with more missing values than both limits is a sparse vector, and is not imputed."""


@stored("tabular.imputation_donors")
class ImputationDonors(NamedTuple):
    """Records in the layout of `TablePoints`, without rows for columns that were added later."""

    numeric_values: Floats
    category_codes: Ints

    @classmethod
    def create_empty(cls) -> ImputationDonors:
        return cls(np.empty((0, 0)), np.empty((0, 0), np.int64))

    def select_records(self, records: Ints | slice) -> ImputationDonors:
        return ImputationDonors(
            self.numeric_values[:, records].copy(), self.category_codes[:, records].copy()
        )

    def concat_donors(self, other: ImputationDonors) -> ImputationDonors:
        def concat_padded(old: Any, new: Any, fill_value: float) -> Any:
            return np.hstack(
                [np.pad(old, [(0, len(new) - len(old)), (0, 0)], constant_values=fill_value), new]
            )

        return ImputationDonors(
            concat_padded(self.numeric_values, other.numeric_values, np.nan),
            concat_padded(self.category_codes, other.category_codes, -1),
        )


@kernel
def write_scaled_rows(
    values: Floats, slots: Ints, codes: Ints, center: Floats, factor: Floats, out: Floats
) -> bool:
    """Write the scaled, clipped records to `out`, with 0 for a missing number. Return whether any was."""
    has_missing = False
    tile_rows = 64 if len(slots) <= 256 else 8  # rows that stay in the cache while their columns are written
    for start in range(0, len(out), tile_rows):
        first = np.uint64(start)
        stop = np.uint64(min(start + tile_rows, len(out)))
        for j in range(len(slots)):
            slot = np.uint64(slots[j])
            slot_center = center[slot]
            slot_factor = factor[slot]
            for i in range(first, stop):
                scaled = (values[j, i] - slot_center) * slot_factor
                if not abs(scaled) <= MAX_ABS_COORDINATE:
                    is_missing = not abs(values[j, i]) < np.inf
                    has_missing |= is_missing
                    scaled = (
                        0.0
                        if is_missing or slot_factor == 0
                        else MAX_ABS_COORDINATE
                        if scaled > 0
                        else -MAX_ABS_COORDINATE
                    )
                out[i, slot] = scaled
        for j in range(len(codes)):
            for i in range(first, stop):
                if codes[j, i] >= 0:
                    out[i, np.uint64(codes[j, i])] = factor[np.uint64(codes[j, i])]
    return has_missing


@kernel
def impute_missing_values(
    values: Floats,
    slots: Ints,
    codes: Ints,
    donor_records: ImputationDonors,
    center: Floats,
    factor: Floats,
    out: Floats,
) -> None:
    """Nearest-neighbor hot-deck imputation: copy each missing number from the nearest donor with it.

    The distance is the mean squared difference over the shared columns. Mean imputation would put such
    records between the clusters, where they would form a spurious one.
    """
    donors, donor_codes = donor_records
    donor_count = donors.shape[1]
    squared_distances = np.empty(donor_count)
    shared_counts = np.empty(donor_count)
    has_donor = np.zeros(len(donors), np.bool_)
    donor_slot_count = 0
    for j in range(len(donors)):
        for donor in range(donor_count):
            has_donor[j] |= donors[j, donor] == donors[j, donor]
        donor_slot_count += has_donor[j]
    for i in range(len(out)):
        missing_count = 0
        for j in range(len(donors)):
            missing_count += has_donor[j] and not abs(values[j, i]) < np.inf
        if not missing_count or missing_count > max(
            MAX_MISSING_COUNT, MAX_MISSING_FRACTION * donor_slot_count
        ):
            continue
        for donor in range(donor_count):
            squared_distances[donor] = shared_counts[donor] = 0.0
        for j in range(len(donors)):
            value = values[j, i]
            slot_factor = factor[slots[j]]
            if abs(value) < np.inf:
                for donor in range(donor_count):
                    difference = (donors[j, donor] - value) * slot_factor
                    is_present = difference == difference
                    squared_distances[donor] += difference * difference if is_present else 0.0
                    shared_counts[donor] += 1.0 if is_present else 0.0
        for j in range(len(donor_codes)):
            code = codes[j, i]
            if code >= 0:
                mismatch = 2 * factor[code] * factor[code]
                for donor in range(donor_count):
                    squared_distances[donor] += mismatch if donor_codes[j, donor] != code else 0.0
                    shared_counts[donor] += 1.0
        for donor in range(donor_count):
            squared_distances[donor] = (
                min(squared_distances[donor] / shared_counts[donor], 1e300) if shared_counts[donor] else 1e300
            )
        for j in range(len(donors)):
            if not abs(values[j, i]) < np.inf:
                min_distance = np.inf
                slot = slots[j]
                for donor in range(donor_count):
                    if squared_distances[donor] < min_distance and donors[j, donor] == donors[j, donor]:
                        min_distance = squared_distances[donor] * (1 - 1e-6)  # rounding must not break a tie
                        scaled = (donors[j, donor] - center[slot]) * factor[slot]
                        out[i, slot] = max(min(scaled, MAX_ABS_COORDINATE), -MAX_ABS_COORDINATE)
