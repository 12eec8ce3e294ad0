"""Kernels that reduce each line to its skeleton and look it up in a hash table.

A skeleton is the line with a `0` placeholder for each word that contains a digit. The header and the
signature depend only on the skeleton, so the slower Python rules run once per distinct skeleton.
"""

import numpy as np

from stream_cluster.core.arrays import Bytes, Ints
from stream_cluster.kernels.jit import kernel
from stream_cluster.kernels.simd_bytes import (
    BLOCK_BYTES,
    copy_block,
    count_leading_zeros,
    count_trailing_zeros,
    load_int64,
    match_byte_range,
    mix_hash,
)

PADDING_BYTES = BLOCK_BYTES + 8
"""The number of readable bytes, of any value, that the kernels require after the text."""
ESCAPE_FOUND = -1

(
    SIGNATURE_COLUMN,
    FACET_COLUMN,
    LEVEL_COLUMN,
    MONTH_COLUMN,
    DATE_PART_COUNT_COLUMN,
    ZONE_COLUMN,
    CODE_KIND_COLUMN,
    HEADER_ANCHORS_COLUMN,
) = range(8)
"""The columns of the layout table, which has a row for each skeleton."""
ANCHOR_COUNT = 4
"""The anchors that one scan resolves. An anchor is two columns that locate an offset in every line with the
skeleton: the index of the next `0` placeholder (or -1 for no offset), and the bytes up to it."""
MESSAGE_ANCHORS_COLUMN = HEADER_ANCHORS_COLUMN + 2 * ANCHOR_COUNT
FACET_ANCHORS_COLUMN = MESSAGE_ANCHORS_COLUMN + 4
LAYOUT_COLUMN_COUNT = FACET_ANCHORS_COLUMN + 2 * ANCHOR_COUNT
"""Header anchors: the timestamp, the code and the service's bounds. Message anchors: its bounds. Facet
anchors: the bounds of an exception type and of a number."""

_MAX_STEP_BYTES = BLOCK_BYTES - 2
"""Leaves a bit of each mask free for the carry, and one for the sign."""
_ZEROS = np.zeros(BLOCK_BYTES, np.uint8)


@kernel
def scan_skeletons(
    data: Bytes,
    offsets: Ints,
    rows: Ints,
    hash_table: Ints,
    layouts: Ints,
    cached_count: int,
    anchor_column: int,
    detect_escapes: bool,
    skeletons: Bytes,
    word_offsets: Ints,
    results: Ints,
) -> tuple[int, int]:
    """Set `results[:, row]` to the skeleton index of each of `rows` and the offsets from `anchor_column`.

    `hash_table` holds (hash, index) pairs, with linear probing. New skeletons get indices from
    `cached_count` and are written to `skeletons`, each terminated by 0xFF; their rows must be scanned again
    once they have `layouts`. `word_offsets` is a workspace.

    Returns the skeleton count and the number of bytes written. The latter is `ESCAPE_FOUND` if
    `detect_escapes` is set and a line needs `unescape_lines`.
    """
    skeleton_count = cached_count
    byte_count = 0
    slot_mask = len(hash_table) // 2 - 1
    escape_bits = 0
    for row in rows:
        offset = offsets[row]
        end = offsets[row + 1]
        size = byte_count
        placeholder_count = 0
        while offset < end:
            digits = match_byte_range(data, offset, 48, 57)
            letters = (
                digits | match_byte_range(data, offset, 65, 90) | match_byte_range(data, offset, 97, 122)
            )
            step = end - offset
            if step > _MAX_STEP_BYTES:  # end the block at a word boundary
                step = _MAX_STEP_BYTES - count_leading_zeros(~letters << 2)
                if step <= 0:
                    step = _MAX_STEP_BYTES
                    digits = 1
            block_mask = (1 << step) - 1
            digits = digits & block_mask
            letters = letters & block_mask
            backslashes = match_byte_range(data, offset, 92, 92) & match_byte_range(
                data, offset + 1, 117, 117
            )
            escape_bits |= (
                match_byte_range(data, offset, 27, 27)
                | backslashes
                | match_byte_range(data, offset, 255, 255)
            ) & block_mask
            # Adding a digit's bit to its word's run of bits carries to the end of the word.
            word_ends = (letters + digits) & ~letters
            copied_count = 0
            while word_ends:
                start = BLOCK_BYTES - count_leading_zeros(~letters & ~word_ends & (word_ends - 1))
                copy_block(data, offset + copied_count, skeletons, size)
                size += start - copied_count + 1
                skeletons[np.uint64(size - 1)] = 48
                word_offsets[np.uint64(placeholder_count)] = offset + start
                placeholder_count += 1
                copied_count = count_trailing_zeros(word_ends)
                word_ends = word_ends & (word_ends - 1)
            copy_block(data, offset + copied_count, skeletons, size)
            size += step - copied_count
            offset += step
        if escape_bits and detect_escapes:
            return skeleton_count, ESCAPE_FOUND

        copy_block(_ZEROS, 0, skeletons, size)
        key = size - byte_count
        for offset in range(byte_count, size, 16):
            left = load_int64(skeletons, offset)
            right = load_int64(skeletons, offset + 8)
            key = mix_hash(left ^ 0x2D358DCCAA6C78A5, right ^ key ^ 0x4B33A62ED433D4A3)
        slot = np.uint64(2 * ((key >> 1) & slot_mask))
        key = key | 1
        while hash_table[slot] and hash_table[slot] != key:
            slot = np.uint64((np.int64(slot) + 2) & (2 * slot_mask))
        if not hash_table[slot]:
            hash_table[slot] = key
            hash_table[slot + np.uint64(1)] = skeleton_count
            skeletons[size] = 255
            skeleton_count += 1
            byte_count = size + 1
        skeleton_index = results[0, row] = hash_table[slot + np.uint64(1)]
        if skeleton_index < cached_count:
            word_offsets[np.uint64(placeholder_count)] = end
            for anchor in range(ANCHOR_COUNT):
                column = np.uint64(anchor_column + 2 * anchor)
                word = layouts[np.uint64(skeleton_index), column]
                anchor_offset = -1
                if 0 <= word <= placeholder_count:
                    distance = layouts[np.uint64(skeleton_index), column + np.uint64(1)]
                    anchor_offset = max(word_offsets[np.uint64(word)] - distance, offsets[row])
                results[anchor + 1, row] = anchor_offset
    return skeleton_count, byte_count


@kernel
def unescape_lines(data: Bytes, offsets: Ints) -> tuple[Bytes, Ints]:
    r"""Return the text and offsets with ANSI codes removed, JSON \u escapes decoded and 0xFF set to 0xFE."""
    text = np.zeros(offsets[-1] - offsets[0] + PADDING_BYTES, np.uint8)
    text_offsets = np.zeros(len(offsets), np.int64)
    size = 0
    for row in range(len(offsets) - 1):
        offset = offsets[row]
        end = offsets[row + 1]
        while offset < end:
            byte = data[offset]
            code_point = 0
            offset += 1
            if byte == 27 and offset < end and data[offset] == 91:
                offset += 1
                while offset < end and 32 <= data[offset] < 64:
                    offset += 1
                offset += 1
                continue
            if byte == 92 and data[offset] == 117 and offset + 5 <= end:
                for digit_offset in range(offset + 1, offset + 5):
                    digit = data[digit_offset] | 32
                    is_hex_digit = 48 <= data[digit_offset] <= 57 or 97 <= digit <= 102
                    code_point = (
                        code_point * 16 + (digit & 15) + 9 * (digit >> 6) if is_hex_digit else -(1 << 20)
                    )
            if code_point < 32 or code_point == 34 or code_point == 92:
                text[size] = min(byte, 254)
                size += 1
                continue
            continuation_count = (code_point >= 0x80) + (code_point >= 0x800)
            text[size] = code_point >> 6 * continuation_count | (
                0xE0 if continuation_count == 2 else 0xC0 * continuation_count
            )
            for index in range(continuation_count):
                text[size + 1 + index] = 0x80 | code_point >> 6 * (continuation_count - 1 - index) & 63
            size += 1 + continuation_count
            offset += 5
        text_offsets[row + 1] = size
    return text, text_offsets


def compute_anchors(skeleton: str, span: tuple[int, int] | None) -> tuple[int, ...]:
    """Return the four layout values that locate both ends of `span` in each line with this `skeleton`."""
    if span is None:
        return -1, 0, -1, 0
    anchors: tuple[int, ...] = ()
    for offset in span:
        next_offset = skeleton.find("0", offset)
        text = skeleton[offset:] if next_offset < 0 else skeleton[offset:next_offset]
        byte_count = len(text) if text.isascii() else len(text.replace("\ufffd", "?").encode())
        anchors += skeleton.count("0", 0, offset), byte_count
    return anchors
