"""The regular expressions generated for templates."""

import re

import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import example, given, settings

from benchmarks.log_systems import LAYOUTS, generate_shop_log
from tests.kinds.logs.helpers import LINES, LogClusteringRun


@given(LINES)
@example(["a/\x1b[1ma", "link eth0=up"])
@settings(derandomize=True, deadline=None, max_examples=150)
def test_arbitrary_line_matches_its_cluster_regex(lines):
    run = LogClusteringRun(lines)
    for label, line in zip(run.labels, lines, strict=True):
        assert re.fullmatch(run.clusters[label].regex, line)


def test_regex_matches_only_cluster_members_in_re2():
    lines, _ = generate_shop_log(LAYOUTS["syslog"], 500)
    run = LogClusteringRun(lines)
    for cluster_id, cluster in run.clusters.items():
        match_mask = pc.match_substring_regex(pa.array(lines), cluster.regex).to_pylist()
        assert match_mask == [label == cluster_id for label in run.labels]


def test_regex_excludes_lines_that_contain_its_template():
    messages = ["connected to 7", "not connected to 7", "disconnected to 7", "connected to 7 without a key"]
    messages += ["job 7 ended", "job 7 failed and ended", "job 7 ended with errors"]
    for layout in ("10:00:00 INFO {}", '{{"level":"info","msg":"{}","n":1}}'):
        run = LogClusteringRun([layout.format(message) for message in messages])
        assert run.snapshot.k == len(messages)
        run.assert_exclusive_regexes()


def test_regex_groups_capture_wildcard_values():
    line = "10:00:00 INFO Moved /srv/a.txt (12 kB) to host 'zeus' user=ann"
    cluster = LogClusteringRun([line]).get_only_cluster()
    assert re.fullmatch(cluster.regex, line).groups() == ("/srv/a.txt (12", "zeus", "ann")
