"""Documents as a kind of data: hashed terms by default, or embeddings."""

from typing import Any

import pyarrow as pa

from stream_cluster.core.arrays import Ints
from stream_cluster.core.points import Partition, Points, Summary, VectorPoints
from stream_cluster.core.schema import stored
from stream_cluster.errors import SettingsError
from stream_cluster.kinds.base import ClusterDescriptions, Kind
from stream_cluster.kinds.documents.describe import describe_topic_layers, describe_topics, describe_vectors
from stream_cluster.kinds.documents.embedding_encoder import EmbeddingEncoder, find_vector_column
from stream_cluster.kinds.documents.embedding_recluster import EmbeddingReclusterer
from stream_cluster.kinds.documents.encoder import DocumentEncoder
from stream_cluster.kinds.documents.leaves import LeafSummary
from stream_cluster.kinds.documents.model import DocumentAgglomerative
from stream_cluster.kinds.documents.points import DocumentPoints
from stream_cluster.kinds.documents.recluster import LeafTopicReclusterer, SampleTopicReclusterer
from stream_cluster.kinds.documents.stories import StoryDriftModel
from stream_cluster.kinds.recluster import SnapshotInput
from stream_cluster.settings import ModelConfig

MAX_DISPLAYED_VALUES = 6
"""Of a vector that has no text."""


def select_kind(config: ModelConfig, initial_records: pa.RecordBatch) -> Kind:
    """Return the kind for embeddings, for a general model on hashed terms, or for the default model."""
    if config.embed or find_vector_column(config, initial_records):
        return EmbeddingKind()
    # `DocumentAgglomerative` has no model partition for `--recluster none` to report.
    if config.uses_model_partition or config.algorithm not in (None, LeafKind.default_algorithm):
        return DenseTermKind()
    if config.metric == "manhattan":
        raise SettingsError("--metric manhattan does not apply to documents' default model")
    return LeafKind()


class _TextKind[P: Points, E: (DocumentEncoder, EmbeddingEncoder), S: Summary](Kind[P, E, S]):
    """Describes topics by their text, however they were found."""

    name = "docs"
    drift_model = StoryDriftModel

    def describe_clusters(
        self, encoder: E, snapshot_input: SnapshotInput[P, S], partition: Partition, labels: Ints
    ) -> ClusterDescriptions:
        return describe_topics(encoder.columns, snapshot_input.sample, labels)

    def describe_layers(
        self, encoder: E, snapshot_input: SnapshotInput[P, S], layers: list[Ints]
    ) -> list[dict[int, str]]:
        return describe_topic_layers(encoder.columns, snapshot_input.sample, layers)

    def format_examples(self, encoder: E, records: pa.RecordBatch) -> list[Any]:
        return encoder.columns.format_examples(records)


@stored("documents.leaf_kind")
class LeafKind(_TextKind[DocumentPoints, DocumentEncoder, LeafSummary]):
    """Documents under `DocumentAgglomerative`, whose leaves retain sparse term frequencies."""

    default_algorithm = "agglomerative"

    def create_encoder(self, config: ModelConfig, initial_records: pa.RecordBatch) -> DocumentEncoder:
        return DocumentEncoder(config, initial_records, has_dense_encoding=False)

    def create_model(self, config: ModelConfig) -> DocumentAgglomerative:
        return DocumentAgglomerative.from_settings(config)

    def create_reclusterer(
        self, encoder: DocumentEncoder, snapshot_input: SnapshotInput[DocumentPoints, LeafSummary]
    ) -> LeafTopicReclusterer:
        return LeafTopicReclusterer.from_snapshot_input(snapshot_input, encoder.config)


@stored("documents.dense_term_kind")
class DenseTermKind(_TextKind[DocumentPoints, DocumentEncoder, Summary]):
    """Documents under a general model, which learns the dense encoding of their terms."""

    default_algorithm = "kmeans"

    def create_encoder(self, config: ModelConfig, initial_records: pa.RecordBatch) -> DocumentEncoder:
        return DocumentEncoder(config, initial_records, has_dense_encoding=True)

    def create_reclusterer(
        self, encoder: DocumentEncoder, snapshot_input: SnapshotInput[DocumentPoints]
    ) -> SampleTopicReclusterer:
        return SampleTopicReclusterer.from_snapshot_input(snapshot_input, encoder.config)


@stored("documents.embedding_kind")
class EmbeddingKind(_TextKind[VectorPoints, EmbeddingEncoder, Summary]):
    """Documents as embeddings. Their terms are used only to describe the topics."""

    default_algorithm = "kmeans"

    def check_options(self, config: ModelConfig) -> None:
        if config.metric == "manhattan" and config.recluster == "auto":
            raise SettingsError(
                "--metric manhattan does not apply to embeddings under --recluster auto, "
                "which compares them by cosine"
            )
        super().check_options(config)

    def create_encoder(self, config: ModelConfig, initial_records: pa.RecordBatch) -> EmbeddingEncoder:
        return EmbeddingEncoder(config, initial_records)

    def create_reclusterer(
        self, encoder: EmbeddingEncoder, snapshot_input: SnapshotInput[VectorPoints]
    ) -> EmbeddingReclusterer:
        return EmbeddingReclusterer.from_snapshot_input(snapshot_input, encoder.config)

    def describe_clusters(
        self,
        encoder: EmbeddingEncoder,
        snapshot_input: SnapshotInput[VectorPoints],
        partition: Partition,
        labels: Ints,
    ) -> ClusterDescriptions:
        descriptions = describe_vectors(snapshot_input.sample, snapshot_input.points.vectors, labels)
        if encoder.columns.text_columns:
            descriptions |= super().describe_clusters(encoder, snapshot_input, partition, labels)
        return descriptions

    def describe_layers(
        self, encoder: EmbeddingEncoder, snapshot_input: SnapshotInput[VectorPoints], layers: list[Ints]
    ) -> list[dict[int, str]]:
        if encoder.columns.text_columns:
            return super().describe_layers(encoder, snapshot_input, layers)
        return Kind.describe_layers(self, encoder, snapshot_input, layers)

    def format_examples(self, encoder: EmbeddingEncoder, records: pa.RecordBatch) -> list[Any]:
        if encoder.columns.text_columns or encoder.columns.title_column:
            return super().format_examples(encoder, records)
        vectors = encoder.encode_records(records, learn=False).points.vectors[:, :MAX_DISPLAYED_VALUES]
        return [{"title": f"[{', '.join(f'{value:.3f}' for value in vector)}, …]"} for vector in vectors]
