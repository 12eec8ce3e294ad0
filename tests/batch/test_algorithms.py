"""Each algorithm against an independent implementation or a hand-computed value."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import DBSCAN, HDBSCAN
from sklearn.datasets import load_iris, make_blobs, make_circles, make_moons
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.mixture import GaussianMixture

import stream_cluster as sc
from stream_cluster.batch.density_tree import compute_core_distances
from stream_cluster.batch.xmeans import compute_bic
from stream_cluster.kernels.spanning_tree import build_spanning_tree

IRIS, SPECIES = load_iris(return_X_y=True)
COVARIANCE_TYPES = ["spherical", "diag", "full"]


@pytest.mark.filterwarnings("ignore:Best performing")
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize(
    "points",
    [IRIS, *(make_blobs(n, d, cluster_std=12, random_state=0)[0] for n, d in [(9000, 7), (2000, 41)])],
)
def test_em_equals_scikit_learn(covariance_type, points):
    initial = sc.batch.em(points, 3, covariance_type, max_iter=1)
    variances = initial.details["covariances"]
    initial_parameters = {"means_init": initial.centers, "weights_init": initial.details["shares"]}
    initial_parameters["precisions_init"] = (
        np.linalg.inv(variances) if covariance_type == "full" else 1 / variances
    )
    reference = GaussianMixture(
        3, covariance_type=covariance_type, tol=0, max_iter=19, reg_covar=0, **initial_parameters
    ).fit(points)
    actual = sc.batch.em(points, 3, covariance_type, tol=0, max_iter=20)
    np.testing.assert_allclose(actual.memberships, reference.predict_proba(points), atol=1e-4)
    np.testing.assert_allclose(actual.details["covariances"], reference.covariances_, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(actual.scores, -reference.score_samples(points), atol=1e-3)
    assert actual.details["bic"] == pytest.approx(reference.bic(points))


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("hard", [False, True])
def test_em_likelihood_never_decreases(covariance_type, hard):
    fits = [
        sc.batch.em(IRIS, 4, covariance_type, hard=hard, max_iter=iteration_count, tol=0)
        for iteration_count in range(1, 9)
    ]
    assert all(b.details["log_likelihood"] >= a.details["log_likelihood"] - 1e-6 for a, b in pairwise(fits))
    assert np.isin(fits[-1].memberships, [0, 1]).all() == hard


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_em_includes_micro_cluster_variance(covariance_type):
    centers = np.array([[0.0, 0], [2, 1], [1, 3]])
    records = (centers[:, None] + [[1, 0], [-1, 0], [0, 1], [0, -1]]).reshape(-1, 2)
    from_records = sc.batch.em(records, 1, covariance_type)
    from_micro_clusters = sc.batch.em(centers, 1, covariance_type, weights=[4] * 3, spreads=[1] * 3)
    np.testing.assert_allclose(
        from_micro_clusters.details["covariances"], from_records.details["covariances"], rtol=1e-5
    )
    assert from_micro_clusters.details["log_likelihood"] == pytest.approx(
        from_records.details["log_likelihood"]
    )


def test_em_handles_collinear_and_constant_features():
    points = np.column_stack([IRIS, IRIS[:, 0] + IRIS[:, 1], np.full(150, 0.1)])
    assert ari(SPECIES, sc.batch.em(points, 3, "full", n_init=5).labels) > 0.85


def test_fuzzy_cmeans_matches_reference_indices_on_iris():
    memberships = sc.batch.fuzzy_cmeans(IRIS, 3).memberships
    assert sc.validity.partition_coefficient(memberships) == pytest.approx(0.783397, abs=1e-6)
    assert sc.validity.partition_entropy(memberships) == pytest.approx(0.395492, abs=1e-6)
    assert sc.validity.partition_coefficient(sc.batch.fuzzy_cmeans(IRIS, 3, fuzzifier=1.1).memberships) > 0.95


@pytest.mark.parametrize(("k", "value"), [(1, -902.0494), (2, -562.6373), (3, -442.0780)])
def test_bic_matches_reference_values_on_iris(k, value):
    assert compute_bic(sc.batch.kmeans(IRIS, k), np.ones(150), np.zeros(150)) == pytest.approx(
        value, abs=1e-4
    )


@pytest.mark.parametrize("side", [1, 2, 4])
def test_xmeans_finds_a_grid_of_clusters(side):
    centers = 12 * np.indices((side, side)).reshape(2, -1).T
    assert sc.batch.xmeans(make_blobs(1600, centers=centers, random_state=0)[0]).k == side**2


def test_macqueen_updates_centers_after_each_point():
    # 4 moves left and takes that center from 1.5 to 7/3, so 5 follows in the same pass.
    points = [0, 3, 4, 5, 12, 13]
    assert sc.batch.macqueen(points, 2, init=[[1], [6]], max_iter=1).labels.tolist() == [0, 0, 0, 0, 1, 1]
    assert sc.batch.macqueen(IRIS, 3).inertia == pytest.approx(78.851441)


def test_components_equal_dbscan_with_min_samples_one():
    assert ari(sc.batch.components(IRIS, 0.45).labels, DBSCAN(0.45, min_samples=1).fit_predict(IRIS)) == 1
    two_clusters = make_blobs(300, centers=[[0, 0], [16, 0]], random_state=0)[0]
    assert 6 < sc.batch.components(two_clusters).details["radius"] < 10
    assert sc.batch.components(np.random.default_rng(0).normal(size=(500, 3))).k == 1


@pytest.mark.parametrize("seed", range(4))
def test_density_tree_equals_hdbscan(seed):
    rng = np.random.default_rng(seed)
    points = np.vstack(
        [make_blobs(600, centers=5, cluster_std=0.6, random_state=seed)[0], rng.uniform(-12, 12, (80, 2))]
    )
    actual = sc.batch.density_tree(points, min_size=15, min_samples=5)
    reference = HDBSCAN(15, 5, copy=True).fit_predict(points)
    assert ari(actual.labels, reference) > 0.99  # equal reachabilities may merge in another order
    assert (actual.labels == -1).sum() == pytest.approx((reference == -1).sum(), abs=2)
    assert [sc.batch.density_tree(points, k).k for k in (1, 2, 7)] == [1, 2, 7]


def test_genie_equals_its_definition():
    points = make_blobs(70, random_state=1)[0]
    tree = sc.batch.genie(points, 2).tree
    labels = np.arange(70)
    edges = list(zip(*build_spanning_tree(points)[:2], strict=True))
    for k in range(69, 0, -1):
        sizes = np.unique(labels, return_counts=True)[1]
        is_unbalanced = pdist(sizes[:, None]).sum() / (k * 70) > 0.3
        edge = next(
            e for e in edges if not is_unbalanced or np.bincount(labels)[labels[list(e)]].min() == sizes.min()
        )
        edges.remove(edge)
        labels[labels == labels[edge[0]]] = labels[edge[1]]
        assert ari(labels, sc.batch.cut(tree, k)) == 1


@pytest.mark.parametrize("name", ["genie", "density_tree", "open_path", "forel", "support_vector"])
@pytest.mark.parametrize("make_data", [make_moons, lambda *a, **b: make_circles(*a, factor=0.4, **b)])
def test_connectivity_algorithms_find_non_convex_clusters(name, make_data):
    points, true_labels = make_data(600, noise=0.04, random_state=0)
    assert ari(true_labels, sc.batch.recluster(name, points).labels) > 0.95


@pytest.mark.parametrize("medoids", [False, True])
def test_forel_spheres_converge(medoids):
    details = sc.batch.forel(IRIS, 3, radius=0.8, medoids=medoids).details
    for sphere, center in enumerate(IRIS[details["medoids"]] if medoids else details["sphere_centers"]):
        members = IRIS[details["spheres"] == sphere]
        assert cdist([center], members).max() <= 0.8 + 1e-12
        if medoids:
            assert cdist([center], members).sum() == pytest.approx(cdist(members, members).sum(axis=1).min())
        else:
            assert center == pytest.approx(members.mean(axis=0))


def test_divisive_returns_a_valid_linkage_matrix():
    tree = sc.batch.divisive([0, 1, 10, 12]).tree
    assert tree == pytest.approx(np.array([[0, 1, 1, 2], [2, 3, 2, 2], [4, 5, 225.5**0.5, 4]]))
    result = sc.batch.divisive(IRIS, 2)
    assert hierarchy.is_valid_linkage(result.tree)
    assert hierarchy.is_monotonic(result.tree)
    assert result.inertia == pytest.approx(sc.batch.kmeans(IRIS, 2).inertia)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("points", [IRIS, IRIS.reshape(10, 60)])
def test_svd_equals_pca_of_repeated_rows(convert, points):
    weights = np.arange(len(points)) % 3 + 1
    actual = sc.batch.svd(convert(points), 2, weights=weights)
    reference = PCA(2).fit(np.repeat(points, weights, axis=0))
    np.testing.assert_allclose(actual.points, reference.transform(points), atol=1e-8)
    assert actual.explained == pytest.approx(reference.explained_variance_ratio_.cumsum())


def test_mds_preserves_distances_and_reports_stress():
    planar_points = IRIS[:, 2:]
    assert pdist(
        sc.batch.mds(cdist(planar_points, planar_points), metric="precomputed").points
    ) == pytest.approx(pdist(planar_points), abs=1e-7)
    embedding = sc.batch.mds(IRIS)
    assert embedding.stress == pytest.approx(
        np.linalg.norm(pdist(embedding.points) - pdist(IRIS)) / np.linalg.norm(pdist(IRIS))
    )
    assert embedding.stress < 0.85 * sc.batch.mds(IRIS, max_iter=0).stress
    weights = np.arange(150) % 3 + 1
    assert sc.batch.mds(IRIS, weights=weights).stress == pytest.approx(
        sc.batch.mds(np.repeat(IRIS, weights, 0)).stress
    )


def test_kohonen_preserves_the_topology_of_a_rectangle():
    points = np.random.default_rng(0).random((2000, 2)) * [3, 2]
    result = sc.batch.kohonen(points, 24)
    assert result.details["nodes"].shape == (4, 6, 2)
    assert np.corrcoef(pdist(result.details["grid"]), pdist(result.centers))[0, 1] > 0.98


def test_elbow_and_gap_statistic_select_the_true_k():
    points = make_blobs(400, centers=[[0, 0], [10, 0], [0, 10], [14, 14]], random_state=0)[0]
    assert sc.batch.elbow(points).k == sc.batch.gap_statistic(points, (1, 6)).k == 4
    assert sc.batch.gap_statistic(np.random.default_rng(0).random((300, 2)), (1, 4)).k == 1
    assert sc.batch.elbow(IRIS).values[2] == pytest.approx(78.851441)


def test_core_distances_handle_one_dominant_weight():
    points = np.arange(600.0)[:, None]
    weights = np.append(1e6, np.ones(599))
    assert compute_core_distances(points, weights, 1000).tolist() == points[:, 0].tolist()
