"""The state of an agglomeration, with its two operations: nearest-neighbor search and merge."""

from typing import NamedTuple

import numpy as np

from stream_cluster.batch._centroid_linkage import (
    CentroidLinkageState,
    create_centroid_state,
    find_nearest_clusters,
    merge_centroids,
)
from stream_cluster.batch._distance_rows import (
    DistanceRowCache,
    create_row_cache,
    fetch_rows,
    find_nearest_in_row,
    merge_rows,
)
from stream_cluster.batch._lance_williams import LanceWilliamsCoefficients
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kernels.metrics import estimate_median
from stream_cluster.kernels.spanning_tree import Edges
from stream_cluster.kernels.tiles import TILE_SIZE, allocate_aligned

MAX_SEARCH_BATCH_SIZE = 16
"""The maximum number of clusters whose nearest neighbors are searched in one pass."""

# A cluster's index is that of its first point. The rows of `LinkageState.int_table`:
NEAREST_NEIGHBOR = 0
_SEARCHED_AT = 1  # the merge count when the nearest neighbor was found
_CHANGED_AT = 2  # the merge count when the cluster last merged
COLUMN = 3  # its column among the centroids or in a distance row, or -1 once it is merged away
_FIRST = 4  # by merge: U, whose index W takes
_SECOND = 5  # by merge: V
# The rows of `LinkageState.float_table`:
LINKAGE_DISTANCE = 0  # R to the nearest neighbor; when stale, a lower bound for the pairs that it covered
_WEIGHT = 1
_INVERSE_WEIGHT = 2  # R is a distance divided by the sum of two of these; NaN for inactive columns
MERGE_HEIGHT = 3  # by merge
_MIN_SHIFT_RATIO = 1000
"""A feature is shifted if its median is this many median deviations from 0."""
_MIN_RELIABLE_HEIGHT_RATIO = 1e-13
"""If the lowest merge is below this fraction of the highest, all heights are recomputed."""


class LinkageState(NamedTuple):
    """Exactly one of `centroid_state` and `row_cache` is set, and numba compiles only that one's branches."""

    int_table: Ints
    float_table: Floats
    merge_count: Ints
    """Shape (1,): the number of merges so far."""
    centroid_state: CentroidLinkageState | None
    row_cache: DistanceRowCache | None
    coefficients: LanceWilliamsCoefficients


def create_linkage_state(
    points: Floats, weights: Floats, metric: str, coefficients: LanceWilliamsCoefficients, squared: bool
) -> LinkageState:
    """With `squared`, R is the square of a Euclidean distance."""
    point_count = len(points)
    int_table = np.zeros((_SECOND + 1, point_count), np.int64)
    int_table[_SEARCHED_AT] = -1
    int_table[COLUMN] = np.arange(point_count)
    float_table = allocate_aligned((MERGE_HEIGHT + 1, -(-point_count // TILE_SIZE) * TILE_SIZE))
    float_table[LINKAGE_DISTANCE] = 0
    float_table[_WEIGHT, :point_count] = weights
    float_table[_INVERSE_WEIGHT, point_count:] = np.nan
    float_table[_INVERSE_WEIGHT, :point_count] = 0.5 / weights if coefficients.is_ward else 0.5
    centroid_state = row_cache = None
    if coefficients.is_centroid_based and metric != "precomputed":
        centroid_state = create_centroid_state(
            _shift_to_origin(points), float_table[_INVERSE_WEIGHT, :point_count], MAX_SEARCH_BATCH_SIZE
        )
    else:
        row_cache = create_row_cache(points, metric, squared, MAX_SEARCH_BATCH_SIZE)
    return LinkageState(
        int_table, float_table, np.zeros(1, np.int64), centroid_state, row_cache, coefficients
    )


def _shift_to_origin(points: Floats) -> Floats:
    """Return a copy in which only features far from 0 are shifted, which is exact and preserves ties."""
    origin = estimate_median(points)
    return points - np.where(
        np.abs(origin)
        > _MIN_SHIFT_RATIO * estimate_median(np.abs(points[:: len(points) // 32 + 1] - origin)),
        origin,
        0,
    )


def get_merges(state: LinkageState, points: Floats, weights: Floats) -> Edges:
    """Return the merges so far: a point of each cluster, and the linkage distance R."""
    merge_count = state.merge_count[0]
    merges = Edges(
        state.int_table[_FIRST, :merge_count],
        state.int_table[_SECOND, :merge_count],
        state.float_table[MERGE_HEIGHT, :merge_count],
    )
    # A centroid's rounding error is relative to its norm, so it can dominate a much lower merge.
    if state.centroid_state is not None and merge_count:
        min_height = merges.lengths[merges.lengths > 0].min(initial=np.inf)
        if min_height < _MIN_RELIABLE_HEIGHT_RATIO * merges.lengths.max() / (
            weights.sum() if state.coefficients.is_ward else 1
        ):
            _recompute_heights(
                points,
                weights.copy(),
                np.zeros_like(points),
                np.zeros(len(points)),
                state.coefficients.is_ward,
                *merges,
            )
    return merges


@kernel
def _recompute_heights(
    points: Floats,
    weights: Floats,
    offsets: Floats,
    subtree_heights: Floats,
    is_ward: bool,
    first: Ints,
    second: Ints,
    heights: Floats,
) -> None:
    """Recompute `heights` precisely, holding each centroid as an offset from its first point."""
    for step in range(len(first)):
        u = first[step]
        v = second[step]
        squared_distance = 0.0
        v_fraction = weights[v] / (weights[u] + weights[v])
        for j in range(points.shape[1]):
            difference = (points[v, j] - points[u, j]) + (offsets[v, j] - offsets[u, j])
            squared_distance += difference * difference
            offsets[u, j] += v_fraction * difference
        heights[step] = subtree_heights[u] = (
            max(2 * weights[u] * v_fraction * squared_distance, subtree_heights[u], subtree_heights[v])
            if is_ward
            else squared_distance
        )
        weights[u] += weights[v]


@inline
def is_stale(int_table: Ints, cluster: int) -> bool:
    """Return whether `cluster` or its cached nearest neighbor has merged since the search."""
    changed_at = max(
        int_table[_CHANGED_AT, cluster], int_table[_CHANGED_AT, int_table[NEAREST_NEIGHBOR, cluster]]
    )
    return bool(changed_at > int_table[_SEARCHED_AT, cluster])


@inline
def search_or_merge(state: LinkageState, clusters: Ints, column_count: int, is_merge: bool) -> None:
    """Find the nearest neighbors of `clusters` among at least the first `column_count` columns.

    With `is_merge`, merge the two `clusters` (U, V) instead. The caller has stored the `MERGE_HEIGHT`.
    """
    _dispatch_operation(state, state.centroid_state, state.row_cache, clusters, column_count, is_merge)


@inline
def _dispatch_operation(
    state: LinkageState,
    centroid_state: CentroidLinkageState | None,
    row_cache: DistanceRowCache | None,
    clusters: Ints,
    column_count: int,
    is_merge: bool,
) -> None:
    int_table = state.int_table
    float_table = state.float_table
    coefficients = state.coefficients
    step = state.merge_count[0]
    active_count = int_table.shape[1] - step
    if row_cache is not None:
        fetch_rows(
            row_cache, clusters, column_count, int_table[_FIRST, :step], int_table[_SECOND], coefficients
        )
    if not is_merge:
        if centroid_state is not None:
            find_nearest_clusters(
                centroid_state,
                clusters,
                int_table[COLUMN],
                min(column_count, active_count),
                int_table[NEAREST_NEIGHBOR],
                float_table[LINKAGE_DISTANCE],
            )
        for cluster in clusters:
            int_table[_SEARCHED_AT, cluster] = step
            if row_cache is not None:
                nearest = find_nearest_in_row(row_cache, cluster, column_count, float_table[_INVERSE_WEIGHT])
                int_table[NEAREST_NEIGHBOR, cluster], float_table[LINKAGE_DISTANCE, cluster] = nearest
        return
    u = clusters[0]
    v = clusters[1]
    joint_weight = float_table[_WEIGHT, u] + float_table[_WEIGHT, v]
    weight_fractions = float_table[_WEIGHT, u] / joint_weight, float_table[_WEIGHT, v] / joint_weight
    float_table[_WEIGHT, u] = joint_weight
    float_table[_INVERSE_WEIGHT, u] = 0.5 / joint_weight if coefficients.is_ward else 0.5
    if centroid_state is not None:
        merge_centroids(centroid_state, u, v, weight_fractions[1], int_table[COLUMN], active_count - 1)
    if row_cache is not None:
        merge_rows(row_cache, u, v, weight_fractions, step, coefficients)
    float_table[_INVERSE_WEIGHT, v] = np.nan
    int_table[COLUMN, v] = -1
    int_table[_FIRST, step] = u
    int_table[_SECOND, step] = v
    int_table[_CHANGED_AT, u] = int_table[_CHANGED_AT, v] = state.merge_count[0] = step + 1
