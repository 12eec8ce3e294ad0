import numpy as np
import pytest
from scipy.stats import skew

from stream_cluster.tabular.compression import fit_compression

RNG = np.random.default_rng(0)


def fit_column(values, weights=None):
    weights = np.ones(len(values)) if weights is None else weights
    return fit_compression(values[:, None], weights, np.array([0]), 1.0, has_common_unit=False)


@pytest.mark.parametrize("transform", [lambda x: x, lambda x: 1e6 - x, lambda x: x * 1e-9])
def test_log_normal_column_becomes_nearly_symmetric(transform):
    values = transform(RNG.lognormal(3, 1.2, 2000))
    compressed = fit_column(values).compress_vectors(values[:, None])[:, 0]
    assert abs(skew(compressed)) < 0.7 < 3 < abs(skew(values))
    assert (np.argsort(compressed) == np.argsort(values)).all()


@pytest.mark.parametrize(
    "values",
    [
        RNG.normal(size=2000),
        RNG.random(2000),
        np.append(RNG.normal(size=1900), RNG.normal(50, 1, 100)),
        np.append(np.zeros(1500), RNG.normal(100, 10, 500)),
        (RNG.random(2000) < 0.05).astype(float),
    ],
    ids=["gaussian", "uniform", "distant_group", "mostly_zero", "rare_flag"],
)
def test_column_without_a_long_tail_is_not_compressed(values):
    assert fit_column(values) is None


def test_weights_count_as_copies():
    values = RNG.lognormal(0, 1.5, 500)
    weights = RNG.integers(1, 4, 500)
    actual = fit_column(values, weights.astype(float))
    np.testing.assert_allclose(np.ravel(actual), np.ravel(fit_column(np.repeat(values, weights))))
