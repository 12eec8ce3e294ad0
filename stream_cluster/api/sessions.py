"""The engine of an `AutoClusterer`: in memory only, or in a runner that has outputs and a state directory."""

import tempfile
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NoReturn

from stream_cluster.engine.engine import Engine
from stream_cluster.engine.outputs import EngineOutput, Notice, Rejection
from stream_cluster.pipeline import LoggingListener, write_run_report
from stream_cluster.runtime.runner import Runner
from stream_cluster.runtime.startup import open_runner
from stream_cluster.runtime.store import StateStore
from stream_cluster.settings import Settings
from stream_cluster.snapshot.result import Snapshot
from stream_cluster.state.checkpoint import Checkpoint
from stream_connectors import Batch

MAX_LOGGED_REJECTIONS = 5


class MemorySession:
    """Performs no I/O, so it can be pickled."""

    def __init__(self, settings: Settings) -> None:
        self.engine = Engine(settings.model)
        self.store = StateStore(None, Checkpoint(self.engine))
        self.store.runner_state.read_options = settings.read.get_remembered_values()

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.engine, self.store.runner_state, self.store.history)

    def feed_batch(self, batch: Batch) -> None:
        if not self.store.runner_state.columns and len(batch) > len(batch.rejects):
            self.store.runner_state.columns = tuple(batch.records.schema.names)
        self.route_outputs(self.engine.feed_batch(batch))

    def route_outputs(self, outputs: Iterable[EngineOutput]) -> None:
        for output in outputs:
            match output:
                case Snapshot():
                    self.store.add_snapshot(output)
                case Notice(text):
                    LoggingListener().on_notice(text)
                case Rejection():
                    self.store.runner_state.rejected_count += 1
                    if self.store.runner_state.rejected_count <= MAX_LOGGED_REJECTIONS:
                        LoggingListener().on_warning(f"Rejected row {output.row}: {output.cause}")
        if (learner := self.engine.learner) and learner.initial_columns:  # the kind may have been revised
            self.store.runner_state.columns = tuple(learner.initial_columns)

    def commit_outputs(self) -> None:
        """There are none."""

    def __getstate__(self) -> dict[str, Any]:
        self.engine.wait_for_snapshot()
        return vars(self)


class RunnerSession:
    """Holds the state directory's lock from the first `feed_batch` until `commit_outputs`."""

    def __init__(self, settings: Settings) -> None:
        if not settings.run.state and not settings.run.checkpoint_every:
            # Output files are extended from one commit to the next through a state's part files.
            directory = tempfile.TemporaryDirectory()
            weakref.finalize(self, directory.cleanup)
            settings = replace(settings, run=replace(settings.run, state=directory.name))
        self.settings = settings
        self.exit_stack = ExitStack()
        weakref.finalize(self, self.exit_stack.close)
        self.is_open = False
        self.runner: Runner
        self._open_runner()
        self._close_runner()

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.runner.engine, self.runner.store.runner_state, self.runner.store.history)

    def feed_batch(self, batch: Batch) -> None:
        runner = self._open_runner()
        deque(runner.process_batch(batch), 0)
        deque(runner.poll_clock(), 0)

    def route_outputs(self, outputs: Iterable[EngineOutput]) -> None:
        deque(self.runner.route_outputs(outputs), 0)

    def commit_outputs(self) -> None:
        """Write the output files and a checkpoint, as at the end of a run."""
        runner = self._open_runner()
        deque(runner.run_to_completion(), 0)
        write_run_report(runner, ())
        self._close_runner()

    def _open_runner(self) -> Runner:
        if not self.is_open:
            # The source is empty but not repeatable, so the runner spools the batches for the final labels.
            self.runner = self.exit_stack.enter_context(
                open_runner([iter(())], self.settings, LoggingListener())
            )
            self.is_open = True
        return self.runner

    def _close_runner(self) -> None:
        self.exit_stack.close()
        self.is_open = False

    def __getstate__(self) -> NoReturn:
        raise TypeError(
            "an AutoClusterer with a state or output files cannot be copied: use snapshot().save()"
        )
