"""Select the best partition of weighted points, and explain the selection.

The steps are: drop irrelevant columns, build the neighbor graph, generate candidates, rank them, apply the
previous and known labels as constraints, and mark noise.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.batch.dendrogram import cut
from stream_cluster.batch.kmeans import kmeans
from stream_cluster.batch.linkage import linkage
from stream_cluster.core.arrays import Bools, Floats, Ints, Matrix
from stream_cluster.core.labels import compact_labels, compute_group_modes, is_same_partition
from stream_cluster.core.points import compute_fingerprints
from stream_cluster.kernels.sums import compute_cluster_means, compute_squared_errors
from stream_cluster.option_values import KRange
from stream_cluster.selection import constraints
from stream_cluster.selection.candidates import Candidate, CandidateGenerator
from stream_cluster.selection.neighbor_graph import MIN_CLUSTER_SIZE, SMALL_SAMPLE_DIVISOR, NeighborGraph
from stream_cluster.selection.noise import label_sparse_points
from stream_cluster.selection.ranking import score_candidates
from stream_cluster.selection.refinement import refine_with_em, smooth_labels
from stream_cluster.selection.relevance import dither_levels, find_relevant_columns
from stream_cluster.selection.spherical import GroupSummary
from stream_cluster.selection.subclusters import MAX_SUBCLUSTERS
from stream_cluster.validity import all_indices
from stream_cluster.validity.external import compute_ari

UNBOUNDED_K = KRange(1, 1 << 30)
STABILITY_WEIGHT = 15.0
"""Multiplies a candidate's adjusted Rand index with the previous labels, as a bonus to its log-odds."""
KNOWN_LABEL_WEIGHT = 100.0
"""The same for the known labels."""
MAX_DISTINCT_VALUE_CLUSTERS = 64
MAX_LEADERBOARD_ENTRIES = 8
MAX_LEADERBOARD_POINTS = 600
"""The leaderboard's indices take quadratic time, so they are computed on a subsample."""
LEADERBOARD_INDICES = ("silhouette", "calinski_harabasz", "davies_bouldin", "dunn")

METHOD_DESCRIPTIONS = {
    "valleys": "splitting at density valleys",
    "valleys+em": "splitting at density valleys, refined by a Gaussian mixture",
    "graph": "agglomeration on the nearest-neighbor graph",
    "ward": "Ward's linkage, stopped at density valleys",
    "genie": "Genie linkage on the minimum spanning tree",
    "single": "single linkage",
    "kmeans": "k-means",
    "kmeans+stream": "k-means on the micro-clusters of the whole stream",
    "communities": "communities of the nearest-neighbor graph",
    "mixture": "a Gaussian mixture with a shared covariance",
    "em": "a Gaussian mixture",
    "valleys+known": "propagating the known labels up to density valleys",
    "em+known": "a Gaussian mixture constrained by the known labels",
    "classes": "a latent class model of the nominal columns",
    "kept": "retaining the previous snapshot's clusters",
}
MAX_DISTINCT_GRID_CLUSTERS = 8
"""Lower on a grid, where repeated values are usually rounded measurements."""
MIN_REPEAT_WEIGHT = 5
"""The median weight from which each distinct point may be a cluster of its own."""


@dataclass(frozen=True)
class SelectionResult:
    labels: Ints
    """Consecutive integers from 0, and -1 for noise."""
    method: str
    reason: str
    leaderboard: list[dict[str, Any]] = field(default_factory=list)
    curves: dict[str, list[Any]] = field(default_factory=dict)
    has_unconstrained_structure: bool = False
    """Whether there are several clusters that the range of k did not force."""
    coordinates: Matrix | None = None
    """The points in the space that was searched, if it differs from theirs."""
    unconstrained_k: int = 0
    """The number of clusters that the density valleys separate."""


class MicroClusters(NamedTuple):
    """The online model's summary of a stream that is much larger than the sample."""

    centers: Matrix
    counts: Floats
    assignments: Ints
    """The row of `centers` for each point."""

    def summarize_in_graph(self, graph: NeighborGraph) -> GroupSummary:
        """Project the centers. Their spread is measured again, since it depends on the coordinates."""
        centers = graph.project_points(self.centers)
        errors = compute_squared_errors(graph.points, centers, self.assignments)
        return GroupSummary(
            centers,
            self.counts,
            float(np.average(errors, weights=graph.weights * ~graph.isolated_mask + 1e-300)),
        )


class SelectionOptions(NamedTuple):
    k: KRange = UNBOUNDED_K
    metric: str = "euclidean"
    seed: int = 0
    known_labels: Ints | None = None
    """Each point's class, or -1."""
    previous_labels: Ints | None = None
    """Each point's cluster in the previous snapshot, or -1."""
    micro_clusters: MicroClusters | None = None

    def select_columns(self, column_mask: Bools) -> SelectionOptions:
        if (micro_clusters := self.micro_clusters) is None:
            return self
        centers = micro_clusters.centers[:, column_mask]
        return self._replace(micro_clusters=micro_clusters._replace(centers=centers))

    def merge_points(self, point_indices: Ints, unique_rows: Ints) -> SelectionOptions:
        """Return the options for the points `unique_rows`. `point_indices` maps each point to one of them."""
        known_labels, previous_labels = (
            None if labels is None else compute_group_modes(point_indices, labels, len(unique_rows))
            for labels in (self.known_labels, self.previous_labels)
        )
        if micro_clusters := self.micro_clusters:
            micro_clusters = micro_clusters._replace(assignments=micro_clusters.assignments[unique_rows])
        return SelectionOptions(self.k, self.metric, self.seed, known_labels, previous_labels, micro_clusters)


def search_partitions(points: Matrix, weights: Floats, options: SelectionOptions) -> SelectionResult:
    """Return the best partition of `points`, by the columns that are relevant."""
    distinct_points, distinct_weights, point_indices, options = prepare_points(points, weights, options)
    result = _search_distinct_points(distinct_points, distinct_weights, options)
    coordinates = distinct_points if result.coordinates is None else result.coordinates
    return replace(result, labels=result.labels[point_indices], coordinates=coordinates[point_indices])


def prepare_points(
    points: Matrix, weights: Floats, options: SelectionOptions
) -> tuple[Matrix, Floats, Ints, SelectionOptions]:
    """Return the distinct rows of the relevant columns, their weights, each point's row, and options."""
    points = dither_levels(points, options.seed)
    if options.known_labels is None and not (column_mask := find_relevant_columns(points, weights)).all():
        relevant_points = np.ascontiguousarray(points[:, column_mask])
        if len(np.unique(compute_fingerprints(relevant_points))) >= options.k.low:
            points = relevant_points
            options = options.select_columns(column_mask)
    _, rows, point_indices = np.unique(compute_fingerprints(points), return_index=True, return_inverse=True)
    distinct_weights = np.bincount(point_indices, weights).astype(np.float64)
    return points[rows], distinct_weights, point_indices, options.merge_points(point_indices, rows)


def _search_distinct_points(points: Matrix, weights: Floats, options: SelectionOptions) -> SelectionResult:
    point_count = len(points)
    k, metric, seed, known_labels, previous_labels, micro_clusters = options
    if point_count <= k.low:
        return SelectionResult(
            np.arange(point_count),
            "distinct",
            "Each distinct record is a cluster, since there are at most k of them.",
        )
    if k.low > MAX_SUBCLUSTERS:
        # Ward's linkage initializes faster and better than k-means++.
        ward_labels = cut(linkage(points, "ward", weights), k.low)
        initial_centers, _ = compute_cluster_means(points, weights, ward_labels, k.low)
        labels = kmeans(
            points, k.low, init=initial_centers, max_iter=10, weights=weights, metric=metric
        ).labels
        return SelectionResult(
            compact_labels(labels), "kmeans", "Found by k-means, the only candidate for such a large k."
        )
    graph = NeighborGraph.from_points(points, weights, metric)
    has_few_repeated_values = (
        point_count
        <= min(k.high, MAX_DISTINCT_GRID_CLUSTERS if graph.is_on_grid else MAX_DISTINCT_VALUE_CLUSTERS)
        and np.median(weights) >= MIN_REPEAT_WEIGHT
    )
    generator = CandidateGenerator(graph, k, seed)
    if has_few_repeated_values and not generator.unconstrained_labels.any() and known_labels is None:
        return SelectionResult(
            np.arange(point_count),
            "distinct",
            f"Only {point_count} distinct records occur, so each is a cluster.",
        )

    candidates = generator.generate_candidates(
        micro_clusters.summarize_in_graph(graph) if micro_clusters else None
    )
    if previous_labels is not None and (previous_labels >= 0).any():
        carried_labels = smooth_labels(graph, constraints.fill_missing_labels(generator, previous_labels))
        carried_candidates = [
            Candidate("kept", labels)
            for labels in (carried_labels, refine_with_em(graph, carried_labels, generator.effective_counts))
        ]
        candidates += [
            candidate
            for candidate in carried_candidates
            if k.low == candidate.k == k.high
            and not any(is_same_partition(candidate.labels, other.labels) for other in candidates)
        ]
    if known_labels is not None and (known_labels >= 0).any():
        candidates += [
            candidate
            for candidate in constraints.build_constrained_candidates(generator, known_labels)
            if generator.min_k <= candidate.k <= generator.max_k
        ]
    bonuses = np.zeros(len(candidates))
    for bonus_weight, target_labels in (
        (STABILITY_WEIGHT, previous_labels),
        (KNOWN_LABEL_WEIGHT, known_labels),
    ):
        if target_labels is not None and (is_labeled := target_labels >= 0).any():
            bonuses += [
                bonus_weight * compute_ari(target_labels[is_labeled], candidate.labels[is_labeled])
                for candidate in candidates
            ]
    scores = score_candidates(generator, candidates, bonuses, k.low == 1 and known_labels is None)
    if not scores.any():
        candidates.append(Candidate("valleys", np.zeros(point_count, np.int64)))
        scores = np.append(scores, 1.0)
    order = np.argsort(-scores, kind="stable")
    best = candidates[order[0]]
    if previous_labels is not None and k.low < k.high and known_labels is None:
        reconciled = Candidate("kept", constraints.reconcile_labels(generator, best.labels, previous_labels))
        best = (
            best if is_same_partition(reconciled.labels, best.labels) or reconciled.k > k.high else reconciled
        )

    labels = _mark_noise(generator, best.labels, known_labels)
    counts = np.where(generator.noise_mask, 0, graph.effective_counts)
    leaderboard = [
        build_leaderboard_entry(graph.points, counts, candidates[index], scores[index])
        for index in order[:MAX_LEADERBOARD_ENTRIES]
    ]
    curves = dict(
        zip(("k", "variance_left", "bic"), map(list, zip(*generator.kmeans_curve, strict=True)), strict=False)
    )
    cluster_count = int(labels.max()) + 1
    unconstrained_k = int(
        (np.bincount(generator.unconstrained_labels, graph.effective_counts) >= graph.min_cluster_size).sum()
    )
    reason = format_reason(
        best.method,
        len(candidates),
        cluster_count,
        unconstrained_k,
        KRange(generator.min_k, generator.max_k),
    )
    return SelectionResult(
        labels,
        best.method,
        reason,
        leaderboard,
        curves,
        cluster_count > 1 and k.low <= unconstrained_k <= k.high,
        graph.points,
        unconstrained_k,
    )


def _mark_noise(generator: CandidateGenerator, labels: Ints, known_labels: Ints | None) -> Ints:
    """Return compact labels with -1 for noise. Undersized clusters that `min_k` does not require dissolve."""
    weights = generator.graph.weights / max(1.0, float(np.quantile(generator.graph.weights, 0.1)))
    noise_mask = generator.noise_mask & (True if known_labels is None else known_labels < 0)
    sizes = np.bincount(labels, weights * ~noise_mask)
    is_undersized = sizes < max(min(MIN_CLUSTER_SIZE, weights.sum() / SMALL_SAMPLE_DIVISOR), 1e-9)
    if known_labels is not None:
        is_undersized[labels[known_labels >= 0]] = False
    required_clusters = np.argsort(-sizes, kind="stable")[: generator.min_k]
    is_undersized[required_clusters] = False
    sparse_mask = is_undersized[labels] | (noise_mask & (sizes[labels] > 0))
    labels = label_sparse_points(generator.graph, labels, sparse_mask)
    noise_mask = labels < 0
    result = np.full(len(labels), -1)
    result[~noise_mask] = compact_labels(labels[~noise_mask])
    return result


def build_leaderboard_entry(
    points: Matrix, counts: Floats, candidate: Candidate, score: float
) -> dict[str, Any]:
    """Return the candidate's method, k, score and validity indices."""
    subsample = slice(None, None, len(points) // MAX_LEADERBOARD_POINTS + 1)
    values, _ = all_indices(points[subsample], candidate.labels[subsample], counts[subsample])
    indices = {name: values[name] for name in LEADERBOARD_INDICES}
    return {"method": candidate.method, "k": candidate.k, "score": round(float(score), 2), **indices}


def format_reason(
    method: str, candidate_count: int, cluster_count: int, unconstrained_k: int, k: KRange
) -> str:
    """Return the explanation shown to users. `unconstrained_k` is the cluster count without `k`."""
    criterion = "dependence between columns" if method == "classes" else "gap or density valley"
    if cluster_count == 1 and (unconstrained_k <= 1 or k.high > 1):
        return f"No structure: no {criterion} separates the records, so they are one cluster."
    reason = f"Found by {METHOD_DESCRIPTIONS[method]}" + (
        f", the best of {candidate_count} candidates." if candidate_count > 1 else "."
    )
    if unconstrained_k == 1 and k.low > 1:
        return f"{reason} No {criterion} separates the records: without -k they may be one cluster."
    if not k.low <= unconstrained_k <= k.high:
        evidence = "The categories" if method == "classes" else "Density valleys"
        return f"{reason} {evidence} suggest {unconstrained_k} clusters."
    return reason
