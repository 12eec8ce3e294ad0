"""The neighbor graph and its communities, against brute force and planted partitions."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_rand_score

from stream_cluster.selection.communities import (
    WeightedGraph,
    find_approximate_neighbors,
    find_communities,
    find_nested_communities,
)


def generate_nested_blobs(point_count=1200):
    rng = np.random.default_rng(0)
    groups = rng.integers(12, size=point_count)
    centers = np.repeat(rng.normal(size=(3, 16)) * 8, 4, axis=0) + rng.normal(size=(12, 16)) * 1.2
    return rng.normal(centers[groups]), groups


def test_approximate_search_finds_most_true_neighbors():
    points, _ = generate_nested_blobs(4000)
    indices, distances = find_approximate_neighbors(points, 10)
    expected = KDTree(points).query(points, 11)[1][:, 1:]
    assert (indices[:, :, None] == expected[:, None, :]).any(axis=2).mean() > 0.95
    assert distances == pytest.approx(np.linalg.norm(points[indices] - points[:, None], axis=2))


def test_modularity_matches_its_definition():
    points, groups = generate_nested_blobs(200)
    graph = WeightedGraph.from_points(points, np.linspace(1, 3, 200))
    adjacency = np.zeros((200, 200))
    adjacency[graph.sources, graph.targets] = graph.weights
    assert adjacency == pytest.approx(adjacency.T)
    degrees = adjacency.sum(axis=1)
    excess = adjacency - 1.5 * np.outer(degrees, degrees) / degrees.sum()
    expected = excess[groups[:, None] == groups].sum() / degrees.sum()
    assert graph.compute_modularity(groups, 1.5) == pytest.approx(expected)
    assert graph.contract_nodes(groups).compute_modularity(np.arange(12), 1.5) == pytest.approx(expected)


def test_communities_recover_planted_groups_deterministically():
    points, groups = generate_nested_blobs()
    graph = WeightedGraph.from_points(points)
    labels = find_communities(graph, seed=3)
    assert adjusted_rand_score(groups, labels) > 0.95
    assert graph.compute_modularity(labels) >= graph.compute_modularity(groups)
    assert (labels == find_communities(graph, seed=3)).all()


def test_lower_resolutions_merge_communities():
    points, groups = generate_nested_blobs()
    layers = find_nested_communities(WeightedGraph.from_points(points), [20, 1, 1e-4])
    assert layers[0].max() > layers[1].max() > layers[2].max()
    assert len(set(zip(*layers, strict=True))) == layers[0].max() + 1
    assert adjusted_rand_score(groups // 4, layers[2]) == 1


@pytest.mark.parametrize("point_count", [1, 2, 5, 3100])
def test_identical_points_have_communities(point_count):
    labels = find_communities(WeightedGraph.from_points(np.ones((point_count, 2))))
    assert set(labels) == set(range(labels.max() + 1))
    assert len(labels) == point_count
