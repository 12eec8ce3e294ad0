"""Routes of the dashboard, a live version of the HTML report."""

import json
import threading
import time
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, FastAPI, Query, Response
from fastapi.responses import HTMLResponse

from stream_cluster.service.count_routes import parse_filter
from stream_cluster.service.daemon import Daemon
from stream_cluster.state.queries import RecordFilter
from stream_cluster.state.view import StateView
from stream_connectors.files.listing import FileListing, is_glob


def add_dashboard(app: FastAPI, daemon: Daemon) -> None:
    # A lock limits each route to one core, regardless of the number of clients.
    locks = {route: threading.Lock() for route in ("overview", "figures", "records")}
    response_cache: dict[str, tuple[StateView, object, str]] = {}

    def get_cached_response(route: str, query: object, build_body: Callable[[StateView], object]) -> Response:
        with locks[route]:
            view = daemon.view
            cached = response_cache.get(route)
            if not (cached and cached[0] is view and cached[1] == query):
                cached = (view, query, json.dumps(build_body(view), separators=(",", ":")))
                response_cache[route] = cached
            return Response(cached[2], media_type="application/json")

    @app.get("/", name="page", response_class=HTMLResponse)
    def get_dashboard() -> str:
        """Return the dashboard page."""
        from stream_cluster.report.page import render_dashboard

        return render_dashboard(daemon.state_directory.path.resolve().name)

    @app.get("/api/page", include_in_schema=False)
    def get_overview(snapshot: Annotated[int | None, Query(ge=1)] = None) -> Response:
        from stream_cluster.report.content import build_overview

        return get_cached_response("overview", snapshot, lambda view: build_overview(view, snapshot))

    @app.get("/api/page/figures", include_in_schema=False)
    def get_figures() -> Response:
        from stream_cluster.report.content import build_figures
        from stream_cluster.report.figures.figure_data import FigureData

        return get_cached_response(
            "figures",
            None,
            lambda view: (
                build_figures(FigureData(view.snapshot, view.history.entries)) if view.snapshot else []
            ),
        )

    @app.get("/api/page/records", include_in_schema=False)
    def list_records(
        record_filter: Annotated[RecordFilter, Depends(parse_filter)],
        start: float | None = None,
        end: float | None = None,
        end_row: int | None = None,
        words: str = "",
    ) -> Response:
        from stream_cluster.report.activity import Activity
        from stream_cluster.report.record_list import RecordQuery, build_record_list

        query = RecordQuery(record_filter, start, end, end_row, words.lower().split())
        return get_cached_response("records", query, lambda view: build_record_list(Activity(view), query))

    @app.get("/api/page/status", include_in_schema=False)
    def get_status() -> Response:
        status = daemon.get_status() | {
            "stalled_seconds": time.monotonic() - daemon.rate_measurements[-1][0],
            "missing_files": _find_missing_files(daemon),
        }
        return Response(json.dumps(status), media_type="application/json")


def _find_missing_files(daemon: Daemon) -> list[str]:
    """Return the paths that were given as sources and do not exist now."""
    return [
        str(path)
        for source in daemon.runner.source_set.sources
        if isinstance(listing := getattr(source, "listing", None), FileListing)
        for path in listing.root_paths
        if not (is_glob(path) or path.exists())
    ]
