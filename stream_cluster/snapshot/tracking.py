"""Keep cluster ids stable across snapshots: by the overlap of their records, or by the model's own ids."""

from typing import ClassVar, Protocol

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints, select_rows
from stream_cluster.core.id_matching import Overlaps, compute_overlaps, match_cluster_ids
from stream_cluster.core.points import ModelIdPartition, Partition, find_sorted_indices
from stream_cluster.kinds.recluster import PreviousLabels, SnapshotInput
from stream_cluster.snapshot.result import Snapshot

UNSEEN_RECORD_WEIGHT = 0.01
"""The previous label of a record that came after that snapshot is only a prediction, so it weighs little."""
MICRO_CLUSTER_WEIGHT = 1e-4
"""Micro-clusters decide only for a rare cluster that has no sampled record."""
INHERITANCE_DIVISOR = 3
"""An id is inherited if the overlap is at least a third of the new cluster, or of the previous one."""
TRACE_DIVISOR = 20
"""In the second case the overlap must also be a twentieth of the new cluster, or it is incidental."""


def compute_previous_labels(snapshot_input: SnapshotInput, previous: Snapshot) -> PreviousLabels:
    """Label the sample by `previous`: with its stored labels where it has them, else by prediction."""
    state = previous.tracking_state
    predicted, scores = previous.label_points(snapshot_input.points, lambda: snapshot_input.placement)
    predicted = np.where(scores > state.anomaly_threshold, -1, predicted)
    indices = find_sorted_indices(state.rows, snapshot_input.sample.rows)
    seen_mask = indices >= 0
    return PreviousLabels(np.where(seen_mask, state.labels[indices], predicted), seen_mask)


class ClusterOverlap:
    """The weighted contingency table of current cluster indices and previous ids. -1 is noise in both."""

    def __init__(
        self,
        labels: Ints,
        previous_labels: PreviousLabels,
        record_weights: Floats,
        partition: Partition,
        previous: Snapshot,
    ) -> None:
        self.previous_labels = previous_labels
        counted_mask = record_weights > 0
        previous_rows = find_sorted_indices(previous.partition.micro_cluster_ids, partition.micro_cluster_ids)
        shared_mask = previous_rows >= 0
        micro_cluster_ids = previous.to_stable_ids(previous.partition.clusters[previous_rows[shared_mask]])

        # These arrays have an entry for each counted record, then one for each shared micro-cluster.
        indices = np.append(labels[counted_mask], partition.clusters[shared_mask])
        previous_ids = np.append(previous_labels.labels[counted_mask], micro_cluster_ids)
        weights = np.append(record_weights[counted_mask], np.full(shared_mask.sum(), MICRO_CLUSTER_WEIGHT))

        self.cells = compute_overlaps(indices, previous_ids, weights)
        self.predecessors: dict[int, int] = {}
        """For each cluster index, the previous id with the largest overlap."""
        self.successors: dict[int, int] = {}
        """For each previous id, the cluster index with the largest overlap."""
        for index, previous_id in zip(
            self.cells.labels.tolist(), self.cells.previous_ids.tolist(), strict=True
        ):
            self.predecessors.setdefault(index, previous_id)
            self.successors.setdefault(previous_id, index)


class IdTracker(Protocol):
    """Assigns stable ids to the clusters of a partition."""

    follows_model: ClassVar[bool]
    """Whether the model decides membership: it then counts each cluster, and known labels move no record."""

    def weigh_records(self, seen_mask: Bools) -> Floats:
        """Return each sampled record's weight in the overlap with the previous snapshot."""

    def assign_ids(self, indices_by_size: Ints, overlap: ClusterOverlap | None, next_id: int) -> Ints:
        """Return the table that `Partition.to_stable_ids` reads. New ids count from `next_id`."""


class OverlapIdTracker:
    """Greedily matches clusters with previous ones by decreasing overlap. The rest get new ids."""

    follows_model: ClassVar[bool] = False

    def weigh_records(self, seen_mask: Bools) -> Floats:
        return np.where(seen_mask, 1.0, UNSEEN_RECORD_WEIGHT)

    def assign_ids(self, indices_by_size: Ints, overlap: ClusterOverlap | None, next_id: int) -> Ints:
        index_count = int(indices_by_size.max(initial=-1)) + 1
        if overlap:
            ids = match_cluster_ids(_select_inheritable(overlap.cells, indices_by_size), index_count)
        else:
            ids = np.full(index_count, -1)
        new_indices = indices_by_size[ids[indices_by_size] < 0]
        ids[new_indices] = next_id + np.arange(len(new_indices))
        return ids


def _select_inheritable(cells: Overlaps, cluster_indices: Ints) -> Overlaps:
    """Return the cells of `cluster_indices` that are large enough to pass on an id."""
    current_totals = np.bincount(cells.labels + 1, cells.weights)[cells.labels + 1]
    previous_totals = np.bincount(cells.previous_ids + 1, cells.weights)[cells.previous_ids + 1]
    inheritable_mask = (cells.weights >= current_totals / INHERITANCE_DIVISOR) | (
        (cells.weights >= previous_totals / INHERITANCE_DIVISOR)
        & (cells.weights >= current_totals / TRACE_DIVISOR)
    )
    return select_rows(cells, np.flatnonzero(inheritable_mask & np.isin(cells.labels, cluster_indices)))


class ModelIdTracker:
    """Keeps the online model's ids, so it needs no table. The overlap serves only to classify events."""

    follows_model: ClassVar[bool] = True

    def weigh_records(self, seen_mask: Bools) -> Floats:
        # For a later record the previous partition repeats the model's current id, which is no evidence.
        return seen_mask.astype(np.float64)

    def assign_ids(self, indices_by_size: Ints, overlap: ClusterOverlap | None, next_id: int) -> Ints:
        return np.empty(0, np.int64)


def create_id_tracker(partition: Partition) -> IdTracker:
    return ModelIdTracker() if isinstance(partition, ModelIdPartition) else OverlapIdTracker()
