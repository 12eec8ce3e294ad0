"""Nesting, sizes and the choice of a snapshot's layers."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

import stream_cluster as sc
from stream_cluster.errors import SettingsError
from stream_cluster.kinds.recluster import Hierarchy, ReclusterResult
from stream_cluster.kinds.table.recluster import TableReclusterer
from stream_cluster.snapshot.layers import LayerTree, format_layers
from stream_cluster.state.overrides import ClusterOverrides


def assert_nested(layers, total):
    assert {sum(cluster["size"] for cluster in layer["clusters"]) for layer in layers} == {total}
    assert {cluster["parent"] for cluster in layers[0]["clusters"]} == {None}
    for coarse, fine in pairwise(layers):
        for parent in coarse["clusters"]:
            children = [cluster for cluster in fine["clusters"] if cluster["parent"] == parent["id"]]
            assert children
            assert sum(child["size"] for child in children) == parent["size"]


@pytest.mark.parametrize("seed", range(20))
def test_inconsistent_layers_are_nested_exactly(seed):
    rng = np.random.default_rng(seed)
    layers = [rng.integers(-1, count, 60) for count in (2, 4, 8, 20, 40)]
    clusters = [{"id": n, "size": int(rng.integers(1, 999)), "description": f"c{n}"} for n in range(10)]
    tree = LayerTree.from_labels(layers, 2, layers[2], range(10), lambda layers: [{} for _ in layers])
    formatted = format_layers(tree, clusters)
    assert len(formatted) > 2
    assert_nested(formatted, sum(cluster["size"] for cluster in clusters))
    assert all(cluster["description"] for layer in formatted for cluster in layer["clusters"])


@pytest.fixture
def cluster_table(monkeypatch):
    """Return a function that clusters 8 groups on a line, with layers of 2, 4 and 8 clusters."""

    def propose_partition(self):
        ranks = np.argsort(np.argsort(self.points[:, 0]))
        layers = [ranks * k // len(ranks) for k in (2, 4, 8)]
        hierarchy = Hierarchy.from_point_labels(self, layers, 1)
        return ReclusterResult(self.finalize_partition(layers[1]), "fixed", "Fixed.", hierarchy=hierarchy)

    monkeypatch.setattr(TableReclusterer, "propose_partition", propose_partition)
    table = pa.table({"x": np.random.default_rng(0).normal(np.arange(400) % 8 * 100)})
    return lambda **options: list(sc.Pipeline(**options).run(table))[-1]


@pytest.mark.parametrize(
    ("options", "expected_k"),
    [
        ({}, 4),
        ({"granularity": "coarse"}, 2),
        ({"granularity": "fine"}, 8),
        ({"granularity": "fine", "k": "2..7"}, 4),
    ],
)
def test_granularity_selects_the_reported_layer(cluster_table, options, expected_k):
    snapshot = cluster_table(**options)
    layers = snapshot.to_dict()["layers"]
    assert snapshot.k == expected_k
    assert [(layer.k, layer.reported) for layer in layers] == [(k, k == expected_k) for k in (2, 4, 8)]
    assert len({cluster.description for cluster in layers[2].clusters}) == 8
    assert_nested(layers, 400)


def test_layers_follow_merges(cluster_table):
    snapshot = ClusterOverrides().merge_clusters(3, [0, 1]).apply_to_snapshot(cluster_table())
    assert [layer.k for layer in snapshot.layers][1:] == [2, 8]
    assert [cluster.cluster for cluster in snapshot.layers[2].clusters].count(3) == 6
    assert_nested(snapshot.layers, 400)


@pytest.mark.parametrize("options", [{"k": 3}, {"recluster": "kmeans"}, {"kind": "logs"}])
def test_granularity_without_layers_is_refused(options):
    with pytest.raises(SettingsError, match="granularity"):
        list(sc.Pipeline(granularity="fine", **options).run(pa.table({"message": ["disk is full"]})))
