"""Transforms that reduce every metric to a sum of squared or absolute differences."""

import numpy as np

from stream_cluster.core.arrays import Floats, Matrix


def normalize_rows(points: Matrix) -> Matrix:
    """Return the rows scaled to unit norm. A zero row stays zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", points, points, dtype=np.float64))
    return np.asarray(points / np.where(norms > 0, norms, 1)[:, None], points.dtype)


def embed_for_metric(points: Matrix, metric: str) -> Matrix:
    """Return points whose squared distance is 1 - cos if `metric` is "cosine", else `points` itself."""
    return normalize_rows(points) * points.dtype.type(0.5**0.5) if metric == "cosine" else points


def estimate_median(points: Matrix) -> Floats:
    """Return the coordinate-wise median of evenly spaced rows: a cheap origin that is robust to outliers."""
    sample = np.sort(points[:: max(1, len(points) // 32)], axis=0)
    return np.array(sample[len(sample) // 2], np.float64)
