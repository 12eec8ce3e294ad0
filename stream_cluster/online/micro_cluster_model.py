"""The base class of k-means, FOREL and the agglomerative model: a bounded table of micro-clusters.

Learning proceeds in steps, during which the centers are fixed. A full table ends the step and triggers Ward
merges. Maintenance runs at record counts and times that are independent of batch boundaries; it removes
expired rows and updates the model's partition.
"""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix, concatenate_tables, select_rows
from stream_cluster.core.decay import (
    MICRO_CLUSTER_EXPIRY_HALF_LIVES,
    HalfLife,
    compute_decay_factor,
    compute_expiry_time,
)
from stream_cluster.core.points import Placement, Points, Rescale, Summary
from stream_cluster.core.validation import (
    parse_argument,
    require_one_of,
)
from stream_cluster.errors import InputError
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.online.buffered import BufferedModel
from stream_cluster.online.micro_clusters import (
    MicroClusters,
    assign_cluster_ids,
    end_step,
    find_ward_merges,
    merge_rows,
)
from stream_cluster.online.model import compute_group_centers, create_empty_placement
from stream_cluster.online.roles import ON_ARRIVAL, ROLES, SUMMARY
from stream_cluster.online.step_kernels import StepParameters, StepState, normalize_rows, run_steps
from stream_cluster.option_values import make_choice_parser

DEFAULT_STEP_POINTS = 1024
MAX_STEP_DOUBLINGS = 4
DEFAULT_BUDGET = 1000
REPARTITION_GROWTH_RATIO = 4
"""The stream grows by this factor between partitions that serve only to carry cluster ids."""
MAX_MAINTENANCE_INTERVAL_RECORDS = 1 << 16
OVERFLOW_COST_RECORDS = 4096
NEW_ROW_COST_RECORDS = 64
MAX_BURST_TOKENS = 1 << 18
"""A token bucket limits the time spent on overflows. In units of one learned record, these are the
approximate cost of an overflow, the cost of each row that it merges, and the bucket's capacity.
"""
BACKOFF_INTERVAL_RECORDS = 1 << 16
MAX_BACKOFF_FACTOR = 16
"""Overflow costs and trial intervals are multiplied by the stream's length in such intervals."""

_NO_TIMES = np.empty(0)


class MicroClusterModel(BufferedModel):
    """A model whose state is a `MicroClusters` table of `capacity` rows. See `StepParameters`."""

    def __init__(
        self,
        capacity: int,
        metric: str,
        half_life: HalfLife,
        role: str,
        *,
        step_size: int = DEFAULT_STEP_POINTS,
        max_doublings: int = MAX_STEP_DOUBLINGS,
        has_pool: bool = False,
        has_trial_clusters: bool = False,
    ) -> None:
        super().__init__(half_life)
        require_one_of(ROLES, role=role)
        self.role = role
        self.metric = metric
        self.overflows = 0
        """The number of times that the table was full and micro-clusters were merged."""
        self._metric = parse_argument(
            "metric", metric, make_choice_parser("euclidean", "manhattan", "cosine")
        )
        self._step_parameters = StepParameters(
            step_size=step_size,
            half_life=self._decay_clock.half_life_length,
            is_manhattan=self._metric == "manhattan",
            is_cosine=self._metric == "cosine",
            has_pool=has_pool,
            has_model_partition=role != SUMMARY,
            max_doublings=0 if half_life or has_pool else max_doublings,
            has_trial_clusters=has_trial_clusters,
        )
        self._capacity = capacity
        self._table = MicroClusters.create_empty(capacity, 0)
        self._step_state = StepState()
        self._learned_count = 0
        self._amortized_until = 0
        """The record count at which the cost of all past overflows is amortized."""
        self._start_time = self._now = self._last_maintenance_time = 0.0
        self._next_maintenance_count = 1
        self._next_maintenance_time = math.inf
        self._next_repartition_count = 0
        self._repartition_ratio = 1 if role == ON_ARRIVAL else REPARTITION_GROWTH_RATIO
        self._input_adapter.is_missing_zero = self._step_parameters.is_cosine

    @abstractmethod
    def _compute_partition(self, rows: MicroClusters) -> Ints:
        """Return a label in [0, number of rows) for each row, or -1 for noise."""

    @abstractmethod
    def _enforce_budget(self) -> None:
        """Leave at least one row free. Called whenever a step is ended outside the kernel."""

    def _compute_final_partition(self, rows: MicroClusters) -> Ints:
        """Return the reported partition, which may cost more than those that only carry ids."""
        return self._compute_partition(rows)

    def _refine_table(self) -> None:
        """Hook that maintenance calls after it has updated the partition."""

    def learn(self, points: Points, weights: Floats, times: Floats | None = None) -> Placement:
        ids, squared_distances = self._learn_points(points, weights, times)
        return Placement(
            ids,
            squared_distances / 2
            if self._step_parameters.is_cosine
            else np.sqrt(squared_distances, out=squared_distances),
        )

    def _learn_points(self, points: Points, weights: Floats, times: Floats | None) -> tuple[Ints, Floats]:
        self._prepare_update()
        vectors = self._align_dimensions(points.vectors)
        vectors = (
            normalize_rows(np.ascontiguousarray(vectors, np.float64))
            if self._step_parameters.is_cosine
            else vectors
        )
        point_count = len(vectors)
        start = 0
        times = self._resolve_times(times, point_count)
        ids = np.empty(point_count, np.int64)
        squared_distances = np.empty(point_count)
        while start < point_count:
            stop = min(point_count, start + self._next_maintenance_count - self._learned_count)
            if len(times):
                if times[start] >= self._next_maintenance_time:
                    self._now = float(times[start])
                    self._run_maintenance()
                    continue
                stop = min(stop, max(start + 1, int(times.searchsorted(self._next_maintenance_time))))
            chunk = slice(start, stop)
            arrays = vectors[chunk], weights[chunk], times[chunk], ids[chunk], squared_distances[chunk]
            learned_count, self._step_state = run_steps(
                self._table, self._step_parameters, self._step_state, self._backoff_factor, *arrays
            )
            start = start + learned_count
            self._learned_count = self._learned_count + learned_count
            if len(times) and learned_count:
                self._now = float(times[start - 1])
            if self._learned_count == self._next_maintenance_count:
                self._run_maintenance()
            elif start < stop or self._step_state.row_count == len(self._table.ids):
                self._end_step()
        return ids, squared_distances

    def place(self, points: Points) -> Placement:
        rows, distances = self._find_nearest_rows(points)
        return Placement(np.append(self._get_current_table().ids, -1)[rows], distances)

    def summary(self) -> Summary:
        table = self._get_current_table().copy()
        cluster_ids = table.cluster_ids if self._step_parameters.has_model_partition else table.ids
        return Summary(
            table.ids, table.weights, table.sizes, table.centers, table.mean_squared_distances, cluster_ids
        )

    def merge(self, other: Self) -> None:
        """Add the rows of `other`. Under a half-life in records, its records count as the later ones."""
        if type(other) is not type(self):
            raise InputError(f"other must be a {type(self).__name__}, got a {type(other).__name__}")
        if (other._metric, other._half_life) != (self._metric, self._half_life):
            raise InputError(
                f"other must have metric={self.metric!r} and half_life={self.half_life!r}, "
                f"got {other.metric!r} and {other.half_life!r}"
            )
        other = other._create_finalized_clone()
        if not other._learned_count:
            return
        self._prepare_update()
        if change := self._input_adapter.merge_columns(copy.deepcopy(other._input_adapter)):
            other.rescale(change)
        dimension_count = self._align_dimensions(other._table.centers).shape[1]
        other_rows = other._active_rows.pad_dimensions(dimension_count)
        now = self._merge_clocks(other)
        lag = now - other._now if self._decay_clock.is_time_based else 0.0
        end_step(other_rows, len(other_rows.ids), compute_decay_factor(lag, self._step_parameters.half_life))
        other_rows.last_seen_times[:] += now - lag - other._now
        self._now = now
        self._end_step()
        self._learned_count += other._learned_count
        self.overflows += other.overflows

        first_id = self._step_state.next_id
        next_id = self._step_state.next_id + len(other_rows.ids)
        other_rows.ids[:] = other_rows.reserved_ids[:] = np.arange(first_id, next_id)
        other_rows.cluster_ids[:] = -1
        other_rows.vote_weights[:] = 0
        self._table = concatenate_tables(self._active_rows, other_rows)
        row_count = len(self._table.ids)
        threshold = max(self._step_state.absorption_threshold, other._step_state.absorption_threshold)
        self._update_step_state(
            row_count=row_count, initial_row_count=row_count, next_id=next_id, absorption_threshold=threshold
        )
        self._finish_merge(other)
        self._next_repartition_count = 0
        self._run_maintenance()

    def rescale(self, change: Rescale) -> None:
        self._prepare_update()
        self._end_step()
        if not self._step_state.row_count:
            self._table = MicroClusters.create_empty(self._capacity, 0)
            return
        table = self._table
        rows = self._active_rows
        # The SSE is not stored per column, so it is assumed to scale like the scatter of the centers.
        offsets = rows.centers - np.average(rows.centers, 0, rows.weights)
        old_scatter, new_scatter = (
            rows.weights @ np.square(matrix) for matrix in (offsets, change.apply(offsets, True))
        )
        ratio = float(
            new_scatter.sum() / old_scatter.sum() if old_scatter.sum() else np.mean(change.factor**2)
        )
        self._table = table._replace(
            centers=change.apply(table.centers),
            offset_sums=change.apply(table.offset_sums, differences=True),
            last_displacements=change.apply(table.last_displacements, differences=True),
            sse=table.sse * ratio,
        )
        self._rescale_absorption_threshold(ratio)

    def _compute_dense_centers(self) -> tuple[Ints, Floats]:
        table = self._get_current_table()
        return compute_group_centers(table.centers, table.weights, table.cluster_ids)

    def __getstate__(self) -> dict[str, Any]:
        self._flush_buffer()
        return {name: value for name, value in vars(self).items() if name != "_finalized_table"}

    def _prepare_update(self) -> None:
        self._flush_buffer()
        vars(self).pop("_finalized_table", None)

    def _predict_points(self, points: Points) -> Ints:
        rows = self._find_nearest_rows(points)[0]
        return self._finalized_table.cluster_ids[rows] if len(self._finalized_table.ids) else rows

    def _find_nearest_rows(self, points: Points) -> Placement:
        """Return a placement that holds row indices of the finalized table instead of ids."""
        centers = self._get_current_table().centers
        vectors = points.vectors
        if not len(centers):
            return create_empty_placement(len(points))
        dimension_count = max(centers.shape[1], vectors.shape[1])
        rows, distances = find_nearest_centers(
            _pad_columns(vectors, dimension_count), _pad_columns(centers, dimension_count), self._metric
        )
        return Placement(rows, np.sqrt(distances) if self._metric == "euclidean" else distances)

    def _get_current_table(self) -> MicroClusters:
        self._flush_buffer()
        return self._finalized_table

    @cached_property
    def _finalized_table(self) -> MicroClusters:
        """A copy of the micro-clusters with the current step ended and the partition updated."""
        clone = self._create_finalized_clone()
        clone._update_partition(clone._compute_final_partition)
        return clone._get_reported_rows()

    def _get_reported_rows(self) -> MicroClusters:
        rows = self._active_rows
        return rows if rows.weights.all() else select_rows(rows, rows.weights > 0)

    def _create_finalized_clone(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(self.__getstate__(), _buffer=[])
        clone._table = self._table.copy()
        clone._end_step()
        return clone

    @property
    def _active_rows(self) -> MicroClusters:
        return select_rows(self._table, slice(self._step_state.row_count))

    def _update_step_state(self, **changes: Any) -> None:
        self._step_state = self._step_state._replace(**changes)

    def _merge_rows(self, labels: Ints) -> None:
        row_count = merge_rows(self._table, labels)
        self._update_step_state(row_count=row_count, initial_row_count=row_count)

    def _end_step(self) -> None:
        """Update the centers, decay the weights, remove expired rows and enforce the budget."""
        state = self._step_state
        row_count = state.row_count
        start_time = state.start_time
        step_size = max(state.step_point_count, state.previous_step_size)
        end_step(
            self._table,
            row_count,
            compute_decay_factor(self._now - start_time, self._step_parameters.half_life),
        )
        self._update_step_state(step_point_count=0, previous_step_size=step_size, start_time=self._now)
        if self._half_life:
            expiry_time = compute_expiry_time(
                self._now, self._step_parameters.half_life, MICRO_CLUSTER_EXPIRY_HALF_LIVES
            )
            is_expired = self._table.last_seen_times[:row_count] < expiry_time
            if is_expired.any():
                initial_row_count = int(np.count_nonzero(~is_expired[: state.initial_row_count]))
                self._update_step_state(
                    row_count=merge_rows(self._table, np.where(is_expired, -1, np.arange(row_count))),
                    initial_row_count=initial_row_count,
                )
        self._enforce_budget()
        self._resize_table()
        self._update_step_state(initial_row_count=self._step_state.row_count)

    def _resize_table(self) -> None:
        if len(self._table.ids) != self._capacity:
            free_rows = MicroClusters.create_empty(
                self._capacity - self._step_state.row_count, self._table.centers.shape[1]
            )
            self._table = concatenate_tables(self._active_rows, free_rows)

    def _handle_overflow(self, retained_count: int) -> None:
        """Merge down to `retained_count` rows, and raise the absorption threshold if overflows are frequent.

        The threshold moves to the geometric mean of the squared distances at which rows were created, but at
        most doubles.
        """
        row_count, *_, threshold, created_count, log_distance_sum = self._step_state
        # Under plain Ward costs, distant outliers would hold most rows. Squared weights favor dense regions.
        weights = self._table.weights[:row_count] ** (2 if self._step_parameters.has_trial_clusters else 1)
        self._merge_rows(find_ward_merges(self._table.centers[:row_count], weights, retained_count)[0])
        self._amortized_until = max(
            self._amortized_until, self._learned_count - MAX_BURST_TOKENS * self._backoff_factor
        )
        self._amortized_until += (
            OVERFLOW_COST_RECORDS + NEW_ROW_COST_RECORDS * created_count
        ) * self._backoff_factor
        if created_count and (self._amortized_until > self._learned_count or not threshold):
            self._amortized_until = self._learned_count
            geometric_mean = math.exp(log_distance_sum / created_count)
            threshold = max(threshold, min(geometric_mean, 2 * threshold)) if threshold else geometric_mean
        self._update_step_state(
            absorption_threshold=threshold, created_count=0, log_squared_distance_sum=0.0, doubling_count=0
        )
        self.overflows += 1

    @property
    def _backoff_factor(self) -> int:
        """Grows with the length of a stream without decay, in which each record matters ever less."""
        return (
            1
            if self._half_life
            else min(max(self._next_maintenance_count // BACKOFF_INTERVAL_RECORDS, 1), MAX_BACKOFF_FACTOR)
        )

    def _decay_absorption_threshold(self) -> None:
        """Lower the threshold while a quarter of the table is free, in case clusters got tighter."""
        if self._half_life and self._step_state.row_count < self._capacity * 3 // 4:
            half_life = self._step_parameters.half_life
            decay_factor = compute_decay_factor(
                min(self._now - self._last_maintenance_time, 2 * half_life), half_life
            )
            self._update_step_state(absorption_threshold=self._step_state.absorption_threshold * decay_factor)

    def _run_maintenance(self) -> None:
        self._end_step()
        if self._half_life or self._learned_count >= self._next_repartition_count:
            self._update_partition(self._compute_partition)
            self._next_repartition_count = self._learned_count * self._repartition_ratio
        self._refine_table()
        self._last_maintenance_time = self._now
        interval = (
            self._learned_count
            if self._learned_count < DEFAULT_STEP_POINTS
            else min(self._learned_count // 2, MAX_MAINTENANCE_INTERVAL_RECORDS)
        )
        self._next_maintenance_count = self._learned_count + max(interval, 1)
        duration = self._step_parameters.half_life
        if self.role == SUMMARY and not self._decay_clock.is_time_based:  # it has no partition to update
            duration = max(duration, DEFAULT_STEP_POINTS)
        self._next_maintenance_time = max(self._now + duration, math.nextafter(self._now, math.inf))

    def _update_partition(self, compute_partition: Callable[[MicroClusters], Ints]) -> None:
        if self._step_parameters.has_model_partition and self._step_state.row_count:
            labels = compute_partition(self._active_rows)
            self._update_step_state(next_id=assign_cluster_ids(self._table, labels, self._step_state.next_id))

    def _rescale_absorption_threshold(self, ratio: float) -> None:
        self._update_step_state(
            absorption_threshold=self._step_state.absorption_threshold * ratio,
            created_count=0,
            log_squared_distance_sum=0.0,
        )

    def _finish_merge(self, other: Self) -> None:
        """Hook for when the table holds the rows of both models, before the budget is enforced."""

    def _align_dimensions(self, vectors: Matrix) -> Matrix:
        """Zero-pad `vectors` or the table to the same dimension count, and return the vectors."""
        if vectors.shape[1] > self._table.centers.shape[1]:
            self._table = self._table.pad_dimensions(vectors.shape[1])
        return np.ascontiguousarray(_pad_columns(vectors, self._table.centers.shape[1]))

    def _resolve_times(self, times: Floats | None, point_count: int) -> Floats:
        if not (self._half_life and point_count):
            return _NO_TIMES
        if times is None:
            return self._now + np.arange(1.0, point_count + 1)
        if not self._learned_count:
            self._start_time = self._now = self._last_maintenance_time = float(times[0])
            self._update_step_state(start_time=self._now)
        # After a merge, the model's clock can be later than the stream's.
        return times if times[0] >= self._now else np.maximum(times, self._now)

    def _merge_clocks(self, other: Self) -> float:
        """Return the time of the merged model, and adopt the other's start time if this one is empty."""
        self._decay_clock.advance_to(other._decay_clock)
        if not self._learned_count:
            self._start_time = other._start_time
            self._last_maintenance_time = other._now
            self._update_step_state(start_time=other._now)
            return other._now
        if self._half_life and not self._half_life.is_duration:
            return self._now + max(other._now - other._start_time, other._learned_count)
        return max(self._now, other._now)

    def _to_distance(self, squared_distance: float) -> float:
        """Convert a squared distance to the metric's unit. For unit vectors, 1 - cos = |a - b|² / 2."""
        return squared_distance / 2 if self._step_parameters.is_cosine else math.sqrt(squared_distance)

    def _to_squared_distance(self, distance: float) -> float:
        return 2.0 * distance if self._step_parameters.is_cosine else float(distance) ** 2


def _pad_columns(matrix: Matrix, dimension_count: int) -> Matrix:
    return (
        matrix
        if matrix.shape[1] == dimension_count
        else np.pad(matrix, ((0, 0), (0, dimension_count - matrix.shape[1])))
    )
