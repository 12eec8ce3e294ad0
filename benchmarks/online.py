"""The agglomerative model and FOREL against Birch, and record-by-record k-means against river's."""

import warnings
from functools import partial

from river.cluster import KMeans
from sklearn.cluster import Birch
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc
from benchmarks.measure import (
    generate_blobs,
    measure_cpu_seconds,
    measure_peak_megabytes,
    print_header,
    print_row,
)

BLOB_COUNT = 20


def fit_model(model, points):
    model = model.clone()
    model.learn_many(points)
    model.summary()
    return model


def fit_birch(points, threshold):
    """Fit Birch without its global clustering and its labeling pass, which would only slow it."""
    with warnings.catch_warnings(action="ignore"):
        return Birch(threshold=threshold, n_clusters=None, compute_labels=False).fit(points)


def benchmark_against_birch():
    print_header(
        "model", "records", "M records/s", "× Birch at 0.5", "× Birch at its fastest", "ARI", "peak MB"
    )
    for count in 20_000, 200_000:
        points, truth = generate_blobs(count, 16, BLOB_COUNT)
        # Birch's rate only falls as its tree grows, so timing only the first records favors it.
        birch_rates = [
            20_000 / measure_cpu_seconds(partial(fit_birch, points[:20_000], t), 1)[0]
            for t in (0.5, 3.0, 5.0)
        ]
        for model in sc.Agglomerative(), sc.Forel():
            seconds, fitted_model = measure_cpu_seconds(partial(fit_model, model, points))
            rate = count / seconds
            ari = adjusted_rand_score(truth, fitted_model.predict_many(points))
            peak_megabytes = measure_peak_megabytes(partial(fit_model, model, points))
            print_row(
                str(model),
                count,
                rate / 1e6,
                rate / birch_rates[0],
                rate / max(birch_rates),
                ari,
                peak_megabytes,
            )


def learn_records(model, records, with_predictions):
    model = model.clone()
    for record in records:
        if with_predictions:
            model.predict_one(record)
        model.learn_one(record)
    model.predict_one(records[0])


def benchmark_against_river():
    print_header("calls", "d", "k", "µs per record", "× river's KMeans")
    for with_predictions, count in (False, 20_000), (True, 5_000):
        for dimension_count in 2, 16:
            records = [
                {f"x{j}": v for j, v in enumerate(point)}
                for point in generate_blobs(count, dimension_count, 64)[0].tolist()
            ]
            seconds, _ = measure_cpu_seconds(
                partial(learn_records, sc.MiniBatchKMeans(64), records, with_predictions)
            )
            baseline_seconds, _ = measure_cpu_seconds(
                partial(learn_records, KMeans(64, seed=0), records, with_predictions), 1
            )
            calls = "predict_one, learn_one" if with_predictions else "learn_one"
            print_row(calls, dimension_count, 64, seconds / count * 1e6, baseline_seconds / seconds)


def run_suite(data_directory):
    benchmark_against_birch()
    print()
    benchmark_against_river()
