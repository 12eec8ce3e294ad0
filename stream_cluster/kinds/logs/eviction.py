"""Choose the templates to evict, and remember them, so that one that returns continues under its id."""

from functools import cached_property

import numpy as np

from stream_cluster.core.arrays import Floats, Ints, concatenate_tables, select_rows
from stream_cluster.core.schema import stored
from stream_cluster.kinds.attributes import LEVELS
from stream_cluster.kinds.logs.points import (
    FIRST_LEVEL_COLUMN,
    LAST_ROW_COLUMN,
    SIZE_COLUMN,
    TemplateStatistics,
)
from stream_cluster.kinds.logs.template_counts import create_empty_statistics

MAX_SPARED_FRACTION = 0.5
"""Errors are spared up to this fraction of the templates that remain, so that others can still be learned."""
MAX_EVICTED_TEMPLATES = 1 << 15
MAX_EVICTED_BUDGET_RATIO = 16
MAX_KEYS_PER_TEMPLATE = 4


def order_for_eviction(
    statistics: TemplateStatistics, weights: Floats, newest_index: Ints, budget: int
) -> Ints:
    """Return the indices by ascending weight, then least recent use; then errors, then `newest_index`."""
    integer_fields = statistics.integer_fields
    order = np.lexsort((integer_fields[:, LAST_ROW_COLUMN], weights))
    error_mask = integer_fields[order, FIRST_LEVEL_COLUMN + LEVELS.index("error") :].any(axis=1)
    error_mask &= np.cumsum(error_mask[::-1])[::-1] <= MAX_SPARED_FRACTION * budget
    return order[np.lexsort((error_mask, np.isin(order, newest_index)))]


@stored("logs.evicted_templates")
class EvictedTemplates:
    """The statistics of the latest evicted templates, by the hashes of their texts and signatures."""

    def __init__(self, budget: int) -> None:
        self.capacity = min(MAX_EVICTED_BUDGET_RATIO * budget, MAX_EVICTED_TEMPLATES)
        self.statistics = create_empty_statistics(0)
        self.key_index_pairs = np.empty((0, 2), np.int64)

    @cached_property
    def _index_by_key(self) -> dict[int, int]:
        return dict(zip(*self.key_index_pairs.T.tolist(), strict=True))

    def add_templates(self, statistics: TemplateStatistics, key_index_pairs: Ints) -> None:
        """`key_index_pairs` has shape (n, 2): a hash, and a row of `statistics`."""
        offset = len(self.statistics.integer_fields)
        start = max(offset + len(statistics.integer_fields) - self.capacity, 0)
        self.statistics = select_rows(concatenate_tables(self.statistics, statistics), slice(start, None))
        pairs = np.vstack([self.key_index_pairs, key_index_pairs + np.array([0, offset])]) - np.array(
            [0, start]
        )
        self.key_index_pairs = pairs[pairs[:, 1] >= 0][-MAX_KEYS_PER_TEMPLATE * self.capacity :]
        vars(self).pop("_index_by_key", None)

    def restore_template(self, key: int, target: TemplateStatistics, row: int) -> bool:
        """Move the statistics with `key` to `row` of `target`, and return whether there are any."""
        index = self._index_by_key.get(key)
        if index is None or not self.statistics.integer_fields[index, SIZE_COLUMN]:
            return False
        target.integer_fields[row] = self.statistics.integer_fields[index]
        target.float_fields[row] = self.statistics.float_fields[index]
        self.statistics.integer_fields[index, SIZE_COLUMN] = 0
        return True
