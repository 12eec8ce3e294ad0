"""Local improvement of a topic labeling with the topics of an alternative labeling.

This combines several initializations, and lets a snapshot retain the previous snapshot's topics.
"""

import numpy as np

from stream_cluster.core.arrays import Ints
from stream_cluster.kinds.documents.corpus import Corpus
from stream_cluster.kinds.documents.information_bottleneck import BottleneckResult
from stream_cluster.kinds.documents.topic_count import compute_late_mask

MIN_SAME_TOPIC_JACCARD = 0.5
"""Two topics with at least this weighted Jaccard index are the same topic."""
MAX_CANDIDATE_TOPICS = 8
"""Bounds the cost of a refinement, since each removal takes an iteration over the corpus."""
CANDIDATE_ITERATIONS = 2
"""The information bottleneck iterations that run before candidate topics are compared with the others."""
MIN_SEPARATED_FRACTION = 0.5
"""A late group with this fraction of its rows in late topics is already separated."""


def refine_topics(
    corpus: Corpus,
    labels: Ints,
    alternative_labels: Ints,
    min_k: int,
    max_k: int,
    stability_weight: float = 1,
) -> BottleneckResult:
    """Add the topics of `alternative_labels` that `labels` lacks, then remove the lowest-gain topics.

    A topic's gain is the weighted sum of its rows' margins, times `stability_weight` unless it is new.
    Between `min_k` and `max_k` topics remain, if that many exist.
    """
    labels = np.unique(np.where(labels < 0, labels.max(), labels), return_inverse=True)[1]
    topic_count = int(labels.max()) + 1
    alternative_count = int(alternative_labels.max()) + 1
    overlaps = np.bincount(
        alternative_labels * topic_count + labels,
        corpus.deduplicated_weights,
        alternative_count * topic_count,
    ).reshape(alternative_count, topic_count)
    jaccard_indices = (
        overlaps / (overlaps.sum(axis=1, keepdims=True) + overlaps.sum(axis=0) - overlaps)
    ).max(axis=1)
    candidate_count = np.clip(
        (jaccard_indices < MIN_SAME_TOPIC_JACCARD).sum(),
        max(min_k - topic_count, 0),
        max(min_k - topic_count, 0) + MAX_CANDIDATE_TOPICS,
    )
    labels = np.where(
        np.isin(alternative_labels, np.argsort(jaccard_indices, kind="stable")[:candidate_count]),
        topic_count + alternative_labels,
        labels,
    )
    new_topic_mask = np.unique(labels) >= topic_count
    result = corpus.refine_labels(labels, CANDIDATE_ITERATIONS)
    while len(new_topic_mask) > min_k:
        gains = np.bincount(result.labels, result.margins * corpus.deduplicated_weights) * np.where(
            new_topic_mask, 1, stability_weight
        )
        min_gain_topic = int(gains.argmin())
        if len(new_topic_mask) <= max_k and not new_topic_mask[min_gain_topic]:
            break
        result = corpus.refine_labels(
            np.where(result.labels == min_gain_topic, result.runner_up_labels, result.labels), 1
        )
        new_topic_mask = np.delete(new_topic_mask, min_gain_topic)
    return result


def split_late_topics(labels: Ints, late_group_labels: Ints, max_k: int) -> Ints:
    """Give a new label to each late group that lies mostly in older topics, up to `max_k` topics.

    Terms alone may be insufficient to separate such a group.
    """
    labels = labels.copy()
    for group in np.unique(late_group_labels[late_group_labels >= 0]):
        member_mask = late_group_labels == group
        if (
            compute_late_mask(labels)[labels[member_mask]].mean() < MIN_SEPARATED_FRACTION
            and labels.max() + 1 < max_k
        ):
            labels[member_mask] = labels.max() + 1
    return labels
