"""The record counts at which snapshots start and take effect."""

from stream_cluster.core.schema import stored
from stream_cluster.kinds.base import Kind, SnapshotPolicy
from stream_cluster.settings import ModelConfig
from stream_cluster.snapshot.clustering import WARM_UP_SNAPSHOTS, has_warm_up

NEVER = 1 << 62
"""A record count that no stream reaches."""
MIN_INTERVAL_RECORDS = 1000
"""The shortest automatic interval, which bounds the cost of snapshots per record."""
MIN_BACKGROUND_INTERVAL_RECORDS = 1 << 15
"""Fewer records than this are learned too quickly to overlap usefully with a background snapshot."""
GROWTH_FACTOR = 4
"""By default each snapshot covers this many times the records of the previous, so their cost is amortized."""
HALF_LIVES_PER_INTERVAL = 2
"""Under decay, intervals are short, since a cluster that appears and expires within one is never reported."""
STATIONARY_INTERVAL_DIVISOR = 4
"""Under decay, the interval may grow to the number of records since the last drift, divided by this."""
MIN_DOUBLING_RECORDS = 20_000
"""An `ArrivalTracker` requests the snapshots that matter, so regular ones are rare: the stream grows by half
between two, and from this length on it doubles."""
DRIFT_DELAY_DIVISOR = 16
"""A snapshot follows drift by the interval divided by this, so that it has records from after the change."""


@stored("engine.schedule")
class Schedule:
    """Regular snapshots at fixed or growing intervals, and early ones after drift. Units are records."""

    def __init__(self, config: ModelConfig) -> None:
        interval = config.snapshot_every
        half_life = config.half_life
        self.fixed_interval = int(interval.amount) if interval and not interval.is_duration else 0
        self.is_time_scheduled = bool(interval and interval.is_duration)
        self.half_life_records = int(half_life.amount) if half_life and not half_life.is_duration else 0
        """For a half-life in event time, `update_half_life` supplies an estimate."""
        self.has_timed_half_life = bool(half_life and half_life.is_duration)
        self.on_arrival = config.on_arrival
        self.first_snapshot_at = SnapshotPolicy().first_snapshot_record_count
        self.has_warm_up = False
        self.is_tracked = False
        self.last_drift_at = 0
        self.early_snapshot_at = 0
        """The due count of the latest snapshot that drift requested."""
        self.previous_snapshot_at = 0
        self.next_snapshot_at = 0

    def configure_for_kind(self, kind: Kind, config: ModelConfig, is_tracked: bool) -> None:
        self.first_snapshot_at = kind.snapshot_policy.first_snapshot_record_count
        self.has_warm_up = has_warm_up(kind, config)
        self.is_tracked = is_tracked

    def get_next_snapshot_at(self, records_read: int) -> int:
        self._advance_to(records_read)
        if self.early_snapshot_at > records_read:
            return min(self.next_snapshot_at, self.early_snapshot_at)
        return self.next_snapshot_at

    def get_interval(self, records_read: int) -> int:
        """Return the approximate current number of records between snapshots."""
        self._advance_to(records_read)
        interval = self.next_snapshot_at - self.previous_snapshot_at
        return min(interval, MIN_BACKGROUND_INTERVAL_RECORDS) if self.is_time_scheduled else interval

    def get_apply_delay(self, records_read: int) -> int:
        """Return after how many further records a snapshot that starts now takes effect."""
        interval = self.get_next_snapshot_at(records_read) - records_read
        is_urgent = self.is_tracked or records_read == self.early_snapshot_at
        return 0 if is_urgent or interval < MIN_BACKGROUND_INTERVAL_RECORDS else interval // 2

    def schedule_early_snapshot(self, records_read: int) -> None:
        """React to drift: under decay, advance the next snapshot; otherwise add at most one per interval."""
        self.last_drift_at = records_read
        delay = max(self.get_interval(records_read) // DRIFT_DELAY_DIVISOR, MIN_INTERVAL_RECORDS // 2)
        earliest = records_read + delay
        if self.half_life_records and not (self.fixed_interval or self.is_tracked):
            regular = self.previous_snapshot_at + self._compute_interval(records_read)
            self.next_snapshot_at = min(self.next_snapshot_at, max(earliest, regular))
        elif (
            self.early_snapshot_at <= self.previous_snapshot_at
            and earliest + MIN_INTERVAL_RECORDS <= self.next_snapshot_at
        ):
            self.early_snapshot_at = earliest

    def update_half_life(self, records_read: int, records_per_half_life: int) -> None:
        """Record the latest length in records of a half-life that is given in event time."""
        self._advance_to(records_read)
        if self.has_timed_half_life:
            self.half_life_records = records_per_half_life
            regular = self.previous_snapshot_at + self._compute_interval(self.previous_snapshot_at)
            self.next_snapshot_at = min(self.next_snapshot_at, max(records_read + 1, regular))

    def _advance_to(self, records_read: int) -> None:
        if self.fixed_interval:
            self.previous_snapshot_at = records_read // self.fixed_interval * self.fixed_interval
            self.next_snapshot_at = self.previous_snapshot_at + self.fixed_interval
            if self.has_warm_up and records_read < WARM_UP_SNAPSHOTS[-1]:
                self.next_snapshot_at = records_read + self._compute_interval(records_read)
        while self.next_snapshot_at <= records_read:
            self.previous_snapshot_at = self.next_snapshot_at
            self.next_snapshot_at += self._compute_interval(self.next_snapshot_at)

    def _compute_interval(self, records_read: int) -> int:
        if self.has_warm_up and records_read < WARM_UP_SNAPSHOTS[-1]:
            return next(count for count in WARM_UP_SNAPSHOTS if count > records_read) - records_read
        if self.is_tracked and not self.is_time_scheduled:
            decay_interval = HALF_LIVES_PER_INTERVAL * self.half_life_records
            if records_read >= MIN_DOUBLING_RECORDS:
                return records_read
            return max(min(max(decay_interval, records_read // 2), records_read), MIN_INTERVAL_RECORDS)
        if self.on_arrival and not records_read:
            return MIN_INTERVAL_RECORDS
        if self.on_arrival:
            interval = records_read
        else:
            interval = (GROWTH_FACTOR - 1) * records_read or self.first_snapshot_at
        if not self.half_life_records or self.is_time_scheduled:
            return interval
        decay_interval = max(
            HALF_LIVES_PER_INTERVAL * self.half_life_records,
            MIN_INTERVAL_RECORDS,
            (records_read - self.last_drift_at) // STATIONARY_INTERVAL_DIVISOR,
        )
        return min(interval, decay_interval)
