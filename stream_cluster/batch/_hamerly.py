"""The Euclidean assignment step of k-means with Hamerly's bounds."""

from typing import Any, NamedTuple

import numpy as np

from stream_cluster.batch._assignment import Assignment, ClusterSums, move_point
from stream_cluster.core.arrays import Float32s, Floats, Ints, Matrix
from stream_cluster.kernels.dot_products import (
    compute_squared_norms,
    compute_tile_products,
    estimate_rounding_error,
)
from stream_cluster.kernels.jit import inline, lean_kernel
from stream_cluster.kernels.pairwise import compute_distance_matrix
from stream_cluster.kernels.simd import (
    LANES,
    broadcast,
    load_vector,
    multiply_add,
    store_vector,
    vector_sqrt,
    where_less,
)
from stream_cluster.kernels.tiles import GROUP_SIZE, TILE_SIZE, allocate_aligned
from stream_cluster.kernels.transpose import fill_tile

_GATHER_COST = 24
"""The cost of gathering a tile of points, in evaluations of one center."""
_MAX_CONSECUTIVE_FULL_SCANS = 16
"""Caps the backoff, so that the bounds are tried again as the centers converge."""
_MAX_EAGERLY_TILED_VALUES = 2**18
"""Larger inputs cache their tiles only from the second full scan, which may never come."""
_CANDIDATE_RADIUS_FACTOR = 2.5
"""Centers beyond twice the upper bound cannot be nearest. The excess keeps the lower bounds useful."""


class _CenterGeometry(NamedTuple):
    exact: Floats
    scaled: Float32s
    """`(exact - ClusterSums.origin) / unit`"""
    squared_norms: Float32s
    displacements: Floats
    center_distances: Floats
    safe_radii: Floats
    """Within this distance of a center, no other is nearer."""
    unit: float
    rounding_error: float


class _DistanceBounds(NamedTuple):
    labels: Ints
    upper: Floats
    """An upper bound of each point's distance to its center."""
    lower: Floats
    """A lower bound of its distance to every other center."""


class _Workspace(NamedTuple):
    queues: Ints
    queue_lengths: Ints
    candidates: Ints
    gathered_points: Matrix
    search_results: Float32s


class HamerlyAssignment(Assignment):
    """Prunes points and centers by the triangle inequality (Hamerly, 2010).

    Where pruning saves too little, it backs off to full scans over cached tiles. The search runs in float32
    and near ties are resolved in float64, so the labels are exact.
    """

    def __init__(self, points: Matrix, weights: Floats, k: int) -> None:
        super().__init__(points, weights, k)
        point_count, dimension_count = points.shape
        self._bounds = _DistanceBounds(self.labels, np.empty(point_count), np.empty(point_count))
        queues = np.empty((k, TILE_SIZE), np.int64)
        queue_lengths = np.zeros(k, np.int64)
        candidates = np.arange(k)
        self._workspace = _Workspace(
            queues,
            queue_lengths,
            candidates,
            np.empty((TILE_SIZE, dimension_count), points.dtype),
            np.empty((3, TILE_SIZE), np.float32),
        )
        self._unit = float(np.abs(points[:: point_count // 8 + 1] - self._cluster_sums.origin).max()) or 1.0
        self._tile_cache = allocate_aligned((1, dimension_count, TILE_SIZE), np.float32)
        """A buffer tile for gathered points, optionally followed by the tiles of all points."""
        self._center_distances = np.zeros((k, k))
        self._safe_radii = np.zeros(k)
        self._previous_centers: Floats | None = None
        self._remaining_full_scans = 1
        self._backoff_iterations = 1

    def assign_points(self, centers: Floats) -> bool:
        is_full_scan = self._remaining_full_scans > 0
        tile_count = -(-len(self.points) // TILE_SIZE)
        are_tiles_cached = len(self._tile_cache) > 1
        if not is_full_scan:
            self._center_distances[:] = compute_distance_matrix(centers, centers)
            np.fill_diagonal(self._center_distances, np.inf)
            self._safe_radii = self._center_distances.min(axis=1) / 2
            np.fill_diagonal(self._center_distances, 0)
        elif not are_tiles_cached and (
            self._previous_centers is not None or self.points.size < _MAX_EAGERLY_TILED_VALUES
        ):
            self._tile_cache = allocate_aligned((1 + tile_count, *self._tile_cache.shape[1:]), np.float32)
        with np.errstate(over="ignore"):
            scaled_centers = ((centers - self._cluster_sums.origin) / self._unit).astype(np.float32)
            norms = compute_squared_norms(scaled_centers)
        displacements = np.sqrt(
            compute_squared_norms(
                centers - (centers if self._previous_centers is None else self._previous_centers)
            )
        )
        self._previous_centers = centers
        rounding_error = estimate_rounding_error(centers.shape[1])
        geometry = _CenterGeometry(
            centers,
            scaled_centers,
            norms,
            displacements,
            self._center_distances,
            self._safe_radii,
            self._unit,
            rounding_error,
        )
        change_count, cost = _reassign_points(
            self.points,
            self.weights,
            geometry,
            self._bounds,
            self._cluster_sums,
            self._workspace,
            self._tile_cache,
            is_full_scan,
            are_tiles_cached,
        )
        if is_full_scan:
            self._remaining_full_scans -= 1
        elif cost > tile_count * (len(centers) + 2):
            self._remaining_full_scans = self._backoff_iterations = min(
                3 * self._backoff_iterations, _MAX_CONSECUTIVE_FULL_SCANS
            )
        return change_count > 0


@inline
def _update_top_two(scores: Any, row: int, best: Any) -> Any:
    """Return the updated highest score, second-highest score, and index of the highest."""
    best_score, second_score, best_index = best
    lower_score = where_less(best_score, scores, best_score, scores)
    return (
        where_less(best_score, scores, scores, best_score),
        where_less(second_score, lower_score, lower_score, second_score),
        where_less(best_score, scores, broadcast(row), best_index),
    )


@inline
def _search_tile(
    tiles: Float32s, tile: int, geometry: _CenterGeometry, candidates: Ints, search_results: Float32s
) -> None:
    """Find the nearest center as the maximum of x·c − |c|² / 2 plus its rounding error bound."""
    first = second = broadcast(-np.inf), broadcast(-np.inf), broadcast(candidates[0])
    last = len(candidates) - 1
    half_norm_factor = np.float32((1 - geometry.rounding_error) / 2)
    for g in range(0, len(candidates), GROUP_SIZE):
        b = min(g + 1, last)
        c = min(g + 2, last)
        d = min(g + 3, last)
        group = candidates[g], candidates[b], candidates[c], candidates[d]
        products = compute_tile_products(tiles, tile, geometry.scaled, group)
        for n in range(GROUP_SIZE):
            offset = broadcast(
                half_norm_factor * geometry.squared_norms[np.uint64(group[n])]
                if g + n <= last
                else np.float32(np.inf)
            )
            first = _update_top_two(products[n][0] - offset, group[n], first)
            second = _update_top_two(products[n][1] - offset, group[n], second)
    first_norms = second_norms = broadcast(0)
    for tile_offset in range(
        tile * tiles.shape[1] * TILE_SIZE, (tile + 1) * tiles.shape[1] * TILE_SIZE, TILE_SIZE
    ):
        a = load_vector(tiles, tile_offset)
        b = load_vector(tiles, tile_offset + LANES)
        first_norms = multiply_add(a, a, first_norms)
        second_norms = multiply_add(b, b, second_norms)
    _store_bounds(search_results, 0, first, first_norms, geometry.rounding_error)
    _store_bounds(search_results, LANES, second, second_norms, geometry.rounding_error)


@inline
def _store_bounds(
    search_results: Float32s, offset: int, best: Any, norms: Any, rounding_error: float
) -> None:
    """Store an upper bound for the nearest center, a lower bound for the others, and the nearest's index.

    The error term uses |c|² ≤ 2·|x|² + 2·|x − c|². A squared norm beyond float32's range gives a lower bound
    of 0.
    """
    best_score, second, rows = best
    upper_bound = (norms * broadcast(1 + 5 * rounding_error) - best_score - best_score) * broadcast(
        1 + 6 * rounding_error
    ) + broadcast(1e-30)
    lower_bound = norms * broadcast(1 - rounding_error) - second - second
    lower_bound = where_less(
        norms,
        broadcast(1e30),
        where_less(broadcast(1e34), lower_bound, broadcast(1e34), lower_bound),
        broadcast(0),
    )
    store_vector(search_results, offset, vector_sqrt(upper_bound))
    store_vector(search_results, TILE_SIZE + offset, vector_sqrt(lower_bound))
    store_vector(search_results, 2 * TILE_SIZE + offset, rows)


@lean_kernel
def _reassign_points(
    points: Matrix,
    weights: Floats,
    geometry: _CenterGeometry,
    bounds: _DistanceBounds,
    cluster_sums: ClusterSums,
    workspace: _Workspace,
    tiles: Float32s,
    is_full_scan: bool,
    are_tiles_cached: bool,
) -> tuple[int, int]:
    """Run one assignment step. Return the number of changed labels, and the cost in centers evaluated.

    Points whose bounds overlap are queued by cluster, so that a tile of them shares a few candidate centers.
    """
    exact_centers, _, _, displacements, center_distances, safe_radii, unit, _ = geometry
    labels, upper, lower = bounds
    queues, queue_lengths, candidates, gathered_points, search_results = workspace
    point_count, dimension_count = points.shape
    k = len(exact_centers)
    max_displacement = 0.0
    for c in range(k):
        max_displacement = max(max_displacement, displacements[c])
        candidates[c] = c
    change_count = 0
    cost = 0
    i = 0
    flushed_queue_count = 0
    while i < point_count or not (is_full_scan or flushed_queue_count == k):
        start = i
        tile = 0
        candidate_count = k
        min_pruned_distance = np.inf
        queue_cluster = -1
        if is_full_scan:
            lane_count = min(TILE_SIZE, point_count - i)
            tile = (1 + i // TILE_SIZE) * (len(tiles) > 1)
            i += lane_count
        else:
            while i < point_count and queue_cluster < 0:
                point_index = np.uint64(i)
                label = np.uint64(labels[point_index])
                upper_bound = upper[point_index] + displacements[label]
                lower_bound = lower[point_index] - max_displacement
                upper[point_index] = upper_bound
                lower[point_index] = lower_bound
                lane_count = queue_lengths[label]
                queues[label, np.uint64(lane_count)] = i
                lane_count += not upper_bound < max(lower_bound, safe_radii[label])
                queue_lengths[label] = lane_count
                queue_cluster = int(np.int64(label)) if lane_count == TILE_SIZE else -1
                i += 1
            if queue_cluster < 0:
                queue_cluster = flushed_queue_count
                flushed_queue_count += 1
            lane_count = queue_lengths[queue_cluster]
            queue_lengths[queue_cluster] = 0
            max_upper_bound = 0.0
            candidate_count = 0
            if not lane_count:
                continue
            for lane in range(lane_count):
                point_index = np.uint64(queues[queue_cluster, lane])
                max_upper_bound = max(max_upper_bound, upper[point_index])
                for j in range(dimension_count):
                    gathered_points[lane, j] = points[point_index, j]
            for c in range(k):
                is_candidate = (
                    center_distances[queue_cluster, c] <= _CANDIDATE_RADIUS_FACTOR * max_upper_bound
                )
                candidates[np.uint64(candidate_count)] = c
                candidate_count += is_candidate
                min_pruned_distance = (
                    min_pruned_distance
                    if is_candidate
                    else min(min_pruned_distance, center_distances[queue_cluster, c])
                )
            cost += _GATHER_COST + candidate_count
        if not (is_full_scan and are_tiles_cached):
            fill_tile(
                points if is_full_scan else gathered_points,
                start * is_full_scan,
                lane_count,
                cluster_sums.origin,
                1 / unit,
                tiles[tile],
            )
        _search_tile(tiles, tile, geometry, candidates[:candidate_count], search_results)

        for lane in range(lane_count):
            row = start + lane if is_full_scan else queues[queue_cluster, lane]
            point_index = np.uint64(row)
            best = int(search_results[2, lane])
            upper_bound = search_results[0, lane] * unit
            lower_bound = search_results[1, lane] * unit
            if not upper_bound < lower_bound:
                upper_bound = lower_bound = np.inf
                for c in candidates[:candidate_count]:
                    total = 0.0
                    for j in range(dimension_count):
                        total += (points[point_index, j] - exact_centers[np.uint64(c), j]) ** 2
                    lower_bound = min(lower_bound, max(upper_bound, total))
                    if total < upper_bound:
                        upper_bound = total
                        best = c
                upper_bound = np.sqrt(upper_bound)
                lower_bound = np.sqrt(lower_bound)
            if not is_full_scan:
                lower_bound = min(lower_bound, min_pruned_distance - upper[point_index])
            upper[point_index] = upper_bound
            lower[point_index] = lower_bound
            if best != labels[point_index]:
                move_point(points, row, weights[point_index], labels[point_index], best, cluster_sums)
                labels[point_index] = best
                change_count += 1
    return change_count, cost
