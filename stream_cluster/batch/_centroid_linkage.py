"""Ward and centroid linkage from cluster centroids, in linear memory.

A search prunes most clusters by a float32 bound, and computes exact distances to the rest. The active
clusters occupy the first columns of the tiles.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints
from stream_cluster.kernels.dot_products import (
    compute_row_products,
    compute_squared_norms,
    compute_tile_products,
    estimate_rounding_error,
)
from stream_cluster.kernels.jit import inline, lean_kernel
from stream_cluster.kernels.metrics import estimate_median
from stream_cluster.kernels.simd import LANES, broadcast, compare_less, load_vector, multiply_add
from stream_cluster.kernels.simd_bytes import count_trailing_zeros
from stream_cluster.kernels.tiles import GROUP_SIZE, TILE_SIZE, allocate_aligned, build_tiles

_HALF_NORM, _INVERSE_WEIGHT = range(2)  # the rows of `CentroidLinkageState.bounds`
_SLOPE, _LIMIT = range(2)  # the rows of `CentroidLinkageState.pruning_terms`
_SEED_COLUMN_COUNT = 2
"""This many columns on either side are searched first, since in sorted data they give a tight bound."""


class CentroidLinkageState(NamedTuple):
    """The centroids of the active clusters, and their float32 copies for pruning."""

    centroids: Floats
    inverse_weights: Floats
    """The linkage distance R is the squared distance divided by the sum of two of these."""
    scaled_centroids: Float32s
    """`(centroids - origin) * scale`"""
    tiles: Float32s
    bounds: Float32s
    """By column: a lower bound of half the squared norm, and the inverse weight times `mean_weight`."""
    column_clusters: Ints
    pruning_terms: Float32s
    """For each query cluster, the slope and limit of the bound that a nearer neighbor must pass."""
    origin: Floats
    scale: float
    mean_weight: float
    half_norm_factor: float


def create_centroid_state(
    points: Floats, inverse_weights: Floats, max_batch_size: int
) -> CentroidLinkageState:
    """Return the initial state, which takes ownership of `points` and overwrites it."""
    point_count, dimension_count = points.shape
    origin = estimate_median(points)
    offsets = points - origin
    scale = 2.0**40 / max(offsets.max(), -offsets.min(), 1e-100)
    scaled_centroids = np.multiply(offsets, scale, np.empty(points.shape, np.float32), casting="same_kind")
    tiles = build_tiles(scaled_centroids)
    mean_weight = float(np.mean(1 / inverse_weights))
    half_norm_factor = (1 - estimate_rounding_error(dimension_count)) / 2
    bounds = allocate_aligned((2, len(tiles) * TILE_SIZE), np.float32)
    bounds[:] = np.inf
    bounds[_HALF_NORM, :point_count] = compute_squared_norms(scaled_centroids) * half_norm_factor
    with np.errstate(over="ignore"):
        bounds[_INVERSE_WEIGHT, :point_count] = inverse_weights * mean_weight
    pruning_terms = np.empty((2, max_batch_size), np.float32)
    return CentroidLinkageState(
        points,
        inverse_weights,
        scaled_centroids,
        tiles,
        bounds,
        np.arange(point_count),
        pruning_terms,
        origin,
        scale,
        mean_weight,
        half_norm_factor,
    )


@inline
def _find_candidates(state: CentroidLinkageState, tile: int, products: Any, batch_index: int) -> int:
    """Return a bit mask of the tile's columns that may be nearer than the nearest neighbor so far."""
    bounds = state.bounds
    offset = tile * TILE_SIZE
    candidate_mask = 0
    slope = broadcast(state.pruning_terms[_SLOPE, batch_index])
    limit = broadcast(state.pruning_terms[_LIMIT, batch_index])
    for half_products, start in ((products[0], 0), (products[1], LANES)):
        inverse_weights = load_vector(bounds, bounds.shape[1] + offset + start)
        candidate_mask |= (
            compare_less(
                limit,
                multiply_add(inverse_weights, slope, half_products - load_vector(bounds, offset + start)),
            )
            << start
        )
    return candidate_mask


@lean_kernel
def find_nearest_clusters(
    state: CentroidLinkageState,
    clusters: Ints,
    cluster_columns: Ints,
    column_count: int,
    nearest_neighbors: Ints,
    linkage_distances: Floats,
) -> None:
    """Search the first `column_count` columns. The lowest cluster index wins ties, in any column order."""
    (
        centroids,
        inverse_weights,
        scaled_centroids,
        tiles,
        bounds,
        column_clusters,
        pruning_terms,
        _,
        scale,
        mean_weight,
        _,
    ) = state
    last = len(clusters) - 1
    for i in range(len(clusters)):
        nearest_neighbors[clusters[i]] = clusters[i]
        linkage_distances[clusters[i]] = np.inf
        pruning_terms[_SLOPE, i] = 1
        pruning_terms[_LIMIT, i] = -np.inf
    for tile in range(-1, (column_count + TILE_SIZE - 1) // TILE_SIZE):
        for a in range(0, len(clusters), GROUP_SIZE):
            b = min(a + 1, last)
            c = min(a + 2, last)
            d = min(a + 3, last)
            seed_mask = (1 << 2 * _SEED_COLUMN_COUNT + 1) - 1
            candidate_masks = seed_mask, seed_mask, seed_mask, seed_mask
            if tile >= 0 and a == last:
                candidate_masks = (
                    _find_candidates(
                        state, tile, compute_row_products(tiles, tile, scaled_centroids, clusters[a]), a
                    ),
                    0,
                    0,
                    0,
                )
            elif tile >= 0:
                products = compute_tile_products(
                    tiles, tile, scaled_centroids, (clusters[a], clusters[b], clusters[c], clusters[d])
                )
                candidate_masks = (
                    _find_candidates(state, tile, products[0], a),
                    _find_candidates(state, tile, products[1], b),
                    _find_candidates(state, tile, products[2], c),
                    _find_candidates(state, tile, products[3], d),
                )
            if not candidate_masks[0] | candidate_masks[1] | candidate_masks[2] | candidate_masks[3]:
                continue
            for i in range(a, d + 1):
                candidate_mask = candidate_masks[i - a]
                cluster = np.uint64(clusters[i])
                if not candidate_mask:
                    continue
                minimum = linkage_distances[cluster]
                nearest_neighbor = nearest_neighbors[cluster]
                cluster_column = cluster_columns[cluster]
                start = tile * TILE_SIZE if tile >= 0 else max(cluster_column - _SEED_COLUMN_COUNT, 0)
                while candidate_mask:
                    column = start + count_trailing_zeros(candidate_mask)
                    candidate_mask = candidate_mask & (candidate_mask - 1)
                    if column >= column_count or column == cluster_column:
                        continue
                    other = column_clusters[np.uint64(column)]
                    squared_distance = 0.0
                    if minimum == 0 and other > nearest_neighbor:
                        continue
                    for j in range(centroids.shape[1]):
                        squared_distance += (centroids[cluster, j] - centroids[np.uint64(other), j]) ** 2
                    linkage_distance = squared_distance / (
                        inverse_weights[cluster] + inverse_weights[np.uint64(other)]
                    )
                    nearest_neighbor = (
                        other
                        if (linkage_distance < minimum)
                        | ((linkage_distance == minimum) & (other < nearest_neighbor))
                        else nearest_neighbor
                    )
                    minimum = min(minimum, linkage_distance)
                linkage_distances[cluster] = minimum
                nearest_neighbors[cluster] = nearest_neighbor
                # |x - y|² <= minimum * (1/w(x) + 1/w(y)), with a margin for rounding and underflow.
                distance_limit = minimum * (0.50001 * scale * scale)
                pruning_terms[_SLOPE, i] = max(distance_limit / mean_weight, 1e-30)
                pruning_terms[_LIMIT, i] = (
                    bounds[_HALF_NORM, cluster_column] - distance_limit * inverse_weights[cluster] - 1e-25
                )


@inline
def merge_centroids(
    state: CentroidLinkageState, u: int, v: int, v_fraction: float, cluster_columns: Ints, last: int
) -> None:
    """Merge cluster v, with `v_fraction` of the joint weight, into u. Column `last` replaces v's column."""
    (
        centroids,
        inverse_weights,
        scaled_centroids,
        tiles,
        bounds,
        column_clusters,
        _,
        origin,
        scale,
        mean_weight,
        half_norm_factor,
    ) = state
    column = cluster_columns[u]
    freed_column = cluster_columns[v]
    norm = 0.0
    for j in range(centroids.shape[1]):
        centroids[u, j] += v_fraction * (centroids[v, j] - centroids[u, j])
        scaled_centroids[u, j] = tiles[column // TILE_SIZE, j, column % TILE_SIZE] = scaled_value = (
            centroids[u, j] - origin[j]
        ) * scale
        tiles[freed_column // TILE_SIZE, j, freed_column % TILE_SIZE] = tiles[
            last // TILE_SIZE, j, last % TILE_SIZE
        ]
        norm += scaled_value * scaled_value
    bounds[_HALF_NORM, column] = norm * half_norm_factor
    bounds[_INVERSE_WEIGHT, column] = inverse_weights[u] * mean_weight
    bounds[_HALF_NORM, freed_column] = bounds[_HALF_NORM, last]
    bounds[_INVERSE_WEIGHT, freed_column] = bounds[_INVERSE_WEIGHT, last]
    column_clusters[freed_column] = column_clusters[last]
    bounds[_HALF_NORM, last] = np.inf
    cluster_columns[column_clusters[last]] = freed_column
