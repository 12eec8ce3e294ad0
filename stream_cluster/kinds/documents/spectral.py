"""Spectral embedding of sparse TF-IDF rows by randomized SVD (Halko, Martinsson and Tropp, 2011).

Rows are normalized by their degree and terms by their total weight, as in spectral clustering. Otherwise the
largest topic would dominate most of the axes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Float32s, Floats, Ints
from stream_cluster.core.labels import group_by_label
from stream_cluster.core.schema import stored
from stream_cluster.kinds.documents.points import DocumentPoints
from stream_cluster.kinds.documents.sparse import CsrMatrix, normalize_rows_float32, round_up_to_lanes
from stream_cluster.kinds.documents.vocabulary import Vocabulary

POWER_ITERATIONS = 5
DISCONNECTED_EIGENVALUE_THRESHOLD = 0.95
"""A second eigenvalue this large indicates disconnected groups, which the first axis also separates."""
TERM_NORMALIZATION_EXPONENT = 0.3
"""A term is scaled by (1 + its total weight / the mean total) to the negative of this power."""
DEGREE_REGULARIZATION = 0.5
"""The fraction of the mean degree added to each degree, so that isolated rows do not dominate an axis."""
RANK_TOLERANCE = 1e-6
"""Eigenvalues of the Gram matrix below this fraction of the largest are float32 rounding error."""
MIN_TERM_COSINE = 0.002
"""Keeps every term's topicality positive."""


class SpectralEmbedding(NamedTuple):
    eigenvalues: Floats
    """The squared singular values in descending order, divided by the first."""
    axes: Float32s
    """The projection matrix, of shape (n_terms, n_axes)."""
    coordinates: Float32s
    """The projected rows, of shape (n_rows, n_axes)."""

    def select_axes(self, axis_count: int | None = None) -> slice:
        """Return axes 1 to `axis_count`, by default all.

        Axis 0 reflects only a row's degree, so it is included only if the similarity graph is disconnected.
        """
        is_connected = self.eigenvalues[1] < DISCONNECTED_EIGENVALUE_THRESHOLD
        return slice(int(is_connected), (len(self.eigenvalues) if axis_count is None else axis_count) + 1)

    def compute_unit_vectors(self, axis_count: int | None = None) -> Float32s:
        """Return the normalized coordinates of the fitted rows on `select_axes(axis_count)`."""
        return normalize_rows_float32(self.coordinates[:, self.select_axes(axis_count)])

    def compute_topicality(self, rows: CsrMatrix) -> Float32s:
        """Return for each term the root of the mean cosine between two of the fitted `rows` that contain it.

        A stop word's documents are unrelated, in any language, whereas those of a topical term are similar.
        """
        vectors = self.coordinates.copy()
        vectors[:, : self.select_axes().start] = 0
        vectors = normalize_rows_float32(vectors)
        vectors = normalize_rows_float32(vectors - vectors.mean(axis=0))
        term_count = len(self.axes)
        sums = rows._replace(values=np.ones_like(rows.values)).multiply_transposed(vectors, term_count)
        counts = rows.count_document_frequencies(term_count)
        cosines = (np.einsum("ij,ij->i", sums, sums) - counts) / np.maximum(counts * (counts - 1), 1)
        return np.asarray(np.sqrt(cosines.clip(MIN_TERM_COSINE, 1)), np.float32)


@stored("documents.term_projector")
class TermProjector(NamedTuple):
    """Maps documents to the unit vectors of a `SpectralEmbedding`."""

    vocabulary: Vocabulary
    term_weights: Float32s
    axes: Float32s
    first_axis: int
    stop_axis: int

    def project_points(self, points: DocumentPoints) -> Float32s:
        rows = points.term_frequencies.reweight_terms(self.vocabulary.column_by_term, self.term_weights, 2)
        return normalize_rows_float32(rows.multiply_dense(self.axes)[:, self.first_axis : self.stop_axis])


@dataclass(frozen=True)
class NormalizedTfidf:
    """TF-IDF rows whose dot products are the document similarities."""

    rows: CsrMatrix
    deduplicated_weights: Floats
    term_weights: Float32s
    """The factor applied to each term's frequency: its IDF times its normalization."""

    @classmethod
    def from_term_frequencies(
        cls, term_frequencies: CsrMatrix, weights: Floats, idf: Float32s
    ) -> NormalizedTfidf:
        rows = term_frequencies.reweight_terms(None, idf, norm_order=2)
        term_totals = rows.sum_per_column(weights, len(idf))
        term_scales = np.asarray(
            (term_totals / term_totals.mean() + 1) ** -TERM_NORMALIZATION_EXPONENT, np.float32
        )
        return cls(rows._replace(values=rows.values * term_scales[rows.terms]), weights, idf * term_scales)

    def shuffle_terms(self, rng: np.random.Generator, labels: Ints | None = None) -> NormalizedTfidf:
        """Return a null model: entries are permuted across all rows, or those of a label, keeping norms."""
        order = np.arange(len(self.rows.terms))
        if labels is None:
            rng.shuffle(order)
        else:
            for entries in group_by_label(np.repeat(labels, self.rows.row_lengths)):
                order[entries] = rng.permutation(entries)
        rows = self.rows
        norms = np.sqrt(rows.sum_per_row(rows.values**2)).astype(np.float32)
        shuffled_rows = CsrMatrix(rows.row_offsets, rows.terms[order], rows.values[order])
        shuffled_rows = shuffled_rows.reweight_terms(None, np.ones_like(self.term_weights), norm_order=2)
        values = shuffled_rows.values * np.repeat(norms, rows.row_lengths)
        return NormalizedTfidf(
            shuffled_rows._replace(values=values), self.deduplicated_weights, self.term_weights
        )

    def compute_spectral_embedding(self, axis_count: int, rng: np.random.Generator) -> SpectralEmbedding:
        """Run subspace iteration with `axis_count` axes, rounded up to a multiple of the SIMD lane count."""
        rows = self.rows
        term_count = len(self.term_weights)
        degrees = rows.sum_per_row(
            rows.values * rows.sum_per_column(self.deduplicated_weights, term_count)[rows.terms]
        )
        degree_scales = (
            degrees + DEGREE_REGULARIZATION * np.average(degrees, weights=self.deduplicated_weights)
        ) ** -0.5
        row_scales = np.asarray(
            (degree_scales * np.sqrt(self.deduplicated_weights)).astype(np.float32)[:, None], np.float32
        )
        basis = rng.random((rows.row_count, round_up_to_lanes(axis_count)), np.float32) - np.float32(0.5)
        for _ in range(POWER_ITERATIONS):
            term_basis = rows.multiply_transposed(basis * row_scales, term_count)
            coordinates = rows.multiply_dense(term_basis)
            basis = coordinates * row_scales
            gram_eigenvalues, rotation = np.linalg.eigh((basis.T @ basis).astype(np.float64))
            gram_eigenvalues = gram_eigenvalues[::-1]
            rotation = rotation[:, ::-1]
            nonzero_mask = gram_eigenvalues > RANK_TOLERANCE * gram_eigenvalues[0]
            rotation = (
                rotation * nonzero_mask / np.sqrt(np.where(nonzero_mask, gram_eigenvalues, 1))
            ).astype(np.float32)
            basis = basis @ rotation
        eigenvalues = np.sqrt(gram_eigenvalues * nonzero_mask)
        rotation *= eigenvalues.astype(np.float32)
        return SpectralEmbedding(eigenvalues / eigenvalues[0], term_basis @ rotation, coordinates @ rotation)
