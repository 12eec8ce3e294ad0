"""The two steps of a Lloyd iteration: assign points to their nearest centers, and recompute the centers."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints, Matrix
from stream_cluster.kernels.brute_force_search import search_tiles
from stream_cluster.kernels.jit import inline, lean_kernel
from stream_cluster.kernels.metrics import estimate_median
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.kernels.tiles import TILE_SIZE, build_tiles

_MIN_CLUSTER_WEIGHT_FRACTION = 1e-7
"""Below this fraction of the total weight, a center is recomputed instead of updated incrementally."""


class ClusterSums(NamedTuple):
    """Weighted sums (k, d) of the offsets from `origin`, updated incrementally as points change cluster."""

    origin: Floats
    sums: Floats
    cluster_weights: Floats


class Assignment:
    """Brute-force assignment step. A point with a known label keeps it."""

    def __init__(
        self,
        points: Matrix,
        weights: Floats,
        k: int,
        known_labels: Ints | None = None,
        is_manhattan: bool = False,
    ) -> None:
        self.points = points
        self.weights = weights
        self.known_labels = known_labels
        self.is_manhattan = is_manhattan
        self.labels = np.full(len(points), -1)
        self._cluster_sums = ClusterSums(estimate_median(points), np.zeros((k, points.shape[1])), np.zeros(k))
        self._min_cluster_weight = _MIN_CLUSTER_WEIGHT_FRACTION * weights.sum()

    @cached_property
    def _tiles(self) -> tuple[Floats, Floats]:
        """The tiled points, and a buffer for the index of each point's nearest center."""
        tiles = build_tiles(self.points, dtype=np.float64)
        return tiles, np.empty(len(tiles) * TILE_SIZE)

    def assign_points(self, centers: Floats) -> bool:
        """Update `labels`, and return whether any changed."""
        tiles, nearest_indices = self._tiles
        search_tiles(tiles, centers, self.is_manhattan, nearest_indices)
        if self.known_labels is not None:
            np.copyto(nearest_indices[: len(self.labels)], self.known_labels, where=self.known_labels >= 0)
        return _update_labels(self.points, self.weights, nearest_indices, self.labels, self._cluster_sums) > 0

    def compute_centers(self, k: int) -> tuple[Floats, Bools]:
        """Return the centers (k, d) and a mask (k,) of the non-empty clusters."""
        origin, sums, cluster_weights = self._cluster_sums
        # After subtractions, a nearly empty cluster's sums may be only rounding error.
        if self.is_manhattan or cluster_weights.min() < self._min_cluster_weight:
            return self.compute_centers_from_labels(self.labels, k)
        return origin + sums / cluster_weights[:, None], cluster_weights > 0

    def compute_centers_from_labels(self, labels: Ints, k: int) -> tuple[Floats, Bools]:
        centers, cluster_weights = compute_cluster_means(self.points, self.weights, labels, k)
        for cluster in np.flatnonzero(cluster_weights) if self.is_manhattan else ():
            members = labels == cluster
            centers[cluster] = np.quantile(
                self.points[members], 0.5, axis=0, weights=self.weights[members], method="inverted_cdf"
            )
        return centers, cluster_weights > 0


@inline
def move_point(
    points: Matrix, row: int, weight: float, source: int, target: int, cluster_sums: ClusterSums
) -> None:
    """Move point `row` from cluster `source` (-1 for none) to `target` in `cluster_sums`."""
    origin, sums, cluster_weights = cluster_sums
    for side in range(1 + (source >= 0)):
        cluster, signed_weight = (np.uint64(source), -weight) if side else (np.uint64(target), weight)
        cluster_weights[cluster] += signed_weight
        for j in range(points.shape[1]):
            sums[cluster, j] += signed_weight * (points[np.uint64(row), j] - origin[j])


@lean_kernel
def _update_labels(
    points: Matrix, weights: Floats, nearest_indices: Floats, labels: Ints, cluster_sums: ClusterSums
) -> int:
    change_count = 0
    for i in range(len(labels)):
        if int(nearest_indices[i]) != labels[i]:
            move_point(points, i, weights[i], labels[i], int(nearest_indices[i]), cluster_sums)
            labels[i] = int(nearest_indices[i])
            change_count += 1
    return change_count
