"""The source and sink contracts.

A source lists its partitions and reads one from a position; None is the start. Record order within a
partition is guaranteed. Batch boundaries are not, and the schema may change between batches.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Position = dict[str, Any]
"""The location of a partition's next unread record: a JSON object that only its source interprets."""

TEXT_COLUMN = "raw_text"
"""The only column of plain-text input: `large_binary`, nominally UTF-8, with line terminators."""
CRAWLED_COLUMN = "crawled"
"""The fetch time of each page of a web archive. It is the default event time."""
ADVANCED_KEY = "advanced"
"""In the position of an empty batch of a followed source: it has moved, and must be saved."""
MISSING_RECORDS_KEY = "missing_records"
"""In the position of an empty batch of a second pass: how many records the source no longer has here."""


class SourceError(Exception):
    """A fatal input or output error. The message is one line: the file, the location and the cause."""


def require_extra(module: str, extra: str, feature: str) -> None:
    """Raise `SourceError` with the install command if `module`, which `feature` needs, is missing."""
    if find_spec(module) is None:
        raise SourceError(f'{feature} needs the {extra} extra: in the clone, run pip install ".[{extra}]"')


@dataclass
class StreamSchema:
    """What the consumer has learned about the stream. It may be set while the sources are being read."""

    columns: tuple[str, ...] = ()
    """Empty while unknown."""

    @property
    def has_lines(self) -> bool:
        return TEXT_COLUMN in self.columns

    @property
    def has_fields(self) -> bool:
        return bool(self.columns) and not self.has_lines


@dataclass(frozen=True)
class ReadOptions:
    """Options that apply to every source. None means that the value is detected."""

    follow: bool = False
    """Read indefinitely without blocking: yield an empty batch whenever no data is available."""
    kind: str | None = None
    """The declared kind of data: "table", "logs" or "docs"."""
    columns: tuple[str, ...] = ()
    """Columns named by any option, which implies that the input has fields and is not plain text.

    They match case-insensitively, and the output uses the spelling given here.
    """
    verbatim: tuple[str, ...] = ()
    """Key or text columns that are not converted: `007` is not a number and `NA` is not missing."""
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    day_first: bool | None = None
    kafka_config: str | None = None
    """The path of a librdkafka configuration file."""
    offset_reset: str | None = None
    """Where to resume if a saved Kafka offset is invalid: "earliest" or "latest". None raises."""
    record_start: str | None = None
    """An RE2 pattern for the start of the first line of a log record. Other lines continue a record."""
    ignore: tuple[str, ...] = ()
    """Columns whose values, and those of the columns nested in them, are replaced by nulls."""
    time_column: str | None = None
    """The column of the event time, which may hold spreadsheet serial dates."""
    stream: StreamSchema = field(default_factory=StreamSchema, compare=False)
    """Shared by all sources of a run. It resolves content that could be lines or fields."""


class Range(TypedDict):
    """A JSON-serializable interval of a partition. None is the partition's start or end."""

    start: Position | None
    end: Position | None


class Reject(NamedTuple):
    """A record that could not be parsed, with the cause and its original text."""

    at: int
    """The record's row index in the batch."""
    cause: str
    text: str = ""


@dataclass(frozen=True)
class Batch:
    """Consecutive records of one partition, and the position at which to resume after them."""

    records: pa.RecordBatch
    """One row per record. A rejected record is a row of nulls."""
    position: Position
    """The position of the first record after this batch."""
    partition: str = ""
    lines: NDArray[np.int64] | None = None
    """The 1-based line number at which each record starts, for line-based sources."""
    rejects: tuple[Reject, ...] = ()
    progress: float | None = None
    """The fraction of the partition that has been read, if known."""
    notes: tuple[str, ...] = ()
    """Messages for the user, such as data loss or a detected encoding. An empty batch may have them."""
    skipped: tuple[int, ...] = ()
    """Indices of the null rows that represent empty records, such as Kafka tombstones."""

    def __len__(self) -> int:
        return int(self.records.num_rows)

    @property
    def origin(self) -> str:
        """The file or topic of the records: the position's `origin` if it has one, else the partition."""
        return str(self.position.get("origin") or self.partition)

    def slice(self, start: int, stop: int) -> Batch:
        """Return rows `start` to `stop`. The position remains that of the complete batch."""
        return replace(
            self,
            records=self.records.slice(start, stop - start),
            lines=None if self.lines is None else self.lines[start:stop],
            rejects=tuple(
                reject._replace(at=reject.at - start) for reject in self.rejects if start <= reject.at < stop
            ),
            skipped=tuple(row - start for row in self.skipped if start <= row < stop),
        )


def empty_batch(position: Position | None, *notes: str) -> Batch:
    """Return a batch without records, to report a position, notes, or that no data is available."""
    return Batch(pa.record_batch({TEXT_COLUMN: pa.nulls(0, pa.large_binary())}), position or {}, notes=notes)


class Source(ABC):
    """A resumable input that consists of ordered partitions."""

    repeatable = True
    """Whether the source can be read a second time."""

    @abstractmethod
    def partitions(self) -> list[str]:
        """Return partition names in reading order. They are stable across runs; following may add more."""

    @abstractmethod
    def read(self, partition: str, position: Position | None = None) -> Iterator[Batch]:
        """Yield the records from `position` onward."""

    def ranges(self, partition: str, size: int, position: Position | None = None) -> Iterator[Range]:
        """Split the records from `position` onward into ranges of about `size` bytes, if possible."""
        yield Range(start=position, end=None)

    def read_range(self, partition: str, partition_range: Range) -> Iterator[Batch]:
        """Yield the records between two positions of this source, which may come from another process."""
        for batch in self.read(partition, partition_range["start"]):
            yield batch
            if batch.position == partition_range["end"]:
                return

    def resuming(self, positions: Mapping[str, Position]) -> None:  # noqa: B027
        """Receive the saved positions of all sources. Called before the first read."""

    def committed(self, positions: dict[str, Position]) -> None:  # noqa: B027
        """Receive the positions up to which records are durably stored. Called from any thread."""

    def lag(self, positions: Mapping[str, Position]) -> int | None:
        """Return the number of unread bytes or messages after `positions`, if known."""
        return None

    def files(self) -> list[Path]:
        """Return the input files, so that no output overwrites one."""
        return []

    def set_aside(self, partition: str, cause: str) -> bool:
        """Stop following `partition` until it changes. Return whether this source can. Any thread."""
        return False

    def get_unusable_inputs(self) -> dict[str, str]:
        """Return the cause for each input that is set aside at present. Called from any thread."""
        return {}


class Sink(ABC):
    """A destination for record batches."""

    @abstractmethod
    def __call__(self, records: pa.RecordBatch) -> None:
        """Write `records`. Columns may be added and types may widen from one call to the next."""

    def flush(self) -> None:  # noqa: B027
        """Block until a streaming destination has received all written records."""
