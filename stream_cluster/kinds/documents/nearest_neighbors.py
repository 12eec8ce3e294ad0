"""Approximate search for each row's most similar earlier row, through an inverted index of key terms."""

from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Bools, Bytes, Float32s, Floats, Ints
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kernels.simd import LANES, broadcast, load_vector, reduce_min, store_vector, where_less
from stream_cluster.kernels.simd_bytes import mix_hash, prefetch_element
from stream_cluster.kinds.documents.sparse import CsrMatrix, TermIndices, prefetch_term_row
from stream_cluster.kinds.documents.vocabulary import Vocabulary

MAX_KEY_TERMS = 12
"""A row's key terms are its highest TF-IDF terms among those that also occur in another row."""
MAX_POSTINGS_PER_TERM = 8
"""The size of each term's ring buffer of most recent rows. Must be a power of 2."""
MIN_NEAR_DUPLICATE_SIMILARITY = 0.5
"""The cosine similarity of key terms from which the overlap is computed."""
MIN_NEAR_DUPLICATE_OVERLAP = 0.8
"""The histogram intersection of term frequencies from which a row is a near duplicate."""
_ROW_MASK = (1 << 32) - 1
_INDEX_MASK = (1 << 16) - 1
_FIXED_POINT_SCALE = 1 << 15
"""TF-IDF weights are fixed-point integers, so that a score and its row pack into one comparable integer."""
_OVERLAP_TOLERANCE = 1e-4
"""Allows for float32 rounding in the sum of term frequencies."""
_MIN_EXACT_OVERLAP = 0.999
"""Rows with the same signature and this overlap are exact copies, up to rounding."""


class NearestNeighbors(NamedTuple):
    """The search result. Each array has shape (n_rows,)."""

    indices: Ints
    """An earlier row that is not itself a near duplicate, or -1 if none shares a key term."""
    similarities: Floats
    near_duplicate_mask: Bools


def find_nearest_neighbors(rows: CsrMatrix, indexed_count: int | None = None) -> NearestNeighbors:
    """Find the nearest earlier neighbor of each of `rows`, which must each sum to 1.

    Only the first `indexed_count` rows (by default all) can be neighbors and contribute to the IDF.
    """
    indexed_count = rows.row_count if indexed_count is None else indexed_count
    vocabulary = Vocabulary.from_rows(
        rows.slice_rows(0, indexed_count), min_document_frequency=2 if indexed_count == rows.row_count else 1
    )
    row_count = rows.row_count
    vocabulary_size = len(vocabulary.terms)
    neighbors = NearestNeighbors(np.full(row_count, -1), np.zeros(row_count), np.zeros(row_count, np.bool_))
    buffer_size = int(rows.row_lengths.max(initial=0)) + LANES
    _search_neighbors(
        *rows,
        indexed_count,
        vocabulary.column_by_term,
        np.append(np.float32(0), vocabulary.idf),
        np.zeros(4 << indexed_count.bit_length(), np.int64),
        np.zeros(vocabulary_size + 1, np.uint8),
        np.tile(row_count + np.arange(MAX_POSTINGS_PER_TERM), (vocabulary_size + 1, 1)),
        np.zeros(row_count + MAX_POSTINGS_PER_TERM, np.int32),
        np.zeros(len(vocabulary.column_by_term), np.float32),
        np.empty(buffer_size, np.int32),
        np.empty(buffer_size, np.float32),
        np.empty(buffer_size, np.float32),
        np.empty(MAX_KEY_TERMS, np.int32),
        *neighbors,
    )
    return neighbors._replace(similarities=np.minimum(neighbors.similarities, 1))


@inline
def _select_key_terms(
    tfidf_weights: Float32s, term_count: int, sort_keys: Float32s, key_indices: TermIndices
) -> None:
    """Write the indices of the `MAX_KEY_TERMS` largest `tfidf_weights` to `key_indices`.

    A sort key is the negated weight with its index in the low 16 bits, so a SIMD minimum yields both.
    """
    for index in range(term_count):
        bits = np.float32(-tfidf_weights[index]).view(np.int32) | _INDEX_MASK
        sort_keys[index] = np.int32(bits ^ index & _INDEX_MASK).view(np.float32)
    zeros = broadcast(np.float32(0))
    previous_minimum = np.float32(-np.inf)
    store_vector(sort_keys, term_count, zeros)
    for rank in range(MAX_KEY_TERMS):
        minima = zeros
        for index in range(0, term_count, LANES):
            remaining = where_less(
                broadcast(previous_minimum),
                load_vector(sort_keys, index),
                load_vector(sort_keys, index),
                zeros,
            )
            minima = where_less(remaining, minima, remaining, minima)
        previous_minimum = reduce_min(minima)
        key_indices[rank] = ~np.float32(previous_minimum).view(np.int32) & _INDEX_MASK


@kernel
def _search_neighbors(
    row_offsets: Ints,
    terms: TermIndices,
    values: Float32s,
    indexed_count: int,
    columns: TermIndices,
    idf: Float32s,
    signature_table: Ints,
    posting_counts: Bytes,
    postings: Ints,
    scores: TermIndices,
    dense_row: Float32s,
    keys: TermIndices,
    tfidf_weights: Float32s,
    sort_keys: Float32s,
    key_indices: TermIndices,
    neighbor_indices: Ints,
    similarities: Floats,
    near_duplicate_mask: Bools,
) -> None:
    """Query the inverted index with each row, then insert the row unless it is a near duplicate.

    `idf` and `postings` are indexed by vocabulary column plus 1. `scores` (by row) and `dense_row` (by term)
    are zeroed buffers. A posting is `weight << 32 | row`; empty postings refer to dummy rows past the end.
    Postings of frequent terms are overwritten, so the hash table `signature_table` finds exact copies of
    older rows.
    """
    for row in range(len(neighbor_indices)):
        start = np.uint64(row_offsets[row])
        stop = np.uint64(row_offsets[row + 1])
        key_count = signature = 0
        for entry in range(start, stop):
            signature += mix_hash(terms[entry] ^ 0x2D358DCCAA6C78A5, 0x4B33A62ED433D4A3)
            key = keys[np.uint64(key_count)] = columns[np.uint64(terms[entry])] + 1
            tfidf_weight = tfidf_weights[np.uint64(key_count)] = values[entry] * idf[np.uint64(key)]
            key_count += tfidf_weight > 0
            prefetch_term_row(columns, 1, terms, entry)
        prefetch_element(signature_table, signature & len(signature_table) - 1)
        if key_count > MAX_KEY_TERMS:
            _select_key_terms(tfidf_weights, key_count, sort_keys, key_indices)
        else:
            for index in range(MAX_KEY_TERMS):
                key_indices[index] = index
        key_count = min(key_count, MAX_KEY_TERMS)
        norm = np.float32(1e-30)
        for index in range(key_count):
            norm += tfidf_weights[np.uint64(key_indices[index])] ** 2
            prefetch_element(postings, keys[np.uint64(key_indices[index])] * MAX_POSTINGS_PER_TERM)
            prefetch_element(
                postings,
                keys[np.uint64(key_indices[index])] * MAX_POSTINGS_PER_TERM + MAX_POSTINGS_PER_TERM - 1,
            )
        scale = np.float32(_FIXED_POINT_SCALE) / np.sqrt(norm)
        best_packed_score = 0
        for index in range(key_count):
            key_index = np.uint64(key_indices[index])
            key = np.uint64(keys[key_index])
            quantized_weight = np.int64(tfidf_weights[key_index] * scale) + 1
            for slot in range(MAX_POSTINGS_PER_TERM):
                posting = postings[key, slot]
                posting_row = np.uint64(posting & _ROW_MASK)
                score = scores[posting_row] = scores[posting_row] + quantized_weight * (posting >> 32)
                best_packed_score = max(best_packed_score, score << 32 | ~posting & _ROW_MASK)
        for index in range(key_count):
            key = np.uint64(keys[np.uint64(key_indices[index])])
            for slot in range(MAX_POSTINGS_PER_TERM):
                scores[np.uint64(postings[key, slot] & _ROW_MASK)] = 0
        best_row = ~best_packed_score & _ROW_MASK if best_packed_score > _ROW_MASK else -1
        best_similarity = np.float32((best_packed_score >> 32) / _FIXED_POINT_SCALE**2)

        # Test the row with the same signature for an exact copy, then the best match for a near duplicate.
        signature_row = (signature_table[signature & len(signature_table) - 1] ^ signature & ~_ROW_MASK) - 1
        for attempt in range(2):
            candidate_row = best_row if attempt else signature_row
            if (
                best_similarity >= MIN_NEAR_DUPLICATE_SIMILARITY if attempt else 0 <= signature_row < row
            ) and not near_duplicate_mask[row]:
                overlap = np.float32(0)
                for entry in range(start, stop):
                    dense_row[np.uint64(terms[entry])] = values[entry]
                for entry in range(
                    np.uint64(row_offsets[candidate_row]), np.uint64(row_offsets[candidate_row + 1])
                ):
                    overlap += min(dense_row[np.uint64(terms[entry])], values[entry])
                for entry in range(start, stop):
                    dense_row[np.uint64(terms[entry])] = 0
                if overlap >= (
                    MIN_NEAR_DUPLICATE_OVERLAP - _OVERLAP_TOLERANCE if attempt else _MIN_EXACT_OVERLAP
                ):
                    near_duplicate_mask[row] = True
                    best_row = candidate_row
                    best_similarity = overlap
        neighbor_indices[row] = best_row
        similarities[row] = best_similarity
        if row < indexed_count and not near_duplicate_mask[row]:
            signature_table[signature & len(signature_table) - 1] = signature & ~_ROW_MASK | row + 1
            for index in range(key_count):
                key_index = np.uint64(key_indices[index])
                key = np.uint64(keys[key_index])
                postings[key, posting_counts[key] & MAX_POSTINGS_PER_TERM - 1] = (
                    np.int64(tfidf_weights[key_index] * scale) + 1 << 32 | row
                )
                posting_counts[key] += 1
