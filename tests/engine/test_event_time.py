"""Parsing of the time column, and the event clock."""

import numpy as np
import pyarrow as pa
import pytest

from stream_cluster.engine.event_time import EventClock, EventTimeParser
from stream_cluster.errors import InputError
from stream_cluster.settings import ModelConfig

EPOCH_SECONDS = 1_710_425_100  # 14 March 2024, 14:05 UTC


def parse_times(values, **options):
    records = pa.record_batch({"at": values})
    return (
        EventTimeParser(ModelConfig.from_options(time="at", **options), records)
        .parse_seconds(records)
        .tolist()
    )


@pytest.mark.parametrize(
    "value",
    [
        *(
            EPOCH_SECONDS,
            EPOCH_SECONDS * 10**3,
            EPOCH_SECONDS * 10**6,
            EPOCH_SECONDS * 10**9,
            str(EPOCH_SECONDS),
        ),
        *("2024-03-14T14:05:00Z", "2024-03-14 15:05:00+01:00", "2024-03-14 14:05:00,000", "2024/03/14 14:05"),
        *("14.03.2024 15:05 CET", "14/03/24 14:05", "3/14/2024 2:05 PM", "March 14th, 2024 at 2:05 pm"),
        *("[14/Mar/2024:07:05:00 -0700]", "Thu, 14 Mar 2024 14:05:00 GMT", "Thu Mar 14 14:05:00 2024"),
        *("2024-03-14 14:05:00 UTC", "20240314T140500Z", "14-Mar-2024 16:05 GMT+0200"),
    ],
)
def test_time_parser_accepts_common_formats(value):
    assert parse_times([value]) == [EPOCH_SECONDS]


def test_ambiguous_date_requires_date_order():
    with pytest.raises(InputError, match=r"'01/02/2024'.*--date-order"):
        parse_times(["01/02/2024", "03/02/2024"])
    assert (
        parse_times(["01/02/1970"], date_order="dmy")
        == parse_times(["01/02/1970", "13/02/1970"])[:1]
        == [31 * 86400]
    )
    assert parse_times(["01/02/1970"], date_order="mdy") == [86400]


def test_unparsable_column_is_refused_and_unparsable_cell_is_nan():
    with pytest.raises(InputError, match="'soon' is not a time"):
        parse_times(["soon"])
    assert np.isnan(parse_times(["2024-03-14", "soon", None])).tolist() == [False, True, True]


def test_event_clock_ignores_a_future_timestamp():
    timestamps = np.array([0, 1, 2, 3, 4e7, 5, 6, 7, 8], np.float64)
    assert EventClock().advance_time(timestamps).tolist() == [0, 0, 0, 1, 2, 3, 5, 5, 6]


def test_crawled_column_is_event_time_only_with_timestamp_type():
    flags = pa.record_batch({"crawled": [0, 1]})
    timestamps = pa.record_batch({"crawled": pa.array([0, 1], pa.timestamp("s"))})
    assert [EventTimeParser(ModelConfig(), records).column_name for records in (flags, timestamps)] == [
        "",
        "crawled",
    ]


@pytest.mark.parametrize("batch_size", [1, 7, 500])
@pytest.mark.parametrize("outlier_rows", [slice(0, 5), slice(10, 13), slice(100, 130)])
def test_event_clock_follows_a_lasting_jump_but_not_outlier_timestamps(outlier_rows, batch_size):
    timestamps = np.arange(500.0)
    timestamps[300:] += 1000
    timestamps[outlier_rows] += 3e8
    clock = EventClock()
    batches = (timestamps[start : start + batch_size] for start in range(0, 500, batch_size))
    elapsed = np.concatenate([clock.advance_time(batch, max_step=60) for batch in batches])
    assert elapsed[[90, 290, 490]] == pytest.approx([88, 288, 1488], abs=3)
    assert (np.diff(elapsed) >= 0).all() and elapsed[330] < 300
