"""Encode documents as embeddings, read from a column or computed by the `--embed` model."""

import copy
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.core.arrays import Bools, Float32s, Matrix
from stream_cluster.core.points import Points, VectorPoints
from stream_cluster.core.schema import stored
from stream_cluster.errors import SettingsError
from stream_cluster.kinds.base import TEXT_INPUT, EncodedBatch, RecordEncoder
from stream_cluster.kinds.documents.columns import DocumentColumns
from stream_cluster.kinds.documents.embedding_model import EmbeddingModel, load_embedding_model
from stream_cluster.kinds.documents.sparse import normalize_rows_float32
from stream_cluster.kinds.documents.tokenizer import tokenize_texts
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.columns import decode_array, get_column, is_numeric_type
from stream_connectors import Reject

SAMPLE_VECTOR_COLUMN = "\0vector"
"""The sample's column of float16 vectors. The NUL prefix avoids collisions with input columns."""
MIN_EMBEDDING_DIMENSIONS = 8
"""A column of shorter lists is used as embeddings only if `--columns` selects it."""
MAX_REJECTED_VALUE_CHARS = 200
"""The length of the excerpt that a `Reject` retains."""


def find_vector_column(config: ModelConfig, initial_records: pa.RecordBatch) -> str | None:
    """Return the name of the embedding column, or None.

    It is the list column in `--columns`. Without `--columns`, `--text` and `--embed`, it is the table's only
    column of float lists.
    """
    if config.columns:
        vector_columns = [name for name in config.columns if _infer_dimension_count(initial_records[name])]
        if vector_columns and (config.embed or len(vector_columns) > 1):
            raise SettingsError(
                f"--columns and --embed must select one source of vectors, "
                f"got {vector_columns[0]!r} and {config.embed or vector_columns[1]!r}"
            )
    elif config.text or config.embed:
        return None
    else:
        candidate_columns = (name for name in initial_records.schema.names if name not in config.ignore)
        vector_columns = [
            name
            for name in candidate_columns
            if _infer_dimension_count(initial_records[name]) >= MIN_EMBEDDING_DIMENSIONS
            and _has_float_elements(initial_records[name])
        ]
    return vector_columns[0] if len(vector_columns) == 1 else None


@stored("documents.embedding_encoder")
class EmbeddingEncoder(RecordEncoder[VectorPoints]):
    """Encodes each document as a unit vector of `dimension_count` values."""

    def __init__(self, config: ModelConfig, initial_records: pa.RecordBatch) -> None:
        super().__init__(config)
        self.vector_column = find_vector_column(config, initial_records)
        self.columns = DocumentColumns.from_records(config, initial_records, bool(self.vector_column))
        self.pinned_model: tuple[str, str] | None = None
        """The name and the revision of the `--embed` model."""
        if self.vector_column:
            self.dimension_count = _infer_dimension_count(initial_records[self.vector_column])
            self.notices.append(f"Clustering by the vectors in {self.vector_column}")
        else:
            model = self.load_model()
            self.dimension_count = model.dimension_count
            self.notices.append(model.describe_config())

    def load_model(self) -> EmbeddingModel:
        """Return the pinned model. The first call pins it, also for a state of format 1."""
        model = load_embedding_model(*self.pinned_model or (str(self.config.embed), None))
        self.pinned_model = model.name, model.revision
        return model

    @property
    def input_columns(self) -> dict[str, str]:
        if self.vector_column:
            return {self.vector_column: "vector"}
        return dict.fromkeys(self.columns.text_columns, TEXT_INPUT)

    @property
    def values_per_point(self) -> int:
        return 4 * self.dimension_count

    def encode_records(self, records: pa.RecordBatch, learn: bool) -> EncodedBatch[VectorPoints]:
        vectors, valid_mask, rejects = self._compute_vectors(records)
        # Round to the sample's precision, so that a sampled record encodes to the same point.
        return EncodedBatch(VectorPoints(vectors.astype(np.float16).astype(np.float32)), valid_mask, rejects)

    def truncate_records(self, records: pa.RecordBatch) -> pa.RecordBatch:
        """Add the vectors. That of a skipped or rejected record is zero, so it is skipped again."""
        valid_vectors, valid_mask, _ = self._compute_vectors(records)
        vectors = np.zeros((len(records), self.dimension_count), np.float16)
        vectors[valid_mask] = valid_vectors
        return self.columns.truncate_records(records).append_column(
            SAMPLE_VECTOR_COLUMN, self._pack_vectors(vectors)
        )

    def pack_points(self, points: Points) -> pa.Array | None:
        """Return None for vectors from an input column, which are as fast to read again as to cache."""
        return None if self.vector_column else self._pack_vectors(points.vectors)

    def unpack_points(self, packed_points: pa.Array) -> Points:
        return VectorPoints(self._unpack_vectors(packed_points))

    def copy_for_snapshot(self) -> Self:
        return copy.copy(self)

    def _pack_vectors(self, vectors: Matrix) -> pa.Array:
        float16_values = pa.py_buffer(vectors.astype(np.float16))
        return pa.Array.from_buffers(
            pa.binary(2 * self.dimension_count), len(vectors), [None, float16_values]
        )

    def _unpack_vectors(self, packed_vectors: pa.Array) -> Float32s:
        float16_values = np.frombuffer(b"".join(packed_vectors.to_pylist()), np.float16)
        return float16_values.reshape(len(packed_vectors), self.dimension_count).astype(np.float32)

    def _compute_vectors(self, records: pa.RecordBatch) -> tuple[Float32s, Bools, tuple[Reject, ...]]:
        """Return the vectors of the valid records, their mask, and the rejects."""
        if SAMPLE_VECTOR_COLUMN in records.schema.names:
            vectors = self._unpack_vectors(records[SAMPLE_VECTOR_COLUMN])
        elif self.vector_column:
            return self._parse_vector_column(decode_array(get_column(records, self.vector_column)))
        else:
            texts = self.columns.extract_text(self.columns.truncate_records(records))
            has_terms = tokenize_texts(texts).term_frequencies.row_lengths > 0
            vectors = np.zeros((len(records), self.dimension_count), np.float32)
            vectors[has_terms] = self.load_model().embed_texts(texts.filter(has_terms).to_pylist())
        valid_mask = vectors.any(axis=1)
        return vectors[valid_mask], valid_mask, ()

    def _parse_vector_column(self, values: pa.Array) -> tuple[Float32s, Bools, tuple[Reject, ...]]:
        """Skip null and zero vectors, and reject those with an invalid length or a non-finite value."""
        matrix = np.zeros((len(values), self.dimension_count))
        invalid_mask = values.is_valid().to_numpy(zero_copy_only=False)
        if _is_numeric_list_type(values.type):
            length_match_mask = pc.list_value_length(values).fill_null(0).to_numpy() == self.dimension_count
            flat_values = (
                values.filter(length_match_mask)
                .flatten()
                .cast(pa.float64(), safe=False)
                .to_numpy(zero_copy_only=False)
            )
            matrix[length_match_mask] = flat_values.reshape(-1, self.dimension_count)
            invalid_mask &= ~length_match_mask | ~np.isfinite(matrix).all(axis=1)
        cause = f"{self.vector_column} is not a list of {self.dimension_count} finite numbers"
        rejects = tuple(
            Reject(row, cause, str(values[row])[:MAX_REJECTED_VALUE_CHARS])
            for row in np.flatnonzero(invalid_mask).tolist()
        )
        valid_mask = ~invalid_mask & matrix.any(axis=1)
        return (
            normalize_rows_float32(
                matrix[valid_mask] / np.abs(matrix[valid_mask]).max(axis=1, keepdims=True)
            ),
            valid_mask,
            rejects,
        )


def _is_numeric_list_type(data_type: pa.DataType) -> bool:
    list_types = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(data_type, list_types) and is_numeric_type(data_type.value_type)


def _has_float_elements(values: pa.Array) -> bool:
    return bool(pa.types.is_floating(decode_array(values).type.value_type))


def _infer_dimension_count(values: pa.Array) -> int:
    """Return the most frequent nonzero length in a column of numeric lists, or 0 for any other column."""
    values = decode_array(values)
    if not _is_numeric_list_type(values.type):
        return 0
    if isinstance(values.type, pa.FixedSizeListType):
        return int(values.type.list_size)
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    return int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
