"""Seeding methods for k-means. Each returns fewer than k centers only if there are fewer distinct points."""

from collections.abc import Callable
from functools import partial

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints, Matrix
from stream_cluster.kernels.jit import reordering_kernel
from stream_cluster.kernels.metrics import estimate_median
from stream_cluster.kernels.pairwise import PairwiseDistances
from stream_cluster.kernels.sums import compute_cluster_means, compute_squared_errors

SeedingFunction = Callable[[Matrix, Floats, int, np.random.Generator], Floats]
_MIN_CORESET_SIZE = 2**14
"""k-means++ makes several passes per center, so inputs of over twice this size are subsampled."""


def seed_kmeans_plus_plus(points: Matrix, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007). Large inputs are reduced to a coreset first."""
    sample, sample_weights = _sample_coreset(points, weights, max(_MIN_CORESET_SIZE, 32 * k), rng)
    origin = estimate_median(sample)
    columns = np.empty(sample.shape[::-1], np.float32)
    scale = 1 / (np.sqrt(_compute_squared_distances(sample, origin).max()) or 1)
    for start in range(
        0, len(sample), block_size := 2**15 // sample.shape[1] + 16
    ):  # transpose within the cache
        columns[:, start : start + block_size] = ((sample[start : start + block_size] - origin) * scale).T
    draws = rng.random((k, 2 + int(2 * np.log(k))))
    seeds = sample[
        _select_greedy_seeds(columns, (sample_weights / sample_weights.max()).astype(np.float32), draws)
    ].astype(np.float64)
    return add_farthest_seeds(points, seeds, k)


def _sample_coreset(
    points: Matrix, weights: Floats, size: int, rng: np.random.Generator
) -> tuple[Matrix, Floats]:
    """Sample half by weight and half by squared distance, so that small distant clusters remain."""
    if len(points) <= 2 * size:
        return points, weights
    weighted_errors = weights * _compute_squared_distances(points, estimate_median(points))
    probabilities = weights / weights.sum() + weighted_errors / (weighted_errors.sum() or 1)
    cumulative_weights = np.cumsum(probabilities)
    rows = np.searchsorted(cumulative_weights, np.sort(rng.random(size)) * cumulative_weights[-1])
    return points[rows], weights[rows] / probabilities[rows]


def _compute_squared_distances(points: Matrix, center: Matrix) -> Floats:
    return compute_squared_errors(points, np.array(center[None], np.float64), np.zeros(len(points), np.int64))


def add_farthest_seeds(points: Matrix, seeds: Floats, k: int) -> Floats:
    """Extend `seeds` to at most k centers by farthest-first traversal."""
    if len(seeds) >= k:
        return seeds
    chosen = list(seeds)
    min_squared_distances = np.full(len(points), np.inf)
    for seed_index in range(k - 1):
        np.minimum(
            min_squared_distances,
            _compute_squared_distances(points, chosen[seed_index]),
            out=min_squared_distances,
        )
        if seed_index + 1 == len(chosen):
            if not min_squared_distances.any():
                break
            chosen.append(points[min_squared_distances.argmax()])
    return np.array(chosen, np.float64)


def seed_forgy(points: Matrix, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Return k points, drawn by weight without replacement."""
    rows = np.argpartition(rng.exponential(size=len(points)) / weights, k - 1)[:k]
    return add_farthest_seeds(points, np.unique(points[rows], axis=0).astype(np.float64), k)


def seed_random_partition(points: Matrix, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Return the means of a random partition into k equal groups."""
    return compute_cluster_means(points, weights, rng.permutation(len(points)) % k, k)[0]


def seed_maximin(points: Matrix, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Farthest-first traversal from a random point (Gonzalez, 1985)."""
    return add_farthest_seeds(points, seed_forgy(points, weights, 1, rng), k)


def seed_farthest_pair(points: Matrix, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Farthest-first traversal from the two points that are farthest apart."""
    radii = np.sqrt(_compute_squared_distances(points, points.mean(axis=0, dtype=np.float64)))
    diameter_lower_bound = np.sqrt(_compute_squared_distances(points, points[radii.argmax()]).max())
    candidates = points[radii + radii.max() >= diameter_lower_bound * (1 - 1e-9)].astype(
        np.float64
    )  # only these can be endpoints
    row_blocks = PairwiseDistances(candidates, squared=True).iter_row_blocks()
    max_distances = np.concatenate(
        [row_block[:, : len(candidates)].max(axis=1) for _, row_block in row_blocks]
    )
    return add_farthest_seeds(points, candidates[[max_distances.argmax()]], k)


def _seed_by_splitting(
    use_principal_axis: bool, points: Matrix, weights: Floats, k: int, rng: np.random.Generator
) -> Floats:
    """Var-Part and PCA-Part (Su and Dy, 2007).

    Repeatedly split the cluster of largest SSE at its mean, along its highest-variance feature or principal
    axis.
    """

    def summarize_cluster(rows: Ints) -> tuple[float, Floats, Ints]:
        offsets = points[rows] - points[rows[0]].astype(np.float64)
        shift = weights[rows] @ offsets / weights[rows].sum()
        return (
            float(weights[rows] @ _compute_squared_distances(offsets, shift)),
            points[rows[0]] + shift,
            rows,
        )

    clusters = [summarize_cluster(np.arange(len(points)))]
    while len(clusters) < k:
        max_sse_index = max(range(len(clusters)), key=lambda index: clusters[index][0])
        sse, mean, rows = clusters[max_sse_index]
        if not sse:
            break
        offsets = points[rows] - mean
        if use_principal_axis:
            projections = offsets @ np.linalg.eigh((offsets.T * weights[rows]) @ offsets)[1][:, -1]
        else:
            projections = offsets[:, (weights[rows] @ offsets**2).argmax()]
        is_upper = (
            projections > 0 if projections.min() <= 0 < projections.max() else projections > projections.min()
        )
        clusters[max_sse_index : max_sse_index + 1] = (
            summarize_cluster(rows[~is_upper]),
            summarize_cluster(rows[is_upper]),
        )
    return np.array([mean for _, mean, _ in clusters])


SEEDING_FUNCTIONS: dict[str, SeedingFunction] = {
    "k-means++": seed_kmeans_plus_plus,
    "forgy": seed_forgy,
    "random-partition": seed_random_partition,
    "maximin": seed_maximin,
    "farthest-pair": seed_farthest_pair,
    "var-part": partial(_seed_by_splitting, False),
    "pca-part": partial(_seed_by_splitting, True),
}
DETERMINISTIC_SEEDINGS = ("farthest-pair", "var-part", "pca-part")
"""These use no random numbers, so they run once whatever `n_init` is."""


@reordering_kernel
def _select_greedy_seeds(columns: Float32s, weights: Float32s, draws: Floats) -> Ints:
    """Return the seed rows for the transposed points `columns` (d, n) and uniform `draws` (k, trials)."""
    dimension_count, point_count = columns.shape
    rows = np.empty(len(draws), np.int64)
    squared_distances = np.empty((draws.shape[1], point_count), np.float32)
    cumulative_weights = np.empty(point_count)
    min_squared_distances = np.empty(point_count, np.float32)
    trials = np.empty(draws.shape[1], np.int64)
    for step in range(len(draws)):
        total = 0.0
        for i in range(point_count):
            total += weights[i] * min_squared_distances[i] if step else weights[i]
            cumulative_weights[i] = total
        if total == 0:
            return rows[:step]
        trial_count = len(trials) if step else 1
        for trial in range(trial_count):
            low = 0
            high = point_count - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (
                    (low, middle)
                    if cumulative_weights[middle] > draws[step, trial] * total
                    else (middle + 1, high)
                )
            trials[trial] = low
            for i in range(point_count):
                squared_distances[trial, i] = 0
        for j in range(dimension_count):
            for trial in range(trial_count):
                coordinate = columns[j, trials[trial]]
                for i in range(point_count):
                    squared_distances[trial, i] += (columns[j, i] - coordinate) * (columns[j, i] - coordinate)
        best = 0
        min_potential = np.inf
        for trial in range(trial_count):
            potential = np.float32(0)
            for i in range(point_count):
                potential += weights[i] * min(squared_distances[trial, i], min_squared_distances[i])
            if potential < min_potential:
                best = trial
                min_potential = float(potential)
        rows[step] = trials[best]
        for i in range(point_count):
            min_squared_distances[i] = (
                min(squared_distances[best, i], min_squared_distances[i])
                if step
                else squared_distances[best, i]
            )
    return rows
