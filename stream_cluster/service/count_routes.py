"""The routes that query the counts and the retained records."""

import json
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Response

from stream_cluster.errors import SettingsError
from stream_cluster.option_values import parse_cluster_ids, parse_duration, parse_names
from stream_cluster.service.daemon import Daemon
from stream_cluster.state.diff import compute_diff
from stream_cluster.state.queries import RecordFilter
from stream_cluster.state.time_window import parse_time_value

DEFAULT_RECORD_LIMIT = 1000
MAX_RECORD_LIMIT = 100_000


def parse_filter(
    cluster: Annotated[list[str] | None, Query(description="Cluster ids, repeated or with commas.")] = None,
    since: Annotated[str | None, Query(description="A duration before the newest record, or a time.")] = None,
    until: str | None = None,
    service: Annotated[list[str] | None, Query(description="Service names, repeated.")] = None,
    level: Annotated[str | None, Query(description="This level or a worse one.")] = None,
    grep: Annotated[
        str | None, Query(description="Text in the record; for counts, in the description.")
    ] = None,
) -> RecordFilter:
    try:
        cluster_ids = parse_cluster_ids(cluster or ())
    except ValueError as error:
        raise SettingsError(f"cluster {cluster!r}: {error}") from None
    return RecordFilter(
        cluster_ids,
        parse_time_value(since, "since") if since else None,
        parse_time_value(until, "until") if until else None,
        service or (),
        level,
        grep,
    )


def add_count_routes(app: FastAPI, daemon: Daemon) -> None:
    @app.get("/api/counts", name="counts")
    def get_counts(
        record_filter: Annotated[RecordFilter, Depends(parse_filter)],
        bucket: Annotated[str | None, Query(description="The width of a bucket, such as 5m.")] = None,
        by: Annotated[str | None, Query(description="Also group by service, level or both.")] = None,
    ) -> Response:
        """Return the number of records of each cluster in each bucket of event time."""
        try:
            bucket_seconds = parse_duration(bucket) if bucket else None
        except ValueError as error:
            raise SettingsError(f"bucket {bucket!r}: {error}") from None
        body: dict[str, Any] = {
            "since": None,
            "until": None,
            "bucket": None,
            "exact": True,
            "total": 0,
            "counts": [],
        }
        if queries := daemon.view.queries:
            body = queries.count_records(record_filter, bucket_seconds, parse_names(by) if by else ())
        return Response(json.dumps(body), media_type="application/json")

    @app.get("/api/diff", name="changes")
    def get_diff(
        since: Annotated[str, Query(description="Records, a duration, or a time.")],
        until: str | None = None,
        baseline: Annotated[
            str | None, Query(description="Compare with the window this much earlier.")
        ] = None,
        service: Annotated[list[str] | None, Query(description="Service names, repeated.")] = None,
    ) -> Response:
        """Return the clusters that appeared, grew, shrank or disappeared after `since`."""
        body = compute_diff(daemon.view, since, until, baseline, service or ())
        return Response(json.dumps(body), media_type="application/json")

    @app.get("/api/records", name="records")
    def list_records(
        record_filter: Annotated[RecordFilter, Depends(parse_filter)],
        limit: Annotated[int, Query(ge=1, le=MAX_RECORD_LIMIT)] = DEFAULT_RECORD_LIMIT,
    ) -> Response:
        """Return the latest retained records that match, oldest first."""
        body: dict[str, Any] = {
            "since": None,
            "until": None,
            "total": 0,
            "exact": True,
            "retained": 0,
            "matched": 0,
            "records": [],
        }
        if queries := daemon.view.queries:
            body = queries.find_records(record_filter, limit)
        return Response(json.dumps(body), media_type="application/json")
