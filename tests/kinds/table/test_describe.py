"""Cluster profiles, against NumPy's statistics of the labeled rows."""

import json

import numpy as np
import pyarrow as pa
import pytest

import stream_cluster as sc
from tests.samples import generate_three_blobs


def get_entry(cluster, column_name):
    return next(entry for entry in cluster.profile if entry["column"] == column_name)


def test_profile_of_heavy_tailed_column_has_true_medians_and_means():
    table, _ = generate_three_blobs(900)
    amounts = np.random.default_rng(0).lognormal(5, 2.5, 900)
    result = sc.cluster(table.append_column("amount", [amounts]))
    assert result.k == 3
    for cluster in result.clusters:
        members = amounts[result.labels == cluster.id]
        entry = get_entry(cluster, "amount")
        actual = [entry[name] for name in ("mean", "median", "deviation", "overall", "overall_median")]
        expected = [members.mean(), np.median(members), members.std(), amounts.mean(), np.median(amounts)]
        assert actual == pytest.approx(expected)
        assert abs(entry["standing"]) < 0.3


def test_overall_mean_counts_records_outside_the_sample():
    table, _ = generate_three_blobs(6000)
    amounts = np.random.default_rng(0).lognormal(5, 2.5, 6000)
    result = sc.cluster(table.append_column("amount", [amounts]), sample=300)
    assert get_entry(result.clusters[0], "amount")["overall"] == pytest.approx(amounts.mean(), rel=1e-3)


@pytest.mark.parametrize("values", [["a", "b", None], [4.5, 4.5, None]], ids=["nominal", "numeric"])
def test_missing_column_is_described_as_left_blank(values):
    table, truth = generate_three_blobs()
    result = sc.cluster(table.append_column("answer", [[values[group] for group in truth]]))
    (cluster,) = (cluster for cluster in result.clusters if "left blank" in cluster.description)
    assert "answer left blank (100%)" in cluster.description
    assert cluster.centre["answer"] is None
    assert set(truth[result.labels == cluster.id]) == {2}
    json.dumps(result.to_dict(), allow_nan=False)


def test_flag_is_a_category_and_zero_has_no_rounding_error():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=400)
    columns = {
        "age": rng.normal(25 + 45 * groups, 3),
        "retired": groups,
        "pension": groups * rng.normal(0.7, 0.1, 400),
    }
    result = sc.cluster(pa.table(columns))
    young = min(result.clusters, key=lambda cluster: cluster.centre["age"])
    assert result.k == 2
    assert (young.centre["retired"], young.centre["pension"]) == (0, 0)
    assert "retired = 0 (100%)" in young.description and "pension ≈ 0 (low)" in young.description
