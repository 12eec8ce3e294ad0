"""The `Snapshot` class and its parts."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.points import Partition, Placement, Points, Summary
from stream_cluster.core.schema import stored
from stream_cluster.kinds.drift import ClusterTracker, TrackedLabels
from stream_cluster.snapshot.layers import LayerTree, format_layers


@stored("attribute_dict")
class AttributeDict(dict[str, Any]):
    """A JSON object whose fields are also attributes: `cluster.size` is `cluster["size"]`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@stored("snapshot.record_counts")
@dataclass(frozen=True)
class RecordCounts:
    """Record counts by outcome: `read = clustered + noise + rejected + skipped`."""

    read: int = 0
    clustered: int = 0
    noise: int = 0
    rejected: int = 0
    skipped: int = 0

    def __getitem__(self, name: str) -> int:
        return int(asdict(self)[name])


@stored("snapshot.plot_data")
@dataclass(frozen=True)
class PlotData:
    """The arrays behind a snapshot, downsampled to a bounded size. Labels are stable ids."""

    points: Floats
    """The points that were partitioned. `weights`, `spreads` and `labels` are parallel to them."""
    weights: Floats
    spreads: Floats
    labels: Ints
    sample: Floats
    """The sampled records, in the coordinates of `points`."""
    sample_labels: Ints
    sample_weights: Floats
    summary: Summary
    """The micro-clusters in the dense encoding, without the fields of any subclass."""
    sample_titles: list[str] = field(default_factory=list)
    """Parallel to `sample` for documents, and otherwise empty."""


@stored("snapshot.tracking_state")
@dataclass(frozen=True)
class TrackingState:
    """What the next snapshot needs in order to continue ids and events."""

    rows: Ints
    """The stream row of each sampled record."""
    labels: Ints
    """The stable id of each sampled record."""
    anomaly_threshold: float
    """A later record whose score exceeds this is treated as belonging to no existing cluster."""
    next_id: int
    surging_ids: list[int]
    cluster_names: dict[int, str]
    """By stable id, the known label whose records are assigned to the cluster."""
    displacements: dict[int, tuple[int, float]]
    """By stable id: the stream row of the latest displacement, and the distance not yet reported."""
    tracker: ClusterTracker | None = None
    """Under a half-life, the initial state of what labels the records until the next snapshot."""
    live_labels: tuple[Ints, TrackedLabels] | None = None
    """With a tracker: the stream rows that have not expired, and the labels that replace those on arrival."""


@stored("snapshot")
@dataclass(frozen=True)
class Snapshot:
    """The clusters after `records.read` records. Immutable."""

    records: RecordCounts
    kind: str
    algorithm: str
    """The name of the online model."""
    method: str
    """The name of the method that produced the partition."""
    clusters: list[AttributeDict]
    """Largest first. Each has `id`, `size`, `weight` and `description`, and the fields of its kind."""
    indices: dict[str, float | None]
    """The validity indices, None where one is undefined."""
    events: list[AttributeDict]
    """The events since the previous snapshot. Each has `type`, `at` and `clusters`."""
    history: list[AttributeDict] = field(repr=False)
    """The most recent events of the whole run."""
    details: dict[str, Any] = field(repr=False)
    """The remaining JSON fields."""
    partition: Partition = field(repr=False, compare=False)
    ids: Ints = field(repr=False, compare=False)
    """The stable id of each cluster index. Empty for a `ModelIdPartition`."""
    tracking_state: TrackingState = field(repr=False, compare=False)
    plot_data: PlotData | None = field(repr=False, compare=False, default=None)
    layer_tree: LayerTree | None = field(repr=False, compare=False, default=None)

    @property
    def k(self) -> int:
        return len(self.clusters)

    @property
    def ended(self) -> list[AttributeDict]:
        """The clusters that no longer exist, in the order in which they ended."""
        return list(self.details.get("ended", ()))

    @property
    def reason(self) -> str:
        """Why this partition was chosen."""
        return str(self.details["reason"])

    @property
    def layers(self) -> list[AttributeDict]:
        """Nested partitions, coarse to fine. The one that is `reported` has the `clusters`."""
        layers = format_layers(self.layer_tree, self.clusters)
        return [
            AttributeDict(layer, clusters=list(map(AttributeDict, layer["clusters"]))) for layer in layers
        ]

    def label_points(self, points: Points, place: Callable[[], Placement]) -> tuple[Ints, Floats]:
        """Return each point's stable cluster id (-1 for noise) and anomaly score."""
        clusters, scores = self.partition.label_points(points, place)
        return self.to_stable_ids(clusters), scores

    def to_stable_ids(self, clusters: Ints) -> Ints:
        return self.partition.to_stable_ids(clusters, self.ids)

    def with_sizes(self, sizes: dict[int, int]) -> Snapshot:
        """Return a copy with the cluster `sizes`, by stable id. The other learned records count as noise.

        An ended cluster that `sizes` lacks keeps its size, and its records do not count as clustered.
        """
        clusters = [AttributeDict(cluster, size=sizes.get(cluster.id, 0)) for cluster in self.clusters]
        for cluster in (cluster for cluster in clusters if "estimated" in cluster):
            cluster["estimated"] = [name for name in cluster.estimated if name != "size"]
        clusters.sort(key=lambda cluster: (-cluster.size, cluster.id))
        ended = [AttributeDict(cluster, size=sizes.get(cluster.id, cluster.size)) for cluster in self.ended]
        clustered = sum(sizes.get(cluster.id, 0) for cluster in (*clusters, *ended))
        noise = self.records.clustered + self.records.noise - clustered
        records = replace(self.records, clustered=clustered, noise=noise)
        return replace(self, records=records, clusters=clusters, details=self.details | {"ended": ended})

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {
            "records": asdict(self.records),
            "k": self.k,
            "kind": self.kind,
            "algorithm": self.algorithm,
            "method": self.method,
            "indices": self.indices,
            "clusters": self.clusters,
            "layers": self.layers,
            "events": self.history,
            **self.details,
        }
