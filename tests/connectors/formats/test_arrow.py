"""Parquet data sets and in-memory Arrow tables."""

from dataclasses import replace
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from stream_connectors import SourceError
from tests.connectors.formats.samples import parse_content
from tests.connectors.helpers import (
    extract_records,
    read_source_batches,
    read_source_records,
)


def test_hive_partition_directories_become_columns(tmp_path):
    table = pa.table({"x": [1.5, 2.5], "at": [{"city": "a"}, {"city": "b"}], "region": ["n/w", "s"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["region"])
    (tmp_path / "_SUCCESS").write_text("done\n")
    assert read_source_records(tmp_path) == [
        {"x": 1.5, "at.city": "a", "region": "n/w"},
        {"x": 2.5, "at.city": "b", "region": "s"},
    ]


def test_arrow_objects_are_not_copied():
    table = pa.table({"x": [1.5, 2.5]})
    (batch,) = read_source_batches(table, columns=("X",))
    assert batch.records["X"].buffers()[1].address == table["x"].chunk(0).buffers()[1].address


def serialize_stream(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def test_concatenated_streams_with_views_and_runs_are_read():
    views = pa.table({"a": pa.array(["x"], pa.string_view()), "b": pa.array([[1]], pa.list_view(pa.int8()))})
    runs = pa.table({"a": pc.run_end_encode(pa.array(["y", "y"]))})
    batches = parse_content(serialize_stream(views) + serialize_stream(runs))
    reordered = [replace(batch, records=batch.records.take(list(range(len(batch))))) for batch in batches]
    assert extract_records(reordered) == [{"a": "x", "b": [1]}, {"a": "y"}, {"a": "y"}]


def test_int96_time_outside_the_nanosecond_range_is_read(tmp_path):
    rows = [{"valid_until": datetime(9999, 12, 31)}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert read_source_records(tmp_path) == rows


def test_footer_with_a_row_count_of_zero_is_read(tmp_path):
    pq.write_table(pa.table({"x": [1.5] * 37}), path := tmp_path / "a.parquet")
    # In Thrift's compact encoding, the file's count is the one that precedes the list of row groups.
    path.write_bytes(path.read_bytes().replace(bytes([0x16, 2 * 37, 0x19, 0x1C]), b"\x16\x00\x19\x1c", 1))
    assert pq.read_metadata(path).num_rows == 0
    assert read_source_records(path) == [{"x": 1.5}] * 37


def test_parquet_batches_are_bounded_in_decoded_bytes(tmp_path):
    values = pa.DictionaryArray.from_arrays([0] + [1] * 999, ["", "x" * 100_000])
    pq.write_table(pa.table({"n": range(1000), "text": values}), tmp_path / "a.parquet", store_schema=False)
    assert max(batch.records.nbytes for batch in read_source_batches(tmp_path)) < 20_000_000
    assert read_source_records(tmp_path, ignore=("text",)) == [{"n": n} for n in range(1000)]


def test_stream_with_a_corrupt_offset_is_an_error():
    content = serialize_stream(pa.table({"a": ["x" * 77, "y"]}))
    with pytest.raises(SourceError, match="offset"):
        parse_content(content.replace(bytes([77, 0, 0, 0, 78]), bytes([77, 0, 0, 99, 78])))
