"""The decay, validation and id matching functions of `core` that the online models use."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

import stream_cluster as sc
from stream_cluster.core.decay import DecayClock, compute_decay_factor
from stream_cluster.core.id_matching import compute_overlaps, match_cluster_ids
from stream_cluster.core.validation import parse_weights, require_at_least

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def test_decay_factor_halves_per_half_life():
    assert compute_decay_factor(np.array([-10.0, 0, 10, 30, 1e9]), 10).tolist() == [2, 1, 0.5, 0.125, 0]
    assert compute_decay_factor(5.0, np.inf) == 1


@pytest.mark.parametrize(
    "times",
    [
        [NOON, None, NOON + timedelta(hours=1)],
        [NOON.replace(tzinfo=None), NOON - timedelta(days=1), NOON.timestamp() + 3600],
        [NOON.astimezone(timezone(timedelta(hours=5))), NOON, datetime(2026, 1, 1, 13)],
        np.array(["2026-01-01T12", "NaT", "2026-01-01T13"], "datetime64[h]"),
    ],
)
def test_decay_clock_replaces_late_and_missing_times_with_the_latest(times):
    assert (DecayClock("1h").resolve_times(times, 3) - NOON.timestamp()).tolist() == [0, 0, 3600]


def test_decay_clock_reads_large_numbers_as_seconds():
    assert DecayClock("1h").resolve_times([1.7e12], 1).tolist() == [1.7e12]


def test_errors_name_the_parameter_and_the_value():
    with pytest.raises(sc.SettingsError, match="n_init must be an integer >= 1, got 0"):
        require_at_least(1, n_init=0)
    with pytest.raises(sc.InputError, match=r"weights must be .*, got -2\.0 at index 1"):
        parse_weights([1, -2], 2)


def test_id_goes_to_the_heaviest_overlap_and_only_once():
    labels = np.array([0, 0, 1, 1, 2, 3, -1])
    previous_ids = np.array([7, 4, 7, 7, 7, -1, 9])
    overlaps = compute_overlaps(labels, previous_ids, np.array([3.0, 1, 2, 2, 1, 9, 9]))
    assert match_cluster_ids(overlaps, 4).tolist() == [4, 7, -1, -1]
