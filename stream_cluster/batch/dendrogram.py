"""Cuts of a linkage matrix. Clusters are numbered in order of appearance."""

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.validation import require_at_least
from stream_cluster.errors import InputError
from stream_cluster.kernels.union_find import label_components


def cut(tree: ArrayLike, k: int, count: int | None = None) -> Ints:
    """Return labels (n,) for k clusters, by undoing the last merges of the linkage matrix `tree`.

    `count` is the number of points, by default `len(tree) + 1`. Pass it for a tree built with `until`.
    """
    require_at_least(1, k=k)
    merges = _validate_tree(tree)
    count = len(merges) + 1 if count is None else count
    children = merges[: max(0, count - k), :2].astype(np.int64)
    parents = count + np.arange(len(children))
    if ((children < 0) | (children >= parents[:, None])).any():
        raise InputError(f"tree is not a linkage matrix of count={count} points")
    return label_components(count + len(children), children.ravel(), np.repeat(parents, 2))[:count]


def cut_at(tree: ArrayLike, height: float, count: int | None = None) -> Ints:
    """Return the labels (n,) before the first merge above `height`. `count` is as in `cut`."""
    merges = _validate_tree(tree)
    count = len(merges) + 1 if count is None else count
    return cut(merges, count - int((np.maximum.accumulate(merges[:, 2]) <= height).sum()), count)


def largest_gap(tree: ArrayLike, low: int, high: int) -> int:
    """Return the k in [low, high] with the largest difference between the next merge height and the last."""
    require_at_least(1, low=low)
    require_at_least(low, high=high)
    heights = np.maximum.accumulate(_validate_tree(tree)[:, 2])
    gaps = np.concatenate([[0.0], np.diff(heights, prepend=heights[:1])[::-1]])  # gaps[k - 1]
    low = min(low, len(gaps))
    return low + int(gaps[low - 1 : high].argmax())


def _validate_tree(tree: ArrayLike) -> Floats:
    merges = np.asarray(tree, np.float64)
    if merges.ndim != 2 or merges.shape[1] != 4:
        raise InputError(f"tree must be a linkage matrix with four columns, got shape {merges.shape}")
    return merges
