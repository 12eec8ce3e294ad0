"""The snapshot fields of log clusters."""

from tests.kinds.logs.helpers import LogClusteringRun


def test_cluster_lists_exception_types_of_its_stack_traces():
    traces = [
        "java.lang.IllegalStateException: x\n\tat a.B.c(B.java:1)",
        "Traceback:\n  File 'a'\nKeyError: 1",
    ]
    events = [f"2027-01-03 10:00:00 ERROR Request {n} failed\n{traces[n >= 30]}\n" for n in range(40)]
    cluster = LogClusteringRun(events).get_only_cluster()
    assert cluster.exceptions == ["IllegalStateException", "KeyError"]
    assert cluster.description == "Request <*> failed  (IllegalStateException, KeyError)"


def test_unsampled_template_is_described():
    lines = [f"2025-03-01 10:00:00 INFO served {n} items" for n in range(5000)]
    lines[4500] = "2025-03-01 10:07:09 ERROR volume /dev/sdb has 3 blocks left"
    rare_cluster = LogClusteringRun(lines, sample=20).snapshot.clusters[1]
    assert (
        rare_cluster.size,
        rare_cluster.level,
        rare_cluster.new,
        rare_cluster.first_seen,
        rare_cluster.last_seen,
    ) == (
        1,
        "error",
        True,
        4500,
        4500,
    )
    assert rare_cluster.template == "volume <*> has <*> blocks left"
    assert rare_cluster.description == "volume /dev/sdb has <*> blocks left"
    assert rare_cluster.examples == [lines[4500]] and rare_cluster.first_time == "2025-03-01T10:07:09+00:00"
    assert rare_cluster.timeline == [0] * 23 + [1]  # by its time, not its row
    assert [values[0]["value"] for values in rare_cluster.wildcards] == ["/dev/sdb", "3"]
