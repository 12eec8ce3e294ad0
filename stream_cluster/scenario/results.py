"""Format the results of a replay or a comparison for the terminal, CSV and HTML."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_cluster.online.registry import ALGORITHMS
from stream_cluster.report.terminal import escape_text
from stream_connectors.atomic import write_atomically
from stream_connectors.sinks import open_sink

ResultRow = dict[str, Any]

METRIC_COLUMNS = {
    "final_ari": ("final ARI", ".2f"),
    "arrival_ari": ("ARI on arrival", ".2f"),
    "k": ("k", ".3g"),
    "detection_delay": ("delay", ",.0f"),
    "undetected": ("missed", ".2g"),
    "id_churn": ("id churn", ".2f"),
    "records_per_second": ("records/s", ",.0f"),
    "state_kb": ("memory kB", ",.0f"),
}
"""Each metric's heading and number format."""
PIPED_CONSOLE_WIDTH = 160
"""Wide enough for all columns when stdout is not a terminal."""
MIN_SPARKLINE_CONSOLE_WIDTH = 120
"""A narrower console omits the sparkline, so that the metrics fit."""
_SPARKLINE_CHARACTERS = "▁▂▃▄▅▆▇█"
LEGEND = """\
ARI: 1 is the same grouping as the truth, and 0 is chance.
delay: records until a late class has an id of its own; missed: those that never do.
id churn: how often a class changes its id, from 0 to 1."""
NO_TRUTH_CAPTION = "no truth: scored against the final clusters of the scenario's own settings"


def print_checks(details: Mapping[str, Any], console: Console) -> None:
    scores = details["scores"]
    if scores:
        score_texts = [
            f"{METRIC_COLUMNS[name][0]} {format_metric(scores, name)}"
            for name in METRIC_COLUMNS
            if scores.get(name) is not None
        ]
        console.print(
            escape_text(f"{', '.join(score_texts)}; over time {_format_sparkline(scores['over_time'])}"),
            soft_wrap=True,
        )
    for check in details["expectations"]:
        actual = f"{check.found:.3g}" if isinstance(check.found, float) else check.found
        line = escape_text(f"{'ok' if check.met else 'FAILED':6} {check.expected}: found {actual}")
        console.print(line, style="green" if check.met else "red", soft_wrap=True)


def format_outcome(row: ResultRow, run_number: int, run_count: int) -> Text:
    """Return the progress line for one completed run."""
    outcome = "failed" if "error" in row else f"final ARI {format_metric(row, 'final_ari')}"
    return escape_text(f"{run_number}/{run_count} {row['scenario']}, {row['entrant']}: {outcome}")


def print_comparison(rows: Sequence[ResultRow], console: Console) -> None:
    if not console.is_terminal:
        console.width = PIPED_CONSOLE_WIDTH
    for scenario, group in _group_by_scenario(rows).items():
        caption = None if group[0]["reference"] == "truth" else NO_TRUTH_CAPTION
        table = Table(
            title=escape_text(scenario), title_justify="left", caption=caption, box=None, pad_edge=False
        )
        table.add_column("entrant", overflow="fold")
        for heading, _ in METRIC_COLUMNS.values():
            table.add_column(heading, justify="right")
        if has_sparkline := console.width >= MIN_SPARKLINE_CONSOLE_WIDTH:
            table.add_column("ARI over time")
        for row in group:
            cells = [format_metric(row, name) for name in METRIC_COLUMNS] + [
                _format_sparkline(row["over_time"])
            ] * has_sparkline
            table.add_row(escape_text(row["entrant"]), *cells)
        console.print(table)
        for row in (row for row in group if row["error"]):
            console.print(escape_text(f"{row['entrant']} failed: {row['error']}"), style="red")
        if explanation := _explain_tie(group):
            console.print(explanation, soft_wrap=True)
        console.print()
    console.print(LEGEND, style="dim")


def _explain_tie(rows: Sequence[ResultRow]) -> str | None:
    """Return an explanation if reclustering gave all built-in algorithms equal scores, else None."""
    builtin_rows = [row for row in rows if row["entrant"] in ALGORITHMS and not row["error"]]
    scores = {
        (format_metric(row, "final_ari"), format_metric(row, "arrival_ari"), format_metric(row, "k"))
        for row in builtin_rows
    }
    if len(builtin_rows) < 2 or len(scores) > 1 or not all(row["reclustered"] for row in builtin_rows):
        return None
    names = ", ".join(row["entrant"] for row in builtin_rows)
    return (
        f"{names} score alike: snapshots find the clusters from a sample "
        "that they share, and records/s includes them. --recluster none compares the online models alone."
    )


def write_csv(rows: Sequence[ResultRow], path: Path) -> None:
    names = ("scenario", "entrant", "seed", "reference", *METRIC_COLUMNS, "error")
    columns = {name: [row.get(name) for row in rows] for name in names}
    curves = ([window["ari"] for window in row.get("over_time", ())] for row in rows)
    columns["ari_over_time"] = [" ".join(f"{max(ari or 0, 0):.3f}" for ari in curve) for curve in curves]
    with open_sink(path) as write:
        write(pa.record_batch(columns))


def write_page(rows: Sequence[ResultRow], seed_count: int, path: Path) -> None:
    from jinja2 import Environment

    template = Environment(autoescape=True).from_string(
        Path(__file__).with_name("comparison.html").read_text("utf-8")
    )
    algorithm_names = list(dict.fromkeys(row["entrant"] for row in rows))
    context = {
        "scenarios": _group_by_scenario(rows),
        "entrants": algorithm_names,
        "columns": METRIC_COLUMNS,
        "unscored": NO_TRUTH_CAPTION,
    }
    page = template.render(
        context, seeds=seed_count, cell=format_metric, tie=_explain_tie, line=_format_svg_points
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, "utf-8")


def format_metric(row: Mapping[str, Any], name: str) -> str:
    return "–" if row.get(name) is None else format(row[name], METRIC_COLUMNS[name][1])


def _group_by_scenario(rows: Sequence[ResultRow]) -> dict[str, list[ResultRow]]:
    return {name: list(group) for name, group in groupby(rows, lambda row: row["scenario"])}


def _format_sparkline(windows: Sequence[ResultRow]) -> str:
    return "".join(
        " " if window["ari"] is None else _SPARKLINE_CHARACTERS[round(max(window["ari"], 0) * 7)]
        for window in windows
    )


def _format_svg_points(windows: Sequence[ResultRow]) -> str:
    """Return the ARI curve as SVG polyline points in a 100 x 20 view box."""
    scored_windows = [window for window in windows if window["ari"] is not None]
    return " ".join(
        f"{100 * window['at'] / scored_windows[-1]['at']:.1f},{19 - 18 * max(window['ari'], 0):.1f}"
        for window in scored_windows
    )
