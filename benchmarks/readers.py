"""The readers against pyarrow's on one thread, and the Kafka source against a bare `consume` loop.

`python -m benchmarks.readers kafka` runs the Kafka benchmark, which needs Maven and Java.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

from benchmarks.measure import measure_cpu_seconds, print_header, print_row
from stream_cluster.scenario.sample_log import log_lines
from stream_connectors import open_sources, read_all

COPY_COUNT = 10


def read_source(name):
    """Return the record count of a source, and the peak megabytes that Arrow allocated to read it."""
    count = peak_bytes = 0
    initial_bytes = pa.total_allocated_bytes()
    for batch in read_all(open_sources([name])):
        count += len(batch)
        peak_bytes = max(peak_bytes, pa.total_allocated_bytes() - initial_bytes)
    return count, peak_bytes / 2**20


def read_arrow_csv(path, **parse_options):
    options = pyarrow.csv.ReadOptions(use_threads=False)
    return pyarrow.csv.read_csv(path, options, pyarrow.csv.ParseOptions(**parse_options))


def read_arrow_json(source):
    return pyarrow.json.read_json(source, pyarrow.json.ReadOptions(use_threads=False))


def generate_tables(count):
    rng = np.random.default_rng(0)
    words = np.array(["alpha", "beta", "gamma delta", "epsilon", "zeta"])
    numeric = pa.table({f"x{j}": rng.standard_normal(count).round(5) for j in range(10)})
    mixed = {"id": np.arange(count), "kind": rng.choice(words, count), "city": rng.choice(words, count)}
    mixed |= {"x": numeric["x0"], "y": numeric["x1"], "n": rng.integers(1000, size=count)}
    mixed["at"] = pa.array(1_700_000_000 + np.arange(count), pa.timestamp("s")).cast(pa.string())
    narrow = pa.table({name: rng.integers(100, size=count * 4) for name in "xy"})
    prose = pa.table({"text": [" ".join(rng.choice(words, 80)) + ', "so"\nit goes' for _ in range(500)] * 20})
    return {"numeric": numeric, "narrow": narrow, "mixed": pa.table(mixed), "prose": prose}


def benchmark_tables(directory):
    print_header("input", "M records/s", "fraction of pyarrow's rate", "peak Arrow MB", "baseline MB")
    for name, table in generate_tables(100_000).items():
        for extension in ("csv", "quoted.csv", "jsonl"):
            path = directory / f"t.{extension}"
            if extension == "jsonl":
                path.write_text(
                    "".join(json.dumps(record) + "\n" for record in table.to_pylist()) * COPY_COUNT
                )
            elif (extension == "csv" and name == "prose") or (
                extension != "csv" and name in ("numeric", "narrow")
            ):
                continue
            else:
                quoting = pyarrow.csv.WriteOptions(quoting_style="none" if extension == "csv" else "needed")
                pyarrow.csv.write_csv(pa.concat_tables([table] * COPY_COUNT), path, quoting)
            seconds, (count, peak_megabytes) = measure_cpu_seconds(partial(read_source, path), 3)
            read_baseline = (
                read_arrow_json
                if extension == "jsonl"
                else partial(read_arrow_csv, newlines_in_values=name == "prose")
            )
            baseline_seconds, size = measure_cpu_seconds(lambda: read_baseline(path).nbytes / 2**20, 3)  # noqa: B023
            assert count == len(table) * COPY_COUNT
            print_row(
                f"{name} {extension}", count / seconds / 1e6, baseline_seconds / seconds, peak_megabytes, size
            )


def benchmark_logs(directory):
    print_header("log", "M lines/s", "MB/s")
    lines = [line.encode() for line, _ in log_lines(20_000)]
    variants = {
        "plain": lines,
        "CRLF": [line.replace(b"\n", b"\r\n") for line in lines],
        "1% blank lines": [line + b"\n" * (n % 100 == 0) for n, line in enumerate(lines)],
        "1% invalid bytes": [
            line[:-1] + b" \xff\xfe" * (n % 100 == 0) + b"\n" for n, line in enumerate(lines)
        ],
        "1% stack traces": [
            line + b"\tat a.B(B.java:1)\n" * 5 * (n % 100 == 0) for n, line in enumerate(lines)
        ],
    }
    for name, variant_lines in variants.items():
        size = (directory / "a.log").write_bytes(b"".join(variant_lines) * 100)
        seconds, (count, _) = measure_cpu_seconds(partial(read_source, directory / "a.log"), 5)
        print_row(name, count / seconds / 1e6, size / seconds / 1e6)


def consume_directly(broker, topic, partitions, count):
    from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

    config = {"group.id": "bare", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    consumer = Consumer(broker.client_config | config | {"fetch.wait.max.ms": 50})
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(partitions)])
    while count:
        if values := [message.value() for message in consumer.consume(min(count, 10_000), 0.1)]:
            count -= len(read_arrow_json(pa.BufferReader(b"\n".join(values))))
    consumer.close()


def benchmark_kafka(directory, count=1_000_000):
    from tests.broker import Broker

    broker = Broker(directory)
    try:
        topic = broker.create_topic(4)
        values = [json.dumps(record).encode() for record in generate_tables(10_000)["mixed"].to_pylist()]
        broker.produce_messages(topic, values * (count // len(values)), range(4))
        seconds, _ = measure_cpu_seconds(partial(read_source, broker.get_topic_url(topic)))
        baseline_seconds, _ = measure_cpu_seconds(partial(consume_directly, broker, topic, 4, count))
        print_header("Kafka", "M messages/s", "fraction of the bare loop's rate")
        print_row("JSON, 4 partitions", count / seconds / 1e6, baseline_seconds / seconds)
    finally:
        broker.stop_process()


def run_suite(data_directory, benchmarks=(benchmark_tables, benchmark_logs)):
    with tempfile.TemporaryDirectory() as directory:
        for benchmark in benchmarks:
            benchmark(Path(directory))
            print()


if __name__ == "__main__":
    run_suite(
        None,
        [
            {"files": benchmark_tables, "logs": benchmark_logs, "kafka": benchmark_kafka}[name]
            for name in sys.argv[1:]
        ],
    )
