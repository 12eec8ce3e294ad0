"""Incremental agglomerative clustering of documents by their sparse term frequencies."""

import math
from typing import Self

import numpy as np

from stream_cluster.core.arrays import Floats, concatenate_tables, select_rows
from stream_cluster.core.decay import LEAF_EXPIRY_HALF_LIVES, HalfLife, compute_decay_factor
from stream_cluster.core.points import Placement
from stream_cluster.core.schema import stored
from stream_cluster.kinds.documents.leaves import LeafStatistics, LeafSummary, merge_leaves
from stream_cluster.kinds.documents.nearest_neighbors import find_nearest_neighbors
from stream_cluster.kinds.documents.points import DocumentPoints
from stream_cluster.kinds.documents.sparse import CsrMatrix, concat_rows
from stream_cluster.online.model import OnlineModel, create_empty_placement
from stream_cluster.settings import ModelConfig

DEFAULT_LEAF_BUDGET = 32_768
TERMS_PER_LEAF = 64
"""Multiplied by the budget, this bounds the total number of entries in all leaves."""
MIN_LEAF_TERMS = 24
"""The lower bound on a merged leaf's term limit, which is otherwise twice the mean document's."""
MIN_CAPACITY_LEAVES = DEFAULT_LEAF_BUDGET // 8
"""A smaller budget still gets the entry capacity of this many leaves, so that long documents fit."""
MAX_CHUNKS = 64
"""More chunks than this are concatenated, which bounds the overhead of small batches."""


@stored("documents.model")
class DocumentAgglomerative(OnlineModel):
    """Stores each document as a leaf, and merges similar leaves down to half the capacity when full.

    A stream within the budget is stored without loss, so the order of topics has little effect.
    """

    def __init__(self, budget: int = DEFAULT_LEAF_BUDGET, half_life: HalfLife = None) -> None:
        super().__init__(half_life)
        self.budget = budget
        self._chunks: list[tuple[CsrMatrix, LeafStatistics]] = []
        self._leaf_count = self._entry_count = self._next_id = 0
        self._start_time = math.inf
        self._now = -math.inf
        self._total_term_count = 0
        """The sum of the distinct term counts of all learned documents."""

    @classmethod
    def from_settings(cls, config: ModelConfig) -> Self:
        return cls(config.budget or DEFAULT_LEAF_BUDGET, config.half_life)

    def learn(self, points: DocumentPoints, weights: Floats, times: Floats | None = None) -> Placement:  # type: ignore[override]
        rows = points.term_frequencies
        document_count = len(points)
        ids = np.arange(self._next_id, self._next_id + document_count)
        update_times = ids.astype(np.float64) if times is None else times
        statistics = LeafStatistics(
            ids, np.ones(document_count, np.int64), weights, np.minimum(weights, 1), update_times
        )
        self._start_time = min(self._start_time, float(update_times.min(initial=math.inf)))
        start = 0
        while start < document_count:
            capacity_stop = np.searchsorted(
                rows.row_offsets, rows.row_offsets[start] + self._entry_capacity - self._entry_count, "right"
            )
            stop = int(
                min(document_count, start + self.budget + 1 - self._leaf_count, max(capacity_stop, start + 1))
            )
            chunk_rows = rows.slice_rows(start, stop)
            self._next_id += stop - start
            self._total_term_count += len(chunk_rows.terms)
            # Concatenation copies the slices, which would otherwise keep the whole batch in memory.
            self._add_leaves(
                concat_rows([chunk_rows]), concatenate_tables(select_rows(statistics, slice(start, stop)))
            )
            start = stop
        return Placement(ids, np.zeros(document_count))

    def place(self, points: DocumentPoints) -> Placement:  # type: ignore[override]
        if not self._chunks:
            return create_empty_placement(len(points))
        rows, statistics = self._get_active_leaves()
        neighbors = select_rows(
            find_nearest_neighbors(concat_rows([rows, points.term_frequencies]), rows.row_count),
            slice(rows.row_count, None),
        )
        return Placement(np.append(statistics.ids, -1)[neighbors.indices], 1 - neighbors.similarities)

    def summary(self) -> LeafSummary:
        rows, (ids, sizes, weights, deduplicated_weights, _) = self._get_active_leaves()
        return LeafSummary(
            ids, weights, sizes, np.zeros((len(ids), 1)), np.zeros(len(ids)), ids, rows, deduplicated_weights
        )

    def merge(self, other: Self) -> None:
        id_offset = self._next_id
        self._next_id += other._next_id
        self._total_term_count += other._total_term_count
        if other._chunks:
            rows, statistics = other._concatenate_chunks()
            # When time is a record count, the other model's records follow this model's.
            is_sequential = self._chunks and not self._decay_clock.is_time_based
            time_offset = self._now + 1 - other._start_time if is_sequential else 0
            self._start_time = min(self._start_time, other._start_time + time_offset)
            self._add_leaves(
                rows,
                statistics._replace(
                    ids=statistics.ids + id_offset, update_times=statistics.update_times + time_offset
                ),
            )

    @property
    def _entry_capacity(self) -> int:
        return max(self.budget, MIN_CAPACITY_LEAVES) * TERMS_PER_LEAF

    def _add_leaves(self, rows: CsrMatrix, statistics: LeafStatistics) -> None:
        self._chunks.append((rows, statistics))
        self._leaf_count += rows.row_count
        self._entry_count += len(rows.terms)
        self._now = max(self._now, float(statistics.update_times.max()))
        if self._leaf_count > self.budget or self._entry_count > self._entry_capacity:
            self._halve_leaves()
        elif len(self._chunks) > MAX_CHUNKS:
            self._chunks = [self._concatenate_chunks()]

    def _halve_leaves(self) -> None:
        rows, statistics = self._get_active_leaves()
        max_terms = max(2 * self._total_term_count // self._next_id, MIN_LEAF_TERMS)
        max_leaf_count = max(
            min(self.budget // 2, max(self._entry_capacity // max_terms, self.budget // 8)), 1
        )
        rows, statistics = merge_leaves(
            rows,
            statistics,
            find_nearest_neighbors(rows),
            max_leaf_count,
            min(max_terms, self._entry_capacity // 2 // max_leaf_count),
        )
        decay_factors = self._compute_decay_factors(statistics)
        # Weights are stored as of each leaf's update time.
        statistics = statistics._replace(
            weights=statistics.weights / decay_factors,
            deduplicated_weights=statistics.deduplicated_weights / decay_factors,
        )
        self._chunks = [(rows, statistics)]
        self._leaf_count = rows.row_count
        self._entry_count = len(rows.terms)

    def _concatenate_chunks(self) -> tuple[CsrMatrix, LeafStatistics]:
        if not self._chunks:
            empty_ints = np.empty(0, np.int64)
            empty_floats = np.empty(0)
            rows = CsrMatrix(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))
            return rows, LeafStatistics(empty_ints, empty_ints, empty_floats, empty_floats, empty_floats)
        return concat_rows([rows for rows, _ in self._chunks]), concatenate_tables(
            *(statistics for _, statistics in self._chunks)
        )

    def _get_active_leaves(self) -> tuple[CsrMatrix, LeafStatistics]:
        """Return the leaves that have not expired, with their weights decayed to the current time."""
        rows, statistics = self._concatenate_chunks()
        decay_factors = self._compute_decay_factors(statistics)
        statistics = statistics._replace(
            weights=statistics.weights * decay_factors,
            deduplicated_weights=statistics.deduplicated_weights * decay_factors,
        )
        active_rows = np.flatnonzero(
            decay_factors > compute_decay_factor(LEAF_EXPIRY_HALF_LIVES, half_life=1)
        )
        return (
            (rows, statistics)
            if len(active_rows) == rows.row_count
            else (rows.take_rows(active_rows), select_rows(statistics, active_rows))
        )

    def _compute_decay_factors(self, statistics: LeafStatistics) -> Floats:
        return compute_decay_factor(self._now - statistics.update_times, self._decay_clock.half_life_length)
