"""The tokenizer's character table, built from Arrow's Unicode data."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# A character's code is its case-folded, unaccented code point with these flags, or 0 for a separator.
FOLDED_FORM_MASK = 0xFFFF
SUFFIX_FLAG = 1 << 16
DIGIT_FLAG = 1 << 17
IGNORED_FLAG = 1 << 18
BIGRAM_FLAG = 1 << 19
TRIGRAM_FLAG = 1 << 20
NGRAM_MASK = BIGRAM_FLAG | TRIGRAM_FLAG

_SUFFIX_LETTERS = "aeiosyаеиоуыьэюя"
"""Stripped from the end of a word by the stemmer."""
_IGNORED_RANGES = (
    (0x300, 0x36F),  # combining accents
    (0x5B0, 0x5BD),  # Hebrew vowel points
    (0x64B, 0x652),  # Arabic vowel marks
    (0x640, 0x640),  # Arabic tatweel
    (0xAD, 0xAD),  # soft hyphen
    (0x200C, 0x200D),  # zero-width non-joiner and joiner
    (0xFE00, 0xFE0F),  # variation selectors
)

CharacterCodes = NDArray[np.uint32]


@cache
def build_character_codes() -> CharacterCodes:
    """Return the code of each character of the Basic Multilingual Plane, indexed by code point."""
    code_points = np.arange(1 << 16, dtype=np.uint32)
    code_points[0xD800:0xE000] = 0  # surrogates cannot be encoded
    utf8 = np.frombuffer(code_points.tobytes().decode("utf-32-le").encode(), np.uint8)
    offsets = np.append(np.flatnonzero(utf8 & 0xC0 != 0x80), len(utf8)).astype(np.int32)
    characters = pa.StringArray.from_buffers(len(code_points), pa.py_buffer(offsets), pa.py_buffer(utf8))

    def unpack_mask(mask: pa.Array) -> NDArray[np.bool_]:
        bits = np.unpackbits(np.frombuffer(mask.buffers()[1], np.uint8), bitorder="little")
        return bits.view(np.bool_)[: len(mask)]

    def match_pattern(pattern: str) -> NDArray[np.bool_]:
        return unpack_mask(pc.match_substring_regex(characters, pattern))

    letter_mask = match_pattern(r"[\pL\pM]")
    digit_mask = unpack_mask(pc.utf8_is_decimal(characters))
    codes = np.where(letter_mask | digit_mask, code_points, 0).astype(np.uint32)
    foldable_mask = pc.or_(
        pc.or_(pc.utf8_is_lower(characters), pc.utf8_is_upper(characters)), pc.utf8_is_decimal(characters)
    )
    folded_forms = pc.utf8_lower(pc.utf8_upper(pc.utf8_normalize(characters.filter(foldable_mask), "NFKD")))
    codes[unpack_mask(foldable_mask)] = [ord(form[0]) & FOLDED_FORM_MASK for form in folded_forms.to_pylist()]
    codes[~(letter_mask | digit_mask)] = 0
    codes[np.isin(codes, [ord(letter) for letter in _SUFFIX_LETTERS])] |= SUFFIX_FLAG
    codes[digit_mask] |= DIGIT_FLAG
    codes[letter_mask & match_pattern(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー]")] |= BIGRAM_FLAG
    codes[letter_mask & match_pattern(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")] |= TRIGRAM_FLAG
    for first, last in _IGNORED_RANGES:
        codes[first : last + 1] = IGNORED_FLAG
    return codes
