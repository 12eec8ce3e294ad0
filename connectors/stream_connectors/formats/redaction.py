"""Remove from a malformed record all text that may be the value of an ignored column."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

REDACTED_VALUE = "<ignored>"
_VALUE_END = re.compile(r"\s*(?:[,}]|$)")


def redact_cells(
    cells: list[str], ignored_indices: Sequence[int], column_count: int, is_truncated: bool = False
) -> list[str]:
    """Replace each cell at which an ignored column may lie, given the number of excess or missing cells.

    The last cell of a row that `is_truncated` holds all the remaining columns.
    """
    excess_count = len(cells) - column_count
    min_shift = 0 if is_truncated else min(excess_count, 0)
    redacted = list(cells)
    for index in ignored_indices:
        start = max(min(index + min_shift, len(cells) - 1), 0)
        stop = len(cells) if is_truncated else min(index + max(excess_count, 0) + 1, len(cells))
        redacted[start:stop] = [REDACTED_VALUE] * (stop - start)
    return redacted


def redact_json_fields(text: str, ignored_names: Sequence[str]) -> str:
    """Replace the value of each ignored key at any depth, or all the rest of `text` if it is malformed."""
    if not ignored_names:
        return text
    keys = {name.rpartition(".")[2] for name in ignored_names}
    spellings = "|".join(re.escape(spelling) for key in keys for spelling in (key, json.dumps(key)[1:-1]))
    key_pattern = re.compile(
        rf"""(?<![\w-])(?:{spellings})(?:\.[^\s"':=]{{1,200}})?\\?["']?\s*[:=]\s*""", re.I
    )
    parts = []
    start = 0
    while match := key_pattern.search(text, start):
        parts += [text[start : match.end()], REDACTED_VALUE]
        start = _find_value_end(text, match.end())
    return "".join(parts) + text[start:]


def _find_value_end(text: str, start: int) -> int:
    with suppress(ValueError, RecursionError):
        end = json.JSONDecoder(strict=False).raw_decode(text, start)[1]
        if _VALUE_END.match(text, end):
            return end
    return len(text)
