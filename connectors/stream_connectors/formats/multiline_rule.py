"""Infer from the first lines of a log how its lines form records."""

import re
from collections import Counter
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np

from stream_connectors.formats import log_lines as patterns

MultilineRule = dict[str, Any]
"""A JSON object that is stored in positions. `infer_multiline_rule` describes its keys."""

MAX_BLOCK_LINES = 24
"""A label that recurs at longer intervals starts a group of records, not one record."""
MAX_ENVELOPE_DEPTH = 3
_MAX_SAMPLE_LINES = 1000
_MAX_SAMPLE_LINE_BYTES = 256
_MAX_JSON_LINE_BYTES = 4096
_MIN_TIMESTAMPED_FRACTION = 0.8
"""If this fraction of unindented lines has a timestamp, a line without one is a continuation."""
_MIN_ENVELOPE_FRACTION = 0.8
"""Tolerates a banner, and messages whose later lines have no prefix."""
_EMPTY_MESSAGE = re.compile(rf"(?:[:\]]|^(?:[A-Za-z]{{3}} +)*[-\d/T ]*{patterns.TIME_OF_DAY}[-+\d.:Z ]*)\s*$")
"""A header without a message, which therefore is on the next lines."""
_SECOND_LINE = r"[^\s\da-z:]{2,20}: "
"""The level that starts the second line of a java.util.logging event, in any language."""


def infer_multiline_rule(initial_lines: list[bytes]) -> MultilineRule:
    """Return the rule for the log that starts with `initial_lines` (UTF-8).

    `indents`: indented lines are continuations. `stamped`: so are lines without a timestamp or level.
    `opener`: the label that starts each record, if any. `envelopes`: the names of the prefixes of each line,
    outermost first. `inner_stamped`: as `stamped`, after them. `second_line`: the pattern of the second line
    of two-line events. `details`: the log has a database's detail lines. `start` is added by the user.
    """
    lines = [
        line[: _MAX_JSON_LINE_BYTES if line.startswith(b"{") else _MAX_SAMPLE_LINE_BYTES].decode(
            errors="replace"
        )
        for line in initial_lines[:_MAX_SAMPLE_LINES]
        if line.strip()
    ]
    envelopes, bodies = _infer_envelopes(lines)
    unindented_lines, timestamped_lines = _select_header_lines(lines)
    second_line = _SECOND_LINE if _has_two_line_events(bodies) else ""
    return {
        "indents": any(line[0] not in " \t" for line in lines),
        "stamped": _is_stamped(lines) or bool(second_line),
        "opener": _infer_block_label(unindented_lines, timestamped_lines),
        "envelopes": envelopes,
        "inner_stamped": bool(envelopes) and (_is_stamped(bodies) or bool(second_line)),
        "second_line": second_line,
        "details": any(map(re.compile(patterns.DATABASE_MESSAGE).search, lines)),
    }


def build_envelope_pattern(rule: MultilineRule) -> str:
    return "".join(patterns.ENVELOPES[name].prefix for name in rule.get("envelopes", ()))


def _infer_envelopes(lines: list[str]) -> tuple[list[str], list[str]]:
    """Return the names of the envelopes that most `lines` have, and those lines without them."""
    names: list[str] = []
    while len(names) < MAX_ENVELOPE_DEPTH:
        unindented_lines = [line for line in lines if line[:1] not in " \t"]
        sample = unindented_lines[:: len(unindented_lines) // 50 + 1]
        name = next((name for name in patterns.ENVELOPES if _has_envelope(sample, name)), None)
        if name is None:
            break
        prefix = re.compile(patterns.ENVELOPES[name].prefix)
        bodies = [line[match.end() :] for line in lines if (match := prefix.match(line))]
        # A time that the program itself wrote is a header: unlike an envelope, it is absent from traces.
        if name == "timestamp" and not _is_stamped(bodies) and _has_leading_levels(bodies):
            break
        names.append(name)
        lines = bodies
    return names, lines


def _has_envelope(lines: list[str], name: str) -> bool:
    envelope = patterns.ENVELOPES[name]
    prefix = re.compile(envelope.prefix)
    evidence = re.compile(envelope.evidence)
    match_count = sum(bool(evidence.search(line) and prefix.match(line)) for line in lines)
    return match_count >= _MIN_ENVELOPE_FRACTION * len(lines) > 0


def _has_leading_levels(lines: list[str]) -> bool:
    level = re.compile(rf" *{patterns.ANSI_CODES} *(?i:{patterns.LEVEL})")
    trace = re.compile(f"{patterns.STACK_FRAME}|{patterns.TRACEBACK}")
    return all(map(level.match, lines)) and not any(map(trace.match, lines))


def _select_header_lines(lines: list[str]) -> tuple[list[str], list[str]]:
    """Return the lines that are neither indented nor part of a trace, and those of them with a timestamp."""
    continuation = re.compile(patterns.CONTINUATION)
    unindented_lines = [line for line in lines if not continuation.match(line)]
    return unindented_lines, list(filter(re.compile(patterns.TIMESTAMP).match, unindented_lines))


def _is_stamped(lines: list[str]) -> bool:
    """Return whether records start with a timestamp."""
    unindented_lines, timestamped_lines = _select_header_lines(lines)
    timestamped = set(timestamped_lines)
    block_starts = [
        line for line, next_line in pairwise(lines) if line in timestamped and next_line not in timestamped
    ]
    empty_count = sum(bool(_EMPTY_MESSAGE.search(line)) for line in block_starts)
    if empty_count > max(_MIN_TIMESTAMPED_FRACTION * len(block_starts), 1):
        return MAX_BLOCK_LINES * len(timestamped_lines) >= len(unindented_lines)
    # A stack frame that matches no pattern is recognized by the indented line that follows it.
    frame_count = sum(
        line[:1] not in " \t" and next_line[:1] in " \t" and line not in timestamped
        for line, next_line in pairwise(lines)
    )
    required_count = _MIN_TIMESTAMPED_FRACTION * (len(unindented_lines) - frame_count)
    return bool(timestamped_lines) and len(timestamped_lines) >= required_count


def _has_two_line_events(lines: list[str]) -> bool:
    """Return whether most timestamped lines end with a class and a method, and a level follows them."""
    first_line = re.compile(rf".*{patterns.TIME_OF_DAY}.* \w+\.[\w.$]+(?: [\w$<>]+)?(?:\s*$|\\n)")
    second_line = re.compile(_SECOND_LINE)
    event_count = sum(
        bool(second_line.match(next_line) and first_line.match(line)) for line, next_line in pairwise(lines)
    )
    return event_count > 0 and 2 * event_count > len(_select_header_lines(lines)[1])


def _infer_block_label(lines: list[str], timestamped_lines: list[str]) -> str:
    """Return the label that starts each multiline block, such as `# Time: ` in a slow-query log, or ""."""
    labels = Counter(
        match[0] for line in timestamped_lines if (match := re.match(r"#? ?[A-Za-z -]+: (?=\d)", line))
    )
    for label, count in labels.items():
        line_indices = [index for index, line in enumerate(lines) if line.startswith(label)]
        if count > 1 and 3 * count >= len(timestamped_lines):
            lengths = np.diff([*line_indices, len(lines)])
            return label if median(lengths) > 1 and lengths.max() <= MAX_BLOCK_LINES else ""
    return ""
