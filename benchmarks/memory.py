"""The command's peak memory on a table, as the table grows tenfold."""

import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import generate_blobs, measure_command, print_header, print_row

CHUNK_ROWS = 500_000


def run_suite(data_directory):
    print_header("rows", "peak MB", "M records/s")
    points, _ = generate_blobs(CHUNK_ROWS, 4, 10)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.parquet")
        for row_count in (CHUNK_ROWS, 2_000_000, 20_000_000):
            chunks = (
                pa.table(list(points.T + chunk_index * 1e-6), names=list("abcd"))
                for chunk_index in range(row_count // CHUNK_ROWS)
            )
            with pq.ParquetWriter(path, pa.schema(dict.fromkeys("abcd", pa.float64()))) as writer:
                for table in chunks:
                    writer.write_table(table)
            usage = measure_command("run", path)
            if row_count > CHUNK_ROWS:  # the first run compiles
                print_row(f"{row_count:,}", round(usage.peak_megabytes), row_count / usage.cpu_seconds / 1e6)
