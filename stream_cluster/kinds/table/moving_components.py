"""Tell adjacent clusters apart while they move, by density valleys between their moving means.

A short half-life leaves the automatic selection few records, and clusters that are tracked as one are smeared
together. These tests use more records, and follow each candidate cluster on its own path.
"""

from itertools import combinations

import numpy as np

from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Bools, Floats, Ints
from stream_cluster.kernels.pairwise import compute_distance_matrix
from stream_cluster.kernels.union_find import label_components
from stream_cluster.kinds.table.tracker import follow_centers
from stream_cluster.tabular.movement import fit_paths

COMPONENT_COUNTS = (8, 6, 5, 4, 3, 2)
MIN_COMPONENT_RECORDS = 40
SEED_RECORDS_PER_COMPONENT = 40
"""k-means runs on this many of the newest records, during which the clusters move little."""
TEST_WINDOW_RECORDS = (400, 2500)
"""The short window shows a recent split, and the long one a shallow valley."""
MODALITY_RECORDS = 320
MAX_MULTIMODAL_KURTOSIS = 2.5
"""Kurtosis minus squared skewness. It is 3 for a Gaussian, and 1 for two distinct values."""
MIN_GAP_DEVIATIONS = 3.0
"""The halves of one Gaussian are 2.65 of their deviations apart."""
MAX_GAP_DEVIATIONS = 30.0
"""A wider gap lies between the values of a discrete column, which the automatic selection judges."""
BIN_HALF_WIDTH = 0.15
"""Of the bins at the two means and halfway between them, as a fraction of the distance."""
MAX_VALLEY_RATIO = 0.8
DENSITY_NEIGHBORS = 10
CURVATURE_PRIOR_RECORDS = 5
SPLIT_Z_SCORE = 3.5
MIN_PAIR_Z_SCORE = 1.0
"""A split needs the first over the weaker half of the adjacent pairs (Stouffer's method), and the second for
each pair."""
MIN_ALTERNATION = 0.5
"""Clusters are concurrent if their records alternate at least this fraction as often as in random order."""


def split_cluster(
    points: Floats, positions: Floats, min_count: int = 2, requires_movement: bool = True
) -> Ints:
    """Return the component of each of one cluster's `points`, which are at the increasing `positions`."""
    for count in COMPONENT_COUNTS if _may_be_multimodal(points[-MODALITY_RECORDS:]) else ():
        seeds = points[-SEED_RECORDS_PER_COMPONENT * count :]
        if count < min_count:
            break
        if len(points) < 2 * MIN_COMPONENT_RECORDS * count or len(np.unique(seeds[:, 0])) < len(seeds) // 4:
            continue
        fit = kmeans(seeds, count, n_init=3, max_iter=15, seed=0)
        if fit.k < count or not _have_wide_gaps(seeds, fit.labels, fit.centers):
            continue
        labels = follow_centers(points[::-1], fit.centers, fit.inertia / len(seeds))[::-1]
        if np.bincount(labels, minlength=count).min() < MIN_COMPONENT_RECORDS:
            continue
        paths = _fit_component_paths(points, positions, labels)
        is_moving = any(np.ptp(path, axis=0).any() for path in paths)
        if not paths or (requires_movement and not is_moving):
            continue
        if count > 2 and is_moving and not fit_paths(points.T, positions).any():
            continue  # several parts that move around a fixed mean are the arms of one rotating cluster
        _, z_scores = _score_adjacent_pairs(points, labels, paths)
        # The deepest valleys must not vouch for the shallow ones.
        weakest = np.sort(z_scores)[: (len(z_scores) + 1) // 2 if min_count == 2 else 1]
        if weakest[0] >= MIN_PAIR_Z_SCORE and weakest.sum() >= SPLIT_Z_SCORE * np.sqrt(len(weakest)):
            return labels
    return np.zeros(len(points), np.int64)


def group_components(points: Floats, positions: Floats, labels: Ints) -> Ints:
    """Return a group for each of the consecutive `labels`. Valleys separate the groups."""
    count = int(labels.max()) + 1
    if not (paths := _fit_component_paths(points, positions, labels)):
        return np.zeros(count, np.int64)
    pairs, z_scores = _score_adjacent_pairs(points, labels, paths)
    pairs = pairs[z_scores < MIN_PAIR_Z_SCORE]
    return np.unique(label_components(count, pairs[:, 0].copy(), pairs[:, 1].copy()), return_inverse=True)[1]


def are_concurrent(sides: Bools) -> bool:
    """Return whether two clusters alternate, given the one that each of their records belongs to."""
    return bool(np.diff(sides).mean() >= MIN_ALTERNATION * 2 * sides.var())


def _may_be_multimodal(points: Floats) -> bool:
    """Apply Pearson's kurtosis criterion in the first principal plane, which saves most k-means runs."""
    if len(points) < 4 * MIN_COMPONENT_RECORDS:
        return False
    centered = points - points.mean(axis=0)
    axes = np.linalg.eigh(centered.T @ centered)[1][:, -2:]
    projections = centered @ np.column_stack([axes, axes.sum(axis=1), axes[:, -1] - axes[:, 0]])
    z_scores = projections / np.maximum(projections.std(axis=0), 1e-300)
    kurtoses = np.mean(z_scores**4, axis=0) - np.mean(z_scores**3, axis=0) ** 2
    return bool((kurtoses[z_scores.any(axis=0)] < MAX_MULTIMODAL_KURTOSIS).any())


def _list_adjacent_pairs(centers: Floats) -> list[tuple[int, int]]:
    """Return the edges of the Gabriel graph: no other center is nearer to the pair's midpoint."""
    pairs = []
    for first, second in combinations(range(len(centers)), 2):
        squares = np.square(centers - (centers[first] + centers[second]) / 2).sum(axis=1)
        if np.count_nonzero(squares < 0.999 * squares[first]) == 0:
            pairs.append((first, second))
    return pairs


def _measure_gap(residuals: Floats, step: Floats) -> float:
    """Return the length of `step` in deviations of `residuals` along it."""
    return float(step @ step / max(float((residuals @ step).std()), 1e-300))


def _have_wide_gaps(points: Floats, labels: Ints, centers: Floats) -> bool:
    residuals = points - centers[labels]
    return all(
        _measure_gap(residuals[(labels == a) | (labels == b)], centers[b] - centers[a]) >= MIN_GAP_DEVIATIONS
        for a, b in _list_adjacent_pairs(centers)
    )


def _fit_component_paths(points: Floats, positions: Floats, labels: Ints) -> list[Floats]:
    """Return each label's mean at the newest positions, or nothing if a label has too few records there."""
    window = slice(-max(TEST_WINDOW_RECORDS), None)
    values = points[window].T
    positions = positions[window]
    members = [np.flatnonzero(labels[window] == label) for label in range(labels.max() + 1)]
    if min(map(len, members)) < MIN_COMPONENT_RECORDS / 2:
        return []
    # The movement that the labels share is fitted first, since all records show it.
    residuals = values.copy()
    for rows in members:
        residuals[:, rows] -= values[:, rows].mean(axis=1, keepdims=True)
    shared_path = fit_paths(residuals, positions)
    paths = []
    for rows in members:
        own_values = (values - shared_path)[:, rows]
        path = fit_paths(own_values, positions[rows])
        path += (own_values - path).mean(axis=1, keepdims=True)
        paths.append(
            shared_path.T + np.column_stack([np.interp(positions, positions[rows], p) for p in path])
        )
    return paths


def _score_adjacent_pairs(points: Floats, labels: Ints, paths: list[Floats]) -> tuple[Ints, Floats]:
    """Return the pairs of adjacent labels, of shape (n_pairs, 2), and the z-scores of their valleys."""
    points = points[-len(paths[0]) :]
    labels = labels[-len(paths[0]) :]
    pairs = _list_adjacent_pairs(np.array([path[-1] for path in paths]))
    recent = np.ascontiguousarray((points - np.mean(paths, axis=0))[-min(TEST_WINDOW_RECORDS) :])
    radii = np.partition(compute_distance_matrix(recent, recent), DENSITY_NEIGHBORS)[:, DENSITY_NEIGHBORS]
    z_scores = [_score_valley(points, radii, labels == a, labels == b, paths[a], paths[b]) for a, b in pairs]
    return np.array(pairs, np.int64), np.array(z_scores)


def _score_valley(
    points: Floats, radii: Floats, first_mask: Bools, second_mask: Bools, first: Floats, second: Floats
) -> float:
    """Return the z-score of the valley between the paths `first` and `second`, or 0 if there is none.

    `radii` are the distances of the newest points to their `DENSITY_NEIGHBORS`-th neighbors.
    """
    pair_mask = first_mask | second_mask
    residuals = (points - np.where(second_mask[:, None], second, first))[pair_mask]
    steps = second - first
    is_concurrent = are_concurrent(second_mask[pair_mask])
    if not (
        is_concurrent
        and MIN_GAP_DEVIATIONS
        <= _measure_gap(residuals, steps[-MIN_COMPONENT_RECORDS:].mean(axis=0))
        <= MAX_GAP_DEVIATIONS
    ):
        return 0.0
    offsets = points - first
    squared_lengths = np.maximum(np.square(steps).sum(axis=1), 1e-300)
    fractions = (offsets * steps).sum(axis=1) / squared_lengths
    lateral_offsets = offsets - fractions[:, None] * steps
    lateral_squares = np.square(lateral_offsets).sum(axis=1)
    valley_mask = pair_mask & (abs(fractions - 0.5) < BIN_HALF_WIDTH)
    peak_mask = pair_mask & (abs(abs(fractions - 0.5) - 0.5) < BIN_HALF_WIDTH)
    valley_radii, peak_radii = (radii[mask[-len(radii) :]] for mask in (valley_mask, peak_mask))
    if min(len(valley_radii), len(peak_radii)) > 2 and np.quantile(valley_radii, 0.25) <= np.quantile(
        peak_radii, 0.25
    ):
        return 0.0  # a narrow but dense bridge, like the hub between two spokes
    peak_squares = lateral_squares[peak_mask]
    valley_offset = lateral_offsets[valley_mask].sum(axis=0) / (valley_mask.sum() + CURVATURE_PRIOR_RECORDS)
    valley_square = lateral_squares[valley_mask].sum() / (valley_mask.sum() + CURVATURE_PRIOR_RECORDS)
    widening = 1.2 + 3.5 / np.sqrt(valley_mask.sum() + 1)  # 2.5 standard errors above a slight one
    if max(valley_offset @ valley_offset, valley_square / widening) * len(peak_squares) > peak_squares.sum():
        return 0.0  # a curved cluster is densest at the ends of its projection
    # The pair's records alone show a false valley where two cells of a uniform region share a short edge.
    masks = (
        pair_mask,
        lateral_squares <= np.quantile(lateral_squares[pair_mask], 0.9) + 1e-9 * squared_lengths,
    )
    return max(
        min(_score_bins(fractions[-length:][mask[-length:]]) for mask in masks)
        for length in TEST_WINDOW_RECORDS
    )


def _score_bins(fractions: Floats) -> float:
    first, valley, second = (
        np.count_nonzero(abs(fractions - center) < BIN_HALF_WIDTH) for center in (0, 0.5, 1)
    )
    peak = np.sqrt(first * second)  # a log-concave density has at least this many halfway
    return float((peak - valley) / np.sqrt(peak + valley)) if valley < MAX_VALLEY_RATIO * peak else 0.0
