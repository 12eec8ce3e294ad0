import json
import signal

import pytest

from stream_connectors import open_source, read_all
from tests.streams import generate_lines, read_part_files, start_daemon_process

pytestmark = pytest.mark.broker


def generate_keyed_messages(start, stop):
    rows = map(json.loads, generate_lines("table", stop - start, seed=start))
    return (json.dumps(row | {"key": key}).encode() for key, row in enumerate(rows, start))


def test_messages_are_labeled_exactly_once_across_sigkill(broker, tmp_path):
    topic = broker.create_topic(3)
    arguments = [
        broker.get_topic_url(topic),
        "--id",
        "key",
        "--labels",
        tmp_path / "labels",
        "--checkpoint-every",
        2000,
    ]
    for start in range(0, 60_000, 20_000):
        with start_daemon_process(tmp_path, *arguments) as daemon:
            broker.produce_messages(topic, generate_keyed_messages(start, start + 10_000), range(3))
            daemon.wait_for_snapshot(start + 1)
            broker.produce_messages(topic, generate_keyed_messages(start + 10_000, start + 20_000), range(3))
            daemon.stop_process(signal.SIGKILL)
    with start_daemon_process(tmp_path, *arguments) as daemon:
        assert daemon.wait_for_snapshot(60_000)["records"]["read"] == 60_000
    assert sorted(read_part_files(tmp_path / "labels")["key"].to_pylist()) == list(range(60_000))


def test_labels_are_produced_before_checkpoint(broker, tmp_path):
    url = broker.get_topic_url(broker.create_topic())
    with start_daemon_process(tmp_path, "--labels", url) as daemon:
        daemon.post("/api/ingest", content="".join(generate_lines("logs", 1500)))
        daemon.wait_for_snapshot(1500)
        daemon.stop_process(signal.SIGKILL)
    rows = [
        row
        for batch in read_all([open_source(url)])
        if len(batch)
        for row in batch.records["row"].to_pylist()
    ]
    assert rows == list(range(1500))
