"""The example lines of templates: batches with each line's template id and stream row."""

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Ints
from stream_cluster.core.points import find_sorted_indices

MAX_EXAMPLES_PER_TEMPLATE = 16

NO_EXAMPLES = pa.record_batch(
    {"id": np.empty(0, np.int64), "row": np.empty(0, np.int64), "line": pa.array([], pa.large_binary())}
)


def select_examples(batches: list[pa.RecordBatch], ids: Ints, aliases: Ints) -> pa.RecordBatch:
    """Return the first `MAX_EXAMPLES_PER_TEMPLATE` examples of each template in the sorted `ids`."""
    examples = pa.concat_batches(batches)
    merged_ids, target_ids = aliases[np.argsort(aliases[:, 0])].T
    example_ids = examples["id"].to_numpy()
    alias_indices = find_sorted_indices(merged_ids, example_ids)
    example_ids = np.where(alias_indices >= 0, np.append(target_ids, -1)[alias_indices], example_ids)
    order = np.argsort(example_ids, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(example_ids[order], example_ids[order])
    selected_indices = np.sort(
        order[(ranks < MAX_EXAMPLES_PER_TEMPLATE) & (find_sorted_indices(ids, example_ids[order]) >= 0)]
    )
    return examples.set_column(0, "id", pa.array(example_ids)).take(selected_indices)
