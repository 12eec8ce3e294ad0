"""The HTTP API."""

import json
import sqlite3
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Body, FastAPI, Header, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from stream_cluster.errors import InputError, SettingsError
from stream_cluster.service import otlp
from stream_cluster.service.access_control import AccessControlMiddleware, build_error_response
from stream_cluster.service.count_routes import add_count_routes
from stream_cluster.service.daemon import Daemon
from stream_cluster.service.dashboard import add_dashboard
from stream_cluster.service.metrics import build_metrics_registry
from stream_cluster.service.request_bodies import RequestBodyMiddleware
from stream_cluster.service.request_parsing import BodyTooLargeError
from stream_cluster.snapshot.result import RecordCounts
from stream_cluster.state.history import MAX_EVENTS, MAX_HISTORY_ENTRIES, format_iso_timestamp
from stream_cluster.state.overrides import MAX_NAME_LENGTH, ClusterOverrides
from stream_cluster.state.queries import UnknownClusterError
from stream_cluster.state.view import StateView
from stream_connectors import SourceError
from stream_connectors.formats.otlp import ExportTooLargeError

_STATUS_CODES_BY_ERROR: dict[type[Exception], int] = {
    UnknownClusterError: 404,
    BodyTooLargeError: 413,
    ExportTooLargeError: 413,
    InputError: 422,
    SettingsError: 422,
    SourceError: 422,
    OSError: 507,
    sqlite3.Error: 507,
}
MAX_IDEMPOTENCY_KEY_LENGTH = 200
"""Bounds the size of the ingest queue's key table."""
_RECORDS_BODY_SCHEMA = {
    "requestBody": {
        "description": 'A JSON array, {"records": [...]}, one JSON object, JSON Lines, CSV or lines of text.',
        "content": {
            "application/json": {"schema": {"type": "array", "items": {}}},
            "application/x-ndjson": {"schema": {"type": "string"}},
            "text/plain": {"schema": {"type": "string"}},
        },
    }
}


class MuteRequest(BaseModel, extra="forbid"):
    """A model, so that a body that is not this JSON object is refused instead of taken for the default."""

    muted: bool = True


def create_app(daemon: Daemon) -> FastAPI:
    """Build the application. Each route's `name` fixes the OpenAPI operation id that clients use."""
    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(title="stream-cluster", version="1", docs_url=None, redoc_url=None)
    app.add_middleware(RequestBodyMiddleware)
    app.add_middleware(AccessControlMiddleware, options=daemon.options)
    for error_type, status_code in _STATUS_CODES_BY_ERROR.items():
        app.add_exception_handler(error_type, _build_error_handler(status_code))
    app.add_exception_handler(HTTPException, _handle_http_error)
    app.add_exception_handler(RequestValidationError, _handle_validation_error)
    for add_routes in (
        _add_health_routes,
        _add_query_routes,
        add_count_routes,
        _add_record_routes,
        _add_override_routes,
        add_dashboard,
    ):
        add_routes(app, daemon)
    return app


def _build_error_handler(status_code: int) -> Callable[[Request, Exception], Response]:
    return lambda request, error: build_error_response(request, status_code, str(error))


def _handle_http_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return build_error_response(request, error.status_code, error.detail, error.headers)


def _handle_validation_error(_: Request, error: Exception) -> Response:
    """Omit the input, which FastAPI's handler echoes and cannot encode if it is not valid Unicode."""
    assert isinstance(error, RequestValidationError)
    details = [{key: detail[key] for key in ("type", "loc", "msg")} for detail in error.errors()]
    return _build_json_response({"detail": details}, 422)


def _build_json_response(value: Any, status_code: int = 200) -> Response:
    return Response(json.dumps(value), status_code, media_type="application/json")


def _add_health_routes(app: FastAPI, daemon: Daemon) -> None:
    registry = build_metrics_registry(daemon)

    @app.get("/healthz", name="health")
    async def get_health() -> Response:
        """Return 503 if learning has stalled for ten minutes."""
        return JSONResponse({"healthy": daemon.is_healthy}, 200 if daemon.is_healthy else 503)

    @app.get("/readyz", name="readiness")
    async def get_readiness() -> Response:
        """503 until the state is loaded and the sources are open, and again while stopping."""
        return JSONResponse({"ready": daemon.is_ready}, 200 if daemon.is_ready else 503)

    @app.get("/metrics", name="metrics")
    def get_metrics() -> Response:
        """Return the metrics in the Prometheus text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/api/status", name="status")
    async def get_status() -> Response:
        """Return the current record counts, rate and lag."""
        return _build_json_response(daemon.get_status())


def _add_query_routes(app: FastAPI, daemon: Daemon) -> None:
    response_cache: dict[str, tuple[StateView, bytes]] = {}

    def get_cached_response(cache_key: str, build_content: Callable[[StateView], Any]) -> Response:
        """Return `build_content(view)` as JSON, serializing it once per view."""
        view = daemon.view
        if cache_key not in response_cache or response_cache[cache_key][0] is not view:
            response_cache[cache_key] = view, json.dumps(build_content(view)).encode()
        return Response(response_cache[cache_key][1], media_type="application/json")

    @app.get("/api/snapshot", name="snapshot")
    async def get_snapshot() -> Response:
        """Return the latest snapshot in the format of `run --json`."""
        empty_snapshot = {"records": asdict(RecordCounts()), "k": 0, "algorithm": None, "indices": {}}
        empty_snapshot |= {"clusters": [], "layers": [], "events": []}
        return get_cached_response(
            "snapshot", lambda view: view.snapshot.to_dict() if view.snapshot else empty_snapshot
        )

    @app.get("/api/clusters", name="clusters")
    async def list_clusters() -> Response:
        """Return the clusters in descending order of size."""
        return get_cached_response("clusters", lambda view: view.snapshot.clusters if view.snapshot else [])

    @app.get("/api/clusters/{id}", name="cluster")
    def get_cluster(id: int) -> Response:
        """Return one cluster with its events and size history."""
        return _build_json_response(daemon.view.get_cluster(id))

    @app.get("/api/history", name="history")
    def get_history(limit: Annotated[int, Query(ge=1, le=MAX_HISTORY_ENTRIES)] = 100) -> Response:
        """Return summaries of the latest snapshots, oldest first."""
        return _build_json_response(
            [
                {
                    "number": entry.sequence_number,
                    "read": entry.records_read,
                    "time": format_iso_timestamp(entry.timestamp),
                    "record_time": entry.record_time,
                    "k": len(entry.ids),
                }
                | {"indices": entry.indices, "sizes": entry.get_sizes_by_id()}
                for entry in daemon.view.history.entries[-limit:]
            ]
        )

    @app.get("/api/events", name="events")
    def list_events(
        after: Annotated[int | None, Query(ge=-1, description="The `seq` of the last event seen.")] = None,
        limit: Annotated[int, Query(ge=1, le=MAX_EVENTS)] = 1000,
    ) -> Response:
        """Return the latest events, or those with `seq` greater than `after`, oldest first."""
        history = daemon.view.history
        return _build_json_response(
            history.events[-limit:] if after is None else history.get_events_from(after + 1)[:limit]
        )


def _add_record_routes(app: FastAPI, daemon: Daemon) -> None:
    in_flight_bytes = 0

    async def handle_body(
        request: Request, handler: Callable[..., Any], *handler_args: Any, backlog_bytes: int = 0
    ) -> Any:
        """Read the body, subject to `max_backlog`, and pass it to `handler` on a worker thread."""
        nonlocal in_flight_bytes
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                in_flight_bytes += len(chunk)
                # A single request is exempt from max_backlog, so that a retry eventually succeeds.
                other_bytes = backlog_bytes + in_flight_bytes - len(body)
                if other_bytes and other_bytes + len(body) > daemon.options.max_backlog:
                    raise HTTPException(429, "the ingest backlog exceeds --max-backlog", {"Retry-After": "1"})
            content_type = request.headers.get("content-type", "")
            return await run_in_threadpool(handler, bytes(body), content_type, *handler_args)
        except ClientDisconnect:
            raise HTTPException(400, "the client disconnected before the end of the body") from None
        finally:
            in_flight_bytes -= len(body)

    @app.post("/api/predict", name="predict", openapi_extra=_RECORDS_BODY_SCHEMA)
    async def predict_clusters(request: Request) -> Response:
        """Return each record's cluster, score and description without updating the model."""
        return _build_json_response(await handle_body(request, daemon.predict_clusters))

    @app.post(
        "/api/ingest",
        name="ingest",
        openapi_extra=_RECORDS_BODY_SCHEMA,
        responses={413: {"description": "The body is too large"}, 429: {"description": "Try again later"}},
    )
    async def ingest_records(
        request: Request,
        idempotency_key: Annotated[str | None, Header(max_length=MAX_IDEMPOTENCY_KEY_LENGTH)] = None,
    ) -> Response:
        """Append records to the stream. The response is sent after they are synced to disk."""
        return _build_json_response(await ingest_body(request, daemon.ingest_records, idempotency_key))

    @app.post(otlp.OTLP_LOGS_PATH, name="otlp_logs")
    async def export_logs(request: Request) -> Response:
        """Append OTLP/HTTP logs, in protobuf or JSON. The response is sent after they are synced to disk."""
        batch = await ingest_body(request, daemon.ingest_export)
        return otlp.build_export_response(batch, request.headers.get("content-type", ""))

    async def ingest_body(request: Request, handler: Callable[..., Any], *handler_args: Any) -> Any:
        if daemon.runner.stop_event.is_set():
            raise HTTPException(503, "the daemon is stopping", {"Retry-After": "5"})
        try:
            return await handle_body(
                request, handler, *handler_args, backlog_bytes=daemon.ingest_queue.backlog_bytes
            )
        except (HTTPException, InputError, SettingsError, SourceError) as error:
            daemon.ingest_counts["throttled" if getattr(error, "status_code", 0) == 429 else "invalid"] += 1
            raise


def _add_override_routes(app: FastAPI, daemon: Daemon) -> None:
    def apply_update(clusters: list[int], update: Callable[[ClusterOverrides], ClusterOverrides]) -> Response:
        daemon.update_overrides(clusters, update)
        return _build_json_response(vars(daemon.view.overrides))

    @app.post("/api/clusters/{id}/rename", name="rename")
    def rename_cluster(
        id: int, name: Annotated[str, Body(embed=True, max_length=MAX_NAME_LENGTH)]
    ) -> Response:
        """Set the cluster's name. An empty name removes it."""
        return apply_update([id], lambda overrides: overrides.rename_cluster(id, name))

    @app.post("/api/clusters/{id}/merge", name="merge")
    def merge_clusters(id: int, clusters: Annotated[list[int], Body(embed=True, min_length=1)]) -> Response:
        """Report and label `clusters` as this cluster from now on."""
        return apply_update([id, *clusters], lambda overrides: overrides.merge_clusters(id, clusters))

    @app.post("/api/clusters/{id}/unmerge", name="unmerge")
    def unmerge_clusters(id: int) -> Response:
        """Undo the merges that involve this cluster."""
        return apply_update([id], lambda overrides: overrides.unmerge_clusters(id))

    @app.post("/api/clusters/{id}/mute", name="mute")
    def mute_cluster(id: int, body: Annotated[MuteRequest | None, Body()] = None) -> Response:
        """Exclude this cluster from webhooks, the events output and diffs."""
        muted = body is None or body.muted
        return apply_update([id], lambda overrides: overrides.mute_clusters([id], muted))
