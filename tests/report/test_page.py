"""The page in headless Chromium: `make test-browser`."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stream_cluster as sc
from stream_cluster.engine.stores.index_view import IndexView
from stream_cluster.report.page import render_report
from stream_cluster.scenario.generators import generate_table
from stream_cluster.snapshot.counts import BUCKET_WIDTHS, NO_TIME, Cells, Counts, Series
from stream_cluster.snapshot.result import AttributeDict
from stream_cluster.state.history import History, HistoryEntry
from stream_cluster.state.overrides import ClusterOverrides
from stream_cluster.state.view import StateView
from tests.report.browser import (
    HTML_MARKUP,
    expect,
    get_bar_heights,
    open_page,
    open_route,
    save_screenshots,
    wait_for_route,
)
from tests.streams import generate_lines, start_daemon_process

pytestmark = pytest.mark.browser

TITLE = "1 < 2 & 3"
"""Tags are removed from titles, and these characters remain."""


def create_report_url(cli, source, *options):
    result = cli("run", source, "--report", source.with_suffix(".html"), *options)
    assert result.exit_code == 0, result.stderr
    return source.with_suffix(".html").as_uri()


def check_table_cards(page):
    """The heat map has each cluster's mean of y, and the account names the leaderboard's best score."""
    content = page.evaluate("content")
    rows = page.locator(".card:has(> h3:text('Clusters by column')) tr")
    column_index = rows.first.locator("th").all_text_contents().index("y")
    means = [float(row.locator("td").nth(column_index).text_content()) for row in rows.all()[1:]]
    assert means == pytest.approx([cluster["centre"]["y"] for cluster in content["clusters"]], rel=1e-3)
    account = page.locator(".card:has(> h3:text('Why 3 clusters'))").text_content()
    best = next(entry for entry in content["leaderboard"] if entry["k"] == 3)
    assert f"with 3 clusters is {best['method']}, which scores {best['score']:g}" in account
    assert "3 (chosen)" in account and "fewer clusters" in account and "more clusters" in account
    candidate_rows = (
        page.locator(".card:has(> h3:text('Why 3 clusters')) table").first.locator("tr").all()[1:]
    )
    cells_by_k = {
        cells[0]: cells for cells in (row.locator("td").all_text_contents() for row in candidate_rows)
    }
    assert float(cells_by_k["3 (chosen)"][4]) > max(float(cells_by_k[k][4]) for k in ("2", "4", "5"))


def test_table_report_renders_figures_and_escapes_text(browser, cli, tmp_path):
    table = generate_table("compact", 1500, k=3, dimensions=3)
    names = np.array([HTML_MARKUP, "b", "c"])[table["truth"].to_numpy()]
    table = (
        table.drop_columns("truth")
        .rename_columns([HTML_MARKUP, "y", "z"])
        .append_column("<b>kind", pa.array(names))
    )
    pq.write_table(table, tmp_path / "t.parquet")
    with open_page(
        browser, create_report_url(cli, tmp_path / "t.parquet", "--algorithm", "cobweb", "-k", 3)
    ) as page:
        for name in ("dendrogram", "silhouette", "svd", "svd_3d", "kohonen", "mds", "spheres", "gap"):
            assert page.locator(f"#figure-{name} .js-plotly-plot").count() == 1
        assert "<a href=" in "".join(page.locator("#figure-centroids .xtick").all_text_contents())
        tooltips = ""
        for curve in range(3):
            hover = "(plot, n) => Plotly.Fx.hover(plot, [{curveNumber: n, pointNumber: 0}])"
            page.locator("#figure-svd .plot").evaluate(hover, curve)
            tooltips += page.locator("#figure-svd .hovertext").text_content()
        assert '<a href="x">' in tooltips or "<b>kind" in tooltips
        assert page.locator("details[open] > summary").count() == 1
        check_table_cards(page)
        assert page.locator("#activity").is_hidden()
        assert page.locator("#clusters").bounding_box()["y"] < 250
        save_screenshots(page, "table")
        page.locator("#clusters tbody tr").first.click()
        assert HTML_MARKUP in page.locator("dialog").text_content()


def test_log_report_sorts_and_searches_in_narrow_viewport(browser, cli, tmp_path):
    lines = [
        *generate_lines("logs", 3000),
        *[f"2025-03-01 09:00:00.000 ERROR [1] web: Refused {HTML_MARKUP}\n"] * 300,
    ]
    (tmp_path / "app.log").write_text("".join(lines))
    url = create_report_url(cli, tmp_path / "app.log", "--snapshot-every", 1000)
    with open_page(browser, url, viewport={"width": 375, "height": 700}, color_scheme="dark") as page:
        assert page.locator("#structure").is_hidden() and "born" in page.locator("#changes").text_content()
        page.get_by_role("button", name="size").click()
        sizes = [
            int(text.replace(",", ""))
            for text in page.locator("#clusters td:nth-child(2)").all_text_contents()
        ]
        assert sizes == sorted(sizes) and sum(sizes) == 3300
        page.get_by_role("searchbox").fill("REFUSED href")
        assert (
            page.locator("#clusters tbody .badge.new").count()
            == page.locator("#clusters tbody tr").count()
            == 1
        )
        page.locator("#clusters tbody tr").click()
        assert HTML_MARKUP in page.locator("dialog pre").first.text_content()


def test_document_report_shows_keywords_and_applicable_figures(browser, cli, tmp_path):
    table = generate_table("news", 600).drop_columns("truth")
    table = table.append_column("title", pa.array([TITLE + HTML_MARKUP] * 600)).append_column(
        "url", pa.array(["javascript:alert(1)"] * 600)
    )
    pq.write_table(table, tmp_path / "news.parquet")
    with open_page(browser, create_report_url(cli, tmp_path / "news.parquet", "--text", "text")) as page:
        assert page.locator("#figure-svd").count() == 1 and page.locator("#figure-kohonen").count() == 0
        assert page.locator("#activity").is_hidden() and page.locator(".stories").count() == 0
        page.locator("#figure-map .plot").evaluate(
            "plot => Plotly.Fx.hover(plot, [{curveNumber: 0, pointNumber: 0}])"
        )
        assert TITLE in page.locator("#figure-map .hovertext").text_content()
        page.locator("#clusters tbody tr").first.click()
        assert "Keywords" in (text := page.locator("dialog").text_content()) and TITLE in text


def test_dashboard_refreshes_edits_clusters_and_shows_history(browser, tmp_path):
    lines = generate_lines("table", 1800)
    with start_daemon_process(tmp_path) as daemon:
        daemon.post("/api/ingest", content="".join(lines[:1200]))
        daemon.wait_for_snapshot(1200)
        with open_page(browser, str(daemon.base_url)) as page:
            time.sleep(1)  # times of reading are whole seconds
            daemon.post("/api/ingest", content="".join(lines[1200:]))
            expect(page.locator("#counts")).to_contain_text("1,800")
            expect(page.locator("#status")).to_contain_text("a second · lag 0")
            page.wait_for_selector("#figure-dendrogram .main-svg")
            check_table_cards(page)
            expect(page.locator("#activity .note")).to_contain_text("times of reading, in UTC")
            assert sum(map(sum, get_bar_heights(page))) == 1800
            first, second, _ = (cluster["id"] for cluster in daemon.get("/api/clusters").json())
            page.locator("#clusters tbody tr").first.click()
            page.get_by_label("Name").fill(HTML_MARKUP)
            page.get_by_role("button", name="Rename").click()
            expect(page.locator("dialog h2")).to_contain_text(HTML_MARKUP)
            page.get_by_label("Ids to merge").fill(str(second))
            page.get_by_role("button", name="Merge into this").click()
            expect(page.locator("#clusters tbody tr")).to_have_count(2)
            page.get_by_role("button", name="Mute").click()
            expect(page.locator("#clusters .badge.muted")).to_have_count(1)
            page.get_by_role("button", name="Close").click()
            edited = daemon.get(f"/api/clusters/{first}").json()
            assert (edited["name"], edited["muted"], edited["merged"]) == (HTML_MARKUP, True, [second])
            page.locator("#snapshot-slider input").fill("0")
            expect(page.locator("#snapshot-slider")).to_contain_text("snapshot 1,")
            expect(page.locator("#counts")).not_to_contain_text("1,800")


def build_index(ids, hourly_counts):
    """Return stores with `hourly_counts` from the epoch on, and more retained records than a report holds."""
    no_names = np.full(len(ids), "", object)
    zeros = np.zeros(len(ids), np.int64)
    series = Series(ids, no_names, zeros, no_names, hourly_counts.sum(axis=1), zeros, zeros, zeros)
    series_indices, hours = np.nonzero(hourly_counts)
    cells = Cells(series_indices, 3600 * hours, hourly_counts.ravel())
    cutoffs = np.where(BUCKET_WIDTHS[1:] <= 3600, 2**32, NO_TIME)
    rows = np.arange(40_000)
    entries = SimpleNamespace(
        series=rows % len(ids), rows=rows, times=60.0 * rows, sources=0 * rows, lines=rows
    )
    retained = (pa.record_batch({"note": [f"{row:0100}" for row in rows]}), entries, ["table.csv"])
    return IndexView(
        Counts(series, lambda: cells, cutoffs), lambda: retained, None, 0, None, False, True, None
    )


def test_large_report_has_bounded_size_and_is_searchable(browser, tmp_path):
    """2,000 clusters, each with a count in every hour of 30 days."""
    *_, snapshot = sc.Pipeline(k=2000, recluster="none").run(
        generate_table("uniform", 20_000, dimensions=8).drop_columns("truth")
    )
    ids, sizes = np.array([(cluster.id, cluster.size) for cluster in snapshot.clusters]).T
    history_entries = tuple(
        HistoryEntry(n, 20 * n, 0.0, snapshot.indices, ids, sizes * n // 1000) for n in range(1, 1001)
    )
    events = [
        AttributeDict(type="surged", at=4 * n, clusters=[int(ids[n % 2000])], text="x" * 60, seq=n)
        for n in range(5000)
    ]
    hourly_counts = np.random.default_rng(0).integers(1, 1000, (2000, 30 * 24))
    view = StateView(
        replace(snapshot, history=events),
        History(history_entries),
        ClusterOverrides(),
        build_index(ids, hourly_counts),
    )
    (tmp_path / "big.html").write_text(render_report(view, "big"), "utf-8")
    assert snapshot.k == 2000 and (tmp_path / "big.html").stat().st_size < 15 * 10**6
    with open_page(browser, (tmp_path / "big.html").as_uri()) as page:
        assert len(json.loads(page.locator("#content").text_content())["clusters"]) == 2000
        open_route(page, "since=1970-01-11&until=1970-01-21")
        assert f"{hourly_counts[:, 240:480].sum():,}" in page.locator("#counts").text_content()
        open_route(page, "")
        page.get_by_role("searchbox").fill(f"{ids[-1]} {snapshot.clusters[-1].description}")
        wait_for_route(page)
        page.locator("#clusters tbody tr").last.click()
        expect(page.locator("dialog h2")).to_have_text(f"Cluster {ids[-1]}")
