import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.cluster import AgglomerativeClustering

from stream_cluster.errors import SettingsError
from tests.samples import generate_three_blobs


def build_table(points, **extra_columns):
    return pa.table({f"x{j}": column for j, column in enumerate(np.transpose(points))} | extra_columns)


def generate_rings(rng, row_count=900):
    truth = rng.integers(2, size=row_count)
    angles = rng.uniform(0, 2 * np.pi, row_count)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return (1 + truth[:, None]) * circle + rng.normal(0, 0.06, (row_count, 2)), truth


def generate_high_dimensional_blobs(rng, row_count=900):
    truth = rng.integers(6, size=row_count)
    return 8 * np.eye(100)[truth] + rng.standard_normal((row_count, 100)), truth


def generate_lattice(rng, row_count=3000):
    truth = rng.integers(36, size=row_count)
    return 8 * np.column_stack(np.divmod(truth, 6)) + rng.standard_normal((row_count, 2)), truth


def generate_integers(rng, row_count=2000):
    truth = rng.integers(2, size=row_count)
    return np.rint(rng.normal(20 * truth, 2))[:, None], truth


@pytest.mark.parametrize("is_k_given", [False, True])
@pytest.mark.parametrize(
    "generate_data", [generate_rings, generate_high_dimensional_blobs, generate_lattice, generate_integers]
)
def test_default_options_recover_each_shape(run_pipeline, generate_data, is_k_given):
    points, truth = generate_data(np.random.default_rng(0))
    snapshot, labels = run_pipeline(build_table(points), k=truth.max() + 1 if is_k_given else None)
    assert snapshot.k == truth.max() + 1
    assert metrics.adjusted_rand_score(truth, labels) > 0.97
    assert snapshot.details["leaderboard"][0]["method"] == snapshot.method


@pytest.mark.parametrize("column_count", [1, 2, 10, 50])
@pytest.mark.parametrize("distribution", ["standard_normal", "random"])
def test_gaussian_and_uniform_data_form_one_cluster(run_pipeline, distribution, column_count):
    snapshot, _ = run_pipeline(
        build_table(getattr(np.random.default_rng(column_count), distribution)((1500, column_count)))
    )
    assert snapshot.k == 1 and snapshot.reason.startswith("No structure")
    assert snapshot.indices["silhouette"] is None and "silhouette" in snapshot.details["undefined"]


def test_sparse_background_is_noise(run_pipeline):
    table, _ = generate_three_blobs(1800)
    background = np.random.default_rng(1).uniform(-30, 50, (300, 2))
    snapshot, labels = run_pipeline(build_table(np.vstack([np.column_stack(table.columns), background])))
    assert snapshot.k == 3 and (labels[:1800] < 0).mean() < 0.02 and (labels[1800:] < 0).mean() > 0.8


@pytest.mark.parametrize(("outlier_count", "k"), [(1, 3), (3, 3), (40, 4)])
def test_outliers_are_noise_below_min_cluster_size(run_pipeline, outlier_count, k):
    outliers = np.random.default_rng(1).normal(200, 1, (outlier_count, 2))
    snapshot, labels = run_pipeline(
        build_table(np.vstack([np.column_stack(generate_three_blobs()[0].columns), outliers]))
    )
    assert snapshot.k == k and (labels[600:] < 0).all() == (k == 3)
    assert k == 4 or snapshot.details["unusual"][0].row >= 600


def test_rare_cluster_is_detected_with_stable_id(run_pipeline):
    rng = np.random.default_rng(0)
    points = np.column_stack(generate_three_blobs(60_000)[0].columns)
    rare_rows = rng.choice(len(points), 120, replace=False)
    points[rare_rows] = rng.normal(70, 1, (120, 2))
    snapshot, labels = run_pipeline(build_table(points), sample=600, snapshot_every=20_000)
    assert snapshot.k == 4 and (labels[rare_rows] == snapshot.clusters[-1].id).mean() > 0.95
    assert snapshot.history == []


def test_k_near_sample_size_recovers_clusters(run_pipeline):
    rng = np.random.default_rng(0)
    truth = rng.integers(450, size=20_000)
    points = rng.uniform(-30, 30, (450, 6))[truth] + rng.standard_normal((20_000, 6))
    snapshot, labels = run_pipeline(build_table(points), k=450, sample=500)
    assert snapshot.k == 450 and metrics.adjusted_rand_score(truth, labels) > 0.99


def test_nominal_columns_recover_classes(run_pipeline):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=600)
    categories = np.where(rng.random((600, 10)) < 0.8, truth[:, None], rng.integers(3, size=(600, 10)))
    snapshot, labels = run_pipeline(build_table(np.array(["yes", "no", "maybe"])[categories]))
    assert snapshot.k == 3 and metrics.adjusted_rand_score(truth, labels) > 0.95


def test_correlated_category_preserves_numeric_clusters(run_pipeline):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=600)
    age = rng.normal(np.array([22, 45, 70])[truth], 3)
    income = rng.normal(np.array([9, 70, 30])[truth], 4)
    job = np.array(["student", "employed", "retired"])[truth]
    _, labels = run_pipeline(pa.table({"age": age, "income": 1000 * income, "job": job}))
    assert metrics.adjusted_rand_score(truth, labels) > 0.99


def test_atypical_category_is_not_noise(run_pipeline):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=3000)
    categories = np.where(rng.random((3000, 5)) < 0.85, truth[:, None], rng.integers(4, size=(3000, 5)))
    snapshot, _ = run_pipeline(build_table(np.array(list("abcd"))[categories], size=rng.normal(5 * truth)))
    assert snapshot.k == 3 and snapshot.records.noise < 30


@pytest.mark.parametrize(
    ("k", "expected_k"), [("2", 2), ("7", 7), ("5..9", 5), ("1..2", 2), ("2..9", 3), ("1", 1)]
)
def test_cluster_count_is_within_k_range(run_pipeline, k, expected_k):
    snapshot, labels = run_pipeline(generate_three_blobs()[0], k=k)
    assert snapshot.k == len(set(labels) - {-1}) == expected_k


@pytest.mark.parametrize(
    ("values", "k", "sizes"),
    [
        ([5.0], None, [1]),
        ([1.0] * 9, 3, [9]),
        ([1.0, 2.0, 7.0] * 50, None, [50] * 3),
        ([1.0, 2.0, 9.0] * 5, 2, [10, 5]),
    ],
)
def test_few_distinct_records_form_expected_clusters(run_pipeline, values, k, sizes):
    assert [cluster.size for cluster in run_pipeline(pa.table({"x": values}), k=k)[0].clusters] == sizes


@pytest.mark.parametrize("transform", [lambda x: x + 1e9, lambda x: x * 1e-6, lambda x: x * 1e6])
def test_partition_is_shift_and_scale_invariant(run_pipeline, transform):
    points, _ = generate_rings(np.random.default_rng(0))
    assert (
        run_pipeline(build_table(transform(points)))[1].tolist()
        == run_pipeline(build_table(points))[1].tolist()
    )


def test_known_labels_split_and_name_uniform_data(run_pipeline):
    points = np.random.default_rng(0).random((1000, 2))
    sides = np.where(points[:, 1] < 0.5, "south", "north")
    snapshot, labels = run_pipeline(build_table(points, side=[*sides[:80], *[None] * 920]), known="side")
    names = np.array([{c.id: c.name for c in snapshot.clusters}.get(label) for label in labels])
    assert (names[:80] == sides[:80]).all() and (names == sides).mean() > 0.9


def test_known_labels_survive_sampling_and_preserve_other_clusters(run_pipeline):
    table, truth = generate_three_blobs(9000)
    known_labels = [f"kind {t}" if row < 12 and t < 2 else None for row, t in enumerate(truth)]
    snapshot, _ = run_pipeline(table.append_column("kind", pa.array(known_labels)), known="kind", sample=300)
    assert sorted(cluster.get("name", "") for cluster in snapshot.clusters) == ["", "kind 0", "kind 1"]


def test_ward_labels_and_indices_match_scikit_learn(run_pipeline):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((300, 3))
    truth = rng.integers(3, size=300)
    snapshot, labels = run_pipeline(
        build_table(points, truth=truth), recluster="ward", k=5, truth="truth", scale="none"
    )
    assert metrics.adjusted_rand_score(AgglomerativeClustering(5).fit_predict(points), labels) == 1
    assert [cluster.size for cluster in snapshot.clusters] == sorted(np.bincount(labels), reverse=True)
    expected = {
        "silhouette": metrics.silhouette_score(points, labels),
        "calinski_harabasz": metrics.calinski_harabasz_score(points, labels),
        "ari": metrics.adjusted_rand_score(truth, labels),
        "nmi": metrics.normalized_mutual_info_score(truth, labels),
        "purity": metrics.cluster.contingency_matrix(truth, labels).max(axis=0).sum() / 300,
    }
    assert {name: snapshot.indices[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_sampled_indices_approximate_exact_indices(run_pipeline):
    table, _ = generate_three_blobs(11_000)
    estimated, exact = (run_pipeline(table, **options)[0] for options in ({}, {"sample": "all"}))
    assert (estimated.details["exact"], exact.details["exact"]) == (False, True)
    assert estimated.indices["silhouette"] == pytest.approx(exact.indices["silhouette"], abs=0.01)


@pytest.mark.parametrize(("sample", "basis"), [(200, "sample"), ("all", "exact")])
def test_index_basis_reports_sample_or_exact(run_pipeline, sample, basis):
    snapshot, _ = run_pipeline(generate_three_blobs()[0], sample=sample, recluster="fuzzy_cmeans", k=3)
    assert set(snapshot.details["index_basis"].values()) == {basis}
    assert snapshot.indices["partition_coefficient"] > 0.9 and snapshot.details["online_agreement"] == 1


def test_svd_clusters_the_leading_axes_only(run_pipeline):
    rng = np.random.default_rng(0)
    points = rng.normal(0, 0.1, (400, 2)) + rng.integers(2, size=(400, 2)) * [9, 3]
    assert [run_pipeline(build_table(points), svd=svd, scale="none")[0].k for svd in (None, 1)] == [4, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recluster": "wart"}, "did you mean 'ward'"),
        ({"recluster": "none", "svd": 2}, "cannot use svd"),
        ({"radius": 2}, "radius applies to neither"),
        ({"linkage": "single", "recluster": "kmeans"}, "linkage applies to neither"),
    ],
)
def test_inapplicable_option_raises_settings_error(run_pipeline, options, message):
    with pytest.raises(SettingsError, match=message):
        run_pipeline(generate_three_blobs()[0], **options)
