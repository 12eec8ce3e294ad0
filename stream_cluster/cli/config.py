"""Load option defaults from a TOML file and from environment variables."""

import os
import tomllib
from pathlib import Path
from typing import Any

import click

from stream_cluster.errors import SettingsError
from stream_cluster.settings import format_suggestion

ENV_PREFIX = "STREAM_CLUSTER_"
TABLE_KEYS = ("receivers", "rules")


def build_config_option() -> click.Option:
    return click.Option(
        ["--config"],
        metavar="FILE.toml",
        envvar=f"{ENV_PREFIX}CONFIG",
        is_eager=True,
        expose_value=False,
        callback=_load_defaults,
        help=f"Read options from this file. {ENV_PREFIX}<OPTION> overrides it, and the command line both.",
    )


def _load_defaults(context: click.Context, _: click.Parameter, path: str | None) -> None:
    """Set `context.default_map`. Commands share one file, so any command's key is valid."""
    group = context.find_root().command
    assert isinstance(group, click.Group)
    # The current command is last and takes precedence, since commands may map a key to different parameters.
    parameters = [
        parameter
        for command in (*group.commands.values(), context.command)
        for parameter in command.params
        if parameter.expose_value
    ]
    parameter_names = {
        _normalize_key(key): str(parameter.name)
        for parameter in parameters
        for key in (*parameter.opts, str(parameter.name))
    }
    defaults: dict[str, Any] = {}
    for key, value in _read_toml(path).items() if path else ():
        if _normalize_key(key) not in parameter_names:
            raise SettingsError(
                f"{path}: unknown key {key!r}{format_suggestion(_normalize_key(key), parameter_names)}"
            )
        if isinstance(value, dict) and _normalize_key(key) not in TABLE_KEYS:
            raise SettingsError(f"{path}: {key} takes a value, not a table")
        defaults[parameter_names[_normalize_key(key)]] = value
    for variable, value in os.environ.items():
        key = _normalize_key(variable.removeprefix(ENV_PREFIX))
        if variable.startswith(ENV_PREFIX) and key != "config" and value:
            if key not in parameter_names:
                suggestion = format_suggestion(
                    variable, (ENV_PREFIX + name.upper() for name in parameter_names)
                )
                raise SettingsError(f"unknown environment variable {variable}{suggestion}")
            defaults[parameter_names[key]] = value
    for parameter in context.command.params:
        is_sequence = parameter.nargs == -1 or parameter.multiple
        if is_sequence and isinstance(defaults.get(str(parameter.name)), str):
            defaults[str(parameter.name)] = [defaults[str(parameter.name)]]
    context.default_map = defaults


def _read_toml(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _normalize_key(key: str) -> str:
    return key.lstrip("-").lower().replace("-", "_")
