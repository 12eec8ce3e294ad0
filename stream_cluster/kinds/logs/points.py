"""Log lines as points, and the model's summary of their templates."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats, Ints, Matrix
from stream_cluster.core.points import Points, Summary
from stream_cluster.core.schema import stored
from stream_cluster.kinds.attributes import Categories, hash_text
from stream_cluster.kinds.logs.distance import LEARNED_WILDCARD, split_fields
from stream_cluster.kinds.logs.spheres import TemplateSpheres
from stream_cluster.kinds.logs.tokenizer import MASK_WILDCARD

DENSE_DIMENSION_COUNT = 32
"""One dimension for each bit of a word's hash."""

ID_COLUMN, SIZE_COLUMN, FIRST_ROW_COLUMN, LAST_ROW_COLUMN, FIRST_LEVEL_COLUMN = range(5)
"""The columns of `TemplateStatistics.integer_fields`. Level counts start at `FIRST_LEVEL_COLUMN`."""
WEIGHT_COLUMN, CLOCK_COLUMN, FIRST_TIME_COLUMN, LAST_TIME_COLUMN = range(4)
"""The columns of `TemplateStatistics.float_fields`. The weight is decayed to the time in `CLOCK_COLUMN`."""


@dataclass
class SignaturePoints(Points):
    """Lines reduced to their signatures, which is sufficient for `place`."""

    signatures: list[str]
    """The distinct signatures, in order of first occurrence."""
    signature_hashes: Ints
    """A hash of each signature."""
    signature_indices: Ints
    """For each line, its index in `signatures`."""

    @classmethod
    def from_arrow(cls, packed_points: pa.DictionaryArray) -> SignaturePoints:
        signatures, hashes = packed_points.dictionary.flatten()
        return cls(
            signatures.to_pylist(), hashes.to_numpy(), packed_points.indices.to_numpy().astype(np.int64)
        )

    def to_arrow(self) -> pa.DictionaryArray:
        entries = pa.StructArray.from_arrays(
            [pa.array(self.signatures, pa.string()), self.signature_hashes], ["text", "key"]
        )
        return pa.DictionaryArray.from_arrays(self.signature_indices.astype(np.int32), entries, safe=False)

    def __len__(self) -> int:
        return len(self.signature_indices)

    @cached_property
    def vectors(self) -> Matrix:
        return compute_dense_encoding(self.signatures).take(self.signature_indices, axis=0)


@dataclass
class LogPoints(SignaturePoints):
    """Signatures with the text, level and time of each line, as `learn` requires."""

    lines: pa.Array
    first_line_indices: Ints
    """For each signature, the index of its first line."""
    levels: Ints
    parse_times: Callable[[], Floats]
    find_services: Callable[[], Categories | None]
    """Returns the program or container that each line's header names."""
    find_facets: Callable[[], Categories | None]

    @cached_property
    def times(self) -> Floats:  # type: ignore[override]
        """Epoch seconds or NaN. Parsed lazily, because labeling does not use them."""
        return self.parse_times()

    def override_signatures(self, signatures: list[str | None]) -> None:
        """Replace each line's signature unless its entry is None. The points then support only `place`."""
        signature_by_row = {row: text for row, text in enumerate(signatures) if text is not None}
        self.signature_indices[list(signature_by_row)] = len(self.signatures) + np.arange(
            len(signature_by_row)
        )
        self.signatures += signature_by_row.values()
        self.signature_hashes = np.append(
            self.signature_hashes, np.array(list(map(hash_text, signature_by_row.values())), np.int64)
        )


@stored("logs.template_statistics")
class TemplateStatistics(NamedTuple):
    """Two matrices with one row per template, indexed by the `*_COLUMN` constants."""

    integer_fields: Ints
    float_fields: Floats


@dataclass(frozen=True)
class TemplateSummary(Summary):
    """A model summary with the template, statistics and examples of each micro-cluster."""

    spheres: TemplateSpheres
    statistics: TemplateStatistics
    examples: pa.RecordBatch
    """A few lines of each template, in stream order: its `id`, the `row` and the `line`."""
    aliases: Ints
    """Shape (n, 2): a merged id, and the id that it resolves to."""
    notices: tuple[str, ...]

    @property
    def cautions(self) -> tuple[str, ...]:
        return self.notices


def compute_dense_encoding(signatures: list[str]) -> Matrix:
    """Return a random projection of each signature: the normalized sum of its words' hashed sign vectors."""
    words = [
        [word for word in split_fields(text)[0].split() if word not in (MASK_WILDCARD, LEARNED_WILDCARD)]
        or [MASK_WILDCARD]
        for text in signatures
    ]
    if not words:
        return np.empty((0, DENSE_DIMENSION_COUNT), np.float32)
    hashes = np.array(
        [zlib.crc32(word.encode()) for signature_words in words for word in signature_words], np.uint64
    )
    bits = (hashes * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)).astype("<u4")
    word_vectors = (
        np.unpackbits(bits.view(np.uint8)).reshape(-1, DENSE_DIMENSION_COUNT).astype(np.float32) - 0.5
    )
    sums = np.add.reduceat(word_vectors, np.cumsum([0, *map(len, words[:-1])]))
    return np.asarray(sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-9), np.float32)
