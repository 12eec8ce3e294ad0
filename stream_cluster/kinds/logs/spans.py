"""Spans of a text buffer, one for each line of a batch."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Bytes, Ints
from stream_cluster.kinds.attributes import Categories
from stream_connectors.formats.framing import build_binary_array


class TextSpans(NamedTuple):
    """Span `i` is `data[starts[i] : ends[i]]`, in UTF-8 and without escapes. A start of -1 is no span."""

    data: Bytes
    starts: Ints
    ends: Ints

    def encode_texts(self) -> Categories:
        """Return the dictionary-encoded texts of the spans, which must be in ascending order."""
        rows = np.flatnonzero(self.starts >= 0)
        indices = np.full(len(self.starts), -1)
        if not len(rows):
            return Categories([], indices)
        bounds = np.maximum.accumulate(np.column_stack([self.starts[rows], self.ends[rows]]).ravel())
        texts = build_binary_array(pa.py_buffer(self.data), bounds).take(np.arange(0, len(bounds), 2))
        encoded = texts.dictionary_encode()
        indices[rows] = encoded.indices.to_numpy()
        return Categories([text.decode(errors="replace") for text in encoded.dictionary.to_pylist()], indices)

    def parse_integers(self, max_digits: int) -> Ints:
        """Return the value of the first `max_digits` or fewer digits of each span, or 0."""
        values = np.zeros(len(self.starts), np.int64)
        in_number_mask = self.starts >= 0
        for digit_index in range(max_digits):
            digits = self.data.take(self.starts + digit_index) - np.uint8(ord("0"))
            in_number_mask &= (digits <= 9) & (self.starts + digit_index < self.ends)
            if not in_number_mask.any():
                break
            values = np.where(in_number_mask, 10 * values + digits, values)
        return values
