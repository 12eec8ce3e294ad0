"""The data behind the page, without a browser."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from stream_cluster.batch.elbow import KSelectionCurve
from stream_cluster.report import activity, record_list
from stream_cluster.report.activity import Activity
from stream_cluster.report.content import build_overview
from stream_cluster.report.figures.diagnostics import _describe_elbow, _describe_gap
from stream_cluster.report.figures.document_map import _separate_discs
from stream_cluster.report.figures.figure_data import get_cluster_color
from stream_cluster.report.record_list import RecordQuery, build_record_list
from stream_cluster.state.overrides import ClusterOverrides
from stream_cluster.state.view import SavedState

START = np.datetime64("2025-03-01T00:00:00")
MESSAGES = ["INFO Served page {} from cache"] * 600 + ["ERROR Volume {} is full"] * 5


def learn_log(cli, directory, has_times):
    lines = [
        f"{START + np.timedelta64(row, 's')} " * has_times + message.format(row) + "\n"
        for row, message in enumerate(MESSAGES)
    ]
    (directory / "app.log").write_text("".join(lines))
    result = cli("run", directory / "app.log", "--state", directory / "state", "--snapshot-every", 200)
    assert result.exit_code == 0, result.stderr
    return SavedState(str(directory / "state")).view


def decode_cells(content):
    """Return the count of each pair of cluster id and bucket start."""
    cells = Counter()
    for key, count in zip(np.cumsum(content["key_deltas"]), content["counts"], strict=True):
        series, bucket = divmod(key, len(content["buckets"]))
        cells[content["series"]["clusters"][series], content["buckets"][bucket]] += count
    return cells


def test_buckets_widen_to_the_cell_limit_and_keep_every_record(cli, tmp_path, monkeypatch):
    view = learn_log(cli, tmp_path, has_times=True)
    monkeypatch.setattr(activity, "MAX_CELLS", 20)
    served, full = (cluster.id for cluster in view.snapshot.clusters)
    start = START.astype(int)
    expected = {(served, start + second): 60 for second in range(0, 600, 60)} | {(full, start + 600): 5}
    assert decode_cells(Activity(view).to_dict()) == expected


def test_records_without_times_are_counted_at_their_snapshots(cli, tmp_path):
    view = learn_log(cli, tmp_path, has_times=False)
    entries = tuple(entry._replace(timestamp=10.0 * entry.records_read) for entry in view.history.entries)
    view = replace(view, history=replace(view.history, entries=entries))
    served, full = (cluster.id for cluster in view.snapshot.clusters)
    expected = {(served, 2000): 200, (served, 4000): 200, (served, 6000): 200, (full, 6050): 5}
    assert decode_cells(Activity(view).to_dict()) == expected
    rows = build_record_list(Activity(view), RecordQuery(since=6001))["rows"]
    assert sorted(row[0] for row in rows) == list(range(600, 605))


def test_record_budget_keeps_the_rare_cluster_whole(cli, tmp_path, monkeypatch):
    view = learn_log(cli, tmp_path, has_times=True)
    monkeypatch.setattr(record_list, "MAX_RECORD_BYTES", 1500)
    records = build_record_list(Activity(view), RecordQuery())
    assert not records["is_complete"] and sum("Volume" in row[-1] for row in records["rows"]) == 5


def test_past_overview_has_no_later_time(cli, tmp_path):
    content = build_overview(learn_log(cli, tmp_path, has_times=True), 1)
    cells = decode_cells(content["activity"])
    assert sum(cells.values()) == 200 and content["activity"]["range"][1] == START.astype(int) + 200
    assert "2025" not in str(content["clusters"]) and not content["unusual"]


def test_merged_cluster_keeps_the_worst_level_and_all_templates(cli, tmp_path):
    snapshot = learn_log(cli, tmp_path, has_times=True).snapshot
    served, full = snapshot.clusters
    (merged,) = ClusterOverrides(merged={full.id: served.id}).apply_to_snapshot(snapshot).clusters
    assert (merged.level, merged.levels) == ("error", {"info": 600, "error": 5})
    assert merged.templates == [served.template, full.template]
    assert all(re.match(merged.regex, line) for line in (tmp_path / "app.log").read_text().splitlines())


@pytest.mark.parametrize(
    ("describe_curve", "values", "expected"),
    [
        (_describe_gap, [1, 2, 2.01, 3], "highest at k = 4, the largest k that was tried"),
        (_describe_gap, [1, 3, 2, 2], "highest at k = 2."),
        (_describe_elbow, [90, 10, 8, 7], "flattens after k = 2"),
        (_describe_elbow, [40, 29, 19, 10], "no clear elbow"),
    ],
)
def test_caption_agrees_with_its_curve(describe_curve, values, expected):
    assert expected in describe_curve(KSelectionCurve(2, np.arange(1, 5), np.array(values, float)))


def test_colors_do_not_repeat():
    assert len(set(map(get_cluster_color, range(200)))) == 200


@pytest.mark.parametrize("scale", [0, 1])
def test_discs_of_the_map_do_not_overlap(scale):
    rng = np.random.default_rng(0)
    radii = np.sqrt(rng.integers(1, 200, 80))
    centers = _separate_discs(scale * rng.standard_normal((80, 2)), radii)
    assert (pdist(centers) >= pdist(radii[:, None], lambda a, b: (a + b)[0])).all()
