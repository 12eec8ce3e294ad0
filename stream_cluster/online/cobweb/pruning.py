"""Pruning of the tree to its budget, expiry of leaves, and recomputation of inner concepts."""

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.kernels.jit import inline, lean_kernel
from stream_cluster.online.cobweb.nodes import (
    CHILD,
    CLUSTER_ID,
    ID,
    LAST_SEEN_TIME,
    NODE_COUNT,
    NULL_NODE,
    PARENT,
    SCORE,
    SIBLING,
    SIZE,
    WEIGHT,
    ConceptTree,
    absorb_query,
    combine_nodes,
    get_next_postorder_node,
    load_concept,
    remove_node,
    score_with_query,
)


def prune_tree(tree: ConceptTree, query: ConceptTree, target_count: int) -> float:
    """Merge the leaves of least score loss into their best hosts, until `target_count` concepts remain.

    Returns the largest loss among the merged leaves.
    """
    leaves = tree.get_leaves()
    losses = np.empty(len(leaves))
    _merge_leaves(tree, query, leaves, losses, -1)
    # Single precision, so that rounding errors do not order equal losses.
    rounded_losses = (losses / tree.totals[tree.root, SCORE].clip(1e-300) + 1e-9).astype(np.float32)
    order = np.argsort(rounded_losses, kind="stable")
    merged_count = _merge_leaves(tree, query, leaves[order], losses.copy(), target_count)
    return max(float(losses[order[merged_count - 1]]), 0.0)


@lean_kernel
def _merge_leaves(
    tree: ConceptTree, query: ConceptTree, leaves: Ints, losses: Floats, target_count: int
) -> int:
    """Merge `leaves` in order and return how many. A `target_count` of -1 only fills `losses`."""
    links = tree.links
    totals = tree.totals
    for i in range(len(leaves)):
        leaf = leaves[i]
        if tree.state[NODE_COUNT] <= target_count:
            return i
        load_concept(query, tree, leaf)
        parent = host = links[leaf, PARENT]
        while links[host, CHILD]:
            child = links[host, CHILD]
            best_gain = -np.inf
            combined_score = 0.0
            while child:
                score = score_with_query(tree, child, query) if child != leaf else -np.inf
                if score - totals[child, SCORE] > best_gain + 1e-12 * score:
                    host = child
                    best_gain = score - totals[child, SCORE]
                    combined_score = score
                child = links[child, SIBLING]
            losses[i] = totals[leaf, SCORE] - best_gain
            if target_count >= 0:
                if not links[host, CHILD] and totals[leaf, WEIGHT] > totals[host, WEIGHT]:
                    links[host, ID] = links[leaf, ID]
                    links[host, CLUSTER_ID] = links[leaf, CLUSTER_ID]
                absorb_query(tree, host, query, combined_score)
        if target_count >= 0:
            _remove_leaf(tree, leaf, parent)
    return len(leaves)


@inline
def _remove_leaf(tree: ConceptTree, leaf: int, parent: int) -> None:
    """Remove a leaf, and its parent if that has only one child left."""
    remove_node(tree, leaf)
    if parent and not tree.links[tree.links[parent, CHILD], SIBLING]:
        remove_node(tree, parent)


@lean_kernel
def rebuild_tree(tree: ConceptTree, expiry_time: float) -> None:
    """Remove the leaves without a record since `expiry_time`, and recompute all sums and scores."""
    links = tree.links
    for node in range(2, len(links)):
        if links[node, SIZE] and not links[node, CHILD] and tree.totals[node, LAST_SEEN_TIME] < expiry_time:
            _remove_leaf(tree, node, links[node, PARENT])
    node = get_next_postorder_node(links, NULL_NODE)
    while node:
        child = links[node, CHILD]
        combine_nodes(tree, node, child or node, NULL_NODE)
        while child and links[child, SIBLING]:
            child = links[child, SIBLING]
            combine_nodes(tree, node, node, child)
        node = get_next_postorder_node(links, node)
