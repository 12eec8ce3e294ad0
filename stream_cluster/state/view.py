"""Read-only views of a state, shared by the terminal, the API and the report."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stream_cluster.engine.engine import Engine
from stream_cluster.engine.stores.index_view import IndexView
from stream_cluster.errors import InputError
from stream_cluster.snapshot.activity import apply_count_fields
from stream_cluster.snapshot.count_events import ClusterActivity
from stream_cluster.snapshot.result import AttributeDict, Snapshot
from stream_cluster.state.checkpoint import Checkpoint
from stream_cluster.state.directory import StateDirectory
from stream_cluster.state.history import History, format_iso_timestamp
from stream_cluster.state.overrides import ClusterOverrides
from stream_cluster.state.queries import StateQueries, UnknownClusterError


@dataclass(frozen=True)
class StateView:
    """Immutable, so other threads may read it."""

    raw_snapshot: Snapshot | None
    history: History
    overrides: ClusterOverrides
    index: IndexView | None = None

    @cached_property
    def queries(self) -> StateQueries | None:
        """The counts and the retained records, or None before the first snapshot."""
        if not (self.raw_snapshot and self.index):
            return None
        return StateQueries(self.index, self.raw_snapshot, self.overrides)

    @cached_property
    def snapshot(self) -> Snapshot | None:
        """The snapshot with the overrides applied."""
        return self.raw_snapshot and self.overrides.apply_to_snapshot(self.raw_snapshot)

    @cached_property
    def descriptions(self) -> dict[int, str]:
        return (
            {cluster.id: cluster.description for cluster in self.snapshot.clusters} if self.snapshot else {}
        )

    def get_cluster(self, cluster_id: int) -> AttributeDict:
        """Return a cluster with its events and size history. A merged id resolves to its target."""
        for cluster in self.snapshot.clusters if self.snapshot else ():
            if cluster_id == cluster.id or cluster_id in cluster.get("merged", ()):
                ids = {cluster.id, *cluster.get("merged", ())}
                events = [event for event in self.history.events if ids.intersection(event.clusters)]
                sizes = [
                    {
                        "read": entry.records_read,
                        "time": format_iso_timestamp(entry.timestamp),
                        "record_time": entry.record_time,
                    }
                    | {"size": int(entry.sizes[mask].sum())}
                    for entry in self.history.entries
                    if (mask := np.isin(entry.ids, list(ids), kind="sort")).any()
                ]
                return AttributeDict(cluster, events=events, history=sizes)
        raise self._create_unknown_cluster_error(cluster_id)

    def check_clusters_exist(self, *cluster_ids: int) -> None:
        active_ids = {cluster.id for cluster in self.raw_snapshot.clusters} if self.raw_snapshot else set()
        overridden_ids = {
            *self.overrides.merged,
            *self.overrides.merged.values(),
            *self.overrides.names,
            *self.overrides.muted,
        }
        for cluster_id in cluster_ids:
            if cluster_id not in active_ids and cluster_id not in overridden_ids:
                raise self._create_unknown_cluster_error(cluster_id)

    def _create_unknown_cluster_error(self, cluster_id: int) -> UnknownClusterError:
        detail = (
            f": it has ended ({self.history.removed_descriptions[cluster_id]})"
            if cluster_id in self.history.removed_descriptions
            else ""
        )
        return UnknownClusterError(f"there is no cluster {cluster_id}{detail}")


def build_view(checkpoint: Checkpoint) -> StateView:
    """Return the view of a checkpoint. A complete labeling pass supplies exact sizes and counts."""
    snapshot = checkpoint.engine.snapshot
    progress = checkpoint.runner_state.labeling_progress
    learner = checkpoint.engine.learner
    index = learner.create_index_view() if learner else None
    if snapshot and progress and progress.row_count - progress.missing_count == snapshot.records.read:
        snapshot = snapshot.with_sizes(progress.cluster_sizes)
        if index and index.aliases is None and not index.uncounted_count:
            activity = ClusterActivity(index.resolve_counts(snapshot), snapshot)
            uses_time = "from_time" in snapshot.details["timeline"] and activity.counts.time_range is not None
            snapshot = apply_count_fields(snapshot, activity, uses_time, has_exact_sizes=True)
    return StateView(snapshot, checkpoint.history, checkpoint.runner_state.overrides, index)


def create_preview_engine(engine: Engine) -> Engine:
    """Return a copy of `engine` whose snapshot covers all records. `engine` is not affected."""
    preview_engine = engine.copy_for_preview()
    list(preview_engine.apply_pending_snapshot())
    previous_snapshot = preview_engine.snapshot
    list(preview_engine.update_snapshot())
    if preview_engine.snapshot and preview_engine.snapshot is not previous_snapshot:
        preview_engine.snapshot = replace(
            preview_engine.snapshot, details=preview_engine.snapshot.details | {"provisional": True}
        )
    return preview_engine


class SavedState:
    """A state directory, live or stopped, as of its last checkpoint."""

    def __init__(self, path: str) -> None:
        self.state_directory = StateDirectory(path)
        checkpoint = self.state_directory.load_checkpoint()
        if checkpoint is None:
            reason = "no saved state here" if self.state_directory.path.exists() else "no such directory"
            raise InputError(f"{path}: {reason}")
        self.checkpoint = checkpoint

    def refresh_snapshot(self) -> SavedState:
        """Take a provisional snapshot if records were read after the last one."""
        self.checkpoint.engine = create_preview_engine(self.checkpoint.engine)
        if self.checkpoint.engine.snapshot is None:
            raise InputError(f"{self.state_directory.path}: nothing has been learned yet")
        return self

    @property
    def view(self) -> StateView:
        return build_view(self.checkpoint)

    def update_overrides(
        self, cluster_ids: Iterable[int], change: Callable[[ClusterOverrides], ClusterOverrides]
    ) -> None:
        """Change the overrides without the writer's lock. A daemon on this directory sees them at once."""
        self.view.check_clusters_exist(*cluster_ids)
        self.state_directory.update_overrides(self.view.overrides, change)
