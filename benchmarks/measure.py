"""Timers, input generators and Markdown table output for all suites."""

import json
import os
import subprocess
import sys
import time
import tracemalloc
from dataclasses import dataclass

import numpy as np

# A child's peak RSS includes its parent's at the fork, so a small launcher process starts the command.
_LAUNCHER = """
import json, os, resource, subprocess, sys, time
if sys.argv[1] == "1" and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
start = time.perf_counter()
subprocess.run(sys.argv[2:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(json.dumps([used.ru_utime + used.ru_stime, time.perf_counter() - start, megabytes]))
"""


def measure_cpu_seconds(job, repeats=3):
    """Return the minimum CPU time of `repeats` calls, which is robust to other load, and the last result."""
    min_seconds = np.inf
    for _ in range(repeats):
        start = time.process_time()
        result = job()
        min_seconds = min(min_seconds, time.process_time() - start)
    return min_seconds, result


def measure_peak_megabytes(job):
    """Return the peak memory that Python and NumPy allocate during a call of `job`."""
    tracemalloc.start()
    job()
    peak_megabytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_megabytes / 2**20


@dataclass
class ResourceUsage:
    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float


def measure_process(*arguments, one_core=True):
    """Run a command and return its resource usage. Exit with its stderr if it fails."""
    command = [sys.executable, "-c", _LAUNCHER, str(int(one_core)), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ)
    if process.returncode:
        sys.exit(process.stderr)
    return ResourceUsage(*json.loads(process.stdout))


def measure_command(*arguments, one_core=True):
    return measure_process(sys.executable, "-m", "stream_cluster", *arguments, one_core=one_core)


def generate_blobs(count, dimension_count, k, seed=0):
    """Return points of `k` Gaussian clusters of unit deviation, in random order, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=count)
    return rng.uniform(-10, 10, (k, dimension_count))[labels] + rng.standard_normal(
        (count, dimension_count)
    ), labels


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    print("|", " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)
