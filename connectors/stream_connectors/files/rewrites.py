"""Find where to resume in a file that was rewritten with mostly the same records."""

from collections import defaultdict, deque
from contextlib import suppress
from typing import NamedTuple

from stream_connectors.contract import Position, ReadOptions
from stream_connectors.files.open_file import READ_ERRORS, OpenFile
from stream_connectors.formats.dispatch import is_text, read_stream
from stream_connectors.formats.framing import ChunkEnd
from stream_connectors.formats.layout import LAST_RECORD_COUNT
from stream_connectors.formats.peekable import (
    PREFIX_FINGERPRINT_BYTES,
    TAIL_FINGERPRINT_BYTES,
    compute_fingerprint,
)
from stream_connectors.formats.text_reader import CHUNK_BYTES, TextReader, compute_record_checksum
from stream_connectors.web import feeds

MIN_MATCHING_FRACTION = 0.6
"""Of the samples. In new data with few distinct rows, at most 37% of them occur exactly once."""


class Resumption(NamedTuple):
    position: Position
    notice: str | None


def find_resumption(position: Position, file: OpenFile, options: ReadOptions) -> Resumption | None:
    """Return where `file` continues the input that was read up to `position`, or None if it is new input."""
    with suppress(*READ_ERRORS):
        prefix = file.reopen_file().reader.peek_bytes(PREFIX_FINGERPRINT_BYTES)
        if "entries" in position and feeds.is_feed(prefix):
            feed_position = {"row": position["row"], "entries": position["entries"]}
            return Resumption(feed_position | {"marks": [compute_fingerprint(prefix, 0)]}, None)
        if "layout" in position and is_text(prefix):
            return _find_text_resumption(position, file, options)
        if "samples" in position and not is_text(prefix):
            return _find_table_resumption(position, file, options)
    return None


def _find_table_resumption(position: Position, file: OpenFile, options: ReadOptions) -> Resumption | None:
    first_batch = next(read_stream(file.reopen_file().reader, file.name, options), None)
    samples = first_batch.position.get("samples", ()) if first_batch else ()
    if first_batch and _has_matching_samples(
        position["samples"], [sample in samples for sample in position["samples"]]
    ):
        return Resumption(first_batch.position | {"row": position["row"]}, _format_notice(position["row"], 0))
    return None


def _find_text_resumption(position: Position, file: OpenFile, options: ReadOptions) -> Resumption | None:
    """Resume after the last records read if they occur once, or else after as many records as were read."""
    samples = position.get("samples", [])
    rows_by_checksum, end_rows = _find_known_records(position, file, options)
    matches = [
        len(rows_by_checksum[checksum]) == 1 or row in rows_by_checksum[checksum] for row, checksum in samples
    ]
    if len(end_rows) == 1 and len({*position["last"]}) == LAST_RECORD_COUNT:
        row = end_rows[0]
    elif _has_matching_samples(samples, matches) or (not samples and _has_same_first_rows(position, file)):
        row = position["row"]
    else:
        return None
    resumed = TextReader(file.reopen_file().reader, file.name, options, CHUNK_BYTES).find_row_position(row)
    return (
        Resumption(resumed, _format_notice(resumed["row"], resumed["row"] - position["row"]))
        if resumed
        else None
    )


def _find_known_records(
    position: Position, file: OpenFile, options: ReadOptions
) -> tuple[dict[int, list[int]], list[int]]:
    """Return rows of `file` that hold each sampled record, and the rows that follow the last records read."""
    sampled_rows = {row for row, _ in position.get("samples", ())}
    rows_by_checksum: dict[int, list[int]] = defaultdict(
        list, {crc: [] for _, crc in position.get("samples", ())}
    )
    last_checksums = deque(position.get("last", ()))
    recent_checksums = deque[int](maxlen=LAST_RECORD_COUNT)
    end_rows: list[int] = []
    row = 0
    reader = TextReader(file.reopen_file().reader, file.name, options, CHUNK_BYTES)
    for batch in reader.read_batches(None, None, ChunkEnd.END):
        for record in batch.records[0].to_pylist():
            recent_checksums.append(checksum := compute_record_checksum(record or b""))
            if checksum in rows_by_checksum and (len(rows_by_checksum[checksum]) < 2 or row in sampled_rows):
                rows_by_checksum[checksum].append(row)
            row += 1
            if recent_checksums == last_checksums and len(end_rows) < 2:
                end_rows.append(row)
    return rows_by_checksum, end_rows


def _has_matching_samples(samples: list[list[int]], matches: list[bool]) -> bool:
    """Records that mostly repeat, such as a heartbeat, are no evidence."""
    is_distinct = 2 * len({checksum for _, checksum in samples}) > len(samples)
    return is_distinct and sum(matches) >= max(MIN_MATCHING_FRACTION * len(samples), 2)


def _has_same_first_rows(position: Position, file: OpenFile) -> bool:
    """Compare the prefix of a table, for a position of format 1, which has no samples."""
    layout = position["layout"]
    has_rows = position["marks"][0][1] >= layout["start"] + TAIL_FINGERPRINT_BYTES
    return (
        layout["format"] != "lines"
        and has_rows
        and file.reopen_file().reader.has_fingerprints(position["marks"][:1])
    )


def _format_notice(row: int, inserted_count: int) -> str:
    omitted = f"{inserted_count:,} inserted records and other changes" if inserted_count > 0 else "changes"
    return f"the file was rewritten; resuming after record {row:,}, and {omitted} before it are not learned"
