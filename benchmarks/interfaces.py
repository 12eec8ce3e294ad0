"""Whole processes on one core, through each interface and format, against the baselines of scripts.py.

`python -m benchmarks.interfaces WORD...` runs only the cases whose titles contain one of the words.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq

from benchmarks.measure import generate_blobs, measure_command, measure_process, print_header, print_row
from stream_cluster.scenario.generators import generate_table
from stream_cluster.scenario.sample_log import log_lines
from tests.streams import start_daemon_process

SCRIPTS_PATH = Path(__file__).with_name("scripts.py")
MAX_RECORDS_BY_BASELINE = {
    "drain": 100_000,
    "hashing": 100_000,
    "birch": 20_000,
    "river": 10_000,
    "cobweb": 300,
}
"""A slow baseline reads only this many records. Extrapolating from the first records favors it."""


def write_table(path, count, k, dimension_count=8, is_sorted=False, category_count=0):
    points, labels = generate_blobs(count, dimension_count, k, seed=7)
    points = points[np.argsort(labels)] if is_sorted else points
    records = pa.table(list(points.round(4).T), names=[f"f{j}" for j in range(dimension_count)])
    for j in range(4 * bool(category_count)):
        codes = (labels * (j + 3) + np.random.default_rng(j).geometric(0.3, count)) % category_count
        records = records.append_column(
            f"c{j}", pa.array([f"v{n}" for n in range(category_count)]).take(codes)
        )
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records.to_pylist()))
    else:
        writers = {".parquet": pq.write_table, ".csv": pyarrow.csv.write_csv}
        writers.get(path.suffix, pyarrow.feather.write_feather)(records, path)


def write_log(path, count, k):
    block = min(count, 100_000)
    path.write_text("".join(line for line, _ in log_lines(block, seed=7)) * (count // block))


def write_documents(path, count, k):
    block = generate_table("news", min(count, 20_000), seed=7, words=100).drop_columns("truth")
    pq.write_table(pa.concat_tables([block] * (count // len(block))), path)


class Case(NamedTuple):
    title: str
    count: int
    baseline: str = "minibatch"
    write_input: Callable[..., None] = write_table
    file_name: str = "input.parquet"
    k: int | None = 12
    algorithm: str | None = None
    """If set, this online model runs without reclustering, like its baseline."""


RECORD_COUNTS = 2000, 200_000, 2_000_000
BASELINE_BY_ALGORITHM = {
    "kmeans": "minibatch",
    "forel": "birch",
    "agglomerative": "birch",
    "cobweb": "cobweb",
}
CASES = [
    *(Case("log", count, "drain", write_log, "input.log", None) for count in RECORD_COUNTS),
    *(Case("documents", count, "hashing", write_documents, k=6) for count in (2000, 20_000, 200_000)),
    *(Case("table", count) for count in RECORD_COUNTS),
    Case("table, beside Birch", 2_000_000, "birch"),
    *(
        Case(f"table as {extension}", 500_000, file_name=f"input.{extension}")
        for extension in ("csv", "jsonl", "arrow")
    ),
    Case("sorted table", 2_000_000, write_input=partial(write_table, is_sorted=True)),
    Case("wide table, d = 200", 200_000, write_input=partial(write_table, dimension_count=200)),
    Case("table with 4 × 50 categories", 200_000, write_input=partial(write_table, category_count=50)),
    Case("table of 2,000 clusters", 2_000_000, k=2000),
    *(
        Case(f"{name} alone", n, baseline, algorithm=name)
        for name, baseline in BASELINE_BY_ALGORITHM.items()
        for n in RECORD_COUNTS
    ),
]


def time_script(name, path, count, **options):
    """Return the CPU seconds of a script for `count` records, extrapolated linearly for a slow baseline."""

    def time_prefix(limit):
        return measure_process(
            sys.executable, SCRIPTS_PATH, name, path, limit, json.dumps(options)
        ).cpu_seconds

    if (max_records := MAX_RECORDS_BY_BASELINE.get(name, count)) >= count:
        return time_prefix(count)
    startup_seconds = time_prefix(max_records // 100)
    return startup_seconds + (time_prefix(max_records) - startup_seconds) * (count - max_records // 100) / (
        max_records - max_records // 100
    )


def time_daemon(directory, count, *arguments):
    """Return the daemon's CPU seconds until the last record is in a checkpointed snapshot."""
    with start_daemon_process(directory, *arguments) as daemon:
        while daemon.get("/api/status").json()["records"]["read"] < count:
            time.sleep(0.25)
        return sum(psutil.Process(daemon.process.pid).cpu_times()[:2])


def benchmark_case(case, directory):
    path = directory / case.file_name
    count = case.count
    case.write_input(path, count, case.k)
    options = {"k": case.k} if case.k else {}
    options |= {"algorithm": case.algorithm, "recluster": "none"} if case.algorithm else {}
    arguments = [
        path,
        *(
            argument
            for name, value in options.items()
            for argument in ("-" * min(len(name), 2) + name, value)
        ),
    ]
    labeling_arguments = "run", *arguments, "--labels", directory / "labels.parquet"
    measure_command(*labeling_arguments)  # compiles
    measure_command("record", *arguments, "-o", directory / "recorded.toml")
    baseline_seconds = time_script(case.baseline, path, count, k=case.k)
    run_usage = measure_command("run", *arguments)
    # scikit-learn does not learn from dicts, so river is the per-record baseline.
    record_baseline_seconds = (
        time_script("river", path, count, k=case.k)
        if case.baseline in ("minibatch", "birch")
        else baseline_seconds
    )
    interface_seconds = (
        time_script("by_batch", path, count, **options),
        run_usage.cpu_seconds,
        measure_command(*labeling_arguments).cpu_seconds,
        time_daemon(directory, count, *arguments),
        measure_command("replay", directory / "recorded.toml").cpu_seconds,
    )
    ratios = (
        record_baseline_seconds / time_script("by_record", path, count, **options),
        *(baseline_seconds / seconds for seconds in interface_seconds),
    )
    print_row(
        case.title,
        f"{count:,}",
        case.baseline,
        run_usage.cpu_seconds,
        *(round(r, 1 if r < 20 else None) for r in ratios),
        round(run_usage.peak_megabytes),
    )


def run_suite(data_directory, title_filters=("",)):
    interfaces = "by record", "by batch", "`run`", "`--labels`", "`serve`", "`replay`"
    print_header("input", "records", "baseline", "`run` s", *interfaces, "peak MB")
    for case in CASES:
        if any(title_filter in case.title for title_filter in title_filters):
            with tempfile.TemporaryDirectory() as directory:
                benchmark_case(case, Path(directory))


if __name__ == "__main__":
    run_suite(None, sys.argv[1:])
