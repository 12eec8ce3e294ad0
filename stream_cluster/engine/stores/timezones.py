"""Infer the records' time zone, from the difference between a record's written time and its event time."""

import math
import re
from datetime import timedelta, timezone, tzinfo

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats
from stream_cluster.engine.record_adapter import format_records

SECONDS_PER_DAY = 86_400
UTC_OFFSET_STEP_SECONDS = 900
MAX_IMPLIED_UTC_OFFSET_SECONDS = 13 * 3600
"""A time of day leaves the date open, so offsets from -10:45 to +13:00 are assumed unless one is written."""
MAX_SEARCHED_CHARS = 2000

_TIME_OF_DAY = re.compile(
    r"(?=(?<!\d)(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?(?:\s?([AP]M))?(?: ?([+-])(\d\d):?(\d\d)?(?!\d))?)"
)


def find_nearest_timezone(
    records: pa.RecordBatch, times: Floats, time: float, time_column: str | None
) -> tzinfo | None:
    """Return the zone of the record whose event time is nearest to `time`, if it shows one.

    Only `time_column` is searched if the records have it, since other columns may hold other times.
    """
    distances = np.abs(times - time)
    if not np.isfinite(distances).any():
        return None
    index = np.nanargmin(distances)
    has_time_column = time_column in records.schema.names
    (text,) = format_records(
        records.select([time_column]) if has_time_column else records, np.array([index]), ()
    )
    return infer_timezone(text, float(times[index]), requires_seconds=not has_time_column)


def infer_timezone(text: str, time: float, requires_seconds: bool = True) -> tzinfo | None:
    """Return the zone in which `text` shows the event time `time`, or None if it does not show it."""
    for match in _TIME_OF_DAY.finditer(text, 0, MAX_SEARCHED_CHARS):
        if requires_seconds and not match[3]:
            continue
        hour = int(match[1]) % 12 + 12 * (match[4] == "PM") if match[4] else int(match[1])
        offset = (3600 * hour + 60 * int(match[2]) + int(match[3] or 0) - math.floor(time)) % SECONDS_PER_DAY
        if offset % UTC_OFFSET_STEP_SECONDS == 0:
            is_negative = match[5] == "-" if match[5] and offset else offset > MAX_IMPLIED_UTC_OFFSET_SECONDS
            return timezone(timedelta(seconds=offset - SECONDS_PER_DAY * is_negative))
    return None
