"""A nearest-prototype classifier that reproduces a partition, and extends it to any later record."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix, select_rows
from stream_cluster.core.points import compute_fingerprints
from stream_cluster.core.schema import stored
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.sums import compute_cluster_means

MIN_CENTROID_ACCURACY = 0.998
MAX_CENTROID_NOISE_FRACTION = 0.02
"""Cluster means alone are the prototypes if they are this accurate and there is less noise than this."""
MAX_PROTOTYPES = 256
"""Labeling costs one distance for each reference point, so their number is bounded."""
POINTS_PER_PROTOTYPE = 12
PROTOTYPE_ITERATIONS = 3
MIN_PROTOTYPE_MEMBERS = 3
"""With fewer, an outlier could be its own prototype, and get a low score."""
MAX_CONDENSING_ROUNDS = 6
MAX_CORRECTIONS_PER_ROUND = 160
"""These two bound the number of boundary points."""
NOISE_THRESHOLD_FACTOR = 1.5
"""A record is noise if its score is this many times the highest of the cluster's members."""
MIN_NOISE_THRESHOLD = 4.0
"""A small cluster's members understate its extent, so no score up to this is noise."""
MICRO_CLUSTER_EXTENT_DEVIATIONS = 3
"""The records that a weighted point represents are assumed to lie within this many deviations of it."""
RADIUS_PRIOR_POINTS = 2
"""A cluster's radius is shrunk to the pooled radius as if by this many points, so that it is never zero."""


@stored("table.misclassified_points")
class _MisclassifiedPoints(NamedTuple):
    """The training points that the nearest reference point mislabels, sorted by fingerprint."""

    fingerprints: Floats
    clusters: Ints


@stored("table.prototype_classifier")
@dataclass(frozen=True)
class PrototypeClassifier:
    """Labels a point by its nearest reference point, and scores it by the distance to a prototype."""

    points: Floats
    """The reference points: per-cluster k-means centroids (the prototypes), then the boundary points that
    Hart's condensed nearest neighbor rule adds."""
    clusters: Ints
    nearest_prototypes: Ints
    """For each reference point, the index of the prototype from which scores are measured."""
    radii: Floats
    """For each cluster, the root mean square distance of its members from their prototypes."""
    noise_thresholds: Floats
    """For each cluster, the score above which a record is noise."""
    misclassified: _MisclassifiedPoints

    @classmethod
    def from_labels(
        cls, points: Matrix, weights: Floats, spreads: Floats, labels: Ints
    ) -> PrototypeClassifier:
        """Fit the classifier. `labels` are cluster indices or -1 for noise, and must not all be noise."""
        k = int(labels.max()) + 1
        member_mask = labels >= 0
        member_points = points[member_mask]
        member_weights = weights[member_mask]
        member_labels = labels[member_mask]
        means, cluster_weights = compute_cluster_means(member_points, member_weights, member_labels, k)
        prototypes = means[cluster_weights > 0]
        clusters = np.flatnonzero(cluster_weights > 0)
        correct_mask = clusters[find_nearest_centers(member_points, prototypes)[0]] == member_labels
        are_means_sufficient = (
            np.average(correct_mask, weights=member_weights) >= MIN_CENTROID_ACCURACY
            and member_mask.mean() > 1 - MAX_CENTROID_NOISE_FRACTION
        )
        if are_means_sufficient:
            references = prototypes
            assignments = find_nearest_centers(points, prototypes)[0]
        else:
            prototypes, clusters = _fit_prototypes(member_points, member_weights, member_labels, means)
            references, clusters, assignments = _add_boundary_points(points, labels, prototypes, clusters)

        nearest_prototypes = find_nearest_centers(references, prototypes)[0]
        prototype_indices = nearest_prototypes[assignments]
        squared_distances = _compute_squared_distances(points, references[prototype_indices])[member_mask]
        score_clusters = clusters[prototype_indices][member_mask]
        member_spreads = spreads[member_mask]
        radii = _estimate_radii(
            squared_distances + member_spreads, member_weights, score_clusters, k, prototypes
        )
        extents = np.sqrt(squared_distances) + MICRO_CLUSTER_EXTENT_DEVIATIONS * np.sqrt(member_spreads)
        noise_thresholds = np.full(k, MIN_NOISE_THRESHOLD)
        np.maximum.at(
            noise_thresholds, score_clusters, NOISE_THRESHOLD_FACTOR * extents / radii[score_clusters]
        )

        no_exceptions = _MisclassifiedPoints(np.empty(0), np.empty(0, np.int64))
        classifier = cls(references, clusters, nearest_prototypes, radii, noise_thresholds, no_exceptions)
        error_rows = np.flatnonzero(classifier.assign_points(points)[0] != labels)
        fingerprints, first_indices = np.unique(compute_fingerprints(points[error_rows]), return_index=True)
        misclassified = _MisclassifiedPoints(fingerprints, labels[error_rows][first_indices])
        return replace(classifier, misclassified=misclassified)

    @property
    def point_count(self) -> int:
        """The number of stored points. A classifier that needs fewer generalizes better."""
        return len(self.points) + len(self.misclassified.fingerprints)

    def remove_noise(self) -> PrototypeClassifier:
        """Return a classifier that gives every point the cluster of its nearest reference point."""
        is_member = self.clusters >= 0  # true of all prototypes, which come first, so their indices persist
        return replace(
            self,
            points=self.points[is_member],
            clusters=self.clusters[is_member],
            nearest_prototypes=self.nearest_prototypes[is_member],
            noise_thresholds=np.full(len(self.radii), np.inf),
            misclassified=select_rows(self.misclassified, self.misclassified.clusters >= 0),
        )

    def assign_points(self, points: Matrix) -> tuple[Ints, Floats]:
        """Return each point's cluster, and its distance to a prototype in multiples of the cluster radius."""
        assignments, squared_distances = find_nearest_centers(points, self.points)
        prototype_indices = self.nearest_prototypes[assignments]
        boundary_rows = np.flatnonzero(prototype_indices != assignments)
        squared_distances[boundary_rows] = _compute_squared_distances(
            points[boundary_rows], self.points[prototype_indices[boundary_rows]]
        )
        score_clusters = self.clusters[prototype_indices]
        scores = np.minimum(np.sqrt(squared_distances) / self.radii[score_clusters], np.finfo(np.float32).max)
        clusters = np.where(scores <= self.noise_thresholds[score_clusters], self.clusters[assignments], -1)
        if len(self.misclassified.fingerprints):
            fingerprints = compute_fingerprints(points)
            indices = np.searchsorted(self.misclassified.fingerprints[:-1], fingerprints)
            match_mask = self.misclassified.fingerprints[indices] == fingerprints
            clusters[match_mask] = self.misclassified.clusters[indices[match_mask]]
        return clusters, scores


def _compute_squared_distances(first: Matrix, second: Matrix) -> Floats:
    differences = first - second
    squared_distances: Floats = np.einsum("ij,ij->i", differences, differences)
    return squared_distances


def _fit_prototypes(points: Matrix, weights: Floats, labels: Ints, means: Floats) -> tuple[Floats, Ints]:
    """Return centers and their clusters, by Lloyd iterations in which a center averages one cluster only."""
    seed_count = min(MAX_PROTOTYPES, len(points) // POINTS_PER_PROTOTYPE)
    seed_rows = np.random.default_rng(0).permutation(len(points))[:seed_count]
    centers = np.vstack([means, points[seed_rows]])
    clusters = np.append(np.arange(len(means)), labels[seed_rows])
    for _ in range(PROTOTYPE_ITERATIONS):
        assignments = find_nearest_centers(points, centers)[0]
        correct_mask = clusters[assignments] == labels
        assignments = assignments[correct_mask]
        centers, _ = compute_cluster_means(
            points[correct_mask], weights[correct_mask], assignments, len(centers)
        )
        retained_mask = np.bincount(assignments, minlength=len(centers)) >= MIN_PROTOTYPE_MEMBERS
        uncovered_clusters = np.setdiff1d(labels, clusters[retained_mask])
        centers = np.vstack([centers[retained_mask], means[uncovered_clusters]])
        clusters = np.append(clusters[retained_mask], uncovered_clusters)
    return centers, clusters


def _add_boundary_points(
    points: Matrix, labels: Ints, references: Floats, clusters: Ints
) -> tuple[Floats, Ints, Ints]:
    """Add mislabeled points to `references` in rounds (Hart, "The condensed nearest neighbor rule", 1968).

    Return the extended references, their clusters, and the nearest reference of each point.
    """
    rng = np.random.default_rng(0)
    assignments, squared_distances = find_nearest_centers(points, references)
    for _ in range(MAX_CONDENSING_ROUNDS):
        error_rows = np.flatnonzero(clusters[assignments] != labels)
        if not len(error_rows):
            break
        added_rows = rng.permutation(error_rows)[: min(len(error_rows) // 2 + 1, MAX_CORRECTIONS_PER_ROUND)]
        nearest_added, added_distances = find_nearest_centers(points, points[added_rows])
        closer_mask = added_distances < squared_distances
        assignments = np.where(closer_mask, len(references) + nearest_added, assignments)
        squared_distances = np.minimum(added_distances, squared_distances)
        references = np.vstack([references, points[added_rows]])
        clusters = np.append(clusters, labels[added_rows])
    return references, clusters, assignments


def _estimate_radii(
    squared_distances: Floats, weights: Floats, labels: Ints, k: int, prototypes: Floats
) -> Floats:
    """Return each cluster's root mean square distance, shrunk towards that of all clusters."""
    pooled = float(np.average(squared_distances, weights=weights))
    pooled = max(pooled, 1e-8 * prototypes.var(axis=0).sum()) or 1.0
    prior_weight = RADIUS_PRIOR_POINTS * weights.mean()
    sums = np.bincount(labels, weights * squared_distances, k)
    cluster_weights = np.bincount(labels, weights, k)
    radii: Floats = np.sqrt((sums + prior_weight * pooled) / (cluster_weights + prior_weight))
    return radii
