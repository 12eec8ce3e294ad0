"""Small inputs with an unambiguous clustering."""

import numpy as np
import pyarrow as pa


def generate_three_blobs(count=600, seed=0):
    """Return a table of x and y, and each row's blob. The equal-sized blobs are 20 deviations apart."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.arange(count) % 3)
    points = np.array([[0, 0], [20, 0], [0, 20]])[truth] + rng.standard_normal((count, 2))
    return pa.table({"x": points[:, 0], "y": points[:, 1]}), truth
