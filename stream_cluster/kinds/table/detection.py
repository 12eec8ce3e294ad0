"""Detect tables."""

import pyarrow as pa

from stream_cluster.settings import ModelConfig


def matches_stream(config: ModelConfig, initial_records: pa.RecordBatch) -> bool:
    """Any stream that no other kind matches is a table."""
    return True
