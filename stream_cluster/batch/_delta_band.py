"""The δ-band algorithm, for any Lance-Williams coefficients.

Each cluster caches its nearest neighbor, and the clusters within δ of theirs form the band. The closest pair
in the band merges, and δ increases when the band is empty. A merged cluster is compared with all others, so
the tree is exact even for a non-reductive linkage. The pair with the lowest indices wins ties, so δ never
changes the tree.
"""

import numpy as np

from stream_cluster.batch._linkage_state import (
    COLUMN,
    LINKAGE_DISTANCE,
    MAX_SEARCH_BATCH_SIZE,
    MERGE_HEIGHT,
    NEAREST_NEIGHBOR,
    LinkageState,
    is_stale,
    search_or_merge,
)
from stream_cluster.core.arrays import Ints
from stream_cluster.errors import InputError
from stream_cluster.kernels.jit import inline, lean_kernel
from stream_cluster.kernels.tiles import GROUP_SIZE

DEFAULT_BAND_SIZE = 24


def merge_in_bands(state: LinkageState, merge_count: int, band_size: int) -> None:
    """Perform the first `merge_count` merges. Each increase of δ admits about `band_size` clusters."""
    _merge_in_bands(
        state,
        merge_count,
        band_size,
        np.empty(state.int_table.shape[1], np.int64),
        np.empty(MAX_SEARCH_BATCH_SIZE, np.int64),
    )
    if state.merge_count[0] < merge_count:
        raise InputError(
            "the coefficients in method make the distances overflow the largest number in float64"
        )


@inline
def _raise_delta(state: LinkageState, band: Ints, band_size: int) -> tuple[float, int]:
    """Set δ to the minimum distance of every `band_size`-th cluster. Return it and the new band's length."""
    int_table = state.int_table
    float_table = state.float_table
    point_count = len(band)
    delta = np.inf
    band_length = 0
    for cluster in range(state.merge_count[0] % band_size, point_count, band_size):
        delta = min(
            delta, float_table[LINKAGE_DISTANCE, cluster] if int_table[COLUMN, cluster] >= 0 else np.inf
        )
    for cluster in range(point_count):
        band[np.uint64(band_length)] = cluster
        band_length += (float_table[LINKAGE_DISTANCE, cluster] <= delta) & (int_table[COLUMN, cluster] >= 0)
    return delta, band_length


@inline
def _find_closest_pair(state: LinkageState, band: Ints, band_length: int, delta: float) -> tuple[int, int]:
    """Compact the band, and return the index of its closest pair and its new length."""
    int_table = state.int_table
    float_table = state.float_table
    minimum = np.inf
    best_pair = (0, 0)
    best_index = 0
    retained_count = 0
    for i in range(band_length):
        cluster = band[i]
        linkage_distance = float_table[LINKAGE_DISTANCE, np.uint64(cluster)]
        if linkage_distance <= delta and int_table[COLUMN, np.uint64(cluster)] >= 0:
            if linkage_distance <= minimum:
                pair = (
                    min(cluster, int_table[NEAREST_NEIGHBOR, cluster]),
                    max(cluster, int_table[NEAREST_NEIGHBOR, cluster]),
                )
                if linkage_distance < minimum or pair < best_pair:
                    minimum = linkage_distance
                    best_pair = pair
                    best_index = retained_count
            band[np.uint64(retained_count)] = cluster
            retained_count += 1
    return best_index, retained_count


@lean_kernel
def _merge_in_bands(state: LinkageState, merge_count: int, band_size: int, band: Ints, batch: Ints) -> None:
    int_table = state.int_table
    float_table = state.float_table
    completed_merges = state.merge_count
    point_count = len(band)
    delta = 0.0
    band_length = 0
    initialized_count = 0
    while completed_merges[0] < merge_count:
        column_count = point_count
        is_merge = False
        if (
            initialized_count < point_count
        ):  # each pair needs only one entry, so these search only earlier clusters
            queued_count = min(MAX_SEARCH_BATCH_SIZE, point_count - initialized_count)
            for i in range(queued_count):
                batch[i] = initialized_count + i
            initialized_count = column_count = initialized_count + queued_count
        else:
            best_index, band_length = _find_closest_pair(state, band, band_length, delta)
            if not band_length:
                delta, band_length = _raise_delta(state, band, band_size)
                continue
            u = batch[0] = band[best_index]
            if is_stale(int_table, u):
                queued_count = 1
                for i in range(band_length):  # a group of queries costs the same as one
                    if queued_count < GROUP_SIZE and band[i] != u and is_stale(int_table, band[i]):
                        batch[queued_count] = band[i]
                        queued_count += 1
            elif float_table[LINKAGE_DISTANCE, u] == np.inf:
                return
            else:
                batch[0] = min(u, int_table[NEAREST_NEIGHBOR, u])
                batch[1] = max(u, int_table[NEAREST_NEIGHBOR, u])
                float_table[MERGE_HEIGHT, completed_merges[0]] = float_table[LINKAGE_DISTANCE, u]
                queued_count = 2
                is_merge = True
                if float_table[LINKAGE_DISTANCE, batch[0]] > delta:
                    band[best_index] = batch[0]
                float_table[LINKAGE_DISTANCE, batch[0]] = -1.0  # so that it is searched next
        search_or_merge(state, batch[:queued_count], column_count, is_merge)
