"""The budget of micro-clusters: its default in a pipeline, and how much of it an overflow retains."""

from stream_cluster.core.validation import MAX_MICRO_CLUSTERS, parse_argument, parse_table_size
from stream_cluster.errors import SettingsError
from stream_cluster.option_values import KRange
from stream_cluster.settings import ModelConfig

DEFAULT_PIPELINE_BUDGET = 1500
"""The default of `--budget`, unless 4 micro-clusters per requested cluster are more."""


def compute_retained_count(budget: int, k: KRange | None) -> int:
    """Return the rows left after an overflow: three quarters of `budget`, or more if `k` needs them."""
    return max(budget - budget // 4, min(k.high if k else 1, budget))


def resolve_budget(config: ModelConfig) -> int:
    if config.budget and config.k and config.budget < config.k.low:
        raise SettingsError(f"--budget {config.budget} is too few micro-clusters for -k {config.k.low}")
    default_budget = max(DEFAULT_PIPELINE_BUDGET, 4 * config.k.high if config.k else 0)
    return parse_argument(
        "--budget", config.budget or min(default_budget, MAX_MICRO_CLUSTERS), parse_table_size
    )
