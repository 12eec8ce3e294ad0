"""Batch clustering algorithms for weighted points. Each is imported on first use."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from stream_cluster.batch._registry import LINKAGES, get_algorithm, names, options_of, recluster
from stream_cluster.batch._result import Result

if TYPE_CHECKING:
    from stream_cluster.batch.density_tree import density_tree as density_tree
    from stream_cluster.batch.em import em as em
    from stream_cluster.batch.genie import genie as genie
    from stream_cluster.batch.kmeans import kmeans as kmeans
    from stream_cluster.batch.linkage import linkage as linkage
    from stream_cluster.batch.svd import svd as svd

__all__ = ["LINKAGES", "Result", "names", "options_of", "recluster"]

# The public functions that are not registered algorithms.
_MODULE_BY_UTILITY = {
    "linkage": "linkage",
    "linkage_properties": "_lance_williams",
    "cut": "dendrogram",
    "cut_at": "dendrogram",
    "largest_gap": "dendrogram",
    "elbow": "elbow",
    "gap_statistic": "gap_statistic",
    "svd": "svd",
    "mds": "mds",
}


def __getattr__(name: str) -> Any:
    if name in _MODULE_BY_UTILITY:
        return getattr(import_module(f"{__name__}.{_MODULE_BY_UTILITY[name]}"), name)
    try:
        if not name.startswith("_") and name not in LINKAGES:
            return get_algorithm(name)
    except ValueError:
        pass
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULE_BY_UTILITY, *names()} - set(LINKAGES))


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing batch/kmeans.py binds the module here, which would hide the function of the same name.
        super().__setattr__(name, getattr(value, name, value) if isinstance(value, ModuleType) else value)


sys.modules[__name__].__class__ = _Package
