import pyarrow.parquet as pq
import pytest

import stream_cluster as sc


@pytest.fixture
def run_pipeline(tmp_path):
    """A function that clusters a table and returns the final snapshot and labels."""

    def run(table, **options):
        *_, snapshot = sc.Pipeline(labels=tmp_path / "labels.parquet", **options).run(table)
        return snapshot, pq.read_table(tmp_path / "labels.parquet")["cluster"].to_numpy()

    return run
