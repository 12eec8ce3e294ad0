"""Find the clusters that are new, grown, shrunk or gone in a window of event time, against a baseline."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Bools, Ints
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.option_values import parse_duration
from stream_cluster.snapshot.cluster_fields import format_timestamp
from stream_cluster.snapshot.counts import Counts
from stream_cluster.state.diff_changes import (
    EARLY_START_TOLERANCE,
    MAX_BASELINE_RATIO,
    NO_BASELINE_NOTE,
    ClusterComparison,
    WindowComparison,
    build_diff,
    compare_facets,
    compare_series,
    get_created_ids,
)
from stream_cluster.state.diff_rows import compare_row_windows, describe_empty_window
from stream_cluster.state.history import format_display_timestamp, format_iso_timestamp
from stream_cluster.state.queries import RecordFilter, StateQueries, format_window
from stream_cluster.state.time_window import TimeWindow, is_record_count, parse_time_value
from stream_cluster.state.view import StateView

BASELINE_GROWTH_FACTOR = 4
"""A default baseline that has fewer records than the current window, as after a pause, is extended."""


def compute_diff(
    view: StateView,
    since: str,
    until: str | None = None,
    baseline: str | None = None,
    services: Sequence[str] = (),
) -> dict[str, Any]:
    """Return the object that `diff --json` prints, for the options as the user has typed them."""
    since_value = parse_time_value(since)
    until_value = parse_time_value(until, "--until") if until else None
    try:
        baseline_shift = parse_duration(baseline) if baseline else None
    except ValueError as error:
        raise SettingsError(f"--baseline {baseline!r}: {error}") from None
    queries = view.queries
    if queries is None:
        raise InputError("nothing has been learned yet")
    needs_event_time = until or baseline or services
    time_range = queries.counts.time_range
    if not needs_event_time and (is_record_count(since_value) or time_range is None):
        return build_diff(view, compare_row_windows(view, since_value))
    window = queries.resolve_window(since_value, until_value)
    assert time_range and window.since is not None
    if not needs_event_time and window.since >= time_range[1]:
        return build_diff(view, compare_row_windows(view, since_value))
    series = queries.counts.series
    series_mask = queries.select_rows(
        RecordFilter(services=services), series.clusters, series.services, series.levels
    )
    return build_diff(view, _compare_time_windows(view, queries, window, baseline_shift, series_mask))


def _compare_time_windows(
    view: StateView,
    queries: StateQueries,
    requested: TimeWindow,
    baseline_shift: float | None,
    series_mask: Bools,
) -> WindowComparison:
    counts = queries.counts
    series = counts.series
    window = queries.round_window(requested)
    assert counts.time_range and window.since is not None and view.index and view.snapshot
    start = window.since
    end = max(counts.time_range[1] if window.until is None else window.until, start + 1)
    after = counts.sum_window(*window) * series_mask
    if baseline_shift is None:
        baseline = _choose_baseline(counts, start, end, int(after.sum()), series_mask)
    else:
        baseline = queries.round_window(TimeWindow(start - baseline_shift, end - baseline_shift))
        if end - start > baseline_shift + 1:
            raise SettingsError(
                f"--baseline must be at least as long as the window, which is {end - start:,.0f}s"
            )
    before = counts.sum_window(*baseline) * series_mask
    # A record without a time is of unknown age, so it prevents its cluster and its facets from being new.
    earlier = (series.counts - counts.sum_window(baseline.until, None)) * series_mask
    clusters = compare_series(series, before, after, earlier)
    if baseline_shift is None:
        clusters = _add_lifetimes(clusters, counts, series_mask, start, end)

    is_exact = counts.is_exact_from(baseline.since)
    has_templates = view.index.aliases is not None
    offset = view.snapshot.details.get("utc_offset", 0)
    notes = []
    if not after.any():
        notes.append(
            describe_empty_window(view.snapshot) if window.until is None else "No record lies in the window."
        )
    elif not before.any():
        notes.append("No record lies in the baseline." if earlier.any() else NO_BASELINE_NOTE)
    if window != requested:
        bounds = (
            format_display_timestamp(format_timestamp(time), offset) for time in window if time is not None
        )
        notes.append(
            f"Older counts are kept in wider buckets, so the window is rounded to {' and '.join(bounds)}."
        )
    if not is_exact:
        notes.append(
            "Some records were not counted under their labels, so the counts are estimated from the sample."
        )
    since_count = int((counts.sum_window(None, start) * series_mask).sum())
    fields = {
        "since": since_count,
        "basis": "record times",
        "baseline": int((counts.sum_window(None, baseline.since) * series_mask).sum()),
        "read": view.snapshot.records.read,
        "record_time": format_iso_timestamp(start) if after.any() and since_count else None,
        "window": format_window(window) | {"records": int(after.sum())},
        "baseline_window": format_window(baseline) | {"records": int(before.sum())},
        "utc_offset": offset,
        "exact": is_exact,
        "notes": notes,
    }
    events = (
        e
        for e in view.history.events
        if e.get("record_time") and datetime.fromisoformat(e.record_time).timestamp() >= start
    )
    return WindowComparison(
        clusters,
        baseline_total=int(before.sum()),
        current_total=int(after.sum()),
        sampled_fraction=1 if is_exact else counts.sampled_fraction,
        has_exact_bounds=has_templates,
        created_ids=get_created_ids(events),
        facet_rows=compare_facets(series, earlier, after) if counts.estimated_until is None else [],
        fields=fields,
    )


def _choose_baseline(
    counts: Counts, start: float, end: float, min_record_count: int, series_mask: Bools
) -> TimeWindow:
    assert counts.time_range
    duration = MAX_BASELINE_RATIO * (end - start)
    while (since := counts.round_time(start - duration)) > counts.time_range[0]:
        if counts.sum_window(since, start)[series_mask].sum() >= min_record_count:
            return TimeWindow(since, start)
        duration *= BASELINE_GROWTH_FACTOR
    return TimeWindow(min(counts.time_range[0], start), start)


def _add_lifetimes(
    clusters: list[ClusterComparison], counts: Counts, series_mask: Bools, start: float, end: float
) -> list[ClusterComparison]:
    """Add `start` and `end`. `start` is None if the stream itself began just before the window."""
    assert counts.time_range
    series = counts.series
    indices: Ints = np.unique(series.clusters, return_inverse=True)[1][series_mask]
    first_times = np.full(len(clusters), np.inf)
    last_times = np.full(len(clusters), -np.inf)
    np.minimum.at(first_times, indices, series.first_times[series_mask])
    np.maximum.at(last_times, indices, series.last_times[series_mask])
    has_history = start - EARLY_START_TOLERANCE * (end - start) > counts.time_range[0]
    return [
        cluster._replace(
            start=(first - start) / (end - start) if has_history else None, end=(last - start) / (end - start)
        )
        if np.isfinite(first)
        else cluster
        for cluster, first, last in zip(clusters, first_times.tolist(), last_times.tolist(), strict=True)
    ]
