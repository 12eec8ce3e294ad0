"""Agglomerative linkage, against SciPy and a naive Lance-Williams implementation."""

import tracemalloc

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

import stream_cluster as sc
from stream_cluster.core import validation

SCIPY_METHODS = ["single", "complete", "average", "centroid", "ward"]


def make_points(point_count, dimension_count, seed=0):
    rng = np.random.default_rng(seed)
    return (
        rng.normal(size=(point_count, dimension_count))
        + 4 * rng.normal(size=(5, dimension_count))[rng.integers(5, size=point_count)]
    )


def compute_reference_heights(points, alpha_u, alpha_v, beta, gamma):
    distances = squareform(pdist(points))
    heights = []
    np.fill_diagonal(distances, np.inf)
    while len(distances) > 1:
        u, v = sorted(np.unravel_index(distances.argmin(), distances.shape))
        heights.append(distances[u, v])
        with np.errstate(invalid="ignore"):
            row = (
                alpha_u * distances[u]
                + alpha_v * distances[v]
                + beta * distances[u, v]
                + gamma * abs(distances[u] - distances[v])
            )
        distances[u] = row
        distances[:, u] = row
        distances[u, u] = np.inf
        distances = np.delete(np.delete(distances, v, 0), v, 1)
    return heights


def test_heights_match_hand_computed_values():
    assert sc.batch.linkage([[0], [2], [5], [6]], "flexible")[:, 2].tolist() == [1, 2, 6.21875]
    assert sc.batch.linkage([[0, 0], [2, 0], [1, 1.8]], "centroid")[:, 2] == pytest.approx([2, 1.8])


@pytest.mark.parametrize("method", SCIPY_METHODS)
@pytest.mark.parametrize(
    ("point_count", "dimension_count", "shift"), [(2, 1, 0), (33, 3, 0), (900, 2, 1e9), (500, 70, 0)]
)
@pytest.mark.parametrize("band", [None, 9])
def test_linkage_equals_scipy(method, point_count, dimension_count, shift, band):
    points = make_points(point_count, dimension_count) + shift
    np.testing.assert_allclose(
        sc.batch.linkage(points, method, band=band), hierarchy.linkage(points, method), rtol=1e-9
    )


@pytest.mark.parametrize("method", SCIPY_METHODS)
def test_linkage_equals_scipy_on_precomputed_distances(method):
    distances = pdist(make_points(300, 4))
    tree = sc.batch.linkage(squareform(distances), method, metric="precomputed")
    np.testing.assert_allclose(tree, hierarchy.linkage(distances, method), rtol=1e-9)


@pytest.mark.parametrize("method", SCIPY_METHODS[:3])
@pytest.mark.parametrize(("metric", "scipy_metric"), [("manhattan", "cityblock"), ("cosine", "cosine")])
def test_linkage_equals_scipy_for_other_metrics(method, metric, scipy_metric):
    points = make_points(200, 5)
    tree = sc.batch.linkage(points, method, metric=metric)
    np.testing.assert_allclose(tree, hierarchy.linkage(points, method, scipy_metric), rtol=1e-9)


@pytest.mark.parametrize(
    "coefficients", [(0.625, 0.625, -0.25, 0), (0.25, 0.25, 0.5, 0), (0.3, 0.6, -0.1, 0.2)]
)
def test_custom_coefficients_match_the_reference(coefficients):
    points = make_points(250, 3)
    assert sc.batch.linkage(points, coefficients, band=5)[:, 2] == pytest.approx(
        compute_reference_heights(points, *coefficients)
    )


@pytest.mark.parametrize("method", SCIPY_METHODS)
def test_weights_equal_repeated_rows(method):
    points = make_points(150, 3)
    weights = np.random.default_rng(1).integers(1, 5, 150)
    repeated = np.repeat(points, weights, axis=0)
    expected = hierarchy.linkage(repeated, method)[:, 2]
    np.testing.assert_allclose(sc.batch.linkage(points, method, weights)[:, 2], expected[-149:], rtol=1e-9)
    np.testing.assert_allclose(sc.batch.linkage(repeated, method)[:, 2], expected, rtol=1e-9)


@pytest.mark.parametrize("method", [*SCIPY_METHODS[1:], "flexible"])
@pytest.mark.parametrize("has_ties", [False, True])
def test_band_size_does_not_change_the_tree(method, has_ties):
    points = make_points(300, 2).round(0 if has_ties else 9)
    full_tree = sc.batch.linkage(points, method, band=300)
    for band in (1, 2, 7, 50):
        np.testing.assert_allclose(sc.batch.linkage(points, method, band=band), full_tree, rtol=1e-9)


@pytest.mark.parametrize("method", ["single", "average", "ward"])
def test_until_returns_the_first_merges(method):
    points = make_points(400, 2)
    full_tree = sc.batch.linkage(points, method)
    partial_tree = sc.batch.linkage(points, method, until=150)
    np.testing.assert_allclose(partial_tree, full_tree[:250])
    assert sc.batch.cut(partial_tree, 150, 400).tolist() == sc.batch.cut(full_tree, 150).tolist()


def test_cuts_return_expected_labels():
    tree = sc.batch.linkage([0, 1, 10, 12, 50], "single")
    assert sc.batch.cut(tree, 3).tolist() == [0, 0, 1, 1, 2]
    assert sc.batch.cut_at(tree, 1).tolist() == [0, 0, 1, 2, 3]
    assert [sc.batch.largest_gap(tree, low, 9) for low in (1, 3, 4, 5, 9)] == [2, 3, 4, 5, 5]
    assert len(set(sc.batch.cut(sc.batch.linkage(np.zeros((40, 2))), 7))) == 7


def test_linkage_properties_match_the_literature():
    properties = sc.batch.linkage_properties
    assert properties("single") == (True, True, False, True)
    assert properties("complete") == properties("ward") == properties("flexible") == (True, True, True, False)
    assert properties("average") == (True, True, False, False)
    assert properties("centroid") == (False, False, False, False)
    assert properties((0.5, 0.5, -0.25, 0)) == (False, False, False, True)


@pytest.mark.parametrize("method", ["single", "centroid", "ward"])
def test_memory_is_linear(method):
    points = make_points(5000, 2)
    sc.batch.linkage(points[:500], method)
    tracemalloc.start()
    sc.batch.linkage(points, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2500 * len(points)  # half a matrix would take 20,000 bytes a point


def test_memory_error_reports_the_size_that_fits(monkeypatch):
    monkeypatch.setattr(validation, "get_available_memory", lambda: 10**9)
    with pytest.raises(sc.InputError, match=r"100,000 points needs 42.7 GB .* 14,298 points would fit"):
        sc.batch.linkage(np.zeros((100_000, 1)), "average")


@pytest.mark.parametrize(
    "options",
    [
        {"method": "median"},
        {"method": "ward", "metric": "manhattan"},
        {"method": "ward", "beta": 0.1},
        {"method": "flexible", "beta": 1},
        {"method": (0.5, 0.5, -2, 0)},
        {"method": (1, 2)},
        {"until": 0},
    ],
)
def test_invalid_options_raise_settings_error(options):
    with pytest.raises(sc.SettingsError):
        sc.batch.linkage(make_points(5, 2), **options)


def test_overflowing_coefficients_raise_input_error():
    with pytest.raises(sc.InputError, match="largest number"):
        sc.batch.linkage(make_points(50, 2), (1e200, 1e200, 0, 0))


@pytest.mark.parametrize("method", SCIPY_METHODS)
def test_linkage_is_precise_for_tight_distant_clusters(method):
    points = make_points(300, 3)
    points[::2] += 1e9
    np.testing.assert_allclose(sc.batch.linkage(points, method), hierarchy.linkage(points, method), rtol=1e-9)


@pytest.mark.parametrize("method", SCIPY_METHODS[1:])
@pytest.mark.parametrize("edge_case", ["far apart", "shifted", "tiny", "huge", "outlier", "duplicates"])
def test_dot_products_preserve_precision_in_high_dimensions(method, edge_case):
    points = make_points(300, 20)
    points *= {"tiny": 1e-120, "huge": 1e120}.get(edge_case, 1)
    points[:: {"far apart": 2, "shifted": 1}.get(edge_case, 300)] += {
        "far apart": 1e7,
        "shifted": 1e9,
        "outlier": 1e60,
    }.get(edge_case, 0)
    if edge_case == "duplicates":
        points[100:] = points[np.arange(200) % 7]
    original = points.copy()
    np.testing.assert_allclose(
        sc.batch.linkage(points, method)[:, 2], hierarchy.linkage(points, method)[:, 2], rtol=1e-9
    )
    assert (points == original).all()


@pytest.mark.parametrize("method", ["centroid", "ward"])
def test_centroids_match_distance_rows_for_extreme_weights(method):
    points = make_points(200, 3)
    weights = 10.0 ** np.random.default_rng(0).uniform(-60, 0, 200)
    from_distances = sc.batch.linkage(squareform(pdist(points)), method, weights, metric="precomputed")
    np.testing.assert_allclose(sc.batch.linkage(points, method, weights), from_distances, rtol=1e-8)
