"""What the writer and the tests of the format archives share."""

import io
import json
import sqlite3
import zlib
from contextlib import closing
from hashlib import blake2b
from pathlib import Path

import numpy as np

ARCHIVE_DIRECTORY = Path(__file__).with_name("archives")
ARCHIVED_ROOT = "/archive"
"""Replaces the directory in which a state was written, since file positions are keyed by absolute path."""
ARCHIVED_BROKER = "broker.invalid:9092"
CUSTOM_MODEL_SOURCE = '''
import stream_cluster as sc


class CountingForel(sc.Forel):
    """A user's subclass, with an attribute of its own."""

    point_count = 0

    def learn(self, points, weights, times=None):
        self.point_count += len(points)
        return super().learn(points, weights, times)
'''


def replace_in_checkpoints(state_directory, replacements):
    """Replace text in the JSON tree of every checkpoint, and update the checksum.

    It does not use the product's reader, so the format version and all else stay as they were written.
    """
    for path in state_directory.glob("checkpoint-*.sqlite"):
        with closing(sqlite3.connect(path)) as database, database:
            content = b"".join(chunk for (chunk,) in database.execute("SELECT * FROM state"))
            arrays = dict(np.load(io.BytesIO(content)))
            text = arrays["arr_0"].tobytes().decode()
            for old, new in replacements.items():
                text = text.replace(json.dumps(old)[1:-1], json.dumps(new)[1:-1])
            arrays["arr_0"] = np.frombuffer(text.encode(), np.uint8)
            np.savez(buffer := io.BytesIO(), **arrays)
            database.execute("DELETE FROM state")
            database.execute("INSERT INTO state VALUES (?)", (buffer.getvalue(),))
            tables = database.execute("SELECT name FROM sqlite_master WHERE name != 'format' ORDER BY rowid")
            checksum = 0
            for (table,) in tables.fetchall():
                for value in (value for row in database.execute(f"SELECT * FROM {table}") for value in row):
                    checksum = zlib.crc32(
                        value if isinstance(value, bytes) else str(value).encode(), checksum
                    )
            database.execute("UPDATE format SET checksum = ?", (checksum,))
        with closing(sqlite3.connect(path)) as database:
            database.execute("VACUUM")  # Free pages would still hold the replaced text.


def relocate_case(directory, old_root, new_root):
    """Rewrite the source positions of a case. Those of format 1 hold a hash of each document's path."""

    def hash_path(root, path):
        return blake2b(f"{root}/{path.relative_to(directory)}".encode(), digest_size=8).hexdigest()

    hashes = {hash_path(old_root, path): hash_path(new_root, path) for path in directory.rglob("*.html")}
    replace_in_checkpoints(directory / "state", {str(old_root): str(new_root)} | hashes)


def summarize_snapshot(snapshot):
    """Return the counts, ids and names that must not depend on the release that resumes a state."""
    records = snapshot["records"]
    return {
        "read": records["read"],
        "rejected": records["rejected"],
        "skipped": records["skipped"],
        "ids": sorted(cluster["id"] for cluster in snapshot["clusters"]),
        "names": {str(c["id"]): c["name"] for c in snapshot["clusters"] if "name" in c},
        "muted": sorted(cluster["id"] for cluster in snapshot["clusters"] if cluster.get("muted")),
    }


def start_mock_broker(values):
    """Return librdkafka's mock cluster and its address. The topic `points` holds `values`."""
    from confluent_kafka import Producer

    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (node,) = producer.list_topics(timeout=10).brokers.values()
    append_messages(producer, values)
    return producer, f"{node.host}:{node.port}"


def append_messages(producer, values):
    for index, value in enumerate(values):
        producer.produce("points", value, partition=index % 2)
    assert producer.flush(10) == 0
