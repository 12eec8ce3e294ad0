"""Nearest-center search for many points and many centers, pruned by the triangle inequality.

Some centers are pivots, and each center belongs to the Voronoi cell of its nearest pivot. Points are
processed cell by cell, and skip every cell whose boundary is farther than their nearest center so far.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints, Matrix
from stream_cluster.kernels.brute_force_search import PreparedCenters, search_brute_force, search_center_range
from stream_cluster.kernels.jit import inline, kernel, lean_kernel
from stream_cluster.kernels.pairwise import compute_distance_matrix
from stream_cluster.kernels.simd import (
    LANES,
    broadcast,
    compare_less,
    load_vector,
    store_vector,
    vector_sqrt,
    where_less,
)
from stream_cluster.kernels.tiles import GROUP_SIZE, TILE_SIZE, compute_tile_distances
from stream_cluster.kernels.transpose import fill_tile

TRIAL_TILE_COUNT = 6
MAX_MEASURED_FRACTION = 0.7
"""If the trial tiles need distances to a larger fraction of the centers, another search is faster."""


class _VoronoiCells(NamedTuple):
    pivots: Float32s
    pivot_distances: Floats
    """The distances between the pivots."""
    centers: Float32s
    """Sorted by cell."""
    center_indices: Float32s
    cell_offsets: Ints


def search_by_pivots(
    points: Matrix,
    centers: Floats,
    prepared_centers: PreparedCenters,
    nearest_indices: Ints,
    squared_distances: Floats,
) -> bool:
    """Euclidean `search_brute_force`. Returns False (outputs undefined) if pruning is ineffective."""
    cells = _build_cells(
        centers,
        prepared_centers,
        int(math.sqrt(min(len(centers), len(points) / 4)) / 2 / GROUP_SIZE) * GROUP_SIZE,
    )
    search_brute_force(
        points, prepared_centers._replace(centers=cells.pivots), nearest_indices, squared_distances
    )
    order, _ = _sort_by_pivot(nearest_indices, len(cells.pivots), TILE_SIZE)
    pivot_indices = nearest_indices[order[::TILE_SIZE]]
    tiles = order.reshape(-1, TILE_SIZE)
    point_buffers = (
        np.empty((TILE_SIZE, points.shape[1]), points.dtype),
        np.empty((points.shape[1], TILE_SIZE), np.float32),
    )
    scratch = (
        *point_buffers,
        np.empty((len(cells.pivots), TILE_SIZE), np.float32),
        np.empty((2, TILE_SIZE), np.float32),
    )
    trial_tiles = np.arange(TRIAL_TILE_COUNT) * len(tiles) // TRIAL_TILE_COUNT
    distance_count = _search_tiles(
        points,
        tiles[trial_tiles],
        pivot_indices[trial_tiles],
        cells,
        prepared_centers,
        nearest_indices,
        squared_distances,
        *scratch,
    )
    if distance_count > MAX_MEASURED_FRACTION * TRIAL_TILE_COUNT * len(centers):
        return False
    _search_tiles(
        points, tiles, pivot_indices, cells, prepared_centers, nearest_indices, squared_distances, *scratch
    )
    return True


def _build_cells(centers: Floats, prepared_centers: PreparedCenters, half_pivot_count: int) -> _VoronoiCells:
    """Take half of the pivots evenly spaced, and the rest in proportion to squared distance from those."""
    pivot_indices = np.empty(len(centers), np.int64)
    pivot_squared_distances = np.empty(len(centers))
    evenly_spaced_rows = np.arange(half_pivot_count) * len(centers) // half_pivot_count
    search_brute_force(
        centers,
        prepared_centers._replace(centers=prepared_centers.centers[evenly_spaced_rows]),
        pivot_indices,
        pivot_squared_distances,
    )
    cumulative_distances = pivot_squared_distances.cumsum()
    pivot_rows = np.append(
        evenly_spaced_rows,
        cumulative_distances[:-1].searchsorted(
            np.arange(0.5, half_pivot_count) * (cumulative_distances[-1] / half_pivot_count)
        ),
    )
    pivots = prepared_centers.centers[pivot_rows]
    search_brute_force(
        centers, prepared_centers._replace(centers=pivots), pivot_indices, pivot_squared_distances
    )
    rows, cell_offsets = _sort_by_pivot(pivot_indices, len(pivots), GROUP_SIZE)
    pivot_distances = np.ascontiguousarray(compute_distance_matrix(pivots, pivots))
    return _VoronoiCells(
        pivots, pivot_distances, prepared_centers.centers.take(rows, 0), rows.astype(np.float32), cell_offsets
    )


@kernel
def _sort_by_pivot(pivot_indices: Ints, cell_count: int, multiple: int) -> tuple[Ints, Ints]:
    """Return the indices counting-sorted by pivot, and the offset of each cell.

    A cell's last index is repeated to pad its length to a multiple of `multiple`.
    """
    cell_offsets = np.zeros(cell_count + 1, np.int64)
    ends = np.empty(cell_count, np.int64)
    for pivot_index in pivot_indices:
        cell_offsets[np.uint64(pivot_index + 1)] += 1
    for cell in range(cell_count):
        ends[cell] = cell_offsets[cell]
        cell_offsets[cell + 1] = (
            cell_offsets[cell] + (cell_offsets[cell + 1] + multiple - 1) // multiple * multiple
        )
    order = np.empty(cell_offsets[cell_count], np.int64)
    for index in range(len(pivot_indices)):
        pivot_index = np.uint64(pivot_indices[index])
        order[np.uint64(ends[pivot_index])] = index
        ends[pivot_index] += 1
    for cell in range(cell_count):
        for index in range(ends[cell], cell_offsets[cell + 1]):
            order[index] = order[index - 1]
    return order, cell_offsets


@lean_kernel
def _search_tiles(
    points: Matrix,
    tiles: Ints,
    pivot_indices: Ints,
    cells: _VoronoiCells,
    prepared_centers: PreparedCenters,
    nearest_indices: Ints,
    squared_distances: Floats,
    gathered_points: Matrix,
    tile: Float32s,
    distances_to_pivots: Float32s,
    results: Float32s,
) -> int:
    """Search for the points in `tiles`, whose rows each list points of one cell.

    Returns the number of centers evaluated, summed over the tiles.
    """
    pivots, pivot_distances, centers, center_indices, cell_offsets = cells
    _, origin, unit, _ = prepared_centers
    distance_count = 0
    safety_factor = broadcast(0.999)  # a margin, so that rounding never prunes a cell
    for tile_index in range(len(tiles)):
        pivot_index = pivot_indices[tile_index]
        for i in range(TILE_SIZE):
            point = np.uint64(tiles[tile_index, i])
            for j in range(points.shape[1]):
                gathered_points[i, j] = points[point, j]
        fill_tile(gathered_points, 0, TILE_SIZE, origin, 1.0 / unit, tile)
        for c in range(0, len(pivots), GROUP_SIZE):
            sums = compute_tile_distances(tile, 0, pivots, (c, c + 1, c + 2, c + 3), False)
            for n in range(GROUP_SIZE):
                store_vector(distances_to_pivots, (c + n) * TILE_SIZE, sums[n][0])
                store_vector(distances_to_pivots, (c + n) * TILE_SIZE + LANES, sums[n][1])
        own_pivot_distances = (
            load_vector(distances_to_pivots, pivot_index * TILE_SIZE),
            load_vector(distances_to_pivots, pivot_index * TILE_SIZE + LANES),
        )
        best_distances = broadcast(np.inf), broadcast(np.inf)
        first = second = broadcast(np.inf), broadcast(0)
        for step in range(len(pivots)):
            cell = pivot_index if step == 0 else step - (step <= pivot_index)
            double_pivot_distance = broadcast(2 * pivot_distances[pivot_index, cell])
            pruned_mask = compare_less(
                own_pivot_distances[0] + double_pivot_distance * best_distances[0],
                safety_factor * load_vector(distances_to_pivots, cell * TILE_SIZE),
            )
            pruned_mask &= compare_less(
                own_pivot_distances[1] + double_pivot_distance * best_distances[1],
                safety_factor * load_vector(distances_to_pivots, cell * TILE_SIZE + LANES),
            )
            if pruned_mask == (1 << LANES) - 1 or cell_offsets[cell] == cell_offsets[cell + 1]:
                continue
            cell_nearest = search_center_range(
                tile, centers, center_indices, cell_offsets[cell], cell_offsets[cell + 1], False
            )
            first = _select_nearer(first, (cell_nearest[0], cell_nearest[2]))
            second = _select_nearer(second, (cell_nearest[1], cell_nearest[3]))
            best_distances = vector_sqrt(first[0]), vector_sqrt(second[0])
            distance_count += cell_offsets[cell + 1] - cell_offsets[cell]
        for part in range(2):
            store_vector(results, part * TILE_SIZE, first[part])
            store_vector(results, part * TILE_SIZE + LANES, second[part])
        for i in range(TILE_SIZE):
            point = np.uint64(tiles[tile_index, i])
            squared_distances[point] = results[0, i] * unit * unit
            nearest_indices[point] = results[1, i]
    return distance_count


@inline
def _select_nearer(one: Any, other: Any) -> Any:
    """Return the lane-wise minimum of two (squared distance, index) pairs. The lower index wins ties."""
    tied = where_less(other[0], one[0], other[1], where_less(one[1], other[1], one[1], other[1]))
    return where_less(one[0], other[0], one[0], other[0]), where_less(one[0], other[0], one[1], tied)
