"""Fit the selection's small networks by Adam. Plain NumPy keeps the weights reproducible from their seed."""

import json
from itertools import pairwise

import numpy as np

from stream_cluster.selection import mlp

LEARNING_RATE = 5e-3
"""It decreases linearly to 0."""
CLIPPED_QUANTILE = 0.0005


def fit_network(features, batches, compute_gradient, hidden_sizes, l2_penalty, seed):
    """Return a `MultilayerPerceptron` after one step for each of `batches`, which are arrays of row indices.

    `compute_gradient(outputs, rows)` returns the derivative of a batch's loss by its outputs.
    """
    input_min, input_max = np.quantile(features, [CLIPPED_QUANTILE, 1 - CLIPPED_QUANTILE], axis=0)
    inputs = features.clip(input_min, input_max)
    mean = inputs.mean(axis=0)
    deviation = np.maximum(inputs.std(axis=0), 1e-3)
    inputs = (inputs - mean) / deviation
    rng = np.random.default_rng(seed)
    sizes = (inputs.shape[1], *hidden_sizes, 1)
    layers = [(rng.normal(0, np.sqrt(1 / shape[0]), shape), np.zeros(shape[1])) for shape in pairwise(sizes)]
    parameters = [array for layer in layers for array in layer]
    first_moments = [np.zeros_like(array) for array in parameters]
    second_moments = [np.zeros_like(array) for array in parameters]
    for step, rows in enumerate(batches):
        activations = [inputs[rows]]
        for weights, biases in layers[:-1]:
            activations.append(np.maximum(activations[-1] @ weights + biases, 0))
        errors = compute_gradient((activations[-1] @ layers[-1][0] + layers[-1][1])[:, 0], rows)[:, None]
        gradients = []
        for (weights, _), activation in zip(layers[::-1], activations[::-1], strict=True):
            gradients[:0] = activation.T @ errors + l2_penalty * weights, errors.sum(axis=0)
            errors = errors @ weights.T * (activation > 0)
        for array, gradient, first, second in zip(
            parameters, gradients, first_moments, second_moments, strict=True
        ):
            first += 0.1 * (gradient - first)
            second += max(0.002, 1 / (step + 1)) * (gradient**2 - second)
            array -= LEARNING_RATE * (1 - step / len(batches)) * first / (np.sqrt(second) + 1e-8)
    input_weights = layers[0][0] / deviation[:, None]
    layers[0] = (input_weights, layers[0][1] - mean @ input_weights)
    return mlp.MultilayerPerceptron(input_min, input_max, layers)


def save_network(name, network, feature_names, seed):
    """Write the file that `mlp.load_mlp(name, feature_names)` reads."""
    parameters = {
        "features": list(feature_names),
        "seed": seed,
        "lowest": network.input_min.round(4).tolist(),
        "highest": network.input_max.round(4).tolist(),
        "layers": [[(array.round(4) + 0.0).tolist() for array in layer] for layer in network.layers],
    }
    mlp.get_weights_path(name).write_text(json.dumps(parameters, separators=(",", ":")) + "\n")
    mlp.load_mlp.cache_clear()
