"""One pass over the pairs of points, shared by all indices based on pairwise distances.

Points are sorted by cluster and each distance is computed once, so memory is linear for any number of
clusters.
"""

from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.kernels.jit import reordering_kernel
from stream_cluster.kernels.metrics import estimate_median
from stream_cluster.kernels.pairwise import PairwiseDistances
from stream_cluster.validity.partition import LabeledPoints

_MIN_FLOAT32_WORK = 1.7e7
"""Pairs times features above which float32 repays its precision check. Extremes triple the threshold."""
_MAX_NORM_RATIO = 100
"""float32's error is 1e-7 of a point's norm, so a norm may be at most this many mean distances."""


class PairwiseSums(NamedTuple):
    """For each point, in the partition's order."""

    within_sums: Floats
    """The weighted sum of the distances to its own cluster."""
    min_mean_between: Floats
    """The minimum mean distance to another cluster."""
    between_sums: Floats
    """The weighted sum of the distances to the points of later clusters."""
    max_within: Floats
    """The greatest distance to a later point of its own cluster."""
    min_between: Floats
    """The least distance to a point of a later cluster."""


def compute_pairwise_sums(partition: LabeledPoints, with_extremes: bool = True) -> PairwiseSums:
    """Return the sums, computed in float32 if the input is large and that is precise enough.

    With `with_extremes`, `max_within.max()` and `min_between.min()` are exact. Without it, both are
    undefined.
    """
    points = partition.points
    weights = partition.weights
    is_large = len(points) ** 2 * (points.shape[1] + 16) >= _MIN_FLOAT32_WORK * (1 + 2 * with_extremes)
    if is_large and partition.metric in ("euclidean", "manhattan") and weights.min() > 1e-12 * weights.max():
        with np.errstate(over="ignore"):
            float32_points = np.subtract(
                points, estimate_median(points), np.empty(points.shape, np.float32), casting="same_kind"
            )
            norms = np.sqrt(np.einsum("ij,ij->i", float32_points, float32_points))
        if norms.mean() > 1e-10 and norms.max() < 1e15:
            sums = _accumulate_sums(partition, float32_points, with_extremes)
            # The silhouette's error is relative to between-cluster distances, and F0's to those within.
            is_imprecise = (
                with_extremes
                and (weights * partition.cluster_weights[partition.labels]) @ norms
                > _MAX_NORM_RATIO * weights @ sums.within_sums
            )
            if (
                not is_imprecise
                and (np.maximum(norms, 1e-12) <= _MAX_NORM_RATIO * sums.min_mean_between).all()
            ):
                return _refine_extremes(partition, sums, norms) if with_extremes else sums
    return _accumulate_sums(partition, points, with_extremes)


def _accumulate_sums(partition: LabeledPoints, points: Matrix, with_extremes: bool) -> PairwiseSums:
    pairwise_distances = PairwiseDistances(
        points, partition.metric, use_dot_products=points.dtype == np.float32
    )
    point_count = len(points)
    dtype = points.dtype
    sums = np.zeros((3, point_count))
    running_sums = np.zeros(point_count)
    sums[1] = np.inf
    # Distances are not negative, so their bits order as they do, and integer extremes vectorize.
    bits = np.zeros((2, point_count), f"i{dtype.itemsize}")
    bits[1].view(dtype)[:] = np.inf
    labels = partition.labels
    cluster_ends = partition.cluster_ends
    scale = partition.weights.max()
    weights = (partition.weights / scale).astype(dtype)
    cluster_weights = partition.cluster_weights / scale
    partial_sums = np.zeros(point_count, dtype)
    for rows, row_block in pairwise_distances.iter_row_blocks(upper_triangle=True):
        _add_row_block(
            row_block,
            rows[0],
            labels,
            cluster_ends,
            weights,
            cluster_weights,
            sums,
            running_sums,
            partial_sums,
        )
        if with_extremes:
            _update_extremes(row_block.view(bits.dtype), rows[0], labels, cluster_ends, bits)
    max_within, min_between = bits.view(dtype).astype(np.float64)
    return PairwiseSums(sums[0] * scale, sums[1], sums[2] * scale, max_within, min_between)


def _refine_extremes(partition: LabeledPoints, sums: PairwiseSums, norms: Matrix) -> PairwiseSums:
    """Recompute in float64 the few rows that may hold an extreme."""
    rounding_error = 1e-6 * np.sqrt(partition.points.shape[1]) * norms
    relative_error = 1e-3
    may_be_maximum = (
        sums.max_within * (1 + relative_error) + rounding_error >= (sums.max_within - rounding_error).max()
    )
    may_be_minimum = (
        sums.min_between * (1 - relative_error) - rounding_error <= (sums.min_between + rounding_error).min()
    ) & (sums.min_between < np.inf)
    exact = np.zeros((2, len(norms)))
    exact[1] = np.inf
    for rows, row_block in PairwiseDistances(partition.points, partition.metric).iter_row_blocks(
        np.flatnonzero(may_be_maximum | may_be_minimum)
    ):
        for row, distances in zip(rows, row_block, strict=True):
            end = partition.cluster_ends[partition.labels[row]]
            exact[:, row] = distances[row:end].max(), distances[end : len(norms)].min(initial=np.inf)
    return sums._replace(max_within=exact[0], min_between=exact[1])


@reordering_kernel
def _add_row_block(
    row_block: Matrix,
    first_row: int,
    labels: Ints,
    cluster_ends: Ints,
    weights: Matrix,
    cluster_weights: Floats,
    sums: Floats,
    running_sums: Floats,
    partial_sums: Matrix,
) -> None:
    """Accumulate a block of distance rows into `sums`.

    `running_sums` holds the distances from the current cluster to each later point. `partial_sums` is its
    buffer in the distances' precision.
    """
    point_count = len(labels)
    for r in range(len(row_block)):
        i = first_row + r
        start = first_row + r + 1
        own_cluster = labels[i]
        weight = weights[i]
        for cluster in range(own_cluster, len(cluster_ends)):
            total = weight - weight
            for other in range(np.uint64(start), np.uint64(cluster_ends[cluster])):
                total += weights[other] * row_block[r, other]
                partial_sums[other] += weight * row_block[r, other]
            start = cluster_ends[cluster]
            if cluster == own_cluster:
                sums[0, i] = total + running_sums[i] + partial_sums[i]
            else:
                sums[1, i] = min(sums[1, i], total / cluster_weights[cluster])
                sums[2, i] += total
        if (
            i + 1 == cluster_ends[own_cluster] or i % 64 == 0
        ):  # a long sum in float32 would accumulate rounding error
            for other in range(np.uint64(i + 1), np.uint64(point_count)):
                running_sums[other] += partial_sums[other]
                partial_sums[other] = 0
        if i + 1 == cluster_ends[own_cluster]:
            inverse_weight = 1 / cluster_weights[own_cluster]
            for other in range(np.uint64(i + 1), np.uint64(point_count)):
                sums[1, other] = min(sums[1, other], running_sums[other] * inverse_weight)
                running_sums[other] = 0


@reordering_kernel
def _update_extremes(
    row_block: Ints, first_row: int, labels: Ints, cluster_ends: Ints, extremes: Ints
) -> None:
    for r in range(len(row_block)):
        i = first_row + r
        end = np.uint64(cluster_ends[labels[i]])
        max_within = extremes[0, i]
        min_between = extremes[1, i]
        for other in range(np.uint64(i + 1), end):
            max_within = max(max_within, row_block[r, other])
        for other in range(end, np.uint64(len(labels))):
            min_between = min(min_between, row_block[r, other])
        extremes[0, i] = max_within
        extremes[1, i] = min_between
