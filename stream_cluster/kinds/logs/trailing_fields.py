"""Separate a message's text from the fields and payloads that are its values."""

import re

from stream_cluster.kinds.logs.layers.fields import Field, scan_pairs, skip_brackets

MIN_PAIRS_WITH_OUTLIER_WORDS = 2
"""With fewer pairs, words after a value continue the sentence."""

_WORD = re.compile(r"[^\W\d_]+")
_ERROR_KEYS = ("error", "err", "reason", "cause", "exception")
_PAYLOAD_START = re.compile(
    r"""\{(?=\s*[ub]?["']|\s*[\w.$-]+ ?[:=]|\{)"""  # an object, a dict, a set or a struct
    r"""|\[(?=\s*[{\[(]\s*[ub]?["'{]|\s*[ub]?(?:'[^']*'|"[^"]*")\s*,|\w+\(\w+=)"""  # a list
    r"""|\((?<=\w\()(?=\w+=[^()]*, ?\w+=)"""  # the arguments in the repr of an object
)


def split_trailing_fields(message: str) -> tuple[str, list[Field]]:
    """Return the text of `message`, and the pairs that a structured logger appended to it.

    Pairs that punctuation separates from the text or from each other are part of a format string.
    """
    fields = list(scan_pairs(message))
    next_starts = [*(field.key_start for field in fields[1:]), len(message)]
    outlier_counts = [
        0 if field.key.lower() in _ERROR_KEYS else len(_WORD.findall(message, field.end, next_start))
        for field, next_start in zip(fields, next_starts, strict=False)
    ]
    for index, field in enumerate(fields):
        text = message[: field.key_start].rstrip()
        is_listed = text.endswith((";", ",")) or message.startswith((", ", "; "), field.end - 1)
        if is_listed or len(_WORD.findall(text)) <= text.endswith(":"):  # a label alone says too little
            break
        pair_count = len(fields) - index
        outlier_count = sum(outlier_counts[index:])
        is_last_value_text = outlier_counts[-1] > 0 and outlier_count >= pair_count
        if not outlier_count or (
            pair_count >= MIN_PAIRS_WITH_OUTLIER_WORDS
            and outlier_counts[index] <= pair_count
            and not is_last_value_text
        ):
            return text, fields[index:]
    return message, []


def mask_payloads(text: str) -> str:
    """Replace each JSON value, collection or struct in `text` with a placeholder."""
    parts = []
    offset = 0
    while match := _PAYLOAD_START.search(text, offset):
        parts.append(text[offset : match.start()])
        offset = skip_brackets(text, match.start())
    return " 0 ".join([*parts, text[offset:]])
