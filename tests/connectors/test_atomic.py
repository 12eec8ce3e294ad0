"""Atomic file replacement."""

import pytest

from stream_connectors.atomic import write_atomically


def test_write_replaces_file_only_on_success(tmp_path):
    path = tmp_path / "model"
    with write_atomically(path, 0o600) as temporary_path:
        temporary_path.write_text("first")
        assert not path.exists()
    with pytest.raises(KeyError), write_atomically(path) as temporary_path:
        temporary_path.write_text("second")
        raise KeyError
    assert path.read_text() == "first"
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]


def test_concurrent_writers_use_separate_temporary_files(tmp_path):
    path = tmp_path / "cache"
    with write_atomically(path) as outer_path:
        outer_path.write_text("outer")
        with write_atomically(path) as inner_path:
            inner_path.write_text("inner")
    assert path.read_text() == "outer"


def test_abandoned_temporary_file_is_deleted_and_permissions_are_not_widened(tmp_path):
    path = tmp_path / "labels[1].csv"
    path.touch(0o600)
    (tmp_path / ".labels[1].csv.0123abcd.partial").write_text("left by a killed process")
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
    assert list(tmp_path.iterdir()) == [path] and path.stat().st_mode & 0o777 == 0o600
