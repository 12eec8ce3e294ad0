"""The effect of the sphere radius."""

from tests.kinds.logs.helpers import LogClusteringRun


def test_larger_radius_merges_more_templates():
    lines = ["Cleared the data cache", "Cleared the block cache"]
    assert (LogClusteringRun(lines).snapshot.k, LogClusteringRun(lines, radius=10).snapshot.k) == (2, 1)
