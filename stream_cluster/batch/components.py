"""Clustering by the connected components of a radius graph."""

from numpy.typing import ArrayLike

from stream_cluster.batch._radius import find_histogram_valley, sample_pair_distances
from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result, build_result
from stream_cluster.batch.dendrogram import cut_at
from stream_cluster.batch.linkage import linkage
from stream_cluster.core.validation import require_above, validate_weighted_points


@algorithm
def components(
    X: ArrayLike,
    radius: float | None = None,
    *,
    weights: ArrayLike | None = None,
    metric: str = "euclidean",
    seed: int = 0,
) -> Result:
    """Connected components of the graph that links points within `radius` of each other.

    X : array (n, d), or distances (n, n) if `metric` is "precomputed".
    radius : float > 0. The default is the first valley in the histogram of pairwise distances; without a
        valley there is one cluster.
    weights : array (n,), default 1.
    metric : "euclidean" (default), "manhattan", "cosine" or "precomputed".
    seed : int, default 0.

    Returns a `Result` with the single-linkage `tree`. `details` holds `radius`.
    """
    require_above(0, radius=radius)
    points, point_weights = validate_weighted_points(X, weights, metric)
    tree = linkage(points, "single", metric=metric)
    radius = (
        radius
        or find_histogram_valley(*sample_pair_distances(points, point_weights, metric, seed))
        or float(tree[:, 2].max(initial=0))
    )
    return build_result(
        points, point_weights, cut_at(tree, radius), metric, tree=tree, details={"radius": radius}
    )
