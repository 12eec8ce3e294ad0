"""Figures of the sampled records in two or three dimensions, and of the centroids."""

from typing import Any

import numpy as np

from stream_cluster import batch
from stream_cluster.core.arrays import Floats
from stream_cluster.core.labels import compute_group_modes
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.spanning_tree import build_spanning_tree
from stream_cluster.report.figures.figure_data import (
    GRAY,
    MAX_PAIRWISE_POINTS,
    Figure,
    FigureData,
    build_axes,
    build_hover,
    build_line_trace,
    build_reference_line,
    escape_plot_text,
    get_cluster_color,
    pad_to_2d,
    round_values,
)

MAX_KOHONEN_GRID_SIDE = 12
MAX_PROFILE_ENTRIES = 30


def build_svd_figure(figure_data: FigureData) -> Figure:
    explained_variance = np.nan_to_num(figure_data.projection.explained[:2], nan=1)[-1]
    note = (
        f"Two components, with {explained_variance:.0%} of the variance. Other components may separate more."
    )
    return Figure(
        "SVD",
        note,
        figure_data.build_scatter_traces(figure_data.points_2d),
        build_axes("component 1", "component 2", equal_aspect=True)
        | {"annotations": figure_data.build_cluster_labels(figure_data.points_2d, {})},
    )


def build_svd_3d_figure(figure_data: FigureData) -> Figure | None:
    if figure_data.projection.points.shape[1] < 3:
        return None
    note = (
        f"Drag to rotate. Three components explain {figure_data.projection.explained[2]:.0%} of the variance."
    )
    axes_3d = {f"{axis}axis": {"title": {"text": str(component)}} for component, axis in enumerate("xyz", 1)}
    return Figure(
        "SVD in three dimensions",
        note,
        figure_data.build_scatter_traces(figure_data.projection.points[:, :3], 2.5),
        {"scene": axes_3d, "showlegend": False},
    )


def build_variance_figure(figure_data: FigureData) -> Figure | None:
    explained_variance = figure_data.projection.explained
    if len(explained_variance) < 2:
        return None
    layout = build_axes("components", "share of the variance")
    layout["yaxis"] |= {"range": [0, 1.05], "tickformat": ".0%"}
    note = "The fewer components it takes to approach 100%, the more accurate the scatter plots are."
    return Figure(
        "Cumulative variance",
        note,
        [build_line_trace(np.arange(1, len(explained_variance) + 1), explained_variance, show_markers=True)],
        layout,
    )


def build_mds_figure(figure_data: FigureData) -> Figure | None:
    if figure_data.points.shape[1] < 3:
        return None
    embedding = batch.mds(figure_data.points[:MAX_PAIRWISE_POINTS], max_iter=60)
    note = f"Plotted distances approximate the true ones, with stress {embedding.stress:.2f}; 0 is exact."
    return Figure(
        "Multidimensional scaling",
        note,
        figure_data.build_scatter_traces(pad_to_2d(embedding.points)),
        build_axes("", "", equal_aspect=True)
        | {"annotations": figure_data.build_cluster_labels(pad_to_2d(embedding.points), {})},
    )


def build_kohonen_figure(figure_data: FigureData) -> Figure:
    """Plot a self-organizing map: its U-matrix as a heatmap, and each node's record count as a dot."""
    side = int(np.clip(np.sqrt(len(figure_data.points) / 3), 2, MAX_KOHONEN_GRID_SIDE))
    nodes = batch.kohonen(figure_data.points, side * side, weights=figure_data.weights).details["nodes"]
    vertical_distances, horizontal_distances = (
        np.linalg.norm(np.diff(nodes, axis=axis), axis=2) for axis in (0, 1)
    )
    vertical_distances = np.pad(vertical_distances, ((1, 1), (0, 0)), "edge")
    horizontal_distances = np.pad(horizontal_distances, ((0, 0), (1, 1)), "edge")
    u_matrix = (
        vertical_distances[1:]
        + vertical_distances[:-1]
        + horizontal_distances[:, 1:]
        + horizontal_distances[:, :-1]
    ) / 4
    nearest_nodes, _ = find_nearest_centers(figure_data.points, nodes.reshape(side * side, -1))
    counts = np.bincount(nearest_nodes, minlength=side * side)
    labels = compute_group_modes(nearest_nodes, figure_data.labels, side * side)
    occupied_nodes = np.flatnonzero(counts)
    heatmap = {"type": "heatmap", "z": round_values(u_matrix), "showscale": False, "hoverinfo": "skip"}
    heatmap["colorscale"] = [[0, "rgba(139,146,156,0)"], [1, "rgba(139,146,156,0.85)"]]
    node_trace: dict[str, Any] = {
        "type": "scatter",
        "mode": "markers",
        "x": (occupied_nodes % side).tolist(),
        "y": (occupied_nodes // side).tolist(),
    }
    node_trace["marker"] = {
        "color": [get_cluster_color(label) for label in labels[occupied_nodes]],
        "size": round_values(5 + 13 * np.sqrt(counts[occupied_nodes] / counts.max())),
        "opacity": 1,
        "line": {"width": 0},
    }
    hidden_axis = {"visible": False}
    note = "Adjacent cells have similar records; gray marks large distances. Dot size shows the count."
    traces = [
        heatmap,
        node_trace
        | build_hover([figure_data.format_cluster_name(int(label)) for label in labels[occupied_nodes]]),
    ]
    return Figure(
        "Kohonen map",
        note,
        traces,
        {"xaxis": hidden_axis, "yaxis": hidden_axis | {"scaleanchor": "x"}, "showlegend": False},
    )


def build_spheres_figure(figure_data: FigureData) -> Figure | None:
    """Plot the FOREL spheres that cover the points on the SVD plane."""
    points_2d = figure_data.points_2d[:MAX_PAIRWISE_POINTS]
    if not (width := float(np.ptp(points_2d, axis=0).max())):
        return None
    forel_details = batch.forel(points_2d, 1, radius=width / 12, n_init=3).details
    angles = np.append(np.linspace(0, 2 * np.pi, 33), np.nan)
    x, y = (
        forel_details["sphere_centers"][:, [j]] + forel_details["radius"] * function(angles)
        for j, function in enumerate((np.cos, np.sin))
    )
    note = "On the SVD plane, with a twelfth of its width as the radius. Touching spheres form a cluster."
    traces = [
        build_line_trace(x.ravel(), y.ravel(), GRAY, hoverinfo="skip"),
        *figure_data.build_scatter_traces(points_2d),
    ]
    return Figure(
        "FOREL's spheres", note, traces, build_axes("component 1", "component 2", equal_aspect=True)
    )


def build_spanning_tree_figure(figure_data: FigureData) -> Figure:
    first, second, _ = build_spanning_tree(figure_data.points[:MAX_PAIRWISE_POINTS])
    endpoints: Floats = np.stack(
        [figure_data.points_2d[first], figure_data.points_2d[second], np.full((len(first), 2), np.nan)],
        axis=1,
    )
    traces = [
        build_line_trace(endpoints[..., 0].ravel(), endpoints[..., 1].ravel(), GRAY, hoverinfo="skip"),
        *figure_data.build_scatter_traces(figure_data.points_2d[:MAX_PAIRWISE_POINTS]),
    ]
    note = "The minimum spanning tree. Well-separated clusters are connected by single long edges."
    return Figure("Spanning tree", note, traces, build_axes("component 1", "component 2", equal_aspect=True))


def build_edge_lengths_figure(figure_data: FigureData) -> Figure:
    lengths = build_spanning_tree(figure_data.points[:MAX_PAIRWISE_POINTS]).lengths[::-1][
        : max(40, 2 * figure_data.snapshot.k)
    ]
    layout = build_axes(
        "edges, longest first",
        "length",
        shapes=[build_reference_line("x", figure_data.snapshot.k - 0.5, "k − 1 edges")],
    )
    note = "A sharp drop after n edges suggests n + 1 clusters."
    return Figure(
        "The spanning tree's edges",
        note,
        [build_line_trace(np.arange(1, len(lengths) + 1), lengths, show_markers=True)],
        layout,
    )


def build_centroids_figure(figure_data: FigureData) -> Figure | None:
    """Plot the standardized centroids in parallel coordinates."""
    clusters = [
        cluster for cluster in figure_data.snapshot.clusters[:MAX_PROFILE_ENTRIES] if cluster.get("profile")
    ]
    standardized_means = [
        {entry["column"]: entry["standing"] for entry in cluster.profile if "mean" in entry}
        for cluster in clusters
    ]
    profile_columns = list(dict.fromkeys(name for profile in standardized_means for name in profile))[
        :MAX_PROFILE_ENTRIES
    ]
    columns = sorted(profile_columns, key=lambda name: (len(name), name))
    if not columns:
        return None
    traces = [
        build_line_trace(
            np.arange(len(columns)),
            [profile.get(name, np.nan) for name in columns],
            get_cluster_color(cluster.id),
            show_markers=True,
        )
        | {"meta": cluster.id, **build_hover(figure_data.format_cluster_name(cluster.id))}
        for cluster, profile in zip(clusters, standardized_means, strict=True)
    ]
    layout = build_axes("", "deviations from the overall mean")
    layout["xaxis"] |= {
        "tickvals": list(range(len(columns))),
        "ticktext": [escape_plot_text(name, 20) for name in columns],
    }
    return Figure(
        "Centroids",
        "A line for each cluster. Columns where the lines diverge distinguish the clusters.",
        traces,
        layout,
    )
