"""Agglomerative merging of subclusters that stops at boundaries with positive log-odds."""

import heapq
import math
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Ints
from stream_cluster.kernels.union_find import label_components
from stream_cluster.selection.boundaries import EDGE_WEIGHT_SMOOTHING, SubclusterGroup
from stream_cluster.selection.subclusters import Subclusters

MergeCost = Callable[[SubclusterGroup, SubclusterGroup, float], float]
"""Merge priority of two groups, given the edge weight between them. The lowest cost is tried first."""
BoundaryScorer = Callable[[Subclusters, SubclusterGroup, SubclusterGroup], float]
"""The log-odds that two groups are different clusters."""

DEFER_LOG_ODDS_THRESHOLD = -2.0
"""A pair with higher log-odds is deferred until the merge queue is empty."""
FORCED_MERGE_LOG_ODDS = -12.0
"""The log-odds recorded for a merge that is made without scoring."""
MIN_INHERITED_LOG_ODDS = 3.0
MIN_INHERITING_GROUP_SIZE = 400
"""A boundary with at least these log-odds and points on each side is not rescored when a side grows."""
LARGE_SAMPLE_SIZE = 1500
"""Above this point count, the cut ratio alone is reliable enough to force a merge."""
MAX_SMALL_PAIR_CUT_RATIO = 0.02
"""A pair too small to score is merged if its cut ratio exceeds this."""
GRAPH_COST_EXPONENT = 0.6
"""Below 1, since the edge weight between groups grows with their surface and not their volume."""
LOW_DIMENSION_LIMIT = 3.2
"""Up to this intrinsic dimension the cut ratio limit is constant; above it, proportional to it."""
LOW_DIMENSION_MAX_CUT_RATIO = 0.055
MAX_CUT_RATIO_PER_DIMENSION = 0.05
MAX_SMALL_PAIR_SIZE = 50
"""Pairs with fewer points, scaled for very small and very large samples, are too small to score."""


def compute_ward_cost(first: SubclusterGroup, second: SubclusterGroup, edge_weight: float) -> float:
    """Return the increase in the within-cluster sum of squares (Ward's criterion)."""
    return math.dist(first.center, second.center) ** 2 / (1 / first.weight + 1 / second.weight)


def compute_graph_cost(first: SubclusterGroup, second: SubclusterGroup, edge_weight: float) -> float:
    """Return a cost that is low for small groups with a high edge weight between them."""
    return float((first.weight * second.weight) ** GRAPH_COST_EXPONENT / edge_weight)


class MergeStep(NamedTuple):
    smaller: int
    larger: int
    boundary_log_odds: float
    ward_cost: float


class Agglomerator:
    """Merges adjacent groups in order of `cost`, unless `scorer` detects a boundary between them.

    `initial_components` assigns each subcluster to a component, which is merged first without scoring. With
    `merge_disconnected`, its non-adjacent parts are merged too. With `score_all_pairs`, small pairs are
    scored instead of merged unconditionally.
    """

    def __init__(
        self,
        subclusters: Subclusters,
        cost: MergeCost,
        scorer: BoundaryScorer,
        initial_components: Ints | None = None,
        merge_disconnected: bool = False,
        score_all_pairs: bool = False,
    ) -> None:
        self.subclusters = subclusters
        self.merge_cost = cost
        self.scorer = scorer
        subcluster_statistics = zip(
            subclusters.sizes.tolist(),
            subclusters.effective_counts.tolist(),
            subclusters.centers.tolist(),
            strict=True,
        )
        self.groups = {
            subcluster: SubclusterGroup(subclusters, [subcluster], *statistics, internal_edge_weight=0.0)
            for subcluster, statistics in enumerate(subcluster_statistics)
        }
        """The active groups by id. Merge step i creates the id `len(subclusters) + i`."""
        self.edge_weights = {
            subcluster: dict(edge_weights) for subcluster, edge_weights in enumerate(subclusters.adjacency)
        }
        """For each active group, the edge weight to each adjacent group."""
        self.merge_steps: list[MergeStep] = []
        self.boundary_log_odds: dict[tuple[int, int], float] = {}
        """Cached log-odds by pair of group ids."""
        point_count = len(subclusters.graph)
        self.min_scored_size = (
            0
            if score_all_pairs or merge_disconnected
            else max(min(MAX_SMALL_PAIR_SIZE, point_count / 12), point_count / 120)
        )
        # In a large sample, a cut ratio above this limit excludes a boundary without scoring it.
        dimension = subclusters.graph.intrinsic_dimension
        cut_ratio_limit = (
            LOW_DIMENSION_MAX_CUT_RATIO
            if dimension < LOW_DIMENSION_LIMIT
            else MAX_CUT_RATIO_PER_DIMENSION * dimension
        )
        self.max_cut_ratio = (
            cut_ratio_limit if point_count > LARGE_SAMPLE_SIZE and self.min_scored_size else math.inf
        )
        if initial_components is not None:
            self._merge_components(initial_components.tolist(), merge_disconnected)

    def merge_until_stable(self, log_odds_threshold: float = 0.0, min_groups: int = 1) -> None:
        """Merge until all boundaries reach `log_odds_threshold`, or `min_groups` groups remain."""
        queue = self._build_merge_queue()
        deferred = list[tuple[float, int, int]]()
        while len(self.edge_weights) > min_groups and (
            queue or (deferred and deferred[0][0] < log_odds_threshold)
        ):
            is_first_attempt = bool(queue)
            _, a, b = heapq.heappop(queue or deferred)
            if a in self.edge_weights and b in self.edge_weights:
                log_odds = self._score_boundary(a, b)
                if is_first_attempt and log_odds > DEFER_LOG_ODDS_THRESHOLD:
                    heapq.heappush(deferred, (log_odds, a, b))
                else:
                    inherited = self._get_inherited_log_odds(a, b)
                    merged_id = self._merge_groups(a, b, log_odds)
                    self.boundary_log_odds.update(
                        ((other, merged_id), inherited_log_odds)
                        for other, inherited_log_odds in inherited.items()
                    )
                    self._push_neighbor_pairs(merged_id, queue)

    def merge_undersized_groups(self, min_groups: int) -> None:
        """Merge each group below the minimum cluster size into its most strongly connected neighbor."""
        for group in sorted(self.edge_weights, key=lambda group: self.groups[group].weight):
            is_undersized = (
                group in self.groups and self.groups[group].weight < self.subclusters.graph.min_cluster_size
            )
            if is_undersized and len(self.edge_weights) > min_groups:
                self._merge_groups(
                    group, max(self.edge_weights[group], key=self.edge_weights[group].__getitem__), 0.0
                )

    def merge_to_k(self, k: int) -> None:
        """Merge in order of cost, regardless of boundaries, until `k` groups remain."""
        queue = self._build_merge_queue()
        while len(self.edge_weights) > k:
            _, a, b = heapq.heappop(queue)
            if a in self.edge_weights and b in self.edge_weights:
                self._push_neighbor_pairs(
                    self._merge_groups(a, b, self.boundary_log_odds.get((a, b), math.inf)), queue
                )

    def get_labels(self, k: int = 0, by_ward: bool = False) -> Ints:
        """Return a label for each subcluster.

        If `k` exceeds the group count, undo the merges with the highest log-odds, or with `by_ward` the
        highest Ward cost.
        """
        subcluster_count = len(self.subclusters)
        smaller, larger, log_odds, costs = np.fromiter(chain(*self.merge_steps), np.float64).reshape(-1, 4).T
        undo_count = max(0, k - len(self.edge_weights))
        retained_count = max(0, len(self.merge_steps) - undo_count)
        retained_steps = np.argsort(costs if by_ward else log_odds)[:retained_count]
        merged_ids = subcluster_count + np.arange(len(self.merge_steps))
        child_ids = np.append(larger, smaller[retained_steps]).astype(np.int64)
        return label_components(
            subcluster_count + len(merged_ids), child_ids, np.append(merged_ids, merged_ids[retained_steps])
        )[:subcluster_count]

    def _score_boundary(self, a: int, b: int) -> float:
        first = self.groups[a]
        second = self.groups[b]
        is_small_pair = first.size + second.size < self.min_scored_size
        cut_ratio = self.edge_weights[a][b] / min(first.weight, second.weight)
        if (is_small_pair and cut_ratio > MAX_SMALL_PAIR_CUT_RATIO) or cut_ratio > self.max_cut_ratio:
            return FORCED_MERGE_LOG_ODDS - cut_ratio
        if (a, b) not in self.boundary_log_odds:
            self.boundary_log_odds[a, b] = self.scorer(self.subclusters, first, second)
        return self.boundary_log_odds[a, b]

    def _get_inherited_log_odds(self, a: int, b: int) -> dict[int, float]:
        """Return the log-odds, by neighbor, of the boundaries that stay valid after `a` and `b` merge."""
        larger_size = max(self.groups[a].size, self.groups[b].size)
        if not self.min_scored_size or larger_size < MIN_INHERITING_GROUP_SIZE:
            return {}
        min_log_odds: dict[int, float] = {}
        for group_id in (a, b):
            for other in self.edge_weights[group_id]:
                are_both_large = (
                    min(self.groups[group_id].size, self.groups[other].size) >= MIN_INHERITING_GROUP_SIZE
                )
                log_odds = FORCED_MERGE_LOG_ODDS
                if are_both_large:
                    pair = (min(group_id, other), max(group_id, other))
                    log_odds = self.boundary_log_odds.get(pair, log_odds)
                min_log_odds[other] = min(log_odds, min_log_odds.get(other, log_odds))
        return {
            other: log_odds for other, log_odds in min_log_odds.items() if log_odds >= MIN_INHERITED_LOG_ODDS
        }

    def _build_merge_queue(self) -> list[tuple[float, int, int]]:
        queue: list[tuple[float, int, int]] = []
        for group in self.edge_weights:
            self._push_neighbor_pairs(group, queue)
        return queue

    def _push_neighbor_pairs(self, group: int, queue: list[tuple[float, int, int]]) -> None:
        groups = self.groups
        cost = self.merge_cost
        current_group = self.groups[group]
        for other, edge_weight in self.edge_weights[group].items():
            if other < group:
                heapq.heappush(queue, (cost(groups[other], current_group, edge_weight), other, group))

    def _merge_components(self, components: list[int], merge_disconnected: bool) -> None:
        queue = self._build_merge_queue()
        while queue:
            _, a, b = heapq.heappop(queue)
            if components[a] == components[b] and a in self.edge_weights and b in self.edge_weights:
                components.append(components[a])
                self._push_neighbor_pairs(self._merge_groups(a, b, FORCED_MERGE_LOG_ODDS), queue)
        roots: dict[int, int] = {}
        for group in list(self.edge_weights) if merge_disconnected else ():
            component = components[group]
            roots[component] = (
                self._merge_groups(roots[component], group, FORCED_MERGE_LOG_ODDS)
                if component in roots
                else group
            )

    def _merge_groups(self, a: int, b: int, log_odds: float) -> int:
        """Replace groups `a` and `b` by their union, record the step, and return the new id."""
        if self.groups[a].weight > self.groups[b].weight:
            a, b = b, a
        small = self.groups.pop(a)
        large = self.groups.pop(b)
        merged_id = len(self.subclusters) + len(self.merge_steps)
        total_weight = small.weight + large.weight
        edge_weight = self.edge_weights[a].get(b, 0.0) + EDGE_WEIGHT_SMOOTHING
        exponent = 0.7 * min(1, 2.5 * small.weight / total_weight)
        internal_edge_weight = edge_weight**exponent * (large.internal_edge_weight or edge_weight) ** (
            1 - exponent
        )
        weight_fraction = small.weight / total_weight
        center = [y + (x - y) * weight_fraction for x, y in zip(small.center, large.center, strict=True)]
        members = small.members + large.members
        size = small.size + large.size
        self.groups[merged_id] = SubclusterGroup(
            self.subclusters, members, size, total_weight, center, internal_edge_weight
        )
        self.merge_steps.append(
            MergeStep(
                a, b, log_odds + math.log(small.weight) / 3, compute_ward_cost(small, large, edge_weight)
            )
        )
        edge_weights = self.edge_weights.pop(b)
        for other, edge_weight in self.edge_weights.pop(a).items():
            edge_weights[other] = edge_weights.get(other, 0.0) + edge_weight
        edge_weights.pop(a, None)
        edge_weights.pop(b, None)
        for other, edge_weight in edge_weights.items():
            self.edge_weights[other].pop(a, None)
            self.edge_weights[other].pop(b, None)
            self.edge_weights[other][merged_id] = edge_weight
        self.edge_weights[merged_id] = edge_weights
        return merged_id
