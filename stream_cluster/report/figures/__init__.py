"""Figures as Plotly JSON. To add one, write a function of `FigureData` and register it in `SECTIONS`."""

from collections.abc import Callable

from stream_cluster.report.figures import diagnostics, document_map, hierarchy, projections, time_series
from stream_cluster.report.figures.figure_data import Figure, FigureData

FigureBuilder = Callable[[FigureData], Figure | None]

SECTIONS: dict[str, dict[str, FigureBuilder]] = {
    "structure": {
        "map": document_map.build_map_figure,
        "svd": projections.build_svd_figure,
        "svd_3d": projections.build_svd_3d_figure,
        "variance": projections.build_variance_figure,
        "centroids": projections.build_centroids_figure,
        "mds": projections.build_mds_figure,
        "kohonen": projections.build_kohonen_figure,
        "dendrogram": hierarchy.build_dendrogram_figure,
        "merge_heights": hierarchy.build_merge_heights_figure,
        "outlines": hierarchy.build_outlines_figure,
        "spheres": projections.build_spheres_figure,
        "spanning": projections.build_spanning_tree_figure,
        "edge_lengths": projections.build_edge_lengths_figure,
    },
    "evidence": {
        "silhouette": diagnostics.build_silhouette_figure,
        "distances": diagnostics.build_distances_figure,
        "indices_by_k": diagnostics.build_indices_by_k_figure,
        "elbow": diagnostics.build_elbow_figure,
        "gap": diagnostics.build_gap_figure,
        "sizes": time_series.build_sizes_figure,
        "indices_over_time": time_series.build_indices_over_time_figure,
    },
}
"""The figure builders of each page section, in display order. The keys are the public figure names."""

_TIME_SERIES_FIGURES = {"sizes", "indices_over_time"}
_SPATIAL_FIGURES_BY_KIND: dict[str, set[str]] = {
    "logs": set(),  # Templates are compared by token, not as vectors.
    "docs": {"map", "svd", "svd_3d", "variance", "mds", "dendrogram", "silhouette", "distances"},
}
"""A kind that is not listed supports every figure."""


def get_figure_builders(figure_data: FigureData) -> dict[str, tuple[str, FigureBuilder]]:
    """Return the section and builder of each applicable figure, by name. A builder may return None."""
    plot_data = figure_data.snapshot.plot_data
    has_points = plot_data is not None and len(plot_data.sample) > 1
    supported_names = _SPATIAL_FIGURES_BY_KIND.get(figure_data.snapshot.kind)
    return {
        name: (section, builder)
        for section, builders in SECTIONS.items()
        for name, builder in builders.items()
        if name in _TIME_SERIES_FIGURES
        or (has_points and (supported_names is None or name in supported_names))
    }
