"""`--no-noise` for any partition: what it leaves as noise goes to the nearest clustered micro-cluster."""

from dataclasses import replace

import numpy as np

from stream_cluster.core.points import NearestCluster, Partition, Summary


def remove_noise(partition: Partition, summary: Summary) -> Partition:
    """Return `partition` with a cluster for every micro-cluster, and a fallback for other records."""
    labels = partition.get_clusters(summary.ids)
    if not len(labels):
        return partition
    if labels.max() < 0:
        labels = np.zeros(len(labels), np.int64)
    # The heaviest is first, and so wins the tie for a document without known terms.
    rows = np.argsort(-summary.weights, kind="stable")
    rows = rows[labels[rows] >= 0]
    fallback = NearestCluster(summary.centres[rows], labels[rows])
    noise_rows = np.flatnonzero(labels < 0)
    labels[noise_rows] = fallback.find_clusters(summary.centres[noise_rows])
    clusters = partition.clusters.copy()
    summary_rows = summary.rows(partition.micro_cluster_ids)
    clusters[summary_rows >= 0] = labels[summary_rows[summary_rows >= 0]]
    return replace(partition, clusters=clusters, fallback=fallback)
