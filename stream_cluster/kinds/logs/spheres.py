"""FOREL spheres of signatures, each centered on its template.

The distance from a signature to a sphere is edit cost / support, where the support is the number of other
signatures that vary at the same positions. A sphere therefore grows only where signatures are dense.
"""

import math
from bisect import insort
from collections import Counter, defaultdict
from functools import cached_property

from stream_cluster.core.schema import stored
from stream_cluster.kinds.logs.alternations import find_alternating_groups
from stream_cluster.kinds.logs.distance import (
    LEARNED_WILDCARD,
    LEARNED_WILDCARD_TYPE,
    Template,
    compute_edit_cost,
    find_diff_spans,
    generalize_template,
    has_words_as_values,
    join_fields,
    merge_fields,
    merge_templates,
    split_fields,
)
from stream_cluster.kinds.logs.lexicon import TokenClass, classify_token
from stream_cluster.kinds.logs.tokenizer import MASK_WILDCARD

DEFAULT_RADIUS = 1.0
MAX_VARIANTS = 32
"""Caps a sphere's support, so that a large sphere does not absorb costly edits."""
MAX_DIFFERING_WORDS = 10
"""Templates whose word sets differ in more words are not compared."""
MAX_DIFFERING_FRACTION = 0.6
"""The same limit, as a fraction of the words of both templates."""
MAX_CANDIDATES_PER_WORD = 48
"""Bounds the comparisons for a frequent word: half are its oldest spheres, half its newest."""
MIN_SIZE_RATIO = 12
"""A template with this many times the lines of another shows where that one has values."""

_CLASS_PLACEHOLDERS = [
    (f"<{token_class.name}>", f"<{token_class.name.title()}>") for token_class in TokenClass
]

_NeighborGroups = dict[Template, list[tuple[float, int, bool]]]
"""Maps a generalized template to the neighbors that yield it: (edit cost, row, is already covering)."""


@stored("logs.template_spheres")
class TemplateSpheres:
    """The spheres, indexed by row. A sphere that has merged into an earlier row has an empty text."""

    def __init__(
        self, radius: float, protected: tuple[str, ...], texts: list[str], variant_counts: list[int]
    ) -> None:
        self.radius = radius
        self.protected_words = protected
        self.template_texts = texts
        self.variant_counts = variant_counts
        """The number of distinct word sequences in each sphere, up to `MAX_VARIANTS`."""

    @cached_property
    def _inverted_index(self) -> _InvertedIndex:
        return _InvertedIndex(self.template_texts, frozenset(self.protected_words))

    def abstract_signature(self, signature: str) -> str:
        """Replace each unindexed word with its token class. Equal results have equal edit costs."""
        indexed_words = self._inverted_index.rows_by_word
        protected = self._inverted_index.protected_words
        text, fields = split_fields(signature)
        words = [
            word if word in indexed_words or word in protected else _get_class_placeholder(word)
            for word in text.split()
        ]
        return join_fields(" ".join(words), fields)

    def add_variants(self, row: int, variant_count: int = 1) -> None:
        self.variant_counts[row] = min(self.variant_counts[row] + variant_count, MAX_VARIANTS)

    def find_sphere(self, signature: str) -> int:
        """Return the row of a sphere that covers `signature` without generalization, or -1."""
        text, fields = split_fields(signature)
        template = Template.from_text(text)
        if (row := self._inverted_index.row_by_words.get(template.words)) is not None:
            return row
        return self._find_covering_sphere(self._find_neighbors(template, fields, -1, 1))

    def add_signature(self, signature: str, variant_count: int = 1) -> tuple[int, list[int]]:
        """Add `signature`, and return the row of its sphere and the rows that were merged into it."""
        index = self._inverted_index
        text, fields = split_fields(signature)
        template = Template.from_text(text)
        if (row := index.row_by_words.get(template.words)) is not None:
            self._replace_template(row, generalize_template(index.templates[row], template, []))
            self.add_variants(row, variant_count - 1)
            self._add_fields(row, fields)
            return row, []
        groups = self._find_neighbors(template, fields, -1, variant_count)
        if (row := self._find_covering_sphere(groups)) >= 0:
            self.add_variants(row, variant_count)
            self._add_fields(row, fields)
            return row, []
        row = len(self.template_texts)
        self.template_texts.append(signature)
        self.variant_counts.append(variant_count)
        index.add_template(row, template)
        return self._merge_until_stable(row, groups)

    def _merge_until_stable(self, row: int, groups: _NeighborGroups) -> tuple[int, list[int]]:
        """Merge neighbors into `row` until none is in range. Return the oldest row and the merged rows."""
        merged_rows: list[int] = []
        while group := self._find_densest_group(row, groups):
            template, neighbor_rows = group
            row, *absorbed_rows = sorted([row, *neighbor_rows])
            if (duplicate_row := self._inverted_index.row_by_words.get(template.words, row)) not in (
                row,
                *absorbed_rows,
            ):
                template = generalize_template(template, self._inverted_index.templates[duplicate_row], [])
                row, *absorbed_rows = sorted([row, duplicate_row, *absorbed_rows])
            for other in absorbed_rows:
                self.add_variants(row, self.variant_counts[other])
                self._add_fields(row, split_fields(self.template_texts[other])[1])
                self.template_texts[other] = ""
                self._inverted_index.remove_template(other)
            self._replace_template(row, template)
            merged_rows = merged_rows + absorbed_rows
            groups = self._find_sphere_neighbors(row)
        return row, merged_rows

    def merge_covered_spheres(self, sizes: list[int]) -> list[int]:
        """Merge the spheres that later wildcards have come to cover, and return each row's merge target.

        `sizes` has the line count of each row.
        """
        merge_targets = list(range(len(self.template_texts)))
        for row in merge_targets.copy():
            if (text := self.template_texts[row]) and (self.variant_counts[row] > 1 or MASK_WILDCARD in text):
                target_row, merged_rows = self._merge_until_stable(row, self._find_sphere_neighbors(row))
                for other in merged_rows:
                    merge_targets[other] = target_row
        for row, target_row in enumerate(merge_targets):
            merge_targets[row] = merge_targets[target_row]
        index = self._inverted_index
        groups = self._find_odd_groups(merge_targets, sizes)
        groups += find_alternating_groups(index.templates, self.radius, index.protected_words)
        members = {row: [row] for group in groups for row in group}
        for group in groups:
            rows = sorted({member for row in group for member in members[row]})
            members |= dict.fromkeys(rows, rows)
        return [members[row][0] if row in members else row for row in merge_targets]

    def _find_odd_groups(self, merge_targets: list[int], sizes: list[int]) -> list[list[int]]:
        """Return each large sphere with the far smaller ones that have a few words where it has values."""
        index = self._inverted_index
        total_sizes = Counter[int]()
        for target_row, size in zip(merge_targets, sizes, strict=True):
            total_sizes[target_row] += size
        large_texts = [
            text * (total_sizes[row] >= MIN_SIZE_RATIO) for row, text in enumerate(self.template_texts)
        ]
        large_index = _InvertedIndex(large_texts, index.protected_words)
        groups = defaultdict(list)
        for row, template in index.templates.items():
            fields = split_fields(self.template_texts[row])[1]
            covering_rows = [
                other
                for other in large_index.find_candidates(
                    tuple(filter(large_index.rows_by_word.get, template.words))
                )
                if total_sizes[other] * self.radius >= MIN_SIZE_RATIO * total_sizes[row]
                and other != row
                and has_words_as_values(template, index.templates[other], index.protected_words)
                and not _have_disjoint_keys(fields, split_fields(self.template_texts[other])[1])
            ]
            if covering_rows:
                groups[max(covering_rows, key=lambda other: len(index.templates[other].words))].append(row)
        odd_rows = {row for rows in groups.values() for row in rows}
        return [[large_row, *rows] for large_row, rows in groups.items() if large_row not in odd_rows]

    def _replace_template(self, row: int, template: Template) -> None:
        if template != self._inverted_index.templates[row]:
            self._inverted_index.remove_template(row)
            self._inverted_index.add_template(row, template)
            fields = split_fields(self.template_texts[row])[1]
            self.template_texts[row] = join_fields(template.to_text(), fields)

    def _add_fields(self, row: int, fields: str) -> None:
        text, previous_fields = split_fields(self.template_texts[row])
        self.template_texts[row] = join_fields(text, merge_fields(previous_fields, fields))

    def _find_sphere_neighbors(self, row: int) -> _NeighborGroups:
        fields = split_fields(self.template_texts[row])[1]
        return self._find_neighbors(
            self._inverted_index.templates[row], fields, row, self.variant_counts[row]
        )

    def _find_neighbors(
        self, template: Template, fields: str, excluded_row: int, variant_count: int
    ) -> _NeighborGroups:
        """Return the spheres whose edit cost to `template` is within the radius at the maximum support."""
        index = self._inverted_index
        groups = _NeighborGroups()
        rows = [row for row in index.find_candidates(template.words) if row != excluded_row]
        support = variant_count + sum([self.variant_counts[row] for row in rows])
        limit = self.radius * min(support, MAX_VARIANTS)
        for row in rows:
            other = index.templates[row]
            spans = find_diff_spans(template.words, other.words)
            if (cost := compute_edit_cost(template, other, spans, index.protected_words, limit)) <= limit:
                if cost and _have_disjoint_keys(fields, split_fields(self.template_texts[row])[1]):
                    continue
                generalized = generalize_template(template, other, spans)
                groups.setdefault(_remove_masks(generalized), []).append((cost, row, generalized == other))
        return groups

    def _find_covering_sphere(self, groups: _NeighborGroups) -> int:
        candidates = (
            (cost / self.variant_counts[row], row)
            for group in groups.values()
            for cost, row, is_covering in group
            if is_covering
        )
        distance, row = min(candidates, default=(math.inf, -1))
        return row if distance <= self.radius else -1

    def _find_densest_group(self, row: int, groups: _NeighborGroups) -> tuple[Template, list[int]] | None:
        """Return the generalized template and the rows of the nearest group within the radius, or None."""
        template = self._inverted_index.templates[row]
        best_rows = None
        min_distance = math.inf
        for generalized, group in groups.items():
            group.sort()
            support = self.variant_counts[row] - 1 if generalized == _remove_masks(template) else 0
            member_count = 0
            distance = math.inf
            for count, (cost, other, is_covering) in enumerate(group, 1):
                support += self.variant_counts[other] if is_covering else 1
                if cost <= self.radius * support:
                    member_count = count
                    distance = cost / support
            if distance < min_distance:
                best_rows = [other for _, other, _ in group[:member_count]]
                min_distance = distance
        for other in best_rows or ():
            template = merge_templates(template, self._inverted_index.templates[other])
        return (template, best_rows) if best_rows else None


def _have_disjoint_keys(a_fields: str, b_fields: str) -> bool:
    """Return whether two lists of trailing fields come from different logging calls."""
    if a_fields == b_fields:
        return False
    a_keys, b_keys = (set(Template.from_text(fields).words) for fields in (a_fields, b_fields))
    has_unknown_keys = (a_fields and not a_keys) or (b_fields and not b_keys)
    return not has_unknown_keys and a_keys.isdisjoint(b_keys)


def _get_class_placeholder(word: str) -> str:
    placeholder = _CLASS_PLACEHOLDERS[classify_token(word)][word.istitle()]
    return placeholder if word.isascii() else placeholder + "~" * (1 + (word > "\u0e00"))


def _remove_masks(template: Template) -> Template:
    """Return `template` without its mask wildcards, which do not distinguish templates."""
    return Template(
        template.words,
        tuple([wildcard_type & LEARNED_WILDCARD_TYPE for wildcard_type in template.wildcard_types]),
    )


class _InvertedIndex:
    """Maps words to the rows of the active templates. It is rebuilt from the texts, not stored."""

    def __init__(self, texts: list[str], protected: frozenset[str]) -> None:
        self.protected_words = protected
        self.templates: dict[int, Template] = {}
        self.word_sets: dict[int, frozenset[str]] = {}
        self.row_by_words: dict[tuple[str, ...], int] = {}
        self.rows_by_word: dict[str, list[int]] = {MASK_WILDCARD: [], LEARNED_WILDCARD: []}
        for row, text in enumerate(texts):
            if text:
                self.add_template(row, Template.from_text(split_fields(text)[0]))

    def add_template(self, row: int, template: Template) -> None:
        self.templates[row] = template
        self.row_by_words[template.words] = row
        self.word_sets[row] = frozenset(template.words)
        for word in self.word_sets[row]:
            insort(self.rows_by_word.setdefault(word, []), row)

    def remove_template(self, row: int) -> None:
        del self.row_by_words[self.templates.pop(row).words]
        for word in self.word_sets.pop(row):
            self.rows_by_word[word].remove(row)
            if not self.rows_by_word[word]:
                del self.rows_by_word[word]

    def find_candidates(self, words: tuple[str, ...]) -> list[int]:
        """Return rows that share about half of `words`, by prefix filtering on the rarer half."""
        posting_lists = sorted([self.rows_by_word.get(word, []) for word in words], key=len)
        rows: set[int] = set()
        for posting_list in posting_lists[: len(words) // 2 + 1]:
            rows.update(
                posting_list
                if len(posting_list) <= MAX_CANDIDATES_PER_WORD
                else posting_list[: MAX_CANDIDATES_PER_WORD // 2]
                + posting_list[-MAX_CANDIDATES_PER_WORD // 2 :]
            )
            if len(rows) > MAX_CANDIDATES_PER_WORD:
                break
        word_set = frozenset(words)
        word_sets = self.word_sets
        return [
            row
            for row in sorted(rows)
            if len(word_set ^ word_sets[row])
            <= min(MAX_DIFFERING_WORDS, MAX_DIFFERING_FRACTION * (len(word_set) + len(word_sets[row])))
        ]
