"""Start the daemon and its HTTP server."""

import logging
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import uvicorn

from stream_cluster.errors import InputError, SettingsError
from stream_cluster.runtime.startup import open_runner
from stream_cluster.scenario.recording import DaemonRecorder
from stream_cluster.service.app import create_app
from stream_cluster.service.daemon import Daemon
from stream_cluster.service.log_config import build_log_extra, log_to_stderr
from stream_cluster.service.options import ServiceOptions
from stream_cluster.settings import Settings

GIL_SWITCH_INTERVAL_SECONDS = 0.0002
"""A request acquires the GIL many times, and by default waits 5 ms for it each time."""
SHUTDOWN_TIMEOUT_SECONDS = 2
"""Bounds the time for which open requests can delay shutdown."""

_log = logging.getLogger("stream_cluster")


def run_daemon(
    sources: Sequence[object], settings: Settings, options: ServiceOptions, stop_event: threading.Event
) -> None:
    """Run until `stop_event` is set and the final checkpoint is saved."""
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    if options.record and (settings.run.workers or settings.run.scheduler):
        raise SettingsError("--record needs every record to pass through this process, so no workers")
    with log_to_stderr(), open_runner(sources, settings, follow=True) as runner:
        runner.stop_event = stop_event
        recorder = (
            DaemonRecorder(Path(options.record), options.record_limit, runner.engine)
            if options.record
            else None
        )
        daemon = Daemon(runner, options, recorder)
        with closing(daemon.ingest_queue), _serve_http(daemon):
            daemon.run_until_stopped()


@contextmanager
def _serve_http(daemon: Daemon) -> Iterator[None]:
    """Serve the API on a background thread for the duration of the context."""
    host = daemon.options.host
    port = daemon.options.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server_socket = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        create_app(daemon),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([server_socket],), name="api", daemon=True)
    url = f"http://{f'[{host}]' if ':' in host else host}:{server_socket.getsockname()[1]}"
    is_wildcard = host in ("0.0.0.0", "::")
    daemon.url = f"http://{socket.gethostname()}:{server_socket.getsockname()[1]}" if is_wildcard else url
    thread.start()
    _log.info("Listening on %s", url, extra=build_log_extra(url=url))
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
