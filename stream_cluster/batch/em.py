"""Gaussian mixture models, fitted by expectation-maximization."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._em_steps import (
    COVARIANCE_TYPES,
    ComponentDensities,
    MixtureParameters,
    SufficientStatistics,
    compute_responsibilities,
)
from stream_cluster.batch._initialization import InitSpec
from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result
from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.validation import (
    KSpec,
    count_known_classes,
    require_at_least,
    require_memory,
    require_non_negative,
    require_one_of,
    resolve_k_range,
    validate_known_labels,
    validate_spreads,
    validate_weighted_points,
)
from stream_cluster.kernels.dot_products import center_points
from stream_cluster.kernels.sums import compute_squared_errors
from stream_cluster.kernels.tiles import TILE_SIZE, allocate_aligned, build_tiles
from stream_cluster.option_values import KRange

_VARIANCE_FLOOR_FRACTION = 1e-6
"""The minimum variance of a component, as a fraction of the initial within-cluster variance."""
_MAX_NON_IMPROVING_STEPS = 3
"""The search ends after this many consecutive values of k fail to improve the BIC."""


@algorithm
def em(
    X: ArrayLike,
    k: KSpec = None,
    covariance: str = "diag",
    *,
    init: InitSpec = "k-means++",
    n_init: int = 1,
    max_iter: int = 100,
    tol: float = 1e-3,
    hard: bool = False,
    weights: ArrayLike | None = None,
    spreads: ArrayLike | None = None,
    known: ArrayLike | None = None,
    seed: int = 0,
) -> Result:
    """Gaussian mixture by EM (Dempster, Laird and Rubin, 1977), initialized by k-means.

    X : array (n, d).
    k : int, (min, max) or None (default: 1 to 20). A range is searched for the lowest BIC.
    covariance : "spherical", "diag" (default) or "full".
    init : seeding name or centers (k, d), default "k-means++".
    n_init : number of restarts, default 1. The most likely is returned.
    max_iter : default 100.
    tol : default 1e-3. Stop when the mean log-likelihood changes by less.
    hard : default False. If True, every E-step assigns each point to one component.
    weights : array (n,), default 1.
    spreads : array (n,), default 0. The mean squared distance within each micro-cluster.
    known : int array (n,), default None. Fixed classes from 0, and -1 for unknown.
    seed : int, default 0.

    Returns a `Result` with `memberships`, and the negative log densities as `scores`. `details` holds
    `log_likelihood`, `bic`, `shares` (the mixing weights), `covariances`, `iterations` and `converged`.
    """
    require_one_of(COVARIANCE_TYPES, covariance=covariance)
    require_at_least(1, n_init=n_init, max_iter=max_iter)
    require_non_negative(tol=tol)
    points, point_weights = validate_weighted_points(X, weights)
    point_count, dimension_count = points.shape
    min_k = max(1, count_known_classes(known))
    low, high = resolve_k_range(k, point_count, KRange(min_k, max(20, 2 * min_k)))
    known_labels = validate_known_labels(known, point_count, high)
    matrix_bytes = 32 * high * dimension_count**2 if covariance == "full" else 0
    require_memory(
        f"EM with {covariance} covariances",
        point_count,
        lambda n: 8 * n * (2 * high + dimension_count + 4) + matrix_bytes,
    )
    point_spreads = None if spreads is None else validate_spreads(spreads, point_count)
    centered_points, origin = center_points(points)
    fitter = _MixtureFitter(
        centered_points,
        origin,
        build_tiles(centered_points),
        point_weights,
        point_spreads,
        known_labels,
        covariance,
        hard,
    )
    best = None
    non_improving_count = 0
    for component_count in range(max(low, min_k), high + 1):
        initial_results = (
            kmeans(
                points,
                component_count,
                init=init,
                n_init=1,
                weights=point_weights,
                known=known_labels,
                seed=seed + 1009 * start,
            )
            for start in range(n_init if isinstance(init, str) else 1)
        )
        result = min(
            (fitter.fit_mixture(initial_result, max_iter, tol) for initial_result in initial_results),
            key=_get_bic,
        )
        best, non_improving_count = (
            (result, 0)
            if best is None or _get_bic(result) < _get_bic(best)
            else (best, non_improving_count + 1)
        )
        if non_improving_count == _MAX_NON_IMPROVING_STEPS:
            break
    assert best is not None
    return best


def _get_bic(result: Result) -> float:
    return float(result.details["bic"])


@dataclass
class _MixtureFitter:
    """The data and options that all restarts share. `points` are relative to `origin`."""

    points: Floats
    origin: Floats
    tiles: Floats
    weights: Floats
    spreads: Floats | None
    known_labels: Ints | None
    covariance_type: str
    is_hard: bool

    def fit_mixture(self, initial_result: Result, max_iter: int, tol: float) -> Result:
        mixture, variance_floor = self._initialize_mixture(initial_result)
        total_weight = self.weights.sum()
        previous_likelihood = -math.inf
        iterations = 0
        converged = False
        while iterations < max_iter and not converged:
            statistics = SufficientStatistics(mixture.means, self.covariance_type)
            likelihood = 0.0
            for rows, responsibilities, log_densities in self._iter_responsibilities(mixture):
                statistics.add_points(
                    self.points[rows],
                    self._get_tiles(rows),
                    self.weights[rows],
                    self._get_spreads(rows),
                    responsibilities,
                )
                likelihood += float(self.weights[rows] @ log_densities / total_weight)
            mixture = statistics.estimate_mixture(variance_floor)
            iterations += 1
            converged = abs(likelihood - previous_likelihood) < tol
            previous_likelihood = likelihood
        return self._build_result(mixture, iterations, converged)

    def _get_tiles(self, rows: slice) -> Floats:
        return self.tiles[rows.start // TILE_SIZE : -(-rows.stop // TILE_SIZE)]

    def _get_spreads(self, rows: slice) -> Floats | None:
        return None if self.spreads is None else self.spreads[rows]

    def _iter_chunks(self, k: int) -> Iterator[tuple[slice, Floats]]:
        """Yield cache-sized row slices, and a reused buffer (k, chunk size) for responsibilities."""
        point_count, dimension_count = self.points.shape
        min_tile_count = (
            dimension_count // 2 if self.covariance_type == "full" else 8
        )  # each chunk updates k full matrices
        chunk_size = TILE_SIZE * min(
            len(self.tiles), max(min_tile_count, 2**16 // (k + dimension_count) // TILE_SIZE) | 1
        )
        buffer = allocate_aligned((k, chunk_size))
        for start in range(0, point_count, chunk_size):
            yield slice(start, min(start + chunk_size, point_count)), buffer

    def _initialize_mixture(self, initial_result: Result) -> tuple[MixtureParameters, Floats]:
        statistics = SufficientStatistics(means := initial_result.centers - self.origin, self.covariance_type)
        for rows, responsibilities in self._iter_chunks(initial_result.k):
            _fill_one_hot(responsibilities, initial_result.labels[rows])
            statistics.add_points(
                self.points[rows],
                self._get_tiles(rows),
                self.weights[rows],
                self._get_spreads(rows),
                responsibilities,
            )
        within_variance = statistics.compute_within_variance()
        total_variance = within_variance + means.var(axis=0)
        # A feature that is constant within every cluster uses its total variance instead.
        variance_floor = _VARIANCE_FLOOR_FRACTION * np.where(
            within_variance > 1e-24 * total_variance, within_variance, total_variance
        )
        variance_floor[variance_floor <= (1e-15 * np.abs(initial_result.centers).max(axis=0)) ** 2] = (
            variance_floor.max() or _VARIANCE_FLOOR_FRACTION
        )
        return statistics.estimate_mixture(variance_floor), variance_floor

    def _iter_responsibilities(self, mixture: MixtureParameters) -> Iterator[tuple[slice, Floats, Floats]]:
        """The E-step: yield each chunk's rows, responsibilities and log densities."""
        densities = ComponentDensities(mixture)
        for rows, buffer in self._iter_chunks(len(mixture.means)):
            densities.compute_log_densities(self._get_tiles(rows), self._get_spreads(rows), buffer)
            responsibilities = buffer[:, : rows.stop - rows.start]
            if self.known_labels is not None:
                known_labels = self.known_labels[rows]
                responsibilities[
                    (known_labels >= 0) & (known_labels != np.arange(len(buffer))[:, None])
                ] = -np.inf
            if self.is_hard:
                log_maximum = responsibilities.max(axis=0)
                _fill_one_hot(buffer, responsibilities.argmax(axis=0))
                yield rows, buffer, log_maximum
                continue
            point_count = responsibilities.shape[1]
            log_maxima, scaled_densities = np.empty((2, buffer.shape[1]))
            compute_responsibilities(buffer, point_count, log_maxima, scaled_densities)
            yield rows, buffer, log_maxima[:point_count] + np.log(scaled_densities[:point_count])

    def _build_result(self, mixture: MixtureParameters, iterations: int, converged: bool) -> Result:
        point_count = len(self.points)
        k, dimension_count = mixture.means.shape
        memberships = np.empty((point_count, k))
        scores = np.empty(point_count)
        for rows, responsibilities, log_densities in self._iter_responsibilities(mixture):
            memberships[rows] = responsibilities[:, : len(log_densities)].T
            scores[rows] = -log_densities
        labels = memberships.argmax(axis=1)
        likelihood = -float(self.weights @ scores)
        covariance_parameter_count = {
            "spherical": 1,
            "diag": dimension_count,
            "full": dimension_count * (dimension_count + 1) // 2,
        }[self.covariance_type]
        details = {
            "log_likelihood": likelihood,
            "bic": (k * (dimension_count + covariance_parameter_count + 1) - 1) * math.log(self.weights.sum())
            - 2 * likelihood,
            "shares": mixture.mixing_weights,
            "covariances": mixture.covariances[:, 0]
            if self.covariance_type == "spherical"
            else mixture.covariances,
            "iterations": iterations,
            "converged": converged,
        }
        inertia = float(self.weights @ compute_squared_errors(self.points, mixture.means, labels))
        return Result(
            labels, mixture.means + self.origin, inertia, memberships, scores=scores, details=details
        )


def _fill_one_hot(responsibilities: Floats, labels: Ints) -> None:
    responsibilities[:] = 0
    responsibilities[labels, np.arange(len(labels))] = 1
