"""Read a topic with one consumer, from a position onward, and report what the topic no longer has."""

import threading
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from stream_connectors.contract import (
    ADVANCED_KEY,
    MISSING_RECORDS_KEY,
    Batch,
    ReadOptions,
    SourceError,
    empty_batch,
)
from stream_connectors.kafka.client import TopicClient, TopicMetadata
from stream_connectors.kafka.deserializer import ValueDeserializer
from stream_connectors.kafka.group import GroupCommitter
from stream_connectors.kafka.position import MessageFingerprint, TopicPosition
from stream_connectors.kafka.truncation import TruncationDetector

MAX_BATCH_MESSAGES = 20_000
METADATA_REFRESH_SECONDS = 2.0
"""How often a followed topic is checked for new partitions."""
READ_TIMEOUT_SECONDS = 120.0
"""How long a finite read waits for an unreachable broker."""
INITIAL_MESSAGE_BYTES = 1000.0
"""The assumed size of a message until one has been read."""


class DataLossError(SourceError):
    """A saved offset is invalid, and `offset_reset` does not say where to resume."""


@dataclass
class TopicState:
    """What a source shares with its readers."""

    client: TopicClient
    options: ReadOptions
    committer: GroupCommitter
    metadata: TopicMetadata
    """A finite read stops at these end offsets. Following refreshes them."""
    mean_message_bytes: float = INITIAL_MESSAGE_BYTES


class TopicReader:
    """Advances `position` as it yields batches. Each instance reads once."""

    def __init__(self, topic: TopicState, position: TopicPosition) -> None:
        self.topic = topic
        self.client = topic.client
        self.position = position
        self.deserializer = ValueDeserializer(topic.options, position)
        self.notices: list[str] = []
        self.has_data_loss = False
        self.is_broker_unreachable = False
        self.needs_validation = False
        """Whether the broker has refused an offset."""

    def read_to_end(self) -> Generator[Batch]:
        """Read up to the end offsets of the source's metadata."""
        with self._open_consumer():
            self._report_configuration()
            self._validate_position(self.topic.metadata)
            yield from self._read_partitions(self.topic.metadata.end_offsets)

    def read_planned_range(self, end_offsets: dict[int, int]) -> Iterator[Batch]:
        with self._open_consumer():
            yield from self._read_partitions(end_offsets)

    def read_again(self, end: TopicPosition) -> Iterator[Batch]:
        """Read records that were learned. Those that have expired since are only counted."""
        with self._open_consumer():
            yield from self._read_partitions(end.offsets, end)

    def follow_topic(self) -> Iterator[Batch]:
        with self._open_consumer():
            self._report_configuration()
            self._validate_position(self.topic.metadata)
            self._assign_partitions(list(self.position.offsets))
            metadata_thread = None
            next_refresh_time = time.monotonic() + METADATA_REFRESH_SECONDS
            while True:
                if metadata_thread is None and (
                    self.needs_validation or time.monotonic() > next_refresh_time
                ):
                    metadata_thread = threading.Thread(target=self._poll_metadata, daemon=True)
                    metadata_thread.start()
                elif metadata_thread and not metadata_thread.is_alive():
                    metadata_thread = None
                    next_refresh_time = time.monotonic() + METADATA_REFRESH_SECONDS
                    self._reassign_if_changed(self.topic.metadata)
                previous_offsets = dict(self.position.offsets)
                batch = self._build_batch(self._consume_messages(MAX_BATCH_MESSAGES, 0.02))
                if not len(batch) and self.position.offsets != previous_offsets:
                    batch.position[ADVANCED_KEY] = True
                yield batch

    @contextmanager
    def _open_consumer(self) -> Iterator[None]:
        self.consumer = self.client.create_consumer()
        try:
            with self.client.translate_errors():
                yield
        finally:
            self.consumer.close()

    def _report_configuration(self) -> None:
        from confluent_kafka import KafkaException

        self.notices += self.client.notices
        with suppress(KafkaException):
            if self.topic.committer.is_foreign_group(self.consumer, list(self.topic.metadata.end_offsets)):
                self.notices.append(
                    f"{self.client.url}: the group {self.client.group_id!r} holds another application's "
                    "offsets, so none are committed to it: set another group.id for lag tools"
                )

    def _read_partitions(
        self, end_offsets: dict[int, int], learned: TopicPosition | None = None
    ) -> Iterator[Batch]:
        """Read the partitions sequentially, so that the record order is reproducible."""
        offsets = self.position.offsets
        first_offsets = self.position.first_offsets
        total_count = max(
            sum(end - first_offsets[partition_id] for partition_id, end in end_offsets.items()), 1
        )
        for partition_id, end in sorted(end_offsets.items()):
            if learned:
                yield from self._skip_expired_records(partition_id, learned)
            for batch in self._read_partition(partition_id, end, learned):
                remaining_count = sum(
                    max(stop - offsets[other_id], 0) for other_id, stop in end_offsets.items()
                )
                yield replace(batch, progress=1 - remaining_count / total_count)
        if self.notices:
            yield self._build_batch([])

    def _read_partition(self, partition_id: int, end: int, learned: TopicPosition | None) -> Iterator[Batch]:
        offsets = self.position.offsets
        self._assign_partitions([partition_id] if offsets[partition_id] < end else [])
        last_message_time = time.monotonic()
        while (previous_offset := offsets[partition_id]) < end:
            messages = self._consume_messages(min(MAX_BATCH_MESSAGES, end - previous_offset), 0.1, end)
            if offsets[partition_id] > previous_offset:
                last_message_time = time.monotonic()
                yield self._build_batch(messages)
            elif time.monotonic() - last_message_time > READ_TIMEOUT_SECONDS:
                raise self.client.create_error(
                    f"partition {partition_id} returned no messages for {READ_TIMEOUT_SECONDS:.0f} s"
                )
            if self.needs_validation and (metadata := self._poll_metadata()):
                self.needs_validation = False
                if learned:
                    self.topic.metadata = metadata
                    yield from self._skip_expired_records(partition_id, learned)
                else:
                    self._validate_position(metadata)
                end = min(end, metadata.end_offsets[partition_id])
                self._assign_partitions([partition_id])

    def _skip_expired_records(self, partition_id: int, learned: TopicPosition) -> Iterator[Batch]:
        """Move to the earliest retained offset, and yield how many learned records precede it."""
        position = self.position
        end = learned.offsets[partition_id]
        start = min(self.topic.metadata.start_offsets.get(partition_id, end), end)
        if (missing_count := start - position.offsets[partition_id]) <= 0:
            return
        if position.extra_records is not None and learned.extra_records is not None:
            extra_count = learned.extra_records.get(partition_id, 0) - position.extra_records.get(
                partition_id, 0
            )
            if extra_count:  # offsets are not records here, so the retained records must be counted
                counter = TopicReader(
                    self.topic,
                    replace(learned, offsets={partition_id: start}, extra_records=None, format_votes=None),
                )
                retained_count = sum(map(len, counter.read_planned_range({partition_id: end})))
                missing_count = end - position.offsets[partition_id] + extra_count - retained_count
        position.advance_offset(partition_id, start)
        position.count_records(partition_id, missing_count)
        yield empty_batch(position.to_json(self.client.topic_name) | {MISSING_RECORDS_KEY: missing_count})

    def _poll_metadata(self) -> TopicMetadata | None:
        """Return fresh metadata, or None if the broker is unreachable. Each change of state adds a notice."""
        try:
            metadata = self.client.fetch_metadata()
        except SourceError as error:
            self.notices += [] if self.is_broker_unreachable else [f"{error}; retrying"]
            self.is_broker_unreachable = True
            return None
        if self.is_broker_unreachable:
            self.notices.append(f"{self.client.url}: reconnected")
            self.needs_validation = True
        self.is_broker_unreachable = False
        if self.topic.options.follow:
            self.topic.metadata = metadata
        return metadata

    def _reassign_if_changed(self, metadata: TopicMetadata) -> None:
        if not self.is_broker_unreachable and (
            self.needs_validation
            or metadata.topic_id not in (None, self.position.topic_id)
            or metadata.start_offsets.keys() - self.position.offsets.keys()
        ):
            self.needs_validation = False
            try:
                self._validate_position(metadata)
            except DataLossError:
                raise
            except SourceError as error:
                self.notices.append(f"{error}; retrying")
                self.needs_validation = True
            self._assign_partitions([] if self.needs_validation else list(self.position.offsets))

    def _validate_position(self, metadata: TopicMetadata) -> None:
        """Rewind after a log truncation. Any other invalid offset raises, unless `offset_reset` is set."""
        position = self.position
        if any(offset > metadata.end_offsets.get(key, 0) for key, offset in position.offsets.items()):
            metadata = self.topic.metadata = self.client.fetch_metadata()  # it may only be out of date
        is_reset_to_end = self.topic.options.offset_reset == "latest"
        reset_offsets = metadata.end_offsets if is_reset_to_end else metadata.start_offsets
        if metadata.topic_id and position.topic_id and metadata.topic_id != position.topic_id:
            self._report_data_loss("the topic was deleted and recreated, so the saved offsets are invalid")
            for offsets in (position.first_offsets, position.offsets):
                offsets.clear()
                offsets.update(reset_offsets)
            position.fingerprints = {}
            position.extra_records = {}
        position.topic_id = metadata.topic_id or position.topic_id
        position.cluster_id = metadata.cluster_id
        for partition_id, start in metadata.start_offsets.items():
            position.offsets.setdefault(partition_id, position.first_offsets.setdefault(partition_id, start))
        self._rewind_truncated_partitions(metadata)
        for partition_id, start in metadata.start_offsets.items():
            offset = position.offsets[partition_id]
            end = metadata.end_offsets[partition_id]
            if not start <= offset <= end:
                expired = f"has expired; {reset_offsets[partition_id] - offset:,} offsets are lost"
                description = expired if offset < start else f"is beyond the end offset {end}"
                self._report_data_loss(f"partition {partition_id}: the saved offset {offset} {description}")
                position.advance_offset(partition_id, reset_offsets[partition_id])

    def _rewind_truncated_partitions(self, metadata: TopicMetadata) -> None:
        position = self.position
        detector = TruncationDetector(self.client, self.consumer, metadata)
        for partition_id, offset in detector.find_divergent_offsets(position.fingerprints).items():
            self.has_data_loss = True
            self.notices.append(
                f"{self.client.url}: input gap: partition {partition_id} was truncated to offset {offset}, "
                f"and has lost {position.offsets[partition_id] - offset:,} offsets that were read, "
                "with any unread ones after them. Resuming from that offset"
            )
            position.advance_offset(partition_id, offset)
            del position.fingerprints[partition_id]

    def _report_data_loss(self, description: str) -> None:
        reset = self.topic.options.offset_reset
        if reset is None:
            raise DataLossError(
                f"{self.client.url}: {description}. To continue, specify --offset-reset earliest or latest"
            )
        self.has_data_loss = True
        self.notices.append(f"{self.client.url}: input gap: {description}. Resuming from the {reset} offset")

    def _assign_partitions(self, partition_ids: list[int]) -> None:
        from confluent_kafka import TopicPartition

        self.consumer.assign(
            [
                TopicPartition(self.client.topic_name, partition_id, self.position.offsets[partition_id])
                for partition_id in partition_ids
            ]
        )

    def _consume_messages(self, max_count: int, timeout_seconds: float, end: int | None = None) -> list[Any]:
        """Return the data messages, and advance past them. With `end`, one partition is read up to it."""
        from confluent_kafka import Message

        position = self.position
        messages: list[Any] = self.consumer.consume(max_count, timeout_seconds)
        events = []
        if any(map(Message.error, messages)):
            events = [message for message in messages if message.error()]
            messages = [message for message in messages if not message.error()]
        while end is not None and messages and messages[-1].offset() >= end:
            position.advance_offset(messages.pop().partition(), end)
        last_messages = messages if end is None else messages[-1:]
        for partition_id, message in dict(
            zip(map(Message.partition, last_messages), last_messages, strict=True)
        ).items():
            position.advance_offset(partition_id, max(position.offsets[partition_id], message.offset() + 1))
            position.fingerprints[partition_id] = MessageFingerprint.from_message(message)
        for event in events:
            error = event.error()
            self.client.raise_if_fatal(error)
            self.needs_validation |= error.name() == "_AUTO_OFFSET_RESET"
            if error.name() == "_PARTITION_EOF":  # skips transaction markers and aborted messages
                offset = event.offset() if end is None else min(event.offset(), end)
                position.advance_offset(event.partition(), max(position.offsets[event.partition()], offset))
        return messages

    def _build_batch(self, messages: list[Any]) -> Batch:
        from confluent_kafka import Message

        batch = empty_batch(None)
        if messages:
            self.topic.mean_message_bytes = max(sum(map(len, messages[:100])) / len(messages[:100]), 1)
            try:
                parsed = self.deserializer.parse_values(list(map(Message.value, messages)), self.notices)
            except SourceError as error:
                raise self.client.create_error(str(error)) from None
            for partition_id, message_count in Counter(map(Message.partition, messages)).items():
                self.position.count_records(partition_id, message_count)
            for index, row_count in enumerate(parsed.row_counts):
                self.position.count_records(messages[index].partition(), row_count - 1)
            rejects = tuple(
                reject._replace(
                    cause=f"partition {messages[index].partition()}, "
                    f"offset {messages[index].offset()}: {reject.cause}"
                )
                for index, reject in parsed.rejects
            )
            batch = Batch(parsed.records, {}, rejects=rejects, skipped=tuple(parsed.empty_rows))
        notes = tuple(self.notices)
        del self.notices[: len(notes)]
        return replace(batch, position=self.position.to_json(self.client.topic_name), notes=notes)
