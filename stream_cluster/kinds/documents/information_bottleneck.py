"""Sequential information bottleneck (Slonim, Friedman and Tishby, 2002).

Each row in turn is removed from its topic and assigned to the topic that minimizes the loss of mutual
information between topics and terms. Adding weight x of a term to a topic that has weight a of it gains
(a+x)·ln(a+x) − a·ln a − x·ln x, approximated with one logarithm as x·ln(1 + e·a/x). The loss is the same
expression of the total weights, minus the sum of the gains.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints
from stream_cluster.kernels.fast_log import fast_log2
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kernels.simd import LANES, broadcast, load_vector, multiply_add, store_vector
from stream_cluster.kinds.documents.sparse import CsrMatrix, TermIndices, round_up_to_lanes

CONVERGENCE_TOLERANCE = 0.005
"""Iteration stops when a smaller fraction of the rows changes topic."""


class BottleneckResult(NamedTuple):
    """The topic assignments. Each array has shape (n_rows,)."""

    labels: Ints
    losses: Floats
    """The information loss in the assigned topic, in bits per unit of weight."""
    runner_up_labels: Ints
    """The topic with the second lowest loss."""
    margins: Floats
    """The loss in the runner-up topic minus the loss in the assigned topic."""

    @classmethod
    def from_labels(cls, labels: Ints) -> BottleneckResult:
        return cls(labels, np.zeros(len(labels)), labels.copy(), np.zeros(len(labels)))


def run_information_bottleneck(
    rows: CsrMatrix, weights: Floats, labels: Ints, term_count: int, movable_count: int, max_iterations: int
) -> BottleneckResult:
    """Refine `labels`, reassigning only the first `movable_count` rows.

    The labels are renumbered from 0, and no topic becomes empty.
    """
    distinct_labels, labels = np.unique(labels, return_inverse=True)
    result = BottleneckResult.from_labels(labels)
    k = len(distinct_labels)
    term_sums = rows.sum_by_label(labels, weights, term_count, round_up_to_lanes(k))
    topic_weights = np.bincount(labels, weights, round_up_to_lanes(k)).astype(np.float32)
    topic_sizes = np.bincount(labels)
    for _ in range(max_iterations):
        previous_labels = labels.copy()
        _assign_rows(
            *rows.slice_rows(0, movable_count),
            weights,
            term_sums,
            topic_weights,
            topic_sizes,
            True,
            np.zeros_like(topic_weights),
            result,
        )
        if (labels != previous_labels).mean() < CONVERGENCE_TOLERANCE:
            break
    return result


def find_nearest_topics(
    rows: CsrMatrix, term_sums: Float32s, topic_weights: Float32s, k: int
) -> tuple[Ints, Floats]:
    """Return each row's topic (-1 for an empty row), and its loss as a fraction of the maximum.

    `term_sums` has shape (n_terms, round_up_to_lanes(k)), and `topic_weights` holds its column sums.
    """
    result = BottleneckResult.from_labels(np.full(rows.row_count, -1))
    _assign_rows(
        *rows,
        np.ones(rows.row_count),
        term_sums,
        topic_weights,
        np.ones(k, np.int64),
        False,
        np.zeros_like(topic_weights),
        result,
    )
    relative_losses = np.clip(result.losses / np.log2(1 + math.e * topic_weights[:k])[result.labels], 0, 1)
    return result.labels, np.where(result.labels < 0, 1, relative_losses)


@inline
def _add_gain(sums: Any, frequency: np.float32, weight: np.float32, addend: Any) -> Any:
    """Return `addend` + frequency·log2(1 + e·sums / (|frequency|·weight)) for a SIMD vector of topics."""
    ratio = multiply_add(
        sums, broadcast(np.float32(math.e) / (abs(frequency) * weight)), broadcast(np.float32(1))
    )
    return multiply_add(fast_log2(ratio), broadcast(frequency), addend)


@kernel
def _assign_rows(
    row_offsets: Ints,
    terms: TermIndices,
    values: Float32s,
    weights: Floats,
    term_sums: Float32s,
    topic_weights: Float32s,
    topic_sizes: Ints,
    learn: bool,
    gains: Float32s,
    result: BottleneckResult,
) -> None:
    """Assign each row to its best topic in `result`. With `learn`, update the topics after each row."""
    labels, losses, runner_up_labels, margins = result
    padded_topic_count = len(topic_weights)
    zero = np.float32(0)
    for row in range(len(row_offsets) - 1):
        start = np.uint64(row_offsets[row])
        stop = np.uint64(row_offsets[row + 1])
        weight = np.float32(weights[row])
        topic = np.uint64(labels[row])
        if start == stop:
            continue
        if learn:
            topic_sizes[topic] -= 1
            topic_weights[topic] = max(topic_weights[topic] - weight, zero)
            for entry in range(start, stop):
                term = np.uint64(terms[entry])
                term_sums[term, topic] = max(term_sums[term, topic] - weight * values[entry], zero)
        for j in range(0, padded_topic_count, LANES):
            gain = _add_gain(load_vector(topic_weights, j), np.float32(-1), weight, broadcast(zero))
            for entry in range(start, stop):
                gain = _add_gain(
                    load_vector(term_sums, terms[entry] * padded_topic_count + j), values[entry], weight, gain
                )
            store_vector(gains, j, gain)
        if learn and topic_sizes[topic] == 0:
            gains[topic] = 1  # real gains are <= 0, so a topic's only row stays in it
        best_topic = 0
        runner_up = 0
        best_gain = np.float32(-1e9)
        runner_up_gain = np.float32(-1e9)
        for j in range(len(topic_sizes)):
            if gains[j] > best_gain:
                runner_up = best_topic
                runner_up_gain = best_gain
                best_topic = j
                best_gain = gains[j]
            elif gains[j] > runner_up_gain:
                runner_up = j
                runner_up_gain = gains[j]
        best_gain = zero if best_gain > 0 else best_gain
        topic = np.uint64(best_topic)
        labels[row] = best_topic
        losses[row] = -best_gain
        runner_up_labels[row] = runner_up
        margins[row] = best_gain - runner_up_gain
        if learn:
            topic_sizes[topic] += 1
            topic_weights[topic] += weight
            for entry in range(start, stop):
                term_sums[np.uint64(terms[entry]), topic] += weight * values[entry]
