"""Group one receiver's alerts into posts. It does no I/O, and takes the time as an argument."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from stream_cluster.service.alert_rules import Alert, Receiver, get_severity

MAX_WAITING_ALERTS = 1000
INCIDENT_IDLE_SECONDS = 30.0
"""An incident ends when its clusters have had no record for this long."""
_FAILURE_EVENT_TYPES = ("born", "surged")
"""The records of these events' clusters show that an incident continues."""


@dataclass
class AlertQueue:
    """Its fields are the JSON keys of a queue in the alert file. Times are in epoch seconds."""

    waiting: list[Alert] = field(default_factory=list)
    post: list[Alert] = field(default_factory=list)
    """The post that is being sent. It does not grow, so that a retry has the same id."""
    incident_time: float = 0.0
    """When the latest post was formed. The other `incident_` fields describe the incident so far."""
    incident_severity: int = 0
    incident_clusters: list[int] = field(default_factory=list)
    incident_size: int = 0
    incident_active_time: float = 0.0
    """When the clusters last grew after the post, or 0."""

    def add_alerts(self, alerts: Iterable[Alert], now: float) -> int:
        """Return the number of alerts that were dropped, which are the least severe."""
        known_ids = set(self.incident_clusters if self._is_incident_active(now) else ())
        known_ids.update(_get_failing_clusters(self.waiting))
        self.waiting += [
            alert for alert in alerts if not (alert["type"] == "surged" and alert["clusters"][0] in known_ids)
        ]
        self.waiting.sort(key=_get_sort_key)
        dropped_count = len(self.waiting[MAX_WAITING_ALERTS:])
        del self.waiting[MAX_WAITING_ALERTS:]
        return dropped_count

    def update_activity(self, sizes: Mapping[int, int], now: float) -> None:
        size = sum(sizes.get(cluster_id, 0) for cluster_id in self.incident_clusters)
        if size > self.incident_size:
            self.incident_active_time = now
        self.incident_size = size

    def is_post_due(self, receiver: Receiver, now: float) -> bool:
        if self.post or not self.waiting:
            return False
        is_deferred = (
            self._is_incident_active(now)
            and 0 <= now - self.incident_time < receiver.group_interval
            and get_severity(self.waiting[0]) <= self.incident_severity
        )
        first_time = datetime.fromisoformat(min(alert["time"] for alert in self.waiting)).timestamp()
        return not (is_deferred or 0 <= now - first_time < receiver.group_wait)

    def create_post(self, receiver: Receiver, sizes: Mapping[int, int], now: float) -> None:
        """Move the waiting alerts to `post`, and start or continue their incident."""
        if not self._is_incident_active(now) or now - self.incident_time >= 2 * receiver.group_interval:
            self.incident_severity = 0
            self.incident_clusters = []
            self.incident_active_time = 0.0
        self.post = sorted(self.waiting, key=_get_sort_key)
        self.waiting = []
        self.incident_time = now
        self.incident_severity = max(self.incident_severity, get_severity(self.post[0]))
        cluster_ids = dict.fromkeys([*_get_failing_clusters(self.post), *self.incident_clusters])
        self.incident_clusters = list(cluster_ids)[:MAX_WAITING_ALERTS]
        self.incident_size = sum(sizes.get(cluster_id, 0) for cluster_id in self.incident_clusters)

    def _is_incident_active(self, now: float) -> bool:
        return 0 <= now - self.incident_active_time < INCIDENT_IDLE_SECONDS


def _get_failing_clusters(alerts: list[Alert]) -> list[int]:
    return [alert["clusters"][0] for alert in alerts if alert["type"] in _FAILURE_EVENT_TYPES]


def _get_sort_key(alert: Alert) -> tuple[int, str]:
    """Worst first. Within a level the earliest comes first, since it is the likeliest cause."""
    return -get_severity(alert), alert["record_time"] or alert["time"]
