"""The exact count of each series in each time bucket. Buckets widen with age to fit a budget of cells."""

from collections.abc import Callable, Iterator

import numpy as np

from stream_cluster.core.arrays import Ints
from stream_cluster.core.schema import stored
from stream_cluster.kernels.jit import kernel
from stream_cluster.snapshot.counts import BUCKET_WIDTHS, NO_TIME, SERIES_BITS, SERIES_MASK, Cells

MAX_CELLS = 1 << 22
"""64 MiB, at 16 bytes for each."""
MIN_CELL_BUDGET = 1 << 18
CELLS_PER_SERIES = 1024
"""Few series get a smaller budget, since more cells would slow every checkpoint for little gain."""
MAX_PENDING_RECORDS = 1 << 19
MAX_CHUNKS = 256
MAX_DEPTH = 1 << 13
REFERENCE_QUANTILE = 0.98
"""Ages count from this quantile of recent event times, so that wrong times in the future widen no bucket."""
MAX_QUANTILE_SAMPLE_SIZE = 4096


@stored("stores.cell_store")
class CellStore:
    """Arrays are replaced and never changed, so that views can share them."""

    def __init__(self) -> None:
        self.key_chunks: list[Ints] = []
        self.count_chunks: list[Ints] = []
        self.pending_chunks: list[Ints] = []
        """The cell key of each record since the last compaction."""
        self.pending_count = 0
        self.cutoffs = np.full(len(BUCKET_WIDTHS) - 1, NO_TIME)
        self.depth: int | None = None
        """How many of the latest buckets of each width are not widened. None until the budget is reached."""
        self.reference_time = NO_TIME

    @property
    def cell_count(self) -> int:
        return sum(map(len, self.key_chunks))

    @property
    def free_capacity(self) -> int:
        """The number of records until `compact_cells` is due."""
        return MAX_PENDING_RECORDS - self.pending_count

    def add_records(self, cell_keys: Ints) -> None:
        self.pending_chunks.append(cell_keys)
        self.pending_count += len(cell_keys)
        if len(self.pending_chunks) > MAX_CHUNKS:
            self.pending_chunks = [np.concatenate(self.pending_chunks)]

    def create_loader(self) -> Callable[[], Cells]:
        """Return a function that any thread may call later for the present cells."""
        key_chunks = [*self.key_chunks, *self.pending_chunks]
        count_chunks = self.count_chunks.copy()

        def load_cells() -> Cells:
            keys, counts = _concatenate_cells(key_chunks, count_chunks)
            return Cells(keys & SERIES_MASK, keys >> SERIES_BITS, counts)

        return load_cells

    def replace_series(self, new_indices: Ints) -> None:
        def replace_indices(keys: Ints) -> Ints:
            return np.asarray(keys & ~SERIES_MASK | new_indices[keys & SERIES_MASK])

        self.key_chunks = list(map(replace_indices, self.key_chunks))
        self.pending_chunks = list(map(replace_indices, self.pending_chunks))

    def merge_cells(self, other: CellStore, series_count: int) -> None:
        """Add the cells of `other`, whose series indices must be this store's."""
        self.key_chunks += other.key_chunks
        self.count_chunks += other.count_chunks
        self.pending_chunks += other.pending_chunks
        self.cutoffs = np.maximum(self.cutoffs, other.cutoffs)
        self.reference_time = max(self.reference_time, other.reference_time)
        self.compact_cells(series_count)

    def compact_cells(self, series_count: int) -> None:
        """Combine the pending records into cells. Above the budget, widen buckets to free half of it."""
        keys, counts = _concatenate_cells(self.pending_chunks, [])
        self.pending_chunks = []
        self.pending_count = 0
        if len(keys):
            times = np.sort(keys[:: len(keys) // MAX_QUANTILE_SAMPLE_SIZE + 1]) >> SERIES_BITS
            self.reference_time = max(self.reference_time, int(times[int(REFERENCE_QUANTILE * len(times))]))
        if self.depth:
            self.cutoffs = np.maximum(self.cutoffs, self._compute_cutoffs(self.depth))
        self._append_cells(*self._combine_cells(keys, counts, series_count))
        budget = min(max(CELLS_PER_SERIES * series_count, MIN_CELL_BUDGET), MAX_CELLS)
        if self.cell_count > budget or len(self.key_chunks) > MAX_CHUNKS:
            keys, counts = _concatenate_cells(self.key_chunks, self.count_chunks)
            self.key_chunks = []
            self.count_chunks = []
            if len(keys) > budget:
                keys, counts = self._widen_buckets(keys, counts, series_count, budget // 2)
            self._append_cells(keys, counts)

    def _append_cells(self, keys: Ints, counts: Ints) -> None:
        self.key_chunks.append(keys.copy())
        self.count_chunks.append(counts.copy())

    def _combine_cells(self, keys: Ints, counts: Ints, series_count: int) -> tuple[Ints, Ints]:
        size = _combine_cells(keys, counts, self.cutoffs, BUCKET_WIDTHS, np.full(series_count, -1))
        return keys[:size], counts[:size]

    def _widen_buckets(
        self, keys: Ints, counts: Ints, series_count: int, max_count: int
    ) -> tuple[Ints, Ints]:
        is_sorted = False
        for cutoffs in self._iter_wider_cutoffs(int(keys.max()) >> SERIES_BITS):
            self.cutoffs = np.maximum(self.cutoffs, cutoffs)
            keys, counts = self._combine_cells(keys, counts, series_count)
            if len(keys) > max_count and not is_sorted:  # records out of order leave repeated cells
                is_sorted = True
                order = np.argsort(keys >> SERIES_BITS, kind="stable")
                keys, counts = self._combine_cells(keys[order], counts[order], series_count)
            if len(keys) <= max_count:
                break
        if self.depth and 2 * len(keys) < max_count:
            self.depth = min(2 * self.depth, MAX_DEPTH)
        return keys, counts

    def _iter_wider_cutoffs(self, latest_time: int) -> Iterator[Ints]:
        """Yield cutoffs at a decreasing `depth`, and then ones that widen even the latest buckets."""
        depth = self.depth or MAX_DEPTH
        while depth:
            self.depth = depth
            yield self._compute_cutoffs(depth)
            depth //= 2
        for width in BUCKET_WIDTHS[1:]:
            yield np.where(BUCKET_WIDTHS[1:] <= width, (latest_time // width + 1) * width, NO_TIME)

    def _compute_cutoffs(self, depth: int) -> Ints:
        widths = BUCKET_WIDTHS[1:]
        cutoffs: Ints = (self.reference_time - depth * BUCKET_WIDTHS[:-1]) // widths * widths
        return cutoffs


def _concatenate_cells(key_chunks: list[Ints], count_chunks: list[Ints]) -> tuple[Ints, Ints]:
    """Return new arrays of keys and counts. The keys beyond the counts are single records."""
    keys = np.concatenate([np.empty(0, np.int64), *key_chunks])
    return keys, np.concatenate([*count_chunks, np.ones(len(keys) - sum(map(len, count_chunks)), np.int64)])


@kernel
def _combine_cells(keys: Ints, counts: Ints, cutoffs: Ints, widths: Ints, latest_cells: Ints) -> int:
    """Widen each cell, and add it to its series' previous cell if their buckets are equal. Works in place.

    Return the number of cells that remain. `latest_cells` has -1 for each series.
    """
    size = 0
    bucket_start = 0
    bucket_end = 0
    for index in range(len(keys)):
        time = keys[index] >> SERIES_BITS
        series = keys[index] & SERIES_MASK
        count = counts[index]
        if not bucket_start <= time < bucket_end:
            tier = 0
            while tier < len(cutoffs) and NO_TIME < time < cutoffs[tier]:
                tier += 1
            bucket_start = time - time % widths[tier] if tier else time
            bucket_end = bucket_start + widths[tier]
        key = bucket_start << SERIES_BITS | series
        previous = latest_cells[np.uint64(series)]
        if previous >= 0 and keys[np.uint64(previous)] == key:
            counts[np.uint64(previous)] += count
        else:
            keys[np.uint64(size)] = key
            counts[np.uint64(size)] = count
            latest_cells[np.uint64(series)] = size
            size += 1
    return size
