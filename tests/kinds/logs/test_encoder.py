"""Encoding of long records and of log tables."""

import json
import random

import pyarrow as pa
import pytest

from stream_connectors import Batch
from tests.kinds.logs.helpers import LogClusteringRun


def test_long_records_are_truncated_counted_and_clustered():
    rng = random.Random(0)
    words = " ".join("".join(rng.choices("bcdfghklm", k=6)) for _ in range(5000))
    oversized_line = json.dumps({"body": "x y " * 500_000, "level": "warn", "msg": "Upload 7 is large"})
    run = LogClusteringRun(
        [
            f"dump {words}",
            oversized_line,
            '{"level":"info","msg":"Upload 8 is large"}',
            f"blob {'A1' * 9000} stored",
        ]
    )
    assert run.snapshot.records.clustered == 4 and run.labels == [0, 1, 1, 2]
    assert run.clusters[1].template == "Upload <*> is large"
    assert len(run.clusters[0].template) < 1000
    assert run.engine.learner.encoder.count_notices[0].startswith("3 long records exceeded a length limit")


def test_table_columns_supply_message_level_and_time():
    table = {
        "ts": ["2024-03-19T10:00:00Z", "2024-03-19T11:00:00Z", None],
        "severity": ["info", "ERROR", None],
        "message": ["Paid 3 bills", "Paid 4 bills", None],
    }
    run = LogClusteringRun(Batch(pa.record_batch(table), {}))
    cluster = run.get_only_cluster()
    assert (cluster.template, cluster.level, cluster.levels) == (
        "Paid <*> bills",
        "error",
        {"info": 1, "error": 1},
    )
    assert (cluster.first_time, cluster.last_time) == (
        "2024-03-19T10:00:00+00:00",
        "2024-03-19T11:00:00+00:00",
    )
    assert run.snapshot.records.skipped == 1


@pytest.mark.parametrize("units_per_second", [1.0, 1e3, 1e6, 1e9])
def test_float_time_column_is_read_in_any_epoch_unit(units_per_second):
    records = pa.record_batch({"ts": [1710843630.5 * units_per_second], "message": ["Paid 3 bills"]})
    cluster = LogClusteringRun(Batch(records, {})).get_only_cluster()
    assert cluster.first_time == "2024-03-19T10:20:30+00:00"
