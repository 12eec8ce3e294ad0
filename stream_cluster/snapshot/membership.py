"""Assign the sampled records to clusters, and give each cluster its stable id, size and weight.

A *cluster index* is valid within one partition. Users see only the *stable ids*.
"""

from dataclasses import dataclass

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.labels import apply_known_labels, compute_group_modes
from stream_cluster.core.points import Partition, find_sorted_indices
from stream_cluster.kinds.recluster import PreviousLabels, SnapshotInput
from stream_cluster.snapshot.result import Snapshot
from stream_cluster.snapshot.tracking import ClusterOverlap, IdTracker, create_id_tracker


@dataclass(frozen=True)
class Membership:
    id_tracker: IdTracker
    labels: Ints
    """The cluster index of each sampled record."""
    stable_labels: Ints
    """The stable id of each sampled record."""
    scores: Floats
    ids: Ints
    """The value of `Snapshot.ids`."""
    id_by_index: dict[int, int]
    """Covers the clusters that are not empty."""
    names: dict[int, str]
    """Each cluster's most frequent known label, by cluster index."""
    members: dict[int, Ints]
    """Sorted sample indices. This and the next two are keyed by stable id."""
    sizes: dict[int, int]
    weights: dict[int, float]
    overlap: ClusterOverlap | None
    """With the previous snapshot, if there is one."""

    @classmethod
    def from_partition(
        cls,
        snapshot_input: SnapshotInput,
        partition: Partition,
        has_decay: bool,
        previous_labels: PreviousLabels | None,
        previous: Snapshot | None,
        is_tracked: bool = False,
        requires_members: bool = False,
    ) -> Membership:
        """If `is_tracked`, `previous_labels` are from arrival. `requires_members` drops empty clusters."""
        id_tracker = create_id_tracker(partition)
        labels, scores = partition.label_points(snapshot_input.points, lambda: snapshot_input.placement)
        names = _compute_cluster_names(snapshot_input, partition)
        if (known_labels := snapshot_input.known_labels) and not id_tracker.follows_model:
            labels = apply_known_labels(labels, known_labels.sample_classes, known_labels.class_names, names)
        indices, sizes, weights = _estimate_cluster_totals(snapshot_input, partition, labels, has_decay)
        if requires_members:
            sampled_mask = np.isin(indices, labels)
            indices = indices[sampled_mask]
            sizes = sizes[sampled_mask]
            weights = weights[sampled_mask]
        overlap = None
        if previous and previous_labels:
            record_weights = id_tracker.weigh_records(previous_labels.seen_mask)
            if is_tracked:  # an active cluster keeps its id against an idle one whose position it has reached
                record_weights = snapshot_input.sample.weights / snapshot_input.sample.weights.max()
            overlap = ClusterOverlap(labels, previous_labels, record_weights, partition, previous)
        next_id = previous.tracking_state.next_id if previous else snapshot_input.first_id
        ids = id_tracker.assign_ids(indices[np.argsort(-sizes, kind="stable")], overlap, next_id)
        stable_ids = partition.to_stable_ids(indices, ids)
        keys = stable_ids.tolist()
        return cls(
            id_tracker=id_tracker,
            labels=labels,
            stable_labels=np.append(stable_ids, -1)[find_sorted_indices(indices, labels)],
            scores=scores,
            ids=ids,
            id_by_index=dict(zip(indices.tolist(), keys, strict=True)),
            names={index: name for index, name in names.items() if index in indices},
            members=dict(zip(keys, group_members(labels, indices), strict=True)),
            sizes=dict(zip(keys, sizes.tolist(), strict=True)),
            weights=dict(zip(keys, weights.tolist(), strict=True)),
            overlap=overlap,
        )

    @property
    def binding_names(self) -> dict[int, str]:
        """By stable id, the names that override the partition for records with that known label."""
        if self.id_tracker.follows_model:
            return {}
        return {self.id_by_index[index]: name for index, name in self.names.items()}


def _estimate_cluster_totals(
    snapshot_input: SnapshotInput, partition: Partition, labels: Ints, has_decay: bool
) -> tuple[Ints, Ints, Floats]:
    """Return the sorted indices, the sizes and the weights of the clusters that are not empty.

    If the sample is incomplete, each micro-cluster's totals are divided among the clusters in proportion to
    its sampled records. One with no sampled record goes whole to its cluster in `partition`.
    """
    summary = snapshot_input.summary
    sample = snapshot_input.sample
    summary_rows = summary.rows(snapshot_input.placement.ids)
    assigned_mask = summary_rows >= 0
    sampled_counts = np.bincount(summary_rows[assigned_mask], minlength=len(summary.ids))
    unsampled_rows = np.flatnonzero(sampled_counts == 0)

    # These arrays have an entry for each sampled record, then one for each unsampled micro-cluster.
    entry_labels = np.append(labels, partition.get_clusters(summary.ids[unsampled_rows]))
    indices, entry_codes = np.unique(entry_labels, return_inverse=True)
    entry_rows = np.append(summary_rows, unsampled_rows)
    record_fractions = assigned_mask / np.append(np.maximum(sampled_counts, 1), 1)[summary_rows]
    entry_fractions = np.append(record_fractions, np.ones(len(unsampled_rows)))

    def distribute_totals(totals: Floats | Ints) -> Floats:
        amounts = entry_fractions * np.append(totals, 0)[entry_rows]
        return np.bincount(entry_codes, amounts, len(indices)).astype(np.float64)

    record_codes = entry_codes[: len(labels)]
    sampled_sizes = np.bincount(record_codes, minlength=len(indices))
    if sample.is_complete and not has_decay:
        weights = np.bincount(record_codes, sample.weights, len(indices)).astype(np.float64)
    else:
        weights = distribute_totals(summary.weights)
    sizes = sampled_sizes
    if not sample.is_complete:  # rounding the cumulative sums preserves the total
        sizes = np.diff(np.rint(np.cumsum(distribute_totals(summary.sizes))), prepend=0)
    nonempty_mask = (indices >= 0) & ((sizes > 0) | (sampled_sizes > 0))
    return indices[nonempty_mask], sizes[nonempty_mask].astype(np.int64), weights[nonempty_mask]


def group_members(labels: Ints, cluster_indices: Ints) -> list[Ints]:
    """Return the sorted sample indices of each of `cluster_indices`."""
    order = np.argsort(labels, kind="stable")
    starts = np.searchsorted(labels[order], cluster_indices, "left")
    stops = np.searchsorted(labels[order], cluster_indices, "right")
    return [order[start:stop] for start, stop in zip(starts, stops, strict=True)]


def _compute_cluster_names(snapshot_input: SnapshotInput, partition: Partition) -> dict[int, str]:
    if (known_labels := snapshot_input.known_labels) is None:
        return {}
    labels, _ = partition.assign_points(known_labels.points, lambda: known_labels.placement)
    indices = np.unique(labels[labels >= 0])
    modes = compute_group_modes(
        find_sorted_indices(indices, labels), known_labels.class_indices, len(indices)
    )
    return {int(index): known_labels.class_names[mode] for index, mode in zip(indices, modes, strict=True)}
