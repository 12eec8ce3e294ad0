"""Mini-batch k-means, against MacQueen's update and scikit-learn."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc
from stream_cluster.batch._seeding import SEEDING_FUNCTIONS
from stream_cluster.core.points import VectorPoints


def generate_blobs(row_count, dimension_count, k, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(k, size=row_count)
    return rng.uniform(-10, 10, (k, dimension_count))[truth] + 0.3 * rng.standard_normal(
        (row_count, dimension_count)
    ), truth


def fit_model(points, *arguments, **options):
    model = sc.MiniBatchKMeans(*arguments, **options)
    model.learn_many(points)
    return model


@pytest.mark.parametrize("dimension_count", [3, 15])
def test_batch_size_one_matches_macqueen(dimension_count):
    rng = np.random.default_rng(0)
    points = rng.random((500, dimension_count))
    weights = rng.uniform(0.5, 3, 500)
    seeds = rng.random((4, dimension_count))
    centers = seeds.copy()
    totals = np.zeros(4)
    for point, weight in zip(points, weights, strict=True):
        nearest = ((centers - point) ** 2).sum(axis=1).argmin()
        totals[nearest] += weight
        centers[nearest] += weight / totals[nearest] * (point - centers[nearest])
    model = sc.MiniBatchKMeans(4, batch_size=1, init=seeds, reseed=False)
    model.learn_many(points, weights)
    assert model.summary().centres == pytest.approx(centers, abs=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dimension_count", [1, 7, 8, 21])
def test_summary_matches_mean_and_variance_of_members(dimension_count, dtype):
    points = generate_blobs(6000, dimension_count, 3)[0].astype(dtype)
    model = sc.MiniBatchKMeans(3, init=points[:3], reseed=False)
    assigned_ids = model.learn(VectorPoints(points), np.ones(6000)).ids
    summary = model.summary()
    for row, cluster in enumerate(summary.ids):
        members = points[assigned_ids == cluster].astype(float)
        assert summary.sizes[row] == len(members)
        assert summary.centres[row] == pytest.approx(members.mean(axis=0), abs=1e-10)
        assert summary.spreads[row] == pytest.approx(members.var(axis=0).sum(), rel=1e-4)


@pytest.mark.parametrize("init", ["ward", *SEEDING_FUNCTIONS])
def test_reseeding_recovers_from_any_initialization(init):
    points, truth = generate_blobs(30_000, 10, 20)
    assert adjusted_rand_score(truth, fit_model(points, 20, init=init).predict_many(points)) > 0.999


def test_result_depends_on_seed_without_reseeding():
    points, truth = generate_blobs(5000, 10, 20)
    labelings = [
        fit_model(points, 20, init="forgy", reseed=False, seed=seed).predict_many(points) for seed in (0, 1)
    ]
    assert adjusted_rand_score(truth, labelings[0]) < 0.99 and adjusted_rand_score(*labelings) < 1


def test_unused_center_moves_to_highest_sse_cluster():
    points = np.random.default_rng(0).normal(0, 0.1, (4000, 2)) + [[0, 0], [5, 0]] * 2000
    model = fit_model(points, 2, init=[[2.5, 0], [900, 900]])
    assert sorted(model.summary().centres[:, 0]) == pytest.approx([0, 5], abs=0.1)


def test_sorted_input_recovers_clusters():
    points, truth = generate_blobs(40_000, 20, 100)
    order = truth.argsort()
    assert adjusted_rand_score(truth, fit_model(points[order], 100).predict_many(points)) > 0.999


def test_inertia_is_close_to_lloyd_on_uniform_data():
    points = np.random.default_rng(0).random((30_000, 4))
    centers = fit_model(points, 12).summary().centres
    inertia = ((points[:, None] - centers) ** 2).sum(axis=2).min(axis=1).sum()
    assert inertia < 1.08 * KMeans(12, n_init=1, random_state=0).fit(points).inertia_


@pytest.mark.parametrize("half_life", [None, 10])
def test_predict_one_matches_predict_many(half_life):
    model = sc.MiniBatchKMeans(5, half_life=half_life)
    for x, y in generate_blobs(600, 2, 5)[0].tolist():
        record = {"x": x, "y": y}
        assert model.predict_one(record) == model.predict_many([record, record])[0]
        model.learn_one(record)


def test_cluster_count_is_capped_by_distinct_points():
    model = fit_model([[1.0], [2.0]] * 500, 5)
    assert sorted(center["0"] for center in model.centers.values()) == [1, 2]


@pytest.mark.parametrize(
    "options",
    [{"n_clusters": 0}, {"batch_size": 0}, {"init": "best"}, {"init": [[0.0]]}, {"init": [[0], "a"]},
     {"metric": "hamming"}, {"half_life": -3}, {"half_life": "soon"}],
    ids=str,
)  # fmt: skip
def test_invalid_parameter_raises(options):
    with pytest.raises(sc.SettingsError):
        sc.MiniBatchKMeans(**options)
