"""Shared options, shell completion and error reporting of the commands."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import click
from click.shell_completion import CompletionItem

from stream_cluster.cli.config import build_config_option
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.settings import OPTION_SPECS, OptionSpec, Settings, get_flag_name

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")


def add_options[Command: Callable[..., Any]](
    command_name: str, specs: Mapping[str, OptionSpec] = OPTION_SPECS
) -> Callable[[Command], Command]:
    """Add the options that apply to a command. It receives them as keywords for `Settings.from_options`."""

    def decorate_command(command: Command) -> Command:
        for name, spec in reversed(list(specs.items())):
            if command_name in spec.commands:
                option_kwargs: dict[str, Any] = (
                    {"metavar": spec.metavar, "type": click.UNPROCESSED}
                    if spec.metavar
                    else {"is_flag": True}
                )
                command = click.option(
                    get_flag_name(name), name, default=None, help=spec.help, **option_kwargs
                )(command)
        return command

    return decorate_command


def is_stdout_in_use(settings: Settings, as_json: bool) -> bool:
    """Return whether an output is written to stdout. Raise if `--json` also needs it."""
    is_in_use = "-" in (settings.run.labels, settings.run.events, settings.run.rejects)
    if is_in_use and as_json:
        raise SettingsError("--json and an output to - cannot share stdout")
    return is_in_use


class CommandGroup(click.Group):
    """Adds `--config` and completion to each command, and reports user errors without a traceback."""

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        cmd.params.append(build_config_option())
        for parameter in cmd.params:
            parameter.shell_complete = partial(_complete_value, parameter.metavar or "")  # type: ignore[method-assign]
        super().add_command(cmd, name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SettingsError as error:
            raise click.UsageError(_format_error(error)) from None
        except BrokenPipeError:
            raise
        except Exception as error:
            connectors = sys.modules.get("stream_connectors")  # loading it here would slow --help
            if isinstance(error, InputError | OSError) or (
                connectors and isinstance(error, connectors.SourceError)
            ):
                raise click.ClickException(_format_error(error)) from None
            raise


def _complete_value(metavar: str, _: click.Context, prefix: str) -> list[CompletionItem]:
    """Return the shell completions that `metavar` implies: paths, or its listed choices."""
    if any(word in metavar for word in ("SOURCE", "FILE", "DIR")):
        return [CompletionItem(prefix, "dir" if metavar == "DIR" else "file")]
    choices = (word for word in metavar.split("|") if word.isalpha() and word.islower())
    return [CompletionItem(word) for word in choices if word.startswith(prefix)]


def _format_error(error: Exception) -> str:
    """Return the message as one line, with non-printable characters escaped."""
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in str(error)
    )
