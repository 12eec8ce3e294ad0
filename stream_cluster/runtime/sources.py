"""Open the sources of a run, and read them on a background thread."""

import os
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from queue import Empty, Queue

import stream_connectors
from stream_cluster.errors import SettingsError
from stream_cluster.settings import Settings
from stream_connectors import TEXT_COLUMN, Batch, Source
from stream_connectors.contract import StreamSchema
from stream_connectors.formats.values import blank_ignored_values

INGEST_PARTITION = "<ingest>"
"""The partition of the records that are posted to the daemon."""
MAX_PREFETCHED_BATCHES = 2
"""This bound is the back-pressure: a source is not read faster than it is learned."""
POLL_TIMEOUT_SECONDS = 0.1
"""How often the consumer regains control while a source blocks."""
READER_JOIN_TIMEOUT_SECONDS = 1
MAX_LOCKSTEP_RECORDS = 200_000
"""Reading ahead starts after this many records, even if the stream's columns remain unknown."""


class SourceSet:
    """The open sources of a run.

    `model_columns` is as in `build_read_options`, and `stream_columns` as in `set_stream_columns`.
    """

    def __init__(
        self,
        names: Sequence[object],
        settings: Settings,
        follow: bool = False,
        model_columns: Sequence[str] = (),
        stream_columns: Sequence[str] = (),
    ) -> None:
        if (settings.read.kafka_config or settings.read.offset_reset) and not _uses_kafka(names, settings):
            raise SettingsError("--kafka-config and --offset-reset apply only to kafka:// addresses")
        self.names = names
        self.settings = settings
        self.follow = follow
        self.read_options = build_read_options(settings, follow, model_columns)
        self.set_stream_columns(stream_columns or model_columns)
        self.sources: list[Source] = stream_connectors.open_sources(names, self.read_options)

    @property
    def partitions(self) -> list[str]:
        return [partition for source in self.sources for partition in source.partitions()]

    @property
    def is_repeatable(self) -> bool:
        return all(source.repeatable for source in self.sources)

    @property
    def unusable_inputs(self) -> dict[str, str]:
        """The cause for each input that is set aside at present."""
        return {
            name: cause for source in self.sources for name, cause in source.get_unusable_inputs().items()
        }

    def set_aside(self, partition: str, cause: str) -> bool:
        """Stop following `partition` until it changes. Return whether its source can."""
        return any(source.set_aside(partition, cause) for source in self.sources)

    def set_stream_columns(self, columns: Sequence[str]) -> None:
        """Tell every reader the columns of the learned stream; none while they are provisional."""
        self.read_options.stream.columns = tuple(columns)

    def prefetch_batches(self, batches: Iterator[Batch]) -> Generator[Batch | None]:
        """Yield `batches`, and None whenever the next takes longer than `POLL_TIMEOUT_SECONDS`.

        A caller's own iterator is read on the caller's thread, which a database cursor may require.
        """
        blanked_batches = self._blank_ignored_values(batches)
        if any(not isinstance(name, str | os.PathLike | Source) for name in self.names):
            return (batch for batch in blanked_batches)
        return _read_in_background(blanked_batches, self.read_options.stream)

    def _blank_ignored_values(self, batches: Iterator[Batch]) -> Generator[Batch]:
        """Cover the sources that do not apply `ReadOptions.ignore` themselves."""
        try:
            for batch in batches:
                yield blank_ignored_values(batch, self.read_options)
        finally:
            if isinstance(batches, Generator):
                batches.close()


def build_read_options(
    settings: Settings, follow: bool = False, model_columns: Sequence[str] = ()
) -> stream_connectors.ReadOptions:
    """`model_columns` are the columns of an existing model. A table's then match in any letter case."""
    config = settings.model
    options = settings.read
    table_columns = () if {TEXT_COLUMN, "text"} & set(model_columns) else model_columns
    return stream_connectors.ReadOptions(
        follow=follow,
        kind=config.kind,
        columns=(*config.named_columns, *table_columns),
        verbatim=tuple(name for name in (config.id, config.text, config.truth) if name),
        encoding=options.encoding,
        delimiter=options.delimiter,
        decimal=options.decimal and {"point": ".", "comma": ","}[options.decimal],
        header=None if options.header is None else options.header == "yes",
        day_first=None if config.date_order is None else config.date_order == "dmy",
        record_start=options.record_start,
        kafka_config=options.kafka_config,
        offset_reset=options.offset_reset,
        ignore=tuple(name for name in config.ignore if name not in (*config.role_columns, config.text)),
        time_column=config.time,
        stream=StreamSchema(tuple(model_columns)),
    )


def _uses_kafka(names: Sequence[object], settings: Settings) -> bool:
    addresses = (*names, settings.run.labels, settings.run.events, settings.run.rejects)
    return any(isinstance(address, str) and address.startswith("kafka://") for address in addresses)


def _read_in_background(batches: Generator[Batch], stream: StreamSchema) -> Generator[Batch | None]:
    """Read ahead only once `stream` is known, so that no layout depends on the speed of the threads."""
    queue: Queue[Batch | BaseException] = Queue(MAX_PREFETCHED_BATCHES)
    stop_event = threading.Event()

    def fill_queue() -> None:
        record_count = 0
        try:
            while not stop_event.is_set():
                queue.put(batch := next(batches))
                record_count += len(batch)
                if not (stream.columns or record_count > MAX_LOCKSTEP_RECORDS or stop_event.is_set()):
                    queue.join()
            batches.close()
        except BaseException as error:
            queue.put(error)

    # A daemon thread, since it may be blocked on a pipe when the process ends.
    reader = threading.Thread(target=fill_queue, name="reader", daemon=True)
    reader.start()
    try:
        while True:
            try:
                item = queue.get(timeout=POLL_TIMEOUT_SECONDS)
            except Empty:
                yield None
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, BaseException):
                raise item
            try:
                yield item
            finally:
                queue.task_done()
    finally:
        stop_event.set()
        with suppress(Empty):
            while True:
                queue.get_nowait()
                queue.task_done()
        reader.join(READER_JOIN_TIMEOUT_SECONDS)
