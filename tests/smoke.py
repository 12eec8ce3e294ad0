"""Run from outside the checkout, in an environment that holds only the installed package and some extras."""

import json
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from stream_cluster.scenario.sample_log import MESSAGES, log_lines


def run_command(*arguments):
    program = Path(sys.executable).with_name("stream-cluster")
    return subprocess.run([program, "run", *map(str, arguments), "--json"], capture_output=True, text=True)


def run_json(*arguments):
    result = run_command(*arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def check_extra(module, extra, *arguments):
    """Return whether the extra is installed. If it is not, the command must say how to install it."""
    if not find_spec(module):
        result = run_command(*arguments)
        assert result.returncode == 1 and f"[{extra}]" in result.stderr, result.stderr
    return find_spec(module)


with tempfile.TemporaryDirectory() as directory:
    log, page, report = (Path(directory, name) for name in ("app.log", "page.html", "report.html"))
    log.write_text("".join(line for line, _ in log_lines(20_000)))
    page.write_text(
        "<html><title>Tides</title><body><p>The moon pulls the sea twice a day.</p></body></html>"
    )
    assert run_json(log, "--report", report)["k"] == len(MESSAGES) and report.stat().st_size > 10**6
    if check_extra("distributed", "dask", log, "--workers", 1):
        assert run_json(log, "--workers", 1)["records"]["read"] == 20_000
    if check_extra("resiliparse", "web", page):
        assert run_json(page)["records"]["read"] == 1
    if check_extra("onnxruntime", "embed", log, "--as", "docs", "--embed", directory):
        assert "Traceback" not in run_command(log, "--as", "docs", "--embed", directory).stderr
    elif sys.version_info >= (3, 15):
        assert "no build for Python 3.15" in run_command(log, "--as", "docs", "--embed", directory).stderr
    with socket.socket() as unused_socket:  # bound but not listening, so it refuses connections
        unused_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        if check_extra("confluent_kafka", "kafka", f"kafka://{address}/topic"):
            assert address in run_command(f"kafka://{address}/topic").stderr
print("The installed package works.")
