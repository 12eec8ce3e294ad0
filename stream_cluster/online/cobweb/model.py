"""The COBWEB model: input handling, maintenance schedule, decay and queries around the concept tree."""

import copy
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.decay import (
    LEAF_EXPIRY_HALF_LIVES,
    HalfLife,
    compute_decay_factor,
    compute_expiry_time,
)
from stream_cluster.core.points import Placement, Points, Rescale
from stream_cluster.core.schema import stored
from stream_cluster.core.validation import parse_argument, require_one_of
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.online.buffered import BufferedModel
from stream_cluster.online.cobweb.acuity import MIN_ACUITY_FRACTION, AcuityEstimator, get_next_scheduled_count
from stream_cluster.online.cobweb.attributes import AttributeLayout, AttributeValues
from stream_cluster.online.cobweb.beam_search import assign_records
from stream_cluster.online.cobweb.concepts import ConceptDescriber, format_tree_dot, format_tree_text
from stream_cluster.online.cobweb.nodes import (
    CLUSTER_ID,
    FIRST_UNUSED_ROW,
    ID,
    LAST_SEEN_TIME,
    MEAN,
    MIN_VARIANCE,
    NEXT_ID,
    NODE_COUNT,
    SCATTER,
    SCORE_NUMERATOR,
    SIZE,
    VALUE_WEIGHT,
    WEIGHT,
    ConceptTree,
)
from stream_cluster.online.cobweb.operators import learn_concept, learn_records
from stream_cluster.online.cobweb.partition import (
    assign_stable_ids,
    compute_flat_partition,
    compute_impurities,
    get_concept_means,
)
from stream_cluster.online.cobweb.pruning import prune_tree, rebuild_tree
from stream_cluster.online.cobweb.summary import CobwebSummary
from stream_cluster.online.model import OnlineModel, create_empty_placement
from stream_cluster.online.roles import ON_ARRIVAL, ROLES, STANDALONE, SUMMARY, resolve_role
from stream_cluster.option_values import KRange, parse_k_range, parse_positive_float, parse_positive_int
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.encoding import CachedPropertyMixin, TablePoints

DEFAULT_CONCEPT_BUDGET = 2000
PRUNING_RETAINED_FRACTION = 0.6
"""Pruning frees the rest of the budget at once, which amortizes its cost."""
CLASSIT_NUMERATOR = 1 / (2 * math.sqrt(math.pi))
"""The integral of a squared normal density is this value divided by σ."""


@stored("online.cobweb")
class Cobweb(CachedPropertyMixin, BufferedModel):
    """COBWEB (Fisher, "Knowledge acquisition via incremental conceptual clustering", 1987), with the numeric
    attributes of CLASSIT (Gennari, Langley and Fisher, 1989).

    `n_clusters` is a count, a range, or None for automatic selection. `budget` is the maximum number of
    concepts. `acuity` is the minimum standard deviation of a numeric attribute, by default a fraction of its
    deviation over the stream. For `role`, see `online.roles`.

    >>> model = Cobweb()
    >>> for color, shape in [("red", "round"), ("blue", "square"), ("red", "round"), ("blue", "square")]:
    ...     model.learn_one({"color": color, "shape": shape})
    >>> model.infer({"color": "blue"}, "shape")
    'square'
    """

    def __init__(
        self,
        n_clusters: int | tuple[int, int] | None = None,
        budget: int | None = None,
        acuity: float | None = None,
        half_life: HalfLife = None,
        role: str = STANDALONE,
    ) -> None:
        super().__init__(half_life)
        self._input_adapter.is_missing_zero = True  # the tree handles missing values itself
        self.n_clusters = n_clusters
        self.budget = budget
        self.acuity = acuity
        require_one_of(ROLES, role=role)
        self.role = role
        self._k_range: KRange | None = (
            None if n_clusters is None else parse_argument("n_clusters", n_clusters, parse_k_range)
        )
        self._acuity = None if acuity is None else parse_argument("acuity", acuity, parse_positive_float)
        min_budget = 3 * self._k_range.low + 1 if self._k_range else 4
        self._budget = (
            max(DEFAULT_CONCEPT_BUDGET, 4 * min_budget)
            if budget is None
            else parse_argument("budget", budget, parse_positive_int)
        )
        if self._budget < min_budget:
            raise SettingsError(f"budget must be >= {min_budget} concepts for this n_clusters, got {budget}")
        self._tree = ConceptTree.create_empty(2, 0, 0)
        self._attribute_layout = AttributeLayout()
        self._acuity_estimator = AcuityEstimator(has_decay=half_life is not None)
        self._learned_count = self._next_cluster_id = 0
        self._pruning_cutoff = 0.0
        self._first_unlabeled_id = 0
        """Leaves from this id on are newer than the stored partition, and have a neighbor's cluster id."""
        self._epoch = math.nan
        """The reference time of forward decay, at which a weight is stored unscaled."""
        self._start_time = self._now = math.nan

    @classmethod
    def from_settings(cls, config: ModelConfig) -> Self:
        role = resolve_role(config)
        if role != SUMMARY and config.metric != "euclidean":
            raise SettingsError(
                f"--metric has no effect on COBWEB's partition by category utility, got {config.metric}"
            )
        return cls(
            None if role == SUMMARY else config.k, config.budget, half_life=config.half_life, role=role
        )

    @property
    def _is_pipeline_encoded(self) -> bool:
        """Whether a pipeline has already scaled the attributes to a common unit."""
        return self.role != STANDALONE

    @property
    def _has_model_partition(self) -> bool:
        return self.role != SUMMARY

    def learn(self, points: Points, weights: Floats, times: Floats | None = None) -> Placement:
        self._flush_buffer()
        self._attribute_layout.add_attributes(
            points,
            None
            if self._is_pipeline_encoded or not self._input_adapter.has_started
            else self._input_adapter.encoding,
        )
        self._ensure_capacity()
        records = self._attribute_layout.read_values(points)
        point_count = len(points)
        if times is None:
            times = (0 if math.isnan(self._now) else self._now + 1) + np.arange(point_count, dtype=np.float64)
        times = np.array(times, np.float64)
        if point_count and not self._learned_count:
            self._start_time = float(times[0])
        output_ids = np.empty((2, point_count), np.int64)
        distances = np.empty(point_count)
        stored_weights = np.array(weights, np.float64)
        query = self._tree.create_query()
        start = 0
        while start < point_count:
            stop = self._run_due_maintenance(records, times, start)
            if self._half_life:
                stored_weights[start:stop] *= compute_decay_factor(
                    self._epoch - times[start:stop], self._half_life.amount
                )
            if self._acuity is None and records.numeric_values.size:
                self._acuity_estimator.add_records(records.numeric_values[start:stop], self._learned_count)
            self._learned_count = self._learned_count + stop - start
            self._now = float(times[stop - 1])
            while start < stop:
                node_limit = self._get_node_limit()
                category_scale = self._attribute_layout.category_scale
                start = learn_records(
                    self._tree,
                    query,
                    *records,
                    stored_weights,
                    times,
                    start,
                    stop,
                    node_limit,
                    self._pruning_cutoff,
                    category_scale,
                    output_ids,
                    distances,
                )
                self._enforce_budget(query)
        self._invalidate_clusters()
        return Placement(output_ids[int(self._has_model_partition)], distances)

    def place(self, points: Points) -> Placement:
        self._flush_buffer()
        if not self._tree.root:
            return create_empty_placement(len(points))
        leaves, distances = self._find_leaves(points)
        return Placement(self._tree.links[leaves, ID], distances)

    def summary(self) -> CobwebSummary:
        self._flush_buffer()
        tree = self._tree
        leaves = self._tree.get_leaves()
        weights = tree.totals[leaves, WEIGHT]
        scatter = (
            tree.moments[leaves, SCATTER].sum(axis=1)
            + compute_impurities(tree, leaves) * self._attribute_layout.category_scale**2
        )
        return CobwebSummary(
            tree.links[leaves, ID],
            weights * self._decay_factor,
            tree.links[leaves, SIZE],
            self._attribute_layout.encode_centers(
                get_concept_means(tree, leaves), tree.category_counts[leaves] / weights[:, None]
            ),
            scatter / weights,
            self._leaf_cluster_ids[leaves],
            concept_describer=copy.deepcopy(self._concept_describer),
        )

    def merge(self, other: Self) -> None:
        other = copy.deepcopy(other)
        self._flush_buffer()
        other._flush_buffer()
        if change := self._input_adapter.merge_columns(other._input_adapter):
            other.rescale(change)
        if not other._tree.root:
            return
        if not self._tree.root:
            self._start_time = other._start_time
            self._epoch = other._epoch
            self._now = other._now
        elif not (self._half_life and self._half_life.is_duration):  # its records count as later
            time_shift = self._now + 1 - other._start_time
            other._epoch = other._epoch + time_shift
            other._now = other._now + time_shift
            other._tree.totals[:, LAST_SEEN_TIME] += time_shift
        numeric_indices, category_indices = self._attribute_layout.merge_layout(other._attribute_layout)
        self._ensure_capacity()
        deviations = self._acuity_estimator.deviations[numeric_indices[numeric_indices >= 0]]
        self._acuity_estimator.deviations[numeric_indices[numeric_indices >= 0]] = np.maximum(
            deviations, other._acuity_estimator.deviations[numeric_indices >= 0]
        )
        self._now = max(self._now, other._now)
        for model in (self, other) if self._half_life else ():
            model._decay_weights(self._now)
        self._set_acuity()
        other_tree = ConceptTree.create_empty(len(other._tree.links), *self._attribute_counts)
        other_tree = other._tree._replace(
            category_counts=other_tree.category_counts, moments=other_tree.moments
        )
        other_tree.category_counts[:, category_indices[category_indices >= 0]] = other._tree.category_counts[
            :, category_indices >= 0
        ]
        other_tree.moments[:, :, numeric_indices[numeric_indices >= 0]] = other._tree.moments[
            :, :, numeric_indices >= 0
        ]
        rebuild_tree(other_tree, -math.inf)
        leaves = other_tree.get_leaves()
        query = self._tree.create_query()
        for leaf in leaves[np.argsort(-other_tree.totals[leaves, WEIGHT], kind="stable")].tolist():
            learn_concept(self._tree, query, other_tree, leaf)
            self._enforce_budget(query)
        self._learned_count += other._learned_count
        self._invalidate_clusters()

    def rescale(self, change: Rescale) -> None:
        self._flush_buffer()
        factor, shift, category_factors = self._attribute_layout.apply_rescale(change)
        moments = self._tree.moments
        moments[:, MEAN] = np.where(moments[:, VALUE_WEIGHT] > 0, moments[:, MEAN] * factor + shift, 0)
        moments[:, SCATTER] *= factor**2
        self._tree.category_counts[:, category_factors == 0] = 0
        self._acuity_estimator.apply_rescale(factor, shift)
        self._set_acuity()
        self._invalidate_clusters()

    def predict_one(self, x: Mapping[Any, Any]) -> int:
        self._flush_buffer()
        return OnlineModel.predict_one(self, x)

    def path(self, x: Mapping[Any, Any]) -> list[int]:
        """Return the ids of the concepts that `x` belongs to, from the root to a leaf."""
        nodes = self._find_path(x)
        return [int(self._tree.links[node, ID]) for node in nodes]

    def infer(self, x: Mapping[Any, Any], attribute: Any) -> Any:
        """Predict `attribute` from the other values of `x`. Returns None if it was never learned."""
        path = self._find_path({key: value for key, value in x.items() if key != attribute})
        return self._concept_describer.infer_value(path, str(attribute))

    def concept(self, id: int) -> dict[str, Any]:
        """Describe a concept, with P(value | concept) and P(concept | value) for each nominal trait."""
        describer = self._concept_describer
        rows = self._tree.get_active_rows()
        if not len(matches := rows[self._tree.links[rows, ID] == id]):
            raise InputError(f"id must be that of a current concept, got {id!r}")
        return describer.describe_concept(int(matches[0]))

    def to_dict(self, max_concepts: int | None = None) -> list[dict[str, Any]]:
        """Return the heaviest concepts as a list of JSON values, parents first."""
        return self._concept_describer.describe_tree(max_concepts)

    def to_text(self, max_concepts: int | None = 30) -> str:
        return format_tree_text(self.to_dict(max_concepts))

    def to_dot(self, max_concepts: int | None = 30) -> str:
        """Return the heaviest concepts as a Graphviz graph."""
        return format_tree_dot(self.to_dict(max_concepts))

    def _extract_values(self, x: Mapping[Any, Any]) -> tuple[Any, ...] | None:
        """Return the numeric values, then the category slots, so mixed records are buffered too."""
        encoded = (
            self._input_adapter.encode_known_record(x, is_learning=True)
            if type(x) is dict and self._input_adapter.has_started
            else None
        )
        return (*encoded[0], *encoded[1]) if encoded else None

    def _flush_buffer(self) -> None:
        if self._buffer:
            encoding = self._input_adapter.encoding
            buffer = self._buffer
            self._buffer = []
            numeric_count = len(encoding.numeric_slots)
            values = np.array(buffer, np.float64).reshape(-1, numeric_count + len(encoding.nominal_columns)).T
            points = TablePoints(
                encoding, {}, values[:numeric_count], values[numeric_count:].astype(np.int64, "C"), {}
            )
            self.learn(points, np.ones(len(points)))

    def _predict_points(self, points: Points) -> Ints:
        return (
            self._leaf_cluster_ids[self._find_leaves(points)[0]]
            if self._tree.root
            else create_empty_placement(len(points)).ids
        )

    @cached_property
    def _leaf_cluster_ids(self) -> Ints:
        """The cluster id of each leaf in the model's partition, indexed by tree row."""
        tree = self._tree
        leaves = self._tree.get_leaves()
        clusters = tree.links[:, ID].copy()
        if self._has_model_partition and len(leaves):
            scales = self._get_attribute_scales()
            labels = compute_flat_partition(
                tree, leaves, self._k_range, 1 / np.where(scales > 0, scales, np.inf)
            )
            clusters[leaves] = assign_stable_ids(
                tree, leaves, labels, self._first_unlabeled_id, self._next_cluster_id
            )
        return clusters

    @property
    def _concept_describer(self) -> ConceptDescriber:
        self._flush_buffer()
        return ConceptDescriber(self._tree, self._attribute_layout, self._decay_factor)

    @property
    def _decay_factor(self) -> float:
        """The factor from stored weights to current ones."""
        return (
            compute_decay_factor(self._now - self._epoch, self._half_life.amount) if self._half_life else 1.0
        )

    @property
    def _attribute_counts(self) -> tuple[int, int]:
        return len(self._attribute_layout.categories), len(self._attribute_layout.numeric_names)

    def _invalidate_clusters(self) -> None:
        vars(self).pop("_leaf_cluster_ids", None)

    def _find_leaves(self, points: Points) -> tuple[Ints, Floats]:
        return assign_records(
            self._tree, *self._attribute_layout.read_values(points), self._attribute_layout.category_scale
        )

    def _find_path(self, x: Mapping[Any, Any]) -> list[int]:
        self._flush_buffer()
        return (
            self._concept_describer.get_path(
                int(self._find_leaves(self._input_adapter.encode_record(x))[0][0])
            )
            if self._tree.root
            else []
        )

    def _run_due_maintenance(self, records: AttributeValues, times: Floats, start: int) -> int:
        """Run the tasks that are due before record `start`. Return the next record with a task due."""
        stop = len(times)
        now = float(times[start])
        count = self._learned_count
        if self._half_life:
            if not now < self._epoch + self._half_life.amount:
                self._decay_weights(now)
                self._assign_cluster_ids()
            stop = max(int(np.searchsorted(times, self._epoch + self._half_life.amount)), start + 1)
        if self._acuity is None and records.numeric_values.size:
            if AcuityEstimator.get_next_estimate_count(count) == count:
                self._acuity_estimator.update_estimate(
                    records.numeric_values[start], self._is_pipeline_encoded
                )
                self._set_acuity()
            stop = min(stop, start + AcuityEstimator.get_next_estimate_count(count + 1) - count)
        if self._has_model_partition:
            if self._get_next_labeling_count(count) == count:
                self._assign_cluster_ids()
            stop = min(stop, start + self._get_next_labeling_count(count + 1) - count)
        return stop

    def _get_next_labeling_count(self, count: int) -> int:
        """Partitioning is expensive, so it is infrequent unless records are labeled on arrival."""
        if self.role == ON_ARRIVAL:
            return get_next_scheduled_count(count, 1, 1024, steps_per_doubling=4)
        return get_next_scheduled_count(count, 1 << 14, 1 << 16, steps_per_doubling=1)

    def _assign_cluster_ids(self) -> None:
        """Store the partition in the leaves, so that the next one can inherit its ids."""
        self._invalidate_clusters()
        if self._has_model_partition and len(leaves := self._tree.get_leaves()):
            self._tree.links[leaves, CLUSTER_ID] = cluster_ids = self._leaf_cluster_ids[leaves]
            self._next_cluster_id = max(self._next_cluster_id, int(cluster_ids.max()) + 1)
            self._first_unlabeled_id = int(self._tree.state[NEXT_ID])

    def _decay_weights(self, now: float) -> None:
        assert self._half_life
        tree = self._tree
        used_rows = slice(self._tree.state[FIRST_UNUSED_ROW])
        factor = compute_decay_factor(now - self._epoch, self._half_life.amount) if tree.root else 1.0
        tree.totals[used_rows, WEIGHT] *= factor
        tree.category_counts[used_rows] *= factor
        tree.moments[used_rows, VALUE_WEIGHT::SCATTER] *= factor
        self._epoch = now
        self._pruning_cutoff = self._pruning_cutoff * factor
        rebuild_tree(tree, compute_expiry_time(now, self._half_life.amount, LEAF_EXPIRY_HALF_LIVES))

    def _get_attribute_scales(self) -> Floats:
        if self._acuity:
            return np.full(self._attribute_counts[1], self._acuity / MIN_ACUITY_FRACTION)
        return self._acuity_estimator.get_scales(is_common_scale=self._is_pipeline_encoded)

    def _set_acuity(self) -> None:
        """Set the numeric score: 1/(2√π σ) for a given acuity, else acuity/σ, which is at most 1."""
        acuity = self._acuity_estimator.acuity_fraction * self._get_attribute_scales()
        tree = self._tree
        tree.acuity[MIN_VARIANCE] = np.where(acuity > 0, self._acuity or acuity, 1) ** 2
        tree.acuity[SCORE_NUMERATOR] = CLASSIT_NUMERATOR if self._acuity else acuity
        rebuild_tree(tree, -math.inf)

    def _ensure_capacity(self) -> None:
        """Grow the arrays for new attributes, and for the nodes that one record can add at the limit."""
        tree = self._tree
        row_count = len(tree.links)
        node_count = int(tree.state[NODE_COUNT])
        if node_count >= self._get_node_limit():
            row_count = max(row_count, 2 * min(max(4 * node_count, 64), self._budget) + 8)
        if (row_count, *self._attribute_counts) != (
            len(tree.links),
            tree.category_counts.shape[1],
            tree.moments.shape[2],
        ):
            self._tree = tree.copy_with_shape(row_count, *self._attribute_counts)
            self._acuity_estimator.extend_attributes(self._attribute_counts[1])
            if self._acuity:
                self._tree.acuity[:] = [[self._acuity**2], [CLASSIT_NUMERATOR]]

    def _get_node_limit(self) -> int:
        return min(self._budget, (len(self._tree.links) - 8) // 2)

    def _enforce_budget(self, query: ConceptTree) -> None:
        if self._tree.state[NODE_COUNT] > self._budget:
            self._pruning_cutoff = prune_tree(
                self._tree, query, math.ceil(PRUNING_RETAINED_FRACTION * self._budget)
            )
        self._ensure_capacity()
