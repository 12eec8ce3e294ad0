"""Sequential FOREL on vectors and on arbitrary records."""

import pickle

import numpy as np
import pandas as pd
import pytest
from river.checks import check_estimator
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc
from stream_cluster.scenario.generators import generate_table


def fit_model(points, **options):
    model = sc.Forel(**options)
    model.learn_many(points)
    return model


def test_sphere_shifts_to_mean_and_absorbs_more_points():
    # Centered at 0, the sphere covers 0, 1.9, 1.9 and 2. At their mean, 1.45, it also covers 3.
    model = sc.Forel(radius=2)
    for x in range(16):  # The next step is long enough for the whole pool.
        model.learn_one({"x": 100.0 + 10 * x})
    model.learn_many([{"x": x} for x in (0, 1.9, 1.9, 2, 3)])
    assert model.summary().centres[16:, 0] == pytest.approx([8.8 / 5])


def test_converging_spheres_merge():
    model = fit_model([[0.0], [3.0]] * 50, radius=2, half_life=50)
    assert len(model.summary().ids) == 2
    model.learn_many([[1.4], [1.6]] * 150)
    assert model.summary().sizes.tolist() == [400]


@pytest.mark.parametrize("shape", ["rings", "spirals", "compact", "ribbons"])
@pytest.mark.parametrize("is_k_given", [False, True])
def test_sphere_linkage_recovers_arbitrary_shapes(shape, is_k_given):
    *columns, truth = generate_table(shape, 8000).columns
    points = np.column_stack(columns)
    is_inlier = truth.is_valid().to_numpy()
    truth = truth.drop_null().to_numpy()
    labels = fit_model(points, n_clusters=len(set(truth)) if is_k_given else None).predict_many(
        points[is_inlier]
    )
    assert adjusted_rand_score(truth, labels) > 0.95


def test_outliers_are_noise_until_they_form_a_cluster():
    rng = np.random.default_rng(0)
    model = fit_model(rng.standard_normal((5000, 2)) + [[0, 0], [20, 0]] * 2500)
    model.learn_many([[500, 500], [-300, 0]])
    first, second, outlier_id = model.predict_many([[0, 0], [20, 0], [500, 500]])
    assert first != second and min(first, second) >= 0 and outlier_id == -1
    model.learn_many(500 + 0.3 * rng.standard_normal((200, 2)))
    assert model.predict_many([[500, 500]])[0] not in (-1, first, second)


def test_only_estimated_radius_grows_on_overflow():
    rng = np.random.default_rng(0)
    models = sc.Forel(budget=50), sc.Forel(budget=50, radius=0.1)
    for model in models:
        model.learn_many(rng.random((500, 2)))
    before = models[0].current_radius
    for model in models:
        model.learn_many(100 * rng.random((20_000, 2)))
        assert model.overflows and len(model.summary().ids) <= 50
    assert models[0].current_radius > 10 * before and models[1].current_radius == pytest.approx(0.1)


def test_background_noise_does_not_inflate_radius():
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=40_000)
    points = rng.uniform(-10, 10, (5, 16))[truth] + rng.standard_normal((40_000, 16))
    noisy = np.where(np.arange(40_000)[:, None] % 10, points, rng.uniform(-30, 30, points.shape))
    assert adjusted_rand_score(truth, fit_model(noisy, budget=200, n_clusters=5).predict_many(points)) > 0.99


def compute_jaccard_distance(a, b):
    return 1 - len(set(a) & set(b)) / len(set(a) | set(b))


def generate_baskets(count, shops=range(3), seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.choice(shops, count)
    return [tuple((100 * shop + rng.permutation(10)[:7]).tolist()) for shop in truth], truth


def test_medoid_forel_clusters_with_custom_distance():
    check_estimator(sc.MedoidForel())
    (records, truth) = generate_baskets(600)
    model = sc.MedoidForel(compute_jaccard_distance)
    assert model.predict_one(records[0]) == -1
    model.learn_many(records)
    assert adjusted_rand_score(truth, model.predict_many(records)) == 1
    assert all(medoid in records for medoid, _, _ in model.medoids)
    assert sum(size for _, size, _ in model.medoids) == 600


def test_medoid_minimizes_weighted_distance():
    for weights, medoid in ([1, 1, 1, 1, 1], 2), ([1, 1, 1, 1, 9], 5):
        model = sc.MedoidForel(lambda a, b: abs(a - b), radius=10)
        model.learn_many([0, 1, 2, 4, 5], weights)
        assert model.medoids == [(medoid, 5, 0)]


def test_medoids_are_independent_of_queries_saving_and_batching(tmp_path):
    records, _ = generate_baskets(500)
    batch_model = sc.MedoidForel(compute_jaccard_distance, half_life=200)
    chunked_model = sc.MedoidForel(compute_jaccard_distance, half_life=200)
    batch_model.learn_many(records)
    for start in range(0, 500, 37):
        chunked_model.learn_many(records[start : start + 37])
        chunked_model.predict_one(records[0])
        chunked_model.save(tmp_path / "model")
        chunked_model = pickle.loads(
            pickle.dumps(sc.MedoidForel.load(tmp_path / "model", compute_jaccard_distance))
        )
    assert chunked_model.medoids == batch_model.medoids
    with pytest.raises(sc.InputError, match="distance"):
        sc.MedoidForel.load(tmp_path / "model")


def test_medoid_ids_are_stable_under_merge_and_decay():
    model = sc.MedoidForel(compute_jaccard_distance, half_life=100)
    other = sc.MedoidForel(compute_jaccard_distance, half_life=100)
    queries = [generate_baskets(1, [shop])[0][0] for shop in range(3)]
    model.learn_many(generate_baskets(200, [0, 1])[0])
    other.learn_many(generate_baskets(200, [1, 2])[0])
    before = model.predict_many(queries[:2]).tolist()
    model.merge(other)
    ids = model.predict_many(queries).tolist()
    assert ids[:2] == before and len(set(ids)) == 3 and sum(size for _, size, _ in model.medoids) == 400
    model.learn_many(generate_baskets(1000, [1, 2])[0])
    assert {cluster for _, _, cluster in model.medoids} == set(ids[1:])


def test_medoid_count_stays_within_budget():
    model = sc.MedoidForel(lambda a, b: abs(a - b), budget=20)
    model.learn_many(np.arange(2000.0) ** 2)
    assert model.overflows and len(model.medoids) <= 20 and sum(size for _, size, _ in model.medoids) == 2000


def test_medoid_forel_reads_table_rows_and_ignores_rejected_record():
    model = sc.MedoidForel(radius=0.4)
    model.learn_many(pd.DataFrame({"a": [*"xxy"], "b": [*"uuv"], "c": [1, 2, 3]}))
    with pytest.raises(TypeError):
        model.learn_one(7)
    assert [(medoid["a"], size) for medoid, size, _ in model.medoids] == [("x", 2), ("y", 1)]
