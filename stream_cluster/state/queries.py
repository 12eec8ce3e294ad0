"""Queries of a state's counts and retained records. They read immutable data, so any thread may run them."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from datetime import time as TimeOfDay
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_cluster.core.arrays import Bools, Ints
from stream_cluster.engine.record_adapter import format_records
from stream_cluster.engine.stores.index_view import IndexView, RecordTable
from stream_cluster.engine.stores.stream_stores import translate_ids
from stream_cluster.engine.stores.timezones import SECONDS_PER_DAY, find_nearest_timezone
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.kinds.attributes import FACET_SEPARATOR, LEVELS, parse_level
from stream_cluster.option_values import CountOrDuration
from stream_cluster.snapshot.cluster_fields import format_timestamp
from stream_cluster.snapshot.counts import BUCKET_WIDTHS, MAX_ABSOLUTE_SECONDS, NO_TIME, Counts, sum_by_index
from stream_cluster.snapshot.result import Snapshot
from stream_cluster.state.history import format_iso_timestamp
from stream_cluster.state.overrides import ClusterOverrides
from stream_cluster.state.time_window import (
    TimeValue,
    TimeWindow,
    is_record_count,
    resolve_time,
)

DEFAULT_BUCKET_COUNT = 200
"""Without a given width, buckets are the narrowest that divide the window into at most this many."""
MAX_COUNT_ROWS = 1_000_000
GROUP_FIELDS = ("service", "level")
MAX_DISPLAYED_SERVICES = 10
FORMAT_BATCH_RECORDS = 8192


class RecordFilter(NamedTuple):
    """A record must meet every condition that is given."""

    cluster_ids: Sequence[int] = ()
    since: TimeValue | None = None
    until: TimeValue | None = None
    services: Sequence[str] = ()
    level: str | None = None
    """This level or a worse one."""
    grep: str | None = None
    """Text that occurs in the record or, for counts, in its cluster's description."""


class SeriesTotal(NamedTuple):
    cluster: int
    service: str
    level: str | None
    record_count: int
    last_time: float | None


class StateQueries:
    """Cluster ids are those that users see: templates and clusters that have merged count as their target."""

    def __init__(self, index: IndexView, snapshot: Snapshot, overrides: ClusterOverrides) -> None:
        self.index = index
        self.snapshot = snapshot
        self.overrides = overrides

    @cached_property
    def counts(self) -> Counts:
        counts = self.index.resolve_counts(self.snapshot)
        return counts.with_clusters(self._apply_merges(counts.series.clusters))

    def get_totals(self) -> list[SeriesTotal]:
        """Return the count and the latest event time of each combination of cluster, service and level."""
        series = self.counts.series
        totals: dict[tuple[int, str, int], tuple[int, float]] = {}
        columns = (series.clusters, series.services, series.levels, series.counts, series.last_times)
        for cluster_id, service, level, count, time in zip(*(c.tolist() for c in columns), strict=True):
            previous_count, previous_time = totals.get((cluster_id, service, level), (0, -math.inf))
            totals[cluster_id, service, level] = (previous_count + count, max(previous_time, time))
        return [
            SeriesTotal(cluster_id, service, LEVELS[level], count, time if math.isfinite(time) else None)
            for (cluster_id, service, level), (count, time) in sorted(totals.items())
        ]

    def count_records(
        self, record_filter: RecordFilter, bucket_seconds: float | None = None, group_by: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Return the body of `/api/counts`: a row for each cluster, bucket and value of `group_by`."""
        if unknown_fields := set(group_by) - set(GROUP_FIELDS):
            raise SettingsError(f"by must be {' or '.join(GROUP_FIELDS)}, got {min(unknown_fields)!r}")
        counts = self.counts
        series = counts.series
        window = self.round_window(self.resolve_window(record_filter.since, record_filter.until))
        series_mask = self.select_rows(record_filter, series.clusters, series.services, series.levels)
        if record_filter.grep:
            matching_ids = [c.id for c in self.snapshot.clusters if record_filter.grep in c.description]
            series_mask &= np.isin(series.clusters, self._apply_merges(np.array(matching_ids, np.int64)))
        cell_mask = counts.select_window(*window) & series_mask[counts.cells.series]
        series_indices, times, cell_counts = (column[cell_mask] for column in counts.cells)
        width = self._choose_bucket_width(window, bucket_seconds)
        widths = np.maximum(BUCKET_WIDTHS[np.searchsorted(-counts.cutoffs, -times)], width)
        starts = np.where(times == NO_TIME, NO_TIME, times // widths * widths)

        columns = {
            "cluster": series.clusters,
            "service": series.services,
            "level": np.array(LEVELS)[series.levels],
        }
        names = ["cluster", *(name for name in GROUP_FIELDS if name in group_by)]
        series_keys = list(zip(*(columns[name].tolist() for name in names), strict=True))
        group_keys = sorted(set(series_keys), key=lambda key: (key[0], str(key)))
        index_by_key = {key: index for index, key in enumerate(group_keys)}
        groups = np.array([index_by_key[key] for key in series_keys], np.int64)[series_indices]
        group_count = max(len(group_keys), 1)
        keys, inverse = np.unique(starts * group_count + groups, return_inverse=True)
        if len(keys) > MAX_COUNT_ROWS:
            raise InputError(
                f"the result has {len(keys):,} rows, over {MAX_COUNT_ROWS:,}: use a wider bucket"
            )
        buckets = {
            start: {"time": None, "seconds": None}
            if start == NO_TIME
            else {"time": format_timestamp(start), "seconds": max(width, counts.get_bucket_width(start))}
            for start in np.unique(keys // group_count).tolist()
        }
        totals = sum_by_index(inverse, cell_counts, len(keys)).tolist()
        rows = [
            dict(zip(names, group_keys[key % group_count], strict=True))
            | buckets[key // group_count]
            | {"count": count}
            for key, count in zip(keys.tolist(), totals, strict=True)
            if count
        ]
        exact = counts.is_exact_from(window.since)
        return {
            **format_window(window),
            "bucket": width,
            "exact": exact,
            "total": sum(totals),
            "counts": rows,
        }

    def find_records(
        self, record_filter: RecordFilter, limit: int | None = None, has_attributes: bool = True
    ) -> dict[str, Any]:
        """Return the body of `/api/records`: the latest `limit` records that match, oldest first."""
        counts = self.counts
        series = counts.series
        window = self.resolve_window(record_filter.since, record_filter.until)
        rounded_window = self.round_window(window)
        series_mask = self.select_rows(record_filter, series.clusters, series.services, series.levels)
        records: list[tuple[float, int, dict[str, Any]]] = []
        retained_count = 0
        matched_count = 0
        for table in self._record_tables:
            mask = self.select_rows(record_filter, table.clusters, table.services, table.levels)
            if window != TimeWindow():
                mask &= table.times >= (-math.inf if window.since is None else window.since)
                mask &= table.times < (math.inf if window.until is None else window.until)
            indices = np.flatnonzero(mask)
            retained_count += len(indices)
            if record_filter.grep:
                indices = indices[[record_filter.grep in text for text in _iter_texts(table, indices)]]
            matched_count += len(indices)
            sort_times = np.where(np.abs(table.times) < MAX_ABSOLUTE_SECONDS, table.times, math.inf)
            indices = indices[np.lexsort((table.rows[indices], sort_times[indices]))][-(limit or 0) :]
            sort_keys = (sort_times[indices].tolist(), table.rows[indices].tolist())
            texts = ({"text": text} for text in _iter_texts(table, indices))
            objects = _iter_record_objects(table, indices) if has_attributes else texts
            records += zip(*sort_keys, objects, strict=True)
        total = int(counts.sum_window(*rounded_window)[series_mask].sum())
        return {
            **format_window(window),
            "total": max(total, retained_count),
            "exact": counts.is_exact_from(window.since) and window == rounded_window,
            "retained": retained_count,
            "matched": matched_count,
            "records": [record for *_, record in sorted(records)[-(limit or 0) :]],
        }

    def select_rows(
        self, record_filter: RecordFilter, clusters: Ints, services: NDArray[Any], levels: Ints
    ) -> Bools:
        """Return the mask of the series or records that meet the conditions on cluster, service and level."""
        mask = levels >= (parse_level(record_filter.level) if record_filter.level else 0)
        if record_filter.cluster_ids:
            mask &= np.isin(clusters, [self.resolve_cluster_id(i) for i in record_filter.cluster_ids])
        if record_filter.services:
            names = set(map(self._resolve_service, record_filter.services))
            mask &= np.fromiter(map(names.__contains__, services.tolist()), np.bool_, len(services))
        return mask

    def resolve_window(self, since: TimeValue | None, until: TimeValue | None) -> TimeWindow:
        """Return whole epoch seconds. A duration counts back from the newest record."""
        if since is None and until is None:
            return TimeWindow()
        if is_record_count(since) or is_record_count(until):
            raise SettingsError("this window must be in event time: give a duration such as 2h, or a time")
        if self.counts.time_range is None:
            raise InputError("the records have no event times: learn them with --time COL")
        start, end = (None if value is None else self._resolve_event_time(value) for value in (since, until))
        if start is not None and end is not None:
            if isinstance(until, TimeOfDay):  # the first such time after the start
                end = start + (end - start - 1) % SECONDS_PER_DAY + 1
            if end <= start:
                raise SettingsError(
                    f"--until {format_timestamp(end)} is not after --since {format_timestamp(start)}"
                )
        return TimeWindow(start, end)

    def round_window(self, window: TimeWindow) -> TimeWindow:
        """Move each bound to the nearest bucket bound."""
        return TimeWindow(*(None if time is None else self.counts.round_time(time) for time in window))

    def get_timezone(self, time: float) -> tzinfo:
        """Return the UTC offset of the retained record that is nearest to `time`, or else the latest one."""
        zones = (
            find_nearest_timezone(table.records, table.times, time, self.index.time_column)
            for table in self._record_tables
        )
        latest_zone = timezone(timedelta(seconds=self.snapshot.details.get("utc_offset", 0)))
        return next(filter(None, zones), latest_zone)

    @cached_property
    def _record_tables(self) -> list[RecordTable]:
        tables = self.index.iter_record_tables(self.snapshot)
        return [table._replace(clusters=self._apply_merges(table.clusters)) for table in tables]

    def _resolve_event_time(self, value: TimeValue) -> int:
        assert self.counts.time_range
        end = self.counts.time_range[1]
        if isinstance(value, CountOrDuration):
            return math.floor(max(end - value.amount, -MAX_ABSOLUTE_SECONDS))
        time = float(end)
        for _ in range(2):  # the offset at that time may differ from the latest, under daylight saving time
            time = resolve_time(
                value, datetime.fromtimestamp(end - 1, value.tzinfo or self.get_timezone(time))
            )
        return math.floor(min(max(time, -MAX_ABSOLUTE_SECONDS), MAX_ABSOLUTE_SECONDS))

    def _choose_bucket_width(self, window: TimeWindow, seconds: float | None) -> int:
        """Return the least width from `seconds` on whose buckets nest with the stored ones."""
        if seconds is None:
            start, end = self.counts.time_range or (0, 0)
            seconds = (
                min(window.until or end, end) - max(window.since or start, start)
            ) / DEFAULT_BUCKET_COUNT
        elif 0 < (width := math.ceil(seconds)) <= BUCKET_WIDTHS[-1]:
            stored_widths = BUCKET_WIDTHS[: 1 + np.count_nonzero(self.counts.cutoffs > NO_TIME)]
            if (np.maximum(stored_widths, width) % np.minimum(stored_widths, width) == 0).all():
                return width
        return int(BUCKET_WIDTHS[min(int(np.searchsorted(BUCKET_WIDTHS, seconds)), len(BUCKET_WIDTHS) - 1)])

    def _apply_merges(self, clusters: Ints) -> Ints:
        return translate_ids(clusters, np.array(list(self.overrides.merged.items()), np.int64).reshape(-1, 2))

    def resolve_cluster_id(self, cluster_id: int) -> int:
        """A cluster that has ended is still known while it has counts."""
        owner = next(
            (c.id for c in self.snapshot.clusters if cluster_id in (c.id, *c.get("merged", ()))), None
        )
        resolved_id = self.overrides.resolve_cluster_id(cluster_id if owner is None else owner)
        if owner is None and resolved_id != -1 and resolved_id not in self.counts.series.clusters.tolist():
            raise UnknownClusterError(f"there is no cluster {cluster_id}")
        return resolved_id

    def _resolve_service(self, name: str) -> str:
        """A file may also be given by a longer path than its displayed name."""
        known_names: list[str] = sorted(set(self.counts.series.services.tolist()) - {""})
        matches = [known for known in known_names if name == known or name.endswith(f"/{known}")]
        if not matches:
            listing = ", ".join(known_names[:MAX_DISPLAYED_SERVICES]) + ", …" * (
                len(known_names) > MAX_DISPLAYED_SERVICES
            )
            raise InputError(f"there is no service {name!r}; the services are: {listing or 'none'}")
        return max(matches, key=len)


class UnknownClusterError(InputError):
    """No cluster has this id now."""


def format_window(window: TimeWindow) -> dict[str, str | None]:
    return {name: None if time is None else format_timestamp(time) for name, time in window._asdict().items()}


def _iter_texts(table: RecordTable, indices: Ints) -> Iterator[str]:
    for start in range(0, len(indices), FORMAT_BATCH_RECORDS):
        yield from format_records(table.records, indices[start : start + FORMAT_BATCH_RECORDS], ())


def _iter_record_objects(table: RecordTable, indices: Ints) -> Iterator[dict[str, Any]]:
    columns = (column[indices].tolist() for column in table[1:])
    for text, row, cluster_id, time, service, level, facets, source, line in zip(
        _iter_texts(table, indices), *columns, strict=True
    ):
        yield {
            "row": row,
            "source": source or None,
            "line": line or None,
            "cluster": cluster_id,
            "time": format_iso_timestamp(time) if abs(time) < MAX_ABSOLUTE_SECONDS else None,
            "service": service or None,
            "level": LEVELS[level],
            "facets": facets.split(FACET_SEPARATOR) if facets else [],
            "text": text,
        }
