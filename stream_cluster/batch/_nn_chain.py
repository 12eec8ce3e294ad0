"""The nearest-neighbor chain algorithm, for Ward, average and complete linkage.

With these reductive linkages, mutual nearest neighbors can merge in any order. Several chains advance
together, so that their distance rows are computed in one pass.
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
from stream_cluster.core.arrays import Bools, Floats, Ints
from stream_cluster.kernels.jit import lean_kernel

_MAX_LOW_DIMENSIONS = 32
"""Points with more features are slow to load, so more chains share each pass over them."""


def merge_along_chains(state: LinkageState, dimension_count: int) -> None:
    """Perform all n - 1 merges. A stable sort by height gives their order in the dendrogram."""
    point_count = state.int_table.shape[1]
    chain_tips = np.zeros(
        MAX_SEARCH_BATCH_SIZE if dimension_count > _MAX_LOW_DIMENSIONS else MAX_SEARCH_BATCH_SIZE // 4,
        np.int64,
    )
    _follow_chains(
        state,
        chain_tips,
        np.empty(MAX_SEARCH_BATCH_SIZE, np.int64),
        np.empty(2, np.int64),
        np.zeros(point_count, np.bool_),
        np.zeros(point_count),
    )


@lean_kernel
def _follow_chains(
    state: LinkageState, chain_tips: Ints, batch: Ints, pair: Ints, is_queued: Bools, heights: Floats
) -> None:
    int_table = state.int_table
    float_table = state.float_table
    merge_count = state.merge_count
    point_count = len(is_queued)
    chain = 0
    queued_count = 0
    cursor = 0
    has_restarted = False
    while merge_count[0] < point_count - 1:
        is_merge = chain < len(chain_tips)
        if is_merge:
            u = chain_tips[chain]
            v = int_table[NEAREST_NEIGHBOR, u]
            if int_table[COLUMN, u] < 0 or is_queued[u]:  # taken by another chain: restart once
                cursor = (cursor + 1) % point_count
                while int_table[COLUMN, cursor] < 0:
                    cursor = cursor + 1 if cursor + 1 < point_count else 0
                chain_tips[chain] = cursor
                chain += has_restarted
                has_restarted = not has_restarted
                continue
            if is_stale(int_table, u):
                batch[queued_count] = u
                is_queued[u] = True
                chain += 1
                queued_count += 1
                has_restarted = False
                continue
            if is_stale(int_table, v) or float_table[LINKAGE_DISTANCE, v] < float_table[LINKAGE_DISTANCE, u]:
                chain_tips[chain] = v
                continue
            chain_tips[chain] = min(u, v)
            pair[0] = min(u, v)
            pair[1] = max(u, v)
            # Rounding must not sort a merge before the merges of its children.
            heights[pair[0]] = float_table[MERGE_HEIGHT, merge_count[0]] = max(
                float_table[LINKAGE_DISTANCE, u], heights[u], heights[v]
            )
        search_or_merge(state, pair if is_merge else batch[:queued_count], point_count, is_merge)
        if not is_merge:
            for i in range(queued_count):
                is_queued[batch[i]] = False
            chain = queued_count = 0
