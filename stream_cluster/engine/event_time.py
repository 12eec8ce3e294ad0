"""Parse the time column, and derive from it a monotonic clock for decay."""

import math

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from stream_cluster.core.arrays import Floats
from stream_cluster.core.schema import stored
from stream_cluster.errors import InputError
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.columns import get_column, is_numeric_type
from stream_connectors import CRAWLED_COLUMN
from stream_connectors.formats import timestamps

MAX_QUOTED_CHARS = 60
"""Of a value in an error message."""


@stored("engine.event_time_parser")
class EventTimeParser:
    """Parses the time column. `column_name` is empty if the stream has none."""

    def __init__(self, config: ModelConfig, initial_records: pa.RecordBatch) -> None:
        has_crawl_time = CRAWLED_COLUMN in initial_records.schema.names and pa.types.is_timestamp(
            initial_records[CRAWLED_COLUMN].type
        )
        self.column_name = config.time or (CRAWLED_COLUMN if has_crawl_time else "")
        self.day_first = config.date_order == "dmy"
        if not config.time:
            return
        values = get_column(initial_records, self.column_name).drop_null()
        if not (config.date_order or is_numeric_type(values.type) or pa.types.is_temporal(values.type)):
            self.day_first = self._detect_day_first([str(value).strip() for value in values.to_pylist()])
        if len(values) and np.isnan(self.parse_seconds(initial_records)).all():
            raise InputError(
                f"--time {self.column_name}: {str(values[0])[:MAX_QUOTED_CHARS]!r} is not a time"
            )

    def _detect_day_first(self, texts: list[str]) -> bool:
        day_first = timestamps.infer_day_first(texts)
        if day_first is None:
            raise InputError(
                f"--time {self.column_name}: {texts[0][:MAX_QUOTED_CHARS]!r} may have the day or the month "
                "first: specify --date-order dmy or --date-order mdy"
            )
        return day_first

    def parse_seconds(self, records: pa.RecordBatch) -> Floats:
        """Return each record's time in seconds since the Unix epoch, or NaN."""
        return timestamps.convert_to_epoch_seconds(get_column(records, self.column_name), self.day_first)


@stored("engine.event_clock")
class EventClock:
    """Seconds of event time since the start of the stream: the running maximum of a sliding minimum.

    It never decreases. A jump must last for `JUMP_RECORD_COUNT` records, so that a few timestamps in the
    future cannot advance it.
    """

    CONFIRMATION_RECORD_COUNT = 3
    """The clock reaches a time once this many consecutive records have reached it."""
    JUMP_RECORD_COUNT = 32
    SCAN_RECORD_COUNT = 4096
    """Bounds the work that a jump wastes."""

    def __init__(self) -> None:
        self.recent_timestamps = np.empty(0)
        self.start_timestamp = math.nan
        self.elapsed_seconds = 0.0
        self.jump_length = 0
        """The number of consecutive records so far that lie beyond a jump."""
        self.confirmed_count = 0

    def advance_time(self, event_times: Floats, max_step: float = math.inf) -> Floats:
        """Return the clock's value at each record. `event_times` are epoch seconds, or NaN.

        A step of more than `max_step` seconds is a jump.
        """
        timed_rows = np.flatnonzero(np.isfinite(event_times))
        valid_times = np.concatenate([self.recent_timestamps, event_times[timed_rows]])
        elapsed = np.full(len(event_times), self.elapsed_seconds)
        if len(valid_times) >= self.CONFIRMATION_RECORD_COUNT:
            confirmed = sliding_window_view(valid_times, self.CONFIRMATION_RECORD_COUNT).min(axis=1)
            elapsed[timed_rows[len(timed_rows) - len(confirmed) :]] = self._follow_times(confirmed, max_step)
        self.recent_timestamps = valid_times[1 - self.CONFIRMATION_RECORD_COUNT :].copy()
        return np.maximum.accumulate(elapsed)

    def _follow_times(self, times: Floats, max_step: float) -> Floats:
        if math.isnan(self.start_timestamp):
            self.start_timestamp = float(times[0])
        elapsed = np.empty(len(times))
        index = 0
        while index < len(times):
            if self.confirmed_count > self.JUMP_RECORD_COUNT and not self.jump_length:
                offsets = times[index : index + self.SCAN_RECORD_COUNT] - self.start_timestamp
                running_max = np.maximum.accumulate(np.append(self.elapsed_seconds, offsets))
                length = int(np.argmax(np.append(np.diff(running_max) > max_step, True)))
                elapsed[index : index + length] = running_max[1 : length + 1]
                self.elapsed_seconds = float(running_max[length])
                index += length
                if length == len(offsets):
                    continue
            self._follow_time(float(times[index]), max_step)
            elapsed[index] = self.elapsed_seconds
            index += 1
        return elapsed

    def _follow_time(self, time: float, max_step: float) -> None:
        if self.confirmed_count <= self.JUMP_RECORD_COUNT:
            self.confirmed_count += 1
            if time < self.start_timestamp - max_step:  # the stream began with times in the future
                self.start_timestamp = time - self.elapsed_seconds
        offset = time - self.start_timestamp
        self.jump_length = self.jump_length + 1 if offset - self.elapsed_seconds > max_step else 0
        if self.jump_length in (0, self.JUMP_RECORD_COUNT):
            self.elapsed_seconds = max(self.elapsed_seconds, offset)
            self.jump_length = 0
