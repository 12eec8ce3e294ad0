"""Nearest-center search in many dimensions: dot products prune, and exact distances decide.

A dot product takes half the operations of a distance, and none for zeros such as those of one-hot columns.
"""

from functools import partial
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Bools, Float32s, Floats, Ints, Matrix
from stream_cluster.kernels.brute_force_search import PreparedCenters
from stream_cluster.kernels.dot_products import (
    add_products,
    compute_squared_norms,
    compute_tile_products,
    estimate_rounding_error,
)
from stream_cluster.kernels.jit import inline, lean_kernel
from stream_cluster.kernels.simd import (
    LANES,
    broadcast,
    compare_less,
    load_vector,
    multiply_add,
    reduce_min,
    store_vector,
    where_less,
)
from stream_cluster.kernels.simd_bytes import count_trailing_zeros
from stream_cluster.kernels.tiles import GROUP_SIZE, TILE_SIZE, allocate_aligned, build_tiles

POINTS_PER_BLOCK = 64


@np.errstate(all="ignore")  # a center whose bound overflows is not pruned
def search_by_dot_products(
    points: Matrix,
    center_count: int,
    prepared_centers: PreparedCenters,
    sparse_columns: Bools,
    nearest_indices: Ints,
    squared_distances: Floats,
) -> None:
    """Euclidean `search_brute_force`. Zeros in the columns of the mask `sparse_columns` (d,) are skipped."""
    centers = prepared_centers.centers[:center_count]
    dimension_count = points.shape[1]
    tiles = build_tiles(-2 * np.pad(centers, [(0, -center_count % (2 * TILE_SIZE)), (0, 0)]))
    scaled_zeros = np.where(sparse_columns, -prepared_centers.origin * (1 / prepared_centers.unit), 0).astype(
        np.float32
    )
    rounding_error = 2 * estimate_rounding_error(dimension_count)
    center_terms = np.full(len(tiles) * TILE_SIZE, np.inf, np.float32)
    center_terms[:center_count] = (
        (1 - rounding_error) * compute_squared_norms(centers)
        - 2 * centers @ scaled_zeros
        - 4 * rounding_error * (scaled_zeros @ scaled_zeros)
    )
    shifted = np.zeros((POINTS_PER_BLOCK, dimension_count), np.float32)
    products = allocate_aligned((POINTS_PER_BLOCK, len(center_terms)), np.float32)
    compute_products: Any = _compute_dense_products
    if sparse_columns.any():
        compute_products = partial(
            _compute_sparse_products,
            scaled_zeros,
            np.empty((POINTS_PER_BLOCK, dimension_count + 1), np.int64),
        )
    for start in range(0, len(points), POINTS_PER_BLOCK):
        block = slice(start, start + POINTS_PER_BLOCK)
        _shift_and_scale(points[block], prepared_centers.origin, 1 / prepared_centers.unit, shifted)
        compute_products(shifted, tiles, products)
        _select_nearest(
            shifted,
            centers,
            products,
            center_terms,
            1 - rounding_error,
            prepared_centers.unit,
            nearest_indices[block],
            squared_distances[block],
        )


@lean_kernel
def _shift_and_scale(points: Matrix, origin: Floats, scale: float, out: Float32s) -> None:
    for i in range(len(points)):
        for j in range(points.shape[1]):
            out[i, j] = (points[i, j] - origin[j]) * scale


@inline
def _store_tile(out: Float32s, row: int, tile: int, halves: Any) -> None:
    store_vector(out, row * out.shape[1] + tile * TILE_SIZE, halves[0])
    store_vector(out, row * out.shape[1] + tile * TILE_SIZE + LANES, halves[1])


@lean_kernel
def _compute_dense_products(points: Float32s, tiles: Float32s, out: Float32s) -> None:
    for tile in range(len(tiles)):
        for i in range(0, POINTS_PER_BLOCK, GROUP_SIZE):
            for n, halves in enumerate(compute_tile_products(tiles, tile, points, (i, i + 1, i + 2, i + 3))):
                _store_tile(out, i + n, tile, halves)


@lean_kernel
def _compute_sparse_products(
    scaled_zeros: Float32s, nonzero_columns: Ints, points: Float32s, tiles: Float32s, out: Float32s
) -> None:
    """Multiply `points - scaled_zeros` by `tiles`.

    A row of the workspace `nonzero_columns` lists a point's nonzero columns; its last element is their count.
    """
    dimension_count = points.shape[1]
    for i in range(POINTS_PER_BLOCK):
        nonzero_count = 0
        for j in range(dimension_count):
            nonzero_columns[i, np.uint64(nonzero_count)] = j
            nonzero_count += points[i, j] != scaled_zeros[j]
        nonzero_columns[i, dimension_count] = nonzero_count
    for tile in range(0, len(tiles), 2):
        for i in range(POINTS_PER_BLOCK):
            a = b = broadcast(0), broadcast(0)
            for n in range(nonzero_columns[i, dimension_count]):
                column = np.uint64(nonzero_columns[i, n])
                offset = (tile * dimension_count + nonzero_columns[i, n]) * TILE_SIZE
                value = points[i, column] - scaled_zeros[column]
                next_offset = offset + dimension_count * TILE_SIZE
                a = add_products(load_vector(tiles, offset), load_vector(tiles, offset + LANES), value, a)
                b = add_products(
                    load_vector(tiles, next_offset), load_vector(tiles, next_offset + LANES), value, b
                )
            _store_tile(out, i, tile, a)
            _store_tile(out, i, tile + 1, b)


@inline
def _compute_squared_distance(points: Float32s, i: int, centers: Float32s, row: int) -> Any:
    """Return one squared distance, computed in SIMD lanes so that it rounds as in the brute-force search."""
    total = broadcast(0)
    for j in range(points.shape[1]):
        offset = broadcast(points[i, j] - centers[np.uint64(row), j])
        total = multiply_add(offset, offset, total)
    return reduce_min(total)


@lean_kernel
def _select_nearest(
    points: Float32s,
    centers: Float32s,
    products: Float32s,
    center_terms: Float32s,
    norm_factor: float,
    unit: float,
    nearest_indices: Ints,
    squared_distances: Floats,
) -> None:
    """Compute exact distances to the centers that the bounds do not prune, and write the nearest.

    `center_terms[c] + products[i, c]` is a lower bound of |x_i − c|² − |x_i|².
    """
    padded_count = len(center_terms)
    for i in range(len(nearest_indices)):
        squared_norm = np.float32(0)
        min_bounds = broadcast(np.inf)
        starts = broadcast(0)
        for j in range(points.shape[1]):
            squared_norm += points[i, j] * points[i, j]
        for start in range(0, padded_count, LANES):
            bounds = load_vector(products, i * padded_count + start) + load_vector(center_terms, start)
            store_vector(products, i * padded_count + start, bounds)
            starts = where_less(bounds, min_bounds, broadcast(start), starts)
            min_bounds = where_less(bounds, min_bounds, bounds, min_bounds)
        above_minimum_mask = compare_less(broadcast(reduce_min(min_bounds)), min_bounds)
        start = reduce_min(
            where_less(broadcast(reduce_min(min_bounds)), min_bounds, broadcast(np.inf), starts)
        )
        first = min(int(start) + count_trailing_zeros(~above_minimum_mask), len(centers) - 1)
        best = first
        minimum = _compute_squared_distance(points, i, centers, first)
        limit = broadcast(minimum - squared_norm * norm_factor + 1e-30 if squared_norm < 1e30 else np.inf)
        for start in range(0, len(centers), LANES):
            candidate_mask = (
                ~compare_less(limit, load_vector(products, i * padded_count + start)) & (1 << LANES) - 1
            )
            while candidate_mask:
                row = start + count_trailing_zeros(candidate_mask)
                candidate_mask = candidate_mask & (candidate_mask - 1)
                if row != first and row < len(centers):
                    squared_distance = _compute_squared_distance(points, i, centers, row)
                    if squared_distance < minimum or (squared_distance == minimum and row < best):
                        best = row
                        minimum = squared_distance
        nearest_indices[i] = best
        squared_distances[i] = minimum * unit * unit
