"""The `run` command."""

from typing import Any

import click

from stream_cluster.cli.options import add_options, is_stdout_in_use, json_option
from stream_cluster.settings import Settings


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@add_options("run")
@json_option
def run(sources: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Cluster a finite input and show the clusters.

    \b
    Examples:
      stream-cluster run app.log
      stream-cluster run shops.csv --ignore name -k 5 --labels labels.csv
    """
    settings = Settings.from_options(**options)
    is_stdout_used = is_stdout_in_use(settings, as_json)

    from stream_cluster.cli.progress import get_last_snapshot, open_console_listener, print_result
    from stream_cluster.pipeline import run_pipeline

    with open_console_listener() as listener:
        snapshot = get_last_snapshot(run_pipeline(sources, settings, listener))
    print_result(snapshot, as_json, stderr=is_stdout_used)
