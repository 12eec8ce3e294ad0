"""The value types of options, and parsers that accept them as text or as Python values."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

LABEL_COLUMNS = ("source", "service", "time", "level", "name", "template", "values", "text")
COLUMN_TYPES = ("number", "category", "ignore")
_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class CountOrDuration(NamedTuple):
    """A number of records, or of seconds if `is_duration`."""

    amount: float
    is_duration: bool = False


class KRange(NamedTuple):
    """Inclusive bounds on the number of clusters."""

    low: int
    high: int


def parse_count_or_duration(value: Any) -> CountOrDuration:
    if isinstance(value, CountOrDuration):
        return value
    if hasattr(value, "total_seconds"):
        value = f"{value.total_seconds()}s"
    match = re.fullmatch(r"([\d._]+(?:e\d+)?) *(ms|[smhdw])?", str(value).strip())
    if not match:
        raise ValueError("give a number of records, or a duration such as 30s, 5m, 2h or 1d")
    if match[2]:
        return CountOrDuration(parse_positive_float(match[1]) * _SECONDS_BY_UNIT[match[2]], is_duration=True)
    return CountOrDuration(parse_positive_int(float(match[1])))


def parse_duration(value: Any) -> float:
    """Return seconds."""
    if not (duration := parse_count_or_duration(value)).is_duration:
        raise ValueError("give a duration such as 30s, 5m, 2h or 1d")
    return duration.amount


def parse_byte_size(value: Any) -> int:
    """Convert a size such as "500MB" to bytes, using decimal prefixes."""
    match = re.fullmatch(r"([\d._]+) *([kmgt]?)b?", str(value).strip().lower())
    if not match:
        raise ValueError("expected a size such as 500MB or 10GB")
    return int(parse_positive_float(match[1]) * 1000 ** " kmgt".index(match[2] or " "))


def parse_byte_budget(value: Any) -> int:
    """Like `parse_byte_size`, but 0 is valid."""
    return 0 if re.fullmatch(r"0+ *[kmgt]?b?", str(value).strip().lower()) else parse_byte_size(value)


def parse_cluster_ids(values: Iterable[Any]) -> tuple[int, ...]:
    """Parse items that are each an id, or several separated by commas. -1 is noise."""
    texts = (text.strip() for value in values for text in str(value).split(","))
    return tuple(-1 if text == "-1" else parse_non_negative_int(text) for text in texts)


def parse_label_columns(value: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(make_choice_parser(*LABEL_COLUMNS), parse_names(value))))


def parse_k_range(value: Any) -> KRange:
    bounds = value if isinstance(value, tuple | list) else str(value).split("..")
    if not 1 <= len(bounds) <= 2 or parse_positive_int(bounds[0]) > parse_positive_int(bounds[-1]):
        raise ValueError("give N or MIN..MAX")
    return KRange(parse_positive_int(bounds[0]), parse_positive_int(bounds[-1]))


def parse_non_negative_int(value: Any) -> int:
    if not re.fullmatch(r"\d[\d_]*(\.0)?", str(value).strip()):
        raise ValueError("give a whole number")
    return int(str(value).removesuffix(".0"))


def parse_positive_int(value: Any) -> int:
    if parse_non_negative_int(value) < 1:
        raise ValueError("give a whole number from 1")
    return parse_non_negative_int(value)


def parse_positive_float(value: Any) -> float:
    if not 0 < float(value) < math.inf:
        raise ValueError("give a number above 0")
    return float(value)


def parse_sample_size(value: Any) -> float:
    return math.inf if value in ("all", math.inf) else parse_positive_int(value)


def parse_names(value: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(name.strip() for name in value.split(",")) if isinstance(value, str) else tuple(value)


def parse_column_types(value: str | Iterable[str] | Mapping[str, str]) -> tuple[str, ...]:
    """Return sorted `NAME=TYPE` items, from such items or from a mapping."""
    items = (
        [f"{name}={kind}" for name, kind in value.items()]
        if isinstance(value, Mapping)
        else parse_names(value)
    )
    type_by_name: dict[str, str] = {}
    for item in items:
        name, _, column_type = (part.strip() for part in str(item).rpartition("="))
        if not name or column_type not in COLUMN_TYPES:
            raise ValueError(
                f"give COLUMN=TYPE, where TYPE is one of {', '.join(COLUMN_TYPES)}; got {item!r}"
            )
        if type_by_name.setdefault(name, column_type) != column_type:
            raise ValueError(f"column {name!r} is both {type_by_name[name]} and {column_type}")
    return tuple(f"{name}={column_type}" for name, column_type in sorted(type_by_name.items()))


def parse_encoding(value: Any) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError("give an encoding such as utf-8, utf-16 or cp1252") from None
    return str(value)


def parse_delimiter(value: Any) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, str(value))
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise ValueError("give one ASCII character, tab or space")
    return character


def parse_patterns(value: str | Iterable[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def parse_regex(value: Any) -> str:
    import pyarrow as pa
    import pyarrow.compute as pc

    pc.match_substring_regex(pa.array([""]), str(value))  # ArrowInvalid is a ValueError
    return str(value)


def parse_timezone(value: Any) -> str:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(str(value)).key
    except KeyError, ValueError, OSError:
        raise ValueError("give the name of a time zone, such as Europe/Berlin or UTC") from None


def parse_bool(value: Any) -> bool:
    return make_choice_parser("true", "false")(value) == "true"


def make_choice_parser(*choices: str) -> Callable[[Any], str]:
    def parse_choice(value: Any) -> str:
        if str(value).lower() not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        return str(value).lower()

    return parse_choice
