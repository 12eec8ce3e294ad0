"""The `serve` command."""

import logging
import signal
import threading
from dataclasses import fields
from typing import Any

import click

from stream_cluster.cli.options import add_options
from stream_cluster.errors import SettingsError
from stream_cluster.service.options import ServiceOptions
from stream_cluster.settings import Settings, get_option_specs


@click.command()
@click.argument("sources", metavar="[SOURCE...]", nargs=-1)
@add_options("serve")
@add_options("serve", get_option_specs(ServiceOptions))
def serve(sources: tuple[str, ...], **options: Any) -> None:
    """Follow unbounded input as a daemon, with an HTTP API.

    Records come from the sources and from POST /api/ingest. --labels, --events and --rejects name
    directories, to which each checkpoint adds a file.

    \b
    Examples:
      stream-cluster serve /var/log/app.log --state app.state
      stream-cluster serve kafka://broker:9092/orders --state orders.state --labels labels --half-life 1000000
    """
    service_options = ServiceOptions.from_options(
        **{option.name: options.pop(option.name) for option in fields(ServiceOptions)}
    )
    settings = Settings.from_options(
        **options | {"on_arrival": options["on_arrival"] or bool(options["labels"])}
    )
    if not settings.run.state:
        raise SettingsError("serve needs --state DIR")
    stop_event = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop_event.set())

    from stream_cluster.cli.progress import install_compile_listener
    from stream_cluster.service.serve import run_daemon

    with install_compile_listener(logging.getLogger("stream_cluster").info):
        run_daemon(sources, settings, service_options, stop_event)
