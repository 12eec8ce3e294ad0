"""Watch a runner, and put the alerts that match a rule into the outbox."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from stream_cluster.runtime.listener import RunListener
from stream_cluster.runtime.runner import Runner
from stream_cluster.service.alert_rules import Alert, get_severity
from stream_cluster.service.alerts.delivery import DeliveryThread
from stream_cluster.service.alerts.details import (
    MAX_LIVE_AGE_SECONDS,
    AlertBuilder,
    BacklogBounds,
    complete_alert,
    index_clusters,
)
from stream_cluster.service.alerts.outbox import Outbox
from stream_cluster.service.alerts.triggers import FailureTrigger, StreamSilenceTrigger
from stream_cluster.service.log_config import build_log_extra
from stream_cluster.service.options import ServiceOptions
from stream_cluster.service.state_files import StateFile
from stream_cluster.snapshot.result import AttributeDict
from stream_cluster.state.history import format_event, format_iso_timestamp
from stream_cluster.state.view import StateView

ALERT_FILE_NAME = "alerts.json"
HEARTBEAT_INTERVAL_SECONDS = 60.0
"""The file records this often that the daemon runs, so that a start can tell how long it was down."""
MAX_EXAMPLE_QUERIES = 20
"""Further alerts of a checkpoint take their example from the snapshot."""
PROBLEM_REPEAT_SECONDS = 3600.0
"""An input that alternates between usable and unusable raises an alert at most this often."""

_log = logging.getLogger("stream_cluster")


class AlertMonitor(RunListener):
    def __init__(self, runner: Runner, options: ServiceOptions, get_view: Callable[[], StateView]) -> None:
        assert runner.store.directory
        self.runner = runner
        self.options = options
        self.get_view = get_view
        self.state_path = runner.store.directory.path
        self.previous_view = get_view()
        runner_state = runner.store.runner_state
        event_count = self.previous_view.history.event_count
        self.outbox = Outbox(
            StateFile(self.state_path / ALERT_FILE_NAME, runner_state.stream_id),
            get_view,
            event_count if runner_state.posted_event_count is None else runner_state.posted_event_count,
        )
        now = time.time()
        is_restart = now - self.outbox.state.live_time <= MAX_LIVE_AGE_SECONDS
        self.bounds = BacklogBounds(
            0 if is_restart else None, now - (MAX_LIVE_AGE_SECONDS if runner.engine.records_read else 0)
        )
        self.problem_times: dict[str, float] = {}
        self.failure_trigger = FailureTrigger()
        self.silence_trigger = StreamSilenceTrigger(runner.engine.records_read)

    @contextmanager
    def run_deliveries(self, dashboard_url: str) -> Iterator[None]:
        """Run a thread for each receiver for the duration of the context."""
        receivers = self.options.alert_receivers
        self._resume_queues()
        threads = [
            DeliveryThread(receiver, self.outbox, dashboard_url, self.state_path.resolve().name)
            for receiver in receivers.values()
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            for thread in threads:
                thread.stop_delivery()
        if receivers:
            self.outbox.state.is_stopped = True
            self.outbox.save_state()

    def on_idle(self) -> None:
        if not self.options.alert_rules:
            return
        engine = self.runner.engine
        now = time.time()
        if self.bounds.end_row is None:
            self.bounds = BacklogBounds(engine.records_read, self.bounds.live_time)
        if self.failure_trigger.has_new_failures(engine):
            self.runner.clock.expedite_snapshot()
        if fields := self.silence_trigger.detect_silence(engine.records_read, self.get_view(), now):
            _log.warning(
                "%s", format_event(AttributeDict(fields, clusters=[])), extra=build_log_extra(alert="silent")
            )
            self._add_daemon_alert(fields)

    def on_progress(self, stage: str, record_count: int, fraction: float | None) -> None:
        state = self.outbox.state
        is_live = self.options.alert_rules and self.bounds.end_row is not None
        if is_live and time.time() - state.live_time >= HEARTBEAT_INTERVAL_SECONDS:
            state.live_time = time.time()
            self.outbox.save_state()

    def on_events(self, events: Sequence[AttributeDict]) -> None:
        self.failure_trigger.record_snapshot()
        if events and self.options.alert_rules:
            self.runner.clock.checkpoint_timer.grant_early_run()

    def on_checkpoint(self, records_read: int) -> None:
        view = self.get_view()
        if not self.options.alert_rules or view.history is self.previous_view.history:
            return
        self.outbox.update_activity(view)
        if events := view.history.get_events_from(self.previous_view.history.event_count):
            builder = AlertBuilder(view, self.previous_view, time.time())
            live_events = [event for event in events if builder.is_live(event, self.bounds)]
            if backlog_count := len(events) - len(live_events):
                _log.info("%d events are about a backlog, and raise no alert", backlog_count)
            self._add_events(builder, live_events)
        self.previous_view = view

    def on_source_problem(self, name: str, cause: str) -> None:
        now = time.time()
        times = {key: t for key, t in dict(self.problem_times).items() if now - t < PROBLEM_REPEAT_SECONDS}
        if name not in times:
            text = f"input {name} is set aside: {cause}"
            self._add_daemon_alert({"type": "set_aside", "text": text, "level": "warning", "source": name})
        self.problem_times = {name: now} | times

    def _resume_queues(self) -> None:
        """Match the events that a crash, or the webhook of release 0.1.0, has left unhandled."""
        state = self.outbox.state
        runner_state = self.runner.store.runner_state
        view = self.previous_view
        if self.options.alert_rules:
            has_legacy_cursor = runner_state.posted_event_count is not None
            end_time = state.live_time + 2 * HEARTBEAT_INTERVAL_SECONDS
            events = [
                event
                for event in view.history.get_events_from(state.event_count)
                if has_legacy_cursor
                or (not state.is_stopped and datetime.fromisoformat(event.time).timestamp() <= end_time)
            ]
            state.is_stopped = False
            self._add_events(AlertBuilder(view, view, time.time()), events)
            runner_state.posted_event_count = None
        for name, count in self.outbox.count_waiting_alerts().items():
            if count and name not in self.options.alert_receivers:
                _log.warning("%d alerts wait for the receiver %r, which is not configured now", count, name)

    def _add_events(self, builder: AlertBuilder, events: list[AttributeDict]) -> None:
        alerts_by_receiver = self._route_alerts(list(map(builder.build_alert, events)), builder.view)
        routed_alerts = {alert["id"]: alert for alerts in alerts_by_receiver.values() for alert in alerts}
        for alert in sorted(routed_alerts.values(), key=get_severity, reverse=True)[:MAX_EXAMPLE_QUERIES]:
            builder.add_example(alert)
        self.outbox.add_alerts(alerts_by_receiver, builder.view.history.event_count)

    def _add_daemon_alert(self, fields: dict[str, Any]) -> None:
        """Raise an alert that no snapshot has, so that it has no `seq`."""
        fields |= {"id": uuid.uuid4().hex[:24], "time": format_iso_timestamp(time.time())}
        alert = complete_alert(fields | {"at": self.runner.engine.records_read, "seq": None})
        if alerts_by_receiver := self._route_alerts([alert], self.get_view()):
            self.outbox.add_alerts(alerts_by_receiver)

    def _route_alerts(self, alerts: list[Alert], view: StateView) -> dict[str, list[Alert]]:
        is_log = view.snapshot is not None and view.snapshot.kind == "logs"
        clusters = index_clusters(view)

        def resolve_id(cluster_id: int) -> int:
            return int(clusters[cluster_id].id) if cluster_id in clusters else cluster_id

        alerts_by_receiver: dict[str, list[Alert]] = {}
        for alert in alerts:
            rules = self.options.alert_rules
            for name in {rule.receiver for rule in rules if rule.matches_alert(alert, is_log, resolve_id)}:
                alerts_by_receiver.setdefault(name, []).append(alert)
        return alerts_by_receiver
