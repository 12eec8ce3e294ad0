"""The `Reclusterer` contract, and the choice of a snapshot's partition by the `--recluster` method."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from stream_cluster.batch._registry import options_of, recluster
from stream_cluster.batch.svd import svd
from stream_cluster.core.arrays import Bools, Floats, Ints, Matrix
from stream_cluster.core.labels import compute_group_modes
from stream_cluster.core.points import (
    ModelIdPartition,
    Partition,
    Placement,
    Points,
    Sample,
    Summary,
    resize_columns,
)
from stream_cluster.core.schema import stored
from stream_cluster.kinds.noise_removal import remove_noise
from stream_cluster.settings import ModelConfig


class KnownLabels[P: Points](NamedTuple):
    """The partial labels of `--known`. A class index refers to `class_names`."""

    class_names: tuple[str, ...]
    sample_classes: Ints
    """The class index of each record of the main sample, or -1."""
    points: P
    """The labeled records, from a reservoir of their own so that unlabeled records cannot displace them."""
    class_indices: Ints
    placement: Placement


@dataclass(frozen=True)
class SnapshotInput[P: Points = Any, S: Summary = Summary]:
    """The learned state from which a snapshot is computed."""

    summary: S
    sample: Sample
    points: P
    """The sample in the current encoding."""
    placement: Placement
    """The model's placement of `points`."""
    known_labels: KnownLabels[P] | None = None
    first_id: int = 0
    """The lowest cluster id that a first snapshot may assign."""


@dataclass(frozen=True)
class PreviousLabels:
    """The previous snapshot's labels for the current sample."""

    labels: Ints
    """Stable ids. -1 for noise, and for a later record that the previous snapshot finds anomalous."""
    seen_mask: Bools
    """Whether each record was in the previous snapshot's sample."""


@dataclass(frozen=True)
class Hierarchy:
    """Partitions at several granularities. The snapshot nests them exactly, by majority."""

    layers: list[Ints]
    """Coarse to fine: the label of each sampled record, or -1."""
    index: int
    """The layer that `ReclusterResult.partition` labels by."""
    build_partition: Callable[[int], Partition]
    """Returns the partition of another layer. It is called only if `--granularity` selects that layer."""

    @classmethod
    def from_point_labels(cls, reclusterer: Reclusterer, layers: list[Ints], index: int) -> Hierarchy:
        """Use layers of consecutive labels of `reclusterer.points`, in which -1 is noise."""
        point_indices = reclusterer.get_sample_point_indices()
        return cls(
            [np.append(labels, -1)[point_indices] for labels in layers],
            index,
            lambda layer_index: reclusterer.finalize_partition(layers[layer_index]),
        )


@dataclass(frozen=True)
class ReclusterResult:
    """A partition, with the JSON fields that explain how it was chosen."""

    partition: Partition
    method: str
    reason: str
    leaderboard: list[dict[str, Any]] = field(default_factory=list)
    curves: dict[str, list[Any]] = field(default_factory=dict)
    memberships: Floats | None = None
    """Soft assignments of `Reclusterer.points`, of shape (n_points, k), if the method gives them."""
    hierarchy: Hierarchy | None = None
    """None if the partition is the only layer."""


@dataclass
class Reclusterer[P: Points = Any, S: Summary = Summary]:
    """The weighted points that one snapshot partitions, and their mapping back to records.

    In this class the points are the micro-cluster centers. A kind may subclass it to supply others.
    """

    snapshot_input: SnapshotInput[P, S]
    points: Matrix
    weights: Floats
    spreads: Floats
    """The mean squared distance from each point to the records that it represents."""
    sample_points: Matrix
    """The sample in the coordinates of `points`, for validity indices and plots."""
    previous_partition: Partition | None = field(default=None, kw_only=True)
    """The previous snapshot's partition, for a warm start."""

    @classmethod
    def from_micro_clusters(
        cls, snapshot_input: SnapshotInput[P, S], svd_dimension_count: int | None, **subclass_fields: Any
    ) -> Self:
        """Use the micro-cluster centers, reduced to `svd_dimension_count` principal components if given."""
        summary = snapshot_input.summary
        points = summary.centres
        sample_points = snapshot_input.points.vectors
        if svd_dimension_count:
            projection = Projection.from_points(points, summary.weights, svd_dimension_count)
            points = projection.project_points(points)
            sample_points = projection.project_points(sample_points)
        return cls(snapshot_input, points, summary.weights, summary.spreads, sample_points, **subclass_fields)

    def propose_partition(self) -> ReclusterResult | None:
        """Return the kind's own partition for `--recluster auto`, or None to use the general selection."""
        return None

    def finalize_partition(self, labels: Ints) -> Partition:
        """Convert the labels of `points` to a partition that can label any record."""
        return Partition(self.snapshot_input.summary.ids, labels)

    def get_selection_points(self) -> Matrix:
        """Return the coordinates of `points` in which the automatic selection searches."""
        return self.points

    def get_micro_clusters(self) -> tuple[Matrix, Floats, Ints] | None:
        """Return the fields of `selection.search.MicroClusters`, if they add to what `points` show."""
        return None

    def get_nominal_slots(self) -> list[Ints]:
        """Return the one-hot dimensions of `points` for each nominal column."""
        return []

    def get_movement_coordinates(self) -> Matrix | None:
        """Return the sample in coordinates in which `moved` events are meaningful, if there are any."""
        return None

    def get_sample_point_indices(self) -> Ints:
        """Return the row of `points` that represents each sampled record, or -1."""
        return self.snapshot_input.summary.rows(self.snapshot_input.placement.ids)

    def get_labeled_point_indices(self) -> Ints:
        """Return the row of `points` that represents each record with a known label, or -1."""
        known_labels = self.snapshot_input.known_labels
        if known_labels is None:
            return np.empty(0, np.int64)
        return self.snapshot_input.summary.rows(known_labels.placement.ids)

    def compute_known_classes(self) -> Ints | None:
        """Return the most frequent known class of each of `points`, or -1. None without known labels."""
        known_labels = self.snapshot_input.known_labels
        if known_labels is None:
            return None
        point_indices = self.get_labeled_point_indices()
        return compute_group_modes(point_indices, known_labels.class_indices, len(self.points))


def select_partition(
    reclusterer: Reclusterer, config: ModelConfig, previous_labels: PreviousLabels | None
) -> ReclusterResult:
    """Partition the reclusterer's points by the method that `config.recluster` names."""
    result = _run_method(reclusterer, config, previous_labels)
    if config.no_noise:
        return replace(result, partition=remove_noise(result.partition, reclusterer.snapshot_input.summary))
    return result


def _run_method(
    reclusterer: Reclusterer, config: ModelConfig, previous_labels: PreviousLabels | None
) -> ReclusterResult:
    if config.uses_model_partition:
        summary = reclusterer.snapshot_input.summary
        model_partition = ModelIdPartition(summary.ids, summary.groups)
        return ReclusterResult(model_partition, "none", "These are the online model's own clusters.")
    if config.recluster != "auto":
        return _run_batch_algorithm(reclusterer, config)
    if config.linkage != ModelConfig.linkage:  # an explicit linkage selects the dendrogram to cut
        return _run_batch_algorithm(reclusterer, replace(config, recluster="agglomerative"))
    result = reclusterer.propose_partition() or _run_automatic_selection(reclusterer, config, previous_labels)
    return result if config.granularity == "auto" else _select_layer(result, config)


def _select_layer(result: ReclusterResult, config: ModelConfig) -> ReclusterResult:
    """Return `result` at the coarsest or the finest layer that `config.k` allows."""
    if (hierarchy := result.hierarchy) is None:
        return result
    counts = [np.count_nonzero(np.bincount(labels + 1)[1:]) for labels in hierarchy.layers]
    allowed_indices = [
        index
        for index, count in enumerate(counts)
        if index == hierarchy.index or not config.k or config.k.low <= count <= config.k.high
    ]
    index = allowed_indices[0 if config.granularity == "coarse" else -1]
    if index == hierarchy.index:
        return result
    return replace(
        result,
        partition=hierarchy.build_partition(index),
        reason=f"{result.reason} --granularity {config.granularity} selects another layer.",
        memberships=None,
        hierarchy=replace(hierarchy, index=index),
    )


def _run_automatic_selection(
    reclusterer: Reclusterer, config: ModelConfig, previous_labels: PreviousLabels | None
) -> ReclusterResult:
    # Imported here, since kinds that propose their own partition never need them.
    from stream_cluster.selection.layers import build_layers
    from stream_cluster.selection.nominal import search_table_partitions
    from stream_cluster.selection.search import UNBOUNDED_K, MicroClusters, SelectionOptions

    points = reclusterer.get_selection_points()
    previous_point_labels = None
    if previous_labels:
        point_indices = reclusterer.get_sample_point_indices()
        previous_point_labels = compute_group_modes(point_indices, previous_labels.labels, len(points))
    micro_clusters = reclusterer.get_micro_clusters()
    options = SelectionOptions(
        config.k or UNBOUNDED_K,
        config.metric,
        config.seed,
        reclusterer.compute_known_classes(),
        previous_point_labels if config.granularity == "auto" else None,  # else they are of another layer
        MicroClusters(*micro_clusters) if micro_clusters else None,
    )
    result = search_table_partitions(points, reclusterer.weights, reclusterer.get_nominal_slots(), options)
    layers, index = build_layers(
        points if result.coordinates is None else result.coordinates,
        reclusterer.weights,
        result.labels,
        previous_point_labels if config.granularity == "fine" else None,
    )
    return ReclusterResult(
        reclusterer.finalize_partition(result.labels),
        result.method,
        result.reason,
        result.leaderboard,
        result.curves,
        hierarchy=Hierarchy.from_point_labels(reclusterer, layers, index),
    )


def _run_batch_algorithm(reclusterer: Reclusterer, config: ModelConfig) -> ReclusterResult:
    method = config.recluster
    point_count = len(reclusterer.points)
    options: dict[str, Any] = {
        "known": reclusterer.compute_known_classes(),
        "radius": config.radius,
        "linkage": config.linkage,
    }
    result = recluster(
        method,
        reclusterer.points,
        (min(config.k.low, point_count), min(config.k.high, point_count)) if config.k else None,
        weights=reclusterer.weights,
        spreads=reclusterer.spreads if reclusterer.spreads.any() else None,
        metric=config.metric,
        seed=config.seed,
        **{name: value for name, value in options.items() if name in options_of(method)},
    )
    consecutive_labels = np.unique(np.append(result.labels, -1), return_inverse=True)[1][:-1] - 1
    partition = reclusterer.finalize_partition(np.where(result.labels < 0, -1, consecutive_labels))
    reason = f"Found by {method}, as asked, over {point_count:,} points."
    return ReclusterResult(partition, method, reason, memberships=result.memberships)


@stored("projection")
@dataclass(frozen=True)
class Projection:
    """A projection onto weighted principal components."""

    mean: Floats
    axes: Floats
    """Of shape (n_dimensions, n_components)."""

    @classmethod
    def from_points(cls, points: Matrix, weights: Floats, component_count: int) -> Projection:
        decomposition = svd(points, component_count, weights=weights)
        return cls(decomposition.mean, np.ascontiguousarray(decomposition.axes.T))

    def project_points(self, points: Matrix) -> Floats:
        # BLAS rounds a row differently depending on its index in the batch; einsum does not.
        centered = resize_columns(points, len(self.mean)) - self.mean
        projected: Floats = np.einsum("ij,jk->ik", centered, self.axes)
        return projected
