"""The daemon: a runner on unbounded input, with thread-safe queries of its state."""

import logging
import threading
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain, islice
from typing import Any

from stream_cluster.engine.outputs import Rejection
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.runtime.labeling import label_batches
from stream_cluster.runtime.listener import ListenerGroup, RunListener
from stream_cluster.runtime.runner import Runner
from stream_cluster.runtime.source_problems import MAX_REPORTED_PROBLEMS
from stream_cluster.runtime.sources import INGEST_PARTITION
from stream_cluster.service.admission import PostAdmission
from stream_cluster.service.alerts.monitor import AlertMonitor
from stream_cluster.service.ingest_queue import IngestQueue
from stream_cluster.service.log_config import build_log_extra
from stream_cluster.service.options import ServiceOptions
from stream_cluster.snapshot.result import AttributeDict, RecordCounts, Snapshot
from stream_cluster.state.checkpoint import LabelingProgress
from stream_cluster.state.history import format_event
from stream_cluster.state.overrides import ClusterOverrides
from stream_cluster.state.view import SavedState, StateView
from stream_connectors import Batch, SourceError

RATE_WINDOW_SECONDS = 10
"""The record rate is averaged over this window, with one measurement per second."""
STALL_TIMEOUT_SECONDS = 600
"""The health check fails after this long without progress. It must allow for kernel compilation."""
LOG_INTERVAL_SECONDS = 60
"""Minimum interval between log lines about progress, and between those about rejected records."""
MAX_LOGGED_EVENTS = 20
"""Limits the log lines per snapshot. The history is not affected."""

_log = logging.getLogger("stream_cluster")


class Daemon(RunListener):
    """Drives a `Runner` and listens to it. `recorder` is an optional second listener.

    `run_until_stopped` runs on one thread. Queries may come from any thread and never block on learning.
    """

    def __init__(self, runner: Runner, options: ServiceOptions, recorder: RunListener | None = None) -> None:
        assert runner.store.directory
        self.runner = runner
        self.store = runner.store
        self.state_directory = runner.store.directory
        self.options = options
        runner_state = self.store.runner_state
        position = runner.engine.positions.get(INGEST_PARTITION)
        self.ingest_queue = IngestQueue(
            self.state_directory.path, position, runner_state.has_ingest_queue or position is not None
        )
        if not runner_state.has_ingest_queue:  # saved before any post is acknowledged
            runner_state.has_ingest_queue = True
            self.store.write_checkpoint(runner.engine, with_backup=False)
        runner.source_set.sources.append(self.ingest_queue)
        self.admission = PostAdmission(runner)
        self.refusal_cause: str | None = None
        """Why the latest post was refused, or None if it was accepted."""
        self.ingest_counts = Counter(dict.fromkeys(("accepted", "repeated", "invalid", "throttled"), 0))
        self.view_cache = (self.store.committed_view, self.store.committed_view)
        self.alert_monitor = AlertMonitor(runner, options, lambda: self.view)
        runner.listener = ListenerGroup(self, self.alert_monitor, *filter(None, [recorder]))
        self.url = f"http://localhost:{options.port}"
        """The server replaces it with the address that it has bound."""
        self.saved_state_cache: tuple[StateView, SavedState] | None = None
        self.prediction_lock = threading.Lock()
        self.rate_measurements = deque(
            [(time.monotonic(), runner.engine.records_read)], RATE_WINDOW_SECONDS + 1
        )
        self.lag_by_source: dict[str, int] = {}
        self.last_checkpoint = (
            time.time() - self.state_directory.checkpoint_age_seconds,
            runner.engine.records_read,
        )
        self.last_progress_log = (time.monotonic(), runner.engine.records_read)
        self.last_rejection_log_time = -float(LOG_INTERVAL_SECONDS)

    def run_until_stopped(self) -> None:
        """Learn until `runner.stop_event` is set, and save a final checkpoint."""
        runner = self.runner
        for notice in self.ingest_queue.notices:
            _log.error(notice)
        with self.alert_monitor.run_deliveries((self.options.dashboard_url or self.url).rstrip("/")):
            # Clients read snapshots from the committed view, so those yielded here are discarded.
            for _ in chain(runner.learn_input(), self._drain_ingest_queue(), runner.take_final_snapshot()):
                pass
            runner.save_checkpoint(is_final=True)
        _log.info(
            "Stopped after %s records",
            f"{runner.engine.records_read:,}",
            extra=build_log_extra(read=runner.engine.records_read),
        )

    @property
    def is_ready(self) -> bool:
        return len(self.rate_measurements) > 1 and not self.runner.stop_event.is_set()

    @property
    def is_healthy(self) -> bool:
        return time.monotonic() - self.rate_measurements[-1][0] < STALL_TIMEOUT_SECONDS

    @property
    def view(self) -> StateView:
        """The last checkpoint's view with the current overrides, so a crash reverts nothing reported."""
        committed_view = self.store.committed_view
        overrides = self.store.runner_state.overrides
        (cached_base_view, current_view) = self.view_cache
        if cached_base_view is not committed_view or current_view.overrides != overrides:
            current_view = replace(committed_view, overrides=overrides)
            self.view_cache = committed_view, current_view
        return current_view

    def get_status(self, view: StateView | None = None) -> dict[str, Any]:
        """Return the body of `/api/status`, which is also the source of the metrics."""
        view = view or self.view
        engine = self.runner.engine
        snapshot = view.snapshot
        history_entries = view.history.entries
        outbox = self.alert_monitor.outbox
        records_read = engine.records_read
        source_problems = self._get_source_problems()
        (start_time, start_count) = self.rate_measurements[0]
        (end_time, end_count) = self.rate_measurements[-1]
        return {
            "read": records_read,
            "rejected": engine.records_rejected,
            "set_aside": dict(islice(source_problems.items(), MAX_REPORTED_PROBLEMS)),
            "set_aside_count": len(source_problems),
            "rate": (end_count - start_count) / max(end_time - start_time, 1),
            "lag": self.lag_by_source,
            "records": asdict(snapshot.records if snapshot else RecordCounts()),
            "k": snapshot.k if snapshot else 0,
            "indices": snapshot.indices if snapshot else {},
            "snapshots": history_entries[-1].sequence_number if history_entries else 0,
            "events": view.history.event_count,
            "edits": zlib.crc32(view.overrides.to_json().encode()),  # changes with the overrides
            "snapshot_age": time.time() - history_entries[-1].timestamp if history_entries else None,
            "checkpoint_age": time.time() - self.last_checkpoint[0],
            "unsaved": max(records_read - self.last_checkpoint[1], 0),
            "ingest": dict(self.ingest_counts),
            "webhook": dict(outbox.outcome_counts) if self.options.alert_rules else {},
            "alerts_waiting": outbox.count_waiting_alerts(),
        }

    def ingest_records(self, body: bytes, content_type: str, idempotency_key: str | None) -> dict[str, Any]:
        """Parse a request body and queue it durably, unless `idempotency_key` is a duplicate."""
        batch, is_new = self._enqueue_post(
            lambda: self.admission.admit_body(body, content_type), idempotency_key
        )
        return {"accepted": len(batch), "unreadable": len(batch.rejects), "repeated": not is_new}

    def ingest_export(self, body: bytes, content_type: str) -> Batch:
        """Decode an OTLP request, queue it durably, and return its records."""
        # Each line repeats its resource and its keys, and compressing them is faster than writing them.
        return self._enqueue_post(lambda: self.admission.admit_export(body, content_type), None, "lz4")[0]

    def _enqueue_post(
        self, admit_post: Callable[[], Batch], idempotency_key: str | None, compression: str | None = None
    ) -> tuple[Batch, bool]:
        try:
            batch = admit_post()
        except (InputError, SettingsError, SourceError) as error:
            if self.refusal_cause is None:
                self.runner.listener.on_source_problem(INGEST_PARTITION, f"a post was refused: {error}")
            self.refusal_cause = f"a post was refused: {error}"
            raise
        self.refusal_cause = None
        is_new = not len(batch) or self.ingest_queue.enqueue_batch(batch, idempotency_key, compression)
        self.ingest_counts["accepted" if is_new else "repeated"] += 1
        return batch, is_new

    def predict_clusters(self, body: bytes, content_type: str) -> dict[str, Any]:
        """Label the records of a request body with the last checkpoint's model."""
        batch = self.admission.parse_query(body, content_type)
        view = self.view
        clusters = [-1] * len(batch)
        scores = [None] * len(batch)
        if view.snapshot and len(batch):
            with self.prediction_lock:
                engine = self._load_saved_state().checkpoint.engine
                ((_, rows),) = label_batches(engine, view.overrides, [batch], LabelingProgress([]))
            clusters = rows["cluster"].to_pylist()
            scores = rows["score"].to_pylist()
        return {
            "clusters": clusters,
            "scores": [
                score if score is not None and abs(score) < float("inf") else None for score in scores
            ],
            "descriptions": [view.descriptions.get(cluster) for cluster in clusters],
        }

    def update_overrides(
        self, cluster_ids: list[int], update: Callable[[ClusterOverrides], ClusterOverrides]
    ) -> None:
        self.view.check_clusters_exist(*cluster_ids)
        self.store.runner_state.overrides = self.state_directory.update_overrides(
            self.store.runner_state.overrides, update
        )

    def _get_source_problems(self) -> dict[str, str]:
        problems = self.runner.source_problems
        if cause := self.refusal_cause:
            problems[INGEST_PARTITION] = cause
        return {_replace_surrogates(name): _replace_surrogates(cause) for name, cause in problems.items()}

    def _drain_ingest_queue(self) -> Iterator[Snapshot]:
        """Learn all acknowledged batches before shutdown, so that the final checkpoint has them."""
        for batch in self.ingest_queue.read_batches_after(self.runner.engine.positions.get(INGEST_PARTITION)):
            yield from self.runner.process_batch(batch)

    def _load_saved_state(self) -> SavedState:
        """Return a cached copy of the last checkpoint, independent of the model being trained."""
        committed_view = self.store.committed_view
        if self.saved_state_cache is None or self.saved_state_cache[0] is not committed_view:
            saved_state = SavedState(str(self.state_directory.path))
            engine = saved_state.checkpoint.engine
            if (
                committed_view.raw_snapshot
                and committed_view.raw_snapshot.records.read == engine.records_read
            ):
                engine.snapshot = committed_view.raw_snapshot  # may be a preview snapshot
            self.saved_state_cache = committed_view, saved_state
        return self.saved_state_cache[1]

    def on_progress(self, stage: str, record_count: int, fraction: float | None) -> None:
        if self.ingest_queue.dequeued_bytes > self.options.max_backlog:  # only a checkpoint frees them
            self.runner.save_checkpoint()
        now = time.monotonic()
        engine = self.runner.engine
        if now - self.rate_measurements[-1][0] < 1 and len(self.rate_measurements) > 1:
            return
        self.rate_measurements.append((now, engine.records_read))
        lags = (
            (source.partitions(), source.lag(engine.positions)) for source in self.runner.source_set.sources
        )
        self.lag_by_source = {
            _replace_surrogates(partitions[0]): lag
            for partitions, lag in lags
            if partitions and lag is not None
        }
        if (
            now - self.last_progress_log[0] >= LOG_INTERVAL_SECONDS
            and engine.records_read > self.last_progress_log[1]
        ):
            self.last_progress_log = (now, engine.records_read)
            status = self.get_status()
            log_fields = {name: status[name] for name in ("read", "rejected", "rate", "lag", "k")}
            _log.info(
                "%s records in %d clusters",
                f"{engine.records_read:,}",
                status["k"],
                extra=build_log_extra(**log_fields),
            )

    def on_notice(self, text: str) -> None:
        _log.info("%s", text)

    def on_warning(self, text: str) -> None:
        _log.warning("%s", text)

    def on_source_problem(self, name: str, cause: str) -> None:
        _log.error("%s: %s", name, cause, extra=build_log_extra(alert="set_aside", source=name))

    def on_rejection(self, rejection: Rejection) -> None:
        if time.monotonic() - self.last_rejection_log_time >= LOG_INTERVAL_SECONDS:
            self.last_rejection_log_time = time.monotonic()
            _log.warning(
                "Rejected a record: %s. Rejected records are written to %s",
                rejection.cause,
                self.runner.outputs.targets["rejects"],
                extra=build_log_extra(source=rejection.partition, row=rejection.row, line=rejection.line),
            )

    def on_events(self, events: Sequence[AttributeDict]) -> None:
        for event in events[-MAX_LOGGED_EVENTS:]:
            log_extra = build_log_extra(event=event.type, at=event.at, clusters=event.clusters)
            _log.info("%s", format_event(event), extra=log_extra)

    def on_checkpoint(self, records_read: int) -> None:
        self.last_checkpoint = time.time(), records_read
        for path in self.runner.outputs.enforce_retention(self.options.retain):
            _log.warning("Retention: deleted the oldest parts, up to %s", path)


def _replace_surrogates(text: str) -> str:
    """Escape the bytes of a file name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
