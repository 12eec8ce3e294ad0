"""Describe each cluster of a table by the columns in which it differs most from the whole table."""

import math
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.labels import group_by_label
from stream_cluster.core.points import Partition, Summary, resize_columns
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.tabular.cells import compute_present_mask
from stream_cluster.tabular.encoding import ColumnEncoding, TableEncoding, TablePoints
from stream_cluster.tabular.fitting import (
    EMBEDDING_LENGTH_THRESHOLD,
    compute_sample_stride,
    replace_nonfinite,
)
from stream_cluster.tabular.scaling import compute_column_statistics
from stream_cluster.tabular.type_inference import CATEGORY, NUMBER, TIME

MAX_DISPLAYED_COLUMNS = 3
MAX_PROFILE_ENTRIES = 12
MAX_CENTER_ENTRIES = 256
MIN_NOTABLE_Z_SCORE = 0.5
"""A mean this many deviations from the table's is marked as high or low."""
OUTLIER_DEVIATION_RATIO = 3
"""Past this ratio of standard to robust deviation, z-scores are computed from values that are clipped to as
many robust deviations. Otherwise one outlier would decide them."""

type ProfileEntry = dict[str, Any]


class TableProfiler:
    """Compares sets of sampled records with the whole sample."""

    def __init__(self, points: TablePoints, weights: Floats, stream_means: Floats | None = None) -> None:
        """`stream_means` has the mean of each slot over all records, if the sample is only a part of them."""
        self.encoding = encoding = points.encoding
        self.weights = weights
        self.values = replace_nonfinite(points.numeric_values).clip(
            -1e150, 1e150
        )  # squares must not overflow
        self.slot_rows = {slot: row for row, slot in enumerate(encoding.numeric_slots.tolist())}
        self.origins = encoding.center[encoding.numeric_slots]
        self.offsets = np.ascontiguousarray(self.values.T) - self.origins
        self.missing_mask = np.isnan(self.offsets)
        self.offsets[self.missing_mask] = 0
        self.numeric_labels = [(column, slot) for column in encoding.numeric_columns for slot in column.slots]
        self.categories = self._encode_categories(points)
        """For each nominal, flag or partly blank column: its values, and each record's index into them."""
        self.overall_shares = {
            name: np.bincount(codes, weights, len(values) + 1) / weights.sum()
            for name, (values, codes) in self.categories.items()
        }
        all_records = np.zeros(len(points), np.int64)
        self.overall_offsets = self._compute_means(self.offsets, all_records, 1)[0]
        self.standardized = self._standardize_values(compute_sample_stride(points))
        if stream_means is not None:
            stream_offsets = stream_means[encoding.numeric_slots] - self.origins
            is_exact = np.isfinite(stream_offsets) & ~self.missing_mask.any(axis=0)  # no value was imputed
            self.overall_offsets = np.where(is_exact, stream_offsets, self.overall_offsets)
        self.overall_means = _add_rounded(self.origins, self.overall_offsets)
        self.overall_medians: dict[int, float] = {}

    def describe_clusters(self, labels: Ints, max_entries: int = MAX_PROFILE_ENTRIES) -> dict[int, Any]:
        """Return the `description`, `centre` and `profile` of each label that occurs."""
        k = int(labels.max(initial=-1)) + 1
        means = _add_rounded(self.origins, self._compute_means(self.offsets, labels + 1, k + 1))
        z_scores = self._compute_means(self.standardized, labels + 1, k + 1)
        return {
            index - 1: self._describe_cluster(members, means[index], z_scores[index], max_entries)
            for index, members in enumerate(group_by_label(labels + 1) if k else ())
            if index and len(members)
        }

    def describe_vector(self, vector: Floats) -> dict[str, Any]:
        """Describe a cluster without sampled records by its mean, which is in the table's units."""
        means = vector[self.encoding.numeric_slots]
        z_scores = np.nan_to_num((means - self.overall_means) / self.deviations)
        profile = [
            self._build_numeric_entry(row, means[row], means[row], 0.0, z_scores[row])
            for row in np.argsort(-np.abs(z_scores), kind="stable")[:MAX_PROFILE_ENTRIES].tolist()
        ]
        return _build_fields(self.encoding.decode_record(vector, EMBEDDING_LENGTH_THRESHOLD), profile)

    def _encode_categories(self, points: TablePoints) -> dict[str, tuple[list[Any], Ints]]:
        """None stands for a blank. The index past the last value is for any other value."""
        categories: dict[str, tuple[list[Any], Ints]] = {}
        for column in self.encoding.numeric_columns:
            values = self.values[self.slot_rows[column.slots[0]]]
            is_blank = np.isnan(values)
            if column.kind == NUMBER and _is_flag(values[~is_blank]):
                categories[column.name] = (["0", "1", None], np.where(is_blank, 2, values == 1))
            elif is_blank.any():
                categories[column.name] = ([None], (~is_blank).astype(np.int64))
        for column, slots in zip(self.encoding.nominal_columns, points.category_codes, strict=True):
            code_by_slot = np.full(self.encoding.dimension_count + 1, len(column.slots))
            code_by_slot[list(column.slots)] = np.arange(len(column.slots))
            codes = code_by_slot[slots]
            if (slots < 0).any() and column.name in points.column_arrays:
                codes += (slots < 0) & compute_present_mask(points.column_arrays[column.name])
            categories[column.name] = ([*column.categories, None], codes)
        return categories

    def _compute_means(self, values: Floats, labels: Ints, k: int) -> Floats:
        """Return each label's means of the present values, or NaN. `values` is 0 where one is missing."""
        means, _ = compute_cluster_means(values, self.weights, labels, k)
        if not self.missing_mask.any():
            return means
        shares, _ = compute_cluster_means((~self.missing_mask).astype(np.float64), self.weights, labels, k)
        return means / np.where(shares > 0, shares, np.nan)

    def _standardize_values(self, stride: int) -> Floats:
        """Return the z-score of each value, or 0 if it is missing. Sets `deviations`."""
        all_records = np.zeros(len(self.weights), np.int64)

        def center_values(values: Floats) -> tuple[Floats, Floats]:
            centered = values - self._compute_means(values, all_records, 1)
            centered[self.missing_mask] = 0
            return centered, np.sqrt(self._compute_means(centered**2, all_records, 1)[0])

        centered, deviations = center_values(self.offsets)
        robust = compute_column_statistics(self.values[:, ::stride], self.weights[::stride], "auto")
        limits = OUTLIER_DEVIATION_RATIO * robust.effective_deviation
        if (has_outliers := (deviations > limits) & (limits > 0)).any():
            limits = np.where(has_outliers, limits, np.inf)
            middles = robust.center - self.origins
            clipped = self.offsets.clip(middles - limits, middles + limits) * ~self.missing_mask
            centered, deviations = center_values(clipped)
        self.deviations = np.where(deviations > 1e-14 * np.abs(self.origins), deviations, np.inf)
        centered /= self.deviations
        return centered

    def _describe_cluster(
        self, members: Ints, means: Floats, z_scores: Floats, max_entries: int
    ) -> dict[str, Any]:
        weights = self.weights[members]
        vector = np.zeros(self.encoding.dimension_count)
        vector[self.encoding.numeric_slots] = means
        center = self.encoding.decode_record(vector, EMBEDDING_LENGTH_THRESHOLD)
        importances = np.where(np.isnan(means), -1, np.abs(z_scores))
        ranked_entries = []
        for column in self.encoding.columns:
            if column.name in self.categories:
                values, codes = self.categories[column.name]
                shares = np.bincount(codes[members], weights, len(values) + 1)[:-1] / weights.sum()
                if column.kind == CATEGORY:
                    center[column.name] = values[shares.argmax()] if shares.any() else None
                elif len(values) > 1:  # a flag is described by its values only
                    importances[self.slot_rows[column.slots[0]]] = -1
                elif shares[0] > 0.5:
                    importances[[self.slot_rows[slot] for slot in column.slots]] *= 1 - shares[0]
                if column.kind != CATEGORY and np.isnan(means[self.slot_rows[column.slots[0]]]):
                    center[column.name] = None
                if entry := self._build_category_entry(column, shares):
                    ranked_entries.append((abs(entry["standing"]) * entry["share"], entry))
        rows = np.argsort(-importances.round(9), kind="stable")[:max_entries]
        rows = rows[(importances[rows] >= 0) & ~np.isnan(means[rows])]
        numeric_entries = []
        for row, values in zip(rows.tolist(), self.values[np.ix_(rows, members)], strict=True):
            median, deviation = _compute_median_and_deviation(values, weights)
            entry = self._build_numeric_entry(row, means[row], median, deviation, z_scores[row])
            numeric_entries.append((importances[row], entry))
        ranked_entries = sorted(numeric_entries + ranked_entries, key=lambda pair: -round(pair[0], 9))
        return _build_fields(center, [entry for _, entry in ranked_entries[:max_entries]])

    def _build_category_entry(self, column: ColumnEncoding, shares: Floats) -> ProfileEntry | None:
        """Return the entry of the value that is most typical, among those that the cluster has."""
        values = self.categories[column.name][0]
        overall = self.overall_shares[column.name][:-1]
        variances = overall * (1 - overall)
        z_scores = np.where(variances > 1e-12, (shares - overall) / np.sqrt(np.maximum(variances, 1e-12)), 0)
        index = np.lexsort((shares, (shares * z_scores).round(9), shares > 0))[-1]
        if not shares[index] or (len(values) == 1 and z_scores[index] < MIN_NOTABLE_Z_SCORE):
            return None
        return {
            "column": column.name,
            "value": values[index],
            "share": round(float(shares[index]), 12),
            "kind": CATEGORY,
            "overall": round(float(overall[index]), 12),
            "standing": round(float(z_scores[index]), 9) + 0.0,
        }

    def _build_numeric_entry(
        self, row: int, mean: float, median: float, deviation: float, z_score: float
    ) -> ProfileEntry:
        column, slot = self.numeric_labels[row]
        if row not in self.overall_medians:
            self.overall_medians[row] = _compute_median_and_deviation(self.values[row], self.weights)[0]
        return {
            "column": self.encoding.slot_names[slot],
            "mean": float(mean),
            "median": float(median),
            "deviation": deviation,
            "kind": column.kind,
            "overall": float(np.nan_to_num(self.overall_means[row])),
            "overall_median": self.overall_medians[row],
            "standing": round(float(z_score), 9) + 0.0,
        }


def describe_unsampled_clusters(
    profiler: TableProfiler, summary: Summary, partition: Partition, labels: Ints
) -> dict[int, Any]:
    """Describe the clusters of `partition` that `labels` lacks, by their micro-clusters."""
    descriptions = {}
    for cluster in np.setdiff1d(partition.clusters, np.append(labels, -1)).tolist():
        cluster_mask = partition.get_clusters(summary.ids) == cluster
        if cluster_mask.any():
            vector = compute_summary_mean(profiler.encoding, summary, summary.weights * cluster_mask)
            descriptions[cluster] = profiler.describe_vector(vector)
    return descriptions


def compute_summary_mean(encoding: TableEncoding, summary: Summary, weights: Floats) -> Floats:
    """Return the weighted mean of the micro-cluster centers, in the table's units."""
    center = np.average(summary.centres, axis=0, weights=weights + 1e-300)
    vectors = np.asarray(resize_columns(center[None], encoding.dimension_count), np.float64)
    return np.asarray(encoding.unscale_vectors(vectors)[0])


def _is_flag(values: Floats) -> bool:
    return bool(len(values) and values[0] in (0, 1) and np.ptp(values) == 1 and (values == values**2).all())


def _add_rounded(origins: Floats, offsets: Floats) -> Floats:
    """Return the sums without the digits that are rounding errors, so that 0 is not -4e-17."""
    tolerances = 1e-12 * np.abs(np.nan_to_num(offsets)) + 1e-15 * np.abs(origins)
    exponents = np.floor(-np.log10(tolerances + 1e-300))
    factors = 10 ** exponents.clip(0, 22)  # larger powers of ten are not exact
    sums = origins + offsets
    return np.where(exponents <= 22, np.rint(sums * factors) / factors, sums) + 0.0


def _compute_median_and_deviation(values: Floats, weights: Floats) -> tuple[float, float]:
    """Return the weighted median and standard deviation of the values that are not NaN, or zeros."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    if not len(order):
        return 0.0, 0.0
    values = values[order]
    weights = weights[order] / weights[order].sum()
    middle = np.searchsorted(weights.cumsum(), [0.5 - 1e-9, 0.5 + 1e-9])
    median = float(values[middle].mean())
    offsets = values - median
    return median, math.sqrt(weights @ (offsets - weights @ offsets) ** 2)


def _build_fields(center: dict[str, Any], profile: list[ProfileEntry]) -> dict[str, Any]:
    displayed_entries = [
        entry for entry in profile[:MAX_DISPLAYED_COLUMNS] if "mean" in entry or entry["standing"]
    ] or profile[:1]
    return {
        "description": ", ".join(map(_format_profile_entry, displayed_entries)),
        "centre": {
            name: [None if math.isnan(item) else item for item in value] if isinstance(value, list) else value
            for name, value in islice(center.items(), MAX_CENTER_ENTRIES)
        },
        "profile": profile,
    }


def _format_profile_entry(entry: ProfileEntry) -> str:
    if "value" in entry:
        value = "left blank" if entry["value"] is None else f"= {entry['value']}"
        share = f"{entry['share']:.0%}" if entry["share"] >= 0.01 else "under 1%"
        return f"{entry['column']} {value} ({share})"
    suffix = ""
    if abs(entry["standing"]) > MIN_NOTABLE_Z_SCORE:
        suffix = " (high)" if entry["standing"] > 0 else " (low)"
    if entry["kind"] == TIME:
        return f"{entry['column']} ≈ {datetime.fromtimestamp(entry['median'], UTC):%Y-%m-%d %H:%M}{suffix}"
    deviation = entry["deviation"]
    if abs(entry["mean"] - entry["median"]) > abs(entry["median"]) / 2 > deviation / 1e4:
        deviation = min(deviation, abs(entry["median"]))  # a long tail must not round the median away
    return f"{entry['column']} ≈ {_format_number(entry['median'], deviation)}{suffix}"


def _format_number(value: float, deviation: float) -> str:
    """Format `value` to the second significant digit of `deviation`."""
    if not deviation or not 1e-4 < deviation < 1e12 or abs(value) > 1e15:
        return f"{value:z,.10g}" if not deviation else f"{value:z.4g}"
    return f"{value:z,.{max(0, 1 - math.floor(math.log10(deviation)))}f}"
