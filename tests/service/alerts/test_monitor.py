import time

import pytest

from stream_cluster.errors import SettingsError
from stream_cluster.service.alerts import triggers
from stream_cluster.service.options import ServiceOptions
from tests.incidents import OUTAGE_MESSAGES, RARE_MESSAGES, format_record, generate_routine_lines
from tests.streams import wait_until

DAY_START = 1_740_787_200
FATAL_MESSAGE = ("db", "fatal", "Control file is corrupt")


def ingest_lines(api, lines):
    """Return once the alerts of `lines` have been queued."""
    record_count = api.get("/api/status").json()["read"] + len(lines)
    api.post("/api/ingest", json=lines).raise_for_status()
    api.wait_for_snapshot(record_count)
    wait_until(lambda: api.daemon.alert_monitor.previous_view.snapshot.records.read >= record_count)


def start_stream(api, start=DAY_START):
    api.post("/api/ingest", json=generate_routine_lines(start, 3600, 4000))
    api.wait_for_snapshot(4000)


def get_posted_events(api, receiver):
    wait_until(lambda: receiver.posts and not any(api.get("/api/status").json()["alerts_waiting"].values()))
    return [post["body"]["events"] for post in receiver.posts]


def test_quiet_day_gives_no_post_and_an_outage_gives_one(start_daemon, receiver):
    with start_daemon(service={"webhook": receiver.url, "dashboard_url": "https://logs.example/a/"}) as api:
        start_stream(api)
        for step in range(15):
            start = DAY_START + 3600 + 5520 * step
            lines = generate_routine_lines(start, 5520, 900 + step)
            if step % 5 == 0:
                lines.append(format_record(start + 5519, *RARE_MESSAGES[step // 5]))
            ingest_lines(api, lines)
        assert len([e for e in api.get("/api/events").json() if e["type"] == "born"]) == len(RARE_MESSAGES)
        assert not receiver.posts and not api.get("/api/status").json()["alerts_waiting"]
        start = DAY_START + 86_400
        ingest_lines(
            api, [format_record(start + i, *m, n) for i, m in enumerate(OUTAGE_MESSAGES) for n in (4, 5)]
        )
        (events,) = get_posted_events(api, receiver)
    assert [(event["level"], event["service"], event["count"]) for event in events] == [
        ("critical", "db", 2),
        ("error", "db", 2),
        ("error", "api", 2),
        ("error", "web", 2),
        ("warning", "api", 2),
    ]
    assert events[0]["example"] == format_record(start + 1, *OUTAGE_MESSAGES[1], 5)
    assert events[0]["link"] == f"https://logs.example/a/#cluster={events[0]['clusters'][0]}"
    assert "CRITICAL | db | 2 records | 2025-03-02 00:00:01 UTC" in receiver.posts[0]["body"]["text"]


def test_backlog_and_replay_raise_no_alert(start_daemon, receiver, tmp_path):
    start = time.time() - 1800
    lines = generate_routine_lines(start, 1790, 3000)
    lines += [format_record(start + 1790, *OUTAGE_MESSAGES[0])] * 50
    (path := tmp_path / "app.log").write_text("\n".join(lines) + "\n")
    replay = [format_record(DAY_START + 600 * n, "batch", *OUTAGE_MESSAGES[3][1:]) for n in range(100)]
    with start_daemon(path, service=receiver.options) as api:
        api.wait_for_snapshot(len(lines))
        ingest_lines(api, replay)
        ingest_lines(api, [format_record(time.time(), *FATAL_MESSAGE)])
        posts = get_posted_events(api, receiver)
        assert len([e for e in api.get("/api/events").json() if e["type"] == "born"]) == 3
    assert [[event["description"] for event in events] for events in posts] == [[FATAL_MESSAGE[2]]]


def test_silent_service_and_silent_stream_are_named(start_daemon, receiver):
    start = time.time() - 3900
    with start_daemon(service=receiver.options) as api:
        start_stream(api, start)
        for offset in (3600, 3750):
            ingest_lines(api, generate_routine_lines(start + offset, 150, 200, without="db"))
        ((event,),) = get_posted_events(api, receiver)
        assert (event["type"], event["service"]) == ("silent", "db")
        assert [e["id"] for e in api.get("/api/events").json() if e["type"] == "silent"] == [event["id"]]
        view = api.daemon.view
    trigger = triggers.StreamSilenceTrigger(0)
    results = [trigger.detect_silence(1, view, start + 3900 + seconds) for seconds in (0, 50, 70, 900)]
    assert [bool(result) for result in results] == [False, False, True, False]
    assert results[2]["services"][-1] == "db"


def test_rules_route_by_type_level_service_and_cluster(start_daemon, receiver):
    with start_daemon() as api:
        start_stream(api)
        (known_id,) = (c["id"] for c in api.get("/api/clusters").json() if "paid" in c["description"])
    conditions = {
        "worst": {"level": "fatal"},
        "web": {"level": "all", "services": ["w*"]},
        "known": {"clusters": [known_id]},
        "inputs": {"events": "set_aside"},
    }
    options = {
        "receivers": {name: {"url": f"{receiver.url}/{name}", "group-wait": 0} for name in conditions},
        "rules": [{"receiver": name} | condition for name, condition in conditions.items()],
    }
    messages = [*OUTAGE_MESSAGES, ("api", "warning", "Order {} paid in full")]
    with start_daemon(service=options) as api:
        wait_until(lambda: api.daemon.alert_monitor.bounds.end_row)
        api.post("/api/ingest", json={"resourceLogs": []})
        ingest_lines(api, [format_record(DAY_START + 3600, *message) for message in messages])
        get_posted_events(api, receiver)
    assert {
        post["path"]: [(event["type"], event["level"], event["service"]) for event in post["body"]["events"]]
        for post in receiver.posts
    } == {
        "/worst": [("born", "critical", "db")],
        "/web": [("born", "error", "web"), ("born", "info", "web")],
        "/known": [("changed", "warning", "api")],
        "/inputs": [("set_aside", "warning", None)],
    }


def test_new_cluster_of_a_table_raises_an_alert(start_daemon, receiver):
    rows = [{"x": n % 2 * 50 + n % 7, "y": n % 2 * 50 + n % 11} for n in range(1200)]
    with start_daemon(service=receiver.options) as api:
        api.post("/api/ingest", json=rows)
        api.wait_for_snapshot(1200)
        ingest_lines(api, [{"x": 200 + n % 7, "y": n % 11} for n in range(600)])
        (events,) = get_posted_events(api, receiver)
    births = [event for event in events if event["type"] == "born"]
    assert sum(event["count"] for event in births) == 600 and '"x": 20' in births[0]["example"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"receivers": {"a": {"url": "ftp://secret"}}}, "receivers.a: the URL must be"),
        ({"receivers": {"a": "http://secret"}}, "receivers.a must be a table"),
        ({"receivers": '{a = {url = "http://secret"'}, "not an inline TOML value"),
        ({"receivers": {"a": {"url-env": "secret"}}}, "is not set"),
        ({"receivers": {"a": {"url": "http://secret", "fromat": "slack"}}}, "did you mean 'format'"),
        ({"rules": [{"receiver": "a"}]}, "rule 1: receiver must be one of"),
        ({"webhook": "http://secret", "rules": '[{receiver = "webhook", level = "bad"}]'}, "level 'bad'"),
        ({"webhook_format": "slack"}, "needs --webhook"),
    ],
)
def test_invalid_configuration_is_refused_without_its_url(options, expected_message):
    with pytest.raises(SettingsError, match=expected_message) as error:
        ServiceOptions.from_options(**options)
    assert "secret" not in str(error.value)
