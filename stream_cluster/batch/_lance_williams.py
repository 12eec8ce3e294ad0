"""The Lance-Williams formula, and what its coefficients imply.

When U and V merge into W, its distance to any other cluster S is

    R(W,S) = alpha_u·R(U,S) + alpha_v·R(V,S) + beta·R(U,V) + gamma·|R(U,S) − R(V,S)|
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_cluster.batch._registry import LINKAGES
from stream_cluster.core.validation import require_one_of
from stream_cluster.errors import SettingsError

LinkageMethod = str | Sequence[float]
"""The name of a linkage, or (alpha_u, alpha_v, beta, gamma). U is the cluster with the earlier first row."""
DEFAULT_BETA = -0.25
_TOLERANCE = 1e-12


class LanceWilliamsCoefficients(NamedTuple):
    alpha_u: float = 0.5
    alpha_v: float = 0.5
    beta: float = 0.0
    gamma: float = 0.0
    is_weighted: bool = False
    """The alphas are the clusters' fractions of their joint weight."""
    is_centroid_based: bool = False
    """R is the squared distance of the centers, so beta is −alpha_u·alpha_v."""
    is_ward: bool = False
    """R is also multiplied by 2·u·v / (u + v) for weights u and v, which equals Ward's coefficients."""


class LinkageProperties(NamedTuple):
    monotone: bool
    """No merge is lower than an earlier one (Milligan's conditions)."""
    reductive: bool
    """A merged cluster is no nearer to another than one of its parts was (Diday and Moreau's)."""
    expanding: bool
    """Space-dilating: a merged cluster's distances tend to exceed those of its centroid."""
    contracting: bool
    """Space-contracting: they tend to be smaller, which causes chaining."""


def get_coefficients(method: LinkageMethod, beta: float = DEFAULT_BETA) -> LanceWilliamsCoefficients:
    """Return the coefficients of `method`. Raises `SettingsError` if `method` or `beta` is invalid."""
    if beta != DEFAULT_BETA and not (isinstance(method, str) and method == "flexible"):
        raise SettingsError(
            f"beta applies only to the flexible linkage, got beta={beta!r} with method={method!r}"
        )
    if not isinstance(method, str):
        if np.shape(method) != (4,) or not all(map(math.isfinite, method)):
            raise SettingsError(
                "method must be a linkage name or four finite coefficients (alpha_u, alpha_v, beta, gamma), "
                f"got {method!r}"
            )
        return LanceWilliamsCoefficients(
            float(method[0]), float(method[1]), float(method[2]), float(method[3])
        )
    require_one_of(LINKAGES, linkage=method)
    if not -1 <= beta < 1:
        raise SettingsError(f"beta must be >= -1 and < 1, got {beta!r}")
    return {
        "single": LanceWilliamsCoefficients(gamma=-0.5),
        "complete": LanceWilliamsCoefficients(gamma=0.5),
        "average": LanceWilliamsCoefficients(is_weighted=True),
        "centroid": LanceWilliamsCoefficients(is_weighted=True, is_centroid_based=True),
        "ward": LanceWilliamsCoefficients(is_weighted=True, is_centroid_based=True, is_ward=True),
        "flexible": LanceWilliamsCoefficients((1 - beta) / 2, (1 - beta) / 2, float(beta)),
    }[method]


def compute_min_growth_ratio(coefficients: LanceWilliamsCoefficients) -> float:
    """Return the minimum of R(W,S) / R(U,V), or -inf if it is unbounded."""
    alphas = coefficients.alpha_u, coefficients.alpha_v
    return sum(alphas) + coefficients.beta if min(alphas) + min(coefficients.gamma, 0) >= 0 else -math.inf


def linkage_properties(method: LinkageMethod, beta: float = DEFAULT_BETA) -> LinkageProperties:
    """Return whether a linkage is monotone, reductive, expanding and contracting.

    `method` and `beta` are as in `linkage`.

    >>> linkage_properties("flexible", beta=0.25)
    LinkageProperties(monotone=True, reductive=False, expanding=False, contracting=True)
    """
    coefficients = get_coefficients(method, beta)
    if coefficients.is_centroid_based:
        return LinkageProperties(coefficients.is_ward, coefficients.is_ward, coefficients.is_ward, False)
    alphas = coefficients.alpha_u + coefficients.alpha_v
    monotone = compute_min_growth_ratio(coefficients) >= 1 - _TOLERANCE
    reductive = monotone and alphas + min(coefficients.beta, 0) >= 1 - _TOLERANCE
    # On a line, with U at 0, V at 1 and S at 3, the center of W is 2.5 from S.
    dilation = 2.5 * alphas + coefficients.beta + coefficients.gamma - 2.5
    return LinkageProperties(monotone, reductive, dilation > _TOLERANCE, dilation < -_TOLERANCE)
