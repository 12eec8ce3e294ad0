"""The daemon with the real programs around it. Each listens on 127.0.0.1 only."""

import json
import re
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
from opentelemetry.logs import SeverityNumber

from tests.streams import start_daemon_process, wait_until

pytestmark = pytest.mark.monitoring
DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
TIMEOUT_SECONDS = 120


def read_example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS_DIRECTORY / page).read_text("utf-8"), re.DOTALL)[1]


@contextmanager
def start_program(*command):
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def start_server(program, config_path, config, *arguments):
    """Yield a client of Prometheus or Alertmanager. JSON is valid YAML."""
    config_path.write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = (f"--config.file={config_path}", f"--web.listen-address={address}", *arguments)
    with (
        start_program(program, *options) as process,
        httpx.Client(base_url=f"http://{address}", trust_env=False) as client,
    ):

        def is_ready():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return client.get("/-/ready").is_success

        wait_until(is_ready, TIMEOUT_SECONDS)
        assert {c.laddr.ip for c in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
        yield client


def create_logger(stack, service, endpoint):
    from opentelemetry.exporter.otlp.proto.http import Compression
    from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
    from opentelemetry.sdk.resources import Resource

    provider = LoggerProvider(Resource.create({"service.name": service}))
    stack.callback(provider.shutdown)
    exporter = OTLPLogExporter(endpoint, timeout=TIMEOUT_SECONDS, compression=Compression.Gzip)
    provider.add_log_record_processor(BatchLogRecordProcessor(exporter, schedule_delay_millis=50))
    return provider.get_logger(__name__)


def test_sdk_logs_reach_prometheus_and_alertmanager(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as stack:
        alertmanager = stack.enter_context(
            start_server(
                "prometheus-alertmanager",
                tmp_path / "alertmanager.yml",
                {"route": {"receiver": "none"}, "receivers": [{"name": "none"}]},
                f"--storage.path={tmp_path / 'alertmanager'}",
                "--cluster.listen-address=",
            )
        )
        config = read_example("alerts.md", "toml").replace(
            "http://127.0.0.1:9093", str(alertmanager.base_url)
        )
        (config_path := tmp_path / "config.toml").write_text(config[config.index("[receivers.pager]") :])
        daemon = stack.enter_context(start_daemon_process(tmp_path, "--config", config_path))
        job = {"job_name": "logs", "static_configs": [{"targets": [daemon.base_url.netloc.decode()]}]}
        prometheus = stack.enter_context(
            start_server(
                "prometheus",
                tmp_path / "prometheus.yml",
                {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]},
                f"--storage.tsdb.path={tmp_path / 'prometheus'}",
            )
        )
        web, payments = (
            create_logger(stack, name, f"{daemon.base_url}/v1/logs") for name in ("web", "payments")
        )
        for number in range(200):
            web.emit(body=f"Rendered page {number} in {number % 17} ms", severity_number=SeverityNumber.INFO)
        daemon.wait_for_snapshot(200)
        for number in range(3):
            payments.emit(
                body=f"Card {number} was declined",
                severity_number=SeverityNumber.ERROR,
                exception=KeyError("issuer"),
            )

        (alert,) = wait_until(lambda: alertmanager.get("/api/v2/alerts").json(), TIMEOUT_SECONDS)
        assert (alert["labels"]["service"], alert["labels"]["severity"]) == ("payments", "error")
        assert "was declined" in alert["annotations"]["summary"]
        assert alert["generatorURL"] == f"{daemon.base_url}/#cluster={alert['labels']['cluster']}"

        def query_values(query, *labels):
            rows = prometheus.get("/api/v1/query", params={"query": query}).json()["data"]["result"]
            return {tuple(row["metric"][name] for name in labels): float(row["value"][1]) for row in rows}

        query = "{0}_records_total * on (cluster) group_left (template) {0}_info".format(
            "stream_cluster_cluster"
        )
        expected = {
            ("web", "info", "Rendered page <*> in <*> ms"): 200,
            ("payments", "error", "Card <*> was declined"): 3,
        }
        wait_until(lambda: query_values(query, "service", "level", "template") == expected, TIMEOUT_SECONDS)
        rates = wait_until(
            lambda: query_values(read_example("alerts.md", "promql"), "template"), TIMEOUT_SECONDS
        )
        assert list(rates) == [("Card <*> was declined",)]


def test_rsyslog_guide_keeps_programs_and_severities(tmp_path):
    inputs = {
        "sshd": ("info", "Accepted publickey on port {}"),
        "postgres": ("err", "Deadlock in process {}"),
    }
    config = f'global(workDirectory="{tmp_path}")\nmodule(load="imfile")\n'
    for program, (severity, message) in inputs.items():
        (path := tmp_path / program).write_text("".join(f"{message.format(n)}\n" for n in range(50)))
        config += f'input(type="imfile" file="{path}" tag="{program}:" severity="{severity}")\n'
    (log_path := tmp_path / "stream-cluster.log").touch()
    config += read_example("shippers.md", "rsyslog").replace("/var/log", str(tmp_path))
    (config_path := tmp_path / "rsyslog.conf").write_text(config)
    with (
        start_program("rsyslogd", "-n", "-iNONE", "-f", config_path),
        start_daemon_process(tmp_path, log_path) as daemon,
    ):
        clusters = daemon.wait_for_snapshot(100)["clusters"]
    assert {(c["level"], *c["services"].items()) for c in clusters} == {
        ("info", ("sshd", 50)),
        ("error", ("postgres", 50)),
    }
