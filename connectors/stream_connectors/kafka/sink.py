"""Write records to a Kafka topic, each as a JSON object."""

import json
from typing import Any

import pyarrow as pa

from stream_connectors.contract import Sink
from stream_connectors.formats.text_output import encode_json_objects
from stream_connectors.kafka.client import TopicClient

_DEFAULT_PRODUCER_CONFIG = {"linger.ms": 20, "compression.type": "lz4", "message.timeout.ms": 120_000}
_DEFAULT_MAX_MESSAGE_BYTES = 1_000_000
"""librdkafka's default for `message.max.bytes`."""
_MESSAGE_OVERHEAD_BYTES = 256
"""Covers the key and the headers of a record batch."""
_KEY_COLUMNS = ("row", "id")
"""The first that the records have is the message key: the field by which consumers deduplicate."""


class KafkaSink(Sink):
    """An idempotent producer: retries create no duplicates, and `flush` waits for all acknowledgments."""

    def __init__(self, url: str, config_path: str | None) -> None:
        self.client = TopicClient(url, config_path)
        has_controller = self.client.fetch_metadata().topic_id is not None
        max_message_bytes = int(self.client.user_config.get("message.max.bytes", _DEFAULT_MAX_MESSAGE_BYTES))
        if has_controller and (topic_limit := self.client.fetch_max_message_bytes()):
            max_message_bytes = min(max_message_bytes, topic_limit)
        self.max_value_bytes = max_message_bytes - _MESSAGE_OVERHEAD_BYTES
        from confluent_kafka import Producer

        delivery_errors: list[Any] = []
        self.delivery_errors = delivery_errors
        required_config = {
            "enable.idempotence": True,
            "acks": "all",
            "batch.size": max(self.max_value_bytes, 1),
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: delivery_errors.append(error),
        }
        with self.client.translate_errors():
            self.producer = Producer(self.client.build_config(required_config, _DEFAULT_PRODUCER_CONFIG))

    def __call__(self, records: pa.RecordBatch) -> None:
        key_column = next((name for name in _KEY_COLUMNS if name in records.schema.names), None)
        keys = records[key_column].cast(pa.string()) if key_column else pa.nulls(len(records))
        values = encode_json_objects(records, "").cast(pa.large_binary())
        with self.client.translate_errors():
            for key, value in zip(keys.to_pylist(), values.to_pylist(), strict=True):
                if len(value) > self.max_value_bytes:
                    value = truncate_message(value, self.max_value_bytes)
                try:
                    self.producer.produce(self.client.topic_name, value, key)
                except BufferError:
                    self.flush()
                    self.producer.produce(self.client.topic_name, value, key)
            self.producer.poll(0)
        self._raise_delivery_error()

    def flush(self) -> None:
        with self.client.translate_errors():
            while self.producer.flush(0.5):
                self._raise_delivery_error()
        self._raise_delivery_error()

    def _raise_delivery_error(self) -> None:
        if self.delivery_errors:
            raise self.client.create_error(self.client.describe_error(self.delivery_errors[0]))


def truncate_message(value: bytes, max_bytes: int) -> bytes:
    """Shorten the longest fields of a JSON object to fit `max_bytes`, and add `"truncated": true`."""
    fields = json.loads(value) | {"truncated": True}
    while len(value := json.dumps(fields, separators=(",", ":")).encode()) > max_bytes:
        names = [name for name, field in fields.items() if field and isinstance(field, str | list)]
        if not names:
            break
        name = max(names, key=lambda name: len(json.dumps(fields[name])))
        retained_fraction = max(1 - (len(value) - max_bytes) / len(json.dumps(fields[name])), 0.5)
        fields[name] = fields[name][: min(int(len(fields[name]) * retained_fraction), len(fields[name]) - 1)]
    return value
