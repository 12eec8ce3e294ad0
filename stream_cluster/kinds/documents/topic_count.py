"""What the eigenvalues say about the number of topics, and the topics that started late in the stream."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints
from stream_cluster.core.labels import compute_group_modes
from stream_cluster.kinds.documents.spectral import NormalizedTfidf
from stream_cluster.kinds.documents.topic_graph import TopicGraph
from stream_cluster.option_values import KRange
from stream_cluster.selection.communities import find_communities

MIN_EIGENGAP_RATIO = 1.4
"""The ratio of consecutive eigenvalues that is an eigengap. Noise eigenvalues differ by a few percent."""
MIN_RATIO_TO_NULL = 1.06
"""An eigenvalue is significant if it exceeds that of the shuffled corpus by this factor."""
MIN_SUBTOPIC_RATIO_TO_NULL = 1.25
"""The stricter factor for the first eigenvalue after an eigengap."""
LEADING_AXIS_COUNT = 5
"""If none of this many eigenvalues after the first is significant, there is one topic."""
MIN_SEPARATED_EIGENVALUE = 0.8
"""An eigenvalue above this indicates a group that shares few terms with the others."""
K_TOLERANCE_FACTOR = 1.34
"""An inexact estimate allows any k within this factor, so that previous topics can be retained."""
MIN_NULL_MODEL_ROWS = 20
MIN_LATE_GROUP_ROWS = 20
LATE_GROUP_RESOLUTION = 8
MAX_EARLY_ROW_FRACTION = 0.15
"""A group is late if at most this fraction of its rows is in the older half of the corpus."""
NULL_MODEL_AXIS_COUNT = 16
SMALL_CORPUS_ENTRY_THRESHOLD = 100_000
"""A corpus with fewer entries computes more axes of the null model, since few would be underestimated."""
SMALL_CORPUS_NULL_AXIS_COUNT = 48
MIN_MARGIN_TO_NULL = 1e-3
"""Prevents eigenvalues near 0 from being significant by their ratio alone."""
EIGENGAP_SMOOTHING = 0.02
"""Added to each eigenvalue, so that the ratio of two values near 0 is not an eigengap."""


class TopicCountEstimate(NamedTuple):
    k: int
    reason: str
    is_exact: bool = True
    """If false, any k within `K_TOLERANCE_FACTOR` is acceptable."""
    node_labels: Ints | None = None
    """The communities of the `TopicGraph`, if they determined k."""

    @classmethod
    def from_graph_labels(cls, node_labels: Ints) -> TopicCountEstimate:
        k = int(node_labels.max()) + 1
        reason = f"Of the neighbor graph's communities at all resolutions, {k} fit the documents best."
        return cls(k, reason, False, node_labels)

    def compute_k_range(self, allowed_range: KRange | None) -> KRange:
        low, high = (
            (self.k, self.k)
            if self.is_exact
            else (math.ceil(self.k / K_TOLERANCE_FACTOR), int(self.k * K_TOLERANCE_FACTOR))
        )
        return (
            KRange(max(low, allowed_range.low), min(high, allowed_range.high))
            if allowed_range
            else KRange(low, high)
        )


def resolve_topic_count(
    allowed_range: KRange | None, known_classes: Ints, estimate_count: Callable[[], TopicCountEstimate]
) -> TopicCountEstimate:
    """Return k within `allowed_range`, but at least the number of known classes.

    `estimate_count` is called only if the range has more than one value.
    """
    class_count = len(np.unique(known_classes))
    if allowed_range and allowed_range.low == allowed_range.high:
        estimate = TopicCountEstimate(allowed_range.low, f"-k specifies {allowed_range.low} topics.")
    else:
        estimate = estimate_count()
        if allowed_range and (k := min(max(estimate.k, allowed_range.low), allowed_range.high)) != estimate.k:
            estimate = TopicCountEstimate(k, f"{estimate.reason} {k} is the nearest that -k allows.")
    return (
        estimate
        if estimate.k > class_count
        else TopicCountEstimate(class_count, f"--known has {class_count} classes.")
    )


def find_eigengap(eigenvalues: Floats, row_count: int) -> int:
    """Return the number of eigenvalues before the largest eigengap, or 0 if there is none.

    The gap after the first eigenvalue is ignored, since it is usually large.
    """
    # An eigengap near `row_count` reflects only the rank of the matrix.
    eigenvalues = eigenvalues[: max(row_count // 2, 3) + 1] + EIGENGAP_SMOOTHING
    ratios = eigenvalues[1:-1] / eigenvalues[2:]
    return int(ratios.argmax()) + 2 if ratios.max(initial=0) >= MIN_EIGENGAP_RATIO else 0


def has_subtopics(tfidf: NormalizedTfidf, eigenvalues: Floats, labels: Ints, seed: int) -> bool:
    """Return whether the eigenvalue after the topics' own is significant against shuffling within them."""
    k = int(labels.max()) + 1
    if len(labels) < MIN_NULL_MODEL_ROWS * k:
        return False
    rng = np.random.default_rng(seed)
    null_model = tfidf.shuffle_terms(rng, labels).compute_spectral_embedding(k + LEADING_AXIS_COUNT, rng)
    return bool(eigenvalues[k] > MIN_SUBTOPIC_RATIO_TO_NULL * null_model.eigenvalues[k] + MIN_MARGIN_TO_NULL)


def find_max_topic_count(tfidf: NormalizedTfidf, eigenvalues: Floats, seed: int) -> int | None:
    """Return the number of eigenvalues that are significant against shuffled terms, or None for many."""
    rng = np.random.default_rng(seed)
    is_small_corpus = len(tfidf.rows.terms) < SMALL_CORPUS_ENTRY_THRESHOLD
    axis_count = min(
        SMALL_CORPUS_NULL_AXIS_COUNT if is_small_corpus else NULL_MODEL_AXIS_COUNT, len(eigenvalues)
    )
    null_eigenvalues = tfidf.shuffle_terms(rng).compute_spectral_embedding(axis_count, rng).eigenvalues
    significant_mask = eigenvalues[1:axis_count] > (
        MIN_RATIO_TO_NULL * null_eigenvalues[1:axis_count] + MIN_MARGIN_TO_NULL
    )
    if not significant_mask[:LEADING_AXIS_COUNT].any():
        return 1
    return None if significant_mask[-1] else 1 + int(significant_mask.sum())


def find_late_groups(graph: TopicGraph) -> Ints:
    """Return each row's group among those that first appeared late in the stream, or -1."""
    communities = find_communities(graph.graph, LATE_GROUP_RESOLUTION, graph.seed)
    subclusters = graph.assign_vectors(graph.unit_vectors, communities)
    late_mask = compute_late_mask(subclusters)[subclusters]
    if not late_mask.any():
        return np.full(len(subclusters), -1)
    edges = graph.graph
    late_nodes = late_mask[graph.rows]
    edges = edges._replace(weights=edges.weights * (late_nodes[edges.sources] == late_nodes[edges.targets]))
    node_groups = find_communities(edges, 1, graph.seed, subclusters[graph.rows])
    groups = compute_group_modes(subclusters[graph.rows], node_groups, int(subclusters.max()) + 1)
    return np.where(late_mask, groups[subclusters], -1)


def compute_late_mask(labels: Ints) -> Bools:
    """Return whether each label is concentrated in the newer half of `labels`, which is oldest first."""
    sizes = np.bincount(labels)
    early_counts = np.bincount(labels[: len(labels) // 2], minlength=len(sizes))
    return (sizes >= MIN_LATE_GROUP_ROWS) & (early_counts <= MAX_EARLY_ROW_FRACTION * sizes)
