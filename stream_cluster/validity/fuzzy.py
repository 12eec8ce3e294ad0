"""Indices of soft memberships."""

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.core.arrays import Floats
from stream_cluster.core.validation import as_points, as_weights
from stream_cluster.errors import InputError

_ROW_SUM_TOLERANCE = 1e-3
"""Accepts memberships that were rounded or computed in low precision."""


def partition_coefficient(memberships: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Bezdek's partition coefficient, Σ u² / n: from 1/k for uniform memberships to 1 for hard ones.

    memberships : array (n, k) whose rows sum to 1.
    weights : array (n,), default 1.
    """
    matrix, point_weights = _validate_memberships(memberships, weights)
    return float(point_weights @ np.einsum("ij,ij->i", matrix, matrix))


def partition_entropy(memberships: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Bezdek's partition entropy, −Σ u·ln u / n: from 0 for hard memberships to ln k for uniform ones.

    memberships : array (n, k) whose rows sum to 1.
    weights : array (n,), default 1.
    """
    matrix, point_weights = _validate_memberships(memberships, weights)
    return abs(float(point_weights @ np.einsum("ij,ij->i", matrix, np.log(np.where(matrix > 0, matrix, 1)))))


def _validate_memberships(memberships: ArrayLike, weights: ArrayLike | None) -> tuple[Floats, Floats]:
    matrix = as_points(memberships)
    if matrix.min() < 0 or np.abs(matrix.sum(axis=1) - 1).max() > _ROW_SUM_TOLERANCE:
        raise InputError(
            "memberships must be >= 0 and add up to 1 in each row, got a minimum of "
            f"{matrix.min():g} and row sums from {matrix.sum(axis=1).min():g} to {matrix.sum(axis=1).max():g}"
        )
    point_weights = as_weights(weights, len(matrix))
    return matrix, point_weights / point_weights.sum()
