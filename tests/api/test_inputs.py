"""The containers and column types that Python users have."""

import datetime
import decimal
import io
import sys
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, pairwise_distances

import stream_cluster as sc
from stream_cluster.report import progress_bar
from stream_connectors import SourceError, open_sources, read_all
from stream_connectors.schema import concat_batches
from tests.samples import generate_three_blobs

TABLE, TRUTH = generate_three_blobs(150)
POINTS = TABLE.to_pandas().to_numpy()
COLORS = np.array(["red", "green", "blue"])[TRUTH].tolist()


def read_records(source, positions=None):
    batches = list(read_all(open_sources([source]), positions))
    records = concat_batches([batch.records for batch in batches]).to_pylist() if batches else []
    return records, {batch.partition: batch.position for batch in batches}


def build_pandas_frame():
    frame = TABLE.to_pandas().assign(
        region=pd.Categorical(TRUTH * 10),
        color=pd.Categorical(COLORS),
        band=pd.cut(POINTS[:, 0], [-10, 10, 30]),
        interval=pd.arrays.IntervalArray.from_arrays(TRUTH, TRUTH + 1),
        month=pd.period_range("2020-01", periods=150, freq="M"),
        moment=pd.date_range("2020-01-01", periods=150, tz="UTC"),
        duration=pd.to_timedelta(TRUTH, "s"),
        nullable=pd.array([None, *TRUTH[1:]], "Int64"),
        flag=pd.array([None, *(TRUTH[1:] > 0)], "boolean"),
        sparse=pd.arrays.SparseArray(TRUTH),
        mixed=[[1, "a", pd.NA][group] for group in TRUTH],
        complex=TRUTH * 1j,
        half=TRUTH.astype(np.float16),
        price=[decimal.Decimal(int(group)) for group in TRUTH],
    )
    return frame.set_index(np.random.default_rng(0).normal(size=150))


def build_polars_frame():
    colors = pl.Series(COLORS)
    groups = pl.Series(TRUTH)
    return pl.from_arrow(TABLE).with_columns(
        text=colors,
        category=colors.cast(pl.Categorical),
        enum=colors.cast(pl.Enum(["red", "green", "blue"])),
        binary=colors.cast(pl.Binary),
        wide=groups.cast(pl.Int128),
        price=groups.cast(pl.Decimal(10, 2)),
        tags=pl.Series([[color] for color in COLORS]),
        vector=pl.Series(POINTS),
        nested=pl.Series([{"color": color} for color in COLORS]),
        clock=pl.Series([datetime.time(int(group)) for group in TRUTH]),
        objects=pl.Series([complex(group) for group in TRUTH], dtype=pl.Object),
        empty=None,
    )


@pytest.mark.parametrize("build_frame", [build_pandas_frame, build_polars_frame])
def test_every_column_type_is_clustered_and_saved(build_frame, tmp_path):
    frame = build_frame()
    result = sc.cluster(frame, k=3)
    assert adjusted_rand_score(TRUTH, result.labels) == 1
    result.save(tmp_path / "saved")
    assert sc.load(tmp_path / "saved").predict(frame).tolist() == result.labels.tolist()
    assert len(result.to_frame()) == 3
    model = sc.MiniBatchKMeans(3)
    with pytest.warns(UserWarning, match="Left out"):
        model.learn_many(frame)
    assert adjusted_rand_score(TRUTH, model.predict_many(frame)) == 1


@pytest.mark.parametrize("is_parquet", [False, True])
def test_index_is_no_feature_and_categories_of_numbers_are_nominal(tmp_path, is_parquet):
    frame = build_pandas_frame()[["x", "y", "region"]]
    frame.to_parquet(tmp_path / "frame.parquet")
    clusters = sc.cluster(tmp_path / "frame.parquet" if is_parquet else frame, k=3).clusters
    assert set(clusters[0].centre) == {"x", "y", "region"}
    assert {cluster.centre["region"] for cluster in clusters} == {"0", "10", "20"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (pd.Series([1.0, 2.0], name="a", index=[7, 8]), [{"a": 1}, {"a": 2}]),
        (pl.Series("a", [1, 2]), [{"a": 1}, {"a": 2}]),
        (pl.LazyFrame({"a": ["u", "v"]}), [{"a": "u"}, {"a": "v"}]),
        (pd.Series(["u", None]), [{"raw_text": b"u"}, {"raw_text": b""}]),
        ([None, "u", float("nan")], [{"raw_text": text} for text in (b"", b"u", b"")]),
        (np.array([1.0, 2.0]), [{"x0": 1}, {"x0": 2}]),
        ([1, 2.5], [{"x0": 1}, {"x0": 2.5}]),
        ({"a": [1, 2]}, [{"a": 1}, {"a": 2}]),
        (np.array([(1, 2.5)], [("a", int), ("b", float)]), [{"a": 1, "b": 2.5}]),
        (sparse.coo_array([[0, 3]]), [{"x0": 0, "x1": 3}]),
        (pd.DataFrame({("a", "b"): [1], ("c", ""): [2]}), [{"a.b": 1, "c": 2}]),
        (pa.table({"a": pa.RunEndEncodedArray.from_arrays([2], ["u"])}), [{"a": "u"}, {"a": "u"}]),
    ],
)
def test_container_is_read_as_records(source, expected):
    assert read_records(source)[0] == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "same name"),
        (np.zeros((2, 2, 2)), "shape"),
        ({"a": 1.0}, "put one record in a list"),
        ({"a": [1], "b": [1, 2]}, "one length"),
    ],
)
def test_invalid_container_raises_a_plain_error(source, message):
    with pytest.raises(SourceError, match=message):
        read_records(source)


@pytest.mark.parametrize("wrap", [iter, list])
def test_only_identical_records_are_a_replay(wrap):
    rows = [{"x": x, "text": str(x)} for x in range(5000)]
    _, positions = read_records([pa.Table.from_pylist(rows[:77]), pa.Table.from_pylist(rows[77:4500])])
    assert read_records(wrap(rows), positions)[0] == rows[4500:]
    for other in (rows[:10], [*rows[:99], {"x": 99, "text": "changed"}, *rows[100:]]):
        assert read_records(wrap(other), positions)[0] == other


@pytest.mark.parametrize("model_class", [sc.MiniBatchKMeans, sc.Forel, sc.Agglomerative, sc.Cobweb])
def test_models_take_vectors_and_sparse_matrices_and_have_centers(model_class):
    vector_model = model_class(n_clusters=3)
    for point in POINTS:
        vector_model.learn_one(point)
    sparse_model = model_class(n_clusters=3)
    sparse_model.learn_many(sparse.csr_matrix(POINTS))
    labels = sparse_model.predict_many(sparse.csc_array(POINTS))
    assert adjusted_rand_score(TRUTH, labels) == 1
    assert adjusted_rand_score(TRUTH, [vector_model.predict_one(point) for point in POINTS]) == 1
    assert set(sparse_model.centers) == set(labels)
    for cluster_id, center in sparse_model.centers.items():
        assert list(center.values()) == pytest.approx(POINTS[labels == cluster_id].mean(axis=0))


def test_medoid_model_has_centers():
    model = sc.MedoidForel(radius=0.3)
    model.learn_many(["stone", "store", "stole", "plant", "plank"])
    assert len(model.centers) == 2
    assert all(model.predict_one(medoid) == cluster_id for cluster_id, medoid in model.centers.items())


def test_estimator_transforms_and_scores_like_kmeans():
    estimator = sc.ScikitClusterer(sc.MiniBatchKMeans(3)).fit(sparse.csr_matrix(POINTS))
    means = np.array([POINTS[estimator.labels_ == label].mean(axis=0) for label in range(3)])
    distances = pairwise_distances(POINTS, means)
    assert estimator.cluster_centers_ == pytest.approx(means)
    assert estimator.transform(POINTS) == pytest.approx(distances)
    assert estimator.score(POINTS) == pytest.approx(-(distances.min(axis=1) ** 2).sum())


def generate_rows_until(is_displayed):
    for _ in range(60_000):
        if is_displayed():
            break
        time.sleep(0.001)
    yield TABLE


def test_progress_bar_is_shown_in_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress_bar, "DISPLAY_DELAY_SECONDS", 0)
    sc.cluster(TABLE, k=3, progress=False)
    assert not terminal.getvalue()
    sc.cluster(generate_rows_until(lambda: "Reading" in terminal.getvalue()), k=3)
    assert "Reading" in terminal.getvalue()


def test_progress_bar_is_shown_and_cleared_in_a_notebook(monkeypatch):
    outputs = []

    def display(data, raw, display_id=None):
        outputs.append(data["text/html"])
        return SimpleNamespace(update=display)

    monkeypatch.setitem(
        sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1))
    )
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr(progress_bar, "DISPLAY_DELAY_SECONDS", 0)
    list(sc.Pipeline(k=3).run(generate_rows_until(lambda: outputs)))
    assert "<progress" in outputs[0]
    assert outputs[-1] == ""
