"""Files that grow, rotate or are removed, while they are followed or between runs."""

import gzip
import os
import shutil
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_connectors import ReadOptions, SourceError, open_sources, read_all
from stream_connectors.files import tail
from tests.connectors.helpers import (
    SourceFollower,
    collect_positions,
    extract_records,
    generate_numbered_lines,
    join_notes,
    read_source_batches,
    read_source_records,
)


def append_text(path, content):
    with path.open("a") as file:
        file.write(content)


def get_expected_lines(start, stop):
    return generate_numbered_lines(start, stop).splitlines()


def shift_rotated_files(log_path):
    for rotated_path in sorted(
        log_path.parent.glob(f"{log_path.name}.[0-9]*"), key=lambda p: -int(p.name.split(".")[2])
    ):
        _, _, number, *compression_suffix = rotated_path.name.split(".")
        rotated_path.rename(
            log_path.with_name(".".join([log_path.name, str(int(number) + 1), *compression_suffix]))
        )
    return log_path.with_name(f"{log_path.name}.1")


def rotate_by_rename(log_path):
    log_path.rename(shift_rotated_files(log_path))


def rotate_by_copytruncate(log_path):
    shutil.copy(log_path, shift_rotated_files(log_path))
    os.truncate(log_path, 0)


def rotate_with_compression(log_path):
    rotated_path = shift_rotated_files(log_path)
    log_path.rename(rotated_path)
    rotated_path.with_name(f"{rotated_path.name}.gz").write_bytes(gzip.compress(rotated_path.read_bytes()))
    rotated_path.unlink()


def rotate_by_date(log_path):
    log_path.rename(log_path.with_name(f"{log_path.name}-{20240101 + len(list(log_path.parent.iterdir()))}"))


ROTATIONS = [rotate_by_rename, rotate_by_copytruncate, rotate_with_compression, rotate_by_date]


@pytest.mark.parametrize(("rotate", "watched"), list(zip(ROTATIONS, [".", "app.log"] * 2, strict=True)))
def test_concurrent_rotation_delivers_every_line_once(tmp_path, rotate, watched):
    log_path = tmp_path / "app.log"
    log_path.touch()
    follower = SourceFollower(tmp_path / watched)

    def write_and_rotate():
        for rotation_index in range(101):
            content = generate_numbered_lines(50 * rotation_index, 50 * rotation_index + 50)
            for start in range(0, len(content), 333):
                append_text(log_path, content[start : start + 333])
                time.sleep(0.002)
            if rotation_index < 100:
                rotate(log_path)

    writer = threading.Thread(target=write_and_rotate)
    writer.start()
    records = follower.wait_for_records(5050, linger_seconds=0.1)
    writer.join()
    assert records == get_expected_lines(0, 5050)
    assert join_notes(follower.batches) == ""


@pytest.mark.parametrize("rotate", ROTATIONS)
def test_rotation_between_runs_resumes_in_rotated_file(tmp_path, rotate):
    log_path = tmp_path / "app.log"
    append_text(log_path, "a line of an unselected older file\n")
    rotate(log_path)
    append_text(log_path, generate_numbered_lines(0, 10))
    first = read_source_batches(log_path)
    for start in (10, 20, 30):
        append_text(log_path, generate_numbered_lines(start, start + 10))
        rotate(log_path)
    append_text(log_path, generate_numbered_lines(40, 90))
    second = read_source_batches(log_path, positions=collect_positions(first))
    assert (extract_records(first), extract_records(second), join_notes(second)) == (
        get_expected_lines(0, 10),
        get_expected_lines(10, 90),
        "",
    )
    append_text(log_path, generate_numbered_lines(90, 99))
    assert read_source_records(log_path, until=collect_positions(first)) == get_expected_lines(0, 10)
    assert read_source_records(log_path, until=collect_positions(second)) == get_expected_lines(0, 90)


@pytest.mark.parametrize("rotate", ROTATIONS)
def test_two_rotations_between_polls_lose_nothing(tmp_path, rotate):
    log_path = tmp_path / "app.log"
    append_text(log_path, generate_numbered_lines(0, 2000))
    follower = SourceFollower(log_path)
    follower.wait_for_records(1)
    for start in (2000, 4000):
        rotate(log_path)
        append_text(log_path, generate_numbered_lines(start, start + 2000))
    assert follower.wait_for_records(6000, linger_seconds=0.1) == get_expected_lines(0, 6000)


def test_copy_without_last_lines_is_not_read_again(tmp_path):
    log_path = tmp_path / "app.log"
    append_text(log_path, generate_numbered_lines(0, 200))
    positions = collect_positions(read_source_batches(log_path))
    (tmp_path / "app.log.1").write_text(generate_numbered_lines(0, 190))
    log_path.write_text(generate_numbered_lines(200, 210))
    assert read_source_records(log_path, positions=positions) == get_expected_lines(200, 210)


def test_overwritten_file_with_same_inode_reports_data_loss(tmp_path):
    log_path = tmp_path / "app.log"
    log_path.write_text(generate_numbered_lines(0, 10))
    positions = collect_positions(read_source_batches(log_path))
    log_path.write_text(generate_numbered_lines(100, 130))
    batches = read_source_batches(log_path, positions=positions)
    assert extract_records(batches) == get_expected_lines(100, 130)
    assert "gap" in join_notes(batches) and "line 10" in join_notes(batches)
    with pytest.raises(SourceError, match="changed"):
        read_source_records(log_path, until=positions)


def test_files_with_equal_prefix_or_content_are_each_read(tmp_path):
    header = ",".join(f"column_{j}" for j in range(200)) + "\n"
    table = tmp_path / "t.csv"
    table.write_text(header + ",".join(["1"] * 200) + "\n")
    positions = collect_positions(read_source_batches(table))
    table.write_text(header + (",".join(["2"] * 200) + "\n") * 2)
    assert [row["column_0"] for row in read_source_records(table, positions=positions)] == [2, 2]
    shutil.copy(table, tmp_path / "u.csv")
    assert len(read_source_records(tmp_path)) == 4


def test_partial_line_is_buffered_until_completion_or_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(tail, "PARTIAL_LINE_TIMEOUT_SECONDS", 1.5)
    log_path = tmp_path / "app.log"
    log_path.write_text("first line\nsecond")
    follower = SourceFollower(log_path)
    assert follower.wait_for_records(1, linger_seconds=0.2) == ["first line"]
    append_text(log_path, " half\nthird")
    assert follower.wait_for_records(3) == ["first line", "second half", "third"]
    append_text(log_path, "\nfourth\n")
    assert follower.wait_for_records(4)[3:] == ["fourth"]


def test_record_that_grows_between_runs_is_counted_once(tmp_path):
    log_path = tmp_path / "app.log"
    log_path.write_text("one\ntw")
    first = read_source_batches(log_path)
    append_text(log_path, "o\nthree\n")
    second = read_source_batches(log_path, positions=collect_positions(first))
    assert extract_records(second) == ["three"] and second[0].lines.tolist() == [3]
    assert "line 2 has grown" in join_notes(second)
    assert read_source_records(log_path, until=collect_positions(first)) == ["one", "tw"]
    assert read_source_records(log_path, until=collect_positions(second)) == ["one", "two", "three"]


def test_deleted_file_is_read_to_its_end(tmp_path):
    log_path = tmp_path / "app.log"
    with log_path.open("w", buffering=1) as writer:
        writer.write(generate_numbered_lines(0, 5))
        follower = SourceFollower(log_path)
        follower.wait_for_records(5)
        log_path.unlink()
        writer.write(generate_numbered_lines(5, 9))
    log_path.write_text(generate_numbered_lines(9, 12))
    assert follower.wait_for_records(12) == get_expected_lines(0, 12)


def test_nul_hole_after_truncation_is_skipped(tmp_path):
    log_path = tmp_path / "app.log"
    with log_path.open("w", buffering=1) as writer:
        writer.write(generate_numbered_lines(0, 30_000))
        positions = collect_positions(read_source_batches(log_path))
        rotate_by_copytruncate(log_path)
        writer.write(generate_numbered_lines(30_000, 30_003))
    assert read_source_records(log_path, positions=positions) == get_expected_lines(30_000, 30_003)


def test_followed_directory_reads_renamed_and_compressed_files_once(tmp_path):
    follower = SourceFollower(tmp_path)
    (tmp_path / "a.log").write_text(generate_numbered_lines(0, 3))
    (tmp_path / "b.log").write_text(generate_numbered_lines(3, 5))
    (tmp_path / "photo.bin").write_bytes(bytes(range(256)) * 9)
    follower.wait_for_records(5)
    (tmp_path / "a.log").rename(tmp_path / "old-a.txt")
    append_text(tmp_path / "old-a.txt", generate_numbered_lines(5, 6))
    (tmp_path / "a.log").write_text(generate_numbered_lines(6, 8))
    (tmp_path / "b.log.gz").write_bytes(gzip.compress(generate_numbered_lines(3, 5).encode()))
    (tmp_path / "b.log").unlink()
    assert sorted(follower.wait_for_records(8, linger_seconds=1.2)) == get_expected_lines(0, 8)
    assert join_notes(follower.batches).count("photo.bin: skipped") == 1
    positions = collect_positions(follower.batches)
    assert read_source_records(tmp_path, positions=positions) == []
    assert follower.sources[0].lag(positions) < 2400  # the photo
    append_text(tmp_path / "old-a.txt", generate_numbered_lines(8, 9))
    assert read_source_records(tmp_path, positions=positions) == get_expected_lines(8, 9)


def test_partition_names_are_canonical_paths(tmp_path, monkeypatch):
    (tmp_path / "a.log").write_text(generate_numbered_lines(0, 3))
    positions = collect_positions(read_source_batches(tmp_path))
    monkeypatch.chdir(tmp_path)
    for name in ("a.log", "./a.log", f"../{tmp_path.name}/*.log"):
        assert read_source_records(name, positions=positions) == []


def test_partial_selection_of_rotated_set_reads_only_named_files(tmp_path):
    for name, start in {
        "app.log.3": 0,
        "app.log.2": 1,
        "app.log.1": 2,
        "app.log": 3,
        "s.1": 4,
        "s.2": 5,
    }.items():
        (tmp_path / name).write_text(generate_numbered_lines(start, start + 1))

    def read_line_numbers(*names):
        return [int(line.split()[-1]) for line in read_source_records(*(tmp_path / name for name in names))]

    assert read_line_numbers("app.log.2") == [1]
    assert read_line_numbers("app.log", "app.log.1") == [2, 3]
    assert read_line_numbers("app.log", "app.log.3") == [0, 3]
    assert read_line_numbers("app.log.*") == [0, 1, 2]
    assert read_line_numbers(".") == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("content", [["started 1\n", "ran 2\n"], ["x,y\n1,2\n", "3,4\n"], ['{"x": 1}\n'] * 2])
def test_slow_pipe_delivers_each_record_before_the_next(tmp_path, content, follow):
    read_descriptor, write_descriptor = os.pipe()
    stream = read_all(open_sources([f"/dev/fd/{read_descriptor}"], ReadOptions(follow=follow)), follow=follow)
    for part in content:
        os.write(write_descriptor, part.encode())
        # An idle poll takes at most 0.15 s, and usually 0.02 s.
        assert any(len(next(stream)) == 1 for _ in range(50 if follow else 10))
    os.close(write_descriptor)
    os.close(read_descriptor)


def test_partially_written_tables_are_read_once_and_completely(tmp_path):
    parquet_buffer = pa.BufferOutputStream()
    pq.write_table(pa.table({"x": [7, 8]}), parquet_buffer)
    content = parquet_buffer.getvalue().to_pybytes()
    (tmp_path / "a.csv").write_text("x,note\n")
    (tmp_path / "b.parquet").write_bytes(content[:50])
    follower = SourceFollower(tmp_path)
    assert follower.wait_for_records(0, linger_seconds=0.6) == []
    append_text(tmp_path / "a.csv", '1,a\n2,"two\n')
    assert follower.wait_for_records(1, linger_seconds=0.6) == [{"x": 1, "note": "a"}]
    append_text(tmp_path / "a.csv", 'lines"\n')
    (tmp_path / "b.parquet").write_bytes(content)
    assert follower.wait_for_records(4, linger_seconds=0.1)[1:] == [
        {"x": 2, "note": "two\nlines"},
        {"x": 7},
        {"x": 8},
    ]
