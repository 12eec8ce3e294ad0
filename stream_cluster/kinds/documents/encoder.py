"""Encode documents as hashed term frequencies."""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np
import pyarrow as pa

from stream_cluster.core.points import Points, Sample
from stream_cluster.core.schema import stored
from stream_cluster.kinds.base import TEXT_INPUT, EncodedBatch, RecordEncoder
from stream_cluster.kinds.documents.columns import DocumentColumns
from stream_cluster.kinds.documents.points import DENSE_DIMENSION_COUNT, DocumentPoints
from stream_cluster.kinds.documents.sparse import CsrMatrix
from stream_cluster.kinds.documents.tokenizer import tokenize_texts
from stream_cluster.kinds.documents.vocabulary import Vocabulary
from stream_cluster.settings import ModelConfig
from stream_connectors import TEXT_COLUMN

MAX_DENSE_ENCODING_TERMS = 20_000
MIN_DENSE_DOCUMENT_FREQUENCY = 3
"""Rarer terms mostly add hash collisions to the dense encoding, so they get no IDF of their own."""


@stored("documents.encoder")
class DocumentEncoder(RecordEncoder[DocumentPoints]):
    """With `has_dense_encoding`, it also fits the vocabulary that `DocumentPoints.vectors` needs."""

    def __init__(
        self, config: ModelConfig, initial_records: pa.RecordBatch, has_dense_encoding: bool
    ) -> None:
        super().__init__(config)
        self.columns = DocumentColumns.from_records(config, initial_records)
        self.mean_document_bytes = self.columns.extract_text(initial_records).nbytes // len(initial_records)
        if not config.text and self.columns.text_columns != (TEXT_COLUMN,):
            self.notices.append(f"Text columns: {', '.join(self.columns.text_columns)}")
        self.vocabulary: Vocabulary | None = None
        if has_dense_encoding:
            self._fit_vocabulary(initial_records)

    @property
    def input_columns(self) -> dict[str, str]:
        return dict.fromkeys(self.columns.text_columns, TEXT_INPUT)

    @property
    def values_per_point(self) -> int:
        return max(self.mean_document_bytes // 2, 1 if self.vocabulary is None else DENSE_DIMENSION_COUNT)

    def encode_records(self, records: pa.RecordBatch, learn: bool) -> EncodedBatch[DocumentPoints]:
        rows, term_offsets = tokenize_texts(self.columns.extract_text(records))
        valid_mask = rows.row_lengths > 0
        term_frequencies = rows._replace(row_offsets=rows.row_offsets[np.append(True, valid_mask)])
        return EncodedBatch(
            DocumentPoints(term_frequencies, term_offsets, self.vocabulary),
            None if valid_mask.all() else valid_mask,
        )

    def truncate_records(self, records: pa.RecordBatch) -> pa.RecordBatch:
        return self.columns.truncate_records(records)

    def pack_points(self, points: DocumentPoints) -> pa.Array:
        return points.term_frequencies.to_arrow()

    def unpack_points(self, packed_points: pa.Array) -> Points:
        return DocumentPoints(CsrMatrix.from_arrow(packed_points), np.empty(0, np.int32), self.vocabulary)

    def refit_encoding(self, get_sample: Callable[[], Sample]) -> None:
        """Refit the IDF. Term columns and unit norms are unchanged, so the model needs no rescaling."""
        if self.vocabulary is not None:
            self._fit_vocabulary(get_sample().records)

    def copy_for_snapshot(self) -> Self:
        return copy.copy(self)

    def _fit_vocabulary(self, records: pa.RecordBatch) -> None:
        self.vocabulary = Vocabulary.from_rows(
            tokenize_texts(self.columns.extract_text(records)).term_frequencies,
            min_document_frequency=MIN_DENSE_DOCUMENT_FREQUENCY,
            max_terms=MAX_DENSE_ENCODING_TERMS,
        )
