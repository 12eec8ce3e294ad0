"""Linkage, k-means, EM and the silhouette against their fastest baselines, on Gaussian clusters.

`python -m benchmarks.batch linkage 20000` runs one benchmark at the given point counts.
"""

import sys
import warnings
from functools import partial

import faiss
import fastcluster
import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import stream_cluster as sc
from benchmarks.measure import (
    generate_blobs,
    measure_cpu_seconds,
    measure_peak_megabytes,
    print_header,
    print_row,
)

DIMENSION_COUNTS = (2, 16, 128)
ITERATIONS = 20
SHORT_JOB_SECONDS = 0.1
"""Below this, a single timing is too noisy."""


def time_job(job):
    """Return the CPU seconds and the result of `job`. Short jobs are repeated, to reduce noise."""
    seconds, result = measure_cpu_seconds(job, 1)
    return (min(seconds, measure_cpu_seconds(job, 5)[0]) if seconds < SHORT_JOB_SECONDS else seconds), result


def profile_job(job):
    """Return the CPU seconds, result and peak megabytes of `job`, after a warm-up call that compiles."""
    job()
    seconds, result = time_job(job)
    return seconds, result, measure_peak_megabytes(job)


def benchmark_linkage(point_counts=(1000, 5000)):
    print_header("n", "d", "linkage", "ms", "× fastcluster", "worst height error", "peak MB")
    for count in point_counts:
        for dimension_count in DIMENSION_COUNTS:
            points, _ = generate_blobs(count, dimension_count, 10)
            for method in ("single", "complete", "average", "centroid", "ward"):
                seconds, tree, peak_megabytes = profile_job(partial(sc.batch.linkage, points, method))
                # The vector routine wins in few dimensions, the matrix routine in many.
                use_vector_routine = method in ("single", "centroid", "ward") and (
                    dimension_count < 100 or method == "single"
                )
                routines = [fastcluster.linkage_vector] * use_vector_routine + [fastcluster.linkage] * (
                    not use_vector_routine or dimension_count > 2
                )
                baseline_seconds, baseline_result = min(
                    (time_job(partial(f, points, method)) for f in routines), key=lambda timing: timing[0]
                )
                error = float(np.abs(tree[:, 2] / baseline_result[:, 2] - 1).max())
                print_row(
                    count,
                    dimension_count,
                    method,
                    round(seconds * 1e3, 1),
                    baseline_seconds / seconds,
                    error,
                    peak_megabytes,
                )


def fit_faiss_kmeans(points, centers, iterations):
    model = faiss.Kmeans(
        points.shape[1],
        len(centers),
        niter=iterations,
        max_points_per_centroid=len(points),
        min_points_per_centroid=1,
    )
    model.train(points, init_centroids=centers)
    return model.assign(points)


def benchmark_kmeans(point_counts=(10_000, 200_000)):
    print_header(
        "n", "d", "k", "clusters in the data", "ms", "× scikit-learn", "× faiss", "inertia ratio", "peak MB"
    )
    for count in point_counts:
        for dimension_count in DIMENSION_COUNTS:
            for k, true_k in ((8, 8), (64, 64), (64, 1)):
                points = generate_blobs(count, dimension_count, true_k)[0].astype(np.float32)
                options = {"init": points[:k].copy(), "n_init": 1, "max_iter": ITERATIONS, "tol": 0}
                seconds, result, peak_megabytes = profile_job(partial(sc.batch.kmeans, points, k, **options))
                fits = (
                    partial(KMeans(k, algorithm=name, **options).fit, points) for name in ("lloyd", "elkan")
                )
                baseline_seconds, baseline_result = min(map(time_job, fits), key=lambda timing: timing[0])
                faiss_seconds, _ = time_job(
                    partial(fit_faiss_kmeans, points, options["init"], result.details["iterations"])
                )
                ratios = (
                    baseline_seconds / seconds,
                    faiss_seconds / seconds,
                    result.inertia / baseline_result.inertia_,
                )
                print_row(count, dimension_count, k, true_k, round(seconds * 1e3, 1), *ratios, peak_megabytes)


def benchmark_em(point_counts=(2000, 50_000)):
    print_header(
        "n",
        "d",
        "covariance",
        "ms",
        "× GaussianMixture",
        "log-likelihood per point",
        "baseline log-likelihood",
        "peak MB",
    )
    for count in point_counts:
        for dimension_count in DIMENSION_COUNTS:
            points, _ = generate_blobs(count, dimension_count, 10)
            for covariance_type in ("spherical", "diag", "full"):
                seconds, result, peak_megabytes = profile_job(
                    partial(sc.batch.em, points, 10, covariance_type, max_iter=ITERATIONS, tol=0)
                )
                model = GaussianMixture(
                    10, covariance_type=covariance_type, max_iter=ITERATIONS, tol=0, random_state=0
                )
                baseline_seconds, _ = time_job(partial(model.fit, points))
                likelihoods = f"{result.details['log_likelihood'] / count:.3f}", f"{model.lower_bound_:.3f}"
                print_row(
                    count,
                    dimension_count,
                    covariance_type,
                    round(seconds * 1e3, 1),
                    baseline_seconds / seconds,
                    *likelihoods,
                    peak_megabytes,
                )


def benchmark_silhouette(point_counts=(1000, 10_000)):
    print_header(
        "n", "d", "ms", "× scikit-learn", "error", "peak MB", "baseline peak MB", "ms for all indices"
    )
    for count in point_counts:
        for dimension_count in DIMENSION_COUNTS:
            points, labels = generate_blobs(count, dimension_count, 10)
            seconds, result, peak_megabytes = profile_job(partial(sc.validity.silhouette, points, labels))
            baseline_seconds, baseline_result = time_job(partial(silhouette_score, points, labels))
            both_peaks = peak_megabytes, measure_peak_megabytes(partial(silhouette_score, points, labels))
            all_indices_seconds = profile_job(partial(sc.validity.all_indices, points, labels))[0]
            print_row(
                count,
                dimension_count,
                round(seconds * 1e3, 1),
                baseline_seconds / seconds,
                abs(result - baseline_result),
                *both_peaks,
                round(all_indices_seconds * 1e3, 1),
            )


BENCHMARKS = {
    benchmark.__name__.removeprefix("benchmark_"): benchmark
    for benchmark in (benchmark_linkage, benchmark_kmeans, benchmark_em, benchmark_silhouette)
}


def run_suite(data_directory):
    warnings.simplefilter("ignore")  # the baselines warn that a fixed number of iterations did not converge
    for benchmark in BENCHMARKS.values():
        benchmark()
        print()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        BENCHMARKS[sys.argv[1]](list(map(int, sys.argv[2:])))
