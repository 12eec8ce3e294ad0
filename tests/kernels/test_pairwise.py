"""Pairwise distances, neighbors and spanning trees, against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from stream_cluster.kernels.neighbors import find_nearest_neighbors
from stream_cluster.kernels.pairwise import PairwiseDistances, compute_distance_matrix
from stream_cluster.kernels.spanning_tree import build_spanning_tree
from stream_cluster.kernels.union_find import label_components

given_shape_and_metric = given(
    st.integers(2, 90), st.integers(2, 70), st.sampled_from(["euclidean", "manhattan", "cosine"])
)


def make_points_and_distances(point_count, dimension_count, metric):
    points = np.random.default_rng(point_count).normal(size=(point_count, dimension_count)) + (
        0 if metric == "cosine" else 1e9
    )
    return points, cdist(points, points, metric.replace("manhattan", "cityblock"))


@given_shape_and_metric
def test_distance_matrix_matches_cdist(point_count, dimension_count, metric):
    points, matrix = make_points_and_distances(point_count, dimension_count, metric)
    np.testing.assert_allclose(compute_distance_matrix(points[:7], points, metric), matrix[:7], atol=1e-12)


@given_shape_and_metric
def test_nearest_neighbors_match_sorted_distances(point_count, dimension_count, metric):
    points, matrix = make_points_and_distances(point_count, dimension_count, metric)
    for indices, distances in (
        find_nearest_neighbors(points, 5, metric),
        find_nearest_neighbors(matrix, 5, "precomputed"),
    ):
        assert indices.tolist() == matrix.argsort(axis=1)[:, 1:6].tolist()
        np.testing.assert_allclose(distances, np.sort(matrix, axis=1)[:, 1:6], atol=1e-12)


@given_shape_and_metric
def test_spanning_tree_matches_scipy_on_mutual_reachability(point_count, dimension_count, metric):
    points, matrix = make_points_and_distances(point_count, dimension_count, metric)
    core_distances = np.sort(matrix, axis=1)[:, min(3, point_count - 1)]
    reachability = np.maximum(matrix, np.maximum.outer(core_distances, core_distances))
    for edges in (
        build_spanning_tree(points, metric, core_distances),
        build_spanning_tree(matrix, "precomputed", core_distances),
    ):
        assert edges.lengths == pytest.approx(np.sort(minimum_spanning_tree(reachability).data))
        assert edges.lengths == pytest.approx(reachability[edges.first, edges.second])
        assert not label_components(point_count, edges.first, edges.second).any()


def test_components_are_numbered_in_order_of_appearance():
    assert label_components(6, np.array([5, 4, 3]), np.array([1, 3, 0])).tolist() == [0, 1, 2, 0, 0, 1]


@pytest.mark.parametrize("k", [1, 7, 8, 40, 500])
def test_nearest_neighbors_break_ties_by_lowest_index(k):
    points = np.random.default_rng(k).integers(0, 5, (300, 2)) * 1.0
    matrix = cdist(points, points) + np.diag(np.full(300, np.inf))
    assert (
        find_nearest_neighbors(points, k)[0].tolist()
        == matrix.argsort(axis=1, kind="stable")[:, : min(k, 299)].tolist()
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize("separation", [0, 5, 1e4])
def test_dot_product_distances_stay_within_tolerance(dtype, tolerance, separation):
    points = (
        np.random.default_rng(0).normal(size=(101, 50)) + separation * (np.arange(101) % 3)[:, None]
    ).astype(dtype)
    points[7] = points[90]
    row_blocks = [
        row_block[:, :101].copy()
        for _, row_block in PairwiseDistances(points, use_dot_products=True).iter_row_blocks()
    ]
    np.testing.assert_allclose(np.concatenate(row_blocks), cdist(points, points), rtol=tolerance)
