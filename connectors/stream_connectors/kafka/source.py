"""A Kafka topic as one source partition, whose position has an offset for each Kafka partition.

Partitions are assigned, not subscribed to, so neither rebalancing nor `max.poll.interval.ms` applies.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace

from stream_connectors.contract import Batch, Position, Range, ReadOptions, Source, SourceError
from stream_connectors.kafka.client import TopicClient
from stream_connectors.kafka.group import GroupCommitter
from stream_connectors.kafka.position import TopicPosition
from stream_connectors.kafka.reader import TopicReader, TopicState

_PLANNED_KEY = "planned"
"""Marks a position that `ranges` has computed: the records before it have not been read yet."""


class KafkaSource(Source):
    def __init__(self, url: str, options: ReadOptions) -> None:
        self.client = TopicClient(url, options.kafka_config)
        self.options = options
        self.topic = TopicState(
            self.client, options, GroupCommitter(self.client), self.client.fetch_metadata()
        )
        self.partition_name = self.client.url
        """The URL under which the topic was first read, so that another list of brokers resumes it."""

    def partitions(self) -> list[str]:
        return [self.partition_name]

    def resuming(self, positions: Mapping[str, Position]) -> None:
        names = [name for name, position in positions.items() if self._is_same_topic(name, position)]
        self.partition_name = self.client.url if self.client.url in names or not names else names[0]
        if (position := positions.get(self.partition_name)) and "last" not in position:
            self.topic.committer.format_1_offsets = TopicPosition.from_json(position).offsets

    def read(self, partition: str, position: Position | None = None) -> Iterator[Batch]:
        if not self.options.follow:
            return self.read_range(partition, Range(start=position, end=None))
        return TopicReader(self.topic, TopicPosition.from_json(position)).follow_topic()

    def read_range(self, partition: str, partition_range: Range) -> Iterator[Batch]:
        start = TopicPosition.from_json(partition_range["start"])
        if partition_range["end"] is None:
            return TopicReader(self.topic, start).read_to_end()
        end = TopicPosition.from_json(partition_range["end"])
        start = replace(
            end,
            offsets=end.first_offsets | start.offsets,
            fingerprints=start.fingerprints,
            extra_records=start.extra_records,
            format_votes=None,
        )
        reader = TopicReader(self.topic, start)
        if partition_range["end"].get(_PLANNED_KEY):
            start.extra_records = None
            return reader.read_planned_range(end.offsets)
        return reader.read_again(end)

    def ranges(self, partition: str, size: int, position: Position | None = None) -> Iterator[Range]:
        """While following, the last range is open, and holds what is too little for a range of `size`."""
        if self.options.follow:
            with suppress(SourceError):  # the local reader reports an unreachable broker
                self.topic.metadata = self.client.fetch_metadata()
            if self.lag({partition: position or {}}) * self.topic.mean_message_bytes < size:
                yield Range(start=position, end=None)
                return
        reader = TopicReader(self.topic, TopicPosition.from_json(position))
        with closing(reader.read_to_end()) as batches:
            has_records = any(batches)
        if not has_records or reader.has_data_loss:
            yield Range(start=position, end=None)
            return
        start = TopicPosition.from_json(position)
        planned = replace(reader.position, fingerprints=start.fingerprints, extra_records=None)
        planned.offsets = planned.first_offsets | start.offsets
        messages_per_range = max(int(size / self.topic.mean_message_bytes), 1)
        min_message_count = messages_per_range if self.options.follow else 1
        for partition_id, end in self.topic.metadata.end_offsets.items():
            while end - planned.offsets[partition_id] >= min_message_count:
                planned.offsets[partition_id] = min(planned.offsets[partition_id] + messages_per_range, end)
                previous_position = position
                position = planned.to_json(self.client.topic_name) | {_PLANNED_KEY: True}
                yield Range(start=previous_position, end=position)
        if self.options.follow:
            yield Range(start=position, end=None)

    def lag(self, positions: Mapping[str, Position]) -> int:
        metadata = self.topic.metadata
        offsets = metadata.start_offsets | TopicPosition.from_json(positions.get(self.partition_name)).offsets
        return sum(max(end - offsets[partition_id], 0) for partition_id, end in metadata.end_offsets.items())

    def committed(self, positions: dict[str, Position]) -> None:
        self.topic.committer.commit_offsets(
            TopicPosition.from_json(positions.get(self.partition_name)).offsets
        )

    def _is_same_topic(self, name: str, position: Position) -> bool:
        """Compare topic ids, or else the topic's name and its cluster, which finds a recreated topic too."""
        if not (name.startswith("kafka://") and position):
            return False
        metadata = self.topic.metadata
        if metadata.topic_id and position["topic"] == metadata.topic_id:
            return True
        servers, _, topic_name = name.removeprefix("kafka://").partition("/")
        addresses = {*metadata.broker_addresses, *self.client.bootstrap_servers.split(",")}
        is_same_cluster = not addresses.isdisjoint(servers.split(",")) or (
            not metadata.topic_id and metadata.cluster_id and metadata.cluster_id == position.get("cluster")
        )
        return topic_name == self.client.topic_name and bool(is_same_cluster)
