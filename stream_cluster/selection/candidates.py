"""Generate candidate partitions by agglomeration, Genie, graph communities, k-means and mixtures."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_cluster.batch.dendrogram import cut
from stream_cluster.batch.genie import build_genie_tree
from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Ints
from stream_cluster.core.labels import compact_labels, is_same_partition
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.spanning_tree import build_spanning_tree
from stream_cluster.kernels.sums import compute_cluster_means, compute_squared_errors
from stream_cluster.kernels.union_find import build_linkage_matrix
from stream_cluster.option_values import KRange
from stream_cluster.selection.agglomeration import (
    Agglomerator,
    BoundaryScorer,
    compute_graph_cost,
    compute_ward_cost,
)
from stream_cluster.selection.boundaries import SubclusterGroup, compute_boundary_features
from stream_cluster.selection.graph_partitions import CommunityPath, retain_largest_clusters
from stream_cluster.selection.mixtures import (
    MAX_FULL_COVARIANCE_DIMENSIONS,
    Subsample,
    fit_full_mixture,
    fit_tied_mixture,
)
from stream_cluster.selection.mlp import load_mlp
from stream_cluster.selection.neighbor_graph import NeighborGraph
from stream_cluster.selection.noise import detect_noise
from stream_cluster.selection.refinement import refine_with_em, smooth_labels
from stream_cluster.selection.spherical import GroupSummary, fit_spherical_centers
from stream_cluster.selection.subclusters import MAX_SUBCLUSTERS, Subclusters, build_subclusters

MIN_CACHED_LOG_ODDS = 5.0
"""Scores of lower magnitude are recomputed, since they depend on the merge order."""
CONSENSUS_LOG_ODDS_BONUS = 1.0
"""Added to a boundary that both merge orders found. Half is subtracted from the others."""
FINE_CUT_LOG_ODDS_MARGIN = 1.5
"""The finer candidate retains boundaries down to the negative of these log-odds."""
COARSE_CUT_LOG_ODDS = (2.5, 5.0)
"""The coarser candidates retain only the boundaries above these log-odds."""
MAX_GENIE_POINTS = 4000
"""With more points, thin shapes are dense enough for the neighbor graph."""
K_SEARCH_SAMPLE_SIZE = 2500
"""k-means runs once for each k, so it runs on a subsample of about this size."""
MAX_NON_IMPROVING_STEPS = 4
"""How many larger k in a row may fail to improve the BIC."""
MAX_EXTRA_KMEANS_CLUSTERS = 6
"""Beyond twice the estimate. Unless clusters are spherical Gaussians, the BIC improves without end."""
MAX_SPHERICAL_SEARCH_DIMENSIONS = 3
"""In more dimensions the communities find many small clusters, unless the sample is too small for them."""
MIN_POINTS_PER_COMMUNITY = 8
MIN_MIXTURE_DIMENSIONS = 3
"""In fewer dimensions, the density valleys and k-means already find what communities and mixtures would."""
MIXTURE_SIZES = (2, 3, 4, 6, 9, 14)
"""The numbers of components that are tried if k is not fixed."""
MIN_POINTS_PER_COMPONENT = 12
MAX_MIXTURE_SIZE = 40
MAX_FULL_MIXTURE_SIZE = 6
"""Unless k is fixed, larger mixtures are only tried with a shared covariance."""
NOISE_WEIGHT_FACTOR = 1e-3
"""Noise barely affects a fit, while a cluster of only noise keeps a positive weight."""


class Candidate(NamedTuple):
    method: str
    labels: Ints
    """Consecutive integers from 0."""

    @property
    def k(self) -> int:
        return int(self.labels.max()) + 1


def score_boundary(subclusters: Subclusters, first: SubclusterGroup, second: SubclusterGroup) -> float:
    """Return the log-odds that two groups are different clusters."""
    features = compute_boundary_features(subclusters, first, second)
    return float(load_mlp("boundaries", features._fields)(features))


def _cache_scores(scorer: BoundaryScorer) -> BoundaryScorer:
    """Cache confident scores, since different merge orders often reach the same pair of groups."""
    cached_log_odds: dict[frozenset[frozenset[int]], float] = {}

    def score_with_cache(subclusters: Subclusters, first: SubclusterGroup, second: SubclusterGroup) -> float:
        pair = frozenset((frozenset(first.members), frozenset(second.members)))
        if abs(cached_log_odds.get(pair, 0)) < MIN_CACHED_LOG_ODDS:
            cached_log_odds[pair] = scorer(subclusters, first, second)
        return cached_log_odds[pair]

    return score_with_cache


def _add_consensus_bonus(scorer: BoundaryScorer, *labelings: Ints) -> BoundaryScorer:
    """Raise the score of boundaries present in all `labelings` (by subcluster), and lower the others."""

    def score_with_consensus(
        subclusters: Subclusters, first: SubclusterGroup, second: SubclusterGroup
    ) -> float:
        def get_majority_label(labels: Ints, group: SubclusterGroup) -> int:
            return int(
                np.bincount(
                    labels[group.subcluster_indices], subclusters.effective_counts[group.subcluster_indices]
                ).argmax()
            )

        is_unanimous = all(
            get_majority_label(labels, first) != get_majority_label(labels, second) for labels in labelings
        )
        return scorer(subclusters, first, second) + (
            CONSENSUS_LOG_ODDS_BONUS if is_unanimous else -CONSENSUS_LOG_ODDS_BONUS / 2
        )

    return score_with_consensus


class CandidateGenerator:
    """Builds the candidate partitions of a neighbor graph for a range of k.

    Subclusters are agglomerated twice, by graph cost and by Ward cost. The two orders make different errors,
    so the intersection of their partitions is agglomerated again as a consensus.
    """

    def __init__(
        self, graph: NeighborGraph, k: KRange, seed: int, scorer: BoundaryScorer = score_boundary
    ) -> None:
        self.graph = graph
        self.seed = seed
        scorer = _cache_scores(scorer)
        self.subclusters = subclusters = build_subclusters(graph, 3 * k.low)
        self.min_k = min(k.low, len(subclusters))
        self.max_k = min(k.high, len(subclusters))
        self.graph_agglomerator = Agglomerator(subclusters, compute_graph_cost, scorer)
        self.ward_agglomerator = Agglomerator(subclusters, compute_ward_cost, scorer)
        self.graph_agglomerator.merge_until_stable()
        self.ward_agglomerator.merge_until_stable()
        components = self.graph_agglomerator.get_labels(self.min_k) * len(
            subclusters
        ) + self.ward_agglomerator.get_labels(self.min_k)
        self.consensus_agglomerator = Agglomerator(
            subclusters,
            compute_graph_cost,
            _add_consensus_bonus(
                scorer, self.graph_agglomerator.get_labels(), self.ward_agglomerator.get_labels()
            ),
            components,
        )
        self.consensus_agglomerator.merge_until_stable(-FINE_CUT_LOG_ODDS_MARGIN)
        self.fine_labels = self.consensus_agglomerator.get_labels()[subclusters.assignments]
        self.consensus_agglomerator.merge_until_stable()
        self.unconstrained_labels = self.consensus_agglomerator.get_labels()[subclusters.assignments]
        """The consensus partition, before it is merged or split to fit the range of k."""
        self.noise_mask = detect_noise(graph, self.unconstrained_labels)
        self.effective_counts = graph.effective_counts * np.where(self.noise_mask, NOISE_WEIGHT_FACTOR, 1)
        self.kmeans_curve: list[tuple[int, float, float]] = []
        """For each k-means run: k, the fraction of unexplained variance, and the BIC."""

    @cached_property
    def subsample(self) -> Subsample:
        return Subsample.from_graph(self.graph, self.effective_counts)

    def generate_candidates(self, micro_clusters: GroupSummary | None = None) -> list[Candidate]:
        """Return the distinct candidates. The first is the baseline for ranking.

        `micro_clusters` summarize a stream that is larger than the graph, in the coordinates of the graph.
        """
        candidates: list[Candidate] = []
        for candidate in self._iter_proposals(micro_clusters):
            is_distinct = not any(is_same_partition(candidate.labels, other.labels) for other in candidates)
            if not candidates or (is_distinct and self.min_k <= candidate.k <= self.max_k):
                candidates.append(candidate)
        return candidates

    def _iter_proposals(self, micro_clusters: GroupSummary | None) -> Iterator[Candidate]:
        valley_labels = self._cut_hierarchy(self.consensus_agglomerator)
        yield Candidate("valleys", valley_labels)
        yield Candidate("valleys+em", refine_with_em(self.graph, valley_labels, self.effective_counts))
        yield Candidate("graph", self._cut_hierarchy(self.graph_agglomerator))
        yield Candidate("ward", self._cut_hierarchy(self.ward_agglomerator))
        if self.min_k < self.max_k:
            yield Candidate("valleys", smooth_labels(self.graph, self.fine_labels))
            for threshold in COARSE_CUT_LOG_ODDS:
                self.consensus_agglomerator.merge_until_stable(threshold, max(self.min_k, 2))
                yield Candidate("valleys", self._cut_hierarchy(self.consensus_agglomerator))
        else:
            unmerged_agglomerator = Agglomerator(
                self.subclusters, compute_graph_cost, self.consensus_agglomerator.scorer
            )
            yield Candidate("graph", self._cut_hierarchy(unmerged_agglomerator))
        if len(self.graph) <= MAX_GENIE_POINTS:
            spanning_tree = build_spanning_tree(self.graph.points)
            tree = build_genie_tree(spanning_tree, self.graph.weights)
            yield Candidate("genie", cut(tree, int(valley_labels.max()) + 1))
            if self.min_k == self.max_k:
                tree = build_linkage_matrix(len(self.graph), *spanning_tree)
                yield Candidate("single", cut(tree, self.min_k))
        kmeans_labels = self._select_kmeans_labels(int(valley_labels.max()) + 1)
        yield Candidate("kmeans", kmeans_labels)
        if self.graph.points.shape[1] <= MAX_FULL_COVARIANCE_DIMENSIONS:
            yield Candidate("em", refine_with_em(self.graph, kmeans_labels, self.effective_counts))
        if micro_clusters or self.graph.points.shape[1] <= MAX_SPHERICAL_SEARCH_DIMENSIONS:
            centers = fit_spherical_centers(
                micro_clusters or self._summarize_subclusters(),
                KRange(self.min_k, self.max_k),
                self.graph.variance_floor,
            )
            if len(centers) <= max(self.min_k, MAX_SUBCLUSTERS):
                labels = compact_labels(find_nearest_centers(self.graph.points, centers)[0])
                yield Candidate("kmeans+stream" if micro_clusters else "kmeans", labels)
        if self.unconstrained_labels.max() >= self.max_k:
            yield Candidate(
                "valleys",
                retain_largest_clusters(
                    self.graph, self.effective_counts, self.unconstrained_labels, self.max_k
                ),
            )
        if self.graph.points.shape[1] >= MIN_MIXTURE_DIMENSIONS and self.max_k > 1:
            yield from self._iter_communities()
            yield from self._iter_mixtures(kmeans_labels)

    def _summarize_subclusters(self) -> GroupSummary:
        assignments = self.subclusters.assignments
        counts = self.effective_counts
        centers, totals = compute_cluster_means(self.graph.points, counts, assignments, len(self.subclusters))
        errors = compute_squared_errors(self.graph.points, centers, assignments)
        return GroupSummary(centers, totals, float(np.average(errors, weights=counts)))

    def _iter_communities(self) -> Iterator[Candidate]:
        path = CommunityPath(self.graph, self.effective_counts, self.seed)
        layers = (labels for labels in path.layers if labels.max() < len(labels) / MIN_POINTS_PER_COMMUNITY)
        for labels in path.iter_partitions(self.min_k) if self.min_k == self.max_k else layers:
            yield Candidate("communities", labels)

    def _iter_mixtures(self, kmeans_labels: Ints) -> Iterator[Candidate]:
        """Yield mixtures that start from k-means, on the principal components and on whitened ones."""
        subsample = self.subsample
        max_size = min(self.max_k, MAX_MIXTURE_SIZE, len(subsample.points) // MIN_POINTS_PER_COMPONENT)
        if self.min_k < self.max_k:
            for k in (k for k in MIXTURE_SIZES if self.min_k <= k <= max_size):
                labels = fit_tied_mixture(subsample, subsample.run_kmeans(k, 2, self.seed))
                yield Candidate("mixture", labels)
                if k <= MAX_FULL_MIXTURE_SIZE:
                    yield Candidate("em", fit_full_mixture(subsample, labels))
        elif self.min_k <= max_size:
            for labels in (kmeans_labels, subsample.run_kmeans(self.min_k, 4, self.seed, is_whitened=True)):
                yield Candidate("kmeans", labels)
                yield Candidate("mixture", fit_tied_mixture(subsample, labels))
                yield Candidate("em", fit_full_mixture(subsample, labels))

    def _cut_hierarchy(self, agglomerator: Agglomerator) -> Ints:
        agglomerator.merge_undersized_groups(self.min_k)
        agglomerator.merge_to_k(self.max_k)
        return smooth_labels(self.graph, agglomerator.get_labels(self.min_k)[self.subclusters.assignments])

    def _select_kmeans_labels(self, estimated_k: int) -> Ints:
        """Return the k-means labels with the lowest BIC near `estimated_k`, initialized by Ward's method."""
        stride = len(self.graph) // max(K_SEARCH_SAMPLE_SIZE, 50 * estimated_k) + 1
        points = np.ascontiguousarray(self.graph.points[::stride])
        counts = self.effective_counts[::stride].copy()
        total_weight = counts.sum()
        dimension_count = points.shape[1]
        total_sum_of_squares = counts @ ((points - counts @ points / total_weight) ** 2).sum(axis=1) + 1e-300
        self.ward_agglomerator.merge_to_k(1)
        best = (np.inf, self.min_k, self.subclusters.centers[:1])
        k = max(self.min_k, min(estimated_k - 3, self.max_k))
        max_k = min(self.max_k, max(self.min_k, 2 * estimated_k + MAX_EXTRA_KMEANS_CLUSTERS))
        while k <= max_k and k <= max(best[1], estimated_k) + MAX_NON_IMPROVING_STEPS + best[1] // 4:
            initial_centers, _ = compute_cluster_means(
                self.subclusters.centers,
                self.subclusters.effective_counts,
                self.ward_agglomerator.get_labels(k, by_ward=True),
                k,
            )
            result = kmeans(points, k, init=initial_centers, n_init=1, max_iter=15, weights=counts)
            if self.min_k == self.max_k:
                restarted = kmeans(
                    points, k, n_init=2 + 40 // (k + 3), max_iter=25, weights=counts, seed=self.seed
                )
                result = min(result, restarted, key=lambda run: run.inertia)
            mixing_weights = np.bincount(result.labels, counts) / total_weight + 1e-300
            negative_log_likelihood = dimension_count / 2 * np.log(
                result.inertia / total_weight / dimension_count + self.graph.variance_floor
            ) - mixing_weights @ np.log(mixing_weights)
            bic = float(
                2 * total_weight * negative_log_likelihood
                + k * (dimension_count + 1) * np.log(total_weight + 1)
            )
            self.kmeans_curve.append((k, float(result.inertia / total_sum_of_squares), bic))
            best = (bic, k, result.centers) if bic < best[0] else best
            k += 1 + (k > estimated_k + 3) * k // 12
        return compact_labels(find_nearest_centers(self.graph.points, best[2])[0])
