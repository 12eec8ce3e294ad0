"""Stream the input records that belong to chosen clusters of a saved state, which learns nothing."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Bools
from stream_cluster.engine.engine import Engine
from stream_cluster.engine.outputs import iter_rejections
from stream_cluster.kinds.attributes import parse_level
from stream_cluster.runtime.labeling import check_model_columns
from stream_cluster.runtime.listener import RunListener
from stream_cluster.runtime.original_text import OriginalText
from stream_cluster.runtime.sources import SourceSet
from stream_cluster.settings import Settings
from stream_cluster.state.view import SavedState, StateView
from stream_connectors import Batch, read_all


class RecordSelection(NamedTuple):
    """A record matches any of the first three that are given, and also `level`."""

    cluster_ids: Sequence[int] = ()
    is_new: bool = False
    max_cluster_size: int | None = None
    level: str | None = None


def filter_sources(
    saved_state: SavedState,
    source_names: Sequence[str],
    settings: Settings,
    selection: RecordSelection,
    listener: RunListener,
) -> Iterator[bytes]:
    """Yield the text of the matching records of each batch, as soon as it has been read."""
    engine = saved_state.checkpoint.engine
    runner_state = saved_state.checkpoint.runner_state
    settings = settings.merge_saved_values(engine.config, runner_state.read_options)
    engine.reconfigure(replace(settings.model, weight=None, id=None))
    matcher = _RecordMatcher(engine, saved_state.view, selection, listener)
    with ExitStack() as stack:
        original_text = stack.enter_context(closing(OriginalText(runner_state.columns)))
        names = list(map(original_text.open_input, source_names))
        source_set = SourceSet(names, settings, model_columns=runner_state.columns)
        for batch in stack.enter_context(closing(source_set.prefetch_batches(read_all(source_set.sources)))):
            for notice in batch.notes if batch is not None else ():
                listener.on_notice(notice)
            if batch:
                if not matcher.row_count:
                    check_model_columns(batch, runner_state.columns, settings.model, None, listener)
                yield original_text.format_records(batch, np.flatnonzero(matcher.match_records(batch)))


class _RecordMatcher:
    def __init__(
        self, engine: Engine, view: StateView, selection: RecordSelection, listener: RunListener
    ) -> None:
        assert view.snapshot and view.queries
        self.engine = engine
        self.overrides = view.overrides
        self.listener = listener
        self.row_count = 0
        self.min_level = parse_level(selection.level) if selection.level else 0
        max_size = selection.max_cluster_size
        self.includes_new = selection.is_new or max_size is not None
        self.cluster_ids = list(map(view.queries.resolve_cluster_id, selection.cluster_ids))
        self.cluster_ids += [
            c.id for c in view.snapshot.clusters if max_size is not None and c.size <= max_size
        ]
        self.anomaly_threshold = view.snapshot.tracking_state.anomaly_threshold

    def match_records(self, batch: Batch) -> Bools:
        """Return a mask of the records of `batch`. A rejected record fits no cluster."""
        learner = self.engine.learner
        assert learner
        prepared = learner.prepare_batch(batch, learn=False)
        for rejection in iter_rejections(prepared, self.row_count):
            self.listener.on_rejection(rejection)
        self.row_count += len(batch)
        labels = self.overrides.apply_to_labels(self.engine.label_prepared_batch(prepared))
        labels = labels.take(prepared.valid_rows)
        clusters = labels["cluster"].to_numpy()
        valid_mask = np.isin(clusters, self.cluster_ids) | (not (self.cluster_ids or self.includes_new))
        if self.includes_new:
            valid_mask |= clusters < 0
            if not learner.has_templates:  # the nearest cluster may be far away
                valid_mask |= labels["score"].to_numpy() > self.anomaly_threshold
        if self.min_level:
            levels = learner.build_labeled_records(prepared, 0, clusters).attributes.levels
            valid_mask &= False if levels is None else levels >= self.min_level
        mask = np.zeros(len(batch), np.bool_)
        mask[prepared.valid_rows] = valid_mask
        mask[[reject.at for reject in prepared.rejects]] = self.includes_new and not self.min_level
        return mask
