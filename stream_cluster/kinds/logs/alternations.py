"""Find variables with few values, from the other templates in which the same words alternate.

Two words that replace each other in several different messages, or whatever the rest of a line says, are
values, even if no single position has enough of them to become a wildcard.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import combinations

from stream_cluster.kinds.logs.distance import Template, compute_edit_cost, is_foreign
from stream_cluster.kinds.logs.lexicon import TokenClass, classify_token

MAX_CONTEXT_SUPPORT = 3
"""Related messages also alternate in their text, as in `read` and `write`, so other contexts count little."""
MAX_GROUP_WORDS = 8
"""Bounds the pairs of one position. With more words, the position has its own support."""


def find_alternating_groups(
    templates: Mapping[int, Template], radius: float, protected: frozenset[str]
) -> list[list[int]]:
    """Return groups of the rows of `templates` that differ in one word, which is a value."""
    rows_by_context: dict[tuple[int, tuple[str, ...]], dict[str, int]] = defaultdict(dict)
    word_counts = Counter(word for template in templates.values() for word in set(template.words))
    for row, (words, _) in templates.items():
        for index, word in enumerate(words):
            if word_counts[word] > 1 and classify_token(word) <= TokenClass.COMMON and word[0] != "/":
                rows_by_context[index, words[:index] + words[index + 1 :]][word] = row
    groups = {
        context: rows
        for context, rows in rows_by_context.items()
        if 1 < len(rows) <= MAX_GROUP_WORDS and not is_foreign(context[1])
    }
    pair_counts = Counter(pair for rows in groups.values() for pair in combinations(sorted(rows), 2))
    merged_groups = []
    for (index, _), rows in groups.items():
        for a, b in combinations(sorted(rows), 2):
            if context_count := min(pair_counts[a, b] - 1, MAX_CONTEXT_SUPPORT):
                limit = radius * (len(rows) - 1 + context_count)
                spans = [(index, index + 1, index, index + 1)]
                if (
                    compute_edit_cost(templates[rows[a]], templates[rows[b]], spans, protected, limit)
                    <= limit
                ):
                    merged_groups.append([rows[a], rows[b]])
    return merged_groups
