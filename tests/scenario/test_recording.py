import json
import signal

import pytest

from tests.streams import (
    FILE_NAME_BY_KIND,
    OPTIONS_BY_KIND,
    generate_lines,
    read_part_files,
    start_daemon_process,
)


def replay_json(cli, path, *options):
    result = cli("replay", path, "--json", *options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def append_and_wait(daemon, path, lines, initial_count, chunk_size):
    for start in range(0, len(lines), chunk_size):
        with path.open("a") as file:
            file.writelines(lines[start : start + chunk_size])
        live_snapshot = daemon.wait_for_snapshot(initial_count + start + chunk_size)
    return live_snapshot


@pytest.mark.parametrize("kind", ["table", "logs"])
def test_replay_reproduces_daemon_clusters_events_and_labels(cli, tmp_path, kind):
    path = tmp_path / FILE_NAME_BY_KIND[kind]
    lines = generate_lines(kind, 2400)
    late_template = (
        '{"x": 60.%d, "y": 60.%d}\n'
        if kind == "table"
        else "2025-03-01 09:00:00.000 ERROR [%d] db: Lost %d\n"
    )
    lines[1500::2] = [late_template % (i, 999 - i) for i in range(450)]
    path.touch()
    options = [path, *OPTIONS_BY_KIND[kind], "--record", tmp_path / "r.toml", "--labels", tmp_path / "labels"]
    with start_daemon_process(tmp_path, *options) as daemon:
        append_and_wait(daemon, path, lines[:1200], 0, 600)
        daemon.stop_process()
    with start_daemon_process(tmp_path, *options) as daemon:
        live_snapshot = append_and_wait(daemon, path, lines[1200:], 1200, 600)
        daemon.stop_process(signal.SIGTERM)
    replayed_snapshot = replay_json(cli, tmp_path / "r.toml", "--labels", tmp_path / "part-0.parquet")
    assert any(event["type"] == "born" for event in live_snapshot["events"])
    assert (replayed_snapshot["clusters"], replayed_snapshot["events"]) == (
        live_snapshot["clusters"],
        live_snapshot["events"],
    )
    assert (
        read_part_files(tmp_path)["cluster"].to_pylist()
        == read_part_files(tmp_path / "labels")["cluster"].to_pylist()
    )


def test_size_limited_recording_replays_exactly(cli, tmp_path):
    path = tmp_path / "app.log"
    lines = generate_lines("logs", 60000)
    path.touch()
    with start_daemon_process(
        tmp_path, path, "--record", tmp_path / "r.toml", "--record-limit", "100kB"
    ) as daemon:
        live_snapshot = append_and_wait(daemon, path, lines, 0, 15000)
        daemon.stop_process()
    assert not (tmp_path / "r.000001.arrows").exists()
    assert replay_json(cli, tmp_path / "r.toml")["clusters"] == live_snapshot["clusters"]
    assert 0 < replay_json(cli, tmp_path / "r.toml", "--seed", 1)["records"]["read"] < 60000
