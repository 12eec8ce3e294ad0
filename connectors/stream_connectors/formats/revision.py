"""Detect the layout of a text input again: while its sample is short, and where records stop fitting."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_connectors.contract import ReadOptions, SourceError
from stream_connectors.formats import charsets
from stream_connectors.formats.detection import detect_layout
from stream_connectors.formats.framing import FramedRecords
from stream_connectors.formats.layout import (
    DETECTION_PREFIX_BYTES,
    MAX_DETECTION_LINES,
    LayoutChange,
    TextLayout,
)

MAX_REVISIONS = 100
"""Bounds a position, which lists the earlier layouts for a second pass."""
SAMPLE_GROWTH_FACTOR = 1.2
"""A provisional layout is detected again after growth by this factor, which amortizes the cost."""
MIN_MISFIT_LINES = 10
"""Fewer lines are invalid records, not the start of another format."""


class Revision(NamedTuple):
    layout: TextLayout
    offset: int
    """The byte offset in the transcoded chunk at which `layout` takes effect."""


def count_sampled_bytes(prefix: bytes) -> int:
    """Return `TextLayout.sampled_bytes` for a layout that was detected from `prefix`."""
    is_conclusive = len(prefix) >= DETECTION_PREFIX_BYTES or prefix.count(b"\n") >= MAX_DETECTION_LINES
    return 0 if is_conclusive else len(prefix)


def redetect_layout(
    layout: TextLayout, prefix: bytes, name: str, options: ReadOptions, is_complete: bool
) -> TextLayout:
    """Return the layout of an input that has grown to `prefix` since `layout` was detected."""
    try:
        detected = detect_layout(prefix, name, options, is_complete, [])
    except SourceError:
        detected = None
    if detected is None or (detected.format == "lines" != layout.format and options.stream.has_fields):
        detected = layout
    if layout.is_encoding_guessed:  # `revise_encoding` changes it, at the right line
        detected = replace(detected, encoding=layout.encoding, is_encoding_guessed=True)
    return replace(detected, sampled_bytes=count_sampled_bytes(prefix))


def revise_encoding(layout: TextLayout, raw: bytes, framed: FramedRecords) -> Revision | None:
    """Return another encoding from the first of the `framed` records that contradicts a guessed one."""
    change = charsets.find_encoding_change(raw, layout) if len(framed.text) else None
    if change is None or change[0] >= framed.line_count:
        return None
    line_index, encoding = change
    record_index = max(int(np.searchsorted(framed.start_lines, line_index, "right")) - 1, 0)
    return Revision(
        replace(layout, encoding=encoding), int(framed.start_offsets[record_index]) if record_index else 0
    )


def revise_format(
    layout: TextLayout, data: bytes, change: LayoutChange, options: ReadOptions
) -> Revision | None:
    """Return the layout of the range `change` of `data`, or None if it holds only invalid records.

    `start` and `start_line` of the layout are relative to the range.
    """
    sample = data[change.start : min(change.stop, change.start + DETECTION_PREFIX_BYTES)]
    line_count = sample.count(b"\n")
    options = replace(options, encoding="utf-8")
    if change.has_header:
        decimal_separator = options.decimal or layout.details["decimal"]
        options = replace(
            options, header=True, delimiter=layout.details["delimiter"], decimal=decimal_separator
        )
    elif line_count < MIN_MISFIT_LINES:
        return None
    try:
        detected = detect_layout(sample, "", options, change.has_header, [])
    except SourceError:
        return None
    if detected is None:
        return None
    if detected.format == "delimited":
        has_numbers = not {"integer", "number"}.isdisjoint(detected.details["kinds"])
        is_usable = (
            bool(detected.details["header"])
            and detected.start_line == 2
            and (change.has_header or has_numbers)
        )
    elif detected.format == "lines":
        is_long = line_count >= MAX_DETECTION_LINES or layout.format == "lines"
        is_usable = detected.details != layout.details and (
            options.stream.has_lines or (is_long and not options.stream.has_fields)
        )
    else:
        is_usable = detected.format == "json_lines" != layout.format
    if not is_usable:
        return None
    start = charsets.compute_raw_length(sample, detected.start, layout)
    revised = replace(layout, format=detected.format, details=detected.details, sampled_bytes=0)
    return Revision(replace(revised, start=start, start_line=detected.start_line), change.start)


def describe_revision(previous: TextLayout, layout: TextLayout) -> str | None:
    """Return what the user should know of a change of layout, if anything."""
    if layout.format == "delimited" and layout.details["names"] != previous.details.get("names"):
        return f"a table with the columns {', '.join(layout.details['names'][:10])}"
    if layout.format != previous.format:
        description = "lines of text" if layout.format == "lines" else "JSON records"
        is_header_lost = layout.start_line < previous.start_line and previous.format == "delimited"
        return description + f"; line {previous.start_line - 1} was taken for a header" * is_header_lost
    if (layout.encoding or "utf-8") != (previous.encoding or "utf-8"):
        return f"{layout.encoding}; override with --encoding"
    return None
