"""Figures of cluster sizes and validity indices over the course of the stream."""

from typing import Any

import numpy as np

from stream_cluster.report.figures.figure_data import (
    GRAY,
    PALETTE,
    Figure,
    FigureData,
    Trace,
    build_axes,
    build_hover,
    build_line_trace,
    build_reference_line,
    escape_plot_text,
    get_cluster_color,
)
from stream_cluster.report.terminal import format_event_line
from stream_cluster.snapshot.result import AttributeDict

MAX_PLOTTED_CLUSTERS = 12
MAX_EVENT_MARKERS = 200
MAX_EVENT_LINES = 20
LEGEND_LAYOUT = {"showlegend": True, "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"}}
MIN_SNAPSHOTS_FOR_SIZES = 3
"""With fewer snapshots, the clusters' timelines are plotted instead of their sizes at each snapshot."""


def build_sizes_figure(figure_data: FigureData) -> Figure | None:
    use_snapshots = len(figure_data.history_entries) >= MIN_SNAPSHOTS_FOR_SIZES
    traces = _build_snapshot_traces(figure_data) if use_snapshots else _build_timeline_traces(figure_data)
    if not traces:
        return None
    events = figure_data.snapshot.history[-MAX_EVENT_MARKERS:]
    hover_texts = [escape_plot_text(format_event_line(event), 100) for event in events]
    event_trace: Trace = {
        "type": "scatter",
        "mode": "markers",
        "name": "events",
        "yaxis": "y2",
        **build_hover(hover_texts),
    }
    event_trace |= {"x": [event.at for event in events], "y": [0.97] * len(events)}
    event_trace["marker"] = {"symbol": "triangle-down", "size": 11, "color": GRAY}
    layout: dict[str, Any] = build_axes("records read", "size" if use_snapshots else "records")
    layout["yaxis"]["rangemode"] = "tozero"
    layout["yaxis2"] = {"overlaying": "y", "range": [0, 1], "visible": False}
    layout["shapes"] = [build_reference_line("x", event.at) for event in events[-MAX_EVENT_LINES:]]
    note = "The largest and the recently changed clusters, colored as in the table. A triangle is an event."
    return Figure("Sizes over time", note, [*traces, event_trace], layout)


def _select_plotted_ids(figure_data: FigureData) -> list[int]:
    """Return the ids of the clusters in the latest events, followed by the largest clusters."""
    recent_ids = [
        cluster_id for event in figure_data.snapshot.history[-4:] for cluster_id in event.clusters[:2]
    ]
    return list(dict.fromkeys([*recent_ids, *figure_data.clusters_by_id]))[:MAX_PLOTTED_CLUSTERS]


def _build_cluster_trace(figure_data: FigureData, cluster_id: int, x: list[float], y: list[float]) -> Trace:
    return build_line_trace(
        x,
        y,
        get_cluster_color(cluster_id),
        name=str(cluster_id),
        meta=cluster_id,
        hovertext=figure_data.format_cluster_name(cluster_id),
        hoverinfo="text+y",
    )


def _build_snapshot_traces(figure_data: FigureData) -> list[Trace]:
    traces = []
    for cluster_id in _select_plotted_ids(figure_data):
        ids = [cluster_id, *figure_data.clusters_by_id.get(cluster_id, AttributeDict()).get("merged", ())]
        member_sizes = [
            entry.sizes[np.isin(entry.ids, ids, kind="sort")] for entry in figure_data.history_entries
        ]
        totals = [int(sizes.sum()) if len(sizes) else np.nan for sizes in member_sizes]
        if first_index := int(np.isfinite(totals).argmax()):
            totals[first_index - 1] = (
                0  # A cluster that first appears in the last snapshot needs a second point.
            )
        traces.append(
            _build_cluster_trace(
                figure_data, cluster_id, [entry.records_read for entry in figure_data.history_entries], totals
            )
        )
    return traces


def _build_timeline_traces(figure_data: FigureData) -> list[Trace]:
    record_range = figure_data.snapshot.details["timeline"]
    traces = []
    for cluster_id in _select_plotted_ids(figure_data):
        if counts := figure_data.clusters_by_id.get(cluster_id, AttributeDict()).get("timeline"):
            bin_edges = np.linspace(record_range["from"], record_range["to"], len(counts) + 1)
            traces.append(
                _build_cluster_trace(
                    figure_data, cluster_id, ((bin_edges[1:] + bin_edges[:-1]) / 2).tolist(), counts
                )
            )
    return traces


def build_indices_over_time_figure(figure_data: FigureData) -> Figure | None:
    if len(figure_data.history_entries) < 2:
        return None
    records_read = [entry.records_read for entry in figure_data.history_entries]
    traces = [
        build_line_trace(
            records_read,
            [len(entry.ids) for entry in figure_data.history_entries],
            GRAY,
            name="k",
            yaxis="y2",
        )
    ]
    for name, color in zip(("silhouette", "davies_bouldin", "ari"), PALETTE, strict=False):
        values = np.array([entry.indices.get(name) for entry in figure_data.history_entries], np.float64)
        if np.isfinite(values).any():
            traces.append(
                build_line_trace(records_read, values, color, show_markers=len(records_read) < 30, name=name)
            )
    layout = build_axes("records read", "index") | LEGEND_LAYOUT
    layout["yaxis2"] = {
        "title": {"text": "k"},
        "overlaying": "y",
        "side": "right",
        "rangemode": "tozero",
        "showgrid": False,
        "tickmode": "auto",
    }
    note = "A falling silhouette or a rising Davies-Bouldin means that clusters overlap more."
    return Figure("Indices over time", note, traces, layout)
