"""Incremental agglomerative clustering."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from stream_cluster.batch._lance_williams import DEFAULT_BETA, get_coefficients
from stream_cluster.batch.dendrogram import cut, cut_at, largest_gap
from stream_cluster.batch.linkage import linkage
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.decay import HalfLife
from stream_cluster.core.schema import stored
from stream_cluster.core.validation import parse_argument, parse_n_clusters, parse_table_size
from stream_cluster.errors import SettingsError
from stream_cluster.online.budget import compute_retained_count, resolve_budget
from stream_cluster.online.micro_cluster_model import (
    DEFAULT_BUDGET,
    MicroClusterModel,
)
from stream_cluster.online.micro_clusters import MicroClusters
from stream_cluster.online.roles import STANDALONE, SUMMARY, resolve_role
from stream_cluster.online.step_kernels import normalize_rows
from stream_cluster.option_values import KRange, parse_k_range, parse_positive_float
from stream_cluster.settings import ModelConfig

MAX_AUTO_CLUSTERS = 200
"""The most clusters of a cut without `n_clusters` or `height`. The lowest heights have erratic ratios."""


@stored("online.agglomerative")
class Agglomerative(MicroClusterModel):
    """Incremental agglomerative clustering: a dendrogram over at most `budget` weighted leaves.

    A point within `delta` of a leaf is absorbed by it; any other becomes a new leaf. `delta` starts at 0, so
    the dendrogram is exact while the distinct points fit the budget. On overflow, Ward merges free a quarter
    of the leaves and `delta` may increase.

    The dendrogram is cut at `n_clusters`, at `height`, or at the largest gap between merge heights if
    `n_clusters` is a range. With neither, it is cut at the largest ratio of successive heights. `linkage` is
    a method name or four Lance-Williams coefficients. For `role`, see `online.roles`.

    >>> model = Agglomerative(linkage="single")
    >>> model.learn_many([[0.0], [1.0], [10.0], [12.0]])
    >>> model.dendrogram()[:, 2].tolist()
    [1.0, 2.0, 9.0]
    >>> model.cut(k=2).tolist()
    [0, 0, 1, 1]
    """

    options = frozenset({"linkage"})

    def __init__(
        self,
        n_clusters: int | tuple[int, int] | None = None,
        height: float | None = None,
        linkage: str | Sequence[float] = "ward",
        beta: float = DEFAULT_BETA,
        budget: int = DEFAULT_BUDGET,
        metric: str = "euclidean",
        half_life: HalfLife = None,
        role: str = STANDALONE,
    ) -> None:
        self.n_clusters = n_clusters
        self.height = None if height is None else parse_argument("height", height, parse_positive_float)
        self.linkage = linkage if isinstance(linkage, str) else tuple(linkage)
        self.beta = beta
        self.budget = parse_argument("budget", budget, parse_table_size)
        self._k_range = parse_n_clusters(n_clusters, self.budget)
        super().__init__(self.budget + 1, metric, half_life, role)
        if self._k_range and height:
            raise SettingsError(f"give n_clusters or height, not both: got {n_clusters!r} and {height!r}")
        if get_coefficients(linkage, beta).is_centroid_based and self._step_parameters.is_manhattan:
            raise SettingsError(
                f"linkage {linkage!r} needs Euclidean distances, got metric {metric!r}; try linkage 'average'"
            )

    @classmethod
    def from_settings(cls, config: ModelConfig) -> Self:
        role = resolve_role(config)
        method = config.linkage
        if config.metric == "manhattan" and method == "ward" and role == SUMMARY:
            method = "average"  # a summary never builds its dendrogram, so the default must not raise
        return cls(
            config.k,
            linkage=method,
            budget=resolve_budget(config),
            metric=config.metric,
            half_life=config.half_life,
            role=role,
        )

    @property
    def delta(self) -> float:
        """The distance within which a leaf absorbs a point."""
        self._flush_buffer()
        return self._to_distance(self._step_state.absorption_threshold)

    def dendrogram(self) -> Floats:
        """Return the linkage matrix in SciPy's format. Its leaves are the rows of `summary()`."""
        return self._build_dendrogram(self._get_current_table())

    def cut(self, k: int | tuple[int, int] | None = None, height: float | None = None) -> Ints:
        """Return a label for each leaf, by the rules of the constructor's `n_clusters` and `height`."""
        if k is not None and height is not None:
            raise SettingsError(f"give k or height, not both: got {k!r} and {height!r}")
        return _cut_dendrogram(
            self._get_current_table(),
            self.dendrogram(),
            None if k is None else parse_argument("k", k, parse_k_range),
            height,
        )

    def _build_dendrogram(self, leaves: MicroClusters) -> Floats:
        if len(leaves.ids) < 2:
            return np.empty((0, 4))
        centers = leaves.centers
        metric = self._metric
        if self._step_parameters.is_cosine and get_coefficients(self.linkage, self.beta).is_centroid_based:
            centers = normalize_rows(centers)
            metric = "euclidean"
        return linkage(centers, self.linkage, leaves.weights, self.beta, metric=metric)

    def _compute_partition(self, rows: MicroClusters) -> Ints:
        return _cut_dendrogram(rows, self._build_dendrogram(rows), self._k_range, self.height)

    def _enforce_budget(self) -> None:
        if self._step_state.row_count > self.budget:
            self._handle_overflow(compute_retained_count(self.budget, self._k_range))

    def _refine_table(self) -> None:
        self._decay_absorption_threshold()


def _cut_dendrogram(leaves: MicroClusters, tree: Floats, k: KRange | None, height: float | None) -> Ints:
    if not len(tree):
        return np.zeros(len(leaves.ids), np.int64)
    if height is not None:
        return cut_at(tree, height)
    if k:
        return cut(tree, largest_gap(tree, *k))
    # Heights grow with cluster size, so the largest difference would favor k = 2. Compare ratios instead.
    log_tree = tree.copy()
    log_tree[:, 2] = np.log(np.maximum(tree[:, 2], 1e-300))
    return cut(
        tree, largest_gap(log_tree, 2, min(MAX_AUTO_CLUSTERS, len(tree) // 2 + 1) if len(tree) > 1 else 2)
    )
