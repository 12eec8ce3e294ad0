"""A scheduler and workers started by Dask's own commands, on 127.0.0.1 only."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow.parquet as pq
import pytest
from distributed import Client, Security
from distributed.comm.core import CommClosedError
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc
from stream_cluster.runtime.distributed import coordinator, job_planning
from stream_cluster.runtime.distributed.cluster import connect_client
from stream_cluster.scenario.generators import generate_table
from stream_cluster.settings import RunOptions
from stream_cluster.state.view import SavedState
from tests.streams import (
    CLI_COMMAND,
    FILE_NAME_BY_KIND,
    generate_lines,
    read_part_files,
    start_daemon_process,
    wait_until,
)

LOOPBACK_ARGUMENTS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def start_process(*command):
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def start_worker(address):
    return start_process(
        sys.executable, "-m", "dask", "worker", address, *LOOPBACK_ARGUMENTS, "--nthreads", 1, "--no-nanny"
    )


@pytest.fixture(scope="module")
def client():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(
            start_process(sys.executable, "-m", "dask", "scheduler", *LOOPBACK_ARGUMENTS, "--port", port)
        )
        stack.enter_context(start_worker(address))
        yield stack.enter_context(Client(address, timeout=120, set_as_default=False))


@pytest.fixture
def small_jobs(monkeypatch):
    monkeypatch.setattr(job_planning, "MIN_JOB_BYTES", 1000)


STREAMS = {
    "table": (lambda: generate_table("compact", 4000, k=4), {}),
    "mixed": (lambda: generate_table("mixed_records", 4000), {}),
    "logs": (lambda: generate_table("deploy_incident", 4000), {}),
    "docs": (lambda: generate_table("news", 3000), {"text": "text"}),
}


@pytest.mark.parametrize("algorithm", ["kmeans", "forel", "agglomerative", "cobweb"])
@pytest.mark.parametrize("name", STREAMS)
def test_workers_match_one_process_on_files_sorted_by_cluster(client, small_jobs, tmp_path, name, algorithm):
    generate_stream, options = STREAMS[name]
    table = generate_stream().sort_by("truth")
    files = [tmp_path / f"{index}.parquet" for index in range(4)]
    for index, path in enumerate(files):
        pq.write_table(table.slice(index * len(table) // 4, len(table) // 4), path)
    options = options | {"truth": "truth", "algorithm": algorithm, "k": len(table["truth"].unique())}
    scores = []
    for dask_client in (None, client):
        *_, last = sc.Pipeline(client=dask_client, labels=tmp_path / "l.csv", **options).run(*files)
        rows, clusters = np.loadtxt(tmp_path / "l.csv", int, delimiter=",", skiprows=1, usecols=(0, 1)).T
        assert rows.tolist() == list(range(len(table))) and last.records.read == len(table)
        assert all(cluster.size == (clusters == cluster.id).sum() for cluster in last.clusters)
        for cluster in last.clusters:
            file_sizes = np.bincount(rows[clusters == cluster.id] * 4 // len(table), minlength=4).tolist()
            assert [cluster.services.get(path.name, 0) for path in files] == file_sizes
        scores.append(adjusted_rand_score(table["truth"], clusters))
    assert scores[1] >= scores[0] - 0.03


@pytest.mark.parametrize("fan_in", [8, 0.3], ids=["flat", "as a tree"])
def test_byte_ranges_preserve_line_numbers_and_rejections(
    client, small_jobs, run_json, tmp_path, monkeypatch, fan_in
):
    monkeypatch.setattr(coordinator, "MERGE_FAN_IN", fan_in)
    lines = generate_lines("table", 30_000)
    lines[15_000] = "{broken\n"
    (tmp_path / "t.jsonl").write_text("".join(lines))
    files = ["--labels", tmp_path / "l.parquet", "--rejects", tmp_path / "bad.jsonl"]
    result = run_json(tmp_path / "t.jsonl", "--scheduler", client.scheduler.address, *files)
    assert (result["k"], result["records"]["read"], result["records"]["rejected"]) == (3, 30_000, 1)
    labels = pq.read_table(tmp_path / "l.parquet")
    rejection = json.loads((tmp_path / "bad.jsonl").read_text())
    assert labels["line"].to_pylist() == list(range(1, 30_001))
    assert (rejection["row"], rejection["line"], labels["cluster"][15_000].as_py()) == (15_000, 15_001, None)


def test_counts_are_exact_after_worker_and_coordinator_are_killed(client, run_json, tmp_path):
    log = tmp_path / "app.log"
    state = tmp_path / "state"
    count = 1_000_000
    log.write_text("".join(generate_lines("logs", count // 50)) * 50)
    options = [log, "--state", state, "--checkpoint-every", 1, "--labels", tmp_path / "l.parquet"]

    def get_saved_record_count():
        try:
            return SavedState(state).checkpoint.engine.records_read
        except sc.InputError, OSError:
            return 0

    address = client.scheduler.address
    with start_worker(address) as extra_worker:
        client.wait_for_workers(2)
        with start_process(*CLI_COMMAND, "run", *options, "--scheduler", address) as coordinator_process:
            wait_until(lambda: all(client.processing().values()))
            extra_worker.kill()
            wait_until(get_saved_record_count)
            coordinator_process.kill()
    result = run_json(*options, "--scheduler", address)
    assert result["records"]["read"] == sum(cluster["size"] for cluster in result["clusters"]) == count
    assert np.array_equal(pq.read_table(tmp_path / "l.parquet")["row"], np.arange(count))


def test_daemon_submits_its_backlog_to_workers(client, tmp_path):
    log = tmp_path / FILE_NAME_BY_KIND["logs"]
    block = "".join(generate_lines("logs", 10_000))
    log.write_text(block * 40)
    with start_daemon_process(
        tmp_path, log, "--scheduler", client.scheduler.address, "--labels", tmp_path / "labels"
    ) as daemon:
        daemon.wait_for_snapshot(400_000)
        with log.open("a") as file:
            file.write(block)
        assert daemon.wait_for_snapshot(410_000)["records"]["clustered"] == 410_000
        assert daemon.stop_process(signal.SIGTERM) == 0
    assert SavedState(tmp_path / "state").checkpoint.runner_state.completed_job_count > 0
    labels = read_part_files(tmp_path / "labels")
    assert np.array_equal(labels["row"], np.arange(410_000)) and np.array_equal(
        labels["line"], np.arange(1, 410_001)
    )


def test_local_cluster_finds_the_blobs_from_a_script_without_a_main_guard(tmp_path):
    (tmp_path / "t.jsonl").write_text("".join(generate_lines("table", 60_000)))
    (tmp_path / "script.py").write_text(
        "import stream_cluster as sc\n"
        "*_, last = sc.Pipeline(workers=2).run('t.jsonl')\n"
        "print([cluster.size for cluster in last.clusters])\n"
    )
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, timeout=240)
    assert json.loads(output) == pytest.approx([20_000] * 3, abs=60)


def test_local_cluster_refuses_a_client_without_its_credentials():
    with connect_client(RunOptions(workers=1)) as local_client:
        address = local_client.scheduler.address
        assert all(url.startswith("tls://127.0.0.1:") for url in (address, *local_client.nthreads()))
        with pytest.raises((OSError, CommClosedError)):
            Client(address, security=Security.temporary(), timeout=1, set_as_default=False)


def test_workers_reject_piped_input(cli):
    result = cli("run", "-", "--workers", 2, input="a\n")
    assert result.exit_code == 2 and "pipe" in result.stderr
