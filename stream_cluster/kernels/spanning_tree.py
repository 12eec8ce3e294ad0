"""The minimum spanning tree, by Prim's algorithm, in memory linear in the number of points."""

from typing import Any, NamedTuple

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix, select_rows
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kernels.metrics import embed_for_metric
from stream_cluster.kernels.simd import (
    LANES,
    broadcast_like,
    load_vector,
    reduce_min,
    store_vector,
    where_less,
)
from stream_cluster.kernels.tiles import add_difference, allocate_aligned, build_tiles

# Rows of the table of points outside the tree: core distance, shortest edge to the tree, its other end, point
# index, column index, and precomputed distance. Indices are floats, since SIMD lanes hold floats.
_CORE, _LENGTH, _PARENT, _POINT, _COLUMN, _PRECOMPUTED = range(6)


class Edges(NamedTuple):
    first: Ints
    second: Ints
    lengths: Floats


def build_spanning_tree(points: Matrix, metric: str = "euclidean", cores: Floats | None = None) -> Edges:
    """Return the n - 1 edges of the minimum spanning tree, shortest first.

    With core distances `cores` (n,), lengths are mutual reachabilities: max(d(a, b), cores[a], cores[b]).
    """
    points = np.ascontiguousarray(embed_for_metric(np.asarray(points, np.float64), metric))
    point_count = len(points)
    power = 2 if metric == "euclidean" else 1
    tiles = build_tiles(points[:, :0] if metric == "precomputed" else points, LANES)
    outside = allocate_aligned((6, len(tiles) * LANES))
    outside[:] = np.inf
    outside[_CORE, :point_count] = 0 if cores is None else cores**power
    outside[_PARENT] = outside[_PRECOMPUTED] = 0
    outside[_POINT] = outside[_COLUMN] = np.arange(outside.shape[1])
    edges = Edges(
        np.empty(point_count - 1, np.int64), np.empty(point_count - 1, np.int64), np.empty(point_count - 1)
    )
    _grow_tree(points, tiles, outside, metric == "manhattan", *edges)
    if power == 2:
        np.sqrt(edges.lengths, out=edges.lengths)
    return select_rows(edges, np.argsort(edges.lengths, kind="stable"))


@inline
def _load_difference(tiles: Floats, offset: int, points: Matrix, row: Any, j: int) -> Any:
    return load_vector(tiles, offset * tiles.shape[1] + j * LANES) - broadcast_like(tiles, points[row, j])


@kernel
def _grow_tree(
    points: Matrix,
    tiles: Floats,
    outside: Floats,
    is_manhattan: bool,
    first: Ints,
    second: Ints,
    lengths: Floats,
) -> None:
    dimension_count = tiles.shape[1]
    row_length = outside.shape[1]
    nearest_column = 0
    infinity = broadcast_like(tiles, np.inf)
    for step in range(len(first)):
        remaining_count = len(first) - step
        added_point = np.uint64(outside[_POINT, nearest_column])
        added_core = broadcast_like(tiles, outside[_CORE, nearest_column])
        for field in range(_COLUMN):
            outside[field, nearest_column] = outside[field, remaining_count]
        for j in range(dimension_count):
            tiles[nearest_column // LANES, j, nearest_column % LANES] = tiles[
                remaining_count // LANES, j, remaining_count % LANES
            ]
        outside[_CORE, remaining_count] = outside[_LENGTH, remaining_count] = np.inf
        for i in range(0 if dimension_count else remaining_count):
            outside[_PRECOMPUTED, i] = points[added_point, np.uint64(outside[_POINT, i])]

        minimum = infinity
        minimum_columns = broadcast_like(tiles, 0)
        parent = broadcast_like(tiles, added_point)
        for offset in range(0, remaining_count, LANES):
            length = (
                broadcast_like(tiles, 0)
                if dimension_count
                else load_vector(outside, _PRECOMPUTED * row_length + offset)
            )
            odd_sum = broadcast_like(tiles, 0)  # a second accumulator hides the addition latency
            for pair in range(dimension_count // 2):
                length = add_difference(
                    _load_difference(tiles, offset, points, added_point, 2 * pair), length, is_manhattan
                )
                odd_sum = add_difference(
                    _load_difference(tiles, offset, points, added_point, 2 * pair + 1), odd_sum, is_manhattan
                )
            if dimension_count % 2:
                length = add_difference(
                    _load_difference(tiles, offset, points, added_point, dimension_count - 1),
                    length,
                    is_manhattan,
                )
            length += odd_sum
            core = load_vector(outside, _CORE * row_length + offset)
            best_length = load_vector(outside, _LENGTH * row_length + offset)
            core = where_less(core, added_core, added_core, core)
            length = where_less(length, core, core, length)
            parents = where_less(
                length, best_length, parent, load_vector(outside, _PARENT * row_length + offset)
            )
            best_length = where_less(length, best_length, length, best_length)
            store_vector(outside, _PARENT * row_length + offset, parents)
            store_vector(outside, _LENGTH * row_length + offset, best_length)
            minimum_columns = where_less(
                best_length, minimum, load_vector(outside, _COLUMN * row_length + offset), minimum_columns
            )
            minimum = where_less(best_length, minimum, best_length, minimum)
        lengths[step] = reduce_min(minimum)
        nearest_column = int(
            reduce_min(where_less(broadcast_like(tiles, lengths[step]), minimum, infinity, minimum_columns))
        )
        first[step] = outside[_PARENT, nearest_column]
        second[step] = outside[_POINT, nearest_column]
