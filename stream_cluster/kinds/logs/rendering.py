"""Render a template as display text."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from stream_cluster.kinds.logs.distance import Template
from stream_cluster.kinds.logs.header import HeaderColumns
from stream_cluster.kinds.logs.lexicon import HTTP_METHODS, TRUNCATION_MARKER
from stream_cluster.kinds.logs.lines import find_message_bounds, unescape_line
from stream_cluster.kinds.logs.masks import restore_digits
from stream_cluster.kinds.logs.tokenizer import compose_accents

DISPLAYED_WILDCARD = "<*>"
MAX_DISPLAYED_VALUES = 5
MAX_DISPLAYED_EXCEPTIONS = 20
MAX_VALUE_CHARS = 120

_PUNCTUATION = r"""[\s=:,;|()\[\]{}<>"'`\\]"""
_SEGMENT_PARTS = re.compile(
    rf"((?:{_PUNCTUATION}|#|[-.]+(?=\s)|\.\.+)*)(.*?)((?:{_PUNCTUATION}|[.!]|(?<=\s)-+)*)", re.DOTALL
)
_SIMPLE_SEGMENT = re.compile(r"([ =:,]*+)([\w/-](?:[\w/.:-]*\w)?)([ ,.:]*)")
_MATCHING_BRACKET = dict(zip("([{<)]}>", ")]}>([{<", strict=True))
_EXCEPTION_TYPE = re.compile(
    r"\n(?:Caused by: )?(?:[\w$]+\.)*+(\w+(?:Error|Exception))(?::|\s*$)", re.MULTILINE
)
_PAYLOAD = re.compile(r"""[\s=:]*(\{\s*["'].*\}|\[\s*["'{].*\])[\s,.]*""", re.DOTALL)
_NAME_LIKE = re.compile(r"[^\W\d]{2}")


def is_route(template: Template) -> bool:
    """Return whether `template` is an HTTP method, a route and a status."""
    return len(template.words) > 2 and template.words[0] in HTTP_METHODS and template.words[1][0] == "/"


def render_template(
    template: Template, lines: Sequence[str], max_lines: int, is_complete: bool, columns: HeaderColumns
) -> dict[str, Any]:
    """Return the `template`, `description` and `wildcards` fields, from at most `max_lines` of `lines`.

    If `is_complete`, `lines` is the entire cluster, and the description shows the values common to all.
    """
    texts = Counter(map(unescape_line, lines[:: max(len(lines) - 1, 0) // max_lines + 1]))
    if is_route(template):
        return _render_route(template, texts)
    words = [restore_digits(word).removesuffix("=") for word in template.words if word != TRUNCATION_MARKER]
    wildcard_types = (
        *template.wildcard_types[: len(words)],
        len(words) < len(template.words) or template.wildcard_types[-1],
    )
    wildcard_indices = [index for index, wildcard_type in enumerate(wildcard_types) if wildcard_type]
    values: list[Counter[str]] = [Counter() for _ in wildcard_indices]
    layout: list[tuple[str, ...]] = []
    for text, count in texts.items():
        start, end = find_message_bounds(text, columns)
        if segments := _split_at_words(compose_accents(text[start:end]), words):
            parts = [_split_segment(segments[wildcard_index]) for wildcard_index in wildcard_indices]
            for counter, part in zip(values, parts, strict=True):
                counter[part[1][:MAX_VALUE_CHARS]] += count
            if not layout or sum(not part[1] for part in parts) < sum(
                not layout[wildcard_index][1] for wildcard_index in wildcard_indices
            ):
                layout = [(segment,) for segment in segments]
                for wildcard_index, part in zip(wildcard_indices, parts, strict=True):
                    layout[wildcard_index] = part
        if layout and not wildcard_indices:
            break
    layout = layout or [(" ", "", " ") if wildcard_type else (" ",) for wildcard_type in wildcard_types]

    def format_template(displayed_values: list[str]) -> str:
        value_iterator = iter(displayed_values)
        segments = [
            segment[0] if len(segment) == 1 else _format_segment(segment, next(value_iterator))
            for segment in layout
        ]
        return " ".join(
            "".join(map("".join, zip(segments, [*words, ""], strict=True))).replace('\\"', '"').split()
        )

    def select_displayed_value(counter: Counter[str]) -> str:
        value = next(iter(counter)) if is_complete and len(counter) == 1 else ""
        is_name = _NAME_LIKE.search(value) and len(value) < MAX_VALUE_CHARS
        return value if is_name and all(value in line for line in lines) else DISPLAYED_WILDCARD

    displayed_values = list(map(select_displayed_value, values))
    return {
        "description": format_template(displayed_values),
        "template": format_template([DISPLAYED_WILDCARD] * len(wildcard_indices)),
        **_describe_wildcards(values),
    }


def find_exception_types(events: Sequence[str]) -> list[str]:
    """Return the exception types in the stack traces of `events`, most frequent first."""
    counts = Counter(name for event in events for name in _EXCEPTION_TYPE.findall(event))
    return [name for name, _ in counts.most_common(MAX_DISPLAYED_EXCEPTIONS)]


def _render_route(template: Template, texts: Counter[str]) -> dict[str, Any]:
    method, *segments, status = template.words
    route = "".join(segments)
    pattern = re.compile(r"([^\s/?\"]*)".join(map(re.escape, route.split("*"))))
    values: list[Counter[str]] = [Counter() for _ in range(pattern.groups)]
    for text, count in texts.items():
        if match := pattern.search(text, max(text.find(method), 0)):
            for counter, value in zip(values, match.groups(), strict=True):
                counter[value[:MAX_VALUE_CHARS]] += count
    description = f"{method} {route.replace('*', DISPLAYED_WILDCARD)} {status}"
    return {"description": description, "template": description, **_describe_wildcards(values)}


def _describe_wildcards(values: list[Counter[str]]) -> dict[str, Any]:
    """Return the `wildcards` field: the most frequent values of each wildcard, with their fractions."""

    def list_frequent_values(counter: Counter[str]) -> list[dict[str, Any]]:
        frequent_values = counter.most_common(MAX_DISPLAYED_VALUES)
        return [
            {"value": value, "share": round(count / counter.total(), 3)} for value, count in frequent_values
        ]

    return {"wildcards": list(map(list_frequent_values, values))}


def _split_at_words(message: str, words: list[str]) -> list[str] | None:
    """Return the `len(words) + 1` segments of `message` around `words`, or None if a word is absent."""
    segments = []
    offset = 0
    for word in words:
        start = message.find(word, offset)
        while start >= 0 and word.isascii() and _is_within_word(message, start, start + len(word)):
            start = message.find(word, start + 1)
        if start < 0:
            return None
        segments.append(message[offset:start])
        offset = start + len(word)
    return [*segments, message[offset:]]


def _is_within_word(text: str, start: int, end: int) -> bool:
    if text[start - 1 : start] in " ([=" and text[end : end + 1] in " :=,)]":
        return False
    prefix = text[max(start - 2, 0) : start]
    suffix = text[end : end + 2]
    is_joined = prefix[-1:].isalnum() or (len(prefix) == 2 and prefix[1] in "._-/" and prefix[0].isalnum())
    is_joined |= suffix[:1].isalnum() or (len(suffix) == 2 and suffix[0] in "._-" and suffix[1].isalnum())
    return is_joined and prefix.isascii() and suffix.isascii()


@lru_cache(1024)
def _split_segment(segment: str) -> tuple[str, ...]:
    """Split `segment` into leading punctuation, value and trailing punctuation, keeping brackets paired."""
    if simple_match := _SIMPLE_SEGMENT.fullmatch(segment):
        return simple_match.groups()
    if len(segment) > 4 * MAX_VALUE_CHARS:
        segment = segment[: 2 * MAX_VALUE_CHARS] + segment[-2 * MAX_VALUE_CHARS :]
    match = _SEGMENT_PARTS.fullmatch(segment)
    assert match
    start, end = match.span(2)
    for index in range(end, len(match[0])):
        if segment[index] in ")]}>" and segment.count(
            _MATCHING_BRACKET[segment[index]], start, end
        ) > segment.count(segment[index], start, end):
            end = index + 1
    for index in range(start - 1, -1, -1):
        if segment[index] in "([{<" and segment.count(
            _MATCHING_BRACKET[segment[index]], start, end
        ) > segment.count(segment[index], start, end):
            start = index
    if (payload := _PAYLOAD.fullmatch(segment)) and payload.start(1) <= start:
        start, end = payload.span(1)
    elif segment.count('"', start, end) % 2:
        start, end = (
            (segment.rfind('"', 0, start), end)
            if '"' in segment[:start]
            else (start, segment.find('"', end) + 1 or end)
        )
    return segment[:start], segment[start:end], segment[end:]


def _format_segment(segment: tuple[str, ...], displayed_value: str) -> str:
    prefix, value, suffix = segment
    if value or suffix:
        return prefix + displayed_value + suffix
    # The value is empty in the line that supplied the layout.
    return f"{prefix.rstrip() if prefix.startswith('=') else prefix}{displayed_value} "
