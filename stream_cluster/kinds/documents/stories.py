"""Regroup a snapshot's topics into stories, by when their documents arrived.

Topic selection sees content only, so it divides a lone story into subtopics, and absorbs the first documents
of the next. Here a burst of novel documents starts a story, which stays whole while its parts share terms.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints
from stream_cluster.core.labels import compute_group_modes
from stream_cluster.core.points import Partition
from stream_cluster.kinds.documents.sparse import CsrMatrix
from stream_cluster.kinds.documents.story_centroids import (
    FeatureSpace,
    StoryCentroids,
    StoryPartition,
    StoryTracker,
    compute_held_out_similarities,
)
from stream_cluster.kinds.drift import ClusterTracker, DriftModel
from stream_cluster.kinds.recluster import Reclusterer, ReclusterResult, SnapshotInput
from stream_cluster.validity.external import compute_ari

MIN_BURST_EXCESS = 6
BURST_TOLERANCE = 0.1
"""A burst is a range with that many more novel documents than the baseline plus this fraction allows."""
RECENT_DOCUMENT_COUNT = 50
MIN_ACTIVE_FRACTION = 0.3
"""Topics with a smaller fraction of the recent documents are fading, and are no longer selected anew."""
MIN_PART_DOCUMENTS = 15
MAX_SPLIT_SIMILARITY = 0.1
"""A story splits only into parts whose centroids have a lower cosine."""
MIN_MERGE_SIMILARITY = 0.45
"""A story merges with any cluster whose centroid has a higher cosine."""
MIN_TOPIC_MERGE_SIMILARITY = 0.9
"""Topics above this differ by sampling noise only."""
MIN_HALF_AGREEMENT = 0.04
"""An adjusted Rand index."""
ACTIVITY_PRIOR = 0.02
"""The similarity that a story gains by having all of the recent documents."""


@dataclass
class StoryDriftModel(DriftModel):
    story_indices: list[int] = field(default_factory=list, init=False)
    """The clusters of the revised partition that are stories."""

    @cached_property
    def space(self) -> FeatureSpace:
        return FeatureSpace.from_points(self.full_input.points)

    def get_warm_start(self, previous_partition: Partition) -> Partition:
        is_regrouped = isinstance(previous_partition, StoryPartition)
        return previous_partition.topics if is_regrouped else previous_partition  # type: ignore[attr-defined]

    def revise_result(self, result: ReclusterResult, reclusterer: Reclusterer) -> ReclusterResult:
        if not self.is_selection_free:
            return result
        cluster_input = reclusterer.snapshot_input
        rows = self.space.encode_points(cluster_input.points)
        weights = cluster_input.sample.weights
        topics, _ = result.partition.assign_points(cluster_input.points, lambda: cluster_input.placement)
        topic_count = len(np.unique(topics[topics >= 0]))
        groups, is_story, are_topics_retained = self._initialize_groups(topics)
        groups = self._merge_unsupported_topics(rows, weights, groups, is_story)
        if groups.max() < 0:
            return result
        has_stories = is_story.any() or not are_topics_retained
        if has_stories:
            groups = self._reassign_documents(rows, groups, weights)
        labels, is_story = self._merge_parts(rows, weights, groups, is_story, topics)
        k = len(is_story)
        if are_topics_retained and not is_story.any() and k >= topic_count:
            return result
        self.story_indices = np.flatnonzero(is_story).tolist()
        summary = cluster_input.summary
        recent_labels = labels[-RECENT_DOCUMENT_COUNT:]
        partition = StoryPartition(
            summary.ids,
            compute_group_modes(summary.rows(cluster_input.placement.ids), labels, len(summary.ids)),
            centroids=StoryCentroids.from_labels(self.space, rows, labels, weights, k),
            priors=ACTIVITY_PRIOR * np.bincount(recent_labels + 1, minlength=k + 1)[1:] / len(recent_labels),
            topics=result.partition,
        )
        reason = f"{result.reason} Grouping the documents into stories by their order gives {k}."
        hierarchy = result.hierarchy and replace(
            result.hierarchy, layers=[labels, *result.hierarchy.layers[result.hierarchy.index :]], index=0
        )
        return replace(result, partition=partition, reason=reason, memberships=None, hierarchy=hierarchy)

    def create_tracker(
        self, partition: Partition, cluster_input: SnapshotInput, labels: Ints, ids: dict[int, int]
    ) -> ClusterTracker:
        rows = self.space.encode_points(cluster_input.points)
        story_ids = [ids[index] for index in self.story_indices if index in ids]
        return StoryTracker.from_labels(self.space, rows, labels, cluster_input.sample.weights, story_ids)

    def _initialize_groups(self, topics: Ints) -> tuple[Ints, Bools, bool]:
        """Return each live document's group or -1, which groups are stories, and if `topics` are used."""
        tracker = self.previous_tracker
        if not isinstance(tracker, StoryTracker):
            return topics, np.zeros(topics.max() + 1, np.bool_), True
        ids = self.arrival_ids[self.live_rows]
        # If nearly every document was novel, the previous clusters give no baseline.
        burst_mask = _find_burst(ids < 0, min(tracker.novel_fraction, 0.5) + BURST_TOLERANCE)
        story_mask = np.isin(ids, tracker.story_ids) | burst_mask
        topic_mask = (ids >= 0) & ~story_mask
        are_topics_retained = topic_mask[-RECENT_DOCUMENT_COUNT:].mean() >= MIN_ACTIVE_FRACTION
        keys = np.where(story_mask, 2 * (ids + 1) + 1, 2 * (topics if are_topics_retained else ids))
        grouped_mask = story_mask | (topic_mask & (keys >= 0))
        if are_topics_retained:  # a topic that consists of a story's documents is that story
            story_fractions = np.bincount(topics + 1, story_mask) / np.maximum(np.bincount(topics + 1), 1)
            is_represented = (story_fractions[topics + 1] < 0.5)[topic_mask].mean() >= 0.5
            grouped_mask &= story_mask | (story_fractions[topics + 1] < 0.5) | (not is_represented)
        distinct_keys = np.unique(keys[grouped_mask])
        groups = np.where(grouped_mask, np.searchsorted(distinct_keys, keys), -1)
        return groups, distinct_keys % 2 == 1, bool(are_topics_retained)

    def _merge_unsupported_topics(
        self, rows: CsrMatrix, weights: Floats, groups: Ints, is_story: Bools
    ) -> Ints:
        """Merge all topics if they divide one story at random.

        Each document is labeled twice, by either half of its features. Only real topics make those agree.
        """
        members = np.flatnonzero(np.append(~is_story, False)[groups])
        topics, labels = np.unique(groups[members], return_inverse=True)
        if len(topics) < 2:
            return groups
        rows = rows.take_rows(members)
        halves = (rows._replace(values=rows.values * (rows.terms % 2 == parity)) for parity in (0, 1))
        first, second = (
            compute_held_out_similarities(self.space, half, labels, weights[members], len(topics))
            for half in halves
        )
        labeled_mask = first.any(axis=1) & second.any(axis=1)
        if labeled_mask.sum() < MIN_PART_DOCUMENTS:
            return groups
        agreement = compute_ari(first.argmax(axis=1)[labeled_mask], second.argmax(axis=1)[labeled_mask])
        return (
            np.where(np.isin(groups, topics), topics[0], groups) if agreement < MIN_HALF_AGREEMENT else groups
        )

    def _reassign_documents(self, rows: CsrMatrix, groups: Ints, weights: Floats) -> Ints:
        """Run one iteration of spherical k-means. A document that resembles no group stays where it is."""
        similarities = compute_held_out_similarities(self.space, rows, groups, weights, int(groups.max()) + 1)
        return np.where(similarities.max(axis=1) > 0, similarities.argmax(axis=1), groups)

    def _merge_parts(
        self, rows: CsrMatrix, weights: Floats, groups: Ints, is_story: Bools, topics: Ints
    ) -> tuple[Ints, Bools]:
        """Divide the stories by `topics`, and merge similar parts. Return labels, and which are stories."""
        stride = int(topics.max()) + 2
        keys = (groups + 1) * stride + np.where(is_story[groups], topics + 1, 0)
        _, key_indices, key_counts = np.unique(keys, return_inverse=True, return_counts=True)
        largest_keys = compute_group_modes(groups + 1, keys, len(is_story) + 1)[groups + 1]
        keys = np.where(key_counts[key_indices] >= MIN_PART_DOCUMENTS, keys, largest_keys)
        part_keys = np.unique(keys[groups >= 0])
        parts = np.where(groups >= 0, np.searchsorted(part_keys, keys), -1)
        part_groups = part_keys // stride - 1
        count = len(part_keys)

        sums = self.space.sum_groups(rows, parts, weights, count)[:, :count].astype(np.float64)
        products = sums.T @ sums
        # Without each document's product with itself, the norms are unbiased.
        self_products = np.bincount(parts + 1, weights**2 * rows.sum_per_row(rows.values**2), count + 1)[1:]
        products[np.diag_indices(count)] -= self_products
        sizes = np.bincount(parts + 1, minlength=count + 1)[1:]
        targets = np.arange(count)
        for is_within_stories in (True, False):
            while True:
                story_mask = is_story[part_groups]
                if is_within_stories:
                    thresholds = np.where(part_groups[:, None] == part_groups, MAX_SPLIT_SIMILARITY, np.inf)
                else:
                    has_story = story_mask[:, None] | story_mask
                    thresholds = np.where(has_story, MIN_MERGE_SIMILARITY, MIN_TOPIC_MERGE_SIMILARITY)
                norms = np.sqrt(np.maximum(products.diagonal(), 1e-6 * self_products + 1e-60))
                margins = products / np.outer(norms, norms) - thresholds
                is_active = targets == np.arange(count)
                margins[~np.triu(np.outer(is_active, is_active), 1)] = -np.inf
                pair = np.unravel_index(margins.argmax(), margins.shape)
                if margins[pair] < 0:
                    break
                source, target = sorted(pair, key=lambda part: sizes[part])
                products[target] += products[source]
                products[:, target] += products[:, source]
                sizes[target] += sizes[source]
                targets[targets == source] = target
        roots, labels = np.unique(targets, return_inverse=True)
        return np.append(labels, -1)[parts], is_story[part_groups[roots]]


def _find_burst(novel_mask: Bools, allowed_fraction: float) -> Bools:
    """Return the novel documents of the range in which they exceed `allowed_fraction` by the most."""
    totals = np.append(0, np.cumsum(novel_mask - allowed_fraction))
    excesses = totals - np.minimum.accumulate(totals)
    stop = int(excesses.argmax())
    burst_mask = np.zeros_like(novel_mask)
    if excesses[stop] >= MIN_BURST_EXCESS:
        start = int(totals[: stop + 1].argmin())
        burst_mask[start:stop] = novel_mask[start:stop]
    return burst_mask
