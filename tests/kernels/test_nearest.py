"""The nearest-center searches, against SciPy and against each other."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from stream_cluster.kernels.nearest import find_nearest_centers


@given(
    st.integers(1, 70),
    st.integers(1, 9),
    st.integers(1, 11),
    st.sampled_from([0, 1e9]),
    st.sampled_from([1, 1e-30, 1e30]),
)
def test_nearest_centers_match_cdist(point_count, dimension_count, k, shift, scale):
    rng = np.random.default_rng(point_count)
    points = (rng.normal(size=(point_count, dimension_count)) + shift) * scale
    centers = (rng.normal(size=(k, dimension_count)) + shift) * scale
    indices, squared_distances = find_nearest_centers(points, centers)
    assert indices.tolist() == cdist(points, centers).argmin(axis=1).tolist()
    assert np.sqrt(squared_distances) / scale == pytest.approx(
        cdist(points, centers).min(axis=1) / scale, abs=1e-5
    )


@pytest.mark.parametrize(("metric", "scipy_metric"), [("manhattan", "cityblock"), ("cosine", "cosine")])
def test_nearest_centers_match_cdist_for_other_metrics(metric, scipy_metric):
    points, centers = np.split(np.random.default_rng(0).normal(size=(110, 5)) * 300, [100])
    indices, distances = find_nearest_centers(points, centers, metric)
    assert indices.tolist() == cdist(points, centers, scipy_metric).argmin(axis=1).tolist()
    assert distances == pytest.approx(cdist(points, centers, scipy_metric).min(axis=1), rel=1e-5)


@pytest.mark.parametrize(
    "layout", ["blobs", "grid", "identical", "heavy tails", "gaussian", "far outlier", "sparse", "binary"]
)
@pytest.mark.parametrize("dimension_count", [1, 2, 11, 70])
def test_pruned_searches_match_brute_force_on_small_batches(layout, dimension_count):
    rng = np.random.default_rng(dimension_count)
    size = (6000, dimension_count)
    blobs = rng.uniform(-30, 30, (9, dimension_count))[rng.integers(9, size=6000)] + rng.normal(size=size)
    points = {
        "blobs": blobs + 1e9,
        "grid": rng.integers(40, size=size) / 1.0,  # ties everywhere
        "identical": np.ones(size),
        "heavy tails": rng.standard_cauchy(size),
        "gaussian": rng.normal(size=size),
        "far outlier": np.where(np.arange(6000)[:, None] % 997, blobs, 1e17),
        "sparse": (rng.random(size) < 0.1) * (blobs + 1e5 * (np.arange(dimension_count) == 0)),
        "binary": (rng.random(size) < 0.05) / 3,
    }[layout]
    centers = points[:701]
    points = points[701:]
    indices, squared_distances = find_nearest_centers(points, centers)
    batch_results = [find_nearest_centers(batch, centers) for batch in np.array_split(points, 7)]
    assert indices.tolist() == np.concatenate([batch[0] for batch in batch_results]).tolist()
    assert squared_distances.tolist() == np.concatenate([batch[1] for batch in batch_results]).tolist()


@pytest.mark.parametrize(("metric", "power"), [("euclidean", 2), ("manhattan", 1)])
@pytest.mark.parametrize("center_count", [1, 3])
def test_distances_to_coincident_centers_survive_outside_float32_range(metric, power, center_count):
    points = np.array([[0], [1e-60], [2], [1e60]])
    _, distances = find_nearest_centers(points, np.zeros((center_count, 1)), metric)
    np.testing.assert_allclose(distances, points[:, 0] ** power)
