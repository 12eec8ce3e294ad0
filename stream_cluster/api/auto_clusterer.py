"""The whole pipeline as a river clusterer."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from river.base import Clusterer

from stream_cluster.api.prediction import align_columns, label_records, read_batches
from stream_cluster.api.result import ClusterResult
from stream_cluster.api.sessions import MemorySession, RunnerSession
from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.core.validation import parse_weights
from stream_cluster.engine.engine import Engine
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.online.dataframes import count_rows
from stream_cluster.online.model import compute_group_centers
from stream_cluster.pipeline import LoggingListener, name_keywords_in_errors
from stream_cluster.runtime.clock import MAX_SNAPSHOT_TIME_FRACTION
from stream_cluster.runtime.listener import RunListener
from stream_cluster.runtime.outputs import MIN_REJECTS_TO_FAIL
from stream_cluster.runtime.timer import IntervalTimer
from stream_cluster.settings import OPTION_SPECS, RunOptions, Settings
from stream_cluster.snapshot.result import Snapshot
from stream_cluster.state.checkpoint import Checkpoint
from stream_cluster.state.view import build_view
from stream_connectors import Batch
from stream_connectors.formats.memory import iter_record_batches
from stream_connectors.schema import normalize_schema

MAX_BUFFERED_RECORDS = 2048
"""Enough to amortize the conversion to Arrow and the engine's cost per batch."""
RECORD_REFRESH_GROWTH = 1 / 2
BATCH_REFRESH_GROWTH = 1 / 16
"""A prediction takes a snapshot once the stream has grown by this fraction since the previous one, which
amortizes their cost. The first applies after `learn_one`, the second after `learn_many`."""
PARTITION = "<learned>"
WEIGHT_COLUMN = "sample_weight"
"""The column that carries the `weights` of `learn_many`, unless the option `weight` names one."""


class AutoClusterer(Clusterer):
    """Clusters rows, log lines or documents, with automatic scaling and k. `options` are those of `Pipeline`.

    >>> model = AutoClusterer(k=2)
    >>> for x in (1.0, 1.1, 1.2, 9.0, 9.1):
    ...     model.learn_one({"x": x})
    >>> model.predict_one({"x": 9.05}), model.predict_many([[1.15], [9.05]]).tolist()
    (1, [0, 1])
    """

    def __init__(self, *, progress: bool = True, **options: Any) -> None:
        with name_keywords_in_errors():
            self._settings = Settings.from_options(**options)
            if self._settings.run.workers or self._settings.run.scheduler:
                raise SettingsError("AutoClusterer learns in this process: for Dask workers, use cluster()")
        self.progress = progress
        self.options = {name: value for name, value in sorted(options.items()) if value is not None}
        self._buffer: list[Any] = []
        self._refresh_growth = RECORD_REFRESH_GROWTH
        self._provisional_engine: Engine | None = None
        """Predicts while the engine buffers its initial records, so that a few do not fix column types."""

    def learn_one(self, x: Any) -> None:
        """Learn a dict, a vector, a log line or a document."""
        self._buffer.append(x.copy() if type(x) is dict else _copy_record(x))
        self._refresh_growth = RECORD_REFRESH_GROWTH
        if len(self._buffer) >= MAX_BUFFERED_RECORDS:
            with name_keywords_in_errors():
                self._flush_buffer()

    def learn_many(self, X: Any, weights: ArrayLike | None = None) -> None:
        """Learn any source of `Pipeline`. `weights` has a value for each row of a table."""
        listener = LoggingListener(self.progress)
        with name_keywords_in_errors(), listener.progress_bar.show_bar():
            self._flush_buffer()
            self._refresh_growth = BATCH_REFRESH_GROWTH
            batches = read_batches([X], self._session.checkpoint, self._read_settings)
            if weights is not None and ((row_weights := parse_weights(weights, count_rows(X))) != 1).any():
                batches = self._add_weight_column(batches, row_weights)
            for batch in batches:
                self._feed_batch(batch)
                listener.on_progress("Learning", self._session.checkpoint.engine.records_read, batch.progress)

    def predict_one(self, x: Any) -> int:
        """Return the cluster id of `x`, or -1 for noise, for an invalid record and before any learning."""
        with name_keywords_in_errors():
            if (checkpoint := self._prepare_prediction()) is None:
                return -1
            batches = self._convert_records([_copy_record(x)])
            return int(label_records(checkpoint, batches, RunListener(), checks_columns=False)[0])

    def predict_many(self, X: Any) -> Ints:
        """Return `predict_one` of each record of a source."""
        listener = LoggingListener(self.progress)
        with name_keywords_in_errors(), listener.progress_bar.show_bar():
            checkpoint = self._prepare_prediction()
            batches = read_batches([X], self._get_current_checkpoint(), self._read_settings)
            if checkpoint is None:
                return np.full(sum(map(len, batches)), -1)
            return label_records(checkpoint, batches, listener)

    def snapshot(self) -> ClusterResult:
        """Return the clusters of all records so far, which later learning does not change.

        The state directory and the output files, if the options name any, are written now.
        """
        with name_keywords_in_errors():
            if self._update_snapshot() is None:
                raise InputError("nothing has been learned yet")
            self._session.commit_outputs()
            checkpoint = self._get_current_checkpoint()
            checkpoint.engine.wait_for_snapshot()
            return ClusterResult.from_checkpoint(copy.deepcopy(checkpoint), None, self.progress)

    @property
    def centers(self) -> dict[int, Any]:
        """By cluster id, the center of a table's cluster as a record, or else the cluster's description."""
        with name_keywords_in_errors():
            checkpoint = self._prepare_prediction()
        snapshot = checkpoint and build_view(checkpoint).snapshot
        clusters = sorted(snapshot.clusters, key=lambda cluster: cluster.id) if snapshot else []
        return {cluster.id: copy.deepcopy(cluster.get("centre", cluster.description)) for cluster in clusters}

    def __getattr__(self, name: str) -> Any:
        """Expose each option as an attribute, as river and scikit-learn expect. None is its default."""
        if name not in OPTION_SPECS:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self.options.get(name)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self.options.items())})"
        )

    def _get_params(self) -> dict[str, Any]:
        # river's `clone` indexes every tuple, so an empty one is passed as the default.
        options = {
            name: None if value == () else value
            for name, value in self.options.items()
            if isinstance(value, tuple)
        }
        return {"progress": self.progress} | dict.fromkeys(OPTION_SPECS) | self.options | options

    @cached_property
    def _session(self) -> MemorySession | RunnerSession:
        """Opened on first use, so that creating or cloning a model touches no file."""
        return (MemorySession if self._settings.run == RunOptions() else RunnerSession)(self._settings)

    @cached_property
    def _snapshot_timer(self) -> IntervalTimer | None:
        interval = self._settings.model.snapshot_every
        return (
            IntervalTimer(interval, 0, MAX_SNAPSHOT_TIME_FRACTION)
            if interval and interval.is_duration
            else None
        )

    @property
    def _read_settings(self) -> Settings:
        checkpoint = self._session.checkpoint
        return self._settings.merge_saved_values(
            checkpoint.engine.config, checkpoint.runner_state.read_options
        )

    @property
    def _column_names(self) -> tuple[str, ...]:
        return self._session.checkpoint.runner_state.columns

    def _convert_records(self, records: list[Any]) -> Iterator[Batch]:
        checkpoint = self._get_current_checkpoint()
        for record_batch in iter_record_batches(records):
            record_batch = normalize_schema(record_batch, checkpoint.engine.config.named_columns)
            yield Batch(align_columns(record_batch, checkpoint), {}, PARTITION)

    def _add_weight_column(self, batches: Iterable[Batch], weights: Floats) -> Iterator[Batch]:
        engine = self._session.checkpoint.engine
        if self._settings.model.weight:
            raise SettingsError(
                f"give weights or the option weight={self._settings.model.weight!r}, not both"
            )
        if isinstance(self._session, RunnerSession):
            raise SettingsError(
                "with a state or output files, put the weights in a column and name it by weight"
            )
        engine.reconfigure(replace(engine.config, weight=WEIGHT_COLUMN))
        start = 0
        for batch in batches:
            column = pa.array(weights[start : start + len(batch)])
            start += len(batch)
            yield replace(batch, records=batch.records.append_column(WEIGHT_COLUMN, column))

    def _flush_buffer(self) -> None:
        if self._buffer:
            records = self._buffer
            self._buffer = []
            for batch in self._convert_records(records):
                self._feed_batch(batch)

    def _feed_batch(self, batch: Batch) -> None:
        batch = replace(
            batch,
            partition=PARTITION,
            position={"row": self._session.checkpoint.engine.records_read + len(batch)},
        )
        self._session.feed_batch(batch)
        engine = self._session.checkpoint.engine
        if provisional_engine := self._provisional_engine:
            if engine.learner:
                _inherit_snapshot(engine, provisional_engine.snapshot)
                self._provisional_engine = None
            else:
                deque(provisional_engine.feed_batch(batch), 0)
        if (timer := self._snapshot_timer) and engine.learner and timer.is_due(engine.records_read):
            self._session.route_outputs(engine.update_snapshot())
            timer.record_end()

    def _get_current_checkpoint(self) -> Checkpoint:
        checkpoint = self._session.checkpoint
        if checkpoint.engine.learner or not self._provisional_engine:
            return checkpoint
        return replace(checkpoint, engine=self._provisional_engine)

    def _prepare_prediction(self) -> Checkpoint | None:
        """Return a checkpoint whose snapshot is recent enough, or None if there are no clusters yet."""
        engine = self._get_current_checkpoint().engine
        records_read = engine.records_read + len(self._buffer)
        snapshot = engine.snapshot
        if snapshot is None or (
            records_read >= (1 + self._refresh_growth) * snapshot.records.read
            and not (engine.config.snapshot_every and not self._provisional_engine)
        ):
            try:
                return self._update_snapshot()
            except InputError:
                if records_read >= MIN_REJECTS_TO_FAIL:
                    raise
                return None  # a few unusable records may precede usable ones
        # Otherwise a table's labels depend on the snapshot alone, and the records can stay buffered.
        config = engine.config
        if (
            snapshot.kind != "table"
            or config.half_life
            or config.snapshot_every
            or config.uses_model_partition
        ):
            self._flush_buffer()
        return self._get_current_checkpoint()

    def _update_snapshot(self) -> Checkpoint | None:
        """Return a checkpoint whose snapshot covers all records, or None if none of them was usable."""
        self._flush_buffer()
        engine = self._session.checkpoint.engine
        previous = self._provisional_engine.snapshot if self._provisional_engine else None
        if engine.learner:
            self._session.route_outputs(engine.update_snapshot())
        elif not (previous and previous.records.read == engine.records_read):
            provisional_engine = copy.deepcopy(engine)
            deque(provisional_engine.flush_buffer(), 0)
            _inherit_snapshot(provisional_engine, previous)
            deque(provisional_engine.take_snapshot(), 0)
            self._provisional_engine = provisional_engine if provisional_engine.snapshot else None
        checkpoint = self._get_current_checkpoint()
        return checkpoint if checkpoint.engine.snapshot else None

    def _compute_dense_centers(self) -> tuple[Ints, Floats]:
        """Return the sorted cluster ids, and the mean of each one's sampled records in the dense encoding."""
        if (checkpoint := self._prepare_prediction()) is None:
            raise InputError("nothing has been learned yet")
        engine = checkpoint.engine
        assert engine.learner and engine.snapshot
        sampled = engine.learner.build_snapshot_input()
        labels = engine.snapshot.label_points(sampled.points, lambda: sampled.placement)[0]
        return compute_group_centers(sampled.points.vectors, sampled.sample.weights, labels)

    def _iter_dense_vectors(self, X: Any) -> Iterator[Matrix]:
        """Yield the records of `X` in the dense encoding, in chunks. An invalid record is NaN."""
        checkpoint = self._get_current_checkpoint()
        assert checkpoint.engine.learner
        for batch in read_batches([X], checkpoint, self._read_settings):
            prepared = checkpoint.engine.learner.prepare_batch(batch, learn=False)
            vectors = np.full((len(batch), prepared.points.vectors.shape[1]), np.nan)
            vectors[prepared.valid_rows] = prepared.points.vectors
            yield vectors


def _inherit_snapshot(engine: Engine, snapshot: Snapshot | None) -> None:
    """Make a provisional `snapshot` the predecessor of the engine's first, which then continues its ids."""
    if snapshot is None or engine.snapshot or not engine.learner or engine.learner.kind.name != snapshot.kind:
        return
    # Log templates and a model's own partition have the model's ids, which need no predecessor.
    if snapshot.kind != "logs" and not engine.config.uses_model_partition:
        engine.snapshot = snapshot


def _copy_record(x: Any) -> Any:
    """Return a record that later changes of `x` do not affect."""
    if isinstance(x, str | bytes):
        return x
    if isinstance(x, Mapping) or hasattr(x, "items"):
        return dict(x.items())
    if isinstance(x, np.ndarray) and x.ndim == 1:
        return x.tolist()
    if isinstance(x, list | tuple):
        return list(x)
    shape = f" of shape {x.shape}" if hasattr(x, "shape") else ""
    raise InputError(f"x must be a dict, a vector or a text, got a {type(x).__name__}{shape}")
