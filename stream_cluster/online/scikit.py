"""An adapter from any online model to a scikit-learn estimator."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.points import resize_columns
from stream_cluster.core.validation import parse_weights
from stream_cluster.errors import InputError
from stream_cluster.online.dataframes import count_rows
from stream_cluster.online.kmeans import MiniBatchKMeans
from stream_cluster.online.model import OnlineModel
from stream_connectors.formats.dataframes import is_sparse_matrix


class ScikitClusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Fits clones of `model`, an online model or an `AutoClusterer`, whose parameters are `model__name`.

    Labels are consecutive from 0, as scikit-learn expects, and `ids_[label]` is the model's cluster id.
    `partial_fit` preserves existing labels.

    >>> from stream_cluster import Cobweb
    >>> a, b, c = ScikitClusterer(Cobweb(n_clusters=2)).fit_predict([[0.0], [1.0], [10.0]]).tolist()
    >>> a == b != c
    True
    """

    def __init__(self, model: Any = None) -> None:
        self.model = model

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a new clone of the model.

        Without a half-life, numeric rows are deduplicated and learned in hash order. The result is then
        independent of the row order, and an integer weight is equivalent to that many copies.
        """
        X = self._validate_input(X, reset=True)
        weights = sample_weight
        self.model_ = self._get_base_model().clone()
        self.ids_ = np.empty(0, np.int64)
        is_matrix = is_sparse_matrix(X) or (isinstance(X, np.ndarray) and X.ndim == 2)
        if not is_matrix or self.model_.half_life is not None:
            return self._learn_rows(X, weights, X)
        _, unique_rows, unique_indices = np.unique(_hash_rows(X), return_index=True, return_inverse=True)
        totals = np.bincount(unique_indices, _resolve_weights(weights, X.shape[0]))
        return self._learn_rows(X[unique_rows[totals > 0]], totals[totals > 0], X)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        X = self._validate_input(X, reset=not hasattr(self, "model_"))
        if not hasattr(self, "model_"):
            self.model_ = self._get_base_model().clone()
            self.ids_ = np.empty(0, np.int64)
        return self._learn_rows(X, sample_weight, X)

    def predict(self, X: Any) -> Ints:
        check_is_fitted(self, "model_")
        return self._map_ids_to_indices(self.model_.predict_many(self._validate_input(X, reset=False)))

    def transform(self, X: Any) -> Floats:
        """Return each row's distance to each cluster's center, by the model's metric and in its encoding.

        A cluster that has ended since an earlier `partial_fit` is at an infinite distance.
        """
        check_is_fitted(self, "model_")
        ids, centers = self.model_._compute_dense_centers()
        labels = self._map_ids_to_indices(ids)
        metric = getattr(self.model_, "metric", None) or "euclidean"
        chunks = []
        for vectors in self.model_._iter_dense_vectors(self._validate_input(X, reset=False)):
            distances = np.full((len(vectors), len(self.ids_)), np.inf)
            distances[:, labels[labels >= 0]] = cdist(
                vectors,
                resize_columns(centers[labels >= 0], vectors.shape[1]),
                "cityblock" if metric == "manhattan" else metric,
            )
            chunks.append(np.nan_to_num(distances, nan=1, posinf=np.inf) if metric == "cosine" else distances)
        return np.vstack(chunks)

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the weighted sum of squared distances to the nearest center, as `KMeans` does."""
        distances = self.transform(X)
        nearest_distances = np.asarray(distances).min(axis=1, initial=np.inf)
        return -float(_resolve_weights(sample_weight, len(distances)) @ nearest_distances**2)

    @property
    def cluster_centers_(self) -> Floats:
        """A row for each label: in the units of `X` if it is numeric, else in the model's dense encoding."""
        check_is_fitted(self, "model_")
        ids, centers = self.model_._compute_dense_centers()
        if self._is_pipeline and hasattr(self, "n_features_in_"):
            names = getattr(self, "feature_names_in_", None)
            names = self.model_._column_names[: self.n_features_in_] if names is None else names
            records = self.model_.centers
            with suppress(AttributeError, TypeError, ValueError):  # a nominal column, or text
                centers = np.array(
                    [[records[i].get(name, np.nan) for name in names] for i in ids.tolist()], float
                ).reshape(len(ids), len(names))
        labels = self._map_ids_to_indices(ids)
        ordered_centers = np.full((len(self.ids_), centers.shape[1]), np.nan)
        ordered_centers[labels[labels >= 0]] = centers[labels >= 0]
        return ordered_centers

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        model_params = self.model._get_params() if deep and hasattr(self.model, "_get_params") else {}
        return {"model": self.model} | {f"model__{name}": value for name, value in model_params.items()}

    def set_params(self, **params: Any) -> Self:
        model_params = {
            name[len("model__") :]: params.pop(name) for name in [*params] if name.startswith("model__")
        }
        super().set_params(**params)
        if model_params:
            self.model = self._get_base_model().clone(model_params)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.ids_)

    @property
    def _is_pipeline(self) -> bool:
        """Whether the model is an `AutoClusterer`, which reads column names and text itself."""
        return not isinstance(self._get_base_model(), OnlineModel)

    def _get_base_model(self) -> Any:
        return MiniBatchKMeans() if self.model is None else self.model

    def _learn_rows(self, rows: Any, weights: ArrayLike | None, X: Any) -> Self:
        """Learn `rows` and label `X`. Clusters with a learned row get the lowest labels, to avoid gaps."""
        row_weights = _resolve_weights(weights, count_rows(rows))
        self.model_.learn_many(rows, row_weights)
        if self._is_pipeline:
            self.model_._update_snapshot()
        predicted_ids = self.model_.predict_many(X)
        learned_ids = predicted_ids if row_weights.all() else self.model_.predict_many(rows)[row_weights > 0]
        for ids in (
            learned_ids,
            np.array(
                list(self.model_.centers) if self._is_pipeline else self.model_.summary().groups, np.int64
            ),
        ):
            self.ids_ = np.append(self.ids_, np.setdiff1d(ids[ids >= 0], self.ids_))
        self.labels_ = self._map_ids_to_indices(predicted_ids)
        return self

    def _validate_input(self, X: Any, reset: bool) -> Any:
        """Validate `X` as numeric, unless it is a frame with nominal columns or the model reads it as is."""
        if self._is_pipeline and _is_record_sequence(X):
            return X
        if hasattr(X, "columns") and (self._is_pipeline or np.asarray(X[:1]).dtype.kind not in "fiu"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")

    def _map_ids_to_indices(self, ids: Ints) -> Ints:
        indices = np.full(int(max(self.ids_.max(initial=0), ids.max(initial=0))) + 2, -1)
        indices[self.ids_] = np.arange(len(self.ids_))
        return indices[ids]


def _is_record_sequence(X: Any) -> bool:
    """Return whether `X` is a sequence of texts or dicts."""
    if getattr(X, "ndim", 1) != 1 or hasattr(X, "columns") or not hasattr(X, "__len__"):
        return False
    return hasattr(X, "__iter__") and any(isinstance(item, str | bytes | Mapping) for item in islice(X, 100))


def _hash_rows(rows: Any) -> NDArray[np.uint64]:
    """Return a 64-bit multiplicative hash of each row of a dense or CSR matrix."""
    hashes = np.zeros(rows.shape[0], np.uint64)
    if is_sparse_matrix(rows):
        entries = rows.tocoo()
        entry_hashes = _hash_rows(np.column_stack([entries.col + 1, entries.data]))
        np.add.at(hashes, entries.row, entry_hashes * (entries.data != 0))
        return hashes
    for values in rows.T:
        hashes ^= values.astype(np.float64).view(np.uint64)
        for _ in range(2):
            hashes = (hashes ^ (hashes >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _resolve_weights(sample_weight: ArrayLike | None, row_count: int) -> Floats:
    weights = np.ones(row_count) if sample_weight is None else parse_weights(sample_weight, row_count)
    if not weights.any():
        raise InputError("sample_weight must include a weight above zero, but all are zero")
    return weights
