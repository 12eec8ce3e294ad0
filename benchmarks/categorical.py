"""Labeled tables with nominal columns, to evaluate the automatic selection. No model is trained on them.

A family takes a random generator and a row count, and returns a list of columns and the labels.
"""

import numpy as np

from benchmarks import shapes


def _sample_labels(rng, row_count, min_k=2, max_k=8, concentration=5.0):
    k = max(2, min(int(np.exp(rng.uniform(np.log(min_k), np.log(max_k + 1)))), row_count // 25))
    fractions = rng.dirichlet(np.full(k, concentration)) + 8 / row_count
    return rng.choice(k, row_count, p=fractions / fractions.sum())


def _sample_categories(rng, probabilities):
    """Draw a category for each row of the unnormalized `probabilities`, of shape (n, categories)."""
    codes = (
        probabilities.cumsum(axis=1)
        < rng.random((len(probabilities), 1)) * probabilities.sum(axis=1)[:, None]
    ).sum(axis=1)
    return np.char.add("c", codes.astype(str))


def _sample_probabilities(rng, labels, similarity, max_categories=6):
    """Return one column's category probabilities by row. A higher `similarity` makes classes more alike."""
    fractions = rng.dirichlet(np.full(rng.integers(2, max_categories + 1), 3.0))
    return rng.dirichlet(similarity * fractions, labels.max() + 1)[labels] + 0.005


def _sample_informative_columns(rng, labels, column_count, similarity, max_categories=6):
    return [
        _sample_categories(rng, _sample_probabilities(rng, labels, similarity, max_categories))
        for _ in range(column_count)
    ]


def _sample_noise_columns(rng, row_count, column_count, max_categories=8):
    return _sample_informative_columns(rng, np.zeros(row_count, int), column_count, 100, max_categories)


def generate_latent_classes(rng, row_count):
    labels = _sample_labels(rng, row_count)
    return _sample_informative_columns(rng, labels, rng.integers(6, 25), rng.uniform(0.5, 2)), labels


def generate_weak_classes(rng, row_count):
    labels = _sample_labels(rng, row_count, max_k=4)
    return _sample_informative_columns(rng, labels, rng.integers(15, 60), rng.uniform(4, 9)), labels


def generate_binary_columns(rng, row_count):
    """Return binary columns with 8% missing values."""
    labels = _sample_labels(rng, row_count)
    columns = _sample_informative_columns(
        rng, labels, rng.integers(12, 40), rng.uniform(0.5, 2), max_categories=2
    )
    return [np.where(rng.random(row_count) < 0.08, None, column) for column in columns], labels


def generate_many_classes(rng, row_count):
    labels = _sample_labels(rng, row_count, min_k=12, max_k=50)
    return _sample_informative_columns(rng, labels, rng.integers(15, 35), 0.5), labels


def generate_unequal_classes(rng, row_count):
    labels = _sample_labels(rng, row_count, min_k=4, max_k=10, concentration=0.6)
    return _sample_informative_columns(rng, labels, rng.integers(10, 25), rng.uniform(0.3, 1)), labels


def generate_nominal_noise(rng, row_count):
    labels = _sample_labels(rng, row_count, max_k=5)
    return _sample_informative_columns(rng, labels, rng.integers(5, 10), 0.6) + _sample_noise_columns(
        rng, row_count, rng.integers(5, 25), 20
    ), labels


def generate_redundant_columns(rng, row_count):
    """Return classes with noisy copies of three columns, which violate conditional independence."""
    columns, labels = generate_latent_classes(rng, row_count)
    redundant_columns = [
        np.where(rng.random(row_count) < rng.uniform(0.6, 1), column, "c0") for column in columns[:3]
    ]
    return columns + redundant_columns, labels


def generate_latent_traits(rng, row_count):
    """Return classes in which two continuous latent variables shift the category probabilities."""
    labels = _sample_labels(rng, row_count, max_k=5)
    latent_traits = rng.standard_normal((row_count, 2))
    columns = []
    for _ in range(rng.integers(10, 25)):
        probabilities = _sample_probabilities(rng, labels, 1.5)
        columns.append(
            _sample_categories(
                rng, probabilities * np.exp(latent_traits @ rng.normal(0, 0.6, (2, probabilities.shape[1])))
            )
        )
    return columns, labels


def generate_subtypes(rng, row_count):
    """Return classes with five variants each, which differ in a few columns."""
    labels = _sample_labels(rng, row_count, max_k=4)
    columns = []
    variants = 5 * labels + rng.choice(5, row_count, p=rng.dirichlet(np.ones(5)))
    for _ in range(rng.integers(12, 25)):
        variant_probabilities = _sample_probabilities(rng, variants, 1, max_categories=2)
        class_probabilities = _sample_probabilities(rng, labels, 0.7)
        class_probabilities[:, :2] = np.where(
            (rng.random(variants.max() + 1) < 0.2)[variants, None],
            3 * variant_probabilities,
            class_probabilities[:, :2],
        )
        columns.append(_sample_categories(rng, class_probabilities))
    return columns, labels


def generate_no_classes(rng, row_count):
    numeric_columns = list(shapes.generate_one_blob(rng, row_count)[0].T[: rng.choice([0, 0, 3])])
    return numeric_columns + _sample_noise_columns(rng, row_count, rng.integers(5, 25)), np.zeros(
        row_count, int
    )


def generate_weak_mixed(rng, row_count):
    """Return classes that neither the numeric nor the nominal columns separate alone."""
    labels = _sample_labels(rng, row_count, max_k=5)
    column_count = rng.integers(2, 8)
    centers, deviations = (
        rng.normal(0, scale, (labels.max() + 1, column_count)) for scale in (1.8 / column_count**0.5, 0.2)
    )
    points = centers[labels] + np.exp(deviations)[labels] * rng.standard_normal((row_count, column_count))
    return [*points.T, *_sample_informative_columns(rng, labels, rng.integers(4, 10), 2.5)], labels


def generate_skewed_mixed(rng, row_count):
    """Like `generate_weak_mixed`, with correlated, skewed, zero-inflated or integer numeric columns."""
    columns, labels = generate_weak_mixed(rng, row_count)
    shared_factor = rng.normal(0, 0.6, row_count)
    transforms = (
        lambda x: x,
        lambda x: np.exp(0.7 * x),
        lambda x: np.maximum(x, 0),
        lambda x: np.rint(x.clip(-1, 2)),
    )
    return [
        transforms[rng.integers(4)](c + shared_factor) if c.dtype == float else c for c in columns
    ], labels


def generate_numeric_noise(rng, row_count):
    columns, labels = generate_latent_classes(rng, row_count)
    return [*rng.standard_normal((rng.integers(1, 8), row_count)), *columns], labels


def _sample_shape(rng, row_count):
    families = (
        shapes.generate_blobs,
        shapes.generate_blobs,
        shapes.generate_unequal_blobs,
        shapes.generate_anisotropic_blobs,
        shapes.generate_rings,
        shapes.generate_moons,
    )
    points, labels = families[rng.integers(len(families))](rng, row_count)
    return list(points.T), labels


def generate_shapes_with_nominal_noise(rng, row_count):
    columns, labels = _sample_shape(rng, row_count)
    return columns + _sample_noise_columns(rng, row_count, rng.integers(1, 4)), labels


def generate_shapes_with_informative_categories(rng, row_count):
    columns, labels = _sample_shape(rng, row_count)
    return columns + _sample_informative_columns(rng, labels, rng.integers(1, 5), rng.uniform(0.3, 3)), labels


def generate_complementary_columns(rng, row_count):
    """Return classes of which the numeric columns separate some, and the nominal columns the rest."""
    numeric_class, nominal_class = rng.integers(rng.integers(2, 4), size=(2, row_count))
    points = 8 * np.eye(3)[numeric_class] + rng.standard_normal((row_count, 3))
    nominal_class *= numeric_class == 0
    return [
        *points.T,
        *_sample_informative_columns(rng, nominal_class, rng.integers(6, 12), 0.6),
    ], 3 * numeric_class + nominal_class


FAMILIES = {
    "profiles": generate_latent_classes,
    "faint": generate_weak_classes,
    "yes_or_no": generate_binary_columns,
    "many_classes": generate_many_classes,
    "unequal_classes": generate_unequal_classes,
    "idle_answers": generate_nominal_noise,
    "echoing": generate_redundant_columns,
    "graded": generate_latent_traits,
    "subtypes": generate_subtypes,
    "no_classes": generate_no_classes,
    "both_weak": generate_weak_mixed,
    "like_records": generate_skewed_mixed,
    "idle_numbers": generate_numeric_noise,
    "shapes_and_idle": generate_shapes_with_nominal_noise,
    "shapes_and_telling": generate_shapes_with_informative_categories,
    "halves": generate_complementary_columns,
}
"""A key seeds the data of its family, so renaming it changes the results."""
