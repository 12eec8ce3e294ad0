"""COBWEB's descent: at each concept, the insert, create, merge or split with the highest category utility."""

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.kernels.jit import inline, lean_kernel
from stream_cluster.online.cobweb.beam_search import compute_concept_distance
from stream_cluster.online.cobweb.nodes import (
    CHILD,
    CLUSTER_ID,
    DESCENT_COUNT,
    ID,
    LAST_SEEN_TIME,
    NODE_COUNT,
    NULL_NODE,
    PARENT,
    SCORE,
    SCRATCH_NODE,
    SIBLING,
    TRIAL_DESCENT,
    TRIAL_SCORE,
    ConceptTree,
    absorb_query,
    attach_node,
    combine_nodes,
    create_node,
    detach_node,
    load_concept,
    load_record,
    remove_node,
    score_with_query,
)

INSERT, CREATE, MERGE = range(3)
MAX_SCORE_LOSS_FRACTION = 0.15
"""A record that would lose more than this fraction of its score in a leaf gets a new leaf."""
TIE_TOLERANCE = 1e-12
"""Utilities within this fraction of a score are tied, and the earlier child or operator wins."""


@lean_kernel
def learn_records(
    tree: ConceptTree,
    query: ConceptTree,
    numeric_values: Floats,
    codes: Ints,
    weights: Floats,
    times: Floats,
    start: int,
    stop: int,
    budget: int,
    cutoff: float,
    category_scale: float,
    output_ids: Ints,
    distances: Floats,
) -> int:
    """Learn records `start` to `stop`, or until the tree exceeds `budget`. Return the next record.

    `output_ids` has shape (2, records) and receives the leaf ids and the cluster ids.
    """
    for row in range(start, stop):
        load_record(query, numeric_values, codes, row, weights[row])
        query.totals[0, LAST_SEEN_TIME] = times[row]
        leaf, nearest_leaf = _insert_query(tree, query, cutoff)
        output_ids[0, row] = tree.links[leaf, ID]
        output_ids[1, row] = tree.links[leaf, CLUSTER_ID]
        distances[row] = compute_concept_distance(tree, nearest_leaf, query, category_scale)
        if tree.state[NODE_COUNT] > budget:
            return row + 1
    return stop


@lean_kernel
def learn_concept(tree: ConceptTree, query: ConceptTree, source: ConceptTree, node: int) -> None:
    """Insert the concept `node` of the tree `source` as one weighted record."""
    load_concept(query, source, node)
    _insert_query(tree, query, 0.0)


@lean_kernel
def _insert_query(tree: ConceptTree, query: ConceptTree, cutoff: float) -> tuple[int, int]:
    """Insert the query. Return its leaf, and the most similar leaf that existed before.

    A leaf absorbs the query unless splitting gains more than `cutoff`, since pruning would undo a smaller
    gain.
    """
    links = tree.links
    totals = tree.totals
    tree.state[DESCENT_COUNT] += 1
    singleton_score = score_with_query(tree, NULL_NODE, query)
    node = links[NULL_NODE, CHILD]
    parent = NULL_NODE
    nearest_node = NULL_NODE
    while node:
        nearest_node = node
        combined_score = _get_trial_score(tree, node, query)
        tolerance = TIE_TOLERANCE * combined_score
        if not links[node, CHILD]:
            if totals[node, SCORE] + singleton_score - combined_score <= tolerance + min(
                cutoff, MAX_SCORE_LOSS_FRACTION * singleton_score
            ):
                absorb_query(tree, node, query, combined_score)
                return node, node
            parent = _group_siblings(tree, node, NULL_NODE)
            absorb_query(tree, parent, query, combined_score)
            break
        child_count, total_score, best, gain, second, second_gain = _rank_children(
            tree, node, query, tolerance
        )
        total_score -= combined_score
        utility = (total_score + gain) / child_count
        operator = INSERT
        if (total_score + singleton_score) / (child_count + 1) > utility + tolerance:
            utility = (total_score + singleton_score) / (child_count + 1)
            operator = CREATE
        total_score -= totals[best, SCORE]
        if child_count > 2:
            combine_nodes(tree, SCRATCH_NODE, best, second)
            merge_utility = (
                total_score - totals[second, SCORE] + score_with_query(tree, SCRATCH_NODE, query)
            ) / (child_count - 1)
            if merge_utility > utility + tolerance:
                utility = merge_utility
                operator = MERGE
        if links[best, CHILD]:
            grandchild_count, grandchild_total, _, grandchild_gain, _, _ = _rank_children(
                tree, best, query, tolerance
            )
            if (total_score + grandchild_total + max(grandchild_gain, second_gain)) / (
                child_count - 1 + grandchild_count
            ) > utility + tolerance:
                remove_node(tree, best)
                continue
        absorb_query(tree, node, query, combined_score)
        if operator == CREATE:
            nearest_node = best
            parent = node
            break
        node = _group_siblings(tree, best, second) if operator == MERGE else best
    leaf = create_node(tree, NULL_NODE, NULL_NODE)
    totals[leaf, LAST_SEEN_TIME] = query.totals[0, LAST_SEEN_TIME]
    absorb_query(tree, leaf, query, singleton_score)
    attach_node(links, parent, leaf)
    nearest_leaf = nearest_node
    while nearest_leaf and links[nearest_leaf, CHILD]:
        nearest_leaf = _rank_children(tree, nearest_leaf, query, 0.0)[2]
    links[leaf, CLUSTER_ID] = links[nearest_leaf, CLUSTER_ID] if nearest_leaf else -1
    return leaf, nearest_leaf or leaf


@inline
def _get_trial_score(tree: ConceptTree, node: int, query: ConceptTree) -> float:
    """Return `score_with_query`, cached for the current descent."""
    if tree.links[node, TRIAL_DESCENT] != tree.state[DESCENT_COUNT]:
        tree.links[node, TRIAL_DESCENT] = tree.state[DESCENT_COUNT]
        tree.totals[node, TRIAL_SCORE] = score_with_query(tree, node, query)
    return float(tree.totals[node, TRIAL_SCORE])


@inline
def _rank_children(
    tree: ConceptTree, node: int, query: ConceptTree, tolerance: float
) -> tuple[int, float, int, float, int, float]:
    """Return the children's count and total score, then the best two hosts, each with its score gain."""
    child_count = 0
    total_score = 0.0
    best = NULL_NODE
    gain = -np.inf
    second = NULL_NODE
    second_gain = -np.inf
    child = tree.links[node, CHILD]
    while child:
        child_gain = _get_trial_score(tree, child, query) - tree.totals[child, SCORE]
        if child_gain > gain + tolerance or not best:
            best, gain, second, second_gain = child, child_gain, best, gain
        elif child_gain > second_gain + tolerance or not second:
            second = child
            second_gain = child_gain
        child_count = child_count + 1
        total_score = total_score + tree.totals[child, SCORE]
        child = tree.links[child, SIBLING]
    return child_count, total_score, best, gain, second, second_gain


@inline
def _group_siblings(tree: ConceptTree, first: int, second: int) -> int:
    """Move one or two siblings under a new concept, and return it."""
    links = tree.links
    group = create_node(tree, first, second)
    attach_node(links, links[first, PARENT], group)
    for child in (first, second):
        if child:
            detach_node(links, child)
            attach_node(links, group, child)
    return group
