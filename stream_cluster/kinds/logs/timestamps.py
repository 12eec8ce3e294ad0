"""Locate a timestamp in a skeleton, and parse it from the lines that have this skeleton."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.core.arrays import Bools, Bytes, Floats, Ints
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kernels.simd_bytes import count_trailing_zeros, load_int64, match_byte_range
from stream_cluster.kinds.logs.skeleton import DATE_PART_COUNT_COLUMN, MONTH_COLUMN, ZONE_COLUMN
from stream_cluster.kinds.logs.time_zones import NO_ZONE, ZONE_MINUTES
from stream_connectors.formats.patterns import MONTH_TRANSLATIONS

MIN_YEAR = 1970
END_YEAR = 2200
MIN_EPOCH_SECONDS = 1e9
MAX_EPOCH_SECONDS = 4e9
"""A number outside these ranges is more likely an identifier than a time."""

TIME_SKELETON = "0:0:0"
NUMERIC_TIMESTAMP = -1
"""The `date_part_count` of an epoch time or a compact timestamp such as `081109 203615`."""
_MAX_TIMESTAMP_BYTES = 52
_POWERS_OF_TEN = 10.0 ** np.arange(9)

MONTH_BY_NAME = {
    name: month
    for month, (english_name, translations) in enumerate(MONTH_TRANSLATIONS.items(), 1)
    for name in (english_name, english_name[:3], *translations.split())
} | {"fév": 2, "aoû": 8, "sept": 9}
_MONTH = rf"(?<![^\W\d])({'|'.join(MONTH_BY_NAME)})\.?"
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_WEEKDAY = rf"(?:(?:{'|'.join(WEEKDAYS)})[a-z]*,? +)?"
_DATE = re.compile(
    rf"{_WEEKDAY}(?:(?:0[ /-])?{_MONTH}(?:[ /-]+0,?){{1,2}}[ :,-]+|{_MONTH}[ /-]0[ /-]|0 {_MONTH} "
    r"|(?P<joined>0(?P<separator>[-/.])0(?P=separator))"
    r"|0[-/.]0(?:[-/.]0)?[ _,:@\t-]+|(?:0[年년] ?)?0[月월] ?0[日일]? +|0[ -]|)$",
    re.IGNORECASE,
)
_YEAR_AND_TIME = re.compile(rf"[a-z][/-]0:{TIME_SKELETON}")
_ZONE_NAME = rf"(?:{'|'.join(ZONE_MINUTES)}|[A-Z]{{1,2}}[SDE]T(?<!GET)(?<!SET)(?<!POST)(?<!TEST)(?<!LIST))\b"
TIME_SUFFIX_PATTERN = re.compile(rf"(?:[.,:]0)?(?: [AP]M)?(?: ?[+-]0(?::0)?\b| (?P<zone>{_ZONE_NAME}))*\]?")


class TimestampLayout(NamedTuple):
    """The position and format of a timestamp in a skeleton."""

    word_index: int = -1
    """The index of the timestamp's first `0` placeholder in the skeleton, or -1 if there is none."""
    month: int = 0
    """1 to 12 if the month is given by name, otherwise 0."""
    date_part_count: int = NUMERIC_TIMESTAMP
    """The number of numeric parts before the hour."""
    zone: str = ""
    """The abbreviation of a named time zone."""


def find_timestamp(skeleton: str, start: int, end: int) -> TimestampLayout:
    """Return the layout of the first timestamp in `skeleton[start:end]`, which may be a single number."""
    placeholder_count = skeleton.count("0", 0, start)
    time_offset = find_time_of_day(skeleton, start, end)
    if time_offset < 0:
        return TimestampLayout(placeholder_count if skeleton.startswith("0", start, end) else -1)
    layout = parse_date_prefix(skeleton[start:time_offset])[1]
    return layout._replace(
        word_index=layout.word_index + placeholder_count, zone=find_zone_name(skeleton, time_offset)
    )


def find_zone_name(skeleton: str, time_offset: int) -> str:
    """Return the abbreviation of the time zone that follows the time of day at `time_offset`, or ""."""
    match = TIME_SUFFIX_PATTERN.match(skeleton, time_offset + len(TIME_SKELETON))
    return (match and match["zone"]) or ""


def find_time_of_day(skeleton: str, start: int, end: int) -> int:
    """Return the offset of the first time of day in `skeleton[start:end]`, or -1.

    The year in 19/Mar/2024:10:20:30, and an IPv6 address before it, are not mistaken for an hour.
    """
    offset = skeleton.find(TIME_SKELETON, start, end)
    is_ambiguous = offset >= 0 and (
        skeleton.startswith((":0", "::"), offset + len(TIME_SKELETON)) or skeleton.endswith("::", 0, offset)
    )
    match = is_ambiguous and _YEAR_AND_TIME.search(skeleton, start, end + 2)
    return match.end() - len(TIME_SKELETON) if match else offset


@lru_cache(4096)
def parse_date_prefix(text: str) -> tuple[int, TimestampLayout]:
    """Return the offset and layout of the date that ends `text`, the skeleton before a time of day."""
    match = _DATE.search(text, max(len(text) - 32, 0))
    assert match
    month = MONTH_BY_NAME.get((match[1] or match[2] or match[3] or "").lower(), 0)
    # In 2025-03-01T12:00:00 the day and the hour are one word.
    date_part_count = match[0].count("0") + bool(match["joined"])
    return match.start(), TimestampLayout(text.count("0", 0, match.start()), month, date_part_count)


@inline
def _count_digits(digit_bits: int, offset: int) -> Any:
    """Return the number of consecutive set bits of `digit_bits` from bit `offset`."""
    return count_trailing_zeros(~(digit_bits >> offset))


@inline
def _parse_digits(data: Bytes, offset: int, width: int) -> Any:
    """Parse `width` <= 8 digits by SWAR: the multiplications combine digits, then pairs, then quads."""
    digits = (load_int64(data, offset) & 0x0F0F0F0F0F0F0F0F) << 32 - 4 * width << 32 - 4 * width
    pairs = digits * 2561 >> 8 & 0x00FF00FF00FF00FF
    quads = pairs * 6553601 >> 16 & 0x0000FFFF0000FFFF
    return quads * 42949672960001 >> 32


@kernel
def parse_timestamps(
    data: Bytes, offsets: Ints, skeleton_indices: Ints, starts: Ints, layouts: Ints, date_context: Ints
) -> tuple[Floats, Bools]:
    """Return each line's epoch seconds or NaN, and a mask of the times without a zone, which are read as UTC.

    `starts` holds the offset of each timestamp in `data`, or -1. `date_context` is (year, month,
    day_first): a date without a year falls in the twelve months that start with that year and month.
    """
    times = np.empty(len(starts))
    local_mask = np.zeros(len(starts), np.bool_)
    values = np.empty(8, np.int64)
    widths = np.empty(8, np.int64)
    for row in range(len(starts)):
        times[row] = np.nan
        start = starts[row]
        if start < 0:
            continue
        month = layouts[np.uint64(skeleton_indices[row]), MONTH_COLUMN]
        date_part_count = layouts[np.uint64(skeleton_indices[row]), DATE_PART_COUNT_COLUMN]
        size = min(offsets[row + 1] - start, _MAX_TIMESTAMP_BYTES)
        digit_bits = match_byte_range(data, start, 48, 57) & (1 << size) - 1
        number_start_bits = digit_bits & ~(digit_bits << 1)
        offset = 0
        year = 0
        day = 0
        hhmmss = 0
        number_count = (
            date_part_count + 3
            if date_part_count >= 0
            else 1 + (_count_digits(digit_bits, count_trailing_zeros(number_start_bits | 1 << size)) <= 8)
        )
        for part in range(np.uint64(number_count)):
            offset = count_trailing_zeros(number_start_bits | 1 << size)
            number_start_bits &= number_start_bits - 1
            width = widths[part] = _count_digits(digit_bits, offset)
            values[part] = _parse_digits(data, start + offset, min(width, 8))
            for digit_offset in range(offset + 8, offset + width):
                values[part] = values[part] * 10 + data[start + digit_offset] - 48
            offset += width
        next_byte = data[np.uint64(start + offset)]
        has_fraction = (offset < size) & (
            (next_byte == 46) | (next_byte == 44) | (next_byte == 58) & (date_part_count >= 0)
        )
        width = _count_digits(digit_bits, offset + 1) * has_fraction
        fraction = (
            _parse_digits(data, start + offset + 1, min(width, 8)) / _POWERS_OF_TEN[np.uint64(min(width, 8))]
        )
        offset += has_fraction + width

        if date_part_count >= 0:
            hhmmss = (
                values[date_part_count] * 10000
                + min(values[date_part_count + 1], 99) * 100
                + min(values[date_part_count + 2], 99)
            )
        elif widths[0] == 14:
            hhmmss = values[0] % 10**6
            values[0] //= 10**6
            widths[0] = 8
            date_part_count = 1
        elif widths[0] > 8:
            seconds = values[0] / 10.0 ** (widths[0] - 10)
            if widths[0] % 3 == 1 and MIN_EPOCH_SECONDS <= seconds < MAX_EPOCH_SECONDS:
                times[row] = seconds + fraction
            continue
        elif widths[1] == 6 and widths[0] >= 6:
            hhmmss = values[1]
            date_part_count = 1
        else:
            continue

        first = values[0]
        second = values[1]
        third = values[2]
        if month:
            year, day = (
                (0, first) if date_part_count == 1 else (first, second) if widths[0] == 4 else (second, first)
            )
        elif date_part_count == 3 and widths[2] == 4:
            year, month, day = (
                (third, second, first) if date_context[2] or first > 12 else (third, first, second)
            )
        elif date_part_count == 3:
            year = first
            month = second
            day = third
        elif date_part_count == 2:
            month, day = (second, first) if first > 12 else (first, second)
        elif date_part_count == 1 and widths[0] in (4, 6, 8):
            year = first // 10000
            month = first // 100 % 100
            day = first % 100
        else:
            year = 1970
            month = 1
            day = 1

        hour = hhmmss // 10000
        zone_minutes = int(layouts[np.uint64(skeleton_indices[row]), ZONE_COLUMN])
        next_bytes = load_int64(data, start + offset)  # skip a space, which may be a no-break space
        offset += (
            (next_bytes & 0xFF == 32)
            + 2 * (next_bytes & 0xFFFF == 0xA0C2)
            + 3 * (next_bytes & 0xFFFFFF == 0xAF80E2)
        )
        next_byte = data[np.uint64(start + offset)]
        if (
            (offset + 1 < size)
            & (data[np.uint64(start + offset + 1)] == 77)
            & ((next_byte == 65) | (next_byte == 80))
        ):
            hour = hour % 12 + 12 * (next_byte == 80)
            offset += 2 + (data[start + offset + 2] == 32)
        elif next_byte == 90 and offset < size and data[start + offset - 1] != 32:  # Z
            zone_minutes = 0
        else:
            while offset < size and 65 <= data[start + offset] <= 90 and zone_minutes != NO_ZONE:
                offset += 1
            offset += data[start + offset] == 32
        next_byte = data[np.uint64(start + offset)]
        if (next_byte == 43) | (next_byte == 45):
            width = _count_digits(digit_bits, offset + 1)
            if width == 2 or width == 4:
                zone_minutes = 60 * _parse_digits(data, start + offset + 1, 2)
                offset += 3 + (data[start + offset + 3] == 58)
                zone_minutes = (
                    zone_minutes
                    + _parse_digits(data, start + offset, 2) * (_count_digits(digit_bits, offset) == 2)
                ) * (44 - next_byte)
        elif (
            _count_digits(digit_bits, offset) == 4
            and not year
            and layouts[skeleton_indices[row], MONTH_COLUMN]
        ):
            year = _parse_digits(data, start + offset, 4)
            year *= MIN_YEAR <= year < END_YEAR
        local_mask[row] = zone_minutes == NO_ZONE
        zone_minutes *= zone_minutes != NO_ZONE
        year = date_context[0] + (month < date_context[1]) if not year else year + 2000 * (year < 100)
        if 0 < month <= 12 and 0 < day <= 31 and hour <= 24 and MIN_YEAR <= year < END_YEAR:
            year -= month < 3  # years start in March, so that a leap day comes last
            days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * ((month + 9) % 12) + 2) // 5
            minutes = ((days + day - 719469) * 24 + hour) * 60 + hhmmss // 100 % 100 - zone_minutes
            times[row] = minutes * 60 + hhmmss % 100 + fraction
    return times, local_mask
