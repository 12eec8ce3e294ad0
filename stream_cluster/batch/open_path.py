"""Clustering by cutting the minimum spanning tree."""

from numpy.typing import ArrayLike

from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result
from stream_cluster.batch.agglomerative import agglomerative
from stream_cluster.core.validation import KSpec


@algorithm
def open_path(
    X: ArrayLike, k: KSpec = None, *, weights: ArrayLike | None = None, metric: str = "euclidean"
) -> Result:
    """Shortest open path clustering: the minimum spanning tree without its k - 1 longest edges.

    X : array (n, d), or distances (n, n) if `metric` is "precomputed".
    k : int, (min, max) or None (default: 2 to 20). A range is cut at the largest gap in the sorted edge
        lengths.
    weights : array (n,), default 1.
    metric : "euclidean" (default), "manhattan", "cosine" or "precomputed".

    Returns a `Result` with the single-linkage `tree`.
    """
    return agglomerative(X, k, linkage="single", weights=weights, metric=metric)
