"""Labeled numeric tables, to train and evaluate the automatic selection.

A family takes a random generator and a row count, and returns points of shape (n, d) and labels, with -1
for noise. It draws the cluster count, the dimension count and the layout at random.
"""

from itertools import pairwise

import numpy as np


def sample_centers(rng, k, dimension_count, min_distance):
    """Return `k` densely packed centers at least `min_distance` apart, by rejection sampling."""
    centers = []
    half_side = min_distance / np.sqrt(dimension_count)
    while len(centers) < k:
        center = rng.uniform(-half_side, half_side, dimension_count)
        if not centers or np.linalg.norm(center - np.array(centers), axis=1).min() >= min_distance:
            centers.append(center)
        else:
            half_side *= 1.003
    return np.array(centers)


def sample_layout(
    rng, row_count, dimension_counts=(2, 2, 3, 5, 10, 20, 50, 100), max_k=25, concentration=20.0
):
    """Return a random cluster count, dimension count and label for each row."""
    k = int(np.exp(rng.uniform(np.log(2), np.log(max(3, min(max_k, row_count // 40)) + 1))))
    fractions = rng.dirichlet(np.full(k, concentration)) + 15 / row_count
    return k, int(rng.choice(dimension_counts)), rng.choice(k, row_count, p=fractions / fractions.sum())


def sample_rotation(rng, dimension_count):
    return np.linalg.qr(rng.standard_normal((dimension_count, dimension_count)))[0]


def _embed_points(rng, points, noise_deviation):
    """Return `points` unchanged or, half of the time, rotated into more dimensions with Gaussian noise."""
    dimension_count = int(rng.choice([0, 0, 0, 5, 20, 100]))
    if not dimension_count:
        return points
    embedded_points = points @ sample_rotation(rng, dimension_count)[: points.shape[1]]
    return embedded_points + rng.normal(0, noise_deviation, embedded_points.shape)


def generate_blobs(rng, row_count, min_distance=6.5):
    k, dimension_count, labels = sample_layout(rng, row_count)
    return sample_centers(rng, k, dimension_count, min_distance)[labels] + rng.standard_normal(
        (row_count, dimension_count)
    ), labels


def generate_overlapping_blobs(rng, row_count):
    return generate_blobs(rng, row_count, min_distance=rng.uniform(3.3, 4.8))


def generate_overlapping_ellipsoids(rng, row_count):
    """Return a few strongly overlapping Gaussians with different covariances."""
    k, dimension_count, labels = sample_layout(rng, row_count, dimension_counts=(2, 2, 3, 5), max_k=4)
    transforms = np.array(
        [
            np.exp(rng.uniform(-0.7, 0.2, (dimension_count, 1))) * sample_rotation(rng, dimension_count)
            for _ in range(k)
        ]
    )
    scatter = np.einsum("ij,ijk->ik", rng.standard_normal((row_count, dimension_count)), transforms[labels])
    return sample_centers(rng, k, dimension_count, rng.uniform(2.6, 3.6))[labels] + scatter, labels


def generate_many_blobs(rng, row_count):
    k = int(np.clip(row_count // rng.integers(70, 160), 3, rng.integers(30, 120)))
    dimension_count = int(rng.choice([2, 2, 3, 16]))
    labels = rng.integers(k, size=row_count)
    return sample_centers(rng, k, dimension_count, rng.uniform(3.6, 5.2))[labels] + rng.standard_normal(
        (row_count, dimension_count)
    ), labels


def generate_unequal_blobs(rng, row_count):
    k, dimension_count, labels = sample_layout(rng, row_count, max_k=10, concentration=0.7)
    deviations = np.exp(rng.uniform(-1.5, 0, k))[labels, None]
    return sample_centers(rng, k, dimension_count, 5.5)[labels] + deviations * rng.standard_normal(
        (row_count, dimension_count)
    ), labels


def generate_anisotropic_blobs(rng, row_count):
    k, dimension_count, labels = sample_layout(rng, row_count, max_k=10)
    points = sample_centers(rng, k, dimension_count, 7.0)[labels]
    for cluster in range(k):
        transform = np.exp(rng.uniform(-1.5, 0.8, dimension_count))[:, None] * sample_rotation(
            rng, dimension_count
        )
        points[labels == cluster] += (
            rng.standard_normal(((labels == cluster).sum(), dimension_count)) @ transform
        )
    return points, labels


def generate_heavy_tails(rng, row_count):
    k, dimension_count, labels = sample_layout(rng, row_count, max_k=10)
    tails = np.sqrt(4 / rng.chisquare(4, (row_count, 1)))
    return sample_centers(rng, k, dimension_count, 9.0)[labels] + tails * rng.standard_normal(
        (row_count, dimension_count)
    ), labels


def generate_skewed_blobs(rng, row_count):
    k, dimension_count, labels = sample_layout(rng, row_count, dimension_counts=(2, 4, 8, 16, 30), max_k=6)
    return np.exp(
        0.15
        * (
            sample_centers(rng, k, dimension_count, 6.0)[labels]
            + rng.standard_normal((row_count, dimension_count))
        )
    ), labels


def generate_noise_columns(rng, row_count):
    k, dimension_count, labels = sample_layout(rng, row_count, dimension_counts=(2, 3, 5), max_k=8)
    points = rng.standard_normal((row_count, dimension_count + int(rng.choice([8, 30, 90]))))
    points[:, :dimension_count] += sample_centers(rng, k, dimension_count, 6.0)[labels]
    return points, labels


def generate_rounded_blobs(rng, row_count):
    k, dimension_count, labels = sample_layout(rng, row_count, dimension_counts=(1, 2, 3, 6), max_k=6)
    return np.rint(
        sample_centers(rng, k, dimension_count, 7.0)[labels]
        + rng.standard_normal((row_count, dimension_count))
    ), labels


def _add_background(rng, points, labels):
    noise_mask = rng.random(len(points)) < rng.uniform(0.04, 0.25)
    low = points.min(axis=0)
    high = points.max(axis=0)
    points[noise_mask] = rng.uniform(
        low - 0.15 * (high - low), high + 0.15 * (high - low), points[noise_mask].shape
    )
    return points, np.where(noise_mask, -1, labels)


def generate_background_noise(rng, row_count):
    return _add_background(rng, *generate_blobs(rng, row_count, min_distance=9.0))


def generate_outlier_groups(rng, row_count):
    """Return blobs and a few small, distant clusters."""
    points, labels = generate_blobs(rng, row_count)
    ends = np.cumsum([0, *rng.integers(3, 12, rng.integers(1, 4))])
    max_coordinate = np.abs(points).max()
    for start, end in pairwise(ends):
        direction = rng.standard_normal(points.shape[1])
        points[start:end] = rng.uniform(2.5, 5) * max_coordinate * direction / np.linalg.norm(direction)
        points[start:end] += rng.uniform(0.2, 1) * rng.standard_normal(points[start:end].shape)
        labels[start:end] = labels.max() + 1
    return points, labels


def _compute_unit_vectors(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def generate_rings(rng, row_count):
    k = int(rng.integers(2, 3 + min(row_count // 700, 3)))
    radii = np.arange(k) + rng.choice([0.0, 1.0])
    labels = rng.choice(k, row_count, p=(radii + 1) / (radii + 1).sum())
    points = radii[labels, None] * _compute_unit_vectors(rng.uniform(0, 2 * np.pi, row_count))
    return _embed_points(rng, points + rng.normal(0, rng.uniform(0.04, 0.13), points.shape), 0.03), labels


def generate_moons(rng, row_count):
    labels = (rng.random(row_count) < rng.uniform(0.25, 0.5)).astype(int)
    points = _compute_unit_vectors(rng.uniform(0, np.pi, row_count))
    points = np.where(labels[:, None], [1, 0.5] - points, points)
    return _embed_points(rng, points + rng.normal(0, rng.uniform(0.04, 0.12), points.shape), 0.02), labels


def generate_spirals(rng, row_count):
    k = int(rng.integers(2, 4))
    turns = min(0.6 + row_count / 1500, 2.0)
    labels = rng.integers(k, size=row_count)
    curve_parameter = np.sqrt(rng.uniform(0.3**2, (0.3 + turns) ** 2, row_count))
    points = k * curve_parameter[:, None] * _compute_unit_vectors(2 * np.pi * (curve_parameter + labels / k))
    return _embed_points(rng, points + rng.normal(0, rng.uniform(0.02, 0.11), points.shape), 0.02), labels


def generate_interlocking_arcs(rng, row_count):
    """Return two noisy interlocking arcs, separated by a shallow density valley."""
    labels = rng.integers(2, size=row_count)
    angles = rng.normal(np.pi / 2, rng.uniform(0.5, 1.2), row_count)
    points = _compute_unit_vectors(angles.clip(-0.2, np.pi + 0.2))
    points = np.where(labels[:, None], [1, rng.uniform(0.1, 0.6)] - points, points)
    return _embed_points(rng, points + rng.normal(0, rng.uniform(0.13, 0.24), points.shape), 0.02), labels


def generate_thin_spirals(rng, row_count):
    """Return thin parallel spirals of several turns, whose density decreases toward one end."""
    k = int(rng.integers(1, 4))
    turns = min(0.5 + row_count / 400, rng.uniform(1.5, 4))
    labels = rng.integers(k, size=row_count)
    curve_parameter = 0.3 + turns * rng.random(row_count) ** rng.uniform(0.5, 1)
    if rng.random() < 0.4:
        curve_parameter = np.quantile(curve_parameter, (np.arange(row_count) + 0.5) / row_count)
        labels = np.arange(row_count) % k
    points = k * curve_parameter[:, None] * _compute_unit_vectors(2 * np.pi * (curve_parameter + labels / k))
    return points + rng.normal(0, rng.uniform(0.005, 0.07), points.shape), labels


def generate_duplicates(rng, row_count):
    """Return blobs with duplicate rows. One cluster is a single repeated point."""
    points, labels = generate_blobs(rng, row_count)
    points[labels == 0] = points[labels == 0].mean(axis=0)
    rows = rng.integers(row_count // int(rng.choice([1, 2, 4])), size=row_count)
    return points[rows], labels[rows]


def generate_ribbons(rng, row_count):
    k = int(rng.integers(2, 3 + min(row_count // 400, 4)))
    labels = rng.integers(k, size=row_count)
    curve_parameter = rng.uniform(0, rng.uniform(4, 12), row_count)
    lateral_offset = (
        labels
        + rng.choice([0, 0.7]) * np.sin(curve_parameter)
        + rng.normal(0, rng.uniform(0.04, 0.13), row_count)
    )
    return _embed_points(rng, np.column_stack([curve_parameter, lateral_offset]), 0.03), labels


def generate_patches(rng, row_count):
    """Return warped Voronoi cells of uniform density, separated by narrow empty margins."""
    k = int(rng.integers(2, 3 + min(row_count // 300, 7)))
    points = rng.uniform(0, 1, (4 * row_count, 2))
    warped_points = points + 0.08 * np.sin(9 * points[:, ::-1] + rng.uniform(0, 6, 2))
    sites = sample_centers(rng, k, 2, 1.0)
    sites = 0.5 + 0.4 * sites / np.abs(sites).max()
    distances = np.linalg.norm(warped_points[:, None] - sites, axis=2)
    nearest, second = np.sort(distances, axis=1)[:, :2].T
    selected_rows = np.flatnonzero(
        (second - nearest > 0.04 + 2.5 / np.sqrt(max(row_count, 100))) & (nearest < 0.45)
    )[:row_count]
    return points[selected_rows], distances.argmin(axis=1)[selected_rows]


def generate_noisy_patches(rng, row_count):
    return _add_background(rng, *generate_patches(rng, row_count))


def generate_bridged_blobs(rng, row_count):
    k, dimension_count, labels = sample_layout(rng, row_count, dimension_counts=(2, 3), max_k=6)
    centers = sample_centers(rng, k, dimension_count, 8.0)
    points = centers[labels] + rng.standard_normal((row_count, dimension_count))
    bridge_mask = (rng.random(row_count) < 0.06) & (labels > 0)
    curve_parameter = rng.random((bridge_mask.sum(), 1))
    points[bridge_mask] = (
        curve_parameter * centers[labels[bridge_mask]]
        + (1 - curve_parameter) * centers[labels[bridge_mask] - 1]
    )
    return points + rng.normal(0, 0.1, points.shape), np.where(bridge_mask, -1, labels)


def generate_assorted_shapes(rng, row_count):
    """Return a ring around a blob, a bar and two touching blobs."""
    labels = rng.choice(5, row_count, p=[0.3, 0.1, 0.2, 0.2, 0.2])
    points = rng.standard_normal((row_count, 2))
    ring = 7 * _compute_unit_vectors(rng.uniform(0, 7, row_count)) + 0.4 * points
    bar = np.column_stack([rng.uniform(-8, 20, row_count), 0.4 * points[:, 1] - 11])
    variants = np.stack([ring, 0.8 * points, bar, points + np.array([14, 3]), points + np.array([14, -2])])
    return _embed_points(rng, variants[labels, np.arange(row_count)], 0.1), labels


def generate_manifolds(rng, row_count):
    """Return clusters that are each a nonlinear three-dimensional manifold in many dimensions."""
    k, dimension_count, labels = sample_layout(rng, row_count, dimension_counts=(10, 30, 64), max_k=10)
    points = rng.normal(0, 0.15, (row_count, dimension_count))
    for cluster in range(k):
        latent = rng.standard_normal(((labels == cluster).sum(), 3))
        bends = np.tanh(
            latent @ rng.normal(0, 0.6, (3, dimension_count)) + rng.standard_normal(dimension_count)
        )
        points[labels == cluster] += bends
    return points, labels


def _sample_regions(rng, row_count, assign_regions):
    """Return uniform points and their region indices. `assign_regions` returns -1 outside all regions."""
    points = rng.uniform(-1, 1, (30 * row_count, 2))
    labels = assign_regions(points)
    selected_rows = np.flatnonzero(labels >= 0)[:row_count]
    return points[selected_rows], labels[selected_rows]


def generate_touching_discs(rng, row_count):
    """Return tangent discs or diamonds of uniform density."""
    k = int(rng.integers(2, 5))
    power = rng.choice([1, 1.5, 2])
    radii = rng.uniform(0.6, 1, k)
    radii /= radii.sum()
    centers = np.column_stack([2 * np.cumsum(radii) - radii - 1, np.zeros(k)])

    def assign_regions(points):
        relative_distances = np.linalg.norm(points[:, None] - centers, power, axis=2) / radii
        return np.where(relative_distances.min(axis=1) < 1.02, relative_distances.argmin(axis=1), -1)

    return _sample_regions(rng, row_count, assign_regions)


def generate_strokes(rng, row_count):
    """Return thick random curves that do not touch."""
    k = int(rng.integers(1, 3 + min(row_count // 500, 5)))
    thickness = rng.uniform(0.02, 0.09)
    paths = []
    min_separation = 2 * thickness + 0.04 + 2.5 / np.sqrt(max(row_count, 100))
    for _ in range(40 * k):
        turns = np.repeat(rng.normal(0, 0.1, 5), 10) + rng.normal(0, 1.5, 50) * (rng.random(50) < 0.04)
        path = np.cumsum(
            rng.uniform(0.02, 0.06) * _compute_unit_vectors(rng.uniform(0, 7) + np.cumsum(turns)), axis=0
        )
        path += rng.uniform(-0.7, 0.7, 2) - path.mean(axis=0)
        if len(paths) < k and all(
            np.linalg.norm(path[:, None] - p, axis=2).min() > min_separation for p in paths
        ):
            paths.append(path)
    labels = rng.integers(len(paths), size=row_count)
    curve_parameter = rng.uniform(0, 49, row_count)
    paths = np.array(paths)
    step = curve_parameter.astype(int)
    step_fraction = curve_parameter[:, None] % 1
    points = (1 - step_fraction) * paths[labels, step] + step_fraction * paths[labels, step + 1]
    return points + thickness * np.sqrt(rng.random((row_count, 1))) * _compute_unit_vectors(
        rng.uniform(0, 7, row_count)
    ), labels


def generate_noisy_strokes(rng, row_count):
    return _add_background(rng, *generate_strokes(rng, row_count))


def generate_enclosed_blob(rng, row_count):
    """Return a blob closely surrounded by an arc or a spherical shell."""
    labels = (rng.random(row_count) < rng.uniform(0.3, 0.6)).astype(int)
    dimension_count = int(rng.choice([2, 2, 3]))
    points, outward = rng.standard_normal((2, row_count, dimension_count))
    outward[:, 0] = np.abs(outward[:, 0]) + rng.uniform(0, 2) if rng.random() < 0.6 else outward[:, 0]
    outward *= rng.uniform(4.5, 7) / np.linalg.norm(outward, axis=1, keepdims=True)
    return np.where(labels[:, None], outward + rng.uniform(0.4, 0.9) * points, points), labels


def generate_factor_model(rng, row_count):
    """Return overlapping classes whose skewed, standardized columns depend on a few latent factors."""
    k, dimension_count, labels = sample_layout(
        rng, row_count, dimension_counts=(4, 7, 13, 30, 60), max_k=8, concentration=rng.choice([0.7, 4])
    )
    factors = min(dimension_count, int(rng.integers(3, 12)))
    scales = np.exp(rng.normal(0, 0.25, (k, factors)) + rng.normal(0, 0.2, (k, 1)))
    latent = sample_centers(rng, k, factors, rng.uniform(4, 6))[labels]
    latent += scales[labels] * rng.standard_normal((row_count, factors))
    points = latent @ rng.standard_normal((factors, dimension_count)) / np.sqrt(factors)
    points = np.exp(rng.uniform(0.02, 0.2, dimension_count) * (points + rng.normal(0, 0.4, points.shape)))
    return (points - points.mean(axis=0)) / points.std(axis=0), labels


def generate_one_hot(rng, row_count, max_k=8):
    """Return one-hot columns. A value is the mode of its class, or else uniformly random."""
    k, column_count, labels = sample_layout(
        rng, row_count, dimension_counts=(8, 12, 20, 30), max_k=max_k, concentration=4.0
    )
    labels = labels * (max_k > 1)
    signal_probability = rng.uniform(0.55, 0.9)
    columns = []
    for category_count in rng.integers(2, 6, column_count):
        signal_mask = rng.random(row_count) < signal_probability * (rng.random() < 0.85)
        codes = np.where(
            signal_mask,
            rng.integers(category_count, size=k)[labels],
            rng.integers(category_count, size=row_count),
        )
        columns.append(np.eye(category_count)[codes])
    return np.hstack(columns), labels


def generate_mixed_columns(rng, row_count):
    """Return standardized numbers and one-hot categories, which may or may not match the cluster."""
    k, dimension_count, labels = sample_layout(
        rng, row_count, dimension_counts=(1, 2, 3, 6), max_k=6, concentration=5.0
    )
    labels = labels * (rng.random() < 0.85)
    points = sample_centers(rng, k, dimension_count, rng.uniform(5, 14))[labels] + rng.standard_normal(
        (row_count, dimension_count)
    )
    columns = [(points - points.mean(axis=0)) / points.std(axis=0)]
    signal_probability = rng.choice([1, 1, 0.9, 0.8, 0])
    for _ in range(rng.integers(1, 6)):
        codes = np.where(rng.random(row_count) < signal_probability, labels, rng.integers(k, size=row_count))
        columns.append(rng.uniform(0.7, 1) * np.eye(k)[codes])
    return np.hstack(columns), labels


def generate_one_non_gaussian(rng, row_count):
    """Return one cluster that is skewed, heavy-tailed, curved, rounded or one-hot."""
    points = generate_one_blob(rng, row_count)[0]
    variants = (
        np.exp(0.5 * points / points.std(axis=0)),
        points * np.sqrt(4 / rng.chisquare(4, (row_count, 1))),
        points + np.roll(points, 1, axis=1) ** 2 * 0.3 / points.std(),
        np.rint(2 * points),
        generate_one_hot(rng, row_count, max_k=1)[0],
    )
    return variants[rng.integers(len(variants))], np.zeros(row_count, int)


def generate_one_blob(rng, row_count):
    dimension_count = int(rng.choice([1, 2, 3, 5, 10, 30, 100]))
    scales = np.exp(rng.uniform(-1, 1, dimension_count) * rng.integers(2))
    return scales * rng.standard_normal((row_count, dimension_count)), np.zeros(row_count, int)


def generate_uniform(rng, row_count):
    return rng.random((row_count, int(rng.choice([1, 2, 2, 3, 5, 10, 30, 100])))), np.zeros(row_count, int)


FAMILIES = {
    "blobs": generate_blobs,
    "overlapping": generate_overlapping_blobs,
    "mingled": generate_overlapping_ellipsoids,
    "many": generate_many_blobs,
    "unequal": generate_unequal_blobs,
    "stretched": generate_anisotropic_blobs,
    "heavy_tails": generate_heavy_tails,
    "skewed": generate_skewed_blobs,
    "idle_columns": generate_noise_columns,
    "rounded": generate_rounded_blobs,
    "repeated": generate_duplicates,
    "outlying": generate_outlier_groups,
    "background": generate_background_noise,
    "bridged": generate_bridged_blobs,
    "measured": generate_factor_model,
    "categories": generate_one_hot,
    "mixed": generate_mixed_columns,
    "curved": generate_manifolds,
    "rings": generate_rings,
    "moons": generate_moons,
    "hooked": generate_interlocking_arcs,
    "spirals": generate_spirals,
    "threads": generate_thin_spirals,
    "ribbons": generate_ribbons,
    "patches": generate_patches,
    "noisy_patches": generate_noisy_patches,
    "strokes": generate_strokes,
    "noisy_strokes": generate_noisy_strokes,
    "necked": generate_touching_discs,
    "cupped": generate_enclosed_blob,
    "assorted": generate_assorted_shapes,
    "one_lopsided": generate_one_non_gaussian,
    "one_blob": generate_one_blob,
    "uniform": generate_uniform,
}
"""A key seeds the data of its family, so renaming it changes the results."""
