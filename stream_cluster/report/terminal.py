"""Print a snapshot in the terminal."""

import re
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_cluster.snapshot.result import AttributeDict, Snapshot
from stream_cluster.state.history import format_display_timestamp

MAX_DISPLAYED_CLUSTERS = 200
MAX_DISPLAYED_EVENTS = 10
MAX_DISPLAYED_ENDED_CLUSTERS = 20
MAX_DISPLAYED_ANOMALIES = 3
MAX_SPARKLINE_WIDTH = 12
MAX_TITLE_LENGTH = 60
DISPLAYED_INDICES = ("silhouette", "calinski_harabasz", "davies_bouldin", "dunn", "ari", "nmi", "purity")

ESTIMATED_COLUMNS = {"size": "sizes", "timeline": "trends"}

_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_ERROR_LEVEL_PATTERN = re.compile("err|fatal|crit|severe|alert|emerg|panic", re.IGNORECASE)
_SPARKLINE_BARS = " ▁▂▃▄▅▆▇█"


def escape_text(text: object) -> Text:
    """Return untrusted text with control characters escaped and without markup interpretation."""
    return Text(_CONTROL_CHARACTER_PATTERN.sub(lambda match: repr(match[0])[1:-1], str(text)))


def escape_line(text: str) -> str:
    """Like `escape_text`, but tabs remain."""
    if text.isprintable():
        return text
    return "\t".join(escape_text(cell).plain for cell in text.split("\t"))


def escape_lines(text: bytes) -> bytes:
    lines = text.decode(errors="replace").replace("\r\n", "\n").split("\n")
    return "\n".join(map(escape_line, lines)).encode()


def print_snapshot(snapshot: Snapshot, console: Console) -> None:
    _print_cluster_table(snapshot, console)
    for line in _iter_summary_lines(snapshot):
        console.print(line, soft_wrap=True)


def _print_cluster_table(snapshot: Snapshot, console: Console) -> None:
    """Print the cluster table. If it is truncated, error-level and new clusters take priority."""
    displayed_ids = {
        cluster.id
        for cluster in sorted(snapshot.clusters, key=lambda cluster: not _has_display_priority(cluster))[
            :MAX_DISPLAYED_CLUSTERS
        ]
    }
    rows = [
        (
            str(cluster.id),
            f"{cluster.size:,}",
            f"{cluster.size / snapshot.records.read:.1%}",
            format_sparkline(cluster),
            format_cluster_title(cluster),
        )
        for cluster in snapshot.clusters
        if cluster.id in displayed_ids
    ]
    headers = ("id", "size", "share", "trend")
    if console.is_terminal:
        table = Table(box=None, pad_edge=False, header_style="bold")
        for name in headers:
            table.add_column(name, justify="right", no_wrap=True)
        table.add_column("cluster", overflow="fold")
        for row in rows:
            table.add_row(*row)
        console.print(table)
    else:  # One line per cluster, for grep.
        lines = [(*headers, Text("cluster")), *rows]
        widths = [max(len(line[column]) for line in lines) for column in range(len(headers))]
        cells = ([*map(str.rjust, line[:-1], widths, strict=False), line[-1].plain] for line in lines)
        console.out("\n".join(map("  ".join, cells)), highlight=False)
    if snapshot.k > MAX_DISPLAYED_CLUSTERS:
        console.print(
            escape_text(f"and {snapshot.k - MAX_DISPLAYED_CLUSTERS:,} smaller ones; --json lists them all")
        )


def _has_display_priority(cluster: AttributeDict) -> bool:
    return not cluster.get("muted") and bool(
        cluster.get("new") or _ERROR_LEVEL_PATTERN.match(str(cluster.get("level")))
    )


def format_cluster_title(cluster: AttributeDict) -> Text:
    parts = []
    level = str(cluster.get("level") or "")
    if cluster.get("new"):
        parts.append(Text("NEW", "bold green"))
    if _ERROR_LEVEL_PATTERN.match(level):
        parts.append(Text(escape_text(level.upper()).plain, "bold red"))
    elif level.lower().startswith("warn"):
        parts.append(Text("WARN", "yellow"))
    if cluster.get("muted"):
        parts.append(Text("(muted)", "dim"))
    if cluster.get("name"):
        parts.append(Text(f"{escape_text(cluster.name)}:", "bold"))
    return Text(" ").join([*parts, escape_text(cluster.description)])


def format_sparkline(cluster: AttributeDict) -> str:
    """Return the cluster's timeline as at most `MAX_SPARKLINE_WIDTH` bar characters."""
    timeline = cluster.get("timeline") or [0]
    width = min(MAX_SPARKLINE_WIDTH, len(timeline))
    bins = [timeline[i * len(timeline) // width : (i + 1) * len(timeline) // width] for i in range(width)]
    rates = [sum(counts) / len(counts) for counts in bins]
    return "".join(_SPARKLINE_BARS[max(1, round(8 * rate / max(rates))) if rate else 0] for rate in rates)


def _iter_summary_lines(snapshot: Snapshot) -> Iterator[Text]:
    """Yield the lines after the table: counts, reason, warnings, indices, events and anomalies."""
    counts = snapshot.records
    details = snapshot.details
    other_counts = "".join(
        f", {counts[name]:,} {name}" for name in ("noise", "rejected", "skipped") if counts[name]
    )
    yield Text(
        f"\n{_format_count(snapshot.k, 'cluster')} in {_format_count(counts.read, 'record')}{other_counts}",
        "bold",
    )
    yield escape_text(snapshot.reason)
    estimated_names = {name for cluster in snapshot.clusters for name in cluster.get("estimated", ())}
    if estimated_columns := [column for name, column in ESTIMATED_COLUMNS.items() if name in estimated_names]:
        yield Text(f"The {' and '.join(estimated_columns)} are estimated from the sample.", "dim")
    for caution in details.get("cautions", ()):
        yield Text(escape_text(caution).plain, "yellow")
    values = {name: snapshot.indices.get(name) for name in DISPLAYED_INDICES}
    if index_texts := [f"{name} {value:.3g}" for name, value in values.items() if value is not None]:
        yield Text(", ".join(index_texts) + ("" if details["exact"] else " (from the sample)"), "dim")
    yield from _iter_ended_lines(snapshot.ended)
    if history := snapshot.history:
        total = len(history) + details["events_dropped"]
        yield Text(
            f"\nEvents{f' (the last {MAX_DISPLAYED_EVENTS} of {total:,})' * (total > MAX_DISPLAYED_EVENTS)}",
            "bold",
        )
        titles = {cluster.id: cluster.get("name") or cluster.description for cluster in snapshot.clusters}
        for event in history[-MAX_DISPLAYED_EVENTS:]:
            title = titles.get(get_event_cluster_id(event)) or event.get("description")
            suffix = f" ({_format_record(title, MAX_TITLE_LENGTH)})" if title else ""
            yield escape_text(f"  {format_event_line(event, details.get('utc_offset', 0))}{suffix}")
    if details["unusual"]:
        yield Text(f"\nMost unusual records{'' if details['exact'] else ' in the sample'}", "bold")
        # Lines of one template have equal scores, so display only the first.
        distinct_anomalies = {
            (anomaly["cluster"], anomaly["score"]): anomaly for anomaly in details["unusual"][::-1]
        }
        for anomaly in sorted(
            distinct_anomalies.values(), key=lambda anomaly: (-anomaly["score"], anomaly["row"])
        )[:MAX_DISPLAYED_ANOMALIES]:
            yield escape_text(
                f"  row {anomaly['row']:,}, score {anomaly['score']:.3g}: {_format_record(anomaly['record'])}"
            )


def _iter_ended_lines(ended: list[AttributeDict]) -> Iterator[Text]:
    """Yield a line for each of the largest clusters that have ended, in the order in which they ended."""
    if not ended:
        return
    largest = sorted(ended, key=lambda cluster: -cluster.size)[:MAX_DISPLAYED_ENDED_CLUSTERS]
    selection = f" (the largest {len(largest)} of {len(ended):,})" if len(largest) < len(ended) else ""
    yield Text(f"\nEnded clusters{selection}", "bold")
    for cluster in sorted(largest, key=lambda cluster: cluster.ended_at):
        summary = f"  {cluster.id}: {_format_count(cluster.size, 'record')}, by record {cluster.ended_at:,}: "
        yield Text(summary) + format_cluster_title(cluster)


def format_record_location(record: int, time: str | None, utc_offset: int = 0) -> str:
    """Format a record number and, if known, its event time."""
    return f"record {record:,}" + (f", {format_display_timestamp(time, utc_offset)}" if time else "")


def format_event_line(event: AttributeDict, utc_offset: int = 0) -> str:
    """Format an event with the record at which it was detected; the change may have begun earlier."""
    return f"by {format_record_location(event.at, event.get('record_time'), utc_offset)}: {event.text}"


def get_event_cluster_id(event: AttributeDict) -> int | None:
    """Return the id of the cluster that the event is about: the new cluster of a split."""
    return event.clusters[event.type == "split"] if event.clusters else None


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _format_record(record: Any, max_length: int = 160) -> str:
    if isinstance(record, dict):
        record = ", ".join(
            f"{key}={value:.6g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in record.items()
        )
    text = str(record)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
