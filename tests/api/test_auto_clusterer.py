"""The pipeline as a river clusterer and a scikit-learn estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks, preprocessing
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import stream_cluster as sc
from stream_cluster.scenario.sample_log import log_lines
from stream_cluster.settings import OPTION_SPECS
from tests.samples import generate_three_blobs

TABLE, TRUTH = generate_three_blobs(1200)


def generate_documents(count):
    vocabularies = [
        "goal match coach league striker stadium referee season trophy keeper penalty tackle",
        "bank market budget credit salary profit tax loan invest stock bond price",
    ]
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(vocabularies[row % 2].split(), 15)) for row in range(count)]


def test_river_checks_pass():
    checks.check_estimator(sc.AutoClusterer(half_life=5000, ignore=()))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_checks_pass():
    results = check_estimator(sc.ScikitClusterer(sc.AutoClusterer()), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_every_option_is_a_parameter():
    estimator = sc.ScikitClusterer(sc.AutoClusterer(seed=3))
    assert {f"model__{name}" for name in OPTION_SPECS} <= set(estimator.get_params())
    model = estimator.set_params(model__k=(2, 4)).model.clone()
    assert (model.k, model.seed, model.half_life) == ((2, 4), 3, None)
    with pytest.raises(sc.SettingsError, match="did you mean 'half_life'"):
        sc.AutoClusterer(halflife=5)


def test_records_and_batches_give_the_labels_of_cluster():
    expected = sc.cluster(TABLE).labels.tolist()
    record_model = sc.AutoClusterer()
    assert record_model.predict_one({"x": 0, "y": 0}) == -1
    record = {}
    for row in TABLE.to_pylist():
        record.update(row)
        record_model.learn_one(record)
    batch_model = sc.AutoClusterer()
    for start in range(0, 1200, 500):
        batch_model.learn_many(TABLE[start : start + 500].to_pandas())
    for model in (record_model, pickle.loads(pickle.dumps(batch_model))):
        assert model.predict_many(TABLE).tolist() == expected
        assert [model.predict_one(row) for row in TABLE[:9].to_pylist()] == expected[:9]
        assert sorted(center["x"] for center in model.centers.values()) == pytest.approx([0, 0, 20], abs=0.3)


def test_ids_are_stable_in_a_progressive_river_pipeline():
    pipeline = preprocessing.StandardScaler() | sc.AutoClusterer(k=3)
    labels = []
    for row in TABLE.to_pylist():
        labels.append(pipeline.predict_one(row))
        pipeline.learn_one(row)
    assert adjusted_rand_score(TRUTH[200:], labels[200:]) > 0.95


def test_snapshot_is_unaffected_by_later_learning():
    model = sc.AutoClusterer(k=3)
    with pytest.raises(sc.InputError, match="nothing has been learned"):
        model.snapshot()
    model.learn_many(TABLE)
    snapshot = model.snapshot()
    model.learn_many(TABLE.to_pandas() + 100)
    assert model.snapshot().records.read == 2400
    assert snapshot.records.read == 1200
    assert adjusted_rand_score(TRUTH, snapshot.predict(TABLE)) == 1


def test_log_lines_and_documents_are_learned():
    lines, templates = zip(*log_lines(400), strict=True)
    model = sc.AutoClusterer()
    for line in lines:
        model.learn_one(line)
    assert adjusted_rand_score(templates, model.predict_many(lines)) > 0.99
    assert model.snapshot().kind == "logs"

    documents = generate_documents(200)
    estimator = sc.ScikitClusterer(sc.AutoClusterer(k=2))
    assert adjusted_rand_score(np.arange(200) % 2, estimator.fit_predict(documents)) == 1
    assert estimator.transform(documents).argmin(axis=1).tolist() == estimator.labels_.tolist()


def test_texts_are_predicted_by_a_model_of_a_frame():
    documents = generate_documents(200)
    model = sc.AutoClusterer(k=2)
    model.learn_many(pd.DataFrame({"body": documents, "views": 1}))
    assert adjusted_rand_score(np.arange(200) % 2, model.predict_many(documents)) == 1


def test_estimator_reads_column_names_and_reports_centers_in_input_units():
    frame = TABLE.to_pandas().assign(noise=np.arange(1200) % 2 * 500.0)
    estimator = sc.ScikitClusterer(sc.AutoClusterer(k=3, ignore="noise")).fit(frame)
    expected = frame.groupby(estimator.labels_).mean().to_numpy()
    assert estimator.cluster_centers_[:, :2] == pytest.approx(expected[:, :2], abs=0.05)
    assert adjusted_rand_score(TRUTH, estimator.labels_) == 1


def test_snapshot_writes_state_and_outputs(tmp_path):
    options = {"k": 3, "state": tmp_path / "state", "labels": tmp_path / "labels.csv"}
    for rows in (TABLE[:600], TABLE[600:]):
        model = sc.AutoClusterer(**options)
        model.learn_many(rows)
        model.snapshot()
    assert sc.load(tmp_path / "state").records.read == 1200
    assert adjusted_rand_score(TRUTH, pd.read_csv(tmp_path / "labels.csv")["cluster"]) == 1


def test_rejects_accumulate_without_a_state(tmp_path):
    model = sc.AutoClusterer(k=3, rejects=tmp_path / "rejects.csv")
    for text in ("first", "second"):
        model.learn_many(TABLE[:100])
        model.learn_one({"x": text, "y": 1.0})
        model.snapshot()
    assert pd.read_csv(tmp_path / "rejects.csv")["row"].tolist() == [100, 201]
