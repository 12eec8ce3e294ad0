"""Cluster a finite input in one call, and open a saved result."""

import os
import tempfile
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from stream_cluster.api.prediction import require_sources
from stream_cluster.api.result import ClusterResult
from stream_cluster.pipeline import LoggingListener, name_keywords_in_errors, write_run_report
from stream_cluster.runtime.outputs import check_output_targets
from stream_cluster.runtime.sources import SourceSet, build_read_options
from stream_cluster.runtime.startup import open_runner
from stream_cluster.settings import Settings
from stream_cluster.state.checkpoint import Checkpoint
from stream_cluster.state.view import SavedState
from stream_connectors import Source
from stream_connectors.formats.memory import MemorySource
from stream_connectors.sinks import open_sink


def cluster(*sources: object, client: Any = None, progress: bool = True, **options: Any) -> ClusterResult:
    """Cluster `sources` as `stream-cluster run` does. They and the keywords are those of `Pipeline`.

    >>> result = cluster([{"x": x} for x in (1.0, 1.1, 1.2, 9.0, 9.1)], k=2)
    >>> result.labels.tolist(), result.predict([{"x": 9.05}]).tolist()
    ([0, 0, 0, 1, 1], [1])
    """
    listener = LoggingListener(progress)
    with (
        name_keywords_in_errors(),
        listener.progress_bar.show_bar(),
        tempfile.TemporaryDirectory() as directory,
    ):
        require_sources(sources)
        settings = Settings.from_options(**options)
        if settings.run.labels:
            check_output_targets(SourceSet(sources, settings))
        row_count = None
        if settings.run.state and not any(isinstance(s, str | os.PathLike | Source) for s in sources):
            sources, row_count = _materialize_sources(sources, settings)

        # The labels pass through a file, as the command's do, so that workers and resuming apply to them.
        labels_path = Path(directory, "labels.parquet")
        run_settings = replace(settings, run=replace(settings.run, labels=str(labels_path)))
        with open_runner(sources, run_settings, listener, client=client) as runner:
            deque(runner.run_to_completion(), 0)
            write_run_report(runner, sources)
            checkpoint = Checkpoint(runner.engine, runner.store.runner_state, runner.store.history)
        runner.engine.listeners.clear()
        with pq.ParquetFile(labels_path) as labels_file:
            label_rows = labels_file.read(None if settings.run.labels else ["cluster", "score"])
        if settings.run.labels:
            with open_sink(settings.run.labels, settings.read.kafka_config) as write_batch:
                for records in label_rows.to_batches():
                    write_batch(records)
        if row_count is not None:  # labels on arrival cover the earlier runs too
            label_rows = label_rows.slice(max(len(label_rows) - row_count, 0))
        return ClusterResult.from_checkpoint(checkpoint, label_rows, progress)


def load(path: str | os.PathLike[str], *, progress: bool = True) -> ClusterResult:
    """Open the directory of `ClusterResult.save`, or any state directory, even that of a running daemon."""
    with name_keywords_in_errors():
        saved_state = SavedState(os.fspath(path)).refresh_snapshot()
    listener = LoggingListener()
    for warning in saved_state.state_directory.warnings:
        listener.on_warning(warning)
    return ClusterResult.from_checkpoint(saved_state.checkpoint, None, progress)


def _materialize_sources(sources: tuple[object, ...], settings: Settings) -> tuple[tuple[object, ...], int]:
    """Return each source as a list of batches, and their row count, which a state's counts do not give."""
    read_options = build_read_options(settings)
    batch_lists: list[list[pa.RecordBatch]] = [
        list(MemorySource(source, read_options).iter_records()) for source in sources
    ]
    return tuple(batch_lists), sum(len(records) for batches in batch_lists for records in batches)
