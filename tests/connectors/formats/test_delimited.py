"""Parsing of delimited tables."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_connectors.formats import text_reader
from tests.connectors.formats.samples import (
    ENCODED_VARIANTS,
    ROWS,
    parse_column,
    parse_content,
)
from tests.connectors.helpers import (
    collect_positions,
    extract_records,
    join_notes,
    read_source_batches,
)


@pytest.mark.parametrize("variant", ENCODED_VARIANTS)
def test_all_csv_variants_give_the_same_records(variant):
    assert extract_records(parse_content(ENCODED_VARIANTS[variant])) == ROWS


@pytest.mark.parametrize(
    ("footer", "retained_count"),
    [
        (",,55,27.5", 0),
        (",,55,", 0),
        ("Yhteensä,,55,27.51\nMean,,5.5,2.75", 0),
        (",Total,1,2", 0),
        ("Total Recall,b,54,3", 1),
        ("k,Total,1,2", 1),
        ("k,b,55,3", 1),
        ("Total,b,1,2\nk,b,3,4", 2),
    ],
)
def test_totals_row_is_detected_by_label_or_sums(footer, retained_count, tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("name,kind,n,x\n" + "".join(f"r{n},a,{n},{n / 2}\n" for n in range(1, 11)) + footer)
    batches = read_source_batches(path)
    assert len(extract_records(batches)) == 10 + retained_count and ("totals" in join_notes(batches)) == (
        not retained_count
    )
    assert not extract_records(read_source_batches(path, positions=collect_positions(batches)))
    assert extract_records(read_source_batches(path, until=collect_positions(batches))) == extract_records(
        batches
    )


@pytest.mark.parametrize("max_length", [100, 700_000])
def test_long_cells_with_line_breaks_are_preserved(max_length):
    cells = [f'{"word " * 50}"{n}"\nend' for n in range(3000)] + ["é" * max_length, "last"]
    assert parse_column(['"{}"'.format(cell.replace('"', '""')) for cell in cells]) == cells


def test_line_numbers_include_titles_blank_lines_and_quoted_breaks():
    (batch,) = parse_content('Title\n\nx,note\n1,"a\n\nb"\n\n2,c\n')
    assert batch.lines.tolist() == [4, 8] and batch.records["note"].to_pylist() == ["a\n\nb", "c"]
    assert "1 title line" in join_notes([batch])


def test_rejected_rows_keep_their_index_and_affect_no_others():
    rows = ["1,a", "2,b,c", "3", '4,"open', '5,5" pipe', '6,"quoted"', "7,x\ry", '8,"cut']
    (batch,) = parse_content("n,word\n" + "0,fine\n" * 9 + "\n".join(rows))
    assert [(reject.at - 9, reject.cause, reject.text) for reject in batch.rejects] == [
        (1, "3 cells, not 2", "2,b,c"),
        (2, "1 cell, not 2", "3"),
        (3, "a quote is not closed", '4,"open'),
        (7, "a quote is not closed", '8,"cut'),
    ]
    assert batch.records["word"].to_pylist()[9:] == ["a", None, None, None, '5" pipe', "quoted", "x\ry", None]


@given(st.lists(st.text('ab",\n\r;', min_size=1, max_size=6), min_size=1, max_size=30), st.integers(8, 200))
def test_csv_module_output_round_trips_for_any_chunk_size(cells, chunk_bytes):
    written = io.StringIO()
    csv.writer(written).writerows([("n", "x"), *enumerate(cells)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_reader, "CHUNK_BYTES", chunk_bytes)
        rows = extract_records(parse_content(written.getvalue(), delimiter=",", verbatim=("x",)))
    assert rows == [{"n": n, "x": cell} for n, cell in enumerate(cells)]
