"""Any Lance-Williams linkage, from one row of distances per merged cluster. A cluster's index is its column.

A merge writes one row and no column, since column writes miss the CPU cache. Every other row replays the
merges that it missed when it is next read. Only recently used rows of singletons are cached.
"""

from typing import NamedTuple

import numpy as np

from stream_cluster.batch._lance_williams import LanceWilliamsCoefficients
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.validation import require_memory
from stream_cluster.kernels.jit import inline
from stream_cluster.kernels.pairwise import PairwiseDistances, fill_distance_rows
from stream_cluster.kernels.simd import (
    LANES,
    broadcast_like,
    compare_less,
    load_vector,
    reduce_min,
    where_less,
)
from stream_cluster.kernels.simd_bytes import count_trailing_zeros
from stream_cluster.kernels.tiles import TILE_SIZE

_ALPHA_U, _ALPHA_V, _OFFSET = range(3)  # the columns of `merge_terms`; the offset is beta·R(U,V)
# Indices into `DistanceRowCache.counters`:
_FREE_COUNT = 0  # the number of free slots
_CACHE_CAPACITY = 1  # how many more singleton rows may be cached
_CLOCK_HAND = 2  # the slot that was last evicted, as in the clock algorithm
_SINGLETON_COUNT = 3
_ACTIVE_COUNT = 4


class _Singletons(NamedTuple):
    """The points that have not merged yet, in the order of `DistanceRowCache.active_clusters`."""

    points: Floats
    """If `tiles` has no features, this is the precomputed distance matrix in its original order."""
    tiles: Floats
    squared_norms: Floats | None
    is_manhattan: bool
    take_sqrt: bool
    distance_buffer: Floats
    requested_rows: Ints


class DistanceRowCache(NamedTuple):
    """A pool of distance rows, indexed by slot."""

    distances: Floats
    slots: Ints
    """The slot of each cluster's row, or -1."""
    replayed_merge_counts: Ints
    """By slot: the number of merges applied to the row."""
    cached_singletons: Ints
    """By slot: the singleton whose row is cached there and may be evicted, or -1."""
    free_slots: Ints
    """A stack of slots."""
    active_clusters: Ints
    """The singletons, followed by the merged clusters."""
    active_indices: Ints
    """The index of each cluster in `active_clusters`."""
    counters: Ints
    merge_terms: Floats
    """By merge."""
    singletons: _Singletons


def create_row_cache(points: Floats, metric: str, squared: bool, max_batch_size: int) -> DistanceRowCache:
    """Return an empty cache for up to `max_batch_size` queries at a time, after checking the memory."""
    point_count = len(points)
    require_memory(
        "this linkage (unlike ward, centroid and single)", point_count, lambda n: 4.25 * n * (n + 512)
    )
    pairwise_distances = PairwiseDistances(
        points if metric == "precomputed" else points.copy(), metric, use_dot_products=True
    )
    cache_capacity = 128 + point_count // 32
    slot_count = max_batch_size + 2 + cache_capacity + point_count // 2
    metric_flags = metric == "manhattan", metric == "euclidean" and not squared
    requested_rows = np.tile(np.arange(max_batch_size), (2, 1))
    return DistanceRowCache(
        pairwise_distances.allocate_rows(slot_count),
        np.full(point_count, -1),
        np.zeros(slot_count, np.int64),
        np.full(slot_count, -1),
        np.arange(slot_count)[::-1].copy(),
        np.arange(point_count),
        np.arange(point_count),
        np.array([slot_count, cache_capacity, 0, point_count, point_count]),
        np.empty((point_count, 3)),
        _Singletons(
            pairwise_distances.points,
            pairwise_distances.tiles,
            pairwise_distances.squared_norms,
            *metric_flags,
            pairwise_distances.allocate_rows(max_batch_size),
            requested_rows,
        ),
    )


@inline
def _apply_lance_williams(
    to_u: float, to_v: float, alpha_u: float, alpha_v: float, offset: float, gamma: float
) -> float:
    sign = gamma if to_u > to_v else -gamma  # in this form, complete linkage is exact
    return (alpha_u + sign) * to_u + ((alpha_v - sign) * to_v + offset)


@inline
def _release_slot(cache: DistanceRowCache, cluster: int) -> None:
    cache.free_slots[cache.counters[_FREE_COUNT]] = cache.slots[cluster]
    cache.slots[cluster] = -1
    cache.counters[_FREE_COUNT] += 1


@inline
def fetch_rows(
    cache: DistanceRowCache,
    clusters: Ints,
    column_count: int,
    first: Ints,
    second: Ints,
    coefficients: LanceWilliamsCoefficients,
) -> None:
    """Give each of `clusters` a row to which the merges (first[i], second[i]) have been applied."""
    (
        distances,
        slots,
        replayed_merge_counts,
        cached_singletons,
        free_slots,
        _,
        active_indices,
        counters,
        merge_terms,
        singletons,
    ) = cache
    for cluster in clusters:
        if slots[cluster] >= 0 and cached_singletons[slots[cluster]] >= 0:
            cached_singletons[slots[cluster]] = -1
            counters[_CACHE_CAPACITY] += 1
    while counters[_CACHE_CAPACITY] < 0:
        clock_hand = counters[_CLOCK_HAND] = (counters[_CLOCK_HAND] + 1) % len(cached_singletons)
        if cached_singletons[clock_hand] >= 0:
            _release_slot(cache, cached_singletons[clock_hand])
            cached_singletons[clock_hand] = -1
            counters[_CACHE_CAPACITY] += 1
    new_row_count = 0
    for cluster in clusters:
        if slots[cluster] < 0:
            counters[_FREE_COUNT] -= 1
            slots[cluster] = free_slots[counters[_FREE_COUNT]]
            singletons.requested_rows[0, new_row_count] = active_indices[cluster]
            new_row_count += 1
        else:
            row = distances[slots[cluster]]
            for step in range(np.uint64(replayed_merge_counts[slots[cluster]]), np.uint64(len(first))):
                u = np.uint64(first[step])
                v = np.uint64(second[step])
                alpha_u = merge_terms[step, _ALPHA_U]
                alpha_v = merge_terms[step, _ALPHA_V]
                offset = merge_terms[step, _OFFSET]
                row[u] = _apply_lance_williams(row[u], row[v], alpha_u, alpha_v, offset, coefficients.gamma)
        replayed_merge_counts[slots[cluster]] = len(first)
    if new_row_count:
        _compute_new_rows(
            cache,
            new_row_count,
            min((column_count + TILE_SIZE - 1) // TILE_SIZE * TILE_SIZE, counters[_SINGLETON_COUNT]),
            coefficients.is_centroid_based,
        )


@inline
def _compute_new_rows(cache: DistanceRowCache, new_row_count: int, length: int, squared: bool) -> None:
    """Compute the requested rows against `length` singletons; copy the rest from the merged rows."""
    distances, slots, _, _, _, active_clusters, _, counters, _, singletons = cache
    points, tiles, norms, is_manhattan, take_sqrt, distance_buffer, requested_rows = singletons
    if tiles.shape[1]:
        searched_tiles = tiles[: (length + TILE_SIZE - 1) // TILE_SIZE]
        fill_distance_rows(
            searched_tiles,
            0,
            points,
            requested_rows[0, :new_row_count],
            distance_buffer,
            requested_rows[1],
            is_manhattan,
            take_sqrt,
            norms,
        )
    for i in range(new_row_count):
        cluster = np.uint64(active_clusters[requested_rows[0, i]])
        row = distances[slots[cluster]]
        for index in range(0 if tiles.shape[1] else length):
            distance = points[cluster, np.uint64(active_clusters[index])]
            distance_buffer[i, index] = distance * distance if squared else distance
        for index in range(length):
            row[np.uint64(active_clusters[index])] = distance_buffer[i, index]
        for index in range(np.uint64(counters[_SINGLETON_COUNT]), np.uint64(counters[_ACTIVE_COUNT])):
            other = np.uint64(active_clusters[index])
            row[other] = distances[np.uint64(slots[other]), cluster]


@inline
def _swap_active(cache: DistanceRowCache, cluster: int, index: int) -> None:
    other = cache.active_clusters[index]
    previous_index = cache.active_indices[cluster]
    cache.active_clusters[previous_index] = other
    cache.active_indices[other] = previous_index
    cache.active_clusters[index] = cluster
    cache.active_indices[cluster] = index


@inline
def _remove_singleton(cache: DistanceRowCache, cluster: int, norms: Floats | None) -> None:
    """Remove `cluster` from the singletons, if it is one, by moving the last singleton to its index."""
    points = cache.singletons.points
    tiles = cache.singletons.tiles
    index = cache.active_indices[cluster]
    if index < cache.counters[_SINGLETON_COUNT]:
        last = cache.counters[_SINGLETON_COUNT] = cache.counters[_SINGLETON_COUNT] - 1
        _swap_active(cache, cluster, last)
        for j in range(tiles.shape[1]):
            tiles[index // TILE_SIZE, j, index % TILE_SIZE] = points[index, j] = points[last, j]
        if norms is not None:
            norms[index] = norms[last]


@inline
def find_nearest_in_row(
    cache: DistanceRowCache, cluster: int, column_count: int, inverse_weights: Floats
) -> tuple[int, float]:
    """Return the nearest neighbor (the lowest on ties) and R = distance / sum of inverse weights."""
    row = cache.distances[cache.slots[cluster]]
    inverse_weight = inverse_weights[cluster]
    inverse_weights[cluster] = np.nan
    minimum = np.inf
    nearest_neighbor = cluster
    infinity = bound = broadcast_like(row, np.inf)
    # In sorted data the nearest neighbor is adjacent, and finding it first avoids most divisions.
    start = cluster // LANES * LANES
    for _ in range((column_count + LANES - 1) // LANES):
        distances = load_vector(row, start)
        scales = load_vector(inverse_weights, start) + broadcast_like(row, inverse_weight)
        if compare_less(distances, bound * scales):
            linkage_distances = distances / scales
            linkage_distances = where_less(linkage_distances, infinity, linkage_distances, infinity)
            linkage_distance = reduce_min(linkage_distances)
            other = start + count_trailing_zeros(
                ~compare_less(broadcast_like(row, linkage_distance), linkage_distances)
            )
            is_nearer = (linkage_distance < minimum) | (
                (linkage_distance == minimum) & (linkage_distance < np.inf) & (other < nearest_neighbor)
            )
            nearest_neighbor = other if is_nearer else nearest_neighbor
            minimum = min(minimum, linkage_distance)
            bound = broadcast_like(row, max(minimum * (1 + 1e-14), 1e-300))
        start = start + LANES if start + LANES < column_count else 0
    inverse_weights[cluster] = inverse_weight
    if column_count < len(cache.slots):  # the row is incomplete
        _release_slot(cache, cluster)
    elif cache.active_indices[cluster] < cache.counters[_SINGLETON_COUNT]:
        cache.cached_singletons[cache.slots[cluster]] = cluster
        cache.counters[_CACHE_CAPACITY] -= 1
    return nearest_neighbor, max(minimum, 0.0)


@inline
def merge_rows(
    cache: DistanceRowCache,
    u: int,
    v: int,
    weight_fractions: tuple[float, float],
    step: int,
    coefficients: LanceWilliamsCoefficients,
) -> None:
    """Merge v into u. `weight_fractions` are their fractions of the joint weight."""
    alpha_u, alpha_v = (
        weight_fractions if coefficients.is_weighted else (coefficients.alpha_u, coefficients.alpha_v)
    )
    row = cache.distances[cache.slots[u]]
    other = cache.distances[cache.slots[v]]
    offset = row[v] * (-alpha_u * alpha_v if coefficients.is_centroid_based else coefficients.beta)
    for s in range(len(cache.slots)):
        row[s] = _apply_lance_williams(row[s], other[s], alpha_u, alpha_v, offset, coefficients.gamma)
    cache.merge_terms[step, _ALPHA_U] = alpha_u
    cache.merge_terms[step, _ALPHA_V] = alpha_v
    cache.merge_terms[step, _OFFSET] = offset
    cache.replayed_merge_counts[cache.slots[u]] = step + 1
    _release_slot(cache, v)
    for cluster in (u, v):
        _remove_singleton(cache, cluster, cache.singletons.squared_norms)
    cache.counters[_ACTIVE_COUNT] -= 1
    _swap_active(cache, v, cache.counters[_ACTIVE_COUNT])
