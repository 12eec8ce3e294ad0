"""Tokenization of Arrow text buffers into hashed terms.

A term is a word's stem, without case or accents. Scripts without spaces yield overlapping character n-grams.
Saved states contain term hashes, so the stemming and the hash function are a stored format.
"""

import re
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_cluster.core.arrays import Bytes, Float32s, Ints
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kernels.simd_bytes import (
    BLOCK_BYTES,
    count_trailing_zeros,
    load_int64,
    match_byte_range,
    mix_hash,
    prefetch_element,
)
from stream_cluster.kinds.documents.characters import (
    BIGRAM_FLAG,
    DIGIT_FLAG,
    FOLDED_FORM_MASK,
    IGNORED_FLAG,
    NGRAM_MASK,
    SUFFIX_FLAG,
    TRIGRAM_FLAG,
    CharacterCodes,
    build_character_codes,
)
from stream_cluster.kinds.documents.sparse import CsrMatrix, TermIndices
from stream_cluster.kinds.documents.stop_words import STOP_WORDS
from stream_cluster.tabular.columns import get_text_buffers

TERM_HASH_BITS = 20
TERM_BUCKET_COUNT = 1 << TERM_HASH_BITS
MAX_DOCUMENT_BYTES = 1 << 16
"""Text past this offset in a document is ignored."""
MAX_STEM_CHARS = 7
"""A stem is truncated to this length, unless a digit follows."""
MIN_STEM_CHARS = 3
"""Suffix stripping never shortens a stem below this length."""
MIN_WORD_CHARS = 2
MAX_WORD_CHARS = 40
"""Longer words are dropped as probable identifiers or encoded data."""
_STOP_WORD_HASH_BITS = 12
_TERM_CACHE = np.zeros(1 << 18, np.int64)
"""Each entry packs a run's hash above its term. Entries are single 64-bit writes, so threads may share it."""
_MAX_CACHED_RUN_BYTES = 32
"""The terms of runs up to this length are cached, so that most runs are never decoded."""
_NO_TERM = 2 * TERM_BUCKET_COUNT - 1
_PREFIX_MASKS = np.array([(1 << 8 * min(max(n - 8, 0), 8)) - 1 for n in range(32)], np.uint64).view(np.int64)
"""Element n + 8 is the mask of the first n bytes of a 64-bit word."""
_SUBLINEAR_FREQUENCIES = (1 + np.log(np.maximum(np.arange(256), 1))).astype(np.float32)
"""Element n is 1 + ln n."""

_ASCII_WORD_PATTERN = re.compile(rb"[A-Za-z0-9]++(?![\x80-\xff])")
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

Hashes = NDArray[np.uint64]


class Tokens(NamedTuple):
    term_frequencies: CsrMatrix
    """One row per text, summing to 1. A term with n occurrences has a value proportional to 1 + ln n."""
    term_offsets: TermIndices
    """For each entry, the byte offset of the term's first occurrence in its text."""


def tokenize_texts(texts: pa.Array) -> Tokens:
    """Tokenize a string or binary array. A null yields an empty row."""
    data, offsets = get_text_buffers(texts)
    # An upper bound on the entry count. Pages that are never written use no physical memory.
    capacity = int(np.minimum(np.diff(offsets), MAX_DOCUMENT_BYTES).sum()) + 1
    row_offsets = np.zeros(len(offsets), np.int64)
    values = np.empty(capacity, np.float32)
    terms = np.empty(capacity, np.int32)
    term_offsets = np.empty(capacity, np.int32)
    text = np.empty(MAX_DOCUMENT_BYTES + 2 * BLOCK_BYTES, np.uint8)
    run_hashes = np.empty(MAX_DOCUMENT_BYTES, np.int64)
    run_boundaries, token_terms, token_offsets = np.empty((3, MAX_DOCUMENT_BYTES + BLOCK_BYTES), np.int32)
    tables = (
        build_character_codes(),
        _build_stop_word_table(),
        _TERM_CACHE,
        np.zeros(TERM_BUCKET_COUNT, np.int32),
    )
    _tokenize_rows(
        data,
        offsets,
        *tables,
        text,
        run_hashes,
        run_boundaries,
        token_terms,
        token_offsets,
        row_offsets,
        terms,
        values,
        term_offsets,
    )
    return Tokens(
        CsrMatrix(row_offsets, terms[: row_offsets[-1]], values[: row_offsets[-1]]),
        term_offsets[: row_offsets[-1]],
    )


def decode_first_word(data: Bytes | memoryview) -> str:
    """Return the word or character n-gram at the start of the UTF-8 `data`, in lower case."""
    prefix = bytes(data[: 4 * MAX_WORD_CHARS])
    if match := _ASCII_WORD_PATTERN.match(prefix):
        return match[0].decode().lower()
    text = prefix.decode(errors="replace")
    codes = build_character_codes().data
    ngram_flag = codes[ord(text[0])] & NGRAM_MASK
    letters = takewhile(
        lambda char: (
            ord(char) < len(codes) and codes[ord(char)] and codes[ord(char)] & NGRAM_MASK == ngram_flag
        ),
        text[: {0: MAX_WORD_CHARS, BIGRAM_FLAG: 2, TRIGRAM_FLAG: 3}[ngram_flag]],
    )
    return "".join(letters).replace("\xad", "").lower()


@cache
def _build_stop_word_table() -> Hashes:
    """Return a linear-probing hash table of the unstemmed stop words' hashes."""
    table = np.zeros(2 << _STOP_WORD_HASH_BITS, np.uint64)
    codes = build_character_codes()
    for word in STOP_WORDS:
        word_hash = 0
        for letter in word:
            word_hash = (word_hash + int(codes[ord(letter)])) * int(_HASH_MULTIPLIER) % 2**64
        slot = word_hash >> 64 - _STOP_WORD_HASH_BITS
        while table[slot]:
            slot += 1
        table[slot] = word_hash
    return table


@inline
def _decode_character(data: Bytes, offset: int, end: int, codes: CharacterCodes) -> tuple[Any, int]:
    """Return the character code at `offset`, and the next offset.

    Invalid UTF-8 and characters outside the Basic Multilingual Plane have code 0, a separator.
    """
    lead_byte = np.int64(data[np.uint64(offset)])
    if lead_byte < 0x80:
        return np.int64(codes[np.uint64(lead_byte)]), offset + 1
    if lead_byte >= 0xC2 and offset + 1 < end and data[np.uint64(offset + 1)] & 0xC0 == 0x80:
        code_point = (lead_byte & 0x1F) << 6 | data[np.uint64(offset + 1)] & 0x3F
        if lead_byte < 0xE0:
            return np.int64(codes[np.uint64(code_point)]), offset + 2
        if lead_byte < 0xF0 and offset + 2 < end and data[np.uint64(offset + 2)] & 0xC0 == 0x80:
            code_point = code_point << 6 | data[np.uint64(offset + 2)] & 0x3F
            return np.int64(codes[np.uint64(code_point)]), offset + 3
    return 0, offset + 1


@inline
def _update_hash(state: np.uint64, code: int) -> np.uint64:
    return (state + np.uint64(code)) * _HASH_MULTIPLIER


@inline
def _read_term(
    text: Bytes, offset: int, end: int, codes: CharacterCodes, stop_word_table: Hashes
) -> tuple[Any, int]:
    """Return the term at `offset` or `_NO_TERM`, and the offset at which to continue."""
    code, offset = _decode_character(text, offset, end, codes)
    if code & FOLDED_FORM_MASK == 0:
        return _NO_TERM, offset
    stem_hash = word_hash = _update_hash(np.uint64(0), code)
    length = 1
    common_flags = code
    lookahead_offset = offset
    ngram_flag = code & NGRAM_MASK
    while lookahead_offset < end and (ngram_flag == 0 or length < (2 if ngram_flag == BIGRAM_FLAG else 3)):
        code, lookahead_offset = _decode_character(text, lookahead_offset, end, codes)
        if code != IGNORED_FLAG:
            if code == 0 or code & NGRAM_MASK != ngram_flag:
                break
            word_hash = _update_hash(word_hash, code)
            length += 1
            common_flags &= code
            extends_stem = (
                (length <= MIN_STEM_CHARS)
                | (length <= MAX_STEM_CHARS) & (code & SUFFIX_FLAG == 0)
                | (code & DIGIT_FLAG != 0)
            )
            stem_hash = word_hash if extends_stem else stem_hash
        offset = offset if ngram_flag else lookahead_offset
    slot = word_hash >> np.uint64(64 - _STOP_WORD_HASH_BITS)
    while (stop_word_table[slot] != 0) & (stop_word_table[slot] != word_hash):
        slot += np.uint64(1)
    is_stop_word = stop_word_table[slot] != 0
    is_number = common_flags & DIGIT_FLAG != 0
    if ngram_flag == 0 and is_stop_word | is_number | (length < MIN_WORD_CHARS) | (length > MAX_WORD_CHARS):
        return _NO_TERM, offset
    term_hash = _update_hash(stem_hash ^ stem_hash >> np.uint64(32), 0)
    return np.int64(term_hash >> np.uint64(64 - TERM_HASH_BITS)), offset


@inline
def _hash_bytes(text: Bytes, start: int, length: int) -> Any:
    """Return a hash of `length` <= 16 bytes from `start`."""
    low_word = load_int64(text, start) & _PREFIX_MASKS[np.uint64(length + 8)]
    high_word = load_int64(text, start + 8) & _PREFIX_MASKS[np.uint64(length)]
    return mix_hash(low_word ^ 0x2D358DCCAA6C78A5, high_word ^ 0x4B33A62ED433D4A3)


@kernel
def _tokenize_rows(
    data: Bytes,
    offsets: Ints,
    codes: CharacterCodes,
    stop_word_table: Hashes,
    term_cache: Ints,
    entry_by_term: TermIndices,
    text: Bytes,
    run_hashes: Ints,
    run_boundaries: TermIndices,
    token_terms: TermIndices,
    token_offsets: TermIndices,
    row_offsets: Ints,
    terms: TermIndices,
    values: Float32s,
    term_offsets: TermIndices,
) -> None:
    """Tokenize each text into the outputs `row_offsets`, `terms`, `values` and `term_offsets`.

    `entry_by_term` holds each term's latest entry index plus 1. The parameters from `text` to `token_offsets`
    are buffers for one document. Unpredictable conditions are computed without branches.
    """
    entry_count = np.uint64(0)
    one = np.uint64(1)
    for row in range(len(offsets) - 1):
        byte_count = min(offsets[row + 1] - offsets[row], MAX_DOCUMENT_BYTES)
        text_offset = np.uint64(offsets[row])
        for byte in range(np.uint64(byte_count)):
            text[byte] = data[text_offset + byte]
        # Find the boundaries of runs of ASCII letters, digits and non-ASCII bytes.
        boundary_count = np.uint64(0)
        carry_bit = 0
        for block in range(0, byte_count + 1, BLOCK_BYTES):
            bits = match_byte_range(text, block, 97, 122) | match_byte_range(text, block, 65, 90)  # a-z, A-Z
            bits |= match_byte_range(text, block, 48, 57) | match_byte_range(text, block, 128, 255)
            bits &= -1 if byte_count - block >= BLOCK_BYTES else (1 << byte_count - block) - 1
            transitions = bits ^ (bits << 1 | carry_bit)
            carry_bit = bits >> 63 & 1
            while transitions:
                run_boundaries[boundary_count] = block + count_trailing_zeros(transitions)
                transitions &= transitions - 1
                boundary_count += one

        # Hash each run, and prefetch its cache slot.
        for run in range(boundary_count >> one):
            start = int(run_boundaries[run + run])
            end = int(run_boundaries[run + run + one])
            run_hash = _hash_bytes(text, start, min(end - start, 16))
            if end - start > 16:
                run_hash = mix_hash(run_hash, _hash_bytes(text, start + 16, min(end - start - 16, 16)))
            run_hashes[run] = run_hash
            prefetch_element(term_cache, run_hash & len(term_cache) - 1)

        # Convert the runs to terms, decoding only on a cache miss.
        token_count = np.uint64(0)
        for run in range(boundary_count >> one):
            start = int(run_boundaries[run + run])
            end = int(run_boundaries[run + run + one])
            run_hash = run_hashes[run]
            slot = np.uint64(run_hash & len(term_cache) - 1)
            term = term_cache[slot] ^ run_hash & ~_NO_TERM
            if (np.uint64(term) <= np.uint64(_NO_TERM)) & (end - start <= _MAX_CACHED_RUN_BYTES):
                token_terms[token_count] = term
                token_offsets[token_count] = start
                prefetch_element(entry_by_term, term & TERM_BUCKET_COUNT - 1)
                token_count += np.uint64(term != _NO_TERM)
                continue
            offset = start
            while offset < end:
                token_offsets[token_count] = offset
                is_first_term = offset == start
                term, offset = _read_term(text, offset, end, codes, stop_word_table)
                token_terms[token_count] = term
                token_count += np.uint64(term != _NO_TERM)
                if is_first_term and offset == end and end - start <= _MAX_CACHED_RUN_BYTES:
                    term_cache[slot] = run_hash & ~_NO_TERM | term

        # Count the occurrences of each term, then scale and normalize the counts.
        row_start = entry_count
        total = np.float32(0)
        for token in range(token_count):
            term = np.uint64(token_terms[token])
            latest_entry = np.uint64(entry_by_term[term])
            entry = entry_count if latest_entry <= row_start else latest_entry - one
            terms[entry_count] = term
            term_offsets[entry_count] = token_offsets[token]
            values[entry_count] = 0
            values[entry] += np.float32(1)
            entry_by_term[term] = entry + one
            entry_count += np.uint64(latest_entry <= row_start)
        for index in range(row_start, entry_count):
            values[index] = _SUBLINEAR_FREQUENCIES[
                np.uint64(min(int(values[index]), len(_SUBLINEAR_FREQUENCIES) - 1))
            ]
            total += values[index]
        for index in range(row_start, entry_count):
            values[index] /= total
        row_offsets[row + 1] = entry_count
