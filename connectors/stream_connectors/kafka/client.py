"""Connect to a Kafka topic. Secrets come from a file or the environment, never from the address.

They appear in no error message or position.
"""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

from stream_connectors.contract import SourceError
from stream_connectors.kafka.config import read_config_file, read_environment_config

CONNECT_TIMEOUT_SECONDS = 8.0
DEFAULT_GROUP_ID = "stream-cluster"
_TOPIC_URL = re.compile(r"kafka://(?P<servers>[\w.:,\[\]-]+)/(?P<topic>[\w.-]+)/?")
_SECRET_KEY = re.compile(r"password|secret|username|\.pem$|jaas|oauthbearer\.config")
_CONNECTION_REFUSAL_CODES = ("_ALL_BROKERS_DOWN", "_AUTHENTICATION", "_SSL")
_DEFAULT_CONFIG = {
    "client.id": "stream-cluster",
    "reconnect.backoff.ms": 100,
    "reconnect.backoff.max.ms": 5000,
}
_REQUIRED_CONSUMER_CONFIG = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "enable.partition.eof": True,
    "allow.auto.create.topics": False,
}
_DEFAULT_CONSUMER_CONFIG = {
    "fetch.wait.max.ms": 50,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 32_768,
}
_FATAL_ERROR_CODES = (
    "TOPIC_AUTHORIZATION_FAILED",
    "_BAD_COMPRESSION",
    "_BAD_MSG",
    "_NOT_IMPLEMENTED",
    "MSG_SIZE_TOO_LARGE",
)

_logger = logging.getLogger("stream_connectors.kafka")
_logger.addHandler(logging.NullHandler())
_logger.propagate = False  # librdkafka logs every failed attempt, and its settings when debugging


class TopicMetadata(NamedTuple):
    topic_id: str | None
    """Changes when the topic is deleted and recreated."""
    start_offsets: dict[int, int]
    """The earliest retained offset of each partition."""
    end_offsets: dict[int, int]
    """The offset after the last committed message of each partition."""
    cluster_id: str | None
    broker_addresses: list[str]


class TopicClient:
    """The configuration, metadata requests and error translation for one topic."""

    def __init__(self, url: str, config_path: str | None) -> None:
        address = _TOPIC_URL.fullmatch(url)
        if address is None:
            raise SourceError("expected kafka://host:port/topic; credentials belong in --kafka-config")
        if find_spec("confluent_kafka") is None:
            raise SourceError(f'{url} needs the kafka extra: in the clone, run pip install ".[kafka]"')
        from confluent_kafka.admin import AdminClient

        self.topic_name = address["topic"]
        self.url = url.rstrip("/")
        environment_config = read_environment_config()
        unknown_keys = [key for key in environment_config if not _is_known_setting(key)]
        self.notices = [
            f"Ignoring KAFKA_{key.upper().replace('.', '_')}: librdkafka has no such setting"
            for key in unknown_keys
        ]
        self.user_config = read_config_file(config_path) | {
            key: value for key, value in environment_config.items() if key not in unknown_keys
        }
        self.group_id = self.user_config.pop("group.id", DEFAULT_GROUP_ID)
        self.bootstrap_servers = address["servers"]
        self.recent_errors: list[Any] = []
        with self.translate_errors():
            self.admin_client = AdminClient(self.build_config({"allow.auto.create.topics": False}))

    def build_config(
        self, required_config: dict[str, Any], default_config: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        """Merge settings: the user's override `default_config`, but not `required_config`."""
        recent_errors = self.recent_errors

        def record_error(error: Any) -> None:
            recent_errors[:] = [*recent_errors[-9:], error]

        connection_config = {
            "bootstrap.servers": self.bootstrap_servers,
            "logger": _logger,
            "error_cb": record_error,
        }
        return (
            _DEFAULT_CONFIG | (default_config or {}) | self.user_config | connection_config | required_config
        )

    def create_consumer(self) -> Any:
        from confluent_kafka import Consumer

        required_config = _REQUIRED_CONSUMER_CONFIG | {"group.id": self.group_id}
        with self.translate_errors():
            return Consumer(self.build_config(required_config, _DEFAULT_CONSUMER_CONFIG))

    def raise_if_fatal(self, error: Any) -> None:
        """Raise `SourceError` for a consumer's error that no retry resolves."""
        if error.fatal() or error.name() in _FATAL_ERROR_CODES:
            raise self.create_error(error.str())

    def fetch_max_message_bytes(self) -> int | None:
        """Return the topic's `max.message.bytes`, or None if this client may not read it."""
        from confluent_kafka import KafkaException
        from confluent_kafka.admin import ConfigResource, ResourceType

        resource = ConfigResource(ResourceType.TOPIC, self.topic_name)
        with suppress(KafkaException, KeyError):
            futures = self.admin_client.describe_configs([resource], request_timeout=CONNECT_TIMEOUT_SECONDS)
            return int(futures[resource].result()["max.message.bytes"].value)
        return None

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        from confluent_kafka import KafkaException

        try:
            yield
        except KafkaException as error:
            raise self.create_error(self.describe_error(error.args[0])) from None

    def describe_error(self, error: Any) -> str:
        if error.name() in ("UNKNOWN_TOPIC_OR_PART", "_UNKNOWN_TOPIC"):
            return "the broker has no such topic"
        if error.name() not in ("_TIMED_OUT", "_TRANSPORT", "_ALL_BROKERS_DOWN", "_MSG_TIMED_OUT"):
            return str(error.str())
        details = [
            recent_error.str()
            for recent_error in self.recent_errors
            if recent_error.name() != "_ALL_BROKERS_DOWN"
        ]
        return f"cannot reach the broker: {details[-1] if details else error.str()}"

    def create_error(self, cause: str) -> SourceError:
        """Return a one-line `SourceError` with all secrets redacted."""
        for key, value in self.user_config.items():
            if value and _SECRET_KEY.search(key):
                cause = cause.replace(value, "***")
        return SourceError(f"{self.url}: {' '.join(cause.split())}")

    def fetch_metadata(self) -> TopicMetadata:
        from confluent_kafka import TopicCollection

        with self.translate_errors():
            cluster = self._fetch_cluster_metadata()
            topic = cluster.topics[self.topic_name]
            if topic.error:
                raise self.create_error(self.describe_error(topic.error))
            partition_ids = sorted(topic.partitions)
            topic_id = None
            if cluster.controller_id in cluster.brokers:  # only a controller describes topics
                topic_futures = self.admin_client.describe_topics(
                    TopicCollection([self.topic_name]), request_timeout=CONNECT_TIMEOUT_SECONDS
                )
                topic_id = str(topic_futures[self.topic_name].result().topic_id)
            return TopicMetadata(
                topic_id,
                self._fetch_offsets(partition_ids, latest=False),
                self._fetch_offsets(partition_ids, latest=True),
                cluster.cluster_id,
                [f"{broker.host}:{broker.port}" for broker in cluster.brokers.values()],
            )

    def _fetch_cluster_metadata(self) -> Any:
        """Retry until `CONNECT_TIMEOUT_SECONDS`, but fail immediately if the connection is refused."""
        from confluent_kafka import KafkaException

        deadline = time.monotonic() + CONNECT_TIMEOUT_SECONDS
        while True:
            try:
                cluster = self.admin_client.list_topics(self.topic_name, timeout=2)
                self.admin_client.poll(0)
                self.recent_errors.clear()
                return cluster
            except KafkaException:
                self.admin_client.poll(0)
                is_refused = any(error.name() in _CONNECTION_REFUSAL_CODES for error in self.recent_errors)
                if is_refused or time.monotonic() > deadline:
                    raise

    def _fetch_offsets(self, partition_ids: list[int], latest: bool) -> dict[int, int]:
        from confluent_kafka import IsolationLevel, TopicPartition
        from confluent_kafka.admin import OffsetSpec

        spec = OffsetSpec.latest() if latest else OffsetSpec.earliest()
        offset_futures = self.admin_client.list_offsets(
            {TopicPartition(self.topic_name, partition_id): spec for partition_id in partition_ids},
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=CONNECT_TIMEOUT_SECONDS,
        )
        return dict(
            sorted(
                (topic_partition.partition, future.result().offset)
                for topic_partition, future in offset_futures.items()
            )
        )


def _is_known_setting(key: str) -> bool:
    """Other applications' variables match the same pattern. The probe has no broker, so it cannot connect."""
    from confluent_kafka import KafkaException, Producer

    try:
        Producer({key: "", "log_level": 0})
    except KafkaException as error:
        return not re.search("No such configuration property|^Java ", error.args[0].str())
    return True
