"""How well a partition's clusters are separated, and how stable they are under resampling.

Both are measured after whitening by the pooled within-cluster covariance, so that a direction in which all
clusters are elongated does not count.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.labels import compact_labels
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.selection.mixtures import Subsample

BAND_HALF_WIDTH = 0.125
"""Density is counted in bands of this fraction of the distance between two means, to each side."""
VALLEY_POSITIONS = (0.375, 0.5, 0.625)
"""Between clusters of unequal size or spread, the valley is not midway."""
LLOYD_ITERATIONS = 2
RIDGE_FACTOR = 0.01
"""Less than a mixture's ridge, since the labels are fixed."""


class Separation(NamedTuple):
    mean_valley_depth: float
    """The log ratio of the density at the means to that between them, for each cluster and its nearest."""
    min_valley_depth: float
    valley_z_score: float
    """The significance of all those valleys together, asinh scaled."""
    mean_log_distance: float
    """Of the Mahalanobis distance to the nearest other mean."""
    instability: float
    """The log fraction of points that k-means, continued on two disjoint halves, assigns differently."""


def compute_separation(subsample: Subsample, labels: Ints) -> Separation:
    labels = compact_labels(labels[subsample.rows])
    k = int(labels.max()) + 1
    if k == 1:
        return Separation(0, 0, 0, 1, math.log(0.05))
    counts = subsample.counts
    means, cluster_weights = compute_cluster_means(subsample.points, counts, labels, k)
    covariance = subsample.compute_pooled_covariance(means, cluster_weights, RIDGE_FACTOR * subsample.ridge)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    points = subsample.points @ whitening
    means = means @ whitening
    gram = means @ means.T
    squared_distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    np.fill_diagonal(squared_distances, np.inf)
    nearest = squared_distances.argmin(axis=1)
    nearest_distances = np.maximum(squared_distances.min(axis=1), 1e-12)

    # Each cluster's pair holds its own points and those of its nearest cluster.
    pairs, rows = np.nonzero((labels == np.arange(k)[:, None]) | (labels == nearest[:, None]))
    directions = (means[nearest] - means) / nearest_distances[:, None]
    positions = np.einsum("ij,ij->i", points[rows] - means[pairs], directions[pairs])
    band_weights = np.array(
        [
            np.bincount(pairs, counts[rows] * (np.abs(positions - position) < BAND_HALF_WIDTH), k)
            for position in (0, 1, *VALLEY_POSITIONS)
        ]
    )
    peaks = band_weights[:2].min(axis=0)
    valleys = band_weights[2:].min(axis=0)
    depths = np.log((peaks + 1) / (valleys + 1 + 0.02 * peaks))
    fractions = cluster_weights / cluster_weights.sum()
    return Separation(
        mean_valley_depth=float(fractions @ depths),
        min_valley_depth=float(depths.min()),
        valley_z_score=math.asinh((peaks - band_weights[3]).sum() / math.sqrt(band_weights.sum() + 1)),
        mean_log_distance=float(fractions @ np.log(nearest_distances)) / 2,
        instability=math.log(_compute_disagreement(points, counts, labels, means) + 0.005),
    )


def _compute_disagreement(points: Floats, counts: Floats, labels: Ints, means: Floats) -> float:
    assignments = []
    for half in (slice(0, None, 2), slice(1, None, 2)):
        half_labels = labels[half]
        for iteration in range(LLOYD_ITERATIONS + 1):
            centers, weights = compute_cluster_means(
                points[half], counts[half].copy(), half_labels, len(means)
            )
            centers = np.where(weights[:, None] > 0, centers, means)
            assigned_points = points if iteration == LLOYD_ITERATIONS else points[half]
            half_labels = (assigned_points @ centers.T - (centers**2).sum(axis=1) / 2).argmax(axis=1)
        assignments.append(half_labels)
    return float(counts @ (assignments[0] != assignments[1]) / counts.sum())
