"""Open sources from paths, URLs and Python objects, and read several sources as one stream."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from pkgutil import resolve_name

from stream_connectors.contract import (
    ADVANCED_KEY,
    Batch,
    Position,
    Range,
    ReadOptions,
    Source,
    SourceError,
    empty_batch,
)
from stream_connectors.files.listing import FileListing
from stream_connectors.files.source import FileSource
from stream_connectors.formats.memory import MemorySource
from stream_connectors.web.deferred import DeferredSource
from stream_connectors.web.directory import DocumentDirectorySource, are_documents

SOURCES_BY_SCHEME = {"kafka": "stream_connectors.kafka.source:KafkaSource"}
"""Built-in URL schemes. Other packages register theirs with an entry point."""


MIN_POLL_INTERVAL_SECONDS = 0.02
MIN_LISTING_INTERVAL_SECONDS = 0.5
MAX_TIME_SLICE_SECONDS = 0.25
"""The longest time for which one busy partition may delay the others."""
MAX_POLL_INTERVAL_SECONDS = 0.15
"""Bounds the latency of the first record after an idle period."""
POLL_BACKOFF_FACTOR = 10
"""Idle polling sleeps this multiple of its own duration, which bounds its CPU use."""
LISTING_BACKOFF_FACTOR = 20
"""The same multiple for listing partitions."""


def open_sources(names: Iterable[object], options: ReadOptions | None = None) -> list[Source]:
    """Open each of `names`. Consecutive file paths form one source, so that rotated sets are detected."""
    options = options or ReadOptions()
    sources: list[Source] = []
    for are_files, group in groupby(names, _is_file_path):
        if are_files:
            sources.append(_open_file_source([str(name) for name in group], options))
        else:
            sources += [_open_non_file_source(name, options) for name in group]
    memory_sources = [source for source in sources if isinstance(source, MemorySource)]
    for source_number, source in enumerate(memory_sources[1:], 2):
        source.name = f"<memory {source_number}>"
    return sources


def open_source(specification: object, options: ReadOptions | None = None) -> Source:
    """Open a path, a glob, `-`, a URL, a `Source`, a table, or an iterable of batches, dicts or lines."""
    return open_sources([specification], options)[0]


def _is_file_path(specification: object) -> bool:
    if (
        not isinstance(specification, str | os.PathLike)
        or specification == "-"
        or "://" in str(specification)
    ):
        return False
    path = Path(specification)
    return path.is_file() or path.is_dir() or not path.exists()


def _open_file_source(names: list[str], options: ReadOptions) -> Source:
    listing = FileListing(names, options.follow)
    if options.follow:
        return DeferredSource(listing, options)
    return (
        DocumentDirectorySource(listing, options)
        if are_documents(listing, options)
        else FileSource(listing, options)
    )


def _open_non_file_source(specification: object, options: ReadOptions) -> Source:
    if isinstance(specification, Source):
        return specification
    if not isinstance(specification, str | os.PathLike):
        return MemorySource(specification, options)
    name = os.fspath(specification)
    scheme, is_url, _ = name.partition("://")
    if not is_url:
        from stream_connectors.files.pipes import PipeSource

        return PipeSource(None if name == "-" else name, options)
    from importlib.metadata import entry_points

    plugin_factories = (entry.value for entry in entry_points(group="stream_connectors.sources", name=scheme))
    if factory_name := SOURCES_BY_SCHEME.get(scheme) or next(plugin_factories, None):
        source: Source = resolve_name(factory_name)(name, options)
        return source
    raise SourceError(f"no source connector is registered for {scheme}:// addresses")


def read_all(
    sources: Sequence[Source],
    positions: Mapping[str, Position] | None = None,
    *,
    follow: bool = False,
    until: Mapping[str, Position] | None = None,
) -> Iterator[Batch]:
    """Yield the batches of every partition from its position, with partition name and overall progress.

    With `follow`, partitions are read round-robin indefinitely, and a batch without records or partition
    signals that all are idle. One with an empty position says that its partition has ceased to exist.
    With `until`, only records before those positions are read (a second pass).
    """
    positions = dict(positions or {})
    for source in sources:
        source.resuming(positions if until is None else until)
    return _read_interleaved(sources, positions) if follow else _read_sequentially(sources, positions, until)


def _read_sequentially(
    sources: Sequence[Source], positions: dict[str, Position], until: Mapping[str, Position] | None
) -> Iterator[Batch]:
    partitions = [
        (source, name)
        for source in sources
        for name in source.partitions()
        if until is None or until.get(name)
    ]
    for partition_index, (source, name) in enumerate(partitions):
        start = positions.get(name) or None
        if until is None:
            batches = source.read(name, start)
        else:
            batches = source.read_range(name, Range(start=start, end=until[name]))
        for batch in batches:
            progress = (
                None if batch.progress is None else (partition_index + batch.progress) / len(partitions)
            )
            notes = batch.notes if until is None else ()
            yield replace(batch, partition=name, progress=progress, notes=notes)


def _read_interleaved(sources: Sequence[Source], positions: dict[str, Position]) -> Iterator[Batch]:
    readers: dict[str, Iterator[Batch]] = {}
    ended_names: set[str] = set()
    next_listing_time = 0.0
    while True:
        start_time = time.monotonic()
        if start_time >= next_listing_time:
            sources_by_partition = {name: source for source in sources for name in source.partitions()}
            for name in ended_names - sources_by_partition.keys():
                del readers[name]
                positions.pop(name, None)
                yield replace(empty_batch(None), partition=name)
            ended_names &= readers.keys()
            for name, source in sources_by_partition.items():
                if name not in readers:
                    readers[name] = source.read(name, positions.get(name) or None)
            next_listing_time = start_time + max(
                MIN_LISTING_INTERVAL_SECONDS, LISTING_BACKOFF_FACTOR * (time.monotonic() - start_time)
            )
        is_idle = True
        start_time = time.monotonic()
        for name, reader in readers.items():
            slice_deadline = time.monotonic() + MAX_TIME_SLICE_SECONDS
            for batch in reader:
                if not (len(batch) or batch.notes or batch.position.get(ADVANCED_KEY)):
                    break
                is_idle = False
                yield replace(batch, partition=name)
                if time.monotonic() > slice_deadline:
                    break
            else:
                ended_names.add(name)
        if is_idle:
            poll_seconds = time.monotonic() - start_time
            yield empty_batch(None)
            time.sleep(
                min(
                    max(MIN_POLL_INTERVAL_SECONDS, POLL_BACKOFF_FACTOR * poll_seconds),
                    MAX_POLL_INTERVAL_SECONDS,
                )
            )
