"""Compute the validity indices of a snapshot."""

from typing import Any

import numpy as np

from stream_cluster import validity
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.labels import compute_group_modes
from stream_cluster.core.points import compute_fingerprints
from stream_cluster.kinds.recluster import Reclusterer, SnapshotInput
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.columns import encode_classes

MAX_PAIRWISE_RECORDS = 50_000
"""Some indices take quadratic time, so all use at most this many distinct records."""
ESTIMATE_SAMPLE_SIZE = 3000
ESTIMATE_RECORDS_PER_CLUSTER = 25
"""Once the stream outgrows the default sample, indices are estimates anyway, and use only this many."""


def compute_indices(
    reclusterer: Reclusterer, labels: Ints, memberships: Floats | None, config: ModelConfig
) -> tuple[dict[str, float | None], dict[str, Any]]:
    """Return the indices, and the JSON fields that state how exact they are.

    `labels` are the sample's cluster indices. Noise is excluded, except in comparisons with `config.truth`.
    """
    sample = reclusterer.snapshot_input.sample
    points = reclusterer.sample_points
    rows = np.arange(len(labels))
    is_within_limit = (
        len(rows) <= MAX_PAIRWISE_RECORDS
        or len(np.unique(compute_fingerprints(points))) <= MAX_PAIRWISE_RECORDS
    )
    max_row_count = len(rows) if is_within_limit else MAX_PAIRWISE_RECORDS
    if not sample.is_complete and config.sample == ModelConfig.sample:
        estimate_size = max(ESTIMATE_SAMPLE_SIZE, ESTIMATE_RECORDS_PER_CLUSTER * (int(labels.max()) + 1))
        max_row_count = min(max_row_count, estimate_size)
    if max_row_count < len(rows):
        rows = np.random.default_rng(config.seed).choice(rows, max_row_count, replace=False)
    indices, undefined_reasons = validity.all_indices(
        points[rows], labels[rows], sample.weights[rows], metric=config.metric
    )
    subsampled_names = set() if is_within_limit else set(indices)
    if memberships is not None and memberships.shape[1] > 1:
        indices["partition_coefficient"] = validity.partition_coefficient(memberships, reclusterer.weights)
        indices["partition_entropy"] = validity.partition_entropy(memberships, reclusterer.weights)
    if config.truth:
        truth, _ = encode_classes(sample.records, config.truth)
        if (has_truth := truth >= 0).any():
            indices |= validity.agreement(truth[has_truth], labels[has_truth], sample.weights[has_truth])
        else:
            for name in ("ari", "nmi", "purity"):
                indices[name] = None
                undefined_reasons[name] = f"no sampled record has a value in {config.truth}"
    return indices, {
        "exact": sample.is_complete and is_within_limit,
        "index_basis": {
            name: "exact" if sample.is_complete and name not in subsampled_names else "sample"
            for name in indices
        },
        "undefined": undefined_reasons,
        "online_agreement": _compute_online_agreement(reclusterer.snapshot_input, labels),
    }


def _compute_online_agreement(snapshot_input: SnapshotInput, labels: Ints) -> float:
    """Return the ARI between `labels` and the partition that gives each model group its majority label."""
    summary = snapshot_input.summary
    groups = np.append(summary.groups, -1)[summary.rows(snapshot_input.placement.ids)]
    _, groups = np.unique(groups, return_inverse=True)
    majority_labels = compute_group_modes(groups, labels + 1, int(groups.max()) + 1)[groups]
    return validity.agreement(majority_labels, labels + 1, snapshot_input.sample.weights)["ari"]
