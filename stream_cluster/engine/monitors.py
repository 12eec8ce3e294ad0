"""Monitors that request an early snapshot: on concept drift, and on inactive clusters."""

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.decay import EXPIRY_HALF_LIVES
from stream_cluster.core.points import find_sorted_indices
from stream_cluster.core.schema import stored
from stream_cluster.engine.arrivals import ArrivalTracker
from stream_cluster.engine.learner import Learner
from stream_cluster.engine.schedule import NEVER
from stream_cluster.kinds.base import RecordEncoder
from stream_cluster.settings import ModelConfig
from stream_cluster.snapshot.result import Snapshot
from stream_connectors import Batch
from stream_connectors.schema import concat_batches

SAMPLES_PER_WINDOW = 256
"""A fixed sample makes the cost of a drift test independent of the window's length."""
WINDOWS_PER_SNAPSHOT_INTERVAL = 8
MIN_DRIFT_WINDOW_RECORDS = 500
"""A window must have more records than are sampled from it."""
MAX_REFERENCE_WINDOWS = 4
"""The reference histogram pools this many recent windows, to reduce its sampling noise."""
MAX_MONITORED_CLUSTERS = 14
"""The largest clusters have a histogram bin each. The others share one, so that bins are not sparse."""
DRIFT_TOLERANCE = 0.05
"""Page-Hinkley's delta: the fraction of records that may change bins without counting as drift."""
DRIFT_THRESHOLD = 0.15
"""Page-Hinkley's lambda: the accumulated excess over the tolerance that signals drift."""
MAX_DRIFT_MEASUREMENTS = 32
"""The detector is replayed over this many measurements, so that its own state need not be stored."""

MIN_CHECK_INTERVAL_RECORDS = 250
"""Each inactivity check ends a chunk, so more frequent ones would slow learning."""
CHECKS_PER_HALF_LIFE = 4
"""Frequent, since a stream may slow down, especially when a cluster stops."""


@stored("engine.drift_monitor")
class DriftMonitor:
    """Detects changes in the distribution of records over clusters.

    For each window of records it measures the total variation distance between the window's cluster
    histogram and that of the preceding windows, and applies the Page-Hinkley test to those measurements.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.window_end = 0
        self.sampled_rows = np.empty(0, np.int64)
        """The stream rows to sample in the window that ends at `window_end`."""
        self.sampled_records: list[pa.RecordBatch] = []
        self.reference_windows: list[pa.RecordBatch] = []
        self.measurements: list[float] = []
        self.detections: list[int] = []
        """The record counts at which drift was recently detected."""

    def get_window_end(self, records_read: int, snapshot_interval: int) -> int:
        """Return the record count at which the current window ends, opening a new window if necessary."""
        if self.window_end <= records_read:
            length = max(snapshot_interval // WINDOWS_PER_SNAPSHOT_INTERVAL, MIN_DRIFT_WINDOW_RECORDS)
            self.window_end = records_read + length
            rng = np.random.default_rng([self.seed, records_read])
            self.sampled_rows = records_read + np.sort(rng.choice(length, SAMPLES_PER_WINDOW, replace=False))
        return self.window_end

    def sample_records(self, chunk: Batch, first_row: int, encoder: RecordEncoder) -> None:
        start, stop = np.searchsorted(self.sampled_rows, [first_row, first_row + len(chunk)])
        indices = self.sampled_rows[start:stop] - first_row
        if chunk.rejects:
            indices = np.setdiff1d(indices, [reject.at for reject in chunk.rejects])
        if len(indices):
            self.sampled_records.append(encoder.truncate_records(chunk.records.take(indices)))

    def detect_drift(self, learner: Learner, snapshot: Snapshot) -> bool:
        """Close the current window, and return whether it signals drift."""
        if not self.sampled_records:
            return False
        window = concat_batches(self.sampled_records)
        self.sampled_records = []
        has_drifted = bool(self.reference_windows) and self._test_histograms(
            _compute_cluster_histogram(window, learner, snapshot),
            _compute_cluster_histogram(concat_batches(self.reference_windows), learner, snapshot),
            learner,
            snapshot,
        )
        self.reference_windows = _extend_references(self.reference_windows, window, has_drifted)
        return has_drifted

    def detect_tracked_drift(self, learner: Learner, snapshot: Snapshot, tracker: ArrivalTracker) -> bool:
        """Like `detect_drift`, from the exact counts of `tracker`, so that movement is not drift."""
        counts = tracker.window_counts
        tracker.window_counts = np.zeros_like(counts)
        has_drifted = bool(tracker.reference_counts) and self._test_histograms(
            counts, np.sum(tracker.reference_counts, axis=0), learner, snapshot
        )
        tracker.reference_counts = _extend_references(tracker.reference_counts, counts, has_drifted)
        return has_drifted

    def _test_histograms(self, window: Ints, reference: Ints, learner: Learner, snapshot: Snapshot) -> bool:
        distance = _compute_excess_total_variation(window, reference)
        self.measurements = [*self.measurements, distance][-MAX_DRIFT_MEASUREMENTS:]
        if not _has_mean_increased(self.measurements):
            return False
        self.measurements = []
        self.detections = [*self.get_detections_after(snapshot.records.read), learner.records_read]
        return True

    def get_detections_after(self, record_count: int) -> list[int]:
        return [detection for detection in self.detections if detection > record_count]


def _extend_references[Window](references: list[Window], window: Window, has_drifted: bool) -> list[Window]:
    # A window that signals drift may hold records from before the change, so it cannot be a reference.
    return [] if has_drifted else [*references, window][-MAX_REFERENCE_WINDOWS:]


def _label_records(records: pa.RecordBatch, learner: Learner, snapshot: Snapshot) -> tuple[Ints, Floats]:
    points = learner.encoder.encode_records(records, learn=False).points
    return snapshot.label_points(points, lambda: learner.place_points(points))


def _compute_cluster_histogram(records: pa.RecordBatch, learner: Learner, snapshot: Snapshot) -> Ints:
    """Count noise and anomalies in bin 0, unmonitored clusters in bin 1, and monitored ones from bin 2."""
    labels, scores = _label_records(records, learner, snapshot)
    monitored_clusters = snapshot.clusters[:MAX_MONITORED_CLUSTERS]
    monitored_ids = np.sort(np.array([cluster.id for cluster in monitored_clusters], np.int64))
    anomalous_mask = (labels < 0) | (scores > snapshot.tracking_state.anomaly_threshold)
    bins = np.where(anomalous_mask, 0, find_sorted_indices(monitored_ids, labels) + 2)
    return np.bincount(bins, minlength=MAX_MONITORED_CLUSTERS + 2)


def _compute_excess_total_variation(first: Ints, second: Ints) -> float:
    """Return the total variation distance of two histograms, minus its expectation under sampling noise."""
    if not (first.sum() and second.sum()):
        return 0.0
    pooled = (first + second) / (first.sum() + second.sum())
    null_expectation = np.sqrt(2 / np.pi * pooled * (1 - pooled) * (1 / first.sum() + 1 / second.sum()))
    return float((np.abs(first / first.sum() - second / second.sum()) - null_expectation).sum() / 2)


def _has_mean_increased(measurements: list[float]) -> bool:
    """Apply the Page-Hinkley test to `measurements`, starting from a mean of zero."""
    # The test cannot fire below this bound, and river.drift takes a second to import.
    if sum(max(measurement - DRIFT_TOLERANCE, 0) for measurement in measurements) < DRIFT_THRESHOLD:
        return False
    from river.drift import PageHinkley

    detector = PageHinkley(min_instances=1, delta=DRIFT_TOLERANCE, threshold=DRIFT_THRESHOLD, mode="up")
    for measurement in [0.0] * MAX_DRIFT_MEASUREMENTS + measurements:
        detector.update(max(measurement, 0.0))
        if detector.drift_detected:
            return True
    return False


@stored("engine.inactivity_monitor")
class InactivityMonitor:
    """Detects clusters that have had no record for `EXPIRY_HALF_LIVES`.

    Checks run at record counts that are independent of batch boundaries. Times are in half-lives.
    """

    def __init__(self, config: ModelConfig) -> None:
        is_enabled = config.half_life and not config.snapshot_every
        self.next_check_at = MIN_CHECK_INTERVAL_RECORDS if is_enabled else NEVER
        self.previous_check_at = 0
        self.previous_check_time = 0.0
        self.records_per_half_life = 0
        """Estimated between the two latest checks."""
        self.earliest_expiry_time = 0.0
        """No cluster can expire before this time, so earlier checks skip labeling the sample."""

    def detect_inactive_cluster(self, learner: Learner, snapshot: Snapshot | None) -> bool:
        """Schedule the next check, and return whether a cluster of `snapshot` has expired."""
        half_life = learner.config.half_life
        assert half_life
        elapsed = learner.event_clock.elapsed_seconds if half_life.is_duration else learner.records_read
        now = elapsed / half_life.amount
        self._schedule_next_check(learner.records_read, now)
        if not snapshot or now < self.earliest_expiry_time:
            return False
        inactive_time = _compute_max_inactive_time(learner, snapshot)
        if inactive_time < EXPIRY_HALF_LIVES:
            self.earliest_expiry_time = now + (EXPIRY_HALF_LIVES - inactive_time)
            return False
        self.earliest_expiry_time = now + learner.kind.snapshot_policy.inactivity_recheck_half_lives
        return True

    def _schedule_next_check(self, records_read: int, now: float) -> None:
        previous_interval = records_read - self.previous_check_at
        self.records_per_half_life = round(previous_interval / max(now - self.previous_check_time, 1e-9)) + 1
        self.previous_check_at = records_read
        self.previous_check_time = now
        interval = min(self.records_per_half_life // CHECKS_PER_HALF_LIFE, 2 * previous_interval)
        self.next_check_at = records_read + max(interval, MIN_CHECK_INTERVAL_RECORDS)


def _compute_max_inactive_time(learner: Learner, snapshot: Snapshot) -> float:
    """Return the largest age of any cluster's newest sampled record, capped at `EXPIRY_HALF_LIVES`."""
    sample = learner.sampler.get_sample()
    assert sample.ages is not None
    recent_rows = np.flatnonzero(sample.ages < EXPIRY_HALF_LIVES)
    labels, _ = _label_records(sample.records.take(recent_rows), learner, snapshot)
    ids = np.sort(np.array([cluster.id for cluster in snapshot.clusters], np.int64))
    inactive_times = np.full(len(ids) + 1, float(EXPIRY_HALF_LIVES))  # the final entry collects noise
    np.minimum.at(inactive_times, find_sorted_indices(ids, labels), sample.ages[recent_rows])
    return float(inactive_times[:-1].max(initial=0))
