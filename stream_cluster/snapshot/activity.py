"""A snapshot's services, facets, timelines, trends and new clusters, from the counts in event time."""

from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Ints
from stream_cluster.snapshot import count_events
from stream_cluster.snapshot.build import MAX_HISTORY_EVENTS, number_events
from stream_cluster.snapshot.cluster_fields import format_timestamp
from stream_cluster.snapshot.count_events import ClusterActivity
from stream_cluster.snapshot.counts import Counts, sum_by_key
from stream_cluster.snapshot.events import classify_trend
from stream_cluster.snapshot.history import extend_history
from stream_cluster.snapshot.result import AttributeDict, Snapshot
from stream_cluster.snapshot.silence import detect_silent_services

NEW_CLUSTER_TIME_FRACTION = 0.75
"""A template that first occurs after this fraction of the time range is new."""
MIN_TIME_RANGE_SECONDS = 24
"""In a shorter one, the order of the records resolves more than buckets of a second do."""
MIN_RECORDS_FOR_NEW = 100
"""In a shorter stream, a late first occurrence is not significant."""


def apply_counts(
    snapshot: Snapshot, previous: Snapshot | None, counts: Counts, has_templates: bool, has_decay: bool
) -> Snapshot:
    """Return `snapshot` with the fields and events that `counts` determine.

    Without event times, and for decaying tables and documents, those from the order of the records remain.
    """
    activity = ClusterActivity(counts, snapshot)
    start, end = counts.time_range or (0, 0)
    uses_time = end - start >= MIN_TIME_RANGE_SECONDS and (has_templates or not has_decay)
    events = snapshot.events
    surging_ids = snapshot.tracking_state.surging_ids
    previous_end = _get_time_range_end(previous)
    if has_templates:
        events = count_events.drop_repeated_births(events, previous)
    if uses_time:
        if not previous:
            events = count_events.revise_births(events, activity, has_templates)
        events, surging_ids = count_events.revise_surges(events, activity, previous, previous_end)
    if has_templates and counts.estimated_until is None:
        events = [*events, *count_events.detect_facet_changes(activity, previous, uses_time)]
        if previous and previous_end and uses_time:
            events += detect_silent_services(counts, previous_end, snapshot.records.read, previous.history)
    snapshot = _replace_events(snapshot, previous, events)

    born_ids = {event.clusters[0] for event in events if event.type == "born"}
    reborn_ids = {c.id for c in snapshot.clusters if previous and c.id < previous.tracking_state.next_id}
    clusters = [AttributeDict(cluster) for cluster in snapshot.clusters]
    for index, cluster in enumerate(clusters):
        if has_templates and uses_time:
            first_time = activity.first_times[index]
            is_late = first_time >= start + NEW_CLUSTER_TIME_FRACTION * (end - start) and np.isfinite(
                first_time
            )
            # A file that is read later may cover earlier times.
            is_born = cluster.id in born_ids and (previous_end is None or first_time >= previous_end - 1)
            cluster["new"] = bool(is_born or (is_late and snapshot.records.read >= MIN_RECORDS_FOR_NEW))
        elif uses_time or (has_templates and cluster.id in reborn_ids and not _is_late(cluster, snapshot)):
            cluster["new"] = cluster.id in born_ids
    tracking_state = replace(snapshot.tracking_state, surging_ids=surging_ids)
    snapshot = replace(snapshot, clusters=clusters, tracking_state=tracking_state)
    return apply_count_fields(snapshot, activity, uses_time, has_templates)


def apply_count_fields(
    snapshot: Snapshot, activity: ClusterActivity, uses_time: bool, has_exact_sizes: bool
) -> Snapshot:
    """Set each cluster's `services`, `facets` and `estimated`, and its timeline if `uses_time`."""
    counts = activity.counts
    series = counts.series
    services = _group_counts(series.clusters.tolist(), series.services.tolist(), series.counts)
    facets = _group_counts(*count_events.expand_facets(series, series.counts))
    is_exact = counts.estimated_until is None
    exact_fields = {
        "size": counts.sampled_fraction == 1
        or has_exact_sizes
        or snapshot.tracking_state.tracker is not None,
        "services": is_exact,
        "timeline": is_exact if uses_time else snapshot.details["exact"],
    }
    details = snapshot.details
    if uses_time:
        assert counts.time_range
        timelines = activity.timelines.tolist()
        sampled_timelines = np.rint(activity.timelines * counts.sampled_fraction).astype(np.int64).tolist()
        totals = np.rint(activity.bin_totals * counts.sampled_fraction).astype(np.int64).tolist()
        time_range = zip(("from_time", "to_time"), map(format_timestamp, counts.time_range), strict=True)
        details = details | {"timeline": details["timeline"] | dict(time_range)}
    clusters = []
    for index, cluster in enumerate(snapshot.clusters):
        fields: dict[str, Any] = {"services": services.get(cluster.id, {})}
        if cluster.id in facets:
            fields["facets"] = facets[cluster.id]
        if uses_time:
            fields |= {
                "timeline": timelines[index],
                "trend": classify_trend(sampled_timelines[index], totals),
            }
        estimated = [name for name, is_field_exact in exact_fields.items() if not is_field_exact]
        clusters.append(AttributeDict(cluster | fields, estimated=estimated))
    return replace(snapshot, clusters=clusters, details=details)


def _group_counts(cluster_ids: list[int], names: list[str], counts: Ints) -> dict[int, dict[str, int]]:
    """Return each cluster's total for each name that is not empty, largest first."""
    totals = sum_by_key(list(zip(cluster_ids, names, strict=True)), counts)
    groups: dict[int, dict[str, int]] = {}
    for (cluster_id, name), count in sorted(totals.items(), key=lambda item: (-item[1], item[0])):
        if name:
            groups.setdefault(cluster_id, {})[name] = count
    return groups


def _is_late(cluster: AttributeDict, snapshot: Snapshot) -> bool:
    return bool(cluster.first_seen >= NEW_CLUSTER_TIME_FRACTION * snapshot.records.read)


def _get_time_range_end(snapshot: Snapshot | None) -> int | None:
    end_time = snapshot and snapshot.details["timeline"].get("to_time")
    return int(datetime.fromisoformat(end_time).timestamp()) if end_time else None


def _replace_events(snapshot: Snapshot, previous: Snapshot | None, events: list[AttributeDict]) -> Snapshot:
    if events == snapshot.events:
        return snapshot
    earlier_events = previous.history if previous else []
    events = number_events(events, previous)
    history = extend_history(earlier_events, events, MAX_HISTORY_EVENTS)
    details = snapshot.details | {"events_dropped": history[0].seq if history else 0}
    return replace(snapshot, events=events, history=history, details=details)
