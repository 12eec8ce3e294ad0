import time

from stream_cluster.service.alerts import delivery
from tests.streams import generate_lines, wait_until

NEW_MESSAGES = (
    "queue: Consumer <!here> stalled",
    "mail: Relay rejected our greeting",
    "cron: Nightly job overran badly",
)


def post_baseline(api):
    api.post("/api/ingest", content="".join(generate_lines("logs", 900)))
    api.wait_for_snapshot(900)


def trigger_events(api, *messages):
    """Return the event of each new error."""
    record_count = api.get("/api/status").json()["read"] + len(messages)
    api.post("/api/ingest", json=[f"2025-03-01 00:09:00.000 ERROR [101] {text}" for text in messages])
    api.wait_for_snapshot(record_count)
    return api.get("/api/events").json()[-len(messages) :]


def test_post_is_retried_with_its_id_and_dropped_if_refused(start_daemon, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "REQUEST_TIMEOUT_SECONDS", 1.0)
    receiver.statuses += [500, "trickle", 429, 200, 302]
    with start_daemon(service=receiver.options) as api:
        post_baseline(api)
        ids = []
        for message, post_count in zip(NEW_MESSAGES, (4, 5, 6), strict=True):
            ids += [event["id"] for event in trigger_events(api, message)]
            wait_until(lambda count=post_count: len(receiver.posts) == count)
        expected_counts = {"delivered": 2, "retried": 3, "dropped": 1}
        wait_until(lambda: api.get("/api/status").json()["webhook"] == expected_counts)
    posted_ids = [post["body"]["id"] for post in receiver.posts]
    assert posted_ids == [post["key"] for post in receiver.posts] == [ids[0]] * 3 + ids
    assert not any("<" in post["body"]["text"] for post in receiver.posts)


def test_waiting_alerts_survive_a_start_without_their_receiver(start_daemon, receiver, tmp_path, caplog):
    receiver.default_status = 503
    with start_daemon(service=receiver.options) as api:
        post_baseline(api)
        first, muted, last = trigger_events(api, *NEW_MESSAGES)
        wait_until(lambda: receiver.posts)
        api.post(f"/api/clusters/{muted['clusters'][0]}/mute")
    assert receiver.url not in (tmp_path / "state" / "alerts.json").read_text()
    with start_daemon() as api:
        trigger_events(api, "disk: Scrub found unreadable sectors")
    assert "alerts wait for the receiver 'oncall'" in caplog.text
    receiver.default_status = 200
    with start_daemon(service=receiver.options) as api:
        wait_until(lambda: api.get("/api/status").json()["webhook"]["delivered"])
    with start_daemon(service=receiver.options) as api:
        assert api.get("/api/status").json()["alerts_waiting"] == {"oncall": 0}
    (body,) = (post["body"] for post in receiver.posts if post["status"] == 200)
    assert [event["id"] for event in body["events"]] == [first["id"], last["id"]]
    assert {key: body[key] for key in first if key != "text"} | {"text": first["text"]} == first


def test_events_that_the_webhook_of_format_1_had_not_posted_are_delivered(start_daemon, receiver):
    with start_daemon() as api:
        post_baseline(api)
        _, pending = trigger_events(api, *NEW_MESSAGES[:2])
        api.daemon.store.runner_state.posted_event_count = pending["seq"]
    with start_daemon(service=receiver.options):
        wait_until(lambda: receiver.posts)
    assert [event["id"] for event in receiver.posts[0]["body"]["events"]] == [pending["id"]]


def test_rate_is_limited(start_daemon, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "RATE_WINDOW_SECONDS", 1.0)
    receiver.options["receivers"]["oncall"]["rate"] = 1
    receiver.statuses += [500, 500]
    with start_daemon(service=receiver.options) as api:
        post_baseline(api)
        start_time = time.time()
        trigger_events(api, NEW_MESSAGES[0])
        wait_until(lambda: len(receiver.posts) == 3)
    assert receiver.posts[2]["time"] - start_time > 2
