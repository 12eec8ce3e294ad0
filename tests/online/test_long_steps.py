"""Step doubling and the large nearest-center search."""

import numpy as np
import pytest

from stream_cluster.online.registry import create_model
from stream_cluster.settings import ModelConfig


@pytest.mark.parametrize("algorithm", ["kmeans", "agglomerative", "forel"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_long_steps_are_independent_of_batching(algorithm, metric):
    rng = np.random.default_rng(0)
    points = rng.uniform(-9, 9, (7, 4))[rng.integers(7, size=150_000)] + rng.normal(size=(150_000, 4))
    batch_model, chunked_model = (create_model(algorithm, ModelConfig(metric=metric)) for _ in range(2))
    batch_model.learn_many(points)
    for chunk in np.array_split(points, 101):
        chunked_model.learn_many(chunk)
    assert batch_model.summary().sizes.tolist() == chunked_model.summary().sizes.tolist()
    assert batch_model.summary().centres.tolist() == chunked_model.summary().centres.tolist()
