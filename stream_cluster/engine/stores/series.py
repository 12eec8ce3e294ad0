"""The series of a stream, and the one pass over its records that all the stores share."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints
from stream_cluster.core.schema import stored
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kinds.attributes import LEVELS, Categories
from stream_cluster.snapshot.counts import MAX_ABSOLUTE_SECONDS, NO_TIME, SERIES_BITS, Series

FACET_SHIFT, LEVEL_SHIFT, SERVICE_SHIFT, CLUSTER_SHIFT = 0, 14, 17, 31
"""The bit offsets of the parts of a series' key."""
MAX_NAMES = 1 << 14
OTHER_NAME = "(other)"
OTHER_CODE = 1
"""Replaces the services and facets beyond `MAX_NAMES`."""
MAX_NAME_CHARS = 1000

KEY, COUNT, FIRST_ROW, EARLIEST_ROW, LATEST_ROW, LAST_STRATUM = range(6)
"""The columns of `SeriesTable.fields`. The earliest and the latest record are those in event time."""
FIRST_TIME, LAST_TIME = range(2)
MIN_CAPACITY = 16
ERROR_LEVEL = LEVELS.index("error")
FAILURE_QUOTA_FACTOR = 8
"""A series of errors, or one with a facet, retains this many times more records."""
UNTIMED_STRATUM_BITS = 14
"""Without event times, a stratum is a range of rows."""


@stored("stores.name_table")
class NameTable:
    """Assigns codes to at most `MAX_NAMES` strings. Code 0 is the empty string."""

    def __init__(self) -> None:
        self.codes = {"": 0, OTHER_NAME: OTHER_CODE}

    @property
    def names(self) -> list[str]:
        return list(self.codes)

    def encode_name(self, name: str) -> int:
        if len(self.codes) >= MAX_NAMES:
            return self.codes.get(name[:MAX_NAME_CHARS], OTHER_CODE)
        return self.codes.setdefault(name[:MAX_NAME_CHARS], len(self.codes))

    def encode_categories(self, categories: Categories, default_code: int, shift: int) -> Ints:
        """Return each record's code, shifted left by `shift`."""
        codes = [self.encode_name(name) or default_code for name in categories.names]
        shifted_codes: Ints = np.array([*codes, default_code]) << shift
        return shifted_codes.take(categories.indices)


class SamplingRules(NamedTuple):
    """Which records the pass selects for the stores that do not keep all."""

    record_quota: float
    """The n-th record of a series is a candidate for retention with probability `record_quota / n`."""
    stratum_seconds: int
    """So is a record whose bucket of this width differs from that of the series' previous record."""
    free_bytes: int
    """The pass stops once the candidates exceed this size."""
    value_quota: float
    """Like `record_quota`, for the records whose wildcard values are counted."""


class IndexedRecords(NamedTuple):
    """The outputs of the pass, with an entry for each record."""

    cell_keys: Ints
    candidate_mask: Bools
    value_weights: Floats
    """The inverse of the probability with which the record was selected, or 0 if it was not."""


@stored("stores.series_table")
class SeriesTable:
    """The totals of each series, in order of first occurrence."""

    def __init__(self) -> None:
        self.services = NameTable()
        self.facets = NameTable()
        self.size = 0
        self.fields = np.zeros((MIN_CAPACITY, LAST_STRATUM + 1), np.int64)
        self.times = np.zeros((MIN_CAPACITY, 2))

    @cached_property
    def _hash_table(self) -> Ints:
        """The index of the series in each slot, or -1. The kernel fills it in when it finds it empty."""
        return np.full(4 * len(self.fields), -1)

    @property
    def keys(self) -> Ints:
        return self.fields[: self.size, KEY]

    def index_records(
        self,
        keys: Ints,
        rows: Ints,
        times: Floats,
        sizes: Ints,
        rules: SamplingRules,
        outputs: IndexedRecords,
    ) -> int:
        """Count a prefix of the records, fill in its `outputs`, and return its length."""
        is_table_empty = "_hash_table" not in vars(self)
        self.size, record_count = _index_records(
            self.fields, self.times, self.size, self._hash_table, is_table_empty, keys, rows, times, sizes,
            *rules, *outputs,
        )  # fmt: skip
        return record_count

    def grow_if_full(self) -> bool:
        """Double the capacity if no row is free, and return whether that was the case."""
        if is_full := self.size == len(self.fields):
            self._replace_rows(self.fields, self.times)
        return is_full

    def append_series(self, other: SeriesTable, row_offset: int) -> None:
        """Append the series of `other`, without combining those that have equal keys."""
        fields = other.fields[: other.size].copy()
        fields[:, FIRST_ROW : LATEST_ROW + 1] += row_offset
        for table, other_table, shift in (
            (self.services, other.services, SERVICE_SHIFT),
            (self.facets, other.facets, FACET_SHIFT),
        ):
            codes = get_name_codes(fields[:, KEY], shift)
            new_codes = np.array(list(map(table.encode_name, other_table.names)))[codes]
            fields[:, KEY] += new_codes - codes << shift
        self._replace_rows(
            np.vstack([self.fields[: self.size], fields]),
            np.vstack([self.times[: self.size], other.times[: other.size]]),
        )

    def replace_keys(self, keys: Ints) -> Ints:
        """Give the series `keys`, combine those with equal ones, and return each one's new index."""
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        new_indices: Ints = np.argsort(np.argsort(first_indices))[inverse]
        old_fields = self.fields[: self.size]
        old_times = self.times[: self.size]
        fields = np.zeros((len(first_indices), old_fields.shape[1]), np.int64)
        times = np.zeros((len(first_indices), 2))
        fields[new_indices, KEY] = keys
        np.add.at(fields[:, COUNT], new_indices, old_fields[:, COUNT])
        # In each assignment the last write wins.
        order = np.argsort(-old_fields[:, FIRST_ROW])
        fields[new_indices[order], FIRST_ROW] = old_fields[order, FIRST_ROW]
        for row_column, time_column, step in ((EARLIEST_ROW, FIRST_TIME, -1), (LATEST_ROW, LAST_TIME, 1)):
            order = np.lexsort((old_fields[:, row_column], old_times[:, time_column]))[::step]
            fields[new_indices[order], row_column] = old_fields[order, row_column]
            times[new_indices[order], time_column] = old_times[order, time_column]
        self._replace_rows(fields, times)
        return new_indices

    def copy_series(self) -> Series:
        fields = self.fields[: self.size].T.copy()
        times = self.times[: self.size].T.copy()
        keys = fields[KEY]
        return Series(
            keys >> CLUSTER_SHIFT,
            np.array(self.services.names, object)[get_name_codes(keys, SERVICE_SHIFT)],
            get_levels(keys),
            np.array(self.facets.names, object)[get_name_codes(keys, FACET_SHIFT)],
            fields[COUNT],
            fields[FIRST_ROW],
            times[FIRST_TIME],
            times[LAST_TIME],
        )

    def _replace_rows(self, fields: Ints, times: Floats) -> None:
        """Store the rows with spare capacity. The capacity is a power of two, as the hash table requires."""
        self.size = len(fields)
        padding = ((0, max(MIN_CAPACITY, 1 << self.size.bit_length()) - self.size), (0, 0))
        self.fields = np.pad(fields, padding)
        self.times = np.pad(times, padding)
        vars(self).pop("_hash_table", None)


def get_levels(keys: Ints) -> Ints:
    return keys >> LEVEL_SHIFT & 7


def get_name_codes(keys: Ints, shift: int) -> Ints:
    return keys >> shift & MAX_NAMES - 1


def replace_clusters(keys: Ints, clusters: Ints) -> Ints:
    return clusters << CLUSTER_SHIFT | keys & (1 << CLUSTER_SHIFT) - 1


def compute_quota_factor[T: (int, Ints)](keys: T) -> T:
    is_failure = (keys >> LEVEL_SHIFT & 7 >= ERROR_LEVEL) | (keys & MAX_NAMES - 1 > 0)
    return 1 + (FAILURE_QUOTA_FACTOR - 1) * is_failure


def compute_uniform[T: (int, Ints)](rows: T) -> Floats:
    """Return a hash of each row number in [0, 1), from multiplications that wrap around."""
    bits = (rows + 1) * 0x2545F4914F6CDD1D
    bits = (bits ^ bits >> 29) * 0x5851F42D4C957F2D
    return (bits >> 24 & (1 << 40) - 1) * 2.0**-40  # type: ignore[return-value]


_compute_quota_factor = inline(compute_quota_factor)
_compute_uniform = inline(compute_uniform)


@kernel
def _index_records(
    fields: Ints,
    series_times: Floats,
    size: int,
    hash_table: Ints,
    is_table_empty: bool,
    keys: Ints,
    rows: Ints,
    times: Floats,
    sizes: Ints,
    record_quota: float,
    stratum_seconds: int,
    free_bytes: int,
    value_quota: float,
    cell_keys: Ints,
    candidate_mask: Bools,
    value_weights: Floats,
) -> tuple[int, int]:
    """Return the number of series, and of the records that were processed before a limit was reached."""
    slot_mask = len(hash_table) - 1
    strata_per_second = 1 / stratum_seconds
    for step in range(-size if is_table_empty else 0, len(keys)):
        key = fields[step + size, KEY] if step < 0 else keys[np.uint64(step)]
        slot = key * 0x2545F4914F6CDD1D >> 40 & slot_mask
        while hash_table[np.uint64(slot)] >= 0 and fields[np.uint64(hash_table[np.uint64(slot)]), KEY] != key:
            slot = slot + 1 & slot_mask
        if step < 0:  # an existing series enters the empty table
            hash_table[slot] = step + size
            continue
        index = np.uint64(step)
        row = rows[index]
        if hash_table[np.uint64(slot)] < 0:
            hash_table[slot] = size
            fields[size, KEY] = key
            fields[size, FIRST_ROW] = row
            fields[size, EARLIEST_ROW] = row
            series_times[size, FIRST_TIME] = np.inf
            series_times[size, LAST_TIME] = -np.inf
            size += 1
        series = np.uint64(hash_table[np.uint64(slot)])
        count = fields[series, COUNT] + 1
        fields[series, COUNT] = count
        time = times[index]
        seconds = np.int64(NO_TIME)
        stratum = row >> UNTIMED_STRATUM_BITS
        if abs(time) < MAX_ABSOLUTE_SECONDS:
            seconds = np.int64(np.floor(time))
            stratum = np.int64(time * strata_per_second)
            if time < series_times[series, FIRST_TIME]:
                series_times[series, FIRST_TIME] = time
                fields[series, EARLIEST_ROW] = row
            if time >= series_times[series, LAST_TIME]:
                series_times[series, LAST_TIME] = time
                fields[series, LATEST_ROW] = row
        elif series_times[series, LAST_TIME] == -np.inf:
            fields[series, LATEST_ROW] = row
        cell_keys[index] = seconds << SERIES_BITS | np.int64(series)
        score = _compute_uniform(row) * count
        value_weights[index] = max(count / value_quota, 1.0) if score < value_quota else 0.0
        is_candidate = (
            score < record_quota * _compute_quota_factor(key) or stratum != fields[series, LAST_STRATUM]
        )
        candidate_mask[index] = is_candidate
        if is_candidate:
            fields[series, LAST_STRATUM] = stratum
            free_bytes -= sizes[index]
        if free_bytes < 0 or size == len(fields):
            return size, step + 1
    return size, len(keys)
