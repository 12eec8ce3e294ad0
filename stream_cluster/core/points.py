"""The data types that encoders, online models and snapshots exchange.

The *dense encoding* is the numeric matrix form of records that every online model can learn.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.core.schema import stored

MAX_FALLBACK_ROWS = 2048
"""Bounds the matrix of distances to the micro-clusters."""


def find_sorted_indices(sorted_values: Ints, values: Ints) -> Ints:
    """Return the index of each of `values` (all >= -1) in `sorted_values`, or -1 where it is absent."""
    indices = np.searchsorted(sorted_values, values)
    return np.where(np.append(sorted_values, -2)[indices] == values, indices, -1)


def compute_fingerprints(points: Matrix) -> Floats:
    """Return a fixed random projection of each row, for finding duplicates.

    Shifting all the points, or scaling them by a positive factor, preserves the order of the results.
    """
    coefficients = np.random.default_rng(0).uniform(1, 2, points.shape[1])
    fingerprints: Floats = np.einsum("ij,j->i", points, coefficients)
    return fingerprints


def resize_columns(matrix: Matrix, column_count: int) -> Matrix:
    """Truncate or zero-pad `matrix` to `column_count` columns."""
    if matrix.shape[1] >= column_count:
        return matrix[:, :column_count]
    return np.pad(matrix, ((0, 0), (0, column_count - matrix.shape[1])))


class Points(ABC):
    """A batch of encoded records. Each kind of data adds the fields that its own model reads."""

    times: Floats | None = None
    """Event times in seconds, NaN where a record has none. None if the records carry no times."""
    rows: Ints | None = None
    """Each record's row number in the stream. Set only on points that are being learned."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def vectors(self) -> Matrix:
        """The dense encoding: finite values of shape (n_points, n_dimensions).

        Later batches may have more dimensions. Earlier points count as 0 in the added ones.
        """

    def set_stream_metadata(self, rows: Ints, times: Floats | None) -> None:
        """Set `rows` and `times`, also on subclasses that are frozen dataclasses."""
        object.__setattr__(self, "rows", rows)
        object.__setattr__(self, "times", times)


@dataclass(frozen=True)
class VectorPoints(Points):
    """Points that have only a dense encoding."""

    matrix: Matrix

    def __len__(self) -> int:
        return len(self.matrix)

    @property
    def vectors(self) -> Matrix:
        return self.matrix


class Rescale(NamedTuple):
    """An affine change of the dense encoding: `x` becomes `x * factor + shift`, column by column."""

    factor: Floats
    shift: Floats
    columns: Ints | None = None
    """The new index of each column, or None if the order is unchanged."""

    def apply(self, matrix: Matrix, differences: bool = False) -> Floats:
        """Return `matrix` in the new encoding. If its rows are `differences` of points, `shift` cancels."""
        rescaled = np.zeros((len(matrix), len(self.factor)))
        rescaled[:, : matrix.shape[1]] = matrix
        rescaled = rescaled * self.factor + (0 if differences else self.shift)
        if self.columns is None:
            return rescaled
        reordered = np.zeros((len(matrix), self.columns.max() + 1))
        reordered[:, self.columns] = rescaled
        return reordered


class Placement(NamedTuple):
    """The id of each point's micro-cluster (-1 for none), and the point's distance from it."""

    ids: Ints
    distances: Floats

    def shift_ids(self, offset: int) -> Placement:
        return Placement(_shift_ids(self.ids, offset), self.distances)


@stored("summary")
@dataclass(frozen=True)
class Summary:
    """A copy of a model's micro-clusters, sorted by id. Further learning does not change it."""

    ids: Ints
    weights: Floats
    """Weights after decay."""
    sizes: Ints
    """Record counts. Without decay they sum to the number of learned records."""
    centres: Matrix
    """Centers in the dense encoding, of shape (n_micro_clusters, n_dimensions)."""
    spreads: Floats
    """The mean squared distance of the members to the center."""
    groups: Ints
    """The model's own partition: a stable cluster id for each micro-cluster, or -1 for noise."""

    @property
    def details(self) -> dict[str, Any]:
        """Fields that the model adds to a snapshot's JSON."""
        return {}

    @property
    def cautions(self) -> tuple[str, ...]:
        """Messages about limits that the model has reached."""
        return ()

    def rows(self, ids: Ints) -> Ints:
        """Return the row of each of the micro-clusters `ids`, or -1 where it is absent."""
        return find_sorted_indices(self.ids, ids)

    def shift_ids(self, offset: int) -> Self:
        """Return a copy with `offset` added to each id. A subclass that reports other ids extends it."""
        shifted = copy.copy(self)  # unlike `replace`, this works for any constructor of a subclass
        vars(shifted).update(ids=_shift_ids(self.ids, offset), groups=_shift_ids(self.groups, offset))
        return shifted


def _shift_ids(ids: Ints, offset: int) -> Ints:
    return np.where(ids >= 0, ids + offset, ids) if offset else ids


@dataclass(frozen=True)
class Sample:
    """A uniform sample of the learned records, in stream order, truncated by the encoder."""

    records: pa.RecordBatch
    rows: Ints
    """Each record's row number in the stream, from 0."""
    weights: Floats
    """Each record's weight times its decay factor. The factors sum to the effective sample size."""
    times: Floats
    """Event times in seconds, or NaN."""
    is_complete: bool
    """Whether the sample holds every learned record."""
    ages: Floats | None = None
    """Each record's age in half-lives, or None without decay."""


@stored("nearest_cluster")
class NearestCluster(NamedTuple):
    """Micro-cluster centers in the dense encoding, and the cluster index of each."""

    centers: Matrix
    clusters: Ints

    def find_clusters(self, vectors: Matrix) -> Ints:
        vectors = resize_columns(vectors, self.centers.shape[1])
        # Unlike BLAS, einsum rounds a row independently of its batch.
        costs = (self.centers**2).sum(axis=1) / 2 - np.einsum("ij,kj->ik", vectors, self.centers)
        return np.asarray(self.clusters[costs.argmin(axis=1)])


@stored("partition")
@dataclass(frozen=True)
class Partition[P: Points = Any]:
    """A snapshot's clusters, as a classifier of later records.

    This class labels a point by its micro-cluster. Subclasses may label it by its own values.
    Cluster indices are valid within one snapshot, which maps them to stable ids.
    """

    micro_cluster_ids: Ints
    """Sorted."""
    clusters: Ints
    """The cluster index of each micro-cluster, or -1 for noise."""
    fallback: NearestCluster | None = field(default=None, kw_only=True)
    """Under `--no-noise`, labels the points that `assign_points` leaves as noise."""

    def label_points(self, points: P, place: Callable[[], Placement]) -> tuple[Ints, Floats]:
        """Return the result of `assign_points`, completed by `fallback`."""
        clusters, scores = self.assign_points(points, place)
        if self.fallback and len(noise_rows := np.flatnonzero(clusters < 0)):
            clusters = clusters.copy()
            vectors = points.vectors
            for rows in np.array_split(noise_rows, len(noise_rows) // MAX_FALLBACK_ROWS + 1):
                clusters[rows] = self.fallback.find_clusters(vectors[rows])
        return clusters, scores

    def assign_points(self, points: P, place: Callable[[], Placement]) -> tuple[Ints, Floats]:
        """Return each point's cluster index and anomaly score.

        `place` returns the model's placement of `points`. It costs a search, so it is called on demand.
        """
        ids, distances = place()
        return self.get_clusters(ids), distances

    def get_clusters(self, micro_cluster_ids: Ints) -> Ints:
        """Return the cluster index of each micro-cluster, or -1 if the partition does not have it."""
        return np.append(self.clusters, -1)[find_sorted_indices(self.micro_cluster_ids, micro_cluster_ids)]

    def to_stable_ids(self, clusters: Ints, id_by_index: Ints) -> Ints:
        """Translate cluster indices by `id_by_index`. Noise, and an index past its end, give -1."""
        return np.append(id_by_index, -1)[np.minimum(clusters, len(id_by_index))]


@stored("model_id_partition")
@dataclass(frozen=True)
class ModelIdPartition(Partition):
    """A partition whose cluster indices are the online model's own stable ids.

    A micro-cluster that was created after the partition is a cluster of its own.
    """

    def assign_points(self, points: Points, place: Callable[[], Placement]) -> tuple[Ints, Floats]:
        ids, distances = place()
        rows = find_sorted_indices(self.micro_cluster_ids, ids)
        return np.where(rows >= 0, np.append(self.clusters, -1)[rows], ids), distances

    def to_stable_ids(self, clusters: Ints, id_by_index: Ints) -> Ints:
        return clusters
