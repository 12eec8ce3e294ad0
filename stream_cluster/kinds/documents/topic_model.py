"""Topics of terms: truncated SVD, graph communities or k-means, then the information bottleneck."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_cluster.core.arrays import Ints
from stream_cluster.kinds.documents import topic_count
from stream_cluster.kinds.documents.corpus import Corpus
from stream_cluster.kinds.documents.seeding import compute_initial_labels, compute_smoothed_labels
from stream_cluster.kinds.documents.spectral import NormalizedTfidf, SpectralEmbedding, TermProjector
from stream_cluster.kinds.documents.topic_count import TopicCountEstimate
from stream_cluster.kinds.documents.topic_graph import MAX_TOPIC_COUNT, TopicGraph
from stream_cluster.kinds.documents.topic_refinement import refine_topics, split_late_topics
from stream_cluster.option_values import KRange
from stream_cluster.settings import ModelConfig

INITIAL_AXIS_COUNT = 48
MIN_AXIS_COUNT = 16
MAX_AXIS_COUNT = 160
"""k-means uses 2k axes, clipped to these bounds."""
MIN_TOPIC_EIGENVALUE_RATIO = 0.5
"""If the last eigenvalue is above this fraction of the second, topics outnumber the axes."""
EXAMPLES_PER_AXIS = 5
"""The number of labeled documents per axis of the ridge classifier."""
MIN_GRAPH_NODES = 4000
NODES_PER_TOPIC = 40
MAX_GRAPH_NODES = 32_768
MIN_TOPICALITY_ROWS = 200
"""A smaller corpus cannot tell which terms are topical."""
MAX_BOTTLENECK_ITERATIONS = 5
INITIAL_BOTTLENECK_ITERATIONS = 2
"""Applied to each initialization before it is compared with another."""
INITIALIZATION_COUNT = 3
"""The number of initializations that are combined in a first snapshot."""
MAX_MULTI_START_PROBLEM_SIZE = 6e5
"""Restarts run only if n_rows * k is below this, which bounds their cost."""
MAX_COMBINED_TOPICS = 300
"""Labelings with more topics are not combined, since each step needs dense term sums."""
STABILITY_WEIGHT = 1.5
"""A new topic replaces one of the previous snapshot only if its gain is this many times larger."""
EIGENGAP_INITIALIZATION_COUNT = 5
"""The number of k-means restarts when the eigengap determines k."""


@dataclass(frozen=True)
class TopicModel:
    """A corpus with its spectral embedding. What only some snapshots need is computed on demand."""

    config: ModelConfig
    corpus: Corpus
    tfidf: NormalizedTfidf
    spectral_embedding: SpectralEmbedding

    @classmethod
    def from_corpus(cls, corpus: Corpus, config: ModelConfig, k: int) -> TopicModel:
        """Embed `corpus` with enough axes for `k` topics, or for as many as its eigenvalues indicate."""
        rng = np.random.default_rng(config.seed)
        tfidf = NormalizedTfidf.from_term_frequencies(
            corpus.rows, corpus.deduplicated_weights, corpus.vocabulary.idf
        )
        known_axis_count = min(len(corpus.known_classes) // EXAMPLES_PER_AXIS, MAX_AXIS_COUNT)
        axis_count = max(INITIAL_AXIS_COUNT, _compute_axis_count(k), known_axis_count)
        embedding = tfidf.compute_spectral_embedding(config.svd + 1 if config.svd else axis_count, rng)
        if not (config.svd or config.k or axis_count == MAX_AXIS_COUNT) and _has_flat_spectrum(embedding):
            embedding = tfidf.compute_spectral_embedding(MAX_AXIS_COUNT, rng)
        if corpus.rows.row_count >= MIN_TOPICALITY_ROWS:
            corpus = corpus.with_topicality(embedding.compute_topicality(corpus.rows))
        return cls(config, corpus, tfidf, embedding)

    def create_projector(self, axis_count: int | None = None) -> TermProjector:
        embedding = self.spectral_embedding
        axes = embedding.select_axes(axis_count or self.config.svd)
        return TermProjector(
            self.corpus.vocabulary, self.tfidf.term_weights, embedding.axes, axes.start, axes.stop
        )

    @cached_property
    def graph(self) -> TopicGraph:
        embedding = self.spectral_embedding
        if self.config.k:
            expected_k = self.config.k.high
        else:
            expected_k = MAX_TOPIC_COUNT if _has_flat_spectrum(embedding) else len(embedding.eigenvalues)
        node_count = min(max(NODES_PER_TOPIC * expected_k, MIN_GRAPH_NODES), MAX_GRAPH_NODES)
        unit_vectors = embedding.compute_unit_vectors(self.config.svd)
        return TopicGraph.from_vectors(
            unit_vectors, self.corpus.deduplicated_weights, node_count, self.config.seed
        )

    @cached_property
    def eigengap(self) -> int:
        return topic_count.find_eigengap(self.spectral_embedding.eigenvalues, self.corpus.rows.row_count)

    @cached_property
    def eigengap_labels(self) -> Ints:
        """Axes after the eigengap are noise, and topics this well separated need no further refinement."""
        return self._initialize_labels(self.eigengap - 1, self.eigengap, EIGENGAP_INITIALIZATION_COUNT)

    @cached_property
    def has_topics_after_eigengap(self) -> bool:
        eigenvalues = self.spectral_embedding.eigenvalues
        return topic_count.has_subtopics(self.tfidf, eigenvalues, self.eigengap_labels, self.config.seed)

    def is_divisible(self, k: int) -> bool:
        """Return whether `k` topics may have subtopics, as far as the eigenvalues tell."""
        if self.corpus.rows.row_count < topic_count.MIN_NULL_MODEL_ROWS or (k == 1 and not self.config.k):
            return False
        return not self.eigengap or k < self.eigengap or self.has_topics_after_eigengap

    def resolve_topic_count(self) -> TopicCountEstimate:
        return topic_count.resolve_topic_count(
            self.config.k, self.corpus.known_classes, self._estimate_topic_count
        )

    def _estimate_topic_count(self) -> TopicCountEstimate:
        eigenvalues = self.spectral_embedding.eigenvalues
        low, high = self.config.k or (2, MAX_TOPIC_COUNT)
        if 0 < self.eigengap <= high and not self.has_topics_after_eigengap:
            return TopicCountEstimate(
                self.eigengap, f"The largest eigengap follows eigenvalue {self.eigengap}."
            )
        if self.corpus.rows.row_count < topic_count.MIN_NULL_MODEL_ROWS:
            k = int((eigenvalues > topic_count.MIN_SEPARATED_EIGENVALUE).sum())
            return TopicCountEstimate(k, f"The corpus is small, and has {k} groups with few shared terms.")
        max_k = topic_count.find_max_topic_count(self.tfidf, eigenvalues, self.config.seed)
        if max_k == 1:
            return TopicCountEstimate(1, "The leading eigenvalues do not exceed those of shuffled terms.")
        graph = self.graph
        node_corpus = self.corpus.select_rows(graph.rows, graph.node_weights)
        candidate = graph.select_topics(
            KRange(low, high),
            lambda labels: node_corpus.refine_labels(labels, INITIAL_BOTTLENECK_ITERATIONS).labels,
        )
        if max_k and low <= max_k < candidate.k:
            return TopicCountEstimate(max_k, f"{max_k} eigenvalues exceed those of shuffled terms.", False)
        return TopicCountEstimate.from_graph_labels(candidate.node_labels)

    def fit_topics(
        self,
        estimate: TopicCountEstimate,
        previous_labels: Ints | None,
        get_model_labels: Callable[[int], Ints | None],
    ) -> Ints:
        """Return the topic of each corpus row. `get_model_labels(k)` may give another initialization."""
        corpus = self.corpus
        config = self.config
        k = estimate.k
        if len(corpus.known_classes):
            # Further iterations would move the topics from the known classes to the unsupervised optimum.
            known_axis_count = len(corpus.known_classes) // EXAMPLES_PER_AXIS
            return self._initialize_labels(config.svd or max(_compute_axis_count(k), known_axis_count), k)
        if k == self.eigengap and not config.svd:
            return self.eigengap_labels
        labels = self._seed_topics(estimate, config.seed)
        if previous_labels is None:
            labels = self._combine_initializations(labels, estimate, get_model_labels(k))
        elif max(k, int(previous_labels.max())) < MAX_COMBINED_TOPICS:
            k_range = estimate.compute_k_range(config.k)
            labels = refine_topics(corpus, previous_labels, labels, *k_range, STABILITY_WEIGHT).labels
        if not estimate.is_exact:
            max_k = config.k.high if config.k else MAX_TOPIC_COUNT
            labels = split_late_topics(labels, topic_count.find_late_groups(self.graph), max_k)
        return corpus.refine_labels(labels, MAX_BOTTLENECK_ITERATIONS).labels

    def _combine_initializations(
        self, labels: Ints, estimate: TopicCountEstimate, model_labels: Ints | None
    ) -> Ints:
        k = estimate.k
        if k >= MAX_COMBINED_TOPICS:
            return labels
        if model_labels is not None:
            return refine_topics(self.corpus, model_labels, labels, k, k).labels
        if k * len(labels) < MAX_MULTI_START_PROBLEM_SIZE:
            # Communities are a better start than k-means, so they need fewer alternatives.
            for seed_offset in range(1, INITIALIZATION_COUNT - (estimate.node_labels is not None)):
                alternative = self._seed_topics(
                    estimate._replace(node_labels=None), self.config.seed + seed_offset
                )
                labels = refine_topics(self.corpus, labels, alternative, k, k).labels
        return labels

    def _seed_topics(self, estimate: TopicCountEstimate, seed: int) -> Ints:
        graph = self.graph
        if estimate.node_labels is None:
            axis_count = self.config.svd or _compute_axis_count(estimate.k)
            unit_vectors = self.spectral_embedding.compute_unit_vectors(axis_count)
            labels = compute_smoothed_labels(graph, unit_vectors, estimate.k, seed, n_init=1)
        else:
            labels = graph.assign_vectors(graph.unit_vectors, estimate.node_labels)
        return self.corpus.refine_labels(labels, INITIAL_BOTTLENECK_ITERATIONS).labels

    def _initialize_labels(self, axis_count: int, k: int, n_init: int = 1) -> Ints:
        corpus = self.corpus
        unit_vectors = self.spectral_embedding.compute_unit_vectors(axis_count)
        labels = compute_initial_labels(
            unit_vectors, corpus.deduplicated_weights, corpus.known_classes, k, self.config.seed, n_init
        )
        return corpus.refine_labels(labels, INITIAL_BOTTLENECK_ITERATIONS).labels


def _compute_axis_count(k: int) -> int:
    return int(np.clip(2 * k, MIN_AXIS_COUNT, MAX_AXIS_COUNT))


def _has_flat_spectrum(embedding: SpectralEmbedding) -> bool:
    return bool(embedding.eigenvalues[-1] > MIN_TOPIC_EIGENVALUE_RATIO * embedding.eigenvalues[1])
