"""Record counters by cluster, service and level that are bounded in number and never decrease.

The stream's own counts move when clusters merge, which Prometheus would take for new records. So each counter
receives only the growth of its count, and is on disk before it is served.
"""

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stream_cluster.kinds.attributes import LEVELS
from stream_cluster.service.state_files import StateFile
from stream_cluster.state.view import StateView

COUNTER_FILE_NAME = "metrics.json"
MAX_SERIES = 1000
MAX_ERROR_SERIES = 4000
"""Errors have their own quota, and beyond it one series for each level."""
MAX_LABEL_CHARS = 200
ERROR_LEVELS = ("error", "critical")
OTHER = "other"


class SeriesKey(NamedTuple):
    cluster: str
    service: str
    level: str


OTHER_KEY = SeriesKey(OTHER, OTHER, OTHER)


@dataclass(frozen=True)
class CounterValues:
    values: dict[SeriesKey, int] = field(default_factory=lambda: {OTHER_KEY: 0})
    baselines: dict[SeriesKey, int] = field(default_factory=dict)
    """The part of each count that some counter has received."""
    records_read: int = 0

    def to_json(self) -> dict[str, Any]:
        series = [[*key, value, self.baselines.get(key)] for key, value in self.values.items()]
        return {"read": self.records_read, "series": series}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> CounterValues:
        rows = {SeriesKey(*row[:3]): row[3:] for row in content["series"]}
        values = {OTHER_KEY: 0} | {key: int(value) for key, (value, _) in rows.items()}
        baselines = {key: int(baseline) for key, (_, baseline) in rows.items() if baseline is not None}
        return cls(values, baselines, int(content["read"]))


class ClusterCounters:
    def __init__(self, file: StateFile) -> None:
        self.file = file
        self.lock = threading.Lock()
        self.view: StateView | None = None
        saved = file.load_content(CounterValues.from_json, "the cluster counters are rebuilt from the counts")
        self.counters = saved or CounterValues()

    def update_values(self, view: StateView) -> dict[SeriesKey, int]:
        """Return the counters as of `view`, or the previous ones if the new ones cannot be saved."""
        with self.lock:
            if view is not self.view and view.queries:
                counters = advance_counters(self.counters, view)
                if counters == self.counters or self.file.save_content(counters.to_json()):
                    self.counters = counters
                    self.view = view
            return self.counters.values


def advance_counters(previous: CounterValues, view: StateView) -> CounterValues:
    """Return counters whose sum is the snapshot's `records.clustered`, unless that has decreased."""
    assert view.snapshot and view.queries
    totals, old_keys = _sum_series(view, previous.records_read)
    targets = {str(i): str(c.id) for c in view.snapshot.clusters for i in c.get("merged", ())}
    baselines: Counter[SeriesKey] = Counter()
    for key, baseline in previous.baselines.items():
        baselines[key._replace(cluster=targets.get(key.cluster, key.cluster))] += baseline
    values = dict(previous.values)
    totals = _allocate_series(values, totals)
    is_exact = view.queries.counts.estimated_until is None
    for key, total in totals.items():
        # An earlier record of a new series was counted under another one, and an exact count may be split.
        if (key not in baselines and key in old_keys) or (is_exact and total < baselines[key]):
            baselines[key] = total
    growth = {key: total - baselines[key] for key, total in totals.items() if total > baselines[key]}
    # The counts may be ahead of the snapshot. What exceeds it is added later.
    available_count = max(view.snapshot.records.clustered - sum(values.values()), 0)
    total_growth = sum(growth.values())
    for key, count in growth.items():
        increment = min(count, -(-count * available_count // total_growth))
        values[key] += increment
        baselines[key] += increment
        available_count -= increment
        total_growth -= count
    values[OTHER_KEY] += available_count
    baselines_by_key = {key: baselines[key] for key in totals}
    return CounterValues(values, baselines_by_key, view.snapshot.records.read)


def _sum_series(view: StateView, records_read: int) -> tuple[Counter[SeriesKey], set[SeriesKey]]:
    """Return the count of each key, and the keys that had a record among the first `records_read`."""
    assert view.queries
    series = view.queries.counts.series
    totals: Counter[SeriesKey] = Counter()
    old_keys = set()
    columns = (series.clusters, series.services, series.levels, series.counts, series.first_rows)
    for cluster_id, service, level, count, first_row in zip(*(c.tolist() for c in columns), strict=True):
        if cluster_id >= 0 and count:
            key = SeriesKey(str(cluster_id), format_label(service), LEVELS[level] or "none")
            totals[key] += count
            if first_row < records_read:
                old_keys.add(key)
    return totals, old_keys


def _allocate_series(values: dict[SeriesKey, int], totals: Counter[SeriesKey]) -> Counter[SeriesKey]:
    """Add the largest new keys to `values` within the quotas, and return the totals of its keys.

    When a quota is exceeded, the series that no longer have a count move into "other".
    """
    allocated_totals: Counter[SeriesKey] = Counter()
    for is_error, quota in ((False, MAX_SERIES), (True, MAX_ERROR_SERIES)):
        keys = {key for key in values if key.cluster != OTHER and (key.level in ERROR_LEVELS) == is_error}
        candidates = [key for key, _ in totals.most_common() if (key.level in ERROR_LEVELS) == is_error]
        if len(keys.union(candidates)) > quota:
            values[OTHER_KEY] += sum(values.pop(key) for key in keys - totals.keys())
            keys &= totals.keys()
        for key in candidates:
            if key in keys or len(keys) < quota:
                keys.add(key)
                allocated_totals[key] = totals[key]
            elif is_error:
                allocated_totals[OTHER_KEY._replace(level=key.level)] += totals[key]
    for key in allocated_totals:
        values.setdefault(key, 0)
    return allocated_totals


def format_label(text: str) -> str:
    """A label must be valid UTF-8, which a file name need not be."""
    return text[:MAX_LABEL_CHARS].encode(errors="backslashreplace").decode()
