"""Initial centers for k-means and its variants: from a named seeding, given centers, or known labels."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.batch._seeding import DETERMINISTIC_SEEDINGS, SEEDING_FUNCTIONS
from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.core.validation import as_points, create_rng, require_at_least, require_one_of
from stream_cluster.errors import InputError
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.sums import compute_cluster_means

InitSpec = str | ArrayLike


def iter_initial_centers(
    points: Matrix,
    weights: Floats,
    k: int,
    init: InitSpec,
    n_init: int,
    seed: int,
    known_labels: Ints | None = None,
) -> Iterator[Floats]:
    """Yield the centers (k, d) of each restart. The means of the known classes come first."""
    require_at_least(1, k=k, n_init=n_init)
    if not isinstance(init, str):
        centers = as_points(init)
        if centers.shape != (k, points.shape[1]):
            raise InputError(f"init must have the shape {(k, points.shape[1])}, got {centers.shape}")
        yield centers.copy()
        return
    name = _normalize_seeding_name(init)
    rng = create_rng(seed)
    k = min(k, len(points))
    class_means = np.empty((0, points.shape[1]))
    if known_labels is not None:
        is_known = known_labels >= 0
        class_means = compute_cluster_means(
            points[is_known], weights[is_known], known_labels[is_known], int(known_labels.max()) + 1
        )[0]
    if len(class_means) == k:
        yield class_means
        return
    for _ in range(1 if name in DETERMINISTIC_SEEDINGS else n_init):
        seeds = SEEDING_FUNCTIONS[name](points, weights, k, rng)
        for mean in class_means[: len(seeds)]:
            seeds = np.delete(seeds, find_nearest_centers(mean[None], seeds)[0][0], axis=0)
        yield np.concatenate([class_means, seeds])


def _normalize_seeding_name(name: str) -> str:
    """Return the seeding's canonical name, ignoring case and separators. "random" is scikit-learn's Forgy."""
    canonical_names = {seeding.replace("-", ""): seeding for seeding in SEEDING_FUNCTIONS} | {
        "random": "forgy"
    }
    canonical_name = canonical_names.get(re.sub("[-_ ]", "", name.lower()), name)
    require_one_of(SEEDING_FUNCTIONS, init=canonical_name)
    return canonical_name
