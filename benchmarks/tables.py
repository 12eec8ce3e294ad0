"""Encoding Arrow batches as scaled vectors, against scikit-learn's transformers on a pandas frame."""

from functools import partial

import numpy as np
import pyarrow as pa
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.measure import measure_cpu_seconds, measure_peak_megabytes, print_header, print_row
from stream_cluster.kinds.table.encoder import TableEncoder
from stream_cluster.settings import ModelConfig

CASES = [(2, 0, 0), (16, 0, 0), (16, 0, 0.02), (8, 8, 0), (0, 22, 0), (384, 0, 0)]


def generate_records(numeric_count, nominal_count, missing_fraction):
    rng = np.random.default_rng(0)
    count = min(1 << 16, (1 << 22) // (numeric_count + 6 * nominal_count))
    numeric_values = rng.standard_normal((numeric_count, count))
    numeric_values[rng.random(numeric_values.shape) < missing_fraction] = np.nan
    colors = ["red", "green", "blue", "white", "black", "yellow"]
    columns = {f"x{j}": numeric_values[j] for j in range(numeric_count)}
    return pa.record_batch(columns | {f"c{j}": rng.choice(colors, count) for j in range(nominal_count)})


def encode_records(encoder, records):
    return encoder.encode_records(records, learn=True).points.vectors


def run_suite(data_directory):
    print_header(
        "numeric", "nominal", "missing", "M records/s", "× scikit-learn", "peak MB", "baseline peak MB"
    )
    for numeric_count, nominal_count, missing_fraction in CASES:
        records = generate_records(numeric_count, nominal_count, missing_fraction)
        frame = records.to_pandas()
        scaler = make_pipeline(SimpleImputer(), StandardScaler()) if missing_fraction else StandardScaler()
        baseline = ColumnTransformer(
            [
                ("numbers", scaler, make_column_selector(dtype_include="number")),
                (
                    "categories",
                    OneHotEncoder(sparse_output=False),
                    make_column_selector(dtype_exclude="number"),
                ),
            ]
        ).fit(frame[:1000])
        jobs = (
            partial(encode_records, TableEncoder(ModelConfig(), records[:1000]), records),
            partial(baseline.transform, frame),
        )
        seconds, baseline_seconds = (measure_cpu_seconds(job, 7)[0] for job in jobs)
        rate = len(records) / seconds / 1e6
        print_row(
            numeric_count,
            nominal_count,
            missing_fraction,
            rate,
            baseline_seconds / seconds,
            *map(measure_peak_megabytes, jobs),
        )
