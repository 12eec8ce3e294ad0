"""Weighted principal component analysis by truncated SVD."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.core.arrays import Floats
from stream_cluster.core.validation import as_points, as_positive_weights, require_at_least


class SvdResult(NamedTuple):
    points: Floats
    axes: Floats
    """Shape (dimensions, d): the principal axes as unit rows."""
    mean: Floats
    explained: Floats
    """The cumulative fraction of the variance that the first 1, 2, ... axes explain."""

    def project(self, X: Any) -> Floats:
        """Return the coordinates (m, dimensions) of the dense or sparse rows `X` (m, d)."""
        if hasattr(X, "tocsr"):
            return np.asarray(X @ self.axes.T - self.mean @ self.axes.T)
        return (np.asarray(X, np.float64) - self.mean) @ self.axes.T


def svd(X: Any, dimensions: int = 2, *, weights: ArrayLike | None = None, centred: bool = True) -> SvdResult:
    """Weighted principal components.

    X : array or SciPy sparse matrix (n, d).
    dimensions : default 2; reduced to min(n, d) if greater.
    weights : array (n,), default 1.
    centred : default True. Subtract the weighted mean first.

    Returns the projected `points`, the `axes`, the `mean`, and the cumulative variance fractions `explained`.

    >>> svd([[0, 0], [1, 1], [2, 2]], 1).explained.round(9).tolist()
    [1.0]
    """
    require_at_least(1, dimensions=dimensions)
    is_sparse = hasattr(X, "tocsr") and dimensions < min(X.shape)
    points = (
        X.tocsr().astype(np.float64) if is_sparse else as_points(X.toarray() if hasattr(X, "tocsr") else X)
    )
    point_weights = as_positive_weights(weights, points.shape[0])
    normalized_weights = point_weights / point_weights.sum()
    mean = points.T @ normalized_weights if centred else np.zeros(points.shape[1])
    variances, axes, total_variance = (_decompose_sparse if is_sparse else _decompose_dense)(
        points, normalized_weights, mean, min(dimensions, *points.shape)
    )
    # The sign of an axis is arbitrary, so fix it.
    axes = axes * np.where(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)] < 0, -1, 1)[:, None]
    explained = (
        np.minimum(np.cumsum(np.maximum(variances, 0)) / total_variance, 1)
        if total_variance > 0
        else np.ones(len(axes))
    )
    result = SvdResult(np.empty((0, 0)), axes, mean, explained)
    return result._replace(points=result.project(points))


def _decompose_dense(
    points: Floats, normalized_weights: Floats, mean: Floats, component_count: int
) -> tuple[Floats, Floats, float]:
    scaled = (points - mean) * np.sqrt(normalized_weights)[:, None]
    is_tall = len(scaled) >= scaled.shape[1]
    gram = scaled.T @ scaled if is_tall else scaled @ scaled.T
    variances, vectors = np.linalg.eigh(gram)
    variances = variances[::-1][:component_count]
    vectors = vectors[:, ::-1][:, :component_count]
    return variances, (vectors if is_tall else np.linalg.qr(scaled.T @ vectors)[0]).T, float(gram.trace())


def _decompose_sparse(
    points: Any, normalized_weights: Floats, mean: Floats, component_count: int
) -> tuple[Floats, Floats, float]:
    from scipy.sparse.linalg import aslinearoperator, svds

    sqrt_weights = np.sqrt(normalized_weights)[:, None]
    scaled = points.multiply(sqrt_weights).tocsr()
    total_variance = float(scaled.multiply(scaled).sum() - mean @ mean)
    if total_variance <= 1e-12 * (mean @ mean):
        return np.zeros(component_count), np.eye(component_count, len(mean)), 0.0
    centered_operator = aslinearoperator(scaled) - aslinearoperator(sqrt_weights) @ aslinearoperator(
        mean[None]
    )
    _, singular_values, axes = svds(
        centered_operator, component_count, v0=np.random.default_rng(0).standard_normal(min(points.shape))
    )
    order = np.argsort(-singular_values)
    return singular_values[order] ** 2, axes[order], total_variance
