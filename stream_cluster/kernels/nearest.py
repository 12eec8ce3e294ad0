"""Nearest-center search for any metric, and the choice among the search methods."""

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.kernels.brute_force_search import PreparedCenters, prepare_centers, search_brute_force
from stream_cluster.kernels.dot_product_search import search_by_dot_products
from stream_cluster.kernels.metrics import embed_for_metric, estimate_median
from stream_cluster.kernels.pivot_search import search_by_pivots
from stream_cluster.kernels.simd import LANES

# Pruning repays its set-up only with many points, and with many centers or many center coordinates.
LARGE_SEARCH_MIN_POINTS = 1024
LARGE_SEARCH_MIN_CENTERS = 384
LARGE_SEARCH_MIN_VALUES = 1 << 13
MIN_SPARSE_FRACTION = 0.75
"""Skipping zeros repays its indexing only if most values are zero."""
MIN_DOT_PRODUCT_DIMENSIONS = 64
"""With fewer dense dimensions, evaluating the bounds costs more than the dot products save."""


def find_nearest_centers(points: Matrix, centers: Matrix, metric: str = "euclidean") -> tuple[Ints, Floats]:
    """Return the index of each point's nearest center (the lowest on ties) and its distance, both (n,).

    The distance is squared for "euclidean", unsquared for "manhattan", and 1 - cos for "cosine".
    """
    nearest_indices = np.empty(len(points), np.int64)
    squared_distances = np.empty(len(points))
    centers = np.ascontiguousarray(embed_for_metric(centers, metric), np.float64)
    prepared_centers = prepare_centers(centers, estimate_median(centers), metric == "manhattan")
    dispatch_search(
        np.ascontiguousarray(embed_for_metric(points, metric)),
        centers,
        prepared_centers,
        nearest_indices,
        squared_distances,
    )
    if (centers == centers[0]).all():
        # Coincident centers give no unit of length, so a distance can leave float32's range.
        rows = np.flatnonzero((squared_distances < np.finfo(np.float32).tiny) | np.isinf(squared_distances))
        offsets = embed_for_metric(points[rows], metric) - centers[0]
        squared_distances[rows] = (np.abs(offsets) if metric == "manhattan" else offsets**2).sum(axis=1)
    return nearest_indices, squared_distances


def dispatch_search(
    points: Matrix,
    centers: Floats,
    prepared_centers: PreparedCenters,
    nearest_indices: Ints,
    squared_distances: Floats,
) -> None:
    """Run the fastest search for the input's shape. All are bitwise equal to `search_brute_force`."""
    center_count, dimension_count = centers.shape
    outputs = (nearest_indices, squared_distances)
    if (
        prepared_centers.is_manhattan
        or len(points) < LARGE_SEARCH_MIN_POINTS
        or (center_count < LARGE_SEARCH_MIN_CENTERS and centers.size < LARGE_SEARCH_MIN_VALUES)
    ):
        return search_brute_force(points, prepared_centers, *outputs)
    zero_fractions = (points[:: len(points) // 32] == 0).mean(axis=0)
    if (
        dimension_count >= MIN_DOT_PRODUCT_DIMENSIONS // 2
        and zero_fractions @ (zero_fractions > 0.5) > MIN_SPARSE_FRACTION * dimension_count
    ):
        return search_by_dot_products(points, center_count, prepared_centers, zero_fractions > 0.5, *outputs)
    if center_count >= LARGE_SEARCH_MIN_CENTERS and search_by_pivots(
        points, centers, prepared_centers, *outputs
    ):
        return None
    # With 16 lanes, the brute-force search is about as fast.
    if dimension_count >= MIN_DOT_PRODUCT_DIMENSIONS and LANES < 16:
        return search_by_dot_products(
            points, center_count, prepared_centers, np.zeros(dimension_count, np.bool_), *outputs
        )
    return search_brute_force(points, prepared_centers, *outputs)
