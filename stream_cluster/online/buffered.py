"""Buffering for `learn_one`, since a kernel call costs more than learning one record."""

import math
from collections.abc import Mapping
from datetime import datetime
from operator import itemgetter
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.core.arrays import Ints
from stream_cluster.core.decay import HalfLife
from stream_cluster.core.points import VectorPoints
from stream_cluster.online.model import OnlineModel

MAX_BUFFERED_RECORDS = 1024
"""Enough to amortize the call."""


class BufferedModel(OnlineModel):
    """A model that learns unweighted, untimed records from `learn_one` in batches.

    Subclasses must call `_flush_buffer` before they read or change their state.
    """

    def __init__(self, half_life: HalfLife) -> None:
        super().__init__(half_life)
        self._buffer: list[float] = []
        """The values of the buffered records, in row-major order."""

    def learn_one(self, x: Mapping[Any, Any], w: float = 1.0, t: float | datetime | None = None) -> None:
        if type(x) is not dict and self._input_adapter.has_started:
            x = self._input_adapter.convert_to_record(x)
        if (
            w != 1
            or t is not None
            or self._decay_clock.is_time_based
            or (values := self._extract_values(x)) is None
        ):
            self._flush_buffer()
            super().learn_one(x, w, t)
            return
        self._buffer += values
        if len(self._buffer) >= MAX_BUFFERED_RECORDS * len(values):
            self._flush_buffer()

    def predict_one(self, x: Mapping[Any, Any]) -> int:
        self._flush_buffer()
        if (values := self._extract_values(x)) is None:
            return super().predict_one(x)
        return int(self._predict_points(VectorPoints(np.array([values], np.float64)))[0])

    def learn_many(self, X: Any, weights: ArrayLike | None = None, times: ArrayLike | None = None) -> None:
        self._flush_buffer()
        super().learn_many(X, weights, times)

    def predict_many(self, X: Any) -> Ints:
        self._flush_buffer()
        return super().predict_many(X)

    def save(self, path: str | PathLike[str]) -> None:
        self._flush_buffer()
        super().save(path)

    def _extract_values(self, x: Mapping[Any, Any]) -> tuple[Any, ...] | None:
        """Return the values of `x` in column order, or None if it needs encoding."""
        column_names = self._input_adapter.matrix_column_names
        if not column_names or type(x) is not dict or len(x) != len(column_names):
            return None
        try:
            values = itemgetter(*column_names)(x) if len(column_names) > 1 else (x[column_names[0]],)
            return values if math.isfinite(sum(values, 0.0)) else None
        except KeyError, TypeError, OverflowError:
            return None

    def _flush_buffer(self) -> None:
        if self._buffer:
            values = self._buffer
            self._buffer = []
            matrix = np.array(values, np.float64).reshape(
                -1, len(self._input_adapter.matrix_column_names or ())
            )
            adapter = self._input_adapter
            for points in (
                adapter.iter_chunks(matrix, self.rescale)
                if adapter.is_collecting_donors
                else [VectorPoints(matrix)]
            ):
                self._learn_points(points, np.ones(len(points)), None)
