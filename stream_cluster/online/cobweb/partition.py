"""A flat partition of the tree's leaves.

The top levels of the tree depend on the order of the first records. So the concepts with the largest scatter
are expanded into several times more concepts than clusters, which Ward's linkage then merges.
"""

import numpy as np

from stream_cluster.batch.dendrogram import cut
from stream_cluster.batch.linkage import linkage
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.id_matching import compute_overlaps, match_cluster_ids
from stream_cluster.kernels.jit import lean_kernel
from stream_cluster.online.cobweb.nodes import (
    CHILD,
    CLUSTER_ID,
    ID,
    MEAN,
    NULL_NODE,
    PARENT,
    SCATTER,
    SCORE,
    SIZE,
    SQUARED_COUNTS,
    VALUE_WEIGHT,
    WEIGHT,
    ConceptTree,
    combine_nodes,
)
from stream_cluster.option_values import KRange

MIN_EXPANDED_CONCEPTS = 48
EXPANDED_CONCEPTS_PER_CLUSTER = 6
MIN_RECORDS_PER_CLUSTER = 5
"""Limits an automatically chosen k on small inputs."""


HEIGHT_SMOOTHING = 0.05
"""Added to relative merge heights, so that ratios of tiny heights do not choose k."""
UNLABELED_LEAF_VOTE = 1e-6
"""The relative vote of a leaf that only inherited its cluster id from a neighbor."""


def compute_flat_partition(tree: ConceptTree, leaves: Ints, k: KRange | None, scale: Floats) -> Ints:
    """Return a label from 0 for each leaf. `scale` weights numeric attributes against categories."""
    concepts, concept_indices = np.unique(
        _expand_concepts(
            tree,
            leaves,
            max(MIN_EXPANDED_CONCEPTS, EXPANDED_CONCEPTS_PER_CLUSTER * k.high if k else 0),
            scale,
        ),
        return_inverse=True,
    )
    order = np.argsort(np.unique(concept_indices, return_index=True)[1])  # by oldest leaf
    concepts = concepts[order]
    concept_indices = np.argsort(order)[concept_indices]
    low, high = np.minimum(k or (1, MIN_EXPANDED_CONCEPTS // 2), len(concepts)).tolist()
    if len(concepts) == low:
        return concept_indices
    weights = tree.totals[concepts, WEIGHT]
    points = np.hstack(
        [get_concept_means(tree, concepts) * scale, tree.category_counts[concepts] / weights[:, None]]
    )
    dendrogram = linkage(points, "ward", weights=weights / weights.max())
    if low < high:
        utilities = compute_category_utilities(tree, concepts, dendrogram)[low - 1 : high]
        low += int(np.argmax(utilities >= utilities.max() - 1e-9))
        low = _select_k_by_height_ratio(
            dendrogram, low, min(high, int(tree.links[tree.root, SIZE]) // MIN_RECORDS_PER_CLUSTER)
        )
    return cut(dendrogram, low)[concept_indices]


def _select_k_by_height_ratio(dendrogram: Floats, low: int, high: int) -> int:
    """Return the k in [low, high] with the largest ratio of successive merge heights.

    `low` maximizes category utility, which divides by k and so tends to underestimate it.
    """
    if not 1 < low < high or not dendrogram[-1, 2]:
        return low
    heights = np.append(dendrogram[::-1, 2], 0) / dendrogram[-1, 2] + HEIGHT_SMOOTHING
    return low + int((heights[:-1] / heights[1:])[low - 2 : high - 1].round(6).argmax())


def get_concept_means(tree: ConceptTree, nodes: Ints) -> Floats:
    """Return the numeric means of concepts, with the root's mean where a concept has no value."""
    moments = tree.moments[nodes]
    return np.where(moments[:, VALUE_WEIGHT] > 0, moments[:, MEAN], tree.moments[tree.root, MEAN])


def compute_impurities(tree: ConceptTree, nodes: Ints) -> Floats:
    """Return each concept's sum of squared distances to its center, over one-hot categories."""
    impurities: Floats = (
        tree.category_counts[nodes].sum(axis=1)
        - tree.totals[nodes, SQUARED_COUNTS] / tree.totals[nodes, WEIGHT]
    )
    return np.maximum(impurities, 0)


def copy_concepts(tree: ConceptTree, nodes: Ints, empty_row_count: int) -> ConceptTree:
    """Return a scratch tree with copies of `nodes` from row 1, followed by empty rows."""
    rows = np.concatenate([[NULL_NODE], nodes, np.full(empty_row_count, NULL_NODE)]).astype(np.int64)
    return ConceptTree(
        tree.links[rows], tree.totals[rows], tree.category_counts[rows], tree.moments[rows], *tree[4:]
    )


def compute_category_utilities(tree: ConceptTree, concepts: Ints, dendrogram: Floats) -> Floats:
    """Return the category utility of the dendrogram's cuts into 1, 2, 3... clusters."""
    pairs = dendrogram[:, :2].astype(np.int64) + 1
    scratch_tree = copy_concepts(tree, concepts, len(pairs))
    combine_node_pairs(
        scratch_tree,
        np.arange(len(concepts) + 1, len(scratch_tree.links)),
        pairs[:, 0].copy(),
        pairs[:, 1].copy(),
    )
    scores = scratch_tree.totals[:, SCORE]
    gains = (scores[pairs].sum(axis=1) - scores[len(concepts) + 1 :])[::-1]
    utilities: Floats = (
        np.append(0, gains.cumsum()) / np.arange(1, len(concepts) + 1) / scratch_tree.totals[-1, WEIGHT]
    )
    return utilities


def assign_stable_ids(
    tree: ConceptTree, leaves: Ints, clusters: Ints, first_unlabeled_id: int, next_id: int
) -> Ints:
    """Return a cluster id for each leaf: inherited by weight overlap, or else new in order of age."""
    votes = tree.totals[leaves, WEIGHT] * np.where(
        tree.links[leaves, ID] < first_unlabeled_id, 1, UNLABELED_LEAF_VOTE
    )
    overlaps = compute_overlaps(clusters, tree.links[leaves, CLUSTER_ID], votes)
    ids = match_cluster_ids(overlaps, int(clusters.max()) + 1)
    clusters_by_age = np.argsort(np.unique(clusters, return_index=True)[1])
    new_clusters = clusters_by_age[ids[clusters_by_age] < 0]
    ids[new_clusters] = next_id + np.arange(len(new_clusters))
    return ids[clusters]


def _expand_concepts(tree: ConceptTree, leaves: Ints, count: int, scale: Floats) -> Ints:
    """Expand the `count` concepts of largest scatter. Return each leaf's highest unexpanded ancestor."""
    rows = tree.get_active_rows()
    inner_nodes = rows[tree.links[rows, CHILD] != NULL_NODE]
    if len(inner_nodes) <= count:
        return leaves
    scatters = compute_impurities(tree, inner_nodes) + tree.moments[inner_nodes, SCATTER] @ scale**2
    order = np.lexsort((-tree.links[inner_nodes, SIZE], -scatters.astype(np.float32)))
    is_expanded = np.zeros(len(tree.links), np.bool_)
    is_expanded[NULL_NODE] = is_expanded[inner_nodes[order[:count]]] = True
    parents = np.where(is_expanded[tree.links[:, PARENT]], np.arange(len(is_expanded)), tree.links[:, PARENT])
    for _ in range(len(rows).bit_length()):
        parents = parents[parents]
    ancestors: Ints = parents[leaves]
    return ancestors


@lean_kernel
def combine_node_pairs(tree: ConceptTree, targets: Ints, first: Ints, second: Ints) -> None:
    for i in range(len(targets)):
        combine_nodes(tree, targets[i], first[i], second[i])
