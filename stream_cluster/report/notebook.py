"""A snapshot with notebook display, figures and HTML export."""

import html
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa

from stream_cluster.errors import SettingsError
from stream_cluster.snapshot.result import AttributeDict, Snapshot
from stream_cluster.state.history import History, HistoryEntry
from stream_cluster.state.overrides import ClusterOverrides
from stream_cluster.state.view import StateView
from stream_connectors.schema import from_dicts

MAX_DISPLAYED_ROWS = 50
FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")
_EMPTY_FRAME_SCHEMA = pa.schema(
    {"id": pa.int64(), "size": pa.int64(), "share": pa.float64(), "description": pa.string()}
)


class NotebookSnapshot(Snapshot):
    """The snapshot type that `Pipeline.run` yields. Plotting modules are imported on first use."""

    def figures(self) -> dict[str, Any]:
        """Return every applicable figure by name, as a `plotly.graph_objects.Figure`."""
        return {
            name: figure for name in self._figure_builders if (figure := self._build_figure(name)) is not None
        }

    def figure(self, name: str) -> Any:
        """Return the figure `name`, such as "svd". Raise `SettingsError` if it does not apply to the data."""
        figure = self._build_figure(name) if name in self._figure_builders else None
        if figure is None:
            available = ", ".join(self.figures())
            raise SettingsError(f"no figure {name!r} for this data; available figures: {available}")
        return figure

    def to_frame(self, library: str | None = None) -> Any:
        """Return a row for each cluster, largest first, with a column for each feature of a table's center.

        `library` is "pandas", "polars" or "pyarrow". The default is the first of them that is installed.
        """
        library = library or next(filter(find_spec, FRAME_LIBRARIES))
        if library not in FRAME_LIBRARIES:
            raise SettingsError(f"library must be one of {', '.join(FRAME_LIBRARIES)}, got {library!r}")
        rows = list(map(self._build_frame_row, self.clusters))
        table = pa.table(from_dicts(rows)) if rows else _EMPTY_FRAME_SCHEMA.empty_table()
        if library == "polars":
            return import_module("polars").from_arrow(table)
        return table.to_pandas() if library == "pandas" else table

    def _build_frame_row(self, cluster: AttributeDict) -> dict[str, Any]:
        share = cluster.size / max(self.records.read, 1)
        row = {"id": cluster.id, "size": cluster.size, "share": share, "description": cluster.description}
        row |= {name: value for name, value in cluster.items() if not isinstance(value, dict | list)}
        center = cluster.get("centre") or {}
        return row | {f"centre.{name}": value for name, value in center.items()}

    def to_html(self) -> str:
        """Return the HTML page that `--report` writes."""
        from stream_cluster.report.page import render_report

        return render_report(StateView(self, History(self._history_entries), ClusterOverrides()), "snapshot")

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><td>{cluster.id}</td><td>{cluster.size:,}</td>"
            f"<td>{cluster.size / self.records.read:.1%}</td>"
            f'<td style="text-align: left">{html.escape(cluster.get("name") or cluster.description)}'
            "</td></tr>"
            for cluster in self.clusters[:MAX_DISPLAYED_ROWS]
        )
        return (
            f"<p><b>{self.k:,} clusters in {self.records.read:,} records.</b> {html.escape(self.reason)}</p>"
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<tr><th>id</th><th>size</th><th>share</th><th></th></tr>{rows}</table>"
        )

    @cached_property
    def _history_entries(self) -> tuple[HistoryEntry, ...]:
        return tuple(
            HistoryEntry(
                sequence_number,
                entry["at"],
                0.0,
                entry["indices"],
                np.array(entry["ids"]),
                np.array(entry["sizes"]),
            )
            for sequence_number, entry in enumerate(self.details["snapshots"], 1)
        )

    @cached_property
    def _figure_data(self) -> Any:
        from stream_cluster.report.figures.figure_data import FigureData

        return FigureData(self, self._history_entries)

    @property
    def _figure_builders(self) -> dict[str, Any]:
        from stream_cluster.report.figures import get_figure_builders

        return get_figure_builders(self._figure_data)

    def _build_figure(self, name: str) -> Any:
        from plotly.graph_objects import Figure

        if (figure := self._figure_builders[name][1](self._figure_data)) is None:
            return None
        title = {"text": figure.title, "subtitle": {"text": figure.note}}
        return Figure(figure.data, figure.layout | {"title": title})
