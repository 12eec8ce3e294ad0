"""Conversion of users' tables and dicts to points."""

from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_cluster as sc
from stream_cluster.core.serialization import dump, load
from stream_cluster.online.input_adapter import InputAdapter


class RecordingModel:
    """Stores the vectors that it receives."""

    def __init__(self):
        self.adapter = InputAdapter()
        self.rows = np.empty((0, 0))

    def rescale(self, change):
        self.rows = change.apply(self.rows)

    def add_points(self, points):
        vectors = points.vectors
        self.rows = np.vstack(
            [np.pad(self.rows, [(0, 0), (0, vectors.shape[1] - self.rows.shape[1])]), vectors]
        )

    def learn_table(self, table):
        for points in self.adapter.iter_chunks(table, self.rescale):
            self.add_points(points)
        return self

    def get_values_by_slot(self):
        return dict(zip(self.adapter.encoding.slot_names, self.rows.T.tolist(), strict=True))


MIXED = {"x": [1.0, 9.0, 8.5, 2.0], "n": [10, 90, None, 20], "c": ["a", "b", None, "a"]}


@pytest.mark.parametrize(
    "table",
    [
        pa.table(MIXED),
        pa.record_batch(MIXED),
        pa.concat_tables([pa.table(MIXED)[:1], pa.table(MIXED)[1:]]),
        pd.DataFrame(MIXED, index=[7, 3, 5, 1]),
        pd.DataFrame(MIXED).astype({"c": "category", "n": "Int64"}),
        pd.DataFrame(MIXED).astype(object),
        pl.DataFrame(MIXED),
        pl.DataFrame(MIXED).cast({"c": pl.Categorical}),
        pa.table(MIXED).to_pylist(),
    ],
    ids=lambda table: type(table).__name__,
)
def test_table_types_give_identical_unscaled_points(table):
    expected = {"x": [1, 9, 8.5, 2], "n": [10, 90, 90, 20], "c=a": [1, 0, 0, 1], "c=b": [0, 1, 0, 0]}
    assert RecordingModel().learn_table(table).get_values_by_slot() == expected


def test_finite_matrix_is_not_copied():
    matrix = np.ones((10, 3), np.float32)
    assert np.shares_memory(next(InputAdapter().iter_chunks(matrix, None)).vectors, matrix)


def test_nan_in_matrix_is_imputed_even_in_first_row():
    rows = RecordingModel().learn_table(np.array([[0, np.nan], [1, 500], [9, 900], [9, np.inf]])).rows
    assert rows.tolist() == [[0, 500], [1, 500], [9, 900], [9, 900]]


def test_huge_value_is_clipped():
    assert RecordingModel().learn_table(np.array([[1.0], [1e300]])).rows.tolist() == [[1], [1e17]]


def test_matrix_uses_learned_column_order():
    adapter = RecordingModel().learn_table(pd.DataFrame({"b": [1.0], "a": [2.0]})).adapter
    for table in (np.array([[3, 4]]), [[3, 4]], pd.DataFrame({"a": [4], "z": [0], "b": [3]})):
        assert adapter.encode_table(table).vectors.tolist() == [[3, 4]]
    assert adapter.matrix_column_names == ("b", "a")


@settings(max_examples=6)
@given(st.sets(st.integers(1, 399), max_size=5))
def test_points_are_independent_of_batching(cuts):
    rng = np.random.default_rng(0)
    complete_records = (
        {"x": rng.random(), "c": f"c{rng.integers(1 + n // 90)}", "ok": n % 2 == 0}
        | ({"y": 50 + n} if n > 300 else {})
        for n in range(400)
    )
    records = [
        {key: value for key, value in record.items() if rng.random() > 0.1} for record in complete_records
    ]
    record_model = RecordingModel()
    batch_model = RecordingModel()
    for record in records:
        record_model.add_points(record_model.adapter.encode_record(record, record_model.rescale))
    for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), 400], strict=True):
        batch_model.adapter = load(dump(batch_model.learn_table(records[start:stop]).adapter))
    assert batch_model.get_values_by_slot() == record_model.get_values_by_slot()
    assert min(record_model.get_values_by_slot()["y"]) > 350


def test_absent_keys_of_sparse_records_are_zero():
    bags = [dict.fromkeys(words, 0.5) for words in ("abcdef", "ghijkl", "ab", "xy")]
    values_by_slot = RecordingModel().learn_table(bags).get_values_by_slot()
    assert (values_by_slot["l"], values_by_slot["x"]) == ([0, 0.5, 0, 0], [0, 0, 0, 0.5])


def test_empty_first_record_is_skipped():
    model = sc.Cobweb()
    for record in ({}, {"x": None}, {"x": 1.0}):
        model.learn_one(record)
    assert model.summary().centres.tolist() == [[1]]


def test_prediction_adds_no_column_or_category():
    adapter = RecordingModel().learn_table(pa.table(MIXED)).adapter
    before = dump(adapter)
    assert adapter.encode_record({"c": "new", "z": 1, "x": 9}).vectors.tolist() == [[9, 90, 0, 0]]
    assert dump(adapter) == before


def test_time_column_is_excluded_with_warning():
    with pytest.warns(UserWarning, match="as timestamps: at"):
        values_by_slot = RecordingModel().learn_table([{"at": datetime(2024, 5, 1), "v": [1.0, 2.0]}] * 2)
    assert values_by_slot.get_values_by_slot() == {"v[0]": [1, 1], "v[1]": [2, 2]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([{"x": 1, "new": 2}, {"x": "oops"}], "'x' should be a number, but row 1 has 'oops'"),
        (np.ones((2, 3)), "expected rows of 2 numbers"),
        (np.ones(2), "got shape"),
        ([[1, 2], [3]], "not all of one length"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "the same name"),
        ("data.csv", "expected rows"),
    ],
)
def test_invalid_table_is_rejected_atomically(table, message):
    recorder = RecordingModel().learn_table([{"x": 1.0, "y": 2.0}])
    with pytest.raises(sc.InputError, match=message):
        recorder.learn_table(table)
    assert recorder.get_values_by_slot() == {"x": [1], "y": [2]}


def test_merge_aligns_columns_and_categories():
    model = RecordingModel().learn_table([{"x": 1, "c": "a"}])
    other = RecordingModel().learn_table([{"c": "b", "y": 5, "x": 2}])
    aligned_rows = model.adapter.merge_columns(other.adapter).apply(other.rows)
    assert model.adapter.decode_centers(aligned_rows) == [{"x": 2, "c": "b", "y": 5}]
