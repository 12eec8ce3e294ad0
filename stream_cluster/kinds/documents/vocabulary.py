"""The vocabulary of a corpus: its hashed terms, numbered from 0, with their inverse document frequencies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_cluster.core.arrays import Float32s
from stream_cluster.core.schema import stored
from stream_cluster.kinds.documents.sparse import CsrMatrix, TermIndices
from stream_cluster.kinds.documents.tokenizer import TERM_BUCKET_COUNT


@stored("documents.vocabulary")
@dataclass(frozen=True)
class Vocabulary:
    terms: TermIndices
    """The term hashes in ascending order. A term's index here is its column."""
    idf: Float32s
    topicality: Float32s | None = None
    """The factor of each term's frequency in `project_rows`, low for stop words. None weighs them equally."""

    @classmethod
    def from_rows(
        cls, rows: CsrMatrix, min_document_frequency: int, max_terms: int = TERM_BUCKET_COUNT
    ) -> Vocabulary:
        """Select the `max_terms` most frequent terms that occur in at least `min_document_frequency` rows."""
        frequencies = rows.count_document_frequencies(TERM_BUCKET_COUNT)
        terms = np.flatnonzero(frequencies >= min_document_frequency)
        if len(terms) > max_terms:
            terms = np.sort(terms[np.argsort(-frequencies[terms], kind="stable")[:max_terms]])
        return cls(terms.astype(np.int32), np.log((rows.row_count + 1) / frequencies[terms]))

    def __len__(self) -> int:
        return len(self.terms)

    @cached_property
    def column_by_term(self) -> TermIndices:
        """The column of each term hash, or -1."""
        columns = np.full(TERM_BUCKET_COUNT, -1, np.int32)
        columns[self.terms] = np.arange(len(self))
        return columns

    def project_rows(self, rows: CsrMatrix) -> CsrMatrix:
        """Map `rows` to this vocabulary's columns, dropping other terms. Non-empty rows sum to 1."""
        factors = np.ones(len(self) + 1, np.float32) if self.topicality is None else self.topicality
        return rows.reweight_terms(self.column_by_term, factors, norm_order=1)
