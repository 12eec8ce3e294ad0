"""Partitions from the communities of the neighbor graph, which suit many dimensions."""

from collections.abc import Iterator

import numpy as np

from stream_cluster.batch.kmeans import kmeans
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.labels import compact_labels
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.selection.communities import WeightedGraph, compute_affinities, find_nested_communities
from stream_cluster.selection.neighbor_graph import NeighborGraph
from stream_cluster.selection.refinement import smooth_labels

RESOLUTIONS = (16.0, 6.0, 2.5, 1.0, 0.5, 0.2, 0.07)
"""Of the modularity, descending. A community's size is about inversely proportional to it."""
MAX_SPECTRAL_NODES = 600
"""The eigendecomposition takes cubic time."""
REGULARIZATION = 0.01
"""The weight of a complete graph that is added, so that a tiny component takes no eigenvector."""


class CommunityPath:
    """The communities of a neighbor graph at each of `RESOLUTIONS`, and their groupings into k clusters."""

    def __init__(self, graph: NeighborGraph, counts: Floats, seed: int) -> None:
        self.graph = graph
        self.counts = counts
        self.seed = seed
        # Uniform affinities are mixed in, since the nearest neighbors are often repeats of one measurement.
        affinities = compute_affinities(graph.neighbor_distances) + 1 / graph.neighbor_indices.shape[1]
        self.weighted_graph = WeightedGraph.from_neighbors(
            graph.neighbor_indices, affinities * graph.effective_counts[:, None]
        )
        self.layers = find_nested_communities(self.weighted_graph, RESOLUTIONS, seed)
        """Fine to coarse."""

    def iter_partitions(self, k: int) -> Iterator[Ints]:
        """Yield partitions of at most `k` clusters: by a spectral embedding, and by community size."""
        if finer_layers := [labels for labels in self.layers if k <= labels.max() + 1 <= MAX_SPECTRAL_NODES]:
            yield smooth_labels(self.graph, self._cluster_spectrally(finer_layers[0], k))
            yield retain_largest_clusters(self.graph, self.counts, finer_layers[-1], k)

    def _cluster_spectrally(self, labels: Ints, k: int) -> Ints:
        """Group the communities `labels` by k-means on the eigenvectors of their normalized adjacency."""
        contracted = self.weighted_graph.contract_nodes(labels)
        degrees = contracted.degrees
        adjacency = REGULARIZATION * np.outer(degrees, degrees) / degrees.sum()
        adjacency[contracted.sources, contracted.targets] += contracted.weights
        embedding = np.linalg.eigh(adjacency / np.sqrt(np.outer(degrees, degrees)))[1][:, -k:]
        embedding = embedding / (np.linalg.norm(embedding, axis=1, keepdims=True) + 1e-12)
        groups = kmeans(embedding, k, n_init=1 + 40 // k, weights=degrees, seed=self.seed).labels
        return compact_labels(groups[labels])


def retain_largest_clusters(graph: NeighborGraph, counts: Floats, labels: Ints, k: int) -> Ints:
    """Merge each cluster but the `k` heaviest into the one that has the point nearest to its mean."""
    means, cluster_weights = compute_cluster_means(graph.points, counts, labels, int(labels.max()) + 1)
    targets = np.arange(len(means))
    if len(dropped := np.argsort(-cluster_weights, kind="stable")[k:]):
        rows = np.flatnonzero(~np.isin(labels, dropped))
        targets[dropped] = labels[rows[find_nearest_centers(means[dropped], graph.points[rows])[0]]]
    return compact_labels(targets[labels])
