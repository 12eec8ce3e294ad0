"""Figures of the hierarchical clustering of the sample."""

from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial import ConvexHull

from stream_cluster import batch
from stream_cluster.core.labels import compute_group_modes
from stream_cluster.report.figures.figure_data import (
    GRAY,
    Figure,
    FigureData,
    build_axes,
    build_hover,
    build_line_trace,
    build_reference_line,
    get_cluster_color,
)

MIN_DENDROGRAM_LEAVES = 40
MAX_DENDROGRAM_LEAVES = 200


def build_dendrogram_figure(figure_data: FigureData) -> Figure:
    """Plot the top of the dendrogram, with each leaf colored by its most frequent cluster."""
    linkage_matrix = figure_data.linkage_matrix
    point_count = len(figure_data.points)
    k = int(np.clip(figure_data.snapshot.k, 1, point_count))
    dendrogram = hierarchy.dendrogram(
        linkage_matrix, min(max(MIN_DENDROGRAM_LEAVES, 2 * k), MAX_DENDROGRAM_LEAVES), "lastp", no_plot=True
    )
    x, y = (
        np.pad(dendrogram[name], ((0, 0), (0, 1)), constant_values=np.nan).ravel()
        for name in ("icoord", "dcoord")
    )
    sizes = np.append(np.ones(point_count), linkage_matrix[:, 3])[dendrogram["leaves"]].astype(np.int64)
    leaf_indices = np.repeat(np.arange(len(sizes)), sizes)
    labels = compute_group_modes(
        leaf_indices, figure_data.labels[hierarchy.leaves_list(linkage_matrix)], len(sizes)
    ).tolist()
    leaf_trace: dict[str, Any] = {
        "type": "scatter",
        "mode": "markers",
        "x": list(range(5, 10 * len(sizes), 10)),
        "y": [0] * len(sizes),
    }
    leaf_trace["marker"] = {
        "color": [get_cluster_color(label) for label in labels],
        "size": 8,
        "symbol": "square",
    }
    heights = np.concatenate([[0], np.sort(linkage_matrix[:, 2]), [1.1 * linkage_matrix[:, 2].max()]])
    layout = build_axes(
        "",
        "merge height",
        shapes=[
            build_reference_line(
                "y", float(heights[point_count - k : point_count - k + 2].mean()), f"k = {k}"
            )
        ],
    )
    layout["xaxis"]["visible"] = False
    note = f"The last merges of {figure_data.linkage_method} linkage. Long cut branches indicate separation."
    traces = [
        build_line_trace(x, y, GRAY, hoverinfo="skip"),
        leaf_trace | build_hover([figure_data.format_cluster_name(label) for label in labels]),
    ]
    return Figure("Dendrogram", note, traces, layout)


def build_merge_heights_figure(figure_data: FigureData) -> Figure:
    k = figure_data.snapshot.k
    heights = figure_data.linkage_matrix[::-1, 2][: max(20, 2 * k)]
    layout = build_axes(
        "clusters before the merge", "merge height", shapes=[build_reference_line("x", k + 0.5, f"k = {k}")]
    )
    note = "The last high merge before the curve flattens suggests the number of clusters."
    return Figure(
        "Merge heights",
        note,
        [build_line_trace(np.arange(2, len(heights) + 2), heights, show_markers=True)],
        layout,
    )


def build_outlines_figure(figure_data: FigureData) -> Figure | None:
    """Plot the convex hulls of the dendrogram's cuts at about k/2, k and 2k, on the SVD plane."""
    k = max(figure_data.snapshot.k, 2)
    points_2d = figure_data.points_2d
    if not np.ptp(points_2d, axis=0).all():
        return None
    cut_sizes = sorted({max(k // 2, 2), k, 2 * k})
    traces = []
    for cut_size, line_width in zip(cut_sizes, (3, 1.5, 0.7)[-len(cut_sizes) :], strict=True):
        vertices = []
        for _, mask in figure_data.iter_cluster_masks(batch.cut(figure_data.linkage_matrix, cut_size)):
            if mask.sum() > 3 and np.ptp(points_2d[mask], axis=0).all():
                hull = ConvexHull(points_2d[mask], qhull_options="QJ").vertices
                vertices += [*points_2d[mask][[*hull, hull[0]]], (np.nan, np.nan)]
        if vertices:
            x, y = np.transpose(vertices)
            traces.append(
                build_line_trace(x, y, hoverinfo="skip") | {"line": {"color": GRAY, "width": line_width}}
            )
    note = f"The dendrogram cut into {', '.join(map(str, cut_sizes))} clusters, from thick outlines to thin."
    return Figure(
        "Nested clusters",
        note,
        [*traces, *figure_data.build_scatter_traces(points_2d, 4)],
        build_axes("component 1", "component 2", equal_aspect=True),
    )
