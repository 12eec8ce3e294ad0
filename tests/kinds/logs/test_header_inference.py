"""Inference of the date order."""

from tests.kinds.logs.helpers import LogClusteringRun


def test_day_first_is_inferred_from_initial_records():
    cluster = LogClusteringRun(["02/03/2024 10:00:00 tick", "19/03/2024 10:00:00 tick"]).get_only_cluster()
    assert cluster.first_time == "2024-03-02T10:00:00+00:00"


def test_ambiguous_dates_follow_option_or_emit_notice():
    default_run = LogClusteringRun(["02/03/2024 10:00:00 tick"])
    day_first_run = LogClusteringRun(["02/03/2024 10:00:00 tick"], date_order="dmy")
    assert (
        default_run.get_only_cluster().first_time.startswith("2024-02-03")
        and "--date-order" in default_run.snapshot.details["notes"][0]
    )
    assert (
        day_first_run.get_only_cluster().first_time.startswith("2024-03-02")
        and not day_first_run.snapshot.details["notes"]
    )
