"""The counts on the page's time axis. The browser computes every range, filter and diff from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.points import find_sorted_indices
from stream_cluster.engine.stores.stream_stores import translate_ids
from stream_cluster.kinds.attributes import FACET_SEPARATOR, LEVELS
from stream_cluster.snapshot.counts import (
    BUCKET_WIDTHS,
    MAX_ABSOLUTE_SECONDS,
    NO_TIME,
    Cells,
    Counts,
    Series,
    sum_by_index,
)
from stream_cluster.state.history import HistoryEntry
from stream_cluster.state.view import StateView

MAX_CELLS = 400_000
MAX_BUCKETS = 20_000
"""Buckets are widened until both limits hold, which bounds the size of the page."""


@dataclass(frozen=True)
class Activity:
    """Counts in event time or, if most records have none, at the times of the snapshots that read them."""

    view: StateView

    @cached_property
    def has_event_times(self) -> bool:
        return bool(self.view.queries and self.view.queries.counts.time_range)

    @cached_property
    def merge_pairs(self) -> Ints:
        """Each merged id and the id that is displayed for it."""
        assert self.view.snapshot
        targets = {source: c.id for c in self.view.snapshot.clusters for source in c.get("merged", ())}
        return np.array(list((self.view.overrides.merged | targets).items()), np.int64).reshape(-1, 2)

    @cached_property
    def counts(self) -> Counts:
        if self.view.queries and self.has_event_times:
            return self.view.queries.counts
        is_estimated = not self.view.queries or self.view.queries.counts.estimated_until is not None
        return Counts(
            self._series,
            self._compute_reading_cells,
            np.full(len(BUCKET_WIDTHS) - 1, NO_TIME),
            MAX_ABSOLUTE_SECONDS if is_estimated else None,
            self.view.queries.counts.sampled_fraction if self.view.queries else 1.0,
        )

    def get_reading_times(self, rows: Ints) -> Floats:
        """Return the time of the first snapshot that includes each of the stream `rows`."""
        entries = self._entries
        if not entries:
            return np.zeros(len(rows))
        times: Floats = np.maximum.accumulate(np.floor([entry.timestamp for entry in entries]))
        return times[np.searchsorted([entry.records_read for entry in entries[:-1]], rows, "right")]

    def to_dict(self, end_time: float | None = None) -> dict[str, Any]:
        """Return the page's `activity`, without the buckets that start after `end_time`.

        A cell's key is `series * len(buckets) + bucket`. The sorted keys are stored as their differences.
        """
        counts = self.counts
        series = counts.series
        cells = counts.cells
        time_range = counts.time_range
        if not self.has_event_times and len(cells.times):
            time_range = (int(cells.times.min()), int(cells.times.max()) + 1)
        if end_time is not None:
            cells = Cells(*(column[counts.select_window(None, end_time + 1)] for column in cells))
            time_range = time_range and (min(time_range[0], int(end_time)), int(end_time) + 1)
        min_width, buckets, keys, totals = _merge_cells(cells)
        services, service_indices = np.unique(series.services, return_inverse=True)
        facets, facet_indices = np.unique(series.facets, return_inverse=True)
        has_templates = bool(self.view.index and self.view.index.aliases is not None)
        estimated_until = counts.estimated_until
        return {
            "basis": "event" if self.has_event_times else "reading",
            "range": time_range,
            "widths": np.maximum(BUCKET_WIDTHS, min_width).tolist(),
            "cutoffs": counts.cutoffs.tolist(),
            "estimated_until": estimated_until and float(np.nan_to_num(estimated_until)),
            "has_exact_times": self.has_event_times
            or (has_templates and len(set(series.clusters.tolist())) == len(series.clusters)),
            "sampled_fraction": counts.sampled_fraction,
            "has_templates": has_templates,
            "services": services.tolist(),
            "facets": [names.split(FACET_SEPARATOR) if names else [] for names in facets.tolist()],
            "series": {
                "clusters": series.clusters.tolist(),
                "services": service_indices.tolist(),
                "levels": series.levels.tolist(),
                "facets": facet_indices.tolist(),
            },
            "buckets": [None if time == NO_TIME else time for time in buckets.tolist()],
            "key_deltas": np.diff(keys, prepend=0).tolist(),
            "counts": totals.tolist(),
        }

    @cached_property
    def _series(self) -> Series:
        """The counted series, or one for each cluster if the view has only a snapshot."""
        if self.view.queries:
            return self.view.queries.counts.series
        assert self.view.snapshot
        clusters = [*self.view.snapshot.clusters, *self.view.snapshot.ended]
        rows = [(c.id, LEVELS.index(c.get("level")), c.size) for c in clusters]
        ids, levels, sizes = np.array(rows, np.int64).reshape(-1, 3).T
        no_names = np.full(len(ids), "", object)
        no_times = np.full(len(ids), np.inf)
        return Series(ids, no_names, levels, no_names, sizes, np.zeros_like(ids), no_times, -no_times)

    @cached_property
    def _entries(self) -> Sequence[HistoryEntry]:
        """The snapshots, thinned so that there are at most `MAX_CELLS` cells. The latest is included."""
        entries = self.view.history.entries
        step = len(entries) * len(self._series.clusters) // MAX_CELLS + 1
        return entries[::-step][::-1]

    def _compute_reading_cells(self) -> Cells:
        """Divide each series' count among the snapshots, in proportion to its cluster's growth."""
        series = self._series
        ids, cluster_indices = np.unique(series.clusters, return_inverse=True)
        sizes = np.zeros((max(len(self._entries), 1), len(ids)))
        for row, entry in zip(sizes, self._entries, strict=False):
            indices = find_sorted_indices(ids, translate_ids(entry.ids, self.merge_pairs))
            np.add.at(row, indices[indices >= 0], entry.sizes[indices >= 0])
            row[ids < 0] = entry.records_read  # snapshots do not store the size of the noise
        sizes = np.maximum.accumulate(sizes)
        fractions = sizes / np.maximum(sizes[-1], 1)
        fractions[-1] = 1
        increments = np.diff(np.rint(fractions[:, cluster_indices] * series.counts), axis=0, prepend=0)
        entry_indices, series_indices = np.nonzero(increments)
        times = self.get_reading_times(np.array([e.records_read - 1 for e in self._entries] or [0]))
        return Cells(
            series_indices,
            times[entry_indices].astype(np.int64),
            increments[entry_indices, series_indices].astype(np.int64),
        )


def _merge_cells(cells: Cells) -> tuple[int, Ints, Ints, Ints]:
    """Return the least width within the limits, and its buckets' starts, cell keys and cell counts."""
    times, time_indices = np.unique(cells.times, return_inverse=True)
    for width in BUCKET_WIDTHS.tolist():
        starts = np.where(times == NO_TIME, NO_TIME, times // width * width)
        buckets, bucket_indices = np.unique(starts, return_inverse=True)
        if len(buckets) > MAX_BUCKETS:
            continue
        cell_keys = cells.series.astype(np.int64) * len(buckets) + bucket_indices[time_indices]
        keys, key_indices = np.unique(cell_keys, return_inverse=True)
        if len(keys) <= MAX_CELLS:
            break
    totals = sum_by_index(key_indices, cells.counts, len(keys))
    return width, buckets, keys[totals > 0], totals[totals > 0]
