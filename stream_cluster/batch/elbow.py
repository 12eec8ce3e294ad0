"""Selection of k by the elbow of the k-means SSE curve."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.validation import KSpec, resolve_k_range, validate_weighted_points


class KSelectionCurve(NamedTuple):
    """A criterion evaluated over a range of k."""

    k: int
    """The chosen number of clusters."""
    ks: Ints
    values: Floats
    """One for each of `ks`."""


def elbow(
    X: ArrayLike, k: KSpec = (1, 10), *, weights: ArrayLike | None = None, seed: int = 0
) -> KSelectionCurve:
    """Select the k that maximizes the ratio of the SSE decrease up to k to the largest decrease after it.

    Neither end of a range of three or more values is selected, unless the SSE is 0.

    X : array (n, d).
    k : (min, max), default (1, 10).
    weights : array (n,), default 1.
    seed : int, default 0.

    Returns the selected `k`, the evaluated `ks`, and the k-means SSE of each in `values`.
    """
    points, point_weights = validate_weighted_points(X, weights)
    low, high = resolve_k_range(k, len(points))
    ks = np.arange(low, high + 1)
    inertias = np.array(
        [kmeans(points, int(cluster_count), weights=point_weights, seed=seed).inertia for cluster_count in ks]
    )
    if len(ks) < 3 or not inertias[0]:
        return KSelectionCurve(low, ks, inertias)
    decreases = np.maximum(-np.diff(inertias), 1e-12 * inertias[0])
    # Compare with the largest later decrease, so that one poor k-means run creates no elbow.
    max_later_decreases = np.maximum.accumulate(decreases[::-1])[::-1]
    return KSelectionCurve(int(ks[1 + (decreases[:-1] / max_later_decreases[1:]).argmax()]), ks, inertias)
