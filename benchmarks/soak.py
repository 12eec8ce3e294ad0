"""The daemon on 100 million log lines, written and rotated as fast as it learns them."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measure import print_header, print_row
from tests.streams import generate_lines, start_daemon_process

LINE_COUNT = 100_000_000
BLOCK_LINES = 100_000
NOVEL_LINES_PER_BLOCK = 100
"""Lines of each block whose words have never been seen."""
BLOCKS_PER_FILE = 10
MAX_ROTATED_FILES = 6
MAX_BACKLOG_LINES = 3_000_000


def run_suite(data_directory):
    print_header(
        "tenth",
        "M lines/s",
        "M lines per CPU second",
        "memory MB",
        "open files",
        "state MB",
        "labels MB",
        "k",
    )
    block = "".join(generate_lines("logs", BLOCK_LINES - NOVEL_LINES_PER_BLOCK)).encode()
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        log_path = directory / "app.log"
        log_path.touch()
        with start_daemon_process(
            directory, log_path, "--labels", directory / "labels", "--retain", "100MB"
        ) as daemon:
            process = psutil.Process(daemon.process.pid)
            lines_written = 0
            for tenth in range(1, 11):
                start = time.perf_counter()
                start_cpu_seconds = sum(process.cpu_times()[:2])
                while (status := daemon.get("/api/status").json())["read"] < tenth * LINE_COUNT // 10:
                    while lines_written < min(status["read"] + MAX_BACKLOG_LINES, LINE_COUNT):
                        with log_path.open("ab") as file:
                            file.write(block + _generate_novel_lines(rng))
                        lines_written += BLOCK_LINES
                        if lines_written % (BLOCK_LINES * BLOCKS_PER_FILE) == 0:
                            _rotate_log(log_path)
                    time.sleep(0.05)
                print_row(
                    tenth,
                    LINE_COUNT / 1e7 / (time.perf_counter() - start),
                    LINE_COUNT / 1e7 / (sum(process.cpu_times()[:2]) - start_cpu_seconds),
                    round(process.memory_info().rss / 1e6),
                    process.num_fds(),
                    _measure_disk_megabytes(directory / "state"),
                    round(_measure_disk_megabytes(directory / "labels")),
                    status["k"],
                )
            print("\n", daemon.wait_for_snapshot(LINE_COUNT)["records"], "exit code", daemon.stop_process())


def _generate_novel_lines(rng):
    words = rng.integers(ord("g"), ord("z"), (NOVEL_LINES_PER_BLOCK, 4, 7), np.uint8).view("S7")[..., 0]
    return b"".join(b"2025-03-01 02:46:30.000 INFO [101] " + b" ".join(line) + b"\n" for line in words)


def _rotate_log(log_path):
    for rotation_index in range(MAX_ROTATED_FILES - 1, 0, -1):
        if (rotated_path := log_path.with_name(f"{log_path.name}.{rotation_index}")).exists():
            rotated_path.replace(log_path.with_name(f"{log_path.name}.{rotation_index + 1}"))
    log_path.replace(log_path.with_name(f"{log_path.name}.1"))
    log_path.touch()


def _measure_disk_megabytes(directory):
    """Return the size of the completed checkpoints and part files in `directory`."""
    total_bytes = 0
    for path in (*directory.glob("*.sqlite*"), *directory.glob("*.parquet")):
        with suppress(FileNotFoundError):
            total_bytes += path.stat().st_size
    return total_bytes / 1e6
