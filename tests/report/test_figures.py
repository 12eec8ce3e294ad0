import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from sklearn.metrics import silhouette_score

import stream_cluster as sc
from stream_cluster.report.content import build_overview
from stream_cluster.scenario.sample_log import MESSAGES, log_lines
from stream_cluster.snapshot.result import AttributeDict
from stream_cluster.state.history import History
from stream_cluster.state.overrides import ClusterOverrides
from stream_cluster.state.view import StateView
from tests.samples import generate_three_blobs
from tests.streams import write_input


def read_page_content(path):
    return json.loads(re.search(r'id="content">(.*?)</script>', path.read_text("utf-8"), re.DOTALL)[1])


def test_figures_agree_with_scipy_and_scikit_learn():
    table, truth = generate_three_blobs(300)
    points = np.column_stack(table.columns)
    *_, snapshot = sc.Pipeline(k=3, scale="none").run(table)
    figures = snapshot.figures()
    assert figures["merge_heights"].data[0].y[:3] == pytest.approx(
        linkage(points, "ward")[::-1, 2][:3], rel=1e-3
    )
    assert figures["silhouette"].layout.shapes[0].y0 == pytest.approx(
        silhouette_score(points, truth), abs=1e-4
    )
    assert [len(trace.x) for trace in snapshot.figure("svd").data] == [100, 100, 100]
    assert sum(figures["distances"].data[0].y) == 3 * 100 * 99 // 2
    with pytest.raises(sc.SettingsError, match="dendrogram"):
        snapshot.figure("svd_3d")


def test_notebook_html_escapes_column_names():
    *_, snapshot = sc.Pipeline(k=2).run([{"<i>": float(i % 2) + i / 99} for i in range(20)])
    assert "&lt;i&gt;" in snapshot._repr_html_() and "<i>" not in snapshot._repr_html_()
    assert "\\u003ci\\u003e" in snapshot.to_html()


@pytest.mark.parametrize(
    "rows",
    [
        "x\n" + "".join(f"{i * 37 % 101}.5\n" for i in range(99)),
        "x,y\n1,2\n4,9\n3,3\n",
        "x,y\n" + "1,2\n5,7\n" * 9,
    ],
)
def test_numeric_report_always_has_core_figures(cli, tmp_path, rows):
    assert cli("run", "-", "-k", 1, "--report", tmp_path / "r.html", input=rows).exit_code == 0
    assert {"dendrogram", "silhouette", "svd", "kohonen"} <= {
        figure["name"] for figure in read_page_content(tmp_path / "r.html")["figures"]
    }


@pytest.mark.parametrize("rows", ["x,y\n1,2\n", "x,y\n" + "1,2\n" * 30, "one line\n"])
def test_minimal_input_produces_report(cli, tmp_path, rows):
    assert cli("run", "-", "--report", tmp_path / "r.html", input=rows).exit_code == 0
    assert read_page_content(tmp_path / "r.html")["k"] == 1


def test_report_from_state_matches_report_from_run(cli, tmp_path):
    cli("run", write_input(tmp_path, "logs", 500), "--state", tmp_path / "s", "--report", tmp_path / "a.html")
    assert cli("report", tmp_path / "s", "-o", tmp_path / "b.html").exit_code == 0
    assert read_page_content(tmp_path / "a.html") == read_page_content(tmp_path / "b.html")
    assert cli("report", tmp_path / "s", "-o", tmp_path / "app.log").exit_code == 2


def test_sizes_figure_plots_cluster_new_in_last_snapshot(cli, tmp_path):
    lines = [line for line, _ in log_lines(900, messages=MESSAGES[:3])]
    (tmp_path / "a.log").write_text(
        "".join(lines) + "2025-03-01 00:02:00.000 ERROR [101] disk: Volume is full\n" * 100
    )
    cli("run", tmp_path / "a.log", "--snapshot-every", 450, "--report", tmp_path / "r.html")
    page = read_page_content(tmp_path / "r.html")
    (new_cluster_id,) = (event["subject"] for event in page["events"] if event["type"] == "born")
    (sizes,) = (figure for figure in page["figures"] if figure["title"] == "Sizes over time")
    assert [trace["y"][-2:] for trace in sizes["data"] if trace.get("meta") == new_cluster_id] == [[0, 100]]


def test_split_cluster_has_new_badge_only_if_rising():
    *_, snapshot = sc.Pipeline(k=3).run(generate_three_blobs(300)[0])
    trends = ("steady", "steady", "rising")
    clusters = [
        AttributeDict(cluster, trend=trend) for cluster, trend in zip(snapshot.clusters, trends, strict=True)
    ]
    split = AttributeDict(type="split", at=300, clusters=[cluster.id for cluster in clusters], text="")
    page = build_overview(
        StateView(replace(snapshot, clusters=clusters, history=[split]), History(), ClusterOverrides())
    )
    assert [cluster["badges"] for cluster in page["clusters"]] == [[], ["split"], ["new"]]
