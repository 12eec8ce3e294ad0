"""Missing values and times in table cells, and the growth of an encoding."""

import numpy as np
import pyarrow as pa
import pytest

from stream_cluster.tabular import slot_allocation
from stream_cluster.tabular.cells import normalize_category, parse_epoch_seconds
from stream_cluster.tabular.columns import parse_numbers
from stream_cluster.tabular.type_inference import CATEGORY, NUMBER, VECTOR, InferredType
from stream_connectors.missing_values import MISSING_VALUES


def test_missing_values_are_not_errors_in_a_numeric_column():
    numbers, error_mask = parse_numbers(pa.array(["1.5", "oops", "---", "-Inf", "nUlL", *MISSING_VALUES]))
    assert numbers[0] == 1.5 and np.isnan(numbers[1:]).all()
    assert np.flatnonzero(error_mask).tolist() == [1]


@pytest.mark.parametrize(("text", "expected"), [("\\N", None), (" N/A ", None), ("-", "-"), ("none", "none")])
def test_category_is_missing_only_if_unambiguous(text, expected):
    assert normalize_category(text) == expected


@pytest.mark.parametrize("data_type", [pa.string(), pa.string_view(), pa.binary()])
def test_time_column_distinguishes_missing_from_invalid_cells(data_type):
    cells = ["1970-01-02", "1970-01-01T02:00:00+01:00", "NA", None, "soon"]
    seconds, invalid_mask = parse_epoch_seconds(pa.array(cells, data_type))
    np.testing.assert_array_equal(seconds, [86400, 3600, np.nan, np.nan, np.nan])
    assert np.flatnonzero(invalid_mask).tolist() == [4]


def test_categories_get_slots_in_row_order_after_numeric_columns():
    types = {"a": InferredType(CATEGORY), "v": InferredType(VECTOR, None, 2), "b": InferredType(CATEGORY)}
    encoding = slot_allocation.create_initial_encoding(types | {"x": InferredType(NUMBER)})
    column_arrays = {"a": pa.array(["p", "p", "q"]), "b": pa.array([None, "r", "r"])}
    arrivals = slot_allocation.find_category_arrivals(encoding, column_arrays, ["a", "b"])
    encoding, notices = slot_allocation.add_categories(encoding, [arrival[1:] for arrival in arrivals], [])
    assert encoding.slot_names == ["v[0]", "v[1]", "x", "a=p", "b=r", "a=q"]
    assert not notices


def test_column_over_capacity_is_reported_once():
    encoding = slot_allocation.create_initial_encoding({"c": InferredType(CATEGORY)})
    arrivals = [("c", f"value {index}") for index in range(200)]
    over_capacity_columns = []
    for expected in ["c has more than 128 categories"], []:
        encoding, notices = slot_allocation.add_categories(encoding, arrivals, over_capacity_columns)
        assert (notices, over_capacity_columns, encoding.dimension_count) == (expected, ["c"], 128)
