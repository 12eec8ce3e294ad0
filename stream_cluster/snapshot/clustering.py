"""The first step of a snapshot: partition the sample, and give the clusters their stable ids."""

from dataclasses import dataclass, replace

import numpy as np

from stream_cluster.core.arrays import Ints, Matrix
from stream_cluster.kinds.base import Kind, RecordEncoder
from stream_cluster.kinds.drift import ClusterTracker, DriftModel, TrackedLabels
from stream_cluster.kinds.noise_removal import remove_noise
from stream_cluster.kinds.recluster import (
    PreviousLabels,
    Reclusterer,
    ReclusterResult,
    SnapshotInput,
    select_partition,
)
from stream_cluster.settings import ModelConfig
from stream_cluster.snapshot.arrivals import Arrivals, find_live_rows, move_counts, select_records
from stream_cluster.snapshot.events import has_stopped
from stream_cluster.snapshot.membership import Membership, group_members
from stream_cluster.snapshot.result import Snapshot
from stream_cluster.snapshot.tracking import compute_previous_labels

WARM_UP_SNAPSHOTS = (25, 100, 400, 1000)
"""The record counts of the first snapshots, if labels are needed on arrival. All but the last are
provisional: too small to constrain the next snapshot, whose corrections are therefore not events."""
MAX_LIVE_FRACTION = 0.95
"""If less of the sample is alive, it has nearly every live record, so a cluster without one has expired."""


def is_tracked(kind: Kind, config: ModelConfig) -> bool:
    """Return whether an `ArrivalTracker` follows the clusters between snapshots."""
    return bool(config.half_life and kind.drift_model and not config.uses_model_partition)


def has_frequent_snapshots(config: ModelConfig) -> bool:
    """Return whether `--snapshot-every` is so short that a tracker needs no other snapshots."""
    interval = config.snapshot_every
    return bool(interval and not interval.is_duration and interval.amount <= WARM_UP_SNAPSHOTS[-1])


def has_warm_up(kind: Kind, config: ModelConfig) -> bool:
    if is_tracked(kind, config):
        return not has_frequent_snapshots(config)
    has_own_labels = config.uses_model_partition or kind.snapshot_policy.initial_partition
    has_fixed_interval = config.snapshot_every and not config.snapshot_every.is_duration
    return config.on_arrival and not (has_own_labels or has_fixed_interval)


def is_warm_up(kind: Kind, config: ModelConfig, records_read: int) -> bool:
    return records_read < WARM_UP_SNAPSHOTS[-1] and has_warm_up(kind, config)


@dataclass(frozen=True)
class Clustering:
    full_input: SnapshotInput
    live_input: SnapshotInput
    """With arrivals, the records that have not expired, moved to where their clusters are now. `membership`
    indexes its sample."""
    reclusterer: Reclusterer
    result: ReclusterResult
    membership: Membership
    sample_ids: Ints
    """The stable id of each record of `full_input`. An expired record has the one from its own time."""
    members: dict[int, Ints]
    """By stable id, the sorted indices into `sample_ids`."""
    drift_model: DriftModel | None = None
    """This and the remaining fields are set only with arrivals."""
    tracker: ClusterTracker | None = None
    live_labels: tuple[Ints, TrackedLabels] | None = None
    counts: dict[int, int] | None = None
    """The exact size of each living or ended cluster."""
    stopped_ids: tuple[int, ...] = ()
    """The previous clusters that the partition lacks, and whose records had stopped arriving."""

    @classmethod
    def from_input(
        cls,
        kind: Kind,
        encoder: RecordEncoder,
        snapshot_input: SnapshotInput,
        previous: Snapshot | None,
        is_previous_provisional: bool,
        arrivals: Arrivals | None,
    ) -> Clustering:
        config = encoder.config
        drift_model = None
        live_input = snapshot_input
        cluster_input = snapshot_input
        if arrivals:
            assert kind.drift_model
            live_rows = find_live_rows(snapshot_input.sample, arrivals, previous)
            arrival_ids = np.where(arrivals.novel_mask, -1, arrivals.ids)
            previous_tracker = previous.tracking_state.tracker if previous else None
            drift_model = kind.drift_model(config, snapshot_input, live_rows, arrival_ids, previous_tracker)
            live_input = select_records(snapshot_input, encoder, live_rows)
            live_input, cluster_input = drift_model.compensate_movement(live_input)
            previous_labels = PreviousLabels(arrival_ids[live_rows], live_rows >= 0) if previous else None
        else:
            previous_labels = compute_previous_labels(snapshot_input, previous) if previous else None

        reclusterer = kind.create_reclusterer(encoder, cluster_input)
        if previous and not is_previous_provisional:
            partition = previous.partition
            reclusterer.previous_partition = (
                drift_model.get_warm_start(partition) if drift_model else partition
            )
        result = select_partition(reclusterer, config, None if is_previous_provisional else previous_labels)
        if not (arrivals and drift_model):
            membership = Membership.from_partition(
                snapshot_input, result.partition, config.half_life is not None, previous_labels, previous
            )
            ids = membership.stable_labels
            return cls(snapshot_input, live_input, reclusterer, result, membership, ids, membership.members)

        result = drift_model.revise_result(result, reclusterer)
        if config.no_noise and not result.partition.fallback:
            result = replace(result, partition=remove_noise(result.partition, live_input.summary))
        sample = snapshot_input.sample
        requires_members = sample.is_complete or len(live_rows) < MAX_LIVE_FRACTION * len(sample.rows)
        membership = Membership.from_partition(
            live_input, result.partition, True, previous_labels, previous, True, requires_members
        )
        tracker = drift_model.create_tracker(
            result.partition, cluster_input, membership.labels, membership.id_by_index
        )
        labels = (membership.stable_labels, membership.scores)
        novel_mask = tracker.track_points(live_input.points, lambda: labels, False).novel_mask
        sample_ids = arrivals.ids.copy()
        stopped_ids = tuple(
            cluster.id
            for cluster in (previous.clusters if previous else ())
            if cluster.id not in membership.members
            and has_stopped(np.flatnonzero(arrival_ids == cluster.id), len(arrival_ids))
        )
        # The last records of a cluster that has died stay with it, wherever the partition puts them.
        stopped_mask = np.isin(sample_ids[live_rows], stopped_ids)
        sample_ids[live_rows[~stopped_mask]] = membership.stable_labels[~stopped_mask]
        novel_mask |= stopped_mask | (membership.stable_labels < 0)
        cluster_ids = list(membership.members)
        return cls(
            snapshot_input,
            live_input,
            reclusterer,
            result,
            membership,
            sample_ids,
            dict(zip(cluster_ids, group_members(sample_ids, np.array(cluster_ids, np.int64)), strict=True)),
            drift_model,
            tracker,
            (live_input.sample.rows, TrackedLabels(sample_ids[live_rows], membership.scores, novel_mask)),
            move_counts(arrivals.sizes, arrivals.ids, sample_ids),
            stopped_ids,
        )

    def get_movement_coordinates(self) -> Matrix | None:
        """Return `full_input` in coordinates in which `moved` events are meaningful, if there are any."""
        return (self.drift_model or self.reclusterer).get_movement_coordinates()
