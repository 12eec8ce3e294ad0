"""The tiled point layout, and the inner loop of every distance: a few points against a tile, one per lane."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_cluster.core.arrays import Matrix
from stream_cluster.kernels.jit import inline
from stream_cluster.kernels.simd import LANES, broadcast_like, load_vector, multiply_add, vector_abs

TILE_SIZE = 2 * LANES
"""The number of points in a tile, which is stored feature-major."""
GROUP_SIZE = 4
"""The number of points that are compared with a tile in one pass."""


def allocate_aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> NDArray[Any]:
    """Return an uninitialized array aligned to a cache line, so that no vector load straddles two."""
    size = np.dtype(dtype).itemsize * math.prod(shape)
    buffer = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % 64)


def build_tiles(points: Matrix, size: int = TILE_SIZE, dtype: Any = None) -> NDArray[Any]:
    """Feature j of point i is at [i // size, j, i % size]. The last tile is padded with zeros."""
    full_tile_count, remainder = divmod(len(points), size)
    dimension_count = points.shape[1]
    tiles = allocate_aligned(
        (full_tile_count + bool(remainder), dimension_count, size), dtype or points.dtype
    )
    tiles[:full_tile_count] = (
        points[: full_tile_count * size].reshape(full_tile_count, size, dimension_count).transpose(0, 2, 1)
    )
    if remainder:
        tiles[full_tile_count] = 0
        tiles[full_tile_count, :, :remainder] = points[full_tile_count * size :].T
    return tiles


@inline
def add_difference(difference: Any, total: Any, is_manhattan: bool) -> Any:
    return total + vector_abs(difference) if is_manhattan else multiply_add(difference, difference, total)


@inline
def _add_feature(first: Any, second: Any, value: float, sums: Any, is_manhattan: bool) -> Any:
    broadcast_value = broadcast_like(first, value)
    return add_difference(first - broadcast_value, sums[0], is_manhattan), add_difference(
        second - broadcast_value, sums[1], is_manhattan
    )


@inline
def compute_tile_distances(tiles: Matrix, tile: int, points: Matrix, rows: Any, is_manhattan: bool) -> Any:
    """Return the squared Euclidean or Manhattan distances of `GROUP_SIZE` rows to the tile's two halves."""
    dimension_count = points.shape[1]
    a = np.uint64(rows[0])
    b = np.uint64(rows[1])
    c = np.uint64(rows[2])
    d = np.uint64(rows[3])
    s0 = s1 = s2 = s3 = broadcast_like(tiles, 0), broadcast_like(tiles, 0)
    for j in range(dimension_count):
        start = (tile * dimension_count + j) * TILE_SIZE
        first = load_vector(tiles, start)
        second = load_vector(tiles, start + LANES)
        s0 = _add_feature(first, second, points[a, j], s0, is_manhattan)
        s1 = _add_feature(first, second, points[b, j], s1, is_manhattan)
        s2 = _add_feature(first, second, points[c, j], s2, is_manhattan)
        s3 = _add_feature(first, second, points[d, j], s3, is_manhattan)
    return s0, s1, s2, s3
