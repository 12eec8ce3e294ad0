"""What a checkpoint holds besides the engine, and which of it has been saved."""

import time
from dataclasses import replace

from stream_cluster.engine.engine import Engine
from stream_cluster.snapshot.result import AttributeDict, Snapshot
from stream_cluster.state.checkpoint import Checkpoint
from stream_cluster.state.directory import StateDirectory
from stream_cluster.state.view import StateView, build_view, create_preview_engine


class StateStore:
    """With `directory` None, the state is kept in memory only."""

    def __init__(self, directory: StateDirectory | None, checkpoint: Checkpoint) -> None:
        self.directory = directory
        self.runner_state = checkpoint.runner_state
        self.history = checkpoint.history
        self.latest_snapshot = checkpoint.engine.snapshot
        self.preview_snapshot: Snapshot | None = None
        self.committed_view = build_view(checkpoint)
        """The view as of the last checkpoint. A crash cannot revert it."""
        self.saved_positions = dict(checkpoint.engine.positions)
        self.has_unsaved_snapshot = False

    def build_view(self, engine: Engine) -> StateView:
        view = build_view(Checkpoint(engine, self.runner_state, self.history))
        return replace(view, raw_snapshot=self.preview_snapshot) if self.preview_snapshot else view

    def has_unsaved_changes(self, engine: Engine) -> bool:
        return self.has_unsaved_snapshot or engine.positions != self.saved_positions

    def add_snapshot(self, snapshot: Snapshot) -> tuple[AttributeDict, ...]:
        """Append `snapshot` to the history, and return its events with their ids and times."""
        self.history, events = self.history.with_snapshot(
            snapshot, self.latest_snapshot, time.time(), self.runner_state.stream_id
        )
        self.latest_snapshot = snapshot
        self.preview_snapshot = None
        self.runner_state.labeling_progress = None
        self.has_unsaved_snapshot = True
        return events

    def update_preview(self, engine: Engine) -> None:
        self.preview_snapshot = create_preview_engine(engine).snapshot
        self.has_unsaved_snapshot = True

    def reload_overrides(self) -> None:
        """Load the names, merges and mutes, which other processes may have changed."""
        if self.directory:
            self.runner_state.overrides = self.directory.load_overrides(self.runner_state.overrides)

    def write_checkpoint(self, engine: Engine, with_backup: bool) -> None:
        assert self.directory
        self.directory.save_checkpoint(Checkpoint(engine, self.runner_state, self.history), with_backup)

    def mark_committed(self, engine: Engine) -> None:
        """Publish the state of the checkpoint just written. Call it after the outputs have been committed."""
        self.committed_view = self.build_view(engine)
        self.saved_positions = dict(engine.positions)
        self.has_unsaved_snapshot = False
