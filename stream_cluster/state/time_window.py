"""Parse the times that users type, and resolve them to event time in the records' own zone."""

import re
from datetime import UTC, datetime, timedelta
from datetime import time as TimeOfDay
from typing import NamedTuple

from stream_cluster.errors import SettingsError
from stream_cluster.option_values import CountOrDuration, parse_count_or_duration

type TimeValue = CountOrDuration | datetime | TimeOfDay


class TimeWindow(NamedTuple):
    """Epoch seconds: `since <= time < until`. None is no bound."""

    since: float | None = None
    until: float | None = None


def parse_time_value(value: str, option: str = "--since") -> TimeValue:
    text = value.strip()
    try:
        return CountOrDuration(0) if text == "0" else parse_count_or_duration(text)
    except ValueError:
        pass
    try:
        if re.match(r"\d\d?:", text):
            return TimeOfDay.fromisoformat("0" * (text[1] == ":") + text)
        return datetime.fromisoformat(text)
    except ValueError:
        raise SettingsError(
            f"{option} {value!r}: give a number of records, a duration such as 2h, or a time such as "
            "14:30 or 2025-03-01T14:30"
        ) from None


def is_record_count(value: TimeValue | None) -> bool:
    return isinstance(value, CountOrDuration) and not value.is_duration


def resolve_time(value: TimeValue, now: datetime) -> float:
    """Return epoch seconds. A missing zone is that of `now`, and a missing date is the latest up to `now`."""
    if isinstance(value, CountOrDuration):
        return now.timestamp() - value.amount
    if isinstance(value, datetime):
        aware_value = value.replace(tzinfo=value.tzinfo or now.tzinfo)
        return (aware_value - datetime.fromtimestamp(0, UTC)).total_seconds()
    local_now = now.astimezone(value.tzinfo or now.tzinfo)
    candidate = datetime.combine(local_now.date(), value, local_now.tzinfo)
    return (candidate - timedelta(days=candidate > now)).timestamp()
