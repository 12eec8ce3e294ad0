"""Prometheus metrics of the daemon: its status, and the records of each cluster."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_cluster.service.cluster_counters import (
    COUNTER_FILE_NAME,
    ClusterCounters,
    SeriesKey,
    format_label,
)
from stream_cluster.service.daemon import Daemon
from stream_cluster.service.state_files import StateFile
from stream_cluster.state.view import StateView

_METRICS = (
    # Status field, metric name, label name (if the field is a mapping), help text.
    ("read", "records_read_total", None, "Records read so far."),
    ("rejected", "records_rejected_total", None, "Records rejected so far."),
    ("set_aside_count", "sources_set_aside", None, "Inputs that cannot be used; see /api/status."),
    ("rate", "records_per_second", None, "Records read per second, averaged over ten seconds."),
    ("lag", "lag", "source", "Unread input of a source, in bytes or Kafka messages."),
    ("records", "snapshot_records", "outcome", "Record counts of the latest snapshot."),
    ("k", "k", None, "Clusters in the latest snapshot."),
    ("indices", "index", "name", "Validity indices of the latest snapshot."),
    ("snapshots", "snapshots_total", None, "Snapshots taken."),
    ("events", "events_total", None, "Events raised."),
    ("snapshot_age", "snapshot_age_seconds", None, "Time since the latest snapshot."),
    ("checkpoint_age", "checkpoint_age_seconds", None, "Time since the latest checkpoint."),
    ("unsaved", "records_unsaved", None, "Records read since the latest checkpoint."),
    ("ingest", "ingest_requests_total", "outcome", "Requests to /api/ingest and /v1/logs."),
    ("webhook", "webhook_posts_total", "outcome", "Attempts to post alerts."),
    ("alerts_waiting", "alerts_waiting", "receiver", "Alerts that have not been delivered yet."),
)


class _DaemonCollector(Collector):
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        path = daemon.state_directory.path / COUNTER_FILE_NAME
        self.counters = ClusterCounters(StateFile(path, daemon.store.runner_state.stream_id))

    def collect(self) -> Iterator[Metric]:
        view = self.daemon.view  # one view, so that the counters add up to the snapshot's count
        yield from _iter_status_metrics(self.daemon.get_status(view))
        yield from _iter_cluster_metrics(self.counters.update_values(view), view)


def _iter_status_metrics(status: dict[str, Any]) -> Iterator[Metric]:
    for field, name, label, help_text in _METRICS:
        metric_class = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        metric = metric_class(f"stream_cluster_{name}", help_text, labels=[label] if label else [])
        for key, value in status[field].items() if label else [("", status[field])]:
            if value is not None:
                metric.add_metric([key] if label else [], value)
        yield metric


def _iter_cluster_metrics(values: dict[SeriesKey, int], view: StateView) -> Iterator[Metric]:
    counters = CounterMetricFamily(
        "stream_cluster_cluster_records_total", "Records clustered.", labels=SeriesKey._fields
    )
    for key, value in values.items():
        counters.add_metric(key, value)
    yield counters
    info = GaugeMetricFamily(
        "stream_cluster_cluster_info",
        "The template or description, and the name, of each cluster that has a counter.",
        labels=["cluster", "template", "name"],
    )
    cluster_ids = {key.cluster for key in values}
    for cluster in view.snapshot.clusters if view.snapshot else ():
        labels = [format_label(cluster.get("template") or cluster.description), cluster.get("name", "")]
        for cluster_id in sorted(
            cluster_ids.intersection(map(str, (cluster.id, *cluster.get("merged", ()))))
        ):
            info.add_metric([cluster_id, *labels], 1)
    yield info
    yield GaugeMetricFamily(
        "stream_cluster_cluster_records_exact",
        "0 if the division of the records among the clusters is estimated from a sample.",
        not view.queries or view.queries.counts.estimated_until is None,
    )


def build_metrics_registry(daemon: Daemon) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_DaemonCollector(daemon))
    ProcessCollector(registry=registry)
    return registry
