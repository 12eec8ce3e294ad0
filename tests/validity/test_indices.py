"""The validity indices, against scikit-learn, full distance matrices and reference values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.datasets import load_iris, make_blobs

import stream_cluster as sc

IRIS, SPECIES = load_iris(return_X_y=True)
INDEX_NAMES = ["sse", "calinski_harabasz", "davies_bouldin", "silhouette", "dunn", "f0", "f1", "phi0", "phi1"]


@pytest.mark.parametrize(
    ("clusters", "expected"),
    [
        ("species", "89.297400 487.330876 0.751371 0.503477 0.058481 0.956986 3.322593 1.785948 11.841464"),
        ("k-means", "78.851441 561.627757 0.661972 0.552819 0.098807 0.923737 3.386163 1.573701 13.286969"),
    ],
)
def test_indices_match_reference_values_on_iris(clusters, expected):
    labels = SPECIES if clusters == "species" else sc.batch.kmeans(IRIS, 3).labels
    values, reasons = sc.validity.all_indices(IRIS, labels)
    assert [values[name] for name in INDEX_NAMES] == pytest.approx(
        list(map(float, expected.split())), abs=1e-6
    )
    assert values["f_ratio"] == values["f0"] / values["f1"]
    assert values["phi_ratio"] == values["phi0"] / values["phi1"]
    assert not reasons
    for name in INDEX_NAMES[1:5]:
        assert getattr(sc.validity, name)(IRIS, labels) == values[name]


def test_indices_select_the_expected_k_on_iris():
    scores = {k: sc.validity.all_indices(IRIS, sc.batch.kmeans(IRIS, k).labels)[0] for k in range(2, 11)}
    assert max(scores, key=lambda k: scores[k]["calinski_harabasz"]) == 3
    assert max(scores, key=lambda k: scores[k]["silhouette"]) == 2
    assert min(scores, key=lambda k: scores[k]["davies_bouldin"]) == 2


@pytest.mark.parametrize(("point_count", "k"), [(60, 25), (1900, 4), (1900, 700)])
@pytest.mark.parametrize(
    "layout", ["baseline", "shifted", "far apart", "duplicates", "outlier", "tight distant cluster"]
)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_pairwise_indices_equal_the_full_matrix(point_count, k, layout, metric):
    points, labels = make_blobs(point_count, 5, centers=k, cluster_std=3, random_state=0)
    points += {"shifted": 1e9, "far apart": 1e7 * (labels[:, None] % 2)}.get(layout, 0)
    points[0] += 1e30 * (layout == "outlier")
    points = (points / 6).round() if layout == "duplicates" else points
    points[-40:] = 1e4 + points[-40:] / 1e4 if layout == "tight distant cluster" else points[-40:]
    labels[:2] = -5, -6
    matrix = cdist(points, points, metric.replace("manhattan", "cityblock"))
    is_same_cluster = labels[:, None] == labels
    expected = metrics.silhouette_samples(matrix, labels, metric="precomputed")
    np.testing.assert_allclose(
        sc.validity.silhouette_samples(points, labels, metric=metric), expected, atol=1e-6
    )
    for values, _ in (
        sc.validity.all_indices(points, labels, metric=metric),
        sc.validity.all_indices(matrix, labels, metric="precomputed"),
    ):
        assert values["silhouette"] == pytest.approx(expected.mean(), abs=1e-7)
        assert values["dunn"] == pytest.approx(
            matrix[~is_same_cluster].min() / matrix[is_same_cluster].max(), rel=1e-9
        )
        assert values["f0"] == pytest.approx(
            matrix[is_same_cluster].sum() / (is_same_cluster.sum() - point_count)
        )
        assert values["f1"] == pytest.approx(matrix[~is_same_cluster].mean())


def test_silhouette_supports_cosine_and_object_labels():
    names = np.array(["setosa", None, "virginica"], object)[SPECIES]
    expected = metrics.silhouette_score(IRIS, SPECIES, metric="cosine")
    assert sc.validity.silhouette(IRIS, names, metric="cosine") == pytest.approx(expected)


@given(st.integers(0, 999))
def test_weights_equal_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(30, 3))
    labels = rng.integers(-1, 9, 30)
    weights = rng.integers(0, 4, 30)
    values, _ = sc.validity.all_indices(points + 1e6, labels, weights)
    repeats = weights * (labels >= 0)
    points = np.repeat(points, repeats, axis=0)
    labels = np.repeat(labels, repeats)
    assert values == pytest.approx(sc.validity.all_indices(points, labels)[0])
    assert values["calinski_harabasz"] == pytest.approx(metrics.calinski_harabasz_score(points, labels))
    assert values["davies_bouldin"] == pytest.approx(metrics.davies_bouldin_score(points, labels))


@pytest.mark.parametrize(
    ("points", "labels", "name", "reason"),
    [
        ([0, 1, 2], [0, 0, 0], "silhouette", "it needs two clusters or more"),
        ([0, 1, 2], [0, 1, 2], "davies_bouldin", "every cluster is a single record"),
        ([0.1] * 3 + [0.7] * 3, [0, 0, 0, 1, 1, 1], "calinski_harabasz", "no cluster has any spread"),
        ([0.1] * 3 + [0.7] * 3, [0, 0, 0, 1, 1, 1], "dunn", "no cluster has any spread"),
        ([-1, 1, -2, 2], [0, 0, 1, 1], "davies_bouldin", "two clusters have the same mean"),
        ([5, 5, 5, 5], [0, 0, 1, 1], "f_ratio", "all the points coincide"),
        ([0, 1], [-1, -1], "sse", "no record is in a cluster"),
        ([], [], "silhouette", "no record is in a cluster"),
    ],
)
def test_undefined_indices_are_null_with_the_reason(points, labels, name, reason):
    values, reasons = sc.validity.all_indices(points, labels)
    assert reasons[name] == reason
    assert all((value is None) == (index in reasons) for index, value in values.items())
    assert np.isfinite([value for value in values.values() if value is not None]).all()


def test_invalid_input_raises():
    with pytest.raises(sc.validity.UndefinedIndexError, match="two clusters"):
        sc.validity.silhouette([0, 1], [0, 0])
    with pytest.raises(sc.InputError, match="one label for each row"):
        sc.validity.dunn([0, 1, 2], [0, 1])
    with pytest.raises(sc.InputError, match="symmetric"):
        sc.validity.dunn([[0, 1], [2, 0]], [0, 1], metric="precomputed")
    with pytest.raises(sc.InputError, match="add up to 1"):
        sc.validity.partition_entropy([[0.5, 0.5, 1], [0.5, 0.5, 0]])


def test_fuzzy_indices_match_hand_computed_values():
    values, _ = sc.validity.all_indices(
        [0, 1, 2], [0, 1, 1], [2, 1, 1], memberships=[[1, 0], [0.5, 0.5], [0.5, 0.5]]
    )
    assert (values["partition_coefficient"], values["partition_entropy"]) == pytest.approx(
        (0.75, np.log(2) / 2)
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 4), st.integers(1, 3)), min_size=1, max_size=30))
def test_agreement_equals_scikit_learn(cells):
    true_labels, labels, weights = np.array(cells).T
    actual = sc.validity.agreement(true_labels, labels, weights)
    true_labels = np.repeat(true_labels, weights)
    labels = np.repeat(labels, weights)
    assert actual["ari"] == pytest.approx(metrics.adjusted_rand_score(true_labels, labels))
    assert actual["nmi"] == pytest.approx(metrics.normalized_mutual_info_score(true_labels, labels), abs=1e-9)
    assert actual["purity"] == pytest.approx(
        metrics.cluster.contingency_matrix(true_labels, labels).max(axis=0).sum() / len(true_labels)
    )
