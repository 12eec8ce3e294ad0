"""Detect what has changed since the previous snapshot: births, deaths, splits, merges, surges and moves."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Ints, Matrix
from stream_cluster.snapshot.result import AttributeDict, Snapshot
from stream_cluster.snapshot.tracking import ClusterOverlap

SIGNIFICANCE_THRESHOLD = 16.0
"""A log-likelihood ratio that the null hypothesis reaches in about one test in a hundred million."""
MIN_SURGE_FACTOR = 2.0
"""A surge multiplies a cluster's fraction of the records by at least this."""
SURGE_END_FACTOR = (1 + MIN_SURGE_FACTOR) / 2
"""A surge lasts until its factor falls to this. The hysteresis prevents repeated events."""
FIRST_SURGE_BASELINE_FRACTION = 7 / 8
"""The first snapshot has no predecessor, so this fraction of its sample is the baseline for the rest."""
MIN_NEW_CLUSTER_FACTOR = 8
"""A cluster whose fraction of the records has grown by this factor is new, and not part of an old one."""
MIN_TREND_FACTOR = 1.5
"""A smaller change in a cluster's fraction of the records is reported as steady."""

MIN_MOVE_DEVIATIONS = 1.5
"""The accumulated displacement of a center, in standard deviations, that is reported as a move."""
MIN_STEP_DEVIATIONS = MIN_MOVE_DEVIATIONS / 4
"""Smaller displacements are not accumulated, even if they are significant."""
MIN_MOVE_SAMPLE_SIZE = 10
"""The records needed on each side to estimate a variance."""

MIN_PROVISIONAL_DEATH_SIZE = 30
"""A smaller cluster of a provisional snapshot may be an accident of the first records."""
WARM_UP_FRACTION = 0.25
"""In the first snapshot, a cluster that starts within this fraction of the stream is not reported as new."""
OUTLIER_FRACTION = 0.03
MAX_SKIPPED_OUTLIERS = 3
"""A cluster's earliest records may be outliers of other clusters: this many, or `OUTLIER_FRACTION`."""
MAX_SPACING_RATIO = 10
"""Records further apart than this multiple of the cluster's mean spacing are not part of one run."""


@dataclass
class EventDetector:
    """Collects one snapshot's events, and the state with which the next avoids repeating them."""

    records_read: int
    sample_rows: Ints
    """The stream row of each sampled record."""
    members: dict[int, Ints]
    """Each cluster's sorted sample indices, by stable id."""
    events: list[AttributeDict] = field(default_factory=list)
    surging_ids: list[int] = field(default_factory=list)
    displacements: dict[int, tuple[int, float]] = field(default_factory=dict)

    def add_event(
        self,
        event_type: str,
        cluster_ids: list[int],
        text: str,
        record_count: int | None = None,
        **fields: Any,
    ) -> None:
        record_count = self.records_read if record_count is None else record_count
        self.events.append(
            AttributeDict(type=event_type, at=record_count, clusters=cluster_ids, text=text, **fields)
        )

    def detect_late_starts(self) -> None:
        """Detect births from the order of the sample alone, for the first snapshot."""
        for cluster_id, members in self.members.items():
            if (start := find_late_start(members, len(self.sample_rows), WARM_UP_FRACTION)) is not None:
                self.add_event(
                    "born", [cluster_id], f"{cluster_id} appeared", int(self.sample_rows[start]) + 1
                )

    def detect_transitions(
        self,
        previous: Snapshot,
        overlap: ClusterOverlap,
        id_by_index: dict[int, int],
        is_previous_provisional: bool = False,
        stopped_ids: tuple[int, ...] = (),
    ) -> None:
        """Detect births, splits, deaths and merges. `id_by_index` maps the cluster indices of `overlap`.

        Corrections of a provisional snapshot are not events, so only clusters that start or stop count then.
        """
        previous_clusters = {cluster.id: cluster for cluster in previous.clusters}
        children_by_parent: dict[int, list[int]] = {}
        for index, cluster_id in id_by_index.items():
            if cluster_id in previous_clusters:
                continue
            parent = overlap.predecessors.get(index, -1)
            if is_previous_provisional:
                have_all_expired = not previous_clusters.keys() & set(overlap.successors)
                is_replacement = have_all_expired and previous.k > 0
                if is_replacement or self._is_new_cluster(cluster_id, previous.records.read):
                    self.add_event("born", [cluster_id], f"{cluster_id} appeared")
            elif parent in previous_clusters and not self._is_new_cluster(cluster_id, previous.records.read):
                children_by_parent.setdefault(parent, []).append(cluster_id)
            else:
                self.add_event("born", [cluster_id], f"{cluster_id} appeared")
        for parent, children in children_by_parent.items():
            self.add_event("split", [parent, *children], f"{_format_ids(children)} split from {parent}")

        sources_by_target: dict[int, list[int]] = {}
        for removed_id in sorted(previous_clusters.keys() - self.members.keys() - children_by_parent.keys()):
            target = id_by_index.get(overlap.successors.get(removed_id, -1))
            former_members = np.flatnonzero(overlap.previous_labels.labels == removed_id)
            is_stopped = removed_id in stopped_ids or has_stopped(former_members, len(self.sample_rows))
            is_small = previous_clusters[removed_id].size < MIN_PROVISIONAL_DEATH_SIZE
            if is_previous_provisional and (is_small or (len(former_members) and not is_stopped)):
                continue
            if target is None or is_stopped:
                description = previous_clusters[removed_id].description
                self.add_event("died", [removed_id], f"{removed_id} is gone", description=description)
            else:
                sources_by_target.setdefault(target, []).append(removed_id)
        for target, sources in sources_by_target.items():
            self.add_event("merged", [target, *sources], f"{_format_ids(sources)} merged into {target}")

    def detect_surges(self, previous: Snapshot | None, exact_sizes: dict[int, int] | None) -> None:
        """Compare each cluster's fraction of the recent records with its fraction of the earlier ones.

        The counts come from `exact_sizes`, by stable id, if given, and otherwise from the sample.
        """
        sample_size = len(self.sample_rows)
        if previous:
            boundary_row = previous.records.read
        else:
            boundary_row = int(self.sample_rows[int(sample_size * FIRST_SURGE_BASELINE_FRACTION)])
        boundary_index = int(np.searchsorted(self.sample_rows, boundary_row))
        previous_clusters = {cluster.id: cluster for cluster in previous.clusters} if previous else {}
        for cluster_id in self._get_unchanged_clusters():
            if exact_sizes and cluster_id in previous_clusters:
                baseline_count = previous_clusters[cluster_id].size
                baseline_total = boundary_row - (previous_clusters[cluster_id].first_seen or 0)
                recent_count = exact_sizes[cluster_id] - baseline_count
                recent_total = self.records_read - boundary_row
            else:
                members = self.members[cluster_id]
                baseline_count = int(np.searchsorted(members, boundary_index))
                start_index = find_late_start(members[:baseline_count], boundary_index) or 0
                baseline_total = boundary_index - start_index
                recent_count = len(members) - baseline_count
                recent_total = sample_size - boundary_index
            if not (0 < baseline_count <= baseline_total and 0 < recent_count <= recent_total):
                continue
            factor = recent_count / recent_total / (baseline_count / baseline_total)
            if previous and cluster_id in previous.tracking_state.surging_ids and factor > SURGE_END_FACTOR:
                self.surging_ids.append(cluster_id)
            elif factor >= MIN_SURGE_FACTOR and _is_significant(
                recent_count, recent_total, baseline_count, baseline_total
            ):
                self.surging_ids.append(cluster_id)
                text = f"{cluster_id} surged to {factor:.1f} times its usual share"
                self.add_event("surged", [cluster_id], text, factor=round(factor, 2))

    def detect_moves(self, previous: Snapshot, sample_points: Matrix) -> None:
        """Accumulate significant displacements of each center, so that slow movement is reported too."""
        self.displacements = {
            cluster_id: displacement
            for cluster_id, displacement in previous.tracking_state.displacements.items()
            if cluster_id in self.members
        }
        for cluster_id in self._get_unchanged_clusters():
            members = self.members[cluster_id]
            start_row, distance = self.displacements.get(cluster_id, (0, 0.0))
            start, boundary = np.searchsorted(self.sample_rows[members], [start_row, previous.records.read])
            if boundary < MIN_MOVE_SAMPLE_SIZE and self.sample_rows[0] > start_row:
                boundary = len(members) // 4  # the sample has evicted the records of the previous snapshot
            step = _measure_displacement(
                sample_points[members[start:boundary]], sample_points[members[boundary:]]
            )
            if not step:
                continue
            distance += step
            if distance >= MIN_MOVE_DEVIATIONS:
                text = f"{cluster_id} moved by {distance:.1f} standard deviations"
                self.add_event("moved", [cluster_id], text, distance=round(distance, 2))
                distance = 0.0
            self.displacements[cluster_id] = (previous.records.read, distance)

    def _is_new_cluster(self, cluster_id: int, boundary_row: int) -> bool:
        """Return whether the cluster starts late, or its fraction of the records jumps at `boundary_row`.

        A jump counts because a new topic also absorbs some older outliers.
        """
        members = self.members[cluster_id]
        baseline_total = int(np.searchsorted(self.sample_rows, boundary_row))
        recent_total = len(self.sample_rows) - baseline_total
        baseline_count = int(np.searchsorted(members, baseline_total))
        recent_count = len(members) - baseline_count
        has_jumped = recent_count * baseline_total > MIN_NEW_CLUSTER_FACTOR * baseline_count * recent_total
        if has_jumped and _is_significant(recent_count, recent_total, baseline_count, baseline_total):
            return True
        return find_late_start(members, len(self.sample_rows)) is not None

    def _get_unchanged_clusters(self) -> list[int]:
        """Return the ids that no birth, split or merge of this snapshot involves."""
        transitions = (event for event in self.events if event.type in ("born", "split", "merged"))
        changed_ids = {cluster_id for event in transitions for cluster_id in event.clusters}
        return [cluster_id for cluster_id in self.members if cluster_id not in changed_ids]


def _measure_displacement(baseline: Matrix, recent: Matrix) -> float:
    """Return the distance between the two means, in pooled standard deviations along the line between them.

    Return 0 if it is small or not significant.
    """
    if min(len(baseline), len(recent)) < MIN_MOVE_SAMPLE_SIZE:
        return 0.0
    step = recent.mean(axis=0) - baseline.mean(axis=0)
    squared_length = step @ step
    null_expectation = sum(points.var(axis=0).sum() / len(points) for points in (baseline, recent))
    if squared_length <= SIGNIFICANCE_THRESHOLD * null_expectation:
        return 0.0
    deviation = np.sqrt(((baseline @ step).var() + (recent @ step).var()) / 2)
    distance = float(squared_length / deviation) if deviation > 1e-6 * squared_length else 0.0
    return distance if distance >= MIN_STEP_DEVIATIONS else 0.0


def _format_ids(cluster_ids: list[int]) -> str:
    return ", ".join(map(str, cluster_ids))


def compute_log_likelihood_ratio(count: float, total: float, other_count: float, other_total: float) -> float:
    """Return the log-likelihood ratio of two binomial rates against one common rate (half of the G-test)."""
    separate = _compute_log_likelihood(count, total) + _compute_log_likelihood(other_count, other_total)
    return separate - _compute_log_likelihood(count + other_count, total + other_total)


def _compute_log_likelihood(count: float, total: float) -> float:
    return sum(n * math.log(n / total) for n in (count, total - count) if n > 0)


def _is_significant(count: float, total: float, other_count: float, other_total: float) -> bool:
    return compute_log_likelihood_ratio(count, total, other_count, other_total) > SIGNIFICANCE_THRESHOLD


def find_late_start(members: Ints, sample_size: int, min_fraction: float = 0.1) -> int | None:
    """Return the sample index at which a cluster starts, or None if it was present from the beginning.

    `members` are its sorted sample indices. It must be significantly rarer before the start than after,
    and the start must lie past `min_fraction` of the sample.
    """
    count = len(members)
    for min_outlier_count in range(min(MAX_SKIPPED_OUTLIERS, count // 5) + 1 if count else 0):
        outlier_count = max(min_outlier_count, int(count * OUTLIER_FRACTION))
        start = int(members[outlier_count])
        if start >= min_fraction * sample_size and _is_significant(
            outlier_count, start, count - outlier_count, sample_size - start
        ):
            break
    else:
        return None
    # Extend the start backwards over the skipped records that are as closely spaced as the later ones.
    mean_spacing = (sample_size - start) / (count - outlier_count)
    breaks = np.flatnonzero(np.diff(members[: outlier_count + 1]) > MAX_SPACING_RATIO * mean_spacing)
    return int(members[breaks[-1] + 1 if len(breaks) else 0])


def has_stopped(members: Ints, sample_size: int) -> bool:
    """Return whether a cluster is absent from the end of the sample: a late start in reverse order."""
    return find_late_start(sample_size - 1 - members[::-1], sample_size) is not None


def classify_trend(counts: list[int], totals: list[int]) -> str:
    """Compare a cluster's fraction of the records in the last quarter of the bins with that in the rest."""
    boundary = len(counts) * 3 // 4
    recent_count = sum(counts[boundary:])
    baseline_count = sum(counts[:boundary])
    recent_total = max(sum(totals[boundary:]), recent_count)
    baseline_total = max(sum(totals[:boundary]), baseline_count)
    if not (recent_total and baseline_total):
        return "steady"
    ratio = compute_log_likelihood_ratio(recent_count, recent_total, baseline_count, baseline_total)
    if ratio < SIGNIFICANCE_THRESHOLD / 2:  # a trend raises no alert, so it needs less evidence
        return "steady"
    if recent_count / recent_total > MIN_TREND_FACTOR * baseline_count / baseline_total:
        return "rising"
    if MIN_TREND_FACTOR * recent_count / recent_total < baseline_count / baseline_total:
        return "falling"
    return "steady"
