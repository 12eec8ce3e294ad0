"""Bitmaps of the occurrences of one byte in a chunk, processed in 64-bit words."""

import numpy as np
from numpy.typing import NDArray

Bitmap = NDArray[np.uint64]

_BLOCK_BYTES = 1 << 18
"""The comparison results of one block stay in the CPU cache until they are packed."""
_MIN_SPARSE_DISTANCE = 64
"""The mean distance between matches from which a bitmap is faster than `np.flatnonzero`."""


def build_bitmap(content: NDArray[np.uint8], byte: int) -> Bitmap:
    """Return a bitmap in which bit i (little-endian) is set if `content[i] == byte`."""
    words = np.zeros(len(content) // 64 + 1, "<u8")
    for start in range(0, len(content), _BLOCK_BYTES):
        bits = np.packbits(content[start : start + _BLOCK_BYTES] == byte, bitorder="little")
        words.view(np.uint8)[start // 8 :][: len(bits)] = bits
    return words


def compute_prefix_parity(words: Bitmap, offsets: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return, for each of `offsets`, whether an odd number of bits is set before it."""
    cumulative_parity = np.bitwise_xor.accumulate(np.bitwise_count(words))
    word_indices = offsets >> 6
    suffix_counts = np.bitwise_count(words[word_indices] >> (offsets & 63).view(np.uint64))
    return np.asarray((cumulative_parity[word_indices] ^ suffix_counts) & 1, np.bool_)


def find_set_bits(words: Bitmap) -> NDArray[np.int64]:
    """Return the sorted indices of the set bits. Each iteration clears the lowest bit of every word."""
    if np.bitwise_count(words[:256]).mean() > 2:  # dense: unpacking is faster than iterating
        return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(np.bool_))
    nonzero_indices = np.flatnonzero(words != 0)
    words = words[nonzero_indices]
    word_offsets = nonzero_indices << 6
    counts = np.bitwise_count(words)
    offsets = np.empty(int(counts.sum()), np.int64)
    output_indices = np.cumsum(counts, dtype=np.int64) - counts
    while len(words):
        decremented = words - 1
        offsets[output_indices] = word_offsets + np.bitwise_count(decremented & ~words)
        words &= decremented
        remaining_indices = np.flatnonzero(words != 0)
        words = words[remaining_indices]
        word_offsets = word_offsets[remaining_indices]
        output_indices = output_indices[remaining_indices] + 1
    return offsets


def find_byte_offsets(data: bytes, byte: int) -> NDArray[np.int64]:
    """Return the sorted offsets at which `byte` occurs in `data`."""
    content = np.frombuffer(data, np.uint8)
    if len(data) > _BLOCK_BYTES and data.count(byte, 0, 1 << 14) * _MIN_SPARSE_DISTANCE < 1 << 14:
        return find_set_bits(build_bitmap(content, byte))
    return np.flatnonzero(content == byte)
