"""The nearest-neighbor search over key terms."""

import pytest

from stream_cluster.kinds.documents.nearest_neighbors import find_nearest_neighbors
from tests.kinds.documents.corpora import encode_texts


def test_nearest_neighbor_is_found_by_highest_tfidf_terms():
    """The last row has the second row's 12 terms three times each, and the first row's 30 terms once."""
    low_weight_words = [f"w{n}a" for n in range(30)]
    high_weight_words = [f"s{n}a" for n in range(12)]
    texts = [
        " ".join(low_weight_words),
        " ".join(high_weight_words),
        "comet tail",
        " ".join(low_weight_words[:15] + 3 * high_weight_words + low_weight_words[15:]),
    ]
    neighbors = find_nearest_neighbors(encode_texts(texts).term_frequencies)
    assert neighbors.indices.tolist() == [-1, -1, -1, 1]
    assert neighbors.similarities == pytest.approx([0, 0, 0, 1], abs=1e-3)
