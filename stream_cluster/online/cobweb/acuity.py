"""Estimation of the acuity: the lower bound on the standard deviation of a numeric attribute."""

import numpy as np

from stream_cluster.core.arrays import Floats
from stream_cluster.core.schema import stored
from stream_cluster.tabular.scaling import compute_column_statistics, compute_nonzero_rms

MIN_ACUITY_FRACTION = 0.1
"""The minimum acuity, as a fraction of the attribute's deviation over the stream."""
NEIGHBOR_DISTANCE_FACTOR = 0.5
MAX_ACUITY_FRACTION = 0.7
"""Up to this maximum, the fraction follows the nearest-neighbor distance times the factor."""
MAX_SAMPLE_RECORDS = 512
MAX_DECAY_STRIDE_RECORDS = 64
"""Limits the sampling stride under decay, so that the sample stays recent."""


def get_next_scheduled_count(count: int, min_step: int, max_step: int, steps_per_doubling: int) -> int:
    """Return the first count >= `count` in a schedule whose interval grows with the count."""
    step = min(max((1 << count.bit_length()) // (2 * steps_per_doubling), min_step), max_step)
    return -(-count // step) * step


@stored("cobweb.acuity_estimator")
class AcuityEstimator:
    """Estimates a robust deviation for each attribute from a systematic sample of the stream."""

    def __init__(self, has_decay: bool) -> None:
        self.max_stride = MAX_DECAY_STRIDE_RECORDS if has_decay else 1 << 62
        self.record_indices = np.empty(0, np.int64)
        self.sample = np.empty((0, 0))
        self.deviations = np.empty(0)
        """0 for an attribute that has not varied yet."""
        self.acuity_fraction = MIN_ACUITY_FRACTION

    @staticmethod
    def get_next_estimate_count(count: int) -> int:
        """Return the first record count >= `count` at which the estimate is updated."""
        return get_next_scheduled_count(count, 1, 1 << 13, steps_per_doubling=2)

    def add_records(self, numeric_values: Floats, first_index: int) -> None:
        """Sample from records whose stream indices start at `first_index`."""
        if not len(numeric_values):
            return
        self.extend_attributes(numeric_values.shape[1])
        stride = min(
            1
            << max((first_index + len(numeric_values)).bit_length() - MAX_SAMPLE_RECORDS.bit_length() + 1, 0),
            self.max_stride,
        )
        sampled_rows = np.arange(-first_index % stride, len(numeric_values), stride)
        keep_mask = self.record_indices % stride == 0
        self.sample = np.vstack([self.sample[keep_mask], numeric_values[sampled_rows]])[-MAX_SAMPLE_RECORDS:]
        self.record_indices = np.append(self.record_indices[keep_mask], first_index + sampled_rows)[
            -MAX_SAMPLE_RECORDS:
        ]

    def update_estimate(self, next_record: Floats, is_common_scale: bool) -> None:
        self.extend_attributes(len(next_record))
        values = np.vstack([self.sample, next_record]).T
        centers, _, deviations = compute_column_statistics(values, np.ones(values.shape[1]), "auto")
        self.deviations = np.where(deviations > 1e-140, deviations, self.deviations)
        if (is_varying := self.deviations > 0).any():
            scaled = (values.T - centers)[-MAX_SAMPLE_RECORDS // 2 :, is_varying] / self.get_scales(
                is_common_scale
            )[is_varying]
            self.acuity_fraction = _estimate_acuity_fraction(np.nan_to_num(scaled).clip(-100, 100))

    def extend_attributes(self, count: int) -> None:
        if added_count := count - len(self.deviations):
            self.sample = np.pad(self.sample, [(0, 0), (0, added_count)], constant_values=np.nan)
            self.deviations = np.append(self.deviations, np.zeros(added_count))

    def apply_rescale(self, factor: Floats, shift: Floats) -> None:
        self.sample = self.sample * factor + shift
        self.deviations = self.deviations * factor

    def get_scales(self, is_common_scale: bool) -> Floats:
        """Return each attribute's deviation, or their RMS for each if `is_common_scale`."""
        return (
            np.where(self.deviations > 0, compute_nonzero_rms(self.deviations), 0)
            if is_common_scale
            else self.deviations
        )


def _estimate_acuity_fraction(points: Floats) -> float:
    """Derive the fraction from the median nearest-neighbor distance per dimension.

    In high dimensions even neighbors differ in every attribute. With a smaller acuity, a singleton always has
    the best category utility, and the tree degenerates to a flat list.
    """
    squared_norms = (points**2).sum(axis=1)
    squared_distances = squared_norms[:, None] + squared_norms - 2 * points @ points.T
    np.fill_diagonal(squared_distances, np.inf)
    neighbor_distance = np.sqrt(max(np.median(squared_distances.min(axis=1)), 0) / points.shape[1])
    return float(
        np.clip(
            NEIGHBOR_DISTANCE_FACTOR * neighbor_distance * (1 - 2 / max(min(points.shape), 2)),
            MIN_ACUITY_FRACTION,
            MAX_ACUITY_FRACTION,
        )
    )
