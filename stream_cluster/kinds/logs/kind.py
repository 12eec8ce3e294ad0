"""Logs as a kind of data: templates by default, or hashed word vectors under another algorithm."""

from typing import Any

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Ints
from stream_cluster.core.points import ModelIdPartition, Partition, Summary
from stream_cluster.core.schema import stored
from stream_cluster.errors import SettingsError
from stream_cluster.kinds.base import ClusterDescriptions, Kind, SnapshotPolicy
from stream_cluster.kinds.logs.describe import describe_sample, describe_templates
from stream_cluster.kinds.logs.encoder import LogEncoder
from stream_cluster.kinds.logs.lines import decode_lines, format_example_line
from stream_cluster.kinds.logs.model import LogForel
from stream_cluster.kinds.logs.points import LogPoints, TemplateSummary
from stream_cluster.kinds.logs.recluster import TemplateReclusterer
from stream_cluster.kinds.logs.regexes import LineFormat
from stream_cluster.kinds.options import BUILTIN_METHODS, find_changed_option
from stream_cluster.kinds.recluster import Reclusterer, SnapshotInput
from stream_cluster.settings import ModelConfig, get_flag_name


def select_kind(config: ModelConfig, initial_records: pa.RecordBatch) -> Kind:
    if config.algorithm not in (None, TemplateKind.default_algorithm):
        return DenseLogKind()
    return TemplateKind()


class _LogKind[S: Summary](Kind[LogPoints, LogEncoder, S]):
    name = "logs"
    default_algorithm = "forel"
    snapshot_policy = SnapshotPolicy(
        # Log lines are learned faster than other records.
        first_snapshot_record_count=8_000_000,
        # Some rare template is nearly always inactive.
        inactivity_recheck_half_lives=1.5,
        # A micro-cluster is a template, whose id is valid before any snapshot.
        initial_partition=ModelIdPartition(np.empty(0, np.int64), np.empty(0, np.int64)),
    )

    def create_encoder(self, config: ModelConfig, initial_records: pa.RecordBatch) -> LogEncoder:
        return LogEncoder(config, initial_records)

    def format_examples(self, encoder: LogEncoder, records: pa.RecordBatch) -> list[Any]:
        return list(map(format_example_line, decode_lines(records[encoder.message_column])))


@stored("logs.template_kind")
class TemplateKind(_LogKind[TemplateSummary]):
    """Logs under `LogForel`, whose micro-clusters are templates."""

    def check_options(self, config: ModelConfig) -> None:
        if config.recluster in BUILTIN_METHODS and (option := find_changed_option(config, ("metric", "svd"))):
            raise SettingsError(
                f"{get_flag_name(option)} {getattr(config, option)} has no effect on log templates under "
                f"--recluster {config.recluster}: omit it, or name a batch algorithm with --recluster"
            )
        super().check_options(config)

    def create_model(self, config: ModelConfig) -> LogForel:
        return LogForel.from_settings(config)

    def create_reclusterer(
        self, encoder: LogEncoder, snapshot_input: SnapshotInput[LogPoints, TemplateSummary]
    ) -> TemplateReclusterer:
        return TemplateReclusterer.from_micro_clusters(snapshot_input, encoder.config.svd, k=encoder.config.k)

    def describe_clusters(
        self,
        encoder: LogEncoder,
        snapshot_input: SnapshotInput[LogPoints, TemplateSummary],
        partition: Partition,
        labels: Ints,
    ) -> ClusterDescriptions:
        return describe_templates(snapshot_input, partition, _get_line_format(encoder))


@stored("logs.dense_kind")
class DenseLogKind(_LogKind[Summary]):
    """Logs under a general model, which learns the dense encoding."""

    def create_reclusterer(
        self, encoder: LogEncoder, snapshot_input: SnapshotInput[LogPoints]
    ) -> Reclusterer[LogPoints]:
        return Reclusterer.from_micro_clusters(snapshot_input, encoder.config.svd)

    def describe_clusters(
        self,
        encoder: LogEncoder,
        snapshot_input: SnapshotInput[LogPoints],
        partition: Partition,
        labels: Ints,
    ) -> ClusterDescriptions:
        return describe_sample(snapshot_input.points, labels, _get_line_format(encoder))


def _get_line_format(encoder: LogEncoder) -> LineFormat:
    return LineFormat(encoder.header_columns, encoder.has_escapes)
