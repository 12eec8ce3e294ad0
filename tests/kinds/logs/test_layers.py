"""Envelopes, levels, requests and crashes, alone and nested."""

import json
from itertools import permutations

import pytest

from stream_cluster.kinds.logs.header import LEVEL_NAMES
from tests.kinds.logs.helpers import LogClusteringRun, get_category_values, parse_test_lines

EXPECTED_TIME = 1710843630
WRAPPERS = {
    "cri": lambda line: f"2024-03-19T10:20:30.000Z stderr F {line}",
    "compose": lambda line: f"shop-1  | {line}",
    "rfc3164": lambda line: f"<14>Mar 19 10:20:30 zeus shop[7]: {line}",
    "rfc5424": lambda line: f'99 <14>1 2024-03-19T10:20:30Z zeus shop 7 - [origin ip="::1"] {line}',
    "json": lambda line: json.dumps({"log": line + "\n", "time": "2024-03-19T10:20:30Z"}),
}


@pytest.mark.parametrize("names", list(permutations(WRAPPERS, 2)), ids="-in-".join)
@pytest.mark.parametrize("line", ["W0319 10:20:30.000000 7 cart.go:9] Cart was saved", "WARN Cart was saved"])
def test_envelopes_nest_in_any_order(names, line):
    points = parse_test_lines(WRAPPERS[names[1]](WRAPPERS[names[0]](line)))
    assert (points.signatures, LEVEL_NAMES[points.levels[0]]) == (["Cart was saved"], "warning")
    assert points.times[0] == EXPECTED_TIME
    assert get_category_values(points.find_services(), 1) == [None if {*names} == {"cri", "json"} else "shop"]


@pytest.mark.parametrize(
    ("line", "level"),
    [
        ("10:20:30 ОШИБКА [main] Cart was saved", "error"),
        ("2024-03-19 10:20:30,000 - util.py[WARNING]: Cart was saved", "warning"),
        ("10:20:30 [警告] Cart was saved", "warning"),
        ("10:20:30 BRÈVE [main] org.shop.Cart.save Cart was saved", None),
        ("7:S 19 Mar 2024 10:20:30.000 # Cart was saved", "warning"),
        ("12: Mar 19 10:20:30.000: %LINK-3-UPDOWN: Cart was saved", "error"),
        ("daemon:err   : [ 12.500000] Cart was saved", "error"),
        ("CEF:0|Acme|Shop|1.0|100|Cart was saved|9|src=10.0.0.1", "critical"),
        ("####<Mar 19, 2024 10:20:30 AM UTC> <Warning> <Shop> <<kernel>> <> <Cart was saved>", "warning"),
        ('[2024/03/19 10:20:30.000 +00:00] [WARN] [cart.go:9] ["Cart was saved"]', "warning"),
        ("2024-03-19T10:20:30.000+0000 E  STORAGE  [conn7] Cart was saved", "error"),
        ("fail: Shop.Cart[0]\n      Cart was saved", "error"),
        ("Mar 19, 2024 10:20:30 AM shop.Cart save\nAVERTISSEMENT: Cart was saved", "warning"),
        ('{"levelno":30,"msg":"Cart was saved"}', "warning"),
        ('{"severityNumber":17,"msg":"Cart was saved"}', "error"),
    ],
)
def test_level_is_read_in_each_notation(line, level):
    points = parse_test_lines(line)
    assert (points.signatures, LEVEL_NAMES[points.levels[0]]) == (["Cart was saved"], level)


ACCESS_LAYOUTS = {
    "common": '::1 - - [19/Mar/2024:10:20:30 +0000] "GET {path} HTTP/1.1" {status} {size}',
    "haproxy": "Mar 19 10:20:30 lb haproxy[7]: ::1:9 [19/Mar/2024:10:20:30.0] in a/b 0/0"
    '/1/2/3 {status} {size} - - ---- 1/1/0/1/0 0/0 "GET {path} HTTP/1.1"',
    "elb": "2024-03-19T10:20:30.0Z lb 10.0.0.1:9 10.0.0.2:80 0.1 0.1 0.1 {status} 20"
    '0 0 {size} "GET http://shop:80{path} HTTP/1.1" "curl"',
    "squid": "1710843630.000 {size} 10.0.0.1 TCP_HIT/{status} {size} GET http://shop{path} - NONE/- -",
    "w3c": "2024-03-19 10:20:30 {size} {status} GET {path}",
    "tornado": "[I 2024-03-19 10:20:30.000 web] {status} GET {path} (::1) {size}ms",
    "morgan": "GET {path} {status} 3.5 ms - {size}",
    "logfmt": 'at=info method=GET path="{path}" bytes={size} status={status}',
    "json": '{{"size":{size},"res":{{"statusCode":{status}}},"req":{{"method":"GET","'
    'url":"{path}"}},"msg":"request completed"}}',
}


@pytest.mark.parametrize("name", ACCESS_LAYOUTS)
def test_access_layout_groups_by_route_and_status_with_exclusive_regexes(name):
    requests = [(path, status) for path in ("/users/7", "/users/me", "/users") for status in (200, 503)]
    lines = [
        ACCESS_LAYOUTS[name].format(path=path, status=status, size=size)
        for path, status in requests
        for size in (200, 503)
    ]
    run = LogClusteringRun(["#Fields: date time sc-bytes sc-status cs-method cs-uri-stem", *lines])
    templates = [run.clusters[label].template for label in run.labels[1::2]]
    assert templates == [f"GET {path.replace('7', '<*>')} {status}" for path, status in requests]
    run.assert_exclusive_regexes()


@pytest.mark.parametrize(
    ("record", "template"),
    [
        (
            'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nshop.Closed: cart 7\n',
            "shop.Closed: cart <*>",
        ),
        ("/srv/a.js:4\n  a.b\n  ^\nTypeError: no cart\n    at f (/srv/a.js:4:1)\n", "TypeError: no cart"),
        ("thread 'main' panicked at src/a.rs:4:5:\nno cart\n", "no cart"),
        ("panic: no cart\ngoroutine 1 [running]:\nmain.main()\n", "no cart"),
        ("Bus error (core dumped)\n", "Bus error (core dumped)"),
    ],
)
@pytest.mark.parametrize("wrapper", [str, WRAPPERS["cri"], WRAPPERS["json"]], ids=["bare", "cri", "json"])
def test_crash_is_an_error_named_by_its_exception(record, template, wrapper):
    cluster = LogClusteringRun(["\n".join(map(wrapper, record.splitlines()))]).get_only_cluster()
    assert cluster.template == template and cluster.level in ("error", "critical")
