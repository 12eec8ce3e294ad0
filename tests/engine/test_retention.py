"""The selection steps of record eviction, against full sorts and copies."""

import numpy as np
import pyarrow as pa
import pytest

from stream_cluster.engine.stores.retention import (
    RANK_BITS,
    find_group_minima,
    find_score_threshold,
    take_records,
)


@pytest.mark.parametrize("decimals", [0, 2, 12])
def test_score_threshold_equals_that_of_a_full_sort(decimals):
    rng = np.random.default_rng(decimals)
    scores = np.concatenate([rng.uniform(-2, 0, 50), rng.lognormal(0, 4, 250)]).round(decimals)
    sizes = rng.integers(1, 5, len(scores))
    order = np.argsort(scores)
    expected = np.repeat(scores[order], sizes[order]).tolist()
    assert [find_score_threshold(scores, sizes, max_bytes) for max_bytes in range(sizes.sum())] == expected


def test_group_minimum_is_the_first_lowest_rank():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 200, 1000) << 32
    ranks = rng.choice([0, 1, 500, (1 << RANK_BITS) - 1], len(groups))
    expected = [min(np.flatnonzero(groups == group), key=ranks.__getitem__) for group in np.unique(groups)]
    assert sorted(find_group_minima(groups, ranks)) == sorted(expected)


@pytest.mark.parametrize("indices", [[], [0], [5], [0, 1, 2], [2, 3, 5], [0, 1, 2, 3, 4, 5]])
def test_take_records_equals_take_of_the_concatenation(indices):
    records = pa.record_batch({"text": list("abcdef")})
    batches = [records[:3], records[3:3], records[3:4], records[4:]]
    indices = np.array(indices, np.int64)
    assert take_records(batches, indices).equals(records.take(indices))
