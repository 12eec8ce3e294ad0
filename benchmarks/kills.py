"""Crash recovery after SIGKILL at random times, by kind, source and labeling mode. Needs Maven and Java."""

import json
import random
import shutil
import subprocess
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.measure import print_header, print_row
from tests.broker import Broker
from tests.streams import (
    CLI_COMMAND,
    FILE_NAME_BY_KIND,
    OPTIONS_BY_KIND,
    generate_lines,
    read_part_files,
    start_daemon_process,
)

RECORD_COUNT_BY_KIND = {"table": 600_000, "logs": 600_000, "docs": 300_000}
KILL_COUNT_BY_SOURCE = {"file": 7, "kafka": 5}
MODES = ("run", "run --on-arrival", "serve")


def run_suite(data_directory):
    print_header(
        "source", "kind", "command", "kills", "counts exact", "each label once", "equal to uninterrupted"
    )
    rng = random.Random(0)
    total_kill_count = 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        broker = Broker(Path(temporary_directory))
        try:
            for kind, count in RECORD_COUNT_BY_KIND.items():
                lines = generate_lines(kind, count)
                path = Path(temporary_directory, FILE_NAME_BY_KIND[kind])
                topic = broker.create_topic(3)
                path.write_text("".join(lines))
                broker.produce_messages(topic, (line.rstrip().encode() for line in lines), range(3))
                sources = {"file": path, "kafka": broker.get_topic_url(topic)}
                for source, mode in product(sources, MODES):
                    with tempfile.TemporaryDirectory() as trial_directory:
                        trial = Trial(
                            Path(trial_directory), [sources[source], *OPTIONS_BY_KIND[kind]], count, mode, rng
                        )
                        checks_passed = trial.run_checks(
                            KILL_COUNT_BY_SOURCE[source], from_file=source == "file"
                        )
                    print_row(source, kind, mode, KILL_COUNT_BY_SOURCE[source], *checks_passed)
                    total_kill_count += KILL_COUNT_BY_SOURCE[source]
        finally:
            broker.stop_process()
    print(f"\n{total_kill_count} kills")


class Trial:
    """Compares a run that is killed and resumed with an uninterrupted reference run."""

    def __init__(self, directory, arguments, count, mode, rng):
        self.directory = directory
        self.count = count
        self.mode = mode
        self.rng = rng
        self.state_directory = directory / "state"
        self.labels_path = directory / ("labels" if mode == "serve" else "labels.parquet")
        self.arguments = [*arguments, "--snapshot-every", count // 4, "--checkpoint-every", count // 40]
        self.arguments += ["--on-arrival"] * (mode != "run")

    def run_checks(self, kill_count, from_file):
        """Return three flags: exact counts, one label per record, and equality with the reference."""
        start = time.perf_counter()
        expected = self._run_command(self.directory / "reference.parquet")
        self.checkpoint_count = self._get_checkpoint_number()
        self.reference_seconds = time.perf_counter() - start
        shutil.rmtree(self.state_directory)
        check_results = []
        while kill_count:  # a run that finishes early is checked, then repeated for the remaining kills
            kill_count -= self._kill_repeatedly(kill_count)
            check_results.append(self._finish_and_check(expected))
        has_exact_counts, has_unique_labels, matches_reference = np.all(check_results, axis=0)
        return has_exact_counts, has_unique_labels, matches_reference if from_file else "not promised"

    def _kill_repeatedly(self, max_kills):
        """Kill the process a random delay after random checkpoints, and return the number of kills."""
        subcommand = ["serve", "--port", 0] if self.mode == "serve" else ["run"]
        command = [
            *CLI_COMMAND,
            *subcommand,
            *self.arguments,
            "--state",
            self.state_directory,
            "--labels",
            self.labels_path,
        ]
        for kill_count, sequence_number in enumerate(
            sorted(self.rng.randrange(self.checkpoint_count - 3) for _ in range(max_kills))
        ):
            with subprocess.Popen(
                map(str, command), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            ) as child:
                deadline = time.monotonic() + 2 * self.reference_seconds
                while (
                    child.poll() is None
                    and self._get_checkpoint_number() < sequence_number
                    and time.monotonic() < deadline
                ):
                    time.sleep(0.005)
                time.sleep(self.rng.uniform(0, 2 * self.reference_seconds / self.checkpoint_count))
                if child.poll() is not None:
                    assert child.returncode == 0, child.stderr.read()
                    return kill_count
                child.kill()
        return max_kills

    def _finish_and_check(self, expected):
        if self.mode == "serve":
            with start_daemon_process(
                self.directory, *self.arguments, "--labels", self.labels_path
            ) as daemon:
                result = daemon.wait_for_snapshot(self.count)
                assert daemon.stop_process() == 0
            labels = read_part_files(self.labels_path)
            shutil.rmtree(self.labels_path)
        else:
            result = self._run_command(self.labels_path)
            labels = pq.read_table(self.labels_path)
        shutil.rmtree(self.state_directory)
        records_read, *outcome_counts = result["records"].values()
        return (
            records_read == sum(outcome_counts) == self.count
            and sum(cluster["size"] for cluster in result["clusters"]) == result["records"]["clustered"],
            np.array_equal(labels["row"], np.arange(self.count)),
            result == expected and labels == pq.read_table(self.directory / "reference.parquet"),
        )

    def _run_command(self, labels_path):
        command = [
            *CLI_COMMAND,
            "run",
            *self.arguments,
            "--state",
            self.state_directory,
            "--labels",
            labels_path,
            "--json",
        ]
        return json.loads(subprocess.run(map(str, command), capture_output=True, check=True).stdout)

    def _get_checkpoint_number(self):
        return max(
            (int(path.stem[-10:]) for path in self.state_directory.glob("checkpoint-*.sqlite")), default=0
        )
