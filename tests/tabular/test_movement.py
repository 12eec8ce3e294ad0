import numpy as np
import pytest

from stream_cluster.kinds.table.moving_components import split_cluster
from stream_cluster.tabular.movement import fit_paths, remove_movement

POSITIONS = np.arange(2000.0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_path_is_relative_to_the_end_and_zero_without_movement(rng):
    expected = 0.01 * np.abs(POSITIONS - 1200)
    values = rng.normal(np.array([expected, np.zeros(2000), np.zeros(2000)]))
    values[1, 500:503] = 1e200
    values[0, ::50] = np.nan
    values[2] = np.nan
    paths = fit_paths(values, POSITIONS)
    assert paths[0] == pytest.approx(expected - expected[-1], abs=1) and not paths[1:].any()


def test_movement_is_not_spread_unless_the_column_is_smooth(rng):
    values = np.array([rng.normal(0.02 * POSITIONS), rng.normal(size=2000).cumsum()])
    stationary = remove_movement(values)
    assert stationary[0].std() == pytest.approx(1, abs=0.1) and stationary[0].mean() == pytest.approx(
        20, abs=0.2
    )
    assert np.array_equal(stationary[1], values[1])


@pytest.mark.parametrize(("shape", "expected_count"), [("adjacent", 3), ("uniform", 1), ("ring", 1)])
def test_moving_cluster_splits_only_at_valleys(rng, shape, expected_count):
    angles = rng.uniform(0, 2 * np.pi, 2000)
    points = {
        "adjacent": rng.normal(np.outer(rng.integers(3, size=2000), [4.5, 0])),
        "uniform": rng.uniform(0, [12, 4], (2000, 2)),
        "ring": rng.normal(6 * np.column_stack([np.cos(angles), np.sin(angles)]), 0.3),
    }[shape]
    assert split_cluster(points + np.outer(POSITIONS, [0.005, 0]), POSITIONS).max() + 1 == expected_count
