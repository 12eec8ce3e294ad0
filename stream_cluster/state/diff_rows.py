"""Compare two windows that are given in rows of the stream, by the cluster sizes of past snapshots."""

from collections.abc import Iterator
from datetime import datetime

from stream_cluster.core.points import ModelIdPartition
from stream_cluster.errors import InputError
from stream_cluster.kinds.attributes import LEVELS
from stream_cluster.option_values import CountOrDuration
from stream_cluster.snapshot.result import AttributeDict, Snapshot
from stream_cluster.state.diff_changes import (
    MAX_BASELINE_RATIO,
    NO_BASELINE_NOTE,
    ClusterComparison,
    WindowComparison,
    compare_facets,
    get_created_ids,
)
from stream_cluster.state.history import History, format_display_timestamp, format_iso_timestamp
from stream_cluster.state.size_estimation import SizeEstimator
from stream_cluster.state.time_window import TimeValue, is_record_count, resolve_time
from stream_cluster.state.view import StateView

MAX_LISTED_SNAPSHOTS = 6


def compare_row_windows(view: StateView, since: TimeValue) -> WindowComparison:
    """The boundary is a number of records, or the last snapshot that was taken by the wall time `since`."""
    snapshot = view.snapshot
    assert snapshot and view.index
    records_read = snapshot.records.read
    boundary, basis = _locate_boundary(view.history, snapshot, since)
    current_length = records_read - boundary
    baseline_start = max(boundary - MAX_BASELINE_RATIO * current_length, 0)
    has_exact_bounds = snapshot.kind == "logs" and isinstance(snapshot.partition, ModelIdPartition)
    estimator = SizeEstimator(view.history, snapshot, has_exact_bounds)
    start_sizes = estimator.estimate_sizes(baseline_start)
    boundary_sizes = estimator.estimate_sizes(boundary)
    active_clusters = {cluster.id: cluster for cluster in snapshot.clusters}
    clusters = []
    for cluster_id in boundary_sizes.keys() | active_clusters.keys():
        cluster = active_clusters.get(cluster_id, AttributeDict())
        boundary_size = boundary_sizes.get(cluster_id, 0)
        first_row = cluster.get("first_seen")
        last_row = cluster.get("last_seen")
        clusters.append(
            ClusterComparison(
                cluster_id,
                level=LEVELS.index(cluster.get("level")),
                before=max(boundary_size - start_sizes.get(cluster_id, 0), 0),
                after=cluster.get("size", boundary_size) - boundary_size,
                has_existed=boundary_size > 0,
                start=(first_row - boundary) / max(current_length, 1) if first_row else None,
                end=None if last_row is None else (last_row + 1 - boundary) / max(current_length, 1),
            )
        )
    events = (event for event in view.history.events if event.at > boundary)
    sampled_fraction = min(len(snapshot.tracking_state.rows) / records_read, 1)
    fields = {
        "since": boundary,
        "basis": basis,
        "baseline": baseline_start,
        "read": records_read,
        "record_time": None,
        "exact": not estimator.is_estimated,
        "notes": list(_iter_notes(view.history, snapshot, boundary, basis, estimator.is_estimated)),
    }
    facet_rows = []
    if view.queries and has_exact_bounds and view.queries.counts.estimated_until is None:
        series = view.queries.counts.series
        early_mask = series.first_rows < boundary
        facet_rows = compare_facets(series, series.counts * early_mask, series.counts * ~early_mask)
    return WindowComparison(
        clusters,
        baseline_total=boundary - baseline_start,
        current_total=current_length,
        sampled_fraction=sampled_fraction if estimator.is_estimated else 1,
        has_exact_bounds=has_exact_bounds,
        created_ids=get_created_ids(events),
        facet_rows=facet_rows,
        fields=fields,
    )


def _locate_boundary(history: History, snapshot: Snapshot, since: TimeValue) -> tuple[int, str]:
    """Return the number of records before `since`, and the `basis` that located it."""
    records_read = snapshot.records.read
    if isinstance(since, CountOrDuration) and is_record_count(since):
        if since.amount > records_read:
            raise InputError(
                f"--since {since.amount:,.0f} is past the {records_read:,} records that were read"
            )
        return int(since.amount), "records"
    wall_time = resolve_time(since, datetime.now().astimezone())
    row = max((entry.records_read for entry in history.entries if entry.timestamp <= wall_time), default=0)
    if not row and snapshot.details.get("record_time"):  # an old log that was read after the boundary
        return records_read, "record times"
    return row, "the clock"


def _iter_notes(
    history: History, snapshot: Snapshot, boundary: int, basis: str, is_estimated: bool
) -> Iterator[str]:
    """Yield why a window is empty, or that the counts are estimates."""
    if boundary == snapshot.records.read:
        yield describe_empty_window(snapshot)
    elif not boundary:
        yield NO_BASELINE_NOTE
        if basis == "the clock" and not snapshot.details.get("record_time") and history.entries:
            first_time = format_display_timestamp(format_iso_timestamp(history.entries[0].timestamp))
            counts = ", ".join(str(entry.records_read) for entry in history.entries[-MAX_LISTED_SNAPSHOTS:])
            yield (
                f"The records carry no times, and the first snapshot was taken at {first_time} UTC. "
                f"--since also takes a number of records: the latest snapshots came after {counts}."
            )
    elif is_estimated:
        yield "The point lies between snapshots, so the counts are estimated from the sample."


def describe_empty_window(snapshot: Snapshot) -> str:
    last_time = max((c.last_time for c in snapshot.clusters if c.get("last_time")), default=None)
    offset = snapshot.details.get("utc_offset", 0)
    suffix = f" The newest is from {format_display_timestamp(last_time, offset)}." if last_time else ""
    return f"No record came after this point.{suffix}"
