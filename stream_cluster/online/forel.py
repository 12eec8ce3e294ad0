"""Sequential FOREL on vectors."""

import math
from typing import Self

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.decay import HalfLife
from stream_cluster.core.schema import stored
from stream_cluster.core.validation import parse_argument, parse_n_clusters, parse_table_size
from stream_cluster.kernels.jit import kernel
from stream_cluster.kernels.neighbors import find_nearest_neighbors
from stream_cluster.online.budget import compute_retained_count, resolve_budget
from stream_cluster.online.micro_cluster_model import (
    DEFAULT_BUDGET,
    MicroClusterModel,
)
from stream_cluster.online.micro_clusters import MicroClusters, compute_squared_distances
from stream_cluster.online.roles import STANDALONE, resolve_role
from stream_cluster.online.sphere_linkage import cluster_spheres, compute_link_threshold
from stream_cluster.online.step_kernels import normalize_rows
from stream_cluster.option_values import parse_positive_float
from stream_cluster.settings import ModelConfig

MAX_POOL_POINTS = 512
"""Rows beyond the budget for points outside every sphere. Covering them takes quadratic time."""
MAX_RADIUS_NEIGHBORS = 4
"""The radius estimate is the median distance to this nearest neighbor."""
MAX_REPEATED_POINTS = 64
"""So few repeated points may each be a cluster. Among more, a repeat only adds weight."""
MAX_OUTLIER_FRACTION = 0.25
"""If at most this fraction of the records caused an overflow, they are background noise, and only the
absorption threshold grows. A radius that covered them would merge the clusters.
"""


MAX_CENTER_ITERATIONS = 20
"""Bounds the mean-shift iterations of one sphere."""


@stored("online.forel")
class Forel(MicroClusterModel):
    """Sequential FOREL (Zagoruiko and Yolkina, 1967): spheres of one radius, centered on their means.

    A point is absorbed by the nearest sphere within `radius`, or else added to a pool that is covered with
    new spheres at the end of the step. Spheres within half a radius of each other merge. The clusters are the
    components of overlapping spheres, or a cut of their spanning tree into `n_clusters`.

    Without `radius`, it is estimated from the first `budget` distinct points, and grows on overflow. For
    `role`, see `online.roles`.

    >>> model = Forel(radius=2.0)
    >>> model.learn_many([[0.0], [1.0], [10.0], [11.0]])
    >>> model.summary().centres[:, 0].tolist()
    [0.5, 10.5]
    """

    options = frozenset({"radius"})

    def __init__(
        self,
        radius: float | None = None,
        n_clusters: int | tuple[int, int] | None = None,
        budget: int = DEFAULT_BUDGET,
        metric: str = "euclidean",
        half_life: HalfLife = None,
        role: str = STANDALONE,
    ) -> None:
        self.radius = None if radius is None else parse_argument("radius", radius, parse_positive_float)
        self.n_clusters = n_clusters
        self.budget = parse_argument("budget", budget, parse_table_size)
        self._k_range = parse_n_clusters(n_clusters, self.budget)
        super().__init__(
            self.budget + (MAX_POOL_POINTS if radius else 1), metric, half_life, role, has_pool=True
        )
        self._squared_radius = self._to_squared_distance(self.radius or 0.0)
        """0 until the radius is estimated."""
        self._learned_at_overflow = 0
        self._update_step_state(absorption_threshold=self._squared_radius)

    @classmethod
    def from_settings(cls, config: ModelConfig) -> Self:
        return cls(
            config.radius,
            config.k,
            resolve_budget(config),
            metric=config.metric,
            half_life=config.half_life,
            role=resolve_role(config),
        )

    @property
    def current_radius(self) -> float:
        """The radius as given, or as estimated so far."""
        rows = self._get_current_table()
        return self._to_distance(self._squared_radius) or self._estimate_radius(rows)

    def _estimate_radius(self, rows: MicroClusters) -> float:
        return estimate_radius(rows.centers, self._metric, rows.sizes)

    def _compute_partition(self, rows: MicroClusters) -> Ints:
        radius = self._to_distance(self._squared_radius) or self._estimate_radius(rows)
        max_chord_length = 1.0 if self._step_parameters.is_cosine else math.inf  # 60 degrees
        link_threshold = self._to_distance(
            compute_link_threshold(
                math.sqrt(self._to_squared_distance(radius)), not self.radius, max_chord_length
            )
            ** 2
        )
        return cluster_spheres(
            rows.centers, self._metric, rows.weights, int(rows.sizes.sum()), link_threshold, self._k_range
        )

    def _enforce_budget(self) -> None:
        row_count = self._step_state.row_count
        pool_start = self._step_state.initial_row_count
        if not self._squared_radius:
            if row_count <= self.budget:
                return
            self._squared_radius = self._to_squared_distance(self._estimate_radius(self._active_rows))
            self._capacity = self.budget + MAX_POOL_POINTS
            pool_start = 0
            if self._squared_radius:
                self._update_step_state(
                    absorption_threshold=self._squared_radius, created_count=0, log_squared_distance_sum=0.0
                )
        if row_count > pool_start:
            self._grow_spheres(pool_start, self._squared_radius)
        if self._step_state.row_count > self.budget:
            has_many_new_spheres = self._step_state.created_count > MAX_OUTLIER_FRACTION * (
                self._learned_count - self._learned_at_overflow
            )
            self._handle_overflow(compute_retained_count(self.budget, self._k_range))
            self._learned_at_overflow = self._learned_count
            if self.radius:
                self._update_step_state(absorption_threshold=self._squared_radius)
            elif has_many_new_spheres or not self._squared_radius:
                self._squared_radius = self._step_state.absorption_threshold

    def _grow_spheres(self, start: int, squared_radius: float) -> None:
        """Cover the rows from `start` with FOREL spheres, and merge the rows of each sphere."""
        rows = slice(start, self._step_state.row_count)
        centers = self._table.centers[rows]
        parameters = self._step_parameters
        labels = np.arange(rows.stop)
        labels[rows] = start + _cover_with_spheres(
            centers, self._table.weights[rows], squared_radius, parameters.is_manhattan, parameters.is_cosine
        )
        self._merge_rows(labels)

    def _refine_table(self) -> None:
        if self._squared_radius:
            self._grow_spheres(0, self._squared_radius / 4)

    def _finish_merge(self, other: Self) -> None:
        self._squared_radius = (
            self._squared_radius if self.radius else max(self._squared_radius, other._squared_radius)
        )
        if self.radius:
            self._update_step_state(absorption_threshold=self._squared_radius)
        if self._squared_radius:
            self._capacity = self.budget + MAX_POOL_POINTS
            self._grow_spheres(0, self._squared_radius / 2)

    def _rescale_absorption_threshold(self, ratio: float) -> None:
        if not self.radius:
            self._squared_radius *= ratio
            super()._rescale_absorption_threshold(ratio)


def estimate_radius(points: Floats, metric: str, sizes: Ints) -> float:
    """Return the median distance to the k-th nearest record, for k up to `MAX_RADIUS_NEIGHBORS`.

    Point i stands for `sizes[i]` records, which are neighbors of each other at distance 0 if there are at
    most `MAX_REPEATED_POINTS`.
    """
    if len(points) < 2:
        return 0.0
    if len(points) > MAX_REPEATED_POINTS:
        sizes = np.ones_like(sizes)
    neighbor_count = int(np.clip(sizes.sum() // 8, 1, MAX_RADIUS_NEIGHBORS))
    neighbors, distances = find_nearest_neighbors(points, min(neighbor_count, len(points) - 1), metric)
    cumulative_counts = np.column_stack([sizes - 1, sizes[neighbors]]).cumsum(axis=1)
    neighbor_ranks = np.minimum((cumulative_counts < neighbor_count).sum(axis=1), distances.shape[1])
    return float(np.median(np.pad(distances, ((0, 0), (1, 0)))[np.arange(len(points)), neighbor_ranks]))


@kernel
def _cover_with_spheres(
    points: Floats, weights: Floats, squared_radius: float, is_manhattan: bool, is_cosine: bool
) -> Ints:
    """Return for each point the row that seeded its sphere.

    A sphere starts at the first uncovered point, and moves to the weighted mean of the uncovered points
    inside it until they no longer change. Unlike `batch.forel`, this is deterministic and runs in the
    learning loop.
    """
    point_count, dimension_count = points.shape
    points = normalize_rows(points) if is_cosine else points
    columns = np.empty((dimension_count, point_count))
    center = np.empty((1, dimension_count))
    squared_distances = np.empty(point_count)
    labels = np.empty(point_count, np.int64)
    for row in range(point_count):
        labels[row] = -1
        for j in range(dimension_count):
            columns[j, row] = points[row, j]
    seed_row = 0
    while seed_row < point_count:
        if labels[seed_row] >= 0:
            seed_row += 1
            continue
        for j in range(dimension_count):
            center[0, j] = points[seed_row, j]
        sphere_label = seed_row
        labels[seed_row] = sphere_label
        for _ in range(MAX_CENTER_ITERATIONS):
            compute_squared_distances(
                columns,
                (normalize_rows(center) if is_cosine else center)[0],
                seed_row,
                point_count,
                is_manhattan,
                squared_distances,
            )
            has_changed = False
            total_weight = 0.0
            for row in range(seed_row + 1, point_count):
                if labels[row] < 0 or labels[row] == sphere_label:
                    label = sphere_label if squared_distances[row] <= squared_radius else -1
                    has_changed = has_changed or label != labels[row]
                    labels[row] = label
            if not has_changed:
                break
            for row in range(seed_row, point_count):
                if labels[row] == sphere_label:
                    total_weight += weights[row]
                    for j in range(dimension_count):
                        center[0, j] += (points[row, j] - center[0, j]) * (weights[row] / total_weight)
    return labels
