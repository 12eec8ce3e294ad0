"""The validated input that all indices share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.validation import as_points, as_weights
from stream_cluster.errors import InputError
from stream_cluster.kernels.metrics import estimate_median, normalize_rows
from stream_cluster.kernels.pairwise import select_points
from stream_cluster.kernels.sums import compute_cluster_means, compute_squared_errors

_MIN_DUPLICATE_FRACTION = 0.25
"""With fewer duplicates, merging them saves too few pairs to repay the copy."""


class UndefinedIndexError(ValueError):
    """The index has no value for this partition. The message says why."""


@dataclass
class LabeledPoints:
    """Points of positive weight, sorted by cluster."""

    points: Floats
    weights: Floats
    labels: Ints
    original_rows: Ints
    """Each point's row index in the input."""
    metric: str

    @cached_property
    def cluster_weights(self) -> Floats:
        return np.bincount(self.labels, self.weights).astype(np.float64)

    @cached_property
    def cluster_ends(self) -> Ints:
        return np.cumsum(np.bincount(self.labels))

    @cached_property
    def means_and_squared_distances(self) -> tuple[Floats, Floats]:
        """The cluster means relative to a nearby origin, and each point's squared distance to its mean."""
        if self.metric == "precomputed":
            raise UndefinedIndexError("it needs coordinates, not only distances")
        points = normalize_rows(self.points) if self.metric == "cosine" else self.points
        # Relative to a member, a cluster of duplicates has an SSE of exactly 0.
        reference_points = points[np.searchsorted(self.labels, np.arange(len(self.cluster_weights)))]
        offsets = points - reference_points[self.labels]
        means, _ = compute_cluster_means(offsets, self.weights, self.labels, len(reference_points))
        return reference_points - estimate_median(reference_points) + means, compute_squared_errors(
            offsets, means, self.labels
        )

    def merge_duplicates(self) -> LabeledPoints:
        """Return the partition with the equal points of each cluster merged into one weighted point."""
        if self.metric == "precomputed":
            return self
        projections = self.points @ np.sin(np.arange(1, self.points.shape[1] + 1))
        order = np.lexsort((projections, self.labels))
        is_repeat = (np.diff(projections[order]) == 0) & (np.diff(self.labels) == 0)
        if is_repeat.sum() < _MIN_DUPLICATE_FRACTION * len(order):
            return self
        points = self.points[order]
        starts = np.flatnonzero(np.append(True, ~is_repeat | (points[1:] != points[:-1]).any(axis=1)))
        weights = np.add.reduceat(self.weights[order], starts)
        return LabeledPoints(
            points[starts], weights, self.labels[starts], self.original_rows[order[starts]], self.metric
        )

    def require_multiple_clusters(self) -> None:
        if len(self.cluster_weights) < 2:
            raise UndefinedIndexError("it needs two clusters or more")

    def require_nontrivial_partition(self) -> None:
        self.require_multiple_clusters()
        if self.cluster_weights.max() <= 1:
            raise UndefinedIndexError("every cluster is a single record")


def encode_labels(labels: ArrayLike, row_count: int | None = None) -> Ints:
    """Return integer codes from 0 for `labels` of any type, which must have `row_count` elements if given."""
    label_array = np.asarray(labels)
    if label_array.ndim != 1 or row_count not in (None, len(label_array)):
        raise InputError(
            f"give one label for each row: there are {row_count} rows and labels of shape {label_array.shape}"
        )
    if label_array.dtype == object:
        code_by_label: dict[object, int] = {}
        return np.array(
            [code_by_label.setdefault(label, len(code_by_label)) for label in label_array.tolist()], np.int64
        )
    return np.unique(label_array, return_inverse=True)[1].astype(np.int64, copy=False)


def build_labeled_points(
    X: ArrayLike, labels: ArrayLike, weights: ArrayLike | None, metric: str = "euclidean"
) -> LabeledPoints:
    points = as_points(X, metric)
    point_weights = as_weights(weights, len(points))
    codes = encode_labels(labels, len(points))
    rows = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    codes = codes[rows]
    if not point_weights.all():
        codes = encode_labels(codes[point_weights[rows] > 0])
        rows = rows[point_weights[rows] > 0]
    return LabeledPoints(select_points(points, rows, metric), point_weights[rows], codes, rows, metric)
