"""The commands that answer questions about clusters: `records`, `filter` and `diff`."""

import json
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from stream_cluster.cli.options import add_options, json_option
from stream_cluster.cli.state import open_saved_state, state_argument
from stream_cluster.errors import SettingsError
from stream_cluster.option_values import parse_cluster_ids
from stream_cluster.settings import OPTION_SPECS, Settings, get_flag_name

_READING_OPTIONS = (
    "encoding",
    "delimiter",
    "decimal",
    "header",
    "date_order",
    "timezone",
    "record_start",
    "kafka_config",
)
_MODEL_OPTIONS = ("kind", "columns", "ignore", "text", "masks", "protected")


def _add_named_options[Command: Callable[..., Any]](names: Collection[str]) -> Callable[[Command], Command]:
    return add_options("run", {name: spec for name, spec in OPTION_SPECS.items() if name in names})


def _ignore_configured_value(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
    """In a configuration file and the environment, `service` names a field for `run` and `serve`."""
    return value if context.get_parameter_source(str(parameter.name)) == ParameterSource.COMMANDLINE else ()


def _parse_ids(values: Iterable[str], name: str) -> tuple[int, ...]:
    try:
        return parse_cluster_ids(values)
    except ValueError as error:
        raise SettingsError(f"{name} {' '.join(values)!r}: {error}") from None


until_option = click.option("--until", metavar="1h|TIME", help="The end of the window, which is excluded.")
service_option = click.option(
    "--service",
    "services",
    metavar="NAME",
    multiple=True,
    callback=_ignore_configured_value,
    help="Only this service.",
)
level_option = click.option("--level", metavar="LEVEL", help="Only this level or a worse one.")


@click.command()
@state_argument
@click.argument("clusters", metavar="[ID...]", nargs=-1)
@click.option("--since", metavar="2h|TIME", help="A duration before the newest record, or a time.")
@until_option
@service_option
@level_option
@click.option("--grep", metavar="TEXT", help="Only records that contain this text.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print each record as a JSON object, with its attributes."
)
def records(
    state: str,
    clusters: tuple[str, ...],
    since: str | None,
    until: str | None,
    services: tuple[str, ...],
    level: str | None,
    grep: str | None,
    as_json: bool,
) -> None:
    """Print the retained records of some or all clusters, oldest first.

    \b
    Examples:
      stream-cluster records app.state 12
      stream-cluster records app.state --since 14:30 --level error --service checkout
    """
    from stream_cluster.report.details import format_record_summary
    from stream_cluster.report.terminal import escape_line
    from stream_cluster.state.queries import RecordFilter
    from stream_cluster.state.time_window import parse_time_value

    record_filter = RecordFilter(
        _parse_ids(clusters, "ID"),
        parse_time_value(since) if since else None,
        parse_time_value(until, "--until") if until else None,
        services,
        level,
        grep,
    )
    queries = open_saved_state(state).view.queries
    assert queries
    result = queries.find_records(record_filter, has_attributes=as_json)
    lines = (json.dumps(record) if as_json else escape_line(record["text"]) for record in result["records"])
    click.echo("".join(f"{line}\n" for line in lines), nl=False)
    click.echo(format_record_summary(result), err=True)


@click.command("filter")
@state_argument
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--cluster", "clusters", metavar="ID,...", multiple=True, help="The records of these clusters.")
@click.option("--new", "is_new", is_flag=True, help="The records that fit no cluster.")
@click.option(
    "--rare", type=click.IntRange(0), metavar="N", help="Those of clusters of at most N records, or of none."
)
@level_option
@_add_named_options(_READING_OPTIONS)
def filter_records(
    state: str,
    sources: tuple[str, ...],
    clusters: tuple[str, ...],
    is_new: bool,
    rare: int | None,
    level: str | None,
    **options: Any,
) -> None:
    """Stream the input records that match, unchanged. The model is not updated.

    \b
    Examples:
      tail -f app.log | stream-cluster filter app.state - --new
      stream-cluster filter app.state app.log --cluster 12,15
    """
    if not (clusters or is_new or level) and rare is None:
        raise SettingsError("filter needs --cluster, --new, --rare or --level")
    settings = Settings.from_options(**options)

    from stream_cluster.cli.progress import create_message_listener
    from stream_cluster.report.terminal import escape_lines
    from stream_cluster.runtime.filtering import RecordSelection, filter_sources

    selection = RecordSelection(_parse_ids(clusters, "--cluster"), is_new, rare, level)
    for text in filter_sources(
        open_saved_state(state), sources, settings, selection, create_message_listener()
    ):
        sys.stdout.buffer.write(escape_lines(text) if sys.stdout.isatty() else text)
        sys.stdout.buffer.flush()


@click.command()
@click.argument("before", metavar="DIR|BEFORE")
@click.argument("after", metavar="[AFTER]", required=False)
@click.option("--since", metavar="50000|2h|TIME", help="Records, a duration back, or a time.")
@until_option
@click.option("--baseline", metavar="1d", help="Compare with the same window this much earlier.")
@service_option
@click.option(
    "--fail-on", metavar="LEVEL", help="Exit with 1 if a new or grown cluster has this level or worse."
)
@_add_named_options((*_MODEL_OPTIONS, *_READING_OPTIONS))
@json_option
def diff(
    before: str,
    after: str | None,
    services: tuple[str, ...],
    fail_on: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Show what is new, grown, shrunk or gone: in a window of a state, or between two inputs.

    \b
    Examples:
      stream-cluster diff app.state --since 30m
      stream-cluster diff app.state --since 14:00 --until 15:00 --baseline 1d
      stream-cluster diff passing.log failing.log --fail-on error
    """
    from stream_cluster.kinds.attributes import parse_level
    from stream_cluster.report.details import format_diff
    from stream_cluster.state.diff import compute_diff
    from stream_cluster.state.diff_changes import get_row_level

    window = {name: options.pop(name) for name in ("since", "until", "baseline")}
    min_failing_level = parse_level(fail_on) if fail_on else None
    if after is not None:
        _refuse_options(window, "applies to one state directory, not to two inputs")
        changes = _compare_inputs(before, after, Settings.from_options(**options), services)
    elif window["since"] is None:
        raise SettingsError("diff needs DIR with --since, or BEFORE and AFTER")
    else:
        _refuse_options(options, "applies to two inputs, not to a state directory")
        changes = compute_diff(open_saved_state(before).view, **window, services=services)
    click.echo(json.dumps(changes) if as_json else "\n".join(format_diff(changes)))
    worst_level = max(map(get_row_level, changes["new"] + changes["grown"]), default=0)
    if min_failing_level and worst_level >= min_failing_level:
        sys.exit(1)


def _refuse_options(names: Iterable[str], reason: str) -> None:
    """Values from a configuration file are exempt, since all commands share it."""
    for name in names:
        if click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE:
            raise SettingsError(f"{get_flag_name(name)} {reason}")


def _compare_inputs(before: str, after: str, settings: Settings, services: tuple[str, ...]) -> dict[str, Any]:
    from stream_cluster.cli.progress import open_console_listener
    from stream_cluster.runtime.input_diff import compare_inputs

    is_before_state, is_after_state = (
        any(Path(name).glob("checkpoint-*.sqlite")) for name in (before, after)
    )
    if is_before_state and is_after_state:
        raise SettingsError(f"{before} and {after} are both state directories: one must be an input")
    sides = (
        open_saved_state(before) if is_before_state else before,
        open_saved_state(after) if is_after_state else after,
    )
    with open_console_listener() as listener:
        return compare_inputs(sides, settings, services, listener)
