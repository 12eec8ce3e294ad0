"""The service, level and facets of log records, and the span of each record's message."""

import re
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.kinds.attributes import Categories, RecordAttributes, read_categories
from stream_cluster.kinds.logs.detection import find_column_by_keys
from stream_cluster.kinds.logs.layers.structured import SERVICE_KEYS
from stream_cluster.kinds.logs.lines import cast_to_binary, decode_lines
from stream_cluster.kinds.logs.points import LogPoints
from stream_cluster.kinds.logs.spans import TextSpans as MessageSpans

if TYPE_CHECKING:
    from stream_cluster.kinds.logs.encoder import LogEncoder

__all__ = ["MessageSpans", "extract_log_attributes", "find_message_spans"]

_ENVELOPE_PATTERNS = {
    "host": (
        r"^(?:\d+ )?<\d+>1 \S+ (?P<value>[^\s-]\S*)",
        r"^(?:<\d+>)?(?:\pL{3} +\d+ |\S+T)\d\d:\d\d:\d\d\S* (?P<value>[\w.-]+) [^\s:]+: ",
        r'"(?:_HOSTNAME|hostname|host\.name)" ?: ?"(?P<value>[^"]+)',
    ),
    "stream": (r"^\S+ (?P<value>std(?:out|err)) [FP]\b",),
}
"""The fields that syslog, the journal and CRI give by position or under another name."""


def extract_log_attributes(
    encoder: LogEncoder, records: pa.RecordBatch, points: LogPoints
) -> RecordAttributes:
    """Return the attributes of `points`, which has one point for each of `records`."""
    field = encoder.config.service
    names = records.schema.names
    column_name = field or next((key for key in SERVICE_KEYS if key in names), None)
    services = read_categories(records, column_name or find_column_by_keys(names, SERVICE_KEYS))
    if services is None:
        services = _extract_field(points.lines, field) if field else points.find_services()
    return RecordAttributes(services, points.levels, points.find_facets())


def find_message_spans(encoder: LogEncoder, lines: pa.Array) -> MessageSpans:
    """Locate the message of each of `lines`, from which the wildcard values are read."""
    return encoder.raw_parser.find_message_spans(cast_to_binary(lines))


def _extract_field(lines: pa.Array, field: str) -> Categories:
    """Return the value of `field` in each JSON or logfmt line, or else in its envelope."""
    pattern = rf'(?:^|[\s,{{])"?{re.escape(field)}"?\s?[=:]\s?"?(?P<value>[^\s",}}]+)'
    patterns = (*_ENVELOPE_PATTERNS.get(field, ()), pattern)
    values = pc.coalesce(
        *(pc.extract_regex(cast_to_binary(lines), pattern).flatten()[0] for pattern in patterns)
    )
    encoded = values.dictionary_encode()
    return Categories(
        decode_lines(encoded.dictionary), encoded.indices.fill_null(-1).to_numpy().astype(np.int64)
    )
