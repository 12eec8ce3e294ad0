"""Functions that read sources in the connector tests."""

import csv
import json
import time

import pyarrow as pa
import pyarrow.parquet as pq

from stream_connectors import TEXT_COLUMN, ReadOptions, open_sources, read_all


def extract_records(batches):
    """Return each record as a line of text, or as a dict without its null fields."""
    rows = [row for batch in batches for row in batch.records.to_pylist()]
    return [
        row[TEXT_COLUMN].decode(errors="replace").rstrip("\r\n")
        if row.get(TEXT_COLUMN)
        else {key: value for key, value in row.items() if value is not None}
        for row in rows
    ]


def read_source_batches(*names, positions=None, until=None, **options):
    return list(read_all(open_sources(names, ReadOptions(**options)), positions, until=until))


def read_source_records(*names, **options):
    return extract_records(read_source_batches(*names, **options))


def collect_positions(batches, previous_positions=None):
    """Return the last position of each partition after a JSON round trip, as in a checkpoint."""
    return json.loads(
        json.dumps(
            (previous_positions or {})
            | {batch.partition: batch.position for batch in batches if batch.partition}
        )
    )


def join_notes(batches):
    return " ".join(note for batch in batches for note in batch.notes)


def generate_numbered_lines(start, stop):
    return "".join(f"event number {n}\n" for n in range(start, stop))


def write_rows(path, rows):
    """Write a list of dicts in the format of the suffix."""
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    elif path.suffix == ".jsonl":
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            delimiter = "\t" if path.suffix == ".tsv" else ","
            csv.writer(file, delimiter=delimiter).writerows([rows[0], *(row.values() for row in rows)])


class SourceFollower:
    def __init__(self, *names, positions=None, **options):
        self.sources = open_sources(names, ReadOptions(follow=True, **options))
        self.batch_iterator = read_all(self.sources, positions, follow=True)
        self.batches = []

    def wait_for_records(self, count, linger_seconds=0.0, timeout_seconds=20):
        """Return all records read until `linger_seconds` after there were `count`."""
        deadline = time.monotonic() + timeout_seconds
        has_enough_records = False
        while time.monotonic() < deadline:
            if (batch := next(self.batch_iterator)).partition:
                self.batches.append(batch)
            if not has_enough_records and sum(map(len, self.batches)) >= count:
                deadline = time.monotonic() + linger_seconds
                has_enough_records = True
        return extract_records(self.batches)
