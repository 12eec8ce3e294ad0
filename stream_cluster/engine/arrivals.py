"""Under a half-life, label and count every record as it arrives, and decide when a snapshot is needed."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints, concatenate_tables, select_rows
from stream_cluster.core.decay import EXPIRY_HALF_LIVES
from stream_cluster.core.labels import apply_known_labels
from stream_cluster.core.points import Placement, Points, find_sorted_indices
from stream_cluster.core.schema import stored
from stream_cluster.engine.label_log import MISSING_ID, LabelLog
from stream_cluster.engine.learner import Learner, LearnResult, PreparedBatch
from stream_cluster.kinds.drift import ClusterTracker, TrackedLabels
from stream_cluster.snapshot.arrivals import Arrivals, move_counts
from stream_cluster.snapshot.result import Snapshot
from stream_cluster.tabular.columns import encode_classes

MAX_LABEL_CHUNKS = 128
MIN_PRUNED_LABELS = 1 << 16
"""The labels of records that the sample has evicted are dropped once there are this many of them."""

MIN_CHECK_INTERVAL_RECORDS = 20
MAX_CHECK_INTERVAL_RECORDS = 4000
STREAM_INTERVAL_DIVISOR = 400
STEADY_INTERVAL_DIVISOR = 64
"""Each check ends a chunk, so the interval grows with the stream, and with the records since a request."""
NOVELTY_BASELINE_FACTOR = 1.5
NOVELTY_TOLERANCE = 0.01
"""The CUSUM of novel records allows this multiple of the snapshot's own fraction, plus this fraction."""
NOVELTY_THRESHOLD = 12
"""The excess of novel records that requests a snapshot: enough of them to form a cluster."""
MAX_SMALL_CLUSTER_SIZE = 100
SMALL_CLUSTER_GROWTH = 4
"""A small cluster is fitted again once it has grown by this factor."""
MAX_SNAPSHOT_TOKENS = 10.0
TOKENS_PER_STREAM_LENGTH = 32
MAX_RECORDS_PER_TOKEN = 20_000
"""A token bucket limits the requested snapshots. It refills more slowly as the stream grows."""


@stored("engine.arrival_labels")
class _Labels(NamedTuple):
    rows: Ints
    ids: Ints
    novel_mask: Bools


@stored("engine.arrival_tracker")
class ArrivalTracker:
    """Every record has one label: that of the last snapshot that sampled it alive, or else that on arrival.

    Arrays by cluster are parallel to `cluster_ids`, with a last entry for noise. Times are in half-lives.
    """

    def __init__(self, has_label_log: bool) -> None:
        self.tracker: ClusterTracker | None = None
        self.cluster_ids = np.empty(0, np.int64)
        self.latest_time = 0.0
        self.last_times = np.zeros(1)
        """When each cluster last had a record that was not novel."""
        self.remaining_counts = np.full(1, np.inf)
        """The records that each small cluster may receive before it is fitted again."""
        self.window_counts = np.zeros(1, np.int64)
        self.reference_counts: list[Ints] = []
        """The `window_counts` of the drift monitor's previous windows."""
        self.sizes: dict[int, int] = {}
        self.labels: list[_Labels] = []
        """In stream order. They cover at least the sampled records."""
        self.retained_label_count = 0
        self.pinned_rows = np.empty(0, np.int64)
        """The rows that a pending snapshot will relabel."""
        self.label_log = LabelLog() if has_label_log else None
        self.next_check_at = MIN_CHECK_INTERVAL_RECORDS
        self.last_request_at = 0
        self.unchecked_count = 0
        self.unchecked_novel_count = 0
        self.novelty_excess = 0.0
        self.snapshot_tokens = MAX_SNAPSHOT_TOKENS

    def track_records(
        self, learner: Learner, snapshot: Snapshot | None, result: LearnResult
    ) -> tuple[Ints, Floats]:
        """Label and count the chunk that `learner` has just learned. Return the ids and the scores."""
        prepared = result.prepared
        first_row = learner.records_read - len(prepared.batch)
        rows = first_row + prepared.valid_rows
        ids, scores, novel_mask = self._track_points(
            snapshot, prepared.points, lambda: result.placement, True
        )
        if len(rows):
            if snapshot and (known_column := learner.config.known):
                classes, class_names = encode_classes(prepared.batch.records, known_column)
                cluster_names = snapshot.tracking_state.cluster_names
                ids = apply_known_labels(ids, classes[prepared.valid_rows], class_names, cluster_names)
            assert result.decay_times is not None
            times = result.decay_times / learner.sampler.half_life
            clusters = self._count_records(ids, novel_mask, times, not learner.config.no_noise)
            ids = np.append(self.cluster_ids, -1)[clusters]
            self.labels.append(_Labels(rows, ids, novel_mask))
            self._prune_labels(learner)
        if self.label_log:
            self.label_log.add_rows(prepared.batch.partition, first_row, len(prepared.batch))
            self.label_log.write_labels(rows, ids, scores)
        return ids, scores

    def predict_labels(
        self, snapshot: Snapshot, points: Points, place: Callable[[], Placement]
    ) -> tuple[Ints, Floats]:
        """Label `points` by where the clusters are now, without learning them."""
        ids, scores, _ = self._track_points(snapshot, points, place, False)
        expired_ids = self.cluster_ids[self.latest_time - self.last_times[:-1] >= EXPIRY_HALF_LIVES]
        return np.where(np.isin(ids, expired_ids), -1, ids), scores

    def restore_labels(self, prepared: PreparedBatch, partition_row: int, ids: Ints, scores: Floats) -> None:
        """Overwrite `ids` and `scores` with what the log has for a batch that starts at `partition_row`."""
        if self.label_log:
            partition_rows = partition_row + prepared.valid_rows
            logged_ids, logged_scores = self.label_log.read_labels(prepared.batch.partition, partition_rows)
            logged_mask = logged_ids != MISSING_ID
            np.copyto(ids, logged_ids, where=logged_mask)
            np.copyto(scores, logged_scores, where=logged_mask)

    def collect_arrivals(self, learner: Learner, is_background: bool) -> Arrivals:
        labels = concatenate_tables(*self.labels)
        rows = learner.sampler.get_sample().rows
        if is_background:
            self.pinned_rows = rows
        indices = np.searchsorted(labels.rows, rows)
        return Arrivals(labels.ids[indices], labels.novel_mask[indices], dict(self.sizes))

    def with_snapshot(self, learner: Learner, snapshot: Snapshot) -> ArrivalTracker:
        """Return a copy that continues from `snapshot`. A preview must not change this object."""
        state = snapshot.tracking_state
        result = copy.copy(self)
        result.tracker = copy.deepcopy(state.tracker)
        result.cluster_ids = np.sort(np.array([cluster.id for cluster in snapshot.clusters], np.int64))
        result.label_log = self.label_log and self.label_log.copy_log()
        result.labels = [concatenate_tables(*self.labels)]
        assert state.live_labels
        result._relabel_records(*state.live_labels)

        # The records that arrived while a background snapshot ran show where its clusters are by now.
        sample = learner.sampler.get_sample()
        assert sample.ages is not None
        if len(later_rows := np.flatnonzero(sample.rows >= snapshot.records.read)):
            points = learner.encoder.encode_records(sample.records.take(later_rows), learn=False).points
            labels = result._track_points(snapshot, points, lambda: learner.place_points(points), True)
            result._relabel_records(sample.rows[later_rows], labels)
        listed_ids = {cluster.id for cluster in (*snapshot.clusters, *snapshot.ended)}
        result.sizes = {i: size for i, size in result.sizes.items() if i in listed_ids}

        cluster_count = len(result.cluster_ids)
        (all_labels,) = result.labels
        sample_labels = select_rows(all_labels, np.searchsorted(all_labels.rows, sample.rows))
        clusters = find_sorted_indices(
            result.cluster_ids, np.where(sample_labels.novel_mask, -1, sample_labels.ids)
        )
        previous_clusters = np.append(find_sorted_indices(self.cluster_ids, result.cluster_ids), -1)
        result.last_times = np.where(previous_clusters >= 0, self.last_times[previous_clusters], -np.inf)
        np.maximum.at(result.last_times, clusters, self.latest_time - sample.ages)
        result.last_times[np.isinf(result.last_times)] = self.latest_time
        sizes = np.array([*(result.sizes.get(i, 0) for i in result.cluster_ids.tolist()), np.inf])
        result.remaining_counts = np.where(
            sizes < MAX_SMALL_CLUSTER_SIZE,
            np.maximum((SMALL_CLUSTER_GROWTH - 1) * sizes, NOVELTY_THRESHOLD),
            np.inf,
        )
        if np.array_equal(result.cluster_ids, self.cluster_ids):
            result.window_counts = self.window_counts.copy()
        else:
            result.window_counts = np.zeros(cluster_count + 1, np.int64)
            result.reference_counts = []
        result.pinned_rows = np.empty(0, np.int64)
        result.unchecked_count = 0
        result.unchecked_novel_count = 0
        result.novelty_excess = 0.0
        return result

    def check_clusters(self, records_read: int) -> bool:
        """Schedule the next check, and return whether a snapshot is needed and the rate limit allows it."""
        interval = self._schedule_check(records_read)
        refill = interval / min(records_read / TOKENS_PER_STREAM_LENGTH, MAX_RECORDS_PER_TOKEN)
        self.snapshot_tokens = min(self.snapshot_tokens + refill, MAX_SNAPSHOT_TOKENS)
        if self.tracker is None:
            return False
        allowed_fraction = NOVELTY_BASELINE_FACTOR * self.tracker.novel_fraction + NOVELTY_TOLERANCE
        allowed_count = allowed_fraction * self.unchecked_count
        # The expected count also has Poisson noise.
        excess = self.unchecked_novel_count - allowed_count - np.sqrt(allowed_count)
        self.novelty_excess = max(self.novelty_excess + float(excess), 0.0)
        self.unchecked_count = 0
        self.unchecked_novel_count = 0
        is_needed = self.snapshot_tokens >= 1 and (
            self.novelty_excess >= NOVELTY_THRESHOLD
            or (self.latest_time - self.last_times[:-1] >= EXPIRY_HALF_LIVES).any()
            or (self.remaining_counts <= 0).any()
            or self.tracker.is_outdated
        )
        if is_needed:
            self.snapshot_tokens -= 1
            self.last_request_at = records_read
            self._schedule_check(records_read)
        return bool(is_needed)

    def _schedule_check(self, records_read: int) -> int:
        """Return the number of records until the next check."""
        steady_count = records_read - self.last_request_at
        interval = max(records_read // STREAM_INTERVAL_DIVISOR, steady_count // STEADY_INTERVAL_DIVISOR)
        interval = min(max(interval, MIN_CHECK_INTERVAL_RECORDS), MAX_CHECK_INTERVAL_RECORDS)
        self.next_check_at = records_read + interval
        return interval

    def _track_points(
        self, snapshot: Snapshot | None, points: Points, place: Callable[[], Placement], learn: bool
    ) -> TrackedLabels:
        if snapshot and self.tracker and len(points):
            labels = self.tracker.track_points(points, lambda: snapshot.label_points(points, place), learn)
            if snapshot.partition.fallback and (noise_mask := labels.ids < 0).any():
                labels.ids[noise_mask] = snapshot.label_points(points, place)[0][noise_mask]
            return labels
        return TrackedLabels(np.full(len(points), -1), np.zeros(len(points)), np.ones(len(points), np.bool_))

    def _count_records(self, ids: Ints, novel_mask: Bools, times: Floats, allows_noise: bool) -> Ints:
        """Return each record's index in `cluster_ids`. One of an expired cluster is novel, and noise."""
        clusters = find_sorted_indices(self.cluster_ids, ids)
        self.latest_time = float(times[-1])
        for cluster in np.flatnonzero(self.latest_time - self.last_times[:-1] >= EXPIRY_HALF_LIVES):
            members = np.flatnonzero(clusters == cluster)
            activity = np.where(novel_mask[members], -np.inf, times[members])
            last_times = np.maximum.accumulate(np.append(self.last_times[cluster], activity))[:-1]
            is_expired = np.logical_or.accumulate(times[members] - last_times >= EXPIRY_HALF_LIVES)
            novel_mask[members[is_expired]] = True
            clusters[members[is_expired & allows_noise]] = -1
        novel_mask |= clusters < 0
        self.last_times[np.where(novel_mask, -1, clusters)] = times
        counts = np.bincount(clusters % len(self.last_times), minlength=len(self.last_times))
        self.remaining_counts -= counts
        self.window_counts += counts
        for cluster in np.flatnonzero(counts[:-1]):
            cluster_id = int(self.cluster_ids[cluster])
            self.sizes[cluster_id] = self.sizes.get(cluster_id, 0) + int(counts[cluster])
        self.unchecked_count += len(ids)
        self.unchecked_novel_count += int(np.count_nonzero(novel_mask))
        return clusters

    def _relabel_records(self, rows: Ints, new_labels: TrackedLabels) -> None:
        (labels,) = self.labels
        indices = np.searchsorted(labels.rows, rows)
        self.sizes = move_counts(self.sizes, labels.ids[indices], new_labels.ids)
        labels.ids[indices] = new_labels.ids
        labels.novel_mask[indices] = new_labels.novel_mask
        if self.label_log:
            self.label_log.write_labels(rows, new_labels.ids, new_labels.scores)

    def _prune_labels(self, learner: Learner) -> None:
        label_count = sum(len(labels.rows) for labels in self.labels)
        if (
            len(self.labels) > MAX_LABEL_CHUNKS
            or label_count > 2 * self.retained_label_count + MIN_PRUNED_LABELS
        ):
            labels = concatenate_tables(*self.labels)
            rows = np.concatenate([chunk.rows for chunk in learner.sampler.chunks])
            self.labels = [select_rows(labels, np.isin(labels.rows, np.append(rows, self.pinned_rows)))]
            self.retained_label_count = len(self.labels[0].rows)
