import numpy as np
import pytest

from stream_cluster.snapshot.counts import BUCKET_WIDTHS, NO_TIME, Cells, Counts, Series
from stream_cluster.snapshot.silence import detect_silent_services


def build_counts(times_by_service, end):
    """Return the counts of the records before `end`, with one series for each service."""
    times_by_service = {
        name: times[times < end] for name, times in times_by_service.items() if times[0] < end
    }
    groups = list(times_by_service.values())
    zeros = np.zeros(len(groups), np.int64)
    sizes = np.array(list(map(len, groups)))
    first_times, last_times = np.array([times[[0, -1]] for times in groups], float).T
    services = np.array(list(times_by_service), object)
    series = Series(zeros, services, zeros, np.full(len(groups), ""), sizes, zeros, first_times, last_times)
    cells = Cells(
        np.arange(len(groups)).repeat(sizes), np.concatenate(groups), np.ones(sizes.sum(), np.int64)
    )
    return Counts(series, lambda: cells, np.full(len(BUCKET_WIDTHS) - 1, NO_TIME))


@pytest.mark.parametrize(
    ("times_by_service", "expected"),
    [
        ({"db": np.arange(1000)}, [("db", 1040)]),
        ({"db": np.arange(0, 1000, 10)}, [("db", 1200)]),
        ({"db": np.r_[0:1000, 1500:2000]}, [("db", 1040), ("db", 2060)]),
        ({"cron": (np.arange(0, 3000, 300)[:, None] + np.arange(10)).ravel()}, []),
        ({"poisson": np.sort(np.random.default_rng(0).integers(3000, size=600))}, []),
        ({"app-1.log": np.arange(1000), "app-2.log": np.arange(1000, 3000)}, []),
    ],
    ids=["stop", "sparse", "repeated", "periodic", "random", "successor"],
)
def test_only_abnormal_silence_is_reported_once(times_by_service, expected):
    history = []
    for end in range(20, 3000, 20):
        counts = build_counts(times_by_service | {"web": np.arange(3000)}, end)
        history += detect_silent_services(counts, end - 20, end, history)
    assert [(event.service, event.at) for event in history] == expected
