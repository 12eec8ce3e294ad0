"""Detection of tables, delimiters and headers."""

import pytest

from stream_connectors import TEXT_COLUMN
from tests.connectors.formats.samples import (
    ENCODED_VARIANTS,
    ROWS,
    parse_column,
    parse_content,
)
from tests.connectors.helpers import (
    extract_records,
)


@pytest.mark.parametrize("variant", ["clean", "german", "utf-16 and tabs"])
def test_table_is_detected_without_file_suffix(variant):
    assert extract_records(parse_content(ENCODED_VARIANTS[variant], "<stdin>")) == ROWS


@pytest.mark.parametrize(
    ("content", "expected_row"),
    [
        ("1.5,2\n3.5,4\n", {"x0": 1.5, "x1": 2}),
        ("  1.5e0   2\n -3.5    4\n", {"x0": 1.5, "x1": 2}),
        ("# a b\n1.5 2\n3.5 4\n5.5 1\n", {"x0": 1.5, "x1": 2}),
        ("1.5\n2.5\n", {"x0": 1.5}),
        ("5.1,3.5,1.4,setosa\n4.9,3.0,1.3,virginica\n", {"x0": 5.1, "x1": 3.5, "x2": 1.4, "x3": "setosa"}),
        ("p,x,s,n\ne,x,s,y\ne,b,s,n\n", {"x0": "p", "x1": "x", "x2": "s", "x3": "n"}),
        ("colour,shape\nred,box\nblue,box\n", {"colour": "red", "shape": "box"}),
        (",x\n0,1.5\n1,2.5\n", {"index": 0, "x": 1.5}),
        ('"x","y"\n"1",1.5,2\n"2",2.5,3\n', {"index": 1, "x": 1.5, "y": 2}),
        ("0,1\n1.5,2.5\n3.5,4.5\n", {"0": 1.5, "1": 2.5}),
        ("ip,x\n192.168.100.200,1.5\n10.0.0.1,2\n", {"ip": "192.168.100.200", "x": 1.5}),
        ("# about\n" * 100 + "x,y\n" + "1,2\n3,4\n" * 9, {"x": 1, "y": 2}),
        ("a b c\n1.5 2 x\n2.5 3 y\n", {"a": 1.5, "b": 2, "c": "x"}),
        ("x,x\n1,2\n", {"x": 1, "x_2": 2}),
        ("x\n1,5\n2,25\n", {"x": 1.5}),
    ],
)
@pytest.mark.parametrize("name", ["t.csv", "<stdin>"])
def test_header_is_detected_or_generated(content, expected_row, name):
    assert extract_records(parse_content(content, name))[0] == expected_row


@pytest.mark.parametrize(
    "line",
    [
        "2024-01-02 10:00:{n:02},123 INFO worker {n} started",
        "2024-01-02 10:00:{n:02},123,INFO,worker {n} started on time",
        "20240102-10:00:{n:02}:606|Step|3000{n}|on step changed {n}",
        "job {n} done, 3 left, all well",
        "hello, world",
        "a={n},b=2,c=3,d=4",
        "[{n}] {{not json}}",
        "took {n} ms",
    ],
)
def test_log_with_delimiters_is_not_a_table(line):
    (batch,) = parse_content("".join(line.format(n=n) + "\n" for n in range(50)), "<stdin>")
    assert batch.records.schema.names == [TEXT_COLUMN] and len(batch) == 50


def test_unquoted_text_is_preserved():
    cells = ['"Hello" he said', '"open', "plain", 'closed"']
    assert parse_column(cells, "\t") == cells
    lines = ["hello, world", "one; two", "three"] * 9
    assert extract_records(parse_content("\n".join(["text", *lines]))) == [{"text": line} for line in lines]


def test_options_override_detection():
    assert extract_records(parse_content("1,2\n3,4\n", header=True)) == [{"1": 3, "2": 4}]
    assert extract_records(parse_content("a,b\nc,d\n", header=False))[0] == {"x0": "a", "x1": "b"}
    assert extract_records(parse_content("a:b\n1:2\n", delimiter=":")) == [{"a": 1, "b": 2}]
    assert extract_records(parse_content("a,b\nő,2\n".encode("cp1250"), encoding="cp1250")) == [
        {"a": "ő", "b": 2}
    ]


@pytest.mark.parametrize("delimiter", ["\t", ";", "|"])
def test_commas_within_cells_are_not_the_delimiter(delimiter):
    names = ["author", "editor", "reviewer"]
    content = delimiter.join(names) + "\n" + (delimiter.join(["Doe, John"] * 3) + "\n") * 20
    assert extract_records(parse_content(content)) == [dict.fromkeys(names, "Doe, John")] * 20
