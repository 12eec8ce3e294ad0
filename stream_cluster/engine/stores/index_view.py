"""An immutable view of the stores, which a snapshot's cluster ids turn into counts and records."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_cluster.core.arrays import Floats, Ints, select_rows
from stream_cluster.core.points import Placement, VectorPoints, find_sorted_indices
from stream_cluster.engine.stores.estimation import SampledRecords, add_estimates
from stream_cluster.engine.stores.stream_stores import RetainedRecords, translate_ids
from stream_cluster.kinds.attributes import LEVELS
from stream_cluster.snapshot.counts import Counts
from stream_cluster.snapshot.result import Snapshot


class RecordTable(NamedTuple):
    """Records with parallel arrays of their attributes. The object arrays hold strings."""

    records: pa.RecordBatch
    rows: Ints
    clusters: Ints
    times: Floats
    services: NDArray[Any]
    levels: Ints
    facets: NDArray[Any]
    sources: NDArray[Any]
    lines: Ints


@dataclass(frozen=True)
class IndexView:
    stored_counts: Counts
    load_records: Callable[[], RetainedRecords | None]
    load_sample: Callable[[], SampledRecords] | None
    """Returns the sampled records that the stores have not counted. None if they have counted all."""
    uncounted_count: int
    aliases: Ints | None
    """The merged template ids and their targets. None if the stores hold a snapshot's ids, not a model's."""
    has_decay: bool
    keeps_records: bool
    time_column: str | None

    @cached_property
    def retained_records(self) -> RetainedRecords | None:
        return self.load_records()

    def resolve_counts(self, snapshot: Snapshot) -> Counts:
        """Return the counts by the ids of `snapshot`, with estimates for the uncounted records."""
        counts = self.stored_counts.with_clusters(self._resolve_clusters(snapshot))
        if self.load_sample:
            sample, clusters = _label_sample(self.load_sample(), snapshot)
            missing_count = min(self.uncounted_count, snapshot.records.clustered + snapshot.records.noise)
            counts = add_estimates(counts, sample, clusters, snapshot, missing_count, self.has_decay)
        return replace(
            counts, series=counts.series._replace(services=self.shorten_names(counts.series.services))
        )

    def iter_record_tables(self, snapshot: Snapshot) -> Iterator[RecordTable]:
        """Yield the retained records, and the sampled ones of the rows that were not counted."""
        if self.retained_records:
            records, entries, source_names = self.retained_records
            series = self.stored_counts.series._replace(clusters=self._resolve_clusters(snapshot))
            series = series._replace(services=self.shorten_names(series.services))
            clusters, services, levels, facets, *_ = select_rows(series, entries.series)
            sources = np.array(source_names, object)[entries.sources]
            yield RecordTable(
                records,
                entries.rows,
                clusters,
                entries.times,
                services,
                levels,
                facets,
                sources,
                entries.lines,
            )
        if self.load_sample and self.keeps_records:
            sample, clusters = _label_sample(self.load_sample(), snapshot)
            level_pairs = np.array(
                [(c.id, LEVELS.index(c.get("level"))) for c in snapshot.clusters], np.int64
            )
            yield RecordTable(
                sample.records,
                sample.rows,
                clusters,
                sample.times,
                self.shorten_names(sample.services),
                translate_ids(clusters, level_pairs.reshape(-1, 2), 0),
                np.full(len(clusters), "", object),
                sample.sources,
                np.zeros(len(clusters), np.int64),
            )

    @cached_property
    def _short_names(self) -> dict[str, str]:
        sampled_names = self.load_sample().services.tolist() if self.load_sample else []
        return shorten_paths({*self.stored_counts.series.services.tolist(), *sampled_names})

    def shorten_names(self, names: NDArray[Any]) -> NDArray[Any]:
        return np.array([self._short_names.get(name, name) for name in names.tolist()], object)

    def _resolve_clusters(self, snapshot: Snapshot) -> Ints:
        ids = self.stored_counts.series.clusters
        if self.aliases is None:
            return follow_merges(ids, snapshot)
        placement = Placement(translate_ids(ids, self.aliases), np.zeros(len(ids)))
        return snapshot.label_points(VectorPoints(np.empty((len(ids), 0))), lambda: placement)[0]


def follow_merges(ids: Ints, snapshot: Snapshot) -> Ints:
    """Replace the ids of earlier snapshots that have merged into another cluster."""
    active_ids = {cluster.id for cluster in snapshot.clusters}
    targets = {source: cluster.id for cluster in snapshot.clusters for source in cluster.get("merged", ())}
    for event in reversed(snapshot.history):
        if event.type == "merged":
            target, *sources = event.clusters
            targets |= {source: targets.get(target, target) for source in sources if source not in active_ids}
    return translate_ids(ids, np.array(list(targets.items()), np.int64).reshape(-1, 2))


def shorten_paths(names: Iterable[str]) -> dict[str, str]:
    """Map each absolute path among `names` to its shortest suffix that no other has."""
    parts_by_name = {name: PurePosixPath(name).parts for name in names if name.startswith("/")}
    suffix_counts = Counter(parts[start:] for parts in parts_by_name.values() for start in range(len(parts)))
    return {
        name: next(
            (
                "/".join(parts[start:])
                for start in range(len(parts) - 1, 0, -1)
                if suffix_counts[parts[start:]] == 1
            ),
            name,
        )
        for name, parts in parts_by_name.items()
    }


def _label_sample(sample: SampledRecords, snapshot: Snapshot) -> tuple[SampledRecords, Ints]:
    """Return the sampled records that `snapshot` has labeled, and their labels."""
    state = snapshot.tracking_state
    indices = find_sorted_indices(state.rows, sample.rows)
    labeled = np.flatnonzero(indices >= 0)
    arrays: tuple[Any, ...] = sample[1:]
    labeled_sample = SampledRecords(sample.records.take(labeled), *(array[labeled] for array in arrays))
    return labeled_sample, state.labels[indices[labeled]]
