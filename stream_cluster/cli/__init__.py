"""The command-line interface. Commands import heavy modules lazily, to keep `--help` fast."""

import click

from stream_cluster.cli.options import CommandGroup
from stream_cluster.cli.queries import diff, filter_records, records
from stream_cluster.cli.run import run
from stream_cluster.cli.scenarios import compare, record, replay
from stream_cluster.cli.serve import serve
from stream_cluster.cli.state import label, merge, mute, rename, report, show


@click.group(
    cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="stream-cluster")
def main() -> None:
    """Cluster tables, logs and documents as they flow."""


for command in (
    run,
    serve,
    show,
    diff,
    records,
    filter_records,
    report,
    label,
    rename,
    merge,
    mute,
    record,
    replay,
    compare,
):
    main.add_command(command)
