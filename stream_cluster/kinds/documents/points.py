"""Encoded documents: sparse term frequencies, with a dense encoding for general models."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_cluster.core.arrays import Matrix
from stream_cluster.core.points import Points
from stream_cluster.kinds.documents.sparse import CsrMatrix, TermIndices, normalize_rows_float32
from stream_cluster.kinds.documents.vocabulary import Vocabulary

DENSE_DIMENSION_COUNT = 256
"""A power of 2: a term's low bits select its column, and the next bit its sign."""


@dataclass(frozen=True)
class DocumentPoints(Points):
    term_frequencies: CsrMatrix
    """One row per document, of sublinear term frequencies that sum to 1."""
    term_offsets: TermIndices
    """For each entry, the byte offset of the term's first occurrence in its document."""
    vocabulary: Vocabulary | None = None
    """Supplies the IDF of the dense encoding. None if the model uses only sparse terms."""

    def __len__(self) -> int:
        return self.term_frequencies.row_count

    @cached_property
    def vectors(self) -> Matrix:
        """The dense encoding: signed feature hashing of TF-IDF (Weinberger et al., 2009), at unit norm."""
        terms = self.term_frequencies.terms
        values = self.term_frequencies.values
        if self.vocabulary is not None:
            default_idf = self.vocabulary.idf.min(initial=1) / 2  # rare terms mostly add hash collisions
            values = (
                values * np.append(self.vocabulary.idf, default_idf)[self.vocabulary.column_by_term[terms]]
            )
        flat_indices = (
            np.repeat(np.arange(len(self)) * DENSE_DIMENSION_COUNT, self.term_frequencies.row_lengths)
            + terms % DENSE_DIMENSION_COUNT
        )
        sums = np.bincount(
            flat_indices,
            np.where(terms & DENSE_DIMENSION_COUNT, values, -values),
            len(self) * DENSE_DIMENSION_COUNT,
        )
        return normalize_rows_float32(sums.astype(np.float32).reshape(len(self), DENSE_DIMENSION_COUNT))
