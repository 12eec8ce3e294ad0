"""Bitmap searches against NumPy's."""

import numpy as np
import pytest

from stream_connectors.formats.bitmaps import (
    build_bitmap,
    compute_prefix_parity,
    find_byte_offsets,
    find_set_bits,
)


@pytest.mark.parametrize("size", [0, 64, 1000, 600_001])
@pytest.mark.parametrize("density", [0, 0.002, 0.3])
def test_offsets_and_parity_match_numpy(size, density):
    mask = np.random.default_rng(0).random(size) < density
    mask[-200:] = density > 0
    content = mask.view(np.uint8)
    expected = np.flatnonzero(mask).tolist()
    words = build_bitmap(content, 1)
    assert find_set_bits(words).tolist() == find_byte_offsets(content.tobytes(), 1).tolist() == expected
    assert (compute_prefix_parity(words, np.arange(size + 1)) == np.append(0, mask.cumsum()) % 2).all()
