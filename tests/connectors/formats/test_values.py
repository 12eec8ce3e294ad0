"""One typing of values for every source."""

import json
from datetime import datetime

import pytest

from stream_connectors import ReadOptions, convert_values
from stream_connectors.schema import from_dicts
from tests.connectors.helpers import read_source_records, write_rows


def test_value_types_are_extended_by_later_records():
    options = ReadOptions(ignore=("user",))
    _, value_types = convert_values(from_dicts([{"price": "1,5"}]), options, None, [])
    later_rows = [{"price": "1.234", "day": "14.03.2024", "user": {"password": "secret"}}]
    records, _ = convert_values(from_dicts(later_rows), options, json.loads(json.dumps(value_types)), [])
    assert records.to_pylist() == [{"price": 1234, "day": datetime(2024, 3, 14), "user": None}]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_values_have_the_same_types_in_every_format(tmp_path, suffix):
    rows = [
        {"price": "1.234,5", "booked": 45352.75, "secret": "1,234"},
        {"price": "n/a", "booked": 45353.0, "secret": "x"},
    ]
    write_rows(tmp_path / f"a.{suffix}", rows)
    assert read_source_records(tmp_path, time_column="booked", ignore=("secret",)) == [
        {"price": 1234.5, "booked": datetime(2024, 3, 1, 18)},
        {"booked": datetime(2024, 3, 2)},
    ]


def test_time_column_of_seconds_is_not_a_serial_date(tmp_path):
    write_rows(tmp_path / "a.csv", rows := [{"x": 0.5, "elapsed_s": 45352}])
    assert read_source_records(tmp_path, time_column="elapsed_s") == rows


def test_serial_numbers_under_a_date_name_are_dates(tmp_path):
    write_rows(tmp_path / "a.csv", [{"Order Date": 45352, "updates": 45352}])
    assert read_source_records(tmp_path) == [{"Order Date": datetime(2024, 3, 1), "updates": 45352}]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_na_is_a_value_only_among_two_letter_codes(tmp_path, suffix):
    rows = [
        {"country": "DE", "color": "red"},
        {"country": "NA", "color": "NA"},
        {"country": "FR", "color": "tan"},
    ]
    write_rows(tmp_path / f"a.{suffix}", rows)
    assert read_source_records(tmp_path) == [rows[0], {"country": "NA"}, rows[2]]
