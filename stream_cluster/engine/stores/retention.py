"""Retain whole records by stratum, within a byte budget.

In order of priority, these are retained: the earliest and the latest record of each cluster, then of each
series; then an equal quota of each series, drawn both uniformly and from each time bucket. A series that is
smaller than the quota is therefore retained whole.
"""

import copy
import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.core.arrays import Bools, Floats, Ints, concatenate_tables, select_rows
from stream_cluster.core.schema import stored
from stream_cluster.engine.stores import series as columns
from stream_cluster.engine.stores.series import SeriesTable, compute_quota_factor, compute_uniform
from stream_cluster.snapshot.counts import MAX_ABSOLUTE_SECONDS, SERIES_BITS
from stream_connectors.schema import concat_batches

MAX_RECORD_QUOTA = 1024.0
MAX_CHUNKS = 64
MAX_UNCOMPACTED_BYTES = 16 * 10**6
"""Each chunk adds its latest records, which the budget does not count until they prove to stay."""
ENTRY_BYTES = 49
"""The size of a record's `RecordEntries`."""
MIN_STRATUM_SECONDS = 256
MAX_STRATUM_SECONDS = 1 << 16
MAX_CANDIDATE_FRACTION = 0.02
"""Strata widen while a larger fraction of the records starts one, and narrow below a quarter of it."""
STRATA_PER_OCTAVE_BITS = 3
"""Retained strata widen with age: each doubling of the age has eight."""
STRATUM_SCORE_FACTOR = 2
"""Under a tight budget, the time strata get half of the quota of the uniform draw."""
RANK_BITS = 20
"""The precision of the draw within a stratum."""
SCORE_BIN_SHIFT = 48
"""Leaves the exponent and four mantissa bits of a float64."""


@stored("stores.record_entries")
class RecordEntries(NamedTuple):
    """Parallel arrays with an entry for each retained record."""

    rows: Ints
    series: Ints
    times: Floats
    sources: Ints
    """Codes in the stream's table of sources."""
    lines: Ints
    """0 if the source has no lines."""
    sizes: Ints
    candidate_mask: Bools
    """False for a record that is retained only as long as it is its series' earliest or latest."""


@stored("stores.record_store")
class RecordStore:
    """Batches and entries are replaced and never changed, so that views can share them."""

    def __init__(self) -> None:
        self.batches: list[pa.RecordBatch] = []
        self.entry_chunks: list[RecordEntries] = []
        self.candidate_bytes = 0
        self.quota = MAX_RECORD_QUOTA
        self.stratum_seconds = MIN_STRATUM_SECONDS
        self.previous_counts = (0, 0)
        """The numbers of counted and of retained records after the previous eviction."""

    def add_records(self, records: pa.RecordBatch, entries: RecordEntries, table: SeriesTable) -> None:
        self.batches.append(records)
        self.entry_chunks.append(entries)
        self.candidate_bytes += int(entries.sizes[entries.candidate_mask].sum())
        # Compaction removes no candidate, so only the other records' bytes trigger it.
        removable_bytes = sum(chunk.sizes[~chunk.candidate_mask].sum() for chunk in self.entry_chunks[2:])
        if len(self.batches) > MAX_CHUNKS or removable_bytes > MAX_UNCOMPACTED_BYTES:
            # A large first chunk stays, since copying it at fixed intervals would take quadratic time.
            start = int(len(self.batches[0]) > sum(map(len, self.batches[1:])))
            entries = concatenate_tables(*self.entry_chunks[start:])
            indices = np.flatnonzero(entries.candidate_mask | _find_extremes(entries, table))
            self.batches[start:] = [take_records(self.batches[start:], indices)]
            self.entry_chunks[start:] = [select_rows(entries, indices)]

    def copy_store(self) -> RecordStore:
        clone = copy.copy(self)
        clone.batches = self.batches.copy()
        clone.entry_chunks = self.entry_chunks.copy()
        return clone

    def replace_series(self, new_indices: Ints) -> None:
        self.entry_chunks = [chunk._replace(series=new_indices[chunk.series]) for chunk in self.entry_chunks]

    def merge_records(self, other: RecordStore, row_offset: int, source_codes: Ints) -> None:
        """Add the records of `other`, whose series indices must be this store's."""
        self.batches += other.batches
        self.entry_chunks += [
            chunk._replace(rows=chunk.rows + row_offset, sources=source_codes[chunk.sources])
            for chunk in other.entry_chunks
        ]
        self.candidate_bytes += other.candidate_bytes

    def select_entries(self, table: SeriesTable, max_bytes: int) -> tuple[RecordEntries, Ints, float | None]:
        """Return the entries that fit `max_bytes`, their indices, and the lowest score that does not fit."""
        return _select_entries(concatenate_tables(*self.entry_chunks), table, max_bytes)

    def evict_records(self, table: SeriesTable, budget: int) -> None:
        """Reduce the records to half of `budget`, and adapt the rules by which candidates are selected."""
        total_count = int(table.fields[: table.size, columns.COUNT].sum())
        previous_total, previous_retained_count = self.previous_counts
        entries = concatenate_tables(*self.entry_chunks)
        new_entries = select_rows(entries, slice(previous_retained_count, None))
        timed = np.flatnonzero(
            new_entries.candidate_mask & (np.abs(new_entries.times) < MAX_ABSOLUTE_SECONDS)
        )
        buckets = (new_entries.times[timed] // self.stratum_seconds).astype(np.int64)
        stratum_count = len(pc.unique(buckets << SERIES_BITS | new_entries.series[timed]))
        fraction = stratum_count / max(total_count - previous_total, 1)
        if fraction > MAX_CANDIDATE_FRACTION:
            factor = 1 << math.ceil(math.log2(fraction / MAX_CANDIDATE_FRACTION))
            self.stratum_seconds = min(factor * self.stratum_seconds, MAX_STRATUM_SECONDS)
        elif 4 * fraction < MAX_CANDIDATE_FRACTION:
            self.stratum_seconds = max(self.stratum_seconds // 2, MIN_STRATUM_SECONDS)
        entries, indices, threshold = _select_entries(entries, table, budget // 2)
        self.quota = self.quota if threshold is None else min(max(threshold, 0.0), MAX_RECORD_QUOTA)
        self.batches = [take_records(self.batches, indices)]
        self.entry_chunks = [entries._replace(candidate_mask=np.ones(len(indices), np.bool_))]
        self.candidate_bytes = int(entries.sizes.sum())
        self.previous_counts = (total_count, len(indices))


def take_records(batches: list[pa.RecordBatch], indices: Ints) -> pa.RecordBatch:
    """Return the records at the sorted `indices` of the concatenated `batches`, and copy no others."""
    offsets = np.cumsum([0, *map(len, batches[:-1])])
    index_groups = np.split(indices, np.searchsorted(indices, offsets[1:]))
    return concat_batches(
        [
            batch if len(group) == len(batch) else batch.take(group - offset)
            for batch, group, offset in zip(batches, index_groups, offsets, strict=True)
        ]
    )


def _select_entries(
    entries: RecordEntries, table: SeriesTable, max_bytes: int
) -> tuple[RecordEntries, Ints, float | None]:
    extreme_mask = _find_extremes(entries, table)
    indices = np.flatnonzero(entries.candidate_mask | extreme_mask)
    sizes = entries.sizes[indices]
    if sizes.sum() <= max_bytes:
        return select_rows(entries, indices), indices, None
    scores = _compute_scores(
        entries.rows[indices], entries.series[indices], entries.times[indices], extreme_mask[indices], table
    )
    threshold = find_score_threshold(scores, sizes, max_bytes)
    indices = indices[np.flatnonzero(scores < threshold)]
    return select_rows(entries, indices), indices, threshold


def find_score_threshold(scores: Floats, sizes: Ints, max_bytes: int) -> float:
    """Return the lowest score at which the sum of `sizes`, in order of score, exceeds `max_bytes`."""
    # The bits of non-negative floats are monotonic, so only one bin of their histogram needs sorting.
    bins = np.maximum(scores.view(np.int64) >> SCORE_BIN_SHIFT, 0)
    preceding_bytes = np.append(0, np.cumsum(np.bincount(bins, sizes)))
    threshold_bin = np.searchsorted(preceding_bytes, max_bytes, "right") - 1
    indices = np.flatnonzero(bins == threshold_bin)
    indices = indices[np.argsort(scores[indices])]
    total_bytes = preceding_bytes[threshold_bin] + np.cumsum(sizes[indices])
    return float(scores[indices[np.searchsorted(total_bytes, max_bytes, "right")]])


def find_group_minima(groups: Ints, ranks: Ints) -> Ints:
    """Return the index of the lowest of the `RANK_BITS`-bit `ranks` in each group. A tie gives the first."""
    encoded = pc.dictionary_encode(groups)
    index_bits = 63 - RANK_BITS
    minima = np.full(len(encoded.dictionary), np.iinfo(np.int64).max)
    np.minimum.at(minima, encoded.indices.to_numpy(), ranks << index_bits | np.arange(len(ranks)))
    indices: Ints = minima & (1 << index_bits) - 1
    return indices


def _find_extremes(entries: RecordEntries, table: SeriesTable) -> Bools:
    """Return the mask of the records that are the earliest or the latest of their series."""
    earliest_mask: Bools = entries.rows == table.fields[:, columns.EARLIEST_ROW][entries.series]
    latest_mask: Bools = entries.rows == table.fields[:, columns.LATEST_ROW][entries.series]
    return earliest_mask | latest_mask


def _compute_scores(
    rows: Ints, series: Ints, times: Floats, extreme_mask: Bools, table: SeriesTable
) -> Floats:
    """Return the quota from which each record is retained. It is negative for an earliest or latest one."""
    uniforms = compute_uniform(rows)
    scores: Floats = uniforms * table.fields[:, columns.COUNT][series]

    is_timed = np.abs(times) < MAX_ABSOLUTE_SECONDS
    positions = np.where(is_timed, times, rows).astype(np.int64)
    ages = np.maximum(int(np.quantile(positions, 0.999, method="lower")) - positions, 1)
    shifts = np.maximum(np.frexp(ages)[1] - 1 - STRATA_PER_OCTAVE_BITS, MIN_STRATUM_SECONDS.bit_length() - 1)
    strata = (series << 6 | shifts) << 16 | positions >> shifts & 0xFFFF
    winners = find_group_minima(strata, (uniforms * (1 << RANK_BITS)).astype(np.int64))
    stratum_counts = np.bincount(series[winners])[series[winners]]
    stratum_scores = STRATUM_SCORE_FACTOR * compute_uniform(~rows[winners]) * stratum_counts
    scores[winners] = np.minimum(scores[winners], stratum_scores)
    scores /= compute_quota_factor(table.keys)[series]

    extremes = np.flatnonzero(extreme_mask)
    clusters = table.keys[series[extremes]] >> columns.CLUSTER_SHIFT
    order = np.lexsort((rows[extremes], times[extremes], clusters))
    bounds = np.diff(clusters[order], prepend=-2, append=-2) != 0
    scores[extremes] = uniforms[extremes] - 1
    scores[extremes[order[bounds[:-1] | bounds[1:]]]] -= 1
    return scores
