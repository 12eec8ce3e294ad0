"""The daemon's JSON files in the state directory, which change between checkpoints."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stream_connectors.atomic import PRIVATE_FILE_MODE, write_atomically

_log = logging.getLogger("stream_cluster")


@dataclass
class StateFile:
    path: Path
    stream_id: str
    has_failed: bool = False

    def load_content[T](self, parse_content: Callable[[dict[str, Any]], T], consequence: str) -> T | None:
        """Return None if the file is missing, or, with a warning, if it is corrupt or of another stream."""
        try:
            content = json.loads(self.path.read_bytes())
            if content.pop("stream") == self.stream_id:
                return parse_content(content)
            _log.warning("%s belongs to another state: %s", self.path, consequence)
        except FileNotFoundError:
            pass
        except ValueError, KeyError, TypeError, AttributeError:
            _log.warning("%s is damaged: %s", self.path, consequence)
        return None

    def save_content(self, content: dict[str, Any]) -> bool:
        """Return whether `content` is on disk. Only the first of consecutive failures is logged."""
        try:
            with write_atomically(self.path, PRIVATE_FILE_MODE) as temporary_path:
                temporary_path.write_text(json.dumps(content | {"stream": self.stream_id}))
        except OSError as error:
            if not self.has_failed:
                _log.error("%s cannot be written: %s", self.path, error.strerror)
            self.has_failed = True
        else:
            self.has_failed = False
        return not self.has_failed
