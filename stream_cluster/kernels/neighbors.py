"""Exact k-nearest-neighbor search."""

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.kernels.jit import lean_kernel
from stream_cluster.kernels.pairwise import PairwiseDistances
from stream_cluster.kernels.simd import (
    LANES,
    broadcast_like,
    compare_less,
    load_vector,
    reduce_min,
    store_vector,
    where_less,
)
from stream_cluster.kernels.simd_bytes import count_trailing_zeros

_MAX_INSERTION_SORT_NEIGHBORS = 256
"""For more neighbors, partitioning and sorting is faster than insertion sort."""


def find_nearest_neighbors(
    points: Matrix, k: int, metric: str = "euclidean", rows: Ints | None = None
) -> tuple[Ints, Floats]:
    """Return the indices and distances of the k nearest other points, nearest first.

    Both have shape (len(rows), min(k, n - 1)). `rows` selects the query points; the default is all.
    """
    pairwise_distances = PairwiseDistances(
        np.asarray(points, np.float64), metric, squared=metric == "euclidean"
    )
    shape = (
        pairwise_distances.point_count if rows is None else len(rows),
        max(0, min(k, pairwise_distances.point_count - 1)),
    )
    neighbor_indices = np.zeros(shape, np.int64)
    distances = np.full(shape, np.inf)
    processed_count = 0
    minima = np.empty((2 * shape[1] // LANES + 1) * LANES)
    for block_rows, row_block in pairwise_distances.iter_row_blocks(rows) if neighbor_indices.size else ():
        block = slice(processed_count, processed_count + len(block_rows))
        if shape[1] <= _MAX_INSERTION_SORT_NEIGHBORS:
            _select_nearest(
                row_block,
                block_rows,
                pairwise_distances.point_count,
                minima,
                neighbor_indices[block],
                distances[block],
            )
        else:
            row_block[np.arange(len(block_rows)), block_rows] = np.inf
            nearest = np.sort(
                np.argpartition(row_block[:, : pairwise_distances.point_count], shape[1] - 1)[:, : shape[1]]
            )
            order = np.argsort(np.take_along_axis(row_block, nearest, 1), kind="stable")
            neighbor_indices[block] = np.take_along_axis(nearest, order, 1)
            distances[block] = np.take_along_axis(row_block, neighbor_indices[block], 1)
        processed_count += len(block_rows)
    return neighbor_indices, np.sqrt(distances, out=distances) if pairwise_distances.squared else distances


@lean_kernel
def _select_nearest(
    row_block: Matrix, rows: Ints, point_count: int, minima: Floats, neighbor_indices: Ints, distances: Floats
) -> None:
    """Insertion-sort the k smallest distances of each row into `distances` and `neighbor_indices`.

    A row is split into about 2k groups. The k-th smallest group minimum bounds the values that are inserted.
    """
    last = neighbor_indices.shape[1] - 1
    padded_count = row_block.shape[1]
    infinity = broadcast_like(row_block, np.inf)
    one = broadcast_like(row_block, 1)
    zero = broadcast_like(row_block, 0)
    for r in range(len(rows)):
        row_block[r, rows[r]] = np.inf
        for other in range(point_count, padded_count):
            row_block[r, other] = np.inf
        for group in range(0, len(minima), LANES):
            minimum = infinity
            for start in range(r * padded_count + group, (r + 1) * padded_count, len(minima)):
                minimum = where_less(
                    load_vector(row_block, start), minimum, load_vector(row_block, start), minimum
                )
            store_vector(minima, group, minimum)
        bound = 0.0
        for group in range(0, len(minima), LANES):
            group_minima = load_vector(minima, group)
            ranks = zero
            for other in range(len(minima)):
                ranks += where_less(broadcast_like(row_block, minima[other]), group_minima, one, zero)
            bound = max(
                bound,
                -reduce_min(where_less(broadcast_like(row_block, last), ranks, zero, zero - group_minima)),
            )
        bound = bound * (1 + 1e-15) + 1e-300
        inserted_count = 0
        for start in range(0, padded_count, LANES):
            candidate_mask = compare_less(
                load_vector(row_block, r * padded_count + start), broadcast_like(row_block, bound)
            )
            while candidate_mask:
                other = start + count_trailing_zeros(candidate_mask)
                candidate_mask = candidate_mask & (candidate_mask - 1)
                distance = row_block[r, np.uint64(other)]
                index = min(inserted_count, last)
                if distance < distances[r, last]:
                    while index and distances[r, np.uint64(index - 1)] > distance:
                        distances[r, np.uint64(index)] = distances[r, np.uint64(index - 1)]
                        neighbor_indices[r, np.uint64(index)] = neighbor_indices[r, np.uint64(index - 1)]
                        index -= 1
                    distances[r, index] = distance
                    neighbor_indices[r, index] = other
                    bound = min(bound, distances[r, last])
                    inserted_count += 1
