"""Online mini-batch k-means with reseeding."""

import math
from typing import Any, Self

import numpy as np

from stream_cluster.batch._seeding import SEEDING_FUNCTIONS
from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Floats, Ints, select_rows
from stream_cluster.core.decay import MICRO_CLUSTER_EXPIRY_HALF_LIVES, HalfLife, compute_expiry_time
from stream_cluster.core.points import Points
from stream_cluster.core.schema import stored
from stream_cluster.core.validation import parse_argument, parse_n_clusters, parse_table_size
from stream_cluster.errors import SettingsError
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.online.budget import compute_retained_count, resolve_budget
from stream_cluster.online.micro_cluster_model import (
    DEFAULT_STEP_POINTS,
    MAX_BURST_TOKENS,
    MicroClusterModel,
)
from stream_cluster.online.micro_clusters import MicroClusters, find_ward_merges
from stream_cluster.online.roles import STANDALONE, SUMMARY, resolve_role
from stream_cluster.online.step_kernels import normalize_rows
from stream_cluster.option_values import make_choice_parser, parse_non_negative_int, parse_positive_int
from stream_cluster.settings import ModelConfig

MIN_WARM_UP_POINTS = 256
"""Seeding waits for this many distinct points, or for 3 per cluster if that is more."""
ABSORPTION_THRESHOLD_RADII = 3
"""A point beyond this many RMS cluster radii from every center becomes a candidate center."""
SPLIT_OFFSET_RADII = 0.03
"""The offset of a split's new center from its parent. A small one gives it about half the points."""


DEFAULT_CLUSTER_COUNT = 8
MAX_SUMMARY_STEP_DOUBLINGS = 3


@stored("online.kmeans")
class MiniBatchKMeans(MicroClusterModel):
    """Mini-batch k-means (Sculley, "Web-scale k-means clustering", 2010).

    A step assigns `batch_size` points to fixed centers, then moves each center to the weighted mean of all
    points ever assigned to it. With `batch_size=1` this is MacQueen's algorithm.

    With `reseed`, candidate centers are created at distant points and by splitting the clusters with the
    largest sum of squared errors (SSE). Ward merges reduce them to `n_clusters` again, so a candidate
    replaces a center when that lowers the SSE. `budget` bounds the points held for seeding, and the centers
    and candidates together. For `role`, see `online.roles`.

    >>> model = MiniBatchKMeans(n_clusters=2)
    >>> model.learn_many([[0.0], [1.0], [10.0], [11.0]])
    >>> sorted(model.summary().centres[:, 0].tolist())
    [0.5, 10.5]
    """

    def __init__(
        self,
        n_clusters: int = DEFAULT_CLUSTER_COUNT,
        batch_size: int | None = None,
        init: Any = "ward",
        reseed: bool = True,
        metric: str = "euclidean",
        half_life: HalfLife = None,
        seed: int = 0,
        budget: int | None = None,
        role: str = STANDALONE,
    ) -> None:
        self.n_clusters = parse_argument("n_clusters", n_clusters, parse_table_size)
        self.batch_size = (
            None if batch_size is None else parse_argument("batch_size", batch_size, parse_positive_int)
        )
        self.init = init if isinstance(init, str) else parse_argument("init", init, _parse_centers)
        self.reseed = reseed
        self.seed = parse_argument("seed", seed, parse_non_negative_int)
        self.budget = None if budget is None else parse_argument("budget", budget, parse_table_size)
        if self.budget:
            parse_n_clusters(self.n_clusters, self.budget)
            capacity = self.budget + 1
            self._candidate_center_count = capacity - self.n_clusters
        else:
            capacity = max(MIN_WARM_UP_POINTS, 3 * self.n_clusters)
            self._candidate_center_count = max(4, self.n_clusters // 8)
        # A summary has many centers: its first distinct points are the seeds, and trial clusters reseed it.
        is_summary = role == SUMMARY
        self._is_seeded = is_summary
        self._next_reseed_count = 0
        self._last_reseed_time = 0.0
        step_size = self.batch_size or max(DEFAULT_STEP_POINTS, 16 * self.n_clusters)
        super().__init__(
            capacity,
            metric,
            half_life,
            role,
            step_size=step_size,
            max_doublings=MAX_SUMMARY_STEP_DOUBLINGS if is_summary else 0,
            has_trial_clusters=is_summary,
        )
        self._repartition_ratio = 1
        if not isinstance(init, str):
            self._initialize_centers(np.array(self.init))
        elif init != "ward":
            parse_argument("init", init, make_choice_parser("ward", *SEEDING_FUNCTIONS))

    @classmethod
    def from_settings(cls, config: ModelConfig) -> Self:
        role = resolve_role(config)
        options: Any = {
            "metric": config.metric,
            "half_life": config.half_life,
            "seed": config.seed,
            "role": role,
        }
        budget = resolve_budget(config)
        if role == SUMMARY:
            batch_size = max(DEFAULT_STEP_POINTS, 2 * budget)
            return cls(compute_retained_count(budget, config.k), batch_size, budget=budget, **options)
        if not config.k:
            return cls(config.budget or DEFAULT_CLUSTER_COUNT, **options)
        if config.k.low < config.k.high:
            raise SettingsError(
                f"k-means under --recluster none needs one -k, not a range: {config.k.low}..{config.k.high}"
            )
        return cls(config.k.high, budget=config.budget, **options)

    def _compute_partition(self, rows: MicroClusters) -> Ints:
        if len(rows.ids) <= self.n_clusters:
            return np.arange(len(rows.ids))
        return find_ward_merges(rows.centers, rows.weights, self.n_clusters)[0]

    def _compute_final_partition(self, rows: MicroClusters) -> Ints:
        if self._is_seeded or len(rows.ids) <= self.n_clusters:
            return self._compute_partition(rows)
        init = self.init
        if init == "ward":
            init = compute_cluster_means(
                rows.centers, rows.weights, _compact_labels(self._compute_partition(rows)), self.n_clusters
            )[0]
        options: Any = {"init": init, "n_init": 1, "max_iter": 10, "tol": 0, "seed": self.seed}
        return kmeans(
            rows.centers, self.n_clusters, weights=rows.weights, metric=self._metric, **options
        ).labels

    def _enforce_budget(self) -> None:
        if self._step_state.row_count < self._capacity:
            return
        if self._is_seeded:
            self._handle_overflow(
                self.n_clusters
                + (
                    self._candidate_center_count // 2
                    if self._step_parameters.has_model_partition and self.reseed
                    else 0
                )
            )
        else:
            self._seed_centers()

    def _seed_centers(self) -> None:
        """End the warm-up, in which each distinct point has a row, by reducing the rows to `n_clusters`."""
        self._update_partition(self._compute_final_partition)
        self._merge_rows(_compact_labels(self._active_rows.cluster_ids))
        self._is_seeded = True
        self._capacity = self.n_clusters + self._candidate_center_count
        self._resize_table()
        self._reset_absorption_threshold()
        self._amortized_until = self._learned_count - MAX_BURST_TOKENS

    def _initialize_centers(self, centers: Floats) -> None:
        if centers.ndim != 2 or len(centers) != self.n_clusters or not np.isfinite(centers).all():
            raise SettingsError(
                f"init must be a seeding method or {self.n_clusters} rows of finite numbers, "
                f"got shape {centers.shape}"
            )
        self._table = MicroClusters.from_centers(centers, 0, math.inf)
        self._table.reserved_ids[:] += len(centers)
        self._table.vote_weights[:] = 1
        self._update_step_state(row_count=len(centers), next_id=2 * len(centers))
        self._seed_centers()

    def _reset_absorption_threshold(self) -> None:
        rows = self._active_rows
        has_estimate = self.reseed and rows.weights.any()
        threshold = (
            ABSORPTION_THRESHOLD_RADII**2 * rows.sse.sum() / rows.weights.sum() if has_estimate else math.inf
        )
        self._update_step_state(
            absorption_threshold=float(threshold), created_count=0, log_squared_distance_sum=0.0
        )

    def _refine_table(self) -> None:
        rows = self._active_rows
        is_half_life_over = self._now - self._last_reseed_time >= self._step_parameters.half_life
        if self._step_parameters.has_trial_clusters:
            self._decay_absorption_threshold()
        elif not self._is_seeded:
            if (
                self._now - self._start_time > self._step_parameters.half_life
                and len(rows.ids) > self.n_clusters
            ):
                self._seed_centers()
        elif (
            self.reseed
            and (is_half_life_over or self._learned_count >= self._next_reseed_count)
            and rows.sse.any()
        ):
            self._next_reseed_count = self._learned_count * 3 // 2
            self._last_reseed_time = self._now
            labels, merge_cost = find_ward_merges(rows.centers, rows.weights, self.n_clusters)
            self._merge_rows(labels)
            self._reset_absorption_threshold()
            self._split_worst_clusters(merge_cost if self._step_state.row_count == self.n_clusters else 0.0)

    def _split_worst_clusters(self, merge_cost: float) -> None:
        """Add a candidate beside each high-SSE center whose SSE exceeds the cost of freeing a center."""
        rows = self._active_rows
        row_count = self._step_state.row_count
        first_id = self._step_state.next_id
        split_rows = np.argsort(-rows.sse, kind="stable")[: self._candidate_center_count // 2]
        split_rows = split_rows[
            (rows.sse[split_rows] > merge_cost) & rows.last_displacements[split_rows].any(axis=1)
        ]
        if not len(split_rows):
            return
        offsets = (
            normalize_rows(rows.last_displacements[split_rows])
            * SPLIT_OFFSET_RADII
            * np.sqrt(rows.mean_squared_distances[split_rows, None])
        )
        new_rows = MicroClusters.from_centers(rows.centers[split_rows] + offsets, first_id, self._now)
        new_rows.cluster_ids[:] = rows.cluster_ids[split_rows]
        for column, new_column in zip(self._table, new_rows, strict=True):
            column[row_count : row_count + len(split_rows)] = new_column
        self._update_step_state(row_count=row_count + len(split_rows), next_id=first_id + len(split_rows))

    def _finish_merge(self, other: Self) -> None:
        if other._is_seeded and not self._is_seeded:
            self._is_seeded = True
            self._capacity = self.n_clusters + self._candidate_center_count
        self._next_reseed_count = 0

    def _predict_points(self, points: Points) -> Ints:
        """Predict a single point without finalizing a clone, if each row is a confirmed cluster."""
        table = self._table
        row_count = self._step_state.row_count
        if (
            len(points) > 1
            or row_count > self.n_clusters
            or self._metric != "euclidean"
            or not self._step_parameters.has_model_partition
        ):
            return super()._predict_points(points)
        cluster_ids = table.cluster_ids[:row_count]
        weights = table.weights[:row_count]
        vector = points.vectors
        expiry_time = compute_expiry_time(
            self._now, self._step_parameters.half_life, MICRO_CLUSTER_EXPIRY_HALF_LIVES
        )
        has_one_row_per_cluster = (
            row_count
            and len(set(cluster_ids.tolist())) == row_count
            and table.vote_weights[:row_count].all()
            and weights.all()
        )
        if (
            not has_one_row_per_cluster
            or vector.shape != (1, table.centers.shape[1])
            or table.last_seen_times[:row_count].min() < expiry_time
        ):
            return super()._predict_points(points)
        offsets = table.centers[:row_count] - vector + table.offset_sums[:row_count] / weights[:, None]
        squared_distances = np.einsum("ij,ij->i", offsets, offsets)
        return cluster_ids[squared_distances == squared_distances.min()].min(keepdims=True)  # type: ignore[no-any-return]

    def _get_reported_rows(self) -> MicroClusters:
        if not self._step_parameters.has_model_partition:
            return super()._get_reported_rows()
        if self._step_state.row_count > self.n_clusters:
            self._merge_rows(_compact_labels(self._active_rows.cluster_ids))
        rows = super()._get_reported_rows()
        return select_rows(rows._replace(ids=rows.cluster_ids), rows.cluster_ids.argsort())


def _parse_centers(centers: Any) -> Any:
    return np.asarray(centers, np.float64).tolist()


def _compact_labels(labels: Ints) -> Ints:
    return np.unique(labels, return_inverse=True)[1]
