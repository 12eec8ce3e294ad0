"""The quality of the automatic selection on held-out generated data, and the cost of a snapshot."""

import zlib
from functools import partial

import numpy as np
import pyarrow as pa
from fastcluster import linkage_vector
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score

from benchmarks import categorical, measurements
from benchmarks.measure import (
    generate_blobs,
    measure_cpu_seconds,
    measure_peak_megabytes,
    print_header,
    print_row,
)
from benchmarks.shapes import FAMILIES
from stream_cluster.engine.engine import Engine
from stream_cluster.settings import ModelConfig
from stream_connectors import Batch

ROW_COUNTS = (100, 400, 2000)
LARGE_ROW_COUNT = 1_000_000


def build_batch(points):
    """Return a batch from a matrix or a list of columns."""
    columns = points if isinstance(points, list) else points.T
    return Batch(pa.record_batch({f"x{j}": pa.array(column) for j, column in enumerate(columns)}), {})


def train_engine(batch, **options):
    engine = Engine(ModelConfig.from_options(**options))
    list(engine.feed_batch(batch))
    list(engine.update_snapshot())
    return engine


def compute_labels(points, k):
    batch = build_batch(points)
    return train_engine(batch, k=k).label_batch(batch, 0)["cluster"].fill_null(-1).to_numpy()


def score_family(name, generate_family, count, with_baselines=True):
    """Return the ARI with and without k, followed by the baselines' if `with_baselines`."""
    points, truth = generate_family(np.random.default_rng([count, zlib.crc32(name.encode())]), count)
    clustered_mask = truth >= 0
    k = len(np.unique(truth[truth >= 0]))
    labelings = [compute_labels(points, k), compute_labels(points, None)]
    if with_baselines:
        labelings += [
            KMeans(k, random_state=0).fit_predict(points),
            HDBSCAN(10, copy=True).fit_predict(points),
        ]
    if k == 1:  # ARI is then 0 or 1, and a single noise record would make it 0
        return [float(len(np.unique(labels[labels >= 0])) <= 1) for labels in labelings]
    return [adjusted_rand_score(truth[clustered_mask], labels[clustered_mask]) for labels in labelings]


def benchmark_quality(families, with_baselines):
    print_header("family", "ARI with k", "without", *(("KMeans with k", "HDBSCAN") if with_baselines else ()))
    means = []
    for name, family in families.items():
        means.append(
            np.mean([score_family(name, family, count, with_baselines) for count in ROW_COUNTS], axis=0)
        )
        print_row(name, *means[-1].tolist())
    print_row("mean", *np.mean(means, axis=0).tolist())


def benchmark_snapshot():
    print_header("d", "k", "snapshot s", "× fastcluster's Ward", "peak MB")
    for dimension_count, k in ((2, 5), (2, 40), (16, 10), (100, 10)):
        points = generate_blobs(10_000, dimension_count, k)[0]
        learner = train_engine(build_batch(points)).learner

        def take_snapshot(learner=learner):
            return learner.create_snapshot_task()()

        seconds = measure_cpu_seconds(take_snapshot)[0]
        baseline_seconds = measure_cpu_seconds(partial(linkage_vector, points, "ward"), 1)[0]
        print_row(
            dimension_count, k, seconds, baseline_seconds / seconds, measure_peak_megabytes(take_snapshot)
        )


def run_suite(data_directory):
    benchmark_quality(FAMILIES, with_baselines=True)
    benchmark_quality(measurements.FAMILIES, with_baselines=True)
    benchmark_quality(categorical.FAMILIES, with_baselines=False)
    print_header("family, a million rows", "ARI with k", "without")
    for name, family in FAMILIES.items():
        if name in ("unequal", "rings", "noisy_strokes"):
            print_row(name, *score_family(name, family, LARGE_ROW_COUNT, with_baselines=False))
    benchmark_snapshot()
