"""Exponential decay of weights by a half-life, and expiry of inactive clusters.

The functions are plain arithmetic, so a kernel can call them after `kernels.jit.inline(function)`.
"""

import math
from datetime import datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats
from stream_cluster.core.schema import stored
from stream_cluster.core.validation import as_vector, parse_argument
from stream_cluster.errors import InputError
from stream_cluster.option_values import CountOrDuration, parse_count_or_duration, parse_positive_float
from stream_connectors.formats.timestamps import convert_to_epoch_seconds

EXPIRY_HALF_LIVES = 7
"""A sampled record of this age, at under 1% of its weight, is excluded from clustering."""
LEAF_EXPIRY_HALF_LIVES = 8
"""Inactivity after which a COBWEB leaf, a document leaf or a log template is removed from its model."""
MICRO_CLUSTER_EXPIRY_HALF_LIVES = 9
"""The same for a micro-cluster. Both exceed `EXPIRY_HALF_LIVES`, so a model outlasts its sampled records."""


HalfLife = float | str | timedelta | CountOrDuration | None
"""A number of records, or a duration such as "2h"."""


def compute_decay_factor[Elapsed: (float, Floats)](elapsed: Elapsed, half_life: float) -> Elapsed:
    """Return 2^(-elapsed / half_life). `elapsed` may be negative, and `half_life` infinite."""
    return 2.0 ** (-elapsed / half_life)  # type: ignore[no-any-return]


def compute_expiry_time(now: float, half_life: float, expiry_half_lives: float) -> float:
    """Return the cutoff: whatever received its last record before this time has expired."""
    return now - expiry_half_lives * half_life


@stored("decay_clock")
class DecayClock:
    """A parsed half-life, and the latest event time that a model has received."""

    def __init__(self, half_life: HalfLife) -> None:
        self.half_life: CountOrDuration | None = None
        if isinstance(half_life, Real):
            self.half_life = CountOrDuration(parse_argument("half_life", half_life, parse_positive_float))
        elif half_life is not None:
            self.half_life = parse_argument("half_life", half_life, parse_count_or_duration)
        self.half_life_argument = self.half_life if isinstance(half_life, timedelta) else half_life
        """The constructor's argument, in a serializable form."""
        self.half_life_length = float(self.half_life.amount) if self.half_life else math.inf
        """In records or seconds; infinite without decay."""
        self.is_time_based = bool(self.half_life and self.half_life.is_duration)
        self.latest_time = math.nan

    def resolve_times(self, times: Any, row_count: int) -> Floats | None:
        """Return non-decreasing epoch seconds for `row_count` records, or None unless `is_time_based`.

        A late or missing time is replaced by the latest time so far.
        """
        if not self.is_time_based:
            if times is not None:
                raise InputError(
                    f'times need a duration as half_life, such as "2h", got {self.half_life_argument!r}'
                )
            return None
        if times is None:
            raise InputError(f"times are required with a half_life of {self.half_life_length:g} seconds")
        seconds = _convert_to_seconds(times, row_count)
        running_max = np.fmax.accumulate(
            np.append(self.latest_time, np.where(np.isinf(seconds), np.nan, seconds))
        )
        if np.isnan(running_max[1:]).any():
            raise InputError(f"times must start with a finite time, got {seconds[0]}")
        self.latest_time = float(running_max[-1])
        return running_max[1:]

    def advance_to(self, other: DecayClock) -> None:
        """Set the latest time to the later of both clocks."""
        self.latest_time = float(np.fmax(self.latest_time, other.latest_time))


def _convert_to_seconds(values: Any, row_count: int) -> Floats:
    """Convert datetimes to epoch seconds, with NaN where missing. Numbers are seconds at any magnitude."""
    times = np.array(values)
    if times.ndim == 1 and times.dtype.kind == "M":
        times = convert_to_epoch_seconds(pa.array(times.astype("datetime64[us]")))
    elif times.ndim == 1 and times.dtype == object:
        is_datetime = np.array([isinstance(time, datetime) for time in times], np.bool_)
        datetimes = pa.array(times[is_datetime], pa.timestamp("us", "UTC"), from_pandas=True)
        times[is_datetime] = convert_to_epoch_seconds(datetimes)
    return as_vector(times, row_count, "times")
