"""Cluster tables, logs and documents as streams."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that the command line starts quickly.
_MODULE_BY_NAME = {
    "cluster": "api.functions",
    "load": "api.functions",
    "ClusterResult": "api.result",
    "AutoClusterer": "api.auto_clusterer",
    "Pipeline": "pipeline",
    "Snapshot": "snapshot.result",
    "InputError": "errors",
    "SettingsError": "errors",
    "OnlineModel": "online.model",
    "MiniBatchKMeans": "online.kmeans",
    "Forel": "online.forel",
    "Cobweb": "online.cobweb",
    "ScikitClusterer": "online.scikit",
    "MedoidForel": "online.medoid_forel",
    "Agglomerative": "online.agglomerative",
}
_PUBLIC_SUBMODULES = ("batch", "validity")

__all__ = [*_MODULE_BY_NAME, *_PUBLIC_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
    if name in _PUBLIC_SUBMODULES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
