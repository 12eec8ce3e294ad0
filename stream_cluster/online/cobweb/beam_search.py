"""Classification of records by beam search, without changing the tree."""

import math

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.kernels.jit import inline, lean_kernel
from stream_cluster.online.cobweb.nodes import (
    CHILD,
    MEAN,
    MIN_VARIANCE,
    NULL_NODE,
    SCATTER,
    SCORE_NUMERATOR,
    SIBLING,
    SQUARED_COUNTS,
    VALUE_WEIGHT,
    WEIGHT,
    ConceptTree,
    load_record,
)

BEAM_WIDTH = 3
"""A beam recovers from a wrong choice at an upper level, which greedy descent cannot."""
CATEGORY_SMOOTHING = 0.02
"""Added to every category probability, so that one unseen value does not exclude a concept."""


SCORE_TOLERANCE = 1e-5
"""Closer log-likelihoods are tied, and the earlier concept wins."""


def assign_records(
    tree: ConceptTree, numeric_values: Floats, codes: Ints, category_scale: float
) -> tuple[Ints, Floats]:
    """Return each record's leaf and its distance to it, by beam search on naive Bayes likelihood.

    Category utility is unsuitable here, since one record barely changes it in a large concept.
    """
    leaves = np.empty(len(numeric_values), np.int64)
    distances = np.empty(len(numeric_values))
    beam = np.empty((2, BEAM_WIDTH), np.int64)
    scores = np.empty((2, BEAM_WIDTH))
    _run_beam_search(
        tree, tree.create_query(), numeric_values, codes, category_scale, beam, scores, leaves, distances
    )
    return leaves, distances


@lean_kernel
def _run_beam_search(
    tree: ConceptTree,
    query: ConceptTree,
    numeric_values: Floats,
    codes: Ints,
    category_scale: float,
    beam: Ints,
    scores: Floats,
    leaves: Ints,
    distances: Floats,
) -> None:
    links = tree.links
    for row in range(len(leaves)):
        load_record(query, numeric_values, codes, row, 1.0)
        current = 0
        beam_size = 1
        has_inner_node = True
        beam[0, 0] = links[NULL_NODE, CHILD]
        scores[0, 0] = 0.0
        while has_inner_node:
            next_size = 0
            has_inner_node = False
            for beam_index in range(beam_size):
                is_leaf = not links[beam[current, beam_index], CHILD]
                node = beam[current, beam_index] if is_leaf else links[beam[current, beam_index], CHILD]
                has_inner_node |= not is_leaf
                while node:
                    score = (
                        scores[current, beam_index] if is_leaf else _compute_log_likelihood(tree, node, query)
                    )
                    rank = next_size
                    while rank and score > scores[1 - current, rank - 1] + SCORE_TOLERANCE:
                        if rank < BEAM_WIDTH:
                            beam[1 - current, rank] = beam[1 - current, rank - 1]
                            scores[1 - current, rank] = scores[1 - current, rank - 1]
                        rank -= 1
                    if rank < BEAM_WIDTH:
                        beam[1 - current, rank] = node
                        scores[1 - current, rank] = score
                        next_size = min(next_size + 1, BEAM_WIDTH)
                    node = NULL_NODE if is_leaf else links[node, SIBLING]
            current = 1 - current
            beam_size = next_size
        leaves[row] = beam[current, 0]
        distances[row] = compute_concept_distance(tree, beam[current, 0], query, category_scale)


@inline
def _compute_log_likelihood(tree: ConceptTree, node: int, query: ConceptTree) -> float:
    """Return log P(record | concept) up to a constant. Products are flushed before they overflow."""
    inverse_weight = 1 / tree.totals[node, WEIGHT]
    total = 0.0
    product = 1.0
    for i in range(1, query.state[0] + 1):
        product *= tree.category_counts[node, np.uint64(query.state[i])] * inverse_weight + CATEGORY_SMOOTHING
        if product < 1e-200:
            total = total + 2 * math.log(product)
            product = 1.0
    total = total + 2 * math.log(product)
    product = 1.0
    for j in range(tree.moments.shape[2]):
        if query.moments[0, VALUE_WEIGHT, j] and tree.acuity[SCORE_NUMERATOR, j]:
            source_node = node if tree.moments[node, VALUE_WEIGHT, j] else tree.links[NULL_NODE, CHILD]
            variance = tree.moments[source_node, SCATTER, j] / (
                tree.moments[source_node, VALUE_WEIGHT, j] + 1e-300
            )
            variance += tree.acuity[MIN_VARIANCE, j]
            total -= (query.moments[0, MEAN, j] - tree.moments[source_node, MEAN, j]) ** 2 / variance
            product *= variance / tree.acuity[MIN_VARIANCE, j]
            if product > 1e100:
                total = total - math.log(product)
                product = 1.0
    return (total - math.log(product)) / 2


@inline
def compute_concept_distance(
    tree: ConceptTree, node: int, query: ConceptTree, category_scale: float
) -> float:
    """Return the Euclidean distance from the query to a concept's center in the dense encoding."""
    weight = tree.totals[node, WEIGHT]
    matching_weight = 0.0
    numeric_term = 0.0
    for i in range(1, query.state[0] + 1):
        matching_weight += tree.category_counts[node, np.uint64(query.state[i])]
    for j in range(tree.moments.shape[2]):
        if query.moments[0, VALUE_WEIGHT, j] and tree.moments[node, VALUE_WEIGHT, j]:
            numeric_term += (query.moments[0, MEAN, j] - tree.moments[node, MEAN, j]) ** 2
    nominal_term = (
        query.state[0] - 2 * matching_weight / weight + tree.totals[node, SQUARED_COUNTS] / weight / weight
    )
    return math.sqrt(numeric_term + category_scale * category_scale * max(nominal_term, 0.0))
