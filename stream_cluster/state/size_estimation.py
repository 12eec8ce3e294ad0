"""Estimate the size that each cluster had at an earlier row of the stream."""

from bisect import bisect_right

import numpy as np

from stream_cluster.snapshot.result import AttributeDict, Snapshot
from stream_cluster.state.history import History

MIN_SAMPLED_RECORDS = 20
"""With fewer sampled records between two history entries, a cluster's growth is taken as linear."""


class SizeEstimator:
    """Takes sizes from the history entries, and interpolates between two entries with the sample.

    `has_exact_bounds` means that each cluster's `first_seen` and `last_seen` are exact, not the sample's.
    """

    def __init__(self, history: History, snapshot: Snapshot, has_exact_bounds: bool) -> None:
        self.snapshot = snapshot
        self.has_exact_bounds = has_exact_bounds
        self.is_estimated = False
        """Whether any result so far was interpolated."""
        self.active_ids = {cluster.id for cluster in snapshot.clusters}
        merges = (event.clusters for event in history.events if event.type == "merged")
        self.merge_targets = {
            source: target
            for target, *sources in merges
            for source in sources
            if source not in self.active_ids
        } | {source: cluster.id for cluster in snapshot.clusters for source in cluster.get("merged", ())}
        self.history_entries = [e for e in history.entries if e.records_read < snapshot.records.read]
        cluster_ids, inverse = np.unique(snapshot.tracking_state.labels, return_inverse=True)
        self.labels = np.array(list(map(self._resolve_merge_target, cluster_ids.tolist())))[inverse]

    def estimate_sizes(self, row: int) -> dict[int, int]:
        """Return each cluster's record count before `row`, removed clusters included."""
        index = bisect_right([entry.records_read for entry in self.history_entries], row)
        low_row, low_sizes = self._get_entry_sizes(index - 1)
        high_row, high_sizes = self._get_entry_sizes(index)
        sizes = {
            cluster_id: size for cluster_id, size in low_sizes.items() if cluster_id not in self.active_ids
        }
        if self.snapshot.details["exact"]:
            return sizes | self._count_sampled(0, row)
        self.is_estimated |= low_row < row < high_row
        sampled_before = self._count_sampled(low_row, row)
        sampled_total = self._count_sampled(low_row, high_row)
        for cluster in self.snapshot.clusters:
            if sampled_total.get(cluster.id, 0) >= MIN_SAMPLED_RECORDS:
                fraction = sampled_before.get(cluster.id, 0) / sampled_total[cluster.id]
            else:
                start = max(cluster.get("first_seen") or 0, low_row)
                stop = min((cluster.get("last_seen") or high_row) + 1, high_row)
                fraction = float(np.interp(row, [start, stop], [0, 1]))
            low_size = low_sizes.get(cluster.id, 0)
            growth = max(high_sizes.get(cluster.id, 0) - low_size, 0)
            size = min(round(low_size + fraction * growth), cluster.size)
            sizes[cluster.id] = self._clamp_to_lifetime(cluster, size, row)
        return sizes

    def _clamp_to_lifetime(self, cluster: AttributeDict, size: int, row: int) -> int:
        """Make an estimate consistent with the cluster's exact first and last records."""
        if not self.has_exact_bounds or cluster.get("first_seen") is None:
            return size
        if cluster.first_seen >= row:
            return 0
        return int(cluster.size if cluster.last_seen < row else max(min(size, cluster.size - 1), 1))

    def _get_entry_sizes(self, index: int) -> tuple[int, dict[int, int]]:
        """Return the row and the sizes of an entry. -1 is the stream's start, and the end is the snapshot."""
        if index < 0:
            return 0, {}
        if index == len(self.history_entries):
            return self.snapshot.records.read, {c.id: c.size for c in self.snapshot.clusters}
        entry = self.history_entries[index]
        sizes: dict[int, int] = {}
        for cluster_id, size in entry.get_sizes_by_id().items():
            target = self._resolve_merge_target(cluster_id)
            sizes[target] = sizes.get(target, 0) + size
        return entry.records_read, sizes

    def _count_sampled(self, start: int, stop: int) -> dict[int, int]:
        labels = self.labels[slice(*np.searchsorted(self.snapshot.tracking_state.rows, [start, stop]))]
        cluster_ids, counts = np.unique(labels[labels >= 0], return_counts=True)
        return dict(zip(cluster_ids.tolist(), counts.tolist(), strict=True))

    def _resolve_merge_target(self, cluster_id: int) -> int:
        while cluster_id in self.merge_targets:
            cluster_id = self.merge_targets[cluster_id]
        return cluster_id
