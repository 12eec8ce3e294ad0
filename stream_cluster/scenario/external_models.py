"""An adapter for clusterers with river's or scikit-learn's incremental interface.

They receive the true cluster count if they accept one, and this package's dense encoding of the records,
scaled to unit total variance.
"""

import time
from collections.abc import Callable
from importlib import import_module
from inspect import signature
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Ints, Matrix
from stream_cluster.errors import SettingsError
from stream_cluster.settings import format_suggestion

BASELINES: dict[str, tuple[str, dict[str, Any]]] = {
    "river.KMeans": ("river.cluster:KMeans", {"halflife": 0.1}),
    "river.STREAMKMeans": ("river.cluster:STREAMKMeans", {"chunk_size": 100, "halflife": 0.1}),
    "river.CluStream": ("river.cluster:CluStream", {"max_micro_clusters": 50, "halflife": 0.1}),
    "river.DenStream": ("river.cluster:DenStream", {"epsilon": 0.2, "decaying_factor": 0.01}),
    "river.DBSTREAM": ("river.cluster:DBSTREAM", {"clustering_threshold": 0.25, "fading_factor": 0.001}),
    "sklearn.MiniBatchKMeans": ("sklearn.cluster:MiniBatchKMeans", {}),
    "sklearn.Birch": ("sklearn.cluster:Birch", {"threshold": 0.15}),
}
"""Import path and parameters by name. The parameters assume unit total variance."""
CHUNK_RECORDS = 100
"""Records per prediction call, since several models recluster after every update."""
CPU_TIMEOUT_SECONDS = 20
"""Prevents one slow model from blocking a comparison."""


def import_model_class(name: str) -> Callable[..., Any]:
    """Import the class for a key of `BASELINES` or a `module:Class` path."""
    module, colon, attribute = BASELINES.get(name, (name,))[0].partition(":")
    if not colon:
        raise SettingsError(f"unknown algorithm {name!r}{format_suggestion(name, BASELINES)}")
    try:
        model_class: Callable[..., Any] = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"algorithm {name}: {error}") from None
    if not any(hasattr(model_class, method) for method in ("learn_one", "partial_fit")):
        raise SettingsError(f"algorithm {name} has neither learn_one nor partial_fit")
    return model_class


class ExternalModel:
    def __init__(self, name: str, k: int, seed: int, dimension_count: int) -> None:
        model_class = import_model_class(name)
        candidate_kwargs = {"n_clusters": k, "n_macro_clusters": k, "seed": seed, "random_state": seed}
        kwargs: dict[str, float] = {
            key: value for key, value in candidate_kwargs.items() if key in signature(model_class).parameters
        }
        if name in BASELINES and "halflife" in BASELINES[name][1]:
            # river samples the initial centers with this standard deviation.
            kwargs |= {"sigma": 0.5 / dimension_count**0.5}
        self.model = model_class(**kwargs, **BASELINES.get(name, (name, {}))[1])

    def predict_then_learn(self, points: Matrix) -> Ints:
        """Return prequential labels: each chunk is predicted, then learned. The first chunk gets -1."""
        labels = np.full(len(points), -1)
        deadline = time.process_time() + CPU_TIMEOUT_SECONDS
        for start in range(0, len(points), CHUNK_RECORDS):
            chunk = points[start : start + CHUNK_RECORDS]
            if start:
                labels[start : start + CHUNK_RECORDS] = self.predict_labels(chunk)
            if hasattr(self.model, "learn_one"):
                for point in chunk.tolist():
                    self.model.learn_one(dict(enumerate(point)))
            else:
                self.model.partial_fit(chunk)
            if time.process_time() > deadline:
                raise TimeoutError(f"stopped after {CPU_TIMEOUT_SECONDS} s, at record {start + len(chunk):,}")
        return labels

    def predict_labels(self, points: Matrix) -> Ints:
        if hasattr(self.model, "predict_one"):
            return np.array([self.model.predict_one(dict(enumerate(point))) for point in points.tolist()])
        return np.asarray(self.model.predict(points))
