"""Operations on arrays of integer labels. They count rather than sort where they can, which is faster."""

import numpy as np

from stream_cluster.core.arrays import Floats, Ints

MAX_LABEL_RANGE_RATIO = 10
"""Labels larger than this multiple of their count are sorted, since a count table would be mostly empty."""


def compact_labels(labels: Ints) -> Ints:
    """Renumber `labels` consecutively from 0, preserving their order. -1, if present, becomes 0."""
    if labels.max(initial=0) > MAX_LABEL_RANGE_RATIO * len(labels):
        return np.unique(labels, return_inverse=True)[1]
    new_labels: Ints = np.cumsum(np.bincount(labels + 1) > 0) - 1
    return new_labels[labels + 1]


def intersect_partitions(first: Ints, second: Ints) -> Ints:
    """Return the common refinement of two partitions: one label for each pair of labels that occurs."""
    return compact_labels((first + 1) * (second.max(initial=0) + 2) + second)


def group_by_label(labels: Ints) -> list[Ints]:
    """Return the indices that have each label, from label 0 to the largest."""
    order = np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")
    sizes = np.bincount(labels)
    return [
        order[end - size : end] for size, end in zip(sizes.tolist(), sizes.cumsum().tolist(), strict=True)
    ]


def is_same_partition(first: Ints, second: Ints) -> bool:
    """Return whether two compact labelings are equal up to renumbering."""
    return bool(first.max() == second.max() == intersect_partitions(first, second).max())


def compute_label_entropy(labels: Ints, counts: Floats) -> float:
    """Return the total code length of the labels in nats: the sum of n_c * log(n / n_c) over clusters."""
    sizes = np.bincount(labels, counts) + 1e-30
    return float(sizes @ np.log(sizes.sum() / sizes))


def compute_group_modes(groups: Ints, values: Ints, group_count: int) -> Ints:
    """Return the most frequent value in each group, or -1 for an empty group.

    Entries with a negative group or value are ignored. Ties go to the smallest value.
    """
    valid_mask = (groups >= 0) & (values >= 0)
    value_count = int(values.max(initial=0)) + 1
    pairs, counts = np.unique(groups[valid_mask] * value_count + values[valid_mask], return_counts=True)
    pairs = pairs[np.argsort(-counts, kind="stable")]
    nonempty_groups, first_indices = np.unique(pairs // value_count, return_index=True)
    modes = np.full(group_count, -1)
    modes[nonempty_groups] = pairs[first_indices] % value_count
    return modes


def apply_known_labels(
    labels: Ints, classes: Ints, class_names: tuple[str, ...], cluster_names: dict[int, str]
) -> Ints:
    """Return a copy of `labels` in which each record of a known class is in a cluster of that name, if any.

    `classes` holds each record's index into `class_names`, or -1 where its class is unknown.
    """
    first_cluster_by_name = {name: cluster for cluster, name in reversed(cluster_names.items())}
    labels = labels.copy()
    for class_index in np.unique(classes[classes >= 0]).tolist():
        class_name = class_names[class_index]
        if class_name in first_cluster_by_name:
            matching = [cluster for cluster, name in cluster_names.items() if name == class_name]
            labels[(classes == class_index) & ~np.isin(labels, matching)] = first_cluster_by_name[class_name]
    return labels
