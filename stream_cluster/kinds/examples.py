"""Format records as short JSON values, for the examples in a snapshot."""

import math
from typing import Any

import pyarrow as pa

from stream_connectors import TEXT_COLUMN

# These bound the size of a snapshot's JSON, whatever the size of the records.
MAX_EXAMPLE_CHARS = 500
MAX_EXAMPLE_FIELDS = 40
MAX_EXAMPLE_LIST_ITEMS = 8

MAX_UTF8_CHAR_BYTES = 4


def format_json_examples(records: pa.RecordBatch) -> list[Any]:
    """Return a line of text as a string, and any other record as an object without its missing values."""
    if TEXT_COLUMN in records.schema.names:
        return [_truncate_value(line or "").rstrip("\r\n") for line in _to_python(records[TEXT_COLUMN])]
    columns = {name: _to_python(records[name]) for name in records.schema.names[:MAX_EXAMPLE_FIELDS]}
    rows = (
        {name: _truncate_value(values[row]) for name, values in columns.items()}
        for row in range(len(records))
    )
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


def _to_python(column: pa.Array) -> list[Any]:
    # Times become text: as Python objects, nanoseconds need pandas and distant dates overflow.
    is_time = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    return list((column.cast(pa.string()) if is_time else column).to_pylist())


def _truncate_value(value: Any) -> Any:
    match value:
        case None | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case list():
            return [_truncate_value(item) for item in value[:MAX_EXAMPLE_LIST_ITEMS]]
        case bytes():
            text = value[: MAX_UTF8_CHAR_BYTES * (MAX_EXAMPLE_CHARS + 1)].decode(errors="replace")
        case _:
            text = str(value)
    return text if len(text) <= MAX_EXAMPLE_CHARS else text[:MAX_EXAMPLE_CHARS] + "…"
