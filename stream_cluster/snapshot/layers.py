"""The hierarchy of a snapshot: coarser and finer layers around the reported clusters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.labels import compute_group_modes
from stream_cluster.core.points import find_sorted_indices
from stream_cluster.core.schema import stored

type LayerDescriber = Callable[[list[Ints]], list[dict[int, str]]]
"""Given each layer's labels of the sample, returns each layer's descriptions by label."""


@stored("snapshot.layer_tree")
@dataclass(frozen=True)
class LayerTree:
    """Nested layers, coarse to fine. Each list has an entry for each layer, with a value for each node.

    It holds no sizes, since those of the reported clusters may be counted or merged later.
    """

    parents: list[Ints]
    """The index of the node's parent in the previous layer. All 0 in the first layer."""
    sampled_counts: list[Ints]
    descriptions: list[list[str]]
    reported_index: int
    cluster_ids: Ints
    """The sorted stable ids of the nodes of the reported layer."""

    @classmethod
    def from_labels(
        cls,
        layers: list[Ints],
        reported_index: int,
        stable_labels: Ints,
        cluster_ids: Sequence[int],
        describe_layers: LayerDescriber,
    ) -> LayerTree | None:
        """Nest the sample's `layers` exactly around the reported clusters. None if no other layer remains.

        A layer that equals its neighbor after nesting is dropped.
        """
        sorted_ids = np.sort(np.array(cluster_ids, np.int64))
        nodes = [find_sorted_indices(sorted_ids, stable_labels)]
        parents = [np.zeros(len(sorted_ids), np.int64)]
        for labels in reversed(layers[:reported_index]):
            groups = _group_nodes(nodes[0], len(parents[0]), labels)
            if (group_count := groups.max(initial=-1) + 1) < len(groups):
                nodes.insert(0, np.append(groups, -1)[nodes[0]])
                parents[:1] = [np.zeros(group_count, np.int64), groups]
        reported_depth = len(nodes) - 1
        for labels in layers[reported_index + 1 :]:
            child_nodes, child_parents = _split_nodes(nodes[-1], len(parents[-1]), labels)
            if len(child_parents) > len(parents[-1]):
                nodes.append(child_nodes)
                parents.append(child_parents)
        if len(nodes) == 1:
            return None
        texts = describe_layers(nodes[:reported_depth] + nodes[reported_depth + 1 :])
        texts.insert(reported_depth, {})
        node_counts = list(map(len, parents))
        return cls(
            parents,
            [np.bincount(n[n >= 0], minlength=count) for n, count in zip(nodes, node_counts, strict=True)],
            [[t.get(n, "") for n in range(count)] for t, count in zip(texts, node_counts, strict=True)],
            reported_depth,
            sorted_ids,
        )


def _group_nodes(nodes: Ints, node_count: int, labels: Ints) -> Ints:
    """Return each node's consecutive group: its records' most frequent label, or else one of its own."""
    modes = compute_group_modes(nodes, labels, node_count)
    return np.unique(np.where(modes >= 0, modes, -1 - np.arange(node_count)), return_inverse=True)[1]


def _split_nodes(nodes: Ints, node_count: int, labels: Ints) -> tuple[Ints, Ints]:
    """Return each record's child node, and each child's parent. Every node gets at least one child.

    A label becomes a child of the node that has most of its records. Its other records get -1.
    """
    label_count = int(labels.max(initial=-1)) + 1
    modes = compute_group_modes(labels, nodes, label_count)
    childless_nodes = np.setdiff1d(np.arange(node_count), modes)
    parents = np.append(modes[modes >= 0], childless_nodes)
    children = np.append(np.cumsum(modes >= 0) - 1, -1)[labels]
    children[(np.append(modes, -1)[labels] != nodes) | (nodes < 0)] = -1
    only_children = find_sorted_indices(childless_nodes, nodes)
    return np.where(
        only_children >= 0, len(parents) - len(childless_nodes) + only_children, children
    ), parents


def format_layers(tree: LayerTree | None, clusters: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return the JSON `layers` around the reported `clusters`, whose sizes every layer adds up to."""
    reported = [
        {"size": cluster["size"], "description": cluster["description"], "cluster": cluster["id"]}
        for cluster in clusters
    ]
    layers = [reported]
    if tree:
        index_by_id = {
            cluster_id: index
            for index, cluster in enumerate(clusters)
            for cluster_id in (*cluster.get("merged", ()), cluster["id"])
        }
        indices = np.array([index_by_id[cluster_id] for cluster_id in tree.cluster_ids.tolist()])
        layers = [
            *_format_coarser(tree, reported, indices),
            reported,
            *_format_finer(tree, reported, indices),
        ]
    return [
        {
            "k": len(nodes),
            "reported": nodes is reported,
            "clusters": [{"id": index, "parent": None} | node for index, node in enumerate(nodes)],
        }
        for nodes in layers
    ]


type _Nodes = list[dict[str, Any]]


def _format_coarser(tree: LayerTree, children: _Nodes, indices: Ints) -> list[_Nodes]:
    """Return the layers above `children`, and set each `parent`. `indices` maps tree nodes to `children`."""
    layers: list[_Nodes] = []
    child_nodes = np.unique(indices, return_index=True)[1]
    for depth in reversed(range(tree.reported_index)):
        parent_nodes = tree.parents[depth + 1][child_nodes]
        nodes, parents = np.unique(parent_nodes, return_inverse=True)
        sizes = np.bincount(parents, [child["size"] for child in children])
        order, ranks = _rank_by_size(sizes)
        layer = [
            {"size": int(sizes[index]), "description": tree.descriptions[depth][nodes[index]]}
            for index in order.tolist()
        ]
        for child, parent in zip(children, ranks[parents].tolist(), strict=True):
            child["parent"] = parent
            layer[parent]["description"] = layer[parent]["description"] or child["description"]
        layers.insert(0, layer)
        children = layer
        child_nodes = nodes[order]
    return layers


def _format_finer(tree: LayerTree, parent_layer: _Nodes, indices: Ints) -> list[_Nodes]:
    """Return the layers below `parent_layer`. Children divide its sizes by their sampled counts."""
    layers = []
    for depth in range(tree.reported_index + 1, len(tree.parents)):
        parents = indices[tree.parents[depth]]
        counts = np.maximum(tree.sampled_counts[depth], 1)
        parent_sizes = np.array([parent["size"] for parent in parent_layer])
        estimates = parent_sizes[parents] * counts / np.bincount(parents, counts)[parents]
        by_parent = np.argsort(parents, kind="stable")
        sizes = np.empty(len(parents))
        sizes[by_parent] = np.diff(np.rint(np.cumsum(estimates[by_parent])), prepend=0)
        order, indices = _rank_by_size(sizes)
        parent_layer = [
            {
                "parent": parent,
                "size": int(sizes[node]),
                "description": tree.descriptions[depth][node] or parent_layer[parent]["description"],
                "cluster": parent_layer[parent]["cluster"],
            }
            for node, parent in zip(order.tolist(), parents[order].tolist(), strict=True)
        ]
        layers.append(parent_layer)
    return layers


def _rank_by_size(sizes: Floats | Ints) -> tuple[Ints, Ints]:
    """Return the indices by descending size, and the rank of each index."""
    order = np.argsort(-sizes, kind="stable")
    return order, np.argsort(order)
