"""The size of each record in bytes, so that byte limits do not depend on batch boundaries."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.tabular.columns import cast_to_text, decode_array, get_text_buffers, is_text_type

BYTES_PER_VALUE = 8
MIN_SAMPLE_BYTES = 128 * 10**6
SAMPLE_BYTES_PER_RECORD = 12_800
"""The sample's byte limit grows with a `--sample` above the default."""


def compute_record_bytes(records: pa.RecordBatch) -> Ints:
    """Return the length of each record's text, plus `BYTES_PER_VALUE` for each value that is not null."""
    sizes = np.zeros(len(records), np.int64)
    for values in records.columns:
        sizes += _compute_value_bytes(decode_array(values))
    return sizes


def _compute_value_bytes(values: pa.Array) -> Ints | int:
    if is_text_type(values.type):
        if not values.null_count:
            return np.diff(get_text_buffers(values)[1]) + BYTES_PER_VALUE
        lengths = pc.add(pc.binary_length(cast_to_text(values)), BYTES_PER_VALUE)
        return np.asarray(lengths.fill_null(0), np.int64)
    if isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        offsets = np.append(0, np.cumsum(pc.list_value_length(values).fill_null(0)))
        elements = decode_array(values.flatten())
        element_bytes = np.broadcast_to(_compute_value_bytes(elements), len(elements))
        return np.asarray(np.diff(np.append(0, np.cumsum(element_bytes))[offsets]), np.int64)
    return BYTES_PER_VALUE * np.asarray(values.is_valid(), np.int64) if values.null_count else BYTES_PER_VALUE


def get_max_sample_bytes(capacity: float) -> float:
    return max(MIN_SAMPLE_BYTES, capacity * SAMPLE_BYTES_PER_RECORD)


def is_sample_oversized(batches: list[pa.RecordBatch], capacity: float) -> bool:
    """Return whether the batches added since the sample was compacted take a quarter of its byte limit."""
    return bool(
        sum(records.get_total_buffer_size() for records in batches[1:]) > get_max_sample_bytes(capacity) / 4
    )


def find_highest_evicted_priority(
    batches: list[pa.RecordBatch], priorities: Floats, max_bytes: float
) -> float:
    """Return the priority above which the records fit in `max_bytes`, or -inf if all do. One always fits."""
    cell_count = sum(len(records) * records.num_columns for records in batches)
    if (
        sum(records.get_total_buffer_size() for records in batches) + BYTES_PER_VALUE * cell_count
        < max_bytes / 2
    ):
        return -math.inf
    order = np.argsort(-priorities, kind="stable")
    total_bytes = np.cumsum(np.concatenate([compute_record_bytes(records) for records in batches])[order])
    retained_count = max(int(np.searchsorted(total_bytes, max_bytes, "right")), 1)
    return float(priorities[order[retained_count]]) if retained_count < len(order) else -math.inf
