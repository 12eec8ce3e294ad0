"""The position in a topic. Its JSON keys are a stored format."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stream_connectors.contract import Position


class MessageFingerprint(NamedTuple):
    """Identifies a message that was read, so that another one at its offset reveals a log truncation."""

    offset: int
    leader_epoch: int
    """-1 if the broker reports none."""
    timestamp: int
    checksum: int

    @classmethod
    def from_message(cls, message: Any) -> MessageFingerprint:
        leader_epoch = message.leader_epoch()
        return cls(
            message.offset(),
            -1 if leader_epoch is None else leader_epoch,
            message.timestamp()[1],
            zlib.crc32(message.value() or b""),
        )


@dataclass
class TopicPosition:
    """Each mapping is by partition id."""

    topic_id: str | None = None
    cluster_id: str | None = None
    first_offsets: dict[int, int] = field(default_factory=dict)
    """Where reading began, for a second pass."""
    offsets: dict[int, int] = field(default_factory=dict)
    fingerprints: dict[int, MessageFingerprint] = field(default_factory=dict)
    """Of the latest message that was read."""
    extra_records: dict[int, int] | None = field(default_factory=dict)
    """The records read minus the offsets passed. None if unknown, as in format 1 and on workers."""
    value_format: str | None = None
    format_votes: dict[str, int] | None = field(default_factory=dict)
    """The number of values that indicated each format. None once `value_format` is final."""
    value_types: dict[str, Any] | None = None

    @classmethod
    def from_json(cls, position: Position | None) -> TopicPosition:
        if not position:
            return cls()
        extra_records = position.get("extra")
        votes = position.get("votes", None if position["format"] else {})
        return cls(
            position["topic"],
            position.get("cluster"),
            _parse_keys(position["first"]),
            _parse_keys(position["offsets"]),
            {key: MessageFingerprint(*value) for key, value in _parse_keys(position.get("last", {})).items()},
            None if extra_records is None else _parse_keys(extra_records),
            position["format"],
            None if votes is None else dict(votes),
            position.get("types"),
        )

    def to_json(self, topic_name: str) -> Position:
        return {
            "origin": topic_name,
            "topic": self.topic_id,
            "cluster": self.cluster_id,
            "first": _format_keys(self.first_offsets),
            "offsets": _format_keys(self.offsets),
            "last": _format_keys({key: list(value) for key, value in self.fingerprints.items()}),
            "extra": None if self.extra_records is None else _format_keys(self.extra_records),
            "format": self.value_format,
            "votes": None if self.format_votes is None else dict(self.format_votes),
            "types": self.value_types,
        }

    def advance_offset(self, partition_id: int, offset: int) -> None:
        """Move to `offset`. The records that are read on the way must be passed to `count_records`."""
        self.count_records(partition_id, self.offsets[partition_id] - offset)
        self.offsets[partition_id] = offset

    def count_records(self, partition_id: int, record_count: int) -> None:
        if self.extra_records is not None:
            self.extra_records[partition_id] = self.extra_records.get(partition_id, 0) + record_count


def _parse_keys[Value](mapping: Mapping[str, Value]) -> dict[int, Value]:
    return {int(partition_id): value for partition_id, value in mapping.items()}


def _format_keys[Value](mapping: Mapping[int, Value]) -> dict[str, Value]:
    return {str(partition_id): value for partition_id, value in mapping.items()}
