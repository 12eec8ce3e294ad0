"""An immutable table of record counts by cluster, service, level, facet and event-time bucket.

A *series* is one combination of cluster, service, level and facet. A *cell* is a series in one time bucket.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_cluster.core.arrays import Bools, Floats, Ints

BUCKET_WIDTHS = np.array([1, 10, 60, 300, 900, 3600, 21_600, 86_400, 432_000, 2_592_000, 31_104_000])
"""In seconds. Each divides the next, so a bucket lies within one bucket of any greater width."""
SERIES_BITS = 20
SERIES_MASK = (1 << SERIES_BITS) - 1
"""A cell's key holds the start of its bucket, in epoch seconds, above the index of its series."""
NO_TIME = -(1 << 40)
"""The bucket of the records that have no event time."""
MAX_ABSOLUTE_SECONDS = 6e10
"""A time further from the epoch counts as missing, since `datetime` cannot represent it."""

MAX_OUTLIER_RECORDS = 32
MAX_OUTLIER_FRACTION = 0.05
"""This many records at either end of the time axis may have wrong times, if they are within this fraction."""
MIN_OUTLIER_GAP_SECONDS = 900
SPACING_RECORD_COUNT = 1000
"""A gap isolates outlier records only if it also exceeds the time that this many adjacent records span."""


class Series(NamedTuple):
    """Parallel arrays with an entry for each series."""

    clusters: Ints
    services: NDArray[Any]
    """Strings, like `facets`. An empty string means none."""
    levels: Ints
    facets: NDArray[Any]
    counts: Ints
    first_rows: Ints
    first_times: Floats
    """Epoch seconds. Positive infinity if no record has a time, and negative infinity in `last_times`."""
    last_times: Floats


class Cells(NamedTuple):
    """Parallel arrays in no particular order. A cell may have several entries, whose counts add up."""

    series: Ints
    times: Ints
    counts: Ints


@dataclass(frozen=True)
class Counts:
    series: Series
    load_cells: Callable[[], Cells]
    cutoffs: Ints
    """Before `cutoffs[i]`, buckets are at least `BUCKET_WIDTHS[i + 1]` wide. They do not increase."""
    estimated_until: float | None = None
    """The latest event time whose count is estimated from the sample, or None if all counts are exact."""
    sampled_fraction: float = 1.0
    """The fraction of the records on which the estimates rest."""

    @cached_property
    def cells(self) -> Cells:
        return self.load_cells()

    @cached_property
    def time_range(self) -> tuple[int, int] | None:
        """The bounds of the buckets, without outlier times. None unless most records have times."""
        _, times, counts = self.cells
        timed_mask = times != NO_TIME
        if not timed_mask.all():
            if 2 * counts[timed_mask].sum() <= counts.sum():
                return None
            times = times[timed_mask]
            counts = counts[timed_mask]
        if not len(times):
            return None
        end = _find_latest_time(times, counts)
        return min(-_find_latest_time(-times, counts), end), end + self.get_bucket_width(end)

    def is_exact_from(self, since: float | None) -> bool:
        """Return whether the counts of a window that starts at `since` are exact. None is the beginning."""
        return self.estimated_until is None or (since is not None and since > self.estimated_until)

    def with_clusters(self, clusters: Ints) -> Counts:
        """Return the counts with another cluster id for each series. Both share their cells."""
        return replace(self, series=self.series._replace(clusters=clusters), load_cells=lambda: self.cells)

    def get_bucket_width(self, time: float) -> int:
        return int(BUCKET_WIDTHS[np.count_nonzero(time < self.cutoffs)])

    def round_time(self, time: float) -> int:
        """Return the bucket bound that is nearest to the whole seconds of `time`."""
        width = self.get_bucket_width(time)
        return (math.floor(time) + width // 2) // width * width

    def select_window(self, since: float | None, until: float | None) -> Bools:
        """Return the mask of the cells in `[since, until)`. A bound excludes records without a time."""
        times = self.cells.times
        if since is None and until is None:
            return np.ones(len(times), np.bool_)
        return (times >= (NO_TIME + 1 if since is None else since)) & (
            times < (math.inf if until is None else until)
        )

    def sum_window(self, since: float | None, until: float | None) -> Ints:
        """Return each series' record count in a window on bucket bounds."""
        if since is None and until is None:
            return self.series.counts
        weights = self.cells.counts * self.select_window(since, until)
        return sum_by_index(self.cells.series, weights, len(self.series.counts))


def sum_by_index(indices: Ints, counts: Ints, size: int) -> Ints:
    return np.bincount(indices, counts, size).astype(np.int64)


def sum_by_key[K](keys: Sequence[K], counts: Ints) -> dict[K, int]:
    """Return the total of each key whose total is positive."""
    totals: dict[K, int] = {}
    for key, count in zip(keys, counts.tolist(), strict=True):
        if count:
            totals[key] = totals.get(key, 0) + count
    return totals


def _find_latest_time(times: Ints, counts: Ints) -> int:
    """Return the greatest of `times`, ignoring a few records that a long gap separates from all others."""
    outlier_count = min(MAX_OUTLIER_RECORDS, int(MAX_OUTLIER_FRACTION * counts.sum()))
    rank = max(len(times) - outlier_count - SPACING_RECORD_COUNT, 0)
    indices = np.flatnonzero(times >= np.partition(times, rank)[rank])
    indices = indices[np.argsort(-times[indices], kind="stable")]
    latest_times = times[indices]
    cumulative_counts = np.cumsum(counts[indices])
    last, first = np.searchsorted(
        cumulative_counts, [outlier_count + 1, outlier_count + SPACING_RECORD_COUNT]
    )
    last = min(last, len(indices) - 1)
    max_gap = max(MIN_OUTLIER_GAP_SECONDS, latest_times[last] - latest_times[min(first, len(indices) - 1)])
    gap_indices = np.flatnonzero(-np.diff(latest_times[: last + 1]) > max_gap)
    return int(latest_times[gap_indices[-1] + 1 if len(gap_indices) else 0])
