"""The receivers and the rules of a configuration."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from stream_cluster.errors import SettingsError
from stream_cluster.option_values import (
    make_choice_parser,
    parse_cluster_ids,
    parse_duration,
    parse_names,
    parse_positive_int,
)
from stream_cluster.settings import format_suggestion

WEBHOOK_RECEIVER_NAME = "webhook"
"""The receiver that `--webhook` defines."""
RECEIVER_FORMATS = ("json", "slack", "mattermost", "google-chat", "alertmanager")
DEFAULT_LOG_EVENT_TYPES = ("born", "surged", "changed", "silent", "set_aside")
"""The other events of a log describe its templates, and not the system that writes it."""
EVENT_TYPES = (*DEFAULT_LOG_EVENT_TYPES, "died", "split", "merged", "moved", "drift")
DEFAULT_MAX_RATE = 60
ALERTMANAGER_PATH = "/api/v2/alerts"

type Alert = dict[str, Any]
"""An event with `level`, `service`, `services`, `count`, `record_time` and `example`."""


@dataclass(frozen=True)
class Receiver:
    name: str
    url: str = field(repr=False)
    format: str = "json"
    rate: int = DEFAULT_MAX_RATE
    """Requests per minute."""
    group_wait: float = 3.0
    """Seconds from an incident's first alert to its post. With the time to detect it, this is under five."""
    group_interval: float = 300.0
    """The maximum seconds for which the later alerts of a continuing incident wait."""


@dataclass(frozen=True)
class AlertRule:
    """An alert must meet every condition that is given."""

    receiver: str
    events: tuple[str, ...] = ()
    level: int | None = None
    """The minimum index in `LEVELS`. None selects warnings or worse, failures, and alerts with no level."""
    services: tuple[str, ...] = ()
    """Shell-style patterns."""
    clusters: tuple[int, ...] = ()

    def matches_alert(self, alert: Alert, is_log: bool, resolve_id: Callable[[int], int]) -> bool:
        event_types = self.events or (DEFAULT_LOG_EVENT_TYPES if is_log else EVENT_TYPES)
        if self.level is None:
            has_level = alert["level"] not in ("trace", "debug", "info") or bool(alert.get("facets"))
        else:
            has_level = get_severity(alert) >= self.level
        has_service = not self.services or any(
            fnmatchcase(name, pattern) for name in alert["services"] for pattern in self.services
        )
        has_cluster = not self.clusters or not set(map(resolve_id, self.clusters)).isdisjoint(
            map(resolve_id, alert["clusters"])
        )
        return alert["type"] in event_types and has_level and has_service and has_cluster


def get_severity(alert: Alert) -> int:
    from stream_cluster.kinds.attributes import LEVELS  # it imports Arrow, which --help does not need

    return LEVELS.index(alert["level"])


def is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        is_printable_ascii = re.fullmatch(r"[!-~]+", text)
        return bool(is_printable_ascii and url.scheme in ("http", "https") and url.hostname and url.port != 0)
    except ValueError:
        return False


def parse_receivers(value: Any) -> dict[str, Receiver]:
    """Parse the `receivers` table. No error repeats a URL, which may be secret."""
    tables = _load_inline_toml("receivers", value or {})
    if not isinstance(tables, dict):
        raise SettingsError("receivers must be a table of tables, such as [receivers.oncall]")
    receivers = {}
    for name, table in tables.items():
        values = _parse_table(f"receivers.{name}", table, _RECEIVER_PARSERS)
        if ("url" in values) == ("url_env" in values):
            raise SettingsError(f"receivers.{name} needs either url or url-env")
        if variable := values.pop("url_env", None):
            if not os.environ.get(variable):
                raise SettingsError(f"receivers.{name}: the environment variable in url-env is not set")
            values["url"] = os.environ[variable]
        if not is_http_url(values.get("url", "")):
            raise SettingsError(f"receivers.{name}: the URL must be an http:// or https:// address")
        receivers[name] = create_receiver(name, **values)
    return receivers


def create_receiver(name: str, url: str, format: str = "json", **values: Any) -> Receiver:
    if format == "alertmanager":  # it groups alerts itself
        values = {"group_wait": 0.0, "group_interval": 0.0} | values
        parts = urlsplit(url)
        url = parts._replace(
            path=parts.path.rstrip("/").removesuffix(ALERTMANAGER_PATH) + ALERTMANAGER_PATH
        ).geturl()
    return Receiver(name, url, format, **values)


def parse_rules(value: Any, receivers: Mapping[str, Receiver]) -> tuple[AlertRule, ...]:
    """Parse the `rules` array. A receiver that no rule names gets the default rule."""
    tables = _load_inline_toml("rules", value or [])
    if not isinstance(tables, list):
        raise SettingsError("rules must be an array of tables, such as [[rules]]")
    rules = []
    for number, table in enumerate(tables, 1):
        values = _parse_table(f"rule {number}", table, _RULE_PARSERS)
        if (name := values.get("receiver")) not in receivers:
            raise SettingsError(f"rule {number}: receiver must be one of {list(receivers)}, got {name!r}")
        rules.append(AlertRule(**values))
    named_receivers = {rule.receiver for rule in rules}
    return (*rules, *(AlertRule(name) for name in receivers if name not in named_receivers))


def _load_inline_toml(name: str, value: Any) -> Any:
    """The command line and the environment give a table as text."""
    try:
        return tomllib.loads(f"value = {value}")["value"] if isinstance(value, str) else value
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"--{name} is not an inline TOML value: {error.msg}") from None


def _parse_table(location: str, table: Any, parsers: Mapping[str, Callable[[Any], Any]]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SettingsError(f"{location} must be a table")
    values = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in parsers:
            raise SettingsError(f"{location}: unknown key {key!r}{format_suggestion(name, parsers)}")
        try:
            values[name] = parsers[name](value)
        except (ValueError, TypeError, SettingsError) as error:
            raise SettingsError(f"{location}: {key} {value!r}: {error}") from None
    return values


def _parse_delay(value: Any) -> float:
    return 0.0 if value in (0, "0s") else parse_duration(value)


def _parse_event_types(value: Any) -> tuple[str, ...]:
    names = tuple(map(make_choice_parser("all", *EVENT_TYPES), parse_names(value)))
    return EVENT_TYPES if "all" in names else names


def _parse_min_level(value: Any) -> int:
    from stream_cluster.kinds.attributes import parse_level

    return 0 if value == "all" else parse_level(str(value))


_RECEIVER_PARSERS: dict[str, Callable[[Any], Any]] = {
    "url": str,
    "url_env": str,
    "format": make_choice_parser(*RECEIVER_FORMATS),
    "rate": parse_positive_int,
    "group_wait": _parse_delay,
    "group_interval": _parse_delay,
}
_RULE_PARSERS: dict[str, Callable[[Any], Any]] = {
    "receiver": str,
    "events": _parse_event_types,
    "level": _parse_min_level,
    "services": lambda value: tuple(map(str, parse_names(value))),
    "clusters": lambda value: parse_cluster_ids(value if isinstance(value, list) else [value]),
}
