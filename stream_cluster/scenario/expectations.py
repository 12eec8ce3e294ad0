"""The expected results of a scenario, and their verification after a replay."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from stream_cluster.option_values import KRange, parse_k_range, parse_non_negative_int
from stream_cluster.settings import format_suggestion
from stream_cluster.snapshot.result import AttributeDict

EVENT_TYPES = ("born", "died", "split", "merged", "moved", "surged", "drift")
MAX_DISPLAYED_EVENTS = 10
"""Keeps the result of a check on one line."""


@dataclass(frozen=True)
class ExpectedEvents:
    """Expects events of a `type`, optionally at most `within` records from record `at`."""

    type: str
    """One of the event types, or "any"."""
    at: int | None = None
    within: int = 0
    count: int | None = None
    """The exact number of matching events. None means at least one."""

    def __post_init__(self) -> None:
        if self.type not in (*EVENT_TYPES, "any"):
            raise ValueError(
                f"unknown event type {self.type!r}{format_suggestion(str(self.type), EVENT_TYPES)}"
            )
        if not all(isinstance(number or 0, int) for number in (self.at, self.within, self.count)):
            raise ValueError(
                "an event's at, within and count must be integers, "
                f"got {self.at!r}, {self.within!r} and {self.count!r}"
            )

    def check_events(self, events: list[AttributeDict]) -> AttributeDict:
        record_counts = [event["at"] for event in events if self.type in ("any", event["type"])]
        matches = [
            record_count
            for record_count in record_counts
            if self.at is None or abs(record_count - self.at) <= self.within
        ]
        range_text = "" if self.at is None else f" within {self.within:,} records of {self.at:,}"
        count_text = "one or more" if self.count is None else self.count
        displayed_counts = ", ".join(map(str, record_counts[:MAX_DISPLAYED_EVENTS]))
        return AttributeDict(
            expected=f"{count_text} of {self.type} events{range_text}",
            found=f"at {displayed_counts}" if record_counts else "none",
            met=bool(matches) if self.count is None else len(matches) == self.count,
        )


@dataclass(frozen=True)
class Expectations:
    """The `[expect]` table. `at_least` and `at_most` bound validity indices and scores by name."""

    k: KRange | None = None
    records: int | None = None
    at_least: dict[str, float] = field(default_factory=dict)
    at_most: dict[str, float] = field(default_factory=dict)
    events: list[ExpectedEvents] = field(default_factory=list)

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Expectations:
        def parse_bounds(raw_values: Mapping[str, Any]) -> dict[str, float]:
            return {name: float(value) for name, value in raw_values.items()}

        def parse_events(raw_values: list[dict[str, Any]]) -> list[ExpectedEvents]:
            return [ExpectedEvents(**event) for event in raw_values]

        parsers: dict[str, Any] = {
            "k": parse_k_range,
            "records": parse_non_negative_int,
            "events": parse_events,
        }
        parsers |= {"at_least": parse_bounds, "at_most": parse_bounds}
        for name in table.keys() - parsers.keys():
            raise ValueError(f"unknown expectation {name!r}{format_suggestion(name, parsers)}")
        return cls(**{name: parsers[name](value) for name, value in table.items()})

    def check_result(self, result: Mapping[str, Any]) -> Iterator[AttributeDict]:
        """Yield `expected`, `found` and `met` for each expectation.

        `result` has the format of `--json`. A null or unknown score fails every bound.
        """
        if self.k:
            expected_k = str(self.k.low) if self.k.low == self.k.high else f"{self.k.low}..{self.k.high}"
            yield AttributeDict(
                expected=f"k = {expected_k}", found=result["k"], met=self.k.low <= result["k"] <= self.k.high
            )
        if self.records is not None:
            records_read = result["records"]["read"]
            yield AttributeDict(
                expected=f"{self.records:,} records", found=records_read, met=records_read == self.records
            )
        scores = result["indices"] | result["scores"]
        for bounds, sign, comparator in ((self.at_least, "≥", operator.ge), (self.at_most, "≤", operator.le)):
            for name, bound in bounds.items():
                value = scores.get(name, f"no such score{format_suggestion(name, scores)}")
                is_met = isinstance(value, int | float) and comparator(value, bound)
                yield AttributeDict(expected=f"{name} {sign} {bound:g}", found=value, met=is_met)
        for expected_events in self.events:
            yield expected_events.check_events(result["events"])
