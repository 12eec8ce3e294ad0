"""Options specific to the daemon. They are never saved, because some are secrets."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address
from typing import Any

from stream_cluster.errors import SettingsError
from stream_cluster.option_values import (
    parse_byte_size,
    parse_names,
    parse_non_negative_int,
    parse_positive_int,
)
from stream_cluster.service.alert_rules import (
    DEFAULT_MAX_RATE,
    RECEIVER_FORMATS,
    WEBHOOK_RECEIVER_NAME,
    AlertRule,
    Receiver,
    create_receiver,
    is_http_url,
    parse_receivers,
    parse_rules,
)
from stream_cluster.settings import define_choice_option, define_option, get_flag_name, parse_options

MAX_PORT = 65535


def parse_port(value: Any) -> int:
    if parse_non_negative_int(value) > MAX_PORT:
        raise ValueError(f"expected a port from 0 to {MAX_PORT}")
    return parse_non_negative_int(value)


@dataclass(frozen=True, repr=False)
class ServiceOptions:
    host: str = define_option(
        str, "ADDRESS", "Bind address. Needs a token unless it is loopback.", "127.0.0.1"
    )
    port: int = define_option(parse_port, "N", "The API's port: 8370 by default, 0 for a free one.", 8370)
    token: str | None = define_option(
        str, "SECRET", "Require this token. Best given as STREAM_CLUSTER_TOKEN."
    )
    allow_host: tuple[str, ...] = define_option(
        parse_names, "A,B", "Additional host names that the API accepts.", ()
    )
    max_backlog: int = define_option(
        parse_byte_size, "64MB", "Maximum size of the queue of posted records.", 64 * 10**6
    )
    webhook: str | None = define_option(str, "URL", "Post alerts to this URL.")
    webhook_format: str = define_choice_option(
        "|".join(RECEIVER_FORMATS), "The body that the webhook expects: json by default.", "json"
    )
    webhook_rate: int = define_option(
        parse_positive_int, "N", "Maximum webhook requests per minute: 60 by default.", DEFAULT_MAX_RATE
    )
    # These two are parsed later, since the error of an option's parser repeats its value.
    receivers: Any = define_option(
        lambda value: value, "TOML", "Named alert receivers. Best given in --config."
    )
    rules: Any = define_option(lambda value: value, "TOML", "Which alerts each receiver gets.")
    dashboard_url: str | None = define_option(str, "URL", "The daemon's address in the links of alerts.")
    retain: int = define_option(parse_byte_size, "10GB", "Maximum size of each output directory.", 10**10)
    record: str | None = define_option(os.fspath, "FILE.toml", "Record the latest input as a scenario.")
    record_limit: int = define_option(parse_byte_size, "1GB", "Maximum size of the recording.", 10**9)

    @cached_property
    def alert_receivers(self) -> dict[str, Receiver]:
        receivers = parse_receivers(self.receivers)
        if self.webhook:
            name = WEBHOOK_RECEIVER_NAME
            if name in receivers:
                raise SettingsError(f"--webhook and receivers.{name} define the same receiver: remove one")
            receivers[name] = create_receiver(name, self.webhook, self.webhook_format, rate=self.webhook_rate)
        return receivers

    @cached_property
    def alert_rules(self) -> tuple[AlertRule, ...]:
        """Empty only if there is no receiver."""
        return parse_rules(self.rules, self.alert_receivers)

    @classmethod
    def from_options(cls, **raw_options: Any) -> ServiceOptions:
        """Parse and validate the options. Errors omit the token and the URLs, which may be secret."""
        values = parse_options(cls, raw_options)
        options = cls(**values)
        if options.token is not None and not re.fullmatch(r"[!-~]+", options.token):
            raise SettingsError("--token must be ASCII letters, digits or signs, with no space")
        if not (is_loopback(options.host) or options.token):
            raise SettingsError(
                f"--host {options.host} would open the API to other machines: set STREAM_CLUSTER_TOKEN first"
            )
        for name in ("webhook", "dashboard_url"):
            if name in values and not is_http_url(values[name]):
                raise SettingsError(f"{get_flag_name(name)} must be an http:// or https:// address")
        for name in ("webhook_rate", "webhook_format"):
            if name in values and not options.webhook:
                raise SettingsError(f"{get_flag_name(name)} needs --webhook")
        if not options.alert_rules and options.dashboard_url:
            raise SettingsError("--dashboard-url needs --webhook or a receiver")
        if "record_limit" in values and not options.record:
            raise SettingsError("--record-limit needs --record")
        return options


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
