"""The executor that reads the input in this process."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing

from stream_cluster.engine.engine import Engine
from stream_cluster.runtime.labeling import EncodedPointCache, label_batches
from stream_cluster.runtime.outputs import OutputWriter
from stream_cluster.runtime.runner import Runner
from stream_cluster.runtime.sources import SourceSet
from stream_cluster.snapshot.result import Snapshot
from stream_cluster.state.checkpoint import LabelingProgress
from stream_connectors import read_all
from stream_connectors.formats import spool

PIPE_DRAIN_TIMEOUT_SECONDS = 2.0


class LocalExecutor:
    def __init__(
        self, source_set: SourceSet, outputs: OutputWriter, point_cache: EncodedPointCache | None = None
    ) -> None:
        self.source_set = source_set
        self.outputs = outputs
        self.point_cache = point_cache

    def learn_records(self, runner: Runner) -> Generator[Snapshot | None]:
        batches = read_all(self.source_set.sources, runner.engine.positions, follow=self.source_set.follow)
        drain_deadline = 0.0
        # Labels on arrival must not wait for a slow pipe. Any other result must not depend on its pauses.
        is_live_pipe = self.source_set.settings.model.on_arrival and not (
            self.source_set.follow or self.source_set.is_repeatable
        )
        with closing(self.source_set.prefetch_batches(batches)) as prefetched:
            for batch in prefetched:
                if batch is not None and batch.partition:
                    yield from runner.process_batch(batch)
                # A batch without a partition signals that every source is at its end for now.
                is_idle = not batch if is_live_pipe else batch is not None and not batch.partition
                yield from runner.poll_clock(is_idle)
                yield None
                if not runner.stop_event.is_set():
                    continue
                # Batches that were prefetched from a pipe cannot be read again after a restart.
                drain_deadline = drain_deadline or time.monotonic() + PIPE_DRAIN_TIMEOUT_SECONDS
                if self.source_set.is_repeatable or is_idle:
                    return
                if time.monotonic() > drain_deadline:
                    runner.listener.on_warning(
                        "input gap: stopping while the pipe delivers; its rest is lost"
                    )
                    return

    def label_records(self, engine: Engine, progress: LabelingProgress) -> Iterator[None]:
        spool_file = (self.point_cache and self.point_cache.file) or self.outputs.spool
        batches = (
            spool.read_batches(spool_file)
            if spool_file
            else read_all(self.source_set.sources, progress.positions, until=engine.positions)
        )
        overrides = self.outputs.runner_state.overrides
        with closing(self.source_set.prefetch_batches(batches)) as prefetched:
            for _, labels in label_batches(engine, overrides, prefetched, progress, is_learned=True):
                self.outputs.write_labels(labels)
                yield
