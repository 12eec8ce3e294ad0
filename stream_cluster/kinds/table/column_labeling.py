"""Label a large batch of numeric records straight from its columns, without building their vectors.

One kernel scales, searches and scores the ordinary records. The others (with a missing value, near a
boundary, noise, or possibly a stored exception) go to `PrototypeClassifier.assign_points`, whose results the
kernel reproduces bit for bit.
"""

from typing import NamedTuple

import numpy as np

from stream_cluster.core.arrays import Bools, Floats, Ints
from stream_cluster.core.points import compute_fingerprints
from stream_cluster.kernels.brute_force_search import PreparedCenters, prepare_centers, search_center_range
from stream_cluster.kernels.jit import kernel
from stream_cluster.kernels.metrics import estimate_median
from stream_cluster.kernels.nearest import LARGE_SEARCH_MIN_CENTERS, LARGE_SEARCH_MIN_VALUES
from stream_cluster.kernels.simd import LANES, load_vector, store_vector
from stream_cluster.kernels.tiles import TILE_SIZE
from stream_cluster.kinds.table.prototypes import PrototypeClassifier
from stream_cluster.tabular.encoding import TableEncoding, TablePoints
from stream_cluster.tabular.imputation import MAX_ABS_COORDINATE

MIN_BATCH_RECORDS = 12_000
"""More than a snapshot's default sample, so that only labeling a large input compiles the kernel."""
BLOCK_RECORDS = 256
FILTER_BUCKET_COUNT = 1 << 15
MIN_RELATIVE_BUCKET_WIDTH = 1e-9
"""Far above the rounding error of a fingerprint, which therefore moves it by at most one bucket."""


class _FingerprintFilter(NamedTuple):
    """Marks the ranges of fingerprints that may belong to a misclassified training point."""

    coefficients: Floats
    origin: float
    inverse_width: float
    bucket_mask: Bools


def can_label_columns(points: TablePoints, encoding: TableEncoding, classifier: PrototypeClassifier) -> bool:
    """Return whether the batch is large and numeric, and a brute-force search is the fastest for it."""
    references = classifier.points
    return (
        len(points) >= MIN_BATCH_RECORDS
        and points.encoding.columns == encoding.columns
        and np.array_equal(encoding.numeric_slots, np.arange(encoding.dimension_count))
        and len(references) < LARGE_SEARCH_MIN_CENTERS
        and references.size < LARGE_SEARCH_MIN_VALUES
        and not (references == references[0]).all()
    )


def label_columns(
    points: TablePoints, encoding: TableEncoding, classifier: PrototypeClassifier
) -> tuple[Ints, Floats]:
    """Return each point's cluster and score."""
    references = np.ascontiguousarray(classifier.points, np.float64)
    is_prototype = classifier.nearest_prototypes == np.arange(len(references))
    clusters = np.empty(len(points), np.int64)
    scores = np.empty(len(points))
    _label_ordinary_records(
        np.ascontiguousarray(points.numeric_values),
        encoding.center,
        encoding.inverse_scale,
        prepare_centers(references, estimate_median(references), False),
        np.where(is_prototype, classifier.clusters, -1),
        classifier.radii[classifier.clusters],
        classifier.noise_thresholds[classifier.clusters].clip(max=np.finfo(np.float32).max),
        _build_fingerprint_filter(classifier),
        clusters,
        scores,
    )
    if len(rows := np.flatnonzero(clusters < 0)):
        vectors = encoding.build_vectors(
            points.numeric_values.take(rows, 1), points.category_codes.take(rows, 1)
        )
        clusters[rows], scores[rows] = classifier.assign_points(vectors)
    return clusters, scores


def _build_fingerprint_filter(classifier: PrototypeClassifier) -> _FingerprintFilter:
    fingerprints = classifier.misclassified.fingerprints
    if not len(fingerprints):
        return _FingerprintFilter(np.zeros(classifier.points.shape[1]), 0.0, 0.0, np.zeros(1, np.bool_))
    width = max(
        float(np.ptp(fingerprints)) / FILTER_BUCKET_COUNT,
        MIN_RELATIVE_BUCKET_WIDTH * (1 + float(np.abs(fingerprints).max() + np.abs(classifier.points).max())),
    )
    origin = (
        float(fingerprints[0]) - 3 * width
    )  # the two end buckets, which take all values outside, stay clear
    bucket_mask = np.zeros(FILTER_BUCKET_COUNT + 7, np.bool_)
    buckets = ((fingerprints - origin) / width).astype(np.int64)
    bucket_mask[np.concatenate([buckets - 1, buckets, buckets + 1])] = True
    coefficients = compute_fingerprints(np.eye(classifier.points.shape[1]))
    return _FingerprintFilter(coefficients, origin, 1 / width, bucket_mask)


@kernel
def _label_ordinary_records(
    values: Floats,
    center: Floats,
    factor: Floats,
    prepared_centers: PreparedCenters,
    reference_clusters: Ints,
    radii: Floats,
    noise_thresholds: Floats,
    fingerprint_filter: _FingerprintFilter,
    clusters: Ints,
    scores: Floats,
) -> None:
    """Write `clusters` and `scores`. A record that is left out gets the cluster -1."""
    references, origin, unit, _ = prepared_centers
    coefficients, filter_origin, inverse_width, bucket_mask = fingerprint_filter
    dimension_count, record_count = values.shape
    block = np.zeros((dimension_count, BLOCK_RECORDS), np.float32)
    tile = np.zeros((dimension_count, TILE_SIZE), np.float32)
    results = np.zeros((2, BLOCK_RECORDS), np.float32)
    fingerprints = np.zeros(BLOCK_RECORDS)
    block_radii = np.zeros(BLOCK_RECORDS)
    buckets = np.zeros(BLOCK_RECORDS, np.int32)
    last_bucket = len(bucket_mask) - 1.0
    scale = 1.0 / unit
    # The last block overlaps the previous one. Each step has its own loop, so that most of them vectorize.
    for block_start in range(0, record_count, BLOCK_RECORDS):
        start = np.uint64(min(block_start, record_count - BLOCK_RECORDS))
        size = np.uint64(min(BLOCK_RECORDS, record_count))
        for j in range(dimension_count):
            slot_center = center[j]
            slot_factor = factor[j]
            slot_origin = origin[j]
            coefficient = coefficients[j]
            for i in range(size):
                scaled = (values[j, start + i] - slot_center) * slot_factor
                # NaN leaves the record out. The selection also prevents a fused multiply-add.
                scaled = scaled if abs(scaled) <= MAX_ABS_COORDINATE else np.nan
                block[j, i] = (scaled - slot_origin) * scale
                fingerprints[i] += coefficient * scaled
        for offset in range(0, BLOCK_RECORDS, TILE_SIZE):
            for j in range(dimension_count):
                for lane in (0, LANES):
                    store_vector(
                        tile, j * TILE_SIZE + lane, load_vector(block, j * BLOCK_RECORDS + offset + lane)
                    )
            best = search_center_range(tile, references, None, 0, len(references), False)
            store_vector(results, offset, best[0])
            store_vector(results, offset + LANES, best[1])
            store_vector(results, BLOCK_RECORDS + offset, best[2])
            store_vector(results, BLOCK_RECORDS + offset + LANES, best[3])
        for i in range(size):
            bucket = (fingerprints[i] - filter_origin) * inverse_width
            buckets[i] = np.int32(min(bucket, last_bucket) if bucket > 0 else 0.0)
            fingerprints[i] = 0
        for i in range(size):
            block_radii[i] = radii[np.uint32(np.int32(results[1, i]))]
        for i in range(size):
            scores[start + i] = np.sqrt(results[0, i] * unit * unit) / block_radii[i]
        for i in range(size):
            reference = np.uint32(np.int32(results[1, i]))
            is_ordinary = (scores[start + i] <= noise_thresholds[reference]) > bucket_mask[
                np.uint32(buckets[i])
            ]
            clusters[start + i] = (reference_clusters[reference] + 1) * is_ordinary - 1
