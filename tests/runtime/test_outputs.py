"""Label, event and reject outputs, and their part files."""

import json
import re
import select
import signal
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest

from stream_cluster.errors import StateError
from stream_cluster.runtime.part_files import PartFileSet
from tests.streams import CLI_COMMAND, generate_lines, read_part_files, write_input


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_csv_with_invalid_rows(directory, valid_count=40, invalid_count=2):
    path = directory / "t.csv"
    path.write_text(
        "x,y\n" + "".join(f"{i % 2 * 50},{i % 7}\n" for i in range(valid_count)) + "1,2,3,4\n" * invalid_count
    )
    return path


@pytest.mark.parametrize("options", [[], ["--state", "s"], ["--rejects", "bad.jsonl"]])
def test_rejected_records_are_written_and_the_path_is_reported(cli, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = cli("run", write_csv_with_invalid_rows(tmp_path), *options)
    rejections = read_json_lines(re.search("are kept in (.*)", result.stderr)[1])
    assert [(r["row"], r["line"], r["text"]) for r in rejections] == [
        (40, 42, "1,2,3,4"),
        (41, 43, "1,2,3,4"),
    ]
    assert all(r["cause"] and r["source"].endswith("t.csv") for r in rejections)


@pytest.mark.parametrize("invalid_count", [1500, 5000])
def test_run_fails_when_most_records_are_rejected(cli, tmp_path, invalid_count):
    outputs = ["--labels", tmp_path / "l.csv", "--rejects", tmp_path / "bad.jsonl"]
    result = cli("run", write_csv_with_invalid_rows(tmp_path, 1400, invalid_count), *outputs)
    assert result.exit_code == 1 and re.search("t.csv: most records are rejected.*because", result.stderr)
    assert not (tmp_path / "l.csv").exists() and len(read_json_lines(tmp_path / "bad.jsonl")) == 1401


@pytest.mark.parametrize("has_state", [False, True])
def test_events_file_matches_the_snapshot_events(run_json, tmp_path, has_state):
    late_lines = [f"2025-03-01 00:09:00.000 ERROR [101] queue: Consumer {n} stalled\n" for n in range(300)]
    (tmp_path / "app.log").write_text("".join([*generate_lines("logs", 2000), *late_lines]))
    state = ["--state", tmp_path / "s"] * has_state
    result = run_json(
        tmp_path / "app.log", "--snapshot-every", 1000, "--events", tmp_path / "e.jsonl", *state
    )
    events = read_json_lines(tmp_path / "e.jsonl")
    assert [(e["type"], e["at"]) for e in events] == [(e["type"], e["at"]) for e in result["events"]]
    assert any(e["type"] == "born" and "stalled" in e["description"] for e in events)
    assert len({e["id"] for e in events}) == len(events)


def test_labels_on_stdout_exclude_other_output(cli, tmp_path):
    result = cli("run", write_input(tmp_path, "table", 30), "--labels", "-")
    assert [json.loads(line)["row"] for line in result.stdout.splitlines()] == list(range(30))
    assert cli("run", tmp_path / "points.jsonl", "--labels", "-", "--json").exit_code == 2


@pytest.mark.parametrize("option", ["--labels", "--events", "--rejects"])
def test_output_cannot_overwrite_or_become_an_input(cli, tmp_path, option):
    (tmp_path / "in").mkdir()
    path = write_input(tmp_path / "in", "table", 30)
    before = path.read_bytes()
    (tmp_path / "soft.jsonl").symlink_to(path)
    (tmp_path / "hard.jsonl").hardlink_to(path)
    for source, target in (
        (path, path),
        (path, tmp_path / "soft.jsonl"),
        (path, tmp_path / "hard.jsonl"),
        (path.parent, path.parent / "out.csv"),
        (path.parent / "*.jsonl", path.parent / "out.jsonl"),
    ):
        result = cli("run", source, option, target)
        assert result.exit_code == 2 and "input" in result.stderr
    assert path.read_bytes() == before


def test_invalid_outputs_are_rejected_before_learning(cli, tmp_path):
    path = write_input(tmp_path, "table", 30)
    output_path = tmp_path / "o.csv"
    for options, cause in (
        (["--labels", output_path, "--events", output_path], "both name"),
        (["--labels", tmp_path / "o.xlsx"], "extension"),
        (["--labels", tmp_path / "no" / "o.csv"], "no directory"),
    ):
        result = cli("run", path, *options)
        assert result.exit_code and cause in result.stderr and "Clustering" not in result.stderr


def write_part(part_files, row):
    part_files.write_records(pa.record_batch({"row": [row]}))
    part_files.finalize_part()


def test_part_file_is_visible_only_after_its_checkpoint(tmp_path):
    counts = {}
    part_files = PartFileSet(tmp_path, ".parquet", counts, "labels")
    write_part(part_files, 0)
    saved_counts = dict(counts)
    write_part(part_files, 1)
    assert len(read_part_files(tmp_path)) == 0
    PartFileSet(tmp_path, ".parquet", saved_counts, "labels")
    assert read_part_files(tmp_path)["row"].to_pylist() == [0] and len(list(tmp_path.rglob("*"))) == 1
    with pytest.raises(StateError, match="another state"):
        PartFileSet(tmp_path, ".parquet", {}, "labels")


def test_retention_deletes_the_oldest_part_files(tmp_path):
    part_files = PartFileSet(tmp_path, ".parquet", {}, "labels")
    for row in range(5):
        write_part(part_files, row)
        part_files.commit_parts()
    assert len(part_files.enforce_retention(part_files.total_bytes // 2)) == 3
    assert read_part_files(tmp_path)["row"].to_pylist() == [3, 4]


@pytest.mark.parametrize("options", [[], ["--state", "s"]])
def test_outputs_that_hold_records_are_private(cli, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    outputs = ["--events", "e.csv", "--rejects", "r.jsonl"]
    assert cli("run", write_csv_with_invalid_rows(tmp_path), *outputs, *options).exit_code == 0
    assert {Path(name).stat().st_mode & 0o077 for name in outputs[1::2]} == {0}


def test_slow_pipe_is_labeled_and_sigterm_leaves_no_temporary_file(tmp_path):
    command = [*CLI_COMMAND, "run", "-", "--on-arrival", "--labels", "-", "--events", tmp_path / "e.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdin.writelines(generate_lines("logs", 50))
        process.stdin.flush()
        assert select.select([process.stdout], [], [], 200)[0], "no label while the pipe is open"
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    assert not list(tmp_path.iterdir())
