"""The input of the figure builders, and shared Plotly helpers."""

import colorsys
import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster import batch
from stream_cluster.batch.svd import SvdResult
from stream_cluster.core.arrays import Bools, Floats, Ints
from stream_cluster.snapshot.result import AttributeDict, Snapshot
from stream_cluster.state.history import HistoryEntry

PALETTE = (
    *("#3f86d8", "#ec8a2b", "#3aa868", "#dc5058", "#9a6fd6", "#25aebb"),
    *("#d96bb4", "#b5a622", "#a9744f", "#6673e0", "#7db83a", "#e8735a"),
)
GRAY = "#8b929c"
GOLDEN_RATIO = (1 + 5**0.5) / 2
PLASTIC_RATIO = 1.324717957244746
"""Multiples of these two never repeat modulo 1, and consecutive ones are far apart."""
MARKER_SYMBOLS = ("circle", "square", "diamond", "cross", "x")
"""Those that both 2D and 3D traces support."""
MAX_CLUSTER_LABELS = 150
MAX_PLOTTED_POINTS = 1500
MAX_PAIRWISE_POINTS = 400
"""The limit for figures whose cost is quadratic in the number of points."""

Trace = dict[str, Any]
MAX_SVD_COMPONENTS = 20


@dataclass(frozen=True)
class Figure:
    title: str
    note: str
    """A one-line caption that explains how to read the figure."""
    data: list[Trace]
    layout: dict[str, Any]


@dataclass(frozen=True)
class FigureData:
    """A snapshot and its history, with the lazily computed arrays that several figures share."""

    snapshot: Snapshot
    history_entries: Sequence[HistoryEntry]

    @cached_property
    def clusters_by_id(self) -> dict[int, AttributeDict]:
        return {cluster.id: cluster for cluster in self.snapshot.clusters}

    @cached_property
    def points(self) -> Floats:
        """A subset of the sample in random order, so that any prefix is also a random sample."""
        assert self.snapshot.plot_data
        points: Floats = self.snapshot.plot_data.sample[self._sample_indices]
        return points

    @cached_property
    def weights(self) -> Floats:
        assert self.snapshot.plot_data
        weights: Floats = np.maximum(self.snapshot.plot_data.sample_weights[self._sample_indices], 1e-9)
        return weights / min(1.0, float(weights.mean()))

    @cached_property
    def labels(self) -> Ints:
        """The cluster id of each of `points`, with the user's merges applied."""
        assert self.snapshot.plot_data
        merge_targets = {
            merged_id: cluster.id
            for cluster in self.snapshot.clusters
            for merged_id in cluster.get("merged", ())
        }
        return np.array(
            [
                merge_targets.get(cluster, cluster)
                for cluster in self.snapshot.plot_data.sample_labels[self._sample_indices].tolist()
            ]
        )

    @cached_property
    def titles(self) -> list[str]:
        """The title of each of `points`. Empty unless they are documents."""
        assert self.snapshot.plot_data
        titles = self.snapshot.plot_data.sample_titles
        return [titles[index] for index in self._sample_indices] if titles else []

    @cached_property
    def _sample_indices(self) -> Ints:
        assert self.snapshot.plot_data
        return np.random.default_rng(0).permutation(len(self.snapshot.plot_data.sample))[:MAX_PLOTTED_POINTS]

    @cached_property
    def projection(self) -> SvdResult:
        return batch.svd(self.points, MAX_SVD_COMPONENTS, weights=self.weights)

    @cached_property
    def points_2d(self) -> Floats:
        return pad_to_2d(self.projection.points)

    @cached_property
    def linkage_method(self) -> str:
        return self.snapshot.method if self.snapshot.method in batch.LINKAGES else "ward"

    @cached_property
    def linkage_matrix(self) -> Floats:
        return batch.linkage(self.points, self.linkage_method, self.weights)

    def format_cluster_name(self, cluster_id: int, max_length: int = 60) -> str:
        if cluster_id not in self.clusters_by_id:
            return "noise" if cluster_id < 0 else f"{cluster_id} (gone)"
        cluster = self.clusters_by_id[cluster_id]
        return escape_plot_text(f"{cluster_id}: {cluster.get('name') or cluster.description}", max_length)

    def iter_cluster_masks(self, labels: Ints) -> Iterator[tuple[int, Bools]]:
        """Yield each label and its row mask. Noise is first, so that it is drawn underneath."""
        for cluster_id in np.unique(labels).tolist():
            yield cluster_id, labels == cluster_id

    def build_scatter_traces(self, coordinates: Floats, size: float = 5) -> list[Trace]:
        """Return one trace per cluster, for the 2D or 3D `coordinates` of a prefix of `points`."""
        trace_type = "scatter3d" if coordinates.shape[1] == 3 else "scatter"
        return [
            {
                "type": trace_type,
                "mode": "markers",
                "meta": cluster_id,
                **build_hover(self.format_cluster_name(cluster_id)),
            }
            | dict(zip("xyz", map(round_values, coordinates[mask].T), strict=False))
            | {
                "marker": {
                    "color": get_cluster_color(cluster_id),
                    "size": size,
                    "opacity": 0.75,
                    "symbol": get_cluster_symbol(cluster_id),
                }
            }
            for cluster_id, mask in self.iter_cluster_masks(self.labels[: len(coordinates)])
        ]

    def build_cluster_labels(self, coordinates: Floats, captions: Mapping[int, str]) -> list[dict[str, Any]]:
        """Return annotations with the id and caption of the largest clusters, at their 2D medians."""
        masks = dict(self.iter_cluster_masks(self.labels[: len(coordinates)]))
        return [
            dict(zip("xy", np.median(coordinates[masks[cluster.id]], axis=0).tolist(), strict=True))
            | {"text": escape_plot_text(f"{cluster.id} {captions.get(cluster.id, '')}"), "showarrow": False}
            | {"yanchor": "bottom", "yshift": 4}
            for cluster in self.snapshot.clusters[:MAX_CLUSTER_LABELS]
            if cluster.id in masks
        ]


def get_cluster_color(cluster_id: int) -> str:
    """Beyond the palette, each id gets its own hue and lightness, visible on light and dark backgrounds."""
    if cluster_id < len(PALETTE):
        return GRAY if cluster_id < 0 else PALETTE[cluster_id]
    hue = cluster_id * GOLDEN_RATIO % 1
    lightness = 0.36 + 0.34 * (cluster_id * PLASTIC_RATIO % 1)
    return "#" + bytes(round(255 * value) for value in colorsys.hls_to_rgb(hue, lightness, 0.62)).hex()


def get_cluster_symbol(cluster_id: int) -> str:
    return MARKER_SYMBOLS[0 if cluster_id < len(PALETTE) else cluster_id % len(MARKER_SYMBOLS)]


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def escape_plot_text(text: object, max_length: int = 60) -> str:
    """Truncate and escape text. Required for all text from the data, since Plotly interprets HTML tags."""
    return html.escape(truncate_text(" ".join(str(text).split()), max_length), quote=False)


def build_hover(text: str | list[Any]) -> Trace:
    return {"hovertext": text, "hoverinfo": "text"}


def round_values(values: ArrayLike) -> list[Any]:
    """Round to five significant digits of the range, to reduce the page size. NaN becomes None."""
    array = np.asarray(values, np.float64)
    is_finite = np.isfinite(array)
    value_range = np.ptp(array[is_finite]) if is_finite.any() else 0
    array = array.round(4 - int(np.floor(np.log10(value_range)))) if value_range > 1e-200 else array
    return list(np.where(is_finite, array.astype(object), np.array(None)).tolist())


def pad_to_2d(coordinates: Floats) -> Floats:
    """Return the first two columns, padding one-dimensional data with zeros."""
    return np.column_stack([coordinates, np.zeros(len(coordinates))])[:, :2]


def build_line_trace(
    x: ArrayLike, y: ArrayLike, color: str = PALETTE[0], show_markers: bool = False, **properties: Any
) -> Trace:
    mode = "lines+markers" if show_markers else "lines"
    return {
        "type": "scatter",
        "mode": mode,
        "x": round_values(x),
        "y": round_values(y),
        "line": {"color": color, "width": 1.5},
    } | properties


def build_axes(x_title: str, y_title: str, equal_aspect: bool = False, **properties: Any) -> dict[str, Any]:
    y_axis = {"title": {"text": y_title}} | ({"scaleanchor": "x"} if equal_aspect else {})
    return {"xaxis": {"title": {"text": x_title}}, "yaxis": y_axis, "showlegend": False} | properties


def build_reference_line(axis: str, value: float, label: str = "") -> dict[str, Any]:
    """Return a dashed line across the plot at `value` on `axis`, which is "x" or "y"."""
    other_axis = "y" if axis == "x" else "x"
    endpoints = {
        f"{axis}0": value,
        f"{axis}1": value,
        f"{other_axis}0": 0,
        f"{other_axis}1": 1,
        f"{other_axis}ref": "paper",
    }
    text = {
        "text": label,
        "textposition": "end",
        "textangle": 0,
        "xanchor": "left" if axis == "x" else "right",
        "yanchor": "top" if axis == "x" else "bottom",
    }
    return {"type": "line", "line": {"color": GRAY, "width": 1, "dash": "dash"}, "label": text} | endpoints
