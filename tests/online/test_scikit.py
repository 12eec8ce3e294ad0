"""The models as scikit-learn estimators."""

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import stream_cluster as sc
from stream_cluster.online.registry import ALGORITHMS, resolve_model_class
from tests.samples import generate_three_blobs


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", ALGORITHMS)
def test_estimator_checks_pass(name):
    model = resolve_model_class(name)()
    results = check_estimator(sc.ScikitClusterer(model), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert "check_clustering" in {result["check_name"] for result in results}


def test_grid_search_over_pipeline_selects_k():
    table, truth = generate_three_blobs()
    pipeline = make_pipeline(StandardScaler(), sc.ScikitClusterer())
    grid = {"scikitclusterer__model__n_clusters": [2, 3, 5]}
    search = GridSearchCV(pipeline, grid, scoring="adjusted_rand_score", cv=2).fit(table.to_pandas(), truth)
    assert list(search.best_params_.values()) == [3]


def test_partial_fit_preserves_labels_on_mixed_frame():
    table, truth = generate_three_blobs()
    frame = table.to_pandas().assign(kind=pd.Series(truth).map("kind {}".format))
    estimator = sc.ScikitClusterer(sc.Cobweb(3))
    initial_labels = estimator.partial_fit(frame[:300]).labels_
    assert estimator.partial_fit(frame[300:]).predict(frame[:300]).tolist() == initial_labels.tolist()
    assert adjusted_rand_score(truth, estimator.predict(frame)) == 1
