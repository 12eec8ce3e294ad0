"""Detect, in event time, the services that have stopped writing while others continue."""

import math
import re
from collections.abc import Sequence

import numpy as np

from stream_cluster.core.arrays import Bools
from stream_cluster.snapshot.cluster_fields import format_timestamp
from stream_cluster.snapshot.counts import BUCKET_WIDTHS, NO_TIME, Counts
from stream_cluster.snapshot.result import AttributeDict

MIN_SILENCE_SECONDS = 30.0
MIN_RECORD_COUNT = 30
SPACING_FACTOR = 20
GAP_FACTOR = 4
"""A silence exceeds these multiples of the mean spacing, and of the second longest gap so far.

The longest gap is ignored, since it may have been an outage.
"""
MAX_BACKOFF_STEPS = 4
"""Each earlier silence of a service doubles its threshold, since its records may arrive in late batches."""
_INSTANCE_PATTERN = re.compile(r"[^\W_]*\d[^\W_]*")


def compute_silence_threshold(counts: Counts, series_mask: Bools) -> float:
    """Return the seconds without a record that are abnormal for these series, or infinity if unknown."""
    cells = counts.cells
    cell_mask = series_mask[cells.series] & (cells.times != NO_TIME)
    record_count = int(cells.counts[cell_mask].sum())
    times = np.unique(cells.times[cell_mask])
    if record_count < MIN_RECORD_COUNT or len(times) < 2 or times[-1] - times[0] < MIN_SILENCE_SECONDS:
        return math.inf
    widths = BUCKET_WIDTHS[np.searchsorted(-counts.cutoffs, -times[:-1])]
    gap = np.sort(np.diff(times) - widths)[-2:][0]
    spacing = (times[-1] - times[0]) / record_count
    return float(max(MIN_SILENCE_SECONDS, SPACING_FACTOR * spacing, GAP_FACTOR * gap))


def detect_silent_services(
    counts: Counts, previous_end: int, records_read: int, history: Sequence[AttributeDict]
) -> list[AttributeDict]:
    """Return an event for each service whose silence has passed its threshold since `previous_end`."""
    assert counts.time_range
    end = counts.time_range[1]
    series = counts.series
    if end <= previous_end:
        return []
    index_by_name: dict[str, int] = {}
    indices = np.array(
        [index_by_name.setdefault(name, len(index_by_name)) for name in series.services.tolist()]
    )
    last_times = np.full(len(index_by_name), -np.inf)
    first_times = np.full(len(index_by_name), np.inf)
    np.maximum.at(last_times, indices, series.last_times)
    np.minimum.at(first_times, indices, series.first_times)
    # A threshold is at most GAP_FACTOR times the span, so a service that ended long ago needs no test.
    candidate_mask = (np.bincount(indices, series.counts) >= MIN_RECORD_COUNT) & np.isfinite(last_times)
    candidate_mask &= (end - last_times > MIN_SILENCE_SECONDS) & (
        previous_end - last_times <= 2**MAX_BACKOFF_STEPS * GAP_FACTOR * (last_times - first_times)
    )
    names = list(index_by_name)
    events = []
    for index in np.flatnonzero(candidate_mask).tolist():
        name = names[index]
        last_time = last_times[index]
        record_time = format_timestamp(last_time)
        earlier_times = [event.record_time for event in history if event.get("service") == name]
        if record_time in earlier_times:
            continue
        threshold = compute_silence_threshold(counts, indices == index)
        threshold *= 2 ** min(len(earlier_times), MAX_BACKOFF_STEPS)
        if not previous_end - last_time <= threshold < end - last_time:
            continue
        # A dated file or a numbered instance may have been replaced by the next one.
        successors = np.flatnonzero(first_times >= last_time - threshold).tolist()
        if _mask_instance(name) not in {
            _mask_instance(names[other]) for other in successors if other != index
        }:
            text = f"service {name} fell silent: no record for {end - last_time:,.0f} s"
            fields = {"service": name, "level": "error", "record_time": record_time}
            events.append(AttributeDict(type="silent", at=records_read, clusters=[], text=text, **fields))
    return events


def _mask_instance(name: str) -> str:
    return _INSTANCE_PATTERN.sub("0", name)
