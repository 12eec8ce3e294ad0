"""The contracts by which a kind follows its clusters under a half-life: `ClusterTracker` and `DriftModel`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stream_cluster.core.arrays import Bools, Floats, Ints, Matrix
from stream_cluster.core.points import Partition, Points
from stream_cluster.core.schema import stored
from stream_cluster.kinds.recluster import Reclusterer, ReclusterResult, SnapshotInput
from stream_cluster.settings import ModelConfig

type PartitionLabeler = Callable[[], tuple[Ints, Floats]]
"""Returns the stable ids and the scores that the latest snapshot's partition gives to a batch of points."""


@stored("tracked_labels")
class TrackedLabels(NamedTuple):
    ids: Ints
    """Stable ids, or -1 for noise."""
    scores: Floats
    novel_mask: Bools
    """Noise, and records that fit their cluster too poorly to be evidence that it continues."""


@stored("cluster_tracker")
@dataclass
class ClusterTracker[P: Points = Any]:
    """Labels the records between two snapshots. In this class the clusters do not move."""

    novel_fraction: float = field(default=1.0, kw_only=True)
    """The fraction of the snapshot's own records that are novel: the baseline for later ones."""

    @property
    def is_outdated(self) -> bool:
        """Whether the clusters have changed in a way that only a snapshot can resolve."""
        return False

    def track_points(self, points: P, label_points: PartitionLabeler, learn: bool) -> TrackedLabels:
        """Label `points`. With `learn`, update the clusters after each, whatever the batch boundaries."""
        ids, scores = label_points()
        return TrackedLabels(ids, scores, ids < 0)


@dataclass
class DriftModel[P: Points = Any]:
    """The steps of one snapshot that depend on how the records were labeled when they arrived."""

    config: ModelConfig
    full_input: SnapshotInput[P]
    """Has the whole sample, including the records that have expired."""
    live_rows: Ints
    """The indices of the sampled records that have not."""
    arrival_ids: Ints
    """The stable id of each record of `full_input`, or -1 if it was novel."""
    previous_tracker: ClusterTracker | None

    @property
    def is_selection_free(self) -> bool:
        """Whether the user has left the partition to the automatic selection, so that it may be revised."""
        config = self.config
        is_automatic = (
            config.recluster == config.granularity == "auto" and config.linkage == ModelConfig.linkage
        )
        return is_automatic and not (config.k or config.known)

    def compensate_movement(self, live_input: SnapshotInput[P]) -> tuple[SnapshotInput[P], SnapshotInput[P]]:
        """Move each record to where its cluster is now. Return the input to describe, and that to cluster."""
        return live_input, live_input

    def get_movement_coordinates(self) -> Matrix | None:
        """Return `full_input` in coordinates in which `moved` events are meaningful, if there are any."""
        return None

    def get_warm_start(self, previous_partition: Partition) -> Partition:
        """Return the value of `Reclusterer.previous_partition`."""
        return previous_partition

    def revise_result(self, result: ReclusterResult, reclusterer: Reclusterer[P]) -> ReclusterResult:
        """Correct the selected partition by what the order of the records shows."""
        return result

    def create_tracker(
        self, partition: Partition, cluster_input: SnapshotInput[P], labels: Ints, ids: dict[int, int]
    ) -> ClusterTracker:
        """`labels` has the cluster index of each live record, and `ids` the stable id of each index."""
        return ClusterTracker()
