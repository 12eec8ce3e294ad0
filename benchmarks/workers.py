"""Two Dask workers against one process on one core, and the coordinator's cost per job."""

import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import generate_blobs, measure_command, print_header, print_row
from stream_cluster.core import serialization
from stream_cluster.engine.engine import Engine
from stream_cluster.runtime.distributed import job_planning, tasks
from stream_cluster.scenario.generators import generate_table
from stream_cluster.scenario.sample_log import log_lines
from stream_cluster.settings import ModelConfig, Settings
from stream_cluster.state.checkpoint import Job, PartitionRange
from stream_connectors import open_source, read_all

CHUNK_ROWS = 500_000
TABLE_CHUNK_COUNT = 20
LOG_CHUNK_COUNT = 20
COPY_COUNT = 10


def write_inputs(directory):
    points = generate_blobs(CHUNK_ROWS, 16, 20)[0].astype("float32")
    table = pa.table(list(points.T), names=[f"x{j}" for j in range(16)])
    with pq.ParquetWriter(directory / "table.parquet", table.schema, use_dictionary=False) as writer:
        for _ in range(TABLE_CHUNK_COUNT):
            writer.write_table(table)
    text = "".join(line for line, _ in log_lines(CHUNK_ROWS))
    with (directory / "log.log").open("w") as file:
        file.writelines([text] * LOG_CHUNK_COUNT)
    news = generate_table("news", 20_000, words=200).drop_columns("truth")
    pq.write_table(pa.concat_tables([news] * 15), directory / "docs.parquet")


def copy_file(path, count):
    copy_paths = [path.with_stem(f"{path.stem}-{chr(97 + n // 26)}{chr(97 + n % 26)}") for n in range(count)]
    for copy_path in copy_paths:
        copy_path.write_bytes(path.read_bytes())
    return copy_paths


def measure_job_costs(path):
    """Return a result's bytes, a worker's seconds for a job of maximum size, and the seconds of its merge."""
    engine = Engine(ModelConfig())
    list(engine.initialize_learner([next(filter(None, read_all([open_source(path)])))]))
    job = Job([PartitionRange(str(path), None, None)])
    for fork_index in (1, 2, 3):
        start = time.process_time()
        job_result = tasks.learn_job(
            tasks.WorkerInput([str(path)], Settings()),
            job,
            serialization.dump(engine.learner.create_fork(fork_index)),
        )
        merge_start = time.process_time()
        engine.learner.merge_fork(serialization.load(job_result.serialized_learner))
        merge_seconds = time.process_time() - merge_start
    return (
        len(job_result.serialized_learner),
        (merge_start - start) * job_planning.MAX_JOB_BYTES / path.stat().st_size,
        merge_seconds,
    )


def run_suite(data_directory):
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_inputs(directory)
        print_header(
            "input",
            "result MB",
            "worker s per job",
            "coordinator ms per job",
            "workers that keep the coordinator busy",
        )
        for path in sorted(directory.iterdir()):
            result_bytes, worker_seconds, merge_seconds = measure_job_costs(path)
            print_row(
                path.stem,
                result_bytes / 1e6,
                worker_seconds,
                merge_seconds * 1000,
                round(worker_seconds / merge_seconds),
            )
        print()
        print_header("input", "M records", "one core s", "two workers s", "ratio")
        for path, chunk_count in (
            (directory / "table.parquet", TABLE_CHUNK_COUNT),
            (directory / "log.log", LOG_CHUNK_COUNT),
        ):
            measure_command("run", path, "--workers", 2, one_core=False)  # compiles
            files = copy_file(path, COPY_COUNT)
            local_usage = measure_command("run", *files)
            distributed_usage = measure_command("run", *files, "--workers", 2, one_core=False)
            print_row(
                path.stem,
                COPY_COUNT * chunk_count * CHUNK_ROWS // 10**6,
                local_usage.wall_seconds,
                distributed_usage.wall_seconds,
                local_usage.wall_seconds / distributed_usage.wall_seconds,
            )
            for file in files:
                file.unlink()
