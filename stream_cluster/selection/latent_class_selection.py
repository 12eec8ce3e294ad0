"""Select the number of latent classes, and compare them with the partition of the numeric columns.

Real columns are never exactly independent within a class, so with enough records the likelihood always favors
more classes. Models are therefore penalized by `entropy_penalty` times the entropy of their labels, in nats.
"""

import numpy as np

from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Ints
from stream_cluster.core.labels import (
    compact_labels,
    compute_group_modes,
    compute_label_entropy,
    intersect_partitions,
)
from stream_cluster.selection.latent_classes import LatentClassData, LatentClassModel
from stream_cluster.selection.search import SelectionOptions, SelectionResult
from stream_cluster.validity.external import compute_ari

INITIAL_CLASS_COUNT = 24
MAX_CLASSES = 200
MAX_SEARCH_RECORDS = 3000
"""Models are fitted and compared on a sample of about this size."""
MAX_RESTARTS = 6
ENTROPY_PENALTY_FRACTION = 0.3
"""The penalty, as a fraction of the highest log-evidence gain per nat on the model path."""
MIN_ENTROPY_PENALTY = 0.1
MAX_ENTROPY_PENALTY = 1.0
"""The gain per nat when one column duplicates another. A higher gain is always accepted."""
MIN_VALLEY_AGREEMENT = 0.85
"""Classes refine the baseline if this fraction of records is in its class's majority baseline cluster."""
STABILITY_WEIGHT = 0.3
"""Cost of a nat of variation of information from the previous labels, relative to the penalty."""
KNOWN_LABEL_WEIGHT = 10.0
"""Cost in nats per record of an adjusted Rand index of 0 with the known labels."""
MAX_SELECTED_CLASS_FRACTION = 0.6
"""If a larger fraction of the initial classes is selected, the search restarts with twice as many."""
MIN_ENTROPY_PER_RECORD = 0.3
"""Lower bound in nats, so that a very unbalanced model cannot dominate the gain per nat."""


class LatentClassSelector:
    """Fits models with decreasing class counts and ranks them against `numeric_result`."""

    def __init__(
        self, data: LatentClassData, numeric_result: SelectionResult | None, options: SelectionOptions
    ) -> None:
        self.sampled_rows, self.data = _sample_records(data)
        self.k = options.k
        self.seed = options.seed
        self.previous_labels = (
            np.full(len(self.sampled_rows), -1)
            if options.previous_labels is None
            else options.previous_labels[self.sampled_rows]
        )
        self.baseline_labels = (
            np.zeros(len(self.sampled_rows), np.int64)
            if numeric_result is None
            else compact_labels(numeric_result.labels[self.sampled_rows])
        )
        self.baseline_model = LatentClassModel.from_labels(self.data, self.baseline_labels)
        """The model of the partition found in the numeric columns alone."""
        self.baseline_k = 1 if numeric_result is None else int(numeric_result.labels.max()) + 1
        self.has_numeric_structure = bool(numeric_result and numeric_result.has_unconstrained_structure)
        self.entropy_penalty = MIN_ENTROPY_PENALTY
        self.unconstrained_k = 1
        self.model_path = self._fit_model_path()

    def rank_models(self) -> list[tuple[float, LatentClassModel]]:
        """Return (penalized log-evidence gain over `baseline_model`, model) pairs, best first."""
        if not self.model_path:
            return []
        scored_models = [(0.0, self.baseline_model)] if self.baseline_k >= self.k.low else []
        for model in self._build_candidate_models():
            labels = model.labels
            baseline_modes = compute_group_modes(labels, self.baseline_labels, len(model))
            refines_baseline = (
                np.average(baseline_modes[labels] == self.baseline_labels, weights=self.data.counts)
                >= MIN_VALLEY_AGREEMENT
            )
            if (
                self.has_numeric_structure
                and self.k.low < self.k.high
                and not (refines_baseline and len(model) >= self.baseline_k)
            ):
                continue
            added_entropy = self._compute_entropy(
                labels if refines_baseline else intersect_partitions(labels, self.baseline_labels)
            ) - self._compute_entropy(self.baseline_labels)
            if self.has_numeric_structure:
                penalty = MAX_ENTROPY_PENALTY
            else:
                penalty = self.entropy_penalty if self.k.low < self.k.high else 0
            scored_models.append(
                (
                    model.conditional_log_evidence
                    - self.baseline_model.categorical_log_evidence
                    - penalty * max(added_entropy, 0),
                    model,
                )
            )
        scored_models = [
            (score - self._compute_disagreement_cost(model.labels), model) for score, model in scored_models
        ]
        return sorted(scored_models, key=lambda pair: -pair[0])

    @property
    def has_no_evidence(self) -> bool:
        """Whether one class explains the categories and the numbers as well as any more."""
        evidences = [model.joint_log_evidence for model in self.model_path]
        return max(evidences) <= evidences[-1] and len(self.model_path[-1]) == 1

    def _fit_model_path(self) -> list[LatentClassModel]:
        """Return models with decreasing class counts, or none if `MAX_CLASSES` is insufficient.

        Sets `entropy_penalty` and `unconstrained_k`.
        """
        data = self.data
        estimated_k = max(self.k.low, self.baseline_k)
        initial_class_count = max(INITIAL_CLASS_COUNT, 2 * estimated_k)
        null_log_evidence = LatentClassModel.from_labels(
            data, 0 * self.baseline_labels
        ).conditional_log_evidence
        while initial_class_count <= MAX_CLASSES:
            initial_model = self._initialize_model(
                min(initial_class_count, max(len(data) // 2, estimated_k)), self.seed
            ).run_em(8)
            models = list(initial_model.iter_coarser_models(max(1, int(data.known_labels.max()) + 1)))
            gains, entropies = np.array(
                [
                    (model.conditional_log_evidence - null_log_evidence, self._compute_entropy(model.labels))
                    for model in models
                ]
            ).T
            max_gain_per_nat = (
                gains / np.maximum(entropies, MIN_ENTROPY_PER_RECORD * data.counts.sum())
            ).max()
            self.entropy_penalty = float(
                np.clip(ENTROPY_PENALTY_FRACTION * max_gain_per_nat, MIN_ENTROPY_PENALTY, MAX_ENTROPY_PENALTY)
            )
            self.unconstrained_k = models[(gains - self.entropy_penalty * entropies).argmax()].k
            if (
                self.unconstrained_k <= MAX_SELECTED_CLASS_FRACTION * initial_class_count
                or self.k.high <= initial_class_count / 2
            ):
                return models
            initial_class_count *= 2
        return []

    def _build_candidate_models(self) -> list[LatentClassModel]:
        """Return the models within the range of k; only the best one if k is fixed."""
        models = list(self.model_path)
        low, high = (self.k.low, self.k.high)
        if self.data.known_labels.max() < 0:
            if (self.previous_labels >= 0).any():
                models.append(
                    LatentClassModel.from_labels(
                        self.data, compact_labels(np.append(self.previous_labels, -1))[:-1] - 1
                    ).run_em(20)
                )
            if low > 1 and (low == high or self.unconstrained_k < low):
                initial_models = [
                    self._initialize_model(low, self.seed + restart)
                    for restart in range(1 + min(MAX_RESTARTS, 60 // low))
                ]
                models += [initial_model.run_em(30) for initial_model in initial_models]
                models.append(initial_models[0])  # Unlike EM, k-means leaves no class empty.
        models = [model for model in models if low <= model.k <= high]
        if low < high or not models:
            return models
        # With a fixed k the numeric columns cannot inflate the class count, so use the joint evidence.
        # As in the ICL, uncertain memberships cost too, since slices of a gradient are no classes.
        costs = [
            self.entropy_penalty * (self._compute_entropy(model.labels) + model.membership_entropy)
            + self._compute_disagreement_cost(model.labels)
            - model.joint_log_evidence
            for model in models
        ]
        return [models[np.argmin(costs)]]

    def _initialize_model(self, k: int, seed: int) -> LatentClassModel:
        """Return a model initialized from k-means labels, overridden by the known labels."""
        data = self.data
        known_labels = self.data.known_labels
        points = np.hstack([data.one_hot, data.numeric_values / np.sqrt(2)])
        labels = kmeans(points, k, n_init=1, max_iter=5, weights=data.counts, seed=seed).labels
        return LatentClassModel.from_labels(
            data, compact_labels(np.where(known_labels >= 0, known_labels, labels + known_labels.max() + 1))
        )

    def _compute_entropy(self, labels: Ints) -> float:
        return compute_label_entropy(labels, self.data.counts)

    def _compute_disagreement_cost(self, labels: Ints) -> float:
        """Return the cost in nats of differing from the previous labels and the known labels."""
        counts = self.data.counts
        known_labels = self.data.known_labels
        cost = 0.0
        if (has_previous_label := self.previous_labels >= 0).any():
            previous_labels = self.previous_labels[has_previous_label]
            new_labels = labels[has_previous_label]
            joint_entropy, previous_entropy, new_entropy = (
                compute_label_entropy(partition, counts[has_previous_label])
                for partition in (
                    intersect_partitions(previous_labels, new_labels),
                    previous_labels,
                    new_labels,
                )
            )
            cost += (
                STABILITY_WEIGHT * self.entropy_penalty * (2 * joint_entropy - previous_entropy - new_entropy)
            )
        if (known_mask := known_labels >= 0).any():
            cost += (
                KNOWN_LABEL_WEIGHT
                * counts.sum()
                * (1 - compute_ari(known_labels[known_mask], labels[known_mask]))
            )
        return cost


def _sample_records(data: LatentClassData) -> tuple[Ints, LatentClassData]:
    """Return the row indices and data of a systematic weighted sample, plus all labeled records."""
    if len(data) <= MAX_SEARCH_RECORDS:
        return np.arange(len(data)), data
    cumulative_draws = np.floor(data.counts.cumsum() * min(1, MAX_SEARCH_RECORDS / data.counts.sum()))
    rows = np.flatnonzero(counts := np.maximum(np.diff(cumulative_draws, prepend=0), data.known_labels >= 0))
    return rows, LatentClassData(
        data.one_hot[rows],
        data.category_counts,
        data.numeric_values[rows],
        counts[rows],
        data.known_labels[rows],
    )
