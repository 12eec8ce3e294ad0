"""Conditions that the daemon checks between snapshots, whenever its sources are idle."""

from typing import Any

import numpy as np

from stream_cluster.engine.engine import Engine
from stream_cluster.engine.stores import series
from stream_cluster.kinds.attributes import LEVELS
from stream_cluster.service.alerts.details import MAX_ALERT_SERVICES
from stream_cluster.snapshot.cluster_fields import format_timestamp
from stream_cluster.snapshot.silence import GAP_FACTOR, compute_silence_threshold
from stream_cluster.state.view import StateView

MIN_FAILURE_BURST = 10
FAILURE_BURST_FACTOR = 3
"""A burst has this many times the failures of the previous snapshot's records."""
MIN_STREAM_SILENCE_SECONDS = 60.0
MAX_UTC_OFFSET_SECONDS = 15 * 3600
"""A stream whose times are further from the wall clock is not live, even if they lack their time zone."""


class FailureTrigger:
    """Detects failures that justify a snapshot before its time: a new kind of them, or a burst."""

    def __init__(self) -> None:
        self.records_read = 0
        self.series_count = 0
        self.failure_count = 0
        self.snapshot_failure_count = 0
        self.burst_size = MIN_FAILURE_BURST

    def has_new_failures(self, engine: Engine) -> bool:
        if engine.learner is None or engine.records_read == self.records_read:
            return False
        self.records_read = engine.records_read
        table = engine.learner.record_index.stores.series_table
        mask = series.get_levels(table.keys) >= LEVELS.index("warning")
        mask |= series.get_name_codes(table.keys, series.FACET_SHIFT) > 0
        previous_series_count = self.series_count
        self.series_count = int(np.count_nonzero(mask))
        self.failure_count = int(table.fields[: table.size, series.COUNT][mask].sum())
        is_burst = self.failure_count - self.snapshot_failure_count >= self.burst_size
        return self.series_count > previous_series_count or is_burst

    def record_snapshot(self) -> None:
        recent_count = self.failure_count - self.snapshot_failure_count
        self.burst_size = max(MIN_FAILURE_BURST, FAILURE_BURST_FACTOR * recent_count)
        self.snapshot_failure_count = self.failure_count


class StreamSilenceTrigger:
    """Detects by the wall clock that a whole log has stopped, after which no snapshot is taken."""

    def __init__(self, records_read: int) -> None:
        self.records_read = records_read
        self.arrival_time: float | None = None
        self.max_pause_seconds = 0.0
        """The longest pause between arrivals, which for a shipper's batches exceeds that in event time."""
        self.threshold_seconds: float | None = None

    def detect_silence(self, records_read: int, view: StateView, now: float) -> dict[str, Any] | None:
        """Return the fields of an alert, once for each silence."""
        if records_read != self.records_read:
            self.max_pause_seconds = max(self.max_pause_seconds, now - (self.arrival_time or now))
            self.records_read = records_read
            self.arrival_time = now
            self.threshold_seconds = None
        if self.arrival_time is None or now - self.arrival_time < MIN_STREAM_SILENCE_SECONDS:
            return None
        if not (view.queries and view.queries.snapshot.kind == "logs" and view.queries.counts.time_range):
            return None
        counts = view.queries.counts
        assert counts.time_range
        end = counts.time_range[1]
        if self.threshold_seconds is None:
            threshold = compute_silence_threshold(counts, np.ones(len(counts.series.counts), np.bool_))
            is_live = abs(self.arrival_time - end) < MAX_UTC_OFFSET_SECONDS
            self.threshold_seconds = (
                max(threshold, GAP_FACTOR * self.max_pause_seconds) if is_live else np.inf
            )
        if now - self.arrival_time < self.threshold_seconds:
            return None
        self.threshold_seconds = np.inf
        latest_first = counts.series.services[np.argsort(-counts.series.last_times)]
        services = list(dict.fromkeys(latest_first.tolist()))[:MAX_ALERT_SERVICES]
        subject = f"service {services[0]}" if len(services) == 1 else "every service"
        return {
            "type": "silent",
            "text": f"{subject} fell silent: no record has arrived for {now - self.arrival_time:,.0f} s",
            "level": "error",
            "services": services,
            "record_time": format_timestamp(end - 1),
        }
