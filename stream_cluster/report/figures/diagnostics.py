"""Figures that assess the quality of the partition and the choice of k."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import pdist

from stream_cluster import batch, validity
from stream_cluster.batch.elbow import KSelectionCurve
from stream_cluster.report.figures.figure_data import (
    GRAY,
    MAX_PAIRWISE_POINTS,
    PALETTE,
    Figure,
    FigureData,
    build_axes,
    build_hover,
    build_line_trace,
    build_reference_line,
    get_cluster_color,
    round_values,
)
from stream_cluster.report.figures.time_series import LEGEND_LAYOUT

MAX_K_CANDIDATES = 12
HISTOGRAM_BIN_COUNT = 40
MIN_ELBOW_RATIO = 2
"""The decrease up to an elbow is at least this multiple of every later one."""


def build_silhouette_figure(figure_data: FigureData) -> Figure | None:
    """Plot each point's silhouette by cluster. For a single cluster, plot its best split in two."""
    labels = figure_data.labels
    is_single_cluster = len(np.unique(labels[labels >= 0])) < 2
    labels = batch.cut(figure_data.linkage_matrix, 2) if is_single_cluster else labels
    is_clustered = labels >= 0
    try:
        values = validity.silhouette_samples(
            figure_data.points[is_clustered], labels[is_clustered], figure_data.weights[is_clustered]
        )
    except validity.UndefinedIndexError:
        return None
    traces = []
    start = 0
    for cluster, mask in figure_data.iter_cluster_masks(labels[is_clustered]):
        heights = np.repeat(np.sort(values[mask])[::-1], 2 if mask.sum() == 1 else 1)
        trace = build_line_trace(
            np.linspace(start, start + mask.sum(), len(heights)),
            heights,
            GRAY if is_single_cluster else get_cluster_color(cluster),
        )
        traces.append(
            trace
            | {"fill": "tozeroy"}
            | (
                {"hoverinfo": "y"}
                if is_single_cluster
                else build_hover(figure_data.format_cluster_name(cluster))
            )
        )
        start += int(mask.sum()) + len(values) // 100
    mean = float(np.average(values, weights=figure_data.weights[is_clustered]))
    layout = build_axes(
        "sampled records, by cluster",
        "silhouette",
        shapes=[build_reference_line("y", mean, f"mean {mean:.2f}")],
    )
    layout["xaxis"]["showticklabels"] = False
    note = "Near 1 is well inside a cluster; below 0 is closer to another. Favors spherical clusters."
    return Figure(
        "Silhouette",
        f"There is one cluster, so this is its best split in two. {note}" if is_single_cluster else note,
        traces,
        layout,
    )


def _get_k_bounds(figure_data: FigureData) -> tuple[int, int] | None:
    """Return the bounds of a range around the snapshot's k, or None if there are too few distinct points."""
    low = max(1, figure_data.snapshot.k - MAX_K_CANDIDATES // 2)
    high = min(
        low + MAX_K_CANDIDATES - 1, len(np.unique(figure_data.points[:MAX_PAIRWISE_POINTS], axis=0)) // 2
    )
    return (low, high) if high >= low + 2 else None


def build_indices_by_k_figure(figure_data: FigureData) -> Figure | None:
    """Plot validity indices of k-means for a range of k, each rescaled so that 1 is its best value."""
    if not (bounds := _get_k_bounds(figure_data)):
        return None
    points = figure_data.points[:MAX_PAIRWISE_POINTS]
    weights = figure_data.weights[:MAX_PAIRWISE_POINTS]
    k_values = range(max(bounds[0], 2), bounds[1] + 1)
    indices_by_k = [
        validity.all_indices(points, batch.kmeans(points, k, n_init=3, weights=weights).labels, weights)[0]
        for k in k_values
    ]
    traces = []
    for name, color in zip(
        ("silhouette", "calinski_harabasz", "davies_bouldin", "dunn"), PALETTE, strict=False
    ):
        values = np.array([indices[name] for indices in indices_by_k], np.float64)
        if np.isfinite(values).any():
            scaled = (values - np.nanmin(values)) / (np.nanmax(values) - np.nanmin(values) or 1)
            hover = build_hover([f"{name} {value:.3g}" for value in values])
            traces.append(
                build_line_trace(
                    k_values, 1 - scaled if name == "davies_bouldin" else scaled, color, True, name=name
                )
                | hover
                | {"customdata": round_values(values)}
            )
    layout = (
        build_axes(
            "k",
            "rescaled index (1 is best)",
            shapes=[build_reference_line("x", figure_data.snapshot.k, "chosen")],
        )
        | LEGEND_LAYOUT
    )
    note = "For k-means at each k. They agree for spherical clusters, and are unreliable for other shapes."
    return Figure("Indices against k", note, traces, layout)


def build_elbow_figure(figure_data: FigureData) -> Figure | None:
    return _build_k_selection_figure(figure_data, "elbow", "Elbow", "sum of squared errors", _describe_elbow)


def build_gap_figure(figure_data: FigureData) -> Figure | None:
    return _build_k_selection_figure(
        figure_data, "gap_statistic", "Gap statistic", "gap", _describe_gap, references=3
    )


def _describe_elbow(curve: KSelectionCurve) -> str:
    decreases = -np.diff(curve.values)
    index = curve.k - int(curve.ks[0])
    has_elbow = (
        0 < index < len(decreases) and decreases[index - 1] > MIN_ELBOW_RATIO * decreases[index:].max()
    )
    finding = f"It flattens after k = {curve.k}." if has_elbow else "It has no clear elbow in this range."
    return f"The k-means error for each k. {finding}"


def _describe_gap(curve: KSelectionCurve) -> str:
    """Describe the plotted values, since `curve.k` may lie on a rise that is within the standard error."""
    peak_k = int(curve.ks[np.argmax(curve.values)])
    finding = f"The gap is highest at k = {peak_k}"
    if peak_k == curve.ks[-1]:
        finding += ", the largest k that was tried, so it may rise further"
    return f"The k-means error compared with that on uniform data. {finding}."


def _build_k_selection_figure(
    figure_data: FigureData,
    function_name: str,
    title: str,
    y_title: str,
    describe_curve: Callable[[KSelectionCurve], str],
    **options: int,
) -> Figure | None:
    """Plot the k-selection curve that `batch.<function_name>` computes."""
    if not (bounds := _get_k_bounds(figure_data)):
        return None
    points = figure_data.projection.points[:MAX_PAIRWISE_POINTS]
    curve = getattr(batch, function_name)(
        points, bounds, weights=figure_data.weights[:MAX_PAIRWISE_POINTS], **options
    )
    layout = build_axes("k", y_title, shapes=[build_reference_line("x", figure_data.snapshot.k, "chosen")])
    return Figure(
        title, describe_curve(curve), [build_line_trace(curve.ks, curve.values, show_markers=True)], layout
    )


def build_distances_figure(figure_data: FigureData) -> Figure:
    """Plot a histogram of pairwise distances, within and between clusters."""
    distances = pdist(figure_data.points[:MAX_PAIRWISE_POINTS])
    labels = figure_data.labels[:MAX_PAIRWISE_POINTS]
    first, second = np.triu_indices(len(labels), 1)
    is_same_cluster = (labels[first] == labels[second]) & (labels[first] >= 0)
    bin_edges = np.histogram_bin_edges(distances, HISTOGRAM_BIN_COUNT)
    traces = [
        {
            "type": "bar",
            "name": name,
            "marker": {"color": color},
            "x": round_values((bin_edges[1:] + bin_edges[:-1]) / 2),
        }
        | {"y": np.histogram(distances[pair_mask], bin_edges)[0].tolist()}
        for name, color, pair_mask in (
            ("in one cluster", PALETTE[0], is_same_cluster),
            ("between clusters", GRAY, ~is_same_cluster),
        )
    ]
    note = "Pairwise distances. A minimum between two peaks is the distance that separates clusters."
    return Figure(
        "Distances",
        note,
        traces,
        build_axes("distance", "pairs", barmode="stack", bargap=0.05) | LEGEND_LAYOUT,
    )
