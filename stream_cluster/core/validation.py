"""Validation and conversion of the arguments of models, batch algorithms and indices."""

import math
from bisect import bisect_right
from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.option_values import KRange, parse_k_range, parse_positive_int

MAX_ABS_VALUE = 1e150
"""Keeps squares within the range of float64."""
MAX_MICRO_CLUSTERS = 100_000
"""Merging a full table takes time quadratic in its size."""
DEFAULT_K_RANGE = KRange(2, 20)
METRICS = ("euclidean", "manhattan", "cosine", "precomputed")

KSpec = int | tuple[int, int] | None
"""A cluster count, an inclusive (min, max) range, or None for automatic selection."""

_DISTANCE_TOLERANCE = 1e-6
"""Rounding error allowed in precomputed distances, relative to the largest."""
_SYMMETRY_BLOCK_ROWS = 256
"""Bounds the temporary arrays of the symmetry check."""
_MIN_RELATIVE_WEIGHT = 1e-100
_MIN_CHECKED_BYTES = 2**27
"""Smaller allocations skip the memory check, which imports psutil."""
_USABLE_MEMORY_FRACTION = 0.9
_CGROUP_MEMORY_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def as_matrix(X: ArrayLike) -> Matrix:
    """Return `X` as a finite, C-ordered matrix in float32 (if given) or float64. A 1-D `X` is one column."""
    try:
        array = np.asarray(X)
        if array.dtype.kind in "cmM":
            raise TypeError(f"{array.dtype} is not a real number")
        points = np.require(array, np.float32 if array.dtype == np.float32 else np.float64, ["C", "W"])
    except (TypeError, ValueError) as error:
        raise InputError(f"X must be a dense table of numbers: {error}") from None
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 or not points.size:
        raise InputError(f"X must be a table with rows and columns, got shape {array.shape}")
    if not float(np.vdot(points, points)) < MAX_ABS_VALUE:
        invalid_indices = np.argwhere(~(np.abs(points) < np.float64(MAX_ABS_VALUE)))
        if len(invalid_indices):
            row, column = invalid_indices[0]
            raise InputError(
                f"X must hold finite numbers of magnitude < {MAX_ABS_VALUE:g}, "
                f"but row {row}, column {column} is {points[row, column]}"
            )
    return points


def as_points(X: ArrayLike, metric: str = "euclidean") -> Floats:
    """Return `X` as a float64 matrix, which for the metric "precomputed" must be a distance matrix."""
    require_metric(metric)
    points = np.asarray(as_matrix(X), np.float64)
    if metric != "precomputed":
        return points
    if points.shape[0] != points.shape[1]:
        raise InputError(f"precomputed distances must be a square matrix, got shape {points.shape}")
    tolerance = _DISTANCE_TOLERANCE * points.max()
    is_asymmetric = any(
        np.abs(points[row : row + _SYMMETRY_BLOCK_ROWS] - points[:, row : row + _SYMMETRY_BLOCK_ROWS].T).max()
        > tolerance
        for row in range(0, len(points), _SYMMETRY_BLOCK_ROWS)
    )
    if is_asymmetric or points.min() < 0 or points.diagonal().max() > tolerance:
        raise InputError("precomputed distances must be symmetric, non-negative, and 0 on the diagonal")
    return points


def as_vector(values: ArrayLike, row_count: int, name: str) -> Floats:
    """Return the argument `name` as a float64 array of shape (row_count,)."""
    try:
        vector = np.require(values, np.float64, ["C", "W", "E"])
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}") from None
    if vector.shape != (row_count,):
        raise InputError(
            f"{name} must have one value per row: there are {row_count} rows, got shape {vector.shape}"
        )
    return vector


def as_non_negative_vector(values: ArrayLike, row_count: int, name: str) -> Floats:
    vector = as_vector(values, row_count, name)
    if row_count and not 0 <= vector.min() <= vector.max() < math.inf:
        index = int(np.argmin((vector >= 0) & (vector < math.inf)))
        raise InputError(f"{name} must be finite and not negative, got {vector[index]} at index {index}")
    return vector


def as_weights(weights: ArrayLike | None, row_count: int) -> Floats:
    """Return non-negative weights that are not all zero; ones by default."""
    if weights is None:
        return np.ones(row_count)
    vector = as_non_negative_vector(weights, row_count, "weights")
    if row_count and not vector.any():
        raise InputError("weights must include a value above zero, but every weight is 0")
    return vector


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate, within its cgroup's limit."""
    import psutil

    limit = _CGROUP_MEMORY_LIMIT_PATH.read_text().strip() if _CGROUP_MEMORY_LIMIT_PATH.exists() else ""
    available_bytes = int(psutil.virtual_memory().available)
    return (
        min(available_bytes, int(limit) - int(psutil.Process().memory_info().rss))
        if limit.isdigit()
        else available_bytes
    )


def require_memory(operation: str, row_count: int, estimate_bytes: Callable[[int], float]) -> None:
    """Raise `InputError` unless `estimate_bytes(row_count)` bytes are available."""
    if estimate_bytes(row_count) < _MIN_CHECKED_BYTES or estimate_bytes(row_count) <= (
        available_bytes := _USABLE_MEMORY_FRACTION * get_available_memory()
    ):
        return
    max_row_count = bisect_right(range(1, row_count), available_bytes, key=estimate_bytes)
    raise InputError(
        f"{operation} on {row_count:,} points needs {estimate_bytes(row_count) / 1e9:,.1f} GB of memory and "
        f"{available_bytes / 1e9:,.1f} GB is free; {max_row_count:,} points would fit"
    )


def validate_weighted_points(
    X: ArrayLike, weights: ArrayLike | None, metric: str = "euclidean"
) -> tuple[Floats, Floats]:
    points = as_points(X, metric)
    return points, as_positive_weights(weights, len(points))


def as_positive_weights(weights: ArrayLike | None, row_count: int) -> Floats:
    """Return `as_weights` with zeros raised to a negligible value, so that every weighted mean is defined."""
    vector = as_weights(weights, row_count)
    return vector if weights is None else np.maximum(vector, vector.max() * _MIN_RELATIVE_WEIGHT)


def validate_spreads(spreads: ArrayLike | None, row_count: int) -> Floats:
    return np.zeros(row_count) if spreads is None else as_non_negative_vector(spreads, row_count, "spreads")


def resolve_k_range(k: KSpec, row_count: int, default_range: KRange = DEFAULT_K_RANGE) -> KRange:
    """Return the range of cluster counts to search, capped at `row_count`."""
    try:
        low, high = default_range if k is None else parse_k_range(k)
    except ValueError:
        raise SettingsError(
            f"k must be a whole number from 1, or a (min, max) pair of them, got {k!r}"
        ) from None
    return KRange(min(low, row_count), min(high, row_count))


def require_at_least(minimum: int, **values: Any) -> None:
    for name, value in values.items():
        if not isinstance(value, Integral) or int(value) < minimum:
            raise SettingsError(f"{name} must be an integer >= {minimum}, got {value!r}")


def require_above(bound: float, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not bound < value < np.inf:
            raise SettingsError(f"{name} must be a finite number > {bound:g}, got {value!r}")


def require_non_negative(**values: float) -> None:
    for name, value in values.items():
        if not value >= 0:
            raise SettingsError(f"{name} must be a number >= 0, got {value!r}")


def require_one_of(choices: Any, **values: str) -> None:
    for name, value in values.items():
        if value not in choices:
            raise SettingsError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def create_rng(seed: int) -> np.random.Generator:
    require_at_least(0, seed=seed)
    return np.random.default_rng(seed)


def count_known_classes(known: ArrayLike | None) -> int:
    """Return the number of classes in the partial labels `known`, where -1 means unlabeled."""
    if known is None:
        return 0
    classes = np.asarray(known)
    distinct_classes = np.unique(classes[classes >= 0]) if classes.dtype.kind in "iu" else None
    if distinct_classes is None or distinct_classes.max(initial=0) > max(0, len(distinct_classes) - 1):
        raise InputError(
            "known must hold integer classes numbered from 0 without a gap, and -1 for unlabeled rows, "
            f"got {classes.dtype if distinct_classes is None else distinct_classes}"
        )
    return len(distinct_classes)


def validate_known_labels(known: ArrayLike | None, row_count: int, k: int) -> Ints | None:
    """Return the partial labels as int64, or None if no row is labeled."""
    if known is not None and np.shape(known) != (row_count,):
        raise InputError(
            f"known must have one value for each of the {row_count} rows, got shape {np.shape(known)}"
        )
    if (class_count := count_known_classes(known)) > k:
        raise InputError(f"k must be at least the {class_count} known classes, got {k}")
    return np.asarray(known, np.int64) if class_count else None


def parse_argument[Value](name: str, value: Any, parse: Callable[[Any], Value]) -> Value:
    """Apply an option parser from `settings` to the argument `name`. A failure is a `SettingsError`."""
    try:
        return parse(value)
    except (ValueError, TypeError) as error:
        raise SettingsError(f"{name}={value!r}: {error}") from None


def parse_table_size(value: Any) -> int:
    if parse_positive_int(value) > MAX_MICRO_CLUSTERS:
        raise ValueError(f"a model holds at most {MAX_MICRO_CLUSTERS:,} micro-clusters")
    return parse_positive_int(value)


def parse_n_clusters(n_clusters: Any, budget: int) -> KRange | None:
    k = None if n_clusters is None else parse_argument("n_clusters", n_clusters, parse_k_range)
    if k and k.low > budget:
        raise SettingsError(f"budget must be >= n_clusters ({k.low}), got {budget}")
    return k


def parse_weights(values: Any, row_count: int) -> Floats:
    """Return the weights of one batch of a stream, which may all be zero."""
    return as_non_negative_vector(values, row_count, "weights")


def require_metric(metric: str, allowed: tuple[str, ...] = METRICS, algorithm_name: str = "") -> None:
    if metric not in allowed:
        reason = f": {algorithm_name} takes no other" if algorithm_name else ""
        raise SettingsError(f"metric must be one of {', '.join(allowed)}, got {metric!r}{reason}")
