"""The Kafka source and sink against librdkafka's mock cluster on loopback."""

import io
import json
import uuid

import pyarrow as pa
import pytest
from confluent_kafka import Consumer, TopicPartition

from stream_connectors import ReadOptions, SourceError, open_source
from stream_connectors.kafka.config import read_config_file
from stream_connectors.kafka.sink import truncate_message
from stream_connectors.sinks import open_sink
from tests.broker import find_free_ports
from tests.connectors.helpers import (
    SourceFollower,
    collect_positions,
    extract_records,
    join_notes,
    read_source_batches,
    read_source_records,
)


def generate_messages(start, stop):
    return [json.dumps({"n": n}) for n in range(start, stop)]


def test_finite_read_is_sequential_and_stops_at_initial_end_offsets(mock_kafka):
    url = mock_kafka.produce_messages(generate_messages(0, 8), partitions=(0, 1, 3))
    source = open_source(url)
    mock_kafka.produce_messages(generate_messages(8, 12), url)
    assert [row["n"] for row in extract_records(source.read(url))] == [0, 3, 6, 1, 4, 7, 2, 5]
    assert source.lag({}) == 8


def test_following_gives_each_message_once_across_a_restart(mock_kafka):
    url = mock_kafka.produce_messages(generate_messages(0, 10), partitions=(0, 1))
    first = SourceFollower(url)
    first.wait_for_records(10)
    mock_kafka.produce_messages(generate_messages(10, 20), url, partitions=(1, 2))
    second = SourceFollower(url, positions=collect_positions(first.batches))
    assert sorted(row["n"] for row in second.wait_for_records(10, linger_seconds=0.2)) == list(range(10, 20))


def test_null_values_are_skipped_and_invalid_json_is_rejected(mock_kafka, run_json):
    url = mock_kafka.produce_messages([*generate_messages(0, 5), None, b"oops", *generate_messages(5, 30)])
    (batch,) = read_source_batches(url)
    assert batch.skipped == (5,)
    assert [(reject.at, reject.cause[:31], reject.text) for reject in batch.rejects] == [
        (6, "partition 0, offset 6: not JSON", "oops")
    ]
    counts = run_json(url, "--columns", "n")["records"]
    assert (counts["read"], counts["rejected"], counts["skipped"]) == (32, 1, 1)


def test_text_and_arrow_values_are_read_and_binary_values_raise(mock_kafka):
    assert read_source_records(mock_kafka.produce_messages(["job 1 ran", "job 2\n\tfailed"])) == [
        "job 1 ran",
        "job 2\n\tfailed",
    ]
    table = pa.table({"x": [1.5, 2.5]})
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    (batch,) = read_source_batches(mock_kafka.produce_messages([sink.getvalue(), b"junk", sink.getvalue()]))
    assert batch.records["x"].to_pylist() == [1.5, 2.5, None, 1.5, 2.5] and batch.rejects[0].at == 2
    with pytest.raises(SourceError, match="Avro"):
        read_source_records(mock_kafka.produce_messages([b"\0\0\0\0\1abc"]))


def test_group_offsets_are_committed_but_never_read(mock_kafka, tmp_path):
    url = mock_kafka.produce_messages(generate_messages(0, 7))
    group = uuid.uuid4().hex
    (tmp_path / "client.properties").write_text(f"# for lag tools\ngroup.id = {group}\n")
    follower = SourceFollower(url, kafka_config=str(tmp_path / "client.properties"))
    follower.wait_for_records(7)
    follower.sources[0].committed(collect_positions(follower.batches))
    consumer = Consumer(mock_kafka.client_config | {"group.id": group})
    assert consumer.committed([TopicPartition(url.rpartition("/")[2], 0)], timeout=10)[0].offset == 7
    assert len(read_source_records(url, kafka_config=str(tmp_path / "client.properties"))) == 7


def test_sink_writes_json_objects(mock_kafka):
    url = mock_kafka.produce_messages([])
    with open_sink(url) as write:
        write(pa.record_batch({"row": [0, 1], "key": ['a"b', "é"]}))
    assert sorted(read_source_records(url), key=lambda row: row["row"]) == [
        {"row": 0, "key": 'a"b'},
        {"row": 1, "key": "é"},
    ]


def test_unreachable_broker_gives_one_line_error(cli):
    result = cli("run", f"kafka://127.0.0.1:{find_free_ports(1)[0]}/events")
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1 and "cannot reach the broker" in line and "refused" in line


def test_secrets_appear_in_no_message(mock_kafka, tmp_path, monkeypatch):
    (tmp_path / "client.properties").write_text("hunter2\n")
    monkeypatch.setenv("KAFKA_SASL_PASSWORD", "hunter2")
    monkeypatch.setenv("KAFKA_SECURITY_PROTOCOL", "hunter2")
    url = mock_kafka.produce_messages([])
    for name, config in [
        (url.replace("//", "//me:hunter2@"), None),
        (url, tmp_path / "client.properties"),
        (url, None),
    ]:
        with pytest.raises(SourceError) as failure:
            read_source_records(name, kafka_config=config)
        assert "hunter2" not in str(failure.value)
    assert "security.protocol" in str(failure.value)


def test_longer_broker_list_resumes_the_topic(mock_kafka):
    url = mock_kafka.produce_messages(generate_messages(0, 5))
    positions = collect_positions(read_source_batches(url))
    mock_kafka.produce_messages(generate_messages(5, 7), url)
    address = mock_kafka.client_config["bootstrap.servers"]
    assert read_source_records(url.replace(address, f"{address},{address}"), positions=positions) == [
        {"n": 5},
        {"n": 6},
    ]


def test_restored_log_is_read_from_its_first_newer_message(mock_kafka):
    url = mock_kafka.produce_messages([])
    for index, value in enumerate(generate_messages(0, 20)):
        timestamp = 1000 + index if index < 8 else 9000
        mock_kafka.producer.produce(url.rpartition("/")[2], value, partition=0, timestamp=timestamp)
    mock_kafka.producer.flush()
    positions = collect_positions(read_source_batches(url))
    leader_epoch = positions[url]["last"]["0"][1]
    positions[url] |= {"offsets": {"0": 15}, "last": {"0": [14, leader_epoch, 1014, 0]}}  # from the lost log
    batches = read_source_batches(url, positions=positions)
    assert [row["n"] for row in extract_records(batches)] == list(range(8, 20))
    assert "truncated to offset 8, and has lost 7 offsets" in join_notes(batches)


def test_framed_json_is_typed_like_a_file_and_protobuf_is_refused(mock_kafka):
    values = [b'\0\0\0\n*{"price": "%d,50", "n": %d}' % (n, n) for n in range(3)]
    assert read_source_records(mock_kafka.produce_messages(values)) == [
        {"price": n + 0.5, "n": n} for n in range(3)
    ]
    with pytest.raises(SourceError, match="Protobuf"):
        read_source_records(mock_kafka.produce_messages([b"\n\x06berlin\x10\x07"] * 3))
    assert len(read_source_records(mock_kafka.produce_messages([b"8=FIX.4.2\x0135=A", b"caf\xe9 open"]))) == 2


def test_first_test_message_does_not_decide_the_format(mock_kafka):
    url = mock_kafka.produce_messages(["test"])
    follower = SourceFollower(url)
    follower.wait_for_records(1)
    mock_kafka.produce_messages(generate_messages(0, 50), url)
    assert follower.wait_for_records(51)[-1] == {"n": 49}


def test_followed_topic_leaves_its_live_end_in_an_open_range(mock_kafka):
    url = mock_kafka.produce_messages(generate_messages(10, 35))
    source = open_source(url, ReadOptions(follow=True))
    *closed_ranges, open_range = source.ranges(url, 10 * len('{"n": 10}'))
    assert [len(extract_records(source.read_range(url, r))) for r in (*closed_ranges, open_range)] == [
        10,
        10,
        5,
    ]
    assert open_range["end"] is None and list(source.ranges(url, 1000)) == [{"start": None, "end": None}]


def test_variable_of_another_application_is_ignored_with_a_notice(mock_kafka, monkeypatch):
    monkeypatch.setenv("KAFKA_SSL_ENABLED", "false")
    monkeypatch.setenv("KAFKA_SSL_TRUSTSTORE_LOCATION", "client.jks")
    batches = read_source_batches(mock_kafka.produce_messages(generate_messages(0, 3)))
    assert len(extract_records(batches)) == 3 and "Ignoring KAFKA_SSL_ENABLED" in join_notes(batches)


@pytest.mark.parametrize("line_end", [" \\\n  ", "\n  ", " "])
def test_jaas_entry_may_span_lines(tmp_path, line_end):
    entry = line_end.join(["a.LoginModule required", "username='ann'", r'password="x\"y; z";'])
    (path := tmp_path / "client.properties").write_text(f"sasl.jaas.config={entry}\nclient.id=c\n")
    assert read_config_file(str(path)) == {
        "sasl.username": "ann",
        "sasl.password": 'x"y; z',
        "client.id": "c",
    }


@pytest.mark.parametrize("text", ["\x01" * 5000, "a" * 900 + "\U0001f600" * 900, "a" * 1001], ids=len)
def test_truncated_message_fits_and_is_valid_json(text):
    message = truncate_message(json.dumps({"row": 3, "cause": "not JSON", "text": text}).encode(), 1000)
    fields = json.loads(message)
    assert 500 < len(message) <= 1000 and text.startswith(fields.pop("text"))
    assert fields == {"row": 3, "cause": "not JSON", "truncated": True}
