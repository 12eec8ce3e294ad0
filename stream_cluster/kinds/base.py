"""The contracts of a kind of data: `Kind`, and the `RecordEncoder` that it creates.

The engine and the snapshot work through these and through `Reclusterer`, and never branch on the kind.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import pyarrow as pa

from stream_cluster.core.arrays import Bools, Ints
from stream_cluster.core.labels import compute_group_modes
from stream_cluster.core.points import ModelIdPartition, Partition, Points, Rescale, Sample, Summary
from stream_cluster.kinds.attributes import RecordAttributes, read_categories
from stream_cluster.kinds.drift import DriftModel
from stream_cluster.kinds.examples import format_json_examples
from stream_cluster.kinds.options import check_kind_options
from stream_cluster.kinds.recluster import Reclusterer, SnapshotInput
from stream_cluster.online import registry
from stream_cluster.online.model import OnlineModel
from stream_cluster.settings import ModelConfig
from stream_connectors import Reject

type ClusterDescriptions = dict[int, dict[str, Any]]
"""JSON fields by cluster index."""
TEXT_INPUT = "text"
"""The type of an input column that is clustered by its words."""


class EncodedBatch[P: Points](NamedTuple):
    """The result of encoding. A record that is neither valid nor rejected is skipped."""

    points: P
    """One point for each valid record."""
    valid_mask: Bools | None = None
    """None if every record is valid."""
    rejects: tuple[Reject, ...] = ()


class RecordEncoder[P: Points = Any](ABC):
    """Converts records to points of type `P`. Subclasses are `@stored`."""

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.notices: list[str] = []
        """One-line messages about automatic choices. Append-only."""

    @property
    def count_notices(self) -> tuple[str, ...]:
        """Messages that contain a running count, which each snapshot therefore formats again."""
        return ()

    @property
    @abstractmethod
    def input_columns(self) -> dict[str, str]:
        """The type of each column from which points are computed. The main text column is the last."""

    @property
    def values_per_point(self) -> int:
        """The approximate number of values in a point, which limits how many are encoded at once."""
        return 1

    @abstractmethod
    def encode_records(self, records: pa.RecordBatch, learn: bool) -> EncodedBatch[P]:
        """Encode `records`. With `learn`, vocabularies may grow, independently of batch boundaries."""

    def extract_attributes(self, records: pa.RecordBatch, points: P) -> RecordAttributes:
        """Return the service, level and facets of valid `records`, which were just encoded as `points`."""
        return RecordAttributes(read_categories(records, self.config.service))

    def get_lines(self, points: P) -> pa.Array:
        """Return the text of each point. This and the next two are needed only under a `TemplateModel`."""
        raise NotImplementedError

    def split_values(
        self, lines: pa.Array, template_indices: Ints, template_texts: Sequence[str]
    ) -> pa.Array:
        """Return each line's list of wildcard values under its template, or null if it does not fit it."""
        raise NotImplementedError

    def format_template(self, template_text: str, lines: pa.Array) -> str:
        """Return a template as it is displayed, with the punctuation of `lines`."""
        raise NotImplementedError

    def truncate_records(self, records: pa.RecordBatch) -> pa.RecordBatch:
        """Return `records` at a bounded size, for the sample. A valid record must remain valid."""
        return records

    def pack_points(self, points: P) -> pa.Array | None:
        """Serialize what labeling needs of each point, so that a second pass can skip encoding.

        Return None if the records must be encoded again, as when learning changes their encoding.
        """
        return None

    def unpack_points(self, packed_points: pa.Array) -> Points:
        """Invert `pack_points`. The result can be labeled, but not learned."""
        raise NotImplementedError

    def refit_encoding(self, get_sample: Callable[[], Sample]) -> Rescale | None:
        """Refit to the sample, and return the resulting change of the dense encoding, if any.

        It is called at fixed record counts. At no other time may existing dimensions change their meaning.
        """
        return None

    def merge_encoder(self, other: Self) -> Rescale | None:
        """Merge what `other`, a clone of the initial encoder, has learned from other records.

        Return the change that converts the other's model to this encoding before the models merge.
        """
        return None

    def copy_for_snapshot(self) -> Self:
        """Return a copy that further learning does not change, for a snapshot in another thread."""
        return self.clone()

    def clone(self) -> Self:
        """Return a deep copy that shares the immutable config."""
        return copy.deepcopy(self, {id(self.config): self.config})


class SnapshotPolicy(NamedTuple):
    """When a kind's snapshots are worth their cost, and how records are labeled before the first."""

    first_snapshot_record_count: int = 1_000_000
    """Enough records that learning them takes longer than a snapshot. Shorter inputs get only a final one."""
    inactivity_recheck_half_lives: float = 0.75
    """The pause after an inactive cluster has caused a snapshot, since a model may retain it a bit longer."""
    initial_partition: ModelIdPartition | None = None
    """Labels records until the first snapshot. With None they are labeled -1."""


class Kind[P: Points = Any, E: RecordEncoder = Any, S: Summary = Any](Protocol):
    """A stateless, `@stored` factory of the parts that cluster one kind of data.

    An encoder of type `E` produces points of type `P`, which a model condenses to a summary of type `S`.
    """

    name: ClassVar[str]
    """The value of `--as`."""
    default_algorithm: ClassVar[str]
    snapshot_policy: ClassVar[SnapshotPolicy] = SnapshotPolicy()
    drift_model: ClassVar[type[DriftModel] | None] = None
    """Follows the clusters under a half-life. With None, the latest snapshot labels every record."""

    def check_options(self, config: ModelConfig) -> None:
        """Raise `SettingsError` for an option that would have no effect on this kind."""
        check_kind_options(config, self.name)

    @abstractmethod
    def create_encoder(self, config: ModelConfig, initial_records: pa.RecordBatch) -> E: ...

    def create_model(self, config: ModelConfig) -> OnlineModel:
        """Return an untrained model. By default, a general one that learns the dense encoding."""
        return registry.create_model(config.algorithm or self.default_algorithm, config)

    @abstractmethod
    def create_reclusterer(self, encoder: E, snapshot_input: SnapshotInput[P, S]) -> Reclusterer[P, S]: ...

    @abstractmethod
    def describe_clusters(
        self, encoder: E, snapshot_input: SnapshotInput[P, S], partition: Partition, labels: Ints
    ) -> ClusterDescriptions:
        """Return each cluster's `description` and other fields, which override the snapshot's defaults.

        `labels` holds the cluster index of each sampled record.
        """

    def describe_layers(
        self, encoder: E, snapshot_input: SnapshotInput[P, S], layers: list[Ints]
    ) -> list[dict[int, str]]:
        """Return the `description` of each label, for each of the `layers` of labels of the sample."""
        ids = snapshot_input.summary.ids
        rows = snapshot_input.summary.rows(snapshot_input.placement.ids)
        descriptions = []
        for labels in layers:
            partition: Partition = Partition(ids, compute_group_modes(rows, labels, len(ids)))
            clusters = self.describe_clusters(encoder, snapshot_input, partition, labels)
            descriptions.append({label: fields["description"] for label, fields in clusters.items()})
        return descriptions

    def format_examples(self, encoder: E, records: pa.RecordBatch) -> list[Any]:
        """Return sampled records as short JSON values."""
        return format_json_examples(records)
