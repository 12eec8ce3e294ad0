"""The E-step and M-step of a Gaussian mixture. Both use offsets from the means, to avoid cancellation."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.core.arrays import Floats
from stream_cluster.kernels.dot_products import compute_half_tile_products
from stream_cluster.kernels.jit import inline, kernel, lean_kernel, reordering_kernel
from stream_cluster.kernels.simd import (
    LANES,
    broadcast_like,
    load_vector,
    multiply_add,
    reduce_sum,
    store_vector,
    where_less,
)
from stream_cluster.kernels.tiles import GROUP_SIZE, TILE_SIZE, allocate_aligned

COVARIANCE_TYPES = ("spherical", "diag", "full")
_MIN_RESPONSIBILITY = 1e-13
"""A smaller responsibility has no measurable effect on a component, and is skipped."""
_MAX_TILED_DIMENSIONS = 32
"""Up to this many features, adding every responsibility is faster than skipping the negligible ones."""
_EXP_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(n) for n in range(10, -1, -1))


class MixtureParameters(NamedTuple):
    mixing_weights: Floats
    means: Floats
    covariances: Floats
    """Shape (k, d, d) for full covariances, else the diagonals (k, d)."""


class ComponentDensities:
    """A mixture with its whitening transforms precomputed for the E-step."""

    def __init__(self, mixture: MixtureParameters) -> None:
        k, dimension_count = mixture.means.shape
        self._means = mixture.means
        self._has_full_covariance = mixture.covariances.ndim == 3
        if self._has_full_covariance:
            self._whitening = np.zeros((k, -(-dimension_count // GROUP_SIZE) * GROUP_SIZE, dimension_count))
            self._offsets = allocate_aligned((dimension_count, TILE_SIZE))
            factors = np.linalg.cholesky(mixture.covariances)
            for factor, whitening in zip(factors, self._whitening, strict=True):
                _invert_lower_triangular(factor, whitening)
            diagonals = np.diagonal(self._whitening, axis1=1, axis2=2)
        else:
            self._whitening = diagonals = mixture.covariances**-0.5
            self._shifts = -mixture.means * diagonals
        self._log_peak_densities = (
            np.log(mixture.mixing_weights)
            + np.log(diagonals).sum(axis=1)
            - dimension_count / 2 * np.log(2 * np.pi)
        )

    def compute_log_densities(self, tiles: Floats, spreads: Floats | None, out: Floats) -> None:
        """Write ln(mixing weight · density) to `out` (k, padded n).

        With `spreads`, each value is the expectation over an isotropic micro-cluster.
        """
        if self._has_full_covariance:
            _compute_full_log_densities(
                tiles, self._means, self._whitening, self._log_peak_densities, self._offsets, out
            )
        else:
            _compute_diagonal_log_densities(
                tiles, self._shifts, self._whitening, self._log_peak_densities, out
            )
        if spreads is not None:
            out[:, : len(spreads)] -= self._spread_penalties[:, None] * spreads

    @cached_property
    def _spread_penalties(self) -> Floats:
        return np.asarray(
            (self._whitening**2).reshape(len(self._means), -1).sum(axis=1) / (2 * self._means.shape[1])
        )


class SufficientStatistics:
    """The weighted sums of the M-step, relative to the previous means."""

    def __init__(self, means: Floats, covariance_type: str) -> None:
        k, dimension_count = means.shape
        self._means = means
        self._covariance_type = covariance_type
        self._component_weights = np.zeros(k)
        self._spread_sums = np.zeros(k)
        self._offset_sums = np.zeros((k, dimension_count))
        self._squared_offset_sums = np.zeros(
            (k, dimension_count, dimension_count) if covariance_type == "full" else (k, dimension_count)
        )

    def add_points(
        self, points: Floats, tiles: Floats, weights: Floats, spreads: Floats | None, responsibilities: Floats
    ) -> None:
        """Accumulate `points` (n, d). `responsibilities` has shape (k, padded n) and is overwritten."""
        if spreads is not None:
            self._spread_sums += responsibilities[:, : len(points)] @ (weights * spreads)
        if self._covariance_type != "full":
            sums = self._means, self._component_weights, self._offset_sums, self._squared_offset_sums
            if points.shape[1] > _MAX_TILED_DIMENSIONS:
                _add_diagonal_statistics(points, weights, responsibilities, *sums)
            else:
                responsibilities[:, : len(points)] *= weights
                responsibilities[:, len(points) :] = 0
                _add_tiled_diagonal_statistics(tiles, responsibilities, *sums)
            return
        offsets = np.empty_like(points)
        for c, mean in enumerate(self._means):
            point_count, total = _gather_offsets(
                points, weights, responsibilities[c], mean, self._offset_sums[c], offsets
            )
            if point_count:
                self._component_weights[c] += total
                self._squared_offset_sums[c] += offsets[:point_count].T @ offsets[:point_count]

    def compute_within_variance(self) -> Floats:
        """Return each feature's pooled variance about the previous means."""
        squared_sums = (
            np.diagonal(self._squared_offset_sums, axis1=1, axis2=2)
            if self._covariance_type == "full"
            else self._squared_offset_sums
        )
        return np.asarray(squared_sums.sum(axis=0) / self._component_weights.sum())

    def estimate_mixture(self, variance_floor: Floats) -> MixtureParameters:
        """Return the M-step's estimate. `variance_floor` (d,) is added so that no component is singular."""
        component_weights = np.maximum(self._component_weights, 1e-120 * self._component_weights.sum())[
            :, None
        ]
        mean_shifts = self._offset_sums / component_weights
        dimension_count = len(variance_floor)
        added_variance = variance_floor + self._spread_sums[:, None] / component_weights / dimension_count
        if self._covariance_type == "full":
            covariances = (
                self._squared_offset_sums / component_weights[:, None]
                - mean_shifts[:, :, None] * mean_shifts[:, None, :]
            )
            covariances.reshape(len(component_weights), -1)[:, :: dimension_count + 1] *= (
                1 + 1e-12
            )  # exceeds any rounding error
            covariances.reshape(len(component_weights), -1)[:, :: dimension_count + 1] += added_variance
        else:
            covariances = (
                np.maximum(self._squared_offset_sums / component_weights - mean_shifts**2, 0) + added_variance
            )
            if self._covariance_type == "spherical":
                covariances[:] = covariances.mean(axis=1, keepdims=True)
        return MixtureParameters(
            component_weights[:, 0] / component_weights.sum(), self._means + mean_shifts, covariances
        )


@inline
def _store_log_densities(out: Floats, position: int, log_peak: float, first: Any, second: Any) -> None:
    peak_vector = broadcast_like(out, log_peak)
    half = broadcast_like(out, -0.5)
    store_vector(out, position, multiply_add(first, half, peak_vector))
    store_vector(out, position + LANES, multiply_add(second, half, peak_vector))


@kernel
def _compute_diagonal_log_densities(
    tiles: Floats, shifts: Floats, whitening: Floats, log_peaks: Floats, out: Floats
) -> None:
    """`shifts` is `-means * whitening`, whose rounding error is no larger than that of the means."""
    k, dimension_count = shifts.shape
    for tile in range(len(tiles)):
        for c in range(k):
            first = second = broadcast_like(tiles, 0)
            for j in range(dimension_count):
                offset = (tile * dimension_count + j) * TILE_SIZE
                shift = broadcast_like(tiles, shifts[c, j])
                scale = broadcast_like(tiles, whitening[c, j])
                a = multiply_add(load_vector(tiles, offset), scale, shift)
                b = multiply_add(load_vector(tiles, offset + LANES), scale, shift)
                first = multiply_add(a, a, first)
                second = multiply_add(b, b, second)
            _store_log_densities(out, c * out.shape[1] + tile * TILE_SIZE, log_peaks[c], first, second)


@inline
def _sum_squares(vectors: Any) -> Any:
    return (
        vectors[0] * vectors[0] + vectors[1] * vectors[1] + vectors[2] * vectors[2] + vectors[3] * vectors[3]
    )


@lean_kernel
def _compute_full_log_densities(
    tiles: Floats, means: Floats, whitening: Floats, log_peaks: Floats, offsets: Floats, out: Floats
) -> None:
    k, dimension_count = means.shape
    zero = broadcast_like(tiles, 0)
    for c in range(k):
        for tile in range(len(tiles)):
            for j in range(dimension_count):
                offset = (tile * dimension_count + j) * TILE_SIZE
                mean = broadcast_like(tiles, means[c, j])
                store_vector(offsets, j * TILE_SIZE, load_vector(tiles, offset) - mean)
                store_vector(offsets, j * TILE_SIZE + LANES, load_vector(tiles, offset + LANES) - mean)
            first = second = zero
            for group in range(whitening.shape[1] // GROUP_SIZE):
                r = group * GROUP_SIZE
                rows = (r, r + 1, r + 2, r + 3)
                column_count = min(r + GROUP_SIZE, dimension_count)  # the matrix is triangular
                first += _sum_squares(
                    compute_half_tile_products(offsets, 0, whitening[c], rows, column_count)
                )
                second += _sum_squares(
                    compute_half_tile_products(offsets, LANES, whitening[c], rows, column_count)
                )
            _store_log_densities(out, c * out.shape[1] + tile * TILE_SIZE, log_peaks[c], first, second)


@inline
def _compute_exp(x: Any) -> Any:
    """Return exp(x) for x in [-200, 0] to 13 digits, as a Taylor series of x / 1024 squared ten times.

    NumPy's `exp` is slow without AVX-512.
    """
    x = where_less(x, broadcast_like(x, -200), broadcast_like(x, -200), x) * broadcast_like(x, 1 / 1024)
    power = broadcast_like(x, 0)
    for factor in _EXP_TAYLOR_COEFFICIENTS:
        power = multiply_add(power, x, broadcast_like(x, factor))
    for _ in range(10):
        power = power * power
    return power


@lean_kernel
def compute_responsibilities(
    log_densities: Floats, point_count: int, log_maxima: Floats, scaled_densities: Floats
) -> None:
    """Apply softmax in place to the first `point_count` columns of `log_densities` (k, padded n).

    The mixture density of point i is `scaled_densities[i] * exp(log_maxima[i])`.
    """
    k, row_length = log_densities.shape
    for offset in range(0, point_count, LANES):
        log_maximum = load_vector(log_densities, offset)
        total = broadcast_like(log_densities, 0)
        for c in range(1, k):
            value = load_vector(log_densities, c * row_length + offset)
            log_maximum = where_less(log_maximum, value, value, log_maximum)
        for c in range(k):
            scaled_density = _compute_exp(load_vector(log_densities, c * row_length + offset) - log_maximum)
            store_vector(log_densities, c * row_length + offset, scaled_density)
            total += scaled_density
        scale = broadcast_like(log_densities, 1) / total
        for c in range(k):
            store_vector(
                log_densities,
                c * row_length + offset,
                load_vector(log_densities, c * row_length + offset) * scale,
            )
        store_vector(log_maxima, offset, log_maximum)
        store_vector(scaled_densities, offset, total)


@kernel
def _invert_lower_triangular(lower: Floats, inverse: Floats) -> None:
    """Invert by forward substitution. NumPy's general inverse costs six times more; SciPy imports slowly."""
    for r in range(len(lower)):
        inverse[r, r] = 1 / lower[r, r]
        for m in range(r):
            factor = lower[r, m] / lower[r, r]
            row = inverse[r]
            above = inverse[m]
            for j in range(m + 1):
                row[j] -= factor * above[j]


@reordering_kernel
def _add_diagonal_statistics(
    points: Floats,
    weights: Floats,
    responsibilities: Floats,
    means: Floats,
    component_weights: Floats,
    sums: Floats,
    squared_sums: Floats,
) -> None:
    for i in range(len(points)):
        for c in range(len(means)):
            if responsibilities[c, i] > _MIN_RESPONSIBILITY:
                weight = responsibilities[c, i] * weights[i]
                component_weights[c] += weight
                for j in range(points.shape[1]):
                    offset = points[i, j] - means[c, j]
                    sums[c, j] += weight * offset
                    squared_sums[c, j] += weight * offset * offset


@kernel
def _add_tiled_diagonal_statistics(
    tiles: Floats,
    weighted_responsibilities: Floats,
    means: Floats,
    component_weights: Floats,
    sums: Floats,
    squared_sums: Floats,
) -> None:
    k, dimension_count = means.shape
    for c in range(k):
        for j in range(dimension_count):
            mean = broadcast_like(tiles, means[c, j])
            total = first = second = broadcast_like(tiles, 0)
            for tile in range(len(tiles)):
                tile_offset = (tile * dimension_count + j) * TILE_SIZE
                weight_offset = c * weighted_responsibilities.shape[1] + tile * TILE_SIZE
                a = load_vector(tiles, tile_offset) - mean
                b = load_vector(tiles, tile_offset + LANES) - mean
                weight_a = load_vector(weighted_responsibilities, weight_offset)
                weight_b = load_vector(weighted_responsibilities, weight_offset + LANES)
                weighted_a = weight_a * a
                weighted_b = weight_b * b
                first += weighted_a + weighted_b
                second += multiply_add(weighted_a, a, weighted_b * b)
                if not j:
                    total += weight_a + weight_b
            component_weights[c] += reduce_sum(total)
            sums[c, j] += reduce_sum(first)
            squared_sums[c, j] += reduce_sum(second)


@reordering_kernel
def _gather_offsets(
    points: Floats, weights: Floats, responsibilities: Floats, mean: Floats, sums: Floats, offsets: Floats
) -> tuple[int, float]:
    """Write sqrt(weight) · (point − mean) for each non-negligible point. Return their count and weight."""
    point_count = 0
    total = 0.0
    for i in range(len(points)):
        if responsibilities[i] > _MIN_RESPONSIBILITY:
            weight = responsibilities[i] * weights[i]
            root = np.sqrt(weight)
            for j in range(points.shape[1]):
                sums[j] += weight * (points[i, j] - mean[j])
                offsets[point_count, j] = root * (points[i, j] - mean[j])
            point_count += 1
            total += weight
    return point_count, total
