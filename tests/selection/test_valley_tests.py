import numpy as np
import pytest

from stream_cluster.selection.valley_tests import (
    MAX_MARGIN_DENSITY_RATIO,
    compute_empty_margin_score,
    compute_valley_score,
)


def test_valley_scores_detect_gap_in_uniform_points():
    uniform = np.arange(200.0)
    prefix_sums = np.arange(201.0)
    separated = uniform + 49 * (uniform >= 100)
    assert (
        compute_valley_score(uniform, prefix_sums, 100, 0.0) == 0
        and compute_valley_score(separated, prefix_sums, 100, 0.0) > 20
    )
    assert (
        compute_valley_score(separated, prefix_sums, 100, 50.0) == 0
    )  # A gap within the resolution is ignored.
    # One point in a width of 50, against 99 in an adjacent interval of twice that width.
    rate = 100 / (50 + 100 / MAX_MARGIN_DENSITY_RATIO)
    expected = np.log(1 / 50 / rate) + 99 * np.log(99 * MAX_MARGIN_DENSITY_RATIO / 100 / rate)
    assert compute_empty_margin_score(
        separated, prefix_sums, np.zeros(200), np.ones(1), 100, 0.0
    ) == pytest.approx(expected)
