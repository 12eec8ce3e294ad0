"""The kinds of data, and the choice among them for a stream.

A kind is a package with two functions of the config and the stream's initial records:

- `detection.matches_stream` returns whether the stream is of this kind. It should import little.
- `kind.select_kind` returns the `Kind` that clusters the stream.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import pyarrow as pa

from stream_cluster.errors import InputError
from stream_cluster.kinds.base import Kind
from stream_cluster.settings import ModelConfig, format_suggestion
from stream_connectors import TEXT_COLUMN

PACKAGE_BY_KIND = {
    "docs": "stream_cluster.kinds.documents",
    "logs": "stream_cluster.kinds.logs",
    "table": "stream_cluster.kinds.table",
}
"""By the value of `--as`. Detection tries them in this order."""


def select_kind(config: ModelConfig, initial_records: pa.RecordBatch, check_options: bool = True) -> Kind:
    """Return the kind that `config.kind` names, or else the first that matches `initial_records`."""
    column_names = initial_records.schema.names
    service_columns = [config.service] if config.service and TEXT_COLUMN not in column_names else []
    for column_name in (*config.named_columns, *service_columns):
        if column_name not in column_names:
            raise InputError(f"no column named {column_name!r}{format_suggestion(column_name, column_names)}")
    kind_name = config.kind or next(
        name
        for name in PACKAGE_BY_KIND
        if _import_function(name, "detection:matches_stream")(config, initial_records)
    )
    kind: Kind = _import_function(kind_name, "kind:select_kind")(config, initial_records)
    if check_options:
        kind.check_options(config)
    return kind


def _import_function(kind_name: str, path: str) -> Callable[[ModelConfig, pa.RecordBatch], Any]:
    function: Callable[..., Any] = resolve_name(f"{PACKAGE_BY_KIND[kind_name]}.{path}")
    return function
