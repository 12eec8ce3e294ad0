"""One Apache Kafka node on loopback, from Kafka's own jars. Tests get it as the fixture `broker`."""

import os
import shutil
import socket
import subprocess
import time
import uuid
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

POM_PATH = Path(__file__).with_name("kafka-pom.xml")
JAR_DIRECTORY = Path(
    os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "stream-cluster", "kafka-4.4.0"
)
USER = "reader"
PASSWORD = "a-made-up-password"


def fetch_jars():
    """Download the jars with Maven, unless they are cached."""
    if not (JAR_DIRECTORY / "fetched").exists():
        assert shutil.which("mvn"), "these tests need Maven and Java 25"
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={JAR_DIRECTORY}"]
        subprocess.run(["mvn", "--quiet", "--batch-mode", "--file", POM_PATH, *goal], check=True)
        (JAR_DIRECTORY / "fetched").touch()


def find_free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


def create_certificate():
    """Return a key and a self-signed certificate for 127.0.0.1, as PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
    )
    pem = serialization.Encoding.PEM
    return (
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        builder.sign(key, hashes.SHA256()).public_bytes(pem),
    )


class Broker:
    """`address` needs no login; `sasl_address` and `tls_address` require USER and PASSWORD."""

    def __init__(self, directory):
        from confluent_kafka.admin import AdminClient

        fetch_jars()
        self.directory = directory
        self.config_path = directory / "server.properties"
        addresses = (f"127.0.0.1:{port}" for port in find_free_ports(4))
        self.address, self.sasl_address, self.tls_address, controller = addresses
        listeners = (
            f"PLAINTEXT://{self.address},SASL_PLAINTEXT://{self.sasl_address},SASL_SSL://{self.tls_address}"
        )
        self.certificate_path = directory / "certificate.pem"
        key, certificate = create_certificate()
        self.certificate_path.write_bytes(certificate)
        (directory / "keystore.pem").write_bytes(key + certificate)
        login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
            "SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": directory / "keystore.pem",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
            "log.dirs": directory / "data",
            "auto.create.topics.enable": "false",
            "log.cleaner.dedupe.buffer.size": 2 << 20,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
        }
        self.config_path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        format_arguments = ["format", "--cluster-id", "c3RyZWFtLWNsdXN0ZXIwMQ", "--config", self.config_path]
        assert self._start_java("kafka.tools.StorageTool", *format_arguments).wait() == 0, (
            self._read_log_tail()
        )
        self.client_config = {
            "bootstrap.servers": self.address,
            "log_level": 0,
            "reconnect.backoff.max.ms": 500,
        }
        self.admin_client = AdminClient(self.client_config)
        self.start_process()

    def start_process(self):
        from confluent_kafka import KafkaException

        self.process = self._start_java("kafka.Kafka", self.config_path)
        deadline = time.monotonic() + 180
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if self.admin_client.list_topics(timeout=1).brokers:
                    return
            except KafkaException:
                time.sleep(0.2)
        self.process.kill()
        raise AssertionError(f"the broker did not start: {self._read_log_tail()}")

    def stop_process(self):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()

    def create_topic(self, partitions=1, name=None, config=None):
        """Create a topic, and return its name once all partitions accept messages."""
        from confluent_kafka.admin import NewTopic

        name = name or f"t{uuid.uuid4().hex[:10]}"
        self.admin_client.create_topics([NewTopic(name, partitions, config=config or {})])[name].result()
        self.wait_for_partitions(name, partitions)
        return name

    def wait_for_partitions(self, topic, partitions):
        from confluent_kafka import TopicPartition
        from confluent_kafka.admin import OffsetSpec

        offset_specs = {
            TopicPartition(topic, partition): OffsetSpec.latest() for partition in range(partitions)
        }
        for _ in range(300):
            self.admin_client.list_topics(topic, timeout=10)  # or the client keeps its old list of partitions
            if not any(
                future.exception() for future in self.admin_client.list_offsets(offset_specs).values()
            ):
                return
            time.sleep(0.1)
        raise AssertionError(f"{topic} has no {partitions} partitions")

    def get_topic_url(self, topic):
        return f"kafka://{self.address}/{topic}"

    def produce_messages(self, topic, values, partitions=(0,)):
        produce_messages(self.client_config, topic, values, partitions)

    def _start_java(self, main_class, *arguments):
        jvm_options = ["-Xmx400m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        with (self.directory / "broker.log").open("ab") as log:
            command = ["java", *jvm_options, "-cp", f"{JAR_DIRECTORY}/*", main_class, *arguments]
            return subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)

    def _read_log_tail(self):
        return (self.directory / "broker.log").read_text()[-2000:]


def produce_messages(client, topic, values, partitions=(0,)):
    """Send the values to the partitions round-robin, and wait for the acknowledgements."""
    from confluent_kafka import Producer

    failures = []
    report_config = {
        "delivery.report.only.error": True,
        "on_delivery": lambda error, _: failures.append(error),
    }
    producer = Producer(client | report_config | {"linger.ms": 20, "enable.idempotence": True})
    for count, value in enumerate(values, 1):
        producer.produce(topic, value, partition=partitions[(count - 1) % len(partitions)])
        if count % 50_000 == 0:
            producer.flush(120)
    assert producer.flush(120) == 0 and not failures
