"""Parse dates and times in common formats. A time without a zone is UTC."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_connectors.formats.patterns import MONTH_TRANSLATIONS

_MONTH = rf"(?:{'|'.join(f'{month[:3]}(?:{month[3:]})?' for month in MONTH_TRANSLATIONS)}|sept)\.?"
_ENGLISH_MONTH_NAMES = {name: month for month, names in MONTH_TRANSLATIONS.items() for name in names.split()}
_CJK_DATE = re.compile(r"(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]")
_DAY_MONTH_NAME_DATE = re.compile(r"(\d\d?)\.?[- ](?:de )?([^\W\d]+)\.?[- ](?:de )?(\d{4})(?: г\.)?")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_YEAR = r"(?:19|20)\d\d"
COMPACT_DATE_PATTERN = re.compile(rf"{_YEAR}(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")
_DATE = (
    r"(?i)\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    rf"|\d{{8}}T\d{{4,6}}Z?|{COMPACT_DATE_PATTERN.pattern}"
    rf"|{_YEAR}[-/](?:0[1-9]|1[0-2])|{_MONTH}[-/, ]+{_YEAR}"
    rf"|{_YEAR}[-/ ]{_MONTH}(?:[-/ ]\d\d?)?|\d\d?{_MONTH}(?:\d\d){{1,2}}"
    rf"|{_WEEKDAY}(?:\d\d?(?:st|nd|rd|th|\.)?[-/ ]{_MONTH}|{_MONTH}[-/ ]+\d\d?(?:st|nd|rd|th)?)"
    r"(?:[-/, ]+\d{2,4})?"
)
_COMPONENTS_PATTERN = (
    r"^\[?(?P<date>.*?)(?:(?:,? +at +|,? +|[T:_])(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"(?:[ \x{202f}]?(?P<half>[AaPp])\.?[Mm]\.?)?(?P<rest>[^\]]{0,32}))?\]?$"
)
_COMPONENTS_REGEX = re.compile(_COMPONENTS_PATTERN.replace(r"\x{202f}", "\u202f"))
_AMBIGUOUS_ORDER_DATE = re.compile(r"\[?(\d\d?)([-/.]) ?(\d\d?)[-/.] ?\d{2,4}")
_ZONE_OFFSET_HOURS = {"CET": 1, "CEST": 2, "BST": 1, "EET": 2, "EEST": 3, "MSK": 3, "JST": 9}
_ZONE_OFFSET_HOURS |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_MICROSECONDS = pa.timestamp("us")
_EPOCH_UNIT_THRESHOLDS = (1e11, 1e14, 1e17)
"""The minimum epoch values in ms, us and ns: in the next coarser unit they would be after the year 5000."""
_TEXT_TYPES = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
)
_DECIMAL_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_MAX_TIMESTAMP_LENGTH = 80
"""Longer cells are not matched against the date patterns, which backtrack."""


def convert_to_epoch_seconds(values: pa.Array, day_first: bool = False) -> NDArray[np.float64]:
    """Return a column of any type as seconds since 1970, with NaN where a value is not a time.

    A number, or the text of one, is in s, ms, us or ns according to its magnitude. Other text is parsed
    by `parse_timestamps`; `day_first` resolves dates such as 01/02/2024. A duration gives its seconds.
    """
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return _convert_to_floats(values.cast(_MICROSECONDS, safe=False).view(pa.int64())) / 1e6
    if pa.types.is_duration(values.type):
        return _convert_to_floats(values.cast(pa.duration("us"), safe=False).view(pa.int64())) / 1e6
    if (
        pa.types.is_integer(values.type)
        or pa.types.is_floating(values.type)
        or pa.types.is_decimal(values.type)
    ):
        epochs = _convert_to_floats(values)
        seconds = epochs / 1000.0 ** np.searchsorted(_EPOCH_UNIT_THRESHOLDS, np.nan_to_num(epochs))
        return np.where(np.isfinite(seconds), seconds, np.nan)
    if values.type in _TEXT_TYPES:
        return _parse_epoch_seconds(values, day_first)
    return np.full(len(values), np.nan)


def _convert_to_floats(values: pa.Array) -> NDArray[np.float64]:
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), np.float64)


def _parse_epoch_seconds(values: pa.Array, day_first: bool) -> NDArray[np.float64]:
    import pyarrow.compute as pc

    try:
        text = values.cast(pa.large_string())
    except pa.ArrowInvalid:  # invalid UTF-8
        decoded = [(value or b"").decode(errors="replace") for value in values.to_pylist()]
        text = pa.array(decoded, pa.large_string())
    text = pc.utf8_trim_whitespace(text)
    is_number = pc.match_substring_regex(text, _DECIMAL_PATTERN)
    seconds = convert_to_epoch_seconds(pc.if_else(is_number, text, None).cast(pa.float64()))
    is_date = pc.invert(is_number).fill_null(False)
    if is_date.true_count:
        dates = parse_timestamps(text.filter(is_date), day_first)
        seconds[is_date.to_numpy(zero_copy_only=False)] = convert_to_epoch_seconds(dates)
    return seconds


def is_date_like(cell: str) -> bool:
    """Return whether `cell` has the syntax of a date, with an optional time and zone."""
    components = _COMPONENTS_REGEX.match(cell) if len(cell) < _MAX_TIMESTAMP_LENGTH else None
    zone_pattern = r" ?(Z|[A-Z]{3,4})? ?([-+]\d\d:?(\d\d)?)?( ?\d{4})?"
    return bool(
        components
        and re.fullmatch(_DATE, _translate_date(components["date"]))
        and re.fullmatch(zone_pattern, components["rest"] or "")
    )


def has_local_zone(cell: str) -> bool:
    """Return whether the time `cell` has an offset or the name of a zone, other than `Z`."""
    components = _COMPONENTS_REGEX.match(cell) if len(cell) < _MAX_TIMESTAMP_LENGTH else None
    return bool(components and re.search(r"[-+]\d\d|[A-Z]{3}", components["rest"] or ""))


def _translate_date(date: str) -> str:
    """Translate a complete date into a form that dateutil parses. `Set 1` and `Gen 3` are not dates."""
    if match := _CJK_DATE.fullmatch(date):
        return "-".join(match.groups())
    if (match := _DAY_MONTH_NAME_DATE.fullmatch(date)) and (
        month := _ENGLISH_MONTH_NAMES.get(match[2].lower())
    ):
        return f"{match[1]} {month} {match[3]}"
    return date


def infer_day_first(cells: Iterable[str]) -> bool | None:
    """Return whether the day precedes the month, or None if all dates are ambiguous, like 01/02/2024."""
    dates = [match for cell in cells if (match := _AMBIGUOUS_ORDER_DATE.match(cell))]
    day_first_count, month_first_count = (sum(int(date[group]) > 12 for date in dates) for group in (1, 3))
    if day_first_count or month_first_count or not dates:
        return day_first_count > month_first_count
    return True if all(date[2] == "." for date in dates) else None


def parse_timestamps(cells: pa.Array, day_first: bool) -> pa.Array:
    """Return the strings `cells` as `timestamp[us]`, with null where a cell cannot be parsed."""
    import pyarrow.compute as pc

    for arrow_type in (_MICROSECONDS, pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
        try:
            cells[:8].cast(arrow_type)  # try a sample first: a failed cast costs as much as a successful one
            return cells.cast(arrow_type).cast(_MICROSECONDS, safe=False)
        except pa.ArrowInvalid:
            continue
    # Distinct (date, zone) pairs are few, so only they are parsed with dateutil.
    cells = cells.cast(pa.string())
    components = pc.extract_regex(cells.fill_null(""), _COMPONENTS_PATTERN)
    days = pc.binary_join_element_wise(
        components.field("date"), components.field("rest"), "\n"
    ).dictionary_encode()
    midnights = np.array(
        [_parse_midnight_seconds(day, day_first) for day in days.dictionary.to_pylist()], np.float64
    )
    hour, minute, second = (
        _parse_time_component(components.field(name)) for name in ("hour", "minute", "second")
    )
    meridiem = pc.ascii_lower(components.field("half"))
    is_am, is_pm = (pc.equal(meridiem, letter).to_numpy(zero_copy_only=False) for letter in "ap")
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    minute_seconds = midnights[days.indices.to_numpy()] + 3600 * hour + 60 * minute
    invalid_mask = np.isnan(minute_seconds) | (hour > 24) | (minute > 59) | (second >= 61)
    microseconds = np.nan_to_num(minute_seconds).astype(np.int64) * 1_000_000 + np.rint(second * 1e6).astype(
        np.int64
    )
    return pa.array(microseconds, _MICROSECONDS, mask=invalid_mask)


def _parse_time_component(digits: pa.Array) -> np.ndarray:
    import pyarrow.compute as pc

    padded = pc.ascii_lpad(pc.replace_substring(digits, ",", "."), 1, "0")
    return np.asarray(padded.cast(pa.float64()))


@lru_cache(maxsize=1 << 16)
def _parse_midnight_seconds(date_and_zone: str, day_first: bool) -> float:
    """Return the epoch seconds of 00:00 for a date and zone joined by a newline, or NaN."""
    from dateutil import parser

    date, _, zone = date_and_zone.partition("\n")
    if not re.fullmatch(_DATE, date := _translate_date(date)):
        return np.nan
    zone = re.sub(r"(UTC|GMT)(?=[-+])", "", zone)  # dateutil inverts the sign of GMT+1, as POSIX does
    try:
        timestamp = parser.parse(
            f"{date} 00:00 {zone}" if zone else date,
            default=datetime(2000, 1, 1),
            dayfirst=day_first and bool(_AMBIGUOUS_ORDER_DATE.match(date)),
            tzinfos=lambda name, offset: offset or 3600 * _ZONE_OFFSET_HOURS.get(name, 0),
        )
    except ValueError, OverflowError:
        return np.nan
    return float(timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp())
