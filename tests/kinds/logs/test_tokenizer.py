"""Masking of values in signatures."""

import re

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.kinds.logs.helpers import LogClusteringRun


def test_access_logs_group_by_method_route_and_status():
    requests = [
        ("GET /users/17?tab=a", 200),
        ("GET /users/4711", 200),
        ("GET /users/9", 404),
        ("GET /users", 200),
        ("DELETE /users/3", 200),
        ("GET /img/logo.png", 200),
        ("GET /img/cart.png", 200),
        ("POST /pay", 503),
    ]
    lines = [
        f'10.0.0.1 - - [19/Mar/2024:10:00:00 +0100] "{request} HTTP/1.1" {status} 12 "-" "curl/8"'
        for request, status in requests
    ]
    run = LogClusteringRun(lines)
    assert run.template_sizes == {
        "GET /users/<*> 200": 2,
        "GET /users/<*> 404": 1,
        "GET /users 200": 1,
        "DELETE /users/<*> 200": 1,
        "GET /img/<*>.png 200": 2,
        "POST /pay 503": 1,
    }
    assert [cluster.template for cluster in run.clusters.values() if cluster.level == "error"] == [
        "POST /pay 503"
    ]
    assert all(
        re.match(run.clusters[label].regex, line) for label, line in zip(run.labels, lines, strict=True)
    )


@pytest.mark.parametrize(
    ("lines", "template"),
    [
        (["Tâche 7 terminée", "Ta\u0302che 8 termine\u0301e"], "Tâche <*> terminée"),
        (["run tar -x -f a.tar --gzip", "run tar -x --verbose old new -C /srv"], "run tar -x <*>"),
        (["cc -c -g a.c failed again", "cc -c -Wall -pipe b.c failed again"], "cc -c <*> failed again"),
        (["Peers: " + "id=7 up, " * n + "all told" for n in (3, 4, 40)], "Peers: id=<*> up, <*>, all told"),
        (["configure 1.2 <none>", "configure 1.3 1.2"], "configure <*>"),
        ([f"Pin 7 [{letter}] is routed" for letter in "ABCD"], "Pin <*> is routed"),
        (["remove 7", "remove cmake 8", "remove ninja 9"], "remove <*>"),
    ],
)
def test_accents_arguments_and_lists_do_not_split_template(lines, template):
    cluster = LogClusteringRun(lines).get_only_cluster()
    assert cluster.template == template
    assert all(re.fullmatch(cluster.regex, line) for line in lines)
    assert pc.all(pc.match_substring_regex(pa.array(lines), cluster.regex)).as_py()
