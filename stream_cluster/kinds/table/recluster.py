"""Choose the points that a table's snapshot partitions, and build the classifier of later records."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.core.decay import EXPIRY_HALF_LIVES
from stream_cluster.core.labels import compute_group_modes
from stream_cluster.core.points import Partition, Placement, compute_fingerprints, resize_columns
from stream_cluster.core.schema import stored
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kinds.recluster import Projection, Reclusterer, SnapshotInput
from stream_cluster.kinds.table.column_labeling import can_label_columns, label_columns
from stream_cluster.kinds.table.prototypes import PrototypeClassifier
from stream_cluster.kinds.table.rare_clusters import find_rare_clusters
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.compression import ColumnCompression, fit_compression
from stream_cluster.tabular.encoding import TableEncoding, TablePoints
from stream_cluster.tabular.fitting import EMBEDDING_LENGTH_THRESHOLD, reimpute_vectors

LARGE_K_THRESHOLD = 400
"""A larger k is fitted by k-means, which needs enough records for each mean, but no cluster shapes."""
MIN_RECORDS_PER_LARGE_K_CLUSTER = 25
"""With fewer sampled records for each of that many clusters, the micro-clusters are partitioned instead."""
LABELED_RECORD_WEIGHT = 1e-3
"""Relative to the lightest sampled record. Labeled records are already in the sample in proportion."""
RARE_CLUSTER_WEIGHT_DIVISOR = 5
"""A rare cluster's records are all counted, not sampled, so each weighs less than a sampled point."""
MAX_SELECTION_POINTS = 20_000
"""The automatic selection subsamples a larger sample to this size, which bounds its cost."""
MIN_RECORDS_PER_SAMPLED_RECORD = 2
"""From this ratio on, the micro-clusters know enough more than the sample to be searched as well."""


@stored("table.coordinate_transform")
@dataclass(frozen=True)
class CoordinateTransform:
    """Maps points to the coordinates of one snapshot. Later changes of the encoder do not affect it."""

    encoding: TableEncoding
    is_unit_normalized: bool
    projection: Projection | None = None
    is_numeric_only: bool = False
    compression: ColumnCompression | None = None

    @property
    def is_identity(self) -> bool:
        """Whether the coordinates are the encoding's own vectors."""
        return all(value is self.encoding or value is None or value is False for value in vars(self).values())

    def transform_points(self, points: TablePoints) -> Matrix:
        return self.transform_vectors(self.encoding.encode_points(points))

    def transform_vectors(self, vectors: Matrix) -> Matrix:
        vectors = resize_columns(vectors, self.encoding.dimension_count)
        if self.is_unit_normalized:
            lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
            vectors = vectors / np.where(lengths > 0, lengths, 1)
        if self.compression:
            vectors = self.compression.compress_vectors(vectors)
        if self.is_numeric_only:
            vectors = vectors[:, self.encoding.numeric_slots]
        return (
            self.projection.project_points(vectors)
            if self.projection
            else np.ascontiguousarray(vectors, np.float64)
        )


@stored("table.partition")
@dataclass(frozen=True)
class TablePartition(Partition[TablePoints]):
    """Labels a record by its values, without a search of the model."""

    transform: CoordinateTransform = field(kw_only=True)
    classifier: PrototypeClassifier = field(kw_only=True)

    def assign_points(self, points: TablePoints, place: Callable[[], Placement]) -> tuple[Ints, Floats]:
        encoding = self.transform.encoding
        if self.transform.is_identity and can_label_columns(points, encoding, self.classifier):
            return label_columns(points, encoding, self.classifier)
        return self.classifier.assign_points(self.transform.transform_points(points))


@dataclass
class TableReclusterer(Reclusterer[TablePoints]):
    """Partitions the distinct sampled records, which show shape and density better than micro-clusters.

    Once the sample is incomplete, a named batch algorithm receives the micro-clusters instead, as does a
    search for more clusters than the sample can resolve.
    """

    transform: CoordinateTransform
    micro_cluster_centers: Matrix
    point_indices: Ints | None
    """The row of `points` for each sampled record, then each labeled one. None for micro-clusters."""
    has_rare_cluster_search: bool = False
    selection_points: Matrix | None = None
    """`points` with other imputed values, if any is missing."""
    is_summary_searched: bool = False
    allows_noise: bool = True

    @classmethod
    def from_snapshot_input(
        cls, snapshot_input: SnapshotInput[TablePoints], config: ModelConfig, encoding: TableEncoding
    ) -> TableReclusterer:
        summary = snapshot_input.summary
        sample = snapshot_input.sample
        transform = CoordinateTransform(encoding, config.metric == "cosine")
        if config.svd:
            transform = replace(
                transform,
                projection=Projection.from_points(
                    transform.transform_points(snapshot_input.points), sample.weights, config.svd
                ),
            )
        vectors = transform.transform_points(snapshot_input.points)
        centers = transform.transform_vectors(summary.centres)
        has_large_k = (
            config.k is not None
            and LARGE_K_THRESHOLD < config.k.low <= len(centers)
            and len(vectors) < MIN_RECORDS_PER_LARGE_K_CLUSTER * config.k.low
        )
        if config.uses_model_partition or (
            (has_large_k or config.recluster != "auto") and not sample.is_complete
        ):
            return cls(
                snapshot_input,
                centers,
                summary.weights,
                summary.spreads,
                vectors,
                transform,
                centers,
                None,
                allows_noise=not config.no_noise,
            )
        selected_rows = (
            np.arange(len(vectors))
            if sample.ages is None
            else np.flatnonzero(sample.ages < EXPIRY_HALF_LIVES)
        )
        if config.recluster == "auto" and len(selected_rows) > MAX_SELECTION_POINTS:
            selected_rows = np.sort(
                np.random.default_rng(config.seed).choice(selected_rows, MAX_SELECTION_POINTS, replace=False)
            )
        record_vectors = vectors[selected_rows]
        weights = sample.weights[selected_rows]
        if snapshot_input.known_labels:
            labeled_points = transform.transform_points(snapshot_input.known_labels.points)
            selected_rows = np.append(selected_rows, len(vectors) + np.arange(len(labeled_points)))
            record_vectors = np.vstack([record_vectors, labeled_points])
            weights = np.append(weights, np.full(len(labeled_points), LABELED_RECORD_WEIGHT * weights.min()))
        _, first_indices, unique_indices = np.unique(
            compute_fingerprints(record_vectors), return_index=True, return_inverse=True
        )
        point_indices = np.full(max(len(vectors), selected_rows[-1] + 1), -1)
        point_indices[selected_rows] = unique_indices
        points = record_vectors[first_indices]
        point_weights = np.bincount(unique_indices, weights).astype(np.float64)
        is_automatic = config.recluster == "auto"
        is_encoding_space = not (transform.is_unit_normalized or transform.projection)
        selection_points = None
        if is_automatic and is_encoding_space:
            selection_points = reimpute_vectors(
                encoding, snapshot_input.points, points, selected_rows[first_indices]
            )
            # Under a half-life the next cluster may appear anywhere, also where compression would hide it.
            is_compressible = config.scale == "auto" and not config.half_life
            if is_compressible and (compression := _fit_compression(encoding, points, point_weights)):
                transform = replace(transform, compression=compression)
                points, vectors, centers = map(compression.compress_vectors, (points, vectors, centers))
                if selection_points is not None:
                    selection_points = compression.compress_vectors(selection_points)
        has_larger_summary = is_automatic and int(summary.sizes.sum()) > MIN_RECORDS_PER_SAMPLED_RECORD * len(
            selected_rows
        )
        return cls(
            snapshot_input,
            points,
            point_weights,
            np.zeros(len(first_indices)),
            vectors,
            transform,
            centers,
            point_indices,
            has_rare_cluster_search=has_larger_summary and config.k is None,
            selection_points=selection_points,
            is_summary_searched=has_larger_summary and not config.half_life,
            allows_noise=not config.no_noise,
        )

    def get_selection_points(self) -> Matrix:
        return self.points if self.selection_points is None else self.selection_points

    def get_micro_clusters(self) -> tuple[Matrix, Floats, Ints] | None:
        if not self.is_summary_searched:
            return None
        summary = self.snapshot_input.summary
        rows = summary.rows(self.snapshot_input.placement.ids)
        assignments = compute_group_modes(self.get_sample_point_indices(), rows, len(self.points))
        counts = summary.weights * (summary.sizes.sum() / summary.weights.sum())
        return self.micro_cluster_centers, counts, np.maximum(assignments, 0)

    def get_nominal_slots(self) -> list[Ints]:
        columns = (
            []
            if self.transform.projection or self.transform.is_numeric_only
            else self.transform.encoding.nominal_columns
        )
        return [np.array(column.slots) for column in columns if column.slots]

    def get_movement_coordinates(self) -> Matrix:
        return self.sample_points

    def get_sample_point_indices(self) -> Ints:
        return (
            super().get_sample_point_indices()
            if self.point_indices is None
            else self.point_indices[: len(self.sample_points)]
        )

    def get_labeled_point_indices(self) -> Ints:
        return (
            super().get_labeled_point_indices()
            if self.point_indices is None
            else self.point_indices[len(self.sample_points) :]
        )

    def finalize_partition(self, labels: Ints) -> Partition:
        ids = self.snapshot_input.summary.ids
        if labels.max() < 0:
            return (
                Partition(ids, np.full(len(ids), -1))
                if self.allows_noise
                else self.finalize_partition(labels + 1)
            )
        classifier = PrototypeClassifier.from_labels(self.points, self.weights, self.spreads, labels)
        if (
            self.get_nominal_slots()
            and len(slots := self.transform.encoding.numeric_slots)
            and classifier.point_count > labels.max() + 1
        ):
            # Drop the categories if the classifier is smaller without them: they did not shape the partition.
            points = np.ascontiguousarray(self.points[:, slots])
            centers = np.ascontiguousarray(self.micro_cluster_centers[:, slots])
            if (
                PrototypeClassifier.from_labels(points, self.weights, self.spreads, labels).point_count
                < classifier.point_count
            ):
                transform = replace(self.transform, is_numeric_only=True)
                return replace(
                    self, points=points, micro_cluster_centers=centers, transform=transform
                ).finalize_partition(labels)
        if self.has_rare_cluster_search and not self.transform.is_unit_normalized:
            classifier = self._add_rare_clusters(classifier, labels)
        if not self.allows_noise:
            classifier = classifier.remove_noise()
        return TablePartition(
            ids,
            classifier.assign_points(self.micro_cluster_centers)[0],
            transform=self.transform,
            classifier=classifier,
        )

    def _add_rare_clusters(self, classifier: PrototypeClassifier, labels: Ints) -> PrototypeClassifier:
        summary = self.snapshot_input.summary
        typical_radius = float(np.median(classifier.radii))
        rare_labels = find_rare_clusters(
            self.micro_cluster_centers,
            summary.weights,
            summary.spreads,
            classifier.assign_points(self.micro_cluster_centers)[0],
            typical_radius,
        )
        if rare_labels.max() < 0:
            return classifier
        rare_mask = rare_labels >= 0
        # Drop the few sampled records of each rare cluster, which were labeled as noise.
        retained_mask = (labels >= 0) | ~rare_mask[
            find_nearest_centers(self.points, self.micro_cluster_centers)[0]
        ]
        return PrototypeClassifier.from_labels(
            np.vstack([self.points[retained_mask], self.micro_cluster_centers[rare_mask]]),
            np.append(
                self.weights[retained_mask],
                summary.weights[rare_mask] * self.weights.mean() / RARE_CLUSTER_WEIGHT_DIVISOR,
            ),
            np.append(self.spreads[retained_mask], summary.spreads[rare_mask]),
            np.append(labels[retained_mask], rare_labels[rare_mask] + labels.max() + 1),
        )


def _fit_compression(encoding: TableEncoding, points: Matrix, weights: Floats) -> ColumnCompression | None:
    """Fit the compression of the numeric columns, except embeddings, whose elements share one scale."""
    columns = [
        column for column in encoding.numeric_columns if len(column.slots) <= EMBEDDING_LENGTH_THRESHOLD
    ]
    slots = np.array([slot for column in columns for slot in column.slots], np.int64)
    has_common_unit = len(np.unique(encoding.scale[slots])) == 1 < len(slots)
    if has_common_unit and len(slots) > EMBEDDING_LENGTH_THRESHOLD:
        return None  # such as pixels, of which standardizing would inflate those that hardly vary
    return fit_compression(points, weights, slots, encoding.unit, has_common_unit)
