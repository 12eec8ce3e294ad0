"""Prequential scores of labels assigned on arrival. Records with a negative class are not scored."""

from itertools import pairwise
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Ints
from stream_cluster.validity import agreement

WINDOW_COUNT = 20
"""Number of evaluation windows, which is the resolution of the ARI curve."""
MIN_WINDOW_RECORDS = 50
"""The ARI of a smaller window is too noisy."""
LATE_CLASS_START_FRACTION = 0.1
"""Detection delay is measured for classes that first appear after this fraction of the stream."""
DETECTION_WINDOW_RECORDS = 50
"""Number of consecutive records of a class over which detection is tested."""
MIN_DETECTION_FRACTION = 0.8
"""The precision and recall that one cluster id must reach in a detection window."""
MAX_DETECTION_WINDOWS = 2000
"""Approximate bound on the windows tested per class, which limits the cost on long streams."""


def compute_ari(truth: Ints, labels: Ints, min_class_count: int = 1) -> float | None:
    scored_mask = truth >= 0
    if scored_mask.sum() < 2 or len(np.unique(truth[scored_mask])) < min_class_count:
        return None
    return agreement(truth[scored_mask], labels[scored_mask])["ari"]


def compute_arrival_scores(truth: Ints, labels: Ints) -> dict[str, Any]:
    """Return the windowed ARI, id churn and detection delay, as defined in docs/scenarios.md.

    Windows that start before the first label are warm-up, and are excluded from ARI and churn means. A window
    with one class has no ARI, unless the whole stream has one class.
    """
    window_size = max(-(-len(truth) // WINDOW_COUNT), MIN_WINDOW_RECORDS)
    windows = [
        slice(start, min(start + window_size, len(truth))) for start in range(0, len(truth), window_size)
    ]
    # Against a single class, the ARI is 1 for one cluster and 0 for anything else, so it measures nothing.
    min_class_count = min(len(np.unique(truth[truth >= 0])), 2)
    over_time = [compute_ari(truth[window], labels[window], min_class_count) for window in windows]
    first_labeled_row = int(np.argmax(labels >= 0))
    scored_windows = [index for index, window in enumerate(windows) if window.start >= first_labeled_row]
    values = [value for index in scored_windows if (value := over_time[index]) is not None]
    majority_ids = [
        _compute_majority_ids(truth[windows[index]], labels[windows[index]]) for index in scored_windows
    ]
    changes = [
        previous_ids[class_index] != current_ids[class_index]
        for previous_ids, current_ids in pairwise(majority_ids)
        for class_index in previous_ids.keys() & current_ids.keys()
    ]
    delays = _compute_detection_delays(truth, labels)
    detected = [delay for delay in delays if delay is not None]
    return {
        "arrival_ari": float(np.mean(values)) if values else None,
        "id_churn": float(np.mean(changes)) if changes else None,
        "detection_delay": float(np.mean(detected)) if detected else None,
        "undetected": len(delays) - len(detected),
        "over_time": [
            {"at": window.stop, "ari": value} for window, value in zip(windows, over_time, strict=True)
        ],
    }


def _compute_mode(values: Ints) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def _compute_majority_ids(truth: Ints, labels: Ints) -> dict[int, int]:
    """Return the most frequent cluster id of each class."""
    valid_mask = (truth >= 0) & (labels >= 0)
    return {
        int(class_index): _compute_mode(labels[valid_mask & (truth == class_index)])
        for class_index in np.unique(truth[valid_mask])
    }


def _compute_detection_delays(truth: Ints, labels: Ints) -> list[int | None]:
    classes, first_rows, counts = np.unique(truth, return_index=True, return_counts=True)
    late_classes = classes[
        (classes >= 0)
        & (first_rows > LATE_CLASS_START_FRACTION * len(truth))
        & (counts >= DETECTION_WINDOW_RECORDS)
    ]
    return [
        _compute_detection_delay(np.flatnonzero(truth == class_index), truth, labels)
        for class_index in late_classes
    ]


def _compute_detection_delay(rows: Ints, truth: Ints, labels: Ints) -> int | None:
    """Return the record count from `rows[0]` until the class is detected, or None if it never is."""
    stride = max(DETECTION_WINDOW_RECORDS // 10, len(rows) // MAX_DETECTION_WINDOWS)
    for start in range(0, len(rows) - DETECTION_WINDOW_RECORDS + 1, stride):
        window_rows = rows[start : start + DETECTION_WINDOW_RECORDS]
        label = _compute_mode(labels[window_rows])
        span = slice(window_rows[0], window_rows[-1] + 1)
        matching_rows = window_rows[labels[window_rows] == label]
        labeled_count = int(((labels[span] == label) & (truth[span] >= 0)).sum())
        if label >= 0 and len(matching_rows) >= MIN_DETECTION_FRACTION * max(
            DETECTION_WINDOW_RECORDS, labeled_count
        ):
            return int(matching_rows[0] - rows[0])
    return None
