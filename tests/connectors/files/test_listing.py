"""Archives, and the files that are left out or set aside."""

import gzip
import io
import os
import shutil
import tarfile

import pytest

from stream_connectors import SourceError
from stream_connectors.files import archives
from tests.connectors.helpers import (
    SourceFollower,
    collect_positions,
    extract_records,
    generate_numbered_lines,
    join_notes,
    read_source_batches,
    read_source_records,
    write_rows,
)


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "xztar"])
def test_archive_is_read_like_its_directory(tmp_path, archive_format):
    (directory := tmp_path / "logs").mkdir()
    (directory / "app.log.1.gz").write_bytes(gzip.compress(generate_numbered_lines(0, 5).encode()))
    (directory / "app.log").write_text(generate_numbered_lines(5, 9))
    (directory / "._app.log").write_text("resource fork")
    path = shutil.make_archive(tmp_path / "export", archive_format, directory)
    batches = read_source_batches(path)
    assert extract_records(batches) == generate_numbered_lines(0, 9).splitlines()
    assert {batch.origin for batch in batches} == {f"{path}/app.log"}
    assert f"{path}/._app.log: skipped" in join_notes(batches)
    (directory / "app.log").write_text(generate_numbered_lines(5, 10))
    shutil.make_archive(tmp_path / "export", archive_format, directory)
    assert read_source_records(path, positions=collect_positions(batches)) == ["event number 9"]


def test_archive_members_outside_the_archive_are_named_and_not_written(tmp_path):
    with tarfile.open(path := tmp_path / "a.tar", "w") as archive:
        for name in ("../b.log", "a.log"):
            member = tarfile.TarInfo(name)
            member.size = 8
            archive.addfile(member, io.BytesIO(b"started\n"))
    batches = read_source_batches(path)
    assert extract_records(batches) == ["started"] and "../b.log: skipped" in join_notes(batches)


def test_archive_beyond_a_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_FREE_SPACE_FRACTION", 0)
    (tmp_path / "a.log").write_text("started\n")
    with pytest.raises(SourceError, match=r"a\.zip: the archive expands to more than 0 MiB"):
        read_source_batches(shutil.make_archive(tmp_path / "a", "zip", tmp_path, "a.log"))


def test_files_that_are_left_out_are_named(tmp_path):
    for name in ("a.log", "_worker.log", "b.log.tmp"):
        (tmp_path / name).write_text("started\n")
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "broken.log").symlink_to(tmp_path / "missing")
    notes = join_notes(read_source_batches(tmp_path))
    assert all(f"{tmp_path}/{name}" in notes for name in ("_worker.log", "b.log.tmp", "link", "broken.log"))


def test_compressed_file_beside_another_plain_one_is_read(tmp_path):
    (tmp_path / "a.log.1.gz").write_bytes(gzip.compress(generate_numbered_lines(0, 5).encode()))
    (tmp_path / "a.log.1").write_text(generate_numbered_lines(5, 7))
    (tmp_path / "a.log").write_text(generate_numbered_lines(7, 9))
    assert sorted(read_source_records(tmp_path)) == generate_numbered_lines(0, 9).splitlines()


def test_name_that_is_not_utf8_is_escaped(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.log")).write_text("started\n")
    assert read_source_batches(tmp_path)[0].partition == f"{tmp_path}/caf\\xe9.log"


def test_unusable_file_is_set_aside_until_it_is_corrected(tmp_path):
    (tmp_path / "a.json").write_text("[[1, 2]]")
    write_rows(tmp_path / "b.csv", [{"x": 1.5, "y": 2}])
    follower = SourceFollower(tmp_path)
    assert follower.wait_for_records(1) == [{"x": 1.5, "y": 2}]
    assert list(follower.sources[0].get_unusable_inputs()) == [str(tmp_path / "a.json")]
    write_rows(tmp_path / "a.json", [{"x": 3}])
    assert follower.wait_for_records(2)[1] == {"x": 3}
    assert follower.sources[0].get_unusable_inputs() == {}
