"""The retained records that the page lists and searches, within a byte budget."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.engine.record_adapter import format_records
from stream_cluster.engine.stores.index_view import RecordTable
from stream_cluster.engine.stores.stream_stores import translate_ids
from stream_cluster.report.activity import Activity
from stream_cluster.report.figures.figure_data import truncate_text
from stream_cluster.snapshot.counts import MAX_ABSOLUTE_SECONDS
from stream_cluster.state.queries import RecordFilter

MAX_RECORD_BYTES = 2_500_000
FORMAT_BATCH_RECORDS = 1024
RECORD_FIELDS = ("row", "cluster", "time", "service", "level", "facets", "line", "text")


class RecordQuery(NamedTuple):
    """Decides which records get the byte budget. The default is all of them."""

    record_filter: RecordFilter = RecordFilter()
    since: float | None = None
    until: float | None = None
    """Epoch seconds on the page's time axis."""
    end_row: int | None = None
    words: Sequence[str] = ()
    """In lower case. Each must occur in the text."""


def build_record_list(
    activity: Activity, query: RecordQuery, max_text_length: int = MAX_RECORD_BYTES
) -> dict[str, Any]:
    """Return `rows` of `fields`, and `is_complete`: whether the budget held every retained match."""
    view = activity.view
    rows: list[list[Any]] = []
    is_complete = True
    if view.queries and view.index and view.raw_snapshot:
        tables = list(view.index.iter_record_tables(view.raw_snapshot))
        for table in tables:
            table = table._replace(clusters=translate_ids(table.clusters, activity.merge_pairs))
            times = table.times if activity.has_event_times else activity.get_reading_times(table.rows)
            mask = view.queries.select_rows(query.record_filter, table.clusters, table.services, table.levels)
            if query.since is not None:
                mask &= times >= query.since
            if query.until is not None:
                mask &= times < query.until
            mask &= table.rows < (math.inf if query.end_row is None else query.end_row)
            remaining_bytes = MAX_RECORD_BYTES // len(tables)
            indices = _interleave_clusters(np.flatnonzero(mask), table)
            for *fields, text in _iter_rows(table, times, indices):
                if all(word in text.lower() for word in query.words):
                    rows.append([*fields, truncate_text(text, max_text_length)])
                    remaining_bytes -= len(htmlsafe_json_dumps(rows[-1]))
                    if remaining_bytes < 0:
                        is_complete = False
                        break
    return {"fields": RECORD_FIELDS, "rows": rows, "is_complete": is_complete}


def _interleave_clusters(indices: Ints, table: RecordTable) -> Ints:
    """Order `indices` so that any prefix has equally many of each cluster, at random times."""
    indices = np.random.default_rng(0).permutation(indices[np.argsort(table.rows[indices])])
    indices = indices[np.argsort(table.clusters[indices], kind="stable")]
    clusters = table.clusters[indices]
    ranks = np.arange(len(indices)) - np.searchsorted(clusters, clusters)
    return indices[np.argsort(ranks, kind="stable")]


def _iter_rows(table: RecordTable, times: Floats, indices: Ints) -> Iterator[tuple[Any, ...]]:
    valid_times = np.where(np.abs(times) < MAX_ABSOLUTE_SECONDS, times.astype(object), np.array(None))
    columns = (
        table.rows,
        table.clusters,
        valid_times,
        table.services,
        table.levels,
        table.facets,
        table.lines,
    )
    for start in range(0, len(indices), FORMAT_BATCH_RECORDS):
        batch_indices = indices[start : start + FORMAT_BATCH_RECORDS]
        texts = format_records(table.records, batch_indices, ())
        yield from zip(*(column[batch_indices].tolist() for column in columns), texts, strict=True)
