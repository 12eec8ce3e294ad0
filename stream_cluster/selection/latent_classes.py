"""Latent class model: a mixture in which the nominal columns are independent within each class.

A column that is independent of all others does not increase the likelihood, so it splits no class. Numeric
columns are independent Gaussians, each with one variance shared by all classes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_cluster.core.arrays import Floats, Ints

PRIOR_PSEUDOCOUNT = 0.7
"""Dirichlet pseudocount per class and category, distributed by the column's marginal frequencies."""
CONVERGENCE_TOLERANCE = 2e-3
"""EM stops when the mean absolute change of a record's memberships is below this."""

_log_gamma = np.vectorize(math.lgamma, otypes=[float])
MIN_VARIANCE = 0.01
"""Added to the standardized variances, so that a column constant within classes has finite likelihood."""
MIN_LOG_RATIO = -60
"""Log-probability ratios are clipped here to avoid underflow."""


@dataclass(frozen=True)
class LatentClassData:
    one_hot: Floats
    """Shape (records, categories of all columns). Each record has a single 1 for each column."""
    category_counts: Ints
    """The number of categories in each column."""
    numeric_values: Floats
    """Standardized, of shape (records, numeric columns)."""
    counts: Floats
    """The weights, in units of one independent observation."""
    known_labels: Ints
    """The known class of each record, or -1."""

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def prior(self) -> Floats:
        frequencies = (self.counts @ self.one_hot + 0.5) / (
            self.counts.sum() + self.category_counts.repeat(self.category_counts) / 2
        )
        return np.asarray(PRIOR_PSEUDOCOUNT * self.category_counts.repeat(self.category_counts) * frequencies)

    @cached_property
    def sums_of_squares(self) -> Floats:
        return self.counts @ self.numeric_values**2


class LatentClassModel:
    """Parameters estimated from `memberships` (the M-step), of shape (classes, records)."""

    def __init__(self, data: LatentClassData, memberships: Floats) -> None:
        self.data = data
        self.memberships = memberships
        weighted_memberships = memberships * data.counts
        self.class_weights: Floats = weighted_memberships.sum(axis=1) + 1e-9
        self.category_weights: Floats = weighted_memberships @ data.one_hot
        means = weighted_memberships @ data.numeric_values / self.class_weights[:, None]
        self.deviations: Floats = np.sqrt(
            (data.sums_of_squares - self.class_weights @ means**2) / self.class_weights.sum() + MIN_VARIANCE
        )
        self.means: Floats = means / self.deviations

    @classmethod
    def from_labels(cls, data: LatentClassData, labels: Ints) -> LatentClassModel:
        """Build a model from hard assignments. A record labeled -1 belongs to no class."""
        return cls(data, (np.arange(labels.max() + 1)[:, None] == labels).astype(np.float64))

    def __len__(self) -> int:
        return len(self.class_weights)

    def run_em_step(self, data: LatentClassData) -> LatentClassModel:
        """Return the model after one EM iteration on `data`, which may differ from the fitted records."""
        log_probabilities = (
            self._compute_numeric_log_probabilities(data)
            + np.log(self.category_weights + self.data.prior) @ data.one_hot.T
        )
        log_probabilities -= np.log(
            self.class_weights[:, None] + PRIOR_PSEUDOCOUNT * data.category_counts
        ).sum(axis=1, keepdims=True)
        if len(known_rows := np.flatnonzero(data.known_labels >= 0)):
            log_probabilities[data.known_labels[known_rows], known_rows] = log_probabilities.max() + 100
        probabilities = np.exp(np.maximum(log_probabilities - log_probabilities.max(axis=0), MIN_LOG_RATIO))
        return LatentClassModel(data, probabilities / probabilities.sum(axis=0))

    def run_em(self, max_iterations: int) -> LatentClassModel:
        model = self
        for _ in range(max_iterations):
            previous_model = model
            model = model.run_em_step(self.data)
            if np.abs(model.memberships - previous_model.memberships).sum() < CONVERGENCE_TOLERANCE * len(
                self.data
            ):
                break
        return model

    def iter_coarser_models(self, min_classes: int) -> Iterator[LatentClassModel]:
        """Yield this model, then coarser ones made by merging the most similar classes and running EM."""
        model = self
        yield model
        while len(model) > min_classes:
            memberships = model.memberships.copy()
            costs = model._compute_merge_costs()
            removed_classes = []
            for _ in range(max(1, (len(model) - max(min_classes, 8)) // 8)):
                first, second = np.unravel_index(costs.argmin(), costs.shape)
                memberships[first] += memberships[second]
                costs[[first, second]] = costs[:, [first, second]] = np.inf
                removed_classes.append(second)
            model = LatentClassModel(self.data, np.delete(memberships, removed_classes, axis=0)).run_em(6)
            yield model

    @cached_property
    def labels(self) -> Ints:
        return np.asarray(self.memberships.argmax(axis=0))

    @property
    def k(self) -> int:
        """The number of classes that are the most probable class of at least one record."""
        return int(np.count_nonzero(np.bincount(self.labels)))

    @property
    def membership_entropy(self) -> float:
        """The uncertainty of the records' classes, in nats."""
        return float(-(self.memberships * np.log(self.memberships + 1e-300)).sum(axis=0) @ self.data.counts)

    @cached_property
    def categorical_log_evidence(self) -> float:
        """The log-probability of the categories, given the classes."""
        prior = self.data.prior
        pseudocounts = PRIOR_PSEUDOCOUNT * self.data.category_counts
        category_term = (_log_gamma(self.category_weights + prior) - _log_gamma(prior)).sum()
        return float(
            category_term
            - (_log_gamma(self.class_weights[:, None] + pseudocounts) - _log_gamma(pseudocounts)).sum()
        )

    @cached_property
    def conditional_log_evidence(self) -> float:
        """A lower bound on the log-probability of the categories, given the numeric values."""
        data = self.data
        log_probabilities = self._compute_numeric_log_probabilities(data) - self._numeric_log_evidence
        assignment_term = (self.memberships * (log_probabilities - np.log(self.memberships + 1e-300))).sum(
            axis=0
        ) @ data.counts
        penalty = (1 + data.numeric_values.shape[1]) * np.log1p(self.class_weights).sum() / 2
        return float(self.categorical_log_evidence + assignment_term - penalty)

    @cached_property
    def joint_log_evidence(self) -> float:
        """The corresponding bound for the categories and numeric values together."""
        data = self.data
        shared_term = -(
            data.counts.sum() * np.log(self.deviations) + data.sums_of_squares / self.deviations**2 / 2
        ).sum()
        return float(self.conditional_log_evidence + self._numeric_log_evidence @ data.counts + shared_term)

    @cached_property
    def _numeric_log_evidence(self) -> Floats:
        log_probabilities = self._compute_numeric_log_probabilities(self.data)
        max_log_probabilities: Floats = log_probabilities.max(axis=0)
        return np.asarray(
            max_log_probabilities
            + np.log(np.exp(np.maximum(log_probabilities - max_log_probabilities, MIN_LOG_RATIO)).sum(axis=0))
        )

    def _compute_numeric_log_probabilities(self, data: LatentClassData) -> Floats:
        """Return log p(class, numeric values) up to a per-record constant; shape (classes, records)."""
        class_terms = np.log(self.class_weights / self.class_weights.sum()) - (self.means**2).sum(axis=1) / 2
        return np.asarray(class_terms[:, None] + (self.means / self.deviations) @ data.numeric_values.T)

    def _compute_merge_costs(self) -> Floats:
        """Return the log-likelihood loss of merging classes i < j. Disallowed pairs are infinite."""

        def compute_log_likelihood(category_weights: Floats, class_weights: Floats) -> Floats:
            return np.asarray(
                _x_log_x(category_weights).sum(axis=1)
                - (len(self.data.category_counts) - 1) * _x_log_x(class_weights)
            )

        class_terms = compute_log_likelihood(self.category_weights, self.class_weights)
        costs = np.full((len(self), len(self)), np.inf)
        for index in range(len(self) - 1):
            later = slice(index + 1, None)
            class_weight = self.class_weights[index]
            merged_log_likelihoods = compute_log_likelihood(
                self.category_weights[index] + self.category_weights[later],
                class_weight + self.class_weights[later],
            )
            ward_costs = ((self.means[index] - self.means[later]) ** 2).sum(axis=1) / (
                1 / class_weight + 1 / self.class_weights[later]
            )
            costs[index, later] = (
                class_terms[index] + class_terms[later] - merged_log_likelihoods + ward_costs / 2
            )
        known_class_count = self.data.known_labels.max() + 1
        costs[:known_class_count, :known_class_count] = np.inf
        return costs


def _x_log_x(values: Floats) -> Floats:
    return values * np.log(values + 1e-300)
