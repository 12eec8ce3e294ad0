"""Named time zones, the conversion of local times, and times without a date."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from stream_cluster.core.arrays import Floats

NO_ZONE = 10_000
"""Stands for the offset, in minutes, of a time that states none."""
DAY_SECONDS = 86_400
MAX_BACKWARD_SECONDS = 3 * 3600
"""A time of day that goes back further is on the next day. Less is a change of the clock, or reordering."""
_TRANSITION_SECONDS = 900
"""Zones change their offset at multiples of a quarter of an hour."""

_ZONES_BY_HOURS = {
    -10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "CST MDT", -5: "EST CDT", -4: "EDT AST",
    -3.5: "NST", -3: "ADT BRT", -2.5: "NDT", 0: "UTC GMT WET", 1: "CET MEZ BST WEST WAT",
    2: "CEST MESZ EET SAST", 3: "EEST MSK IDT", 5: "PKT", 5.5: "IST", 7: "WIB ICT", 8: "AWST HKT SGT",
    9: "JST KST", 9.5: "ACST", 10: "AEST", 10.5: "ACDT", 11: "AEDT", 12: "NZST", 13: "NZDT",
}  # fmt: skip
ZONE_MINUTES = {name: int(60 * hours) for hours, names in _ZONES_BY_HOURS.items() for name in names.split()}
AMBIGUOUS_ZONES = frozenset({"CST", "IST", "AST"})
"""Abbreviations that several zones use. `ZONE_MINUTES` has those of Chicago, India and Halifax."""


def get_zone_minutes(name: str, has_timezone: bool) -> int:
    """Return the offset of the zone `name`, or `NO_ZONE`. `--timezone` decides an ambiguous name."""
    return NO_ZONE if has_timezone and name in AMBIGUOUS_ZONES else ZONE_MINUTES.get(name, NO_ZONE)


def format_zone_notice(name: str) -> str | None:
    """Return a notice if the zone `name` is ambiguous or unknown."""
    if name in ZONE_MINUTES and name not in AMBIGUOUS_ZONES:
        return None
    hours = ZONE_MINUTES.get(name, 0) / 60
    return f"The time zone {name} is ambiguous and is read as UTC{hours:+g}; use --timezone for another"


def convert_local_times(times: Floats, zone_name: str) -> Floats:
    """Return the epoch seconds of local `times` that were read as UTC. A repeated time is its first one."""
    zone = ZoneInfo(zone_name)
    intervals, inverse = np.unique(np.nan_to_num(times) // _TRANSITION_SECONDS, return_inverse=True)
    local_times = (
        datetime(1970, 1, 1) + timedelta(seconds=_TRANSITION_SECONDS * index) for index in intervals
    )
    offsets = [(zone.utcoffset(time) or timedelta()).total_seconds() for time in local_times]
    return np.asarray(times - np.array(offsets)[inverse])


def unwrap_times_of_day(times: Floats, previous_time: float | None) -> Floats:
    """Add a day to `times` at each midnight. `previous_time` is the last result, or None at the start."""
    previous_time = times[0] if previous_time is None else previous_time
    steps = np.diff(times, prepend=previous_time % DAY_SECONDS)
    day_steps = (steps < -MAX_BACKWARD_SECONDS).astype(np.int64) - (
        steps > DAY_SECONDS - MAX_BACKWARD_SECONDS
    )
    return times + DAY_SECONDS * (previous_time // DAY_SECONDS + np.cumsum(day_steps))
