"""The `record`, `replay` and `compare` commands."""

import json
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import click

from stream_cluster.cli.options import add_options, is_stdout_in_use, json_option
from stream_cluster.errors import SettingsError
from stream_cluster.option_values import parse_count_or_duration, parse_names
from stream_cluster.settings import Settings


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, type=Path, metavar="FILE.toml", help="The scenario to write.")
@click.option("--follow", is_flag=True, help="Wait for more records, until --limit or Ctrl-C.")
@click.option(
    "--limit",
    type=parse_count_or_duration,
    metavar="100000|10m",
    help="Stop after this record count or duration.",
)
@add_options("record")
def record(sources: tuple[str, ...], output: Path, follow: bool, limit: Any, **options: Any) -> None:
    """Record a stream as a scenario. The options become its settings.

    \b
    Examples:
      stream-cluster record app.log -o incident.toml
      stream-cluster record kafka://broker:9092/orders --follow --limit 10m --id order -o orders.toml
    """
    settings = Settings.from_options(**options)
    stop_event = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT) if follow or "-" in sources else ():
        signal.signal(signal_number, lambda *_: stop_event.set())

    from stream_cluster.cli.progress import open_console_listener
    from stream_cluster.scenario.recording import record_scenario

    with open_console_listener() as listener:
        record_scenario(sources, settings, output, follow, limit, stop_event, listener)


@click.command()
@click.argument("scenario", metavar="FILE.toml")
@click.option(
    "--speed",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help="Replay at N times the recorded rate. Unthrottled by default.",
)
@add_options("replay")
@json_option
def replay(scenario: str, speed: float | None, as_json: bool, **options: Any) -> None:
    """Replay a scenario and check its expectations. Options override the scenario's settings.

    \b
    Examples:
      stream-cluster replay scenarios/birth-and-death.toml
      stream-cluster replay incident.toml --speed 60 --snapshot-every 5m --report incident.html
    """
    is_stdout_used = is_stdout_in_use(Settings.from_options(**options), as_json)

    from rich.console import Console

    from stream_cluster.cli.progress import get_last_snapshot, open_console_listener, print_result
    from stream_cluster.scenario.replay import Replay
    from stream_cluster.scenario.results import print_checks
    from stream_cluster.scenario.scenario_file import load_scenario

    scenario_replay = Replay(load_scenario(scenario), options, speed)
    with open_console_listener() as listener:
        snapshot = get_last_snapshot(scenario_replay.play_scenario(listener))
    print_result(snapshot, as_json, stderr=is_stdout_used)
    print_checks(snapshot.details, Console(stderr=as_json or is_stdout_used, highlight=False))
    if failed_checks := [check for check in snapshot.details["expectations"] if not check.met]:
        raise click.ClickException(
            f"{scenario}: expected {failed_checks[0].expected}, found {failed_checks[0].found}"
        )


@click.command()
@click.argument("scenarios", metavar="FILE.toml...", nargs=-1, required=True)
@click.option(
    "--algorithms",
    "--algorithm",
    "algorithms",
    multiple=True,
    metavar="A,B",
    help="Built-in names, baselines (river.DenStream, sklearn.Birch) or module:Class. All by default.",
)
@click.option("--seeds", type=click.IntRange(1), default=1, metavar="N", help="Repeat with N seeds.")
@click.option("--csv", "csv_path", type=Path, metavar="FILE.csv", help="Write a row for each seed.")
@click.option(
    "--report", "--html", "page", type=Path, metavar="FILE.html", help="Write the tables as a page."
)
@add_options("compare")
@json_option
def compare(
    scenarios: tuple[str, ...],
    algorithms: tuple[str, ...],
    seeds: int,
    csv_path: Path | None,
    page: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run algorithms side by side on scenarios.

    \b
    Examples:
      stream-cluster compare scenarios/*.toml --seeds 3 --report comparison.html
      stream-cluster compare incident.toml --algorithms forel,river.DBSTREAM,mine:MyClusterer
    """
    Settings.from_options(**options)
    for path, suffixes in ((csv_path, (".csv",)), (page, (".html", ".htm"))):
        if path and not (path.suffix.lower() in suffixes and path.absolute().parent.is_dir()):
            raise SettingsError(f"{path}: expected a {suffixes[0]} file in an existing directory")

    from rich.console import Console

    from stream_cluster.cli.progress import create_stderr_console, show_progress
    from stream_cluster.scenario import compare, results
    from stream_cluster.scenario.scenario_file import load_scenario

    sys.path.append(".")  # to import module:Class from the working directory
    algorithm_names = [
        name for name_list in algorithms for name in parse_names(name_list)
    ] or compare.ALL_ALGORITHMS
    loaded_scenarios = [load_scenario(path) for path in scenarios]
    console = create_stderr_console()
    rows = []
    run_count = len(scenarios) * len(algorithm_names) * seeds
    with show_progress(console, "Comparing") as update_progress:
        for row in compare.compare_algorithms(loaded_scenarios, algorithm_names, seeds, options):
            rows.append(row)
            update_progress("Comparing", f"{len(rows)} of {run_count} done", len(rows) / run_count)
            console.print(results.format_outcome(row, len(rows), run_count))
    if csv_path:
        results.write_csv(rows, csv_path)
    if page:
        results.write_page(compare.average_over_seeds(rows), seeds, page)
    if as_json:
        click.echo(json.dumps({"results": rows}))
    else:
        results.print_comparison(compare.average_over_seeds(rows), Console(highlight=False))
