"""The stores of one stream: feed them labeled records, merge them, and take immutable views of them."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats, Ints, select_rows
from stream_cluster.core.points import find_sorted_indices
from stream_cluster.core.schema import stored
from stream_cluster.engine.record_sizes import compute_record_bytes
from stream_cluster.engine.stores import series
from stream_cluster.engine.stores.cells import CellStore
from stream_cluster.engine.stores.retention import ENTRY_BYTES, RecordEntries, RecordStore, take_records
from stream_cluster.engine.stores.series import IndexedRecords, NameTable, SamplingRules, SeriesTable
from stream_cluster.kinds.attributes import RecordAttributes, get_default_service
from stream_cluster.snapshot.counts import SERIES_MASK, Counts

MAX_SERIES = 1 << 18
"""Above this, the smallest series lose their service and facet, and then the oldest their cluster."""
MAX_VALUE_QUOTA = 8192
MIN_VALUE_QUOTA = 64
TOTAL_VALUE_QUOTA = 1 << 17
"""The series share this, so that the cost of counting wildcard values does not grow with their number."""
UNLIMITED_BYTES = 1 << 62


class LabeledRecords(NamedTuple):
    """Valid records of one source. The arrays are parallel to `records`."""

    records: pa.RecordBatch
    source: str
    row_range: range
    """The stream rows of the batch, which include those of its rejected and skipped records."""
    rows: Ints
    lines: Ints | None
    times: Floats | None
    clusters: Ints
    attributes: RecordAttributes


class RetainedRecords(NamedTuple):
    records: pa.RecordBatch
    entries: RecordEntries
    source_names: list[str]


@stored("stores.stream_stores")
class StreamStores:
    """The counts and retained records of the stream rows in `row_ranges`.

    Every compaction is triggered by a particular record, so batch boundaries have no effect.
    """

    def __init__(self) -> None:
        self.series_table = SeriesTable()
        self.cell_store = CellStore()
        self.record_store = RecordStore()
        self.sources = NameTable()
        self.row_ranges: list[list[int]] = []
        self.record_count = 0
        self.value_quota = float(MAX_VALUE_QUOTA)

    def add_records(self, labeled: LabeledRecords, record_budget: int) -> Floats:
        """Count the records and retain some. Return their weights in the sample of wildcard values."""
        record_count = len(labeled.rows)
        keys = self._build_series_keys(labeled)
        times = np.full(record_count, np.nan) if labeled.times is None else labeled.times
        times = np.require(times, np.float64, ["C", "W"])
        sizes = (
            compute_record_bytes(labeled.records) + ENTRY_BYTES
            if record_budget
            else np.zeros(record_count, np.int64)
        )
        value_weights = np.empty(record_count)
        store = self.record_store
        start = 0
        while start < record_count:
            span = slice(start, min(record_count, start + self.cell_store.free_capacity))
            length = span.stop - start
            outputs = IndexedRecords(
                np.empty(length, np.int64), np.empty(length, np.bool_), value_weights[span]
            )
            free_bytes = record_budget - store.candidate_bytes if record_budget else UNLIMITED_BYTES
            rules = SamplingRules(store.quota, store.stratum_seconds, free_bytes, self.value_quota)
            length = self.series_table.index_records(
                keys[span], labeled.rows[span], times[span], sizes[span], rules, outputs
            )
            self.cell_store.add_records(outputs.cell_keys[:length])
            if record_budget:
                self._retain_records(labeled, times, sizes, start, select_rows(outputs, slice(length)))
            start += length
            if store.candidate_bytes > record_budget:
                store.evict_records(self.series_table, record_budget)
            if not self.cell_store.free_capacity:
                self.cell_store.compact_cells(self.series_table.size)
            if self.series_table.grow_if_full():
                self._limit_series()
        self.record_count += record_count
        self._add_row_range(labeled.row_range.start, labeled.row_range.stop)
        return value_weights

    def _add_row_range(self, start: int, stop: int) -> None:
        if self.row_ranges and self.row_ranges[-1][1] == start:
            start = self.row_ranges.pop()[0]
        self.row_ranges.append([start, stop])

    def replace_clusters(self, id_pairs: Ints, default_id: int | None = None) -> None:
        """Apply (old id, new id) pairs. Other ids become `default_id` if it is given."""
        keys = self.series_table.keys
        clusters = keys >> series.CLUSTER_SHIFT
        new_clusters = translate_ids(clusters, id_pairs, default_id)
        if (new_clusters != clusters).any():
            self._replace_keys(series.replace_clusters(keys, new_clusters))

    def merge_stores(self, other: StreamStores, row_offset: int, record_budget: int) -> None:
        """Add `other`, which must have the same cluster ids, and must not be used afterwards."""
        table = self.series_table
        own_size = table.size
        table.append_series(other.series_table, row_offset)
        # Own series keep their indices, since their keys are distinct and come first.
        other._replace_series(table.replace_keys(table.keys)[own_size:])
        self.cell_store.merge_cells(other.cell_store, table.size)
        source_codes = np.array(list(map(self.sources.encode_name, other.sources.names)))
        self.record_store.merge_records(other.record_store, row_offset, source_codes)
        if self.record_store.candidate_bytes > record_budget:
            self.record_store.evict_records(table, record_budget)
        for start, stop in other.row_ranges:
            self._add_row_range(start + row_offset, stop + row_offset)
        self.record_count += other.record_count
        self._limit_series()

    def copy_counts(self) -> Counts:
        return Counts(
            self.series_table.copy_series(), self.cell_store.create_loader(), self.cell_store.cutoffs
        )

    def create_record_loader(self, record_budget: int) -> Callable[[], RetainedRecords | None]:
        """Return a function that any thread may call later for the records that are retained now."""
        store = self.record_store.copy_store()
        table = copy.copy(self.series_table)
        table.fields = table.fields[: table.size].copy()
        source_names = self.sources.names

        def load_records() -> RetainedRecords | None:
            if not (store.batches and record_budget):
                return None
            entries, indices, _ = store.select_entries(table, record_budget)
            return RetainedRecords(take_records(store.batches, indices), entries, source_names)

        return load_records

    def _build_series_keys(self, labeled: LabeledRecords) -> Ints:
        table = self.series_table
        services, levels, facets = labeled.attributes
        keys = labeled.clusters.astype(np.int64, copy=False) << series.CLUSTER_SHIFT
        source_code = table.services.encode_name(get_default_service(labeled.source))
        if services is None:
            keys |= source_code << series.SERVICE_SHIFT
        else:
            keys |= table.services.encode_categories(services, source_code, series.SERVICE_SHIFT)
        if levels is not None:
            keys |= levels.astype(np.int64, copy=False) << series.LEVEL_SHIFT
        if facets is not None:
            keys |= table.facets.encode_categories(facets, 0, series.FACET_SHIFT)
        return keys

    def _retain_records(
        self, labeled: LabeledRecords, times: Floats, sizes: Ints, start: int, outputs: IndexedRecords
    ) -> None:
        """Copy the candidates among the records from index `start`, and each series' earliest and latest."""
        table = self.series_table
        rows = labeled.rows[start : start + len(outputs.cell_keys)]
        extreme_rows = table.fields[: table.size, series.EARLIEST_ROW : series.LATEST_ROW + 1]
        retained_mask = outputs.candidate_mask.copy()
        new_rows = extreme_rows[(extreme_rows >= rows[0]) & (extreme_rows <= rows[-1])]
        is_consecutive = rows[-1] - rows[0] < len(rows)
        retained_mask[new_rows - rows[0] if is_consecutive else np.searchsorted(rows, new_rows)] = True
        offsets = np.flatnonzero(retained_mask)
        indices = start + offsets
        entries = RecordEntries(
            rows[offsets],
            outputs.cell_keys[offsets] & SERIES_MASK,
            times[indices],
            np.full(len(indices), self.sources.encode_name(labeled.source)),
            np.zeros(len(indices), np.int64) if labeled.lines is None else labeled.lines[indices],
            sizes[indices],
            outputs.candidate_mask[offsets],
        )
        if len(indices):
            self.record_store.add_records(labeled.records.take(indices), entries, table)

    def _limit_series(self) -> None:
        table = self.series_table
        self.value_quota = float(
            min(max(TOTAL_VALUE_QUOTA // max(table.size, 1), MIN_VALUE_QUOTA), MAX_VALUE_QUOTA)
        )
        if table.size < MAX_SERIES:
            return
        keys = table.keys.copy()
        smallest = np.argsort(table.fields[: table.size, series.COUNT], kind="stable")[: -MAX_SERIES // 4]
        name_bits = (series.MAX_NAMES - 1) * (1 << series.SERVICE_SHIFT | 1 << series.FACET_SHIFT)
        keys[smallest] = keys[smallest] & ~name_bits | series.OTHER_CODE << series.SERVICE_SHIFT
        self._replace_keys(keys)
        if table.size > MAX_SERIES * 3 // 4:
            keys = table.keys.copy()
            oldest = np.argsort(table.fields[: table.size, series.LATEST_ROW])[: -MAX_SERIES // 2]
            keys[oldest] = series.replace_clusters(keys[oldest], np.full(len(oldest), -1))
            self._replace_keys(keys)

    def _replace_keys(self, keys: Ints) -> None:
        self._replace_series(self.series_table.replace_keys(keys))

    def _replace_series(self, new_indices: Ints) -> None:
        self.cell_store.replace_series(new_indices)
        self.record_store.replace_series(new_indices)


def translate_ids(ids: Ints, id_pairs: Ints, default_id: int | None = None) -> Ints:
    """Replace `ids` by (old id, new id) pairs. Other ids are unchanged, or `default_id` if it is given."""
    old_ids, new_ids = id_pairs[np.argsort(id_pairs[:, 0])].T
    indices = find_sorted_indices(old_ids, ids)
    return np.where(indices >= 0, np.append(new_ids, -1)[indices], ids if default_id is None else default_id)
