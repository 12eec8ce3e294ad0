"""Infer the header columns and the date order from the initial records of a stream."""

import re
from collections import Counter, defaultdict

from stream_cluster.kinds.logs.header import LEVEL_BY_NAME, HeaderColumns, parse_header
from stream_cluster.kinds.logs.lexicon import TokenClass, classify_token
from stream_cluster.kinds.logs.lines import compute_skeleton
from stream_cluster.kinds.logs.record_signatures import infer_category_keys
from stream_cluster.kinds.logs.tokenizer import MASK_WILDCARD, LogTokenizer

MAX_EPOCH_FIELD_INDEX = 7
"""An epoch time in a later field belongs to the message."""
MIN_EPOCH_LINE_FRACTION = 0.9
"""Tolerates a few lines in another format."""
MIN_FIELD_FRACTION = 0.7
"""A header field must occur in most lines, and vary for most of the frequent messages."""
MIN_MESSAGE_OCCURRENCES = 4
"""A rarer message gives too few lines to show whether a field varies."""

MAX_EXTRA_HEADER_FIELDS = 6

_INTEGER = re.compile(r"-?\d+")
_ZONE_HINT = re.compile(r"[\dM] [A-Z]{2,3}T\b")
_EPOCH = re.compile(r"1\d{9}(?:\d{3}|\.\d+)?")


def infer_header_columns(lines: list[str]) -> HeaderColumns:
    """Infer the header columns from the unescaped first `lines` of the initial records."""
    skeleton_counts = Counter(map(compute_skeleton, lines))
    w3c_fields = next((tuple(line.split()[1:]) for line in lines if line.startswith("#Fields:")), ())
    columns = _infer_epoch_columns(lines)._replace(w3c_fields=w3c_fields)
    records = []
    messages: dict[int, Counter[str]] = defaultdict(Counter)
    for skeleton, line_count in skeleton_counts.items():
        header = parse_header(skeleton, columns)
        if header.is_record:
            records += [skeleton[header.message_start : header.message_end]] * line_count
        elif header.header_type >= 0 and not header.request:
            messages[header.header_type][skeleton[header.message_start : header.message_end]] += line_count
    tokenizer = LogTokenizer(frozenset())
    field_counts = (
        (header_type, _count_extra_fields(texts, tokenizer))
        for header_type, texts in sorted(messages.items())
    )
    return columns._replace(
        extra_field_counts=tuple((header_type, count) for header_type, count in field_counts if count),
        category_keys=infer_category_keys(records),
    )


def infer_day_first(lines: list[str]) -> bool | None:
    """Return whether the day precedes the month, or None if all dates are ambiguous, like 01/02/2025.

    Ambiguous dates with dots are read day first.
    """
    dates = [match for line in lines if (match := re.search(r"\b(\d\d?)([-/.])(\d\d?)\2\d{4}\D", line[:100]))]
    if not dates or any(int(date[3]) > 12 for date in dates):
        return False
    return any(int(date[1]) > 12 or date[2] == "." for date in dates) or None


def find_zone_names(lines: list[str], columns: HeaderColumns) -> list[str]:
    """Return the names of the time zones in the headers of `lines`."""
    skeletons = {compute_skeleton(line) for line in lines if _ZONE_HINT.search(line)}
    return sorted({parse_header(skeleton, columns).timestamp_layout.zone for skeleton in skeletons} - {""})


def _infer_epoch_columns(lines: list[str]) -> HeaderColumns:
    """Find the field that holds an epoch time, and count the integer fields that follow it."""
    rows = [line.split(None, 12)[:-1] for line in lines]
    for column in range(MAX_EPOCH_FIELD_INDEX + 1):
        epoch_rows = [row for row in rows if len(row) > column and _EPOCH.fullmatch(row[column])]
        if len(epoch_rows) > MIN_EPOCH_LINE_FRACTION * len(rows) and not any(
            re.search(r"\d:\d\d:\d", field) for field in epoch_rows[0][:column]
        ):
            numeric_field_count = 0
            while all(
                _INTEGER.fullmatch("".join(row[column + numeric_field_count + 1 :][:1])) for row in epoch_rows
            ):
                numeric_field_count += 1
            return HeaderColumns(column, numeric_field_count)
    return HeaderColumns()


def _count_extra_fields(messages: Counter[str], tokenizer: LogTokenizer) -> int:
    """Return the number of leading fields of `messages` that belong to the header.

    The last such field varies independently of the text after it, as a host or thread name does.
    """
    extra_field_count = 0
    for field_count in range(1, MAX_EXTRA_HEADER_FIELDS + 1):
        names_by_suffix: dict[str, set[str]] = defaultdict(set)
        suffix_counts: Counter[str] = Counter()
        for message, line_count in messages.items():
            if len(fields := message.split(None, field_count)) > field_count:
                name = tokenizer.compute_signature(fields[-2])
                # "Starting" and "Stopped" also vary independently, but belong to the message.
                if (
                    max(map(classify_token, name.split())) < TokenClass.INFLECTED
                    or name.lower() in LEVEL_BY_NAME
                ):
                    suffix_counts[suffix := tokenizer.compute_signature(fields[-1])] += line_count
                    names_by_suffix[suffix].add(name)
        if suffix_counts.total() < MIN_FIELD_FRACTION * messages.total():
            break
        frequent_suffixes = [
            suffix for suffix, line_count in suffix_counts.items() if line_count >= MIN_MESSAGE_OCCURRENCES
        ]
        varying_suffixes = [
            suffix
            for suffix in frequent_suffixes
            if len(names_by_suffix[suffix] - {MASK_WILDCARD}) > 1 and suffix != MASK_WILDCARD
        ]
        if len(varying_suffixes) > max(2, MIN_FIELD_FRACTION * len(frequent_suffixes)):
            extra_field_count = field_count
    return extra_field_count
