"""Parsing of header timestamps."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_cluster.errors import SettingsError
from tests.kinds.logs.helpers import LogClusteringRun, build_log_batch, parse_test_lines


@given(st.datetimes(datetime(1971, 1, 1), datetime(2199, 1, 1)))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_times_match_standard_library(timestamp):
    times = parse_test_lines(f"{timestamp.isoformat()} up", f"{timestamp:%a %b %d %H:%M:%S.%f %Y} up").times
    assert times == pytest.approx([timestamp.replace(tzinfo=UTC).timestamp()] * 2, abs=1e-5, rel=0)


def test_syslog_dates_continue_across_year_boundary():
    cluster = LogClusteringRun(
        ["Dec 31 23:59:59 zeus cron[1]: tick", "Jan  1 00:00:01 zeus cron[1]: tick"]
    ).get_only_cluster()
    first, last = map(datetime.fromisoformat, (cluster.first_time, cluster.last_time))
    assert (last - first).total_seconds() == 2


@pytest.mark.parametrize(
    "timestamp", ["2024-03-19 10:20:30", "2024-03-19T10:20:30.000", "1710843630", "240319 102030"]
)
def test_timestamp_parsing_stops_at_record_end(timestamp):
    assert (
        parse_test_lines(timestamp, timestamp, "-0500", timestamp, ".5", timestamp, " PM")
        .times[[0, 1, 3, 5]]
        .tolist()
        == [1710843630] * 4
    )


@pytest.mark.parametrize(
    ("timestamp", "timezone", "expected"),
    [
        ("2024-03-19 10:20:30 PST", None, "2024-03-19T18:20:30"),
        ("Tue Mar 19 10:20:30 CET 2019", None, "2019-03-19T09:20:30"),
        ("03/19/2024 10:20:30 PM JST", "Europe/Berlin", "2024-03-19T13:20:30"),
        ("2024年3月19日 10:20:30", "Asia/Tokyo", "2024-03-19T01:20:30"),
        ("2024-03-31 01:59:59", "Europe/Berlin", "2024-03-31T00:59:59"),
        ("2024-03-31 03:00:00", "Europe/Berlin", "2024-03-31T01:00:00"),
        ("2024-03-19T10:20:30Z", "Europe/Berlin", "2024-03-19T10:20:30"),
        ("1710843630", "Europe/Berlin", "2024-03-19T10:20:30"),
        ("2024-03-19 10:20:30 CST", "Asia/Shanghai", "2024-03-19T02:20:30"),
    ],
)
def test_time_zone_is_applied(timestamp, timezone, expected):
    run = LogClusteringRun([f"{timestamp} INFO tick"], timezone=timezone)
    assert run.get_only_cluster().first_time == f"{expected}+00:00"


def test_ambiguous_zone_is_reported_and_unknown_option_refused():
    assert "--timezone" in LogClusteringRun(["2024-03-19 10:20:30 IST tick"]).snapshot.details["notes"][0]
    with pytest.raises(SettingsError, match="Europe/Berlin"):
        LogClusteringRun(["tick"], timezone="Mars/Olympus")


def test_times_without_date_pass_each_midnight_across_batches():
    run = LogClusteringRun([f"{time} INFO tick" for time in ("23:59:59", "00:00:01", "23:59:58", "00:00:02")])
    run.feed_batch(build_log_batch(["12:00:00 INFO tick", "01:00:00 INFO tick"]))
    assert run.get_only_cluster().last_time == "1970-01-03T01:00:00+00:00"
