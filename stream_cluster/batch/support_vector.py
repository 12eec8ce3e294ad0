"""Support vector clustering."""

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._radius import estimate_distance_quantile
from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result, build_result
from stream_cluster.core.arrays import Floats
from stream_cluster.core.validation import require_above, validate_weighted_points
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.kernels.metrics import estimate_median
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.neighbors import find_nearest_neighbors
from stream_cluster.kernels.pairwise import PairwiseDistances
from stream_cluster.kernels.spanning_tree import build_spanning_tree
from stream_cluster.kernels.union_find import label_components

MAX_POINT_COUNT = 50_000
_NEIGHBOR_COUNT = 8
_SEGMENT_FRACTIONS = (0.5, 0.3, 0.7, 0.1, 0.9, 0.2, 0.4, 0.6, 0.8)
"""The positions at which a segment is tested. The midpoint is first, as the most likely to be outside."""
_CONTOUR_TOLERANCE = 0.02
"""The decision function is nearly flat inside the contour, so shallower dips do not separate clusters."""
_DEFAULT_RADIUS_QUANTILE = 0.05
"""A low quantile of the pairwise distances, so that the kernel is narrower than a cluster."""


@algorithm
def support_vector(
    X: ArrayLike,
    radius: float | None = None,
    *,
    outliers: float = 0.1,
    weights: ArrayLike | None = None,
    seed: int = 0,
) -> Result:
    """Support vector clustering (Ben-Hur, Horn, Siegelmann and Vapnik, 2001).

    Two points are connected if the segment between them stays inside the contour of a one-class SVM. Only the
    segments to nearest neighbors and the edges of the spanning tree are tested.

    X : array (n, d), with n at most 50,000.
    radius : standard deviation of the Gaussian kernel. The default is the 5% quantile of the pairwise
        distances.
    outliers : the SVM's nu, default 0.1: the maximum fraction of the weight outside the contour. Those points
        join the nearest cluster.
    weights : array (n,), default 1.
    seed : int, default 0.

    Returns a `Result` whose `scores` are positive outside the contour. `details` holds `radius`.
    """
    from sklearn.svm import OneClassSVM

    require_above(0, radius=radius)
    if not 0 < outliers < 1:
        raise SettingsError(f"outliers must be > 0 and < 1, got {outliers!r}")
    points, point_weights = validate_weighted_points(X, weights)
    if len(points) > MAX_POINT_COUNT:
        raise InputError(
            f"support vector clustering takes up to {MAX_POINT_COUNT:,} points, X has {len(points):,}"
        )
    radius = radius or estimate_distance_quantile(
        points, point_weights, _DEFAULT_RADIUS_QUANTILE, "euclidean", seed
    )
    scaled = (points - estimate_median(points)) / (radius * 2**0.5)
    svm = OneClassSVM(gamma=1.0, nu=outliers, tol=1e-5).fit(
        scaled, sample_weight=np.maximum(point_weights / point_weights.mean(), 1e-9)
    )
    support = PairwiseDistances(svm.support_vectors_, squared=True)
    dual_weights = svm.dual_coef_[0] / svm.offset_[0]

    def compute_levels(queries: Floats) -> Floats:
        """Return the normalized decision function: 1 on the contour, and greater inside it."""
        chunks = np.array_split(queries, 1 + len(queries) * support.point_count // 2**16)
        return np.concatenate(
            [np.exp(-np.minimum(support.compute_distances_to(chunk), 600)) @ dual_weights for chunk in chunks]
        )

    point_levels = compute_levels(scaled)
    inliers = scaled[point_levels >= min(1 - _CONTOUR_TOLERANCE, point_levels.max())]
    neighbor_indices = find_nearest_neighbors(inliers, _NEIGHBOR_COUNT)[0]
    tree = build_spanning_tree(inliers)
    first = np.concatenate([np.repeat(np.arange(len(inliers)), neighbor_indices.shape[1]), tree.first])
    second = np.concatenate([neighbor_indices.ravel(), tree.second])
    for fraction in _SEGMENT_FRACTIONS:
        is_inside = (
            compute_levels(inliers[first] + fraction * (inliers[second] - inliers[first]))
            >= 1 - _CONTOUR_TOLERANCE
        )
        first = first[is_inside]
        second = second[is_inside]
    labels = label_components(len(inliers), first, second)[find_nearest_centers(scaled, inliers)[0]]
    labels = np.unique(labels, return_inverse=True)[1]
    return build_result(points, point_weights, labels, scores=1 - point_levels, details={"radius": radius})
