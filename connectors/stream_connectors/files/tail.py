"""Follow a file or a rotated set. Each poll resumes from the last position."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from stream_connectors.contract import Batch, empty_batch
from stream_connectors.files.open_file import OpenFile
from stream_connectors.files.rotated_set import RotatedFileSet
from stream_connectors.formats.framing import ChunkEnd
from stream_connectors.formats.text_reader import PAUSE_TIMEOUT_SECONDS

FileSignature = tuple[int, int, int]

PARTIAL_LINE_TIMEOUT_SECONDS = 30.0
"""How long to wait for the rest of an unterminated last line."""
DELETED_FILE_TIMEOUT_SECONDS = 600.0
"""How long the position of a deleted file is kept, in case it returns under this name or another."""
EARLIER_FILE_POLL_SECONDS = 0.5
"""The files before the two newest rarely change, and may be many."""
_WRITE_BUFFER_BYTES = 4096
"""A file size that is a multiple of this indicates a buffered writer, so no timeout applies."""


def follow_file_set(
    file_set: RotatedFileSet, read_batches: Callable[[ChunkEnd], Iterator[Batch]]
) -> Iterator[Batch]:
    """Yield new records until the files are deleted, and an empty batch after each poll.

    Each change schedules three reads: now for complete records, after a pause for the last multiline record,
    and after `PARTIAL_LINE_TIMEOUT_SECONDS` for an unterminated line.
    """
    previous_signatures = None
    reported_notes = set[str]()
    scheduled_reads: list[tuple[float, ChunkEnd]] = []
    earlier_signatures: list[FileSignature] = []
    earlier_poll_time = -math.inf
    last_seen_time = time.monotonic()
    while True:
        now = time.monotonic()
        paths = file_set.listing.list_set_paths(file_set.path.name, max_age_seconds=0.2)[::-1]
        if now >= earlier_poll_time:
            earlier_signatures = _get_file_signatures(paths[2:], None)
            earlier_poll_time = now + EARLIER_FILE_POLL_SECONDS
        signatures = _get_file_signatures(paths[:2], file_set.open_file) + earlier_signatures
        if signatures or file_set.is_explicit:
            last_seen_time = now
        elif now - last_seen_time > DELETED_FILE_TIMEOUT_SECONDS and not scheduled_reads:
            return
        if signatures != previous_signatures:
            previous_signatures = signatures
            file_set.is_suspended = False
            scheduled_reads = [(now, ChunkEnd.MORE), (now + PAUSE_TIMEOUT_SECONDS, ChunkEnd.PAUSE)]
            may_be_complete = not signatures or signatures[0][1] % _WRITE_BUFFER_BYTES
            scheduled_reads.append(
                (now + PARTIAL_LINE_TIMEOUT_SECONDS, ChunkEnd.END if may_be_complete else ChunkEnd.PAUSE)
            )
        if scheduled_reads and now >= scheduled_reads[0][0] and not file_set.is_suspended:
            for batch in read_batches(scheduled_reads.pop(0)[1]):
                if len(batch) or not reported_notes.issuperset(batch.notes):
                    reported_notes = set() if len(batch) else reported_notes | set(batch.notes)
                    yield batch
                if file_set.is_suspended:
                    break
            if not scheduled_reads:
                file_set.open_file = None
        yield empty_batch(file_set.position)


def _get_file_signatures(paths: list[Path], open_file: OpenFile | None) -> list[FileSignature]:
    """Return (inode, size, mtime) of `paths` and of `open_file`. New data changes it."""
    stat_results = []
    for path in paths:
        with suppress(OSError):
            stat_results.append(path.stat())
    stat_results += [open_file.get_stat()] if open_file else []
    return list(
        dict.fromkeys(
            (stat_result.st_ino, stat_result.st_size, stat_result.st_mtime_ns) for stat_result in stat_results
        )
    )
