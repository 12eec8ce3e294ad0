"""Skip the header of a line of text: the timestamp, the level, and the fields around them."""

import re
import zlib
from functools import lru_cache

from stream_cluster.kinds.logs.layers.base import BRACKET, LETTER, Header, HeaderColumns, skip_pattern
from stream_cluster.kinds.logs.layers.levels import LETTER_CODE, LEVEL_BY_NAME, NO_CODE, TRANSLATED_LEVELS
from stream_cluster.kinds.logs.lexicon import FUNCTION_WORDS, NON_HEADER_OUTCOME_WORDS
from stream_cluster.kinds.logs.timestamps import (
    TIME_SKELETON,
    TIME_SUFFIX_PATTERN,
    TimestampLayout,
    find_time_of_day,
    find_zone_name,
    parse_date_prefix,
)

MAX_TIMESTAMP_OFFSET = 200
"""A time further into the line belongs to the message."""
MAX_TIMESTAMP_BRACKET_CHARS = 60
"""How far after a timestamp its closing bracket is searched for."""
MAX_WORDS_BEFORE_DATE = 2
MAX_FIELDS_BEFORE_DATE = 6
MAX_WORDS_BEFORE_LEVEL = 4
"""Text that exceeds one of these three limits is a sentence, not a list of header fields."""
BASIC_HEADER_TYPE_COUNT = 16
"""The remainder of a header type by this number omits the timestamp's punctuation, as in format 1."""

_LEVEL_WORDS = [name for name in LEVEL_BY_NAME if len(name) > 1]
_UPPERCASE_LEVELS = "|".join(name.upper() for name in _LEVEL_WORDS)
_ANY_CASE_LEVELS = "|".join(
    name for name in _LEVEL_WORDS if name not in ("log", "note", "fine", "fail", "alert", *TRANSLATED_LEVELS)
)
_FIELD_SEPARATOR = r"[ \t|,;:-]*+"
_NUMBER = r"(?:[^\s\[|0]*+0[^\s\[|]*+(?<!:)|[-*#.]+)[ \t|]++"
_SECOND_TIMESTAMP = r"(?:[A-Z][a-z]{2} +0|0[-/.]0[-/.]0|0[-/.]0[-/.])[ :]?0:0:0(?:[.,]0)?"
_FIELD = (
    rf"(?!\[\"|\[[A-Z]+ (?:BLOCK|ALLOW|AUDIT|DROP|LIMIT)\b|(?<=:0\] )\[\w+\](?:$| \[[\w.-]+=)){BRACKET}"
    rf"|[\w.-]++\[(?:{_UPPERCASE_LEVELS})\](?=:)|[\w./()-]++\[0\](?: \([^()]*\))?(?=[: ])|{_SECOND_TIMESTAMP}"
    r"|[\w./-]+\.[\w:<>]+:0(?::[\w.]+\(\)(?= )|[\]:\t]| -(?= ))|<\w+>(?=:)|<0\.0\.0>(?= )"
    r"|\([\w.:/#-]+(?: [\w#-]+)?\)(?= )"
    r"|(?<=\|) *[^\s|]* *(?=\|.{0,200}?[^\s|] [^\s|])|std(?:out|err) [FP](?= )|0#0:|0\](?= )"
)
_FIELDS = rf"(?:{_FIELD_SEPARATOR}(?:{_NUMBER})*?(?:{_FIELD}))*"
_LOGGER = (
    r"(?:[\w$/-]+(?:\.|::))+[\w$-]+(?<!Exception)(?<!Error)(?::0)?(?::(?!:)| +[:-](?= )|(?= +\[)|\t)"
    r"|(?:[a-z0]+\.){2}[\w$.]+(?<!Exception)(?<!Error)(?= )"
)
_BEFORE_LEVEL = re.compile(_FIELDS)
_LEVEL = re.compile(
    rf"{_FIELD_SEPARATOR}(?:(?:{_NUMBER})*?(?:(?:[\w-]+\.)?(?P<a>{_UPPERCASE_LEVELS})(?=[\s:|,;\]])"
    rf"|(?P<b>(?i:{_ANY_CASE_LEVELS}))(?=\t|  | ?[|\[]| -|: )"
    rf"|(?P<c>info|debug|warn|(?:{_ANY_CASE_LEVELS})(?! \w+ing\b)) (?!(?:in|on|at|from|for|while|code) )"
    rf"|(?P<translated>(?i:{'|'.join(TRANSLATED_LEVELS)}))(?= ?[|\[:\]]|\t| -)|(?P<dotnet>fail)(?=: \S+\[0\])"
    r"|(?P<d>[VDIWEF])(?:(?:/[^:]{1,40}| [^\s:]+ *):(?= )| +[A-Z_-]+ +(?=\[)|!(?= )))"
    rf"|(?P<prefix>(?:[^\s|]++[ \t|]++){{1,9}}?)(?P<e>{_UPPERCASE_LEVELS})(?=[\s:|]))"
)
_AFTER_LEVEL = re.compile(
    rf"(?::[\w.]+:(?!:)|[ \t]+- [\w.$-]+ -(?= )| -- [\w.-]*:)?{_FIELDS}"
    rf"(?:(?!(?<=\])  +[a-z_.]+:)[ \t]+(?:{_LOGGER}|[\w$:]+ +[:-](?= )){_FIELDS})?"
)
_COMPACT_TIMESTAMP = re.compile(r"0(?:[-/. ]0)*(?=[;|\t])")
# One-word fields are a header only before a number or a sentence: "10:00:00|LOGIN|ann" is all message.
_DELIMITED = re.compile(r'(.)(?:[^\s,;|]*+ *\1){0,8}(?:(?<=0.)|(?!(?<=\t)\{)(?=[^\s|;]++ +[^\s|]|\{"))')
_SEPARATOR = re.compile(r"(?:[\s|:,;\]]|[-*#>]+\s|(?<=0: )\*0 )*")
_LEVEL_WORD = re.compile(
    rf"(?:^|[\[<(|:,;\s]) *({_UPPERCASE_LEVELS}|(?i:{_ANY_CASE_LEVELS}|note)(?= *[\]>|:,;\t])"
    r"|[DIWEF](?=, \[|\]))\b"
)
_PLAIN_WORD = re.compile(r"(?<!\S)[^\W\d_]+(?!\S)")
_ISOLATED_WORD = re.compile(r"(?:\[ *)?(?<![\w.$/-])([A-Za-z]+)(?![\w.$/-]| \w)")
_UNKNOWN_LEVEL = re.compile(rf" +[^\s\d\[a-z]{{2,20}} +{BRACKET} +(?:{_LOGGER})")
"""A level in any language, recognized by the thread and the logger that follow it."""
_HOST_BEFORE_RECORD = re.compile(r" *[\w.:-]+ +(?=[\w.-]+=\S* +[\w.-]+=\S*.* [\w.-]+=|\{\")")
_WORDLESS_MESSAGE = re.compile(r"\S +\S")
_NON_PUNCTUATION = re.compile(r"[^\W\d]+| +")


def parse_text_header(line: str, columns: HeaderColumns, is_nested: bool) -> Header:
    """Return the header of `line`. One that `is_nested` in another must start with its timestamp or level."""
    timestamp_end, layout, code = _find_timestamp(line, columns, is_nested)
    start, level = _skip_header_fields(line, timestamp_end, is_nested)
    if not level and start <= timestamp_end + 1 and (host := _HOST_BEFORE_RECORD.match(line, start)):
        has_syslog_date = layout.month and layout.date_part_count == 1
        start = host.end() if has_syslog_date or "0" in host[0] or "." in host[0] else start
    header_type = 2 * (layout.date_part_count + 1) + bool(level)
    header_type += BASIC_HEADER_TYPE_COUNT * _hash_punctuation(line[:timestamp_end], is_nested)
    for inferred_type, field_count in columns.extra_field_counts:
        if inferred_type in (header_type, header_type % BASIC_HEADER_TYPE_COUNT):
            fields = line[start:].split(None, field_count)
            start = len(line) - len(fields[-1]) if len(fields) > field_count else start
    return Header(start, len(line), level, layout, code, None, header_type)


@lru_cache(4096)
def _hash_punctuation(timestamp: str, is_nested: bool) -> int:
    """Return a positive number that tells apart the formats which share a stream."""
    return (
        1 + zlib.crc32(_NON_PUNCTUATION.sub("", timestamp[-12:]).encode(errors="replace"), is_nested) % 4096
    )


def _skip_header_fields(line: str, timestamp_end: int, is_nested: bool) -> tuple[int, int]:
    """Return the message's offset and the level, by skipping the header fields after `timestamp_end`."""
    offset = timestamp_end
    if not offset and (compact_match := _COMPACT_TIMESTAMP.match(line)):
        timestamp_end = compact_match.end()
        offset = timestamp_end
    if timestamp_end and line[offset : offset + 1] in (",", ";", "|", "\t"):
        offset = skip_pattern(_DELIMITED, line, offset)
    offset = skip_pattern(_BEFORE_LEVEL, line, offset)
    level = _find_level(line[:offset])
    level_match = None if level and not line.startswith(", [", 1) else _LEVEL.match(line, offset)
    if level_match and (
        not level_match["prefix"]
        or ((timestamp_end or not is_nested) and _is_header(level_match["prefix"], timestamp_end > 0))
    ):
        level = LEVEL_BY_NAME.get(level_match[level_match.lastindex or 0].lower(), 0)
        offset = level_match.end()
    elif timestamp_end and not level:
        offset = skip_pattern(_UNKNOWN_LEVEL, line, offset)
    if not (timestamp_end or level) and line[offset : offset + 1].isalnum():
        return 0, 0
    start = skip_pattern(_SEPARATOR, line, skip_pattern(_AFTER_LEVEL, line, offset) if level else offset)
    if not LETTER.search(line, start) and not _WORDLESS_MESSAGE.search(line, start):
        start = skip_pattern(_SEPARATOR, line, offset if level else timestamp_end)
    return timestamp_end + _find_outcome_word(line[timestamp_end:start]), level


@lru_cache(4096)
def _find_outcome_word(fields: str) -> int:
    """Return the offset of an outcome word such as `[ OK ]`, which starts the message, or `len(fields)`."""
    matches = (
        match for match in _ISOLATED_WORD.finditer(fields) if match[1].lower() in NON_HEADER_OUTCOME_WORDS
    )
    return next((match.start() for match in matches), len(fields))


def _find_timestamp(
    line: str, columns: HeaderColumns, is_nested: bool
) -> tuple[int, TimestampLayout, tuple[int, int]]:
    """Return the timestamp's end offset, its layout, and the level code."""
    offset = 0
    layout = TimestampLayout(0 if line.startswith(("0", "[0", "- 0")) and not is_nested else -1)
    code = (-1, NO_CODE)
    if columns.epoch_field_index >= 0 and not is_nested:
        field_count = columns.epoch_field_index + columns.numeric_field_count + 1
        fields = line.split(None, field_count)
        if len(fields) > field_count and fields[columns.epoch_field_index] in ("0", "0.0"):
            offset = len(line) - len(fields[-1])
            layout = TimestampLayout("".join(fields[: columns.epoch_field_index]).count("0"))
    time_offset = find_time_of_day(line, offset, MAX_TIMESTAMP_OFFSET)
    if time_offset < 0 or (date_layout := _parse_date_layout(line[offset:time_offset], is_nested)) is None:
        return offset, layout, code
    end = skip_pattern(TIME_SUFFIX_PATTERN, line, time_offset + len(TIME_SKELETON))
    if date_layout.month and date_layout.date_part_count == 1 and line.startswith((" 0]", " 0 ", " 0:"), end):
        end += 3 if line[end + 2] == "]" else 2 * _has_weekday(line[:time_offset])
    if line[end - 1] != "]" and line.count("[", 0, time_offset) > line.count("]", 0, time_offset):
        end = line.find("]", end, end + MAX_TIMESTAMP_BRACKET_CHARS) + 1 or end
    if date_layout.date_part_count == 1 and not date_layout.month and line[time_offset - 1] == " ":
        code = (date_layout.word_index, LETTER_CODE)
    return end, layout if offset else date_layout._replace(zone=find_zone_name(line, time_offset)), code


@lru_cache(4096)
def _parse_date_layout(text: str, is_nested: bool) -> TimestampLayout | None:
    """Return the layout of a timestamp whose time of day follows `text`, or None if `text` is a message."""
    start, layout = parse_date_prefix(text)
    prefix = re.sub(rf"{BRACKET}|^[\w.-]+ +\| ", "", text[:start])
    words = [word for word in _PLAIN_WORD.findall(prefix) if word.lower() not in LEVEL_BY_NAME]
    is_header_prefix = (
        len(words) <= (MAX_WORDS_BEFORE_DATE if layout.date_part_count and not is_nested else 0)
        and not (is_nested and prefix.endswith(": ") and not _find_level(prefix))
        and len(prefix.split()) <= MAX_FIELDS_BEFORE_DATE
        and '"' not in prefix
    )
    return (
        layout
        if is_header_prefix and FUNCTION_WORDS.isdisjoint(words) and not prefix.endswith(("=", ":0:", "0:"))
        else None
    )


def _has_weekday(text: str) -> bool:
    return bool(re.search(r"Mon|Tue|Wed|Thu|Fri|Sat|Sun", text))


def _is_header(prefix: str, has_timestamp: bool) -> bool:
    """Return whether the `prefix` of a level name consists of header fields rather than a sentence."""
    words = _PLAIN_WORD.findall(prefix)
    return not words or (
        FUNCTION_WORDS.isdisjoint(words)
        and len(words) <= (MAX_WORDS_BEFORE_LEVEL if has_timestamp or "0" in prefix else 1)
    )


@lru_cache(4096)
def _find_level(header: str) -> int:
    match = _LEVEL_WORD.search(header)
    return LEVEL_BY_NAME.get(match[1].lower(), 0) if match else 0
