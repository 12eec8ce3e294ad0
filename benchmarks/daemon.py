"""The throughput of `serve` against `run` on the same file, and the API's latency idle and under load."""

import shutil
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measure import measure_command, print_header, print_row
from tests.streams import FILE_NAME_BY_KIND, OPTIONS_BY_KIND, generate_lines, start_daemon_process, wait_until

BLOCK_LINES = 100_000
RECORD_COUNT_BY_KIND = {"logs": 30_000_000, "table": 15_000_000, "docs": 5_000_000}
ROUTES = ("/healthz", "/metrics", "/api/snapshot", "/api/predict")


def run_suite(data_directory):
    print_header("kind", "labels", "run, M/s", "serve, M/s", "ratio", "by CPU time")
    with tempfile.TemporaryDirectory() as temporary_directory:
        latencies = {}
        for kind, count in RECORD_COUNT_BY_KIND.items():
            directory = Path(temporary_directory, kind)
            directory.mkdir()
            path = directory / FILE_NAME_BY_KIND[kind]
            block = "".join(generate_lines(kind, BLOCK_LINES))
            path.write_text(block)
            measure_command("run", path, *OPTIONS_BY_KIND[kind])  # compiles
            with path.open("a") as file:
                file.writelines([block] * (count // BLOCK_LINES - 1))
            for with_labels in (False, True):
                print_row(
                    kind,
                    "yes" if with_labels else "no",
                    *_measure_throughput(directory, kind, count, with_labels),
                )
            latencies[kind] = _measure_latencies(directory, kind, count)
            shutil.rmtree(directory)
    print()
    print_header("kind", "request", "idle p99, ms", "loaded p99, ms", "ratio", "requests under load")
    for kind, (idle, loaded) in latencies.items():
        for route in ROUTES:
            idle_p99, loaded_p99 = (1000 * float(np.quantile(times[route], 0.99)) for times in (idle, loaded))
            print_row(kind, route, idle_p99, loaded_p99, loaded_p99 / idle_p99, len(loaded[route]))


def _measure_throughput(directory, kind, count, with_labels):
    """Time whole processes, from launch until the last record is in a checkpointed snapshot."""
    arguments = [directory / FILE_NAME_BY_KIND[kind], *OPTIONS_BY_KIND[kind]]
    label_options = ["--on-arrival", "--labels"] * with_labels
    run_usage = measure_command(
        "run", *arguments, *label_options, *[directory / "labels.parquet"] * with_labels, one_core=False
    )
    start = time.perf_counter()
    with start_daemon_process(
        directory, *arguments, *label_options, *[directory / "labels"] * with_labels
    ) as daemon:
        while daemon.get("/api/status").json()["records"]["read"] < count:
            time.sleep(0.1)
        wall_seconds = time.perf_counter() - start
        cpu_seconds = sum(psutil.Process(daemon.process.pid).cpu_times()[:2])
    shutil.rmtree(directory / "state")
    return (
        count / run_usage.wall_seconds / 1e6,
        count / wall_seconds / 1e6,
        run_usage.wall_seconds / wall_seconds,
        run_usage.cpu_seconds / cpu_seconds,
    )


def _measure_latencies(directory, kind, count):
    """Return the request times by route when idle, and while the daemon learns the file's backlog."""
    record = generate_lines(kind, 1)[0]
    with start_daemon_process(
        directory, directory / FILE_NAME_BY_KIND[kind], *OPTIONS_BY_KIND[kind]
    ) as daemon:
        wait_until(lambda: daemon.get("/api/status").json()["k"])
        connection = HTTPConnection("127.0.0.1", daemon.base_url.port)
        connection.request("POST", "/api/predict", record)
        connection.getresponse().read()

        def time_requests(is_done):
            times = {route: [] for route in ROUTES}
            while not is_done(times):
                for route in ROUTES * 5:
                    time.sleep(0.004)
                    start = time.perf_counter()
                    connection.request(*(("POST", route, record) if "predict" in route else ("GET", route)))
                    connection.getresponse().read()
                    times[route].append(time.perf_counter() - start)
            return times

        loaded = time_requests(lambda _: daemon.get("/api/status").json()["records"]["read"] == count)
        return time_requests(lambda times: len(times[ROUTES[0]]) >= 500), loaded
