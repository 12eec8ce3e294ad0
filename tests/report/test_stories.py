"""Documents whose topics change, in the dashboard and in the report."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from stream_cluster.report.page import write_report
from stream_cluster.state.view import SavedState
from tests.report.browser import expect, open_page, open_route, save_screenshots
from tests.streams import TOPIC_VOCABULARIES, start_daemon_process

pytestmark = pytest.mark.browser

DOCUMENT_COUNT = 1200
START = datetime(2025, 3, 1, tzinfo=UTC)


def generate_documents():
    """Football stops after the first quarter of the stream, which has a document every minute."""
    rng = np.random.default_rng(0)
    for row in range(DOCUMENT_COUNT):
        words = TOPIC_VOCABULARIES[rng.integers(row >= DOCUMENT_COUNT // 4, 3)].split()
        time = (START + timedelta(minutes=row)).isoformat()
        yield {"title": f"{words[0]} {row}", "text": " ".join(rng.choice(words, 12)), "time": time}


def check_document_cards(page, snapshot):
    (ended,) = snapshot["ended"]
    expect(page.locator(".stories .track")).to_have_count(3)
    index = next(
        i for i, text in enumerate(page.locator(".stories .one-line").all_text_contents()) if "ended" in text
    )
    assert ended["description"] in page.locator(".stories .one-line").nth(index).text_content()
    bins = page.locator(".stories .track").nth(index).locator("span")
    is_active = bins.evaluate_all("bins => bins.map(bin => bin.style.opacity > 0)")
    assert is_active[0] and not any(is_active[len(is_active) // 4 + 1 :])

    largest = snapshot["clusters"][0]
    keyword_labels = page.locator("#structure .bars").first.locator(".text").all_text_contents()
    assert keyword_labels == largest["keywords"][:6]
    expect(page.locator("#figure-map .annotation")).to_have_count(2)
    page.locator("#figure-map .plot").evaluate(
        "plot => Plotly.Fx.hover(plot, [{curveNumber: plot.data.length - 1, pointNumber: 0}])"
    )
    title_word = page.locator("#figure-map .hovertext").text_content().split()[0]
    cluster_id = page.locator("#figure-map .plot").evaluate("plot => plot.data.at(-1).meta")
    keyword = next(c["keywords"][0] for c in snapshot["clusters"] if c["id"] == cluster_id).split()[0]
    assert any(text.startswith(title_word) and keyword in text for text in TOPIC_VOCABULARIES)

    open_route(page, "last=3600")
    expect(page.locator(".stories .track")).to_have_count(2)
    open_route(page, "")


def test_map_keywords_and_ended_stories(browser, tmp_path):
    options = ("--as", "docs", "--text", "text", "--time", "time", "--half-life", 60)
    with start_daemon_process(tmp_path, *options) as daemon:
        daemon.post("/api/ingest", content="".join(json.dumps(row) + "\n" for row in generate_documents()))
        snapshot = daemon.wait_for_snapshot(DOCUMENT_COUNT)
        with open_page(browser, str(daemon.base_url)) as page:
            check_document_cards(page, snapshot)
    write_report(SavedState(str(tmp_path / "state")).refresh_snapshot().view, [], str(tmp_path / "r.html"))
    with open_page(browser, (tmp_path / "r.html").as_uri()) as page:
        check_document_cards(page, snapshot)
        save_screenshots(page, "documents")
