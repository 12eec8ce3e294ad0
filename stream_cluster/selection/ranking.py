"""Rank candidate partitions with a trained model of their features and their agreement."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.core.arrays import Bools, Floats, Ints, resample_rows
from stream_cluster.selection.candidates import Candidate, CandidateGenerator
from stream_cluster.selection.mlp import load_mlp
from stream_cluster.selection.refinement import ClusterGaussians
from stream_cluster.selection.separation import Separation, compute_separation

MAX_GAUSSIAN_VALUES = 60_000
"""Covariances are estimated from about this many coordinates."""
MAX_AGREEMENT_POINTS = 2000
MODEL_BASED_METHODS = ("kmeans", "kmeans+stream", "mixture", "em")
ABSOLUTE_FEATURES = (
    "k",
    "entropy",
    "cut_ratio",
    "mean_cut_ratio",
    "modularity",
    "boundary_density_drop",
    "size_balance",
    "min_relative_size",
    *Separation._fields,
)
RELATIVE_FEATURES = ("spherical_log_likelihood", "modularity")
"""These are compared with those of the best candidate."""
COMMUNITY_PRIOR_LOG_ODDS = 4.0
MIN_COMMUNITY_PRIOR_DIMENSIONS = 9
MIN_COMMUNITY_PRIOR_POINTS = 200
MAX_COMMUNITY_PRIOR_K = 30
"""Real classes in many dimensions are less Gaussian than generated ones, so communities get a prior there.
Unless k is fixed, it is for those of a plausible number only."""
MIN_VALLEY_TEST_COUNT = 1500
MIN_VALLEY_DEPTH = 0.25
MAX_GAP_CUT_RATIO = 0.03
"""In a sample of that size, a partition with shallower valleys and more cut edges only slices one cluster."""
MIN_CLEAR_VALLEY_DEPTH = 1.5
MIN_EQUIVALENT_ARI = 0.9
"""Absorbing a cluster of up to about 6% of the weight leaves the adjusted Rand index above this."""
STREAM_PRIOR_LOG_ODDS = 5.0
MIN_STREAM_VALLEY_DEPTH = 0.7
MIN_STREAM_VALLEY_Z_SCORE = 5.0
"""The thresholds of `compute_priors`."""


class CandidateFeatures(NamedTuple):
    """Quality measures of a partition. Each is log or asinh scaled, or bounded."""

    k: float
    entropy: float
    cut_ratio: float
    """The fraction of the edge weight that crosses a cluster boundary."""
    mean_cut_ratio: float
    """The same, averaged over clusters, so that small clusters count equally."""
    modularity: float
    boundary_density_drop: float
    """Log inverse density at the crossing edges, relative to the mean of all points."""
    spherical_log_likelihood: float
    """Penalized log-likelihood per point under spherical Gaussians of equal variance."""
    size_balance: float
    min_relative_size: float


class SearchContext(NamedTuple):
    """Properties of the data, on which the weight of each measure depends. Counts are log scaled."""

    gaussianity: float
    intrinsic_dimension: float
    dimension_count: float
    point_count: float
    is_k_fixed: bool


class Measurements(NamedTuple):
    """What the ranking knows about the candidates of one search."""

    values: Floats
    """A row for each candidate: its `CandidateFeatures`, then its `Separation`."""
    agreements: Floats
    """The adjusted Rand index of each pair. The last row and column are for the unconstrained labels."""
    methods: list[str]
    context: SearchContext


def compute_candidate_features(generator: CandidateGenerator, labels: Ints) -> CandidateFeatures:
    graph = generator.graph
    counts = generator.effective_counts
    k = int(labels.max()) + 1
    dimension_count = graph.points.shape[1]
    is_crossing = labels[graph.neighbor_indices] != labels[:, None]
    is_clustered = ~generator.noise_mask
    cut_weights = np.einsum("ij,ij->i", graph.edge_weights, is_crossing) * is_clustered
    degrees = np.einsum("ij->i", graph.edge_weights) * is_clustered
    smoothing = degrees.mean() / 10 + 1e-12
    cut_ratios = (np.bincount(labels, cut_weights) + smoothing) / (np.bincount(labels, degrees) + smoothing)
    excess = graph.log_inverse_density - np.average(graph.log_inverse_density, weights=counts)
    gaussians = _fit_gaussians(generator, labels)
    # Clusters of only noise, which a fixed k may require, are not penalized.
    has_members = np.bincount(labels, ~generator.noise_mask) > 0
    has_members = has_members if has_members.any() else ~has_members
    entropy = float(-gaussians.mixing_weights @ np.log(gaussians.mixing_weights))
    within_variance = float(gaussians.mixing_weights @ gaussians.covariances.trace(axis1=1, axis2=2))
    between_variance = float(
        gaussians.mixing_weights
        @ ((gaussians.means - gaussians.mixing_weights @ gaussians.means) ** 2).sum(axis=1)
    )
    penalty = k * (dimension_count + 1) * math.log(counts.sum() + 1) / counts.sum() / 2
    log_total_volume = math.log((within_variance + between_variance) / dimension_count) * dimension_count / 2
    return CandidateFeatures(
        k=math.log(k),
        entropy=entropy,
        modularity=float(
            1
            - cut_weights.sum() / (degrees.sum() + smoothing)
            - gaussians.mixing_weights @ gaussians.mixing_weights
        ),
        cut_ratio=math.log(cut_weights.sum() / (degrees.sum() + smoothing) + 1e-3),
        mean_cut_ratio=math.log(cut_ratios[has_members].mean() + 1e-3),
        boundary_density_drop=math.asinh(cut_weights @ excess / (cut_weights.sum() + smoothing)),
        spherical_log_likelihood=log_total_volume
        - dimension_count / 2 * math.log(within_variance / dimension_count)
        - entropy
        - penalty,
        size_balance=entropy - math.log(has_members.sum()),
        min_relative_size=math.log(gaussians.mixing_weights[has_members].min() * k + 1e-3),
    )


def _fit_gaussians(generator: CandidateGenerator, labels: Ints) -> ClusterGaussians:
    stride = 1 + generator.graph.points.size // MAX_GAUSSIAN_VALUES
    counts = generator.effective_counts * (np.arange(len(labels)) % stride == 0)
    return ClusterGaussians.from_labels(generator.graph, labels[None], counts[None])


def compute_gaussianity(generator: CandidateGenerator, labels: Ints) -> float:
    """Return the within-cluster correlation of Mahalanobis distance and log inverse density."""
    graph = generator.graph
    counts = generator.effective_counts
    distances = np.sqrt(_fit_gaussians(generator, labels).compute_squared_distances(graph, labels[None])[0])
    expected, observed = (
        values - (np.bincount(labels, counts * values) / np.bincount(labels, counts))[labels]
        for values in (distances, graph.log_inverse_density)
    )
    return float(
        counts @ (expected * observed) / math.sqrt((counts @ expected**2) * (counts @ observed**2) + 1e-300)
    )


def compute_agreements(labelings: list[Ints], counts: Floats) -> Floats:
    """Return the adjusted Rand index of each pair of labelings, in the limit of many points."""
    rows = resample_rows(counts, min(len(counts), MAX_AGREEMENT_POINTS))
    labelings = [labels[rows] for labels in labelings]
    joint = np.empty((len(labelings), len(labelings)))
    for first, labels in enumerate(labelings):
        k = labels.max() + 1
        for second in range(first + 1):
            cells = np.bincount(labelings[second] * k + labels)
            joint[first, second] = joint[second, first] = cells @ cells / len(rows) ** 2
    marginal = joint.diagonal()
    expected = np.outer(marginal, marginal)
    return np.asarray((joint - expected + 1e-9) / ((marginal[:, None] + marginal) / 2 - expected + 1e-9))


def compute_context(generator: CandidateGenerator, baseline_labels: Ints) -> SearchContext:
    graph = generator.graph
    return SearchContext(
        gaussianity=compute_gaussianity(generator, baseline_labels),
        intrinsic_dimension=math.log(graph.intrinsic_dimension),
        dimension_count=math.log(graph.points.shape[1]),
        point_count=math.log(len(graph)),
        is_k_fixed=generator.min_k == generator.max_k,
    )


def measure_candidates(generator: CandidateGenerator, candidates: list[Candidate]) -> Measurements:
    labelings = [candidate.labels for candidate in candidates]
    values = [
        (*compute_candidate_features(generator, labels), *compute_separation(generator.subsample, labels))
        for labels in labelings
    ]
    return Measurements(
        np.array(values),
        compute_agreements([*labelings, generator.unconstrained_labels], generator.effective_counts),
        [candidate.method for candidate in candidates],
        compute_context(generator, labelings[0]),
    )


def build_ranking_inputs(measurements: Measurements) -> dict[str, Floats]:
    """Return the inputs of the ranking network by name, each with a value for each candidate."""
    values = dict(zip(CandidateFeatures._fields + Separation._fields, measurements.values.T, strict=True))
    methods = np.array(measurements.methods)
    count = len(methods)
    agreements = measurements.agreements[:count, :count]
    is_model_based = np.isin(methods, MODEL_BASED_METHODS)
    is_communities = methods == "communities"
    families = 2 * is_model_based + is_communities
    inputs: dict[str, ArrayLike] = {
        **{name: values[name] for name in ABSOLUTE_FEATURES},
        **{
            f"{name}_below_best": np.arcsinh(10 * (values[name] - values[name].max()))
            for name in RELATIVE_FEATURES
        },
        "mean_agreement": (agreements.sum(axis=1) - 1) / max(count - 1, 1),
        "best_independent_agreement": (agreements * (families[:, None] != families)).max(axis=1),
        "unconstrained_agreement": measurements.agreements[:count, count],
        "is_baseline": np.arange(count) == 0,
        "is_single_cluster": values["k"] == 0,
        "is_model_based": is_model_based,
        "is_communities": is_communities,
        "has_full_covariances": np.strings.endswith(methods, "em"),
        **measurements.context._asdict(),
    }
    return {name: np.broadcast_to(column, count).astype(np.float64) for name, column in inputs.items()}


def detect_slicing(inputs: dict[str, Floats]) -> Bools:
    """Return which candidates have neither density valleys between their means, nor a gap in the graph.

    On a line, any split cuts few edges, and every boundary must be a valley.
    """
    is_shallow = np.where(
        inputs["dimension_count"] == 0,
        inputs["min_valley_depth"] < MIN_VALLEY_DEPTH,
        (inputs["mean_valley_depth"] < MIN_VALLEY_DEPTH)
        & (inputs["cut_ratio"] > math.log(MAX_GAP_CUT_RATIO)),
    )
    return np.asarray(is_shallow & (inputs["is_single_cluster"] == 0))


def compute_priors(measurements: Measurements, inputs: dict[str, Floats]) -> Floats:
    """Return log-odds for the evidence that the network's training does not cover."""
    depths = inputs["mean_valley_depth"]
    # It is trained on samples only. Valleys that the whole stream predicts and the sample confirms are real.
    is_confirmed = (
        (np.array(measurements.methods) == "kmeans+stream")
        & (depths > max(MIN_STREAM_VALLEY_DEPTH, depths[0] + MIN_STREAM_VALLEY_DEPTH))
        & (inputs["valley_z_score"] > math.asinh(MIN_STREAM_VALLEY_Z_SCORE))
    )
    # It is trained for the adjusted Rand index, which hardly notices the loss of a small, clear cluster.
    drops_clear_cluster = (
        (inputs["min_valley_depth"][0] > MIN_CLEAR_VALLEY_DEPTH)
        & (inputs["k"] < inputs["k"][0])
        & (measurements.agreements[0, :-1] > MIN_EQUIVALENT_ARI)
    )
    return np.where(drops_clear_cluster, -np.inf, STREAM_PRIOR_LOG_ODDS * is_confirmed)


def score_candidates(
    generator: CandidateGenerator, candidates: list[Candidate], bonuses: Floats, requires_valleys: bool
) -> Floats:
    """Return each candidate's expected adjusted Rand index with the best one.

    The network's outputs plus `bonuses` are the log-odds of being the best. Where they are inconclusive, the
    expectation favors a candidate that resembles all the likely ones (minimum Bayes risk).
    With `requires_valleys`, a candidate that provably slices one cluster scores 0.
    """
    requires_valleys = requires_valleys and float(generator.effective_counts.sum()) >= MIN_VALLEY_TEST_COUNT
    if len(candidates) == 1 and not requires_valleys:
        return np.ones(1)
    measurements = measure_candidates(generator, candidates)
    inputs = build_ranking_inputs(measurements)
    log_odds = load_mlp("ranking", tuple(inputs))(np.column_stack(list(inputs.values()))) + bonuses
    log_odds += compute_priors(measurements, inputs)
    is_slicing = detect_slicing(inputs) & requires_valleys
    log_odds[is_slicing] = -np.inf
    if np.isinf(log_odds).all():
        return np.zeros(len(candidates))
    is_split = inputs["is_single_cluster"] == 0
    if not is_split[log_odds.argmax()]:
        # The splits of one cluster resemble each other, and would outvote it.
        odds = np.exp(log_odds - log_odds.max())
        return np.asarray(odds / odds.sum())
    point_count, dimension_count = generator.graph.points.shape
    if point_count >= MIN_COMMUNITY_PRIOR_POINTS and dimension_count >= MIN_COMMUNITY_PRIOR_DIMENSIONS:
        is_plausible = np.maximum(inputs["is_k_fixed"], inputs["k"] <= math.log(MAX_COMMUNITY_PRIOR_K))
        log_odds += COMMUNITY_PRIOR_LOG_ODDS * inputs["is_communities"] * is_plausible * is_split
    odds = np.exp(log_odds - log_odds.max()) * is_split
    return np.asarray(measurements.agreements[:-1, :-1] @ odds / odds.sum() * np.isfinite(log_odds))
