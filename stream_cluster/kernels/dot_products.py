"""Dot products of a few points with a tile of others.

|x − y|² = |x|² + |y|² − 2·x·y takes half the operations of summing squared differences, but its rounding
error is proportional to |x|² + |y|². It is used as a bound, or where that error is known to be small.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_cluster.core.arrays import Matrix
from stream_cluster.kernels.jit import inline
from stream_cluster.kernels.metrics import estimate_median
from stream_cluster.kernels.simd import LANES, broadcast_like, load_vector, multiply_add
from stream_cluster.kernels.tiles import TILE_SIZE


def estimate_rounding_error(dimension_count: int) -> float:
    """Return the float32 error of that expansion as a fraction of |x|² + |y|², input rounding included."""
    return (dimension_count + 16) * 2.0**-23


def center_points(points: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return `points - origin` and `origin`. The subtraction is exact, so ties are preserved.

    A feature is shifted only if all its values are within a factor 2 of the origin (Sterbenz's lemma).
    """
    origin = estimate_median(points).astype(points.dtype)
    for subset in points[:: len(points) // 32 + 1], points:
        if origin.any():
            origin *= (np.abs(subset - origin) <= np.abs(origin) / 2).all(axis=0)
    return points - origin if origin.any() else points, origin


def compute_squared_norms(points: Matrix) -> Matrix:
    return np.asarray(np.einsum("ij,ij->i", points, points))


@inline
def add_products(first: Any, second: Any, value: float, sums: Any) -> Any:
    broadcast_value = broadcast_like(first, value)
    return multiply_add(first, broadcast_value, sums[0]), multiply_add(second, broadcast_value, sums[1])


@inline
def compute_tile_products(tiles: Matrix, tile: int, points: Matrix, rows: Any) -> Any:
    """Return, for each of `GROUP_SIZE` rows of `points`, its products with the tile's two halves."""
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
        s0 = add_products(first, second, points[a, j], s0)
        s1 = add_products(first, second, points[b, j], s1)
        s2 = add_products(first, second, points[c, j], s2)
        s3 = add_products(first, second, points[d, j], s3)
    return s0, s1, s2, s3


@inline
def compute_row_products(tiles: Matrix, tile: int, points: Matrix, row: int) -> Any:
    """Return one row's products with the tile's two halves. Two accumulators hide the addition latency."""
    dimension_count = points.shape[1]
    row_index = np.uint64(row)
    sums = odd_sums = broadcast_like(tiles, 0), broadcast_like(tiles, 0)
    for pair in range(dimension_count // 2):
        offset = (tile * dimension_count + 2 * pair) * TILE_SIZE
        sums = add_products(
            load_vector(tiles, offset), load_vector(tiles, offset + LANES), points[row_index, 2 * pair], sums
        )
        offset += TILE_SIZE
        odd_sums = add_products(
            load_vector(tiles, offset),
            load_vector(tiles, offset + LANES),
            points[row_index, 2 * pair + 1],
            odd_sums,
        )
    if dimension_count % 2:
        offset = (tile * dimension_count + dimension_count - 1) * TILE_SIZE
        sums = add_products(
            load_vector(tiles, offset),
            load_vector(tiles, offset + LANES),
            points[row_index, dimension_count - 1],
            sums,
        )
    return sums[0] + odd_sums[0], sums[1] + odd_sums[1]


@inline
def compute_half_tile_products(
    tiles: Matrix, start: int, points: Matrix, rows: Any, dimension_count: int
) -> Any:
    """Return the products of `GROUP_SIZE` rows with the half tile at flat offset `start`.

    Only the first `dimension_count` features count. In float64, two halves would not fit in the registers.
    """
    a = np.uint64(rows[0])
    b = np.uint64(rows[1])
    c = np.uint64(rows[2])
    d = np.uint64(rows[3])
    s0 = s1 = s2 = s3 = broadcast_like(tiles, 0)
    for j in range(dimension_count):
        half = load_vector(tiles, start + j * TILE_SIZE)
        s0 = multiply_add(half, broadcast_like(half, points[a, j]), s0)
        s1 = multiply_add(half, broadcast_like(half, points[b, j]), s1)
        s2 = multiply_add(half, broadcast_like(half, points[c, j]), s2)
        s3 = multiply_add(half, broadcast_like(half, points[d, j]), s3)
    return s0, s1, s2, s3
