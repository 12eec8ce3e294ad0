"""Poisson likelihood-ratio tests for a density valley among points on a line.

`projections` is sorted, `prefix_sums` holds the cumulative counts starting with 0, and the boundary is near
index `split`. Each test returns the log-likelihood ratio against the absence of a valley.
"""

import math

import numpy as np

from stream_cluster.core.arrays import Floats
from stream_cluster.kernels.jit import inline, kernel

MAX_VALLEY_DENSITY_RATIO = 0.85
"""The maximum density of a valley, as a fraction of the density on each side."""
MAX_MARGIN_DENSITY_RATIO = 0.6
"""The same for an empty margin and the intervals adjacent to it."""
MAX_BREAKPOINTS = 160
"""Bounds the quadratic search over intervals."""


@inline
def _compute_poisson_log_ratio(low: float, low_width: float, high: float, high_width: float) -> float:
    """Return the log-likelihood ratio of two Poisson rates against one, or 0 unless low < high in rate."""
    if low_width <= 0 or high_width <= 0 or high * low_width <= low * high_width:
        return 0.0
    rate = (low + high) / (low_width + high_width)
    return low * math.log(low / low_width / rate) + high * math.log(high / high_width / rate)


@kernel
def compute_valley_score(projections: Floats, prefix_sums: Floats, split: int, resolution: float) -> float:
    """Score the best interval near `split` against the densest interval on each side.

    A gap no wider than `resolution` is ignored.
    """
    point_count = len(projections)
    tolerance = min(split, point_count - split) // 3
    breakpoints = np.empty(MAX_BREAKPOINTS, np.int64)
    breakpoint_count = 0
    index = 0
    while index < point_count:  # Breakpoints are densest near the boundary and both ends.
        breakpoints[breakpoint_count] = index
        breakpoint_count += 1
        split_distance = split - 1 - index if index < split else index - split
        index += max(
            1 + min(split_distance, 2 * min(index, point_count - 1 - index)) // 3,
            point_count // 150 * (breakpoint_count > 100),
        )
        if breakpoint_count == len(breakpoints):
            break
    # For each side and breakpoint, the densest interval beyond it: (density lower bound, count, width).
    peaks = np.zeros((2, breakpoint_count, 3))
    for side in range(2):
        for step in range(1, breakpoint_count):
            near = step if side == 0 else breakpoint_count - 1 - step
            previous = near - 1 if side == 0 else near + 1
            for field in range(3):
                peaks[side, near, field] = peaks[side, previous, field]
            for far in range(near if side == 0 else near + 1, breakpoint_count) if side else range(near):
                low = min(breakpoints[near], breakpoints[far])
                high = max(breakpoints[near], breakpoints[far])
                weight = prefix_sums[high + 1] - prefix_sums[low] - 1
                width = projections[high] - projections[low] + resolution
                if (
                    weight > 0
                    and width > 0
                    and weight / width / (1 + 3 / math.sqrt(weight)) > peaks[side, near, 0]
                ):
                    peaks[side, near, 0] = weight / width / (1 + 3 / math.sqrt(weight))
                    peaks[side, near, 1] = weight
                    peaks[side, near, 2] = width / MAX_VALLEY_DENSITY_RATIO
    best_score = 0.0
    for i in range(breakpoint_count):
        for j in range(i + 1, breakpoint_count):
            if breakpoints[i] < split + tolerance and breakpoints[j] >= split - tolerance:
                weight = prefix_sums[breakpoints[j]] - prefix_sums[breakpoints[i] + 1] + 1
                width = projections[breakpoints[j]] - projections[breakpoints[i]] - resolution
                left_score = _compute_poisson_log_ratio(weight, width, peaks[0, i, 1], peaks[0, i, 2])
                if left_score > best_score:
                    best_score = max(
                        best_score,
                        min(
                            left_score,
                            _compute_poisson_log_ratio(weight, width, peaks[1, j, 1], peaks[1, j, 2]),
                        ),
                    )
    return best_score


@kernel
def compute_empty_margin_score(
    projections: Floats,
    prefix_sums: Floats,
    log_inverse_densities: Floats,
    thresholds: Floats,
    split: int,
    resolution: float,
) -> float:
    """Score the best margin near `split` against its two adjacent intervals.

    A margin contains only points whose log inverse density exceeds a threshold; each of `thresholds` is
    tried.
    """
    point_count = len(projections)
    tolerance = min(split, point_count - split) // 3
    best_score = 0.0
    previous_index = -1
    for step in range(len(thresholds) * point_count):
        index = step % point_count
        previous_index = previous_index if index else -1
        if log_inverse_densities[index] > thresholds[step // point_count]:
            continue
        if (
            previous_index >= 0
            and previous_index < split + tolerance
            and index >= split - tolerance
            and projections[index] - projections[previous_index] > resolution
        ):
            weight = prefix_sums[index] - prefix_sums[previous_index + 1] + 1
            width = projections[index] - projections[previous_index]
            min_side_score = np.inf
            for side in range(2):
                side_score = 0.0
                edge = index if side else previous_index
                far = index if side else previous_index
                for width_factor in (0.25, 0.5, 1.0, 2.0):
                    while (
                        0 <= far < point_count
                        and abs(projections[far] - projections[edge]) <= width_factor * width
                    ):
                        far += 2 * side - 1
                    adjacent_weight = (
                        prefix_sums[far] - prefix_sums[edge + 1]
                        if side
                        else prefix_sums[edge] - prefix_sums[far + 1]
                    )
                    side_score = max(
                        side_score,
                        _compute_poisson_log_ratio(
                            weight,
                            width - resolution,
                            adjacent_weight,
                            width_factor * width / MAX_MARGIN_DENSITY_RATIO,
                        ),
                    )
                min_side_score = min(min_side_score, side_score)
            best_score = max(best_score, min_side_score)
        previous_index = index
    return best_score
