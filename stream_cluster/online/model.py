"""The contract of an online model, and river's clusterer interface implemented on top of it."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from datetime import datetime
from os import PathLike, fspath
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from river.base import Clusterer

from stream_cluster.core import serialization
from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.core.decay import DecayClock, HalfLife
from stream_cluster.core.points import Partition, Placement, Points, Rescale, Summary
from stream_cluster.core.schema import stored
from stream_cluster.core.validation import parse_weights
from stream_cluster.errors import InputError
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.online.dataframes import count_rows, select_table_rows, split_sparse_matrix
from stream_cluster.online.input_adapter import InputAdapter
from stream_cluster.settings import ModelConfig
from stream_connectors.atomic import write_atomically


@stored("online.model", is_extensible=True)
class OnlineModel(Clusterer):
    """Base class of models that learn weighted points into a bounded set of micro-clusters.

    Micro-cluster ids are never reused. The state depends on the order of the points but not on batch
    boundaries, and only `learn`, `merge` and `rescale` change it. The attributes of a subclass are
    serialized, so they must have types that `stored` supports.
    """

    options: ClassVar[frozenset[str]] = frozenset()
    """Which of `--radius` and `--linkage` the model reads."""

    def __init__(self, half_life: HalfLife = None) -> None:
        self._input_adapter = InputAdapter()
        self._decay_clock = DecayClock(half_life)
        self._half_life = self._decay_clock.half_life
        self.half_life = self._decay_clock.half_life_argument

    @classmethod
    @abstractmethod
    def from_settings(cls, config: ModelConfig) -> Self:
        """Create the model for a pipeline, or raise `SettingsError` for an unsupported option."""

    @abstractmethod
    def learn(self, points: Points, weights: Floats, times: Floats | None = None) -> Placement:
        """Learn the points in order, and return each one's micro-cluster and distance on arrival.

        Under `--recluster none` the returned ids are the on-arrival labels, so they must be cluster ids of
        the model's partition. `weights` are positive. `times` are non-decreasing and in the unit of the
        half-life; without them, each point advances the clock by 1.
        """

    @abstractmethod
    def place(self, points: Points) -> Placement:
        """Return each point's current micro-cluster and its distance, without learning."""

    @abstractmethod
    def summary(self) -> Summary:
        """Return a copy of the micro-clusters, in order of id."""

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Add the state of a model with the same parameters. This model's ids are preserved."""

    def rescale(self, change: Rescale) -> None:
        """Apply a change of the dense encoding. Required of a model that reads `Points.vectors`."""

    def learn_many(self, X: Any, weights: ArrayLike | None = None, times: ArrayLike | None = None) -> None:
        """Learn the rows of a NumPy, Arrow, pandas or Polars table, or of a SciPy sparse matrix.

        A row of weight 0 is skipped. `times`, in seconds or as datetimes, drive a half-life such as "2h".
        """
        row_count = count_rows(X)
        row_weights = None if weights is None else parse_weights(weights, row_count)
        seconds = self._decay_clock.resolve_times(times, row_count)
        start = 0
        if row_weights is not None and len(nonzero_rows := np.flatnonzero(row_weights)) < len(row_weights):
            X = select_table_rows(X, nonzero_rows)
            row_weights = row_weights[nonzero_rows]
            seconds = None if seconds is None else seconds[nonzero_rows]
        if not count_rows(X):
            return
        ones = np.ones(0)
        for points in self._input_adapter.iter_chunks(X, self.rescale):
            rows = slice(start, start + len(points))
            if row_weights is None and len(ones) < len(points):
                ones = np.ones(len(points))
            chunk_weights = ones[: len(points)] if row_weights is None else row_weights[rows]
            self._learn_points(points, chunk_weights, None if seconds is None else seconds[rows])
            start = rows.stop

    def predict_many(self, X: Any) -> Ints:
        """Return the cluster id of each row, or -1 for noise and for an untrained model."""
        ids = [
            self._predict_points(self._input_adapter.encode_table(rows)) for rows in split_sparse_matrix(X)
        ]
        return ids[0] if len(ids) == 1 else np.concatenate(ids)

    def learn_one(self, x: Mapping[Any, Any], w: float = 1.0, t: float | datetime | None = None) -> None:
        """Learn the record or vector `x` with weight `w` and event time `t`."""
        weights = parse_weights([w], 1)
        seconds = self._decay_clock.resolve_times(None if t is None else [t], 1)
        record = self._input_adapter.convert_to_record(x)
        if weights[0] and self._input_adapter.is_learnable(record):
            if not self._input_adapter.has_started:
                self._input_adapter.is_positional = not hasattr(x, "items")
            self.learn(self._input_adapter.encode_record(record, self.rescale), weights, seconds)

    def predict_one(self, x: Mapping[Any, Any]) -> int:
        return int(self._predict_points(self._input_adapter.encode_record(x))[0])

    @property
    def centers(self) -> dict[int, dict[str, Any]]:
        """The mean of each cluster of the model's partition as a record, by cluster id."""
        if "centers" in vars(self):
            return vars(self)["centers"]  # type: ignore[no-any-return]
        ids, means = self._compute_dense_centers()
        return dict(zip(ids.tolist(), self._input_adapter.decode_centers(means), strict=True))

    @centers.setter
    def centers(self, value: Any) -> None:
        """A user's subclass may have its own attribute of this name."""
        vars(self)["centers"] = value

    def save(self, path: str | PathLike[str]) -> None:
        write_model(self, path)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        return read_model(cls, path)

    def _compute_dense_centers(self) -> tuple[Ints, Floats]:
        """Return the sorted cluster ids, and each cluster's mean in the dense encoding."""
        summary = self.summary()
        return compute_group_centers(summary.centres, summary.weights, summary.groups)

    def _iter_dense_vectors(self, X: Any) -> Iterator[Matrix]:
        """Yield the rows of `X` in the dense encoding, in chunks."""
        return (self._input_adapter.encode_table(rows).vectors for rows in split_sparse_matrix(X))

    def _learn_points(self, points: Points, weights: Floats, times: Floats | None) -> object:
        """Like `learn`, but an override may skip computing the placement."""
        return self.learn(points, weights, times)

    def _predict_points(self, points: Points) -> Ints:
        summary = self.summary()
        return Partition(summary.ids, summary.groups).assign_points(points, lambda: self.place(points))[0]


def compute_group_centers(vectors: Matrix, weights: Floats, cluster_ids: Ints) -> tuple[Ints, Floats]:
    """Return the sorted distinct `cluster_ids` other than -1, and the weighted mean of each one's vectors."""
    ids, labels = np.unique(cluster_ids, return_inverse=True)
    means = compute_cluster_means(np.ascontiguousarray(vectors), weights, labels, len(ids))[0]
    return ids[ids >= 0], means[ids >= 0]


def write_model(model: object, path: str | PathLike[str]) -> None:
    """Serialize `model` as JSON and arrays, and replace `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(serialization.dump(model))


def read_model[Model](cls: type[Model], path: str | PathLike[str]) -> Model:
    """Deserialize an instance of `cls`. No code from the file is executed."""
    model = serialization.load(Path(path).read_bytes())
    if not isinstance(model, cls):
        raise InputError(f"{fspath(path)} holds a {type(model).__name__}, not a {cls.__name__}")
    return model


def create_empty_placement(count: int) -> Placement:
    """Return the placement of `count` points in a model without micro-clusters."""
    return Placement(np.full(count, -1), np.zeros(count))
