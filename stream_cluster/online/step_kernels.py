"""The learning loop: each point is absorbed by the nearest micro-cluster, or creates one if none is near.

All distances in this module are squared.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.core.decay import compute_decay_factor
from stream_cluster.core.schema import stored
from stream_cluster.kernels.brute_force_search import prepare_centers, search_brute_force
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kernels.nearest import (
    LARGE_SEARCH_MIN_CENTERS,
    LARGE_SEARCH_MIN_POINTS,
    LARGE_SEARCH_MIN_VALUES,
    dispatch_search,
)
from stream_cluster.kernels.offsets import add_offset
from stream_cluster.online.micro_clusters import MicroClusters, compute_squared_distances, end_step

STEPS_PER_HALF_LIFE = 8
"""A step spans at most this fraction of a half-life, so that the centers follow drift."""
MIN_TILED_STEP_POINTS = 24
"""A shorter step does not amortize the preparation of a tiled search."""
SEARCH_CHUNK_POINTS = 256
"""Points searched at once. Those that remain when the table fills are searched again."""
MIN_TRIAL_INTERVAL_RECORDS = 128
"""The fewest records between two trial clusters."""
MIN_OUTLIER_RATIO = 2.0
"""A trial point's squared distance exceeds this multiple of its micro-cluster's mean."""


_compute_decay_factor = inline(compute_decay_factor)


@stored("online.step_parameters")
class StepParameters(NamedTuple):
    """The constant inputs of the learning loop."""

    step_size: int
    """The most points that are assigned between two center updates, before any doubling."""
    half_life: float
    is_manhattan: bool
    is_cosine: bool
    has_pool: bool
    """Points beyond the threshold get a row each that absorbs nothing; the caller clusters them per step."""
    has_model_partition: bool
    """Whether to output the cluster ids of the model's partition instead of micro-cluster ids."""
    max_doublings: int = 0
    """How often the step size may double between overflows. Long steps speed up a search of many centers."""
    has_trial_clusters: bool = False
    """Whether an outlying point within the threshold occasionally creates a micro-cluster. This detects a new
    cluster even when noise has inflated the threshold.
    """


@stored("online.step_state")
class StepState(NamedTuple):
    """The variables of the learning loop that persist between calls."""

    row_count: int = 0
    """The rows in use."""
    initial_row_count: int = 0
    """The rows in use at the start of the step."""
    step_point_count: int = 0
    doubling_count: int = 0
    previous_step_size: int = 0
    origin_row: int = 0
    """The heaviest row. The float32 search is centered on it, for precision."""
    start_time: float = 0.0
    """The time to which the stored weights are decayed."""
    next_id: int = 0
    records_until_trial: int = 0
    absorption_threshold: float = 0.0
    """The squared distance within which a micro-cluster absorbs a point."""
    created_count: int = 0
    """The rows created for points beyond the threshold since the last overflow."""
    log_squared_distance_sum: float = 0.0
    """The sum of the log squared distances of those points."""


@kernel
def normalize_rows(points: Floats) -> Floats:
    """Return the rows scaled to unit length. A zero row stays zero."""
    unit_vectors = np.empty(points.shape)
    for i in range(len(points)):
        squared_norm = 0.0
        for j in range(points.shape[1]):
            squared_norm += points[i, j] * points[i, j]
        inverse_norm = 1 / math.sqrt(squared_norm) if squared_norm > 0 else 0.0
        for j in range(points.shape[1]):
            unit_vectors[i, j] = points[i, j] * inverse_norm
    return unit_vectors


@inline
def _compute_squared_distance(points: Matrix, i: int, centers: Floats, row: int) -> float:
    total = 0.0
    for j in range(points.shape[1]):
        total += (points[i, j] - centers[row, j]) * (points[i, j] - centers[row, j])
    return total


def run_steps(
    table: MicroClusters, parameters: StepParameters, state: StepState, backoff_factor: int, *arrays: Any
) -> tuple[int, StepState]:
    """Learn until the points end, the table is full, or a step ends with pooled points.

    `arrays` are the points, weights and times (empty without decay), then two outputs for each point's id and
    squared distance. `backoff_factor` multiplies the trial interval. Returns the number of points learned and
    the new state.
    """
    learned_count, state, requested_count = _learn_steps(table, parameters, state, backoff_factor, 0, *arrays)
    while requested_count:
        points, _, _, assignments, distances = remaining_arrays = [array[learned_count:] for array in arrays]
        search_centers = (
            normalize_rows(table.centers[: state.initial_row_count])
            if parameters.is_cosine
            else table.centers[: state.initial_row_count]
        )
        prepared_centers = prepare_centers(
            search_centers, search_centers[state.origin_row], parameters.is_manhattan
        )
        dispatch_search(
            points[:requested_count],
            search_centers,
            prepared_centers,
            assignments[:requested_count],
            distances[:requested_count],
        )
        additional_count, state, requested_count = _learn_steps(
            table, parameters, state, backoff_factor, requested_count, *remaining_arrays
        )
        learned_count += additional_count
    return learned_count, state


@kernel
def _learn_steps(
    table: MicroClusters,
    parameters: StepParameters,
    state: StepState,
    backoff_factor: int,
    searched_count: int,
    points: Matrix,
    weights: Floats,
    times: Floats,
    assignments: Ints,
    distances: Floats,
) -> tuple[int, StepState, int]:
    """The loop of `run_steps`. Returns the learned count, the state, and a count of points to search.

    The caller runs large searches, so that a small input never compiles them. It then calls again with the
    results in the first `searched_count` entries of `assignments` and `distances`.
    """
    (
        ids,
        sizes,
        row_weights,
        sse,
        last_seen_times,
        centers,
        offset_sums,
        displacements,
        cluster_ids,
        vote_weights,
        reserved_ids,
    ) = table
    (
        row_count,
        initial_row_count,
        step_point_count,
        doubling_count,
        previous_step_size,
        origin_row,
        start_time,
        next_id,
        next_trial,
        threshold,
        created_count,
        log_distance_sum,
    ) = state
    next_trial = next_trial if parameters.has_trial_clusters else len(points)
    capacity, dimension_count = centers.shape
    has_decay = len(times) > 0
    is_euclidean = not (parameters.is_manhattan or parameters.is_cosine)
    output_ids = cluster_ids if parameters.has_model_partition else ids
    columns = np.empty((dimension_count, capacity))
    point = np.empty(dimension_count)
    scan_distances = np.empty(capacity)
    max_step_duration = parameters.half_life / STEPS_PER_HALF_LIFE
    i = 0
    requested_count = 0
    while i < len(points) and row_count < capacity:
        if step_point_count == parameters.step_size << doubling_count or (
            has_decay and times[i] - start_time > max_step_duration
        ):
            if parameters.has_pool and row_count > initial_row_count:
                break
            now = times[i] if has_decay else start_time
            end_step(table, row_count, _compute_decay_factor(now - start_time, parameters.half_life))
            doubling_count = min(
                doubling_count + (row_count >= LARGE_SEARCH_MIN_CENTERS), parameters.max_doublings
            )
            start_time = now
            previous_step_size = step_point_count
            step_point_count = 0
        if not step_point_count:
            initial_row_count = row_count
            origin_row = 0
            for row in range(row_count):
                origin_row = row if row_weights[row] > row_weights[origin_row] else origin_row
        stop = min(i + (parameters.step_size << doubling_count) - step_point_count, len(points))
        for other_point in range(i + 1, stop if has_decay else 0):
            if times[other_point] - start_time > max_step_duration:
                stop = other_point
                break

        is_tiled = initial_row_count > 0 and previous_step_size >= MIN_TILED_STEP_POINTS
        is_large = stop - i >= LARGE_SEARCH_MIN_POINTS and (
            initial_row_count >= LARGE_SEARCH_MIN_CENTERS
            or initial_row_count * dimension_count >= LARGE_SEARCH_MIN_VALUES
        )
        if is_tiled and is_large and i >= searched_count:
            requested_count = stop - i
            break
        search_centers = normalize_rows(centers[:row_count]) if parameters.is_cosine else centers[:row_count]
        prepared_centers = prepare_centers(
            search_centers[: initial_row_count if is_tiled else 0],
            search_centers[origin_row] if is_tiled else point,
            parameters.is_manhattan,
        )
        scan_start = initial_row_count if is_tiled else 0
        for row in range(scan_start, row_count):
            for j in range(dimension_count):
                columns[j, row] = search_centers[row, j]

        first_point = i
        searched_count = max(searched_count, i)
        while i < stop and row_count < capacity:
            if is_tiled and i == searched_count:
                searched_count = min(i + SEARCH_CHUNK_POINTS, stop)
                search_brute_force(
                    points[i:searched_count],
                    prepared_centers,
                    assignments[i:searched_count],
                    distances[i:searched_count],
                )
                for other_point in range(i, searched_count if parameters.is_manhattan else 0):
                    distances[other_point] *= distances[other_point]
            if is_tiled and is_euclidean and not has_decay:
                # Fast path: absorption only, in a loop whose variables fit in registers.
                while i < searched_count:
                    index = np.uint64(i)
                    target = np.uint64(assignments[index])
                    weight = weights[index]
                    if not distances[index] < threshold or (
                        i >= next_trial
                        and distances[index] * row_weights[target] > MIN_OUTLIER_RATIO * sse[target]
                    ):
                        break
                    add_offset(offset_sums, centers, assignments[index], points, i, weight)
                    row_weights[target] += weight
                    sizes[target] += 1
                    sse[target] += weight * distances[index]
                    assignments[index] = output_ids[target]
                    i += 1
                if i == searched_count:
                    continue
            index = np.uint64(i)
            row, distance = (assignments[index], distances[index]) if is_tiled else (-1, np.inf)
            if not distance < threshold or i >= next_trial:
                if is_tiled and is_euclidean:
                    distance = _compute_squared_distance(points, i, centers, row)
                for j in range(dimension_count):
                    point[j] = points[index, j]
                scan_stop = initial_row_count if parameters.has_pool else row_count
                compute_squared_distances(
                    columns, point, scan_start, scan_stop, parameters.is_manhattan, scan_distances
                )
                for other_row in range(scan_start, scan_stop):
                    if scan_distances[other_row] < distance or row < 0:
                        row = other_row
                        distance = scan_distances[other_row]
                distances[index] = distance if row >= 0 else 0.0
                is_outside = distance > threshold or row < 0
                if is_outside or (
                    i >= next_trial and distance * row_weights[row] > MIN_OUTLIER_RATIO * sse[row]
                ):
                    if not is_outside:
                        next_trial = i + MIN_TRIAL_INTERVAL_RECORDS * backoff_factor
                    elif 0 < distance < np.inf:
                        created_count = created_count + 1
                        log_distance_sum = log_distance_sum + math.log(distance)
                    cluster_ids[row_count] = cluster_ids[row] if row >= 0 else -1
                    ids[row_count] = reserved_ids[row_count] = next_id
                    sizes[row_count] = 0
                    row_weights[row_count] = 0.0
                    sse[row_count] = 0.0
                    vote_weights[row_count] = 0.0
                    for j in range(dimension_count):
                        centers[row_count, j] = columns[j, row_count] = point[j]
                        displacements[row_count, j] = 0
                    row = row_count
                    distance = 0.0
                    row_count = row_count + 1
                    next_id = next_id + 1

            target = np.uint64(row)
            weight = weights[index]
            if has_decay:
                weight *= _compute_decay_factor(start_time - times[index], parameters.half_life)
                last_seen_times[target] = times[index]
            assignments[index] = output_ids[target]
            row_weights[target] += weight
            sizes[target] += 1
            sse[target] += weight * (
                distance if is_euclidean else _compute_squared_distance(points, i, centers, row)
            )
            add_offset(offset_sums, centers, row, points, i, weight)
            i += 1
        step_point_count += i - first_point
    next_trial = max(next_trial - i, 0)
    return (
        i,
        StepState(
            row_count,
            initial_row_count,
            step_point_count,
            doubling_count,
            previous_step_size,
            origin_row,
            start_time,
            next_id,
            next_trial,
            threshold,
            created_count,
            log_distance_sum,
        ),
        requested_count,
    )
