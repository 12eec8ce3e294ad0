"""The model under test, and generators of inputs for the laws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.online.model import OnlineModel
from stream_cluster.online.registry import create_model, resolve_model_class
from stream_cluster.scenario import shapes, texts
from stream_cluster.scenario.sample_log import log_lines
from stream_cluster.settings import ModelConfig
from stream_connectors import TEXT_COLUMN

KINDS = ("table", "mixed", "logs", "docs")
"""The kinds of data for the stream laws. A mixed table has numeric, nominal and missing values."""
BLOB_SEPARATION = 100.0
"""In standard deviations on each axis, for the laws that require every record in its true cluster."""
CLOSE_BLOB_SEPARATION = 5.0
"""The distance in standard deviations for all other laws. Such blobs overlap, so no model is exact."""
MISSING_CELL_FRACTION = 0.05


@dataclass
class ModelUnderTest:
    algorithm: str
    kind: str
    data: st.DataObject

    @staticmethod
    def validate_algorithm(algorithm: str) -> None:
        resolve_model_class(algorithm)

    def create_model(self, **options: Any) -> OnlineModel:
        return create_model(self.algorithm, ModelConfig.from_options(**options))

    def draw_choice[Value](self, *choices: Value) -> Value:
        return self.data.draw(st.sampled_from(choices))

    def draw_integer(self, low: int, high: int) -> int:
        """Draw from the seeded generator, since Hypothesis favors the low end of a range."""
        return int(self.rng.integers(low, high + 1))

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.data.draw(st.integers(0, 2**32), label="seed"))

    def draw_options(self, allow_decay: bool = True) -> dict[str, Any]:
        """Draw model options: with or without reclustering, a small budget and a half-life, and a metric."""
        no_recluster: dict[str, Any] = {"recluster": "none"}
        partition_options: dict[str, Any] = self.draw_choice(
            {"budget": 60}, no_recluster | {"k": 3}, {}, no_recluster
        )
        half_life = self.draw_choice(None, 300, 15, 3) if allow_decay else None
        metric = self.draw_choice("euclidean", "euclidean", "cosine", "manhattan")
        return {**partition_options, "half_life": half_life, "metric": metric}

    def generate_blobs(
        self, record_count: int, k: int = 3, dimension_count: int | None = None
    ) -> tuple[Floats, Ints]:
        """Return shuffled points from `k` equal-sized, distant Gaussian blobs, and their true labels."""
        dimension_count = dimension_count or self.draw_choice(2, 1, 5, 19)
        return self._sample_blobs(record_count, k, dimension_count, BLOB_SEPARATION)

    def generate_close_blobs(
        self, record_count: int, dimension_count: int | None = None
    ) -> tuple[Floats, Ints]:
        """Like `generate_blobs`, with `CLOSE_BLOB_SEPARATION` between neighboring centers."""
        dimension_count = dimension_count or self.draw_choice(2, 3, 5)
        return self._sample_blobs(
            record_count, 3, dimension_count, CLOSE_BLOB_SEPARATION / np.sqrt(dimension_count)
        )

    def _sample_blobs(
        self, record_count: int, k: int, dimension_count: int, axis_separation: float
    ) -> tuple[Floats, Ints]:
        truth = self.rng.permutation(np.arange(record_count) % k)
        noise = self.rng.standard_normal((record_count, dimension_count))
        return axis_separation * truth[:, None] + noise, truth

    def draw_points(self) -> Floats:
        """Draw the input of a law that must hold exactly, whatever the quality of the clusters."""
        record_count = self.draw_choice(2500, 1, 2, 9, 300)
        points, truth = self.generate_close_blobs(record_count, self.draw_choice(2, 1, 5, 19))
        match self.draw_choice("missing cells", "blobs", "sorted", "duplicates", "heavy tails"):
            case "missing cells":  # not in the first column, since an empty record may be skipped
                points[1:, 1:][self.rng.random(points[1:, 1:].shape) < MISSING_CELL_FRACTION] = np.nan
            case "sorted":
                return points[truth.argsort(kind="stable")]
            case "duplicates":
                return np.round(points / 3)
            case "heavy tails":
                return self.rng.standard_cauchy(points.shape)
        return points

    def draw_batch_slices(self, record_count: int) -> list[slice]:
        """Return consecutive slices that cover `record_count` records, including single-record slices."""
        ends = self.rng.integers(0, record_count + 1, self.draw_integer(1, 4))
        bounds = np.unique(np.clip([0, record_count, *ends, *(ends + 1)], 0, record_count)).tolist()
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    def generate_records(self, record_count: int) -> tuple[pa.Table, dict[str, Any]]:
        """Return a table of records of `self.kind`, and the options required to read it."""
        if self.kind == "logs":
            lines = [line for line, _ in log_lines(record_count, self.draw_integer(0, 1000))]
            return pa.table({TEXT_COLUMN: pa.array(lines, pa.large_binary())}), {}
        if self.kind == "docs":
            return texts.news(self.rng, record_count).select(["text"]), {"text": "text"}
        if self.kind == "mixed":
            return shapes.mixed_records(self.rng, record_count).drop_columns(shapes.TRUTH_COLUMN), {}
        points, truth = self.generate_close_blobs(record_count)
        points *= 1000.0 ** self.rng.integers(-1, 2, points.shape[1])  # columns in different units
        return shapes.build_table(points, truth).drop_columns(shapes.TRUTH_COLUMN), {}


Law = Callable[[ModelUnderTest], None]
