"""Decide which posted records are queued: those that fit the stream, or that may revise its kind."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from stream_cluster.engine.detection import MIN_REVISION_RATIO, detect_learner, group_initial_batches
from stream_cluster.engine.record_adapter import format_column_names
from stream_cluster.errors import InputError
from stream_cluster.runtime.runner import Runner
from stream_cluster.service.otlp import decode_export
from stream_cluster.service.request_parsing import parse_request_body
from stream_connectors import TEXT_COLUMN, Batch, SourceError

MIN_ESTABLISHED_RECORD_COUNT = 100
"""A stream with fewer records may consist of test posts, so it accepts records of any format."""
MIN_DETECTED_TABLE_ROWS = 10
"""Fewer posted lines do not turn a young log into a table, since a first line could pass for a header."""


class PostAdmission:
    """Parses request bodies for one runner. Its methods may be called from any thread."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.lock = threading.Lock()
        """One body is parsed at a time, which bounds the memory."""
        self.first_columns: tuple[str, ...] = ()
        self.first_columns_record_count = 0
        self.admitted_columns: set[str] = set()
        """The columns of the posts that were admitted while the kind was provisional."""

    def parse_query(self, body: bytes, content_type: str) -> Batch:
        """Return the records of `body`, which must fit the stream."""
        with self.lock:
            batch = self._parse_body(body, content_type, self._columns)
        if not self._fits_stream(batch):
            raise self._create_mismatch_error()
        return batch

    def admit_body(self, body: bytes, content_type: str) -> Batch:
        """Return the records of `body` to be queued, or raise `InputError` if none can be used."""
        with self.lock:
            supporting_count = self._supporting_count
            is_established = supporting_count is None or supporting_count >= MIN_ESTABLISHED_RECORD_COUNT
            table = (
                None if is_established else self._parse_as_table(body, content_type, supporting_count or 0)
            )
            return self._admit_batch(table or self._parse_body(body, content_type, self._columns))

    def admit_export(self, body: bytes, content_type: str) -> Batch:
        """Like `admit_body`, for an OTLP request."""
        with self.lock:
            batch = decode_export(body, content_type)
            return self._admit_batch(batch) if len(batch) > len(batch.rejects) else batch

    def _admit_batch(self, batch: Batch) -> Batch:
        if (supporting_count := self._supporting_count) is None or not len(batch):
            if not self._fits_stream(batch):
                raise self._create_mismatch_error()
            return batch
        engine = self.runner.engine
        names = batch.records.schema.names
        is_established = supporting_count >= MIN_ESTABLISHED_RECORD_COUNT
        is_fitting = self._fits_stream(batch) or not self.admitted_columns.isdisjoint(names)
        if not is_fitting and is_established and len(batch) <= MIN_REVISION_RATIO * supporting_count:
            raise self._create_mismatch_error()
        if not (is_fitting and self._columns):
            detect_learner(group_initial_batches([batch]), engine.config, engine.checks_options)
            self.admitted_columns.update(names)
        self.first_columns = self.first_columns or tuple(names)
        if not set(self.first_columns).isdisjoint(names):
            self.first_columns_record_count += len(batch)
        return batch

    @property
    def _supporting_count(self) -> int | None:
        """The number of records on which the provisional kind rests, or None if the kind is final."""
        window = self.runner.engine.provisional_window
        return None if window is None else max(window.detection_record_count, self.first_columns_record_count)

    @property
    def _columns(self) -> Sequence[str]:
        return self.runner.store.runner_state.columns or self.first_columns

    def _parse_body(self, body: bytes, content_type: str, columns: Sequence[str]) -> Batch:
        return parse_request_body(body, content_type, columns, self.runner.source_set.settings)

    def _parse_as_table(self, body: bytes, content_type: str, supporting_count: int) -> Batch | None:
        """Return `body` as fields if it has them and outnumbers a stream of lines, otherwise None."""
        if TEXT_COLUMN not in self._columns:
            return None
        with suppress(InputError, SourceError):
            batch = self._parse_body(body, content_type, ())
            is_json = body.lstrip().startswith((b"{", b"["))
            if is_json or len(batch) > max(MIN_REVISION_RATIO * supporting_count, MIN_DETECTED_TABLE_ROWS):
                return batch
        return None

    def _fits_stream(self, batch: Batch) -> bool:
        """A log accepts any record, as a JSON line."""
        columns = self._columns
        names = batch.records.schema.names
        return not (len(batch) and columns and TEXT_COLUMN not in columns and set(columns).isdisjoint(names))

    def _create_mismatch_error(self) -> InputError:
        return InputError(
            f"the records have none of this stream's columns: {format_column_names(self._columns)}"
        )
