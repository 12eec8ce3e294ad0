"""The concept tree as plain arrays, and the score of a concept.

A concept's score is its weight times the expected number of correctly guessed attributes. The category
utility of K children is (sum of their scores - parent's score) / (K × parent's weight).
"""

import math
from typing import NamedTuple, cast

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.schema import stored
from stream_cluster.kernels.jit import inline, lean_kernel

# As plain ints, numba would compile a copy of each kernel for each of these values.
NULL_NODE = cast(int, np.int64(0))
SCRATCH_NODE = cast(int, np.int64(1))
"""Row 0 is an empty concept whose only child is the root. Row 1 holds trial merges."""
PARENT, CHILD, SIBLING, ID, SIZE, CLUSTER_ID, TRIAL_DESCENT = range(7)
WEIGHT, SQUARED_COUNTS, SCORE, LAST_SEEN_TIME, TRIAL_SCORE = range(5)
VALUE_WEIGHT, MEAN, SCATTER = range(3)
NODE_COUNT, FREE_LIST_HEAD, FIRST_UNUSED_ROW, NEXT_ID, DESCENT_COUNT = range(5)
MIN_VARIANCE, SCORE_NUMERATOR = range(2)


@stored("cobweb.concept_tree")
class ConceptTree(NamedTuple):
    """One row per concept, linked by first child and next sibling. The constants above name columns."""

    links: Ints
    """CLUSTER_ID is a leaf's latest cluster. TRIAL_DESCENT is the descent for which TRIAL_SCORE is cached."""
    totals: Floats
    """SQUARED_COUNTS is the sum of squared category weights, so scoring reads only a record's categories."""
    category_counts: Floats
    """The weight of each category."""
    moments: Floats
    """Shape (rows, 3, numeric attributes): the weight with a value, the mean, and the sum of squared
    deviations.
    """
    acuity: Floats
    """Shape (2, numeric attributes): the minimum variance, and the numerator of the score's 1/σ."""
    state: Ints

    @classmethod
    def create_empty(cls, row_count: int, category_count: int, numeric_count: int) -> ConceptTree:
        return cls(
            np.zeros((row_count, 7), np.int64),
            np.zeros((row_count, 5)),
            np.zeros((row_count, category_count)),
            np.zeros((row_count, 3, numeric_count)),
            np.array([np.ones(numeric_count), np.zeros(numeric_count)]),
            np.array([0, NULL_NODE, SCRATCH_NODE + 1, 0, 0]),
        )

    def copy_with_shape(self, row_count: int, category_count: int, numeric_count: int) -> ConceptTree:
        resized = ConceptTree.create_empty(row_count, category_count, numeric_count)
        for source, target in zip(self, resized, strict=True):
            common_slices = tuple(map(slice, np.minimum(source.shape, target.shape)))
            target[common_slices] = source[common_slices]
        return resized

    def create_query(self) -> ConceptTree:
        """Return a one-row tree for a record or concept. Its `state` is a count, then category indices."""
        category_count = self.category_counts.shape[1]
        return ConceptTree.create_empty(1, category_count, self.moments.shape[2])._replace(
            state=np.zeros(category_count + 1, np.int64)
        )

    @property
    def root(self) -> int:
        return int(self.links[NULL_NODE, CHILD])

    def get_active_rows(self) -> Ints:
        """Return the rows that hold a concept."""
        return (
            SCRATCH_NODE
            + 1
            + np.flatnonzero(self.links[SCRATCH_NODE + 1 : self.state[FIRST_UNUSED_ROW], SIZE])
        )

    def get_leaves(self) -> Ints:
        """Return the rows of the leaves, in order of id."""
        rows = self.get_active_rows()
        rows = rows[self.links[rows, CHILD] == NULL_NODE]
        leaves: Ints = rows[np.argsort(self.links[rows, ID])]
        return leaves

    def get_children(self, node: int) -> list[int]:
        children = []
        child = int(self.links[node, CHILD])
        while child:
            children.append(child)
            child = int(self.links[child, SIBLING])
        return children


@inline
def load_record(query: ConceptTree, numeric_values: Floats, codes: Ints, row: int, weight: float) -> None:
    """Copy record `row` of the arrays of `AttributeValues` into `query`."""
    category_indices = query.state
    count = 0
    for j in range(len(codes)):
        if codes[j, row] >= 0:
            count += 1
            category_indices[count] = codes[j, row]
            query.category_counts[0, np.uint64(codes[j, row])] = weight
    category_indices[0] = count
    for j in range(numeric_values.shape[1]):
        is_present = numeric_values[row, j] == numeric_values[row, j]
        query.moments[0, VALUE_WEIGHT, j] = weight if is_present else 0.0
        query.moments[0, MEAN, j] = numeric_values[row, j] if is_present else 0.0
        query.moments[0, SCATTER, j] = 0.0
    query.totals[0, WEIGHT] = weight
    query.totals[0, SQUARED_COUNTS] = count * weight * weight
    query.links[0, SIZE] = 1
    query.links[0, CLUSTER_ID] = -1


@inline
def load_concept(query: ConceptTree, tree: ConceptTree, node: int) -> None:
    count = 0
    for j in range(tree.category_counts.shape[1]):
        query.state[count + 1] = j
        query.category_counts[0, j] = tree.category_counts[node, j]
        count += tree.category_counts[node, j] > 0
    query.state[0] = count
    for j in range(tree.moments.shape[2]):
        for moment in range(3):
            query.moments[0, moment, j] = tree.moments[node, moment, j]
    for column in range(TRIAL_SCORE):
        query.totals[0, column] = tree.totals[node, column]
    query.links[0, SIZE] = tree.links[node, SIZE]
    query.links[0, CLUSTER_ID] = -1


@inline
def _compute_count_product(tree: ConceptTree, node: int, query: ConceptTree) -> float:
    """Return the dot product of the category weights of a concept and the query."""
    counts = tree.category_counts[node]
    category_indices = query.state
    a = b = c = 0.0
    if query.links[0, SIZE] > 1:
        for i in range(1, category_indices[0] + 1):
            a += (
                counts[np.uint64(category_indices[i])]
                * query.category_counts[0, np.uint64(category_indices[i])]
            )
        return a
    # Hot loop: a single record's counts all equal its weight. Three accumulators hide the add latency.
    remaining = np.uint64(category_indices[0])
    one = np.uint64(1)
    two = np.uint64(2)
    while remaining > two:
        a += counts[np.uint64(category_indices[remaining])]
        b += counts[np.uint64(category_indices[remaining - one])]
        c += counts[np.uint64(category_indices[remaining - two])]
        remaining -= one + two
    if remaining:
        a += counts[np.uint64(category_indices[1])]
    if remaining == two:
        b += counts[np.uint64(category_indices[2])]
    return float((a + b + c) * query.totals[0, WEIGHT])


@inline
def score_with_query(tree: ConceptTree, node: int, query: ConceptTree) -> float:
    """Return the score that a concept would have after absorbing the query."""
    score_sum = (
        tree.totals[node, SQUARED_COUNTS]
        + 2 * _compute_count_product(tree, node, query)
        + query.totals[0, SQUARED_COUNTS]
    )
    if tree.moments.shape[2]:
        score_sum += _compute_numeric_score(tree.moments, node, query.moments, 0, tree.acuity)
    return float(score_sum / (tree.totals[node, WEIGHT] + query.totals[0, WEIGHT]))


@inline
def absorb_query(tree: ConceptTree, node: int, query: ConceptTree, score: float) -> None:
    """Add the query to a concept. `score` is their `score_with_query`."""
    tree.totals[node, SQUARED_COUNTS] += (
        2 * _compute_count_product(tree, node, query) + query.totals[0, SQUARED_COUNTS]
    )
    for i in range(np.uint64(1), np.uint64(query.state[0] + 1)):
        category = np.uint64(query.state[i])
        tree.category_counts[np.uint64(node), category] += query.category_counts[0, category]
    if tree.moments.shape[2]:
        _combine_moments(tree.moments, node, node, query.moments, 0)
    tree.totals[node, WEIGHT] += query.totals[0, WEIGHT]
    tree.totals[node, SCORE] = score
    tree.totals[node, LAST_SEEN_TIME] = max(
        tree.totals[node, LAST_SEEN_TIME], query.totals[0, LAST_SEEN_TIME]
    )
    tree.links[node, SIZE] += query.links[0, SIZE]


@lean_kernel
def combine_nodes(tree: ConceptTree, target: int, first: int, second: int) -> None:
    """Set `target` to the sum of two concepts. Either may be `NULL_NODE`, and `first` may be `target`."""
    links, totals, counts, moments, acuity, _ = tree
    score_sum = 0.0
    for j in range(counts.shape[1]):
        count = counts[first, j] + counts[second, j]
        counts[target, j] = count
        score_sum += count * count
    totals[target, SQUARED_COUNTS] = score_sum
    if moments.shape[2]:
        _combine_moments(moments, target, first, moments, second)
        score_sum += _compute_numeric_score(moments, target, moments, NULL_NODE, acuity)
    weight = totals[target, WEIGHT] = totals[first, WEIGHT] + totals[second, WEIGHT]
    totals[target, SCORE] = score_sum / weight if weight else 0.0
    totals[target, LAST_SEEN_TIME] = totals[first, LAST_SEEN_TIME]
    links[target, SIZE] = links[first, SIZE] + links[second, SIZE]


@lean_kernel
def _compute_numeric_score(
    moments: Floats, node: int, other_moments: Floats, other: int, acuity: Floats
) -> float:
    """Return the sum over numeric attributes of weight² × numerator / σ, for the union of two concepts."""
    total = 0.0
    for j in range(moments.shape[2]):
        weight = moments[node, VALUE_WEIGHT, j]
        other_weight = other_moments[other, VALUE_WEIGHT, j]
        total_weight = weight + other_weight
        mean_difference = moments[node, MEAN, j] - other_moments[other, MEAN, j]
        # The variance times total_weight², which leaves one division and one square root.
        scatter = (
            moments[node, SCATTER, j] + other_moments[other, SCATTER, j]
        ) * total_weight + mean_difference * mean_difference * weight * other_weight
        min_scatter = acuity[MIN_VARIANCE, j] * total_weight * total_weight + 1e-300
        total += (
            acuity[SCORE_NUMERATOR, j]
            * total_weight
            * total_weight
            * total_weight
            / math.sqrt(scatter if scatter > min_scatter else min_scatter)
        )
    return total


@lean_kernel
def _combine_moments(moments: Floats, target: int, node: int, other_moments: Floats, other: int) -> None:
    """Combine two concepts' means and scatters by the pairwise update of Chan, Golub and LeVeque."""
    for j in range(moments.shape[2]):
        weight = moments[node, VALUE_WEIGHT, j]
        other_weight = other_moments[other, VALUE_WEIGHT, j]
        mean_difference = other_moments[other, MEAN, j] - moments[node, MEAN, j]
        fraction = other_weight / (weight + other_weight) if other_weight else 0.0
        moments[target, SCATTER, j] = (
            moments[node, SCATTER, j]
            + other_moments[other, SCATTER, j]
            + mean_difference * mean_difference * weight * fraction
        )
        moments[target, MEAN, j] = (
            moments[node, MEAN, j] + mean_difference * fraction if weight else other_moments[other, MEAN, j]
        )
        moments[target, VALUE_WEIGHT, j] = weight + other_weight


@inline
def create_node(tree: ConceptTree, first: int, second: int) -> int:
    """Allocate a detached concept that is the sum of `first` and `second`, and return its row."""
    links = tree.links
    state = tree.state
    node = state[FREE_LIST_HEAD] or state[FIRST_UNUSED_ROW]
    if state[FREE_LIST_HEAD]:
        state[FREE_LIST_HEAD] = links[node, SIBLING]
    else:
        state[FIRST_UNUSED_ROW] += 1
    links[node, CHILD] = NULL_NODE
    links[node, ID] = state[NEXT_ID]
    links[node, CLUSTER_ID] = links[first, CLUSTER_ID]
    links[node, TRIAL_DESCENT] = 0
    state[NEXT_ID] += 1
    state[NODE_COUNT] += 1
    combine_nodes(tree, node, first, second)
    return int(node)


@inline
def attach_node(links: Ints, parent: int, node: int) -> None:
    """Make `node` the last child of `parent`."""
    links[node, PARENT] = parent
    links[node, SIBLING] = NULL_NODE
    previous = parent
    link = CHILD
    while links[previous, link]:
        previous = links[previous, link]
        link = SIBLING
    links[previous, link] = node


@inline
def detach_node(links: Ints, node: int) -> None:
    previous = links[node, PARENT]
    link = CHILD
    while links[previous, link] != node:
        previous = links[previous, link]
        link = SIBLING
    links[previous, link] = links[node, SIBLING]


@inline
def remove_node(tree: ConceptTree, node: int) -> None:
    """Free a concept, and attach its children to its parent."""
    links = tree.links
    child = tree.links[node, CHILD]
    detach_node(links, node)
    while child:
        next_sibling = links[child, SIBLING]
        attach_node(links, links[node, PARENT], child)
        child = next_sibling
    links[node, SIZE] = 0
    links[node, SIBLING] = tree.state[FREE_LIST_HEAD]
    tree.state[FREE_LIST_HEAD] = node
    tree.state[NODE_COUNT] -= 1


@inline
def get_next_postorder_node(links: Ints, node: int) -> int:
    """Return the successor of `node` in postorder. `NULL_NODE` starts and ends the traversal."""
    if node and not links[node, SIBLING]:
        return int(links[node, PARENT])
    node = links[node, SIBLING if node else CHILD]
    while node and links[node, CHILD]:
        node = links[node, CHILD]
    return int(node)
