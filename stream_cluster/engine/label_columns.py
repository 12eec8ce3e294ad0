"""The optional columns of the labels, which `--label-columns` selects."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Ints
from stream_cluster.engine.learner import Learner, PreparedBatch
from stream_cluster.engine.record_adapter import format_records
from stream_cluster.engine.stores.index_view import shorten_paths
from stream_cluster.engine.stores.stream_stores import LabeledRecords
from stream_cluster.kinds.attributes import LEVELS, TemplateModel
from stream_cluster.snapshot.counts import MAX_ABSOLUTE_SECONDS
from stream_cluster.snapshot.result import Snapshot


class LabelColumns:
    """Builds the columns for the valid records of one batch, whose cluster ids are `clusters`."""

    def __init__(
        self, learner: Learner, snapshot: Snapshot | None, prepared: PreparedBatch, clusters: Ints
    ) -> None:
        self.learner = learner
        self.snapshot = snapshot
        self.prepared = prepared
        self.clusters = clusters

    def build_column(self, name: str) -> pa.Array:
        builders: dict[str, Callable[[], pa.Array]] = {
            "source": lambda: pa.repeat(self._labeled.source, len(self.clusters)),
            "service": self._build_services,
            "time": self._build_times,
            "level": self._build_levels,
            "name": lambda: pa.nulls(len(self.clusters), pa.string()),  # the overrides supply it
            "template": self._build_templates,
            "values": self._build_values,
            "text": self._build_texts,
        }
        return builders[name]()

    @cached_property
    def _labeled(self) -> LabeledRecords:
        return self.learner.build_labeled_records(self.prepared, 0, self.clusters)

    @cached_property
    def _template_texts(self) -> tuple[Ints, list[str]]:
        """Each record's index in the texts of the model's templates, or -1."""
        model = self.learner.model
        if not isinstance(model, TemplateModel):
            return np.full(len(self.clusters), -1), []
        text_by_id = model.get_templates()
        ids, indices = np.unique(self.learner.model.place(self.prepared.points).ids, return_inverse=True)
        known_mask = np.array([template_id in text_by_id for template_id in ids.tolist()], np.bool_)
        texts = [text_by_id[template_id] for template_id in ids[known_mask].tolist()]
        return np.where(known_mask, np.cumsum(known_mask) - 1, -1)[indices], texts

    def _build_services(self) -> pa.Array:
        source = self._labeled.source
        known_names = [source, *self.learner.record_index.source_runs.names]
        default_name = shorten_paths(known_names).get(source, source)
        if (services := self._labeled.attributes.services) is None:
            return pa.repeat(default_name, len(self.clusters))
        names = pa.array([name or default_name for name in (*services.names, "")], pa.string())
        return names.take(services.indices % len(names))

    def _build_texts(self) -> pa.Array:
        prepared = self.prepared
        return pa.array(
            format_records(prepared.batch.records, prepared.valid_rows, self.learner.config.ignore),
            pa.string(),
        )

    def _build_times(self) -> pa.Array:
        times = np.full(len(self.clusters), np.nan) if self._labeled.times is None else self._labeled.times
        valid_mask = np.abs(times) < MAX_ABSOLUTE_SECONDS
        microseconds = np.rint(np.where(valid_mask, times, 0) * 1e6).astype(np.int64)
        return pa.array(microseconds, pa.timestamp("us", "UTC"), mask=~valid_mask)

    def _build_levels(self) -> pa.Array:
        levels = self._labeled.attributes.levels
        return pa.array(LEVELS).take(np.zeros(len(self.clusters), np.int64) if levels is None else levels)

    def _build_templates(self) -> pa.Array:
        """A template that is newer than the snapshot is rendered from its record."""
        clusters = self.snapshot.clusters if self.snapshot else []
        texts = {cluster.id: cluster.get("template", cluster.description) for cluster in clusters}
        ids, first_indices, indices = np.unique(self.clusters, return_index=True, return_inverse=True)
        for cluster_id, index in zip(ids.tolist(), first_indices.tolist(), strict=True):
            if (
                cluster_id >= 0
                and cluster_id not in texts
                and (text_index := self._template_texts[0][index]) >= 0
            ):
                line = self.learner.encoder.get_lines(self.prepared.points)[index : index + 1]
                texts[cluster_id] = self.learner.encoder.format_template(
                    self._template_texts[1][text_index], line
                )
        return pa.array([texts.get(cluster_id) for cluster_id in ids.tolist()], pa.string()).take(indices)

    def _build_values(self) -> pa.Array:
        list_type = pa.list_(pa.string())
        if not isinstance(self.learner.model, TemplateModel):
            return pa.nulls(len(self.clusters), list_type)
        encoder = self.learner.encoder
        lists = encoder.split_values(encoder.get_lines(self.prepared.points), *self._template_texts)
        try:
            return lists.cast(list_type)
        except pa.ArrowInvalid:  # invalid UTF-8
            rows = lists.to_pylist()
            return pa.array(
                [row and [value.decode(errors="replace") for value in row] for row in rows], list_type
            )
