import threading
from contextlib import ExitStack, closing, contextmanager

import pytest
from fastapi.testclient import TestClient

from stream_cluster.runtime import clock
from stream_cluster.runtime.startup import open_runner
from stream_cluster.service.app import create_app
from stream_cluster.service.daemon import Daemon
from stream_cluster.service.options import ServiceOptions
from stream_cluster.settings import Settings
from tests.streams import wait_until


class DaemonClient(TestClient):
    """An HTTP client for an in-process daemon, without a socket."""

    def __init__(self, daemon):
        super().__init__(create_app(daemon), base_url="http://127.0.0.1:8370")
        self.daemon = daemon

    def wait_for_snapshot(self, record_count):
        wait_until(lambda: self.get("/api/snapshot").json()["records"]["read"] >= record_count)
        return self.get("/api/snapshot").json()


@pytest.fixture
def start_daemon(tmp_path, monkeypatch):
    """Return a context manager that runs a daemon. Successive daemons share one state directory."""
    monkeypatch.setattr(clock, "INITIAL_RECORDS_TIMEOUT_SECONDS", 0.05)

    @contextmanager
    def open_daemon(*sources, service=None, is_running=True, **options):
        settings = Settings.from_options(state=tmp_path / "state", on_arrival="labels" in options, **options)
        with ExitStack() as stack:
            runner = stack.enter_context(open_runner(sources, settings, follow=True))
            daemon = Daemon(runner, ServiceOptions.from_options(**service or {}))
            stack.enter_context(closing(daemon.ingest_queue))
            if is_running:
                thread = threading.Thread(target=daemon.run_until_stopped)
                thread.start()
                stack.callback(thread.join)
                stack.callback(runner.stop_event.set)
            yield stack.enter_context(DaemonClient(daemon))

    return open_daemon
