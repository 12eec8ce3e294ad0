"""`cluster`, its result, and `load`."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc
from stream_cluster.scenario.sample_log import log_lines
from tests.samples import generate_three_blobs

TABLE, TRUTH = generate_three_blobs(300)
NEW_TABLE, NEW_TRUTH = generate_three_blobs(90, seed=1)


@pytest.fixture(scope="module")
def result():
    return sc.cluster(TABLE.to_pandas())


def test_labels_and_clusters_equal_those_of_the_command(result, run_json, tmp_path):
    pq.write_table(TABLE, tmp_path / "input.parquet")
    expected = run_json(tmp_path / "input.parquet", "--labels", tmp_path / "labels.parquet")
    expected_labels = pq.read_table(tmp_path / "labels.parquet")
    assert result.labels.tolist() == expected_labels["cluster"].to_pylist()
    assert result.scores.tolist() == expected_labels["score"].to_pylist()
    expected_clusters = [c | {"services": {"<memory>": c["size"]}} for c in expected["clusters"]]
    assert json.loads(json.dumps(result.clusters)) == expected_clusters
    assert adjusted_rand_score(TRUTH, result.labels) == 1


def test_predict_matches_columns_by_name_or_position(result):
    labels = result.predict(NEW_TABLE)
    assert adjusted_rand_score(np.append(TRUTH, NEW_TRUTH), np.append(result.labels, labels)) == 1
    frame = NEW_TABLE.to_pandas()
    for source in (frame[["y", "x"]], frame.to_numpy(), iter(NEW_TABLE.to_pylist())):
        assert result.predict(source).tolist() == labels.tolist()
    assert result.predict(frame[:0]).tolist() == []
    assert result.predict_scores(TABLE).tolist() == result.scores.tolist()
    with pytest.raises(sc.InputError, match="none of the model's columns"):
        result.predict(frame.rename(columns={"x": "a", "y": "b"}))


def test_invalid_and_empty_rows_keep_their_index():
    frame = TABLE.to_pandas().astype({"x": object})
    frame.loc[5, "x"] = "broken"
    frame.loc[7] = None
    result = sc.cluster(frame, k=3)
    assert np.flatnonzero(np.isnan(result.scores)).tolist() == [5, 7]
    assert result.labels[[5, 7]].tolist() == [-1, -1]
    assert result.predict(frame).tolist() == result.labels.tolist()


def test_saved_result_predicts_and_opens_as_a_state(result, cli, tmp_path):
    result.save(tmp_path / "saved")
    result.save(tmp_path / "saved")
    loaded = sc.load(tmp_path / "saved")
    assert loaded.clusters == result.clusters
    for copy in (loaded, pickle.loads(pickle.dumps(result))):
        assert copy.predict(NEW_TABLE).tolist() == result.predict(NEW_TABLE).tolist()
    assert json.loads(cli("show", tmp_path / "saved", "--json").stdout)["k"] == 3
    with pytest.raises(AttributeError, match="predict"):
        _ = loaded.labels

    resumed = sc.cluster(NEW_TABLE, state=tmp_path / "saved")
    assert resumed.records.read == 390
    with pytest.raises(sc.InputError, match="overwrite=True"):
        result.save(tmp_path / "saved")
    result.save(tmp_path / "saved", overwrite=True)
    assert sc.load(tmp_path / "saved").records.read == 300


@pytest.mark.parametrize("on_arrival", [False, True])
def test_labels_cover_only_this_input_when_resuming(tmp_path, on_arrival):
    options = {"k": 3, "state": tmp_path / "state", "on_arrival": on_arrival}
    sc.cluster(iter(TABLE.to_pylist()), **options)
    for _ in range(2):
        result = sc.cluster(iter(NEW_TABLE.to_pylist()), **options)
        assert result.records.read == 390
        assert adjusted_rand_score(NEW_TRUTH, result.labels) == 1


def test_labels_option_writes_the_file_with_an_index_as_id(tmp_path):
    frame = TABLE.to_pandas().set_index(pd.Index(range(900, 600, -1), name="customer"))
    result = sc.cluster(frame, k=3, id="customer", labels=tmp_path / "labels.csv")
    written = pd.read_csv(tmp_path / "labels.csv")
    assert written["customer"].tolist() == frame.index.tolist()
    assert written["cluster"].tolist() == result.labels.tolist()


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_frame_has_a_row_for_each_cluster(result, library):
    frame = result.to_frame(library)
    assert type(frame).__module__.startswith(library)
    assert np.asarray(frame["size"]).tolist() == [100, 100, 100]
    assert np.sort(frame["centre.x"].to_numpy()) == pytest.approx([0, 0, 20], abs=0.5)


def test_log_lines_are_predicted_from_any_container():
    lines = [line for line, _ in log_lines(300)]
    result = sc.cluster(pd.Series(lines, name="line"))
    assert result.kind == "logs"
    for source in (lines, pd.DataFrame({"line": lines})):
        assert result.predict(source).tolist() == result.labels.tolist()


def test_errors_name_keywords():
    with pytest.raises(sc.SettingsError, match=r"^half_life 'soon'"):
        sc.cluster(TABLE, half_life="soon")
