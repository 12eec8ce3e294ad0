"""Distinguish natural-language text from program output."""

import re
from collections.abc import Sequence

_DIGIT_OR_SYMBOL = re.compile(r"[0-9#$%&*+/<=>@\[\\\]^_`{|}~:]")
_LOG_HEADER = re.compile(
    r"\d:\d\d:\d\d|\d{4}-\d\d-\d\d[T ]\d|\b(DEBUG|INFO|WARN|WARNING|ERROR|FATAL|TRACE)\b|\w=\S"
)
_DELIMITED_CELLS = re.compile(r"\S[\t|]+\S|[^\s\d][,;]\w[^,;]*[,;]\S|\d,[^,\s]*,")
MAX_SAMPLED_CHARACTERS = 1000
_MIN_PROSE_FRACTION = 0.6
"""A clear majority of the texts must be prose."""
_MAX_SYMBOL_FRACTION = 0.12
"""Digits and symbols are rare in prose, and frequent in program output."""


def is_prose(texts: Sequence[str]) -> bool:
    """Return whether most `texts` are prose in any script, rather than log lines, rows or codes."""
    prose_flags = [_is_prose_text(text[:MAX_SAMPLED_CHARACTERS]) for text in texts if text.strip()]
    return sum(prose_flags) > _MIN_PROSE_FRACTION * len(prose_flags)


def _is_prose_text(text: str) -> bool:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    structured_line_count = sum(
        bool(_LOG_HEADER.search(line) or _DELIMITED_CELLS.search(line)) for line in lines
    )
    return structured_line_count < len(lines) / 2 and len(
        _DIGIT_OR_SYMBOL.findall(text)
    ) < _MAX_SYMBOL_FRACTION * len(text)
