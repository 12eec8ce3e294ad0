"""Read text in chunks of complete records, each with a resumable, verifiable position."""

import time
import zlib
from collections.abc import Generator, Iterator
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa

from stream_connectors.contract import (
    TEXT_COLUMN,
    Batch,
    Position,
    ReadOptions,
    Reject,
    SourceError,
    empty_batch,
)
from stream_connectors.formats import charsets, revision
from stream_connectors.formats.detection import create_text_format, detect_layout
from stream_connectors.formats.framing import ChunkEnd, FramedRecords, build_binary_array
from stream_connectors.formats.layout import (
    DETECTION_PREFIX_BYTES,
    LAST_RECORD_COUNT,
    MAX_DETECTION_LINES,
    MAX_RECORD_BYTES,
    SAMPLE_RECORD_COUNT,
    ParseResult,
    TextLayout,
)
from stream_connectors.formats.peekable import (
    PREFIX_FINGERPRINT_BYTES,
    TAIL_FINGERPRINT_BYTES,
    PeekableReader,
    compute_fingerprint,
)

CHUNK_BYTES = 1 << 21
PAUSE_TIMEOUT_SECONDS = 0.4
"""How long to wait for more data before detecting a pipe's format or ending a multiline record."""
_MAX_RECORD_SIZE_TEXT = f"{MAX_RECORD_BYTES >> 20} MiB"


def compute_record_checksum(record: bytes) -> int:
    return zlib.crc32(record.strip())


class TextReader:
    """Reads one text stream.

    A position has the keys `offset`, `line`, `row`, `layout` and `marks` (fingerprints of the first and last
    bytes read), and `inside` within an overlong line. `samples` and `last` hold checksums of records.
    `revisions` lists each earlier layout with the `offset` and `line` at which it ended, so that a second
    pass repeats the decisions of the first.

    The last record of an input may still grow. A position at the end therefore points to the start of that
    record and stores its length as `counted`: a later run frames it again but does not count it twice.
    """

    def __init__(
        self, reader: PeekableReader, name: str, options: ReadOptions, scan_bytes: int | None = None
    ) -> None:
        """With `scan_bytes`, records are not parsed, and positions are about that many bytes apart."""
        self.reader = reader
        self.name = name
        self.options = options
        self.is_parsing_enabled = scan_bytes is None
        self.chunk_bytes = min(scan_bytes or CHUNK_BYTES, CHUNK_BYTES)
        self.notices: list[str] = []
        self.max_row_count = 1 << 62

    def find_row_position(self, row: int) -> Position | None:
        """Return the position after `row` records, or after all if there are fewer; None without any."""
        self.max_row_count = row
        positions = [batch.position for batch in self.read_batches(None, None, ChunkEnd.END) if len(batch)]
        return positions[-1] if positions else None

    def read_batches(
        self, start: Position | None, end: Position | None, chunk_end: ChunkEnd
    ) -> Iterator[Batch]:
        """Yield the records from `start` to `end`, and empty batches while a pipe has no data.

        `chunk_end` says whether more data may follow the end of the stream.
        """
        position = start or (yield from self._detect_start_position(chunk_end, end))
        if position is None:
            return
        self._seek_position(position, end)
        stop_offset = end["offset"] + end.get("counted", 0) if end else 1 << 62
        size = self.chunk_bytes
        buffered_length = 0
        buffered_time = time.monotonic()
        while True:
            layout_end_offset = self._replay_revisions(end) if end else stop_offset
            start_offset = self.reader.offset
            previous_layout = self.layout
            was_in_overlong_line = self.is_inside_overlong_line
            raw = self.reader.peek_bytes(
                max(min(size, min(stop_offset, layout_end_offset) - start_offset), 0)
            )
            is_at_layout_end = stop_offset > layout_end_offset <= start_offset + len(raw)
            is_at_stop = start_offset + len(raw) >= stop_offset
            is_last_chunk = is_at_stop or self.reader.is_at_eof
            is_full = len(raw) == size
            if len(raw) != buffered_length:
                buffered_length = len(raw)
                buffered_time = time.monotonic()
            is_paused = (
                not is_full
                and raw.endswith(b"\n")
                and time.monotonic() - buffered_time > PAUSE_TIMEOUT_SECONDS
            )
            if is_at_stop:
                current_chunk_end = ChunkEnd.END
            elif is_last_chunk and not is_at_layout_end:
                current_chunk_end = chunk_end
            else:
                current_chunk_end = ChunkEnd.PAUSE if is_paused or is_at_layout_end else ChunkEnd.MORE
            if was_in_overlong_line:
                self._skip_line_remainder(raw)
            elif (
                batch := self._consume_records(raw, current_chunk_end, end if is_at_stop else None)
            ) is not None:
                yield batch
            if self.row_index == self.max_row_count:
                return
            if is_at_layout_end and self.reader.offset == start_offset:  # only separators remain
                self.reader.skip_bytes(layout_end_offset - self.reader.offset)
            if self.reader.offset > start_offset or self.layout is not previous_layout:
                size = self._compute_next_chunk_size(size)
                buffered_length = -1
            elif is_last_chunk:
                if end and self.row_index != end["row"]:
                    raise SourceError("the input has changed since the first pass")
                return
            elif is_full:
                size = min(4 * size, MAX_RECORD_BYTES)
            else:
                yield empty_batch(self.position)

    def _compute_next_chunk_size(self, size: int) -> int:
        """Grow the chunk size. Lines are fastest in cache-sized chunks; table parsers need larger ones."""
        growth_factor = 1 if not self.is_parsing_enabled else 2 if self.layout.format == "lines" else 4
        return min(2 * size, growth_factor * self.chunk_bytes)

    def _detect_start_position(
        self, chunk_end: ChunkEnd, end: Position | None
    ) -> Generator[Batch, None, Position | None]:
        """Detect the layout and return the first position, or None if there are no records."""
        size = DETECTION_PREFIX_BYTES
        first_data_time = time.monotonic()
        while True:
            prefix = self.reader.peek_bytes(size)
            is_at_eof = self.reader.is_at_eof
            is_full = len(prefix) == size
            # Truncation leaves a hole of NUL bytes if the writer does not use O_APPEND.
            if prefix.startswith(bytes(8)):
                self.reader.skip_bytes(len(prefix) - len(prefix.lstrip(b"\0")))
                continue
            first_data_time = first_data_time if prefix else time.monotonic()
            if end:
                layout: TextLayout | None = TextLayout(**(end.get("revisions") or [end])[0]["layout"])
            elif is_at_eof or is_full or time.monotonic() - first_data_time > PAUSE_TIMEOUT_SECONDS:
                is_complete = (is_at_eof and chunk_end is ChunkEnd.END) or len(prefix) == MAX_RECORD_BYTES
                layout = detect_layout(prefix, self.name, self.options, is_complete, self.notices)
            else:
                layout = None
            if layout:
                fingerprints = [compute_fingerprint(prefix[:PREFIX_FINGERPRINT_BYTES], self.reader.offset)]
                if not end:
                    layout.start += self.reader.offset
                    layout.sampled_bytes = 0 if self.reader.offset else revision.count_sampled_bytes(prefix)
                    self.notices += self.reader.notices
                start_position = {"offset": layout.start, "line": layout.start_line, "row": 0}
                return start_position | {"layout": asdict(layout), "marks": fingerprints}
            if len(prefix) == MAX_RECORD_BYTES:
                raise SourceError(f"no record starts within the first {_MAX_RECORD_SIZE_TEXT}")
            if is_at_eof:
                return None
            if is_full:
                size = min(4 * size, MAX_RECORD_BYTES)
            else:
                yield empty_batch(None)

    def _seek_position(self, position: Position, end: Position | None) -> None:
        self.reader.skip_bytes(position["offset"] - self.reader.offset)
        self.position = position
        self.line_number: int = position["line"]
        self.row_index: int = position["row"]
        self.counted_bytes: int = position.get("counted", 0)
        self.is_inside_overlong_line: bool = position.get("inside", False)
        self.samples: list[list[int]] = position.get("samples", [])
        self.last_checksums: list[int] = position.get("last", [])
        self.revisions: list[Position] = position.get("revisions", [])
        self.is_revisable = end is None
        layout_holder = [*end.get("revisions", ()), end][len(self.revisions)] if end else position
        self._set_layout(TextLayout(**layout_holder["layout"]))

    def _set_layout(self, layout: TextLayout) -> None:
        """Continue with `layout`, after its header if that is still ahead."""
        self.layout = layout
        self.serialized_layout = asdict(layout)
        self.text_format = create_text_format(layout, self.options)
        if layout.start > self.reader.offset:
            self.reader.skip_bytes(layout.start - self.reader.offset)
            self.line_number = layout.start_line

    def _replay_revisions(self, end: Position) -> int:
        """Switch to the layout that the first pass used here, and return the offset at which it ended."""
        revisions = end.get("revisions", [])
        for index in range(len(self.revisions), len(revisions)):
            if revisions[index]["offset"] > self.reader.offset:
                return int(revisions[index]["offset"])
            self.revisions = revisions[: index + 1]
            self.line_number = revisions[index]["line"]
            self._set_layout(TextLayout(**[*revisions, end][index + 1]["layout"]))
        return 1 << 62

    def _revise_provisional_layout(self, raw: bytes, chunk_end: ChunkEnd) -> bool:
        """Detect the layout again if the input has outgrown its short sample. Return whether it changed."""
        if not self.layout.sampled_bytes:
            return False
        prefix = self.reader.peek_prefix()
        is_grown = len(prefix) > revision.SAMPLE_GROWTH_FACTOR * self.layout.sampled_bytes
        counted_text = charsets.transcode_to_utf8(raw[: self.counted_bytes], self.layout)
        if not is_grown or counted_text[-1:] not in b"\n":
            return False
        is_complete = chunk_end is ChunkEnd.END and len(prefix) < DETECTION_PREFIX_BYTES
        layout = revision.redetect_layout(self.layout, prefix, self.name, self.options, is_complete)
        self.layout.sampled_bytes = layout.sampled_bytes
        self.serialized_layout = asdict(self.layout)
        if layout == self.layout or len(self.revisions) >= revision.MAX_REVISIONS:
            return False
        self.reader.skip_bytes(self.counted_bytes)
        self.line_number += counted_text.count(b"\n")
        self.counted_bytes = 0
        self._revise_layout(layout, is_relative=False)
        return True

    def _find_revision(self, raw: bytes, data: bytes, framed: FramedRecords) -> revision.Revision | None:
        """Return the first change of layout in the chunk. At an offset above 0, it only ends the chunk."""
        # Outlier bytes must not use up the revisions, so a file that keeps alternating remains UTF-8.
        is_encoding_final = (
            self.layout.encoding == "utf-8" and 2 * len(self.revisions) >= revision.MAX_REVISIONS
        )
        revised = None if is_encoding_final else revision.revise_encoding(self.layout, raw, framed)
        change = self.text_format.find_layout_change(data, framed)
        if change and not (revised and revised.offset <= change.start):
            # Misfits at the end of a chunk are examined again with the bytes that follow them.
            is_undecided = change.start and change.stop == framed.consumed_bytes and not self.reader.is_at_eof
            if is_undecided:
                return revision.Revision(self.layout, change.start)
            revised = revision.revise_format(self.layout, data, change, self.options) or revised
        if revised and self.counted_bytes and not revised.offset:
            return revised._replace(offset=int(framed.start_offsets[1])) if len(framed.text) > 1 else None
        if revised and len(self.revisions) >= revision.MAX_REVISIONS:
            raise SourceError(
                f"line {self.line_number}: the layout changes more than {revision.MAX_REVISIONS} times"
            )
        return revised

    def _revise_layout(self, layout: TextLayout, is_relative: bool) -> None:
        """Use `layout` from here on. `is_relative` means that its start is counted from here."""
        if is_relative:
            start_line = self.line_number + layout.start_line - 1
            layout = replace(layout, start=self.reader.offset + layout.start, start_line=start_line)
        if description := revision.describe_revision(self.layout, layout):
            self.notices.append(f"from line {self.line_number}, read as {description}")
        ended = {"offset": self.reader.offset, "line": self.line_number, "layout": self.serialized_layout}
        self.revisions = [*self.revisions, ended]
        self._set_layout(layout)

    def _sample_records(self, text: pa.Array) -> None:
        """Update the checksums with `text`, the records from `row_index` on."""
        if (missing_count := SAMPLE_RECORD_COUNT - len(self.samples)) > 0:
            indices = range(len(text))[:MAX_DETECTION_LINES]
            indices = indices[:: len(indices) // missing_count + 1]
            samples = [
                [self.row_index + index, compute_record_checksum(text[index].as_py())] for index in indices
            ]
            self.samples = [*self.samples, *samples]
        checksums = map(compute_record_checksum, text[-LAST_RECORD_COUNT:].to_pylist())
        self.last_checksums = [*self.last_checksums, *checksums][-LAST_RECORD_COUNT:]

    def _consume_records(self, raw: bytes, chunk_end: ChunkEnd, end: Position | None) -> Batch | None:
        """Parse the complete records in `raw`, and advance the reader past them."""
        if self.is_revisable and self._revise_provisional_layout(raw, chunk_end):
            return None
        self._detect_encoding(raw)
        data = charsets.transcode_to_utf8(raw, self.layout)
        framed = self.text_format.frame_records(data, chunk_end)
        if not framed.consumed_bytes and len(raw) == MAX_RECORD_BYTES:
            framed = self.text_format.frame_records(data, ChunkEnd.PAUSE)
            if not framed.consumed_bytes:
                return self._consume_overlong_line(raw, data)
        if self.is_revisable and (revised := self._find_revision(raw, data, framed)):
            if not revised.offset:
                self._revise_layout(
                    revised.layout, is_relative=revised.layout.details is not self.layout.details
                )
                return None
            self.text_format.notices = []
            chunk_end = ChunkEnd.PAUSE
            framed = self.text_format.frame_records(data[: revised.offset], chunk_end)
            framed = framed._replace(
                consumed_bytes=revised.offset, line_count=data.count(b"\n", 0, revised.offset)
            )
        if not len(framed.text):
            self._advance_reader(framed, data)
            return None
        skip_count = int(self._check_counted_record(framed, data))
        records, rejects = self._parse_records(
            framed.text[skip_count:][: self.max_row_count - self.row_index]
        )
        if skip_count + len(records) < len(framed.text):
            framed = framed.take_first(skip_count + len(records))
            chunk_end = ChunkEnd.MORE
            end = None
        lines = framed.start_lines[skip_count:] + self.line_number
        offset = self.reader.offset
        self._sample_records(framed.text[skip_count:])
        self.row_index += len(records)
        consumed_bytes = self._advance_reader(framed, data)
        if chunk_end is ChunkEnd.END and framed.can_reframe_last:
            last_record_offset = charsets.compute_raw_length(data, int(framed.start_offsets[-1]), self.layout)
            line = self.line_number - framed.line_count + int(framed.start_lines[-1])
            self._update_position(
                raw, offset, last_record_offset, line=line, counted=consumed_bytes - last_record_offset
            )
        else:
            self._update_position(raw, offset, consumed_bytes)
        if not (len(records) or self.notices):
            return None
        return Batch(
            records, end or self.position, lines=lines, rejects=tuple(rejects), notes=self._drain_notices()
        )

    def _parse_records(self, text: pa.Array) -> ParseResult:
        if self.is_parsing_enabled and len(text):
            return self.text_format.parse_records(text)
        return pa.record_batch({TEXT_COLUMN: text}), []

    def _advance_reader(self, framed: FramedRecords, data: bytes) -> int:
        consumed_bytes = charsets.compute_raw_length(data, framed.consumed_bytes, self.layout)
        self.reader.skip_bytes(consumed_bytes)
        self.line_number += framed.line_count
        return consumed_bytes

    def _update_position(self, raw: bytes, offset: int, chunk_offset: int, **extra_fields: int) -> None:
        """Set the position to `chunk_offset` within `raw`, which starts at the stream offset `offset`."""
        tail_start = max(chunk_offset - TAIL_FINGERPRINT_BYTES, 0)
        tail_fingerprint = compute_fingerprint(
            raw[tail_start : chunk_offset + min(extra_fields.get("counted", 0), TAIL_FINGERPRINT_BYTES)],
            offset + tail_start,
        )
        self.position = {
            "offset": offset + chunk_offset,
            "line": self.line_number,
            "row": self.row_index,
            "layout": self.serialized_layout,
            "marks": [self.position["marks"][0], tail_fingerprint],
            "samples": self.samples,
            "last": self.last_checksums,
            **({"revisions": self.revisions} if self.revisions else {}),
            **extra_fields,
        }

    def _check_counted_record(self, framed: FramedRecords, data: bytes) -> bool:
        """Return whether the previous run counted the first record, and add a notice if it has grown."""
        counted_bytes = self.counted_bytes
        self.counted_bytes = 0
        if counted_bytes:
            end = int(framed.start_offsets[1]) if len(framed.text) > 1 else framed.consumed_bytes
            if (
                charsets.compute_raw_length(data, len(data[:end].rstrip(b" \t\r\n,]")), self.layout)
                > counted_bytes
            ):
                self.notices.append(
                    f"the record at line {self.line_number} has grown since it was read and counted"
                )
        return bool(counted_bytes)

    def _consume_overlong_line(self, raw: bytes, data: bytes) -> Batch:
        """Truncate a text line, or reject a table row, that exceeds `MAX_RECORD_BYTES`."""
        if self.layout.format == "json_array":
            raise SourceError(f"line {self.line_number}: a JSON value is longer than {_MAX_RECORD_SIZE_TEXT}")
        if self.layout.format == "lines":
            self.notices.append(
                f"line {self.line_number} is longer than {_MAX_RECORD_SIZE_TEXT} and was truncated"
            )
            records = pa.record_batch({TEXT_COLUMN: build_binary_array(data, np.array([0, len(data)]))})
            rejects = []
        else:
            records = pa.record_batch({"": pa.nulls(1)})
            text = self.text_format.redact_record(data.decode(errors="replace"))
            rejects = [Reject(0, f"longer than {_MAX_RECORD_SIZE_TEXT}", text)]
        offset = self.reader.offset
        self.is_inside_overlong_line = True
        self.row_index += 1
        self.reader.skip_bytes(len(raw))
        self._update_position(raw, offset, len(raw), inside=True)
        lines = np.array([self.line_number])
        return Batch(records, self.position, lines=lines, rejects=tuple(rejects), notes=self._drain_notices())

    def _skip_line_remainder(self, raw: bytes) -> None:
        data = charsets.transcode_to_utf8(raw, self.layout)
        line_end = data.find(b"\n") + 1
        self.reader.skip_bytes(charsets.compute_raw_length(data, line_end or len(data), self.layout))
        self.is_inside_overlong_line = not line_end
        self.line_number += bool(line_end)

    def _detect_encoding(self, raw: bytes) -> None:
        if self.layout.encoding is None and not raw.isascii():
            charsets.resolve_encoding(self.layout, raw, self.notices)
            self.serialized_layout = asdict(self.layout)
        self.text_format.is_ascii = self.layout.encoding is None

    def _drain_notices(self) -> tuple[str, ...]:
        notes = tuple(f"{self.name}: {note}" for note in (*self.notices, *self.text_format.notices))
        self.notices = []
        self.text_format.notices = []
        return notes
