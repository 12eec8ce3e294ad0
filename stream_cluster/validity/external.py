"""External indices: the agreement of clusters with true labels."""

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.labels import intersect_partitions
from stream_cluster.core.validation import as_weights
from stream_cluster.validity.partition import UndefinedIndexError, encode_labels


def agreement(truth: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> dict[str, float]:
    """The adjusted Rand index (Hubert and Arabie, 1985), normalized mutual information and purity.

    truth, labels : arrays (n,) of any type. Noise counts as one more cluster.
    weights : array (n,), default 1. With weights, the rows can be the cells of a contingency table.

    Returns a dict with the keys "ari", "nmi" and "purity".

    >>> agreement(["a", "a", "b", "b"], [7, 7, 3, 3])
    {'ari': 1.0, 'nmi': 1.0, 'purity': 1.0}
    """
    class_labels = encode_labels(truth)
    cluster_labels = encode_labels(labels, len(class_labels))
    point_weights = as_weights(weights, len(class_labels))
    if not len(class_labels):
        raise UndefinedIndexError("no record has a true label")
    cluster_count = int(cluster_labels.max()) + 1
    cell_keys, cell_indices = np.unique(class_labels * cluster_count + cluster_labels, return_inverse=True)
    cell_weights, class_weights, cluster_weights = (
        np.bincount(codes, point_weights).astype(np.float64)
        for codes in (cell_indices, class_labels, cluster_labels)
    )
    majority_weights = np.zeros(cluster_count)
    np.maximum.at(majority_weights, cell_keys % cluster_count, cell_weights)
    purity = float(majority_weights.sum() / point_weights.sum())
    if np.count_nonzero(cell_weights) == np.count_nonzero(class_weights) == np.count_nonzero(cluster_weights):
        return {"ari": 1.0, "nmi": 1.0, "purity": 1.0}

    expected = (
        _count_pairs(class_weights)
        * _count_pairs(cluster_weights)
        / (_count_pairs(point_weights.sum(keepdims=True)) or 1)
    )
    max_excess = (_count_pairs(class_weights) + _count_pairs(cluster_weights)) / 2 - expected
    entropies = _compute_entropy(class_weights) + _compute_entropy(cluster_weights)
    nmi = max(0.0, 2 * (entropies - _compute_entropy(cell_weights)) / entropies)
    return {
        "ari": (_count_pairs(cell_weights) - expected) / max_excess if max_excess else 0.0,
        "nmi": nmi,
        "purity": purity,
    }


def _count_pairs(sizes: Floats) -> float:
    return float(sizes @ np.maximum(sizes - 1, 0)) / 2


def _compute_entropy(sizes: Floats) -> float:
    probabilities = sizes[sizes > 0] / sizes.sum()
    return float(-probabilities @ np.log(probabilities))


def compute_ari(first: Ints, second: Ints) -> float:
    """Return the adjusted Rand index of two integer labelings."""
    cell_indices = intersect_partitions(first, second)
    representative_rows = np.empty(cell_indices.max() + 1, np.int64)
    representative_rows[cell_indices] = np.arange(len(cell_indices))
    return agreement(first[representative_rows], second[representative_rows], np.bincount(cell_indices))[
        "ari"
    ]
