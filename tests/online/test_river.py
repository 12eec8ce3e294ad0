"""The models as river clusterers."""

import pytest
from river.checks import check_estimator
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc
from tests.samples import generate_three_blobs


@pytest.mark.parametrize("model", [sc.MiniBatchKMeans(3), sc.Forel(), sc.Agglomerative()], ids=str)
def test_model_passes_river_checks_and_clones(model):
    check_estimator(model)
    table, truth = generate_three_blobs(1500)
    assert model.predict_one({"x": 0, "y": 0}) == -1
    record_model = model.clone()
    for record in table.to_pylist():
        record_model.learn_one(record)
    model.learn_many(table)
    assert adjusted_rand_score(truth, model.predict_many(table)) == 1
    assert record_model.predict_many(table).tolist() == model.predict_many(table).tolist()
