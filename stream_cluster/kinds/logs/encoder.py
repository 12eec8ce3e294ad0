"""Encode log records as signatures, with their levels and times."""

import copy
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from typing import Self

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.points import Points, Sample
from stream_cluster.core.schema import stored
from stream_cluster.errors import InputError
from stream_cluster.kinds.attributes import RecordAttributes
from stream_cluster.kinds.base import TEXT_INPUT, EncodedBatch, RecordEncoder
from stream_cluster.kinds.logs import masks
from stream_cluster.kinds.logs.attributes import extract_log_attributes, find_message_spans
from stream_cluster.kinds.logs.detection import find_column_by_keys, find_message_column
from stream_cluster.kinds.logs.distance import Template
from stream_cluster.kinds.logs.header import LEVEL_BY_NAME, HeaderColumns
from stream_cluster.kinds.logs.header_inference import find_zone_names, infer_day_first, infer_header_columns
from stream_cluster.kinds.logs.layers.levels import LEVEL_BY_CODE, SEVERITY_CODE
from stream_cluster.kinds.logs.lexicon import TRUNCATION_MARKER
from stream_cluster.kinds.logs.lines import (
    MAX_RETAINED_LINE_BYTES,
    cast_to_binary,
    compute_oversized_mask,
    decode_lines,
    truncate_lines,
    unescape_line,
)
from stream_cluster.kinds.logs.parser import LogParser
from stream_cluster.kinds.logs.points import LogPoints, SignaturePoints
from stream_cluster.kinds.logs.rendering import render_template
from stream_cluster.kinds.logs.time_zones import DAY_SECONDS, format_zone_notice, unwrap_times_of_day
from stream_cluster.kinds.logs.tokenizer import MAX_SIGNATURE_WORDS
from stream_cluster.kinds.logs.values import split_values
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.columns import get_column, is_numeric_type, parse_numbers
from stream_connectors import TEXT_COLUMN
from stream_connectors.formats.log_events import LEVEL_KEYS, TIME_KEYS
from stream_connectors.formats.timestamps import convert_to_epoch_seconds

MAX_INFERENCE_LINE_CHARS = 1000
"""Header inference needs only the start of a line."""
MIN_DATED_SECONDS = 1e8
"""Times without a date start on 1 January 1970."""
MAX_DATED_SECONDS = 7e9
"""About the year 2190, near the limit of the timestamp parser."""
INITIAL_TIME_COUNT = 9
RECENT_TIME_COUNT = 99
"""The date context follows a median of this many times, so that one wrong date has no effect."""

_SIGNATURE_COLUMN = "signature of the whole record"
"""The stored name of the sample column that holds the original signature of a truncated record."""


@stored("logs.encoder")
class LogEncoder(RecordEncoder[LogPoints]):
    """Finds the message, level and time columns, and parses records into `LogPoints`."""

    def __init__(self, config: ModelConfig, initial_records: pa.RecordBatch) -> None:
        super().__init__(config)
        names = [name for name in initial_records.schema.names if name not in config.ignore]
        message_column = config.text or (
            TEXT_COLUMN if TEXT_COLUMN in names else find_message_column(initial_records.select(names))
        )
        if message_column is None:
            raise InputError(f"no log message column found among {names}: specify it with --text")
        self.message_column = message_column
        self.level_column = find_column_by_keys(names, LEVEL_KEYS)
        self.time_column = find_column_by_keys(names, TIME_KEYS)
        self.has_escapes = False
        self.truncated_count = 0
        """The number of records that exceeded a length limit."""
        self.last_undated_time: float | None = None

        lines = initial_records[message_column].drop_null()
        first_lines = [
            unescape_line(line[:MAX_INFERENCE_LINE_CHARS]).partition("\n")[0] for line in decode_lines(lines)
        ]
        self.header_columns = infer_header_columns(first_lines)
        timestamps = decode_lines(initial_records[self.time_column].drop_null()) if self.time_column else []
        day_first = (
            config.date_order == "dmy" if config.date_order else infer_day_first(first_lines + timestamps)
        )
        if day_first is None:
            self.notices.append(
                "Ambiguous dates such as 01/02/2025 are read month first; use --date-order dmy for day first"
            )
        if not config.timezone:
            self.notices += filter(
                None, map(format_zone_notice, find_zone_names(first_lines, self.header_columns))
            )
        # Syslog dates have no year: assume that the first line is from the last twelve months.
        today = datetime.now(UTC)
        self.date_context = np.array([*_subtract_months(today, 11), bool(day_first)])
        """(year, month, day_first): see `parse_timestamps`."""
        self._update_date_context(
            self.encode_records(initial_records, learn=False).points.times, is_initial=True
        )

    @property
    def input_columns(self) -> dict[str, str]:
        return {self.message_column: TEXT_INPUT}

    @property
    def count_notices(self) -> tuple[str, ...]:
        limits = (
            f"clustered by their first {MAX_SIGNATURE_WORDS} words, "
            f"and truncated to {MAX_RETAINED_LINE_BYTES:,} bytes"
        )
        return (
            (f"{self.truncated_count:,} long records exceeded a length limit: {limits}",)
            if self.truncated_count
            else ()
        )

    @cached_property
    def _parser(self) -> LogParser:
        protected_words = frozenset(masks.encode_protected_words(self.config))
        return LogParser(self.header_columns, protected_words, self.config.timezone)

    @cached_property
    def raw_parser(self) -> LogParser:
        """Parses lines to which the masks have not been applied."""
        if not masks.has_rewrite_rules(self.config):
            return self._parser
        return LogParser(self.header_columns, frozenset(), self.config.timezone)

    @cached_property
    def _time_parser(self) -> LogParser:
        return LogParser(HeaderColumns(), frozenset(), self.config.timezone)

    def encode_records(self, records: pa.RecordBatch, learn: bool) -> EncodedBatch[LogPoints]:
        text = get_column(records, self.message_column)
        valid_mask = None
        if text.null_count:
            valid_mask = text.is_valid().to_numpy(zero_copy_only=False)
            records = records.filter(valid_mask)
            text = text.drop_null()
        lines = cast_to_binary(text)
        if self.config.date_order:  # a resumed run may give it
            self.date_context[2] = self.config.date_order == "dmy"
        if masks.has_rewrite_rules(self.config):
            points = self._parser.parse_lines(
                masks.apply_rewrite_rules(lines, self.config), self.date_context
            )
            points.lines = lines
            parse_raw_lines = cache(partial(self.raw_parser.parse_lines, lines, self.date_context))
            points.parse_times = lambda: parse_raw_lines().times
            points.find_services = lambda: parse_raw_lines().find_services()
            points.find_facets = lambda: parse_raw_lines().find_facets()
        else:
            points = self._parser.parse_lines(lines, self.date_context)
        if _SIGNATURE_COLUMN in records.schema.names:
            points.override_signatures(records[_SIGNATURE_COLUMN].to_pylist())
        if self.level_column:
            levels = _parse_levels(get_column(records, self.level_column))
            points.levels = np.where(levels, levels, points.levels)
        if self.time_column and not self.config.time:
            times = self._parse_time_column(get_column(records, self.time_column))
            points.times = np.where(np.isnan(times), points.times, times)
        if learn:
            self.has_escapes |= self._parser.has_escapes
            self._count_truncated(points)
            self._advance_days(points.times)
        return EncodedBatch(points, valid_mask)

    def extract_attributes(self, records: pa.RecordBatch, points: LogPoints) -> RecordAttributes:
        return extract_log_attributes(self, records, points)

    def get_lines(self, points: LogPoints) -> pa.Array:
        return truncate_lines(points.lines)

    def split_values(
        self, lines: pa.Array, template_indices: Ints, template_texts: Sequence[str]
    ) -> pa.Array:
        return split_values(find_message_spans(self, lines), template_indices, template_texts)

    def format_template(self, template_text: str, lines: pa.Array) -> str:
        template = Template.from_text(template_text)
        return str(render_template(template, decode_lines(lines), 1, False, self.header_columns)["template"])

    def truncate_records(self, records: pa.RecordBatch) -> pa.RecordBatch:
        names = [name for name in records.schema.names if name in (self.level_column, self.time_column)]
        lines = cast_to_binary(records[self.message_column])
        columns = {name: records[name] for name in names} | {self.message_column: truncate_lines(lines)}
        if (oversized_mask := compute_oversized_mask(lines)).any():
            points = self.encode_records(records, learn=False).points
            columns[_SIGNATURE_COLUMN] = pa.array(points.signatures).take(
                pa.array(points.signature_indices, mask=~oversized_mask)
            )
        return pa.record_batch(columns)

    def pack_points(self, points: LogPoints) -> pa.Array:
        return points.to_arrow()

    def unpack_points(self, packed_points: pa.Array) -> Points:
        return SignaturePoints.from_arrow(packed_points)

    def refit_encoding(self, get_sample: Callable[[], Sample]) -> None:
        self._update_date_context(get_sample().times, is_initial=False)

    def merge_encoder(self, other: Self) -> None:
        self.has_escapes |= other.has_escapes
        self.truncated_count += other.truncated_count

    def copy_for_snapshot(self) -> Self:
        clone = copy.copy(self)
        clone.notices = self.notices.copy()
        clone.date_context = self.date_context.copy()
        for name in ("_parser", "raw_parser", "_time_parser"):
            vars(clone).pop(name, None)
        return clone

    def clone(self) -> Self:
        """Omit the parsers: a copy of their preallocated cache tables takes tens of megabytes."""
        return super(LogEncoder, self.copy_for_snapshot()).clone()

    def _count_truncated(self, points: LogPoints) -> None:
        truncated_mask = compute_oversized_mask(points.lines)
        if TRUNCATION_MARKER in "".join(points.signatures):
            truncated_mask |= np.array([text.endswith(TRUNCATION_MARKER) for text in points.signatures])[
                points.signature_indices
            ]
        self.truncated_count += int(np.count_nonzero(truncated_mask))

    def _advance_days(self, times: Floats) -> None:
        """Move the `times` that have no date past each midnight of the stream so far, in place."""
        if len(rows := np.flatnonzero(times < DAY_SECONDS)):
            times[rows] = unwrap_times_of_day(times[rows], self.last_undated_time)
            self.last_undated_time = float(times[rows[-1]])

    def _update_date_context(self, times: Floats | None, is_initial: bool) -> None:
        """Assign dates without a year to the twelve months that start two months before `times`."""
        dated_times = (
            () if times is None else times[(times > MIN_DATED_SECONDS) & (times < MAX_DATED_SECONDS)]
        )
        if len(dated_times):
            median_time = datetime.fromtimestamp(
                np.median(
                    dated_times[:INITIAL_TIME_COUNT] if is_initial else dated_times[-RECENT_TIME_COUNT:]
                ),
                UTC,
            )
            self.date_context[:2] = _subtract_months(median_time, 2)

    def _parse_time_column(self, values: pa.Array) -> Floats:
        if pa.types.is_timestamp(values.type) or pa.types.is_floating(values.type):
            return convert_to_epoch_seconds(values)
        # Integers and text can be compact dates or lack a year, which only the log parser reads.
        return self._time_parser.parse_lines(cast_to_binary(values), self.date_context).times


def _subtract_months(timestamp: datetime, months: int) -> tuple[int, int]:
    """Return the (year, month) that is `months` before `timestamp`."""
    year, month = divmod(12 * timestamp.year + timestamp.month - 1 - months, 12)
    return year, month + 1


def _parse_levels(values: pa.Array) -> Ints:
    """Return the index in `LEVEL_NAMES` of each level name or number, or 0 if it is unknown."""
    if is_numeric_type(values.type):
        codes = parse_numbers(values)[0]
        return np.where(
            codes >= 0, LEVEL_BY_CODE[SEVERITY_CODE, np.nan_to_num(codes).clip(0, 999).astype(np.int64)], 0
        )
    encoded = cast_to_binary(values).dictionary_encode()
    names = [name.strip().lower() for name in decode_lines(encoded.dictionary)]
    dictionary_levels = [
        LEVEL_BY_CODE[SEVERITY_CODE, int(name) % 1000] if name.isdecimal() else LEVEL_BY_NAME.get(name, 0)
        for name in names
    ]
    levels: Ints = np.array(dictionary_levels, np.int64)[encoded.indices.to_numpy()]
    return levels
