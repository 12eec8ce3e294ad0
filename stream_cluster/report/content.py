"""The JSON content of the report page, with bounded size."""

import math
from collections import Counter
from dataclasses import asdict
from datetime import datetime
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from stream_cluster.engine.stores.stream_stores import translate_ids
from stream_cluster.kinds.attributes import LEVELS
from stream_cluster.report.activity import Activity
from stream_cluster.report.figures import get_figure_builders
from stream_cluster.report.figures.figure_data import FigureData, get_cluster_color, truncate_text
from stream_cluster.report.terminal import get_event_cluster_id
from stream_cluster.snapshot.count_events import MIN_CHANGED_LEVEL
from stream_cluster.snapshot.result import AttributeDict
from stream_cluster.state import diff, diff_changes
from stream_cluster.state.history import HistoryEntry
from stream_cluster.state.view import StateView

MAX_CLUSTERS = 5000
MAX_DISPLAYED_EVENTS = 2000
MAX_REMOVED_CLUSTERS = 1000
MAX_LAYER_CLUSTERS = 1000
MAX_DETAIL_BYTES = 2_000_000
"""After this many bytes of cluster details, the remaining clusters get only `_SUMMARY_FIELDS`."""
MAX_TEXT_LENGTH = 600
MAX_COLLECTION_ITEMS = 60

_BADGES_BY_EVENT_TYPE = {"born": "new", "split": "split", "surged": "surging"}
_SUMMARY_FIELDS = (
    "id",
    "size",
    "name",
    "muted",
    "level",
    "trend",
    "timeline",
    "first_seen",
    "last_seen",
    "merged",
    "gone",
    "estimated",
)
_PAST_FIELDS = ("name", "description", "muted", "merged", "template", "templates", "regex", "keywords")
_DETAIL_FIELDS = ("reason", "leaderboard", "undefined", "exact", "notes", "unusual", "expectations", "curves")
_DIFF_THRESHOLDS = {
    "minChangeFactor": diff_changes.MIN_CHANGE_FACTOR,
    "minZScore": diff_changes.MIN_CHANGE_Z_SCORE,
    "minExpectedRecords": diff_changes.MIN_EXPECTED_RECORDS,
    "maxBaselineRatio": diff_changes.MAX_BASELINE_RATIO,
    "earlyStartTolerance": diff_changes.EARLY_START_TOLERANCE,
    "minNewClusterFactor": diff_changes.MIN_NEW_CLUSTER_FACTOR,
    "minSteadyRecords": diff_changes.MIN_STEADY_RECORDS,
    "minSteadyClusters": diff_changes.MIN_STEADY_CLUSTERS,
    "baselineGrowthFactor": diff.BASELINE_GROWTH_FACTOR,
    "minChangedLevel": MIN_CHANGED_LEVEL,
}
MAX_EVENT_TEXT_LENGTH = 160
MAX_SUMMARY_DESCRIPTION_LENGTH = 120
MAX_KEY_LENGTH = 100


def build_overview(view: StateView, sequence_number: int | None = None) -> dict[str, Any]:
    """Return the page content without the figures and the records.

    If `sequence_number` is that of an earlier snapshot, omit everything that was read after it.
    """
    snapshot = view.snapshot
    history_entries = view.history.entries
    if snapshot is None:
        return {"clusters": None}
    activity = Activity(view)
    past_entry = next(
        (entry for entry in history_entries[:-1] if entry.sequence_number == sequence_number), None
    )
    records_read = past_entry.records_read if past_entry else snapshot.records.read
    events = [event for event in snapshot.history if event.at <= records_read][-MAX_DISPLAYED_EVENTS:]
    clusters = _get_past_clusters(activity, past_entry) if past_entry else snapshot.clusters
    ended_clusters = _get_ended_clusters(view, clusters, events, records_read)
    details = {} if past_entry else snapshot.details
    layers = [] if past_entry else snapshot.layers
    return {
        **{name: getattr(snapshot, name) for name in ("kind", "algorithm", "method")},
        **{name: _limit_size(details.get(name)) for name in _DETAIL_FIELDS},
        "concept_tree": [_limit_size(concept) for concept in details.get("concept_tree", ())],
        "layers": [
            [
                _limit_size(node, MAX_SUMMARY_DESCRIPTION_LENGTH)
                for node in layer.clusters[:MAX_LAYER_CLUSTERS]
            ]
            for layer in (layers if len(layers) > 1 else ())
        ],
        "records": {"read": records_read} if past_entry else asdict(snapshot.records),
        "k": len(clusters),
        "indices": _limit_size(past_entry.indices if past_entry else snapshot.indices),
        "clusters": _build_cluster_rows(
            [*clusters[:MAX_CLUSTERS], *ended_clusters[-MAX_REMOVED_CLUSTERS:]],
            _compute_badges(events, records_read),
        ),
        "events": _build_event_rows(activity, events),
        "activity": activity.to_dict(_get_entry_time(activity, past_entry) if past_entry else None),
        "utc_offset": snapshot.details.get("utc_offset", 0),
        "levels": LEVELS,
        "diff_thresholds": _DIFF_THRESHOLDS,
        "moments": [[entry.sequence_number, _get_entry_time(activity, entry)] for entry in history_entries],
        "past": past_entry and past_entry.sequence_number,
    }


def build_figures(figure_data: FigureData) -> list[dict[str, Any]]:
    """Return the Plotly JSON of each figure that applies to the data."""
    figures = (
        (name, section, build_figure(figure_data))
        for name, (section, build_figure) in get_figure_builders(figure_data).items()
    )
    return [{"name": name, "section": section, **vars(figure)} for name, section, figure in figures if figure]


def _parse_time(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def _get_entry_time(activity: Activity, entry: HistoryEntry) -> float:
    """Return the time of a snapshot's last record, on the page's axis."""
    if activity.has_event_times and activity.counts.time_range:
        return _parse_time(entry.record_time) or activity.counts.time_range[0]
    return math.floor(entry.timestamp)


def _build_event_rows(activity: Activity, events: list[AttributeDict]) -> list[dict[str, Any]]:
    """A snapshot detects a birth late, so its `time` is that of the cluster's first record."""
    assert activity.view.raw_snapshot
    snapshot = activity.view.raw_snapshot
    first_times = {c.id: _parse_time(c.get("first_time")) for c in (*snapshot.ended, *snapshot.clusters)}
    reading_times = activity.get_reading_times(np.array([event.at - 1 for event in events], np.int64))
    rows = []
    for event, reading_time in zip(events, reading_times.tolist(), strict=True):
        subject = get_event_cluster_id(event)
        time = _parse_time(event.get("record_time")) if activity.has_event_times else reading_time
        first_time = first_times.get(subject) if activity.has_event_times and event.type == "born" else None
        fields = {
            name: event[name] for name in ("type", "clusters", "text", "at", "service") if name in event
        }
        rows.append(
            _limit_size(fields, MAX_EVENT_TEXT_LENGTH)
            | {"subject": subject, "time": first_time or time, "is_onset": bool(first_time)}
        )
    return rows


def _get_past_clusters(activity: Activity, entry: HistoryEntry) -> list[AttributeDict]:
    """Return the clusters of an earlier snapshot: their sizes then, and the fields that have no time."""
    view = activity.view
    assert view.snapshot
    current_clusters = {cluster.id: cluster for cluster in (*view.snapshot.ended, *view.snapshot.clusters)}
    sizes = Counter[int]()
    for cluster_id, size in zip(translate_ids(entry.ids, activity.merge_pairs), entry.sizes, strict=True):
        sizes[int(cluster_id)] += int(size)
    return [
        AttributeDict(
            {"description": view.history.removed_descriptions.get(cluster_id, "")}
            | {
                key: value
                for key, value in current_clusters.get(cluster_id, {}).items()
                if key in _PAST_FIELDS
            },
            id=cluster_id,
            size=size,
        )
        for cluster_id, size in sizes.most_common()
    ]


def _get_ended_clusters(
    view: StateView, active_clusters: list[AttributeDict], events: list[AttributeDict], records_read: int
) -> list[AttributeDict]:
    """Return the clusters that had expired or merged after `records_read` records."""
    assert view.snapshot
    ids = [event.clusters[0] for event in events if event.type == "died"]
    ids += [cluster_id for event in events if event.type == "merged" for cluster_id in event.clusters[1:]]
    descriptions = view.history.removed_descriptions
    ended = {i: {"id": i, "size": 0, "description": descriptions.get(i, "")} for i in ids}
    ended |= {cluster.id: cluster for cluster in view.snapshot.ended if cluster.ended_at <= records_read}
    active_ids = {cluster.id for cluster in active_clusters}
    return [
        AttributeDict(
            fields,
            gone=True,
            name=view.overrides.names.get(cluster_id, fields.get("name")),
            muted=cluster_id in view.overrides.muted,
        )
        for cluster_id, fields in ended.items()
        if cluster_id not in active_ids
    ]


def _compute_badges(events: list[AttributeDict], records_read: int) -> dict[int, set[str]]:
    """Return the badges by cluster id, from the events in the second half of the stream."""
    badges: dict[int, set[str]] = {}
    for event in (event for event in events if 2 * event.at >= records_read):
        affected_ids = {"born": event.clusters, "split": event.clusters[1:], "surged": event.clusters}
        for cluster_id in affected_ids.get(event.type, ()):
            badges.setdefault(cluster_id, set()).add(_BADGES_BY_EVENT_TYPE[event.type])
    return badges


def _build_cluster_rows(clusters: list[AttributeDict], badges: dict[int, set[str]]) -> list[dict[str, Any]]:
    """Return the rows of the cluster table, with full details until `MAX_DETAIL_BYTES` is used."""
    rows = []
    remaining_bytes = MAX_DETAIL_BYTES
    for cluster in clusters:
        cluster_badges = badges.get(cluster.id, set()) | {
            name for name in ("new", "gone") if cluster.get(name)
        }
        if "split" in cluster_badges and cluster.get("trend") == "rising":  # Mostly recent records.
            cluster_badges = cluster_badges - {"split"} | {"new"}
        if remaining_bytes > 0:
            row = _limit_size(cluster)
            remaining_bytes -= len(htmlsafe_json_dumps(row))
        else:
            row = _limit_size({name: cluster[name] for name in _SUMMARY_FIELDS if name in cluster})
            row["description"] = truncate_text(cluster.description, MAX_SUMMARY_DESCRIPTION_LENGTH)
        rows.append(row | {"badges": sorted(cluster_badges), "color": get_cluster_color(cluster.id)})
    return rows


def _limit_size(value: Any, max_length: int = MAX_TEXT_LENGTH) -> Any:
    """Recursively truncate strings and collections, round floats, and replace non-finite ones by None."""
    match value:
        case str():
            return truncate_text(value, max_length)
        case float():
            return float(f"{value:.7g}") if math.isfinite(value) else None
        case dict():
            return {
                truncate_text(str(key), MAX_KEY_LENGTH): _limit_size(item, max_length)
                for key, item in list(value.items())[:MAX_COLLECTION_ITEMS]
            }
        case list() | tuple():
            return [_limit_size(item, max_length) for item in value[:MAX_COLLECTION_ITEMS]]
    return value
