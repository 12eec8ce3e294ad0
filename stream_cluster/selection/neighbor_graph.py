"""The k-nearest-neighbor graph of weighted points, after noise dimensions are removed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints, Matrix
from stream_cluster.kernels.neighbors import find_nearest_neighbors
from stream_cluster.kernels.pairwise import compute_distance_matrix

NEIGHBOR_COUNT = 12
MIN_NOISE_DIMENSIONS = 3
"""The minimum number of equal trailing eigenvalues that is treated as a noise floor."""
MAX_DIMENSIONS = 48
POINTS_PER_BLOCK = 300
ISOLATION_DISTANCE_RATIO = 4
"""A point is isolated if its second neighbor is this many times its neighbors' radius away."""
MAX_EFFECTIVE_COUNT = 30
"""Limits the statistical evidence that one heavily weighted point contributes."""
DENSITY_NEIGHBOR_COUNT = 8
"""The nearest neighbors that the density estimate uses."""
MAX_ISOLATED_WEIGHT_RATIO = 5
"""A point with this multiple of the median weight represents many records and is never isolated."""
MAX_GRID_SPACING_RATIO = 1.5
"""Data is on a grid if the median nearest-neighbor distance is within this many quantization steps."""
GRID_TOLERANCE_STEPS = 2.5
"""Just above sqrt(6), the distance of one-hot records that differ in three columns."""
NOISE_EDGE_TOLERANCE = 1.1
"""Allows for sampling variation of the largest noise eigenvalue."""
MIN_EIGENVALUE_GAP_RATIO = 2
"""A smaller ratio between the last signal and the first noise eigenvalue is inconclusive."""
MIN_CLUSTER_SIZE = 8
"""Fewer points are noise. Lowered for small samples, to the size divided by `SMALL_SAMPLE_DIVISOR`."""
SMALL_SAMPLE_DIVISOR = 60


@dataclass(frozen=True)
class NeighborGraph:
    points: Floats
    weights: Floats
    effective_counts: Floats
    """The weights, in units of one independent observation."""
    neighbor_indices: Ints
    """Shape (points, neighbors), nearest first."""
    neighbor_distances: Floats
    grid_steps: Floats
    """For each original column, its quantization step as a vector in the space of `points`."""
    is_on_grid: bool
    isolated_mask: Bools
    """Points that are far from all others, relative to the local scale of their neighbors."""
    origin: Matrix
    projection: Floats
    """With `origin`, the affine map from the original columns to the space of `points`."""

    @classmethod
    def from_points(cls, points: Matrix, weights: Floats, metric: str) -> NeighborGraph:
        """Build the graph. `points` must have at least two distinct rows."""
        origin = np.median(points, axis=0)
        centered = np.asarray(points - origin, np.float64)
        scale = np.median(np.abs(centered.T, order="C").max(axis=0)) or 1.0
        centered /= scale
        centered = centered.clip(-1e6, 1e6)
        grid_steps = _estimate_grid_steps(centered)
        axes = np.eye(len(grid_steps)) if metric == "manhattan" else find_informative_axes(centered, weights)
        reduced = centered @ axes
        neighbor_indices, distances = _find_neighbors_by_block(
            reduced, "manhattan" if metric == "manhattan" else "euclidean"
        )
        distances = np.maximum(distances, 1e-9)
        # Move isolated points onto a neighbor, so that they do not distort means and covariances.
        isolated_mask = distances[
            :, min(1, neighbor_indices.shape[1] - 1)
        ] > ISOLATION_DISTANCE_RATIO * np.median(distances[:, -1][neighbor_indices], axis=1)
        isolated_mask &= weights < MAX_ISOLATED_WEIGHT_RATIO * np.median(weights)
        reduced[isolated_mask] = reduced[
            neighbor_indices[isolated_mask, (~isolated_mask[neighbor_indices[isolated_mask]]).argmax(axis=1)]
        ]
        is_on_grid = bool(np.median(distances[:, 0]) <= MAX_GRID_SPACING_RATIO * grid_steps.max())
        return cls(
            reduced,
            weights,
            _compute_effective_counts(weights, is_on_grid),
            neighbor_indices,
            distances,
            grid_steps[:, None] * axes,
            is_on_grid,
            isolated_mask,
            origin,
            axes / scale,
        )

    def project_points(self, points: Matrix) -> Floats:
        """Return other points in the space of `points`."""
        return np.asarray((points - self.origin) @ self.projection, np.float64)

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def transposed_points(self) -> Floats:
        """Shape (dimensions, points), since NumPy is faster along long rows."""
        return np.ascontiguousarray(self.points.T)

    @cached_property
    def intrinsic_dimension(self) -> float:
        """Levina and Bickel's maximum likelihood estimate of the local dimension."""
        mean_log_ratio = (
            np.log(self.neighbor_distances[:, -1:] / self.neighbor_distances[:, :-1]).mean()
            if self.neighbor_indices.shape[1] > 1
            else 1
        )
        return float(np.clip(1 / max(mean_log_ratio, 1e-9), 1, self.points.shape[1]))

    @property
    def min_cluster_size(self) -> float:
        """The minimum effective count of a cluster, unless the range of k requires smaller ones."""
        return min(MIN_CLUSTER_SIZE, len(self) / SMALL_SAMPLE_DIVISOR)

    @cached_property
    def grid_tolerance(self) -> float:
        """The largest distance that quantization alone explains."""
        return GRID_TOLERANCE_STEPS * float(np.linalg.norm(self.grid_steps, axis=1).max())

    @cached_property
    def variance_floor(self) -> float:
        """The minimum variance of a cluster in any direction."""
        rounding = (self.grid_steps**2).sum() / self.points.shape[1] / 48
        return float(rounding + 1e-4 * np.median(self.neighbor_distances[:, 0]) ** 2 + 1e-12)

    @cached_property
    def log_inverse_density(self) -> Floats:
        """The log volume per unit of weight around each point (a k-nearest-neighbor estimate)."""
        nearest = slice(0, DENSITY_NEIGHBOR_COUNT)
        total_weight = self.effective_counts + self.effective_counts[self.neighbor_indices[:, nearest]].sum(
            axis=1
        )
        log_volumes: Floats = self.intrinsic_dimension * np.log(
            self.neighbor_distances[:, nearest].mean(axis=1)
        ) - np.log(total_weight)
        return log_volumes

    @cached_property
    def edge_weights(self) -> Floats:
        """Affinity to each neighbor, decreasing with the distance relative to both points' local scales."""
        scale = self.neighbor_distances[:, : NEIGHBOR_COUNT // 2].mean(axis=1)
        scaled_distances = self.neighbor_distances**2 / (scale[:, None] * scale[self.neighbor_indices])
        edge_weights: Floats = (
            1
            / (1 + scaled_distances) ** 2
            * np.sqrt(self.effective_counts[:, None] * self.effective_counts[self.neighbor_indices])
        )
        return edge_weights


def _find_neighbors_by_block(points: Floats, metric: str) -> tuple[Ints, Floats]:
    """Return the indices and distances of each point's exact nearest neighbors.

    Large inputs are searched by Voronoi block. Points of another block are compared only if they are close
    enough to the bisector between the two blocks.
    """
    point_count = len(points)
    if point_count < 5 * POINTS_PER_BLOCK:
        return find_nearest_neighbors(points, NEIGHBOR_COUNT, metric)
    centers = points[:: POINTS_PER_BLOCK + point_count // 100]
    squared_distances = compute_distance_matrix(centers, points, squared=True)
    blocks = squared_distances.argmin(axis=0)
    bisector_scales = 2 * compute_distance_matrix(centers, centers)
    squared_distances -= squared_distances.min(
        axis=0
    )  # Now the distance to a bisector, times its bisector_scales entry.
    neighbor_indices = np.empty((point_count, NEIGHBOR_COUNT), np.int64)
    distances = np.full((point_count, NEIGHBOR_COUNT), 1e100)
    for block in np.unique(blocks):
        block_rows = np.flatnonzero(blocks == block)
        if len(block_rows) > NEIGHBOR_COUNT:
            local_indices, distances[block_rows] = find_nearest_neighbors(
                points[block_rows], NEIGHBOR_COUNT, metric
            )
            neighbor_indices[block_rows] = block_rows[local_indices]
        overlaps = (1 + 1e-6) * distances[block_rows, -1] * bisector_scales[
            block, :, None
        ] - squared_distances[:, block_rows]
        candidate_rows = np.flatnonzero(squared_distances[block] <= overlaps.max(axis=1)[blocks])
        boundary_rows = block_rows[overlaps.max(axis=0) > 0]
        local_indices, distances[boundary_rows] = find_nearest_neighbors(
            points[candidate_rows], NEIGHBOR_COUNT, metric, np.searchsorted(candidate_rows, boundary_rows)
        )
        neighbor_indices[boundary_rows] = candidate_rows[local_indices]
    return neighbor_indices, distances


def _compute_effective_counts(weights: Floats, is_on_grid: bool) -> Floats:
    """Return Kish's effective counts, so that large weights do not overstate significance.

    On a grid, equal records are independent observations rather than duplicates, and count as such.
    """
    if is_on_grid:
        return weights / max(float(np.quantile(weights, 0.1)), float(weights @ weights / weights.sum()) / 30)
    return np.asarray(np.minimum(weights / compute_typical_weight(weights), MAX_EFFECTIVE_COUNT))


def compute_typical_weight(weights: Floats) -> float:
    """Return the size-biased mean of the weights, clipped at their 90th percentile."""
    clipped_weights = np.minimum(weights, np.quantile(weights, 0.9))
    return float(clipped_weights @ clipped_weights / clipped_weights.sum())


def _estimate_grid_steps(points: Floats) -> Floats:
    """Return each column's smallest positive difference between sampled values, or 0 if constant."""
    differences = np.diff(np.sort(points[:: len(points) // 2000 + 1], axis=0), axis=0)
    min_differences = np.where(differences > 1e-9, differences, np.inf).min(axis=0)
    return np.where(np.isfinite(min_differences), min_differences, 0)


def find_informative_axes(points: Floats, weights: Floats) -> Floats:
    """Return the principal axes above the noise floor, of shape (dimensions, retained axes).

    Trailing eigenvalues within the Marchenko-Pastur upper edge of their mean are treated as noise.
    """
    point_count, dimension_count = points.shape
    if dimension_count <= MIN_NOISE_DIMENSIONS:
        return np.eye(dimension_count)
    norms = np.linalg.norm(points, axis=1)
    clipped = points * np.minimum(1, 3 * np.quantile(norms, 0.9) / np.maximum(norms, 1e-300))[:, None]
    clipped = (clipped - weights @ clipped / weights.sum()) * np.sqrt(weights / weights.sum())[:, None]
    if dimension_count > point_count:
        _, singular_values, right_vectors = np.linalg.svd(clipped, full_matrices=False)
        variances = singular_values**2
        axes = right_vectors.T
    else:
        variances, axes = np.linalg.eigh(clipped.T @ clipped)
        variances = variances[::-1]
        axes = axes[:, ::-1]
    rank = max(1, int((variances > 1e-12 * variances[0]).sum()))
    remaining_counts = np.arange(rank, 0, -1)
    noise_floors = np.cumsum(variances[:rank][::-1])[::-1] / remaining_counts
    aspect_ratios = remaining_counts / max(weights.sum() ** 2 / (weights @ weights), dimension_count)
    is_noise = (
        variances[:rank] <= NOISE_EDGE_TOLERANCE * noise_floors * (1 + np.sqrt(aspect_ratios)) ** 2
    ) & (remaining_counts >= MIN_NOISE_DIMENSIONS)
    first_noise_axis = int(is_noise.argmax())
    axis_count = rank if not first_noise_axis else max(first_noise_axis, 2)
    if (
        first_noise_axis
        and aspect_ratios[first_noise_axis] > 0.02
        and variances[first_noise_axis - 1] < MIN_EIGENVALUE_GAP_RATIO * variances[first_noise_axis]
    ):
        axis_count = min(
            rank, 4 * first_noise_axis
        )  # Few points and no eigengap: retain possible weak signals.
    return np.ascontiguousarray(axes[:, : min(axis_count, MAX_DIMENSIONS)])
