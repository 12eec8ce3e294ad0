"""Ranges, filters, records and edits of a log, in the dashboard and in the report of the same state."""

import csv
import json
import signal
from collections import Counter
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

from stream_cluster.report.page import write_report
from stream_cluster.state.view import SavedState
from tests.report.browser import (
    HTML_MARKUP,
    expect,
    get_bar_heights,
    open_page,
    open_route,
    save_screenshots,
    wait_for_route,
)
from tests.streams import start_daemon_process, wait_until

pytestmark = pytest.mark.browser

START = datetime(2025, 3, 1, 10, tzinfo=timezone(timedelta(hours=2)))
DEPLOY_SECOND = 5400
END_SECOND = 7200
BROWSER_ZONE = "America/Denver"
TOKEN = "test-token"
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
DEPLOY_RANGE = "since=2025-03-01T09:30:00Z&until=2025-03-01T09:40:00Z"
FORMULA_SERVICE = "=1+1"
TEMPLATES = (  # service, level, message, and records per minute before and after the deployment
    ("web", "info", "Served request {} from cache", 20, 20),
    ("web", "info", "Session opened for user {}", 12, 12),
    ("db", "info", "Checkpoint wrote {} pages to disk", 8, 8),
    ("db", "debug", "Vacuum scanned {} rows in table orders", 6, 6),
    ("db", "warning", "Slow query took {} ms on replica", 1, 14),
    ("web", "info", "Legacy endpoint called by client {}", 5, 0),
    ("web", "error", "Payment gateway refused order {} " + HTML_MARKUP, 0, 9),
    (FORMULA_SERVICE, "info", "Mail queue flushed after {} attempts", 1, 1),
)


def create_record(second, template_index, value):
    service, level, message, *_ = TEMPLATES[template_index]
    time = (START + timedelta(seconds=second)).isoformat()
    return {"time": time, "level": level, "service": service, "message": message.format(value)}


def generate_records():
    rng = np.random.default_rng(0)
    occurrences = sorted(
        (minute + int(offset), index)
        for minute in range(0, END_SECOND, 60)
        for index, (*_, before, after) in enumerate(TEMPLATES)
        for offset in rng.integers(60, size=rng.poisson(before if minute < DEPLOY_SECOND else after))
    )
    return [create_record(second, index, 700_000 + row) for row, (second, index) in enumerate(occurrences)]


RECORDS = generate_records()
DEPLOY_RECORDS = [record for record in RECORDS if "11:30" <= record["time"][11:16] < "11:40"]


def append_records(path, records):
    with path.open("a") as file:
        file.write("".join(json.dumps(record) + "\n" for record in records))


def find_cluster_id(daemon, word):
    return next(c["id"] for c in daemon.get("/api/clusters").json() if word in c["description"])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("log")


@pytest.fixture(scope="module")
def daemon(directory):
    """A daemon with snapshots before and after the deployment, and a report of its state."""
    early_count = sum(record["time"][11:16] < "11:00" for record in RECORDS)
    append_records(directory / "app.log", RECORDS[:early_count])
    sources = (directory / "app.log", directory / "absent.log")
    with start_daemon_process(
        directory, *sources, "--service", "service", "--token", TOKEN, "--snapshot-every", "1s"
    ) as daemon:
        daemon.headers.update(AUTHORIZATION)
        daemon.wait_for_snapshot(early_count)
        append_records(directory / "app.log", RECORDS[early_count:])
        daemon.wait_for_snapshot(len(RECORDS))
        view = SavedState(str(directory / "state")).refresh_snapshot().view
        write_report(view, ["app.log"], str(directory / "report.html"))
        yield daemon


@pytest.fixture(scope="module")
def dashboard_page(browser, daemon):
    with open_page(
        browser,
        str(daemon.base_url),
        expected_errors=["status of 401", "status of 404", "ERR_CONNECTION_"],
        http_credentials={"username": "user", "password": TOKEN},
        timezone_id=BROWSER_ZONE,
    ) as page:
        yield page


@pytest.fixture(scope="module")
def report_page(browser, daemon, directory):
    with open_page(browser, (directory / "report.html").as_uri(), timezone_id=BROWSER_ZONE) as page:
        yield page


@pytest.fixture(params=["report", "dashboard"])
def page(request):
    return request.getfixturevalue(f"{request.param}_page")


def get_sizes(page):
    return [
        int(text.replace(",", "")) for text in page.locator("#clusters td:nth-child(2)").all_text_contents()
    ]


def count_by_template(records):
    return sorted(Counter(record["message"][:10] for record in records).values(), reverse=True)


def test_chart_counts_each_interval_in_the_records_zone(page):
    open_route(page, "stack=level")
    expect(page.locator("#activity .note")).to_contain_text("Record times, in UTC+02:00")
    expect(page.locator("#activity h3")).to_have_text("Records per 2 min")
    assert page.locator("#since").input_value().startswith("2025-03-01 10:00:0")
    errors = Counter(
        (datetime.fromisoformat(r["time"]) - START).seconds // 120 for r in RECORDS if r["level"] == "error"
    )
    heights = get_bar_heights(page)
    assert heights[0] == [errors[index] for index in range(60)]
    assert sum(map(sum, heights)) == len(RECORDS)
    markers = page.locator("#activity .plot").evaluate("plot => plot.data.at(-1).x")
    assert next(r["time"] for r in RECORDS if r["level"] == "error")[:19].replace("T", " ") in markers


def test_dragging_selects_a_range_that_the_url_keeps(page):
    open_route(page, "")
    page.locator("#activity").scroll_into_view_if_needed()
    box = page.locator("#activity .nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 45.5 / 60, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 49.5 / 60, box["y"] + 45, steps=3)
    page.mouse.up()
    expect(page.locator("#until")).to_have_value("2025-03-01 11:40:00")
    assert page.url.endswith(f"#{DEPLOY_RANGE}")
    assert get_sizes(page) == count_by_template(DEPLOY_RECORDS)
    page.go_back()
    expect(page.locator("#clusters tbody tr")).to_have_count(len(TEMPLATES))


@pytest.mark.parametrize(
    "query",
    [
        DEPLOY_RANGE,
        f"{DEPLOY_RANGE}&service=db",
        "since=2025-03-01T09:28:00Z&until=2025-03-01T09:58:00Z",
        "since=2025-03-01T08:40:00Z&until=2025-03-01T08:50:00Z",
    ],
)
def test_diff_of_a_range_equals_that_of_the_api(page, daemon, query):
    open_route(page, query)
    diff = daemon.get(f"/api/diff?{query}").json()
    expected = [
        f"{kind} {row['id']} {row['before']} {row['after']}"
        for kind in ("new", "grown", "shrunk", "gone")
        for row in diff[kind]
    ]
    assert page.locator("[data-change]").evaluate_all("items => items.map(i => i.dataset.change)") == expected
    assert bool(expected) == ("T09" in query)
    assert f"against {diff['baseline_window']['records']:,} from" in page.locator("#changes").text_content()


def test_service_and_level_filter_the_table_and_the_chart(page):
    open_route(page, "")
    page.get_by_label("Service").select_option("db")
    page.locator("[name=level]").select_option("info")
    wait_for_route(page)
    records = [record for record in RECORDS if record["service"] == "db" and record["level"] != "debug"]
    assert get_sizes(page) == count_by_template(records)
    assert sum(map(sum, get_bar_heights(page))) == len(records)
    assert "Payment" not in page.locator("#changes").text_content()
    page.locator("#since").fill("yesterday")
    page.locator("#since").press("Enter")
    expect(page.locator("#filter-error")).to_contain_text('"yesterday" is not a time')
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#clusters tbody tr")).to_have_count(len(TEMPLATES))


def test_cluster_opens_on_its_records_in_the_range(page, daemon):
    open_route(page, DEPLOY_RANGE)
    if page.url.startswith("http"):
        save_screenshots(page, "range")
    page.locator("#clusters tbody tr", has_text="Payment").click()
    wait_for_route(page)
    cluster_id = find_cluster_id(daemon, "Payment")
    expected = daemon.get(f"/api/records?cluster={cluster_id}&{DEPLOY_RANGE}").json()
    texts = [record["text"] for record in expected["records"]]
    assert texts and page.locator("#record-list pre").all_text_contents() == texts[::-1]
    error_count = sum(record["level"] == "error" for record in DEPLOY_RECORDS)
    expect(page.locator("#records .note")).to_contain_text(f"{len(texts)} retained of {error_count},")
    expect(page.locator("#cluster-summary")).to_contain_text(f"Servicesweb{error_count}")
    expect(page.locator("dialog")).to_contain_text("Value counts")
    if page.url.startswith("http"):
        save_screenshots(page, "cluster")
    page.get_by_label("Search these records").fill(json.loads(texts[0])["message"].split()[4])
    expect(page.locator("#record-list pre")).to_have_text(texts[:1])
    page.reload()
    expect(page.locator("#record-list pre")).to_have_text(texts[:1])
    page.get_by_label("Search these records").fill("zebra")
    expect(page.locator("#records .note")).to_have_text('No retained record matches "zebra".')
    page.get_by_role("button", name="Close").focus()
    page.keyboard.press("Escape")
    expect(page.locator("#clusters").get_by_label(f"Cluster {cluster_id}", exact=True)).to_be_focused()
    assert page.url.endswith(f"#{DEPLOY_RANGE}")


def test_export_has_the_listed_records_and_no_formula(page, daemon):
    cluster_id = find_cluster_id(daemon, "Mail")
    open_route(page, f"cluster={cluster_id}")
    texts = [record["text"] for record in daemon.get(f"/api/records?cluster={cluster_id}").json()["records"]]
    lines = {}
    for name in ("CSV", "JSON Lines"):
        with page.expect_download() as download:
            page.get_by_role("button", name=f"Export {name}").click()
        lines[name] = download.value.path().read_text("utf-8-sig").splitlines()
    for rows, service in (
        (csv.DictReader(lines["CSV"]), f"'{FORMULA_SERVICE}"),
        (map(json.loads, lines["JSON Lines"]), FORMULA_SERVICE),
    ):
        assert texts and [(row["service"], row["text"]) for row in rows] == [
            (service, text) for text in texts
        ]


def test_search_covers_records_and_reports_no_match(page, daemon):
    open_route(page, "")
    records = daemon.get(f"/api/records?cluster={find_cluster_id(daemon, 'Vacuum')}").json()["records"]
    value = json.loads(records[len(records) // 2]["text"])["message"].split()[2]
    page.get_by_label("Search clusters").fill(value)
    expect(page.locator("#clusters tbody tr")).to_have_count(1)
    expect(page.locator("#clusters .match")).to_contain_text(f"Vacuum scanned {value}")
    page.get_by_label("Search clusters").fill("zebra")
    expect(page.locator("#clusters .note")).to_have_text(
        'No cluster, value or retained record matches "zebra".'
    )


class TestDashboard:
    """These change the daemon's state, so they follow the comparisons with the report."""

    @pytest.fixture
    def page(self, dashboard_page):
        return dashboard_page

    def test_past_view_has_no_later_time(self, page, daemon):
        fragment = f"#snapshot=1&cluster={find_cluster_id(daemon, 'Served')}"
        open_route(page, fragment)
        expect(page.locator("#record-list li").first).to_contain_text("2025-03-01 10:")
        text = page.locator("body").inner_text() + page.locator("#until").input_value()
        assert "01 11:0" not in text.replace("11:00:00", "") and "T11:" not in text and "01 11:5" not in text
        assert "Payment" not in text
        page.get_by_role("button", name="Close").click()
        page.get_by_role("link", name="What changed since").click()
        expect(page.locator("[data-change]").first).to_contain_text("Payment")

    def test_refresh_updates_the_open_cluster_and_keeps_the_focus(self, page, daemon, directory):
        cluster_id = find_cluster_id(daemon, "Mail")
        open_route(page, f"#cluster={cluster_id}")
        page.get_by_label("Name").fill("half typed")
        append_records(directory / "app.log", [create_record(END_SECOND, 7, 424242)])
        expect(page.locator("#record-list li").first).to_contain_text("424242")
        expect(page.get_by_label("Name")).to_be_focused()
        expect(page.get_by_label("Name")).to_have_value("half typed")
        page.get_by_role("button", name="Close").click()
        link = page.locator("#clusters").get_by_label(f"Cluster {cluster_id}", exact=True)
        expect(link).to_be_focused()
        append_records(directory / "app.log", [create_record(END_SECOND, 7, 434343)])
        expect(page.locator("#counts")).to_contain_text(f"{len(RECORDS) + 2:,}")
        expect(link).to_be_focused()

    def test_edits_hide_nothing(self, browser, page, daemon, directory):
        served, payment, slow = (find_cluster_id(daemon, word) for word in ("Served", "Payment", "Slow"))
        daemon.post(f"/api/clusters/{payment}/mute")
        open_route(page, f"#{DEPLOY_RANGE}")
        expect(page.locator("#changes li").first).to_contain_text("Slow query")
        expect(page.locator("#changes li").last).to_contain_text("muted")
        open_route(page, f"cluster={served}")
        page.get_by_label("Ids to merge").fill("999")
        page.get_by_role("button", name="Merge into this").click()
        expect(page.locator("#edits .error-message")).to_contain_text("there is no cluster 999")
        page.get_by_label("Ids to merge").fill(str(slow))
        page.get_by_role("button", name="Merge into this").click()
        expect(page.locator("#cluster-summary .badge.warning")).to_have_count(1)
        write_report(SavedState(str(directory / "state")).view, [], str(directory / "edited.html"))
        with open_page(browser, (directory / "edited.html").as_uri(), f"#cluster={slow}") as page:
            expect(page.locator("dialog h2")).to_have_text(f"Cluster {served}")
            expect(page.locator("#cluster-summary .badge.warning")).to_have_count(1)
            expect(page.locator("#cluster-fields")).to_contain_text("Slow query took <*>")
            assert "muted" not in page.locator("#changes li").first.text_content()

    def test_status_names_each_cause(self, page, daemon, directory):
        open_route(page, "")
        status = page.locator("#status")
        expect(status).to_contain_text("missing file: absent.log")
        (directory / "absent.log").write_bytes(np.random.default_rng(0).bytes(20_000))
        cause = next(iter(wait_until(lambda: daemon.get("/api/status").json()["set_aside"]).values()))
        expect(status).to_contain_text(f"set aside: absent.log ({cause})")
        expect(status).not_to_contain_text("missing file")

        stalled_status = daemon.get("/api/page/status").json() | {"stalled_seconds": 90}
        page.route("**/api/page/status", lambda route: route.fulfill(json=stalled_status))
        expect(status).to_contain_text("frozen: learning has made no progress for 90 s")
        page.unroute("**/api/page/status")
        daemon.process.send_signal(signal.SIGSTOP)
        expect(status).to_contain_text("did not answer within 5 s")
        daemon.process.send_signal(signal.SIGCONT)
        expect(status).to_contain_text("live")

        page.context.set_extra_http_headers({"Authorization": "Bearer outdated"})
        expect(status).to_contain_text("refused the token")
        daemon.stop_process()
        expect(status).to_contain_text("cannot be reached")
