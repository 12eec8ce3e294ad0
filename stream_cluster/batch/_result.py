"""The result type of all batch algorithms."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.kernels.sums import compute_cluster_means, compute_squared_errors


@dataclass(frozen=True)
class Result:
    """What every batch algorithm returns."""

    labels: Ints
    """Shape (n,): cluster indices from 0, and -1 for noise."""
    centers: Floats
    """Shape (k, d), or (k, 0) for precomputed distances."""
    inertia: float
    """The weighted sum of squared distances to the centers, excluding noise."""
    memberships: Floats | None = None
    """For soft clusterings, shape (n, k). Each row sums to 1."""
    tree: Floats | None = None
    """For hierarchies: SciPy's linkage matrix."""
    scores: Floats | None = None
    """Shape (n,): anomaly scores, if the algorithm has them. Higher is more anomalous."""
    details: dict[str, Any] = field(default_factory=dict)
    """Algorithm-specific values, listed in the algorithm's docstring."""

    @property
    def k(self) -> int:
        return len(self.centers)


def build_result(
    points: Matrix, weights: Floats, labels: Ints, metric: str = "euclidean", **fields: Any
) -> Result:
    """Return a `Result` whose centers are the weighted cluster means, with the other `fields` as given."""
    k = int(labels.max()) + 1
    if metric == "precomputed":
        return Result(labels, np.empty((k, 0)), math.nan, **fields)
    cluster_indices = np.where(labels < 0, k, labels)
    centers, _ = compute_cluster_means(points, weights, cluster_indices, k + 1)
    return Result(
        labels,
        centers[:k],
        float((weights * (labels >= 0)) @ compute_squared_errors(points, centers, cluster_indices)),
        **fields,
    )
