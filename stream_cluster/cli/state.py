"""Commands that operate on a state directory, whether or not a process is using it."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_cluster.cli.options import add_options, is_stdout_in_use, json_option
from stream_cluster.errors import SettingsError
from stream_cluster.settings import Settings

if TYPE_CHECKING:
    from stream_cluster.state.view import SavedState

state_argument = click.argument("state", metavar="DIR")


def open_saved_state(state: str) -> SavedState:
    """Load a state directory with an up-to-date snapshot, and print its warnings on stderr."""
    from stream_cluster.state.view import SavedState

    saved_state = SavedState(state)
    for warning in saved_state.state_directory.warnings:
        click.echo(warning, err=True)
    return saved_state.refresh_snapshot()


@click.command()
@state_argument
@click.argument("cluster", metavar="[ID]", type=int, required=False)
@json_option
def show(state: str, cluster: int | None, as_json: bool) -> None:
    """Show the clusters of a saved state, or the details of one.

    \b
    Examples:
      stream-cluster show app.state
      stream-cluster show app.state 12 --json
    """
    from stream_cluster.cli.progress import print_result
    from stream_cluster.report.details import format_cluster_details

    view = open_saved_state(state).view
    assert view.snapshot
    if cluster is None:
        print_result(view.snapshot, as_json)
    else:
        details = view.get_cluster(cluster)
        utc_offset = view.snapshot.details.get("utc_offset", 0)
        click.echo(json.dumps(details) if as_json else "\n".join(format_cluster_details(details, utc_offset)))


@click.command()
@state_argument
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@add_options("label")
@json_option
def label(state: str, sources: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Label other data with a saved model. The model is not updated.

    \b
    Example:
      stream-cluster label app.state yesterday.log --labels labels.csv
    """
    settings = Settings.from_options(**options)
    if not settings.run.labels:
        raise SettingsError("label needs --labels FILE")
    is_stdout_in_use(settings, as_json)

    from stream_cluster.cli.progress import open_console_listener
    from stream_cluster.runtime.labeling import label_sources

    saved_state = open_saved_state(state)
    with open_console_listener() as listener:
        result = label_sources(saved_state, sources, settings, listener)
    if as_json:
        click.echo(json.dumps(result.to_dict()))
    counts = result.records
    other_counts = "".join(
        f", {counts[name]:,} {name}" for name in ("noise", "rejected", "skipped") if counts[name]
    )
    click.echo(f"Labelled {counts.read:,} records{other_counts}", err=True)


@click.command()
@state_argument
@click.argument("cluster", metavar="ID", type=int)
@click.argument("name")
def rename(state: str, cluster: int, name: str) -> None:
    """Name a cluster. An empty NAME removes the name.

    \b
    Example:
      stream-cluster rename app.state 12 "Payment timeouts"
    """
    open_saved_state(state).update_overrides(
        [cluster], lambda overrides: overrides.rename_cluster(cluster, name)
    )


@click.command()
@state_argument
@click.argument("clusters", metavar="ID...", type=int, nargs=-1, required=True)
@click.option("--undo", is_flag=True, help="Take these clusters out of their merges.")
def merge(state: str, clusters: tuple[int, ...], undo: bool) -> None:
    """From now on, show and label these clusters as the first.

    \b
    Example:
      stream-cluster merge app.state 12 15 31
    """
    if len(set(clusters)) < 2 and not undo:
        raise SettingsError("merge needs two ids or more")
    target_id, *source_ids = clusters
    open_saved_state(state).update_overrides(
        clusters,
        lambda overrides: (
            overrides.unmerge_clusters(*clusters) if undo else overrides.merge_clusters(target_id, source_ids)
        ),
    )


@click.command()
@state_argument
@click.argument("clusters", metavar="ID...", type=int, nargs=-1, required=True)
@click.option("--undo", is_flag=True, help="Unmute these clusters.")
def mute(state: str, clusters: tuple[int, ...], undo: bool) -> None:
    """Exclude clusters from webhooks, --events and diffs.

    \b
    Example:
      stream-cluster mute app.state 3 4
    """
    open_saved_state(state).update_overrides(
        clusters, lambda overrides: overrides.mute_clusters(clusters, not undo)
    )


@click.command()
@state_argument
@click.option("-o", "--output", required=True, metavar="FILE.html", help="The page to write.")
def report(state: str, output: str) -> None:
    """Write a one-file report of a saved state.

    \b
    Examples:
      stream-cluster report app.state -o app.html
    """
    from stream_cluster.report.page import write_report
    from stream_cluster.runtime.outputs import check_report_path

    check_report_path(Path(output))
    write_report(open_saved_state(state).view, [state], output)
