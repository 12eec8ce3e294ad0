"""Find many touching, round clusters by their joint likelihood, where no single valley is significant.

The input is a set of small groups of records: the online model's micro-clusters, which count every record of
the stream, or else the subclusters of the sample.
"""

from typing import NamedTuple

import numpy as np

from stream_cluster.batch.dendrogram import cut
from stream_cluster.batch.kmeans import kmeans
from stream_cluster.batch.linkage import linkage
from stream_cluster.core.arrays import Floats, Matrix
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.option_values import KRange

MIN_GROUPS_PER_CLUSTER = 2
OVERSEGMENTATION_FACTOR = 1.3
"""k-means leaves two centers in one cluster and one in two. With spare centers, only the former remains."""


class GroupSummary(NamedTuple):
    centers: Matrix
    counts: Floats
    spread: float
    """The mean squared distance of a record to the center of its group."""


def fit_spherical_centers(groups: GroupSummary, k: KRange, variance_floor: float) -> Floats:
    """Return the means of equal spherical Gaussians, as many within `k` as maximize the likelihood."""
    max_k = max(k.low, min(k.high, len(groups.counts) // MIN_GROUPS_PER_CLUSTER))
    tree = linkage(groups.centers, "ward", groups.counts)
    best_k = _select_cut(groups, tree, KRange(k.low, max_k), variance_floor)
    spare_k = min(int(OVERSEGMENTATION_FACTOR * best_k) + 2, len(groups.counts))
    initial_centers, _ = compute_cluster_means(groups.centers, groups.counts, cut(tree, spare_k), spare_k)
    result = kmeans(groups.centers, spare_k, init=initial_centers, max_iter=20, weights=groups.counts)
    parts = GroupSummary(
        result.centers,
        np.bincount(result.labels, groups.counts).astype(np.float64),
        groups.spread + result.inertia / groups.counts.sum(),
    )
    if (part_count := len(parts.counts)) <= k.low:
        return np.asarray(parts.centers, np.float64)
    tree = linkage(parts.centers, "ward", parts.counts)
    best_k = _select_cut(parts, tree, KRange(k.low, min(k.high, part_count)), variance_floor)
    centers, _ = compute_cluster_means(parts.centers, parts.counts, cut(tree, best_k), best_k)
    return np.asarray(
        kmeans(groups.centers, best_k, init=centers, max_iter=20, weights=groups.counts).centers
    )


def _select_cut(groups: GroupSummary, tree: Floats, k: KRange, variance_floor: float) -> int:
    """Return the cluster count that minimizes the BIC of the hard assignments (the ICL)."""
    total = groups.counts.sum()
    group_count, dimension_count = groups.centers.shape
    counts = groups.counts.tolist()
    for first, second in tree[:, :2].astype(np.int64).tolist():
        counts.append(counts[first] + counts[second])
    fractions = np.array(counts) / total
    terms = -fractions * np.log(fractions)
    entropy_changes = terms[group_count:] - terms[tree[:, :2].astype(np.int64)].sum(axis=1)
    entropies = terms[:group_count].sum() + np.append(0, entropy_changes.cumsum())
    errors = groups.spread + np.append(0, (tree[:, 2] ** 2 / 2).cumsum()) / total
    cluster_counts = group_count - np.arange(group_count)
    lengths = (
        dimension_count / 2 * np.log(errors / dimension_count + variance_floor)
        + entropies
        + cluster_counts * (dimension_count + 1) * np.log(total + 1) / (2 * total)
    )
    lengths[(cluster_counts < k.low) | (cluster_counts > k.high)] = np.inf
    return int(cluster_counts[lengths.argmin()])
