"""Carry cluster ids from one partition to the next by greedy matching on shared weight."""

from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Floats, Ints


class Overlaps(NamedTuple):
    """The non-empty cells of the contingency table of two partitions, heaviest first. -1 is no cluster."""

    labels: Ints
    previous_ids: Ints
    weights: Floats


def compute_overlaps(labels: Ints, previous_ids: Ints, weights: Floats) -> Overlaps:
    """Sum `weights` by (label, previous id). Ties are ordered by label, then by previous id."""
    stride = int(previous_ids.max(initial=0)) + 2
    keys, key_indices = np.unique((labels + 1) * stride + previous_ids + 1, return_inverse=True)
    totals = np.bincount(key_indices, weights).astype(np.float64)
    order = np.argsort(-totals, kind="stable")
    return Overlaps(keys[order] // stride - 1, keys[order] % stride - 1, totals[order])


def match_cluster_ids(overlaps: Overlaps, label_count: int) -> Ints:
    """Return the id that each label inherits, or -1. Each id goes to at most one label.

    Overlaps are taken in order, so a caller excludes a match by filtering them first.
    """
    ids = np.full(label_count, -1)
    used_ids = {-1}
    for label, previous_id in zip(overlaps.labels.tolist(), overlaps.previous_ids.tolist(), strict=True):
        if 0 <= label < label_count and ids[label] < 0 and previous_id not in used_ids:
            ids[label] = previous_id
            used_ids.add(previous_id)
    return ids
