"""The timer that says when a snapshot or a checkpoint is due."""

import time

from stream_cluster.option_values import CountOrDuration

DEFAULT_INTERVAL_SECONDS = 5.0
MAX_INTERVAL_SECONDS = 60.0
"""The bounds of the interval when the user sets none."""
MIN_EARLY_INTERVAL_SECONDS = 0.25
MAX_BURST_TOKENS = 30
"""How many early runs may follow each other before the rate falls to one per default interval."""


class IntervalTimer:
    """Times a periodic task.

    With `interval` None, the default interval grows, up to `MAX_INTERVAL_SECONDS`, to keep the task within
    `max_time_fraction` of the wall time.
    """

    def __init__(self, interval: CountOrDuration | None, records_read: int, max_time_fraction: float) -> None:
        self.interval = interval
        self.max_time_fraction = max_time_fraction
        self.reset_time = time.monotonic()
        self.records_at_start = records_read
        self.duration_seconds = 0.0
        self.burst_tokens = float(MAX_BURST_TOKENS)

    def is_due(self, records_read: int) -> bool:
        if self.interval is None:
            return self._elapsed_seconds >= max(
                DEFAULT_INTERVAL_SECONDS,
                self.duration_seconds,
                min(self.duration_seconds / self.max_time_fraction, MAX_INTERVAL_SECONDS),
            )
        if self.interval.is_duration:
            return self._elapsed_seconds >= self.interval.amount
        return records_read // self.interval.amount > self.records_at_start // self.interval.amount

    def is_early_run_allowed(self) -> bool:
        """Whether the task may run before it is due, to reduce latency. A token bucket limits such runs."""
        min_interval = max(
            MIN_EARLY_INTERVAL_SECONDS,
            min(self.duration_seconds / self.max_time_fraction, self.duration_seconds + 1),
        )
        return self._elapsed_seconds >= min_interval and self._available_tokens >= 1

    def grant_early_run(self) -> None:
        """Allow one early run even if the token bucket is empty. The minimum interval still applies."""
        self.burst_tokens = max(self.burst_tokens, 1.0)

    def record_start(self, records_read: int) -> None:
        self.burst_tokens = max(self._available_tokens - 1, 0)
        self.reset_time = time.monotonic()
        self.records_at_start = records_read

    def record_end(self) -> None:
        # The estimate at most doubles, so that one slow run, as when kernels compile, has little effect.
        self.duration_seconds = min(self._elapsed_seconds, 2 * self.duration_seconds + 0.1)
        self.reset_time = time.monotonic()

    @property
    def _available_tokens(self) -> float:
        return min(self.burst_tokens + self._elapsed_seconds / DEFAULT_INTERVAL_SECONDS, MAX_BURST_TOKENS)

    @property
    def _elapsed_seconds(self) -> float:
        return time.monotonic() - self.reset_time
