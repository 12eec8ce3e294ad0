"""The incremental dendrogram, against SciPy and hand-computed values."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc


def fit_model(points, weights=None, **options):
    model = sc.Agglomerative(**options)
    model.learn_many(points, weights)
    return model


@pytest.mark.parametrize(
    ("linkage", "metric"),
    [(name, "euclidean") for name in ("single", "complete", "average", "centroid", "ward")]
    + [("average", "manhattan"), ("complete", "cosine")],
)
def test_dendrogram_matches_scipy_within_budget(linkage, metric):
    points = np.random.default_rng(0).standard_normal((1000, 5))
    model = sc.Agglomerative(linkage=linkage, metric=metric)
    start = 0
    for stop in 2, 57, 1000:
        model.learn_many(points[start:stop])
        expected = hierarchy.linkage(points[:stop], linkage, metric.replace("manhattan", "cityblock"))
        assert model.dendrogram() == pytest.approx(expected, rel=1e-7, abs=1e-12)
        start = stop
    assert model.delta == model.overflows == 0


def test_distant_tight_clusters_keep_every_leaf():
    points = np.random.default_rng(0).standard_normal((400, 2)) + [[0, 0], [1e9, 0]] * 200
    assert fit_model(points).dendrogram()[:, 2] == pytest.approx(hierarchy.ward(points)[:, 2], rel=1e-5)


def test_duplicates_share_a_weighted_leaf():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((30, 3))[rng.integers(30, size=3000)]
    assert fit_model(points, budget=30).dendrogram()[:, 2] == pytest.approx(hierarchy.ward(points)[-29:, 2])


@pytest.mark.parametrize("linkage", ["flexible", (0.625, 0.625, -0.25, 0)])
def test_flexible_linkage_accepts_name_or_coefficients(linkage):
    assert fit_model([[0], [2], [5], [6]], linkage=linkage).dendrogram()[:, 2].tolist() == [1, 2, 6.21875]


@pytest.mark.parametrize(
    ("cut", "expected"),
    [({}, "aabbc"), ({"k": 2}, "aabbb"), ({"k": (4, 5)}, "aabcd"), ({"height": 0.5}, "abcde")],
    ids=str,
)
def test_cut_gives_expected_partition(cut, expected):
    points = [[0], [1], [20], [22], [38]]
    options = {name.replace("k", "n_clusters"): value for name, value in cut.items()}
    model = fit_model(points, linkage="single", **options)
    assert adjusted_rand_score(list(expected), model.predict_many(points)) == 1
    assert adjusted_rand_score(list(expected), model.cut(**cut)) == 1


def test_delta_rises_on_overflow_and_falls_under_decay():
    rng = np.random.default_rng(0)
    model = fit_model(rng.standard_normal((5000, 2)) * 1000, budget=100, half_life=500)
    initial_delta = model.delta
    assert initial_delta > 10 and model.overflows
    points = rng.standard_normal((30_000, 2)) * 0.1 + [[0, 0], [3, 0]] * 15_000
    model.learn_many(points)
    assert model.delta < 0.5
    assert adjusted_rand_score([0, 1] * 50, model.predict_many(points[:100])) == 1


@pytest.mark.parametrize(
    "options",
    [{"metric": "manhattan"}, {"linkage": "best"}, {"n_clusters": 2, "height": 1}, {"beta": 0.5},
     {"n_clusters": 20, "budget": 10}],
    ids=str,
)  # fmt: skip
def test_invalid_parameter_raises(options):
    with pytest.raises(sc.SettingsError):
        sc.Agglomerative(**options)
