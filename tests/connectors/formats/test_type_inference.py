"""Conversion of text cells to numbers and dates."""

import json
from datetime import datetime

import pytest

from stream_connectors import SourceError
from tests.connectors.formats.samples import (
    parse_column,
    parse_content,
)
from tests.connectors.helpers import (
    extract_records,
)


@pytest.mark.parametrize(
    "day",
    [
        "1 Mar 2024",
        "2024 Mar 01",
        "01MAR2024",
        "2024年3月1日",
        "March 2024",
        "2024-03",
        "20240301",
        20240301,
        "1. März 2024",
        "1 de marzo de 2024",
        "1 марта 2024 г.",
        "20240301T000000Z",
    ],
)
def test_date_formats_are_parsed_in_both_file_formats(day):
    assert parse_column([day] * 10) == [datetime(2024, 3, 1)] * 10
    lines = (json.dumps({"x": day}) + "\n") * 10
    assert extract_records(parse_content(lines, "t.jsonl")) == [{"x": datetime(2024, 3, 1)}] * 10


@pytest.mark.parametrize("cell", ["Marketing 2024", "2023-24", "Junction 12", "Set 1", 20241301])
def test_date_like_text_is_not_converted(cell):
    assert parse_column([cell] * 10) == [cell] * 10


def test_localized_numbers_are_parsed():
    cells = [
        "1,5",
        "1.234,5",
        "1 234,5",
        "1'234,5",
        "−2",
        "+3",
        "12,5%",
        "4,5 €",
        "7-",
        "1,5E3",
        "1.234",
        "None",
        "１２,５",
    ]
    assert parse_column(cells) == [1.5, 1234.5, 1234.5, 1234.5, -2, 3, 0.125, 4.5, -7, 1500, 1234, None, 12.5]
    assert parse_column(["1.5", "1,234", "12,34,567.5", "oops"], "\t") == ["1.5", "1234", "1234567.5", "oops"]


def test_ambiguous_number_error_names_decimal_option():
    with pytest.raises(SourceError, match=r"'1,234' in column 'x'.*--decimal"):
        parse_column(["1,234", "5,678"])
    assert parse_column(["1,234"], decimal=",") == [1.234]
    assert parse_column(["1,234"], decimal=".") == [1234]
    assert parse_column(["1.234", "5.678"], ",") == [1.234, 5.678]
