import json
import re

import pytest

from stream_cluster.service.alert_rules import RECEIVER_FORMATS, Receiver
from stream_cluster.service.alerts.details import complete_alert
from stream_cluster.service.alerts.formats import Post, build_body, escape_markup
from stream_cluster.service.alerts.incidents import MAX_WAITING_ALERTS, AlertQueue
from stream_cluster.state.history import format_iso_timestamp

MARKUP = (
    *("@channel", "<!here>", "<@U1>", "<users/all>", "<http://a|b>", "[a](//b)", "https://a", "www.a"),
    *("a.com", "a.example/b", "mailto:a", "\a", "\x1b", "\u202e", "\u2028", "x```", "\ud800"),
)
DASHBOARD_URL = "http://127.0.0.1:8370"


def create_alert(cluster_id, level="error", seconds=0, text="Disk full", event_type="born"):
    fields = {"type": event_type, "clusters": [cluster_id], "text": f"{cluster_id} appeared", "level": level}
    fields |= {"description": text, "example": text, "services": [text], "count": 2}
    return complete_alert(fields | {"time": format_iso_timestamp(seconds)})


def iter_strings(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_strings(item)
    elif isinstance(value, str):
        yield value


@pytest.mark.parametrize("receiver_format", RECEIVER_FORMATS)
def test_record_text_has_no_markup(receiver_format):
    for markup in MARKUP:
        body = build_body(
            receiver_format, Post([create_alert(1, text=f"Paid {markup} twice")], DASHBOARD_URL, "s")
        )
        text = " ".join(iter_strings(body["text"] if receiver_format == "json" else body))
        assert markup not in text and "twice" in text
    ordinary_text = "Order <*> failed in com.example.Basket.pay(Basket.java:41), 10.0.0.1 é"
    assert escape_markup(ordinary_text) == ordinary_text


def test_bodies_keep_to_each_specification():
    post = Post([create_alert(n, text="<&é" * 900) for n in range(100)], DASHBOARD_URL, "app")
    bodies = {name: json.loads(json.dumps(build_body(name, post))) for name in RECEIVER_FORMATS}
    for name in ("mattermost", "google-chat"):
        (text,) = bodies[name].values()
        assert list(bodies[name]) == ["text"] and len(text) <= 4000
        assert text.count("```") // 2 + int(re.search(r"and (\d+) more", text)[1]) == 100
    blocks = bodies["slack"]["blocks"]
    texts = [block["text"] for block in blocks if block["type"] == "section"]
    assert len(blocks) <= 50 and all(t["type"] == "plain_text" and len(t["text"]) <= 3000 for t in texts)
    assert len({json.dumps(alert["labels"]) for alert in bodies["alertmanager"]}) == 100
    assert set(bodies["alertmanager"][0]) == {"labels", "annotations", "startsAt", "generatorURL"}
    assert len(bodies["json"]["events"]) == 100


def test_incident_defers_later_alerts_unless_they_are_worse():
    receiver = Receiver("oncall", DASHBOARD_URL)
    queue = AlertQueue()
    arrivals = {
        1000: [create_alert(1, "warning", 1000)],
        1002: [create_alert(2, "error", 1002)],
        1010: [create_alert(3, "error", 1010), create_alert(2, "error", 1010, event_type="surged")],
        1100: [create_alert(4, "critical", 1100)],
        1110: [create_alert(5, "error", 1110)],
        1600: [create_alert(6, "warning", 1600)],
    }
    posts = {}
    for now in range(1000, 1700):
        sizes = {2: min(now, 1500)}
        queue.update_activity(sizes, now)
        queue.add_alerts(arrivals.get(now, []), now)
        if queue.is_post_due(receiver, now):
            queue.create_post(receiver, sizes, now)
            posts[now] = [alert["clusters"][0] for alert in queue.post]
            queue.post = []
    assert posts == {1003: [2, 1], 1100: [4, 3], 1400: [5], 1603: [6]}


def test_full_queue_drops_the_least_severe_alerts():
    queue = AlertQueue()
    alerts = [create_alert(n, "warning") for n in range(MAX_WAITING_ALERTS)]
    assert queue.add_alerts([*alerts, create_alert(5000, "critical")], 1000) == 1
    assert queue.waiting[0]["level"] == "critical"
