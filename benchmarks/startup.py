"""The wall-clock time of short commands, relative to that of `import sklearn.cluster`."""

import sys
import tempfile
from pathlib import Path

import pyarrow.csv

from benchmarks.measure import measure_command, measure_process, print_header, print_row
from stream_cluster.scenario.generators import generate_table
from stream_cluster.scenario.sample_log import log_lines


def run_suite(data_directory):
    with tempfile.TemporaryDirectory() as directory:
        inputs = {"2,000 lines": Path(directory, "app.log"), "iris": Path(directory, "iris.csv")}
        inputs["2,000 lines"].write_text("".join(line for line, _ in log_lines(2000, seed=7)))
        pyarrow.csv.write_csv(generate_table("iris").drop_columns("truth"), inputs["iris"])
        reference_seconds = min(
            measure_process(sys.executable, "-c", "import sklearn.cluster").wall_seconds for _ in range(3)
        )
        print_header("start", "s", f"in units of `import sklearn.cluster`, {reference_seconds:.2f} s")
        for name, arguments in {"--help": ["--help"], **{n: ["run", p] for n, p in inputs.items()}}.items():
            seconds = min(measure_command(*arguments).wall_seconds for _ in range(3))
            print_row(name, seconds, seconds / reference_seconds)
        for name, path in inputs.items():
            cold_cache_command = (
                "env",
                f"NUMBA_CACHE_DIR={path}.cache",
                sys.executable,
                "-m",
                "stream_cluster",
            )
            seconds = measure_process(*cold_cache_command, "run", path, one_core=False).wall_seconds
            print_row(f"{name}, the very first run", seconds, seconds / reference_seconds)
