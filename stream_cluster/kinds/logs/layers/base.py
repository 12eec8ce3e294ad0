"""The result that every layer returns, and the stream properties that it may use."""

import re
from typing import NamedTuple

from stream_cluster.core.schema import stored
from stream_cluster.kinds.logs.layers.levels import NO_CODE
from stream_cluster.kinds.logs.timestamps import TimestampLayout

type Span = tuple[int, int]

BRACKET = r"\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\]"
LETTER = re.compile(r"[^\W\d_]")


@stored("logs.header_columns")
class HeaderColumns(NamedTuple):
    """Header properties that cannot be detected in one line, inferred from the initial records."""

    epoch_field_index: int = -1
    """The index of the field that holds epoch seconds, or -1."""
    numeric_field_count: int = 0
    """The number of fields after it that are always numeric."""
    extra_field_counts: tuple[tuple[int, int], ...] = ()
    """Pairs of a `Header.header_type` and the number of additional fields in its header."""
    category_keys: tuple[str, ...] = ()
    """The few-valued fields that identify a structured record without a message."""
    w3c_fields: tuple[str, ...] = ()
    """The names in the `#Fields:` directive of a W3C access log."""


class Header(NamedTuple):
    """The result of parsing one skeleton. Offsets are in the skeleton, and ends are exclusive."""

    message_start: int
    message_end: int
    level: int = 0
    timestamp_layout: TimestampLayout = TimestampLayout()
    code: tuple[int, int] = (-1, NO_CODE)
    """The index, among the skeleton's `0` placeholders, of a numeric code; and the kind of code."""
    request: tuple[Span, Span] | None = None
    """The method and the target, in an access log."""
    header_type: int = -1
    """Encodes the timestamp's format and the presence of a level; -1 for a structured record."""
    service: Span | None = None
    """The program or container that wrote the record."""
    is_record: bool = False
    """Whether the message is a JSON object or a list of pairs, without any text."""

    def nest_header(self, inner: Header, line: str, offset: int) -> Header:
        """Return the header of `line`, given this outer layer and the header of `line[offset:]`."""
        placeholder_count = line.count("0", 0, offset)

        def shift_span(span: Span) -> Span:
            return span[0] + offset, span[1] + offset

        layout = self.timestamp_layout
        inner_layout = inner.timestamp_layout
        lacks_year = layout.date_part_count in (0, 1) and inner_layout.date_part_count == 3
        if inner_layout.word_index >= 0 and (layout.word_index < 0 or lacks_year):
            layout = inner_layout._replace(word_index=inner_layout.word_index + placeholder_count)
        return Header(
            inner.message_start + offset,
            inner.message_end + offset,
            inner.level or (0 if inner.code[1] and not inner.request else self.level),
            layout,
            (inner.code[0] + placeholder_count, inner.code[1]) if inner.code[1] else self.code,
            inner.request and (shift_span(inner.request[0]), shift_span(inner.request[1])),
            inner.header_type,
            self.service or (inner.service and shift_span(inner.service)),
            inner.is_record,
        )


def locate_code(line: str, offset: int, code_kind: int) -> tuple[int, int]:
    """Return the `Header.code` of the placeholder at `offset`."""
    return line.count("0", 0, offset), code_kind


def skip_pattern(pattern: re.Pattern[str], line: str, offset: int) -> int:
    """Return the end of the match of `pattern` at `offset`, or `offset` if there is none."""
    match = pattern.match(line, offset)
    return match.end() if match else offset
