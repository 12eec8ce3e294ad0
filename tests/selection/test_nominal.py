import math

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc
from stream_cluster.selection.latent_classes import PRIOR_PSEUDOCOUNT, LatentClassData, LatentClassModel
from tests.samples import generate_three_blobs
from tests.selection.test_search import build_table, generate_rings

COLORS = np.array(["red", "green", "blue", "grey"])


def generate_categories(rng, truth, column_count=10, mode_probability=0.8):
    """Return nominal columns in which each class takes its modal category with `mode_probability`."""
    shape = len(truth), column_count
    modes = np.array([rng.permutation(max(4, truth.max() + 1)) % 4 for _ in range(column_count)]).T
    return COLORS[np.where(rng.random(shape) < mode_probability, modes[truth], rng.integers(4, size=shape))]


def test_single_class_evidence_matches_polya_urn():
    table = LatentClassData(
        np.eye(2)[[0, 0, 1, 1]], np.array([2]), np.empty((4, 0)), np.ones(4), np.full(4, -1)
    )
    probability = (PRIOR_PSEUDOCOUNT * (PRIOR_PSEUDOCOUNT + 1)) ** 2 / math.prod(
        2 * PRIOR_PSEUDOCOUNT + seen for seen in range(4)
    )
    assert LatentClassModel.from_labels(
        table, np.zeros(4, np.int64)
    ).categorical_log_evidence == pytest.approx(math.log(probability))


@pytest.mark.parametrize("is_k_given", [False, True])
@pytest.mark.parametrize("noise_columns", ["one", "three", "duplicated"])
@pytest.mark.parametrize("shape", ["blobs", "rings"])
def test_unrelated_categories_split_no_cluster(run_pipeline, shape, noise_columns, is_k_given):
    rng = np.random.default_rng(0)
    points, truth = generate_rings(rng) if shape == "rings" else generate_three_blobs()
    table = build_table(points) if shape == "rings" else points
    colors = rng.choice(COLORS, (3, len(truth)))
    for name, column in zip(
        "abc", colors[{"one": [0], "three": [0, 1, 2], "duplicated": [0, 0]}[noise_columns]], strict=False
    ):
        table = table.append_column(name, [column])
    _, labels = run_pipeline(table, k=truth.max() + 1 if is_k_given else None)
    assert adjusted_rand_score(truth, labels) > 0.99


@pytest.mark.parametrize("k", [None, "3"])
def test_unsampled_records_ignore_independent_categories(run_pipeline, k):
    rng = np.random.default_rng(0)
    points, truth = generate_rings(rng, 12_000)
    blob_mask = rng.random(12_000) < 0.2
    points[blob_mask] = rng.normal(3, 0.1, (blob_mask.sum(), 2))
    truth[blob_mask] = 2
    colors = {name: rng.choice(COLORS, 12_000) for name in "abc"}
    _, labels = run_pipeline(build_table(points, **colors), sample=1500, k=k)
    assert adjusted_rand_score(truth, labels) > 0.98


def test_weak_numeric_and_nominal_signals_combine(run_pipeline):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=500)
    numeric_columns = dict(zip("abc", rng.normal(1.1 * truth, 1, (3, 500)), strict=True))
    snapshot, labels = run_pipeline(build_table(generate_categories(rng, truth, 5, 0.45), **numeric_columns))
    assert (snapshot.k, snapshot.method) == (2, "classes") and adjusted_rand_score(truth, labels) > 0.75


@pytest.mark.parametrize("row_count", [300, 6000])
def test_duplicated_column_adds_no_classes(run_pipeline, row_count):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=row_count)
    color = rng.choice(COLORS, row_count)
    snapshot, labels = run_pipeline(
        build_table(generate_categories(rng, truth), color=color, duplicate=color)
    )
    assert snapshot.k == 3 and adjusted_rand_score(truth, labels) > 0.97


@pytest.mark.parametrize("column_count", [3, 15])
@pytest.mark.parametrize("options", [{}, {"weight": "w"}, {"half_life": 300}])
def test_independent_columns_are_one_cluster(run_pipeline, column_count, options):
    rng = np.random.default_rng(0)
    weights = {"w": rng.lognormal(5, 1, 2000)} if "weight" in options else {}
    snapshot, _ = run_pipeline(build_table(rng.choice(COLORS, (2000, column_count)), **weights), **options)
    assert snapshot.k == 1 and snapshot.reason.startswith("No structure")


def test_missing_value_pattern_determines_class(run_pipeline):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=400)
    table = pa.table({f"x{j}": pa.array(rng.choice(COLORS, 400), mask=truth == j % 2) for j in range(6)})
    assert adjusted_rand_score(truth, run_pipeline(table)[1]) == 1


@pytest.mark.parametrize("mode_probability", [0, 0.8])
@pytest.mark.parametrize(
    ("k", "min_k", "max_k"), [("1", 1, 1), ("2", 2, 2), ("7", 7, 7), ("5..9", 5, 9), ("120", 120, 120)]
)
def test_class_count_is_within_k_range(run_pipeline, k, min_k, max_k, mode_probability):
    rng = np.random.default_rng(0)
    snapshot, labels = run_pipeline(
        build_table(generate_categories(rng, rng.integers(3, size=400), mode_probability=mode_probability)),
        k=k,
    )
    assert min_k <= snapshot.k == len(set(labels) - {-1}) <= max_k


def test_known_labels_name_only_their_classes(run_pipeline):
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=1000)
    known_labels = [f"kind {t}" if row < 30 and t < 2 else None for row, t in enumerate(truth)]
    snapshot, labels = run_pipeline(
        build_table(generate_categories(rng, truth), kind=known_labels), known="kind"
    )
    assert sorted(cluster.get("name", "") for cluster in snapshot.clusters) == ["", "", "kind 0", "kind 1"]
    assert adjusted_rand_score(truth, labels) > 0.97


@pytest.mark.parametrize("half_life", [None, 1000])
def test_class_ids_are_stable_and_new_class_emits_one_event(half_life):
    rng = np.random.default_rng(0)
    truth = np.append(rng.integers(3, size=6000), rng.integers(4, size=2000))
    *_, snapshot = sc.Pipeline(snapshot_every=500, sample=1000, half_life=half_life).run(
        build_table(generate_categories(rng, truth))
    )
    (birth_event,) = (event for event in snapshot.history if event.type != "drift")
    assert (birth_event.type, birth_event.clusters) == ("born", [3]) and 6000 < birth_event.at <= 7000
