"""Agglomerative hierarchies, as SciPy's linkage matrix."""

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._delta_band import DEFAULT_BAND_SIZE, merge_in_bands
from stream_cluster.batch._lance_williams import (
    DEFAULT_BETA,
    LinkageMethod,
    compute_min_growth_ratio,
    get_coefficients,
    linkage_properties,
)
from stream_cluster.batch._linkage_state import create_linkage_state, get_merges
from stream_cluster.batch._nn_chain import merge_along_chains
from stream_cluster.core.arrays import Floats, select_rows
from stream_cluster.core.validation import require_at_least, require_metric, validate_weighted_points
from stream_cluster.errors import SettingsError
from stream_cluster.kernels.spanning_tree import build_spanning_tree
from stream_cluster.kernels.union_find import build_linkage_matrix


def linkage(
    X: ArrayLike,
    method: LinkageMethod = "ward",
    weights: ArrayLike | None = None,
    beta: float = DEFAULT_BETA,
    *,
    metric: str = "euclidean",
    until: int = 1,
    band: int | None = None,
) -> Floats:
    """Agglomerative hierarchy by the Lance-Williams formula.

    X : array (n, d), or distances (n, n) if `metric` is "precomputed".
    method : "single", "complete", "average", "centroid", "ward" (default), "flexible", or the coefficients
        (alpha_u, alpha_v, beta, gamma).
    weights : array (n,), default 1.
    beta : float in [-1, 1), default -0.25. For the flexible linkage only.
    metric : "euclidean" (default), "manhattan", "cosine" or "precomputed".
    until : stop at this many clusters, default 1.
    band : clusters admitted by each increase of δ in the δ-band algorithm. It affects only the speed. By
        default, Ward, average and complete linkage use nearest-neighbor chains instead. Single linkage always
        uses the spanning tree.

    Returns SciPy's linkage matrix (n - until, 4): two cluster indices, the height, and the row count.

    >>> linkage([0, 2, 5, 6], "flexible")[:, 2].tolist()
    [1.0, 2.0, 6.21875]
    """
    coefficients = get_coefficients(method, beta)
    require_at_least(1, until=until, band=1 if band is None else band)
    if coefficients.is_centroid_based:
        require_metric(metric, ("euclidean", "precomputed"), f"{method} linkage needs Euclid, so it")
    if compute_min_growth_ratio(coefficients) < 0:
        raise SettingsError(f"method={method!r} can make a distance negative")
    points, point_weights = validate_weighted_points(X, weights, metric)
    merge_count = max(0, len(points) - until)
    if coefficients == get_coefficients("single"):
        return build_linkage_matrix(
            len(points), *select_rows(build_spanning_tree(points, metric), slice(merge_count))
        )
    use_chains = band is None and isinstance(method, str) and method in ("ward", "average", "complete")
    # Squaring preserves the maximum, so complete linkage can avoid the square roots.
    squared = coefficients.is_centroid_based or (
        coefficients == get_coefficients("complete") and metric == "euclidean"
    )
    state = create_linkage_state(points, point_weights, metric, coefficients, squared)
    if use_chains:
        merge_along_chains(state, points.shape[1] * (metric != "precomputed"))
    else:
        merge_in_bands(state, merge_count, int(band or DEFAULT_BAND_SIZE))
    first, second, heights = get_merges(state, points, point_weights)
    order = np.argsort(heights, kind="stable")[:merge_count] if use_chains else np.arange(merge_count)
    heights = np.sqrt(heights[order]) if squared else heights[order]
    if linkage_properties(method, beta).monotone:
        heights = np.maximum.accumulate(heights)  # rounding could invert tied merges
    return build_linkage_matrix(len(points), first[order], second[order], heights)
