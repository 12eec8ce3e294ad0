"""Kohonen's self-organizing map."""

import math

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result, build_result
from stream_cluster.batch.svd import svd
from stream_cluster.core.validation import require_at_least, require_memory, validate_weighted_points
from stream_cluster.errors import SettingsError
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.pairwise import compute_distance_matrix
from stream_cluster.kernels.sums import compute_cluster_means

_FINAL_BANDWIDTH = 0.3
"""The final deviation of the Gaussian neighborhood, in grid steps: small, so the last steps are k-means."""


@algorithm
def kohonen(
    X: ArrayLike, k: int, *, rows: int | None = None, max_iter: int = 40, weights: ArrayLike | None = None
) -> Result:
    """Batch self-organizing map (Kohonen) on a rectangular grid. The clusters are the non-empty nodes.

    X : array (n, d).
    k : number of nodes.
    rows : number of grid rows, a divisor of k. The default gives the most nearly square grid.
    max_iter : default 40. The neighborhood shrinks geometrically over these iterations.
    weights : array (n,), default 1.

    Returns a `Result`. `details` holds `grid` (clusters, 2), each cluster's row and column, and `nodes`
    (rows, columns, d).
    """
    require_at_least(1, k=k, max_iter=max_iter, rows=1 if rows is None else rows)
    rows = rows or max(side for side in range(1, math.isqrt(k) + 1) if k % side == 0)
    if k % rows:
        raise SettingsError(f"k must be a multiple of rows, got k={k} and rows={rows}")
    require_memory("a map with its nodes", k, lambda nodes: 32 * nodes**2)
    points, point_weights = validate_weighted_points(X, weights)
    grid = np.indices((rows, k // rows)).reshape(2, k).T
    grid_coordinates = grid - grid.mean(axis=0)
    grid_squared_distances = compute_distance_matrix(grid_coordinates, grid_coordinates, squared=True)

    # The map starts flat on the principal plane, with its longer side along the first axis.
    plane = svd(points, 2, weights=point_weights)
    grid_coordinates = (grid_coordinates / (grid_coordinates.std(axis=0) + 1e-12))[
        :, :: -1 if k // rows >= rows else 1
    ][:, : len(plane.axes)]
    nodes = (
        plane.mean
        + grid_coordinates * np.sqrt(point_weights @ plane.points**2 / point_weights.sum()) @ plane.axes
    )
    for bandwidth in np.geomspace(max(rows, k // rows, 2) / 2, _FINAL_BANDWIDTH, max_iter):
        means, node_weights = compute_cluster_means(
            points, point_weights, find_nearest_centers(points, nodes)[0], k
        )
        log_kernel = -grid_squared_distances[:, node_weights > 0] / (2 * bandwidth**2)
        neighborhood_weights = (
            np.exp(log_kernel - log_kernel.max(axis=1, keepdims=True)) * node_weights[node_weights > 0]
        )
        nodes = (
            neighborhood_weights @ means[node_weights > 0] / neighborhood_weights.sum(axis=1, keepdims=True)
        )
    nonempty_nodes, labels = np.unique(find_nearest_centers(points, nodes)[0], return_inverse=True)
    details = {"grid": grid[nonempty_nodes], "nodes": nodes.reshape(rows, k // rows, -1)}
    return build_result(points, point_weights, labels, details=details)
