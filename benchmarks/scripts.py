"""Typical user scripts: `python scripts.py NAME FILE LIMIT OPTIONS` calls `run_NAME` on LIMIT records.

OPTIONS is a JSON object. The baselines learn in one pass and are given k. They produce no snapshot,
description or label.
"""

import json
import sys
from itertools import islice


def read_batches(path, limit, batch_size=16384):
    import pyarrow.dataset as ds

    file_format = {"jsonl": "json", "arrow": "ipc"}.get(extension := path.split(".")[-1], extension)
    for batch in ds.dataset(path, format=file_format).to_batches(batch_size=batch_size, use_threads=False):
        if limit <= 0:
            return
        yield batch[:limit]
        limit -= len(batch)


def read_records(path, limit):
    if path.endswith(".log"):
        return islice(open(path), limit)  # noqa: PTH123
    return (record for batch in read_batches(path, limit, 1024) for record in batch.to_pylist())


def read_matrices(path, limit):
    import numpy as np
    from sklearn.preprocessing import OneHotEncoder

    encoder = None
    for batch in read_batches(path, limit):
        columns = [column.to_numpy(zero_copy_only=False) for column in batch.columns]
        numeric_columns = [column for column in columns if column.dtype != object]
        if nominal_columns := [column for column in columns if column.dtype == object]:
            nominal_columns = np.column_stack(nominal_columns)
            encoder = encoder or OneHotEncoder(sparse_output=False, handle_unknown="ignore").fit(
                nominal_columns
            )
            numeric_columns.append(encoder.transform(nominal_columns))
        yield np.column_stack(numeric_columns).astype(np.float32)


def run_minibatch(path, limit, k):
    from sklearn.cluster import MiniBatchKMeans

    model = MiniBatchKMeans(k, compute_labels=False, n_init=1)
    for matrix in read_matrices(path, limit):
        model.partial_fit(matrix)


def run_birch(path, limit, k):
    """Fit Birch without its global clustering, at a threshold that suits blobs of unit deviation."""
    from sklearn.cluster import Birch

    model = None
    for matrix in read_matrices(path, limit):
        model = model or Birch(threshold=matrix.shape[1] ** 0.5, n_clusters=None, compute_labels=False)
        model.partial_fit(matrix)


def run_river(path, limit, k):
    from river.cluster import KMeans

    model = KMeans(k, seed=0)
    for record in read_records(path, limit):
        model.learn_one({n: v for n, v in record.items() if not isinstance(v, str)})


def run_cobweb(path, limit, k):
    from concept_formation.cobweb3 import Cobweb3Tree

    tree = Cobweb3Tree()
    for record in read_records(path, limit):
        tree.ifit(record)


def run_drain(path, limit, k=None):
    import drain3

    miner = drain3.TemplateMiner()
    for line in read_records(path, limit):
        miner.add_log_message(line)


def run_hashing(path, limit, k):
    from sklearn.cluster import MiniBatchKMeans
    from sklearn.feature_extraction.text import HashingVectorizer

    model = MiniBatchKMeans(k, compute_labels=False, n_init=1)
    vectorizer = HashingVectorizer(n_features=2**16)
    for batch in read_batches(path, limit, 4096):
        model.partial_fit(vectorizer.transform(batch["text"].to_pylist()))


def run_by_record(path, limit, **options):
    import stream_cluster as sc

    list(sc.Pipeline(**options).run(read_records(path, limit)))


def run_by_batch(path, limit, **options):
    import stream_cluster as sc

    list(sc.Pipeline(**options).run(path if path.endswith(".log") else read_batches(path, limit, 65536)))


if __name__ == "__main__":
    globals()[f"run_{sys.argv[1]}"](sys.argv[2], int(sys.argv[3]), **json.loads(sys.argv[4]))
