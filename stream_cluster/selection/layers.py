"""A coarser and a finer partition around the selected one."""

import numpy as np

from stream_cluster.batch.dendrogram import cut
from stream_cluster.batch.kmeans import kmeans
from stream_cluster.batch.linkage import linkage
from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.core.labels import compact_labels, group_by_label
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.validity.external import compute_ari

SINGLE_CLUSTER_SEGMENT_COUNTS = (3, 4, 5, 6)
SEGMENT_COUNTS = (2, 3, 4)
MAX_COMPARED_CLUSTERS = 8
"""With more clusters, each is split in two."""
MIN_SEGMENT_POINTS = 8
MAX_FITTED_POINTS = 1000
MIN_RETAINED_SEGMENT_FRACTION = 0.05
"""Of a cluster's weight. A previous segment with less is dissolved."""


def build_layers(
    points: Matrix, weights: Floats, labels: Ints, previous_segments: Ints | None = None
) -> tuple[list[Ints], int]:
    """Return nested partitions from coarse to fine, and the index of `labels` among them. -1 is noise.

    The finer one starts from `previous_segments`, so that its boundaries persist between snapshots.
    """
    layers = [labels]
    if labels.max() >= 2:
        layers.insert(0, _group_clusters(points, weights, labels))
    index = len(layers) - 1
    segments = np.full(len(labels), -1)
    for rows in group_by_label(labels + 1)[1:]:
        if len(rows):
            previous_labels = None if previous_segments is None else previous_segments[rows]
            parts = _split_cluster(points[rows], weights[rows], int(labels.max()) + 1, previous_labels)
            segments[rows] = segments.max() + 1 + parts
    return [*layers, segments] if segments.max() > labels.max() else layers, index


def _group_clusters(points: Matrix, weights: Floats, labels: Ints) -> Ints:
    """Cut Ward's tree of the cluster means at its largest relative gap, in at most half as many groups."""
    k = int(labels.max()) + 1
    means, _ = compute_cluster_means(points, weights, labels + 1, k + 1)
    tree = linkage(means[1:], "ward")
    heights = tree[::-1, 2][: max(k // 2, 2)] + 1e-300
    return np.append(compact_labels(cut(tree, 2 + int((heights[:-1] / heights[1:]).argmax()))), -1)[labels]


def _split_cluster(points: Matrix, weights: Floats, cluster_count: int, previous_labels: Ints | None) -> Ints:
    """Return k-means labels, for the number of segments on which two disjoint halves agree best."""
    rows = slice(None, None, len(points) // MAX_FITTED_POINTS + 1)
    sample = np.ascontiguousarray(points[rows])
    sample_weights = weights[rows].copy()
    if previous_labels is not None:
        means, totals = compute_cluster_means(
            points, weights, previous_labels + 1, int(previous_labels.max()) + 2
        )
        centers = means[1:][totals[1:] >= MIN_RETAINED_SEGMENT_FRACTION * weights.sum()]
        if len(centers) > 1:
            return compact_labels(find_nearest_centers(points, centers)[0])
    counts: tuple[int, ...] = SINGLE_CLUSTER_SEGMENT_COUNTS if cluster_count == 1 else SEGMENT_COUNTS
    counts = counts if cluster_count <= MAX_COMPARED_CLUSTERS else counts[:1]
    if len(points) < 2 * MIN_SEGMENT_POINTS:
        return np.zeros(len(points), np.int64)
    allowed_counts = [count for count in counts if count * MIN_SEGMENT_POINTS <= len(sample)] or [2]

    def fit_centers(count: int, half: slice = slice(None)) -> Matrix:
        return kmeans(sample[half], count, init="var-part", max_iter=20, weights=sample_weights[half]).centers

    def compute_stability(count: int) -> float:
        first, second = (fit_centers(count, slice(start, None, 2)) for start in (0, 1))
        return compute_ari(find_nearest_centers(sample, first)[0], find_nearest_centers(sample, second)[0])

    count = max(allowed_counts, key=compute_stability) if len(allowed_counts) > 1 else allowed_counts[0]
    return compact_labels(find_nearest_centers(points, fit_centers(count))[0])
