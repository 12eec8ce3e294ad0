"""The summary that COBWEB gives a snapshot."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from stream_cluster.core.points import Summary
from stream_cluster.online.cobweb.concepts import ConceptDescriber

MAX_REPORTED_CONCEPTS = 100


@dataclass(frozen=True)
class CobwebSummary(Summary):
    """A summary whose micro-clusters are the leaves, with the tree for reports."""

    concept_describer: ConceptDescriber = field(kw_only=True)
    id_offset: int = field(default=0, kw_only=True)

    def shift_ids(self, offset: int) -> Self:
        return replace(super().shift_ids(offset), id_offset=self.id_offset + offset)

    @property
    def details(self) -> dict[str, Any]:
        concepts = self.concept_describer.describe_tree(MAX_REPORTED_CONCEPTS)
        for concept in concepts:
            concept["id"] += self.id_offset
            if concept["parent"] is not None:
                concept["parent"] += self.id_offset
        return {"concept_tree": concepts}
