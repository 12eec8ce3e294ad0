import numpy as np
import pytest
from scipy.spatial import KDTree

from stream_cluster.selection.neighbor_graph import NEIGHBOR_COUNT, NeighborGraph


@pytest.mark.parametrize(
    ("column_count", "metric", "power"), [(2, "euclidean", 2), (3, "euclidean", 2), (9, "manhattan", 1)]
)
def test_block_neighbor_search_matches_kd_tree(column_count, metric, power):
    points = np.random.default_rng(0).standard_t(3, (5000, column_count))
    points[0] = 1000  # Forms a single-point block.
    graph = NeighborGraph.from_points(points, np.ones(5000), metric)
    assert (
        graph.neighbor_indices == KDTree(points).query(points, NEIGHBOR_COUNT + 1, p=power)[1][:, 1:]
    ).all()


def test_neighbor_graph_drops_noise_dimensions():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((1000, 40))
    points[:, :3] *= 4
    assert NeighborGraph.from_points(points, np.ones(1000), "euclidean").points.shape == (1000, 3)
