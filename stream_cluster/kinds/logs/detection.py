"""Detect whether a table holds log events, and in which columns."""

import pyarrow as pa

from stream_cluster.kinds.columns import has_text_column, select_candidate_columns
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.columns import is_text_type
from stream_connectors import TEXT_COLUMN
from stream_connectors.formats.log_events import MESSAGE_KEYS, is_log_event


def matches_stream(config: ModelConfig, initial_records: pa.RecordBatch) -> bool:
    """Return whether the records are lines of text, or structured log events."""
    if TEXT_COLUMN in initial_records.schema.names:
        return True
    return (
        not config.columns
        and has_text_column(select_candidate_columns(config, initial_records))
        and is_log_table(initial_records)
    )


def is_log_table(initial_records: pa.RecordBatch) -> bool:
    """Return whether the records have a message column, and a level or time column."""
    return is_log_event(
        {
            _normalize_column_name(field.name): "" if is_text_type(field.type) else None
            for field in initial_records.schema
        }
    )


def find_message_column(initial_records: pa.RecordBatch) -> str | None:
    return find_column_by_keys(
        [field.name for field in initial_records.schema if is_text_type(field.type)], MESSAGE_KEYS
    )


def find_column_by_keys(names: list[str], keys: tuple[str, ...]) -> str | None:
    """Return the column name that matches the earliest of `keys`, ignoring case and dotted prefixes."""
    return next((name for key in keys for name in names if _normalize_column_name(name) == key), None)


def _normalize_column_name(name: str) -> str:
    return name.lower().rpartition(".")[2]
