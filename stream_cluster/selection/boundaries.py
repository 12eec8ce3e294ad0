"""Scale-invariant features of the boundary between two groups of subclusters."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.selection.subclusters import Subclusters
from stream_cluster.selection.valley_tests import compute_empty_margin_score, compute_valley_score

DENSITY_QUANTILES = (1.0, 0.92, 0.8, 0.55)
"""The empty-margin test runs once for each quantile, ignoring the points with lower density."""
EDGE_WEIGHT_SMOOTHING = 0.05
"""Added to edge weights to keep logarithms finite. About the weight of one long edge."""


class SubclusterGroup:
    """A union of subclusters, with lazily computed statistics of its points."""

    def __init__(
        self,
        subclusters: Subclusters,
        members: list[int],
        size: int,
        total_weight: float,
        center: list[float],
        internal_edge_weight: float,
    ) -> None:
        """Takes Python scalars and lists, since most groups are merged before any array is needed."""
        self.subclusters = subclusters
        self.graph = subclusters.graph
        self.members = members
        self.size = size
        self.weight = total_weight
        self.center = center
        self.internal_edge_weight = internal_edge_weight
        """Weighted geometric mean of the edge weights of its merges; 0 for a single subcluster."""

    @cached_property
    def subcluster_indices(self) -> Ints:
        return np.array(self.members)

    @cached_property
    def point_indices(self) -> Ints:
        return np.concatenate([self.subclusters.members[subcluster] for subcluster in self.members])

    @cached_property
    def mean(self) -> Floats:
        return np.array(self.center)

    @cached_property
    def effective_counts(self) -> Floats:
        return self.graph.effective_counts[self.point_indices]

    @cached_property
    def offsets(self) -> Floats:
        """The points minus the mean, of shape (dimensions, points)."""
        return self.graph.transposed_points.take(self.point_indices, axis=1) - self.mean[:, None]

    @cached_property
    def scatter(self) -> Floats:
        return (self.offsets * self.effective_counts) @ self.offsets.T

    @cached_property
    def center_offset_ratio(self) -> float:
        """Distance from the mean to the nearest point, in neighborhood radii. Large if non-convex."""
        squared_distances = np.einsum("ij,ij->j", self.offsets, self.offsets)
        nearest_index = squared_distances.argmin()
        return float(
            math.sqrt(squared_distances[nearest_index])
            / self.graph.neighbor_distances[self.point_indices[nearest_index], -1]
        )

    @cached_property
    def log_inverse_density(self) -> Floats:
        return self.graph.log_inverse_density[self.point_indices]

    @cached_property
    def density_thresholds(self) -> Floats:
        """The `DENSITY_QUANTILES` of `log_inverse_density`."""
        sorted_values = np.sort(self.log_inverse_density)
        return sorted_values[[int(quantile * (len(sorted_values) - 1)) for quantile in DENSITY_QUANTILES]]

    @cached_property
    def median_spacing(self) -> float:
        return float(
            np.sort(self.graph.neighbor_distances[:, 0][self.point_indices])[len(self.point_indices) // 2]
        )


class BoundaryFeatures(NamedTuple):
    """Inputs of the boundary classifier, in the order of its weights. Most are log or asinh scaled."""

    valley_score: float
    """Log-likelihood ratio for a density valley along Fisher's discriminant."""
    empty_margin_score: float
    """Log-likelihood ratio for an empty margin between the groups, which may be curved."""
    bimodality: float
    """Log-likelihood gain of two Gaussians over one, along the discriminant."""
    mean_distance: float
    """Distance between the projected means, divided by the sum of the standard deviations."""
    variance_ratio: float
    grid_step_ratio: float
    """The quantization step of the values, divided by the joint standard deviation."""
    center_offset_ratio: float
    smaller_weight: float
    larger_weight: float
    cut_ratio: float
    """Edge weight across the boundary, divided by the weight of the smaller group."""
    cut_to_min_internal: float
    """Edge weight across the boundary, divided by the lower internal edge weight."""
    cut_to_max_internal: float
    saddle_density_drop: float
    """Log inverse density of the densest crossing edge, relative to the sparser group."""
    mean_density_drop: float
    """The same for the weighted mean of the crossing edges."""
    density_difference: float
    separation: float
    """Distance between the nearest subclusters, in units of the nearest-neighbor distance."""
    intrinsic_dimension: float
    dimensions_per_point: float
    """With many dimensions for each point, groups are separable by chance."""
    point_count: float


def compute_boundary_features(
    subclusters: Subclusters, first: SubclusterGroup, second: SubclusterGroup
) -> BoundaryFeatures:
    graph = subclusters.graph
    split = len(first.point_indices)
    counts = np.concatenate([first.effective_counts, second.effective_counts])
    projections, grid_step = _project_on_discriminant(first, second)
    order = projections.argsort()
    valley_score = compute_valley_score(
        projections[order], _compute_prefix_sums(counts[order]), split, grid_step
    )
    bimodality, distance, variance_ratio, joint_deviation = _fit_two_gaussians(
        projections, counts, split, grid_step
    )

    pair_indices = first.subcluster_indices[:, None] * len(subclusters) + second.subcluster_indices
    distances = subclusters.center_distances.take(pair_indices)
    projections = np.concatenate(
        [
            -_compute_margin_distances(subclusters, first, second, distances),
            _compute_margin_distances(subclusters, second, first, distances.T),
        ]
    )
    order = projections.argsort()
    log_inverse_densities = np.concatenate([first.log_inverse_density, second.log_inverse_density])[order]
    density_thresholds = np.maximum(first.density_thresholds, second.density_thresholds)
    resolution = max(grid_step, min(first.median_spacing, second.median_spacing))
    empty_margin_score = compute_empty_margin_score(
        projections[order],
        _compute_prefix_sums(counts[order]),
        log_inverse_densities,
        density_thresholds,
        split,
        resolution,
    )

    edge_weight = float(subclusters.edge_weights.take(pair_indices).sum())
    min_internal_weight, max_internal_weight = sorted(
        (
            first.internal_edge_weight or edge_weight + EDGE_WEIGHT_SMOOTHING,
            second.internal_edge_weight or edge_weight + EDGE_WEIGHT_SMOOTHING,
        )
    )
    saddle_density_drop = min(
        subclusters.saddle_log_inverse_densities.take(pair_indices).min() - density_thresholds[-1],
        3 * graph.intrinsic_dimension,
    )
    mean_density_drop = (
        subclusters.weighted_log_inverse_densities.take(pair_indices).sum() / edge_weight
        - density_thresholds[-1]
        if edge_weight > 1e-3
        else saddle_density_drop
    )
    smaller, larger = sorted((first.weight, second.weight))
    return BoundaryFeatures(
        valley_score=math.log1p(valley_score),
        empty_margin_score=math.log1p(empty_margin_score),
        bimodality=math.asinh(bimodality),
        mean_distance=math.log(distance + 0.1),
        variance_ratio=variance_ratio,
        grid_step_ratio=grid_step / joint_deviation,
        center_offset_ratio=math.log(max(first.center_offset_ratio, second.center_offset_ratio) + 0.05),
        smaller_weight=math.log(smaller),
        larger_weight=math.log(larger),
        cut_ratio=math.log((edge_weight + EDGE_WEIGHT_SMOOTHING) / smaller),
        cut_to_min_internal=math.log((edge_weight + EDGE_WEIGHT_SMOOTHING) / min_internal_weight),
        cut_to_max_internal=math.log((edge_weight + EDGE_WEIGHT_SMOOTHING) / max_internal_weight),
        saddle_density_drop=math.asinh(saddle_density_drop),
        mean_density_drop=math.asinh(mean_density_drop),
        density_difference=math.asinh(abs(first.density_thresholds[-1] - second.density_thresholds[-1])),
        separation=math.log(distances.min() / max(first.median_spacing, second.median_spacing) + 0.1),
        intrinsic_dimension=math.log(graph.intrinsic_dimension),
        dimensions_per_point=math.log(graph.points.shape[1] / len(counts)),
        point_count=math.log(len(graph)),
    )


def _compute_prefix_sums(counts: Floats) -> Floats:
    """Return the prefix sums of `counts`, starting with 0."""
    prefix_sums = np.zeros(len(counts) + 1)
    np.add.accumulate(counts, out=prefix_sums[1:])
    return prefix_sums


def _project_on_discriminant(first: SubclusterGroup, second: SubclusterGroup) -> tuple[Floats, float]:
    """Return the points' projections on Fisher's discriminant, and the grid step along it.

    An approximate leave-one-out correction removes each point's own influence on the direction, which would
    otherwise separate any two groups in many dimensions.
    """
    mean_difference = second.mean - first.mean + 1e-12
    dimension_count = len(mean_difference)
    point_count = len(first.point_indices) + len(second.point_indices)
    scatter = first.scatter + second.scatter
    scatter_trace = scatter.trace()
    scatter.ravel()[:: dimension_count + 1] += (
        (scatter_trace or 1.0) / dimension_count * (1e-3 + (6 * dimension_count / point_count) ** 2)
    )
    inverse = np.linalg.inv(scatter)
    direction = inverse @ mean_difference
    length = math.sqrt(direction @ direction)
    projections = []
    for group, sign in ((first, 1), (second, -1)):
        leverage = np.einsum("ij,ij->j", inverse @ group.offsets, group.offsets) * group.effective_counts
        projected_offsets = direction @ group.offsets
        correction = leverage * (
            sign / np.maximum(group.weight - group.effective_counts, 0.1 * group.weight) + projected_offsets
        )
        projections.append(projected_offsets + group.mean @ direction + correction)
    radius = math.sqrt(scatter_trace / (first.weight + second.weight))
    return np.concatenate(projections) / length, min(
        3 * radius, np.abs(first.graph.grid_steps @ direction).max() / length
    )


def _fit_two_gaussians(
    projections: Floats, counts: Floats, split: int, grid_step: float
) -> tuple[float, float, float, float]:
    """Fit a Gaussian to the projections on each side of index `split`.

    Return the log-likelihood gain over one Gaussian, the standardized distance of the means, the absolute log
    ratio of the variances, and the joint standard deviation.
    """
    sides = slice(split), slice(split, None)
    cluster_weights = [float(counts[side].sum()) for side in sides]
    means = [
        float(counts[side] @ projections[side]) / total_weight
        for side, total_weight in zip(sides, cluster_weights, strict=True)
    ]
    squared_distances = [(projections - mean) ** 2 for mean in means]
    total_weight = sum(cluster_weights)
    variance_floor = grid_step**2 / 12 + 1e-4 * (means[1] - means[0]) ** 2 + 1e-30
    variances = [
        float(counts[sides[i]] @ squared_distances[i][sides[i]]) / cluster_weights[i] + variance_floor
        for i in (0, 1)
    ]
    weight_fraction = cluster_weights[0] / total_weight
    joint_variance = weight_fraction * variances[0] + (1 - weight_fraction) * (
        variances[1] + weight_fraction * (means[1] - means[0]) ** 2
    )
    densities = sum(
        cluster_weights[i]
        / total_weight
        * math.sqrt(joint_variance / variances[i])
        * np.exp(np.maximum(squared_distances[i] / (-2 * variances[i]), -200))
        for i in (0, 1)
    )
    distance = max(means[1] - means[0], 0) / (math.sqrt(variances[0]) + math.sqrt(variances[1]))
    gain = float(counts @ np.log(densities)) + total_weight / 2
    return gain, distance, abs(math.log(variances[0] / variances[1])), math.sqrt(joint_variance)


def _compute_margin_distances(
    subclusters: Subclusters, group: SubclusterGroup, other: SubclusterGroup, distances: Floats
) -> Floats:
    """Return each point's distance to the midline between `group` and `other`.

    `distances` is between their subcluster centers, of shape (subclusters of `group`, of `other`).
    """
    nearest_other = distances.argmin(axis=1)
    nearest_distances = distances.min(axis=1) + 1e-12
    centers = subclusters.centers.take(group.subcluster_indices, axis=0)
    outward = (
        centers - subclusters.centers.take(other.subcluster_indices[nearest_other], axis=0)
    ) / nearest_distances[:, None]
    offsets = (
        nearest_distances
        - distances.min(axis=0)[nearest_other] / 2
        - np.einsum("ij,ij->i", centers - group.mean, outward)
    )
    sizes = subclusters.sizes[group.subcluster_indices]
    margin_distances: Floats = np.einsum(
        "ij,ij->j", group.offsets, outward.T.repeat(sizes, axis=1)
    ) + offsets.repeat(sizes)
    return margin_distances
