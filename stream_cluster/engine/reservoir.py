"""A bounded sample of the stream: uniform, or biased exponentially to recent records under a half-life.

Each record gets the priority `t - log2(u)`, where `t` is its arrival time in half-lives and `u` in (0, 1)
is a hash of its row number and the seed. The highest priorities are retained. The sample is therefore
independent of batch boundaries, and two samples can be merged.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats, Ints, concatenate_tables, select_rows
from stream_cluster.core.points import Sample
from stream_cluster.core.schema import stored
from stream_cluster.engine.record_sizes import (
    find_highest_evicted_priority,
    get_max_sample_bytes,
    is_sample_oversized,
)
from stream_cluster.kernels.jit import kernel
from stream_cluster.settings import ModelConfig
from stream_connectors.schema import concat_batches

MAX_RESERVOIR_CHUNKS = 64
"""More chunks than this are compacted into one, since each has a fixed overhead."""
RECORDS_PER_EXTRA_CHUNK = 4096
"""A larger sample may have more chunks, since copying it at fixed intervals would take quadratic time."""
MIN_LOG2_DECAY_FACTOR = -100
"""Keeps the weight of a very old record above zero."""


@stored("engine.reservoir_chunk")
class _ReservoirChunk(NamedTuple):
    """Parallel arrays with an entry for each retained record."""

    rows: Ints
    weights: Floats
    times: Floats
    ages: Floats
    """The age of the stream when the record arrived, in half-lives."""
    priorities: Floats


@stored("engine.reservoir")
class ReservoirSampler:
    """Retains the `capacity` records of highest priority, by default `config.sample`."""

    def __init__(self, config: ModelConfig, capacity: int | None = None) -> None:
        self.capacity = capacity or config.sample
        self.seed = config.seed
        self.half_life = config.half_life.amount if config.half_life else math.inf
        self.priority_threshold = -math.inf
        """The highest priority that has been evicted."""
        self.record_batches: list[pa.RecordBatch] = []
        self.chunks: list[_ReservoirChunk] = []

    def add_records(
        self,
        take_records: Callable[[Ints], pa.RecordBatch],
        rows: Ints,
        weights: Floats,
        event_times: Floats | None = None,
        decay_times: Floats | None = None,
    ) -> None:
        """Sample from the records at the stream `rows`.

        `take_records` returns the records at given indices into `rows`, so only sampled ones are copied.
        """
        arrival_times = np.zeros(len(rows)) if decay_times is None else decay_times / self.half_life
        selected, priorities = _draw_priorities(rows, arrival_times, self.seed, self.priority_threshold)
        if len(selected):
            times = np.full(len(selected), np.nan) if event_times is None else event_times[selected]
            self.record_batches.append(take_records(selected))
            self.chunks.append(
                _ReservoirChunk(rows[selected], weights[selected], times, arrival_times[selected], priorities)
            )
        if not self.chunks:
            return
        max_chunk_count = MAX_RESERVOIR_CHUNKS + len(self.chunks[0].rows) // RECORDS_PER_EXTRA_CHUNK
        if (
            len(self.chunks) > max_chunk_count
            or sum(map(len, self.record_batches)) > 2 * self.capacity
            or (len(selected) and is_sample_oversized(self.record_batches, self.capacity))
        ):
            self._compact_chunks()

    def merge_reservoir(self, other: ReservoirSampler, row_offset: int, time_offset: float) -> None:
        """Merge `other`, which has another seed, adding the offsets to its rows and its decay times."""
        shift = time_offset / self.half_life
        self.record_batches += other.record_batches
        self.chunks += [
            chunk._replace(
                rows=chunk.rows + row_offset, ages=chunk.ages + shift, priorities=chunk.priorities + shift
            )
            for chunk in other.chunks
        ]
        self.priority_threshold = max(self.priority_threshold, other.priority_threshold + shift)
        if self.chunks:
            self._compact_chunks()

    def get_sample(self) -> Sample:
        self._compact_chunks()
        chunk = self.chunks[0]
        # The decayed weight over the inclusion probability, since a record also represents evicted ones.
        log2_factors = np.maximum(chunk.ages, self.priority_threshold)
        factors = np.exp2(np.maximum(log2_factors - log2_factors.max(), MIN_LOG2_DECAY_FACTOR))
        factors *= factors.sum() / (factors @ factors)  # they now sum to Kish's effective sample size
        ages = None if self.half_life == math.inf else chunk.ages.max() - chunk.ages
        is_complete = self.priority_threshold == -math.inf
        weights = chunk.weights * factors
        return Sample(self.record_batches[0], chunk.rows, weights, chunk.times, is_complete, ages)

    def _compact_chunks(self) -> None:
        """Evict the records beyond the capacity, and store the rest as one chunk in stream order."""
        chunk = concatenate_tables(*self.chunks)
        if len(chunk.rows) > self.capacity:
            rank = int(len(chunk.rows) - self.capacity) - 1
            highest_evicted = float(np.partition(chunk.priorities, rank)[rank])
            self.priority_threshold = max(self.priority_threshold, highest_evicted)
        max_bytes = get_max_sample_bytes(self.capacity)
        highest_evicted = find_highest_evicted_priority(self.record_batches, chunk.priorities, max_bytes)
        self.priority_threshold = max(self.priority_threshold, highest_evicted)
        retained = np.flatnonzero(chunk.priorities > self.priority_threshold)
        retained = retained[np.argsort(chunk.rows[retained], kind="stable")]
        self.record_batches = [concat_batches(self.record_batches).take(retained)]
        self.chunks = [select_rows(chunk, retained)]


@kernel
def _draw_priorities(rows: Ints, arrival_times: Floats, seed: int, threshold: float) -> tuple[Ints, Floats]:
    """Return the indices and priorities of the records whose priority exceeds `threshold`.

    The hash uses the mixing steps of SplitMix64. `arrival_times` must not decrease.
    """
    selected = np.empty(len(rows), np.int64)
    priorities = np.empty(len(rows))
    count = 0
    # No record with a larger uniform value can pass, which saves most logarithms.
    max_uniform = 2.0 ** (arrival_times[len(rows) - 1] - threshold + 1e-6) if len(rows) else 0.0
    seed_bits = np.uint64(seed) * np.uint64(0xD1342543DE82EF95)
    for i in range(len(rows)):
        bits = np.uint64(rows[i] + 1) * np.uint64(0x9E3779B97F4A7C15) + seed_bits
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        uniform = (np.int64(bits >> np.uint64(11)) + 0.5) * 2.0**-53
        if uniform <= max_uniform and arrival_times[i] - math.log2(uniform) > threshold:
            selected[count] = i
            priorities[count] = arrival_times[i] - math.log2(uniform)
            count += 1
    return selected[:count], priorities[:count].copy()
