"""`cluster` against the command, `predict` against scikit-learn, and `AutoClusterer` by record."""

import tempfile
from pathlib import Path

import pandas as pd
from click.testing import CliRunner
from sklearn.cluster import KMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stream_cluster as sc
from benchmarks.measure import generate_blobs, measure_cpu_seconds, print_header, print_row
from stream_cluster.cli import main

ROW_COUNT = 500_000
RECORD_COUNT = 20_000


def generate_frame(row_count, column_count, k):
    return pd.DataFrame(generate_blobs(row_count, column_count, k)[0]).add_prefix("c")


def compare_cluster_with_command():
    """The command runs in this process, so its start-up is not counted."""
    frame = generate_frame(ROW_COUNT, 10, 8)
    with tempfile.TemporaryDirectory() as directory:
        frame.to_parquet(input_path := Path(directory, "input.parquet"))
        arguments = ["run", str(input_path), "--labels", str(Path(directory, "labels.parquet"))]
        command_seconds, outcome = measure_cpu_seconds(lambda: CliRunner().invoke(main, arguments), 2)
    assert outcome.exit_code == 0, outcome.stderr
    print_header("rows", "cluster, s", "run --labels, s")
    print_row(ROW_COUNT, measure_cpu_seconds(lambda: sc.cluster(frame), 2)[0], command_seconds)


def compare_predict_with_kmeans(column_count, k):
    frame = generate_frame(ROW_COUNT, column_count, k)
    result = sc.cluster(frame[:5000], k=k)
    baseline = make_pipeline(StandardScaler(), KMeans(k, random_state=0)).fit(frame[:5000])
    seconds = measure_cpu_seconds(lambda: result.predict(frame), 5)[0]
    baseline_seconds = measure_cpu_seconds(lambda: baseline.predict(frame), 5)[0]
    print_row(column_count, k, 1000 * seconds, 1000 * baseline_seconds, baseline_seconds / seconds)


def measure_record_methods():
    records = generate_frame(RECORD_COUNT, 10, 8).to_dict("records")
    model = sc.AutoClusterer()
    learn_seconds = measure_cpu_seconds(lambda: list(map(model.learn_one, records)))[0]
    predict_seconds = measure_cpu_seconds(lambda: list(map(model.predict_one, records[:500])))[0]
    print_header("learn_one, µs", "predict_one, µs")
    print_row(1e6 * learn_seconds / RECORD_COUNT, 1e6 * predict_seconds / 500)


def run_suite(data_directory):
    compare_cluster_with_command()
    print()
    print_header("columns", "k", "predict, ms", "scaler and KMeans, ms", "ratio")
    for column_count, k in ((2, 5), (10, 8), (10, 50), (50, 20)):
        compare_predict_with_kmeans(column_count, k)
    print()
    measure_record_methods()
