"""Flat clusters from an agglomerative hierarchy."""

from numpy.typing import ArrayLike

from stream_cluster.batch._lance_williams import DEFAULT_BETA, LinkageMethod, linkage_properties
from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result, build_result
from stream_cluster.batch.dendrogram import cut, largest_gap
from stream_cluster.batch.linkage import linkage as build_tree
from stream_cluster.core.validation import KSpec, resolve_k_range, validate_weighted_points


@algorithm
def agglomerative(
    X: ArrayLike,
    k: KSpec = None,
    *,
    linkage: LinkageMethod = "ward",
    beta: float = DEFAULT_BETA,
    weights: ArrayLike | None = None,
    metric: str = "euclidean",
) -> Result:
    """Agglomerative clustering by the Lance-Williams formula.

    X : array (n, d), or distances (n, n) if `metric` is "precomputed".
    k : int, (min, max) or None (default: 2 to 20). A range is cut at the largest gap between merge heights.
    linkage : name or (alpha_u, alpha_v, beta, gamma), default "ward".
    beta : float in [-1, 1), default -0.25. For the flexible linkage only.
    weights : array (n,), default 1.
    metric : "euclidean" (default), "manhattan", "cosine" or "precomputed".

    Returns a `Result` with `tree`. `details` holds the fields of `linkage_properties`.
    """
    points, point_weights = validate_weighted_points(X, weights, metric)
    k_range = resolve_k_range(k, len(points))
    tree = build_tree(points, linkage, point_weights, beta, metric=metric)
    details = linkage_properties(linkage, beta)._asdict()
    return build_result(
        points, point_weights, cut(tree, largest_gap(tree, *k_range)), metric, tree=tree, details=details
    )
