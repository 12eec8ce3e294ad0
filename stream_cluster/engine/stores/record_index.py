"""Keep a learner's stores: feed them as it learns, merge those of forks, and add their figures to snapshots.

A template model gives each record its final cluster at once, so its records are always counted. Those of
other models are counted when they are labeled, and estimated from the sample otherwise.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import cache, partial

import numpy as np

from stream_cluster.core.arrays import Ints
from stream_cluster.core.points import Points, Sample
from stream_cluster.core.schema import stored
from stream_cluster.engine.reservoir import ReservoirSampler
from stream_cluster.engine.stores.estimation import SampledRecords, SourceRuns
from stream_cluster.engine.stores.index_view import IndexView
from stream_cluster.engine.stores.stream_stores import LabeledRecords, StreamStores
from stream_cluster.engine.stores.timezones import find_nearest_timezone
from stream_cluster.engine.stores.value_sketch import ValueSketch
from stream_cluster.kinds.attributes import TemplateModel, read_categories
from stream_cluster.kinds.base import RecordEncoder
from stream_cluster.online.model import OnlineModel
from stream_cluster.settings import ModelConfig
from stream_cluster.snapshot.activity import apply_counts
from stream_cluster.snapshot.result import AttributeDict, Snapshot

MIN_RECORDS_TO_COUNT_VALUES = 1 << 16
"""Until then lines stay queued, since most templates are still being generalized."""
MAX_SOURCE_RUNS = 4096
"""Above this, the runs without a sampled record are dropped."""


@stored("stores.record_index")
class RecordIndex:
    def __init__(self) -> None:
        self.stores = StreamStores()
        self.source_runs = SourceRuns()
        self.value_sketch = ValueSketch()

    def add_template_records(self, labeled: LabeledRecords, encoder: RecordEncoder, points: Points) -> None:
        weights = self.stores.add_records(labeled, encoder.config.keep_records)
        self.value_sketch.add_lines(encoder.get_lines(points), labeled.rows, labeled.clusters, weights)

    def run_maintenance(self, model: OnlineModel, encoder: RecordEncoder, sampler: ReservoirSampler) -> None:
        """Do the work that depends on the model. Call it at fixed record counts."""
        if len(self.source_runs.names) > MAX_SOURCE_RUNS:
            self.source_runs.drop_unused_runs(sampler.get_sample().rows)
        if isinstance(model, TemplateModel):
            aliases = model.get_aliases()
            self.stores.replace_clusters(aliases)
            if self.stores.record_count >= MIN_RECORDS_TO_COUNT_VALUES:
                self.value_sketch.count_pending(model.get_templates(), aliases, encoder.split_values)

    def merge_fork(
        self,
        model: OnlineModel,
        other: RecordIndex,
        other_model: OnlineModel,
        encoder: RecordEncoder,
        row_offset: int,
    ) -> None:
        """Merge a fork's model into `model`, and its index into this one. `encoder` is the fork's."""
        self.source_runs.merge_runs(other.source_runs, row_offset)
        if not (isinstance(model, TemplateModel) and isinstance(other_model, TemplateModel)):
            model.merge(other_model)
            return
        other.stores.replace_clusters(aliases := other_model.get_aliases())
        other.value_sketch.count_pending(other_model.get_templates(), aliases, encoder.split_values)
        other.stores.replace_clusters(model.merge_templates(other_model), default_id=-1)
        self.stores.merge_stores(other.stores, row_offset, encoder.config.keep_records)
        self.value_sketch.merge_sketch(other.value_sketch)

    def create_view(
        self,
        stores: StreamStores,
        model: OnlineModel,
        config: ModelConfig,
        sample: Sample | None,
        records_learned: int,
    ) -> IndexView:
        """`sample` supplies those of the `records_learned` that `stores` have not counted."""
        load_sample = None
        if sample and stores.record_count < records_learned:
            bounds = np.array(stores.row_ranges, np.int64).ravel()
            indices = np.flatnonzero(np.searchsorted(bounds, sample.rows, "right") % 2 == 0)
            sources = self.source_runs.find_sources(sample.rows[indices])
            load_sample = cache(partial(_select_sampled_records, sample, indices, sources, config.service))
        return IndexView(
            stores.copy_counts(),
            stores.create_record_loader(config.keep_records),
            load_sample,
            records_learned - stores.record_count,
            model.get_aliases() if isinstance(model, TemplateModel) else None,
            config.half_life is not None,
            config.keep_records > 0,
            config.time,
        )

    def extend_snapshot_task(
        self,
        task: Callable[..., Snapshot],
        previous: Snapshot | None,
        model: OnlineModel,
        encoder: RecordEncoder,
        sample: Sample,
        records_learned: int,
    ) -> Callable[..., Snapshot]:
        """Return a task whose snapshot also has the fields and events that come from the stores."""
        is_template_model = isinstance(model, TemplateModel)
        # Labels on arrival come from older snapshots, so they do not describe the clusters of this one.
        stores = self.stores if is_template_model else StreamStores()
        view = self.create_view(stores, model, encoder.config, sample, records_learned)
        text_by_id = model.get_templates() if isinstance(model, TemplateModel) else {}
        sketch = self.value_sketch.copy_sketch()

        def build_snapshot(**arguments: object) -> Snapshot:
            snapshot = task(**arguments)
            counts = view.resolve_counts(snapshot)
            snapshot = apply_counts(snapshot, previous, counts, is_template_model, view.has_decay)
            if counts.time_range and (
                zone := find_nearest_timezone(
                    sample.records, sample.times, counts.time_range[1], view.time_column
                )
            ):
                utc_offset = int((zone.utcoffset(None) or timedelta()).total_seconds())
                snapshot = replace(snapshot, details=snapshot.details | {"utc_offset": utc_offset})
            if view.aliases is None:
                return snapshot
            sketch.count_pending(text_by_id, view.aliases, encoder.split_values)
            return _apply_value_counts(snapshot, sketch, text_by_id)

        return build_snapshot


def _select_sampled_records(
    sample: Sample, indices: Ints, sources: np.ndarray, service_column: str | None
) -> SampledRecords:
    records = sample.records.take(indices)
    services = sources
    if categories := read_categories(records, service_column):
        names = np.array([*categories.names, ""], object)[categories.indices]
        services = np.where(categories.indices >= 0, names, sources)
    return SampledRecords(records, sample.rows[indices], sample.times[indices], sources, services)


def _apply_value_counts(snapshot: Snapshot, sketch: ValueSketch, text_by_id: dict[int, str]) -> Snapshot:
    """Replace the sampled wildcard values of each cluster that is one template of the model."""
    template_ids = np.array(list(text_by_id), np.int64)
    cluster_ids = snapshot.to_stable_ids(snapshot.partition.get_clusters(template_ids)).tolist()
    texts_by_cluster: dict[int, list[str]] = {}
    for cluster_id, text in zip(cluster_ids, text_by_id.values(), strict=True):
        texts_by_cluster.setdefault(cluster_id, []).append(text)
    text_by_cluster = {key: texts[0] for key, texts in texts_by_cluster.items() if len(texts) == 1}
    descriptions = sketch.describe_wildcards(
        {text_by_cluster[c.id]: c.size for c in snapshot.clusters if c.id in text_by_cluster}
    )

    def update_cluster(cluster: AttributeDict) -> AttributeDict:
        counted = descriptions.get(text_by_cluster.get(cluster.id, ""), {})
        wildcards = [counted.get(index, (values, False)) for index, values in enumerate(cluster.wildcards)]
        cluster = AttributeDict(cluster, wildcards=[values for values, _ in wildcards])
        if not all(is_exact for _, is_exact in wildcards):
            cluster["estimated"] = [*cluster.get("estimated", ()), "wildcards"]
        return cluster

    return replace(snapshot, clusters=list(map(update_cluster, snapshot.clusters)))
