"""Cluster validity indices."""

from stream_cluster.validity.external import agreement
from stream_cluster.validity.fuzzy import partition_coefficient, partition_entropy
from stream_cluster.validity.indices import (
    all_indices,
    calinski_harabasz,
    davies_bouldin,
    dunn,
    silhouette,
    silhouette_samples,
)
from stream_cluster.validity.partition import UndefinedIndexError

__all__ = [
    "UndefinedIndexError",
    "agreement",
    "all_indices",
    "calinski_harabasz",
    "davies_bouldin",
    "dunn",
    "partition_coefficient",
    "partition_entropy",
    "silhouette",
    "silhouette_samples",
]
