"""The columns that a kind may cluster."""

import pyarrow as pa

from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.columns import decode_array, is_text_type


def select_candidate_columns(config: ModelConfig, records: pa.RecordBatch) -> pa.RecordBatch:
    """Return the columns of `config.columns`, or all, without those that are ignored or have a role."""
    excluded_names = {*config.ignore, *config.role_columns}
    names = config.columns or records.schema.names
    return records.select([name for name in names if name not in excluded_names])


def has_text_column(records: pa.RecordBatch) -> bool:
    return any(is_text_type(decode_array(values).type) for values in records.columns)
