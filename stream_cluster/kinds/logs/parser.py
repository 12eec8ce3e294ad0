"""Parse raw lines into signatures, levels and times, with the results cached by skeleton."""

from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Bytes, Floats, Ints
from stream_cluster.kinds.attributes import Categories, hash_text
from stream_cluster.kinds.logs import skeleton as columns
from stream_cluster.kinds.logs.facets import Facets, combine_facets, find_facets
from stream_cluster.kinds.logs.header import Header, HeaderColumns
from stream_cluster.kinds.logs.header_cache import HeaderCache
from stream_cluster.kinds.logs.layers import levels as codes
from stream_cluster.kinds.logs.points import LogPoints
from stream_cluster.kinds.logs.record_signatures import compute_record_signature
from stream_cluster.kinds.logs.skeleton import (
    ESCAPE_FOUND,
    PADDING_BYTES,
    compute_anchors,
    scan_skeletons,
    unescape_lines,
)
from stream_cluster.kinds.logs.spans import TextSpans
from stream_cluster.kinds.logs.time_zones import DAY_SECONDS, convert_local_times, get_zone_minutes
from stream_cluster.kinds.logs.timestamps import parse_timestamps
from stream_cluster.kinds.logs.tokenizer import CODE_PLACEHOLDER, LogTokenizer, compute_route_signature
from stream_cluster.tabular.columns import get_text_buffers

MAX_CACHED_SKELETONS = 1 << 18
MAX_CACHED_CHARS = 1 << 24
"""The cache is reset at either limit, which bounds its memory."""
MAX_CODE_DIGITS = 6

_NO_FACET_ANCHORS = 2 * compute_anchors("", None)


class _Scan(NamedTuple):
    """Unescaped lines, with the skeleton and the resolved anchors of each."""

    data: Bytes
    offsets: Ints
    skeleton_indices: Ints
    anchors: Ints
    """Shape (`ANCHOR_COUNT`, line count): offsets in `data`, or -1."""

    def get_spans(self, first_anchor: int) -> TextSpans:
        return TextSpans(self.data, self.anchors[first_anchor], self.anchors[first_anchor + 1])


class LogParser:
    """Parses batches of lines. Its only state is a cache, which does not affect the results."""

    def __init__(
        self, header_columns: HeaderColumns, protected: frozenset[str], timezone: str | None = None
    ) -> None:
        self.header_cache = HeaderCache(header_columns)
        self.tokenizer = LogTokenizer(protected)
        self.timezone = timezone
        self.has_escapes = False
        """Whether the latest batch contained ANSI color codes or JSON escapes."""
        self._reset_cache(0)

    def _reset_cache(self, line_count: int) -> None:
        capacity = max(MAX_CACHED_SKELETONS, 1 << line_count.bit_length())
        self._hash_table = np.zeros(4 * capacity, np.int64)
        self._layouts: Any = np.empty((capacity, columns.LAYOUT_COLUMN_COUNT), np.int32)
        self._signature_hashes = np.empty(2 * capacity, np.int64)
        self._skeleton_count = 0
        self._cached_char_count = 0
        self._signatures: list[str] = []
        self._index_by_signature: dict[str, int] = {}
        self._facets: list[Facets] = []
        self._index_by_facets: dict[Facets, int] = {}
        self._has_codes = False
        self._has_services = False

    def parse_lines(self, lines: pa.Array, date_context: Ints) -> LogPoints:
        """Parse `lines`, which must have no nulls. Times are parsed lazily, with `date_context`."""
        scan = self._scan_lines(lines, columns.HEADER_ANCHORS_COLUMN)
        layouts = self._layouts[: self._skeleton_count]
        cache_indices = layouts[:, columns.SIGNATURE_COLUMN][scan.skeleton_indices].astype(np.int64)
        levels = layouts[:, columns.LEVEL_COLUMN][scan.skeleton_indices].astype(np.int64)
        if self._has_codes:
            self._apply_codes(scan, cache_indices, levels)

        index_map = np.full(len(self._signatures), len(lines))
        index_map[cache_indices[::-1]] = np.arange(len(lines) - 1, -1, -1)  # the last write wins
        first_line_indices = np.sort(index_map[index_map < len(lines)])
        distinct_indices = cache_indices[first_line_indices]
        index_map[distinct_indices] = np.arange(len(distinct_indices))
        signatures = list(map(self._signatures.__getitem__, distinct_indices.tolist()))
        return LogPoints(
            signatures,
            self._signature_hashes[distinct_indices],
            index_map.take(cache_indices),
            lines,
            first_line_indices,
            levels,
            partial(self._parse_times, scan, layouts, date_context.copy()),
            scan.get_spans(2).encode_texts if self._has_services else lambda: None,
            partial(self._find_facets, lines, scan.skeleton_indices, layouts)
            if self._facets
            else lambda: None,
        )

    def find_message_spans(self, lines: pa.Array) -> TextSpans:
        """Return the text of each line from which its signature is computed."""
        return self._scan_lines(lines, columns.MESSAGE_ANCHORS_COLUMN).get_spans(0)

    def _parse_times(self, scan: _Scan, layouts: Ints, date_context: Ints) -> Floats:
        times, local_mask = parse_timestamps(
            scan.data, scan.offsets, scan.skeleton_indices, scan.anchors[0], layouts, date_context
        )
        if self.timezone:
            local_mask &= times >= DAY_SECONDS  # the offset depends on the date
            times[local_mask] = convert_local_times(times[local_mask], self.timezone)
        return times

    def _find_facets(self, lines: pa.Array, skeleton_indices: Ints, layouts: Ints) -> Categories | None:
        rows = np.flatnonzero(layouts[:, columns.FACET_COLUMN][skeleton_indices] >= 0)
        if not len(rows):
            return None
        scan = self._scan_lines(lines.take(rows), columns.FACET_ANCHORS_COLUMN)
        facet_indices = self._layouts[:, columns.FACET_COLUMN][scan.skeleton_indices]
        facets = combine_facets(self._facets, facet_indices, scan.get_spans(0), scan.get_spans(2))
        indices = np.full(len(lines), -1)
        indices[rows] = facets.indices
        return Categories(facets.names, indices)

    def _scan_lines(self, lines: pa.Array, anchor_column: int) -> _Scan:
        """Scan `lines` for the anchors from `anchor_column`, and cache the layouts of new skeletons."""
        entry_count = max(self._skeleton_count, len(self._signatures) - len(lines))
        if entry_count + len(lines) > len(self._layouts) or self._cached_char_count > MAX_CACHED_CHARS:
            self._reset_cache(len(lines))
        data, offsets = _get_padded_buffers(lines)
        rows = np.arange(len(lines))
        scan_results = np.empty((1 + columns.ANCHOR_COUNT, len(lines)), np.int64)
        skeletons = np.empty(offsets[-1] - offsets[0] + len(lines) + PADDING_BYTES, np.uint8)
        word_offsets = np.empty(int(np.diff(offsets).max(initial=0)) // 2 + 2, np.int64)

        def scan_rows(rows: Ints, detect_escapes: bool) -> tuple[int, int]:
            tables = self._hash_table, self._layouts, self._skeleton_count, anchor_column
            return scan_skeletons(
                data, offsets, rows, *tables, detect_escapes, skeletons, word_offsets, scan_results
            )

        if self.has_escapes:  # the previous batch had escapes, so this one probably does
            data, offsets, self.has_escapes = _unescape_buffers(data, offsets)
            skeleton_count, byte_count = scan_rows(rows, False)
        else:
            skeleton_count, byte_count = scan_rows(rows, True)
        if byte_count == ESCAPE_FOUND:
            slots = self._hash_table.reshape(-1, 2)
            slots[slots[:, 1] >= self._skeleton_count] = 0  # removing the newest keeps probe chains intact
            data, offsets, self.has_escapes = _unescape_buffers(data, offsets)
            skeleton_count, byte_count = scan_rows(rows, False)
        if skeleton_count > self._skeleton_count:
            new_skeletons = (
                text.decode(errors="replace") for text in skeletons[: byte_count - 1].tobytes().split(b"\xff")
            )
            layout_values = np.fromiter(
                chain.from_iterable(map(self._compute_layout, new_skeletons)), np.int64
            )
            self._layouts[self._skeleton_count : skeleton_count] = layout_values.reshape(
                -1, columns.LAYOUT_COLUMN_COUNT
            )
            rows = np.flatnonzero(scan_results[0] >= self._skeleton_count)
            self._skeleton_count = skeleton_count
            scan_rows(rows, False)
        return _Scan(data, offsets, scan_results[0], scan_results[1:])

    def _compute_layout(self, skeleton: str) -> tuple[int, ...]:
        """Return the row of the layout table for `skeleton`."""
        header, anchors = self.header_cache.get_entry(skeleton)
        self._has_codes |= header.code[0] >= 0
        self._has_services |= header.service is not None
        facet_index = -1
        facet_anchors = _NO_FACET_ANCHORS
        if result := find_facets(skeleton, header):
            facets, exception_span, number_span = result
            facet_index = self._index_by_facets.setdefault(facets, len(self._facets))
            self._facets += [facets] * (facet_index == len(self._facets))
            facet_anchors = compute_anchors(skeleton, exception_span) + compute_anchors(skeleton, number_span)
        timestamp = header.timestamp_layout
        return (
            self._intern_signature(self._compute_signature(skeleton, header)),
            facet_index,
            header.level,
            timestamp.month,
            timestamp.date_part_count,
            get_zone_minutes(timestamp.zone, bool(self.timezone)),
            header.code[1],
            *anchors,
            *facet_anchors,
        )

    def _compute_signature(self, skeleton: str, header: Header) -> str:
        if header.request:
            return compute_route_signature(*(skeleton[start:end] for start, end in header.request))
        message = skeleton[header.message_start : header.message_end]
        if not header.is_record:
            return self.tokenizer.compute_signature(message)
        has_code = header.code[1] in (codes.STATUS_CODE, codes.EVENT_CODE)
        code_index = header.code[0] - skeleton.count("0", 0, header.message_start) if has_code else -1
        category_keys = self.header_cache.header_columns.category_keys
        return compute_record_signature(message, category_keys, code_index, self.tokenizer)

    def _intern_signature(self, signature: str) -> int:
        index = self._index_by_signature.setdefault(signature, len(self._signatures))
        if index == len(self._signatures):
            if index == len(self._signature_hashes):
                self._signature_hashes = np.resize(self._signature_hashes, 2 * index)
            self._signatures.append(signature)
            self._signature_hashes[index] = hash_text(signature)
            self._cached_char_count += len(signature)
        return index

    def _apply_codes(self, scan: _Scan, cache_indices: Ints, levels: Ints) -> None:
        """Read the numeric codes, and update `levels` and `cache_indices` in place.

        A code supplies the level if the line names none. A status or an event id completes the signature.
        """
        rows = np.flatnonzero(scan.anchors[1] >= 0)
        starts = scan.anchors[1][rows]
        code_kinds = self._layouts[:, columns.CODE_KIND_COLUMN][scan.skeleton_indices[rows]]
        values = TextSpans(scan.data, starts, scan.offsets[rows + 1]).parse_integers(MAX_CODE_DIGITS)
        values = np.where(code_kinds == codes.LETTER_CODE, scan.data.take(starts), values)
        code_levels = codes.LEVEL_BY_CODE[code_kinds, np.minimum(values, codes.CODE_TABLE_SIZE - 1)]
        is_server_error = (code_kinds == codes.STATUS_CODE) & (code_levels > levels[rows])
        levels[rows] = np.where((levels[rows] == 0) | is_server_error, code_levels, levels[rows])
        signature_mask = (code_kinds == codes.STATUS_CODE) | (code_kinds == codes.EVENT_CODE)
        rows = rows[signature_mask]
        if not len(rows):
            return
        pairs = pa.array(
            cache_indices[rows] * 10**MAX_CODE_DIGITS + values[signature_mask]
        ).dictionary_encode()
        signature_indices = [
            self._intern_signature(self._signatures[index].replace(CODE_PLACEHOLDER, str(value)))
            for index, value in (divmod(pair, 10**MAX_CODE_DIGITS) for pair in pairs.dictionary.to_pylist())
        ]
        cache_indices[rows] = np.array(signature_indices, np.int64)[pairs.indices.to_numpy()]


def _get_padded_buffers(lines: pa.Array) -> tuple[Bytes, Ints]:
    """Return the data and offsets of `lines`, copied only if fewer than `PADDING_BYTES` follow the text."""
    data, offsets = get_text_buffers(lines)
    if len(data) - offsets[-1] >= PADDING_BYTES:
        return data, offsets
    text = np.append(data[offsets[0] : offsets[-1]], np.zeros(PADDING_BYTES, np.uint8))
    return _make_read_only(text), _make_read_only(offsets - offsets[0])


def _unescape_buffers(data: Bytes, offsets: Ints) -> tuple[Bytes, Ints, bool]:
    """Return the unescaped data and offsets, and whether any escape was removed."""
    text, bounds = map(_make_read_only, unescape_lines(data, offsets))
    return text, bounds, bool(bounds[-1] < offsets[-1] - offsets[0])


def _make_read_only(array: Any) -> Any:
    """Mark `array` read-only like an Arrow buffer, so that kernels compile for one type."""
    array.flags.writeable = False
    return array
