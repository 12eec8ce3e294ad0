"""Leaves, the micro-clusters of documents: each is one document or the mean of similar documents.

Leaves store term frequencies. IDF is applied only in comparisons, so a change of IDF never invalidates them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints
from stream_cluster.core.points import Summary
from stream_cluster.core.schema import stored
from stream_cluster.kernels.jit import kernel
from stream_cluster.kernels.simd_bytes import prefetch_element
from stream_cluster.kernels.union_find import find_root
from stream_cluster.kinds.documents.nearest_neighbors import NearestNeighbors
from stream_cluster.kinds.documents.sparse import CsrMatrix, TermIndices
from stream_cluster.kinds.documents.tokenizer import TERM_BUCKET_COUNT

MIN_MERGE_DISTANCE = 0.01
"""Added to every distance, so that leaves with identical key terms are still ordered by weight."""
COST_THRESHOLD_GROWTH = 1.3
"""The factor by which the merge cost threshold increases per pass, which avoids a priority queue."""
_INVERSE_GOLDEN_RATIO = 0.618034
"""Its multiples modulo 1 give evenly distributed, deterministic rounding offsets."""


@stored("documents.leaf_statistics")
class LeafStatistics(NamedTuple):
    """Per-leaf arrays of shape (n_leaves,)."""

    ids: Ints
    sizes: Ints
    weights: Floats
    deduplicated_weights: Floats
    """The weights used to fit topics, in which a document and its near duplicates count once."""
    update_times: Floats
    """The time of the latest document. Both weight arrays are stored as decayed to this time."""


@dataclass(frozen=True)
class LeafSummary(Summary):
    """A summary with sparse term frequencies. `centres` is a placeholder column of zeros."""

    term_frequencies: CsrMatrix
    deduplicated_weights: Floats


def deduplicate_weights(neighbors: NearestNeighbors, weights: Floats) -> tuple[Ints, Floats]:
    """Return the index of each row's original, and the deduplicated weights.

    A near duplicate gets weight 0. An original gets its group's maximum weight, or the group's sum capped at
    1 if that is larger.
    """
    roots = np.where(neighbors.near_duplicate_mask, neighbors.indices, np.arange(len(weights)))
    max_weights = np.zeros(len(weights))
    np.maximum.at(max_weights, roots, weights)
    return roots, np.maximum(max_weights, np.minimum(np.bincount(roots, weights, len(weights)), 1))


def merge_leaves(
    rows: CsrMatrix,
    statistics: LeafStatistics,
    neighbors: NearestNeighbors,
    max_leaf_count: int,
    max_terms: int,
) -> tuple[CsrMatrix, LeafStatistics]:
    """Merge into at most `max_leaf_count` leaves of about `max_terms` terms or fewer.

    All weights must be decayed to the same time. Near duplicates merge into their originals. Nearest-neighbor
    edges are then contracted in approximate order of Ward cost, so low-weight leaves merge first, and the
    documents of a new topic merge with each other before an older topic absorbs them.
    """
    roots, deduplicated_weights = deduplicate_weights(neighbors, statistics.deduplicated_weights)
    # Chain the leaves that have no neighbor, so that the edges form a tree and any count is reachable.
    isolated_rows = np.flatnonzero(neighbors.indices < 0)
    targets = neighbors.indices.copy()
    targets[isolated_rows[1:]] = isolated_rows[:-1]
    order = np.argsort((255 - 255 * neighbors.similarities).astype(np.uint8), kind="stable")
    order = order[(targets[order] >= 0) & ~neighbors.near_duplicate_mask[order]]
    merge_count = len(order) + 1 - max_leaf_count
    _contract_edges(
        order,
        targets,
        1 + MIN_MERGE_DISTANCE - neighbors.similarities,
        deduplicated_weights.copy(),
        roots,
        merge_count,
    )

    root_mask = roots == np.arange(rows.row_count)
    root_indices = np.flatnonzero(root_mask)
    groups = (np.cumsum(root_mask) - 1)[roots]
    update_times = np.full(len(root_indices), -np.inf)
    np.maximum.at(update_times, groups, statistics.update_times)
    merged_sizes, merged_weights, merged_deduplicated_weights = (
        np.bincount(groups, column).astype(float)
        for column in (statistics.sizes, statistics.weights, deduplicated_weights)
    )
    merged_statistics = LeafStatistics(
        statistics.ids[root_indices],
        merged_sizes.astype(np.int64),
        merged_weights,
        merged_deduplicated_weights,
        update_times,
    )

    members = np.flatnonzero(deduplicated_weights)
    # NumPy sorts keys of 16 bits in linear time.
    members = members[
        np.argsort(groups[members].astype(np.min_scalar_type(len(root_indices))), kind="stable")
    ]
    capacity = len(rows.terms) + 1
    row_offsets = np.zeros(len(root_indices) + 1, np.int64)
    terms = np.empty(capacity, np.int32)
    values = np.empty(capacity, np.float32)
    mixing_weights = deduplicated_weights / merged_statistics.deduplicated_weights[groups]
    _merge_rows(
        *rows,
        members,
        groups,
        mixing_weights,
        1 / max_terms,
        np.zeros(TERM_BUCKET_COUNT, np.float32),
        row_offsets,
        terms,
        values,
    )
    entry_count = row_offsets[-1]
    return CsrMatrix(row_offsets, terms[:entry_count].copy(), values[:entry_count].copy()), merged_statistics


@kernel
def _contract_edges(
    order: Ints, targets: Ints, distances: Floats, weights: Floats, roots: Ints, merge_count: int
) -> None:
    """Contract `merge_count` edges (row, targets[row]) in the union-find array `roots`.

    Each pass contracts the edges whose Ward cost is within a threshold, which then increases. The edges form
    a tree, so each contraction removes one leaf. The older leaf remains the root.
    """
    cost_threshold = 0.0
    pending_count = len(order)
    costs = np.zeros(len(order))
    while merge_count > 0:
        remaining_count = 0
        min_cost = np.inf
        for index in range(pending_count):
            row = order[index]
            cost = costs[index]
            if cost <= cost_threshold:  # merges only increase costs, so the cached cost is a lower bound
                source_root = find_root(roots, row)
                target_root = find_root(roots, targets[row])
                cost = distances[row] / (1 / weights[source_root] + 1 / weights[target_root])
                if cost <= cost_threshold and merge_count > 0:
                    roots[max(source_root, target_root)] = min(source_root, target_root)
                    weights[min(source_root, target_root)] = weights[source_root] + weights[target_root]
                    merge_count -= 1
                    continue
            order[remaining_count] = row
            costs[remaining_count] = cost
            remaining_count += 1
            min_cost = min(min_cost, cost)
        cost_threshold = max(cost_threshold, min_cost) * COST_THRESHOLD_GROWTH
        pending_count = remaining_count
    for row in range(len(roots)):
        roots[row] = roots[roots[row]]


@kernel
def _merge_rows(
    row_offsets: Ints,
    terms: TermIndices,
    values: Float32s,
    members: Ints,
    groups: Ints,
    mixing_weights: Floats,
    quantization_step: float,
    sums: Float32s,
    output_offsets: Ints,
    output_terms: TermIndices,
    output_values: Float32s,
) -> None:
    """Write the weighted sum of each group's rows to the `output_` arrays.

    `members` is sorted by group, and `sums` is a zeroed buffer indexed by term. In a sum with more than 1 /
    `quantization_step` terms, smaller values are rounded to that step or to 0 by error diffusion, which
    preserves their total.
    """
    entry_count = group_start = np.uint64(0)
    last_index = len(members) - 1
    for index in range(len(members)):
        row = members[index]
        near_prefetch_row = members[min(index + 2, last_index)]
        far_prefetch_row = members[min(index + 6, last_index)]
        prefetch_element(terms, row_offsets[far_prefetch_row])
        prefetch_element(values, row_offsets[far_prefetch_row])
        for entry in range(
            np.uint64(row_offsets[near_prefetch_row]), np.uint64(row_offsets[near_prefetch_row + 1])
        ):
            prefetch_element(sums, terms[entry])
        for entry in range(np.uint64(row_offsets[row]), np.uint64(row_offsets[row + 1])):
            term = np.uint64(terms[entry])
            output_terms[entry_count] = term
            entry_count += np.uint64(sums[term] == 0)
            # The 1e-20 keeps a sum nonzero after underflow, since 0 marks a term that is not yet listed.
            sums[term] += np.float32(mixing_weights[row]) * values[entry] + np.float32(1e-20)
        if index == last_index or groups[members[index + 1]] != groups[row]:
            min_value = np.float32(
                quantization_step if (entry_count - group_start) * quantization_step > 1 else 0
            )
            residual = min_value * np.float32(row * _INVERSE_GOLDEN_RATIO % 1)
            output_index = group_start
            for entry in range(group_start, entry_count):
                term = np.uint64(output_terms[entry])
                value = sums[term]
                sums[term] = 0
                residual += value if value < min_value else np.float32(0)
                rounds_up = residual >= min_value
                residual -= min_value if rounds_up else np.float32(0)
                output_terms[output_index] = term
                output_values[output_index] = max(value, min_value)
                output_index += np.uint64(rounds_up | (value >= min_value))
            entry_count = group_start = output_index
            output_offsets[groups[row] + 1] = entry_count
