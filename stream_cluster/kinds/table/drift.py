"""Let a snapshot find a table's clusters where they are now, and not smeared along their paths."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix, select_rows
from stream_cluster.core.decay import EXPIRY_HALF_LIVES
from stream_cluster.core.id_matching import compute_overlaps
from stream_cluster.core.labels import compute_group_modes
from stream_cluster.core.points import Partition, Summary
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.kernels.union_find import label_components
from stream_cluster.kinds.drift import ClusterTracker, DriftModel
from stream_cluster.kinds.recluster import Reclusterer, ReclusterResult, SnapshotInput
from stream_cluster.kinds.table.moving_components import (
    TEST_WINDOW_RECORDS,
    are_concurrent,
    group_components,
    split_cluster,
)
from stream_cluster.kinds.table.recluster import TablePartition
from stream_cluster.kinds.table.tracker import TableTracker
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.encoding import TablePoints
from stream_cluster.tabular.movement import LONG_LAG, fit_paths, measure_smooth_changes

SMOOTH_COLUMN_NOISE = 2.0
"""A smooth column has no spread once its movement is removed, and what remains forms curves, which would be
taken for clusters. Noise of this multiple of its typical change over `LONG_LAG` records masks them."""
MIN_CONTESTED_FRACTION = 0.05
"""A component is contested if it shares a selected cluster with another, by this fraction of its records."""
MAX_JOINT_SPLIT_COMPONENTS = 4
MAX_SPLIT_DIMENSIONS = 32
"""In more dimensions, k-means on a few records cannot find adjacent clusters."""
MIN_STATE_GAP_DEVIATIONS = 6
MIN_JUMP_RECORDS = 8
MIN_JUMP_DEVIATIONS = 5
SHORT_HALF_LIFE_BUDGET = 64


def limit_budget(config: ModelConfig) -> ModelConfig:
    """Default to few micro-clusters if the sample holds every live record, since they then add nothing."""
    half_life = config.half_life
    is_short = (
        half_life and not half_life.is_duration and EXPIRY_HALF_LIVES * half_life.amount <= config.sample
    )
    if is_short and config.recluster == "auto" and not (config.budget or config.algorithm):
        return replace(config, budget=max(SHORT_HALF_LIFE_BUDGET, 4 * config.k.low if config.k else 0))
    return config


class TableDriftModel(DriftModel[TablePoints]):
    @cached_property
    def _smooth_deviations(self) -> Floats:
        return np.sqrt(measure_smooth_changes(self.full_input.points.numeric_values, self.arrival_ids))

    @property
    def _has_few_live_records(self) -> bool:
        """Whether the valley tests see many more records than the selection, so that they help at rest."""
        return 2 * len(self.live_rows) <= min(len(self.arrival_ids), max(TEST_WINDOW_RECORDS))

    @cached_property
    def _components(self) -> Ints:
        """For each sampled record, the group with which it moves, or -1. A cluster may have several."""
        ids = self.arrival_ids
        components = ids.copy()
        if self._smooth_deviations.any() or self.full_input.points.vectors.shape[1] > MAX_SPLIT_DIMENSIONS:
            return components
        first_row = min(self.live_rows[0], max(len(ids) - max(TEST_WINDOW_RECORDS), 0))
        for cluster_id in np.unique(ids[self.live_rows]):
            members = first_row + np.flatnonzero(ids[first_row:] == cluster_id)
            labels = split_cluster(*self._get_records(members), 2, not self._has_few_live_records)
            if labels.any():
                components[members] = components.max() + 1 + labels
        # The previous boundaries may cut through components, so a few clusters are also split as one.
        members = first_row + np.flatnonzero(ids[first_row:] >= 0)
        component_count = len(np.unique(components[members]))
        if 1 < component_count <= MAX_JOINT_SPLIT_COMPONENTS:
            labels = split_cluster(
                *self._get_records(members), component_count + 1, not self._has_few_live_records
            )
            if labels.any():
                components[members] = components.max() + 1 + labels
        return components

    @cached_property
    def _paths(self) -> Floats:
        """For each live record, where its component was then, relative to where it is now."""
        values = self.full_input.points.numeric_values[:, self.live_rows]
        positions = self.full_input.sample.rows[self.live_rows].astype(np.float64)
        components = self._components[self.live_rows]
        paths = np.zeros_like(values)
        for component in np.unique(components[components >= 0]):
            members = np.flatnonzero(components == component)
            paths[:, members] = fit_paths(values[:, members], positions[members])
        return paths

    def compensate_movement(
        self, live_input: SnapshotInput[TablePoints]
    ) -> tuple[SnapshotInput[TablePoints], SnapshotInput[TablePoints]]:
        if not self._paths.any():
            return live_input, live_input
        values = live_input.points.numeric_values - self._paths
        current_input = _replace_values(live_input, values)
        deviations = self._smooth_deviations
        if not deviations.any():
            return current_input, current_input
        noise = np.random.default_rng(self.config.seed).standard_normal(values.shape)
        return current_input, _replace_values(
            live_input, values + SMOOTH_COLUMN_NOISE * deviations[:, None] * noise
        )

    def revise_result(
        self, result: ReclusterResult, reclusterer: Reclusterer[TablePoints]
    ) -> ReclusterResult:
        """Keep apart what the order of the records shows to be separate, although the selection merges it."""
        if not self.is_selection_free:
            return result
        cluster_input = reclusterer.snapshot_input
        selected, _ = result.partition.assign_points(cluster_input.points, lambda: cluster_input.placement)
        labels = self._separate_changed_constants(self._retain_states(self._retain_components(selected)))
        if np.array_equal(labels, selected):
            return result
        labels = compute_group_modes(reclusterer.get_sample_point_indices(), labels, len(reclusterer.points))
        labels = np.unique(np.append(labels, -1), return_inverse=True)[1][:-1] - 1
        reason = "Found by following the clusters: the order of the records separates them."
        partition = reclusterer.finalize_partition(labels)
        return ReclusterResult(partition, "tracking", reason, result.leaderboard, result.curves)

    def _retain_components(self, selected: Ints) -> Ints:
        """Restore the components that `selected` merges or cuts across, if valleys still separate them."""
        if self._smooth_deviations.any() or not (self._paths.any() or self._has_few_live_records):
            return selected
        components = self._components[self.live_rows]
        labels = selected.copy()
        for contested, clusters in _list_contested_groups(components, selected):
            members = np.flatnonzero(np.isin(self._components, contested))
            member_labels = np.searchsorted(contested, self._components[members])
            groups = group_components(*self._get_records(members), member_labels)
            rows = np.flatnonzero(np.isin(components, contested))
            if groups.any() and groups.max() + 1 >= len(clusters):
                labels[np.isin(labels, clusters)] = -1
                first_label = max(labels.max(), selected.max()) + 1
                labels[rows] = first_label + groups[np.searchsorted(contested, components[rows])]
        return labels

    def _retain_states(self, labels: Ints) -> Ints:
        """Restore the components that take turns with a larger one, and differ from it by a jump in a column.

        The selection ignores the order, so to it such a column may look like an independent flag.
        """
        components = self._components[self.live_rows]
        values = self.full_input.points.numeric_values[:, self.live_rows] - self._paths
        labels = labels.copy()
        for contested, _ in _list_contested_groups(components, labels):
            *masks, largest_mask = sorted((components == c for c in contested), key=np.count_nonzero)
            for mask in masks:
                if mask.sum() < MIN_JUMP_RECORDS or are_concurrent(mask[mask | largest_mask]):
                    continue
                own = values[:, mask]
                other = values[:, largest_mask]
                gaps = np.abs(own.mean(axis=1) - other.mean(axis=1))
                if (
                    gaps
                    > MIN_STATE_GAP_DEVIATIONS * (own.std(axis=1) + other.std(axis=1))
                    + 1e-9 * np.abs(own[:, 0])
                ).any():
                    labels[mask] = labels.max() + 1
        return labels

    def _separate_changed_constants(self, labels: Ints) -> Ints:
        """Make a cluster of the newest records if a column has jumped from its constant value in them all."""
        if not isinstance(self.previous_tracker, TableTracker):
            return labels
        changes = self.previous_tracker.measure_constant_changes(self.full_input.points)[:, self.live_rows]
        for column_changes in changes:
            rows = np.flatnonzero(column_changes)
            is_suffix = MIN_JUMP_RECORDS <= len(rows) == len(labels) - rows[:1].sum() < len(labels)
            if (
                is_suffix
                and abs(column_changes[rows].mean()) > MIN_JUMP_DEVIATIONS * column_changes[rows].std()
            ):
                return np.where(column_changes != 0, labels.max() + 1, labels)
        return labels

    def get_movement_coordinates(self) -> Matrix:
        return self.full_input.points.vectors

    def create_tracker(
        self,
        partition: Partition,
        cluster_input: SnapshotInput[TablePoints],
        labels: Ints,
        ids: dict[int, int],
    ) -> ClusterTracker:
        if not isinstance(partition, TablePartition) or labels.max() < 0:
            return ClusterTracker()
        transform = partition.transform
        values = transform.transform_points(self.full_input.points).T.astype(np.float64)
        tracker = TableTracker.from_labels(
            transform,
            cluster_input.points,
            replace(cluster_input.points, numeric_values=cluster_input.points.numeric_values + self._paths),
            cluster_input.sample.weights,
            np.array([ids.get(index, -1) for index in range(labels.max() + 1)] + [-1])[labels],
            measure_smooth_changes(values, self.arrival_ids) / LONG_LAG,
            list(ids.values()),
        )
        return replace(tracker, allows_noise=not self.config.no_noise)

    def _get_records(self, indices: Ints) -> tuple[Floats, Floats]:
        """Return the vectors and the stream rows of sampled records."""
        return self.full_input.points.vectors[indices], self.full_input.sample.rows[indices].astype(
            np.float64
        )


def _list_contested_groups(components: Ints, clusters: Ints) -> list[tuple[Ints, Ints]]:
    """Return the sets of several components that share records with a set of at most as many clusters."""
    labeled_mask = (components >= 0) & (clusters >= 0)
    if not labeled_mask.any():
        return []
    distinct, indices = np.unique(components[labeled_mask], return_inverse=True)
    cells = compute_overlaps(indices, clusters[labeled_mask], 1 / np.bincount(indices)[indices])
    sources, targets, _ = select_rows(cells, cells.weights >= MIN_CONTESTED_FRACTION)
    groups = label_components(len(distinct) + int(clusters.max()) + 1, sources, len(distinct) + targets)
    component_groups, cluster_groups = np.split(groups, [len(distinct)])
    return [
        (distinct[component_groups == group], np.flatnonzero(cluster_groups == group))
        for group in np.flatnonzero(np.bincount(component_groups) > 1)
        if np.count_nonzero(cluster_groups == group) <= np.count_nonzero(component_groups == group)
    ]


def _replace_values(snapshot_input: SnapshotInput[TablePoints], values: Floats) -> SnapshotInput[TablePoints]:
    """Return the input with other numeric values, and with each micro-cluster at the mean of its records.

    A micro-cluster without a sampled record is dropped, since it may lie on the path of a cluster.
    """
    points = replace(snapshot_input.points, numeric_values=values)
    summary = snapshot_input.summary
    rows = summary.rows(snapshot_input.placement.ids)
    placed_rows = np.flatnonzero(rows >= 0)
    if not len(placed_rows):
        return replace(snapshot_input, points=points)
    retained_rows, labels = np.unique(rows[placed_rows], return_inverse=True)
    centers, _ = compute_cluster_means(
        points.vectors[placed_rows], snapshot_input.sample.weights[placed_rows], labels, len(retained_rows)
    )
    summary = Summary(
        ids=summary.ids[retained_rows],
        weights=summary.weights[retained_rows],
        sizes=summary.sizes[retained_rows],
        centres=centers,
        spreads=summary.spreads[retained_rows],
        groups=summary.groups[retained_rows],
    )
    return replace(snapshot_input, points=points, summary=summary)
