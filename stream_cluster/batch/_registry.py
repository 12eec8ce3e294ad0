"""The registry of batch algorithms by name.

To add one, write `batch/NAME.py` with a function `NAME` decorated with `@algorithm`. It takes the points
first, then any of `SHARED_OPTIONS` as keywords. If its `k` has no default, it always receives an integer.
"""

import inspect
import pkgutil
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._result import Result
from stream_cluster.core.validation import (
    DEFAULT_K_RANGE,
    KSpec,
    count_known_classes,
    resolve_k_range,
    validate_weighted_points,
)
from stream_cluster.errors import SettingsError
from stream_cluster.kernels.metrics import normalize_rows
from stream_cluster.option_values import KRange
from stream_cluster.settings import format_suggestion, get_flag_name

SHARED_OPTIONS = ("k", "weights", "spreads", "known", "metric", "linkage", "radius", "seed")
LINKAGES = ("single", "complete", "average", "centroid", "ward", "flexible")
"""Each is also a name for "agglomerative" with that linkage."""

_algorithms: dict[str, Callable[..., Result]] = {}


def algorithm[Algorithm: Callable[..., Result]](function: Algorithm) -> Algorithm:
    """Register `function` under its name, for `sc.batch.NAME` and `--recluster NAME`."""
    _algorithms[function.__name__] = function
    return function


def _list_modules() -> list[str]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return [module.name for module in modules if not module.name.startswith("_")]


def names() -> list[str]:
    """Return the names of all algorithms, followed by `LINKAGES`. This imports every algorithm."""
    for module in _list_modules():
        import_module(f"{__package__}.{module}")
    return [*sorted(_algorithms), *LINKAGES]


def get_algorithm(name: str) -> Callable[..., Result]:
    module = "agglomerative" if name in LINKAGES else name.replace("-", "_")
    if module not in _algorithms and module in _list_modules():
        import_module(f"{__package__}.{module}")
    if module not in _algorithms:
        choices = ["auto", "none", *names()]
        raise SettingsError(
            f"--recluster {name!r}: choose from {', '.join(choices)}{format_suggestion(name, choices)}"
        )
    return _algorithms[module]


def options_of(name: str) -> set[str]:
    """Return the subset of `SHARED_OPTIONS` that the algorithm `name` accepts."""
    supported_options = set(SHARED_OPTIONS) & set(inspect.signature(get_algorithm(name)).parameters)
    return supported_options - {"linkage"} if name in LINKAGES else supported_options


def recluster(
    name: str,
    points: ArrayLike,
    k: KSpec = None,
    *,
    weights: ArrayLike | None = None,
    spreads: ArrayLike | None = None,
    known: ArrayLike | None = None,
    metric: str = "euclidean",
    linkage: str | None = None,
    radius: float | None = None,
    seed: int = 0,
) -> Result:
    """Run the algorithm `name` and return its `Result`.

    points : array (n, d), or (n, n) if `metric` is "precomputed".
    k : int, (min, max) or None (default: the algorithm's range). A range is searched by the silhouette if the
        algorithm has no criterion of its own.
    weights : array (n,), default 1.
    spreads : array (n,), default 0. The mean squared distance within each micro-cluster.
    known : int array (n,), default None. Classes from 0, and -1 for unknown. Cluster i is class i.
    metric : default "euclidean". With "cosine", Euclidean-only algorithms get unit vectors.
    linkage, radius : default None. Passed to the algorithm.
    seed : int, default 0.

    Raises `SettingsError` if the algorithm does not support a given `k`, `known`, `linkage`, `radius` or
    `metric`.
    """
    function = get_algorithm(name)
    supported_options = options_of(name)
    arguments: dict[str, Any] = {"k": k, "known": known, "linkage": linkage, "radius": radius}
    for option, value in arguments.items():
        if value is not None and option not in supported_options:
            raise SettingsError(f"--recluster {name} cannot use {get_flag_name(option)}")
    point_array, point_weights = validate_weighted_points(points, weights, metric)
    if name in LINKAGES:
        arguments["linkage"] = name
        supported_options = supported_options | {"linkage"}
    if "metric" not in supported_options or (
        "linkage" in supported_options and arguments["linkage"] in (None, "ward", "centroid")
    ):
        if metric == "cosine":
            point_array = np.asarray(normalize_rows(point_array), np.float64)
            metric = "euclidean"
            spreads = None
        elif metric != "euclidean" and "metric" not in supported_options:
            raise SettingsError(f"--recluster {name} needs Euclidean distances, not --metric {metric}")
    arguments |= {"weights": point_weights, "spreads": spreads, "metric": metric, "seed": seed}
    options = {option: arguments[option] for option in supported_options if arguments[option] is not None}
    if "k" not in supported_options or inspect.signature(function).parameters["k"].default is None:
        return function(point_array, **options)

    from stream_cluster.batch._k_selection import select_by_silhouette

    class_count = count_known_classes(known)
    low, high = resolve_k_range(
        k,
        len(point_array),
        KRange(max(DEFAULT_K_RANGE.low, class_count), max(DEFAULT_K_RANGE.high, 2 * class_count)),
    )
    k_values = range(min(max(low, class_count), high), high + 1)
    return select_by_silhouette(
        (function(point_array, **options | {"k": n}) for n in k_values),
        point_array,
        point_weights,
        metric,
        seed,
    )
