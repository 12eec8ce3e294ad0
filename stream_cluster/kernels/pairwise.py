"""Pairwise distances, computed in blocks of rows.

Distances are computed from differences, so duplicates are at exactly 0 and data far from the origin keeps its
precision. Optionally, distances that are large relative to the norms use dot products, which is twice as
fast.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.kernels.dot_products import (
    center_points,
    compute_half_tile_products,
    compute_squared_norms,
    compute_tile_products,
)
from stream_cluster.kernels.jit import inline, lean_kernel
from stream_cluster.kernels.metrics import embed_for_metric
from stream_cluster.kernels.simd import (
    LANES,
    broadcast_like,
    compare_less,
    load_vector,
    multiply_add,
    store_vector,
    vector_sqrt,
)
from stream_cluster.kernels.simd_bytes import count_trailing_zeros
from stream_cluster.kernels.tiles import (
    GROUP_SIZE,
    TILE_SIZE,
    allocate_aligned,
    build_tiles,
    compute_tile_distances,
)

_ROW_BLOCK_BYTES = 2**18
"""A row block of this size stays in the L2 cache while it is used."""
_MIN_DOT_PRODUCT_DIMENSIONS = 12
"""The minimum number of features for which dot products are faster than differences."""
_CANCELLATION_THRESHOLDS = 2.0**-7, 2.0**-10
"""For float32 and float64: a squared distance below this fraction of |x|² + |y|² is recomputed."""


class PairwiseDistances:
    """Computes distances among `points` (n, d) in their dtype. `squared` applies to the Euclidean metric.

    `use_dot_products` allows a relative error of about 1e-12 (1e-5 in float32) in `fill_distances` and
    `iter_row_blocks`.
    """

    def __init__(
        self, points: Matrix, metric: str = "euclidean", squared: bool = False, use_dot_products: bool = False
    ) -> None:
        self.metric = metric
        self.squared = squared
        self.points: NDArray[Any] = np.ascontiguousarray(embed_for_metric(points, metric))
        self.squared_norms: NDArray[Any] | None = None
        if (
            use_dot_products
            and metric in ("euclidean", "cosine")
            and points.shape[1] >= _MIN_DOT_PRODUCT_DIMENSIONS
        ):
            self.points = center_points(self.points)[0]
            self.squared_norms = np.pad(compute_squared_norms(self.points), (0, -len(points) % TILE_SIZE))
        self.tiles = build_tiles(self.points[:, :0] if metric == "precomputed" else self.points)
        self.point_count = len(points)
        self.padded_count = len(self.tiles) * TILE_SIZE
        """The length of a row of distances. Values past `point_count` are undefined."""

    def allocate_rows(self, rows: int) -> NDArray[Any]:
        return allocate_aligned((rows, self.padded_count), self.points.dtype)

    def fill_distances(self, rows: Ints, out: Matrix, slots: Ints, start: int = 0) -> None:
        """Write the distances from point `rows[i]` to `out[slots[i]]`, at least from column `start` on."""
        if self.metric == "precomputed":
            for row, slot in zip(rows, slots, strict=True):
                out[slot, start : self.point_count] = self.points[row, start:] ** (2 if self.squared else 1)
        else:
            self._compute_rows(self.points, rows, out, slots, start, self.squared_norms)

    def iter_row_blocks(
        self, rows: Ints | None = None, upper_triangle: bool = False
    ) -> Iterator[tuple[Ints, Matrix]]:
        """Yield row indices and their distances (len(indices), padded_count), reusing one buffer.

        With `upper_triangle`, the columns before a block's first row are undefined.
        """
        rows = np.arange(self.point_count) if rows is None else rows
        # High-dimensional points are slow to load, so each pass over them serves more rows.
        min_row_count = min(64, max(2 * GROUP_SIZE, self.tiles.shape[1] // 2))
        block_row_count = (
            max(min_row_count, _ROW_BLOCK_BYTES // (self.padded_count * self.points.itemsize))
            // GROUP_SIZE
            * GROUP_SIZE
        )
        row_block = self.allocate_rows(min(block_row_count, len(rows)))
        slots = np.arange(block_row_count)
        for first in range(0, len(rows), block_row_count):
            block_rows = rows[first : first + block_row_count]
            self.fill_distances(
                block_rows, row_block, slots[: len(block_rows)], int(block_rows[0]) if upper_triangle else 0
            )
            yield block_rows, row_block[: len(block_rows)]

    def compute_distances_to(self, others: Matrix) -> Matrix:
        """Return the distances from `others` (m, d) to the points, with shape (m, n)."""
        assert self.squared_norms is None
        others = np.ascontiguousarray(embed_for_metric(others, self.metric), self.points.dtype)
        out = self.allocate_rows(len(others))
        rows = np.arange(len(others))
        self._compute_rows(others, rows, out, rows, 0, None)
        return out[:, : self.point_count]

    def _compute_rows(
        self, points: Matrix, rows: Ints, out: Matrix, slots: Ints, start: int, norms: Matrix | None
    ) -> None:
        take_sqrt = self.metric == "euclidean" and not self.squared
        fill_distance_rows(
            self.tiles,
            start // TILE_SIZE,
            points,
            rows,
            out,
            slots,
            self.metric == "manhattan",
            take_sqrt,
            norms,
        )


def compute_distance_matrix(
    first: Matrix, second: Matrix, metric: str = "euclidean", squared: bool = False
) -> Floats:
    """Return the float64 distance matrix of shape (len(first), len(second))."""
    return np.asarray(
        PairwiseDistances(np.asarray(second, np.float64), metric, squared).compute_distances_to(first),
        np.float64,
    )


def select_points(points: Floats, rows: Ints, metric: str) -> Floats:
    """Return `points[rows]`, or the square submatrix if `metric` is "precomputed"."""
    return points[np.ix_(rows, rows)] if metric == "precomputed" else points.take(rows, axis=0)


@inline
def _store_distances(out: Matrix, output_offset: int, sums: Any, take_sqrt: bool) -> None:
    store_vector(out, output_offset, vector_sqrt(sums[0]) if take_sqrt else sums[0])
    store_vector(out, output_offset + LANES, vector_sqrt(sums[1]) if take_sqrt else sums[1])


@inline
def _store_from_products(
    out: Matrix, output_offset: int, products: Any, norm_sums: Any, threshold: Any, take_sqrt: bool
) -> Any:
    """Store the distances, and return a bit mask of the lanes that lost precision by cancellation."""
    squared_distances = multiply_add(products, broadcast_like(products, -2), norm_sums)
    store_vector(out, output_offset, vector_sqrt(squared_distances) if take_sqrt else squared_distances)
    return compare_less(squared_distances, norm_sums * threshold)


@inline
def _fill_from_products(
    tiles: Matrix,
    tile: int,
    points: Matrix,
    group: Any,
    norms: Matrix,
    out: Matrix,
    row_offsets: Any,
    take_sqrt: bool,
) -> None:
    offset = tile * points.shape[1] * TILE_SIZE
    threshold = broadcast_like(tiles, _CANCELLATION_THRESHOLDS[tiles.itemsize // 8])
    if tiles.itemsize == 8:
        first = compute_half_tile_products(tiles, offset, points, group, points.shape[1])
        second = compute_half_tile_products(tiles, offset + LANES, points, group, points.shape[1])
    else:
        s0, s1, s2, s3 = compute_tile_products(tiles, tile, points, group)
        first = (s0[0], s1[0], s2[0], s3[0])
        second = (s0[1], s1[1], s2[1], s3[1])
    tile_norms = load_vector(norms, tile * TILE_SIZE), load_vector(norms, tile * TILE_SIZE + LANES)
    for n in range(GROUP_SIZE):
        row = np.uint64(group[n])
        row_norm = broadcast_like(tiles, norms[group[n]])
        output_offset = row_offsets[n] + tile * TILE_SIZE
        inexact_mask = _store_from_products(
            out, output_offset, first[n], tile_norms[0] + row_norm, threshold, take_sqrt
        )
        inexact_mask |= (
            _store_from_products(
                out, output_offset + LANES, second[n], tile_norms[1] + row_norm, threshold, take_sqrt
            )
            << LANES
        )
        while inexact_mask:
            lane = count_trailing_zeros(inexact_mask)
            inexact_mask = inexact_mask & (inexact_mask - 1)
            if tile * TILE_SIZE + lane < len(points):
                squared_distance = _compute_squared_distance(points[row], points[tile * TILE_SIZE + lane])
                out.flat[output_offset + lane] = np.sqrt(squared_distance) if take_sqrt else squared_distance


@lean_kernel
def _compute_squared_distance(first: Matrix, second: Matrix) -> Any:
    total = first[0] - first[0]
    for j in range(len(first)):
        total += (first[j] - second[j]) * (first[j] - second[j])
    return total


@lean_kernel
def fill_distance_rows(
    tiles: Matrix,
    start: int,
    points: Matrix,
    rows: Ints,
    out: Matrix,
    slots: Ints,
    is_manhattan: bool,
    take_sqrt: bool,
    norms: Matrix | None,
) -> None:
    """Write the distances from `points[rows]` to `tiles[start:]` into `out[slots]`.

    If the squared `norms` are given, dot products are used.
    """
    last = len(rows) - 1
    row_length = out.shape[1]
    step = 1 + 64 // points.shape[1]  # the number of tiles that fit in the L1 cache
    for first_tile in range(start, len(tiles), step):
        for a in range(0, len(rows), GROUP_SIZE):
            b = min(a + 1, last)
            c = min(a + 2, last)
            d = min(a + 3, last)
            group = rows[a], rows[b], rows[c], rows[d]
            row_offsets = (
                slots[a] * row_length,
                slots[b] * row_length,
                slots[c] * row_length,
                slots[d] * row_length,
            )
            for tile in range(first_tile, min(first_tile + step, len(tiles))):
                if norms is not None:
                    _fill_from_products(tiles, tile, points, group, norms, out, row_offsets, take_sqrt)
                    continue
                sums = compute_tile_distances(tiles, tile, points, group, is_manhattan)
                _store_distances(out, row_offsets[0] + tile * TILE_SIZE, sums[0], take_sqrt)
                _store_distances(out, row_offsets[1] + tile * TILE_SIZE, sums[1], take_sqrt)
                _store_distances(out, row_offsets[2] + tile * TILE_SIZE, sums[2], take_sqrt)
                _store_distances(out, row_offsets[3] + tile * TILE_SIZE, sums[3], take_sqrt)
