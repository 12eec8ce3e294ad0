"""k-means and its seedings, against scikit-learn and reference values."""

import importlib

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, make_blobs

import stream_cluster as sc
from stream_cluster.batch._seeding import SEEDING_FUNCTIONS

IRIS, SPECIES = load_iris(return_X_y=True)


def test_importing_the_module_does_not_shadow_the_function():
    assert sc.batch.kmeans is importlib.import_module("stream_cluster.batch.kmeans").kmeans


@pytest.mark.parametrize("init", SEEDING_FUNCTIONS)
def test_every_seeding_reaches_the_optimum_of_iris(init):
    assert sc.batch.kmeans(IRIS, 3, init=init, n_init=30).inertia == pytest.approx(78.851441, rel=1e-4)


@pytest.mark.parametrize(("init", "expected_sse"), [("var-part", 104.382705), ("pca-part", 110.077370)])
def test_deterministic_seedings_match_reference_sse_on_iris(init, expected_sse):
    seeds = SEEDING_FUNCTIONS[init](IRIS, np.ones(150), 3, None)
    # The SSE is the total minus the sum explained by the means. The sizes follow from the grand mean.
    sizes = np.linalg.lstsq(seeds.T, IRIS.sum(axis=0))[0].round()
    assert (IRIS**2).sum() - sizes @ (seeds**2).sum(axis=1) == pytest.approx(expected_sse)
    assert sc.batch.kmeans(IRIS, 3, init=init).inertia == pytest.approx(78.851441)


def test_farthest_pair_seeds_span_the_diameter():
    seeds = SEEDING_FUNCTIONS["farthest-pair"](IRIS, np.ones(150), 2, None)
    assert cdist(seeds, seeds).max() == cdist(IRIS, IRIS).max()


@pytest.mark.parametrize(
    ("point_count", "dimension_count", "k"), [(500, 3, 5), (30_000, 2, 37), (8000, 70, 41)]
)
@pytest.mark.parametrize("shift", [0, 1e6])
def test_kmeans_equals_scikit_learn_from_the_same_centers(point_count, dimension_count, k, shift):
    points = make_blobs(point_count, dimension_count, centers=12, cluster_std=2, random_state=0)[0] + shift
    weights = np.random.default_rng(0).uniform(0.5, 3, point_count)
    reference = KMeans(k, init=points[:k], max_iter=25, tol=0).fit(points, sample_weight=weights)
    actual = sc.batch.kmeans(points, k, init=points[:k], max_iter=25, tol=0, weights=weights)
    assert actual.labels.tolist() == reference.labels_.tolist()
    np.testing.assert_allclose(actual.centers, reference.cluster_centers_, atol=1e-7)
    assert actual.inertia == pytest.approx(reference.inertia_, rel=1e-9)


@pytest.mark.parametrize("point_count", [400, 50_000])
def test_labels_are_exact_for_tight_distant_clusters(point_count):
    points = np.random.default_rng(0).normal(size=(point_count, 11))
    points[::2] += 1e9
    result = sc.batch.kmeans(points, 6, init=points[:6], tol=0)
    assert result.k == 6
    assert result.labels.tolist() == cdist(points, result.centers).argmin(axis=1).tolist()


def test_weights_equal_repeated_rows():
    weights = np.random.default_rng(0).integers(0, 4, 150)
    weighted = sc.batch.kmeans(IRIS, 4, init="pca-part", weights=weights)
    repeated = sc.batch.kmeans(np.repeat(IRIS, weights, axis=0), 4, init="pca-part")
    np.testing.assert_allclose(weighted.centers, repeated.centers)


@pytest.mark.parametrize("init", SEEDING_FUNCTIONS)
def test_k_is_limited_to_the_number_of_distinct_points(init):
    result = sc.batch.kmeans([0.1] * 30 + [0.7] * 30 + [5.3], 5, init=init)
    assert sorted(np.bincount(result.labels)) == [1, 30, 30]


def test_empty_cluster_is_relocated():
    assert sc.batch.kmeans([0, 1, 10, 11], 2, init=[[5], [99]]).inertia == 1


def test_coreset_retains_a_small_distant_cluster():
    points = np.random.default_rng(0).normal(size=(200_000, 2))
    points[1000:1003] += 1000
    assert np.bincount(sc.batch.kmeans(points, 2, n_init=1).labels).min() == 3


@pytest.mark.parametrize("name", ["kmeans", "em"])
def test_known_points_stay_in_their_class(name):
    known = np.full(150, -1)
    known[::10] = 2 - SPECIES[::10]
    known[1] = 0  # contradicts the data
    labels = sc.batch.recluster(name, IRIS, 3, known=known).labels
    assert labels[known >= 0].tolist() == known[known >= 0].tolist()
    assert (labels == 2 - SPECIES).mean() > 0.8


def test_kmeans_supports_manhattan_and_cosine():
    assert sc.batch.kmeans(
        [0, 1, 9, 100, 101, 130], 2, init=[[0], [99]], metric="manhattan"
    ).centers.tolist() == [[1], [101]]
    cosine_result = sc.batch.kmeans([[1, 0], [90, 1], [0, 2], [1, 70]], 2, metric="cosine")
    assert (
        cosine_result.labels[0]
        == cosine_result.labels[1]
        != cosine_result.labels[2]
        == cosine_result.labels[3]
    )


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
@pytest.mark.parametrize("outlier_offset", [0, 1e4, 1e18, 1e40])
@pytest.mark.parametrize("blob_count", [1, 9])
def test_labels_are_exact_in_high_dimensions(scale, outlier_offset, blob_count):
    points = make_blobs(3001, 40, centers=blob_count, random_state=0)[0]
    points[[3, 1500, 1501]] += outlier_offset * np.array([[1], [1.5], [-1]])
    for max_iter in (0, 3, 30):
        result = sc.batch.kmeans(points * scale, 21, init=points[:21] * scale, max_iter=max_iter, tol=0)
        distances = cdist(points * scale, result.centers)
        assigned_distances = distances[np.arange(3001), result.labels]
        np.testing.assert_allclose(assigned_distances, distances.min(axis=1), rtol=1e-12)


@pytest.mark.parametrize("covariance_type", ["spherical", "diag", "full"])
def test_em_is_invariant_to_the_value_of_a_constant_feature(covariance_type):
    at_zero, shifted = (
        sc.batch.em(np.c_[IRIS, np.full(150, value)], 3, covariance_type) for value in (0, 1.7e18)
    )
    assert shifted.details["log_likelihood"] == pytest.approx(at_zero.details["log_likelihood"])
    np.testing.assert_allclose(shifted.centers, at_zero.centers + np.eye(5)[4] * 1.7e18)
