"""Descriptions of concepts in the user's units, and the tree as JSON values, text and DOT."""

import heapq
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Floats
from stream_cluster.online.cobweb.attributes import AttributeLayout
from stream_cluster.online.cobweb.nodes import (
    ID,
    MEAN,
    MIN_VARIANCE,
    PARENT,
    SCORE,
    SIZE,
    VALUE_WEIGHT,
    WEIGHT,
    ConceptTree,
)

MAX_LISTED_TRAITS = 6
MAX_DESCRIPTION_TRAITS = 3
MAX_INDENT_LEVELS = 40


@dataclass(frozen=True)
class ConceptDescriber:
    """A read-only view of a tree. `decay_factor` converts stored weights to current ones."""

    concept_tree: ConceptTree
    attribute_layout: AttributeLayout
    decay_factor: float

    def get_path(self, node: int) -> list[int]:
        """Return the nodes from the root to `node`."""
        path = []
        while node:
            path.append(node)
            node = int(self.concept_tree.links[node, PARENT])
        return path[::-1]

    def infer_value(self, path: list[int], name: str) -> Any:
        """Return the mode or mean of the attribute `name` in the deepest concept of `path` that has it."""
        tree = self.concept_tree
        layout = self.attribute_layout
        categories = [j for j, (column, _) in enumerate(layout.categories) if column == name]
        for node in reversed(path):
            if (counts := tree.category_counts[node, categories]).any():
                value = layout.categories[categories[counts.argmax()]][1]
                return {"true": True, "false": False}.get(value, value)
            if (
                name in layout.numeric_names
                and tree.moments[node, VALUE_WEIGHT, j := layout.numeric_names.index(name)]
            ):
                return float(layout.origins[j] + layout.scales[j] * tree.moments[node, MEAN, j])
        return None

    def describe_concept(self, node: int, max_count: int | None = None) -> dict[str, Any]:
        """Return a concept's statistics, with the traits that best distinguish it from its parent first."""
        tree = self.concept_tree
        parent = int(tree.links[node, PARENT])
        children = tree.get_children(node)
        weight = float(tree.totals[node, WEIGHT])
        gain = tree.totals[children, SCORE].sum() - tree.totals[node, SCORE]
        trait_scores = self._score_traits(node, parent or node)
        order = [
            j
            for j in np.argsort(-trait_scores.round(9), kind="stable")[:max_count].tolist()
            if trait_scores[j] > -np.inf
        ]
        traits = [self._describe_trait(node, j) for j in order]
        return {
            "id": int(tree.links[node, ID]),
            "parent": int(tree.links[parent, ID]) if parent else None,
            "size": int(tree.links[node, SIZE]),
            "weight": weight * self.decay_factor,
            "children": len(children),
            "utility": float(gain / weight / len(children)) if children else None,
            "description": ", ".join(map(_format_trait, traits[:MAX_DESCRIPTION_TRAITS]))
            if parent
            else "all records",
            "traits": traits,
        }

    def describe_tree(self, max_count: int | None) -> list[dict[str, Any]]:
        """Return the `max_count` heaviest concepts in preorder. The list is flat, as JSON parsers limit
        depth.
        """
        tree = self.concept_tree
        rank_by_node: dict[int, int] = {}
        heap = [(0.0, 0, tree.root)] if tree.root else []
        while heap and (max_count is None or len(rank_by_node) < max_count):
            node = heapq.heappop(heap)[2]
            rank_by_node[node] = len(rank_by_node)
            for child in tree.get_children(node):
                heapq.heappush(heap, (-tree.totals[child, WEIGHT], tree.links[child, ID], child))
        concepts = []
        stack = [(tree.root, 0)] if rank_by_node else []
        while stack:
            node, depth = stack.pop()
            concepts.append(self.describe_concept(node, MAX_LISTED_TRAITS) | {"depth": depth})
            selected_children = sorted(
                rank_by_node.keys() & tree.get_children(node), key=rank_by_node.__getitem__, reverse=True
            )
            stack += [(child, depth + 1) for child in selected_children]
        return concepts

    def _score_traits(self, node: int, parent: int) -> Floats:
        """Score each category, then each numeric attribute, against `parent`; -inf where absent."""
        tree = self.concept_tree
        probabilities, parent_probabilities = (
            tree.category_counts[row] / tree.totals[row, WEIGHT] for row in (node, parent)
        )
        nominal_scores = np.where(
            probabilities > 0,
            probabilities * (probabilities - parent_probabilities) + 1e-6 * probabilities,
            -np.inf,
        )
        value_weight, mean, _ = tree.moments[node]
        parent_weight, parent_mean, scatter = tree.moments[parent]
        standardized_difference = np.abs(mean - parent_mean) / np.sqrt(
            scatter / np.maximum(parent_weight, 1e-300) + tree.acuity[MIN_VARIANCE]
        )
        return np.append(
            nominal_scores,
            np.where(value_weight > 0, standardized_difference / (1 + standardized_difference), -np.inf),
        )

    def _describe_trait(self, node: int, trait_index: int) -> dict[str, Any]:
        tree = self.concept_tree
        layout = self.attribute_layout
        if trait_index < len(layout.categories):
            count = tree.category_counts[node, trait_index]
            (name, value) = layout.categories[trait_index]
            return {
                "attribute": name,
                "value": value,
                "predictability": float(count / tree.totals[node, WEIGHT]),
                "predictiveness": float(count / tree.category_counts[tree.root, trait_index]),
            }
        j = trait_index - len(layout.categories)
        value_weight, mean, scatter = tree.moments[node, :, j].tolist()
        return {
            "attribute": layout.numeric_names[j],
            "mean": float(layout.origins[j] + layout.scales[j] * mean),
            "deviation": float(layout.scales[j] * math.sqrt(scatter / value_weight)),
        }


def format_tree_text(concepts: list[dict[str, Any]]) -> str:
    return "\n".join(
        "  " * min(concept["depth"], MAX_INDENT_LEVELS) + _format_concept(concept) for concept in concepts
    )


def format_tree_dot(concepts: list[dict[str, Any]]) -> str:
    lines = ["digraph cobweb {", "  rankdir=LR;", "  node [shape=box];"]
    for concept in concepts:
        label = _format_concept(concept).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        lines.append(f'  {concept["id"]} [label="{label}"];')
        if concept["parent"] is not None:
            lines.append(f"  {concept['parent']} -> {concept['id']};")
    return "\n".join([*lines, "}"])


def _format_concept(concept: dict[str, Any]) -> str:
    line = f"#{concept['id']} ({concept['size']:,}) {concept['description']}"
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def _format_trait(trait: dict[str, Any]) -> str:
    if "value" in trait:
        return f"{trait['attribute']} = {trait['value']} ({trait['predictability']:.0%})"
    return f"{trait['attribute']} ≈ {trait['mean']:.4g} ± {trait['deviation']:.2g}"
