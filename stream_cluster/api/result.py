"""The result of `cluster` and `load`: a snapshot that has labels, predicts, and can be saved."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from numpy.typing import NDArray

from stream_cluster.api.prediction import (
    LabelColumn,
    convert_label_column,
    label_records,
    read_batches,
    require_sources,
)
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.errors import StateError
from stream_cluster.pipeline import LoggingListener, name_keywords_in_errors
from stream_cluster.report.notebook import NotebookSnapshot
from stream_cluster.state.checkpoint import Checkpoint
from stream_cluster.state.directory import StateDirectory
from stream_cluster.state.view import build_view

SAVE_MARKER_NAME = "saved-result"
"""Lists the checkpoints that `save` wrote. While they are the only ones, `save` may replace them."""


class ClusterResult(NotebookSnapshot):
    """A snapshot with the model behind it."""

    _checkpoint: Checkpoint
    _label_arrays: tuple[Ints, Floats] | None
    _has_progress_bar: bool

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, label_rows: pa.Table | None = None, has_progress_bar: bool = True
    ) -> Self:
        """The engine of `checkpoint` must have a snapshot, and must not learn afterwards."""
        snapshot = build_view(checkpoint).snapshot
        assert snapshot
        result = cls(**{field.name: getattr(snapshot, field.name) for field in fields(snapshot)})
        label_arrays = None
        if label_rows is not None:
            label_arrays = (
                convert_label_column(label_rows["cluster"].chunks, "cluster"),
                convert_label_column(label_rows["score"].chunks, "score"),
            )
        vars(result).update(
            _checkpoint=checkpoint, _label_arrays=label_arrays, _has_progress_bar=has_progress_bar
        )
        return result

    @property
    def labels(self) -> Ints:
        """Each record's cluster id, in input order. Noise and invalid or empty records have -1."""
        return self._get_label_arrays()[0]

    @property
    def scores(self) -> Floats:
        """Each record's anomaly score, in input order. Invalid or empty records have NaN."""
        return self._get_label_arrays()[1]

    def predict(self, *sources: object) -> Ints:
        """Return the `labels` of other records. Nothing is learned."""
        return self._label_sources(sources, "cluster")

    def predict_scores(self, *sources: object) -> Floats:
        """Return the `scores` of other records. Nothing is learned."""
        return self._label_sources(sources, "score")

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a state directory, which `load` and the commands open.

        An earlier saved result is replaced. A state that a run has written is replaced only with `overwrite`.
        """
        directory = StateDirectory(path)
        marker_path = directory.path / SAVE_MARKER_NAME
        # The output files of the run stay with its own state directory.
        runner_state = replace(
            self._checkpoint.runner_state, part_counts={}, output_signatures={}, spooled_bytes=0
        )
        with name_keywords_in_errors(), directory.acquire_lock():
            saved_names = marker_path.read_text() if marker_path.exists() else ""
            if _list_checkpoint_names(directory.path) not in ("", saved_names) and not overwrite:
                raise StateError(f"{directory.path} holds the state of a run; overwrite=True replaces it")
            directory.save_checkpoint(replace(self._checkpoint, runner_state=runner_state), with_backup=True)
            directory.update_overrides(runner_state.overrides, lambda _: runner_state.overrides)
            marker_path.write_text(_list_checkpoint_names(directory.path))

    def _label_sources(self, sources: tuple[object, ...], column: LabelColumn) -> NDArray[Any]:
        listener = LoggingListener(self._has_progress_bar)
        with name_keywords_in_errors(), listener.progress_bar.show_bar():
            require_sources(sources)
            return label_records(self._checkpoint, read_batches(sources, self._checkpoint), listener, column)

    def _get_label_arrays(self) -> tuple[Ints, Floats]:
        if self._label_arrays is None:
            raise AttributeError("only the result of cluster() has labels and scores: call predict(data)")
        return self._label_arrays


def _list_checkpoint_names(directory: Path) -> str:
    return "\n".join(sorted(path.name for path in directory.glob("checkpoint-*")))
