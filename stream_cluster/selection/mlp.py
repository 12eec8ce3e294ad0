"""Inference for the small multilayer perceptrons that score boundaries and candidates.

`python -m benchmarks.calibrate` trains them on generated data and writes the JSON weight files.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_cluster.core.arrays import Floats


class MultilayerPerceptron(NamedTuple):
    """ReLU network with one linear output. `layers` holds (weights, biases) pairs."""

    input_min: Floats
    input_max: Floats
    """Inputs are clipped to the training range, to prevent extrapolation."""
    layers: list[tuple[Floats, Floats]]

    def __call__(self, features: ArrayLike) -> Floats:
        values = np.minimum(np.maximum(features, self.input_min), self.input_max)
        for weights, biases in self.layers[:-1]:
            values = np.maximum(values @ weights + biases, 0)
        weights, biases = self.layers[-1]
        return (values @ weights + biases)[..., 0]


def get_weights_path(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.json")


@cache
def load_mlp(name: str, feature_names: tuple[str, ...]) -> MultilayerPerceptron:
    """Read the weights `name`, which must have been fitted to `feature_names`."""
    parameters = json.loads(get_weights_path(name).read_text())
    if tuple(parameters["features"]) != feature_names:
        raise RuntimeError(
            f"{name}.json was fitted to the features {parameters['features']}, not {list(feature_names)}: "
            "run python -m benchmarks.calibrate"
        )
    layers = [(np.array(weights), np.array(biases)) for weights, biases in parameters["layers"]]
    return MultilayerPerceptron(np.array(parameters["lowest"]), np.array(parameters["highest"]), layers)
