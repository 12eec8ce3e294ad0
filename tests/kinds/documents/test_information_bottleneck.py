"""The topic assignment kernel, against its formula in NumPy."""

import math

import numpy as np
import pytest

from stream_cluster.kinds.documents.information_bottleneck import find_nearest_topics
from stream_cluster.kinds.documents.sparse import CsrMatrix


def test_nearest_topic_maximizes_reference_gain():
    rng = np.random.default_rng(0)
    term_sums = np.zeros((30, 32), np.float32)
    term_sums[:, :20] = rng.exponential(size=(30, 20)) ** 3
    term_frequencies = rng.dirichlet(np.ones(30), 200).astype(np.float32)
    rows = CsrMatrix(
        np.arange(201) * 30, np.tile(np.arange(30, dtype=np.int32), 200), term_frequencies.ravel()
    )
    term_gains = (
        term_frequencies[:, :, None] * np.log2(1 + math.e * term_sums[:, :20] / term_frequencies[:, :, None])
    ).sum(axis=1)
    gains = term_gains - np.log2(1 + math.e * term_sums[:, :20].sum(axis=0))
    labels, _ = find_nearest_topics(rows, term_sums, term_sums.sum(axis=0), 20)
    assert gains[np.arange(200), labels] == pytest.approx(gains.max(axis=1), abs=0.002)
