"""Time per record and state size over 10 million points, from clusters that keep appearing farther out."""

import time

import numpy as np

import stream_cluster as sc
from benchmarks.measure import measure_peak_megabytes, print_header, print_row
from stream_cluster.core import serialization
from stream_cluster.settings import ModelConfig

DIMENSION_COUNT = 16
BATCH_SIZE = 100_000
MILLION_COUNT = 10
REPORTED_MILLIONS = (2, 5, 10)


def generate_batches(million):
    rng = np.random.default_rng(million)
    for _ in range(1_000_000 // BATCH_SIZE):
        centers = rng.uniform(-10, 10, (10, DIMENSION_COUNT)) + 5 * million
        yield centers[rng.integers(10, size=BATCH_SIZE)] + rng.standard_normal((BATCH_SIZE, DIMENSION_COUNT))


def run_suite(data_directory):
    models = {
        "MiniBatchKMeans(64)": sc.MiniBatchKMeans(64),
        "k-means as the summary": sc.MiniBatchKMeans.from_settings(ModelConfig()),
        "Forel()": sc.Forel(),
        "Agglomerative()": sc.Agglomerative(),
        "Agglomerative(half_life=50_000)": sc.Agglomerative(half_life=50_000),
    }
    print_header(
        "model",
        *(
            f"{metric}, million {n}"
            for metric in ("ns per record", "state kB", "peak MB")
            for n in REPORTED_MILLIONS
        ),
    )
    for name, model in models.items():
        times = []
        sizes = []
        peak_megabytes = []
        for million in range(1, MILLION_COUNT + 1):
            seconds = 0.0
            for points in generate_batches(million):
                start = time.process_time()
                model.learn_many(points)
                seconds += time.process_time() - start
            if million in REPORTED_MILLIONS:
                times.append(round(seconds * 1e3))
                sizes.append(len(state := serialization.dump(model)) // 1000)
                peak_megabytes.append(
                    measure_peak_megabytes(lambda s=state, p=points: serialization.load(s).learn_many(p))
                )
        print_row(name, *times, *sizes, *peak_megabytes)
