"""File and standard-output sinks."""

import csv
import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_connectors import SourceError
from stream_connectors.sinks import open_sink

FIRST = pa.record_batch({"row": [0, 1], "key": [7, None], "note": ["a\nb", 'é "c"']})
SECOND = pa.record_batch({"row": [2], "line": [5], "key": ["x9"], "note": ["d"]})


def write_all(path, *batches):
    with open_sink(path) as write:
        for batch in batches:
            write(batch)


def test_columns_and_types_may_widen(tmp_path):
    for suffix in ("parquet", "csv", "jsonl"):
        write_all(tmp_path / f"t.{suffix}", FIRST, SECOND, FIRST)
    first_rows = [
        {"row": 0, "key": "7", "note": "a\nb", "line": None},
        {"row": 1, "key": None, "note": 'é "c"', "line": None},
    ]
    expected = [*first_rows, *SECOND.to_pylist(), *first_rows]
    assert pq.read_table(tmp_path / "t.parquet").to_pylist() == expected
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        assert list(csv.DictReader(file)) == [
            {key: "" if value is None else str(value) for key, value in row.items()} for row in expected
        ]
    lines = (tmp_path / "t.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [*FIRST.to_pylist(), *SECOND.to_pylist(), *FIRST.to_pylist()]


def test_formulas_and_control_characters_are_escaped(tmp_path, capfd):
    records = pa.record_batch({"=key": ["=1+1", "\x1b[2J"], "score": [-1.5, math.nan], "ids": [[1, 2], []]})
    write_all(tmp_path / "t.csv", records)
    assert (tmp_path / "t.csv").read_text().splitlines()[:2] == [
        '"\'=key","score","ids"',
        '"\'=1+1",-1.5,"[1, 2]"',
    ]
    write_all("-", records)
    assert capfd.readouterr().out.splitlines()[1] == r'{"=key":"\u001b[2J","score":null,"ids":[]}'


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_failure_preserves_existing_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(KeyError), open_sink(tmp_path / name) as write:
        write(FIRST)
        raise KeyError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(SourceError, match="No such file"):
        write_all(tmp_path / "nowhere" / name, FIRST)
