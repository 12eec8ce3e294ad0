"""Inputs of each kind as lines of a file, and helpers that run and stop the command."""

import json
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_cluster.pipeline import run_pipeline
from stream_cluster.runtime.listener import RunListener
from stream_cluster.scenario.sample_log import log_lines
from stream_cluster.settings import Settings
from tests.samples import generate_three_blobs

CLI_COMMAND = [sys.executable, "-m", "stream_cluster"]
TOPIC_VOCABULARIES = (
    "goal match striker league coach penalty stadium keeper",
    "shares market bank inflation profit bonds currency earnings",
    "vaccine patients hospital trial doctors virus therapy clinic",
)
FILE_NAME_BY_KIND = {"table": "points.jsonl", "logs": "app.log", "docs": "news.jsonl"}
OPTIONS_BY_KIND = {"table": [], "logs": [], "docs": ["--text", "text"]}


def generate_lines(kind, record_count, seed=0):
    if kind == "logs":
        return [line for line, _ in log_lines(record_count, seed)]
    if kind == "table":
        return [json.dumps(row) + "\n" for row in generate_three_blobs(record_count, seed)[0].to_pylist()]
    rng = np.random.default_rng(seed)
    vocabularies = [topic.split() for topic in TOPIC_VOCABULARIES]
    texts = (" ".join(rng.choice(vocabularies[topic], 12)) for topic in rng.integers(3, size=record_count))
    return [json.dumps({"text": text}) + "\n" for text in texts]


def write_input(directory, kind, record_count):
    path = directory / FILE_NAME_BY_KIND[kind]
    path.write_text("".join(generate_lines(kind, record_count)))
    return path


def read_part_files(directory):
    tables = [pq.read_table(path) for path in sorted(directory.glob("*.parquet"))]
    return pa.concat_tables(tables) if tables else pa.table({"row": []})


def wait_until(condition, timeout_seconds=300):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


class DaemonProcess(httpx.Client):
    """`stream-cluster serve` in a process of its own, on a free port of 127.0.0.1."""

    def __init__(self, process, log_path):
        self.process = process
        self.log_path = log_path

        def find_url():
            assert process.poll() is None, log_path.read_text()
            return re.search(r'"url": "(.*?)"', log_path.read_text())

        super().__init__(base_url=wait_until(find_url)[1], trust_env=False, timeout=120)

    def wait_for_snapshot(self, record_count):
        def get_snapshot_if_reached():
            assert self.process.poll() is None, self.log_path.read_text()
            snapshot = self.get("/api/snapshot").json()
            return snapshot["records"]["read"] >= record_count and snapshot

        return wait_until(get_snapshot_if_reached)

    def stop_process(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(120)


@contextmanager
def start_daemon_process(directory, *arguments):
    log_path = directory / "serve.stderr"
    command = [
        *CLI_COMMAND,
        "serve",
        *map(str, arguments),
        "--state",
        str(directory / "state"),
        "--port",
        "0",
    ]
    with log_path.open("wb") as log_file, subprocess.Popen(command, stderr=log_file) as process:
        try:
            with DaemonProcess(process, log_path) as daemon:
                yield daemon
        finally:
            process.kill()


def run_until_checkpoint(sources, record_count, callback=lambda: None, **options):
    """Call `callback` at the checkpoint after `record_count` records, and then abort the run."""

    class RunAbortedError(Exception):
        pass

    class AbortingListener(RunListener):
        def on_checkpoint(self, records_read):
            if records_read == record_count:
                raise RunAbortedError(callback())

    with pytest.raises(RunAbortedError) as aborted:
        list(run_pipeline(sources, Settings.from_options(**options), AbortingListener()))
    return aborted.value.args[0]
