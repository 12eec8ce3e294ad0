"""Find the system error that a message appends to its own text, as in `Upload failed: connection refused`."""

import re
from functools import lru_cache

from stream_cluster.kinds.logs.layers.base import Span

_SYSTEM_ERROR = re.compile(
    r"(?:: |\(|\] )((?:no such (?:file or directory|host|process|device)|permission denied|broken pipe"
    r"|connection (?:refused|reset(?: by peer)?|timed out)|context (?:deadline exceeded|canceled)|i/o timeout"
    r"|no (?:space left on device|route to host)|operation (?:not permitted|timed out|not supported)"
    r"|(?:network|host) is unreachable|resource temporarily unavailable|too many open files|file exists"
    r"|address already in use|invalid argument|input/output error|read-only file system|bad file descriptor"
    r"|device or resource busy|cannot allocate memory|(?:is|not) a directory"
    r"|(?:unexpected )?eof))(?![\w ]\w)",
    re.IGNORECASE,
)
"""The texts of common `errno` values and of Go's standard errors."""
_WORD = re.compile(r"(?<!\S)[^\W\d_]+(?![^\s:,])")


@lru_cache(1)  # the signature and the facets need it in turn
def find_cause(message: str) -> Span | None:
    """Return the span of the error that `message` reports after its own words, or None."""
    if ": " not in message and "(" not in message:
        return None
    match = _SYSTEM_ERROR.search(message)
    return match.span(1) if match and len(_WORD.findall(message, 0, match.start())) > 1 else None
