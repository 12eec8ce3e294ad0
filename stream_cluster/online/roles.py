"""The values of a model's `role` argument, which says who reads its output."""

from stream_cluster.settings import ModelConfig

STANDALONE = "standalone"
"""Used from Python: the model encodes its own input and computes its own partition."""
SUMMARY = "summary"
"""In a pipeline whose snapshots recluster: the model only maintains micro-clusters."""
PARTITION = "partition"
"""In a pipeline whose snapshots report the model's partition."""
ON_ARRIVAL = "on_arrival"
"""Like `PARTITION`, with frequent updates of the partition, since records are labeled as they arrive."""
ROLES = (STANDALONE, SUMMARY, PARTITION, ON_ARRIVAL)


def resolve_role(config: ModelConfig) -> str:
    if not config.uses_model_partition:
        return SUMMARY
    return ON_ARRIVAL if config.on_arrival else PARTITION
