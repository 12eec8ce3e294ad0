"""Separation of a line's header from its message."""

import math
import re
from datetime import datetime

import pytest

from stream_cluster.kinds.logs.header import LEVEL_NAMES
from tests.kinds.logs.helpers import LogClusteringRun, parse_test_lines


@pytest.mark.parametrize(
    ("header", "time", "level"),
    [
        ("2024-03-19T10:20:30.250Z INFO", "10:20:30.25", "info"),
        ("2024-03-19T12:50:30+02:30 [warn]", "10:20:30", "warning"),
        ("2024-03-19 05:20:30,5 -0500 ERROR [main] a.b.Shop:", "10:20:30.5", "error"),
        ("2024/03/19 10:20:30 [crit] 7#7:", "10:20:30", "critical"),
        ("24/03/19 10:20:30 DEBUG shop.Cart:", "10:20:30", "debug"),
        ("03/19/2024 10:20:30 PM FATAL", "22:20:30", "critical"),
        ("19.03.2024 10:20:30", "10:20:30", None),
        ("Mar 19 10:20:30 zeus shop[7]:", "10:20:30", None),
        ("<11>Mar 19 10:20:30 zeus shop:", "10:20:30", "error"),
        ("märz 19 10:20:30 zeus shop[7]:", "10:20:30", None),
        ("[Tue Mar 19 10:20:30.5 2024] [core:error] [pid 7]", "10:20:30.5", "error"),
        ("19-Mar-2024 10:20:30.000 SEVERE [main]", "10:20:30", "error"),
        ("E0319 10:20:30.000000 77 shop.cc:12]", "10:20:30", "error"),
        ("03-19 10:20:30.000  12  13 W Shop:", "10:20:30", "warning"),
        ("240319 102030 7 INFO", "10:20:30", "info"),
        ("20240319-10:20:30:250|Shop|7|", "10:20:30.25", None),
        ("1710843630.25 WARN", "10:20:30.25", "warning"),
        ("2024-03-19T10:20:30Z stdout F", "10:20:30", None),
        ("03/19/2024 10:20:30\u202fPM [warn]", "22:20:30", "warning"),
        ("Mar\xa019\xa010:20:30\xa0zeus\xa0shop[7]:", "10:20:30", None),
        ("2024-03-19 10:20:30 \u2013 WARN [main] \u2013", "10:20:30", "warning"),
        ("7 silly", None, "trace"),
        ("web-1  | WARNING:root:", None, "warning"),
    ],
)
def test_header_yields_time_and_level(header, time, level):
    points = parse_test_lines(f"{header} Cart was saved\r\n")
    assert points.signatures == ["Cart was saved"] and LEVEL_NAMES[points.levels[0]] == level
    expected = datetime.fromisoformat(f"2024-03-19T{time}Z").timestamp() if time else math.nan
    assert points.times[0] == pytest.approx(expected, abs=1e-3, rel=0, nan_ok=True)


@pytest.mark.parametrize(
    "line",
    [
        '{"level":50,"time":1710843630000,"err":{"message":"no"},"msg":"Cart was saved"}',
        '{"PRIORITY" : "3", "__REALTIME_TIMESTAMP" : "1710843630000000", "MESSAGE" : "Cart was saved"}',
        '{"timestamp":"2024-03-19T10:20:30Z","level":"ERROR","fields":{"message":"Cart was saved"}}',
        '{"t":{"$date":"2024-03-19T10:20:30.000+00:00"},"s":"E","msg":"Cart was saved"}',
        '{"log":"10:20:29 ERROR Cart was saved\\n","stream":"stderr","time":"2024-03-19T10:20:30Z"}',
        '{"log":"{\\"level\\":\\"error\\",\\"msg\\":\\"Cart was saved\\"}\\n","time":"2024-03-19T10:20:30Z"}',
        'shop  | {"level":"error","ts":1710843630,"msg":"Cart was saved\\nat once"}',
        'ts=2024-03-19T10:20:30Z lvl=error errmsg="no" msg="Cart was saved" user=ann',
    ],
)
def test_structured_record_yields_message_level_and_time(line):
    points = parse_test_lines(line)
    assert (points.signatures, LEVEL_NAMES[points.levels[0]]) == (["Cart was saved"], "error")
    assert points.times[0] == 1710843630


@pytest.mark.parametrize(
    "line",
    [
        '10.0.0.1 - ann [19/Mar/2024:11:20:30 +0100] "GET /cart HTTP/1.1" 503 12',
        '2001:db8:85a3:1:2:8a2e:370:7334 - - [19/Mar/2024:10:20:30 +0000] "GET /cart HTTP/1.1" 503 12',
        'shop:80 fe80::1:2:3 - - [19/Mar/2024:10:20:30 +0000] "GET /cart HTTP/1.1" 503 12',
        '10.0.0.1:33 [19/Mar/2024:10:20:30.000] in web/a 1/0/3 503 12 - - ---- "GET /cart HTTP/1.1"',
        '[web] 2024/03/19 - 10:20:30 | 503 |    1.2ms |    10.0.0.1 | GET      "/cart"',
        '{"time_local":"19/Mar/2024:10:20:30 +0000","request":"GET /cart HTTP/1.1","status":503}',
    ],
)
def test_access_log_yields_request_and_time(line):
    points = parse_test_lines(line)
    assert (points.signatures, points.times.tolist()) == (["GET /cart * 503"], [1710843630])
    assert re.fullmatch(LogClusteringRun([line]).get_only_cluster().regex, line)


def test_level_is_detected_before_verb():
    points = parse_test_lines("10:20:30 info saving the cart")
    assert (points.signatures, LEVEL_NAMES[points.levels[0]]) == (["saving the cart"], "info")


@pytest.mark.parametrize(
    "pair",
    [
        ("[  OK  ] Mounting /boot", "[FAILED] Mounting /boot"),
        ("10:00:00 INFO Started - nightly job", "10:00:00 INFO Stopped - nightly job"),
        ("10:00:00 error opening the file", "10:00:00 opening the file"),
        ("10:00:00|ALLOW|packet from the lab", "10:00:00|DENY|packet from the lab"),
        ("10:00:00|LOGIN|ann", "10:00:00|PURCHASE|ann"),
        ('10:00:00\tinfo\tMetrics\t{"n": 1}', '10:00:00\tinfo\tTraces\t{"n": 1}'),
        ("upload finished success=true", "upload finished success=false"),
        ("upload finished status=sent", "upload finished status=bounced"),
        ("service -q -n 3 start web", "service -q -n 3 stop web"),
        ("Die Option --alt ist veraltet", "Die Option --alt fehlt hier leider ganz und gar"),
    ],
)
def test_outcome_word_is_not_parsed_as_header_or_value(pair):
    assert LogClusteringRun(pair).snapshot.k == 2


def test_stack_trace_does_not_split_template():
    traces = ["\tat a.B.c(B.java:1)\n", "java.io.IOException: gone\n\tat x.Y.z(Y.java:9)\n"]
    assert LogClusteringRun(
        [f"10:00:00 ERROR Request 7 broke\n{trace}" for trace in traces]
    ).template_sizes == {"Request <*> broke": 2}
