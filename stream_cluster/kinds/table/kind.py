"""Tables as a kind of data."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Ints
from stream_cluster.core.points import Partition, Summary
from stream_cluster.core.schema import stored
from stream_cluster.kinds.base import ClusterDescriptions, Kind
from stream_cluster.kinds.recluster import SnapshotInput
from stream_cluster.kinds.table.describe import (
    MAX_DISPLAYED_COLUMNS,
    TableProfiler,
    compute_summary_mean,
    describe_unsampled_clusters,
)
from stream_cluster.kinds.table.drift import TableDriftModel, limit_budget
from stream_cluster.kinds.table.encoder import TableEncoder
from stream_cluster.kinds.table.recluster import TableReclusterer
from stream_cluster.online.model import OnlineModel
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.encoding import TableEncoding, TablePoints
from stream_cluster.tabular.fitting import fit_encoding

MAX_SCALE_CHANGE_RATIO = 1.5
"""Under a half-life or a named method, a snapshot keeps the encoder's scale if all are within this ratio."""


def select_kind(config: ModelConfig, initial_records: pa.RecordBatch) -> Kind:
    return TableKind()


@stored("table.kind")
class TableKind(Kind[TablePoints, TableEncoder, Summary]):
    name = "table"
    drift_model = TableDriftModel
    default_algorithm = "kmeans"

    def create_encoder(self, config: ModelConfig, initial_records: pa.RecordBatch) -> TableEncoder:
        return TableEncoder(config, initial_records)

    def create_model(self, config: ModelConfig) -> OnlineModel:
        return super().create_model(limit_budget(config))

    def create_reclusterer(
        self, encoder: TableEncoder, snapshot_input: SnapshotInput[TablePoints]
    ) -> TableReclusterer:
        """Refit the encoding to the sample, which differs from the first records in sorted input."""
        config = encoder.config
        current = encoder.encoding
        points = encoder.reparse_sample(snapshot_input.points)
        weights = encoder.read_record_weights(snapshot_input.sample.records)
        refitted = fit_encoding(points, weights, config)
        if points is snapshot_input.points and _is_scale_retained(current, refitted, config):
            encoding = replace(current, donors=refitted.donors)
            return TableReclusterer.from_snapshot_input(snapshot_input, config, encoding)
        summary = snapshot_input.summary
        if rescale := current.compute_rescale(refitted):
            spreads = summary.spreads * (refitted.unit / current.unit) ** 2
            summary = replace(summary, centres=rescale.apply(summary.centres), spreads=spreads)
        return TableReclusterer.from_snapshot_input(
            replace(snapshot_input, summary=summary, points=points), config, refitted
        )

    def describe_clusters(
        self,
        encoder: TableEncoder,
        snapshot_input: SnapshotInput[TablePoints],
        partition: Partition,
        labels: Ints,
    ) -> ClusterDescriptions:
        profiler = _create_profiler(encoder, snapshot_input)
        return profiler.describe_clusters(labels) | describe_unsampled_clusters(
            profiler, snapshot_input.summary, partition, labels
        )

    def describe_layers(
        self, encoder: TableEncoder, snapshot_input: SnapshotInput[TablePoints], layers: list[Ints]
    ) -> list[dict[int, str]]:
        profiler = _create_profiler(encoder, snapshot_input)
        return [
            {
                label: fields["description"]
                for label, fields in profiler.describe_clusters(labels, MAX_DISPLAYED_COLUMNS).items()
            }
            for labels in layers
        ]


def _is_scale_retained(current: TableEncoding, refitted: TableEncoding, config: ModelConfig) -> bool:
    if config.radius:  # it is in the units of the current scale
        return True
    if config.recluster == "auto" and not config.half_life:  # the result should not depend on the row order
        return False
    ratios = np.maximum(current.inverse_scale, 1e-300) / np.maximum(refitted.inverse_scale, 1e-300)
    return bool(((ratios < MAX_SCALE_CHANGE_RATIO) & (ratios > 1 / MAX_SCALE_CHANGE_RATIO)).all())


def _create_profiler(encoder: TableEncoder, snapshot_input: SnapshotInput[TablePoints]) -> TableProfiler:
    config = encoder.config
    sample = snapshot_input.sample
    summary = snapshot_input.summary
    points = encoder.reparse_sample(snapshot_input.points)
    stream_means = None
    has_exact_centers = config.algorithm in (None, "kmeans") and config.metric == "euclidean"
    if has_exact_centers and not (sample.is_complete or config.half_life or encoder.late_columns):
        stream_means = compute_summary_mean(points.encoding, summary, summary.weights)
        stream_means[np.isinf(points.encoding.scale)] = np.nan
    return TableProfiler(points, sample.weights, stream_means)
