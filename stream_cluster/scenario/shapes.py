"""Table generators. Each takes `rng` and a record `count`, and adds a `truth` column."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from stream_cluster.core.arrays import Floats, Ints

TRUTH_COLUMN = "truth"
"""Null where a record belongs to no cluster."""


def build_table(points: Floats, truth: Ints, names: Sequence[str] = ()) -> pa.Table:
    names = names or [f"x{j}" for j in range(points.shape[1])]
    return pa.table(dict(zip(names, points.T, strict=True)) | {TRUTH_COLUMN: pa.array(truth, mask=truth < 0)})


def sample_separated_centers(rng: Generator, k: int, dimension_count: int, gap: float) -> Floats:
    """Return `k` centers at least `gap` apart, by rejection sampling in a growing cube."""
    centers = np.zeros((1, dimension_count))
    half_width = gap
    while len(centers) < k:
        candidate = rng.uniform(-half_width, half_width, dimension_count)
        if np.linalg.norm(centers - candidate, axis=1).min() >= gap:
            centers = np.vstack([centers, candidate])
        else:
            half_width *= 1.02
    return centers


def _compute_unit_vectors(angles: Floats) -> Floats:
    return np.column_stack([np.cos(angles), np.sin(angles)])


def compact(rng: Generator, count: int, k: int = 5, dimensions: int = 2, gap: float = 10) -> pa.Table:
    """Unit-variance Gaussian clusters whose centers are at least `gap` apart."""
    truth = rng.integers(k, size=count)
    return build_table(
        sample_separated_centers(rng, k, dimensions, gap)[truth] + rng.standard_normal((count, dimensions)),
        truth,
    )


def ribbons(rng: Generator, count: int, k: int = 3) -> pa.Table:
    """Parallel sine waves with Gaussian noise."""
    truth = rng.integers(k, size=count)
    x = rng.uniform(0, 12, count)
    return build_table(np.column_stack([x, np.sin(x) + 2.5 * truth + rng.normal(0, 0.12, count)]), truth)


def centred(rng: Generator, count: int, k: int = 4) -> pa.Table:
    """Radially symmetric clusters with exponentially distributed radii."""
    truth = rng.integers(k, size=count)
    offsets = _compute_unit_vectors(rng.uniform(0, 2 * np.pi, count)) * rng.exponential(1, (count, 1))
    return build_table(sample_separated_centers(rng, k, 2, 14)[truth] + offsets, truth)


def bridges(rng: Generator, count: int, k: int = 3, share: float = 0.04) -> pa.Table:
    """Collinear Gaussian clusters, connected by a line that holds the fraction `share` of the records."""
    truth = rng.integers(k, size=count)
    points = np.column_stack([10.0 * truth, np.zeros(count)]) + rng.standard_normal((count, 2))
    bridge_mask = rng.random(count) < share
    bridge_points = np.column_stack([rng.uniform(0, 10 * (k - 1), count), rng.normal(0, 0.1, count)])
    return build_table(
        np.where(bridge_mask[:, None], bridge_points, points), np.where(bridge_mask, -1, truth)
    )


def background(rng: Generator, count: int, k: int = 4, share: float = 0.15) -> pa.Table:
    """Gaussian clusters, with the fraction `share` of the records as uniform noise."""
    truth = rng.integers(k, size=count)
    centers = sample_separated_centers(rng, k, 2, 14)
    points = centers[truth] + rng.standard_normal((count, 2))
    noise_mask = rng.random(count) < share
    noise_points = rng.uniform(centers.min() - 10, centers.max() + 10, (count, 2))
    return build_table(np.where(noise_mask[:, None], noise_points, points), np.where(noise_mask, -1, truth))


def overlap(rng: Generator, count: int, k: int = 3, gap: float = 4) -> pa.Table:
    """Gaussian clusters on a circle, each `gap` deviations from the next."""
    truth = rng.integers(k, size=count)
    centers = _compute_unit_vectors(2 * np.pi * np.arange(k) / k) * gap / (2 * np.sin(np.pi / k))
    return build_table(centers[truth] + rng.standard_normal((count, 2)), truth)


def rings(rng: Generator, count: int, k: int = 3) -> pa.Table:
    """Concentric circles."""
    truth = rng.integers(k, size=count)
    radii = 1 + 2 * truth + rng.normal(0, 0.12, count)
    return build_table(_compute_unit_vectors(rng.uniform(0, 2 * np.pi, count)) * radii[:, None], truth)


def spirals(rng: Generator, count: int, k: int = 2) -> pa.Table:
    """Interleaved Archimedean spirals."""
    truth = rng.integers(k, size=count)
    angles = np.sqrt(rng.uniform(4, 100, count))
    arms = _compute_unit_vectors(angles + 2 * np.pi * truth / k) * angles[:, None]
    return build_table(arms + rng.normal(0, 0.15, (count, 2)), truth)


def uniform(rng: Generator, count: int, dimensions: int = 2) -> pa.Table:
    """Uniform points in the unit cube, all in one class."""
    return build_table(rng.random((count, dimensions)), np.zeros(count, np.int64))


def unequal(rng: Generator, count: int) -> pa.Table:
    """Four Gaussian clusters with different sizes and variances."""
    truth = rng.choice(4, count, p=[0.7, 0.2, 0.07, 0.03])
    centers = np.array([[0, 0], [16, 0], [10, 12], [16, 9]])
    deviations = np.array([2.5, 1, 0.5, 0.25])
    return build_table(centers[truth] + deviations[truth, None] * rng.standard_normal((count, 2)), truth)


def mixed_units(rng: Generator, count: int) -> pa.Table:
    """Three clusters in which the column with the largest scale is the least informative."""
    truth = rng.integers(3, size=count)
    centers = np.array([[25, 0.2, 50_000], [60, 0.2, 52_000], [42, 0.8, 51_000]])
    points = centers[truth] + np.array([3, 0.05, 9000]) * rng.standard_normal((count, 3))
    return build_table(points, truth, ["age", "repeat_share", "income"])


def mixed_records(rng: Generator, count: int, k: int = 4, missing: float = 0.05) -> pa.Table:
    """Six nominal columns that mostly follow the cluster, two numeric ones, and missing values in all."""
    truth = rng.integers(k, size=count)
    columns = {}
    for name in ("plan", "region", "device", "channel", "payment", "support"):
        codes = np.where(rng.random(count) < 0.9, rng.permutation(k)[truth], rng.integers(k, size=count))
        columns[name] = np.array([f"{name}-{chr(ord('a') + code % 26)}" for code in range(k)])[codes]
    for name, unit in (("visits", 2), ("spend", 150)):
        columns[name] = (10 + 5 * rng.permutation(k)[truth] + rng.standard_normal(count)) * unit
    masked_columns = {
        name: pa.array(values, mask=rng.random(count) < missing) for name, values in columns.items()
    }
    return pa.table(masked_columns | {TRUTH_COLUMN: truth})


def iris(rng: Generator, count: int) -> pa.Table:
    """Fisher's 150 flowers, from scikit-learn, in random order."""
    from sklearn.datasets import load_iris

    points, species = load_iris(return_X_y=True)
    order = rng.permutation(len(points))[:count]
    return build_table(
        points[order], species[order], ["sepal_length", "sepal_width", "petal_length", "petal_width"]
    )


def moving(rng: Generator, count: int, k: int = 3, turns: float = 0.25) -> pa.Table:
    """Gaussian clusters whose centers rotate by `turns` revolutions over the stream."""
    truth = rng.integers(k, size=count)
    angles = 2 * np.pi * (truth / k + turns * np.arange(count) / count)
    return build_table(5 * k * _compute_unit_vectors(angles) + rng.standard_normal((count, 2)), truth)


def birth_and_death(rng: Generator, count: int, birth: float = 0.3, death: float = 0.5) -> pa.Table:
    """Three clusters. A fourth starts at the stream fraction `birth`; the first ends at `death`."""
    progress = np.arange(count) / count
    truth = rng.integers(progress >= death, 3 + (progress >= birth))
    return build_table(
        sample_separated_centers(rng, 4, 2, 15)[truth] + rng.standard_normal((count, 2)), truth
    )


def split_and_merge(rng: Generator, count: int, split: float = 0.25, merge: float = 0.65) -> pa.Table:
    """Three clusters. One starts to split at the stream fraction `split` and is merged by `merge`."""
    progress = np.arange(count) / count
    truth = rng.choice(4, count, p=[0.3, 0.3, 0.2, 0.2])
    half_gap = np.interp(progress, [split, split + 0.15, merge - 0.15, merge], [0, 4, 4, 0])
    points = np.array([[-25, 0], [25, 0], [0, 20], [0, 20]])[truth] + rng.standard_normal((count, 2))
    points[:, 0] += np.array([0, 0, -1, 1])[truth] * half_gap
    return build_table(points, np.where((truth == 3) & (half_gap < 2), 2, truth))


def convoy(rng: Generator, count: int, k: int = 4, gap: float = 6, speed: float = 0.01) -> pa.Table:
    """Gaussian clusters in a line, `gap` apart, that move along it by `speed` a record, and then back."""
    truth = rng.integers(k, size=count)
    offsets = speed * (count / 2 - np.abs(np.arange(count) - count / 2))
    points = np.column_stack([gap * truth + offsets, np.zeros(count)])
    return build_table(points + rng.standard_normal((count, 2)), truth)


def recurring_states(rng: Generator, count: int, k: int = 3, duration: int = 200) -> pa.Table:
    """A machine that cycles through `k` power levels of `duration` records, beside two random walks."""
    truth = np.arange(count) // duration % k
    walks = np.array([20, 50]) + np.cumsum(np.array([0.02, 0.05]) * rng.standard_normal((count, 2)), axis=0)
    power = rng.normal(10 + 150 * truth, 3)
    return build_table(np.column_stack([power, walks]), truth, ["power", "temperature", "humidity"])
