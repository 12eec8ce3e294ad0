"""Resuming from a state directory: crashes, corruption, locks and saved options."""

import errno
import itertools
import json
import os
import sqlite3
import stat
from contextlib import closing
from unittest.mock import Mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stream_cluster as sc
from stream_cluster.pipeline import run_pipeline
from stream_cluster.runtime import part_files
from stream_cluster.runtime.listener import RunListener
from stream_cluster.runtime.startup import open_runner
from stream_cluster.settings import Settings
from stream_cluster.state.checkpoint import Checkpoint
from stream_connectors import TEXT_COLUMN, atomic
from tests.samples import generate_three_blobs
from tests.streams import OPTIONS_BY_KIND, generate_lines, run_until_checkpoint, write_input


class SimulatedCrash(BaseException):
    pass


def write_input_files(directory, kind, record_count=3000, file_count=5):
    """Write several files, so that there are several batches to checkpoint between."""
    lines = generate_lines(kind, record_count)
    paths = [directory / f"{name}.txt" for name in "abcdefgh"[:file_count]]
    for index, path in enumerate(paths):
        path.write_text(
            "".join(lines[index * record_count // file_count : (index + 1) * record_count // file_count])
        )
    return paths


def list_checkpoints(state):
    return sorted(state.glob("checkpoint-*.sqlite"))


def read_files(*paths):
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


@pytest.mark.parametrize("label_arguments", [[], ["--on-arrival"]])
@pytest.mark.parametrize("kind", OPTIONS_BY_KIND)
def test_crash_at_any_fsync_does_not_change_the_result(
    run_json, tmp_path, monkeypatch, kind, label_arguments
):
    input_arguments = [
        *write_input_files(tmp_path, kind),
        *OPTIONS_BY_KIND[kind],
        *label_arguments,
        "--snapshot-every",
        1100,
        "--sample",
        400,
    ]
    expected = run_json(*input_arguments, "--labels", tmp_path / "whole.parquet")
    state_arguments = [
        "--state",
        tmp_path / "s",
        "--checkpoint-every",
        500,
        "--labels",
        tmp_path / "l.parquet",
    ]
    for crash_count in itertools.count(1):
        fsync_counter = itertools.count()

        def crash_on_fsync(path, fsync_counter=fsync_counter, crash_index=crash_count):
            if next(fsync_counter) == crash_index:
                raise SimulatedCrash

        for module in (atomic, part_files):
            monkeypatch.setattr(module, "fsync_path", crash_on_fsync)
        try:
            result = run_json(*input_arguments, *state_arguments)
            break
        except SimulatedCrash:
            pass
    assert crash_count > 5
    assert result == expected
    assert pq.read_table(tmp_path / "l.parquet") == pq.read_table(tmp_path / "whole.parquet")


@pytest.mark.parametrize("label_arguments", [[], ["--on-arrival"]])
def test_repeated_run_writes_nothing_and_restores_a_deleted_output(run_json, tmp_path, label_arguments):
    labels = tmp_path / "l.csv"
    state = tmp_path / "s"
    arguments = [write_input(tmp_path, "table", 1500), "--state", state, "--labels", labels, *label_arguments]
    first = run_json(*arguments, "--sample", 300)
    before = read_files(state, labels)
    assert run_json(*arguments) == first
    assert read_files(state, labels) == before
    labels.unlink()
    assert run_json(*arguments) == first
    assert labels.read_bytes() == before[labels][1]


def test_appended_file_resumes_from_its_saved_position(run_json, tmp_path):
    lines = generate_lines("logs", 3000)
    log = tmp_path / "app.log"
    for record_count in (1200, 3000):
        log.write_text("".join(lines[:record_count]))
        result = run_json(log, "--state", tmp_path / "s", "--labels", tmp_path / "l.parquet")
        assert result["records"]["read"] == record_count
        assert pq.read_table(tmp_path / "l.parquet")["line"].to_pylist() == list(range(1, record_count + 1))


def test_pipeline_skips_repeated_rows_and_learns_new_ones(tmp_path):
    def run_and_count(seed):
        *_, last = sc.Pipeline(k=3, state=tmp_path / "s").run(generate_three_blobs(300, seed)[0])
        return last.records.read

    assert [run_and_count(seed) for seed in (0, 0, 1)] == [300, 300, 600]


def test_cursor_is_read_on_the_calling_thread():
    with closing(sqlite3.connect(":memory:")) as database:
        rows = ({"x": x} for (x,) in database.execute("VALUES (1.0), (1.1), (9.0)"))
        assert [snapshot.records.read for snapshot in sc.Pipeline(k=2).run(rows)] == [3]


@pytest.mark.parametrize("label_arguments", [[], ["--on-arrival"]])
def test_piped_input_resumes_with_all_labels(run_json, tmp_path, label_arguments):
    lines = generate_lines("logs", 3000)
    options = ["--state", tmp_path / "s", "--labels", tmp_path / "l.parquet"]
    for record_count in (1200, 3000, 3000):
        assert (
            run_json("-", *options, *label_arguments, input="".join(lines[:record_count]))["records"]["read"]
            == record_count
        )
        assert pq.read_table(tmp_path / "l.parquet")["line"].to_pylist() == list(range(1, record_count + 1))


def test_saved_options_are_inherited_and_conflicts_rejected(cli, run_json, tmp_path):
    arguments = [write_input(tmp_path, "table", 300), "--state", tmp_path / "s"]
    run_json(*arguments, "-k", 2, "--seed", 5)
    assert run_json(*arguments, "--snapshot-every", 50)["k"] == 2
    for option, value in (("-k", 3), ("--seed", 0), ("--ignore", "x")):
        result = cli("run", *arguments, option, value)
        assert result.exit_code == 2 and f"{option} {value} contradicts" in result.stderr


def test_state_directory_is_locked_and_private(cli, tmp_path):
    path = write_input(tmp_path, "table", 30)
    state = tmp_path / "s"
    state.mkdir(0o755)
    with open_runner([path], Settings.from_options(state=state)):
        result = cli("run", path, "--state", state)
    assert result.exit_code == 1 and "another process" in result.stderr
    assert {stat.S_IMODE(p.stat().st_mode) & 0o077 for p in (state, *state.iterdir())} == {0}


def test_unrelated_directory_is_not_modified(cli, tmp_path):
    (tmp_path / "home").mkdir(0o755)
    (tmp_path / "home" / "letter.txt").touch()
    result = cli("run", write_input(tmp_path, "table", 30), "--state", tmp_path / "home")
    assert result.exit_code == 1 and "not a state directory" in result.stderr
    assert stat.S_IMODE((tmp_path / "home").stat().st_mode) == 0o755


CORRUPTIONS = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "one byte": lambda data: data.replace(b"engine.schedule", b"engine.schedula"),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_checkpoint_falls_back_to_the_previous_one(cli, run_json, tmp_path, corruption):
    paths = write_input_files(tmp_path, "table")
    state = tmp_path / "s"
    options = {"state": state, "checkpoint_every": 500, "labels": tmp_path / "l.csv", "on_arrival": True}
    run_until_checkpoint(paths, 1800, **options)
    latest = list_checkpoints(state)[-1]
    latest.write_bytes(CORRUPTIONS[corruption](latest.read_bytes()))
    result = cli("run", *paths, "--state", state, "--on-arrival", "--labels", tmp_path / "l.csv", "--json")
    assert f"{latest.name} is damaged" in result.stderr and "at 1,200 records" in result.stderr
    assert json.loads(result.stdout) == run_json(*paths, "--on-arrival", "--labels", tmp_path / "whole.csv")
    assert (tmp_path / "l.csv").read_text() == (tmp_path / "whole.csv").read_text()


def test_corrupt_backup_is_replaced(cli, tmp_path):
    arguments = ["run", write_input(tmp_path, "table", 30), "--state", tmp_path / "s"]
    cli(*arguments)
    list_checkpoints(tmp_path / "s")[0].write_bytes(b"")
    assert "is damaged" in cli(*arguments).stderr
    assert [Checkpoint.read_file(path).engine.records_read for path in list_checkpoints(tmp_path / "s")] == [
        30,
        30,
    ]


def test_run_fails_when_all_checkpoints_are_corrupt(cli, tmp_path):
    arguments = ["run", write_input(tmp_path, "table", 30), "--state", tmp_path / "s"]
    cli(*arguments)
    for path in (tmp_path / "s").glob("*.sqlite"):
        path.write_bytes(b"")
    for _ in range(2):
        result = cli(*arguments)
        assert result.exit_code == 1 and "no good checkpoint is left" in result.stderr


def test_newer_format_is_rejected(cli, tmp_path):
    cli("run", write_input(tmp_path, "table", 30), "--state", tmp_path / "s")
    with closing(sqlite3.connect(list_checkpoints(tmp_path / "s")[-1])) as database, database:
        database.execute("UPDATE format SET version = 99")
    result = cli("show", tmp_path / "s")
    assert result.exit_code == 1 and "format 99" in result.stderr


def test_full_disk_reports_one_line_and_run_resumes(cli, run_json, tmp_path, monkeypatch):
    arguments = [*write_input_files(tmp_path, "table"), "--state", tmp_path / "s"]
    write_file = Checkpoint.write_file

    def write_until_full(checkpoint, path):
        write_file(checkpoint, path)
        if checkpoint.engine.records_read > 1500:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "write_file", write_until_full)
        result = cli("run", *arguments, "--checkpoint-every", 500)
    assert result.exit_code == 1 and "No space left" in result.stderr.splitlines()[-1]
    assert not list((tmp_path / "s").glob("*.partial"))
    assert "after 1,200 records" in cli("run", *arguments).stderr
    assert run_json(*arguments) == run_json(*arguments[:-2])


def test_checkpoint_interval_counts_records_when_every_line_is_a_new_template(tmp_path):
    words = ("".join(letters) for letters in itertools.product("ghjklmnpqrstvwxz", repeat=4))
    batches = [
        pa.record_batch({TEXT_COLUMN: [" ".join(itertools.islice(words, 4)) for _ in range(100)]})
        for _ in range(6)
    ]
    settings = Settings.from_options(kind="logs", state=tmp_path / "s", checkpoint_every=300)
    listener = Mock(RunListener)
    list(run_pipeline([batches], settings, listener))
    assert {call.args[0] for call in listener.on_checkpoint.call_args_list} == {300, 600}


def test_checkpoint_every_requires_state(cli):
    assert cli("run", "-", "--checkpoint-every", 5).exit_code == 2


@pytest.mark.parametrize("corruption", ["emptied", "truncated", "zeroed"])
def test_damaged_part_file_is_an_error(cli, tmp_path, corruption):
    first_path, second_path = write_input_files(tmp_path, "table", 60, 2)
    options = ["--state", tmp_path / "s", "--on-arrival", "--labels", tmp_path / "l.csv"]
    cli("run", first_path, *options)
    (part,) = (tmp_path / "s" / "parts" / "labels").iterdir()
    part.write_bytes(CORRUPTIONS[corruption](part.read_bytes()))
    result = cli("run", first_path, second_path, *options)
    assert result.exit_code == 1 and f"{part.name} is damaged, and with it 30 rows" in result.stderr
    assert len((tmp_path / "l.csv").read_text().splitlines()) == 31


def test_modified_input_spool_is_an_error(cli, tmp_path):
    arguments = ["run", "-", "--state", tmp_path / "s", "--labels", tmp_path / "l.csv"]
    cli(*arguments, input="job 1 done\n" * 30)
    spool_path = tmp_path / "s" / "input.spool"
    spool_path.write_bytes(spool_path.read_bytes().replace(b"done", b"lost"))
    assert "input.spool is damaged" in cli(*arguments, input="job 1 done\n" * 40).stderr


def test_missing_checkpoints_are_an_error(cli, tmp_path):
    arguments = ["run", write_input(tmp_path, "table", 30), "--state", tmp_path / "s"]
    cli(*arguments)
    for path in list_checkpoints(tmp_path / "s"):
        path.unlink()
    for result in (cli(*arguments), cli("show", tmp_path / "s")):
        assert result.exit_code == 1 and "checkpoints of this state are missing" in result.stderr


def test_overrides_of_another_state_are_not_applied(cli, tmp_path):
    path = write_input(tmp_path, "table", 30)
    for name in "ab":
        cli("run", path, "--state", tmp_path / name)
    cli("mute", tmp_path / "a", 0)
    (tmp_path / "a" / "edits.json").rename(tmp_path / "b" / "edits.json")
    result = cli("run", path, "--state", tmp_path / "b", "--json")
    assert "belongs to another state" in result.stderr and "muted" not in result.stdout


def test_interrupted_pipe_is_reported_once(cli, tmp_path):
    arguments = ["run", "-", "--state", tmp_path / "s"]
    with open_runner(["-"], Settings.from_options(state=tmp_path / "s")):
        pass  # the run ends without its final checkpoint
    results = [cli(*arguments, input="job 1 done\n" * 30) for _ in range(3)]
    assert ["interrupted while it read a pipe" in result.stderr for result in results] == [True, False, False]
