"""Initial topic labels from unit vectors, by k-means and by ridge regression on known classes."""

import numpy as np

from stream_cluster.batch import kmeans
from stream_cluster.batch._k_selection import sample_weighted_rows
from stream_cluster.core.arrays import Float32s, Floats, Ints
from stream_cluster.core.labels import compact_labels, compute_group_modes
from stream_cluster.kernels.nearest import find_nearest_centers
from stream_cluster.kernels.sums import compute_cluster_means
from stream_cluster.kinds.documents.sparse import normalize_rows_float32
from stream_cluster.kinds.documents.topic_graph import TopicGraph, compute_centroids

MAX_KMEANS_ITERATIONS = 15
MIN_KMEANS_ROWS = 8000
ROWS_PER_TOPIC = 60
"""k-means runs on a subsample of max(MIN_KMEANS_ROWS, ROWS_PER_TOPIC * k) rows."""
RIDGE_PENALTY = 1.0
MIN_SEMI_SUPERVISED_RESTARTS = 3
"""The minimum number of k-means restarts in the search for topics outside the known classes."""


def compute_initial_labels(
    unit_vectors: Float32s, weights: Floats, known_classes: Ints, k: int, seed: int, n_init: int = 1
) -> Ints:
    """Return consecutive labels for `unit_vectors`, whose last rows have `known_classes`.

    Each class initializes one topic. The remaining topics are the k-means clusters farthest from every class
    mean.
    """
    if not len(known_classes):
        labels = find_nearest_centers(
            unit_vectors, _fit_kmeans_centers(unit_vectors, weights, k, seed, n_init)
        )[0]
        return np.unique(labels, return_inverse=True)[1]
    distinct_classes, known_classes = np.unique(known_classes, return_inverse=True)
    unlabeled_vectors, labeled_vectors = np.split(unit_vectors, [len(unit_vectors) - len(known_classes)])
    # Unlike nearest class means, ridge regression weights the axes that discriminate between classes.
    targets = labeled_vectors.T @ (np.eye(len(distinct_classes))[known_classes] - 1 / len(distinct_classes))
    coefficients = np.linalg.solve(
        labeled_vectors.T @ labeled_vectors + RIDGE_PENALTY * np.eye(unit_vectors.shape[1]), targets
    )
    labels = (unlabeled_vectors @ coefficients.astype(np.float32)).argmax(axis=1)
    if k > len(distinct_classes):
        class_means = normalize_rows_float32(
            compute_cluster_means(
                labeled_vectors, np.ones(len(known_classes)), known_classes, len(distinct_classes)
            )[0]
        )
        centers = _fit_kmeans_centers(
            unit_vectors, weights, k, seed, max(n_init, MIN_SEMI_SUPERVISED_RESTARTS)
        )
        class_distances = find_nearest_centers(normalize_rows_float32(centers), class_means)[1]
        class_distances[
            compute_group_modes(
                known_classes, find_nearest_centers(labeled_vectors, centers)[0], len(distinct_classes)
            )
        ] = 0
        kmeans_labels = find_nearest_centers(unlabeled_vectors, centers)[0]
        new_topic_mask = np.isin(kmeans_labels, np.argsort(-class_distances)[: k - len(distinct_classes)])
        labels[new_topic_mask] = len(distinct_classes) + kmeans_labels[new_topic_mask]
    return np.unique(np.append(labels, known_classes), return_inverse=True)[1]


def compute_smoothed_labels(
    graph: TopicGraph, unit_vectors: Float32s, k: int, seed: int, n_init: int
) -> Ints:
    """Return consecutive labels for `unit_vectors`, by k-means on the graph's nodes after smoothing."""
    node_vectors = unit_vectors[graph.rows]
    smoothed_vectors = graph.smooth_vectors(node_vectors, k)
    labels = compute_initial_labels(
        smoothed_vectors, graph.node_weights, np.empty(0, np.int64), k, seed, n_init
    )
    if len(labels) == len(unit_vectors):
        return labels
    centroids = compute_centroids(node_vectors, graph.node_weights, labels)
    return compact_labels(find_nearest_centers(unit_vectors, centroids)[0])


def _fit_kmeans_centers(unit_vectors: Float32s, weights: Floats, k: int, seed: int, n_init: int) -> Floats:
    sample_rows, sample_weights = sample_weighted_rows(
        weights, max(MIN_KMEANS_ROWS, ROWS_PER_TOPIC * k), np.random.default_rng(seed)
    )
    return kmeans(
        unit_vectors[sample_rows],
        k,
        n_init=n_init,
        max_iter=MAX_KMEANS_ITERATIONS,
        weights=sample_weights,
        seed=seed,
    ).centers
