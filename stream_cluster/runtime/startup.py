"""Assemble a runner: open the sources, lock and load the state, open the outputs, choose the executor."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from stream_cluster.engine.engine import Engine
from stream_cluster.errors import SettingsError
from stream_cluster.runtime.clock import Clock, WallClock
from stream_cluster.runtime.labeling import EncodedPointCache
from stream_cluster.runtime.listener import RunListener
from stream_cluster.runtime.local_executor import LocalExecutor
from stream_cluster.runtime.outputs import OutputWriter, check_output_targets
from stream_cluster.runtime.runner import Executor, Runner
from stream_cluster.runtime.sources import SourceSet
from stream_cluster.runtime.store import StateStore
from stream_cluster.settings import Settings
from stream_cluster.state.checkpoint import Checkpoint
from stream_cluster.state.directory import StateDirectory

PIPE_LOSS_WARNING = (
    "input gap: the previous run was interrupted while it read a pipe. What it had read after its last "
    "checkpoint is lost, unless the same data is piped again from its start"
)


@contextmanager
def open_runner(
    source_names: Sequence[object],
    settings: Settings,
    listener: RunListener | None = None,
    *,
    follow: bool = False,
    client: Any = None,
    create_clock: Callable[[Settings, Engine], Clock] | None = None,
) -> Iterator[Runner]:
    """Yield a runner that holds the state directory's lock and the open outputs until the block ends.

    `client` is a Dask client. `create_clock` replaces the wall clock; it receives the settings as merged
    with those of a saved state.
    """
    if settings.run.checkpoint_every and not settings.run.state:
        raise SettingsError("--checkpoint-every needs --state")
    source_set = SourceSet(source_names, settings, follow)
    check_output_targets(source_set)
    with ExitStack() as stack:
        directory = StateDirectory(settings.run.state) if settings.run.state else None
        saved_checkpoint = None
        if directory:
            stack.enter_context(directory.acquire_lock())
            saved_checkpoint = directory.load_checkpoint()
            directory.verify_backup()
        checkpoint = saved_checkpoint or Checkpoint(Engine(settings.model))
        engine = checkpoint.engine
        runner_state = checkpoint.runner_state
        if saved_checkpoint:
            settings.check_compatible(engine.config)
            settings = settings.merge_saved_values(engine.config, runner_state.read_options)
            engine.reconfigure(settings.model)
            source_set = SourceSet(source_names, settings, follow)
        runner_state.read_options = settings.read.get_remembered_values()

        saved_output_keys = set(runner_state.part_counts)
        outputs = stack.enter_context(OutputWriter(settings, runner_state, follow))
        if outputs.has_labeling_pass and not source_set.is_repeatable:
            outputs.open_spool()
        may_label_later = bool(directory) and outputs.has_final_labels and not follow
        engine.has_label_log = outputs.has_labeling_pass or may_label_later
        store = StateStore(directory, checkpoint)
        # A new output directory is registered at once, so that a restart recognizes its part files.
        has_new_outputs = saved_output_keys != set(runner_state.part_counts)
        if directory and runner_state.is_reading_pipe:
            directory.warnings.append(PIPE_LOSS_WARNING)
        runner_state.is_reading_pipe = not source_set.is_repeatable and any(
            isinstance(name, str | os.PathLike) for name in source_names
        )
        has_changes = has_new_outputs or runner_state.is_reading_pipe
        if directory and (not saved_checkpoint or directory.warnings or has_changes):
            store.write_checkpoint(engine, with_backup=saved_checkpoint is not None)

        executor = stack.enter_context(_open_executor(source_set, outputs, engine, client))
        clock = (
            create_clock(settings, engine)
            if create_clock
            else WallClock(settings, engine.records_read, follow)
        )
        yield Runner(engine, executor, clock, outputs, store, listener or RunListener())


@contextmanager
def _open_executor(
    source_set: SourceSet, outputs: OutputWriter, engine: Engine, client: Any
) -> Iterator[Executor]:
    options = source_set.settings.run
    if options.workers or options.scheduler or client is not None:
        from stream_cluster.runtime.distributed.coordinator import Coordinator

        with closing(Coordinator(source_set, outputs, client)) as coordinator:
            yield coordinator
    else:
        with closing(EncodedPointCache()) as point_cache:
            if outputs.has_labeling_pass and not options.state:  # the cache would not survive a restart
                engine.listeners.append(point_cache.cache_points)
            yield LocalExecutor(source_set, outputs, point_cache)
