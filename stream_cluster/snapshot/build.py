"""Build a snapshot: a pure function of the learned state and the previous snapshot."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Floats
from stream_cluster.kinds.base import ClusterDescriptions, Kind, RecordEncoder
from stream_cluster.kinds.recluster import SnapshotInput
from stream_cluster.snapshot import cluster_fields
from stream_cluster.snapshot.arrivals import Arrivals, extend_ended_clusters
from stream_cluster.snapshot.clustering import Clustering, is_warm_up
from stream_cluster.snapshot.events import EventDetector
from stream_cluster.snapshot.history import extend_history
from stream_cluster.snapshot.indices import compute_indices
from stream_cluster.snapshot.layers import LayerTree
from stream_cluster.snapshot.plot_data import build_plot_data
from stream_cluster.snapshot.result import AttributeDict, RecordCounts, Snapshot, TrackingState

MIN_RECORDS_FOR_EVENTS = 1000
"""A first snapshot of fewer records infers no events from their order."""
ANOMALY_QUANTILE = 0.98
ANOMALY_THRESHOLD_FACTOR = 1.5
"""A score is anomalous above this multiple of the `ANOMALY_QUANTILE` of the clustered records' scores."""

# These bound the size of the JSON on an unbounded stream.
MAX_HISTORY_EVENTS = 5000
MAX_SNAPSHOT_SUMMARIES = 200
MAX_SIZES_PER_SUMMARY = 30


def build_snapshot(
    kind: Kind,
    encoder: RecordEncoder,
    snapshot_input: SnapshotInput,
    record_counts: RecordCounts,
    previous: Snapshot | None,
    drift_detections: Sequence[int] = (),
    arrivals: Arrivals | None = None,
) -> Snapshot:
    """Recluster, assign stable ids, detect events, describe the clusters and compute the indices.

    `record_counts` has every learned record as clustered; the result separates the noise.
    `drift_detections` are the record counts at which drift has been detected since `previous`.
    With `arrivals`, only the records that have not expired are clustered, and sizes are exact.
    """
    config = encoder.config
    sample = snapshot_input.sample
    records_read = record_counts.read
    has_decay = config.half_life is not None
    format_examples = partial(kind.format_examples, encoder)

    is_previous_provisional = previous is not None and is_warm_up(kind, config, previous.records.read)
    clustering = Clustering.from_input(
        kind, encoder, snapshot_input, previous, is_previous_provisional, arrivals
    )
    snapshot_input = clustering.live_input
    reclusterer = clustering.reclusterer
    result = clustering.result
    membership = clustering.membership

    detector = _detect_events(clustering, records_read, has_decay, previous, is_previous_provisional)
    for detection in drift_detections:
        detector.add_event("drift", [], "the mix of records changed", detection)
    events = number_events(detector.events, previous)
    for event in events:
        if record_time := cluster_fields.get_record_time(sample, event.at):
            event["record_time"] = record_time
    history = extend_history(previous.history if previous else [], events, MAX_HISTORY_EVENTS)

    timeline = cluster_fields.Timeline(sample.rows, records_read, sample.is_complete, has_decay)
    descriptions = kind.describe_clusters(encoder, snapshot_input, result.partition, membership.labels)
    clusters = _build_clusters(clustering, descriptions, format_examples, timeline, events, previous)
    ended = extend_ended_clusters(
        previous,
        set(membership.members),
        events,
        sample,
        clustering.sample_ids,
        clustering.counts,
        records_read,
    )
    indices, index_details = compute_indices(reclusterer, membership.labels, result.memberships, config)
    cautions = [*encoder.count_notices, *snapshot_input.summary.cautions]
    details = {
        "ended": ended,
        "reason": result.reason,
        "leaderboard": result.leaderboard,
        "curves": result.curves,
        **index_details,
        "unusual": cluster_fields.find_anomalous_records(
            format_examples, snapshot_input.sample, membership.stable_labels, membership.scores
        ),
        "timeline": {"from": timeline.start_row, "to": records_read},
        "record_time": cluster_fields.get_record_time(sample, records_read),
        "events_dropped": history[0].seq if history else 0,
        "notes": [*encoder.notices, *cautions],
        "cautions": cautions,
        **snapshot_input.summary.details,
    }
    previous_next_id = previous.tracking_state.next_id if previous else snapshot_input.first_id
    tracking_state = TrackingState(
        rows=sample.rows,
        labels=clustering.sample_ids,
        anomaly_threshold=_compute_anomaly_threshold(membership.scores[membership.labels >= 0]),
        next_id=max(previous_next_id, max(membership.members, default=-1) + 1),
        surging_ids=detector.surging_ids,
        cluster_names=membership.binding_names,
        displacements=detector.displacements,
        tracker=clustering.tracker,
        live_labels=clustering.live_labels,
    )
    layer_tree = None
    if hierarchy := result.hierarchy:
        describe_layers = partial(kind.describe_layers, encoder, snapshot_input)
        layer_tree = LayerTree.from_labels(
            hierarchy.layers, hierarchy.index, membership.stable_labels, [*membership.sizes], describe_layers
        )
    snapshot = Snapshot(
        records=record_counts,
        kind=kind.name,
        algorithm=config.algorithm or kind.default_algorithm,
        method=result.method,
        clusters=clusters,
        indices=indices,
        events=events,
        history=history,
        details=details,
        partition=result.partition,
        ids=membership.ids,
        tracking_state=tracking_state,
        layer_tree=layer_tree,
    ).with_sizes(membership.sizes if clustering.counts is None else clustering.counts)
    return replace(
        snapshot,
        details=snapshot.details | {"snapshots": _extend_snapshot_summaries(snapshot, previous)},
        plot_data=build_plot_data(reclusterer, snapshot, membership.stable_labels, format_examples),
    )


def _detect_events(
    clustering: Clustering,
    records_read: int,
    has_decay: bool,
    previous: Snapshot | None,
    is_previous_provisional: bool,
) -> EventDetector:
    membership = clustering.membership
    detector = EventDetector(records_read, clustering.live_input.sample.rows, membership.members)
    if previous and membership.overlap:
        detector.detect_transitions(
            previous,
            membership.overlap,
            membership.id_by_index,
            is_previous_provisional,
            clustering.stopped_ids,
        )
    elif records_read >= MIN_RECORDS_FOR_EVENTS:
        detector.detect_late_starts()
    # Expired records are part of the baseline of a surge or a move.
    detector = replace(detector, sample_rows=clustering.full_input.sample.rows, members=clustering.members)
    if previous or records_read >= MIN_RECORDS_FOR_EVENTS:
        has_exact_sizes = membership.id_tracker.follows_model and not has_decay
        detector.detect_surges(previous, membership.sizes if has_exact_sizes else None)
    if previous and (coordinates := clustering.get_movement_coordinates()) is not None:
        detector.detect_moves(previous, coordinates)
    return detector


def _build_clusters(
    clustering: Clustering,
    descriptions: ClusterDescriptions,
    format_examples: cluster_fields.ExampleFormatter,
    timeline: cluster_fields.Timeline,
    events: list[AttributeDict],
    previous: Snapshot | None,
) -> list[AttributeDict]:
    """Return each cluster's JSON fields. Those in `descriptions` override the estimates from the sample."""
    membership = clustering.membership
    sample = clustering.full_input.sample
    previous_clusters = {cluster.id: cluster for cluster in previous.clusters} if previous else {}
    new_ids = {event.clusters[0] for event in events if event.type == "born"}
    members_without_examples = {
        cluster_id: membership.members[cluster_id]
        for index, cluster_id in membership.id_by_index.items()
        if "examples" not in descriptions.get(index, ())
    }
    examples = cluster_fields.select_examples(
        format_examples, clustering.live_input.sample, members_without_examples, membership.scores
    )
    clusters = []
    for index, cluster_id in membership.id_by_index.items():
        kind_fields = descriptions.get(index, {})
        members = clustering.members[cluster_id]
        fields = AttributeDict(
            id=cluster_id,
            size=0,
            weight=membership.weights[cluster_id],
            description="",
            new=cluster_id in new_ids,
        )
        if index in membership.names:
            fields["name"] = membership.names[index]
        fields["examples"] = examples.get(cluster_id)
        if "first_seen" not in kind_fields:
            fields |= cluster_fields.compute_seen_range(sample, members, previous_clusters.get(cluster_id))
        if "timeline" in kind_fields:
            fields["trend"] = timeline.compute_trend(kind_fields["timeline"])
        else:
            fields |= timeline.compute_fields(members)
        clusters.append(AttributeDict(fields | kind_fields))
    return clusters


def _compute_anomaly_threshold(scores: Floats) -> float:
    finite_scores = scores[np.isfinite(scores)]
    if not len(finite_scores):
        return 0.0
    return ANOMALY_THRESHOLD_FACTOR * float(np.quantile(finite_scores, ANOMALY_QUANTILE))


def number_events(events: list[AttributeDict], previous: Snapshot | None) -> list[AttributeDict]:
    """Sort `events` by record count, and give them the sequence numbers that follow those of `previous`."""
    start = previous.history[-1].seq + 1 if previous and previous.history else 0
    sorted_events = sorted(events, key=lambda event: event.at)
    return [AttributeDict(event, seq=number) for number, event in enumerate(sorted_events, start)]


def _extend_snapshot_summaries(snapshot: Snapshot, previous: Snapshot | None) -> list[dict[str, Any]]:
    largest_clusters = snapshot.clusters[:MAX_SIZES_PER_SUMMARY]
    summary = {
        "at": snapshot.records.read,
        "k": snapshot.k,
        "method": snapshot.method,
        "indices": snapshot.indices,
        "ids": [cluster.id for cluster in largest_clusters],
        "sizes": [cluster.size for cluster in largest_clusters],
    }
    summaries = previous.details["snapshots"] if previous else []
    return extend_history(summaries, [summary], MAX_SNAPSHOT_SUMMARIES, _select_evicted_summaries)


def _select_evicted_summaries(summaries: list[dict[str, Any]]) -> slice | None:
    """Select every second summary of the older half, once there are too many."""
    return slice(1, MAX_SNAPSHOT_SUMMARIES // 2, 2) if len(summaries) > MAX_SNAPSHOT_SUMMARIES else None
