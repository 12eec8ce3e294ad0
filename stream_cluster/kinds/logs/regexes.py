"""Build each template's regular expression, valid in Python, RE2 and PCRE.

RE2 has no lookaround, so a gap that must not contain the words of another template spells out their
complement.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import NamedTuple
from unicodedata import normalize

from stream_cluster.kinds.logs.distance import Template
from stream_cluster.kinds.logs.header import LEVEL_BY_NAME, HeaderColumns, parse_header
from stream_cluster.kinds.logs.layers.access import build_request_pattern
from stream_cluster.kinds.logs.lexicon import TRUNCATION_MARKER, UNSPACED_CHARS
from stream_cluster.kinds.logs.lines import (
    ANSI_COLOR_PATTERN,
    compute_skeleton,
    find_message_bounds,
    unescape_line,
)
from stream_cluster.kinds.logs.masks import restore_digits
from stream_cluster.kinds.logs.rendering import is_route
from stream_cluster.kinds.logs.tokenizer import COMBINING_MARKS_PATTERN, MAX_ROUTE_SEGMENTS, compose_accents

MAX_COMPARED_TEMPLATES = 200
MAX_EXCLUDED_WORDS = 24
"""These two limits bound the time for one template and the length of its regex."""
MAX_INSPECTED_LINES = 64

_COLOR_WITH_CONTEXT = re.compile(rf"(?<=(.))(?:{ANSI_COLOR_PATTERN})++(?=(.))")
_WORD = re.compile(rf"[{UNSPACED_CHARS}]|[^\W{UNSPACED_CHARS}]+")
_UNSPACED = re.compile(f"[{UNSPACED_CHARS}]")
_SEPARATOR = re.compile(r"[\W_]*?")
_OPENING = r"""[\s=:,;|("'\[<{]*"""
_CLOSING = r"""[\s.,:;|)"'\]>}(\[]*"""
_SEGMENT_DELIMITERS = r'\s/?"\\'


class LineFormat(NamedTuple):
    """The properties of a stream that rendering a template requires."""

    header_columns: HeaderColumns
    has_escapes: bool
    """Whether the stream has contained ANSI color codes or JSON escapes."""


class RegexBuilder:
    """Builds regexes that match the lines of one template, and not the examples of the others."""

    def __init__(self, line_format: LineFormat, examples: Mapping[int, tuple[Template, str]]) -> None:
        """`examples` has the template and one line of each cluster."""
        self.line_format = line_format
        self.templates = {cluster: template for cluster, (template, _) in examples.items()}
        self.lines = {cluster: _normalize_line(line) for cluster, (_, line) in examples.items()}
        self.clusters_by_word: dict[str, list[int]] = defaultdict(list)
        for cluster, line in self.lines.items():
            for word in set(_WORD.findall(line)):
                self.clusters_by_word[word].append(cluster)
        self.routes: dict[tuple[str, int, str], list[tuple[str, ...]]] = defaultdict(list)
        for template in filter(is_route, self.templates.values()):
            self.routes[_get_route_key(template)].append(template.words)

    def build_regex(self, template: Template, lines: Sequence[str], cluster: int = -1) -> str:
        """Return a regex for whole records with their headers, which has a group for each wildcard."""
        all_lines = lines
        lines = lines[:: len(lines) // MAX_INSPECTED_LINES + 1]
        if is_route(template):
            return self._build_route_regex(template, lines)
        runs = _split_runs(template)
        excluded_words, needs_word_prefix = self._find_excluded_words(runs, all_lines, cluster)
        letter_separator = f"(?:{ANSI_COLOR_PATTERN})*" if _has_color_in_word(template, lines) else ""
        has_escapes = self.line_format.has_escapes
        separator = rf"(?:{ANSI_COLOR_PATTERN}|\\u\w{{4}}|\\t|[\W_])*" if has_escapes else r"[\W_]*"
        if not has_escapes and any("\\t" in line for line in lines):
            separator = r"(?:\\t|[\W_])*"
        has_last_wildcard = bool(template.wildcard_types[-1]) or template.words[-1:] == (TRUNCATION_MARKER,)
        parts = []
        for index, run in enumerate(runs):
            gap = _build_gap_pattern(excluded_words[index], "", needs_word_prefix)
            if index:
                parts.append(f"{_OPENING}({gap}){_CLOSING}")
            elif template.wildcard_types[0]:  # the last word stands for a value that follows any header
                parts.append(gap + (rf"(\S*?){_CLOSING}" if not excluded_words[0] else "()"))
            else:
                parts.append(gap)
            parts.append(separator.join(self._escape_word(word, letter_separator) for word in run))
        tail = self._build_tail_pattern(excluded_words[len(runs)], has_last_wildcard, lines)
        return f"(?s)^{''.join(parts)}{tail}"

    def _build_tail_pattern(self, excluded_words: list[str], has_wildcard: bool, lines: Sequence[str]) -> str:
        if excluded_words:
            gap = _build_gap_pattern(excluded_words, r"\n", False)
        elif not has_wildcard:
            return ".*"
        elif lines and self._is_embedded(lines[0]):
            return rf'{_OPENING}((?:[^"\\\n]|\\[^n])*).*'
        else:
            gap = r"[^\n]*?"
        return (f"{_OPENING}({gap}){_CLOSING}" if has_wildcard else gap) + r"(?:\n.*)?$"

    def _is_embedded(self, line: str) -> bool:
        """Return whether the message of `line` is a quoted field."""
        if '"' not in line:
            return False
        line = unescape_line(line)
        return line.startswith(('"', "\\n"), find_message_bounds(line, self.line_format.header_columns)[1])

    def _find_excluded_words(
        self, runs: list[list[str]], lines: Sequence[str], cluster: int
    ) -> tuple[list[list[str]], bool]:
        """Return for each gap the words that only other templates have in it.

        The second result is whether a run can start in the middle of a word of `lines`.
        """
        excluded_words: list[list[str]] = [[] for _ in range(len(runs) + 1)]
        words = [part for run in runs for word in run for part in _WORD.findall(word)]
        postings: list[Collection[int]] = [self.clusters_by_word.get(word, []) for word in words]
        # Another line may have the first or the last word only as a part of a longer one.
        groups = sorted(postings, key=len)[:2] if len(words) > 1 else [self.lines]
        candidates = dict.fromkeys(
            other for group in groups for other in islice(group, MAX_COMPARED_TEMPLATES)
        )
        matches = {
            other: gaps
            for other in candidates
            if other != cluster and (gaps := _split_at_runs(self.lines[other], runs))
        }
        if not matches or not lines:
            return excluded_words, False
        own_lines = list(map(_normalize_line, lines))
        own_words = set(_WORD.findall("\n".join(own_lines)))
        choices = []
        for other, gaps in matches.items():
            gaps[-1] = gaps[-1].partition("\n")[0]
            constants = (
                set(_WORD.findall(" ".join(map(restore_digits, self.templates[other].words)))) - own_words
            )
            choices.append(
                [
                    (index, word)
                    for index, gap in enumerate(gaps)
                    for word in constants
                    if word in gap and word in _WORD.findall(gap)
                ]
                or [
                    (index, word)
                    for index in (0, len(runs))
                    for word in sorted(constants)
                    if words and words[-bool(index)] in word
                ][:1]
            )
        counts = Counter(choice for template_choices in choices for choice in template_choices)
        selected: set[tuple[int, str]] = set()
        for template_choices in choices:
            if (
                template_choices
                and selected.isdisjoint(template_choices)
                and len(selected) < MAX_EXCLUDED_WORDS
            ):
                selected.add(
                    min(
                        template_choices,
                        key=lambda c: (c[1].lower() in LEVEL_BY_NAME, -counts[c], len(c[1]), c),
                    )
                )
        for index, word in sorted(selected):
            excluded_words[index].append(word)
        own_gaps = (
            gap
            for line in own_lines[:MAX_INSPECTED_LINES]
            for gap in (_split_at_runs(line, runs) or [""])[:-1]
        )
        return excluded_words, self.line_format.has_escapes or any(
            re.search(r"\w\Z", gap) for gap in own_gaps
        )

    def _build_route_regex(self, template: Template, lines: Sequence[str]) -> str:
        method, *segments, status = template.words
        route = ""
        for index, segment in enumerate(segments, 1):
            siblings = {
                other[index][1:]
                for other in self.routes.get(_get_route_key(template), ())
                if segment == "/*"
                and other[:index] == template.words[:index]
                and "*" not in other[index]
                and other[index + 1 :] == template.words[index + 1 :]
            }
            value = _build_complement(sorted(siblings)[:MAX_EXCLUDED_WORDS], _SEGMENT_DELIMITERS)
            value = f"({value})" if siblings else r'([^\s/?"]*)'
            route += (r"\\?/" if route else r"(?:\\?/)?") + value.join(
                self._escape_word(part, "") for part in restore_digits(segment[1:]).split("*")
            )
        suffix = r'[^\s"]*' if len(segments) == MAX_ROUTE_SEGMENTS else r'(?:\\?/)?(?:[?#;][^\s"]*)?'
        target = rf'(?:\w+:\\?/\\?/[^\s/"]*)?{route}{suffix}'
        columns = self.line_format.header_columns
        layouts = set()
        for skeleton in {compute_skeleton(unescape_line(line)) for line in lines}:
            layouts.add(build_request_pattern(skeleton, parse_header(skeleton, columns), columns))
        before, after = _merge_layouts(sorted(layouts - {""}) or ["{method}.*?{target}.*?{status}"])
        pattern = f"{before}{{target}}{after}"
        if self.line_format.has_escapes:
            pattern = pattern.replace(r"\s", rf"(?:\s|{ANSI_COLOR_PATTERN})")
        for name, value in (("{method}", method), ("{status}", status), ("{target}", target)):
            pattern = pattern.replace(name, value)
        return f"(?s)^.*?{pattern}.*"

    def _escape_word(self, word: str, letter_separator: str) -> str:
        if word.isascii() and not letter_separator:
            return re.escape(word)
        has_escapes = self.line_format.has_escapes
        return letter_separator.join(_build_letter_pattern(letter, has_escapes) for letter in word)


def _merge_layouts(layouts: list[str]) -> list[str]:
    """Return the alternatives before and after the target, whose groups may occur only once."""
    sides = zip(*(layout.split("{target}") for layout in layouts), strict=True)
    return [f"(?:{'|'.join(dict.fromkeys(side))})" for side in sides]


def _get_route_key(template: Template) -> tuple[str, int, str]:
    return template.words[0], len(template.words), template.words[-1]


def _normalize_line(line: str) -> str:
    return compose_accents(unescape_line(line))


def _split_runs(template: Template) -> list[list[str]]:
    """Return the runs of constant words that the wildcards separate."""
    runs: list[list[str]] = []
    for word, wildcard_type in zip(template.words, template.wildcard_types, strict=False):
        if word != TRUNCATION_MARKER:
            runs += [[]] if wildcard_type or not runs else []
            runs[-1].append(restore_digits(word).removesuffix("="))
    return runs


def _split_at_runs(line: str, runs: list[list[str]]) -> list[str] | None:
    """Return the text before, between and after the first occurrences of `runs`, or None if one is absent."""
    gaps = []
    offset = 0
    for run in runs:
        start = line.find(run[0], offset)
        while start >= 0 and (end := _match_run(line, start, run)) < 0:
            start = line.find(run[0], start + 1)
        if start < 0:
            return None
        gaps.append(line[offset:start])
        offset = end
    return [*gaps, line[offset:]]


def _match_run(line: str, offset: int, run: list[str]) -> int:
    """Return the end of `run` at `offset`, with only punctuation between its words, or -1."""
    for word in run:
        start = line.find(word, offset)
        if start < 0 or not _SEPARATOR.fullmatch(line, offset, start):
            return -1
        offset = start + len(word)
    return offset


def _build_gap_pattern(excluded_words: list[str], excluded_chars: str, needs_word_prefix: bool) -> str:
    """Return a lazy pattern for text that has none of `excluded_words` and `excluded_chars`."""
    words = [word for word in excluded_words if not _UNSPACED.match(word)]
    excluded_chars += "".join(word for word in excluded_words if word not in words)
    if not words:
        return f"[^{excluded_chars}]*?" if excluded_chars else ".*?"
    complement = _build_complement(words, r"\W")
    return rf"(?:[^\w{excluded_chars}]|{complement}\b)*?" + r"\w*?" * needs_word_prefix


def _build_complement(words: Collection[str], delimiters: str, is_root: bool = True) -> str:
    """Return a pattern for any run of characters outside the class `delimiters`, except `words`."""
    letters = sorted({word[0] for word in words if word})
    any_letter = r"\w" if delimiters == r"\W" else f"[^{delimiters}]"
    if not letters:
        return f"{any_letter}+"
    branches = [f"[^{delimiters}{re.escape(''.join(letters))}]{any_letter}*"] + [
        re.escape(letter)
        + _build_complement([word[1:] for word in words if word[:1] == letter], delimiters, False)
        for letter in letters
    ]
    return f"(?:{'|'.join(branches)}){'' if is_root or '' in words else '?'}"


def _has_color_in_word(template: Template, lines: Sequence[str]) -> bool:
    matches = (
        match
        for line in lines
        if "\x1b" in line
        for match in _COLOR_WITH_CONTEXT.finditer(compose_accents(line))
    )
    return any(match[1] + match[2] in word for match in matches for word in template.words)


def _build_letter_pattern(letter: str, has_escapes: bool) -> str:
    """Return a pattern for `letter` in its composed, decomposed and JSON-escaped forms."""
    alternatives = (
        [rf"\S{COMBINING_MARKS_PATTERN}"]
        if re.search(COMBINING_MARKS_PATTERN, normalize("NFD", letter))
        else []
    )
    if has_escapes and not letter.isascii():
        alternatives.append(r"\w?(?:\\u\w{4})+" if alternatives else r"(?:\\u\w{4})+")
    return f"(?:{'|'.join([letter, *alternatives])})" if alternatives else re.escape(letter)
