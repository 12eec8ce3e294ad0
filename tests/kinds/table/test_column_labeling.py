import numpy as np
import pyarrow as pa
import pytest
from sklearn.datasets import make_blobs, make_moons

import stream_cluster as sc
from stream_cluster.kinds.table import column_labeling


@pytest.mark.parametrize(
    "points",
    [make_moons(600, noise=0.2, random_state=0)[0], make_blobs(600, 11, random_state=0)[0] + 1e6],
    ids=["overlapping", "separated"],
)
def test_large_batch_gets_the_labels_and_scores_of_small_ones(points, monkeypatch):
    partition = sc.cluster(points, k=3, recluster="ward").partition
    rng = np.random.default_rng(0)
    queries = np.vstack([points, points + rng.normal(size=points.shape), points[:77] + 50])
    queries[[600, 601, 602], 0] = [np.nan, np.inf, 1e300]
    columns = {f"x{j}": pa.array(column) for j, column in enumerate(queries.T)}
    parsed = partition.transform.encoding.parse_columns(columns, len(queries))
    expected_clusters, expected_scores = partition.assign_points(parsed, None)

    monkeypatch.setattr(column_labeling, "MIN_BATCH_RECORDS", 1000)
    assert column_labeling.can_label_columns(parsed, partition.transform.encoding, partition.classifier)
    clusters, scores = partition.assign_points(parsed, None)
    assert clusters.tolist() == expected_clusters.tolist()
    assert scores.tolist() == expected_scores.tolist()
