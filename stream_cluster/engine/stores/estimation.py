"""Estimate counts from the sample, for the records that no store has counted."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_cluster.core.arrays import Floats, Ints, concatenate_tables
from stream_cluster.core.schema import stored
from stream_cluster.kinds.attributes import LEVELS
from stream_cluster.snapshot.counts import MAX_ABSOLUTE_SECONDS, NO_TIME, Cells, Counts, Series, sum_by_index
from stream_cluster.snapshot.result import Snapshot
from stream_connectors.formats.timestamps import convert_to_epoch_seconds


class SampledRecords(NamedTuple):
    """Parallel arrays. The names are strings, empty where they are unknown."""

    records: pa.RecordBatch
    rows: Ints
    times: Floats
    sources: NDArray[Any]
    services: NDArray[Any]


@stored("stores.source_runs")
class SourceRuns:
    """The source of each range of stream rows, from which a sampled record gets its own."""

    def __init__(self) -> None:
        self.first_rows = [0]
        self.names = [""]

    def add_run(self, first_row: int, name: str) -> None:
        if name != self.names[-1]:
            self.first_rows.append(first_row)
            self.names.append(name)

    def merge_runs(self, other: SourceRuns, row_offset: int) -> None:
        for first_row, name in zip(other.first_rows, other.names, strict=True):
            self.add_run(first_row + row_offset, name)

    def find_sources(self, rows: Ints) -> NDArray[Any]:
        return np.array(self.names, object)[np.searchsorted(self.first_rows, rows, "right") - 1]

    def drop_unused_runs(self, rows: Ints) -> None:
        """Keep the first and the last run, and those that contain one of `rows`."""
        indices = np.union1d(np.searchsorted(self.first_rows, rows, "right") - 1, [0, len(self.names) - 1])
        self.first_rows = [self.first_rows[index] for index in indices]
        self.names = [self.names[index] for index in indices]


def add_estimates(
    counts: Counts,
    sample: SampledRecords,
    clusters: Ints,
    snapshot: Snapshot,
    missing_count: int,
    has_decay: bool,
) -> Counts:
    """Return `counts` with those of `missing_count` more records. `clusters` are the labels of `sample`."""
    is_complete = len(sample.rows) == missing_count
    # A state of format 1 lacks the sources, and the sample of a log has neither services nor levels.
    is_exact = is_complete and snapshot.kind != "logs" and bool((sample.sources != "").all())
    times = sample.times
    services = sample.services
    rows = sample.rows
    if is_complete:
        weights = np.ones(len(rows), np.int64)
    elif has_decay:  # the sample favors recent records, so each represents those since the previous one
        weights = np.diff(rows, prepend=rows[:1] - 1)
    else:
        missing_sizes = {cluster.id: cluster.size for cluster in snapshot.clusters} | {
            -1: snapshot.records.noise
        }
        for cluster_id, count in zip(
            counts.series.clusters.tolist(), counts.series.counts.tolist(), strict=True
        ):
            missing_sizes[cluster_id] = missing_sizes.get(cluster_id, 0) - count
        # A cluster that is too rare for the sample counts at its first record.
        sampled_ids = set(clusters.tolist())
        unsampled = [c for c in snapshot.clusters if c.id not in sampled_ids and missing_sizes[c.id] > 0]
        first_times = pa.array([cluster.get("first_time") for cluster in unsampled], pa.string())
        clusters = np.append(clusters, np.array([cluster.id for cluster in unsampled], np.int64))
        times = np.append(times, convert_to_epoch_seconds(first_times))
        rows = np.append(rows, np.array([cluster.get("first_seen") or 0 for cluster in unsampled], np.int64))
        services = np.append(services, np.full(len(unsampled), "", object))
        weights = _distribute_sizes(clusters, missing_sizes)
    level_by_id = {cluster.id: LEVELS.index(cluster.get("level")) for cluster in snapshot.clusters}
    series, indices = _build_series(clusters, services, rows, times, weights, level_by_id)
    timed_mask = np.abs(times) < MAX_ABSOLUTE_SECONDS
    seconds = np.floor(np.where(timed_mask, times, NO_TIME)).astype(np.int64)
    cells = Cells(indices + len(counts.series.counts), seconds, weights)
    last_time = float(times[timed_mask].max()) if timed_mask.any() else math.inf
    return Counts(
        concatenate_tables(counts.series, series),
        lambda: concatenate_tables(counts.cells, cells),
        counts.cutoffs,
        None if is_exact else last_time,
        min(max(len(sample.rows), 1) / missing_count, 1),
    )


def _distribute_sizes(clusters: Ints, sizes: Mapping[int, int]) -> Ints:
    """Divide each cluster's size equally among its records, in integers that preserve the total."""
    order = np.argsort(clusters, kind="stable")
    ids, starts, inverse, member_counts = np.unique(clusters[order], True, True, True)
    totals = np.array([max(sizes.get(cluster_id, 0), 0) for cluster_id in ids.tolist()], np.int64)[inverse]
    ranks = np.arange(len(order)) - starts[inverse]
    weights = np.empty(len(order), np.int64)
    weights[order] = totals * (ranks + 1) // member_counts[inverse] - totals * ranks // member_counts[inverse]
    return weights


def _build_series(
    clusters: Ints,
    services: NDArray[Any],
    rows: Ints,
    times: Floats,
    weights: Ints,
    levels: Mapping[int, int],
) -> tuple[Series, Ints]:
    """Return the series of the records, and each record's index in them. A record has its cluster's level."""
    service_codes = pa.array(services, pa.string()).dictionary_encode().indices.to_numpy()
    _, firsts, indices = np.unique(clusters << 32 | service_codes, return_index=True, return_inverse=True)
    first_times = np.full(len(firsts), np.inf)
    last_times = np.full(len(firsts), -np.inf)
    valid_times = np.where(np.abs(times) < MAX_ABSOLUTE_SECONDS, times, np.nan)
    np.fmin.at(first_times, indices, valid_times)
    np.fmax.at(last_times, indices, valid_times)
    series = Series(
        clusters[firsts],
        services[firsts],
        np.array([levels.get(cluster_id, 0) for cluster_id in clusters[firsts].tolist()], np.int64),
        np.full(len(firsts), "", object),
        sum_by_index(indices, weights, len(firsts)),
        rows[firsts],
        first_times,
        last_times,
    )
    return series, indices
