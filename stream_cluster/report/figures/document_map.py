"""A labeled map of the sampled documents, on which no two topics overlap."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from stream_cluster.core.arrays import Floats
from stream_cluster.report.figures.figure_data import (
    Figure,
    FigureData,
    build_hover,
    escape_plot_text,
    pad_to_2d,
    truncate_text,
)

SEPARATION_ITERATIONS = 200
DISC_MARGIN = 1.2
"""The least distance between two topics' centers, relative to the sum of their radii."""
MAX_KEYWORD_LABELS = 20
"""The smaller topics are labeled with their ids only."""
MAX_LABEL_LENGTH = 20


def build_map_figure(figure_data: FigureData) -> Figure | None:
    """Draw each topic as a disc whose area is its sample size, near the topics that are similar to it."""
    if figure_data.snapshot.kind != "docs":
        return None
    masks = dict(figure_data.iter_cluster_masks(figure_data.labels))
    radii = np.sqrt([mask.sum() for mask in masks.values()])
    centroids = np.array([figure_data.points[mask].mean(axis=0) for mask in masks.values()])
    centers = _separate_discs(_project_to_plane(centroids), radii)
    coordinates = np.zeros((len(figure_data.points), 2))
    for mask, center, radius in zip(masks.values(), centers, radii, strict=True):
        x, y = _project_to_plane(figure_data.points[mask]).T
        # Ranks give the disc a uniform density, whatever the outliers.
        distances = radius * np.sqrt(np.hypot(x, y).argsort().argsort() / len(x))
        angles = 2 * np.pi * np.arctan2(y, x).argsort().argsort() / len(x)
        coordinates[mask] = center + distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    traces = figure_data.build_scatter_traces(coordinates)
    if titles := figure_data.titles:
        for trace, mask in zip(traces, masks.values(), strict=True):
            name = trace["hovertext"]
            trace |= build_hover(
                [f"{escape_plot_text(titles[i], 80)}<br>{name}" for i in np.flatnonzero(mask)]
            )
    keywords = {
        cluster.id: truncate_text(cluster.get("name") or cluster.description, MAX_LABEL_LENGTH)
        for cluster in figure_data.snapshot.clusters[:MAX_KEYWORD_LABELS]
    }
    layout = {
        "xaxis": {"visible": False},
        "yaxis": {"visible": False, "scaleanchor": "x"},
        "showlegend": False,
        "annotations": figure_data.build_cluster_labels(coordinates, keywords),
    }
    note = "A disc for each topic, a dot for each sampled document. Distances are approximate."
    return Figure("Map of the documents", note, traces, layout)


def _project_to_plane(points: Floats) -> Floats:
    centered = points - points.mean(axis=0)
    return pad_to_2d(centered @ np.linalg.svd(centered, full_matrices=False)[2][:2].T)


def _separate_discs(centers: Floats, radii: Floats) -> Floats:
    """Start from a compressed layout, and repeatedly move each overlapping pair of discs apart."""
    scale = np.linalg.norm(radii) / (2 * centers.std() or 1)
    centers = centers * scale + np.random.default_rng(0).normal(0, 0.01, centers.shape)
    min_distances = DISC_MARGIN * (radii[:, None] + radii)
    for _ in range(SEPARATION_ITERATIONS):
        distances = squareform(pdist(centers))
        np.fill_diagonal(distances, np.inf)
        overlaps = np.maximum(min_distances / distances - 1, 0)
        if not overlaps.any():
            break
        centers = centers + (overlaps.sum(axis=1)[:, None] * centers - overlaps @ centers) / 2
    return centers
