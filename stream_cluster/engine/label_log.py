"""The labels that records had in their own time, for a second pass after their clusters have changed."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.schema import stored

BLOCK_ROWS = 1 << 14
MAX_BLOCKS = 1 << 12
"""The log holds the latest 67 million records, at about 2.5 bytes each."""
MISSING_ID = -2
_ENTRY_TYPE = np.dtype([("id", "<i4"), ("score", "<f2")])
_MAX_SCORE = float(np.finfo(np.float16).max)


@stored("engine.label_run")
class _Run(NamedTuple):
    """Consecutive records of one partition that are also consecutive in the stream."""

    partition_row: int
    stream_row: int
    row_count: int


@stored("engine.label_log")
@dataclass
class LabelLog:
    """The stable id and the score of each stream row, in compressed blocks. Scores have three digits."""

    blocks: dict[int, bytes] = field(default_factory=dict)
    """By `row // BLOCK_ROWS`."""
    pending: list[tuple[Ints, Ints, Floats]] = field(default_factory=list)
    """Rows, ids and scores that are not in `blocks` yet. Later entries override earlier ones."""
    runs: dict[str, list[_Run]] = field(default_factory=dict)
    """By partition, since a second pass may read the partitions in another order, or only some of them."""

    def copy_log(self) -> LabelLog:
        runs = {partition: list(runs) for partition, runs in self.runs.items()}
        return replace(self, blocks=dict(self.blocks), pending=list(self.pending), runs=runs)

    def add_rows(self, partition: str, first_row: int, row_count: int) -> None:
        """Record that the next `row_count` records of `partition` have the stream rows from `first_row`."""
        runs = self.runs.setdefault(partition, [_Run(0, first_row, 0)])
        last = runs[-1]
        if last.stream_row + last.row_count == first_row:
            runs[-1] = last._replace(row_count=last.row_count + row_count)
        else:
            runs.append(_Run(last.partition_row + last.row_count, first_row, row_count))

    def write_labels(self, rows: Ints, ids: Ints, scores: Floats) -> None:
        self.pending.append((rows, ids, scores))
        if len(self.pending) > 64 or sum(len(entry[0]) for entry in self.pending) > 4 * BLOCK_ROWS:
            self._flush_pending()

    def read_labels(self, partition: str, partition_rows: Ints) -> tuple[Ints, Floats]:
        """Return the ids and scores of the sorted `partition_rows`, with `MISSING_ID` where there is none."""
        self._flush_pending()
        entries = np.full(len(partition_rows), np.array((MISSING_ID, 0), _ENTRY_TYPE))
        all_runs = self.runs.get(partition)
        if all_runs and len(partition_rows):
            first, last = (
                bisect_right(all_runs, row, key=lambda run: run.partition_row)
                for row in partition_rows[[0, -1]]
            )
            runs = np.array(all_runs[first - 1 : last])
            starts, stream_rows, counts = runs[np.searchsorted(runs[:, 0], partition_rows, "right") - 1].T
            rows = np.where(partition_rows < starts + counts, stream_rows + partition_rows - starts, -1)
            for index in np.unique(rows // BLOCK_ROWS).tolist():
                block_mask = rows // BLOCK_ROWS == index
                entries[block_mask] = self._read_block(index)[rows[block_mask] % BLOCK_ROWS]
        return entries["id"].astype(np.int64), entries["score"].astype(np.float64)

    def _read_block(self, index: int) -> np.ndarray:
        if index not in self.blocks:
            return np.full(BLOCK_ROWS, np.array((MISSING_ID, 0), _ENTRY_TYPE))
        content = pa.decompress(self.blocks[index], BLOCK_ROWS * _ENTRY_TYPE.itemsize, "zstd")
        return np.frombuffer(content, np.uint8).reshape(-1, BLOCK_ROWS).T.copy().view(_ENTRY_TYPE)[:, 0]

    def _flush_pending(self) -> None:
        open_blocks: dict[int, np.ndarray] = {}
        for rows, ids, scores in self.pending:
            indices, starts, counts = np.unique(rows // BLOCK_ROWS, return_index=True, return_counts=True)
            for index, start, stop in zip(indices.tolist(), starts, starts + counts, strict=True):
                if index not in open_blocks:
                    open_blocks[index] = self._read_block(index)
                offsets = rows[start:stop] % BLOCK_ROWS
                open_blocks[index]["id"][offsets] = ids[start:stop]
                open_blocks[index]["score"][offsets] = np.minimum(scores[start:stop], _MAX_SCORE)
        self.pending = []
        for index, entries in open_blocks.items():
            # Bytes of equal significance compress better side by side.
            content = entries.view(np.uint8).reshape(BLOCK_ROWS, -1).T.tobytes()
            self.blocks[index] = pa.compress(content, "zstd", asbytes=True)
        for index in sorted(self.blocks)[:-MAX_BLOCKS]:
            del self.blocks[index]
