"""Behavior of the Kafka source that needs a real broker."""

import json
import os
import threading
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import NewPartitions

from stream_connectors import SourceError
from stream_connectors.sinks import open_sink
from tests.broker import PASSWORD, USER
from tests.connectors.helpers import (
    SourceFollower,
    collect_positions,
    extract_records,
    join_notes,
    read_source_batches,
    read_source_records,
)

pytestmark = pytest.mark.broker


def generate_messages(start, stop):
    return (b'{"n": %d, "x": %d.5}' % (n, n % 7) for n in range(start, stop))


def extract_sorted_numbers(batches):
    return np.sort(np.concatenate([batch.records["n"].to_numpy() for batch in batches if len(batch)]))


def test_resuming_midway_delivers_each_of_a_million_messages_once(broker):
    topic = broker.create_topic(6)
    broker.produce_messages(topic, generate_messages(0, 1_000_000), range(6))
    first = list(
        takewhile(lambda batch: batch.progress < 0.45, read_source_batches(broker.get_topic_url(topic)))
    )
    remaining_batches = read_source_batches(broker.get_topic_url(topic), positions=collect_positions(first))
    assert first and np.array_equal(extract_sorted_numbers(first + remaining_batches), np.arange(1_000_000))


def test_following_survives_broker_restart_and_finds_new_partition(broker):
    topic = broker.create_topic(2)
    broker.produce_messages(topic, generate_messages(0, 50_000), (0, 1))
    follower = SourceFollower(broker.get_topic_url(topic))
    follower.wait_for_records(1)

    def restart_and_add_partition():
        broker.stop_process()
        broker.start_process()
        broker.produce_messages(topic, generate_messages(50_000, 60_000), (0, 1))
        broker.admin_client.create_partitions([NewPartitions(topic, 3)])[topic].result()
        broker.wait_for_partitions(topic, 3)
        broker.produce_messages(topic, generate_messages(60_000, 70_000), (1, 2))

    thread = threading.Thread(target=restart_and_add_partition)
    thread.start()
    follower.wait_for_records(70_000, linger_seconds=3, timeout_seconds=150)
    thread.join()
    assert np.array_equal(extract_sorted_numbers(follower.batches), np.arange(70_000))
    assert follower.sources[0].lag(collect_positions(follower.batches)) == 0


def test_expired_offsets_raise_without_offset_reset(broker):
    topic = broker.create_topic()
    url = broker.get_topic_url(topic)
    broker.produce_messages(topic, generate_messages(0, 10))
    positions = collect_positions(read_source_batches(url))
    broker.produce_messages(topic, generate_messages(10, 30))
    for deletion in broker.admin_client.delete_records([TopicPartition(topic, 0, 25)]).values():
        deletion.result()
    with pytest.raises(SourceError, match=r"offset 10 has expired; 15 offsets.*--offset-reset"):
        read_source_records(url, positions=positions)
    batches = read_source_batches(url, positions=positions, offset_reset="earliest")
    assert extract_sorted_numbers(batches).tolist() == [
        25,
        26,
        27,
        28,
        29,
    ] and "15 offsets are lost" in join_notes(batches)
    batches = read_source_batches(url, positions=positions, offset_reset="latest")
    assert extract_records(batches) == [] and "20 offsets are lost" in join_notes(batches)


def test_offsets_that_expire_while_following_raise(broker):
    topic = broker.create_topic()
    broker.produce_messages(topic, generate_messages(0, 30))
    follower = SourceFollower(broker.get_topic_url(topic))
    for deletion in broker.admin_client.delete_records([TopicPartition(topic, 0, 25)]).values():
        deletion.result()
    with pytest.raises(SourceError, match="expired"):
        follower.wait_for_records(1)


def test_recreated_topic_is_detected_despite_valid_offsets(broker):
    topic = broker.create_topic()
    url = broker.get_topic_url(topic)
    broker.produce_messages(topic, generate_messages(0, 10))
    follower = SourceFollower(url)
    follower.wait_for_records(10)
    positions = collect_positions(follower.batches)
    broker.admin_client.delete_topics([topic])[topic].result()
    broker.create_topic(name=topic)
    broker.produce_messages(topic, generate_messages(100, 130))
    with pytest.raises(SourceError, match="recreated"):
        read_source_records(url, positions=positions)
    with pytest.raises(SourceError, match="recreated"):
        follower.wait_for_records(100)
    assert len(extract_records(follower.batches)) == 10
    assert len(read_source_records(url, positions=positions, offset_reset="earliest")) == 30


def test_aborted_and_open_transactions_are_not_read(broker):
    topic = broker.create_topic()
    producer = Producer(broker.client_config | {"transactional.id": topic})
    producer.init_transactions()
    for start, end in enumerate(
        [producer.commit_transaction, producer.abort_transaction] * 2 + [producer.flush]
    ):
        producer.begin_transaction()
        producer.produce(topic, *generate_messages(start, start + 1))
        producer.flush()
        end()
    assert [row["n"] for row in read_source_records(broker.get_topic_url(topic))] == [0, 2]
    producer.abort_transaction()


def test_unknown_topic_raises_and_is_not_created(broker):
    with pytest.raises(SourceError, match="no such topic"):
        read_source_records(broker.get_topic_url("nothing"))
    assert "nothing" not in broker.admin_client.list_topics(timeout=10).topics


def test_credentials_from_file_and_environment_are_not_stored(broker, tmp_path, monkeypatch, cli):
    topic = broker.create_topic()
    broker.produce_messages(topic, generate_messages(0, 50))
    config = tmp_path / "client.properties"
    config.write_text(f"security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username={USER}\n")
    arguments = ["run", f"kafka://{broker.sasl_address}/{topic}", "--kafka-config", config]
    monkeypatch.setenv("KAFKA_SASL_PASSWORD", "not-the-password")
    failed_result = cli(*arguments)
    assert failed_result.exit_code == 1 and "Authentication failed" in failed_result.stderr
    assert "not-the-password" not in failed_result.output
    monkeypatch.setenv("KAFKA_SASL_PASSWORD", PASSWORD)
    assert cli(*arguments, "--state", tmp_path / "state").exit_code == 0
    stored = [path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file()]
    assert stored and not any(PASSWORD.encode() in content for content in stored)


def delete_records(broker, topic, partition, offset):
    for deletion in broker.admin_client.delete_records([TopicPartition(topic, partition, offset)]).values():
        deletion.result()


def test_another_broker_address_resumes_the_topic_by_its_id(broker):
    topic = broker.create_topic()
    broker.produce_messages(topic, generate_messages(0, 10))
    (position,) = collect_positions(read_source_batches(broker.get_topic_url(topic))).values()
    broker.produce_messages(topic, generate_messages(10, 15))
    former_url = f"kafka://retired.invalid:9092/{topic}"  # only a key of the positions
    batches = read_source_batches(broker.get_topic_url(topic), positions={former_url: position})
    assert extract_sorted_numbers(batches).tolist() == list(range(10, 15))
    assert list(collect_positions(batches)) == [former_url]


def test_log_truncation_is_reported_and_no_later_message_is_lost(broker):
    topic = broker.create_topic()
    url = broker.get_topic_url(topic)
    broker.produce_messages(topic, generate_messages(0, 500))
    partition_directory = broker.directory / "data" / f"{topic}-0"
    (segment_path,) = partition_directory.glob("*.log")
    retained_bytes = segment_path.stat().st_size
    broker.produce_messages(topic, generate_messages(500, 1500))
    follower = SourceFollower(url)
    follower.wait_for_records(1500)
    positions = collect_positions(follower.batches)
    assert positions[url]["last"]["0"][:2] == [1499, 0]

    broker.stop_process()  # as if a replica that lags by 1,000 messages became the leader
    os.truncate(segment_path, retained_bytes)
    for path in (*partition_directory.glob("*index"), *partition_directory.glob("*.snapshot")):
        path.unlink()
    broker.start_process()
    broker.wait_for_partitions(topic, 1)
    assert "truncated to offset 500" in join_notes(read_source_batches(url, positions=positions))
    broker.produce_messages(topic, generate_messages(2000, 3500))

    follower.wait_for_records(3000, linger_seconds=1, timeout_seconds=90)
    for batches in (read_source_batches(url, positions=positions), follower.batches):
        numbers = extract_sorted_numbers(batches)
        assert numbers[numbers >= 1500].tolist() == list(range(2000, 3500))
        assert "input gap: partition 0 was truncated to offset 500, and has lost 1,000" in join_notes(batches)


def produce_transaction(producer, topic, values, is_committed):
    producer.begin_transaction()
    for value in values:
        producer.produce(topic, value, partition=0)
    producer.flush()
    (producer.commit_transaction if is_committed else producer.abort_transaction)()


def test_expiry_of_learned_messages_keeps_the_row_numbers(broker, cli, tmp_path):
    topic = broker.create_topic(2)
    producer = Producer(broker.client_config | {"transactional.id": topic})
    producer.init_transactions()
    for start, is_committed in ((0, True), (900, False), (20, True)):
        produce_transaction(producer, topic, generate_messages(start, start + 20), is_committed)
    broker.produce_messages(topic, generate_messages(40, 100), (1,))
    labels_path = tmp_path / "labels.parquet"
    arguments = [
        "run",
        broker.get_topic_url(topic),
        "--id",
        "n",
        "-k",
        2,
        "--state",
        tmp_path / "s",
        "--json",
    ]
    assert cli(*arguments, "--labels", labels_path).exit_code == 0
    delete_records(broker, topic, 0, 47)  # 20 messages, 20 aborted ones, 2 markers and 5 messages
    delete_records(broker, topic, 1, 30)
    broker.produce_messages(topic, generate_messages(100, 110), (1,))
    result = cli(*arguments, "--labels", labels_path)
    assert result.exit_code == 0 and "labels cover 55 of the 110 records" in result.stderr
    labels = pq.read_table(labels_path)
    assert labels["row"].to_pylist() == labels["n"].to_pylist() == [*range(25, 40), *range(70, 110)]
    assert json.loads(result.stdout)["records"]["clustered"] == 110


def test_trailing_aborted_transaction_leaves_no_lag(broker):
    topic = broker.create_topic()
    producer = Producer(broker.client_config | {"transactional.id": topic})
    producer.init_transactions()
    produce_transaction(producer, topic, generate_messages(0, 5), is_committed=True)
    follower = SourceFollower(broker.get_topic_url(topic))
    follower.wait_for_records(5)
    produce_transaction(producer, topic, generate_messages(5, 50), is_committed=False)
    assert len(follower.wait_for_records(5, linger_seconds=4)) == 5
    positions = collect_positions(follower.batches)
    assert positions[broker.get_topic_url(topic)]["offsets"] == {"0": 52}
    assert follower.sources[0].lag(positions) == 0


def test_only_an_own_group_receives_offsets(broker, monkeypatch):
    topic = broker.create_topic()
    for group_id, foreign_offset in ((f"{topic}-billing", 5), (f"{topic}-clusters", None)):
        consumer = Consumer(broker.client_config | {"group.id": group_id})
        if foreign_offset:
            consumer.commit(offsets=[TopicPartition(topic, 0, foreign_offset)], asynchronous=False)
        monkeypatch.setenv("KAFKA_GROUP_ID", group_id)
        follower = SourceFollower(broker.get_topic_url(topic))
        for _ in range(2):
            broker.produce_messages(topic, generate_messages(0, 10))
            follower.wait_for_records(0, linger_seconds=1.5)
            follower.sources[0].committed(collect_positions(follower.batches))
        assert consumer.committed([TopicPartition(topic, 0)], timeout=10)[0].offset == (foreign_offset or 40)
        assert ("another application's" in join_notes(follower.batches)) == bool(foreign_offset)


def test_sink_fits_the_limit_of_a_compacted_topic(broker):
    config = {"max.message.bytes": "5000", "cleanup.policy": "compact"}  # it refuses messages without keys
    url = broker.get_topic_url(broker.create_topic(config=config))
    texts = [os.urandom(size).hex() for size in (*[500] * 30, 20_000)]
    with open_sink(url) as write:
        write(pa.record_batch({"row": range(31), "text": texts}))
    *whole, truncated = read_source_records(url, verbatim=("text",))
    assert [row["text"] for row in whole] == texts[:30]
    assert (
        truncated["truncated"] and len(truncated["text"]) > 4000 and texts[30].startswith(truncated["text"])
    )


def test_sasl_over_tls_with_a_multiline_jaas_entry(broker, tmp_path):
    topic = broker.create_topic()
    url = f"kafka://{broker.tls_address}/{topic}"
    config = tmp_path / "client.properties"
    config.write_text(
        "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n"
        "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\\n"
        f'    username="{USER}" \\\n    password="{PASSWORD}";\n'
    )
    with pytest.raises(SourceError, match="certificate"):
        read_source_records(url, kafka_config=str(config))
    config.write_text(f"{config.read_text()}ssl.ca.location={broker.certificate_path}\n")
    with open_sink(url, str(config)) as write:
        write(pa.record_batch({"n": [1, 2]}))
    assert read_source_records(url, kafka_config=str(config)) == [{"n": 1}, {"n": 2}]
