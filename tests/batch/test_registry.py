"""Properties that every registered algorithm must satisfy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc

POINTS, TRUE_LABELS = make_blobs(240, centers=[[0, 0], [20, 0], [8, 18]], random_state=0)
for_every_algorithm = pytest.mark.parametrize("name", sc.batch.names())


def run_algorithm(name, points, k, **options):
    return sc.batch.recluster(name, points, k if "k" in sc.batch.options_of(name) else None, **options)


@for_every_algorithm
@pytest.mark.parametrize("k", [3, (2, 6), None])
def test_separated_clusters_are_found(name, k):
    result = run_algorithm(name, POINTS, k)
    assert adjusted_rand_score(TRUE_LABELS, result.labels) > 0.95
    assert result.inertia == pytest.approx(
        ((POINTS - result.centers[result.labels]) ** 2)[result.labels >= 0].sum()
    )


@for_every_algorithm
@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-6), (0, 1e6)])
def test_shifting_and_scaling_keep_the_partition(name, shift, scale):
    transformed = run_algorithm(name, POINTS * scale + shift, 5)
    assert adjusted_rand_score(run_algorithm(name, POINTS, 5).labels, transformed.labels) == 1


@for_every_algorithm
def test_weights_equal_repeated_rows(name):
    weights = np.random.default_rng(0).integers(1, 4, len(POINTS))
    weighted = run_algorithm(name, POINTS, 3, weights=weights)
    repeated = run_algorithm(name, np.repeat(POINTS, weights, axis=0), 3)
    assert weighted.inertia == pytest.approx(repeated.inertia, rel=1e-6)


@for_every_algorithm
@pytest.mark.parametrize("k", [None, 1, 4])
@pytest.mark.parametrize(
    "points", [[[1.0, 2]], [[0], [1]], [[0.1, 0.7]] * 9, [[0.1, 3]] * 20 + [[0.7, 3]] * 20]
)
def test_degenerate_input_gives_a_valid_result(name, k, points):
    result = run_algorithm(name, points, k)
    assert len(result.labels) == len(points)
    assert 0 <= result.labels.max() < result.k
    assert np.isfinite(result.centers).all()


@for_every_algorithm
def test_zero_weight_points_do_not_change_the_inertia(name):
    weights = (np.arange(len(POINTS)) % 5 > 0) * 1.0
    expected = run_algorithm(name, POINTS[weights > 0], 3).inertia
    assert run_algorithm(name, POINTS, 3, weights=weights).inertia == pytest.approx(expected, rel=1e-6)


@for_every_algorithm
def test_cosine_metric_ignores_norms(name):
    scaled_points = (POINTS - POINTS.mean(axis=0)) * np.random.default_rng(0).uniform(
        1, 100, (len(POINTS), 1)
    )
    assert (
        adjusted_rand_score(TRUE_LABELS, run_algorithm(name, scaled_points, 3, metric="cosine").labels) > 0.9
    )


@pytest.mark.parametrize(
    "name", ["average", "ward", "components", "open_path", "genie", "density_tree", "forel"]
)
def test_precomputed_distances_give_the_true_clusters(name):
    assert (
        adjusted_rand_score(
            TRUE_LABELS, run_algorithm(name, cdist(POINTS, POINTS), 3, metric="precomputed").labels
        )
        > 0.95
    )


@for_every_algorithm
@pytest.mark.parametrize(
    ("points", "weights", "message"),
    [
        ([[0, 1], [np.nan, 2]], None, "row 1, column 0 is nan"),
        ([[0, 1e200], [1, 2]], None, "row 0, column 1"),
        ([["a"], ["b"]], None, "table of numbers"),
        (np.empty((0, 2)), None, "rows and columns"),
        ([[0], [1]], [1], "there are 2 rows"),
        ([[0], [1]], [1, -1], "not negative"),
        ([[0], [1]], [0, 0], "every weight is 0"),
    ],
)
def test_invalid_input_raises_input_error(name, points, weights, message):
    with pytest.raises(sc.InputError, match=message):
        run_algorithm(name, points, 2, weights=weights)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("geni", {}, "did you mean 'genie'"),
        ("seeding", {}, "choose from"),
        ("components", {"k": 3}, "cannot use -k"),
        ("genie", {"known": TRUE_LABELS}, "cannot use --known"),
        ("kmeans", {"radius": 1}, "cannot use --radius"),
        ("em", {"metric": "manhattan"}, "needs Euclid"),
        ("ward", {"metric": "manhattan"}, "needs Euclid"),
        ("kmeans", {"k": 0}, "whole number from 1"),
    ],
)
def test_unsupported_options_raise_settings_error(name, options, message):
    with pytest.raises(sc.SettingsError, match=message):
        sc.batch.recluster(name, POINTS, **options)


@pytest.mark.parametrize("name", ["kmeans", "macqueen", "em"])
@pytest.mark.parametrize(
    ("known", "message"),
    [
        (TRUE_LABELS.astype(str), "numbered from 0"),
        (2 * TRUE_LABELS, "without a gap"),
        (TRUE_LABELS[1:] % 2, "240 rows"),
        (TRUE_LABELS, "3 known"),
    ],
)
def test_invalid_known_labels_raise_input_error(name, known, message):
    with pytest.raises(sc.InputError, match=message):
        sc.batch.recluster(name, POINTS, 2, known=known)
