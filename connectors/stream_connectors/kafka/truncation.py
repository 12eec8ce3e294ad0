"""Detect that a partition's log was truncated and rewritten, as after an unclean leader election."""

import time
from collections.abc import Mapping
from typing import Any

from stream_connectors.kafka.client import CONNECT_TIMEOUT_SECONDS, TopicClient, TopicMetadata
from stream_connectors.kafka.position import MessageFingerprint

PROBE_TIMEOUT_SECONDS = 4 * CONNECT_TIMEOUT_SECONDS


class TruncationDetector:
    """Reads single messages with `consumer`, whose assignment it replaces.

    librdkafka validates a leader epoch only when the leader changes while it reads, not on assignment.
    """

    def __init__(self, client: TopicClient, consumer: Any, metadata: TopicMetadata) -> None:
        self.client = client
        self.consumer = consumer
        self.metadata = metadata

    def find_divergent_offsets(self, fingerprints: Mapping[int, MessageFingerprint]) -> dict[int, int]:
        """Return where each partition diverges that has replaced or lost its fingerprinted message."""
        retained = {
            partition_id: fingerprint
            for partition_id, fingerprint in fingerprints.items()
            if fingerprint.offset >= self.metadata.start_offsets.get(partition_id, fingerprint.offset + 1)
        }
        actual = self._probe_offsets({partition_id: saved.offset for partition_id, saved in retained.items()})
        return {
            partition_id: self._bisect_log(partition_id, saved, actual.get(partition_id))
            for partition_id, saved in retained.items()
            if saved.offset >= self.metadata.end_offsets[partition_id]
            or _is_replaced(saved, actual.get(partition_id))
        }

    def _bisect_log(
        self, partition_id: int, saved: MessageFingerprint, actual: MessageFingerprint | None
    ) -> int:
        """Return the first offset whose message was written after `saved`.

        Leader epochs decide that exactly. Only a restored backup repeats one, and then timestamps decide.
        """
        low = self.metadata.start_offsets[partition_id]
        high = min(saved.offset, self.metadata.end_offsets[partition_id])
        has_newer_epoch = actual is not None and actual.leader_epoch > saved.leader_epoch
        while low < high:
            middle = (low + high) // 2
            message = self._probe_offsets({partition_id: middle}).get(partition_id)
            if (
                message is None
                or message.leader_epoch > saved.leader_epoch
                or (not has_newer_epoch and message.timestamp > saved.timestamp)
            ):
                high = middle
            else:
                low = min(message.offset + 1, high)
        return low

    def _probe_offsets(self, offsets: dict[int, int]) -> dict[int, MessageFingerprint]:
        """Return each partition's first message from its offset on, if it has one."""
        from confluent_kafka import TopicPartition

        pending = {
            partition_id: TopicPartition(self.client.topic_name, partition_id, offset)
            for partition_id, offset in offsets.items()
            if offset < self.metadata.end_offsets[partition_id]
        }
        self.consumer.assign(list(pending.values()))
        fingerprints = {}
        deadline = time.monotonic() + PROBE_TIMEOUT_SECONDS
        while pending:
            if time.monotonic() > deadline:
                raise self.client.create_error(
                    f"partition {min(pending)} cannot be read to verify its offset"
                )
            message = self.consumer.poll(0.1)
            if message is None or message.partition() not in pending:
                continue
            if not (error := message.error()):
                fingerprints[message.partition()] = MessageFingerprint.from_message(message)
            elif error.name() not in ("_PARTITION_EOF", "_AUTO_OFFSET_RESET"):
                self.client.raise_if_fatal(error)
                continue
            self.consumer.incremental_unassign([pending.pop(message.partition())])
        return fingerprints


def _is_replaced(saved: MessageFingerprint, actual: MessageFingerprint | None) -> bool:
    """A message at a later offset shows only that compaction has deleted the saved one."""
    return actual is not None and actual.offset == saved.offset and actual != saved
