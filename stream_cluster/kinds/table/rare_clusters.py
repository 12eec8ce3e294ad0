"""Find clusters that are too rare for the sample, but that the micro-clusters still represent."""

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.kernels.pairwise import compute_distance_matrix
from stream_cluster.kernels.union_find import label_components

MIN_CLUSTER_WEIGHT = 20
"""A lighter group remains noise."""
MIN_ISOLATION_RATIO = 3
"""A rare cluster is at least this many times its own radius away from every other micro-cluster."""


def find_rare_clusters(
    centers: Matrix, weights: Floats, spreads: Floats, labels: Ints, typical_radius: float
) -> Ints:
    """Return a rare-cluster index for each micro-cluster, or -1.

    Rare clusters are the heavy, isolated connected components of the micro-clusters whose label is -1.
    Two of those are adjacent within twice the sum of their deviations, or twice `typical_radius`.
    """
    rare_labels = np.full(len(labels), -1)
    outliers = np.flatnonzero(labels < 0)
    if weights[outliers].sum() < MIN_CLUSTER_WEIGHT:
        return rare_labels
    distances = compute_distance_matrix(centers[outliers], centers)
    deviations = np.sqrt(spreads[outliers])
    adjacency = distances[:, outliers] <= 2 * np.maximum(deviations[:, None] + deviations, typical_radius)
    components = label_components(len(outliers), *np.nonzero(adjacency))
    for component in np.flatnonzero(np.bincount(components, weights[outliers]) >= MIN_CLUSTER_WEIGHT):
        members = outliers[components == component]
        mean = np.average(centers[members], axis=0, weights=weights[members])
        squared_distances = ((centers[members] - mean) ** 2).sum(axis=1) + spreads[members]
        radius = np.sqrt(np.average(squared_distances, weights=weights[members]))
        separation = np.delete(distances[components == component], members, axis=1).min(initial=np.inf)
        if separation > MIN_ISOLATION_RATIO * radius:
            rare_labels[members] = rare_labels.max() + 1
    return rare_labels
