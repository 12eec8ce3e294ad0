"""Users' names, merges and mutes. They apply to results and not to the model, so they can be undone."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from stream_cluster.core.schema import stored
from stream_cluster.errors import InputError
from stream_cluster.kinds.attributes import LEVELS
from stream_cluster.snapshot.result import AttributeDict, Snapshot

MAX_NAME_LENGTH = 200


@stored("state.cluster_overrides")
@dataclass(frozen=True)
class ClusterOverrides:
    names: dict[int, str] = field(default_factory=dict)
    merged: dict[int, int] = field(default_factory=dict)
    """Maps a merged id to the id that is displayed for it, which is never itself a key."""
    muted: tuple[int, ...] = ()

    def rename_cluster(self, cluster_id: int, name: str) -> ClusterOverrides:
        """An empty name removes the name."""
        if len(name) > MAX_NAME_LENGTH:
            raise InputError(f"a name may have {MAX_NAME_LENGTH} characters, got {len(name)}")
        if name != name.encode(errors="replace").decode():
            raise InputError(f"a name must be valid Unicode, got {name!a}")
        names = self.names | {self.resolve_cluster_id(cluster_id): name.strip()}
        return replace(self, names={cluster_id: name for cluster_id, name in names.items() if name})

    def merge_clusters(self, target_id: int, source_ids: Iterable[int]) -> ClusterOverrides:
        target_id = self.resolve_cluster_id(target_id)
        merged_ids = {self.resolve_cluster_id(source_id) for source_id in source_ids} - {target_id}
        merged = {
            source: target_id if target in merged_ids else target for source, target in self.merged.items()
        }
        return replace(self, merged=merged | dict.fromkeys(sorted(merged_ids), target_id))

    def unmerge_clusters(self, *cluster_ids: int) -> ClusterOverrides:
        """Undo every merge that has one of `cluster_ids` as its source or its target."""
        return replace(
            self,
            merged={
                source: target
                for source, target in self.merged.items()
                if {source, target}.isdisjoint(cluster_ids)
            },
        )

    def mute_clusters(self, cluster_ids: Iterable[int], muted: bool = True) -> ClusterOverrides:
        resolved_ids = set(map(self.resolve_cluster_id, cluster_ids))
        return replace(
            self,
            muted=tuple(sorted(set(self.muted) | resolved_ids if muted else set(self.muted) - resolved_ids)),
        )

    def resolve_cluster_id(self, cluster_id: int) -> int:
        return self.merged.get(cluster_id, cluster_id)

    def is_event_muted(self, event: AttributeDict) -> bool:
        return bool(event.clusters) and all(self.resolve_cluster_id(c) in self.muted for c in event.clusters)

    def apply_to_snapshot(self, snapshot: Snapshot) -> Snapshot:
        if self == ClusterOverrides():
            return snapshot
        groups: dict[int, list[AttributeDict]] = {}
        for cluster in snapshot.clusters:
            groups.setdefault(self.resolve_cluster_id(cluster.id), []).append(cluster)
        clusters = [self._combine_clusters(cluster_id, members) for cluster_id, members in groups.items()]
        details = snapshot.details
        if snapshot.ended:
            details = details | {"ended": [self._combine_clusters(c.id, [c]) for c in snapshot.ended]}
        return replace(snapshot, clusters=sorted(clusters, key=lambda c: (-c.size, c.id)), details=details)

    def apply_to_labels(self, labels: pa.RecordBatch) -> pa.RecordBatch:
        if not self.merged:
            return labels
        sources, targets = np.array(sorted(self.merged.items())).T
        clusters = labels["cluster"].fill_null(-1).to_numpy()
        indices = np.minimum(np.searchsorted(sources, clusters), len(sources) - 1)
        resolved = np.where(sources[indices] == clusters, targets[indices], clusters)
        null_mask = labels["cluster"].is_null().to_numpy(zero_copy_only=False)
        column_index = labels.schema.get_field_index("cluster")
        return labels.set_column(column_index, "cluster", pa.array(resolved, mask=null_mask))

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: bytes) -> ClusterOverrides:
        document = json.loads(text)
        return cls(
            {int(cluster): str(name) for cluster, name in dict(document["names"]).items()},
            {int(source): int(target) for source, target in dict(document["merged"]).items()},
            tuple(map(int, document["muted"])),
        )

    def _combine_clusters(self, cluster_id: int, members: list[AttributeDict]) -> AttributeDict:
        """Return the displayed cluster for the model's clusters in `members`, with its name and mute."""
        cluster = AttributeDict(
            next((member for member in members if member.id == cluster_id), members[0]), id=cluster_id
        )
        # A template may have absorbed older ones, whose names and mutes it inherits.
        absorbed_ids = sorted(
            {n for member in members for n in (member.id, *member.get("merged", ()))} - {cluster_id}
        )
        if absorbed_ids:
            cluster.update(
                size=sum(p.size for p in members), weight=sum(p.weight for p in members), merged=absorbed_ids
            )
        for field_name, aggregate in (
            ("first_seen", min),
            ("last_seen", max),
            ("first_time", min),
            ("last_time", max),
        ):
            if values := [member[field_name] for member in members if member.get(field_name) is not None]:
                cluster[field_name] = aggregate(values)
        if len(members) > 1 and all("timeline" in member for member in members):
            cluster["timeline"] = [
                sum(c) for c in zip(*(member.timeline for member in members), strict=False)
            ]
        for field_name in ("services", "facets") if len(members) > 1 else ():
            if totals := sum((Counter(member.get(field_name, {})) for member in members), Counter[str]()):
                cluster[field_name] = dict(totals.most_common())
        if len(members) > 1:
            cluster |= _combine_log_fields(sorted(members, key=lambda member: member.id != cluster_id))
        inherited_ids = [cluster_id, *(n for n in absorbed_ids if n not in self.merged)]
        if names := [self.names[n] for n in inherited_ids if n in self.names]:
            cluster["name"] = names[0]
        if any(n in self.muted for n in inherited_ids):
            cluster["muted"] = True
        return cluster


def _combine_log_fields(members: list[AttributeDict]) -> dict[str, Any]:
    """Return the worst level of `members`, and all their templates, exceptions and regular expressions."""
    fields: dict[str, Any] = {}
    level_counts = sum(
        (Counter(member.get("levels") or {member.get("level"): member.size}) for member in members),
        Counter[str | None](),
    )
    if levels := {level: level_counts[level] for level in LEVELS[1:] if level_counts[level]}:
        fields["level"] = next(reversed(levels))
        if len(levels) > 1:
            fields["levels"] = levels
    if all("template" in member for member in members):
        fields["templates"] = [
            text for member in members for text in member.get("templates", [member.template])
        ]
        fields["examples"] = [line for member in members for line in member.get("examples") or ()]
        fields["regex"] = "(?s)" + "|".join(member.regex.removeprefix("(?s)") for member in members)
    for name in ("exceptions", "estimated"):
        if values := [value for member in members for value in member.get(name, ())]:
            fields[name] = list(dict.fromkeys(values))
    return fields
