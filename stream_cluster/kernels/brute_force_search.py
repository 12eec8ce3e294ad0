"""Brute-force nearest-center search.

It runs in float32 on offsets from a nearby origin, so data far from zero keeps its precision. Each point has
its own SIMD lane, so its result is independent of the other points in the batch.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints, Matrix
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kernels.simd import LANES, broadcast, broadcast_like, store_vector, where_less
from stream_cluster.kernels.tiles import GROUP_SIZE, TILE_SIZE, compute_tile_distances
from stream_cluster.kernels.transpose import fill_tile

_MAX_EXPONENT_RANGE = 40
"""The unit is at most 2**40 times the smallest offset, whose square must not underflow in float32."""


class PreparedCenters(NamedTuple):
    """Centers as `(center - origin) / unit`, padded with infinity to a multiple of `GROUP_SIZE` rows."""

    centers: Float32s
    origin: Floats
    unit: float
    is_manhattan: bool


@kernel
def prepare_centers(centers: Floats, origin: Floats, is_manhattan: bool = False) -> PreparedCenters:
    """Shift, scale and pad `centers` (k, d). `origin` (d,) should lie within the bulk of the data."""
    center_count, dimension_count = centers.shape
    exponent_sum = 0
    nonzero_count = 0
    min_exponent = 900
    for c in range(center_count):
        max_offset = 0.0
        for j in range(dimension_count):
            max_offset = max(max_offset, abs(centers[c, j] - origin[j]))
        if max_offset > 0:
            exponent_sum += math.frexp(max_offset)[1]
            nonzero_count += 1
            min_exponent = min(min_exponent, math.frexp(max_offset)[1])
    # The geometric mean of the offsets is robust to one distant center.
    unit = math.ldexp(1.0, min(exponent_sum // max(nonzero_count, 1), min_exponent + _MAX_EXPONENT_RANGE))
    scale = 1.0 / unit
    padded = np.empty(
        ((center_count + GROUP_SIZE - 1) // GROUP_SIZE * GROUP_SIZE, dimension_count), np.float32
    )
    for c in range(len(padded)):
        for j in range(dimension_count):
            padded[c, j] = (centers[c, j] - origin[j]) * scale if c < center_count else np.inf
    return PreparedCenters(padded, origin, unit, bool(is_manhattan))


@inline
def _update_nearest(distances: Any, row: int, best: Any) -> Any:
    return (
        where_less(distances[0], best[0], distances[0], best[0]),
        where_less(distances[1], best[1], distances[1], best[1]),
        where_less(distances[0], best[0], broadcast_like(distances[0], row), best[2]),
        where_less(distances[1], best[1], broadcast_like(distances[0], row), best[3]),
    )


@inline
def search_center_range(
    tile: Float32s, centers: Float32s, center_indices: Any, start: int, stop: int, is_manhattan: bool
) -> Any:
    """Search `centers[start:stop]`, a multiple of `GROUP_SIZE` rows, for each point of `tile`.

    Returns four vectors: the minimum distances of the tile's two halves, then their center indices.
    `center_indices` maps rows of `centers` to the reported indices; None reports the row.
    """
    best = broadcast(np.inf), broadcast(np.inf), broadcast(0), broadcast(0)
    for group in range((stop - start) // GROUP_SIZE):
        c = start + group * GROUP_SIZE
        s0, s1, s2, s3 = compute_tile_distances(tile, 0, centers, (c, c + 1, c + 2, c + 3), is_manhattan)
        n = (
            (c, c + 1, c + 2, c + 3)
            if center_indices is None
            else (center_indices[c], center_indices[c + 1], center_indices[c + 2], center_indices[c + 3])
        )
        best = _update_nearest(s1, n[1], _update_nearest(s0, n[0], best))
        best = _update_nearest(s3, n[3], _update_nearest(s2, n[2], best))
    return best


@kernel
def search_brute_force(
    points: Matrix, prepared_centers: PreparedCenters, nearest_indices: Ints, squared_distances: Floats
) -> None:
    """Write each point's nearest center and its distance, as `find_nearest_centers` returns them."""
    centers, origin, unit, is_manhattan = prepared_centers
    point_count, dimension_count = points.shape
    tile = np.zeros((dimension_count, TILE_SIZE), np.float32)
    results = np.zeros((2, TILE_SIZE), np.float32)
    scale = 1.0 / unit
    for start in range(0, point_count, TILE_SIZE):
        lane_count = min(TILE_SIZE, point_count - start)
        fill_tile(points, start, lane_count, origin, scale, tile)
        best = search_center_range(tile, centers, None, 0, len(centers), is_manhattan)
        for part in range(4):
            store_vector(results, part * LANES, best[part])
        for i in range(lane_count):
            squared_distances[np.uint64(start + i)] = results[0, i] * unit * (1.0 if is_manhattan else unit)
            nearest_indices[np.uint64(start + i)] = results[1, i]


@kernel
def search_tiles(tiles: Floats, centers: Floats, is_manhattan: bool, nearest_indices: Floats) -> None:
    """Write the index of each tiled point's nearest center to `nearest_indices`, computing in float64."""
    last = len(centers) - 1
    for tile in range(len(tiles)):
        infinity = broadcast_like(tiles, np.inf)
        zero = broadcast_like(tiles, 0)
        best = infinity, infinity, zero, zero
        for c in range(0, len(centers), GROUP_SIZE):
            group = c, min(c + 1, last), min(c + 2, last), min(c + 3, last)
            s0, s1, s2, s3 = compute_tile_distances(tiles, tile, centers, group, is_manhattan)
            best = _update_nearest(s1, group[1], _update_nearest(s0, c, best))
            best = _update_nearest(s3, group[3], _update_nearest(s2, group[2], best))
        store_vector(nearest_indices, tile * TILE_SIZE, best[2])
        store_vector(nearest_indices, tile * TILE_SIZE + LANES, best[3])
