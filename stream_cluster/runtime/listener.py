"""The callbacks through which a run reports everything except its results."""

from collections.abc import Sequence

import pyarrow as pa

from stream_cluster.engine.outputs import Rejection
from stream_cluster.runtime.clock import ClockAction
from stream_cluster.snapshot.result import AttributeDict
from stream_connectors import Batch


class RunListener:
    """Ignores every notification. A subclass overrides those it needs; they run on the runner's thread."""

    def on_progress(self, stage: str, record_count: int, fraction: float | None) -> None:
        """Called between batches. `fraction` is None if the size of the input is unknown."""

    def on_idle(self) -> None:
        """Called repeatedly while no source has records."""

    def on_notice(self, text: str) -> None:
        """Called with an informational message."""

    def on_warning(self, text: str) -> None:
        """Called with a message that the user must see."""

    def on_source_problem(self, name: str, cause: str) -> None:
        """Called once when an input proves unusable. By default it is a warning."""
        self.on_warning(f"{name}: {cause}")

    def on_rejection(self, rejection: Rejection) -> None:
        """Called for each rejected record."""

    def on_batch(self, batch: Batch) -> None:
        """Called before the engine learns `batch`."""

    def on_arrival_labels(self, labels: pa.RecordBatch) -> None:
        """Called with the labels that the engine gave records before it learned them, without overrides."""

    def on_events(self, events: Sequence[AttributeDict]) -> None:
        """Called with the events of each new snapshot, muted ones included."""

    def on_clock_action(self, action: ClockAction) -> None:
        """Called for each action by which the clock changes the engine, so that it can be replayed."""

    def on_checkpoint(self, records_read: int) -> None:
        """Called after a checkpoint and its outputs have been committed."""


class ListenerGroup(RunListener):
    """Forwards each notification to several listeners, in order."""

    def __init__(self, *listeners: RunListener) -> None:
        self.listeners = listeners

    def on_progress(self, stage: str, record_count: int, fraction: float | None) -> None:
        for listener in self.listeners:
            listener.on_progress(stage, record_count, fraction)

    def on_idle(self) -> None:
        for listener in self.listeners:
            listener.on_idle()

    def on_notice(self, text: str) -> None:
        for listener in self.listeners:
            listener.on_notice(text)

    def on_warning(self, text: str) -> None:
        for listener in self.listeners:
            listener.on_warning(text)

    def on_source_problem(self, name: str, cause: str) -> None:
        for listener in self.listeners:
            listener.on_source_problem(name, cause)

    def on_rejection(self, rejection: Rejection) -> None:
        for listener in self.listeners:
            listener.on_rejection(rejection)

    def on_batch(self, batch: Batch) -> None:
        for listener in self.listeners:
            listener.on_batch(batch)

    def on_arrival_labels(self, labels: pa.RecordBatch) -> None:
        for listener in self.listeners:
            listener.on_arrival_labels(labels)

    def on_events(self, events: Sequence[AttributeDict]) -> None:
        for listener in self.listeners:
            listener.on_events(events)

    def on_clock_action(self, action: ClockAction) -> None:
        for listener in self.listeners:
            listener.on_clock_action(action)

    def on_checkpoint(self, records_read: int) -> None:
        for listener in self.listeners:
            listener.on_checkpoint(records_read)
