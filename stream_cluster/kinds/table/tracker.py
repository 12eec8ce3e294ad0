"""Follow a table's clusters from record to record, between snapshots.

A cluster is a set of prototypes around a position. Each coordinate of the position is estimated by several
alpha-beta filters, and the one with the lowest recent prediction error is used. So a stationary coordinate
averages hundreds of records, while a moving one keeps up.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Bools, Floats, Ints, Matrix
from stream_cluster.core.schema import stored
from stream_cluster.kernels.jit import kernel
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.pairwise import compute_distance_matrix
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.kinds.drift import ClusterTracker, PartitionLabeler, TrackedLabels
from stream_cluster.kinds.table.recluster import CoordinateTransform
from stream_cluster.tabular.encoding import TablePoints

POSITION_GAINS = (1 / 512, 1 / 64, 1 / 24, 1 / 8, 1 / 4)
VELOCITY_GAINS = (0.0, 0.0, 1 / 2400, 1 / 256, 0.0)
"""Alpha and beta of each filter. A velocity is per record of the cluster, so an idle cluster stays put."""
VELOCITY_RECORDS = 32
ERROR_GAIN = 1 / 100
"""The smoothing factor of the prediction errors, and of each cluster's mean squared distance."""
PROTOTYPE_GAIN = 1 / 32
"""A cluster's prototypes also move one by one, which follows rotation and changes of shape."""
IDLE_INTERVALS = 5
"""A cluster that has missed this many of its records starts to lose ties with the clusters that pass it."""

MIN_CENTROID_ACCURACY = 0.97
MIN_MOVING_CENTROID_ACCURACY = 0.9
MIN_CENTROID_RECALL = 0.75
"""Each cluster has one prototype if their means label this well, overall and in every cluster."""
MAX_PROTOTYPES = 192
POINTS_PER_PROTOTYPE = 16
MIN_RELATIVE_AXIS_VARIANCE = 0.003
RADIUS_PRIOR_POINTS = 2
"""A cluster's radius is shrunk to the pooled radius as if by this many points."""
NOVELTY_QUANTILE = 0.98
NOVELTY_FACTOR = 1.5
"""A record is novel beyond this multiple of the `NOVELTY_QUANTILE` of the members' distances."""
MIN_NOISE_SCORE = 4.0
MAX_VARIANCE_GROWTH = 1.6
"""A cluster whose mean squared distance has grown by this factor may be splitting."""
MAX_MERGE_CHECK_CLUSTERS = 200
MERGE_DISTANCE_DEVIATIONS = 2.0
"""Two clusters that have halved their distance, to less than this, may be merging."""


@stored("table.tracker_state")
class _TrackerState(NamedTuple):
    """The first axis is the cluster, except in `prototypes` and `diffusion`."""

    prototypes: Floats
    """Relative to the position of their cluster."""
    prototype_offsets: Ints
    """Cluster c has the prototypes from `prototype_offsets[c]` to `prototype_offsets[c + 1]`."""
    positions: Floats
    filters: Floats
    """Of shape (k, n_dimensions, n_filters, 3): position, velocity and mean squared error."""
    variances: Floats
    """The members' mean squared distance to the nearest prototype, at the snapshot."""
    recent_variances: Floats
    novelty_limits: Floats
    """Squared distances."""
    idle_counts: Floats
    """The records of the stream since the cluster's last."""
    fractions: Floats
    """The cluster's fraction of the records."""
    diffusion: Floats
    """For each dimension, the variance that each record of the stream adds to an idle cluster's position."""


@stored("table.tracker")
@dataclass
class TableTracker(ClusterTracker[TablePoints]):
    transform: CoordinateTransform
    axis_weights: Floats
    ids: Ints
    state: _TrackerState
    merge_distances: Floats
    """For each pair of clusters, the distance below which they may be merging. Empty if not checked."""
    unsampled_ids: Ints
    """Clusters without a sampled record. The snapshot's partition labels their records."""
    constants: dict[int, float]
    """By slot, the value of each column that was constant, and that the transform may therefore ignore."""
    allows_noise: bool = True

    @classmethod
    def from_labels(
        cls,
        transform: CoordinateTransform,
        current_points: TablePoints,
        original_points: TablePoints,
        weights: Floats,
        stable_labels: Ints,
        diffusion: Floats,
        cluster_ids: list[int],
    ) -> TableTracker:
        """Fit to `current_points`: the `original_points` without their movement. Some must not be noise."""
        points = transform.transform_points(current_points)
        member_mask = stable_labels >= 0
        ids, labels = np.unique(stable_labels[member_mask], return_inverse=True)
        members = np.ascontiguousarray(points[member_mask], np.float64)
        member_weights = weights[member_mask]
        means, cluster_weights = compute_cluster_means(members, member_weights, labels, len(ids))
        axis_weights = np.ones(points.shape[1])
        if diffusion.any():
            # Between smooth columns, a jump is judged by each one's own spread within the clusters.
            spreads = np.square(members - means[labels]).mean(axis=0)
            axis_weights /= np.sqrt(spreads + MIN_RELATIVE_AXIS_VARIANCE * spreads.mean() + 1e-30)
        members *= axis_weights
        means *= axis_weights
        displacements = (transform.transform_points(original_points) - points) * axis_weights
        min_accuracy = MIN_MOVING_CENTROID_ACCURACY if displacements.any() else MIN_CENTROID_ACCURACY
        prototypes, squared_distances = _fit_prototypes(members, member_weights, labels, means, min_accuracy)
        variances = _estimate_variances(squared_distances, labels, means)
        relative_squares = squared_distances / variances[labels]
        quantiles = [np.quantile(relative_squares[labels == c], NOVELTY_QUANTILE) for c in range(len(ids))]
        pooled_quantile = max(float(np.quantile(relative_squares, NOVELTY_QUANTILE)), 1.0)
        last_rows = np.zeros(len(ids))
        last_rows[labels] = np.flatnonzero(member_mask)
        state = _TrackerState(
            prototypes=np.vstack(prototypes),
            prototype_offsets=np.cumsum([0, *map(len, prototypes)]),
            positions=means.copy(),
            filters=_create_filters(means, _estimate_velocities(displacements[member_mask], labels)),
            variances=variances,
            recent_variances=variances.copy(),
            novelty_limits=NOVELTY_FACTOR**2 * np.maximum(quantiles, pooled_quantile) * variances,
            idle_counts=len(points) - 1 - last_rows,
            fractions=cluster_weights / cluster_weights.sum(),
            diffusion=diffusion * axis_weights**2,
        )
        merge_distances = np.empty((0, 0))
        if 1 < len(ids) == len(state.prototypes) <= MAX_MERGE_CHECK_CLUSTERS:
            deviations = np.sqrt((variances[:, None] + variances) / (2 * len(diffusion)))
            distances = compute_distance_matrix(means, means)
            merge_distances = np.triu(np.minimum(distances / 2, MERGE_DISTANCE_DEVIATIONS * deviations), 1)
        unsampled_ids = np.setdiff1d(np.array(cluster_ids, np.int64), ids)
        values = current_points.numeric_values
        rows = np.flatnonzero((values == values[:, :1]).all(axis=1))
        slots = current_points.encoding.numeric_slots[rows]
        constants = dict(zip(slots.tolist(), values[rows, 0].tolist(), strict=True))
        tracker = cls(transform, axis_weights, ids, state, merge_distances, unsampled_ids, constants)
        novel_mask = tracker._track_vectors(points, False).novel_mask
        tracker.novel_fraction = float(np.average(novel_mask, weights=weights))
        return tracker

    @property
    def is_outdated(self) -> bool:
        state = self.state
        if (state.recent_variances > MAX_VARIANCE_GROWTH * state.variances).any():
            return True
        if not self.merge_distances.size:
            return False
        return bool((compute_distance_matrix(state.positions, state.positions) < self.merge_distances).any())

    def track_points(self, points: TablePoints, label_points: PartitionLabeler, learn: bool) -> TrackedLabels:
        labels = self._track_vectors(self.transform.transform_points(points), learn)
        labels.novel_mask[self.measure_constant_changes(points).any(axis=0)] = True
        if len(self.unsampled_ids) and labels.novel_mask.any():
            ids, scores = label_points()
            rows = np.flatnonzero(labels.novel_mask & np.isin(ids, self.unsampled_ids))
            labels.ids[rows] = ids[rows]
            labels.scores[rows] = scores[rows]
            labels.novel_mask[rows] = False
        return labels

    def measure_constant_changes(self, points: TablePoints) -> Floats:
        """Return how far each column of `constants` is from its value, of shape (columns, points)."""
        slots = points.encoding.numeric_slots.tolist()
        rows = [row for row, slot in enumerate(slots) if slot in self.constants]
        constants = np.array([self.constants[slots[row]] for row in rows])
        changes: Floats = np.nan_to_num(points.numeric_values[rows] - constants[:, None])
        return changes

    def _track_vectors(self, vectors: Matrix, learn: bool) -> TrackedLabels:
        labels = _run_tracker(vectors * self.axis_weights, self.state, learn)
        noise_mask = labels.novel_mask & (labels.scores > MIN_NOISE_SCORE) & self.allows_noise
        return labels._replace(ids=np.where(noise_mask, -1, self.ids[labels.ids]))


def follow_centers(points: Floats, centers: Floats, variance: float) -> Ints:
    """Return the cluster of each of `points`, as the clusters move on from `centers`. None is noise."""
    k, dimension_count = centers.shape
    state = _TrackerState(
        prototypes=np.zeros_like(centers),
        prototype_offsets=np.arange(k + 1),
        positions=centers.copy(),
        filters=_create_filters(centers, np.zeros_like(centers)),
        variances=np.full(k, variance),
        recent_variances=np.full(k, variance),
        novelty_limits=np.full(k, np.inf),
        idle_counts=np.zeros(k),
        fractions=np.zeros(k),
        diffusion=np.zeros(dimension_count),
    )
    return _run_tracker(points, state, True).ids


def _create_filters(positions: Floats, velocities: Floats) -> Floats:
    """A filter without a velocity starts with an error that grows with its lag."""
    has_velocity = np.array(VELOCITY_GAINS) > 0
    filters = np.empty((*positions.shape, len(POSITION_GAINS), 3))
    filters[..., 0] = positions[..., None]
    filters[..., 1] = velocities[..., None] * has_velocity
    filters[..., 2] = (velocities[..., None] * ~has_velocity) ** 2 / np.array(POSITION_GAINS)
    return filters


def _estimate_velocities(displacements: Matrix, labels: Ints) -> Floats:
    """Return each cluster's movement per record, given its members' `displacements` from its position."""
    velocities = np.zeros((labels.max() + 1, displacements.shape[1]))
    for cluster in range(len(velocities)):
        recent = displacements[labels == cluster][-VELOCITY_RECORDS:]
        if len(recent) == VELOCITY_RECORDS:
            ages = np.arange(VELOCITY_RECORDS)[::-1]
            velocities[cluster] = -(ages @ recent) / (ages @ ages)
    return velocities


def _run_tracker(points: Matrix, state: _TrackerState, learn: bool) -> TrackedLabels:
    """Return labels whose `ids` are the indices of the nearest clusters."""
    count = len(points)
    labels = TrackedLabels(np.empty(count, np.int64), np.empty(count), np.empty(count, np.bool_))
    _track_records(np.require(points, np.float64, ["C", "W"]), state, learn, *labels)
    return labels


def _fit_prototypes(
    points: Floats, weights: Floats, labels: Ints, means: Floats, min_accuracy: float
) -> tuple[list[Floats], Floats]:
    """Return each cluster's prototypes relative to its mean, and each point's squared distance to them."""
    correct_mask = find_nearest_centers(points, means)[0] == labels
    sizes = np.bincount(labels)
    are_means_sufficient = (
        correct_mask.mean() >= min_accuracy
        and (np.bincount(labels, correct_mask) / sizes).min() >= MIN_CENTROID_RECALL
    )
    points_per_prototype = max(POINTS_PER_PROTOTYPE, len(points) // MAX_PROTOTYPES)
    prototypes = []
    squared_distances = np.empty(len(points))
    for cluster, mean in enumerate(means):
        rows = np.flatnonzero(labels == cluster)
        offsets = points[rows] - mean
        count = 1 if are_means_sufficient else len(rows) // points_per_prototype
        centers = np.zeros((1, len(mean)))
        if count > 1 and (count := min(count, len(np.unique(offsets, axis=0)))) > 1:
            centers = kmeans(offsets, count, weights=weights[rows], n_init=1, max_iter=4, seed=0).centers
        prototypes.append(centers)
        squared_distances[rows] = find_nearest_centers(offsets, centers)[1]
        # Distances to fitted prototypes understate those of later records.
        squared_distances[rows] *= (len(rows) + len(centers)) / max(len(rows) - len(centers), 1)
    return prototypes, squared_distances


def _estimate_variances(squared_distances: Floats, labels: Ints, means: Floats) -> Floats:
    """Return each cluster's mean squared distance, shrunk towards that of all clusters so that none is 0."""
    pooled = max(float(squared_distances.mean()), 1e-8 * float(means.var(axis=0).sum())) or 1e-8
    sums = np.bincount(labels, squared_distances)
    variances: Floats = (sums + RADIUS_PRIOR_POINTS * pooled) / (np.bincount(labels) + RADIUS_PRIOR_POINTS)
    return variances


@kernel
def _track_records(
    points: Floats, state: _TrackerState, learn: bool, clusters: Ints, scores: Floats, novel_mask: Bools
) -> None:
    """Assign each point to the nearest cluster that finds it ordinary, or else to that of lowest score."""
    prototypes, offsets, positions, filters, variances, recent_variances, limits = state[:7]
    idle_counts, fractions, diffusion = state[7:]
    dimension_count = points.shape[1]
    has_diffusion = False
    for j in range(dimension_count):
        has_diffusion |= diffusion[j] > 0
    for i in range(len(points)):
        best = 0
        best_prototype = 0
        best_square = math.inf
        best_cost = math.inf
        is_novel = True
        for c in range(len(positions)):
            prototype = offsets[c]
            cost = math.inf
            for p in range(offsets[c], offsets[c + 1]):
                square = 0.0
                for j in range(dimension_count):
                    square += (points[i, j] - positions[c, j] - prototypes[p, j]) ** 2
                if square < cost:
                    cost = square
                    prototype = p
            if not is_novel and cost >= best_cost:
                continue
            square = cost
            axis_variance = variances[c] / dimension_count
            if has_diffusion:
                square = 0.0
                for j in range(dimension_count):
                    residual = points[i, j] - positions[c, j] - prototypes[prototype, j]
                    square += residual**2 / (1 + diffusion[j] * idle_counts[c] / axis_variance)
            is_ordinary = square <= limits[c]
            if not is_ordinary:
                cost = square / variances[c]
            elif idle_counts[c] * fractions[c] > IDLE_INTERVALS:
                cost += 2 * axis_variance * math.log(idle_counts[c] * fractions[c] / IDLE_INTERVALS)
            if (is_ordinary and is_novel) or (is_ordinary != is_novel and cost < best_cost):
                best = c
                best_prototype = prototype
                best_square = square
                best_cost = cost
                is_novel = not is_ordinary
        score = math.sqrt(best_square / max(variances[best], recent_variances[best]))
        clusters[i] = best
        scores[i] = min(score, 3e38)
        novel_mask[i] = is_novel
        if not learn:
            continue
        idle_count = idle_counts[best]
        for c in range(len(positions)):
            idle_counts[c] += 1
        if is_novel:
            continue
        idle_counts[best] = 0
        recent_variances[best] += ERROR_GAIN * (best_square - recent_variances[best])
        for j in range(dimension_count):
            observation = points[i, j] - prototypes[best_prototype, j]
            if offsets[best + 1] - offsets[best] > 1:
                prototypes[best_prototype, j] += PROTOTYPE_GAIN * (observation - positions[best, j])
            uncertainty = diffusion[j] * idle_count
            kalman_gain = uncertainty / (uncertainty + variances[best] / dimension_count)
            lowest_error = math.inf
            for f in range(len(POSITION_GAINS)):
                residual = observation - filters[best, j, f, 0]
                filters[best, j, f, 1] += VELOCITY_GAINS[f] * residual
                filters[best, j, f, 0] += max(POSITION_GAINS[f], kalman_gain) * residual
                filters[best, j, f, 0] += filters[best, j, f, 1]
                filters[best, j, f, 2] += ERROR_GAIN * (residual**2 - filters[best, j, f, 2])
                if filters[best, j, f, 2] < lowest_error:
                    lowest_error = filters[best, j, f, 2]
                    positions[best, j] = filters[best, j, f, 0]
