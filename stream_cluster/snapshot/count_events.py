"""The events that come from the counts: late starts and surges in event time, and new facets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.points import find_sorted_indices
from stream_cluster.kinds.attributes import FACET_SEPARATOR, LEVELS
from stream_cluster.snapshot.build import MIN_RECORDS_FOR_EVENTS
from stream_cluster.snapshot.cluster_fields import MAX_TIMELINE_BINS, format_timestamp
from stream_cluster.snapshot.counts import NO_TIME, Counts, Series, sum_by_index
from stream_cluster.snapshot.events import (
    FIRST_SURGE_BASELINE_FRACTION,
    MIN_SURGE_FACTOR,
    OUTLIER_FRACTION,
    SIGNIFICANCE_THRESHOLD,
    SURGE_END_FACTOR,
    WARM_UP_FRACTION,
    compute_log_likelihood_ratio,
)
from stream_cluster.snapshot.result import AttributeDict, Snapshot

MIN_CHANGED_LEVEL = LEVELS.index("warning")
"""A rise to a lower level than this is no change."""
MIN_WARM_UP_RECORDS = 20
"""In a first snapshot, a facet is new only if its cluster had this many records without it."""
MAX_FACETS_IN_TEXT = 3


@dataclass(frozen=True)
class ClusterActivity:
    """The counts by cluster. Its arrays are parallel to `snapshot.clusters`."""

    counts: Counts
    snapshot: Snapshot

    @cached_property
    def ids(self) -> Ints:
        return np.array([cluster.id for cluster in self.snapshot.clusters], np.int64)

    @cached_property
    def cluster_indices(self) -> Ints:
        """The index of each series' cluster, or the number of clusters if the snapshot lacks it."""
        order = np.argsort(self.ids)
        return np.append(order, len(order))[find_sorted_indices(self.ids[order], self.counts.series.clusters)]

    @cached_property
    def first_times(self) -> Floats:
        times = np.full(len(self.ids) + 1, np.inf)
        np.minimum.at(times, self.cluster_indices, self.counts.series.first_times)
        return times[:-1]

    @property
    def timelines(self) -> Ints:
        return self._bin_counts[:-1]

    @property
    def bin_totals(self) -> Ints:
        totals: Ints = self._bin_counts.sum(axis=0)
        return totals

    @cached_property
    def _bin_counts(self) -> Ints:
        """Counts in equal bins of the time range. A record outside it counts in the nearest bin."""
        assert self.counts.time_range
        start, end = self.counts.time_range
        bin_count = min(MAX_TIMELINE_BINS, end - start)
        series, times, counts = self.counts.cells
        indices = (np.clip(times, start, end - 1) - start) * bin_count // (end - start)
        indices += (self.cluster_indices * bin_count).take(series)
        return sum_by_index(indices, counts, (len(self.ids) + 1) * bin_count).reshape(-1, bin_count)

    def sum_clusters(self, series_counts: Ints) -> Ints:
        return sum_by_index(self.cluster_indices, series_counts, len(self.ids) + 1)[:-1]

    def is_significant(self, count: int, total: int, other_count: int, other_total: int) -> bool:
        """Test two fractions, at the number of records on which their counts rest."""
        ratio = compute_log_likelihood_ratio(count, total, other_count, other_total)
        return ratio * self.counts.sampled_fraction > SIGNIFICANCE_THRESHOLD


def drop_repeated_births(events: list[AttributeDict], previous: Snapshot | None) -> list[AttributeDict]:
    """Drop the birth of a template that has returned, under its old id, after its eviction."""
    next_id = previous.tracking_state.next_id if previous else 0
    return [event for event in events if not (event.type == "born" and event.clusters[0] < next_id)]


def revise_births(
    events: list[AttributeDict], activity: ClusterActivity, has_templates: bool
) -> list[AttributeDict]:
    """Return a first snapshot's events, with the births of the clusters that start late in event time."""
    if activity.snapshot.records.read < MIN_RECORDS_FOR_EVENTS:
        return events
    births = {event.clusters[0]: event for event in events if event.type == "born"}
    revised = [event for event in events if event.type != "born"]
    totals_before = np.append(0, np.cumsum(activity.bin_totals)).tolist()
    total = totals_before[-1]
    cumulative = np.cumsum(activity.timelines, axis=1)
    # A template has no outliers, and so starts at its first record.
    start_bins = np.count_nonzero(
        cumulative <= OUTLIER_FRACTION * (not has_templates) * cumulative[:, -1:], axis=1
    )
    for index, cluster in enumerate(activity.snapshot.clusters):
        start_bin = start_bins[index]
        if not 0 < start_bin < cumulative.shape[1] or totals_before[start_bin + 1] < WARM_UP_FRACTION * total:
            continue
        earlier_total = totals_before[start_bin]
        earlier_count = int(cumulative[index, start_bin - 1])
        later_count = int(cumulative[index, -1]) - earlier_count
        if cluster.id in births:
            revised.append(births[cluster.id])
        elif activity.is_significant(earlier_count, earlier_total, later_count, total - earlier_total):
            record_count = (cluster.first_seen or 0) + 1
            revised.append(
                _create_event("born", cluster.id, "appeared", record_count, activity.first_times[index])
            )
    return revised


def revise_surges(
    events: list[AttributeDict],
    activity: ClusterActivity,
    previous: Snapshot | None,
    previous_end: int | None,
) -> tuple[list[AttributeDict], list[int]]:
    """Return the events with the surges in event time, and the ids of the clusters that are surging."""
    counts = activity.counts
    records_read = activity.snapshot.records.read
    events = [event for event in events if event.type != "surged"]
    if not previous and records_read < MIN_RECORDS_FOR_EVENTS:
        return events, []
    assert counts.time_range
    start, end = counts.time_range
    boundary = counts.round_time(previous_end or end)
    recent_series = counts.sum_window(boundary, None)
    # Records that repeat earlier times, as another host's file does, say nothing about the period since then.
    if not (previous and previous_end) or 2 * recent_series.sum() < records_read - previous.records.read:
        boundary = counts.round_time(start + FIRST_SURGE_BASELINE_FRACTION * (end - start))
        recent_series = counts.sum_window(boundary, None)
    recent_total = int(recent_series.sum())
    recent_counts = activity.sum_clusters(recent_series)
    baseline_counts = activity.sum_clusters(counts.series.counts) - recent_counts
    max_baseline_total = int(counts.series.counts.sum()) - recent_total
    transitions = (event for event in events if event.type in ("born", "split", "merged"))
    changed_ids = [cluster_id for event in transitions for cluster_id in event.clusters]
    candidate_mask = (
        recent_counts * float(max_baseline_total) > SURGE_END_FACTOR * baseline_counts * recent_total
    )
    candidates = np.flatnonzero(candidate_mask & (baseline_counts > 0) & ~np.isin(activity.ids, changed_ids))
    previous_surging_ids = set(previous.tracking_state.surging_ids if previous else ())
    candidates = np.array(
        [
            index
            for index in candidates.tolist()
            if activity.ids[index] in previous_surging_ids
            or activity.is_significant(
                recent_counts[index], recent_total, baseline_counts[index], max_baseline_total
            )
        ],
        np.int64,
    )
    # A cluster's baseline starts at its first record.
    baseline_totals = max_baseline_total - _count_records_before(counts, activity.first_times[candidates])
    surging_ids = []
    for index, baseline_total in zip(candidates.tolist(), baseline_totals.tolist(), strict=True):
        cluster_id = int(activity.ids[index])
        recent_count = int(recent_counts[index])
        baseline_count = int(baseline_counts[index])
        baseline_total = max(baseline_total, baseline_count)
        factor = recent_count / recent_total / (baseline_count / baseline_total)
        if cluster_id in previous_surging_ids and factor > SURGE_END_FACTOR:
            surging_ids.append(cluster_id)
        elif factor >= MIN_SURGE_FACTOR and activity.is_significant(
            recent_count, recent_total, baseline_count, baseline_total
        ):
            surging_ids.append(cluster_id)
            is_exact = counts.estimated_until is None
            text = f"surged to {'' if is_exact else 'about '}{factor:.1f} times its usual share"
            events.append(
                _create_event("surged", cluster_id, text, records_read, end - 1, factor=round(factor, 2))
            )
    return events, surging_ids


def detect_facet_changes(
    activity: ClusterActivity, previous: Snapshot | None, uses_time: bool
) -> list[AttributeDict]:
    """Return an event for each known cluster that has a facet or a level that it did not have before."""
    series = activity.counts.series
    records_read = activity.snapshot.records.read
    if previous:
        early_mask = series.first_rows < previous.records.read
        known_ids = {
            cluster_id
            for cluster in previous.clusters
            for cluster_id in (cluster.id, *cluster.get("merged", ()))
        }
    elif records_read < MIN_RECORDS_FOR_EVENTS:
        return []
    else:
        if uses_time and (time_range := activity.counts.time_range):
            early_mask = ~(
                series.first_times >= time_range[0] + WARM_UP_FRACTION * (time_range[1] - time_range[0])
            )
            early_mask |= np.isinf(series.first_times)
        else:
            early_mask = series.first_rows < WARM_UP_FRACTION * records_read
        early_counts = WARM_UP_FRACTION * activity.sum_clusters(series.counts * early_mask)
        known_ids = set(activity.ids[early_counts >= MIN_WARM_UP_RECORDS].tolist())
    events = []
    changes = find_new_facets(series, series.counts * early_mask, series.counts * ~early_mask)
    for cluster_id in sorted(changes.keys() & known_ids & set(activity.ids.tolist())):
        indices = changes[cluster_id].series_indices
        facets = changes[cluster_id].facets
        events.append(
            _create_event(
                "changed",
                cluster_id,
                f"now has {format_facets(facets)}",
                int(series.first_rows[indices].min()) + 1,
                series.first_times[indices].min(),
                facets=facets,
                level=LEVELS[series.levels[indices].max()],
            )
        )
    return events


@dataclass
class FacetChange:
    facets: list[str]
    series_indices: list[int]
    """The series that have any of `facets`."""


def find_new_facets(series: Series, earlier_counts: Ints, later_counts: Ints) -> dict[int, FacetChange]:
    """For each cluster with earlier records, return the facets and levels that only later ones have."""
    earlier_facets = set(zip(*expand_facets(series, earlier_counts)[:2], strict=True))
    order = np.flatnonzero(earlier_counts)
    order = order[np.argsort(series.levels[order], kind="stable")]
    max_levels = dict(zip(series.clusters[order].tolist(), series.levels[order].tolist(), strict=True))
    failure_mask = (series.levels >= MIN_CHANGED_LEVEL) | (series.facets != "")
    changes: dict[int, FacetChange] = {}
    for index in np.flatnonzero(failure_mask & (later_counts > 0) & (earlier_counts == 0)).tolist():
        cluster_id = int(series.clusters[index])
        if cluster_id < 0 or cluster_id not in max_levels:
            continue
        facets = [f for f in _split_facets(series.facets[index]) if (cluster_id, f) not in earlier_facets]
        if series.levels[index] >= max(max_levels[cluster_id] + 1, MIN_CHANGED_LEVEL):
            facets.append(f"level={LEVELS[series.levels[index]]}")
        if facets:
            change = changes.setdefault(cluster_id, FacetChange([], []))
            change.facets = sorted({*change.facets, *facets})
            change.series_indices.append(index)
    return changes


def expand_facets(series: Series, counts: Ints) -> tuple[list[int], list[str], Ints]:
    """Return the cluster, the text and the count of each facet of the series whose count is positive."""
    indices = np.flatnonzero((series.facets != "") & (counts > 0)).tolist()
    pairs = [(index, facet) for index in indices for facet in _split_facets(series.facets[index])]
    series_indices = np.array([index for index, _ in pairs], np.int64)
    return series.clusters[series_indices].tolist(), [facet for _, facet in pairs], counts[series_indices]


def format_facets(facets: list[str]) -> str:
    return ", ".join(facets[:MAX_FACETS_IN_TEXT]) + ", …" * (len(facets) > MAX_FACETS_IN_TEXT)


def _split_facets(facets: str) -> list[str]:
    return facets.split(FACET_SEPARATOR) if facets else []


def _count_records_before(counts: Counts, times: Floats) -> Ints:
    """Return the number of records in the buckets that end by each of `times`."""
    if not len(times):
        return np.empty(0, np.int64)
    starts = [
        time // (width := counts.get_bucket_width(time)) * width for time in np.nan_to_num(times, posinf=0)
    ]
    bounds, inverse = np.unique(np.array(starts, np.int64), return_inverse=True)
    cells = counts.cells
    intervals = np.searchsorted(bounds, cells.times, "right")
    totals: Ints = np.cumsum(
        sum_by_index(intervals, cells.counts * (cells.times != NO_TIME), len(bounds) + 1)
    )
    return totals[inverse]


def _create_event(
    event_type: str, cluster_id: int, text: str, record_count: int, time: float, **fields: Any
) -> AttributeDict:
    event = AttributeDict(
        type=event_type, at=record_count, clusters=[cluster_id], text=f"{cluster_id} {text}", **fields
    )
    if np.isfinite(time):
        event["record_time"] = format_timestamp(time)
    return event
