"""Classify clusters as new, grown, shrunk or gone, from their counts in a baseline and a current window."""

import math
from collections.abc import Iterable
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.core.arrays import Ints
from stream_cluster.kinds.attributes import LEVELS
from stream_cluster.snapshot.count_events import find_new_facets
from stream_cluster.snapshot.counts import Series, sum_by_index
from stream_cluster.snapshot.events import compute_log_likelihood_ratio
from stream_cluster.snapshot.result import AttributeDict
from stream_cluster.state.view import StateView

CHANGE_KINDS = ("new", "grown", "shrunk", "gone")
MIN_CHANGE_FACTOR = 1.5
"""By what factor a cluster's fraction of the records must have risen or fallen."""
MIN_CHANGE_Z_SCORE = 4.0
"""Every cluster is tested, so the threshold is well above the usual 2."""
MIN_EXPECTED_RECORDS = 5.0
"""An empty window is significant if this many records were expected in it (Poisson p = 0.007)."""
MIN_LOG_LIKELIHOOD_MARGIN = 1.0
MAX_BASELINE_RATIO = 10
"""By default, the baseline window is at most this many times as long as the current one."""
EARLY_START_TOLERANCE = 0.1
"""A cluster that began before the boundary by at most this fraction of the current window is still new."""
MIN_NEW_CLUSTER_FACTOR = 5
"""A cluster whose id was created after the boundary is new if its fraction has risen by this factor."""
MIN_STEADY_RECORDS = 20
MIN_STEADY_CLUSTERS = 3
"""The median change needs this many clusters, each with this many records in both windows."""
NO_BASELINE_NOTE = "No record came before this point, so every cluster is new."


class ClusterComparison(NamedTuple):
    id: int
    level: int
    before: int
    after: int
    has_existed: bool
    """Whether it had any record by the end of the baseline."""
    start: float | None = None
    end: float | None = None
    """Its first and last record, on a scale where the current window runs from 0 to 1."""


class WindowComparison(NamedTuple):
    clusters: list[ClusterComparison]
    baseline_total: int
    current_total: int
    sampled_fraction: float
    """The fraction of the records from which the counts were estimated."""
    has_exact_bounds: bool
    """Whether the first and last record of each cluster are known, even if its counts are estimates."""
    created_ids: set[int]
    """The ids that snapshots have created within the current window."""
    facet_rows: list[AttributeDict]
    fields: dict[str, Any]
    """The JSON fields that describe the windows."""
    min_expected_records: float = MIN_EXPECTED_RECORDS


def build_diff(view: StateView, comparison: WindowComparison) -> dict[str, Any]:
    """Return the object that `diff --json` prints. In each list the worst level comes first."""
    assert view.snapshot
    cluster_by_id = {cluster.id: cluster for cluster in view.snapshot.clusters}
    muted_ids = {
        *view.overrides.muted,
        *(cluster.id for cluster in view.snapshot.clusters if cluster.get("muted")),
    }
    clusters = [cluster for cluster in comparison.clusters if cluster.id >= 0 and cluster.id not in muted_ids]
    changes: dict[str, list[AttributeDict]] = {kind: [] for kind in CHANGE_KINDS}

    def add_row(kind: str, fields: dict[str, Any]) -> None:
        cluster_id = fields["id"]
        cluster = cluster_by_id.get(cluster_id) or {
            "description": view.history.removed_descriptions.get(cluster_id, "")
        }
        titles = {key: cluster[key] for key in ("name", "description") if key in cluster}
        changes[kind].append(AttributeDict({"id": cluster_id} | titles | fields))

    median_factor = _compute_median_factor(clusters, comparison)
    for cluster in clusters:
        if kind := _classify_change(cluster, comparison, median_factor):
            fields: dict[str, Any] = {"id": cluster.id, "before": cluster.before, "after": cluster.after}
            if cluster.level:
                fields["level"] = LEVELS[cluster.level]
            if kind in ("grown", "shrunk"):
                factor = _compute_factor(cluster, comparison)
                fields["factor"] = round(factor, 2) if cluster.before else None
            add_row(kind, fields)
    new_ids = {row.id for row in changes["new"]}
    for row in comparison.facet_rows:
        if row.id not in muted_ids | new_ids:
            add_row("new", row)
    for rows in changes.values():
        rows.sort(key=lambda row: (-get_row_level(row), -max(row.after, row.before), row.id))
    notes = [
        f"{noise.after:,} records fit no cluster, against {noise.before:,} in the baseline."
        for noise in comparison.clusters
        if noise.id < 0 and _classify_change(noise, comparison, median_factor) in ("new", "grown")
    ]
    return comparison.fields | {"notes": [*comparison.fields["notes"], *notes]} | changes


def get_row_level(row: AttributeDict) -> int:
    return LEVELS.index(row.get("level"))


def get_created_ids(events: Iterable[AttributeDict]) -> set[int]:
    return {
        i
        for event in events
        if event.type in ("born", "split")
        for i in event.clusters[event.type == "split" :]
    }


def compare_series(series: Series, before: Ints, after: Ints, earlier: Ints) -> list[ClusterComparison]:
    """Sum counts by cluster: those of both windows, and the `earlier` ones, up to the end of the baseline.

    A cluster's level is its worst in the current window, or else in the baseline.
    """
    ids, indices = np.unique(series.clusters, return_inverse=True)
    before_levels, after_levels = np.zeros((2, len(ids)), np.int64)
    np.maximum.at(before_levels, indices, series.levels * (before > 0))
    np.maximum.at(after_levels, indices, series.levels * (after > 0))
    before, after, earlier = (sum_by_index(indices, counts, len(ids)) for counts in (before, after, earlier))
    columns = (ids, np.where(after, after_levels, before_levels), before, after, earlier > 0)
    return [ClusterComparison(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def compare_facets(series: Series, earlier: Ints, after: Ints) -> list[AttributeDict]:
    """Return a row for each known cluster with new facets. Its counts are of the records that have them."""
    rows = []
    for cluster_id, change in find_new_facets(series, earlier, after).items():
        row = AttributeDict(id=cluster_id, before=0, after=int(after[change.series_indices].sum()))
        if level := LEVELS[series.levels[change.series_indices].max()]:
            row["level"] = level
        rows.append(AttributeDict(row, facets=change.facets))
    return rows


def _compute_factor(cluster: ClusterComparison, comparison: WindowComparison) -> float:
    if not cluster.before:
        return math.inf
    return cluster.after * comparison.baseline_total / (cluster.before * comparison.current_total)


def _compute_median_factor(clusters: list[ClusterComparison], comparison: WindowComparison) -> float:
    """When one cluster floods the stream, the fractions of all others fall, but they have not shrunk."""
    factors = [
        _compute_factor(c, comparison) for c in clusters if min(c.before, c.after) >= MIN_STEADY_RECORDS
    ]
    return median(factors) if len(factors) >= MIN_STEADY_CLUSTERS else 1.0


def _classify_change(
    cluster: ClusterComparison, comparison: WindowComparison, median_factor: float
) -> str | None:
    """Compare the cluster's rates in the two windows, by a z-test for two Poisson counts."""
    if not comparison.current_total:
        return None
    if not comparison.baseline_total:
        return "new" if cluster.after and not cluster.has_existed else None
    ratio = comparison.current_total / comparison.baseline_total
    observed_fraction = 1 if comparison.has_exact_bounds else comparison.sampled_fraction
    expected = cluster.before * ratio
    # Among many clusters some pass any fixed threshold by chance, so this one is Bonferroni-corrected.
    likelihood_ratio = compute_log_likelihood_ratio(
        cluster.after,
        max(comparison.current_total, cluster.after),
        cluster.before,
        max(comparison.baseline_total, cluster.before),
    )
    is_significant = likelihood_ratio >= math.log(len(comparison.clusters)) + MIN_LOG_LIKELIHOOD_MARGIN
    if not cluster.after:
        is_expected = expected * observed_fraction >= comparison.min_expected_records
        return "gone" if is_expected and (is_significant or comparison.min_expected_records < 1) else None
    if not cluster.has_existed:
        is_certain = (
            observed_fraction == 1 or cluster.after / ratio * observed_fraction >= MIN_EXPECTED_RECORDS
        )
        return "new" if is_certain else None
    if not is_significant:
        return None
    margin = MIN_CHANGE_Z_SCORE * math.sqrt(
        (cluster.before + cluster.after) * ratio / comparison.sampled_fraction
    )
    factor = _compute_factor(cluster, comparison)
    if cluster.after - expected > margin and factor >= MIN_CHANGE_FACTOR * max(median_factor, 1):
        # Users seldom know the exact time of a deployment, and a new topic absorbs a few older outliers.
        is_created = cluster.id in comparison.created_ids and not comparison.has_exact_bounds
        is_late = cluster.start is not None and cluster.start >= -EARLY_START_TOLERANCE
        return "new" if is_late or (is_created and factor >= MIN_NEW_CLUSTER_FACTOR) else "grown"
    if expected - cluster.after > margin and factor * MIN_CHANGE_FACTOR <= min(median_factor, 1):
        inactive_fraction = 1 - cluster.end if comparison.has_exact_bounds and cluster.end is not None else 0
        has_stopped = 2 * inactive_fraction > 1 and expected * inactive_fraction >= MIN_EXPECTED_RECORDS
        return "gone" if has_stopped else "shrunk"
    return None
