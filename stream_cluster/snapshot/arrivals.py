"""What a snapshot takes from the labels on arrival: its live records, exact sizes and ended clusters."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Bools, Ints, select_rows
from stream_cluster.core.decay import EXPIRY_HALF_LIVES
from stream_cluster.core.points import Sample
from stream_cluster.kinds.base import RecordEncoder
from stream_cluster.kinds.recluster import SnapshotInput
from stream_cluster.snapshot.cluster_fields import compute_seen_range
from stream_cluster.snapshot.result import AttributeDict, Snapshot

MAX_ENDED_CLUSTERS = 1000
"""Bounds the JSON on an unbounded stream. The clusters that ended first are dropped."""
ENDED_CLUSTER_FIELDS = ("id", "size", "description", "name", "keywords", "centre", "examples")


class Arrivals(NamedTuple):
    """The labels that the records have when a snapshot starts."""

    ids: Ints
    """The stable id of each sampled record."""
    novel_mask: Bools
    sizes: dict[int, int]
    """The number of records, sampled or not, with each stable id."""


def move_counts(sizes: dict[int, int], previous_ids: Ints, ids: Ints) -> dict[int, int]:
    """Return `sizes` after records have been relabeled from `previous_ids` to `ids`."""
    changed_mask = previous_ids != ids
    counts = Counter(sizes)
    counts.update(ids[changed_mask].tolist())
    counts.subtract(previous_ids[changed_mask].tolist())
    return dict(counts)


def find_live_rows(sample: Sample, arrivals: Arrivals, previous: Snapshot | None) -> Ints:
    """Return the indices of the sampled records that have not expired, and whose clusters have not died."""
    assert sample.ages is not None
    died_ids = [cluster.id for cluster in previous.ended if cluster.merged_into is None] if previous else []
    live_mask = (sample.ages < EXPIRY_HALF_LIVES) & ~np.isin(arrivals.ids, died_ids)
    live_mask[-1] = True
    return np.flatnonzero(live_mask)


def select_records(snapshot_input: SnapshotInput, encoder: RecordEncoder, rows: Ints) -> SnapshotInput:
    """Return the input with only the sampled records at the sorted indices `rows`."""
    sample = snapshot_input.sample
    if len(rows) == len(sample.rows):
        return snapshot_input
    assert sample.ages is not None
    sample = replace(
        sample,
        records=sample.records.take(rows),
        rows=sample.rows[rows],
        weights=sample.weights[rows],
        times=sample.times[rows],
        is_complete=False,
        ages=sample.ages[rows],
    )
    known_labels = snapshot_input.known_labels
    return replace(
        snapshot_input,
        sample=sample,
        points=encoder.encode_records(sample.records, learn=False).points,
        placement=select_rows(snapshot_input.placement, rows),
        known_labels=known_labels and known_labels._replace(sample_classes=known_labels.sample_classes[rows]),
    )


def extend_ended_clusters(
    previous: Snapshot | None,
    living_ids: set[int],
    events: list[AttributeDict],
    sample: Sample,
    sample_ids: Ints,
    counts: dict[int, int] | None,
    records_read: int,
) -> list[AttributeDict]:
    """Return the ended clusters of `previous`, then those of its clusters that are not in `living_ids`.

    A cluster is left out if others have taken all of its records: by the `counts`, or else by a merge.
    """
    if previous is None:
        return []
    died_ids = {event.clusters[0] for event in events if event.type == "died"}
    targets = {i: event.clusters[0] for event in events if event.type == "merged" for i in event.clusters[1:]}
    ended = list(previous.ended)
    for cluster in previous.clusters:
        if cluster.id in living_ids or not (
            cluster.id in died_ids if counts is None else counts.get(cluster.id)
        ):
            continue
        fields = AttributeDict({name: cluster[name] for name in ENDED_CLUSTER_FIELDS if name in cluster})
        fields |= compute_seen_range(sample, np.flatnonzero(sample_ids == cluster.id), cluster)
        fields |= {"ended_at": records_read, "merged_into": targets.get(cluster.id)}
        ended.append(fields)
    return ended[-MAX_ENDED_CLUSTERS:]
