"""Sequential FOREL on arbitrary records, under a user's distance function."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from os import PathLike
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from river.base import Clusterer

from stream_cluster.batch.forel import forel
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.decay import (
    MICRO_CLUSTER_EXPIRY_HALF_LIVES,
    DecayClock,
    HalfLife,
    compute_decay_factor,
    compute_expiry_time,
)
from stream_cluster.core.schema import stored
from stream_cluster.core.validation import parse_argument, parse_n_clusters, parse_table_size, parse_weights
from stream_cluster.errors import InputError
from stream_cluster.online.budget import compute_retained_count
from stream_cluster.online.forel import estimate_radius
from stream_cluster.online.micro_clusters import MicroClusters, assign_cluster_ids
from stream_cluster.online.model import read_model, write_model
from stream_cluster.online.sphere_linkage import cluster_spheres, compute_link_threshold
from stream_cluster.option_values import parse_positive_float

MAX_POOL_SPHERES = 64
"""Covering the pool takes a quadratic number of distance calls."""
MAX_SPHERE_MEMBERS = 8
"""The size of the sample from which a sphere's medoid is chosen."""
MEMBER_SAMPLING_INTERVAL = 16
"""Once the sample is full, one in this many records enters it."""
RADIUS_GROWTH_FACTOR = 1.2
"""The radius grows by this factor until a cover fits the budget."""

DistanceFunction = Callable[[Any, Any], float]


def compute_mismatch_fraction(first: Any, second: Any) -> float:
    """Return the fraction of keys (of dicts) or indices (of sequences) whose values differ."""
    a, b = (record if isinstance(record, Mapping) else dict(enumerate(record)) for record in (first, second))
    keys = a.keys() | b.keys()
    return sum(key not in a or key not in b or bool(a[key] != b[key]) for key in keys) / max(len(keys), 1)


@stored("online.medoid_sphere")
@dataclass
class Sphere:
    """A medoid, a sample of the records that it absorbed, and their totals."""

    medoid: Any
    members: list[Any]
    weight: float
    last_seen_time: float
    reserved_id: int
    size: int = 1
    cluster_id: int = -1
    vote_weight: float = 0.0
    """`reserved_id`, `cluster_id` and `vote_weight` carry the cluster's id, as in `MicroClusters`."""


@stored("online.medoid_forel", is_extensible=True)
class MedoidForel(Clusterer):
    """Sequential FOREL under any `distance(a, b)`. The center of a sphere is a medoid record.

    The default distance is `compute_mismatch_fraction`. The other parameters are those of `Forel`. Learning a
    record calls `distance` once per sphere.

    >>> model = MedoidForel(radius=0.3)
    >>> model.learn_many(["stone", "store", "stole", "plant", "plank"])
    >>> model.predict_many(["stove", "plane"]).tolist()
    [0, 3]
    """

    def __init__(
        self,
        distance: DistanceFunction | None = None,
        radius: float | None = None,
        n_clusters: int | tuple[int, int] | None = None,
        budget: int = 200,
        half_life: HalfLife = None,
    ) -> None:
        self._decay_clock = DecayClock(half_life)
        self.distance = distance
        self.radius = None if radius is None else parse_argument("radius", radius, parse_positive_float)
        self.n_clusters = n_clusters
        self.budget = parse_argument("budget", budget, parse_table_size)
        self.half_life = self._decay_clock.half_life_argument
        self.overflows = 0
        self._k_range = parse_n_clusters(n_clusters, self.budget)
        self._has_custom_distance = distance is not None
        self._radius = self.radius or 0.0
        self._spheres: list[Sphere] = []
        self._pool: list[Sphere] = []
        self._learned_count = 0
        self._next_id = 0
        self._next_maintenance_count = MAX_POOL_SPHERES
        self._now = self._last_decay_time = 0.0

    @property
    def medoids(self) -> list[tuple[Any, int, int]]:
        """The medoid, record count and cluster id of each sphere."""
        return [
            (copy.copy(sphere.medoid), sphere.size, sphere.cluster_id) for sphere in self._finalized_spheres
        ]

    @property
    def centers(self) -> dict[int, Any]:
        """The medoid of each cluster's heaviest sphere, by cluster id."""
        spheres = sorted(self._finalized_spheres, key=lambda sphere: (sphere.cluster_id, sphere.weight))
        return {sphere.cluster_id: copy.copy(sphere.medoid) for sphere in spheres if sphere.cluster_id >= 0}

    def learn_one(self, x: Any, w: float = 1.0, t: Any = None) -> None:
        self.learn_many([x], [w], None if t is None else [t])

    def learn_many(
        self, X: Iterable[Any], weights: ArrayLike | None = None, times: ArrayLike | None = None
    ) -> None:
        """Learn an iterable of records. The rows of an Arrow, pandas or Polars table become dicts."""
        records = _extract_records(X)
        row_weights = np.ones(len(records)) if weights is None else parse_weights(weights, len(records))
        seconds = self._decay_clock.resolve_times(times, len(records))
        vars(self).pop("_finalized_spheres", None)
        for row in np.flatnonzero(row_weights).tolist():
            self._learn_record(
                records[row],
                float(row_weights[row]),
                self._now + 1 if seconds is None else float(seconds[row]),
            )

    def predict_one(self, x: Any) -> int:
        return (
            self._find_nearest_sphere(x, self._finalized_spheres)[0].cluster_id
            if self._finalized_spheres
            else -1
        )

    def predict_many(self, X: Iterable[Any]) -> Ints:
        return np.array([self.predict_one(record) for record in _extract_records(X)], np.int64)

    def merge(self, other: Self) -> None:
        """Add the spheres of `other`. Under a half-life in records, its records count as the later ones."""
        if type(other) is not type(self) or other._decay_clock.half_life != self._decay_clock.half_life:
            raise InputError(
                f"other must be a {type(self).__name__} with half_life={self.half_life!r}, got a "
                f"{type(other).__name__} with half_life={getattr(other, 'half_life', None)!r}"
            )
        other_spheres = copy.deepcopy(other._finalized_spheres)
        time_shift = 0 if self._decay_clock.is_time_based else self._now
        vars(self).pop("_finalized_spheres", None)
        self._decay_clock.advance_to(other._decay_clock)
        self._now = max(self._now, other._now + time_shift)
        self._decay_weights()
        for sphere in other_spheres:
            sphere.weight *= compute_decay_factor(
                self._now - other._now - time_shift, self._decay_clock.half_life_length
            )
            sphere.last_seen_time = sphere.last_seen_time + time_shift
            sphere.reserved_id = self._allocate_id()
            sphere.cluster_id = -1
            sphere.vote_weight = 0
        self._learned_count = self._learned_count + other._learned_count
        self._radius = self.radius or max(self._radius, other._radius)
        self._pool += other_spheres
        self._run_maintenance()

    def save(self, path: str | PathLike[str]) -> None:
        """Records must be made of JSON values, tuples, bytes and arrays. The distance is not saved."""
        clone = copy.copy(self)
        clone.distance = None
        write_model(clone, path)

    @classmethod
    def load(cls, path: str | PathLike[str], distance: DistanceFunction | None = None) -> Self:
        model = read_model(cls, path)
        if model._has_custom_distance != (distance is not None):
            raise InputError(f"distance must be the one that the saved model used, got {distance!r}")
        model.distance = distance
        return model

    def _learn_record(self, record: Any, weight: float, now: float) -> None:
        self._compute_distance(record, record)  # raises for an invalid record, before any state changes
        self._now = now
        if (
            self._learned_count >= self._next_maintenance_count
            or now - self._last_decay_time >= self._decay_clock.half_life_length
        ):
            self._run_maintenance()
        record = copy.copy(record)
        weight = weight * compute_decay_factor(
            self._last_decay_time - now, self._decay_clock.half_life_length
        )
        new_sphere = Sphere(record, [record], weight, now, self._next_id)
        sphere, distance = (
            self._find_nearest_sphere(record, self._spheres) if self._spheres else (new_sphere, math.inf)
        )
        self._learned_count += 1
        if distance <= self._radius:
            self._absorb_sphere(sphere, new_sphere)
            return
        self._allocate_id()
        self._pool.append(new_sphere)
        if len(self._pool) == MAX_POOL_SPHERES:
            self._flush_pool()

    def _allocate_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def _compute_distance(self, first: Any, second: Any) -> float:
        distance = float((self.distance or compute_mismatch_fraction)(first, second))
        if not 0 <= distance < math.inf:
            raise InputError(f"distance must return a finite number >= 0, got {distance}")
        return distance

    def _find_nearest_sphere(self, record: Any, spheres: list[Sphere]) -> tuple[Sphere, float]:
        distance, row = min(
            (self._compute_distance(record, sphere.medoid), row) for row, sphere in enumerate(spheres)
        )
        return spheres[row], distance

    def _compute_distance_matrix(self, records: list[Any]) -> Floats:
        distances = np.zeros((len(records), len(records)))
        for i, j in combinations(range(len(records)), 2):
            distances[i, j] = distances[j, i] = self._compute_distance(records[i], records[j])
        return distances

    def _absorb_sphere(self, sphere: Sphere, other: Sphere, update_medoid: bool = True) -> None:
        sphere.weight = sphere.weight + other.weight
        sphere.size = sphere.size + other.size
        sphere.last_seen_time = max(sphere.last_seen_time, other.last_seen_time)
        if other.vote_weight > sphere.vote_weight:
            sphere.cluster_id = other.cluster_id
            sphere.vote_weight = other.vote_weight
        if len(sphere.members) < MAX_SPHERE_MEMBERS or not sphere.size % MEMBER_SAMPLING_INTERVAL:
            sphere.members = [*sphere.members, *other.members][-MAX_SPHERE_MEMBERS:]
            if update_medoid:
                candidates = [sphere.medoid, *sphere.members]
                sphere.medoid = candidates[
                    int(self._compute_distance_matrix(candidates)[:, 1:].sum(axis=1).argmin())
                ]

    def _cover_spheres(
        self, spheres: list[Sphere], distances: Floats, radius: float, max_count: int
    ) -> tuple[list[Sphere], float]:
        """Merge spheres by batch FOREL, growing `radius` until `max_count` remain. Return both."""
        weights = [sphere.weight for sphere in spheres]
        min_distance = distances[distances > 0].min(initial=math.inf)
        while True:
            cover = forel(
                distances,
                radius=radius or min(min_distance / 2, 1),
                n_init=1,
                weights=weights,
                metric="precomputed",
            )
            if len(cover.details["medoids"]) <= max_count:
                break
            radius = float(max(radius * RADIUS_GROWTH_FACTOR, min_distance))
        medoids = [spheres[row].medoid for row in cover.details["medoids"]]
        sphere_by_label: dict[int, Sphere] = {}
        for sphere, label in zip(spheres, cover.details["spheres"].tolist(), strict=True):
            if sphere_by_label.setdefault(label, sphere) is not sphere:
                self._absorb_sphere(sphere_by_label[label], sphere, update_medoid=False)
            sphere_by_label[label].medoid = medoids[label]
        return list(sphere_by_label.values()), radius

    def _flush_pool(self) -> None:
        pool = self._pool
        self._pool = []
        if pool:
            distances = self._compute_distance_matrix([sphere.medoid for sphere in pool])
            sizes = np.array([sphere.size for sphere in pool])
            self._radius = self._radius or estimate_radius(distances, "precomputed", sizes)
            self._spheres += self._cover_spheres(pool, distances, self._radius, len(pool))[0]
        if len(self._spheres) > self.budget:
            distances = self._compute_distance_matrix([sphere.medoid for sphere in self._spheres])
            max_count = compute_retained_count(self.budget, self._k_range)
            self._spheres, radius = self._cover_spheres(self._spheres, distances, self._radius, max_count)
            self._radius = self.radius or radius
            self.overflows = self.overflows + 1

    def _decay_weights(self) -> None:
        decay_factor = (
            compute_decay_factor(self._now - self._last_decay_time, self._decay_clock.half_life_length)
            if self._learned_count
            else 1
        )
        self._last_decay_time = self._now
        expiry_time = compute_expiry_time(
            self._now, self._decay_clock.half_life_length, MICRO_CLUSTER_EXPIRY_HALF_LIVES
        )
        for spheres in self._spheres, self._pool:
            spheres[:] = [sphere for sphere in spheres if sphere.last_seen_time >= expiry_time]
            for sphere in spheres:
                sphere.weight = sphere.weight * decay_factor
                sphere.vote_weight = sphere.vote_weight * decay_factor

    def _run_maintenance(self) -> None:
        """Decay the weights, cover the pool, merge spheres within half a radius, and repartition."""
        self._decay_weights()
        self._flush_pool()
        self._next_maintenance_count = max(MAX_POOL_SPHERES, 2 * self._learned_count)
        if not self._spheres:
            return
        distances = self._compute_distance_matrix([sphere.medoid for sphere in self._spheres])
        if (distances <= self._radius / 2).sum() > len(distances):
            self._spheres = self._cover_spheres(self._spheres, distances, self._radius / 2, len(distances))[0]
            distances = self._compute_distance_matrix([sphere.medoid for sphere in self._spheres])
        table = MicroClusters.create_empty(len(distances), 0)
        for row, sphere in enumerate(self._spheres):
            table.weights[row] = sphere.weight
            table.sizes[row] = sphere.size
            table.cluster_ids[row] = sphere.cluster_id
            table.vote_weights[row] = sphere.vote_weight
            table.reserved_ids[row] = sphere.reserved_id
        link_threshold = compute_link_threshold(self._radius, not self.radius, float(distances.max()))
        labels = cluster_spheres(
            distances, "precomputed", table.weights, int(table.sizes.sum()), link_threshold, self._k_range
        )
        self._next_id = assign_cluster_ids(table, labels, self._next_id)
        for sphere, cluster_id, reserved_id in zip(
            self._spheres, table.cluster_ids.tolist(), table.reserved_ids.tolist(), strict=True
        ):
            sphere.cluster_id = cluster_id
            sphere.reserved_id = reserved_id
            sphere.vote_weight = sphere.weight

    @cached_property
    def _finalized_spheres(self) -> list[Sphere]:
        """Copies of the spheres after a final maintenance pass."""
        clone = copy.copy(self)
        clone._spheres, clone._pool = ([*map(copy.copy, spheres)] for spheres in (self._spheres, self._pool))
        clone._run_maintenance()
        return clone._spheres


def _extract_records(table: Any) -> list[Any]:
    return list(
        pa.table(table).to_pylist()
        if hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns")
        else table
    )
