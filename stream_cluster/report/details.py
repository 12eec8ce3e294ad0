"""Terminal formatting of one cluster's details, and of a diff."""

from collections.abc import Iterator
from typing import Any

from stream_cluster.report.terminal import (
    escape_text,
    format_cluster_title,
    format_event_line,
    format_record_location,
    format_sparkline,
)
from stream_cluster.snapshot.count_events import format_facets
from stream_cluster.snapshot.result import AttributeDict
from stream_cluster.state.diff_changes import CHANGE_KINDS, get_row_level
from stream_cluster.state.history import format_display_timestamp

MAX_DISPLAYED_EVENTS = 20
TARGET_HISTORY_ROW_COUNT = 8
MAX_DISPLAYED_ITEMS = 20


def format_cluster_details(cluster: AttributeDict, utc_offset: int = 0) -> Iterator[str]:
    """Yield a title line, then an aligned line for each non-empty field or list item."""
    yield f"Cluster {cluster.id}: {_format_value(cluster.description)}"
    stride = max(len(cluster.history) // TARGET_HISTORY_ROW_COUNT, 1)
    displayed_fields = cluster | {
        "size": f"{cluster.size:,}",
        "weight": None if round(cluster.weight) == cluster.size else cluster.weight,
        "timeline": format_sparkline(cluster) if cluster.get("timeline") else None,
        "keywords": ", ".join(cluster.get("keywords", ())) or None,
        "services": [f"{count:,} {name}" for name, count in cluster.get("services", {}).items()],
        "facets": [f"{count:,} {name}" for name, count in cluster.get("facets", {}).items()],
        "estimated": None,
        "events": [format_event_line(event, utc_offset) for event in cluster.events[-MAX_DISPLAYED_EVENTS:]],
        "history": [_format_past_size(entry, utc_offset) for entry in cluster.history[::-stride][::-1]],
    }
    for end in ("first", "last"):
        time = cluster.get(f"{end}_time")
        displayed_fields[f"{end}_time"] = None
        if (row := cluster.get(f"{end}_seen")) is not None:
            displayed_fields[f"{end}_seen"] = f"row {row:,}" + (
                f", {format_display_timestamp(time, utc_offset)}" if time else ""
            )
    width = max(map(len, displayed_fields))
    estimated_names = set(cluster.get("estimated", ()))
    if "size" in estimated_names:
        estimated_names |= {"weight", "first_seen", "last_seen", "history"}
    for name, value in displayed_fields.items():
        if name in ("id", "description", "template") or value is None or value is False or value == []:
            continue
        is_multiline = isinstance(value, list) and not isinstance(value[0], int | float)
        for index, item in enumerate(value[:MAX_DISPLAYED_ITEMS] if is_multiline else [value]):
            suffix = "  (estimated)" if not index and name in estimated_names else ""
            yield f"  {'' if index else name.replace('_', ' '):{width}}  {_format_value(item)}{suffix}"
        if is_multiline and len(value) > MAX_DISPLAYED_ITEMS:
            yield f"  {'':{width}}  and {len(value) - MAX_DISPLAYED_ITEMS:,} more"


def _format_past_size(entry: dict[str, Any], utc_offset: int) -> str:
    """Format a history entry. The wall-clock time is added only if the records have no event time."""
    wall_clock_text = (
        "" if entry["record_time"] else f", read by {format_display_timestamp(entry['time'])} UTC"
    )
    location = format_record_location(entry["read"], entry["record_time"], utc_offset)
    return f"{entry['size']:,} at {location}{wall_clock_text}"


def format_record_summary(result: dict[str, Any]) -> str:
    """Say how many of the records that match a query are retained."""
    total = f"{'' if result['exact'] else 'about '}{result['total']:,}"
    if result["matched"] < result["retained"]:
        return (
            f"{result['matched']:,} of {total} records; {result['retained']:,} are retained and were searched"
        )
    is_partial: bool = result["retained"] < result["total"]
    return (
        f"{result['retained']:,} of {total} records" + "; `filter` finds the others in the input" * is_partial
    )


def format_diff(changes: dict[str, Any]) -> Iterator[str]:
    """Yield the lines of the table of new, grown, shrunk and removed clusters, the worst level first."""
    since = changes["since"]
    current_count = changes["window"]["records"] if "window" in changes else changes["read"] - since
    if not current_count:
        yield from changes["notes"]
        return
    yield _format_diff_title(changes, current_count)
    prefix = "" if changes["exact"] else "~"
    rows = [
        (
            kind,
            str(cluster.id),
            f"{prefix}{cluster.before:,}",
            f"{prefix}{cluster.after:,}",
            _format_change_factor(cluster),
            format_cluster_title(cluster).plain
            + (f"  [with {escape_text(format_facets(cluster.facets))}]" if "facets" in cluster else ""),
        )
        for kind, cluster in sorted(
            ((kind, cluster) for kind in CHANGE_KINDS for cluster in changes[kind]),
            key=lambda change: -get_row_level(change[1]),
        )
    ]
    if not rows:
        yield "Nothing is new, grown, shrunk or gone."
        yield from changes["notes"]
        return
    rows.insert(0, ("", "id", "before", "after", "share", "cluster"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for kind, *numeric_cells, title in rows:
        yield "  ".join(
            [kind.ljust(widths[0]), *map(str.rjust, numeric_cells, widths[1:], strict=False), title]
        )
    yield from changes["notes"]


def _format_diff_title(changes: dict[str, Any], current_count: int) -> str:
    since = changes["since"]
    offset = changes.get("utc_offset", 0)
    if changes["basis"] == "inputs":
        return f"The {current_count:,} records of the second input, against {since:,} of the first"
    if "window" in changes and (
        changes["window"]["until"] or changes["baseline_window"]["until"] != changes["window"]["since"]
    ):
        current, baseline = (
            f"{window['records']:,} records from "
            + " to ".join(
                format_display_timestamp(window[key], offset) for key in ("since", "until") if window[key]
            )
            for window in (changes["window"], changes["baseline_window"])
        )
        return f"The {current}, against the {baseline}"
    basis = ", the last snapshot by then" if changes["basis"] == "the clock" and since else ""
    location = format_record_location(since, changes["record_time"], offset) + basis
    return f"The {current_count:,} records after {location}, against {since - changes['baseline']:,} before"


def _format_change_factor(cluster: AttributeDict) -> str:
    return f"×{cluster.factor:.3g}" if cluster.get("factor") else ""


def _format_value(value: Any) -> str:
    match value:
        case {"value": item_value, "share": share} if len(value) == 2:
            return f"{_format_value(item_value)} ({share:.0%})"
        case dict():
            return ", ".join(f"{_format_value(key)}={_format_value(item)}" for key, item in value.items())
        case list():
            return ", ".join(map(_format_value, value))
        case float() if value % 1:
            return f"{value:.6g}"
    return escape_text(int(value) if isinstance(value, float) else value).plain
