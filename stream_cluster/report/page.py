"""Render the self-contained HTML page, as a report file or as the daemon's dashboard."""

import base64
import hashlib
import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment

from stream_cluster.report.activity import Activity
from stream_cluster.report.content import build_figures, build_overview
from stream_cluster.report.figures.figure_data import FigureData
from stream_cluster.report.record_list import RecordQuery, build_record_list
from stream_cluster.state.view import StateView
from stream_connectors.atomic import PRIVATE_FILE_MODE, write_atomically

MAX_TITLE_SOURCES = 3
MAX_EMBEDDED_TEXT_LENGTH = 2000

_ASSET_DIRECTORY = Path(__file__).with_name("assets")
_SCRIPT_NAMES = (
    *("elements.js", "times.js", "route.js", "counts.js", "diff.js", "records.js", "charts.js"),
    *("activity.js", "changes.js", "clusters.js", "detail.js", "structure.js", "evidence.js"),
    *("live.js", "main.js"),
)


def render_report(view: StateView, title: str) -> str:
    """Return the page with the snapshot's content, figures and retained records embedded."""
    assert view.snapshot
    content = build_overview(view)
    content["figures"] = build_figures(FigureData(view.snapshot, view.history.entries))
    content["record_list"] = build_record_list(Activity(view), RecordQuery(), MAX_EMBEDDED_TEXT_LENGTH)
    return _render_page(title, content)


def write_report(view: StateView, sources: Sequence[object], path: str) -> None:
    """Write the report atomically. The title omits the sources' directories, since reports are shared."""
    names = [Path(name).name for name in sources if isinstance(name, str | os.PathLike) and name != "-"]
    omitted_count = len(names) - MAX_TITLE_SOURCES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    title = ", ".join(names[:MAX_TITLE_SOURCES]) + suffix or "Clusters"
    page = render_report(view, title)
    with write_atomically(path, PRIVATE_FILE_MODE) as temporary_path:
        temporary_path.write_text(page, "utf-8", errors="replace")


@cache
def render_dashboard(title: str) -> str:
    """Return the page without embedded content, which it then fetches from the API."""
    return _render_page(title, None)


def _render_page(title: str, content: object) -> str:
    plotly_spec = find_spec("plotly")
    assert plotly_spec and plotly_spec.origin
    plotly_script = (
        Path(plotly_spec.origin).with_name("package_data").joinpath("plotly.min.js").read_text("utf-8")
    )
    scripts = [plotly_script, "\n".join(_read_asset(name) for name in _SCRIPT_NAMES)]
    # The content security policy allows only these two scripts, whatever the records contain.
    hashes = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
    environment = Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    values = {"title": title, "content": content, "scripts": scripts, "hashes": hashes}
    return environment.from_string(_read_asset("page.html")).render(values, style=_read_asset("page.css"))


def _read_asset(name: str) -> str:
    return (_ASSET_DIRECTORY / name).read_text("utf-8")
