"""Compare two inputs, or a state and an input. One model learns both, so that their clusters correspond."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import IO, Any

import numpy as np

from stream_cluster.core.arrays import concatenate_tables
from stream_cluster.engine.engine import Engine
from stream_cluster.engine.outputs import EngineOutput, Notice, Rejection
from stream_cluster.engine.stores.index_view import follow_merges
from stream_cluster.engine.stores.stream_stores import StreamStores
from stream_cluster.errors import InputError
from stream_cluster.runtime.listener import RunListener
from stream_cluster.runtime.sources import SourceSet
from stream_cluster.settings import Settings
from stream_cluster.snapshot.counts import Series
from stream_cluster.state.checkpoint import Checkpoint
from stream_cluster.state.diff_changes import (
    MIN_EXPECTED_RECORDS,
    WindowComparison,
    build_diff,
    compare_facets,
    compare_series,
)
from stream_cluster.state.queries import RecordFilter
from stream_cluster.state.view import SavedState, StateView, build_view
from stream_connectors import Batch, read_all
from stream_connectors.formats import spool

MIN_EXPECTED_RECORDS_IN_INPUT = 0.25
"""Two inputs are usually two runs of one program, where even one missing line is a change."""


def compare_inputs(
    sides: tuple[str | SavedState, str | SavedState],
    settings: Settings,
    services: tuple[str, ...],
    listener: RunListener,
) -> dict[str, Any]:
    """Return the diff from the first of `sides` to the second. One may be a state, which is not changed."""
    saved_state = next((side for side in sides if isinstance(side, SavedState)), None)
    checkpoint = saved_state.checkpoint if saved_state else Checkpoint(Engine(settings.model))
    engine = checkpoint.engine
    saved_queries = saved_state and saved_state.view.queries
    if saved_state:
        settings.check_compatible(engine.config)
        settings = settings.merge_saved_values(engine.config, checkpoint.runner_state.read_options)
    engine.reconfigure(replace(settings.model, keep_records=0))
    with ExitStack() as stack:
        # Pipes cannot be read twice, and files may grow meanwhile.
        spools = [
            None if isinstance(side, SavedState) else stack.enter_context(tempfile.TemporaryFile())
            for side in sides
        ]
        for side, file in zip(sides, spools, strict=True):
            if isinstance(side, str) and file:
                columns = engine.learner.initial_columns if engine.learner else ()
                source_set = SourceSet([side], settings, stream_columns=columns)
                _learn_input(engine, side, read_all(source_set.sources), file, listener)
        _report_outputs(engine.update_snapshot(), listener)
        if engine.snapshot is None:
            raise InputError(f"{sides[0]}, {sides[1]}: no record could be used")
        view = build_view(checkpoint)
        side_series = []
        for file in spools:
            if file:
                side_series.append(_count_labels(engine, file))
            elif saved_queries:
                series = saved_queries.counts.series
                side_series.append(series._replace(clusters=follow_merges(series.clusters, engine.snapshot)))
    counts = saved_queries.counts if saved_queries else None
    sampled_fraction = counts.sampled_fraction if counts and counts.estimated_until is not None else 1
    min_expected = MIN_EXPECTED_RECORDS if saved_state else MIN_EXPECTED_RECORDS_IN_INPUT
    comparison = _compare_sides(view, side_series, services)
    fields = comparison.fields
    if sampled_fraction < 1:
        fields = fields | {"exact": False, "notes": ["The state's counts are estimated from its sample."]}
        comparison = comparison._replace(sampled_fraction=sampled_fraction, facet_rows=[])
    return build_diff(view, comparison._replace(fields=fields, min_expected_records=min_expected))


def _learn_input(
    engine: Engine, name: str, batches: Iterator[Batch], file: IO[bytes], listener: RunListener
) -> None:
    first_row = engine.records_read
    for batch in batches:
        _report_outputs(map(Notice, batch.notes), listener)
        if len(batch):
            spool.write_batch(file, batch)
            _report_outputs(engine.feed_batch(batch), listener)
            listener.on_progress("Learning", engine.records_read, batch.progress)
    if engine.records_read == first_row:
        raise InputError(f"{name}: there are no records")


def _report_outputs(outputs: Iterable[EngineOutput], listener: RunListener) -> None:
    for output in outputs:
        if isinstance(output, Notice):
            listener.on_notice(output.text)
        elif isinstance(output, Rejection):
            listener.on_rejection(output)


def _count_labels(engine: Engine, file: IO[bytes]) -> Series:
    stores = StreamStores()
    row_count = 0
    for batch in spool.read_batches(file):
        engine.label_batch(batch, row_count, stores)
        row_count += len(batch)
    return stores.copy_counts().series


def _compare_sides(view: StateView, side_series: list[Series], services: tuple[str, ...]) -> WindowComparison:
    assert view.queries and view.index
    series = concatenate_tables(*side_series)
    series = series._replace(
        clusters=np.array(list(map(view.overrides.resolve_cluster_id, series.clusters.tolist())), np.int64),
        services=view.index.shorten_names(series.services),
    )
    counts = series.counts * view.queries.select_rows(
        RecordFilter(services=services), series.clusters, series.services, series.levels
    )
    before = counts * (np.arange(len(counts)) < len(side_series[0].counts))
    after = counts - before
    fields = {
        "since": int(before.sum()),
        "basis": "inputs",
        "baseline": 0,
        "read": int(counts.sum()),
        "record_time": None,
        "exact": True,
        "notes": [],
    }
    return WindowComparison(
        compare_series(series, before, after, before),
        baseline_total=int(before.sum()),
        current_total=int(after.sum()),
        sampled_fraction=1,
        has_exact_bounds=view.index.aliases is not None,
        created_ids=set(),
        facet_rows=compare_facets(series, before, after),
        fields=fields,
    )
