"""`MiniBatchKMeans.learn_many` against scikit-learn's `partial_fit` at its fastest batch size, in float32."""

from functools import partial

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin_min

import stream_cluster as sc
from benchmarks.measure import (
    generate_blobs,
    measure_cpu_seconds,
    measure_peak_megabytes,
    print_header,
    print_row,
)

CASES = [
    ("blobs", 2_000_000, 2, 16),
    ("blobs", 1_000_000, 8, 8),
    ("blobs", 1_000_000, 16, 64),
    ("blobs", 1_000_000, 20, 100),
    ("blobs", 500_000, 128, 256),
    ("uniform", 2_000_000, 2, 16),
    ("one Gaussian", 1_000_000, 16, 64),
    ("heavy tails", 1_000_000, 8, 32),
    ("one Gaussian", 300_000, 128, 256),
]


def generate_points(distribution, count, dimension_count, k):
    rng = np.random.default_rng(1)
    generators = {
        "blobs": lambda: generate_blobs(count, dimension_count, k)[0],
        "uniform": lambda: rng.random((count, dimension_count)),
        "one Gaussian": lambda: rng.standard_normal((count, dimension_count)),
        "heavy tails": lambda: rng.standard_t(3, (count, dimension_count)),
    }
    return generators[distribution]().astype(np.float32)


def fit_model(points, k):
    model = sc.MiniBatchKMeans(n_clusters=k)
    model.learn_many(points)
    return model.summary().centres


def fit_baseline(points, k, batch_size, seed=0):
    model = MiniBatchKMeans(k, batch_size=batch_size, compute_labels=False, n_init=1, random_state=seed)
    for start in range(0, len(points), batch_size):
        model.partial_fit(points[start : start + batch_size])
    return model.cluster_centers_


def compute_inertia(points, centers):
    return (pairwise_distances_argmin_min(points[:50_000], centers)[1] ** 2).mean()


def run_suite(data_directory):
    print_header(
        "data",
        "d",
        "k",
        "M records/s",
        "× scikit-learn",
        "baseline batch size",
        "inertia ratio",
        "peak MB",
        "baseline peak MB",
    )
    for distribution, count, dimension_count, k in CASES:
        points = generate_points(distribution, count, dimension_count, k)
        seconds, centers = measure_cpu_seconds(partial(fit_model, points, k))
        baseline_seconds, batch_size = min(
            (measure_cpu_seconds(partial(fit_baseline, points, k, n), 2)[0], n)
            for n in (1024, 4096, 16384, 65536)
        )
        # The default seeding is deterministic, so it is compared with the best of three baseline seeds.
        baseline_inertia = min(
            compute_inertia(points, fit_baseline(points, k, batch_size, seed)) for seed in range(3)
        )
        peak_megabytes = map(
            measure_peak_megabytes,
            (partial(fit_model, points, k), partial(fit_baseline, points, k, batch_size)),
        )
        print_row(
            distribution,
            dimension_count,
            k,
            count / seconds / 1e6,
            baseline_seconds / seconds,
            batch_size,
            float(compute_inertia(points, centers) / baseline_inertia),
            *peak_megabytes,
        )
