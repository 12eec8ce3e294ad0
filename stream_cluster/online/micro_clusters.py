"""The micro-cluster table of `MicroClusterModel`, and the kernels that update and merge its rows."""

from typing import Any, NamedTuple

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.schema import stored
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kernels.simd import (
    LANES,
    broadcast_like,
    compare_less,
    load_vector,
    multiply_add,
    reduce_min,
    store_vector,
    where_less,
)


@stored("online.micro_clusters")
class MicroClusters(NamedTuple):
    """One row per micro-cluster, oldest first. Matrices have shape (rows, dimensions)."""

    ids: Ints
    sizes: Ints
    weights: Floats
    sse: Floats
    """The weighted sum of squared distances to the center."""
    last_seen_times: Floats
    """The time of the latest record."""
    centers: Floats
    """As of the start of the current step."""
    offset_sums: Floats
    """The weighted sum of (point - center) over the current step."""
    last_displacements: Floats
    """The direction of the center's latest update."""
    cluster_ids: Ints
    """The cluster in the model's partition."""
    vote_weights: Floats
    """The weight at the latest partition, with which the row votes for its cluster id."""
    reserved_ids: Ints
    """An unused cluster id, for a new cluster whose first row this is."""

    @classmethod
    def create_empty(cls, row_count: int, dimension_count: int) -> MicroClusters:
        ids, sizes, cluster_ids, reserved_ids = (np.zeros(row_count, np.int64) for _ in range(4))
        weights, sse, last_seen_times, vote_weights = (np.zeros(row_count) for _ in range(4))
        centers, offset_sums, displacements = (np.zeros((row_count, dimension_count)) for _ in range(3))
        return cls(
            ids,
            sizes,
            weights,
            sse,
            last_seen_times,
            centers,
            offset_sums,
            displacements,
            cluster_ids,
            vote_weights,
            reserved_ids,
        )

    @classmethod
    def from_centers(cls, centers: Floats, first_id: int, now: float) -> MicroClusters:
        """Create rows of weight 0 with consecutive ids from `first_id`."""
        table = cls.create_empty(*centers.shape)
        table.ids[:] = table.cluster_ids[:] = table.reserved_ids[:] = np.arange(
            first_id, first_id + len(centers)
        )
        table.centers[:] = centers
        table.last_seen_times[:] = now
        return table

    def copy(self) -> MicroClusters:
        columns: list[Any] = [column.copy() for column in self]
        return MicroClusters(*columns)

    def pad_dimensions(self, dimension_count: int) -> MicroClusters:
        padding = (0, 0), (0, dimension_count - self.centers.shape[1])
        centers, offset_sums, displacements = (
            np.pad(matrix, padding) for matrix in (self.centers, self.offset_sums, self.last_displacements)
        )
        return self._replace(centers=centers, offset_sums=offset_sums, last_displacements=displacements)

    @property
    def mean_squared_distances(self) -> Floats:
        return self.sse / np.where(self.weights > 0, self.weights, 1)


@kernel
def end_step(table: MicroClusters, row_count: int, decay_factor: float) -> None:
    """Move each center to the mean of all its points, and multiply the weights by `decay_factor`."""
    _, _, weights, sse, _, centers, offset_sums, displacements, _, vote_weights, _ = table
    for row in range(row_count):
        squared_offset = 0.0
        for j in range(centers.shape[1]):
            squared_offset += offset_sums[row, j] * offset_sums[row, j]
        if squared_offset > 0 and weights[row] > 0:
            inverse_weight = 1 / weights[row]
            for j in range(centers.shape[1]):
                centers[row, j] += offset_sums[row, j] * inverse_weight
                displacements[row, j] = offset_sums[row, j]
                offset_sums[row, j] = 0
            sse[row] = max(sse[row] - squared_offset * inverse_weight, 0.0)
        weights[row] *= decay_factor
        sse[row] *= decay_factor
        vote_weights[row] *= decay_factor


@kernel
def merge_rows(table: MicroClusters, labels: Ints) -> int:
    """Merge rows with equal labels into the oldest, compact the table, and return its row count.

    Valid only between steps. `labels` covers the active rows, with values in [0, len(labels)) or -1 to delete
    a row.
    """
    (
        ids,
        sizes,
        weights,
        sse,
        last_seen_times,
        centers,
        _,
        displacements,
        cluster_ids,
        vote_weights,
        reserved_ids,
    ) = table
    target_rows = np.empty(len(labels), np.int64)
    row_count = 0
    for row in range(len(labels)):
        target_rows[row] = -1
    for row in range(len(labels)):
        if labels[row] < 0:
            continue
        target = target_rows[labels[row]]
        if target < 0:
            target = target_rows[labels[row]] = row_count
            row_count += 1
            ids[target] = ids[row]
            sizes[target] = sizes[row]
            weights[target] = weights[row]
            sse[target] = sse[row]
            last_seen_times[target] = last_seen_times[row]
            cluster_ids[target] = cluster_ids[row]
            vote_weights[target] = vote_weights[row]
            reserved_ids[target] = reserved_ids[row]
            for j in range(centers.shape[1]):
                centers[target, j] = centers[row, j]
                displacements[target, j] = displacements[row, j]
            continue
        if weights[row] > 0:
            fraction = weights[row] / (weights[target] + weights[row])
            squared_distance = 0.0
            for j in range(centers.shape[1]):
                offset = centers[row, j] - centers[target, j]
                centers[target, j] += fraction * offset
                squared_distance += offset * offset
            sse[target] += sse[row] + weights[target] * fraction * squared_distance
            weights[target] += weights[row]
            last_seen_times[target] = max(last_seen_times[target], last_seen_times[row])
        sizes[target] += sizes[row]
        if cluster_ids[target] == cluster_ids[row]:
            vote_weights[target] += vote_weights[row]
        elif vote_weights[row] > vote_weights[target]:
            cluster_ids[target] = cluster_ids[row]
            vote_weights[target] = vote_weights[row]
    return row_count


@inline
def compute_squared_distances(
    columns: Floats, point: Floats, start: int, stop: int, is_manhattan: bool, squared_distances: Floats
) -> None:
    """Fill `squared_distances[start:stop]`. `columns` holds the centers, with shape (dimensions, rows)."""
    first = np.uint64(start)
    last = np.uint64(stop)
    for row in range(first, last):
        squared_distances[row] = 0
    unrolled_count = 0 if is_manhattan else len(point) // 4 * 4
    for j in range(0, unrolled_count, 4):
        p = point[j]
        q = point[j + 1]
        r = point[j + 2]
        s = point[j + 3]
        for row in range(first, last):
            a = columns[j, row] - p
            b = columns[j + 1, row] - q
            c = columns[j + 2, row] - r
            d = columns[j + 3, row] - s
            squared_distances[row] = (((squared_distances[row] + a * a) + b * b) + c * c) + d * d
    for j in range(unrolled_count, len(point)):
        p = point[j]
        for row in range(first, last):
            a = columns[j, row] - p
            squared_distances[row] += abs(a) if is_manhattan else a * a
    if is_manhattan:
        for row in range(first, last):
            squared_distances[row] *= squared_distances[row]


@kernel
def find_ward_merges(centers: Floats, weights: Floats, cluster_count: int) -> tuple[Ints, float]:
    """Return the labels of Ward's method at `cluster_count` clusters, and the cost of one more merge.

    Each row caches its cheapest merge with an older row, since new rows are the likeliest to merge. Ward's
    linkage is reducible, so a stale cost is a lower bound and is recomputed only when it is the minimum.
    """
    row_count, dimension_count = centers.shape
    padded_count = (row_count + LANES - 1) // LANES * LANES
    tiles = np.empty((padded_count // LANES, dimension_count, LANES))
    inverse_weights = np.empty(padded_count)
    costs = np.empty(padded_count)
    labels = np.empty(row_count, np.int64)
    nearest_rows = np.empty(row_count, np.int64)
    changed_at = np.empty(row_count, np.int64)
    checked_at = np.empty(row_count, np.int64)
    lane_costs = np.empty(LANES)
    for row in range(padded_count):
        inverse_weights[row] = 1 / max(weights[row], 1e-100) if row < row_count else np.nan
        costs[row] = np.inf
        for j in range(dimension_count):
            tiles[row // LANES, j, row % LANES] = centers[min(row, row_count - 1), j]
    merge_count = 0
    visited_count = 0
    min_cost = np.inf
    while visited_count < row_count or row_count - merge_count > 1:
        if visited_count < row_count:
            a = visited_count
            is_stale = True
            labels[a] = a
            changed_at[a] = 0
            visited_count = visited_count + 1
        else:
            a, min_cost = _find_minimum(costs)
            is_stale = max(changed_at[a], changed_at[nearest_rows[a]]) > checked_at[a]
        if is_stale:
            best = a
            min_cost = np.inf
            for start in range(0, a, LANES):
                squared_distances = broadcast_like(tiles, 0)
                inverse_sums = load_vector(inverse_weights, start) + broadcast_like(tiles, inverse_weights[a])
                for j in range(dimension_count):
                    offset = load_vector(tiles, start * dimension_count + j * LANES) - broadcast_like(
                        tiles, tiles[a // LANES, j, a % LANES]
                    )
                    squared_distances = multiply_add(offset, offset, squared_distances)
                if compare_less(squared_distances, inverse_sums * broadcast_like(tiles, min_cost)):
                    store_vector(lane_costs, 0, squared_distances / inverse_sums)
                    for lane in range(min(LANES, a - start)):
                        if lane_costs[lane] < min_cost:
                            best = start + lane
                            min_cost = lane_costs[lane]
            nearest_rows[a] = best
            costs[a] = min_cost
            checked_at[a] = merge_count
            continue
        if row_count - merge_count <= cluster_count or min_cost == np.inf:
            break
        b = nearest_rows[a]
        fraction = inverse_weights[a] / (inverse_weights[a] + inverse_weights[b])
        for j in range(dimension_count):
            coordinate = tiles[a // LANES, j, a % LANES]
            tiles[a // LANES, j, a % LANES] = coordinate + fraction * (
                tiles[b // LANES, j, b % LANES] - coordinate
            )
        merge_count += 1
        inverse_weights[a] = fraction * inverse_weights[b]
        inverse_weights[b] = np.nan
        labels[b] = a
        costs[b] = np.inf
        changed_at[a] = changed_at[b] = merge_count
    for row in range(row_count - 1, -1, -1):
        labels[row] = labels[labels[row]]
    return labels, min_cost if row_count - merge_count > 1 else np.inf


@inline
def _find_minimum(values: Floats) -> tuple[int, float]:
    """Return the first index of the minimum, and the minimum. The length is a multiple of `LANES`."""
    lane_minima = load_vector(values, 0)
    for start in range(LANES, len(values), LANES):
        lane_minima = where_less(
            load_vector(values, start), lane_minima, load_vector(values, start), lane_minima
        )
    minimum = reduce_min(lane_minima)
    start = 0
    while compare_less(broadcast_like(values, minimum), load_vector(values, start)) == (1 << LANES) - 1:
        start += LANES
    while values[start] > minimum:
        start += 1
    return start, minimum


@kernel
def assign_cluster_ids(table: MicroClusters, labels: Ints, next_id: int) -> int:
    """Store `labels` as the model's partition, with stable ids, and return the next unused id.

    Each cluster claims the previous id with which it shares most vote weight, and the heaviest claim wins.
    The others get a reserved id. This is a kernel, unlike `core.id_matching`, since it can run on every
    `predict_one`.
    """
    _, _, weights, _, _, _, _, _, cluster_ids, vote_weights, reserved_ids = table
    row_count = len(labels)
    overlaps = np.empty(row_count)
    best_rows = np.empty(row_count, np.int64)
    new_ids = np.empty(row_count, np.int64)
    for row in range(row_count):
        total = 0.0
        for other in range(row_count):
            if (labels[other] == labels[row]) & (cluster_ids[other] == cluster_ids[row]):
                total += vote_weights[other]
        overlaps[row] = total if min(labels[row], cluster_ids[row]) >= 0 else 0
        best_rows[row] = -1
        new_ids[row] = -1
    for row in range(row_count):
        label = labels[row]
        if overlaps[row] > 0 and (best_rows[label] < 0 or overlaps[row] > overlaps[best_rows[label]]):
            best_rows[label] = row
    for label in range(row_count):
        best_row = best_rows[label]
        if best_row >= 0:
            new_ids[label] = cluster_ids[best_row]
            for other in range(row_count):
                has_priority = overlaps[other] > overlaps[best_row] or (
                    overlaps[other] == overlaps[best_row] and other < best_row
                )
                if (
                    has_priority
                    and cluster_ids[other] == cluster_ids[best_row]
                    and best_rows[labels[other]] == other
                ):
                    new_ids[label] = -1
    for row in range(row_count):
        label = labels[row]
        if label >= 0 and new_ids[label] < 0:
            new_ids[label] = reserved_ids[row]
        cluster_ids[row] = new_ids[label] if label >= 0 else -1
        vote_weights[row] = max(weights[row], 1e-100)
        if cluster_ids[row] == reserved_ids[row]:
            reserved_ids[row] = next_id
            next_id += 1
    return next_id
