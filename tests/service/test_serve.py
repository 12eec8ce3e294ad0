"""Run `serve` as a subprocess and send it signals. benchmarks/kills.py does this a hundred times."""

import json
import signal
import socket
import subprocess

import pyarrow.parquet as pq

from tests.streams import CLI_COMMAND, generate_lines, read_part_files, start_daemon_process


def test_sigkill_loses_no_records_and_sigterm_exits_with_0(cli, run_json, tmp_path):
    lines = generate_lines("logs", 9000)
    log_path = tmp_path / "app.log"
    options = ["--snapshot-every", 1000, "--checkpoint-every", 500]
    log_path.touch()
    for start, stop_signal in ((0, signal.SIGKILL), (3000, signal.SIGKILL), (6000, signal.SIGTERM)):
        with start_daemon_process(tmp_path, log_path, *options, "--labels", tmp_path / "labels") as daemon:
            with log_path.open("a") as file:
                file.writelines(lines[start : start + 2000])
                file.flush()
                daemon.wait_for_snapshot(start + 2000)
                file.writelines(lines[start + 2000 : start + 3000])
            if stop_signal == signal.SIGTERM:
                live_snapshot = daemon.wait_for_snapshot(9000)
                assert "another process" in cli("run", log_path, "--state", tmp_path / "state").stderr
            exit_code = daemon.stop_process(stop_signal)
    assert exit_code == 0
    assert live_snapshot == run_json(
        log_path, *options[:2], "--on-arrival", "--labels", tmp_path / "l.parquet"
    )
    assert read_part_files(tmp_path / "labels") == pq.read_table(tmp_path / "l.parquet")
    log_entries = [json.loads(line) for line in daemon.log_path.read_text().splitlines()]
    assert log_entries[-1]["read"] == 9000 and {line["level"] for line in log_entries} == {"info"}


def test_acknowledged_records_survive_sigkill(cli, tmp_path):
    with start_daemon_process(tmp_path) as daemon:
        assert daemon.post("/api/ingest", content="".join(generate_lines("logs", 50))).status_code == 200
        daemon.stop_process(signal.SIGKILL)
    with start_daemon_process(tmp_path) as daemon:
        daemon.post("/api/ingest", content="".join(generate_lines("logs", 7)))
        assert daemon.stop_process() == 0
    assert json.loads(cli("show", tmp_path / "state", "--json").stdout)["records"]["read"] == 57


def test_port_in_use_and_missing_state_are_errors(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        command = [
            *CLI_COMMAND,
            "serve",
            "--state",
            tmp_path / "s",
            "--port",
            str(bound_socket.getsockname()[1]),
        ]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and result.stderr.startswith("Error: cannot listen on 127.0.0.1")
    assert cli("serve", "-").exit_code == 2
