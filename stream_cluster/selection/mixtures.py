"""Gaussian mixtures for overlapping clusters. They are fitted to a subsample, by matrix products only."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.labels import compact_labels
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.selection.neighbor_graph import MAX_DIMENSIONS, NeighborGraph

SUBSAMPLE_SIZE = 2500
MAX_FULL_COVARIANCE_DIMENSIONS = 10
"""Separate covariances are estimated for this many leading principal components."""
MAX_ITERATIONS = 15
CONVERGENCE_TOLERANCE = 2e-3
"""EM stops when the mean absolute change of a point's memberships is below this."""
RIDGE_FRACTION = 0.01
"""This fraction of the mean variance is added to each covariance, so that ties attract no component."""
MAX_NORM_RATIO = 1.5
"""Points beyond this multiple of the 98th percentile of the norms are clipped, or one would be a cluster."""
MIN_LOG_RATIO = -50
"""Log-probability ratios are clipped here to avoid underflow."""


@dataclass(frozen=True)
class Subsample:
    """Evenly spaced points of a graph, centered and with outliers clipped."""

    all_points: Floats
    rows: slice
    counts: Floats
    ridge: float

    @classmethod
    def from_graph(cls, graph: NeighborGraph, counts: Floats) -> Subsample:
        points = graph.points[:, :MAX_DIMENSIONS]
        points = points - counts @ points / counts.sum()
        norms = np.linalg.norm(points, axis=1) + 1e-300
        points *= np.minimum(1, MAX_NORM_RATIO * np.quantile(norms, 0.98) / norms)[:, None]
        rows = slice(None, None, (len(points) - 1) // SUBSAMPLE_SIZE + 1)
        mean_variance = float(counts @ (points**2).mean(axis=1) / counts.sum())
        return cls(points, rows, counts[rows].copy(), RIDGE_FRACTION * mean_variance + graph.variance_floor)

    @cached_property
    def points(self) -> Floats:
        return np.ascontiguousarray(self.all_points[self.rows])

    @cached_property
    def second_moments(self) -> Floats:
        return np.asarray((self.points.T * self.counts) @ self.points / self.counts.sum())

    def compute_pooled_covariance(self, means: Floats, cluster_weights: Floats, ridge: float) -> Floats:
        """Return the within-cluster covariance, shrunk to a sphere if there are few points per dimension."""
        covariance = self.second_moments - (means.T * cluster_weights) @ means / self.counts.sum()
        shrinkage = max(covariance.trace(), 0) / max(len(self.points) - len(means), 1)
        return np.asarray(covariance + (ridge + shrinkage) * np.eye(len(covariance)))

    def run_kmeans(self, k: int, restart_count: int, seed: int, is_whitened: bool = False) -> Ints:
        """Return labels of all points. `is_whitened` replaces each axis's deviation by its square root."""
        scales = (self.second_moments.diagonal() + self.ridge) ** (-0.25 if is_whitened else 0)
        result = kmeans(
            self.points * scales, k, n_init=restart_count, max_iter=20, weights=self.counts, seed=seed
        )
        return compact_labels(find_nearest_centers(self.all_points * scales, result.centers)[0])


def fit_tied_mixture(subsample: Subsample, labels: Ints) -> Ints:
    """Refine the labels of all points by EM with one shared covariance, which discounts nuisance factors."""
    for memberships, log_densities in _iter_em_steps(subsample, labels):
        cluster_weights = memberships.sum(axis=1) + 1e-9
        means = memberships @ subsample.points / cluster_weights[:, None]
        covariance = subsample.compute_pooled_covariance(means, cluster_weights, subsample.ridge)
        slopes = np.linalg.solve(covariance, means.T).T
        intercepts = (np.log(cluster_weights) - (slopes * means).sum(axis=1) / 2)[:, None]
        log_densities[:] = slopes @ subsample.points.T + intercepts
    return compact_labels((slopes @ subsample.all_points.T + intercepts).argmax(axis=0))


def fit_full_mixture(subsample: Subsample, labels: Ints) -> Ints:
    """Refine the labels of all points by EM with a covariance for each cluster."""
    all_points = subsample.all_points[:, :MAX_FULL_COVARIANCE_DIMENSIONS]
    dimension_count = all_points.shape[1]
    # The log-density is linear in the products of the coordinates and 1.
    extended = np.column_stack([all_points, np.ones(len(all_points))])
    all_products = (extended[:, :, None] * extended[:, None]).reshape(len(extended), -1)
    products = np.ascontiguousarray(all_products[subsample.rows])
    for memberships, log_densities in _iter_em_steps(subsample, labels):
        moments = (memberships @ products).reshape(-1, dimension_count + 1, dimension_count + 1)
        cluster_weights = moments[:, -1:, -1:] + 1e-9
        sums = moments[:, :-1, -1:]
        scatters = moments[:, :-1, :-1] - sums * sums.transpose(0, 2, 1) / cluster_weights
        prior = dimension_count * scatters.sum(axis=0) / cluster_weights.sum()
        covariances = (scatters + prior) / (cluster_weights + dimension_count)
        covariances += subsample.ridge * np.eye(dimension_count)
        centering = np.concatenate(
            [np.broadcast_to(np.eye(dimension_count), covariances.shape), -sums / cluster_weights], axis=2
        )
        coefficients = centering.transpose(0, 2, 1) @ np.linalg.solve(covariances, centering) / -2
        coefficients[:, -1, -1] += np.log(cluster_weights.ravel()) - np.linalg.slogdet(covariances)[1] / 2
        log_densities[:] = coefficients.reshape(len(moments), -1) @ products.T
    return compact_labels((coefficients.reshape(len(moments), -1) @ all_products.T).argmax(axis=0))


def _iter_em_steps(subsample: Subsample, labels: Ints) -> Iterator[tuple[Floats, Floats]]:
    """Yield the weighted memberships (k, points), and an array that the caller fills with log-densities."""
    memberships = (np.arange(labels.max() + 1)[:, None] == labels[subsample.rows]).astype(np.float64)
    for _ in range(MAX_ITERATIONS):
        log_densities = np.empty(memberships.shape)
        yield memberships * subsample.counts, log_densities
        densities = np.exp(np.maximum(log_densities - log_densities.max(axis=0), MIN_LOG_RATIO))
        densities /= densities.sum(axis=0)
        if np.abs(densities - memberships).sum() < CONVERGENCE_TOLERANCE * memberships.shape[1]:
            return
        memberships = densities
