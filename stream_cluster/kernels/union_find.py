"""Union-find with path halving, for connected components and linkage matrices."""

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.kernels.jit import inline, kernel


@inline
def find_root(parents: Ints, member: int) -> int:
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


def label_components(point_count: int, first: Ints, second: Ints) -> Ints:
    """Label the connected components of the edges (first[i], second[i]), in order of appearance."""
    labels = np.arange(point_count)
    _label_roots(labels, np.ascontiguousarray(first, np.int64), np.ascontiguousarray(second, np.int64))
    return labels


@kernel
def _label_roots(parents: Ints, first: Ints, second: Ints) -> None:
    for edge in range(len(first)):
        a = find_root(parents, first[edge])
        b = find_root(parents, second[edge])
        parents[max(a, b)] = min(a, b)
    # A parent comes before its child, so it has its label by then.
    component_count = 0
    for member in range(len(parents)):
        if parents[member] == member:
            parents[member] = component_count
            component_count += 1
        else:
            parents[member] = parents[parents[member]]


def build_linkage_matrix(point_count: int, first: Ints, second: Ints, heights: Floats) -> Floats:
    """Return SciPy's linkage matrix for the merges of the clusters of points `first[i]` and `second[i]`."""
    tree = np.empty((len(first), 4))
    tree[:, 2] = heights
    _fill_linkage_matrix(np.arange(point_count + len(first)), point_count, first, second, tree)
    return tree


@kernel
def _fill_linkage_matrix(parents: Ints, point_count: int, first: Ints, second: Ints, tree: Floats) -> None:
    for step in range(len(first)):
        a = find_root(parents, first[step])
        b = find_root(parents, second[step])
        parents[a] = parents[b] = point_count + step
        tree[step, 0] = min(a, b)
        tree[step, 1] = max(a, b)
        tree[step, 3] = (1.0 if a < point_count else tree[a - point_count, 3]) + (
            1.0 if b < point_count else tree[b - point_count, 3]
        )
