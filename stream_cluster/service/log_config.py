"""The daemon's log on stderr: JSON Lines, or plain text on a terminal."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stream_cluster.report.terminal import escape_text
from stream_cluster.state.history import format_iso_timestamp


def build_log_extra(**log_fields: Any) -> dict[str, Any]:
    """Return the `extra` argument of a logging call that adds `log_fields` to the JSON line."""
    return {"log_fields": log_fields}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_iso_timestamp(record.created),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "log_fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record, '%H:%M:%S')} {escape_text(record.getMessage())}"


@contextmanager
def log_to_stderr() -> Iterator[None]:
    handler = logging.StreamHandler()
    handler.setFormatter(_TextFormatter() if sys.stderr.isatty() else _JsonFormatter())
    logging.getLogger("stream_cluster").setLevel(logging.INFO)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
