"""FOREL: cover the points with spheres, then link the spheres into clusters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._radius import estimate_distance_quantile
from stream_cluster.batch._registry import algorithm
from stream_cluster.batch._result import Result, build_result
from stream_cluster.batch.dendrogram import cut, largest_gap
from stream_cluster.batch.linkage import linkage
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.validation import (
    KSpec,
    create_rng,
    require_above,
    require_at_least,
    resolve_k_range,
    validate_weighted_points,
)
from stream_cluster.kernels.metrics import normalize_rows
from stream_cluster.kernels.pairwise import PairwiseDistances, select_points

_MAX_SHIFT_ITERATIONS = 50
_LINKED_WEIGHT_FRACTION = 0.9
"""The heaviest spheres up to this fraction of the weight are linked. The rest would cause chaining."""


_ALWAYS_LINKED_WEIGHT_FRACTION = 0.02
"""A sphere with this fraction of the weight is always linked, since it may be a cluster by itself."""
_DEFAULT_RADIUS_QUANTILE = 0.04
"""A low quantile of the pairwise distances, so that a sphere is smaller than a cluster."""


class _SphereCover(NamedTuple):
    cost: float
    """The weighted sum of the distances to the centers."""
    sphere_labels: Ints
    centers: Floats
    medoids: Ints


@algorithm
def forel(
    X: ArrayLike,
    k: KSpec = None,
    *,
    radius: float | None = None,
    n_init: int = 20,
    medoids: bool = False,
    weights: ArrayLike | None = None,
    metric: str = "euclidean",
    seed: int = 0,
) -> Result:
    """FOREL (Zagoruiko), followed by single linkage of the sphere centers.

    A sphere moves to the mean of the uncovered points inside it until it converges, and then covers them.

    X : array (n, d), or distances (n, n) if `metric` is "precomputed".
    k : int, (min, max) or None (default: 2 to 20). A range is cut at the largest gap between merge heights.
    radius : float > 0. The default is a low quantile of the pairwise distances, halved until k spheres exist.
    n_init : number of covers, default 20. The one with the lowest sum of distances to the centers is used.
    medoids : default False. Use medoids instead of means; implied by precomputed distances.
    weights : array (n,), default 1.
    metric : "euclidean" (default), "manhattan", "cosine" or "precomputed".
    seed : int, default 0.

    Returns a `Result`. `details` holds `radius`, `spheres` (n,), and `sphere_centers` or `medoids`.
    """
    require_above(0, radius=radius)
    require_at_least(1, n_init=n_init)
    points, point_weights = validate_weighted_points(X, weights, metric)
    low, high = resolve_k_range(k, len(points))
    medoids = medoids or metric == "precomputed"
    embedded_points = np.asarray(normalize_rows(points), np.float64) if metric == "cosine" else points
    sphere_radius = radius or estimate_distance_quantile(
        points, point_weights, min(_DEFAULT_RADIUS_QUANTILE, 0.25 / low), metric, seed
    )
    rng = create_rng(seed)
    while True:
        covers = (
            _build_cover(embedded_points, point_weights, sphere_radius, medoids, metric, rng)
            for _ in range(n_init)
        )
        cover = min(covers, key=lambda cover: cover.cost)
        if (
            radius
            or cover.sphere_labels.max() + 1 >= low
            or cover.cost <= 1e-9 * sphere_radius * point_weights.sum()
        ):
            break
        sphere_radius /= 2
    centers = select_points(points, cover.medoids, metric) if medoids else cover.centers
    clusters = _link_spheres(
        centers, np.bincount(cover.sphere_labels, point_weights).astype(np.float64), low, high, metric
    )
    details = {"radius": sphere_radius, "spheres": cover.sphere_labels}
    details |= {"medoids": cover.medoids} if medoids else {"sphere_centers": centers}
    return build_result(points, point_weights, clusters[cover.sphere_labels], metric, details=details)


def _build_cover(
    points: Floats, weights: Floats, radius: float, use_medoids: bool, metric: str, rng: np.random.Generator
) -> _SphereCover:
    centers: list[Floats] = []
    sphere_labels = np.full(len(points), -1)
    medoid_rows = []
    cost = 0.0
    rows = np.arange(len(points))
    is_uncovered = np.ones(len(points), np.bool_)
    pairwise_distances = PairwiseDistances(points, metric)
    slot = np.zeros(1, np.int64)
    buffer = pairwise_distances.allocate_rows(1)

    def compute_distances_from(row: int) -> Floats:
        pairwise_distances.fill_distances(np.searchsorted(rows, [row]), buffer, slot)
        return buffer[0, : pairwise_distances.point_count]

    for start in _iter_uncovered(np.argsort(rng.exponential(size=len(points)) / weights), sphere_labels):
        if 2 * np.count_nonzero(is_uncovered) < len(is_uncovered) > 256:
            rows = rows[is_uncovered]
            is_uncovered = is_uncovered[is_uncovered]
            pairwise_distances = PairwiseDistances(select_points(points, rows, metric), metric)
            buffer = pairwise_distances.allocate_rows(1)
        medoid = start
        center = points[start]
        distances = compute_distances_from(start)
        inside = np.empty(0, np.int64)
        for _ in range(_MAX_SHIFT_ITERATIONS):
            within_radius = np.flatnonzero((distances <= radius) & is_uncovered)
            if not len(within_radius) or np.array_equal(within_radius, inside):
                break
            inside = within_radius
            members = rows[within_radius]
            if use_medoids:
                medoid = members[
                    _find_medoid(select_points(points, members, metric), weights[members], metric)
                ]
                distances = compute_distances_from(medoid)
            else:
                center = weights[members] @ points.take(members, axis=0) / weights[members].sum()
                distances = np.asarray(pairwise_distances.compute_distances_to(center[None])[0], np.float64)
        sphere_labels[rows[inside]] = len(centers)
        is_uncovered[inside] = False
        cost += float(weights[rows[inside]] @ distances[inside])
        centers.append(center)
        medoid_rows.append(medoid)
    return _SphereCover(cost, sphere_labels, np.array(centers), np.array(medoid_rows))


def _iter_uncovered(order: Ints, sphere_labels: Ints) -> Iterator[int]:
    """Yield each point in `order` until it is covered, since a sphere can move away from its start."""
    for start in order.tolist():
        while sphere_labels[start] < 0:
            yield start


def _find_medoid(points: Floats, weights: Floats, metric: str) -> int:
    sums = [
        row_block[:, : len(points)] @ weights
        for _, row_block in PairwiseDistances(points, metric).iter_row_blocks()
    ]
    return int(np.concatenate(sums).argmin())


def _link_spheres(centers: Floats, weights: Floats, low: int, high: int, metric: str) -> Ints:
    """Return each sphere's cluster. Heavy spheres are linked, and light ones join the nearest heavy one."""
    order = np.argsort(-weights, kind="stable")
    linked_count = max(
        low, int(np.searchsorted(np.cumsum(weights[order]), _LINKED_WEIGHT_FRACTION * weights.sum())) + 1
    )
    linked_spheres = np.union1d(
        order[:linked_count], np.flatnonzero(weights >= _ALWAYS_LINKED_WEIGHT_FRACTION * weights.sum())
    )
    tree = linkage(select_points(centers, linked_spheres, metric), "single", metric=metric)
    clusters = cut(tree, largest_gap(tree, low, high))
    nearest = np.concatenate(
        [
            row_block[:, linked_spheres].argmin(axis=1)
            for _, row_block in PairwiseDistances(centers, metric).iter_row_blocks()
        ]
    )
    nearest[linked_spheres] = np.arange(len(linked_spheres))
    return np.asarray(clusters[nearest])
