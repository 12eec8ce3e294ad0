"""Spool the batches of a non-repeatable source to disk. The metadata keys are a stored format."""

import json
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from stream_connectors.contract import Batch, Reject


def write_batch(file: IO[bytes], batch: Batch, compression: str | None = None) -> None:
    """Append `batch` as a separate IPC stream, since the schema may change between batches."""
    lines = b"" if batch.lines is None else batch.lines.tobytes()
    metadata = json.dumps([batch.position, batch.partition, batch.rejects, batch.skipped])
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(file, batch.records.schema, options=options) as writer:
        writer.write_batch(batch.records, {"facts": metadata, "lines": lines})


def read_batches(file: IO[bytes]) -> Iterator[Batch]:
    """Yield all batches of a spool file, from its start."""
    end = file.seek(0, 2)
    file.seek(0)
    while file.tell() < end:
        for records, metadata in pa.ipc.open_stream(file).iter_batches_with_custom_metadata():
            position, partition, rejects, skipped = json.loads(metadata[b"facts"])
            lines = np.frombuffer(metadata[b"lines"], np.int64) if metadata[b"lines"] else None
            rejects = tuple(Reject(*reject) for reject in rejects)
            yield Batch(records, position, partition, lines, rejects, skipped=tuple(skipped))
