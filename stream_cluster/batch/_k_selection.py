"""Selection of k by the silhouette, for algorithms without a criterion of their own."""

from collections.abc import Iterable

import numpy as np

from stream_cluster.batch._result import Result, build_result
from stream_cluster.batch.dendrogram import cut
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.validation import create_rng
from stream_cluster.kernels.pairwise import select_points
from stream_cluster.validity import UndefinedIndexError, silhouette

MAX_SILHOUETTE_POINTS = 3000
"""The silhouette takes quadratic time, so larger inputs are sampled."""


def sample_weighted_rows(weights: Floats, max_count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Return at most `max_count` row indices, drawn by weight, and weights with the original total."""
    if len(weights) <= max_count:
        return np.arange(len(weights)), weights
    rows, draw_counts = np.unique(
        rng.choice(len(weights), max_count, p=weights / weights.sum()), return_counts=True
    )
    return rows, draw_counts * (weights.sum() / max_count)


def select_by_silhouette(
    results: Iterable[Result], points: Floats, weights: Floats, metric: str, seed: int
) -> Result:
    """Return the first result with the highest silhouette. An undefined silhouette counts as 0."""
    rows, sample_weights = sample_weighted_rows(weights, MAX_SILHOUETTE_POINTS, create_rng(seed))
    sample = select_points(points, rows, metric)

    def compute_score(result: Result) -> float:
        try:
            return silhouette(sample, result.labels[rows], sample_weights, metric=metric)
        except UndefinedIndexError:
            return 0.0

    remaining = iter(results)
    best = next(remaining)
    best_score = None
    for result in remaining:
        best_score = compute_score(best) if best_score is None else best_score
        if (score := compute_score(result)) > best_score:
            best = result
            best_score = score
    return best


def select_best_cut(
    tree: Floats, points: Floats, weights: Floats, low: int, high: int, metric: str, seed: int
) -> Result:
    """Return the cut of `tree` with the highest silhouette, for k from `low` to `high`."""
    high = max(low, min(high, int((tree[:, 2] > 0).sum()) + 1))  # split duplicates only if `low` requires it
    cuts = (build_result(points, weights, cut(tree, k), metric, tree=tree) for k in range(low, high + 1))
    return select_by_silhouette(cuts, points, weights, metric, seed)
