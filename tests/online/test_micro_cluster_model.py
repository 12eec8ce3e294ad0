"""Behavior shared by k-means, FOREL and the agglomerative model, beyond the conformance laws."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc
from stream_cluster.conformance import check_law, model_laws
from stream_cluster.core.points import Rescale, VectorPoints
from stream_cluster.online.registry import create_model
from stream_cluster.settings import ModelConfig
from tests.samples import generate_three_blobs

ALGORITHM_NAMES = ["kmeans", "forel", "agglomerative"]
parametrize_model_class = pytest.mark.parametrize("cls", [sc.MiniBatchKMeans, sc.Forel, sc.Agglomerative])


def learn_points(model, points):
    return model.learn(VectorPoints(np.asarray(points, float)), np.ones(len(points)))


@parametrize_model_class
def test_weights_halve_each_half_life(cls):
    model = cls(half_life=50)
    model.learn_many(np.random.default_rng(0).random((400, 2)))
    assert model.summary().weights.sum() == pytest.approx((0.5 ** (np.arange(400) / 50)).sum())


@parametrize_model_class
def test_duration_half_life_uses_event_times(cls, tmp_path):
    model = cls(half_life=timedelta(hours=2))
    noon = datetime(2026, 1, 1, 12)
    model.learn_one({"x": 0.0}, 8, noon)
    model.save(tmp_path / "model")
    model = cls.load(tmp_path / "model")
    late = np.array([noon + timedelta(hours=4), noon], "datetime64[ms]")
    model.learn_many([{"x": 10.0}, {"x": 10.0}], times=late)
    assert model.summary().weights.tolist() == pytest.approx([2, 2])
    model.learn_one({"x": 20.0}, t=noon + timedelta(hours=2_000_000))
    assert model.summary().centres.tolist() == [[20]] and model.summary().weights.tolist() == [1]
    with pytest.raises(sc.InputError, match="times"):
        model.learn_one({"x": 1.0})


@parametrize_model_class
@pytest.mark.parametrize("half_life", [0.01, 1, 5])
def test_weights_are_correct_for_very_short_half_life(cls, half_life):
    model = cls(half_life=half_life)
    model.learn_many(np.random.default_rng(0).random((200, 2)))
    assert model.summary().weights.sum() == pytest.approx(1 / (1 - 0.5 ** (1 / half_life)), rel=0.01)


@parametrize_model_class
def test_merged_models_decay_as_one_stream(cls):
    points = np.random.default_rng(0).random((300, 2))
    merged = cls(half_life=50)
    for chunk in np.split(points, 3):
        model = cls(half_life=50)
        model.learn_many(chunk)
        merged.merge(model)
    weights = 0.5 ** (np.arange(300)[::-1] / 50)
    summary = merged.summary()
    assert summary.weights @ summary.centres == pytest.approx(weights @ points)


@parametrize_model_class
def test_merge_matches_columns_by_name_and_rejects_other_metric(cls):
    first = cls()
    second = cls()
    first.learn_many([{"x": 1.0, "color": "red"}] * 5)
    second.learn_many([{"color": "blue", "x": 50.0}] * 5)
    first.merge(second)
    assert list(first.centers.values()) == [{"x": 1, "color": "red"}, {"x": 50, "color": "blue"}]
    with pytest.raises(sc.InputError, match="metric"):
        first.merge(cls(metric="cosine"))


@parametrize_model_class
def test_cosine_metric_clusters_by_direction(cls):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=4000)
    points = (np.eye(3)[truth] + 0.02 * rng.standard_normal((4000, 3))) * rng.lognormal(0, 3, (4000, 1))
    model = cls(n_clusters=3, metric="cosine")
    model.learn_many(points)
    assert adjusted_rand_score(truth, model.predict_many(points)) == 1


@pytest.mark.parametrize(("metric", "nearest", "distance"), [("euclidean", 0, 18**0.5), ("manhattan", 1, 5)])
def test_metric_determines_nearest_center_and_distance(metric, nearest, distance):
    model = sc.MiniBatchKMeans(2, reseed=False, metric=metric, init=[[3, 3], [5, 0]])
    learn_points(model, [[3, 3], [5, 0]] * 100)
    for placement in model.place(VectorPoints(np.zeros((1, 2)))), learn_points(model, [[0, 0]]):
        assert (placement.ids[0], placement.distances[0]) == (nearest, pytest.approx(distance))


@pytest.mark.parametrize("name", ALGORITHM_NAMES)
def test_rescale_transforms_centers_and_columns(name):
    model = create_model(name, ModelConfig(budget=40))
    rng = np.random.default_rng(0)
    learn_points(model, rng.standard_normal((3001, 2)))
    before = model.summary()
    model.rescale(Rescale(np.array([10.0, 10, 1]), np.array([1.0, 2, 3]), np.array([3, 0, 1])))
    after = model.summary()
    x, y = before.centres.T
    assert after.centres == pytest.approx(np.column_stack([10 * y + 2, 3 + 0 * x, 0 * x, 10 * x + 1]))
    assert after.spreads == pytest.approx(100 * before.spreads)
    assert (
        np.median(
            learn_points(model, rng.standard_normal((500, 4)) * [10, 0, 0, 10] + [2, 3, 0, 1]).distances
        )
        < 5
    )


@parametrize_model_class
def test_invalid_weights_raise_and_zero_weight_skips_row(cls):
    model = cls()
    for weights in [1], [1, -1], [1, np.nan], ["a", "b"]:
        with pytest.raises(sc.InputError, match="weights"):
            model.learn_many([[0.0], [1.0]], weights)
    model.learn_many([[0.0], [1.0]], [0, 2])
    assert model.summary().centres.tolist() == [[1]]


@parametrize_model_class
@pytest.mark.parametrize("magnitude", [1e30, 1e90, 1e200])
def test_extreme_outlier_does_not_affect_clusters(cls, magnitude):
    table, truth = generate_three_blobs(6000)
    points = np.column_stack(table.columns)
    model = cls(n_clusters=4 if cls is not sc.Forel else 3)
    model.learn_many(np.vstack([points[:3000], [[magnitude, -magnitude]], points[3000:]]))
    assert adjusted_rand_score(truth, model.predict_many(points)) == 1


def test_summary_detects_small_late_cluster_in_noise():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((60_000, 16))
    points[::15] = rng.uniform(-30, 30, (4000, 16))
    points[50_001::30] += 6
    model = create_model("kmeans", ModelConfig(budget=300))
    learn_points(model, points)
    summary = model.summary()
    assert summary.sizes[np.linalg.norm(summary.centres - 6, axis=1) < 5].sum() > 250


@pytest.mark.parametrize("name", ALGORITHM_NAMES)
def test_on_arrival_labels_match_model_partition(name, run_json, tmp_path):
    table, truth = generate_three_blobs(6000)
    pq.write_table(table, source := tmp_path / "blobs.parquet")
    options = "--algorithm", name, "--recluster", "none", "-k", 3, "--on-arrival"
    result = run_json(source, *options, "--labels", tmp_path / "labels.parquet")
    labels = pq.read_table(tmp_path / "labels.parquet")["cluster"].to_numpy()[200:]
    assert adjusted_rand_score(truth[200:], labels) > 0.99
    assert set(labels) - {-1} == {cluster["id"] for cluster in result["clusters"]}


def test_kmeans_budget_sets_cluster_count_without_k():
    assert create_model("kmeans", ModelConfig.from_options(recluster="none", budget=20)).n_clusters == 20
    for options in {"k": 30, "budget": 20}, {"k": "2..5"}:
        with pytest.raises(sc.SettingsError):
            create_model("kmeans", ModelConfig.from_options(recluster="none", **options))


def test_kmeans_budget_bounds_rows_with_k_and_recluster_none():
    table, truth = generate_three_blobs(6000)
    points = np.column_stack(table.columns)
    for budget in 3, 4, 20, 400:
        model = create_model("kmeans", ModelConfig.from_options(recluster="none", k=3, budget=budget))
        max_row_count = 0
        for chunk in np.array_split(points, 120):
            learn_points(model, chunk)
            max_row_count = max(max_row_count, model._step_state.row_count)
        assert budget - 50 < max_row_count <= budget
        assert adjusted_rand_score(truth, model.predict_many(points)) == 1


@pytest.mark.parametrize("name", [*ALGORITHM_NAMES, "cobweb"])
@pytest.mark.parametrize(
    "options", [{}, {"recluster": "none", "k": 3}, {"recluster": "none", "k": 3, "on_arrival": True}], ids=str
)
def test_clone_of_pipeline_model_learns_the_same_summary(name, options):
    points = np.random.default_rng(0).random((600, 2))
    model = create_model(name, ModelConfig.from_options(budget=50, **options))
    clone = model.clone()
    assert learn_points(clone, points).ids.tolist() == learn_points(model, points).ids.tolist()
    assert clone.summary().groups.tolist() == model.summary().groups.tolist()


@pytest.mark.parametrize("cls", [sc.MiniBatchKMeans, sc.Forel, sc.Agglomerative, sc.Cobweb])
def test_unknown_role_raises(cls):
    with pytest.raises(sc.SettingsError, match=r"role must be one of .*, got 'none'"):
        cls(role="none")


def test_kmeans_tracks_drift_under_short_half_life():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=8000)
    points = rng.standard_normal((8000, 2)) + 8 * truth[:, None] + np.arange(8000)[:, None] / 100
    arrival_ids = learn_points(sc.MiniBatchKMeans(2, half_life=20), points).ids
    assert adjusted_rand_score(truth[100:], arrival_ids[100:]) > 0.99


USER_MODEL_SOURCE = """
import stream_cluster as sc

class PlainSubclass(sc.Agglomerative):
    pass

class WeightIgnoringModel(sc.Agglomerative):
    def _learn_points(self, points, weights, times):
        return super()._learn_points(points, weights * 0 + 1, times)
"""


def test_user_model_runs_and_is_checked_against_laws(cli, run_json, tmp_path, monkeypatch):
    (tmp_path / "users_model.py").write_text(USER_MODEL_SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    pq.write_table(generate_three_blobs()[0], "blobs.parquet")
    assert (
        run_json("blobs.parquet", "--algorithm", "users_model:PlainSubclass", "-k", 3, "--state", "state")[
            "k"
        ]
        == 3
    )
    for name in "users_model:Missing", "missing:Model", "json:JSONDecoder", "stream_cluster:OnlineModel":
        assert cli("run", "blobs.parquet", "--algorithm", name).exit_code == 2
    assert check_law(model_laws.check_weights_match_duplicates, "users_model:PlainSubclass", examples=2)
    with pytest.raises(AssertionError):
        check_law(model_laws.check_weights_match_duplicates, "users_model:WeightIgnoringModel", examples=2)
