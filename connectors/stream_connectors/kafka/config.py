"""Read a client's settings from a properties file and from the environment."""

import os
import re
from pathlib import Path

from stream_connectors.contract import SourceError

_ENVIRONMENT_VARIABLE = re.compile(r"KAFKA_((?:SECURITY|SASL|SSL)_\w+|GROUP_ID|CLIENT_ID)")
_JAAS_KEY = "sasl.jaas.config"
_JAAS_CREDENTIAL = re.compile(r"""\b(username|password)\s*=\s*(?:(["'])((?:\\.|(?!\2).)*)\2|([^\s;]+))""")
_JAAS_CONTINUATION = re.compile(r"(?:username|password)\s*=|required\b|;")
"""Starts a further line of a JAAS entry, even if the previous line lacks its backslash."""


def read_config_file(path: str | None) -> dict[str, str]:
    """Parse `key=value` lines of librdkafka settings, and the credentials in `sasl.jaas.config`."""
    if path is None:
        return {}
    try:
        lines = Path(path).read_text("utf-8-sig", "replace").splitlines()
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}") from None
    settings: dict[str, str] = {}
    key = ""
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if key == _JAAS_KEY and (settings[key].endswith("\\") or _JAAS_CONTINUATION.match(line)):
            separator = "" if settings[key].endswith("\\") else " "
            settings[key] = settings[key].removesuffix("\\") + separator + line
        elif match := re.fullmatch(r"([a-z][a-z0-9._]*)\s*=\s*(.*)", line):
            key = match[1]
            settings[key] = match[2]
        elif line and not line.startswith(("#", "!")):
            raise SourceError(f"{path}: line {line_number} is not key=value")
    return _expand_jaas_entry(settings)


def read_environment_config() -> dict[str, str]:
    variables = ((_ENVIRONMENT_VARIABLE.fullmatch(name), value) for name, value in os.environ.items())
    return _expand_jaas_entry({name[1].lower().replace("_", "."): value for name, value in variables if name})


def _expand_jaas_entry(settings: dict[str, str]) -> dict[str, str]:
    credentials = {
        f"sasl.{key}": bare_value or re.sub(r"\\([\\\"'])", r"\1", quoted_value)
        for key, _, quoted_value, bare_value in _JAAS_CREDENTIAL.findall(settings.pop(_JAAS_KEY, ""))
    }
    return credentials | settings
