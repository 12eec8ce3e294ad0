"""Assemble log records from lines: stack traces, partial lines, two-line events and detail lines.

A line's class depends only on its text and on a rule inferred from the first lines. Whether it joins a record
depends only on that record's earlier lines, so the result does not depend on chunk boundaries.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_connectors.formats import log_lines as patterns
from stream_connectors.formats.framing import (
    Bools,
    ChunkEnd,
    FramedRecords,
    Ints,
    get_value_offsets,
    to_numpy_mask,
)
from stream_connectors.formats.multiline_rule import MultilineRule, build_envelope_pattern

MAX_RECORD_LINES = 2000
"""The JVM prints 1,024 frames of a stack overflow."""
MAX_FREE_TEXT_LINES = 64
"""More unindented lines without a header are the output of another writer, not part of one message."""
MAX_INTERLEAVED_LINES = 32
"""The greatest distance between consecutive lines of a record, among the lines of other writers."""
DOCKER_CHUNK_BYTES = 16_384
"""Docker splits longer lines."""
_PREFIX_BYTES = 32
_EPOCH_DIGITS = 10


class LineClass(IntEnum):
    """The role of a line, after its envelope."""

    HEADER = 0
    TEXT = 1
    INDENTED = 2
    FRAME = 3
    BLANK = 4
    CHAIN = 5
    EXCEPTION = 6
    TRACEBACK = 7
    CRASH = 8


def assemble_records(lines: FramedRecords, rule: MultilineRule, chunk_end: ChunkEnd) -> FramedRecords:
    """Return the records that `lines` form, without those that the next chunk may continue."""
    line_count = len(lines.text)
    first_lines = find_first_lines(lines.text, rule)
    if chunk_end is ChunkEnd.MORE:
        line_count = max(line_count - _get_max_line_distance(rule), 0)
        while first_lines is not None and (first_line := int(first_lines[line_count:].min())) < line_count:
            line_count = first_line
        lines = lines.take_first(line_count)
    if first_lines is None or not line_count:
        return lines
    first_lines = first_lines[:line_count]
    if (np.diff(first_lines) < 0).any():
        order = np.argsort(first_lines, kind="stable")
        lines = lines._replace(
            text=lines.text.take(order),
            start_lines=lines.start_lines[order],
            start_offsets=lines.start_offsets[order],
            can_reframe_last=bool((first_lines[first_lines.max() :] == first_lines.max()).all()),
        )
        first_lines = first_lines[order]
    return lines.merge_continuations(np.diff(first_lines, prepend=-1) == 0)


def find_first_lines(lines: pa.Array, rule: MultilineRule) -> Ints | None:
    """Return the index of the first line of each line's record, or None if each line is a record.

    `lines` is `large_binary`, without blank lines.
    """
    candidate_mask = _find_candidates(lines, rule)
    if not candidate_mask.any():
        return None
    max_distance = _get_max_line_distance(rule)
    nearby_counts = np.convolve(candidate_mask, np.ones(2 * max_distance + 1))[max_distance:-max_distance]
    indices = np.flatnonzero(nearby_counts)
    previous_lines = _find_previous_lines(lines.take(indices), indices, rule)
    # Only a candidate and its writer's adjacent lines can be part of a longer record.
    candidate_mask = candidate_mask[indices]
    involved_mask = candidate_mask | (candidate_mask[previous_lines] & (previous_lines >= 0))
    previous_lines[~involved_mask] = -1
    involved_mask[previous_lines[previous_lines >= 0]] = True
    rows = np.flatnonzero(involved_mask)
    previous_lines = np.append(np.cumsum(involved_mask) - 1, -1)[previous_lines[rows]]
    indices = indices[rows]
    first_lines = np.arange(len(lines))
    first_lines[indices] = indices[_LineGrouper(lines.take(indices), previous_lines, rule).group_lines()]
    return first_lines


def _find_previous_lines(lines: pa.Array, indices: Ints, rule: MultilineRule) -> Ints:
    """Return the index of the preceding line of each line's writer, or -1 if it is too far back.

    `lines` are those at `indices` of a chunk.
    """
    keys = np.zeros(len(indices), np.int64)
    writer_patterns = _get_writer_patterns(rule)
    for pattern in writer_patterns:
        encoded = pc.extract_regex(lines, pattern).flatten()[0].dictionary_encode()
        keys = keys * (len(encoded.dictionary) + 1) + encoded.indices.fill_null(-1).to_numpy() + 1
    if writer_patterns:  # a line without a prefix is from the writer of the line above it
        prefix = build_envelope_pattern(rule) or rf"[^ \t].*{patterns.DATABASE_WRITER}"
        keys = keys[np.maximum.accumulate(np.arange(len(indices)) * _match_lines(lines, prefix))]
    order = np.argsort(keys, kind="stable")
    previous_lines = np.full(len(indices), -1)
    previous_lines[order[1:]] = np.where(np.diff(keys[order]) == 0, order[:-1], -1)
    previous_lines[indices - indices[previous_lines] > _get_max_line_distance(rule)] = -1
    return previous_lines


def _get_writer_patterns(rule: MultilineRule) -> list[str]:
    writers = [patterns.ENVELOPES[name].writer for name in rule.get("envelopes", ())]
    return [*filter(None, writers), *([patterns.DATABASE_WRITER] if rule.get("details") else [])]


def _get_max_line_distance(rule: MultilineRule) -> int:
    return MAX_INTERLEAVED_LINES if _get_writer_patterns(rule) else 1


def _search_lines(lines: pa.Array, pattern: str) -> Bools:
    return to_numpy_mask(pc.match_substring_regex(lines, pattern)) if len(lines) else np.zeros(0, np.bool_)


def _match_lines(lines: pa.Array, pattern: str) -> Bools:
    return _search_lines(lines, f"^{patterns.ANSI_CODES}(?:{pattern})")


def _find_candidates(lines: pa.Array, rule: MultilineRule) -> Bools:
    """Return a mask of the lines that may continue a record or be continued. It costs at most a few scans."""
    if rule.get("start") or rule["opener"] or rule.get("second_line"):
        return np.ones(len(lines), np.bool_)
    if envelope := build_envelope_pattern(rule):
        # The space that ends an envelope is optional, and must not be taken for an indent.
        envelope = envelope.removesuffix("?") + patterns.ANSI_CODES
        header = patterns.TIMESTAMPED_LINE if rule["inner_stamped"] else ""
        candidate_mask = ~_match_lines(lines, envelope + header) | _find_partial_lines(lines, rule)
        # One space is padding, unless the lines have headers of their own.
        indent = patterns.INDENT if rule["inner_stamped"] else patterns.WIDE_INDENT
        candidate_mask |= _match_lines(lines, f"{envelope}(?:{indent}|{patterns.TRACE_LINE})")
    else:
        candidate_mask = ~_has_header_prefix(lines)
        other_lines = lines.take(indices := np.flatnonzero(candidate_mask))
        candidate_mask[indices] = _match_lines(other_lines, patterns.CONTINUATION)
        if rule["stamped"]:
            candidate_mask[indices] |= ~_match_lines(other_lines, patterns.TIMESTAMPED_LINE)
    if rule.get("details"):
        candidate_mask |= _search_lines(lines, patterns.DATABASE_DETAIL)
    return candidate_mask


def _has_header_prefix(lines: pa.Array) -> Bools:
    """Return a mask of lines that start a record by their first bytes: a digit, JSON or a time."""
    offsets = get_value_offsets(lines)
    data = np.frombuffer(lines.buffers()[2], np.uint8)
    first_bytes = data.take(offsets[:-1])
    header_mask: Bools = first_bytes - np.uint8(ord("0")) <= 9
    indices = np.flatnonzero(~header_mask)
    indices = indices[(first_bytes[indices] > ord("#")) & (np.diff(offsets)[indices] >= _PREFIX_BYTES)]
    if len(indices):
        windows: Any = np.ndarray(len(data) - _PREFIX_BYTES + 1, f"V{_PREFIX_BYTES}", data, strides=(1,))
        text = windows[offsets[indices]].view(np.uint8)

        def pack_mask(mask: Bools) -> Any:
            return np.packbits(mask, bitorder="little").view("<u4")

        colon_bits = pack_mask(text == ord(":"))
        digit_bits = pack_mask(text - np.uint8(ord("0")) <= 9)
        time_bits = digit_bits & colon_bits >> 1 & digit_bits >> 2 & digit_bits >> 3 & colon_bits >> 4
        # A space and ten digits, unless a label such as `KeyError:` precedes them.
        epoch_bits = pack_mask(text == ord(" ")) * (colon_bits == 0) & pack_mask(text == ord("1")) >> 1
        for shift in range(2, _EPOCH_DIGITS + 1):
            epoch_bits &= digit_bits >> shift
        epoch_bits &= ~(digit_bits >> _EPOCH_DIGITS + 1) & 0xFFF
        is_json = text.view("<u2")[:: _PREFIX_BYTES // 2] == int.from_bytes(b'{"', "little")
        header_mask[indices] = (time_bits | epoch_bits > 0) | is_json
    return header_mask


def _find_partial_lines(lines: pa.Array, rule: MultilineRule) -> Bools:
    """Return a mask of the lines that a container runtime has split, and that the next line completes."""
    envelopes = rule.get("envelopes", ())
    if "cri" in envelopes:
        return _match_lines(lines, r"(?:\S+ ){1,6}std(?:out|err) P ")
    partial_mask = np.zeros(len(lines), np.bool_)
    if "docker" in envelopes:
        indices = np.flatnonzero(np.diff(get_value_offsets(lines)) > DOCKER_CHUNK_BYTES)
        partial_mask[indices] = ~_search_lines(lines.take(indices), r'\\n", ?"stream"')
    return partial_mask


@dataclass(slots=True)
class _OpenRecord:
    first_line: int
    has_header: bool
    has_trace: bool
    has_traceback: bool
    line_count: int = 1
    text_line_count: int = 0
    last_class: int = LineClass.HEADER
    """The class of the last line that is not blank."""


class _LineGrouper:
    """Groups `lines`, given the index of the preceding line of each line's writer."""

    def __init__(self, lines: pa.Array, previous_lines: Ints, rule: MultilineRule) -> None:
        self.lines = lines
        self.rule = rule
        self.bodies = lines
        self.enveloped_mask = np.zeros(len(lines), np.bool_)
        if envelope := build_envelope_pattern(rule):
            self.bodies = pc.replace_substring_regex(lines, f"^{envelope}", "", max_replacements=1)
            self.enveloped_mask = np.diff(get_value_offsets(self.bodies)) < np.diff(get_value_offsets(lines))
        self.previous_lines = previous_lines
        self.classes = self._classify_lines()

    def _classify_lines(self) -> Ints:
        rule = self.rule
        if start := rule.get("start"):
            header_mask = _match_lines(self.lines, start) | _match_lines(self.bodies, start)
            return np.where(header_mask, LineClass.HEADER, LineClass.FRAME)
        if rule["opener"]:
            start = rf"\Q{rule['opener']}\E|\[?\d+[-/]\d+[-/]\d+.{patterns.TIME_OF_DAY}"
            return np.where(_match_lines(self.lines, start), LineClass.HEADER, LineClass.FRAME)
        classes = np.full(len(self.lines), LineClass.HEADER)
        rows = np.flatnonzero(self.enveloped_mask | ~_has_header_prefix(self.lines))
        bodies = self.bodies.take(rows)
        indented_class = LineClass.INDENTED if rule["indents"] else LineClass.TEXT
        class_patterns = (
            (LineClass.BLANK, patterns.BLANK),
            (LineClass.CRASH, patterns.CRASH),
            (LineClass.TRACEBACK, patterns.TRACEBACK),
            (LineClass.CHAIN, patterns.CHAINED_TRACEBACK),
            (LineClass.FRAME, patterns.STACK_FRAME),
            (LineClass.EXCEPTION, patterns.EXCEPTION),
            (LineClass.HEADER, patterns.INDENTED_RECORD_START),
            (indented_class, f"{patterns.INDENT}|{patterns.MARKUP}"),
            (LineClass.HEADER, patterns.RECORD_START),
        )
        classes[rows] = np.select(
            [_match_lines(bodies, pattern) for _, pattern in class_patterns],
            [line_class for line_class, _ in class_patterns],
            LineClass.TEXT,
        )
        if rule.get("second_line"):
            classes[_match_lines(self.bodies, rule["second_line"])] = LineClass.FRAME
        if rule.get("details"):
            detail_mask = _search_lines(self.bodies, patterns.DATABASE_DETAIL)
            classes[detail_mask & ~_search_lines(self.bodies, patterns.DATABASE_MESSAGE)] = LineClass.FRAME
        partial_mask = np.append(_find_partial_lines(self.lines, rule), False)
        classes[partial_mask[self.previous_lines]] = LineClass.BLANK
        return classes

    def group_lines(self) -> Ints:
        """Return the index of the first line of each line's record."""
        rows = np.flatnonzero((self.classes != LineClass.HEADER) & (self.previous_lines >= 0))
        classes = self.classes.tolist()
        is_enveloped = self.enveloped_mask.tolist()
        is_failure = _search_lines(self.lines, patterns.FAILURE).tolist()
        is_routine = _search_lines(self.lines, patterns.ROUTINE_LEVEL).tolist()
        first_lines = list(range(len(classes)))
        records: dict[int, _OpenRecord] = {}
        for row, previous_row in zip(rows.tolist(), self.previous_lines[rows].tolist(), strict=True):
            first_line = first_lines[previous_row]
            if (record := records.get(first_line)) is None:
                first_class = classes[first_line]
                record = _OpenRecord(
                    first_line,
                    first_class == LineClass.HEADER or (is_enveloped[first_line] and not is_enveloped[row]),
                    first_class >= LineClass.FRAME and first_class != LineClass.BLANK,
                    first_class == LineClass.TRACEBACK,
                    last_class=first_class,
                )
                records[first_line] = record
            line_class = classes[row]
            if record.line_count >= MAX_RECORD_LINES or not self._is_continuation(
                record, line_class, is_enveloped[row], is_failure[first_line], is_routine[first_line]
            ):
                continue
            first_lines[row] = first_line
            record.line_count += 1
            if line_class != LineClass.BLANK:
                record.text_line_count += line_class == LineClass.TEXT
                record.has_trace |= line_class >= LineClass.FRAME
                record.has_traceback |= line_class == LineClass.TRACEBACK
                record.last_class = line_class
        return np.array(first_lines, np.int64)

    def _is_continuation(
        self, record: _OpenRecord, line_class: int, is_enveloped: bool, is_failure: bool, is_routine: bool
    ) -> bool:
        """`is_failure` and `is_routine` describe the first line of `record`."""
        match line_class:
            case LineClass.FRAME | LineClass.BLANK | LineClass.CHAIN:
                return True
            case LineClass.INDENTED:
                is_finished = record.has_traceback and record.last_class == LineClass.EXCEPTION
                return record.has_header or (record.has_trace and not is_finished) or not is_enveloped
            case LineClass.EXCEPTION:
                return record.has_trace or is_failure
            case LineClass.TRACEBACK:
                if record.last_class in (LineClass.CHAIN, LineClass.CRASH):
                    return True
                return is_failure and not (is_routine or record.has_traceback)
            case LineClass.TEXT:
                if record.last_class == LineClass.CRASH and not record.has_header:
                    return False
                if record.has_traceback and record.last_class in (LineClass.INDENTED, LineClass.FRAME):
                    return True  # the exception, whose name can be anything
                is_stamped = self.rule.get("inner_stamped") if is_enveloped else self.rule["stamped"]
                return bool(is_stamped) and record.has_header and record.text_line_count < MAX_FREE_TEXT_LINES
        return False
