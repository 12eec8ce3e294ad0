"""Commit offsets to a consumer group, for lag tools only, unless the group is another application's."""

import threading
from contextlib import suppress
from typing import Any

from stream_connectors.kafka.client import DEFAULT_GROUP_ID, TopicClient

COMMIT_TIMEOUT_SECONDS = 3.0
_OWNER_METADATA = "stream-cluster"
"""Stored with each committed offset."""


class GroupCommitter:
    def __init__(self, client: TopicClient) -> None:
        self.client = client
        self.consumer: Any = None
        self.thread: threading.Thread | None = None
        self.format_1_offsets: dict[int, int] = {}
        """The offsets of a resumed position of format 1, which were committed without metadata."""

    def commit_offsets(self, offsets: dict[int, int]) -> None:
        """Commit in the background, and wait for at most `COMMIT_TIMEOUT_SECONDS`."""
        if offsets and not (self.thread and self.thread.is_alive()):
            self.thread = threading.Thread(target=self._commit_if_owned, args=(offsets,), daemon=True)
            self.thread.start()
            self.thread.join(COMMIT_TIMEOUT_SECONDS)

    def is_foreign_group(self, consumer: Any, partition_ids: list[int]) -> bool:
        """Return whether another application has committed to the group. May raise `KafkaException`."""
        from confluent_kafka import TopicPartition

        if self.client.group_id == DEFAULT_GROUP_ID:
            return False
        partitions = [TopicPartition(self.client.topic_name, partition_id) for partition_id in partition_ids]
        return any(
            committed.offset >= 0
            and committed.metadata != _OWNER_METADATA
            and committed.offset != self.format_1_offsets.get(committed.partition)
            for committed in consumer.committed(partitions, timeout=COMMIT_TIMEOUT_SECONDS)
        )

    def _commit_if_owned(self, offsets: dict[int, int]) -> None:
        from confluent_kafka import KafkaException, TopicPartition

        self.consumer = self.consumer or self.client.create_consumer()
        with suppress(KafkaException):  # the next checkpoint commits again
            if not self.is_foreign_group(self.consumer, list(offsets)):
                partitions = [
                    TopicPartition(self.client.topic_name, partition_id, offset, _OWNER_METADATA)
                    for partition_id, offset in offsets.items()
                ]
                self.consumer.commit(offsets=partitions, asynchronous=False)
        self.consumer.poll(0)
