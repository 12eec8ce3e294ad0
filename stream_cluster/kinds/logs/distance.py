"""The edit cost between two templates, and their generalization.

The cost is low if the differing words are likely to be values. At radius 1, a cost of n requires n other
signatures that differ at the same positions before the templates merge.
"""

import math
import re
from typing import NamedTuple

from stream_cluster.kinds.logs.lexicon import (
    FOREIGN_FUNCTION_WORDS,
    OUTCOME_WORDS,
    UNSPACED_CHARS,
    VALUE_PREFIXES,
    TokenClass,
    classify_token,
)
from stream_cluster.kinds.logs.tokenizer import FIELDS_MARKER, MASK_WILDCARD

LEARNED_WILDCARD = "?"
"""Replaces a span in which different words have occurred."""

NO_WILDCARD_TYPE, MASK_WILDCARD_TYPE, LEARNED_WILDCARD_TYPE = range(3)
_WILDCARD_TOKENS = ("", MASK_WILDCARD, LEARNED_WILDCARD)
_COSTS_BY_TOKEN_CLASS = {
    # The cost of a differing token: (after a value prefix such as "user", elsewhere).
    TokenClass.UNIT: (0, 0),
    TokenClass.NAME: (1, 2),
    TokenClass.IDENTIFIER: (2, 6),
    TokenClass.ROUTE: (5, 5),
    TokenClass.COMMON: (3, 5),
    TokenClass.INFLECTED: (12, 24),
    TokenClass.FUNCTION_WORD: (40, 40),
    TokenClass.OUTCOME: (math.inf, math.inf),
}

_FIRST_SEGMENT_FACTOR = 6
"""The first segment of a route usually names the resource."""
_FIRST_WORD_FACTOR = 1.5
"""A message rarely starts with a value."""
_ARTICLES = ("the", "a", "an")
_ARTICLE_FACTOR = 4
"""A noun that ends a message after an article is rarely a value."""
_INSERTION_FACTOR = 6
"""An inserted phrase is unlikely to be a value if the other template has no wildcard there."""
_SINGLE_SHARED_WORD_FACTOR = 3
"""One shared word is weak evidence of a common template."""
_MAX_NAME_WORDS = 3
"""A longer capitalized phrase is not treated as a proper name."""
_UNKNOWN_WORD_COST = 5
"""Where the word lists do not apply, a word is text until this many others have taken its position."""
_MAX_UNSPACED_VALUE_CHARS = 10
_MAX_ODD_WORDS = 3
_KEY_COST = 2
"""Of a field that only some lines have, inside a format string."""
_CATEGORY_COST = 24
"""Of a field's value that the signature retains, because it names the event."""
_EVENT_KEY = re.compile(r"event|action|operation|activity|type=|name=")
_UNSPACED = re.compile(f"[{UNSPACED_CHARS}]*")

DiffSpan = tuple[int, int, int, int]
"""A run of differing words: (start, end) in the first template, then (start, end) in the second."""


class Template(NamedTuple):
    """The constant words of a message, and the wildcards between them."""

    words: tuple[str, ...]
    wildcard_types: tuple[int, ...]
    """The wildcard type before each word and after the last one: `len(words) + 1` entries."""

    @classmethod
    def from_text(cls, text: str) -> Template:
        words = []
        wildcards = [0]
        for token in text.split():
            if token in _WILDCARD_TOKENS:
                wildcards[-1] = _WILDCARD_TOKENS.index(token)
            elif token != FIELDS_MARKER:
                words.append(token)
                wildcards.append(0)
        return cls(tuple(words), tuple(wildcards))

    def to_text(self) -> str:
        pairs = zip(self.wildcard_types, (*self.words, ""), strict=True)
        return " ".join(
            token
            for wildcard_type, word in pairs
            for token in (_WILDCARD_TOKENS[wildcard_type], word)
            if token
        )


def find_diff_spans(a: tuple[str, ...], b: tuple[str, ...]) -> list[DiffSpan]:
    """Return the differing spans: strip the common prefix and suffix, then align equal words greedily."""
    i = 0
    a_end = len(a)
    b_end = len(b)
    while i < a_end and i < b_end and a[i] == b[i]:
        i += 1
    while i < a_end and i < b_end and a[a_end - 1] == b[b_end - 1]:
        a_end = a_end - 1
        b_end = b_end - 1
    if (
        i < min(a_end, b_end)
        and a[i] > "\u0e00"
        and _is_unspaced_value(a[i:a_end])
        and _is_unspaced_value(b[i:b_end])
    ):
        return [(i, a_end, i, b_end)]  # characters that two names share are a coincidence
    spans = []
    j = i
    for index in range(i, a_end):
        if a[index] in b[j:b_end]:
            match_index = b.index(a[index], j)
            if index > i or match_index > j:
                spans.append((i, index, j, match_index))
            i = index + 1
            j = match_index + 1
    if i < a_end or j < b_end:
        spans.append((i, a_end, j, b_end))
    return spans


def _is_unspaced_value(words: tuple[str, ...]) -> bool:
    text = "".join(words)
    return len(text) <= _MAX_UNSPACED_VALUE_CHARS and bool(_UNSPACED.fullmatch(text))


def is_foreign(words: tuple[str, ...]) -> bool:
    """Return whether `words` are in a language other than that of the word lists."""
    if not FOREIGN_FUNCTION_WORDS.isdisjoint(words):
        return True
    if any(word.isalpha() and not word.isascii() for word in words):
        return True
    return len(words) > 3 and all(
        word.isalpha() and classify_token(word) <= TokenClass.NAME for word in words
    )


def compute_edit_cost(
    a: Template, b: Template, spans: list[DiffSpan], protected: frozenset[str], limit: float
) -> float:
    """Return the cost of merging `a` and `b`: the sum of the span costs, scaled by max(d / s, 1)².

    d is the larger number of words in spans with a nonzero cost, and s the number of shared words. The
    result is infinite if the sum exceeds `limit`, a `protected` word differs, or no word is shared.
    """
    total_cost = 0.0
    a_count = 0
    b_count = 0
    for span in spans:
        i, i_end, j, j_end = span
        if protected and not protected.isdisjoint(a.words[i:i_end] + b.words[j:j_end]):
            return math.inf
        if span_cost := _compute_span_cost(a, b, span):
            total_cost = total_cost + span_cost
            is_unspaced = _is_unspaced_value(a.words[i:i_end] + b.words[j:j_end][:1])
            a_count += min(i_end - i, 1) if is_unspaced else i_end - i
            b_count += min(j_end - j, 1) if is_unspaced else j_end - j
            if total_cost > limit:
                return math.inf
    shared_count = len(a.words) - sum(span[1] - span[0] for span in spans)
    if spans and not shared_count:
        return math.inf
    return (
        total_cost
        * (_SINGLE_SHARED_WORD_FACTOR if shared_count == 1 else 1)
        * max(max(a_count, b_count) / max(shared_count, 1), 1) ** 2
    )


def _compute_span_cost(a: Template, b: Template, span: DiffSpan) -> float:
    """Return the cost of replacing one differing span with a wildcard."""
    i, i_end, j, j_end = span
    a_words = a.words[i:i_end]
    b_words = b.words[j:j_end]
    previous_word = a.words[i - 1].lower() if i else ""
    has_value_prefix = previous_word in VALUE_PREFIXES or previous_word.endswith("=")
    cost = max(
        _compute_phrase_cost(a_words, has_value_prefix), _compute_phrase_cost(b_words, has_value_prefix)
    )
    if cost == math.inf or (not cost and a_words and b_words and previous_word.rstrip("=") in OUTCOME_WORDS):
        return math.inf
    words = a_words or b_words
    if all(word[-1] == "=" for word in a_words + b_words) and not (a_words and b_words) and i:
        return _KEY_COST
    if previous_word in _ARTICLES and i_end == len(a.words):
        cost *= _ARTICLE_FACTOR
    if (
        a_words
        and b_words
        and previous_word.endswith("=")
        and not (a.wildcard_types[i] or b.wildcard_types[j])
    ):
        return math.inf if _EVENT_KEY.search(previous_word) else max(cost, _CATEGORY_COST) * bool(cost)
    if (_is_unspaced_value(a_words) and _is_unspaced_value(b_words)) or (
        0 < cost < _UNKNOWN_WORD_COST
        and not has_value_prefix
        and any(word.isalpha() and not word.istitle() for word in words)
        and is_foreign(a.words[:i] + a.words[i_end:])
    ):
        cost = _UNKNOWN_WORD_COST
    if words[0][0] == "/":  # routes compare segment by segment
        return math.inf if len(a_words) != len(b_words) else cost * (_FIRST_SEGMENT_FACTOR if i == 1 else 1)
    if a_words and b_words:
        return cost if i else _FIRST_WORD_FACTOR * cost
    wildcard_types = max(a.wildcard_types[i : i_end + 1]), max(b.wildcard_types[j : j_end + 1])
    adjacent_wildcard, opposite_wildcard = wildcard_types if a_words else wildcard_types[::-1]
    if opposite_wildcard == NO_WILDCARD_TYPE:
        return _INSERTION_FACTOR * cost
    # The other template has a wildcard here, so the inserted words are more likely a value.
    token_class = max(map(classify_token, words))
    if len(words) > 1:
        return cost / 2 if token_class <= TokenClass.NAME or not adjacent_wildcard else cost
    if token_class == TokenClass.NAME:
        return 0.5
    if (
        adjacent_wildcard and token_class == TokenClass.IDENTIFIER
    ):  # a constant that follows a value, such as a protocol
        return 4 * cost
    if opposite_wildcard == LEARNED_WILDCARD_TYPE and token_class < TokenClass.FUNCTION_WORD:
        return min(cost / 2, 2)
    return cost / 2 if adjacent_wildcard else cost / 6


def _compute_phrase_cost(words: tuple[str, ...], has_value_prefix: bool) -> float:
    """Return the cost of treating `words` as a value, from their highest token class and their number."""
    if len(words) < 2:
        return _COSTS_BY_TOKEN_CLASS[classify_token(words[0])][not has_value_prefix] if words else 0
    token_class = max(map(classify_token, words))
    if (
        token_class <= TokenClass.COMMON
        and has_value_prefix
        and len(words) <= _MAX_NAME_WORDS
        and all(map(str.istitle, words))
    ):
        token_class = TokenClass.NAME
    return _COSTS_BY_TOKEN_CLASS[token_class][not has_value_prefix] * (
        max(len(words) - 2, 1) if token_class <= TokenClass.NAME else 2 * len(words)
    )


def has_words_as_values(template: Template, other: Template, protected: frozenset[str]) -> bool:
    """Return whether `template` is `other` with a few words, none an outcome or a verb, at its wildcards."""
    if not 0 < len(template.words) - len(other.words) <= _MAX_ODD_WORDS:
        return False
    for i, i_end, j, j_end in find_diff_spans(template.words, other.words):
        words = template.words[i:i_end]
        if j < j_end or not other.wildcard_types[j] or not protected.isdisjoint(words):
            return False
        # A word beside a value is more likely its label than a part of it.
        max_class = TokenClass.NAME if any(template.wildcard_types[i : i_end + 1]) else TokenClass.COMMON
        if max(map(classify_token, words)) > max_class or words[0][0] == "/":
            return False
    return True


def merge_templates(a: Template, b: Template) -> Template:
    """Return the most specific template that covers `a` and `b`."""
    return generalize_template(a, b, find_diff_spans(a.words, b.words))


def split_fields(signature: str) -> tuple[str, str]:
    """Return the part of a signature or template text that identifies it, and its trailing fields."""
    text, _, fields = signature.partition(f" {FIELDS_MARKER} ")
    return text, fields


def join_fields(text: str, fields: str) -> str:
    return f"{text} {FIELDS_MARKER} {fields}" if fields else text


def merge_fields(a: str, b: str) -> str:
    """Return the keys that two lists of trailing fields share, with a wildcard for the others."""
    if a == b:
        return a
    return (
        merge_templates(Template.from_text(a), Template.from_text(b)).to_text() if a and b else MASK_WILDCARD
    )


def merge_template_texts(a: str, b: str) -> str:
    """Return the text of a template that covers `a` and `b`, which may have trailing fields."""
    a_text, a_fields = split_fields(a)
    b_text, b_fields = split_fields(b)
    template = merge_templates(Template.from_text(a_text), Template.from_text(b_text))
    return join_fields(template.to_text(), merge_fields(a_fields, b_fields))


def generalize_template(a: Template, b: Template, spans: list[DiffSpan]) -> Template:
    """Return the most specific template that covers `a` and `b`, given their differing `spans`."""
    words: list[str] = []
    wildcards: list[int] = []
    i = 0
    j = 0
    for start, end, _, other_end in (*spans, (len(a.words), -1, 0, 0)):
        shared_wildcards = list(map(max, a.wildcard_types[i : start + 1], b.wildcard_types[j:], strict=False))
        if wildcards:
            shared_wildcards[0] = max(shared_wildcards[0], wildcards.pop())
        words += a.words[i:start]
        wildcards += shared_wildcards
        if end > start and a.words[start][0] == "/":
            words += ["/*"] * (end - start)
            wildcards += [0] * (end - start)
        elif end >= 0:
            wildcards[-1] = LEARNED_WILDCARD_TYPE
        i = end
        j = other_end
    return Template(tuple(words), tuple(wildcards))
