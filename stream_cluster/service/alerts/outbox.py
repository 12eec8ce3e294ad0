"""The alerts that wait for each receiver, kept in the state directory until they are delivered."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from stream_cluster.service.alert_rules import Alert, Receiver
from stream_cluster.service.alerts.details import get_cluster_sizes, index_clusters
from stream_cluster.service.alerts.incidents import AlertQueue
from stream_cluster.service.state_files import StateFile
from stream_cluster.snapshot.result import AttributeDict
from stream_cluster.state.view import StateView

_log = logging.getLogger("stream_cluster")


@dataclass
class OutboxState:
    """Its fields are the keys of the file."""

    event_count: int
    """The events before this sequence number have been matched against the rules."""
    live_time: float = 0.0
    """When the daemon was last known to be running and past its backlog, in epoch seconds."""
    is_stopped: bool = False
    queues: dict[str, AlertQueue] = field(default_factory=dict)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> OutboxState:
        queues = {name: AlertQueue(**fields) for name, fields in content["queues"].items()}
        return cls(int(content["event_count"]), float(content["live_time"]), content["is_stopped"], queues)


class Outbox:
    """Any thread may call its methods. The file has no URL, since a URL may be secret."""

    def __init__(self, file: StateFile, get_view: Callable[[], StateView], event_count: int) -> None:
        """`event_count` applies if there is no file."""
        self.file = file
        self.get_view = get_view
        saved_state = file.load_content(OutboxState.from_json, "any alerts that were waiting are lost")
        self.state = saved_state or OutboxState(event_count)
        self.lock = threading.RLock()
        self.outcome_counts = Counter(dict.fromkeys(("delivered", "retried", "dropped"), 0))

    def count_waiting_alerts(self) -> dict[str, int]:
        return {name: len(queue.waiting) + len(queue.post) for name, queue in dict(self.state.queues).items()}

    def add_alerts(
        self, alerts_by_receiver: Mapping[str, list[Alert]], event_count: int | None = None
    ) -> None:
        """Queue the alerts, and in the same write record that they cover `event_count` events."""
        with self.lock:
            for name, alerts in alerts_by_receiver.items():
                queue = self.state.queues.setdefault(name, AlertQueue())
                if dropped_count := queue.add_alerts(alerts, time.time()):
                    self.outcome_counts["dropped"] += dropped_count
                    _log.warning(
                        "%s: the queue is full; dropped the %d least severe alerts", name, dropped_count
                    )
            self.state.event_count = self.state.event_count if event_count is None else event_count
            self.save_state()

    def update_activity(self, view: StateView) -> None:
        with self.lock:
            if queues := [queue for queue in self.state.queues.values() if queue.incident_clusters]:
                sizes = get_cluster_sizes(view)
                for queue in queues:
                    queue.update_activity(sizes, time.time())

    def get_post(self, receiver: Receiver) -> list[Alert]:
        """Return the alerts to send now, without muted ones. `remove_post` must follow their delivery."""
        with self.lock:
            queue = self.state.queues.get(receiver.name)
            if not (queue and (queue.post or queue.is_post_due(receiver, time.time()))):
                return []
            view = self.get_view()
            clusters = index_clusters(view)
            queue.post = [alert for alert in queue.post if not _is_muted(alert, view, clusters)]
            queue.waiting = [alert for alert in queue.waiting if not _is_muted(alert, view, clusters)]
            if queue.is_post_due(receiver, time.time()):
                queue.waiting = [_refresh_alert(alert, clusters) for alert in queue.waiting]
                queue.create_post(receiver, get_cluster_sizes(view), time.time())
                self.save_state()
            return queue.post

    def remove_post(self, receiver: Receiver) -> None:
        with self.lock:
            self.state.queues[receiver.name].post = []
            self.save_state()

    def save_state(self) -> None:
        with self.lock:
            self.file.save_content(asdict(self.state))


def _is_muted(alert: Alert, view: StateView, clusters: Mapping[int, AttributeDict]) -> bool:
    is_inherited = alert["clusters"] and all("muted" in clusters.get(i, ()) for i in alert["clusters"])
    return bool(is_inherited) or view.overrides.is_event_muted(AttributeDict(alert))


def _refresh_alert(alert: Alert, clusters: Mapping[int, AttributeDict]) -> Alert:
    """A new cluster has grown while its alert waited, and its template may have gained wildcards."""
    if alert["type"] != "born" or not (cluster := clusters.get(alert["clusters"][0])):
        return alert
    services = list(dict.fromkeys([*alert["services"], *cluster.get("services", ())]))
    count = max(cluster.size, alert["count"] or 0)
    return alert | {"description": cluster.description, "count": count, "services": services}
