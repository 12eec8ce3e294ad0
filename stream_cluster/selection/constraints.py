"""Constraints on the selection: the previous snapshot's labels and the user's known labels."""

import math
from collections.abc import Iterator

import numpy as np

from stream_cluster.core.arrays import Ints
from stream_cluster.core.labels import compact_labels, compute_group_modes
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.selection.agglomeration import Agglomerator, compute_graph_cost
from stream_cluster.selection.boundaries import SubclusterGroup
from stream_cluster.selection.candidates import Candidate, CandidateGenerator, score_boundary
from stream_cluster.selection.refinement import refine_with_em, smooth_labels
from stream_cluster.selection.subclusters import Subclusters

SPLIT_LOG_ODDS_MARGIN = 4.5
"""Hysteresis: the log-odds required to split a cluster of the previous snapshot."""
MERGE_LOG_ODDS_MARGIN = 4.0
"""Hysteresis: a previous boundary is removed only below the negative of these log-odds."""


def fill_missing_labels(generator: CandidateGenerator, labels: Ints) -> Ints:
    """Return compact labels in which each -1 is replaced by the label of the nearest labeled point."""
    labels = labels.copy()
    missing = labels < 0
    if missing.any():
        labels[missing] = labels[~missing][
            find_nearest_centers(generator.graph.points[missing], generator.graph.points[~missing])[0]
        ]
    return compact_labels(labels)


def reconcile_labels(generator: CandidateGenerator, new_labels: Ints, previous_labels: Ints) -> Ints:
    """Return `new_labels`, without the splits and merges that do not exceed the hysteresis margins.

    `previous_labels` is -1 for points outside the previous clusters. A new cluster that consists mostly of
    such points is retained.
    """
    k = int(new_labels.max()) + 1
    covered = np.bincount(new_labels, previous_labels >= 0) > np.bincount(new_labels) / 2
    if not covered.any():
        return new_labels
    predecessors = compute_group_modes(new_labels, previous_labels, k)
    successors = compute_group_modes(previous_labels, new_labels, int(previous_labels.max()) + 1)
    # Points that only moved between two persisting clusters are neither a split nor a merge.
    is_split_or_merged = (
        (previous_labels >= 0)
        & covered[new_labels]
        & ((successors[previous_labels] == new_labels) | (predecessors[new_labels] == previous_labels))
    )
    previous_labels = np.where(
        is_split_or_merged, previous_labels, np.where(covered, predecessors, -1)[new_labels]
    )
    components = compact_labels(new_labels * (previous_labels.max() + 2) + previous_labels + 1)
    if components.max() + 1 == k == len(set(predecessors[covered].tolist())) + np.count_nonzero(~covered):
        return new_labels

    def score_constrained_boundary(
        subclusters: Subclusters, first: SubclusterGroup, second: SubclusterGroup
    ) -> float:
        (new_a, previous_a), (new_b, previous_b) = (
            _get_majority_labels(group, new_labels, previous_labels) for group in (first, second)
        )
        if new_a != new_b and (previous_a != previous_b or previous_a < 0):
            return math.inf
        if previous_a != previous_b:
            return score_boundary(subclusters, first, second) + MERGE_LOG_ODDS_MARGIN
        return (
            score_boundary(subclusters, first, second) - SPLIT_LOG_ODDS_MARGIN
            if new_a != new_b
            else -math.inf
        )

    subclusters = Subclusters.from_labels(
        generator.graph, components * len(generator.subclusters) + generator.subclusters.assignments
    )
    agglomerator = Agglomerator(
        subclusters,
        compute_graph_cost,
        score_constrained_boundary,
        compute_group_modes(subclusters.assignments, components, len(subclusters)),
        merge_disconnected=True,
    )
    agglomerator.merge_until_stable(min_groups=generator.min_k)
    return agglomerator.get_labels()[subclusters.assignments]


def _get_majority_labels(group: SubclusterGroup, *labelings: Ints) -> list[int]:
    """Return the most frequent label of the group's points in each labeling."""
    return [int(np.bincount(labels[group.point_indices] + 1).argmax()) - 1 for labels in labelings]


def build_constrained_candidates(generator: CandidateGenerator, known_labels: Ints) -> Iterator[Candidate]:
    """Yield partitions with one cluster for each known class. Unlabeled clusters stay separate."""
    graph = generator.graph
    known_mask = known_labels >= 0
    known_labels = np.where(
        known_mask, compact_labels(np.where(known_mask, known_labels, known_labels.max())), -1
    )
    class_count = int(known_labels.max()) + 1

    def score_constrained_boundary(
        subclusters: Subclusters, first: SubclusterGroup, second: SubclusterGroup
    ) -> float:
        group_classes = [
            known_labels[group.point_indices][known_mask[group.point_indices]] for group in (first, second)
        ]
        if not all(map(len, group_classes)):
            return score_boundary(subclusters, first, second)
        return (
            math.inf
            if np.bincount(group_classes[0]).argmax() != np.bincount(group_classes[1]).argmax()
            else -math.inf
        )

    def relabel_by_class(labels: Ints) -> Ints:
        """Relabel each cluster with its majority class. Clusters without one follow the classes."""
        majority_classes = compute_group_modes(labels, known_labels, int(labels.max()) + 1)[labels]
        return np.where(
            known_mask, known_labels, np.where(majority_classes >= 0, majority_classes, class_count + labels)
        )

    def limit_cluster_count(labels: Ints) -> Ints:
        """Reassign the points of the smallest unlabeled clusters until at most `max_k` remain."""
        labels = compact_labels(labels)
        unlabeled_clusters = class_count + np.argsort(-np.bincount(labels)[class_count:], kind="stable")
        return fill_missing_labels(
            generator,
            np.where(
                np.isin(labels, unlabeled_clusters[max(generator.max_k - class_count, 0) :]), -1, labels
            ),
        )

    subclusters = Subclusters.from_labels(
        graph, generator.subclusters.assignments * (class_count + 1) + known_labels + 1
    )
    agglomerator = Agglomerator(
        subclusters, compute_graph_cost, score_constrained_boundary, score_all_pairs=True
    )
    agglomerator.merge_until_stable()
    yield Candidate(
        "valleys+known",
        limit_cluster_count(
            relabel_by_class(smooth_labels(graph, agglomerator.get_labels()[subclusters.assignments]))
        ),
    )

    # In a cluster with several classes, initialize each point with the nearest class mean.
    labels = relabel_by_class(generator.unconstrained_labels)
    means = compute_cluster_means(
        graph.points[known_mask], graph.effective_counts[known_mask], known_labels[known_mask], class_count
    )[0]
    for cluster in np.unique(generator.unconstrained_labels[known_mask]):
        rows = np.flatnonzero((generator.unconstrained_labels == cluster) & ~known_mask)
        present_classes = np.unique(known_labels[known_mask & (generator.unconstrained_labels == cluster)])
        labels[rows] = present_classes[find_nearest_centers(graph.points[rows], means[present_classes])[0]]
    yield Candidate(
        "em+known",
        refine_with_em(graph, limit_cluster_count(labels), generator.effective_counts, known_labels),
    )
