"""The request body of each receiver format. Text from records passes through `escape_markup`."""

import html
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from stream_cluster.service.alert_rules import Alert
from stream_cluster.snapshot.result import AttributeDict
from stream_cluster.state.history import format_display_timestamp, format_event

MAX_DISPLAYED_ALERTS = 10
MAX_DISPLAYED_SERVICES = 3
MAX_LINE_CHARS = 400
"""Three lines fit the 3,000 characters of a Slack section."""
MAX_MESSAGE_CHARS = 4000
"""Within the limits of Mattermost and Google Chat, old versions included."""
_COMMON_TOP_LEVEL_DOMAINS = "com|net|org|edu|gov|info|biz|io|ai|app|dev|co|me|ly|xyz|top|site|uk|de|fr|ru|cn"
_MARKUP_REPLACEMENTS = (
    (re.compile(r"<(?!\*>)"), "‹"),  # <!channel>, <users/all>, <url|text>; a wildcard is none of these
    (re.compile("@"), "(at)"),
    (re.compile("`"), "'"),  # it would end a code block
    (re.compile(r"\](?=[(\[:])"), "] "),
    (re.compile(r":(?=//)|(?<=mailto):", re.IGNORECASE), "[:]"),
    (
        re.compile(
            rf"(?<=\bwww)\.|(?<=\w)\.(?=(?:{_COMMON_TOP_LEVEL_DOMAINS})\b(?!\.\w)|[a-z]{{2,}}/)",
            re.IGNORECASE,
        ),
        "[.]",
    ),
)


class Post(NamedTuple):
    alerts: list[Alert]
    """Worst first."""
    dashboard_url: str
    stream_name: str

    def get_link(self, alert: Alert) -> str:
        return f"{self.dashboard_url}/" + (f"#cluster={alert['clusters'][0]}" if alert["clusters"] else "")


def escape_markup(text: str) -> str:
    """Return `text` as one bounded line in which no chat finds a mention, a link or a control character."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: MAX_LINE_CHARS + 1])
    for pattern, replacement in _MARKUP_REPLACEMENTS:
        line = pattern.sub(replacement, line)
    return line if len(line) <= MAX_LINE_CHARS else line[: MAX_LINE_CHARS - 3].removesuffix("<") + "…"


def build_body(receiver_format: str, post: Post) -> Any:
    return _BUILDERS_BY_FORMAT[receiver_format](post)


def _format_lines(alert: Alert) -> list[str]:
    """Return the summary, the level, services, count and time, and the example if there is one."""
    services = alert["services"]
    hidden_count = len(services) - MAX_DISPLAYED_SERVICES
    count = alert["count"]
    details = (
        (alert["level"] or "").upper(),
        ", ".join(services[:MAX_DISPLAYED_SERVICES])
        + (f" and {hidden_count} more" if hidden_count > 0 else ""),
        count and f"{'' if alert['exact'] else 'about '}{count:,} record{'s' * (count != 1)}",
        f"{format_display_timestamp(alert['record_time'] or alert['time'])} UTC",
    )
    lines = (format_event(AttributeDict(alert)), " | ".join(filter(None, details)), alert["example"])
    return [escape_markup(line) for line in lines if line]


def _format_omitted_count(post: Post, displayed_count: int) -> list[str]:
    omitted_count = len(post.alerts) - displayed_count
    return [f"and {omitted_count:,} more: {post.dashboard_url}/"] if omitted_count else []


def _format_text(post: Post, format_section: Callable[[str, str], str]) -> str:
    """Join as many alerts as fit. `format_section` takes an alert's lines and its link."""
    sections: list[str] = []
    free_chars = MAX_MESSAGE_CHARS - len(_format_omitted_count(post, 0)[0])
    for alert in post.alerts[:MAX_DISPLAYED_ALERTS]:
        section = format_section("\n".join(_format_lines(alert)), post.get_link(alert))
        free_chars -= len(section) + 2
        if sections and free_chars < 0:
            break
        sections.append(section)
    return "\n\n".join(sections + _format_omitted_count(post, len(sections)))


def _build_json_body(post: Post) -> dict[str, Any]:
    """The top level is the worst event, so that a receiver of single events keeps working."""
    events = [alert | {"link": post.get_link(alert)} for alert in post.alerts]
    text = _format_text(post, lambda lines, link: f"{html.escape(lines, quote=False)}\n{link}")
    return events[0] | {"text": text, "events": events}


def _build_slack_body(post: Post) -> dict[str, Any]:
    """Slack parses nothing in a `plain_text` object. The top-level `text` is for notifications."""

    def build_context(text: str) -> dict[str, Any]:
        return {"type": "context", "elements": [{"type": "mrkdwn", "text": text}]}

    alerts = post.alerts[:MAX_DISPLAYED_ALERTS]
    blocks = []
    for alert in alerts:
        text = {"type": "plain_text", "text": "\n".join(_format_lines(alert)), "emoji": False}
        blocks += [{"type": "section", "text": text}, build_context(f"<{post.get_link(alert)}|Dashboard>")]
    return {
        "text": html.escape(" | ".join(_format_lines(alerts[0])[:2]), quote=False),
        "mrkdwn": False,
        "blocks": blocks + list(map(build_context, _format_omitted_count(post, len(alerts)))),
    }


def _build_mattermost_body(post: Post) -> dict[str, Any]:
    """It has no `type`, which Mattermost refuses unless it starts with `custom_`."""
    return {"text": _format_text(post, lambda lines, link: f"```\n{lines}\n```\n[Dashboard]({link})")}


def _build_google_chat_body(post: Post) -> dict[str, Any]:
    """Google Chat refuses any field that its `Message` lacks."""
    return {"text": _format_text(post, lambda lines, link: f"```\n{lines}\n```\n<{link}|Dashboard>")}


def _build_alertmanager_body(post: Post) -> list[dict[str, Any]]:
    """Without `endsAt`, an alert resolves after Alertmanager's `resolve_timeout`."""
    body = []
    for alert in post.alerts:
        labels = {
            "alertname": f"StreamCluster{alert['type'].title().replace('_', '')}",
            "stream": post.stream_name,
            "severity": alert["level"],
            "service": alert["service"],
            "cluster": ",".join(map(str, alert["clusters"][:1])),
            "source": alert.get("source"),
        }
        body.append(
            {
                "labels": {name: escape_markup(value) for name, value in labels.items() if value},
                "annotations": dict(
                    zip(("summary", "description", "example"), _format_lines(alert), strict=False)
                ),
                "startsAt": alert["time"],
                "generatorURL": post.get_link(alert),
            }
        )
    return body


_BUILDERS_BY_FORMAT: dict[str, Callable[[Post], Any]] = {
    "json": _build_json_body,
    "slack": _build_slack_body,
    "mattermost": _build_mattermost_body,
    "google-chat": _build_google_chat_body,
    "alertmanager": _build_alertmanager_body,
}
