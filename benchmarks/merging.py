"""Quality on the public data sets in one process and on two workers, with each set split into four files.

When sorted by label, the files contain different clusters. Tables and documents are given k.
"""

import re
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import stream_cluster as sc
from benchmarks.log_systems import compute_grouping_accuracy
from benchmarks.measure import print_header, print_row
from stream_cluster.runtime.distributed import job_planning
from stream_cluster.runtime.distributed.cluster import connect_client
from stream_cluster.settings import RunOptions

FILE_COUNT = 4
METRIC_BY_FAMILY = {
    "numeric": adjusted_rand_score,
    "docs": normalized_mutual_info_score,
    "logs": lambda truth, labels: compute_grouping_accuracy(truth, labels.tolist())[0],
}


def load_dataset(path):
    if path.suffix == ".log":
        lines = re.findall(r".*\n", path.read_text().rstrip() + "\n")
        return (
            pa.table({"text": lines}),
            np.loadtxt(path.with_suffix(".labels"), int),
            {"text": "text", "kind": "logs"},
        )
    table = pq.read_table(path)
    truth = table["label"].to_numpy()
    options = {"k": len(set(truth) - {0})} | ({"text": "text"} if "text" in table.schema.names else {})
    return table.drop_columns("label"), truth, options


def score_dataset(path, is_sorted, client, directory):
    table, truth, options = load_dataset(path)
    order = np.argsort(truth, kind="stable") if is_sorted else np.arange(len(truth))
    files = [directory / f"{name}.parquet" for name in "abcd"[:FILE_COUNT]]
    for file, rows in zip(files, np.array_split(order, FILE_COUNT), strict=True):
        pq.write_table(table.take(rows), file, row_group_size=len(table))
    clustered_mask = (truth[order] > 0) | (path.suffix == ".log")
    for pipeline_client in (None, client):
        list(sc.Pipeline(client=pipeline_client, labels=directory / "labels.parquet", **options).run(*files))
        labels = pq.read_table(directory / "labels.parquet")["cluster"].fill_null(-1).to_numpy()
        yield METRIC_BY_FAMILY[path.parent.name](truth[order][clustered_mask], labels[clustered_mask])


def run_suite(data_directory):
    if data_directory is None:
        print("This suite needs --data.")
        return
    job_planning.MIN_JOB_BYTES = 1  # so that each small file is a job
    print_header("sets", "order", "one process", "two workers")
    with connect_client(RunOptions(workers=2)) as client, tempfile.TemporaryDirectory() as directory:
        for family in METRIC_BY_FAMILY:
            paths = sorted((data_directory / family).glob("*.log" if family == "logs" else "*.parquet"))
            for is_sorted in (False, True):
                means = np.mean(
                    [list(score_dataset(path, is_sorted, client, Path(directory))) for path in paths], axis=0
                )
                print_row(family, "sorted by label" if is_sorted else "as given", *means.tolist())
