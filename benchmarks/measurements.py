"""Labeled tables with the defects of real measurements, to train and evaluate the automatic selection.

The families have the interface of those in `shapes.py`. They add skew, flags, ties, irrelevant columns,
nuisance factors, unequal density, 1 to 1,000 dimensions and up to 300 clusters.
"""

import numpy as np

from benchmarks import shapes
from benchmarks.shapes import sample_centers, sample_layout, sample_rotation


def _sample_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _standardize_columns(points):
    return (points - points.mean(axis=0)) / np.maximum(points.std(axis=0), 1e-9)


def _sample_unimodal(rng, shape):
    """Return standardized values of one Gaussian, uniform, heavy-tailed or skewed distribution."""
    samplers = (
        rng.standard_normal,
        rng.standard_normal,
        rng.random,
        lambda size: rng.standard_t(6, size),
        lambda size: rng.gamma(rng.uniform(1, 6), size=size),
    )
    return _standardize_columns(samplers[rng.integers(len(samplers))](shape))


def _distort_columns(rng, points, max_skew):
    """Return standardized columns, of which some are skewed, censored at zero or rounded."""
    points = _standardize_columns(points)
    skew_fraction, censored_fraction, rounded_fraction = rng.random(3) * (rng.random(3) < (0.7, 0.3, 0.3))
    for column in points.T:
        if rng.random() < skew_fraction:
            column[:] = np.exp(rng.uniform(0.1, max_skew) * column.clip(-6, 6))
        if rng.random() < censored_fraction:
            column[:] = np.maximum(column - np.quantile(column, rng.uniform(0.05, 0.7)), 0)
        if rng.random() < rounded_fraction:
            column[:] = np.rint(column / (column.std() + 1e-9) * rng.uniform(1.5, 8))
    return _standardize_columns(points)


def _observe_factors(rng, factors, dimension_count, max_skew):
    """Return noisy, distorted linear measurements of `factors`, and perhaps irrelevant columns."""
    loadings = rng.standard_normal((factors.shape[1], dimension_count)) / np.sqrt(factors.shape[1])
    if dimension_count == factors.shape[1]:
        loadings = sample_rotation(rng, dimension_count)
    noise_deviation = rng.uniform(0.1, 0.6) * np.sqrt(dimension_count / factors.shape[1]) ** rng.random()
    points = factors @ loadings + rng.normal(0, noise_deviation, (len(factors), dimension_count))
    if irrelevant_count := int(rng.choice([0, 0, 0, 1, 1 + dimension_count // 3])):
        points = np.hstack([points, _sample_unimodal(rng, (len(points), irrelevant_count))])
    return _distort_columns(rng, points, max_skew)


def _sample_dimension_count(rng):
    return 1000 if rng.random() < 0.02 else int(_sample_log_uniform(rng, 4, 150))


def _sample_class_factors(rng, labels, factor_count, min_distance):
    """Return latent factors of classes with unequal, partly shared covariances and a slight curvature."""
    k = labels.max() + 1
    factors = sample_centers(rng, k, factor_count, min_distance)[labels]
    shared_fraction = rng.random()
    for cluster in range(k):
        rows = np.flatnonzero(labels == cluster)
        offsets = rng.standard_normal((len(rows), factor_count))
        offsets += rng.uniform(0, 0.3) * (np.roll(offsets, 1, axis=1) ** 2 - 1) * (1 - shared_fraction)
        scales = np.exp(rng.normal(0, 0.6, factor_count) * (1 - shared_fraction) + rng.normal(-0.1, 0.25))
        factors[rows] += offsets * scales @ sample_rotation(rng, factor_count)
    return factors


def generate_measured_classes(rng, row_count, max_skew=1.3):
    """Return overlapping classes of unequal sizes, with nuisance factors that all of them share."""
    k, _, labels = sample_layout(rng, row_count, max_k=14, concentration=rng.choice([0.8, 3, 20]))
    dimension_count = _sample_dimension_count(rng)
    factor_count = min(dimension_count, int(rng.integers(3, 8 + k)))
    factors = _sample_class_factors(rng, labels, factor_count, rng.uniform(2.8, 5.5))
    nuisance = rng.normal(
        0, rng.uniform(1, 3), (row_count, min(rng.integers(3), dimension_count - factor_count))
    )
    return _observe_factors(rng, np.hstack([factors, nuisance]), dimension_count, max_skew), labels


def generate_uneven_classes(rng, row_count):
    """Return classes whose means differ mostly along a few factors, so that some pairs are close."""
    k = int(np.clip(rng.integers(3, 16), 2, max(row_count // 30, 3)))
    labels = rng.choice(
        k, row_count, p=(fractions := rng.dirichlet(np.full(k, rng.choice([1, 8]))) + 0.01) / fractions.sum()
    )
    dimension_count = _sample_dimension_count(rng)
    factor_count = min(dimension_count, int(rng.integers(4, 16)))
    factors = _sample_class_factors(rng, labels, factor_count, rng.uniform(2, 4))
    spectrum = rng.uniform(2, 6) * np.arange(1, factor_count + 1) ** -rng.uniform(0.8, 2)
    factors += rng.standard_t(4, (k, factor_count))[labels] * spectrum
    factors[:, 0] += rng.normal(0, rng.uniform(0, 1.5), row_count)
    return _observe_factors(rng, factors, dimension_count, 0.8), labels


def generate_batched_classes(rng, row_count):
    """Return classes that consist of tight batches, such as repeated measurements of one subject."""
    _, _, labels = sample_layout(rng, row_count, max_k=10, concentration=rng.choice([1, 5]))
    dimension_count = _sample_dimension_count(rng)
    factor_count = min(dimension_count, int(rng.integers(3, 12)))
    batch_count = int(_sample_log_uniform(rng, 3, 20))
    batch_labels = np.repeat(np.arange(labels.max() + 1), batch_count)
    centers = _sample_class_factors(rng, batch_labels, factor_count, rng.uniform(3.5, 6))
    batches = labels * batch_count + rng.choice(batch_count, row_count, p=rng.dirichlet(np.ones(batch_count)))
    deviations = rng.uniform(0.15, 0.6) * np.exp(rng.normal(0, 0.4, len(centers)))
    factors = centers[batches] + deviations[batches, None] * rng.standard_normal((row_count, factor_count))
    return _observe_factors(rng, factors, dimension_count, 1.0), labels


def generate_trajectories(rng, row_count):
    """Return regimes of a slowly drifting process, sampled densely in a few separate episodes each."""
    k, dimension_count, labels = sample_layout(rng, row_count, (4, 6, 10, 16), max_k=5, concentration=2.0)
    points = sample_centers(rng, k, dimension_count, rng.uniform(3.5, 6))[labels]
    episodes = labels * 20 + rng.integers(rng.integers(3, 12), size=row_count)
    for episode in np.unique(episodes):
        rows = np.flatnonzero(episodes == episode)
        steps = rng.standard_normal((len(rows), dimension_count)) / np.sqrt(len(rows))
        points[rows] += steps.cumsum(axis=0) + rng.normal(0, 0.7, dimension_count)
    return _distort_columns(rng, points + rng.normal(0, 0.03, points.shape), 0.8), labels


def generate_entangled_manifolds(rng, row_count):
    """Return curved classes in many dimensions that are larger than the distances between their means."""
    k, dimension_count, labels = sample_layout(rng, row_count, (16, 40, 100), max_k=20)
    latent_count = int(rng.integers(2, 8))
    frequency = rng.uniform(0.6, 1.3) / np.sqrt(latent_count)
    shared_weights = rng.normal(0, frequency, (latent_count, dimension_count))
    shared_phases = rng.uniform(0, 7, dimension_count)
    phase_deviation = rng.uniform(0.35, 0.9)
    points = rng.normal(0, rng.uniform(0.05, 0.3), (row_count, dimension_count))
    for cluster in range(k):
        latent = rng.standard_normal(((labels == cluster).sum(), latent_count))
        weights = 0.7 * shared_weights + rng.normal(0, 0.7 * frequency, shared_weights.shape)
        phases = shared_phases + rng.normal(0, phase_deviation, dimension_count)
        points[labels == cluster] += np.sin(latent @ weights + phases)
    return np.maximum(points, rng.choice([-9, -0.3])), labels


def generate_small_classes(rng, row_count):
    """Return up to 300 classes of about 10 to 40 rows."""
    k = int(np.clip(row_count // rng.integers(10, 40), 2, 300))
    labels = rng.permutation(row_count) % k
    factor_count = int(rng.integers(6, 25))
    centers = (
        rng.standard_normal((k, factor_count)) * rng.uniform(1.3, 2.5) * np.linspace(1.6, 0.4, factor_count)
    )
    factors = centers[labels] + np.exp(rng.normal(-0.2, 0.25, (k, 1)))[labels] * rng.standard_normal(
        (row_count, factor_count)
    )
    return _observe_factors(rng, factors, int(rng.integers(factor_count, 70)), 0.8), labels


def generate_spending(rng, row_count):
    """Return a few log-normal columns, in overlapping segments."""
    k, dimension_count, labels = sample_layout(rng, row_count, (2, 3, 4, 6, 10), max_k=5, concentration=3.0)
    logs = sample_centers(rng, k, dimension_count, rng.uniform(3, 6))[labels]
    logs += rng.standard_normal(logs.shape) + rng.normal(0, rng.random(), (row_count, 1))
    return _standardize_columns(np.exp(rng.uniform(0.3, 1) * logs)), labels


def generate_one_measured_class(rng, row_count, max_skew=1.3):
    dimension_count = _sample_dimension_count(rng)
    factors = _sample_unimodal(rng, (row_count, min(dimension_count, int(rng.integers(1, 10)))))
    return _observe_factors(rng, factors, dimension_count, max_skew), np.zeros(row_count, int)


def generate_one_column(rng, row_count):
    """Return one or several groups on a line."""
    k = int(rng.choice([1, 1, 1, 2, 3, 5]))
    labels = rng.choice(k, row_count, p=rng.dirichlet(np.full(k, 5)))
    centers = np.cumsum(rng.uniform(4.2, 12, k))
    return centers[labels, None] + _sample_unimodal(rng, (row_count, 1)), labels


def generate_lattice(rng, row_count):
    """Return up to 300 touching blobs on a square grid."""
    k = int(np.clip(row_count // rng.integers(30, 150), 2, 300))
    labels = rng.integers(k, size=row_count)
    centers = np.column_stack(np.divmod(labels, int(np.ceil(np.sqrt(k)))))
    return rng.normal(rng.uniform(3.9, 6) * centers), labels


def generate_spikes(rng, row_count):
    """Return blobs in which a part of the rows is concentrated at a few nearly identical values."""
    k, dimension_count, labels = sample_layout(rng, row_count, (1, 2, 2, 3, 5), max_k=8)
    offsets = rng.standard_normal((row_count, dimension_count))
    spike_count = int(rng.integers(1, 4))
    spikes = rng.standard_normal((k, spike_count, dimension_count))
    spikes = spikes[labels, rng.integers(spike_count, size=row_count)]
    spike_mask = rng.random((row_count, 1)) < rng.uniform(0.05, 0.55)
    offsets = np.where(spike_mask, spikes + _sample_log_uniform(rng, 1e-3, 0.03) * offsets, offsets)
    centers = sample_centers(rng, k, dimension_count, _sample_log_uniform(rng, 7, 500))
    return centers[labels] + offsets, labels


def generate_rare_values(rng, row_count):
    """Return touching blobs, and a tight distant group of about 1% of the rows, which counts as noise."""
    points, labels = shapes.generate_blobs(rng, row_count, min_distance=rng.uniform(4, 6))
    rare_mask = rng.random(row_count) < rng.uniform(0.004, 0.02)
    direction = rng.standard_normal(points.shape[1])
    center = (
        direction / np.linalg.norm(direction) * np.linalg.norm(points, axis=1).max() * rng.uniform(1.3, 3)
    )
    points[rare_mask] = center + 0.1 * rng.standard_normal(points[rare_mask].shape)
    return points, np.where(rare_mask, -1, labels)


def generate_distant_groups(rng, row_count):
    """Return groups of any distribution, size and density, with wide empty gaps between them."""
    k, dimension_count, labels = sample_layout(
        rng, row_count, (1, 2, 2, 3, 5, 12, 40), max_k=8, concentration=rng.choice([0.3, 5])
    )
    points = sample_centers(rng, k, dimension_count, _sample_log_uniform(rng, 9, 300))[labels]
    for cluster in np.unique(labels):
        rows = np.flatnonzero(labels == cluster)
        scales = _sample_log_uniform(rng, 0.05, 1) * _sample_log_uniform(rng, 0.3, 1, dimension_count)
        points[rows] += scales * _sample_unimodal(rng, (len(rows), dimension_count))
    step = rng.choice([0, 0, 0.3, 1])
    return np.rint(points / step) if step else points, labels


def generate_flagged_blobs(rng, row_count):
    """Return standardized blobs, and flags or small integers that are constant within each of them."""
    k, dimension_count, labels = sample_layout(rng, row_count, (1, 1, 2, 3), max_k=5)
    points = rng.normal(sample_centers(rng, k, dimension_count, rng.uniform(5, 18))[labels])
    levels = rng.integers(rng.choice([2, k]), size=(k, rng.integers(1, 4)))
    return _standardize_columns(np.hstack([points, levels[labels]])), labels


BOUNDARY_FAMILIES = shapes.FAMILIES | {
    "one_column": generate_one_column,
    "another_column": generate_one_column,
    "lattice": generate_lattice,
    "spikes": generate_spikes,
    "distant": generate_distant_groups,
    "flagged": generate_flagged_blobs,
    "mildly_skewed": lambda rng, row_count: generate_measured_classes(rng, row_count, 0.4),
    "one_mildly_skewed": lambda rng, row_count: generate_one_measured_class(rng, row_count, 0.5),
    "entangled": generate_entangled_manifolds,
}
"""Families whose every density valley is a true boundary, in columns that need no compression."""
MULTIVARIATE_FAMILY_NAMES = (
    "classes",
    "uneven",
    "batches",
    "trajectories",
    "entangled",
    "small_classes",
    "spending",
    "one_class",
)
FAMILIES = {
    "classes": generate_measured_classes,
    "uneven": generate_uneven_classes,
    "batches": generate_batched_classes,
    "trajectories": generate_trajectories,
    "entangled": generate_entangled_manifolds,
    "small_classes": generate_small_classes,
    "rare_values": generate_rare_values,
    "spending": generate_spending,
    "one_class": generate_one_measured_class,
    "one_column": generate_one_column,
    "lattice": generate_lattice,
    "spikes": generate_spikes,
    "distant": generate_distant_groups,
    "flagged": generate_flagged_blobs,
}
"""A key seeds the data of its family, so renaming it changes the results."""
