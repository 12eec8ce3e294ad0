"""Point-level refinement of a partition. No function removes a cluster."""

from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints
from stream_cluster.kernels.jit import reordering_kernel
from stream_cluster.kernels.pairwise import compute_distance_matrix
from stream_cluster.kernels.sums import add_by_label, compute_cluster_means
from stream_cluster.selection.neighbor_graph import NeighborGraph

MAX_EM_STEPS = 12
MAX_SMOOTHING_ITERATIONS = 3
POINTS_PER_TOLERATED_CHANGE = 2000
"""EM has converged when at most one in this many points changes its label."""


def smooth_labels(graph: NeighborGraph, labels: Ints) -> Ints:
    """Reassign boundary points by an edge-weighted vote of their neighbors.

    A cluster that would shrink below half its size in an iteration retains its points.
    """
    active_rows = np.arange(len(labels))
    for _ in range(MAX_SMOOTHING_ITERATIONS):
        neighbor_labels = labels[graph.neighbor_indices.take(active_rows, axis=0)]
        mixed_rows = _find_nonzero_rows(neighbor_labels != labels[active_rows, None])
        boundary_rows = active_rows[mixed_rows]
        neighbor_labels = neighbor_labels[mixed_rows]
        edge_weights = graph.edge_weights[boundary_rows]
        votes = np.einsum(
            "ijk,ik->ij", neighbor_labels[:, :, None] == neighbor_labels[:, None, :], edge_weights
        )
        new_labels = labels.copy()
        new_labels[boundary_rows] = neighbor_labels[np.arange(len(boundary_rows)), votes.argmax(axis=1)]
        changed = new_labels != labels
        new_labels = np.where(
            (np.bincount(new_labels, minlength=labels.max() + 1) * 2 < np.bincount(labels))[labels],
            labels,
            new_labels,
        )
        if not changed.any() or np.count_nonzero(np.bincount(new_labels)) <= labels.max():
            break
        labels = new_labels
        active_rows = _find_nonzero_rows(changed[graph.neighbor_indices] | changed[:, None])
    return labels


def _find_nonzero_rows(mask: Bools) -> Ints:
    """Return the indices of the rows with a true value. Faster than `any` for short rows."""
    rows: Ints = np.flatnonzero(mask) // mask.shape[1]
    return rows.compress(np.diff(rows, prepend=-1) > 0)


class ClusterGaussians(NamedTuple):
    """A Gaussian mixture, with shapes (k,), (k, dimensions) and (k, dimensions, dimensions)."""

    mixing_weights: Floats
    means: Floats
    covariances: Floats

    @classmethod
    def from_labels(cls, graph: NeighborGraph, labels: Ints, weights: Floats) -> ClusterGaussians:
        """Fit a Gaussian to each cluster, shrinking its covariance toward the pooled covariance.

        `labels` and `weights` have shape (assignments per point, points).
        """
        k = int(labels.max()) + 1
        variance_floor = graph.variance_floor
        dimension_count = graph.points.shape[1]
        cluster_weights = np.full(k, 1e-9)
        means = np.zeros((k, dimension_count))
        scatters = np.zeros((k, dimension_count, dimension_count))
        for row, row_weights in zip(labels, weights, strict=True):
            add_by_label(graph.points, row_weights, row, means, cluster_weights)
        means /= cluster_weights[:, None]
        for row, row_weights in zip(labels, weights, strict=True):
            _add_scatters(graph.points, row_weights, row, means, scatters)
        pooled = scatters.sum(axis=0) + np.eye(dimension_count) * (
            scatters.sum(axis=0).trace() * 3 / cluster_weights.sum() + variance_floor
        )
        pooled *= dimension_count / pooled.trace()
        variances = scatters.trace(axis1=1, axis2=2) / dimension_count
        variances = (variances + variances.sum() / cluster_weights.sum()) / (
            cluster_weights + 1
        ) + variance_floor
        prior = 2 * dimension_count + 0.02 * cluster_weights
        covariances = (scatters + (prior * variances)[:, None, None] * pooled) / (cluster_weights + prior)[
            :, None, None
        ]
        return cls(
            cluster_weights / cluster_weights.sum(),
            means,
            covariances + variance_floor * np.eye(dimension_count),
        )

    @property
    def log_volumes(self) -> Floats:
        log_volumes: Floats = np.linalg.slogdet(self.covariances)[1] / 2
        return log_volumes

    def compute_squared_distances(self, graph: NeighborGraph, labels: Ints) -> Floats:
        """Return each point's squared Mahalanobis distance to its cluster, for each row of `labels`."""
        squared_distances = np.empty(labels.shape)
        inverses = np.linalg.inv(self.covariances).astype(np.float64)
        for row, out in zip(labels, squared_distances, strict=True):
            _fill_squared_distances(graph.points, row, self.means, inverses, out)
        return squared_distances


@reordering_kernel
def _add_scatters(points: Floats, weights: Floats, labels: Ints, means: Floats, scatters: Floats) -> None:
    for i in range(len(points)):
        label = np.uint64(labels[i])
        for a in range(points.shape[1] if weights[i] > 1e-12 else 0):
            weighted_offset = weights[i] * (points[i, a] - means[label, a])
            for b in range(points.shape[1]):
                scatters[label, a, b] += weighted_offset * (points[i, b] - means[label, b])


@reordering_kernel
def _fill_squared_distances(
    points: Floats, labels: Ints, means: Floats, inverses: Floats, squared_distances: Floats
) -> None:
    for i in range(len(points)):
        label = np.uint64(labels[i])
        total = 0.0
        for a in range(points.shape[1]):
            projection = 0.0
            for b in range(points.shape[1]):
                projection += inverses[label, a, b] * (points[i, b] - means[label, b])
            total += projection * (points[i, a] - means[label, a])
        squared_distances[i] = max(total, 0.0)


def refine_with_em(
    graph: NeighborGraph, labels: Ints, counts: Floats, fixed_labels: Ints | None = None
) -> Ints:
    """Run EM with full covariances, restricting each point to its cluster and one alternative.

    The restriction makes the E-step's cost independent of k. A point is assigned to its `fixed_labels`
    cluster whenever that is one of the two.
    """
    point_count = len(graph)
    k = int(labels.max()) + 1
    if k < 2:
        return labels
    responsibilities = np.ones(point_count)
    for step in range(MAX_EM_STEPS):
        if step % (MAX_EM_STEPS // 2) == 0:
            label_pairs = np.stack([labels, _find_alternative_clusters(graph, labels, counts)])
            responsibilities = np.maximum(responsibilities, 1 - responsibilities)
        gaussians = ClusterGaussians.from_labels(
            graph, label_pairs, np.stack([responsibilities, 1 - responsibilities]) * counts
        )
        log_probabilities = (np.log(gaussians.mixing_weights) - gaussians.log_volumes)[
            label_pairs
        ] - gaussians.compute_squared_distances(graph, label_pairs) / 2
        responsibilities = (1 + np.tanh((log_probabilities[0] - log_probabilities[1]) / 2)) / 2
        if fixed_labels is not None:
            responsibilities = np.where(
                fixed_labels == label_pairs[0],
                1,
                np.where(fixed_labels == label_pairs[1], 0, responsibilities),
            )
        new_labels = np.where(responsibilities >= 0.5, label_pairs[0], label_pairs[1])
        if np.count_nonzero(np.bincount(new_labels)) < k:
            break
        has_converged = (
            step and np.count_nonzero(new_labels != labels) <= point_count // POINTS_PER_TOLERATED_CHANGE
        )
        labels = new_labels
        if has_converged:
            break
    return labels


def _find_alternative_clusters(graph: NeighborGraph, labels: Ints, counts: Floats) -> Ints:
    """Return each point's alternative cluster: that of a neighbor if one differs, else the nearest other
    mean.
    """
    means, _ = compute_cluster_means(graph.points, counts + 1e-9, labels, int(labels.max()) + 1)
    distances = compute_distance_matrix(means, graph.points, squared=True)
    point_indices = np.arange(len(labels))
    distances[labels, point_indices] = np.inf
    alternatives: Ints = distances.argmin(axis=0)
    neighbor_labels = labels[graph.neighbor_indices]
    boundary_rows = _find_nonzero_rows(is_crossing := neighbor_labels != labels[:, None])
    alternatives[boundary_rows] = neighbor_labels[boundary_rows, is_crossing[boundary_rows].argmax(axis=1)]
    return alternatives
