"""A compressed sparse row (CSR) matrix of terms, with the products that topic clustering needs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_cluster.core.arrays import Float32s, Floats, Ints, Matrix
from stream_cluster.core.schema import stored
from stream_cluster.kernels.jit import inline, kernel
from stream_cluster.kernels.metrics import normalize_rows
from stream_cluster.kernels.simd import LANES, broadcast, load_vector, multiply_add, store_vector
from stream_cluster.kernels.simd_bytes import prefetch_element

TermIndices = NDArray[np.int32]
_PREFETCH_DISTANCE = np.uint64(24)
"""In entries."""
_CACHE_LINE_ELEMENTS = 16
"""The number of 4-byte elements in a cache line."""


@stored("documents.csr_matrix")
class CsrMatrix(NamedTuple):
    """A CSR matrix whose column indices are `terms`. Within a row they are unique and unsorted."""

    row_offsets: Ints
    terms: TermIndices
    values: Float32s

    @classmethod
    def from_arrow(cls, lists: pa.Array) -> CsrMatrix:
        offsets = lists.offsets.to_numpy()
        # Copied, since Arrow's buffers are read-only, and kernels would compile again for those.
        terms, values = (field.to_numpy().copy() for field in lists.flatten().flatten())
        return cls(offsets - offsets[0], terms, values)

    def to_arrow(self) -> pa.Array:
        entries = pa.StructArray.from_arrays([self.terms, self.values], ["term", "value"])
        return pa.LargeListArray.from_arrays(self.row_offsets, entries)

    @property
    def row_count(self) -> int:
        return len(self.row_offsets) - 1

    @property
    def row_lengths(self) -> Ints:
        return np.diff(self.row_offsets)

    def slice_rows(self, start: int, stop: int) -> CsrMatrix:
        entry_start = self.row_offsets[start]
        entry_stop = self.row_offsets[stop]
        return CsrMatrix(
            self.row_offsets[start : stop + 1] - entry_start,
            self.terms[entry_start:entry_stop],
            self.values[entry_start:entry_stop],
        )

    def get_entry_indices(self, rows: Ints) -> Ints:
        """Return the indices into `terms` and `values` of all entries of `rows`, in order."""
        lengths = self.row_lengths[rows]
        starts: Ints = np.repeat(self.row_offsets[rows] - np.cumsum(lengths) + lengths, lengths)
        return starts + np.arange(len(starts))

    def take_rows(self, rows: Ints) -> CsrMatrix:
        entries = self.get_entry_indices(rows)
        return CsrMatrix(
            np.append(0, np.cumsum(self.row_lengths[rows])), self.terms[entries], self.values[entries]
        )

    def sum_per_row(self, entry_values: Float32s) -> Floats:
        """Return the sum over each row of `entry_values`, which is aligned with `values`."""
        nonempty_rows = np.flatnonzero(self.row_lengths)
        sums = np.zeros(self.row_count)
        sums[nonempty_rows] = np.add.reduceat(entry_values, self.row_offsets[nonempty_rows])
        return sums

    def reweight_terms(self, columns: TermIndices | None, factors: Float32s, norm_order: int) -> CsrMatrix:
        """Map each term to `columns[term]`, scale it by `factors[column]`, and normalize the rows.

        Column -1 drops a term, and None is the identity mapping. `norm_order` is 1 or 2.
        """
        columns = np.arange(len(factors), dtype=np.int32) if columns is None else columns
        capacity = len(self.terms) + 1
        offsets = np.zeros_like(self.row_offsets)
        terms = np.empty(capacity, np.int32)
        values = np.empty(capacity, np.float32)
        _reweight_rows(*self, columns, factors, norm_order == 2, offsets, terms, values)
        return CsrMatrix(offsets, terms[: offsets[-1]], values[: offsets[-1]])

    def multiply_dense(self, dense: Float32s) -> Float32s:
        """Return self @ dense. `dense` has shape (n_terms, a multiple of `LANES`)."""
        result = np.zeros((self.row_count, dense.shape[1]), np.float32)
        _multiply_matrices(*self, dense, result, False)
        return result

    def multiply_transposed(self, dense: Float32s, term_count: int) -> Float32s:
        """Return self.T @ dense. `dense` has shape (n_rows, a multiple of `LANES`)."""
        result = np.zeros((term_count, dense.shape[1]), np.float32)
        _multiply_matrices(*self, dense, result, True)
        return result

    def sum_by_label(self, labels: Ints, weights: Floats, term_count: int, k: int) -> Float32s:
        """Return the weighted term sums of each label, of shape (term_count, k). Label -1 is excluded."""
        result = np.zeros((term_count, k), np.float32)
        _add_by_label(*self, labels, weights, result)
        return result

    def count_document_frequencies(self, term_count: int) -> Float32s:
        """Return the number of rows that contain each term."""
        return self._replace(values=np.ones_like(self.values)).sum_per_column(
            np.ones(self.row_count), term_count
        )

    def sum_per_column(self, weights: Floats, term_count: int) -> Float32s:
        return self.sum_by_label(np.zeros(self.row_count, np.int64), weights, term_count, 1)[:, 0]


def concat_rows(matrices: Sequence[CsrMatrix]) -> CsrMatrix:
    lengths = np.concatenate([[0], *(matrix.row_lengths for matrix in matrices)])
    terms = [matrix.terms for matrix in matrices]
    values = [matrix.values for matrix in matrices]
    return CsrMatrix(np.cumsum(lengths), np.concatenate(terms), np.concatenate(values))


def round_up_to_lanes(count: int) -> int:
    """Return the smallest multiple of the SIMD lane count that is >= `count`."""
    return -(-count // LANES) * LANES


def normalize_rows_float32(dense: Matrix) -> Float32s:
    return np.ascontiguousarray(normalize_rows(dense), np.float32)


@inline
def prefetch_term_row(table: Any, column_count: int, terms: TermIndices, entry: Any) -> None:
    """Prefetch the row of `table` for an upcoming entry, since tables indexed by term exceed the cache."""
    row_start = terms[min(entry + _PREFETCH_DISTANCE, np.uint64(len(terms) - 1))] * column_count
    for index in range(row_start, row_start + column_count, _CACHE_LINE_ELEMENTS):
        prefetch_element(table, index)


@kernel
def _reweight_rows(
    row_offsets: Ints,
    terms: TermIndices,
    values: Float32s,
    columns: TermIndices,
    factors: Float32s,
    use_l2_norm: bool,
    output_offsets: Ints,
    output_terms: TermIndices,
    output_values: Float32s,
) -> None:
    entry_count = np.uint64(0)
    for row in range(len(row_offsets) - 1):
        row_start = entry_count
        norm = np.float32(0)
        for entry in range(np.uint64(row_offsets[row]), np.uint64(row_offsets[row + 1])):
            prefetch_term_row(columns, 1, terms, entry)
            column = columns[np.uint64(terms[entry])]
            value = values[entry] * factors[np.uint64(max(column, 0))] * np.float32(column >= 0)
            output_terms[entry_count] = column
            output_values[entry_count] = value
            norm += value * value if use_l2_norm else value
            entry_count += np.uint64(value > 0)
        inverse_norm = np.float32(1) / (np.sqrt(norm) if use_l2_norm else norm)
        for entry in range(row_start, entry_count):
            output_values[entry] *= inverse_norm
        output_offsets[row + 1] = entry_count


@kernel
def _multiply_matrices(
    row_offsets: Ints,
    terms: TermIndices,
    values: Float32s,
    dense: Float32s,
    result: Float32s,
    transposed: bool,
) -> None:
    column_count = dense.shape[1]
    term_table = result if transposed else dense
    for row in range(len(row_offsets) - 1):
        for entry in range(np.uint64(row_offsets[row]), np.uint64(row_offsets[row + 1])):
            source = terms[entry] * column_count
            target = row * column_count
            if transposed:
                source, target = target, source
            prefetch_term_row(term_table, column_count, terms, entry)
            value = broadcast(values[entry])
            for j in range(0, column_count, LANES):
                store_vector(
                    result,
                    target + j,
                    multiply_add(value, load_vector(dense, source + j), load_vector(result, target + j)),
                )


@kernel
def _add_by_label(
    row_offsets: Ints, terms: TermIndices, values: Float32s, labels: Ints, weights: Floats, sums: Float32s
) -> None:
    for row in range(len(labels)):
        if labels[row] >= 0:
            label = np.uint64(labels[row])
            weight = np.float32(weights[row])
            for entry in range(np.uint64(row_offsets[row]), np.uint64(row_offsets[row + 1])):
                sums[np.uint64(terms[entry]), label] += weight * values[entry]
