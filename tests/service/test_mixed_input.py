"""Laws 8 and 9 under `serve`, on seeded mixes of formats, banners, rotations, bad files and restarts."""

import gzip
import json
import random
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_cluster.engine import detection
from tests.streams import read_part_files, wait_until

BANNERS = ("wrapper: starting", '{"version": "1.4.2", "pid": 4711}', "4711", "heartbeat,ok,3,17")
BAD_FILES = {
    "a.pdf": b"%PDF-1.7\n\0\1\2",
    "b.json": b"[[1,2]]",
    "c.parquet": b"PAR1 cut",
    "d.bin": bytes(range(256)),
}
TIMEOUT_SECONDS = 120


class MixedInput:
    """Writes records into a directory or posts them, and counts them independently of the readers."""

    def __init__(self, directory, kind, seed):
        self.directory = directory
        self.kind = kind
        self.rng = random.Random(seed)
        self.numbers = count()
        self.record_count = 0
        self.empty_count = 0
        self.foreign_count = 0
        self.bad_names = set()
        self.is_json = self.rng.random() < 0.5 or kind == "table"
        self.live_path = directory / ("live.jsonl" if kind == "table" else "app.log")

    def create_rows(self):
        row_count = self.rng.randint(120, 300)
        self.record_count += row_count
        if self.kind == "table":
            return [{key: round(self.rng.gauss(n % 3 * 20, 1), 3) for key in "xy"} for n in range(row_count)]
        messages = ("Served request {} in 12 ms", "Cache miss for key {}", "Connection {} closed by peer")
        fields = {"time": "2025-03-01T10:00:00Z", "level": "info"}
        return [fields | {"msg": messages[n % 3].format(n + self.record_count)} for n in range(row_count)]

    def format_lines(self, is_json):
        rows = self.create_rows()
        return "".join(f"{json.dumps(row) if is_json else ' '.join(row.values())}\n" for row in rows)

    def add_file(self, suffix, content):
        """Publish a file whole, as an export job does."""
        path = self.directory / f"export-{chr(ord('a') + next(self.numbers))}-{suffix}"
        (temporary_path := self.directory.parent / "export.tmp").write_bytes(content)
        return temporary_path.rename(path)

    def append_records(self, _):
        with self.live_path.open("a") as file:
            file.write(self.format_lines(self.is_json))

    def rotate_file(self, api):
        """The new file of a log starts with a banner, which is a record too."""
        for number in range(len(list(self.directory.glob(f"{self.live_path.name}.*"))), -1, -1):
            source = self.directory / (f"{self.live_path.name}.{number}" if number else self.live_path.name)
            source.rename(self.directory / f"{self.live_path.name}.{number + 1}")
        self.live_path.write_text(f"{self.rng.choice(BANNERS)}\n" if self.kind == "logs" else "")
        self.record_count += self.kind == "logs"
        self.append_records(api)

    def add_csv(self, _):
        rows = self.create_rows()
        lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
        self.add_file("rows.csv", "".join(f"{line}\n" for line in lines).encode())

    def add_gzip(self, _):
        self.add_file("rows.jsonl.gz", gzip.compress(self.format_lines(is_json=True).encode()))

    def add_parquet(self, _):
        table = pa.Table.from_pylist([*self.create_rows(), {}])
        self.record_count += 1
        self.empty_count += 1
        pq.write_table(table, sink := pa.BufferOutputStream())
        self.add_file("rows.parquet", sink.getvalue().to_pybytes())

    def add_foreign_file(self, _):
        self.record_count += 12
        self.foreign_count += 12
        lines = (json.dumps({"user": f"user{n % 5}", "duration": n}) + "\n" for n in range(12))
        self.add_file("audit.jsonl", "".join(lines).encode())

    def add_bad_file(self, _):
        self.bad_names.add(str(self.add_file(*self.rng.choice(sorted(BAD_FILES.items())))))

    def post_records(self, api):
        api.post("/api/ingest", content=self.format_lines(self.is_json)).raise_for_status()


@pytest.mark.parametrize("seed", range(4))
def test_every_record_is_counted_once_and_the_daemon_lives(start_daemon, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(detection, "MAX_PROVISIONAL_RECORDS", 1000)  # so that the kind becomes final
    (directory := tmp_path / "input").mkdir()
    kind = ("logs", "table")[seed % 2]
    stream = MixedInput(directory, kind, seed)
    actions = [stream.append_records, stream.rotate_file, stream.add_csv, stream.add_gzip, stream.add_parquet]
    actions += [stream.add_foreign_file, stream.add_bad_file, stream.post_records]
    stream.live_path.touch()
    for is_first_start in (True, False):
        with start_daemon(directory, labels=tmp_path / "labels") as api:
            if is_first_start:
                api.post("/api/ingest", json={"test": 1})
                stream.record_count += 1
                stream.foreign_count += 1
                api.wait_for_snapshot(1)
            for action in (stream.append_records, *stream.rng.sample(actions, len(actions))):
                action(api)
                if stream.rng.random() < 0.3:
                    wait_until(
                        lambda: api.get("/api/status").json()["read"] >= stream.record_count, TIMEOUT_SECONDS
                    )
            wait_until(lambda: api.get("/api/status").json()["read"] >= stream.record_count, TIMEOUT_SECONDS)
            wait_until(
                lambda: stream.bad_names <= set(api.get("/api/status").json()["set_aside"]), TIMEOUT_SECONDS
            )
            snapshot = api.wait_for_snapshot(stream.record_count)
            assert api.get("/healthz").is_success
        counts = snapshot["records"]
        assert (snapshot["kind"], counts["read"]) == (kind, stream.record_count)
        assert counts["skipped"] == stream.empty_count
        assert counts["rejected"] == (stream.foreign_count if kind == "table" else 0)
        assert read_part_files(tmp_path / "labels")["row"].to_pylist() == list(range(stream.record_count))
        stream.rng.choice(actions[:-1])(None)  # while the daemon is stopped
