"""Follow files as documents or as records. The choice is provisional until there are enough of them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from stream_connectors.contract import Batch, Position, Range, ReadOptions, Source, empty_batch
from stream_connectors.files.archives import get_display_name
from stream_connectors.files.listing import FileListing
from stream_connectors.files.source import FileSource
from stream_connectors.web.directory import (
    MAX_SAMPLED_BYTES,
    MAX_SAMPLED_FILES,
    DocumentDirectorySource,
    are_documents,
)


class DeferredSource(Source):
    """Delegates to one of two sources. After a change, neither reads a file that the other has read."""

    def __init__(self, listing: FileListing, options: ReadOptions) -> None:
        self.listing = listing
        self.options = options
        self.file_source = FileSource(listing, options)
        self.document_source = DocumentDirectorySource(listing, options)
        self.file_source.is_excluded = self.document_source.has_read_file
        self.document_source.is_excluded = lambda path: (
            get_display_name(path) in self.file_source.latest_positions
        )
        self.source: Source = self.file_source
        self.sampled_sizes: dict[Path, int] | None = None
        self._select_source()

    def _select_source(self) -> None:
        """Choose again if the files have changed, until `MAX_SAMPLED_FILES` have content."""
        if self.sampled_sizes is not None:
            if len(self.sampled_sizes) >= MAX_SAMPLED_FILES:
                return
            self.listing.refresh_paths()
        sizes = {}
        for path in self.listing.paths:
            with suppress(OSError):
                if size := min(path.stat().st_size, MAX_SAMPLED_BYTES):
                    sizes[path] = size
        if sizes and sizes != self.sampled_sizes:
            is_documents = are_documents(self.listing, self.options)
            self.source = self.document_source if is_documents else self.file_source
        self.sampled_sizes = sizes

    def partitions(self) -> list[str]:
        self._select_source()
        return self.source.partitions()

    def read(self, partition: str, position: Position | None = None) -> Iterator[Batch]:
        source = self.source
        batches = source.read(partition, position)
        while True:
            if source is self.file_source is not self.source and partition == self.document_source.name:
                source = self.document_source
                batches = source.read(partition, position)
            # A file that is already being read as records continues, since the other source excludes it.
            if source is not self.source and partition not in self.file_source.latest_positions:
                yield empty_batch(position)
            elif (batch := next(batches, None)) is not None:
                yield batch
            else:
                return

    def ranges(self, partition: str, size: int, position: Position | None = None) -> Iterator[Range]:
        return self.source.ranges(partition, size, position)

    def read_range(self, partition: str, partition_range: Range) -> Iterator[Batch]:
        return self.source.read_range(partition, partition_range)

    def resuming(self, positions: Mapping[str, Position]) -> None:
        self.document_source.resuming(positions)
        self.file_source.resuming(positions)

    def lag(self, positions: Mapping[str, Position]) -> int | None:
        return self.source.lag(positions)

    def set_aside(self, partition: str, cause: str) -> bool:
        return self.file_source.set_aside(partition, cause)

    def get_unusable_inputs(self) -> dict[str, str]:
        return self.source.get_unusable_inputs()

    def files(self) -> list[Path]:
        return self.source.files()
