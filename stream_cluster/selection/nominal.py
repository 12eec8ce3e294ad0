"""Select the partition of a table that has nominal columns or flags.

One-hot distances have gaps everywhere, so density valleys are searched in the numeric columns only. That
partition is then compared with latent class models by how well each predicts the categories.
"""

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints, Matrix
from stream_cluster.core.labels import compact_labels
from stream_cluster.selection.candidates import Candidate
from stream_cluster.selection.latent_class_selection import MAX_CLASSES, LatentClassSelector
from stream_cluster.selection.latent_classes import LatentClassData
from stream_cluster.selection.neighbor_graph import (
    MAX_DIMENSIONS,
    compute_typical_weight,
    find_informative_axes,
)
from stream_cluster.selection.search import (
    SelectionOptions,
    SelectionResult,
    build_leaderboard_entry,
    format_reason,
    search_partitions,
)

MAX_ORDINAL_LEVELS = 8
"""A numeric column with at most this many evenly spaced values is treated as nominal."""
MIN_FLAG_SHARE = 0.01
MIN_FLAG_COLUMN_FRACTION = 1 / 32
MAX_FLAG_COUNT = 256
"""More flags are a binary vector, whose distances have no gaps."""
MAX_LEADERBOARD_ENTRIES = 5
MAX_ORDINAL_STEP_RATIO = 3.5
"""Values are evenly spaced if the largest step is below this multiple of the smallest."""
MIN_EXPECTED_COLLISIONS = 0.1
"""Above this expected number of chance duplicates per record, duplicates are independent observations."""
MAX_DUPLICATE_COUNT = 3
"""Limits the effective count of a duplicated record, so that it does not become a class."""


def search_table_partitions(
    points: Matrix, weights: Floats, nominal: list[Ints], options: SelectionOptions
) -> SelectionResult:
    """Return the best partition. `nominal` has the one-hot column indices of each nominal column."""
    if identifiers := [slots for slots in nominal if _is_identifier(points[:, slots])]:
        column_mask = ~np.isin(np.arange(points.shape[1]), np.concatenate(identifiers))
        if np.ptp(points[:, column_mask], axis=0).any():
            points = points * column_mask
            nominal = [slots for slots in nominal if column_mask[slots[0]]]
    if (
        not (nominal or _has_flags(points))
        or len(points) <= max(options.k.low, MAX_ORDINAL_LEVELS)
        or 2 * options.k.low > MAX_CLASSES
    ):
        return search_partitions(points, weights, options)
    codes, numeric_mask = _split_columns(points, nominal)
    numeric_values = np.ascontiguousarray(points[:, numeric_mask], np.float64)
    data = _build_latent_class_data(codes, numeric_values, weights, options.known_labels) if codes else None
    if data is None or len(codes) + numeric_values.shape[1] < 2 or data.known_labels.max() >= options.k.high:
        return search_partitions(points, weights, options)
    numeric_result = None
    if numeric_values.size:
        numeric_result = search_partitions(numeric_values, weights, options.select_columns(numeric_mask))
    return _select_partition(points, data, numeric_result, options) or search_partitions(
        points, weights, options
    )


def _is_identifier(one_hot: Matrix) -> bool:
    """Return whether every point has a category of its own, as the names of a short table do."""
    return bool(one_hot.shape[1] >= len(one_hot) == np.count_nonzero(one_hot.any(axis=0)))


def _has_flags(points: Matrix) -> bool:
    """Return whether some numeric columns have two values. In a wide table a few do so by chance."""
    sample = points[:: len(points) // 1000 + 1]
    low_shares, high_shares = (
        (sample == bound).mean(axis=0) for bound in (sample.min(axis=0), sample.max(axis=0))
    )
    is_flag = np.isclose(low_shares + high_shares, 1) & (
        np.minimum(low_shares, high_shares) >= MIN_FLAG_SHARE
    )
    return bool(MIN_FLAG_COLUMN_FRACTION * len(is_flag) <= is_flag.sum() <= MAX_FLAG_COUNT)


def _split_columns(points: Matrix, nominal: list[Ints]) -> tuple[list[Ints], Bools]:
    """Return the category codes of each non-constant nominal or ordinal column, and a mask of the others.

    A missing value is a category of its own.
    """
    codes = [compact_labels((points[:, slots] != 0) @ np.arange(1, len(slots) + 1)) for slots in nominal]
    numeric_mask = np.ones(points.shape[1], np.bool_)
    for slots in nominal:
        numeric_mask[slots] = False
    for index in np.flatnonzero(numeric_mask):
        column = points[:, index]
        if (
            len(np.unique(column[:200])) <= MAX_ORDINAL_LEVELS
            and len(values := np.unique(column)) <= MAX_ORDINAL_LEVELS
            and (steps := np.diff(values)).max(initial=0) < MAX_ORDINAL_STEP_RATIO * steps.min(initial=np.inf)
        ):
            numeric_mask[index] = False
            codes.append(np.searchsorted(values, column))
    return [column for column in codes if column.any()], numeric_mask


def _build_latent_class_data(
    codes: list[Ints], numeric_values: Floats, weights: Floats, known_labels: Ints | None
) -> LatentClassData:
    """One-hot encode the category codes, and clip and standardize the numeric values."""
    category_counts = np.array([column.max() + 1 for column in codes])
    one_hot = np.zeros((len(weights), category_counts.sum()))
    one_hot[
        np.arange(len(weights)), np.array(codes) + (category_counts.cumsum() - category_counts)[:, None]
    ] = 1
    if numeric_values.shape[1] > MAX_DIMENSIONS:
        numeric_values = numeric_values @ find_informative_axes(
            numeric_values - np.median(numeric_values, axis=0), weights
        )
    low, high = np.quantile(numeric_values, [0.02, 0.98], axis=0) if numeric_values.size else (0, 0)
    numeric_values = numeric_values.clip(low - (high - low) / 4, high + (high - low) / 4) - low
    numeric_values = (numeric_values - numeric_values.mean(axis=0)) / (numeric_values.std(axis=0) + 1e-300)

    class_labels = np.full(len(weights), -1)
    if known_labels is not None:
        class_labels[known_labels >= 0] = compact_labels(known_labels[known_labels >= 0])
    counts = _compute_effective_counts(weights, [] if numeric_values.size else codes)
    return LatentClassData(
        one_hot, category_counts, numeric_values, np.maximum(counts, class_labels >= 0), class_labels
    )


def _compute_effective_counts(weights: Floats, codes: list[Ints]) -> Floats:
    """Return the effective count of each record.

    If equal records are likely by chance, each is an observation. Otherwise they are duplicates, and the
    count is capped unless the record has an exceptionally large weight.
    """
    typical_weight = compute_typical_weight(weights)
    collision_probability = np.prod(
        [((np.bincount(column, weights) / weights.sum()) ** 2).sum() for column in codes]
    )
    if codes and collision_probability * len(weights) > MIN_EXPECTED_COLLISIONS:
        return weights / min(typical_weight, 1.0)
    is_dominant = weights > max(10 * typical_weight, weights.sum() / 50)
    return np.where(
        is_dominant, weights / typical_weight, np.minimum(weights / typical_weight, MAX_DUPLICATE_COUNT)
    )


def _select_partition(
    points: Matrix, data: LatentClassData, numeric_result: SelectionResult | None, options: SelectionOptions
) -> SelectionResult | None:
    """Return the best of `numeric_result` and the latent class models.

    Return None if the data needs more than `MAX_CLASSES` classes, or has fewer than the minimum k, or none.
    """
    selector = LatentClassSelector(data, numeric_result, options)
    if not (ranked := selector.rank_models()[:MAX_LEADERBOARD_ENTRIES]):
        return None
    best_model = ranked[0][1]
    rows = selector.sampled_rows
    if numeric_result and best_model is selector.baseline_model:
        # If k forces a split for which there is no evidence, the gap between two categories is the best.
        is_arbitrary = options.k.low > 1 and numeric_result.unconstrained_k <= 1 and selector.has_no_evidence
        return None if is_arbitrary else numeric_result
    labels = compact_labels(
        best_model.labels if len(rows) == len(data) else best_model.run_em_step(data).run_em(3).labels
    )
    if (cluster_count := int(labels.max()) + 1) < options.k.low:
        return None
    if numeric_result:
        noise_mask = numeric_result.labels < 0
        labels[noise_mask & (np.bincount(labels, ~noise_mask) > 0)[labels] & (data.known_labels < 0)] = -1
    leaderboard = []
    for score, model in ranked:
        method = numeric_result.method if numeric_result and model is selector.baseline_model else "classes"
        leaderboard.append(
            build_leaderboard_entry(
                points[rows], selector.data.counts, Candidate(method, compact_labels(model.labels)), score
            )
        )
    reason = format_reason("classes", len(leaderboard), cluster_count, selector.unconstrained_k, options.k)
    return SelectionResult(labels, "classes", reason, leaderboard)
