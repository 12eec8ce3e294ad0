"""Turn the events of a checkpoint into alerts, and separate those of live records from those of a backlog."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Ints
from stream_cluster.kinds.attributes import FACET_SEPARATOR, LEVELS
from stream_cluster.service.alert_rules import Alert
from stream_cluster.snapshot.cluster_fields import format_timestamp
from stream_cluster.snapshot.counts import Counts, sum_by_key
from stream_cluster.snapshot.result import AttributeDict
from stream_cluster.state.queries import RecordFilter
from stream_cluster.state.view import StateView

MAX_LIVE_AGE_SECONDS = 300.0
"""A record of at most this age is no replay, and a downtime of at most this length leaves no backlog."""
MAX_CLOCK_SKEW_SECONDS = 60.0
MAX_LIVE_SPAN_SECONDS = 3600
MAX_BULK_SPAN_SECONDS = 600
MIN_BULK_RECORDS = 5000
"""Older records are a replay if they arrive at once and span more than the live span, or the bulk span."""
MAX_ALERT_SERVICES = 100
MAX_EXAMPLE_CHARS = 2000
MAX_EXAMPLE_CANDIDATES = 200
"""The retained records among which one with a new facet is sought."""


@dataclass(frozen=True)
class BacklogBounds:
    end_row: int | None
    """The first row that arrived after the sources had been read to their end, or None until then."""
    live_time: float
    """A record with an event time between this and the present is live in any row."""


@dataclass(frozen=True)
class AlertBuilder:
    """`view` has the events, and `previous_view` the snapshot before them. `now` is in epoch seconds."""

    view: StateView
    previous_view: StateView
    now: float

    def build_alert(self, event: AttributeDict) -> Alert:
        """Return `event` with every field of an alert. `add_example` finds a better `example`."""
        cluster = self._get_cluster(event)
        indices = self._find_series(event)
        fields: dict[str, Any] = {"level": cluster.get("level")}
        if len(indices):
            series = self._counts.series
            totals = sum_by_key(series.services[indices].tolist(), series.counts[indices])
            count = int(series.counts[indices].sum())
            time = series.first_times[indices].min()
            if event.type not in ("born", "changed"):
                time = series.last_times[indices].max()
            if event.type == "surged":
                count -= self._previous_sizes.get(cluster.get("id", -1), 0)
            fields = {
                "level": cluster.get("level")
                if event.type != "born"
                else LEVELS[series.levels[indices].max()],
                "services": sorted(filter(None, totals), key=lambda name: -totals[name])[:MAX_ALERT_SERVICES],
                "count": max(count, 0) or None,
                "exact": self._counts.estimated_until is None,
                "record_time": format_timestamp(time) if np.isfinite(time) else None,
            }
            if event.type == "born" and (facets := cluster.get("facets")):
                fields["facets"] = list(facets)
        fields["example"] = _format_example(next(iter(cluster.get("examples") or ()), None))
        return complete_alert(
            fields | event | {"record_time": fields.get("record_time") or event.get("record_time")}
        )

    def add_example(self, alert: Alert) -> None:
        """Set the example to the latest retained record with the alert's level and facets."""
        if not (alert["count"] and self.view.queries):
            return
        facets = _get_record_facets(alert)
        record_filter = RecordFilter(alert["clusters"][:1], level=alert["level"])
        records = self.view.queries.find_records(record_filter, MAX_EXAMPLE_CANDIDATES if facets else 1)[
            "records"
        ]
        if texts := [
            record["text"] for record in records if not facets or facets.intersection(record["facets"])
        ]:
            alert["example"] = _format_example(texts[-1])

    def is_live(self, event: AttributeDict, bounds: BacklogBounds) -> bool:
        """Return whether `event` is about records that have just been written."""
        indices = self._find_series(event)
        previous_snapshot = self.previous_view.raw_snapshot
        first_row = previous_snapshot.records.read if previous_snapshot else 0
        if not len(indices):
            is_after_backlog = bounds.end_row is not None and first_row >= bounds.end_row
            return is_after_backlog and not (self.view.queries and self._is_replay(frozenset()))
        series = self._counts.series
        if event.type in ("born", "changed") and self._counts.estimated_until is None:
            first_row = int(series.first_rows[indices].min())
            if bounds.live_time <= series.last_times[indices].max() <= self.now + MAX_CLOCK_SKEW_SECONDS:
                return True
        if bounds.end_row is None or first_row < bounds.end_row:
            return False
        if series.last_times[indices].max() >= self.now - MAX_LIVE_AGE_SECONDS:
            return True
        return not self._is_replay(frozenset(series.services[indices].tolist()))

    def _is_replay(self, services: frozenset[str]) -> bool:
        """Return whether most new records of `services`, or of all, are long before their latest one."""
        if services not in self._replay_cache:
            counts = self._counts
            indices = _select_services(counts, services)
            new_count = counts.series.counts[indices].sum()
            if previous_queries := self.previous_view.queries:
                previous_counts = previous_queries.counts
                new_count -= previous_counts.series.counts[_select_services(previous_counts, services)].sum()
            end = counts.series.last_times[indices].max(initial=-np.inf)
            span = MAX_BULK_SPAN_SECONDS if new_count >= MIN_BULK_RECORDS else MAX_LIVE_SPAN_SECONDS
            self._replay_cache[services] = bool(
                counts.time_range
                and np.isfinite(end)
                and 2 * counts.sum_window(counts.round_time(end - span), None)[indices].sum() < new_count
            )
        return self._replay_cache[services]

    @cached_property
    def _replay_cache(self) -> dict[frozenset[str], bool]:
        return {}

    @property
    def _counts(self) -> Counts:
        assert self.view.queries
        return self.view.queries.counts

    @cached_property
    def _clusters_by_id(self) -> dict[int, AttributeDict]:
        """A cluster that has ended has the fields of the previous snapshot."""
        return index_clusters(self.previous_view) | index_clusters(self.view)

    @cached_property
    def _previous_sizes(self) -> dict[int, int]:
        return get_cluster_sizes(self.previous_view)

    @cached_property
    def _series_by_cluster(self) -> dict[int, list[int]]:
        indices: dict[int, list[int]] = {}
        for index, cluster_id in enumerate(
            self._counts.series.clusters.tolist() if self.view.queries else ()
        ):
            indices.setdefault(cluster_id, []).append(index)
        return indices

    def _get_cluster(self, event: AttributeDict) -> dict[str, Any]:
        return self._clusters_by_id.get(event.clusters[0], {}) if event.clusters else {}

    def _find_series(self, event: AttributeDict) -> Ints:
        """Return the series of the event's first cluster; for `changed`, only those with its facets."""
        cluster = self._get_cluster(event)
        indices = self._series_by_cluster.get(cluster["id"], []) if cluster else []
        if event.type == "changed" and indices:
            series = self._counts.series
            indices = [
                index
                for index in indices
                if not {
                    *series.facets[index].split(FACET_SEPARATOR),
                    f"level={LEVELS[series.levels[index]]}",
                }.isdisjoint(event.facets)
            ]
        return np.array(indices, np.int64)


def complete_alert(fields: dict[str, Any]) -> Alert:
    """Give `fields` the keys that every alert has."""
    services = fields.get("services") or ([fields["service"]] if fields.get("service") else [])
    defaults: Alert = {"clusters": [], "description": "", "exact": True}
    defaults |= dict.fromkeys(("level", "count", "record_time", "example"))
    return defaults | fields | {"service": next(iter(services), None), "services": services}


def index_clusters(view: StateView) -> dict[int, AttributeDict]:
    """Map each id to its cluster, including the ids that have merged into one."""
    clusters = view.snapshot.clusters if view.snapshot else ()
    return {
        cluster_id: cluster for cluster in clusters for cluster_id in (*cluster.get("merged", ()), cluster.id)
    }


def get_cluster_sizes(view: StateView) -> dict[int, int]:
    return {cluster_id: cluster.size for cluster_id, cluster in index_clusters(view).items()}


def _select_services(counts: Counts, services: frozenset[str]) -> Ints:
    return np.flatnonzero([not services or name in services for name in counts.series.services.tolist()])


def _get_record_facets(alert: Alert) -> set[str]:
    return {facet for facet in alert.get("facets", ()) if not facet.startswith("level=")}


def _format_example(example: Any) -> str | None:
    if example is None:
        return None
    return (example if isinstance(example, str) else json.dumps(example, ensure_ascii=False))[
        :MAX_EXAMPLE_CHARS
    ]
