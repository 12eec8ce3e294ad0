"""Train the models of the automatic selection, on generated data only: `python -m benchmarks.calibrate`.

It takes some minutes and rewrites boundaries.json and ranking.json. The boundary scorer is trained on the
pairs of groups that agglomeration visits: first guided by the true labels, then by the scorer itself, so
that it is also trained on the states that its own errors lead to.
"""

import argparse
import math
import zlib

import numpy as np

from benchmarks import measurements, shapes
from benchmarks.training import fit_network, save_network
from stream_cluster.core.labels import group_by_label
from stream_cluster.core.points import compute_fingerprints
from stream_cluster.option_values import KRange
from stream_cluster.selection.boundaries import BoundaryFeatures, compute_boundary_features
from stream_cluster.selection.candidates import CandidateGenerator
from stream_cluster.selection.mlp import load_mlp
from stream_cluster.selection.neighbor_graph import NeighborGraph
from stream_cluster.selection.ranking import build_ranking_inputs, measure_candidates
from stream_cluster.selection.search import UNBOUNDED_K, SelectionOptions, prepare_points
from stream_cluster.tabular.compression import fit_compression
from stream_cluster.validity import agreement

SEED = 1000
"""Of the data and the networks. benchmarks/choice.py evaluates on other data."""
BOUNDARY_FAMILIES = measurements.BOUNDARY_FAMILIES
BOUNDARY_SIZE_RANGES = ((10, 120), (120, 400), (400, 1500), (1500, 10_000))
BOUNDARY_ROUNDS = (range(1), range(1, 4), range(4, 12))
"""The repetitions of each family and size range in each round."""
BOUNDARY_STEP_COUNT = 16_000
BOUNDARY_BATCH_SIZE = 256
RANKING_SIZE_RANGES = ((60, 300), (300, 1200), (1200, 4000))
RANKING_CORPORA = (
    (shapes.FAMILIES | measurements.FAMILIES, range(100, 102)),
    ({name: measurements.FAMILIES[name] for name in measurements.MULTIVARIATE_FAMILY_NAMES}, range(103, 110)),
)
"""Pairs of families and their repetitions."""
RANKING_STEP_COUNT = 1500
RANKING_BATCH_SIZE = 32
TARGET_TEMPERATURE = 0.07
"""In the target distribution over candidates, this difference in ARI is a factor of e."""
EXPECTED_ARI_WEIGHT = 10
CROSS_ENTROPY_WEIGHT = 0.3
MIN_ARI_RANGE = 0.005
"""Candidates whose scores are this close give no ranking signal."""
EASY_NEGATIVE_LOG_ODDS = -4
"""Negative examples that score below this add little information, so they are subsampled."""
WIDE_SEPARATION = 30
SMALL_GROUP_WEIGHT = 20
"""A negative example is dropped if it reaches both this weight and `WIDE_SEPARATION`."""


def generate_tables(families, repetitions, size_ranges):
    """Yield the distinct points of generated tables, their counts and their true labels."""
    for repetition in repetitions:
        for family_name, generate_family in families.items():
            for range_index, (min_size, max_size) in enumerate(size_ranges):
                rng = np.random.default_rng(
                    [SEED + repetition, range_index, zlib.crc32(family_name.encode())]
                )
                points, truth = generate_family(
                    rng, int(np.exp(rng.uniform(np.log(min_size), np.log(max_size))))
                )
                _, rows, counts = np.unique(
                    compute_fingerprints(points), return_index=True, return_counts=True
                )
                if len(rows) > truth.max() + 2 and truth[rows].max() >= 0:
                    yield points[rows], counts.astype(float), truth[rows]


def collect_boundary_examples(repetitions, use_true_labels):
    """Return a row for each sampled pair of groups: its features, the target and the sample weight."""
    rows = []
    rng = np.random.default_rng(SEED)
    for points, counts, truth in generate_tables(BOUNDARY_FAMILIES, repetitions, BOUNDARY_SIZE_RANGES):
        graph = NeighborGraph.from_points(points, counts, "euclidean")
        class_weights = np.bincount(truth + 1, graph.weights)

        def score_boundary(subclusters, first, second, graph=graph, truth=truth, class_weights=class_weights):
            first_weights, second_weights = (
                np.bincount(
                    truth[group.point_indices] + 1, graph.weights[group.point_indices], len(class_weights)
                )
                for group in (first, second)
            )
            is_true_boundary = bool(
                first_weights.argmax()
                and second_weights.argmax()
                and first_weights.argmax() != second_weights.argmax()
            )
            cost = np.sqrt(
                first_weights.sum() * second_weights.sum() / (class_weights[1:] @ class_weights[1:])
            )
            if is_true_boundary:  # merging a small fragment into the wrong cluster costs little
                cost = max(cost, 0.1) * min(
                    1,
                    2 * first_weights.max() / class_weights[first_weights.argmax()],
                    2 * second_weights.max() / class_weights[second_weights.argmax()],
                )
            boundary = compute_boundary_features(subclusters, first, second)
            log_odds = (
                10.0 * is_true_boundary - 5
                if use_true_labels
                else float(load_mlp("boundaries", boundary._fields)(boundary))
            )
            sampling_probability = (
                1 if is_true_boundary or log_odds > EASY_NEGATIVE_LOG_ODDS else min(1, 5 * cost)
            )
            # A category can split a true cluster widely. Such pairs would bias the scorer against gaps.
            if rng.random() < sampling_probability and (
                is_true_boundary
                or boundary.separation < np.log(WIDE_SEPARATION)
                or boundary.smaller_weight < np.log(SMALL_GROUP_WEIGHT)
            ):
                rows.append((*boundary, is_true_boundary, cost / sampling_probability))
            return log_odds

        CandidateGenerator(graph, UNBOUNDED_K, 0, score_boundary)
    return np.array(rows)


def calibrate_boundaries(fraction):
    """Fit and save the boundary classifier, by logistic loss on pairs drawn in proportion to their cost."""
    rounds = []
    for repetitions in BOUNDARY_ROUNDS:
        rounds.append(collect_boundary_examples(_truncate(repetitions, fraction), use_true_labels=not rounds))
        examples = np.vstack(rounds)
        targets, costs = examples[:, -2:].T
        batches = np.random.default_rng(SEED).choice(
            len(examples),
            (math.ceil(fraction * BOUNDARY_STEP_COUNT), BOUNDARY_BATCH_SIZE),
            p=costs / costs.sum(),
        )

        def compute_gradient(log_odds, rows, targets=targets):
            return ((1 + np.tanh(log_odds / 2)) / 2 - targets[rows]) / len(rows)

        network = fit_network(examples[:, :-2], batches, compute_gradient, (32, 16), 1.5e-4, SEED)
        save_network("boundaries", network, BoundaryFeatures._fields, SEED)
        print(f"boundaries: fitted on {len(examples):,} pairs", flush=True)


def iter_searches(families, repetitions):
    """Yield a candidate generator, its candidates and their ARI, for each table without k and with it."""
    for points, counts, truth in generate_tables(families, repetitions, RANKING_SIZE_RANGES):
        unit = np.sqrt(points.var(axis=0).mean())
        if compression := fit_compression(
            points, counts, np.arange(points.shape[1]), unit, has_common_unit=True
        ):
            points = compression.compress_vectors(points)
        points, weights, point_indices, _ = prepare_points(points, counts, SelectionOptions())
        clustered_mask = truth >= 0
        k = len(np.unique(truth[clustered_mask]))
        if len(points) <= k + 2:
            continue
        graph = NeighborGraph.from_points(points, weights, "euclidean")
        for k_range in (UNBOUNDED_K, KRange(k, k))[: 1 + (k > 1)]:
            generator = CandidateGenerator(graph, k_range, 0)
            candidates = generator.generate_candidates()
            ari_scores = [
                _compute_ari(
                    truth[clustered_mask],
                    candidate.labels[point_indices[clustered_mask]],
                    counts[clustered_mask],
                )
                for candidate in candidates
            ]
            yield generator, candidates, np.array(ari_scores)


def _compute_ari(truth, labels, weights):
    """Return the weighted ARI or, if there is one true cluster, whether `labels` has one too."""
    if truth.min() == truth.max():
        return float(labels.min() == labels.max())
    return agreement(truth, labels, weights)["ari"]


def calibrate_ranking(fraction):
    examples = [
        (build_ranking_inputs(measure_candidates(generator, candidates)), ari_scores)
        for families, repetitions in RANKING_CORPORA
        for generator, candidates, ari_scores in iter_searches(families, _truncate(repetitions, fraction))
    ]
    save_network("ranking", fit_ranking(examples, fraction), examples[0][0], SEED)
    print(f"ranking: fitted on {len(examples):,} searches")


def fit_ranking(examples, fraction=1.0):
    """Return a network that maximizes the expected ARI of a softmax draw among each search's candidates.

    A cross-entropy term keeps the softmax calibrated, and its gradient from vanishing.
    """
    examples = [(inputs, scores) for inputs, scores in examples if np.ptp(scores) > MIN_ARI_RANGE]
    features = np.vstack([np.column_stack(list(inputs.values())) for inputs, _ in examples])
    ari_scores = np.concatenate([scores for _, scores in examples])
    searches = np.repeat(np.arange(len(examples)), [len(scores) for _, scores in examples])
    rows_by_search = group_by_label(searches)

    def compute_softmax(log_odds, groups):
        odds = np.exp(log_odds.clip(-50, 50))
        return odds / np.bincount(groups, odds)[groups]

    targets = compute_softmax(ari_scores / TARGET_TEMPERATURE, searches)

    def compute_gradient(log_odds, rows):
        probabilities = compute_softmax(log_odds, searches[rows])
        expected = np.bincount(searches[rows], probabilities * ari_scores[rows])[searches[rows]]
        return (
            EXPECTED_ARI_WEIGHT * probabilities * (expected - ari_scores[rows])
            + CROSS_ENTROPY_WEIGHT * (probabilities - targets[rows])
        ) / RANKING_BATCH_SIZE

    rng = np.random.default_rng(SEED)
    batches = [
        np.concatenate(
            [rows_by_search[index] for index in rng.permutation(len(examples))[:RANKING_BATCH_SIZE]]
        )
        for _ in range(math.ceil(fraction * RANKING_STEP_COUNT))
    ]
    return fit_network(features, batches, compute_gradient, (32,), 0.015, SEED)


def _truncate(repetitions, fraction):
    return repetitions[: math.ceil(fraction * len(repetitions))]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--share",
        dest="fraction",
        type=float,
        default=1.0,
        help="the fraction of the training to run, for a trial",
    )
    fraction = parser.parse_args(arguments).fraction
    calibrate_boundaries(fraction)
    calibrate_ranking(fraction)


if __name__ == "__main__":
    main()
