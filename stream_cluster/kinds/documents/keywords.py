"""The words and phrases that distinguish a topic from the other documents."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.kinds.documents.function_words import detect_languages, get_function_words
from stream_cluster.kinds.documents.sparse import CsrMatrix
from stream_cluster.kinds.documents.tokenizer import TERM_BUCKET_COUNT, decode_first_word

CANDIDATES_PER_KEYWORD = 4
"""How many terms are considered for each keyword, since stop words and parts of phrases drop out."""
MAX_SAMPLED_OCCURRENCES = 5
"""The number of occurrences of a term from which its most frequent surface form is taken."""
DOCUMENT_COUNT_DISCOUNT = 0.9
"""Subtracted from a term's document count, so that one document cannot supply a keyword alone."""
BACKGROUND_SMOOTHING = 1e-4
"""Added to a term's frequency outside the topic, which may be 0."""
MIN_STOP_WORD_FRACTION = 0.15
MAX_STOP_WORD_LIFT = 2
"""A stop word occurs in that fraction of the other documents, and at most this much more in the topic."""
MIN_LANGUAGE_ENTRIES = 200
"""A smaller topic is taken to be in the languages of the whole corpus."""
MIN_PHRASE_FRACTION = 0.4
MIN_PHRASE_DOCUMENTS = 4
"""A phrase replaces a word if it is in that fraction of the word's documents, and in this many."""
MIN_ADDED_TERM_FRACTION = 0.15
"""It must also be in this fraction of the added word's documents, or they are adjacent by chance."""
MAX_PHRASE_TERMS = 3
MAX_PHRASE_GAP_BYTES = 40
_PHRASE_PREFIX = re.compile(r"[^\s,.;:!?()\"]+([ -]\w{1,3})?[ -]?")
"""A word of a phrase up to the next, with at most one short linking word."""


@dataclass(frozen=True)
class TermOccurrences:
    """Tokenized documents. An *entry* is the first occurrence of a term in a document."""

    rows: CsrMatrix
    text: bytes
    starts: Ints
    """Each entry's offset in `text`."""
    ends: Ints
    """The end of each entry's document in `text`."""

    @cached_property
    def _term_columns(self) -> tuple[Ints, Ints]:
        """The sorted distinct terms, and each entry's index among them."""
        terms = np.flatnonzero(self.rows.count_document_frequencies(TERM_BUCKET_COUNT))
        columns = np.empty(TERM_BUCKET_COUNT, np.int64)
        columns[terms] = np.arange(len(terms))
        return terms, columns[self.rows.terms]

    @cached_property
    def _totals(self) -> tuple[Floats, Ints]:
        """Each distinct term's total frequency and document count."""
        columns = self._term_columns[1]
        return np.bincount(columns, self.rows.values).astype(np.float64), np.bincount(columns)

    @cached_property
    def languages(self) -> frozenset[str]:
        return detect_languages(self._term_columns[0], self._totals[0])

    def score_topic(self, entries: Ints, document_count: int) -> TopicTerms:
        """Score terms by their part of the KL divergence of some documents' `entries` from the rest."""
        terms, entry_columns = self._term_columns
        columns, term_indices, counts = np.unique(
            entry_columns[entries], return_inverse=True, return_counts=True
        )
        sums = np.bincount(term_indices, self.rows.values[entries]).astype(np.float64)
        other_count = max(self.rows.row_count - document_count, 1)
        background = np.maximum(self._totals[0][columns] - sums, 0) / other_count
        frequencies = sums / document_count * (1 - DOCUMENT_COUNT_DISCOUNT / counts)
        scores = np.maximum(frequencies * np.log(frequencies / (background + BACKGROUND_SMOOTHING) + 1e-9), 0)
        other_fractions = (self._totals[1][columns] - counts) / other_count
        is_stop_word = other_fractions >= np.maximum(
            MIN_STOP_WORD_FRACTION, counts / document_count / MAX_STOP_WORD_LIFT
        )
        # Frequency breaks ties, and stop words come last.
        ranks = np.where(is_stop_word, -1, scores) + 1e-9 * frequencies
        languages = self.languages
        if len(entries) >= MIN_LANGUAGE_ENTRIES:
            languages |= detect_languages(terms[columns], sums)
        return TopicTerms(self, entries, term_indices, counts, scores, ranks, languages)

    def decode_word(self, entry: int) -> str:
        return decode_first_word(memoryview(self.text)[self.starts[entry] : self.ends[entry]])

    def decode_usual_word(self, entries: Ints) -> str:
        """Return the most frequent word among the first `entries`. Two that agree suffice."""
        words = list(map(self.decode_word, entries[:2].tolist()))
        if words[0] != words[-1]:
            words += map(self.decode_word, entries[2:MAX_SAMPLED_OCCURRENCES].tolist())
        return max(words, key=words.count)

    def decode_phrase(self, entry: int, term_count: int) -> str:
        """Return the text of `term_count` entries from `entry`, or "" if they are not one phrase."""
        parts = [
            self.text[self.starts[index] : self.starts[index + 1]].decode(errors="replace").lower()
            for index in range(entry, entry + term_count - 1)
        ]
        is_phrase = all(map(_PHRASE_PREFIX.fullmatch, parts))
        return "".join(parts) + self.decode_word(entry + term_count - 1) if is_phrase else ""


@dataclass(frozen=True)
class TopicTerms:
    """The entries of one topic's documents. A *term index* refers to the topic's distinct terms."""

    occurrences: TermOccurrences
    entries: Ints
    term_indices: Ints
    """Parallel to `entries`."""
    document_counts: Ints
    scores: Floats
    ranks: Floats
    """By term index: higher for a better keyword, and negative for a learned stop word."""
    languages: frozenset[str]

    def select_keywords(self, count: int) -> list[str]:
        """Return up to `count` keywords, best first. They are stop words only if there is nothing else."""
        return list(self.score_keywords(count))

    def score_keywords(self, count: int) -> dict[str, float]:
        """Return the score of each of `select_keywords(count)`. A phrase has that of its best term."""
        candidates = np.argsort(-self.ranks)[: CANDIDATES_PER_KEYWORD * count].tolist()
        keywords: dict[tuple[int, ...], str] = {}
        stop_words: dict[tuple[int, ...], str] = {}
        for term in candidates:
            if len(keywords) == count:
                break
            if any(term in terms for terms in keywords):
                continue
            indices = (self.term_indices == term).nonzero()[0]
            word = self.occurrences.decode_usual_word(self.entries[indices])
            if self.ranks[term] < 0 or self._is_function_word(word):
                stop_words[term,] = word
                continue
            terms, text = self._find_phrase(indices) or ((term,), word)
            # A phrase takes the position of an earlier keyword that it contains.
            contained = next((key for key in keywords if set(key) <= set(terms)), terms)
            keywords = {(terms if key == contained else key): value for key, value in keywords.items()}
            keywords[terms] = text
        selected = list((keywords or stop_words).items())[:count]
        return {text: float(max(self.scores[term] for term in terms)) for terms, text in selected}

    def _is_function_word(self, word: str) -> bool:
        return any(word in get_function_words(language) for language in self.languages)

    @cached_property
    def _neighbor_terms(self) -> tuple[Ints, Ints]:
        """For each of `entries`, the term index that directly follows it and that precedes it, or -1."""
        ends = self.occurrences.ends[self.entries]
        gaps = np.diff(self.occurrences.starts[self.entries])
        is_adjacent = (ends[1:] == ends[:-1]) & (gaps <= MAX_PHRASE_GAP_BYTES)
        following = np.append(np.where(is_adjacent, self.term_indices[1:], -1), -1)
        return following, np.append(-1, np.where(is_adjacent, self.term_indices[:-1], -1))

    def _find_phrase(self, indices: Ints) -> tuple[tuple[int, ...], str] | None:
        """Return the terms and the text of the longest usual phrase around the occurrences at `indices`."""
        min_count = max(MIN_PHRASE_DOCUMENTS, MIN_PHRASE_FRACTION * len(indices))
        phrase = None
        for length in range(1, MAX_PHRASE_TERMS):
            if (
                len(indices) < min_count
                or (extended := self._extend_phrase(indices, length, min_count)) is None
            ):
                break
            indices = extended
            entries = self.entries[indices[:MAX_SAMPLED_OCCURRENCES]].tolist()
            texts = [self.occurrences.decode_phrase(entry, length + 1) for entry in entries]
            text = max(texts, key=texts.count)
            # Consecutive entries may have repeated words between them, so only some are the phrase.
            if not text or texts.count(text) / len(texts) * len(indices) < min_count:
                break
            words = text.split()
            if not (self._is_function_word(words[0]) or self._is_function_word(words[-1])):
                phrase = tuple(self.term_indices[indices[0] : indices[0] + length + 1].tolist()), text
        return phrase

    def _extend_phrase(self, indices: Ints, length: int, min_count: float) -> Ints | None:
        """Return the starts of the most frequent extension by one term, if it occurs `min_count` times."""
        following, preceding = self._neighbor_terms
        extended = None
        for neighbors, shift in ((following[indices + length - 1], 0), (preceding[indices], -1)):
            counts = np.bincount(neighbors + 1, minlength=2)[1:]
            term = counts.argmax()
            is_usual = counts[term] >= max(min_count, MIN_ADDED_TERM_FRACTION * self.document_counts[term])
            if is_usual and self.ranks[term] >= 0:
                extended = indices[neighbors == term] + shift
                min_count = counts[term] + 1
        return extended
