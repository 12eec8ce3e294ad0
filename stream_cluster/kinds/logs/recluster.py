"""Recluster templates at a snapshot: merge covered templates, and group them into families under `k`."""

import copy
from dataclasses import dataclass

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.core.points import ModelIdPartition, Partition
from stream_cluster.kinds.logs.distance import Template
from stream_cluster.kinds.logs.lexicon import FUNCTION_WORDS
from stream_cluster.kinds.logs.points import LogPoints, TemplateSummary
from stream_cluster.kinds.logs.spheres import TemplateSpheres
from stream_cluster.kinds.recluster import Reclusterer, ReclusterResult
from stream_cluster.option_values import KRange

MAX_FAMILY_SEED_TEMPLATES = 1500
"""Bounds the quadratic cost of linkage. Less frequent templates join the family of the nearest seed."""
FAMILY_DIMENSION_COUNT = 512
UNSHARED_WORD_WEIGHT = 0.3
"""A word that occurs in only one template is no evidence of similarity."""


@dataclass
class TemplateReclusterer(Reclusterer[LogPoints, TemplateSummary]):
    """Proposes one cluster per template, or at most `k.high` families of templates."""

    k: KRange | None

    def propose_partition(self) -> ReclusterResult:
        summary = self.snapshot_input.summary
        model_spheres = summary.spheres
        spheres = TemplateSpheres(
            model_spheres.radius,
            model_spheres.protected_words,
            copy.copy(model_spheres.template_texts),
            copy.copy(model_spheres.variant_counts),
        )
        merge_targets = np.array(spheres.merge_covered_spheres(summary.sizes.tolist()), np.int64)
        active_rows = np.flatnonzero((merge_targets == np.arange(len(merge_targets))) & (summary.groups >= 0))
        if self.k and len(active_rows) > self.k.high:
            families = np.full(len(merge_targets), -1)
            families[active_rows] = _cluster_families(
                [spheres.template_texts[row] for row in active_rows], summary.weights[active_rows], self.k
            )
            return ReclusterResult(
                Partition(summary.ids, families[merge_targets]),
                "families",
                "Templates that share rare words.",
            )
        if self.k:
            cluster_indices = np.where(summary.groups >= 0, np.searchsorted(active_rows, merge_targets), -1)
            return ReclusterResult(
                Partition(summary.ids, cluster_indices), "families", "There are no more templates than k."
            )
        clusters = summary.groups[merge_targets]
        merged_ids, target_ids = summary.aliases.T
        ids = np.append(summary.ids, merged_ids)
        order = np.argsort(ids)
        partition = ModelIdPartition(
            ids[order], np.append(clusters, clusters[summary.rows(target_ids)])[order]
        )
        return ReclusterResult(partition, "templates", "Each cluster is one template.")


def _cluster_families(texts: list[str], weights: Floats, k: KRange) -> Ints:
    """Return the family of each template, by Ward linkage of the templates with the highest `weights`."""
    from stream_cluster.batch.dendrogram import cut, largest_gap
    from stream_cluster.batch.linkage import linkage
    from stream_cluster.kernels.nearest import find_nearest_centers

    vectors = _compute_idf_vectors(texts)
    seeds = np.argsort(-weights, kind="stable")[: max(MAX_FAMILY_SEED_TEMPLATES, k.high + 1)]
    dendrogram = linkage(vectors[seeds], "ward")
    labels = cut(dendrogram, k.high if k.low == k.high else largest_gap(dendrogram, k.low, k.high))
    families: Ints = labels[find_nearest_centers(vectors, vectors[seeds])[0]]
    families[seeds] = labels
    return families


def _compute_idf_vectors(texts: list[str]) -> Matrix:
    """Return a unit vector of inverse document frequencies for each template, without function words."""
    words = [
        sorted({word.lower() for word in Template.from_text(text).words} - FUNCTION_WORDS) for text in texts
    ]
    rows = np.repeat(np.arange(len(words)), list(map(len, words)))
    _, codes, counts = np.unique(
        [word for template_words in words for word in template_words], return_inverse=True, return_counts=True
    )
    idf_weights = np.log1p(len(texts) / counts) * np.where(counts > 1, 1, UNSHARED_WORD_WEIGHT)
    vectors = np.zeros((len(texts), FAMILY_DIMENSION_COUNT))
    np.add.at(
        vectors,
        (rows, np.argsort(np.argsort(-counts, kind="stable"))[codes] % FAMILY_DIMENSION_COUNT),
        idf_weights[codes],
    )
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))
